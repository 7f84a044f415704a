"""After a resize the old outputs are unchanged, or there is a note or a refusal. TensorFlow is the judge.

For a longer search, set RESIZE_CHAINS and RESIZE_SEED.
"""

import os
import random
from collections import Counter

import numpy as np
import pytest

import tfckpt

#: New sizes for the 6 columns of the layer, with the entries to take and the fill.
GROWTHS = [(8, None, "zeros"), (12, None, "zeros"), (9, None, "normal")]
TAKES = [(6, [4, 2, 0, 5, 1, 3], "zeros"), (8, [-1, 0, 1, 2, -1, 3, 4, 5], "zeros")]


def has_columns(larger, smaller):
    return all(np.isclose(larger, column[:, None], rtol=1e-3, atol=1e-4).all(0).any() for column in smaller.T)


def test_random_graphs_keep_their_outputs_or_say_that_they_do_not(tf2_graph, tmp_path):
    rng, steps = random.Random(int(os.environ.get("RESIZE_SEED", 0))), tf2_graph("random_chains.names")
    harmless = steps[: steps.index("softmax")]
    chains = [[step, "dense"] for step in steps]
    for _ in range(int(os.environ.get("RESIZE_CHAINS", 25))):
        chains.append([rng.choice(rng.choice([harmless, harmless, steps])) for _ in range(rng.randint(1, 5))])
    before = tf2_graph("random_chains.write", tmp_path, [(rng.choice([None, 5]), chain) for chain in chains])
    counts, written = Counter(), []
    for number, chain in enumerate(chains):
        for size, take, fill in [rng.choice(GROWTHS), rng.choice(TAKES), (4, None, "zeros")]:
            case, must_follow = (chain, size, take, fill), size >= 6 and set(chain) <= set(harmless)
            try:
                edited = tfckpt.resize(tmp_path / str(number), {"it": (4, size)}, fill, take=take)
            except tfckpt.EditError as error:
                assert not must_follow, (case, error)
                counts["refused"] += 1
                continue
            notes = [change for change in edited.changes if change.kind == "note"]
            assert not (must_follow and notes), (case, notes)
            counts["noted" if notes else "silent"] += 1
            written.append((case, before[number], notes, tfckpt.save(edited, tmp_path / f"new{len(written)}")))
    after = tf2_graph("random_chains.outputs", [path for *_, path in written])
    wrong = []
    for (case, old, notes, _), new in zip(written, after, strict=True):
        if isinstance(new, str):
            wrong.append((case, new[:300]))
        elif not notes and not (has_columns(new, old) if case[1] >= 6 else new.size and has_columns(old, new)):
            wrong.append((case, "changed without a note"))
    assert not wrong, "\n".join(map(str, wrong))
    assert min(counts[outcome] for outcome in ("silent", "noted", "refused")) >= 5, counts


def test_new_entries_that_would_make_the_outputs_nan_are_refused(tf2_graph, tmp_path):
    [before] = tf2_graph("random_chains.write", tmp_path, [(None, ["log", "dense"])])
    with pytest.raises(tfckpt.EditError, match=r"\(Log\) is not finite .* pass --fill mean"):
        tfckpt.resize(tmp_path / "0", {"it": (4, 8)})
    path = tfckpt.save(tfckpt.resize(tmp_path / "0", {"it": (4, 8)}, "mean"), tmp_path / "new")
    assert has_columns(tf2_graph("random_chains.outputs", [path])[0], before)

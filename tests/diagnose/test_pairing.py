"""Filling one model from its twin gives the twin's outputs, or `match` says which layers it could not pair.

Set TFCKPT_TWINS=200 for a longer search.
"""

import json
import os
import random
from collections import Counter

import numpy as np
import pytest

import tfckpt
from support import CORPUS, assert_agrees

TWINS = int(os.environ.get("TFCKPT_TWINS", 6))
FILES = {"keras": ["whole.keras", "m.weights.h5"], "tf_keras": ["whole.h5", "m.h5", "whole.keras"]}


def filled(source, blank, output):
    """By the recipe of the manual. None if the map is not complete."""
    names = output.parent / "map.json"
    result = tfckpt.match(source, blank, save_map=names, overwrite=True)
    mapped = set(json.loads(names.read_text()).values())
    left_out = {key for key, tensor in tfckpt.open(blank).items() if tensor.role == "weight"} - mapped
    assert left_out <= {item.target for item in result.ambiguous} | set(result.unresolved)
    if left_out:
        return None
    return tfckpt.save(tfckpt.assign(blank, source, names=names), output)


def has_graph(path):
    return path.name.startswith(("whole", "graph"))


def fill_twins(tf2, folder, seed):
    """Yields for each source and each blank file whether both have a graph, and whether all could be paired."""
    chance, old, new = random.Random(seed), folder / "old", folder / "new"
    for place in (old, new):
        place.mkdir(parents=True)
    first, second = (
        chance.choice(["graph", "tf_keras", "tf_keras", "keras"]),
        chance.choice(["keras", "keras", "tf_keras"]),
    )
    if first == "graph":
        sources, expected = [old / "graph"], tf2("twins.save_as_a_graph", seed, old / "graph")
    else:
        sources = [old / name for name in FILES[first] + ["checkpoint-1"] * (first == "tf_keras")]
        expected = tf2("twins.save_trained", first, seed, list(map(str, sources)))
    changes = chance.choice([[], [], ["shuffled"], ["flipped"], ["flat"], ["shuffled", "flipped", "flat"]])
    blanks = [new / name for name in FILES[second][:2]]
    tf2("twins.save_blank", second, seed, changes, list(map(str, blanks)))
    # Without two graphs, one difference between the twins shows, but several can hide each other.
    cases = [(a, b) for a in sources for b in blanks if len(changes) < 2 or (has_graph(a) and has_graph(b))]
    outputs = {case: filled(*case, new / f"{number}.{case[1].name}") for number, case in enumerate(cases)}
    done = {case: output for case, output in outputs.items() if output}
    for case, answers in zip(done, tf2("twins.run_filled", list(done.values())), strict=True):
        for answer, wanted in zip(answers, expected, strict=True):
            try:
                assert_agrees(answer, wanted)
            except AssertionError:
                pytest.fail(f"seed {seed}, {changes}: {first}'s {case[0].name} fills {second}'s {case[1].name} wrongly")
    for case in cases:
        yield has_graph(case[0]) and has_graph(case[1]), case in done


def test_a_random_model_fills_its_twin(tf2, need, tmp_path):
    need("h5py")
    counts = Counter(outcome for seed in range(TWINS) for outcome in fill_twins(tf2, tmp_path / str(seed), seed))
    assert counts[True, True] >= 9 * counts[True, False], counts
    assert counts[False, True] >= counts[False, False], counts


@pytest.mark.parametrize("name", ["branch", "nested"])
def test_keras_3_weights_are_filled_in_the_order_of_depth(tf2, need, tmp_path, name):
    need("h5py")
    expected = tf2("twins.save_reported_case", name, tmp_path / "old", tmp_path / "blank.weights.h5")
    output = filled(tmp_path / "old", tmp_path / "blank.weights.h5", tmp_path / "filled.weights.h5")
    assert_agrees(tf2("twins.run_filled", [output])[0][0], expected)


def weights_file(h5py, path, layers):
    """As Keras 3 writes dense layers, each with the name that it had."""
    with h5py.File(path, "w") as file:
        for number, name in enumerate(layers):
            group = file.create_group(f"layers/dense{f'_{number}' * bool(number)}/vars")
            group.attrs["name"], group["0"], group["1"] = name, np.eye(2, dtype="f4"), np.zeros(2, "f4")
    return path


def checkpoint(path, layers):
    shapes = {"kernel": (2, 2), "bias": 2}
    return tfckpt.save({f"{layer}/{leaf}": np.zeros(shapes[leaf], "f4") for layer in layers for leaf in shapes}, path)


def test_without_a_graph_or_an_order_nothing_is_guessed(need, tmp_path):
    blank = weights_file(need("h5py"), tmp_path / "blank.weights.h5", ["dense", "dense_1", "dense_2"])
    result = tfckpt.match(checkpoint(tmp_path / "m", ["stem", "down", "up"]), blank, save_map=tmp_path / "map.json")
    assert json.loads((tmp_path / "map.json").read_text()) == {}
    assert (result.commands, len(result.unresolved)) == ((), 6)
    assert result.summary.endswith("6 could not be paired, and need your choice")
    assert {item.guess for item in result.ambiguous} == {None}
    assert set(result.ambiguous[0].candidates) == {"stem/kernel", "down/kernel", "up/kernel"}


def test_names_that_an_author_gave_outrank_the_order(need, tmp_path):
    blank = weights_file(need("h5py"), tmp_path / "blank.weights.h5", ["up", "down"])
    pairs = tfckpt.match(checkpoint(tmp_path / "m", ["down", "up"]), blank).pairs
    assert {pair.source: (pair.target, pair.reason) for pair in pairs}["up/bias"] == ("layers/dense/vars/1", "name")


def test_numbers_that_start_elsewhere_are_no_names(tmp_path):
    old = checkpoint(tmp_path / "old", ["a/dense_1", "a/dense_2", "a/dense_3"])
    assert len(tfckpt.match(old, checkpoint(tmp_path / "same", ["b/dense_1", "b/dense_2", "b/dense_3"])).pairs) == 6
    result = tfckpt.match(old, checkpoint(tmp_path / "shifted", ["b/dense_2", "b/dense_3", "b/dense_4"]))
    assert result.pairs == ()
    assert {item.target: item.guess for item in result.ambiguous}["b/dense_2/kernel"] == "a/dense_1/kernel"


def test_the_map_for_equal_keys_can_be_used(need, tmp_path):
    old, blank = (weights_file(need("h5py"), tmp_path / f"{name}.weights.h5", ["dense", "dense_1"]) for name in "ab")
    assert tfckpt.match(old, blank).ok
    assert filled(old, blank, tmp_path / "filled.weights.h5")


@pytest.mark.parametrize("partial", [False, True])
def test_assign_does_not_go_by_numbers_that_start_elsewhere(need, tmp_path, partial):
    blank = weights_file(need("h5py"), tmp_path / "blank.weights.h5", ["dense_1", "dense_2"])
    with pytest.raises(tfckpt.EditError, match="tfckpt match"):
        tfckpt.assign(blank, checkpoint(tmp_path / "m", ["dense", "dense_1"]), partial=partial)


def test_equal_positions_yield_to_the_layers_names(need, tmp_path):
    old = weights_file(need("h5py"), tmp_path / "old.weights.h5", ["down", "up"])
    new = weights_file(need("h5py"), tmp_path / "new.weights.h5", ["up", "down"])
    assert not tfckpt.match(old, new).ok
    changes = {change.name: change.detail for change in tfckpt.assign(new, old).changes}
    assert changes["layers/dense/vars/0"] == "<- layers/dense_1/vars/0"
    with pytest.raises(tfckpt.EditError, match="is 'down/kernel', but 'up/kernel'"):
        tfckpt.average([old, new])


def scrambled(path):
    """The same model under names that tell nothing, and those names."""
    keys = [key for key, tensor in tfckpt.open(path).items() if tensor.role == "weight"]
    random.Random(0).shuffle(keys)
    names = {key: f"v{number}x" for number, key in enumerate(keys)}
    return tfckpt.rename(path, names), names


@pytest.mark.parametrize("name", ["phasenet-unet", "pensieve-a3c", "mtcnn-pnet-gpu"])
def test_a_published_model_is_paired_by_its_graph_alone(corpus, name):
    twin, names = scrambled(CORPUS / name)
    assert {pair.source: pair.target for pair in tfckpt.match(CORPUS / name, twin).pairs}.items() >= names.items()

"""Each op agrees with TensorFlow in Keras 3, or is refused for a known reason.

The seeds go round the backends. Set TFCKPT_SEEDS=20 for a longer search.
"""

import os
import re
from collections import Counter

import numpy as np
import pytest

import tfckpt
from support import assert_agrees, needed
from tfckpt._export.keras_graph.write import write_from_graph
from tfckpt._model.program.program import Program
from tfckpt._model.program.signature import Ends
from tfckpt._storage.io.files import output_at

SEEDS = int(os.environ.get("TFCKPT_SEEDS", 1))
BACKENDS = ["keras_on_torch", "tf2", "oldest_keras", "keras_on_jax"]
#: For each family, the share of its samples that is written, at least.
WRITTEN = {"arithmetic": 0.85, "shapes": 0.75, "sums": 0.6, "pictures": 0.75, "control": 0.2}
REASONS = (
    "is text|on text|on string values|has no inputs|as the model runs|no fixed limit|beyond the range of float32|"
    "that names no axes|along an axis|repeats a letter|"
    r"(Bitwise\w+|Invert|\w+Shift|Matrix\w+|MaxPoolWithArgmax|LookupTable\w+), at"
)


def write(sample, folder):
    (folder / "case.pb").write_bytes(sample["graph"])
    program = Program(tfckpt.open(folder / "case.pb")._contents)
    inputs, outputs = ({name: program.graph.value(name) for name in sample[side]} for side in ("feeds", "outputs"))
    write_from_graph(program, Ends(inputs, outputs), output_at(folder / "case.keras"), True)
    return folder / "case.keras"


def check(oracle, is_jax, path, sample):
    """JAX compiles the model, so that shows that no shape depends on a value. It has no 64-bit types."""
    results = oracle("keras_written.answers", path, list(sample["feeds"].values()), is_jax)
    for result, expected in zip(results, sample["outputs"].values(), strict=True):
        assert result.dtype == expected.dtype or (is_jax and expected.dtype.itemsize == 8)
        if expected.dtype == np.float16:
            np.testing.assert_allclose(result, expected, rtol=5e-3, atol=1e-2, strict=True)
        else:
            assert_agrees(result, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", WRITTEN)
def test_each_op_agrees_or_is_refused(request, tf2_graph, tmp_path, family):
    needed("h5py")
    counts, faults = Counter(), []
    for number, op in enumerate(tf2_graph("op_cases.listed", [family])[family]):
        for sample in (
            sample for sample in tf2_graph("op_cases.samples", family, op, range(SEEDS)) if "graph" in sample
        ):
            backend = BACKENDS[(number + sample["seed"]) % len(BACKENDS)]
            if backend == "oldest_keras" and re.search("Random|Truncated|Multinomial", " ".join(sample["ops"])):
                backend = "tf2"  # the export says that these need a later release
            try:
                check(request.getfixturevalue(backend), "jax" in backend, write(sample, tmp_path), sample)
                counts["agrees"] += 1
            except Exception as error:
                counts["refused"] += 1
                if not (isinstance(error, tfckpt.UnsupportedError) and re.search(REASONS, str(error))):
                    faults.append(
                        f"{op}, seed {sample['seed']}, {backend}: {type(error).__name__}: {str(error)[-600:]}"
                    )
    assert not faults, "\n".join(faults)
    assert counts["agrees"] >= WRITTEN[family] * counts.total(), counts

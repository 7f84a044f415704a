"""IF and WHILE, as the real converter writes them. LiteRT is the judge."""

import numpy as np
import pytest

import tfckpt
from lite_files import assert_all_agree, by_keras, by_onnx, by_run, by_torch, interpreter_for, litert
from tfckpt._graph.graph import all_nodes

pytestmark = pytest.mark.filterwarnings("ignore:left out the updates")
#: They take different branches.
INPUTS = [np.float32([[0.5, 1, -0.25], [2, -1, 0.75]]) * sign for sign in (1, -1)]


def ops_in(path):
    return [node.op for node in all_nodes(tfckpt.open(path)._contents.network.graph)]


def in_a_row(path):
    """LiteRT's answers, where each call starts from the variables that the last has left."""
    run = interpreter_for(path).get_signature_runner()
    return [y for x in INPUTS for y in run(x=x).values()]


@pytest.mark.parametrize(
    ("name", "updates_slices"),
    [("nested", False), ("growing", False), ("counting", False), ("rows", False), ("rows", True)],
)
def test_loops_and_branches_agree_with_litert(tf2, tmp_path, name, updates_slices):
    path = tmp_path / "flow.tflite"
    tf2("lite_recurrent.flow", str(path), name, updates_slices)
    expected = [litert(path, [x])[0] for x in INPUTS]
    assert "While" in ops_in(path)
    assert not np.array_equal(*expected)
    if name == "rows":  # the list that is read back stays a tensor
        assert ops_in(path).count("TensorListSetItem") == 2

    tfckpt.export(path, tmp_path / "saved", to="saved_model", check=False)
    assert_all_agree(tf2("lite_recurrent.served", tmp_path / "saved", INPUTS), in_a_row(path))
    for x, y in zip(INPUTS, expected, strict=True):
        options = {"check": False, "overwrite": True}
        assert_all_agree(by_run(path, [x]), [y])
        assert_all_agree(by_onnx(path, [x], tmp_path, **options), [y])
        assert_all_agree(by_torch(path, [x], tmp_path, **options), [y])
        if name != "growing":
            assert_all_agree(by_keras(path, [x], tmp_path, tf2, **options), [y])
    if name == "growing":
        with pytest.raises(tfckpt.UnsupportedError, match="While that may give different shapes"):
            tfckpt.export(path, tmp_path / "model.keras")

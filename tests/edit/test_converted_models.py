"""The verbs that work on tensors, on TFLite and TensorFlow.js models."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from lite_files import LiteFile
from support import assert_same
from tfckpt._cli.main import cli

STORED = np.int8([[1, -2, 3], [4, 5, -6], [7, 8, 9]])
SCALES = np.float32([0.5, 0.25, 2])
REAL = {"dense/MatMul": STORED * SCALES[:, None], "dense/bias": np.float32([1, 2, 3])}


def said(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False).output


def lite_model(path, stored=STORED):
    file = LiteFile()
    weights = (
        file.constant(stored, scale=SCALES, name="dense/MatMul"),
        file.constant(REAL["dense/bias"], name="dense/bias"),
    )
    y = file.op("FULLY_CONNECTED", [file.input([1, 3]), *weights], file.tensor([1, 3]), FullyConnectedOptions={})
    return file.write(path, [y])


def web_model(folder, sizes, count=8):
    """Weights of four bytes each, in shards of these sizes. Gives its file and its real values."""
    stored, quantization = np.arange(4 * count, dtype="uint8"), {"dtype": "uint8", "scale": 0.5, "min": -1}
    weights = [{"name": f"w{n}", "shape": [4], "dtype": "float32", "quantization": quantization} for n in range(count)]
    paths = [f"group1-shard{n + 1}of{len(sizes)}.bin" for n in range(len(sizes))]
    for path, part in zip(paths, np.split(stored, np.cumsum(sizes)[:-1]), strict=True):
        (folder / path).write_bytes(part.tobytes())
    (folder / "model.json").write_text(json.dumps({"weightsManifest": [{"paths": paths, "weights": weights}]}))
    return folder / "model.json", {f"w{n}": np.float32(row * 0.5 - 1) for n, row in enumerate(stored.reshape(-1, 4))}


@pytest.fixture
def lite(tmp_path):
    return lite_model(tmp_path / "m.tflite")


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (tfckpt.strip, REAL),
        (lambda m: tfckpt.rename(m, {"dense": "head"}), {k.replace("dense", "head"): v for k, v in REAL.items()}),
        (lambda m: tfckpt.drop(m, "dense/bias"), {"dense/MatMul": REAL["dense/MatMul"]}),
        (lambda m: tfckpt.cast(m, "float16"), {key: np.float16(value) for key, value in REAL.items()}),
        (lambda m: tfckpt.average([m, m]), REAL),
        (
            lambda m: tfckpt.assign(m, {"dense/MatMul": np.eye(3) / 8}),
            REAL | {"dense/MatMul": np.eye(3, dtype="f") / 8},
        ),
        (lambda m: tfckpt.resize(m, {"dense/MatMul": (3, 2)}), REAL | {"dense/MatMul": REAL["dense/MatMul"][:, :2]}),
        (lambda m: tfckpt.resize(m, {"dense/MatMul": (2, 3)}), {key: value[:2] for key, value in REAL.items()}),
    ],
    ids="strip rename drop cast average assign inputs outputs".split(),
)
def test_an_edit_gives_real_values_and_the_way_to_a_whole_model(lite, tmp_path, edit, expected):
    edited = edit(lite)
    assert any("real values. For a whole model, `export` it to a .keras" in change.detail for change in edited.changes)
    assert_same(tfckpt.open(tfckpt.save(edited, tmp_path / "out")), expected)
    with pytest.raises(tfckpt.UsageError, match=r"tfckpt export MODEL -o NEW\.keras"):
        tfckpt.save(edited, tmp_path / "out.keras")


def test_show_and_verify_speak_of_the_stored_form(lite):
    assert said("show", lite, "dense/MatMul").startswith("dense/MatMul  float32 from int8 per channel  [3, 3]\n[[ 0.5 ")
    assert json.loads(said("show", lite, "dense/MatMul", "--json"))["tensors"][0]["stored_as"] == "int8 per channel"
    assert tfckpt.verify(lite).nbytes == 9 + 12


def test_a_square_kernel_is_not_assigned_in_the_wrong_layout(lite, tmp_path, need):
    need("h5py")
    keras = tfckpt.export(lite, tmp_path / "m.keras").path
    for target, other in ((keras, lite), (lite, keras)):
        with pytest.raises(tfckpt.EditError, match=r"m\.tflite: has the axes of its kernels in another order"):
            tfckpt.assign(target, other)
    assert any("in another order" in note for note in tfckpt.match(lite, keras).notes)
    others = lite_model(tmp_path / "other.tflite", -STORED)
    for other in (others, tfckpt.save(tfckpt.open(others), tmp_path / "other.npz")):
        assert np.array_equal(tfckpt.assign(lite, other)["dense/MatMul"], -REAL["dense/MatMul"])


@pytest.mark.parametrize(
    ("sizes", "shard", "left", "saved"),
    [
        ([32], 1, 22, 5),
        ([10, 10, 10, 2], 3, 6, 6),
        ([10, 10, 10, 2], 3, None, 5),
        ([10, 10, 10, 2], 1, 9, 2),
        ([24, 8], 1, 14, 3),  # nothing shows which of the two is short
    ],
)
def test_repair_saves_what_lies_before_a_damaged_shard(tmp_path, sizes, shard, left, saved):
    model, real = web_model(tmp_path, sizes)
    [file] = tmp_path.glob(f"group1-shard{shard}of*")
    file.unlink() if left is None else file.write_bytes(file.read_bytes()[:left])
    result = tfckpt.repair(model, tmp_path / "out" / "model")
    assert not result.ok and [problem.tensor for problem in result.lost] == list(real)[saved:]
    assert_same(tfckpt.open(result.path), dict(list(real.items())[:saved]))

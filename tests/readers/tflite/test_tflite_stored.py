"""The ways in which a TFLite file stores a weight, and what stays of them in an export."""

import json
import pickle

import numpy as np
import pytest

import tfckpt
from exported import torch_model
from lite_files import LiteFile, assert_all_agree, by_keras, by_onnx, by_run, by_torch, litert
from support import assert_agrees, cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.uniform(-1, 1, (3, 8)))
STEPS = RANDOM.integers(-8, 8, (4, 8), np.int8)
SCALES = np.float32([0.5, 0.25, 0.01, 2])
#: Its blocks of 2 by 4 are all zeros, but for two.
PATCHY = np.float32(RANDOM.normal(size=(4, 8))) * np.kron([[0, 1], [1, 0]], np.ones((2, 4), np.float32)).astype("f")


def dense(file, kernel, path):
    y = file.op("FULLY_CONNECTED", [file.input(X.shape), kernel, -1], file.tensor([3, 4]), FullyConnectedOptions={})
    return file.write(path / "m.tflite", [y])


def decoded(file, kind, kernel):
    return file.op(kind, [kernel], file.tensor([4, 8]))


def sparse(file, values, order, blocked, levels, **options):
    """Each level is its size, or its segments and its indices."""
    schema = file.schema

    def level(stated):
        if isinstance(stated, int):
            return schema.DimensionMetadataT(denseSize=stated)
        segments, indices = schema.Int32VectorT(values=stated[0]), schema.Uint8VectorT(values=stated[1])
        return schema.DimensionMetadataT(1, 0, 1, segments, 3, indices)

    sparsity = schema.SparsityParametersT(order, blocked, list(map(level, levels)))
    return file.tensor([4, 8], values.dtype.name, content=values.tobytes(), sparsity=sparsity, name="w", **options)


def by_rows(file):
    rows, columns = np.nonzero(PATCHY)
    return sparse(file, PATCHY[rows, columns], [0, 1], None, [4, ([0, 4, 8, 12, 16], columns.tolist())])


def by_columns(file):
    columns, rows = np.nonzero(PATCHY.T)
    return sparse(file, PATCHY[rows, columns], [1, 0], None, [8, (list(range(0, 17, 2)), rows.tolist())])


def by_blocks(file):
    values = np.stack([PATCHY[:2, 4:], PATCHY[2:, :4]])
    return sparse(file, values, [0, 1, 2, 3], [0, 1], [2, ([0, 1, 2], [1, 0]), 2, 4])


def nibbles(file):
    pairs = STEPS.reshape(-1, 2).view(np.uint8) & 15
    return file.tensor([4, 8], "int4", content=(pairs[:, 0] | pairs[:, 1] << 4).tobytes(), scale=SCALES, name="w")


#: How to add the kernel, its real values, and what `ls` says.
KERNELS = {
    "float16": (
        lambda file: decoded(file, "DEQUANTIZE", file.constant(np.float16(PATCHY), name="w")),
        np.float16(PATCHY),
        "float16",
    ),
    "int8": (lambda file: file.constant(STEPS, scale=0.5, name="w"), STEPS * 0.5, "int8"),
    "per channel": (
        lambda file: file.constant(STEPS, scale=SCALES, name="w"),
        STEPS * SCALES[:, None],
        "int8 per channel",
    ),
    "uint8": (
        lambda file: decoded(
            file, "DEQUANTIZE", file.constant(STEPS.view(np.uint8), scale=0.5, zero_point=100, name="w")
        ),
        (STEPS.view(np.uint8) - 100.0) * 0.5,
        "uint8",
    ),
    "signed, but marked as uint8": (
        lambda file: file.constant(STEPS.view(np.uint8), scale=0.5, name="w"),
        STEPS * 0.5,
        "int8",
    ),
    "int4": (nibbles, STEPS * SCALES[:, None], "int4 per channel"),
    **{
        f"sparse {make.__name__}": (
            lambda file, make=make: decoded(file, "DENSIFY", make(file)),
            PATCHY,
            "sparse float32",
        )
        for make in (by_rows, by_columns, by_blocks)
    },
}


@pytest.mark.parametrize("kind", KERNELS)
def test_a_weight_reads_as_its_real_values(kind, tmp_path):
    make, real, stored_as = KERNELS[kind]
    file, real = LiteFile(), np.float32(real)
    path = dense(file, make(file), tmp_path)
    weight = pickle.loads(pickle.dumps(tfckpt.open(path)))["w"]
    assert (weight.tf_dtype, weight.stored_as, weight.role, weight.variable) == (
        *("float32", stored_as, "weight", "dense/kernel"),
    )
    np.testing.assert_array_equal(weight, real)
    np.testing.assert_array_equal(weight[1:3, 2:7], real[1:3, 2:7])
    assert_all_agree([X @ real.T], litert(path, [X], plain=True), quantized=True)
    for outputs in (by_run(path, [X]), by_onnx(path, [X], tmp_path), by_torch(path, [X], tmp_path)):
        assert_agrees(*outputs, X @ real.T)
    assert [weight.requires_grad for weight in torch_model(tmp_path / "torch").parameters()] == [True]


def test_ls_says_how_it_is_stored(tmp_path):
    file = LiteFile()
    path = dense(file, KERNELS["per channel"][0](file), tmp_path)
    assert "float32 from int8 per channel" in cli("ls", path).stdout
    (listed,) = json.loads(cli("ls", path, "--json").stdout)["tensors"]
    assert (listed["dtype"], listed["stored_as"], listed["nbytes"]) == ("float32", "int8 per channel", STEPS.nbytes)


@pytest.mark.parametrize("offset", [4096, 5 << 30])
def test_a_buffer_may_lie_after_the_flatbuffer(offset, tmp_path):
    file = LiteFile()
    path = dense(file, file.constant(PATCHY, name="w"), tmp_path)
    file.model.buffers[1] = file.schema.BufferT(offset=offset, size=PATCHY.nbytes)
    with file.write(path).open("r+b") as out:
        out.seek(offset)  # the gap takes no room on disk
        out.write(PATCHY.tobytes())
    assert_all_agree(by_run(path, [X]), litert(path, [X]))
    np.testing.assert_array_equal(tfckpt.load(path)["w"], PATCHY)


def test_a_kernel_that_is_quantized_in_blocks_is_listed_and_never_misread(tmp_path):
    file = LiteFile()
    kernel = nibbles(file)
    file.subgraph.tensors[kernel].quantization = file.schema.QuantizationParametersT(
        detailsType=2, details=file.schema.BlockwiseQuantizationT(blockSize=4)
    )
    path = dense(file, kernel, tmp_path)
    assert tfckpt.open(path)["w"].shape == (4, 8)
    for reading in (lambda: tfckpt.load(path), lambda: by_run(path, [X])):
        with pytest.raises(tfckpt.UnsupportedError, match="'w' is quantized in blocks"):
            reading()


def full_integer(path, dtype="int8"):
    """A depthwise convolution, whose output's range stands in for a ReLU and cuts off the largest values too."""
    file, least = LiteFile(), np.iinfo(dtype).min
    scales = np.float32([0.01, 0.02, 0.005, 0.01, 0.03, 0.01])
    inputs = [
        file.input([1, 5, 5, 3], dtype, scale=0.02, zero_point=least + 120, name="picture"),
        file.constant(RANDOM.integers(-127, 128, (1, 3, 3, 6), np.int8), scale=scales, axis=3, name="kernel"),
        file.constant(RANDOM.integers(-999, 999, 6, np.int32), scale=scales * 0.02, name="bias"),
    ]
    y = file.tensor([1, 5, 5, 6], dtype, scale=0.01, zero_point=least, name="features")
    file.op("DEPTHWISE_CONV_2D", inputs, y, DepthwiseConv2DOptions={"strideW": 1, "strideH": 1, "depthMultiplier": 2})
    return file.write(path, [y]), RANDOM.integers(least, least + 256, (1, 5, 5, 3)).astype(dtype)


def test_a_full_integer_model_keeps_its_ends_and_its_clamps(tmp_path, keras_on_torch):
    path, x = full_integer(tmp_path / "m.tflite")
    (expected,) = litert(path, [x])
    assert (expected == -128).mean() > 0.3 and (expected == 127).mean() > 0.1
    for way in (by_onnx, by_torch, lambda *given: by_keras(*given, keras_on_torch)):
        (actual,) = way(path, [x], tmp_path)
        assert actual.dtype == np.int8 and np.abs(actual.astype(int) - expected).max() <= 1


def test_onnx_has_the_stored_integers_and_its_own_quantizers(tmp_path, need):
    path, _ = full_integer(tmp_path / "m.tflite")
    exported = tfckpt.export(path, tmp_path / "m.onnx", check=True)
    graph = need("onnx").load(exported.path).graph
    ops = [node.op_type for node in graph.node if node.op_type not in ("Transpose", "Identity")]
    assert exported.check.ok and ops == [*["DequantizeLinear"] * 3, "Conv", "QuantizeLinear"]
    largest = max(map(need("onnx.numpy_helper").to_array, graph.initializer), key=np.size)
    assert (largest.dtype, largest.shape) == (np.uint8, (6, 1, 3, 3))  # int8 would overflow on some processors


def test_the_notice_gives_an_output_that_trains(tmp_path, need):
    path, x = full_integer(tmp_path / "m.tflite")
    with pytest.warns(UserWarning, match="stays in integers.*--output depthwise/BiasAdd:0$"):
        assert tfckpt.export(path, tmp_path / "whole", to="torch", check=True).check.ok
    tfckpt.export(path, tmp_path / "real", to="torch", outputs="depthwise/BiasAdd:0")
    model = torch_model(tmp_path / "real")
    model(need("torch").from_numpy(x)).sum().backward()
    assert [bool(weight.grad.any()) for weight in model.parameters()] == [True, True]


def test_a_float_export_keeps_the_rounding_that_chooses_a_row(tmp_path):
    file, ids = LiteFile(), np.float32([[1, 4, 5, 8]])
    coarse = file.op("QUANTIZE", [file.input([1, 4])], file.tensor([1, 4], "int8", scale=3))
    whole = file.op("CAST", [file.op("DEQUANTIZE", [coarse], file.tensor([1, 4]))], file.tensor([1, 4], "int32"))
    table = file.constant(np.float32(RANDOM.normal(size=(10, 2))))
    path = file.write(tmp_path / "m.tflite", [file.op("GATHER", [table, whole], file.tensor([]), GatherOptions={})])
    assert_all_agree(by_torch(path, [ids], tmp_path), litert(path, [ids]))


@pytest.mark.parametrize(("kind", "output"), [("TRANSPOSE", {"scale": 0.1, "zero_point": 7}), ("CAST", {})])
def test_a_copy_and_a_cast_take_the_integers_as_they_are(kind, output, tmp_path):
    file = LiteFile()
    inputs = [
        file.input(STEPS.shape, "int8", scale=0.5, zero_point=-3),
        *[file.constant(np.int32([1, 0]))] * len(output),
    ]
    y = file.op(kind, inputs[:2], file.tensor([], "int8" if output else "float32", **output))
    path = file.write(tmp_path / "m.tflite", [y])
    assert_all_agree(by_run(path, [STEPS]), litert(path, [STEPS], plain=True))


def test_activations_of_16_bits(tmp_path):
    file, x = LiteFile(), np.int16(X * 30_000)
    inputs = [
        file.input(X.shape, "int16", scale=1e-4),
        file.constant(STEPS, scale=0.25),
        file.constant(np.int64([9000, -9000, 0, 70_000]), scale=0.25e-4),
    ]
    y = file.op("FULLY_CONNECTED", inputs, file.tensor([3, 4], "int16", scale=2e-4), FullyConnectedOptions={})
    (expected,) = litert(path := file.write(tmp_path / "m.tflite", [y]), [x], plain=True)
    assert expected.max() == 32767
    for (actual,) in (by_onnx(path, [x], tmp_path), by_torch(path, [x], tmp_path)):
        assert actual.dtype == np.int16 and np.abs(actual.astype(int) - expected).max() <= 1

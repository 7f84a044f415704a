"""Each builtin operator alone, with LiteRT as the judge."""

from typing import NamedTuple

import numpy as np
import pytest

from lite_files import LiteFile, assert_all_agree, by_run, by_saved_model, litert
from tfckpt._readers.tflite import subgraphs  # noqa: F401 - importing it fills the table
from tfckpt._readers.tflite.builder import TRANSLATIONS
from tfckpt._readers.tflite.operators import BUILTINS

RANDOM = np.random.default_rng(0)
SAME, VALID = 0, 1
RELU, RELU_N1_TO_1, RELU6 = 1, 2, 3


class Fed(NamedTuple):
    array: np.ndarray


def weights(*shape, low=-2):
    return np.float32(RANDOM.uniform(low, 2, shape))


def floats(*shape, low=-3):
    return Fed(np.float32(RANDOM.uniform(low, 3, shape)))


def whole(*shape, low=-9):
    return Fed(np.int32(RANDOM.integers(low, 9, shape)))


def flags(*shape):
    return Fed(RANDOM.random(shape) > 0.5)


def ints(*numbers):
    return np.int32(numbers)


def window(padding, activation=0, **more):
    return {"padding": padding, "strideW": 1, "strideH": 2, "fusedActivationFunction": activation, **more}


def case(kind, *inputs, gives="float32", **options):
    return pytest.param(kind, inputs, gives.split(), options, id=kind)


DILATED = {"dilationWFactor": 2, "dilationHFactor": 1}
POOL = {"filterWidth": 3, "filterHeight": 2}
ZERO, ONE = np.int32(0), np.int32(1)
BOXES = Fed(np.float32([[0, 0, 1, 1], [0, 0.1, 1, 1.1], [2, 2, 3, 3], [0, 0, 0.4, 0.4]]))
LIMITS = BOXES, Fed(np.float32([0.5, 0.9, 0.7, 0.1])), np.int32(4), np.float32(0.5), np.float32(0.2)
UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND SIGN"
FUSING = {"ADD": "AddOptions", "SUB": "SubOptions", "MUL": "MulOptions", "DIV": "DivOptions"}
TESTS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
CASES = [
    *(case(kind, floats(2, 5)) for kind in f"{UNARY} SIN SQUARE TANH ZEROS_LIKE MATRIX_DIAG".split()),
    *(case(kind, floats(2, 5, low=0.1)) for kind in "LOG SQRT RSQRT".split()),
    *(
        case(kind, floats(2, 5), weights(5), **{table: {"fusedActivationFunction": activation}})
        for activation, (kind, table) in enumerate(FUSING.items())
    ),
    case("DIV", whole(9), ints(-2), gives="int32", DivOptions={}),
    *(case(kind, floats(2, 5), weights(5)) for kind in "MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU".split()),
    *(case(kind, whole(9), ints(-4), gives="int32") for kind in "FLOOR_DIV FLOOR_MOD BITWISE_XOR".split()),
    *(case(kind, whole(20, low=6), whole(20, low=6), gives="bool") for kind in TESTS.split()),
    *(case(kind, flags(9), flags(9), gives="bool") for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", flags(9), gives="bool"),
    case("RIGHT_SHIFT", whole(9), ints(1), gives="int32"),
    case("POW", floats(5, low=0.1), weights(5)),
    case("ATAN2", floats(5), floats(5)),
    case("ADD_N", floats(3), floats(3), floats(3)),
    case("LEAKY_RELU", floats(9), LeakyReluOptions={"alpha": 0.3}),
    *(case("GELU", floats(9), GeluOptions={"approximate": approximate}) for approximate in (False, True)),
    case("SOFTMAX", floats(2, 3, 4), SoftmaxOptions={"beta": 0.5}),
    case("L2_NORMALIZATION", Fed(np.float32([[3, 4], [0, 0], [1e-7, 0]])), L2NormOptions={}),
    case(
        "LOCAL_RESPONSE_NORMALIZATION",
        floats(1, 2, 2, 7),
        LocalResponseNormalizationOptions={"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.6},
    ),
    case("FAKE_QUANT", floats(30), FakeQuantOptions={"min": -1.0, "max": 2.0, "numBits": 4}),
    case("CAST", floats(9), gives="int32"),
    case("CAST", floats(9), gives="float16"),
    case("CAST", whole(9, low=-1), gives="bool"),
    case("BUCKETIZE", floats(9), gives="int32", BucketizeOptions={"boundaries": [-1.0, 0.0, 2.0]}),
    *(
        case(kind, floats(2, 3, 4), ints(0, -1), ReducerOptions={"keepDims": bool(number % 2)})
        for number, kind in enumerate("MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN".split())
    ),
    *(case(kind, flags(4, 2), ONE, gives="bool", ReducerOptions={}) for kind in ("REDUCE_ANY", "REDUCE_ALL")),
    case("ARG_MAX", floats(3, 4), ints(-1), gives="int32", ArgMaxOptions={"outputType": 2}),
    case("ARG_MIN", floats(3, 4), ZERO, gives="int64", ArgMinOptions={"outputType": 4}),
    case("CUMSUM", floats(3, 4), ONE, CumsumOptions={"exclusive": True, "reverse": True}),
    case("TOPK_V2", floats(3, 6), np.int32(2), gives="float32 int32"),
    case("UNIQUE", whole(9, low=5), gives="int32 int64", UniqueOptions={"idxOutType": 4}),
    case("SEGMENT_SUM", floats(4, 2), ints(0, 0, 1, 2)),
    *(
        case(f"UNSORTED_SEGMENT_{how}", floats(4, 2), ints(1, 0, 1, 0), np.int32(2))
        for how in "MAX MIN PROD SUM".split()
    ),
    # Layers
    case("FULLY_CONNECTED", floats(2, 4), weights(3, 4), None, FullyConnectedOptions={"fusedActivationFunction": RELU}),
    case("FULLY_CONNECTED", floats(2, 3, 2), weights(3, 4), weights(3), FullyConnectedOptions={}),
    case("FULLY_CONNECTED", floats(2, 3, 4), weights(5, 4), weights(5), FullyConnectedOptions={"keepNumDims": True}),
    case("FULLY_CONNECTED", floats(4), floats(5, 4), weights(5), FullyConnectedOptions={"keepNumDims": True}),
    case("BATCH_MATMUL", floats(2, 4, 3), weights(5, 4), BatchMatMulOptions={"adjX": True, "adjY": True}),
    case("CONV_2D", floats(2, 6, 7, 3), weights(4, 3, 2, 3), weights(4), Conv2DOptions=window(SAME, RELU6, **DILATED)),
    case("CONV_2D", floats(1, 6, 7, 4), weights(6, 3, 2, 2), weights(6), Conv2DOptions=window(VALID, RELU_N1_TO_1)),
    case(
        "DEPTHWISE_CONV_2D",
        *(floats(2, 6, 7, 3), weights(1, 3, 2, 6), weights(6)),
        DepthwiseConv2DOptions=window(SAME, RELU, depthMultiplier=2, **DILATED),
    ),
    case(
        "TRANSPOSE_CONV",
        *(ints(1, 8, 4, 2), weights(2, 3, 2, 3), floats(1, 4, 4, 3), weights(2)),
        TransposeConvOptions=window(SAME, RELU),
    ),
    case("CONV_3D", floats(1, 7, 6, 5, 2), weights(3, 2, 2, 2, 3), weights(3), Conv3DOptions=window(SAME, strideD=3)),
    case(
        "CONV_3D_TRANSPOSE",
        *(ints(1, 9, 4, 3, 2), weights(3, 2, 2, 2, 3), floats(1, 3, 2, 2, 3), weights(2)),
        Conv3DOptions=window(VALID, strideD=3),
    ),
    *(
        case(f"{how}_POOL_2D", floats(1, 5, 6, 2), Pool2DOptions=window(SAME, RELU6, **POOL))
        for how in ("MAX", "AVERAGE", "L2")
    ),
    case("EMBEDDING_LOOKUP", whole(4, low=0), weights(9, 3)),
    *(
        case(kind, floats(1, 3, 4, 2), ints(7, 5), **{table: dict.fromkeys(corners.split(), True)})
        for kind, table in [
            ("RESIZE_BILINEAR", "ResizeBilinearOptions"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighborOptions"),
        ]
        for corners in ("", "alignCorners", "halfPixelCenters")
    ),
    # Arrays
    case("RESHAPE", floats(2, 6), ints(3, -1)),
    case("RESHAPE", floats(2, 6), ReshapeOptions={"newShape": [4, 3]}),
    case("RESHAPE", floats(1, 1), ReshapeOptions={"newShape": [0]}),
    case("CONCATENATION", floats(2, 3), weights(2, 1), ConcatenationOptions={"axis": -1}),
    case("CONCATENATION", floats(2, 3), ConcatenationOptions={"axis": 0}),
    case("PACK", floats(3), floats(3), PackOptions={"valuesCount": 2, "axis": 1}),
    case("UNPACK", floats(3, 2), gives="float32 float32", UnpackOptions={"num": 2, "axis": 1}),
    case("SPLIT", ints(1), floats(3, 4), gives="float32 float32", SplitOptions={"numSplits": 2}),
    case("SPLIT_V", floats(3, 4), ints(1, -1), ONE, gives="float32 float32", SplitVOptions={"numSplits": 2}),
    case("SLICE", floats(3, 4), ints(1, 2), ints(2, -1)),
    case("STRIDED_SLICE", floats(3, 6), ints(1, 5), ints(2, 0), ints(1, -2), StridedSliceOptions={"shrinkAxisMask": 1}),
    case("STRIDED_SLICE", floats(9), ints(2), ints(4), ints(1), StridedSliceOptions={"offset": True}),
    case("DYNAMIC_UPDATE_SLICE", floats(4, 5), floats(2, 2), Fed(ints(1, 9))),
    case("PAD", floats(2, 3), ints((0, 1), (2, 0))),
    case("PADV2", floats(2, 3), ints((0, 1), (2, 0)), weights(1)),
    *(case("MIRROR_PAD", floats(3, 4), ints((0, 1), (2, 2)), MirrorPadOptions={"mode": mode}) for mode in (0, 1)),
    case("GATHER", floats(2, 9, 3), whole(2, 4, low=0), GatherOptions={"axis": 1, "batchDims": 1}),
    case("GATHER_ND", floats(9, 9, 2), whole(3, 2, low=0)),
    case("SCATTER_ND", ints((3,), (1,), (3,)), floats(3, 2), ints(5, 2)),
    case("SPARSE_TO_DENSE", ints((0, 1), (2, 0)), ints(3, 2), floats(2), np.float32(7), SparseToDenseOptions={}),
    case("ONE_HOT", whole(4), np.int32(5), np.float32(2), np.float32(-1), OneHotOptions={"axis": 0}),
    case("SELECT", flags(4), floats(4, 2), floats(4, 2)),
    case("SELECT_V2", flags(2), floats(4, 2), np.float32(0)),
    case("WHERE", flags(4, 3), gives="int64"),
    case("TRANSPOSE", floats(2, 3, 4), ints(2, 0, 1)),
    case("EXPAND_DIMS", floats(2, 3), ints(-1)),
    case("SQUEEZE", floats(1, 3, 1), SqueezeOptions={"squeezeDims": [2]}),
    case("TILE", floats(2, 3), ints(2, 3)),
    case("BROADCAST_TO", floats(1, 3), ints(2, 4, 3)),
    case("BROADCAST_ARGS", Fed(ints(1, 3)), ints(2, 4, 1), gives="int32"),
    case("REVERSE_V2", floats(2, 3), ints(1)),
    case("REVERSE_SEQUENCE", floats(2, 4), ints(3, 2), ReverseSequenceOptions={"seqDim": 1}),
    case("MATRIX_SET_DIAG", floats(3, 3), floats(3)),
    case("SPACE_TO_DEPTH", floats(1, 4, 6, 2), SpaceToDepthOptions={"blockSize": 2}),
    case("DEPTH_TO_SPACE", floats(1, 2, 3, 8), DepthToSpaceOptions={"blockSize": 2}),
    case("SPACE_TO_BATCH_ND", floats(1, 3, 4, 2), ints(2, 2), ints((0, 1), (0, 0))),
    case("BATCH_TO_SPACE_ND", floats(4, 2, 2, 2), ints(2, 2), ints((0, 1), (0, 0))),
    case("SHAPE", floats(2, 3), gives="int64", ShapeOptions={"outType": 4}),
    case("RANK", floats(2, 3), gives="int32"),
    case("FILL", ints(2, 3), floats()),
    case("RANGE", Fed(np.array(ONE)), np.int32(9), np.int32(3), gives="int32"),
    case("NON_MAX_SUPPRESSION_V4", *LIMITS, gives="int32 int32"),
    case("NON_MAX_SUPPRESSION_V5", *LIMITS, np.float32(0), gives="int32 float32 int32"),
]
#: The other files of this folder have them, since they need more than one operator.
ELSEWHERE = """
    DEQUANTIZE QUANTIZE DENSIFY Flex TFLite_Detection_PostProcess STABLEHLO_COMPOSITE IF WHILE CALL_ONCE VAR_HANDLE
    READ_VARIABLE ASSIGN_VARIABLE HASHTABLE HASHTABLE_IMPORT HASHTABLE_FIND HASHTABLE_SIZE LSTM RNN
    UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_LSTM
"""
BELOW = "RFFT2D REAL IMAG COMPLEX_ABS BITCAST RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL"
BELOW += " Convolution2DTransposeBias"


def one_operator(path, kind, inputs, types, options):
    file = LiteFile()

    def tensor(item):
        if isinstance(item, Fed):
            return file.input(item.array.shape, item.array.dtype.name)
        return -1 if item is None else file.constant(np.asarray(item))

    outputs = file.op(kind, list(map(tensor, inputs)), [file.tensor([], dtype) for dtype in types], **options)
    return file.write(path, outputs), [np.asarray(item.array) for item in inputs if isinstance(item, Fed)]


@pytest.mark.parametrize(("kind", "inputs", "types", "options"), CASES)
def test_it_agrees_with_litert(kind, inputs, types, options, tmp_path):
    path, feeds = one_operator(tmp_path / "m.tflite", kind, inputs, types, options)
    assert_all_agree(by_run(path, feeds), litert(path, feeds, plain=True))


def test_every_translation_has_a_case():
    assert sorted(TRANSLATIONS) == sorted({*(each.id for each in CASES), *ELSEWHERE.split(), *BELOW.split()})


def test_the_operators_have_litert_s_numbers():
    numbers = vars(LiteFile().schema.BuiltinOperator)
    assert [numbers[name] for name in BUILTINS] == list(range(len(BUILTINS)))


def test_a_spectrum(tmp_path):
    file, (x,) = LiteFile(), floats(2, 1, 6)
    spectrum = file.op("RFFT2D", [file.input(x.shape), file.constant(ints(1, 8))], file.tensor([], "complex64"))
    parts = [file.op(kind, [spectrum], file.tensor([])) for kind in ("REAL", "IMAG", "COMPLEX_ABS")]
    path = file.write(tmp_path / "m.tflite", parts)
    assert_all_agree(by_run(path, [x]), litert(path, [x], plain=True))


@pytest.mark.parametrize(("padding", "sizes"), [(1, [6, 12]), (2, [7, 12])])
def test_mediapipe_s_transposed_convolution(padding, sizes, tmp_path):
    file, (x,) = LiteFile(), floats(1, 3, 4, 2)
    inputs = [file.input(x.shape), file.constant(weights(5, 3, 3, 2)), file.constant(weights(5))]
    y = file.op("Convolution2DTransposeBias", inputs, file.tensor([1, *sizes, 5]), ints(padding, 3, 2).tobytes())
    path = file.write(tmp_path / "m.tflite", [y])
    assert_all_agree(by_run(path, [x]), litert(path, [x]))


def test_a_bitcast_runs_in_tensorflow(tmp_path, tf2):
    path, feeds = one_operator(tmp_path / "m.tflite", "BITCAST", [floats(3)], ["int32"], {})
    assert_all_agree(by_saved_model(path, feeds, tmp_path, tf2), litert(path, feeds))


@pytest.mark.parametrize(
    ("kind", "inputs", "dtype"),
    [
        ("RANDOM_UNIFORM", [Fed(ints(1, 4000))], "float32"),
        ("RANDOM_STANDARD_NORMAL", [Fed(ints(1, 4000))], "float32"),
        ("MULTINOMIAL", [Fed(np.float32([[0, 1, -1]])), np.int32(4000)], "int32"),
    ],
)
def test_noise_has_litert_s_distribution(kind, inputs, dtype, tmp_path):
    path, feeds = one_operator(tmp_path / "m.tflite", kind, inputs, [dtype], {"RandomOptions": {"seed": 1, "seed2": 2}})
    (ours,), (theirs,) = by_run(path, feeds), litert(path, feeds, plain=True)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    np.testing.assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()], atol=0.12)

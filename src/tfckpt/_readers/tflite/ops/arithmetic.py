"""The operators that are one TensorFlow op on the same inputs, and the other elementwise ones."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._graph.ops.curves import gelu, prelu
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._readers.tflite.builder import OperatorBuilder, as_real, as_stored, translates

#: Their options have the names of the op's attributes. Without `=`, the op has the operator's name in mixed case.
_LIKE_TENSORFLOW = """
    ABS ATAN2 BITWISE_XOR BROADCAST_ARGS BROADCAST_TO BUCKETIZE CEIL COMPLEX_ABS COS CUMSUM DEPTH_TO_SPACE ELU EQUAL EXP
    EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD GATHER_ND GREATER GREATER_EQUAL IMAG LEAKY_RELU LESS LESS_EQUAL LOG
    LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR MATRIX_DIAG MATRIX_SET_DIAG MAXIMUM MEAN MINIMUM MULTINOMIAL NEG
    NOT_EQUAL PAD POW RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RANK REAL RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    REVERSE_SEQUENCE REVERSE_V2 RIGHT_SHIFT ROUND RSQRT SCATTER_ND SEGMENT_SUM SELECT SELECT_V2 SHAPE SIGN SIN SLICE
    SPACE_TO_DEPTH SPARSE_TO_DENSE SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE SUM TANH TILE TRANSPOSE UNIQUE
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_SUM WHERE ZEROS_LIKE
    BATCH_MATMUL=BatchMatMulV2 BATCH_TO_SPACE_ND=BatchToSpaceND SPACE_TO_BATCH_ND=SpaceToBatchND LOGISTIC=Sigmoid
    FAKE_QUANT=FakeQuantWithMinMaxArgs LOCAL_RESPONSE_NORMALIZATION=LRN RFFT2D=RFFT2D TOPK_V2=TopKV2 REDUCE_ALL=All
    REDUCE_ANY=Any REDUCE_MAX=Max REDUCE_MIN=Min REDUCE_PROD=Prod DEQUANTIZE=Identity DENSIFY=Identity QUANTIZE=Identity
"""
_SAME_OPS = {
    kind: op or kind.title().replace("_", "") for kind, _, op in (w.partition("=") for w in _LIKE_TENSORFLOW.split())
}
#: The attributes that are the type of an op's first output, where its inputs do not tell that.
_RESULT_TYPES = ("dtype", "out_type", "output_dtype", "Tout", "Tcomplex")


@translates(" ".join(_SAME_OPS))
def _same_op(build: OperatorBuilder, *inputs: Value) -> list[Value]:
    op = _SAME_OPS[build.operator.kind]
    signature = signature_of(op)
    stated = signature and signature.outputs[0].type
    types: dict[str, Any] = {str(stated): build.results[0].dtype} if stated in _RESULT_TYPES else {}
    if None in inputs:
        raise ValueError("an input is left out")
    return list(build.node(op, *inputs, **build.options, **types).outputs)


@translates("ADD SUB MUL DIV")
def _arithmetic(build: OperatorBuilder, x: Value, y: Value) -> Value:
    division = "RealDiv" if x.kind == "float" else "TruncateDiv"
    op = {"ADD": "AddV2", "SUB": "Sub", "MUL": "Mul", "DIV": division}[build.operator.kind]
    return build.activated(build.op(op, x, y))


@translates("ADD_N")
def _add_all(build: OperatorBuilder, *terms: Value) -> Value:
    return build.op("AddN", list(terms))


@translates("RELU_N1_TO_1 RELU_0_TO_1")
def _clipped(build: OperatorBuilder, x: Value) -> Value:
    return build.op("ClipByValue", x, 0 if build.operator.kind == "RELU_0_TO_1" else -1, 1)


@translates("PRELU")
def _prelu(build: OperatorBuilder, x: Value, alpha: Value) -> Value:
    return prelu(build, x, alpha)


@translates("HARD_SWISH")
def _hard_swish(build: OperatorBuilder, x: Value) -> Value:
    return build.op("Mul", x, build.op("RealDiv", build.op("Relu6", build.op("AddV2", x, 3.0)), 6.0))


@translates("GELU")
def _gelu(build: OperatorBuilder, x: Value) -> Value:
    return gelu(build, x, build.options["approximate"])


@translates("SOFTMAX")
def _softmax(build: OperatorBuilder, x: Value) -> Value:
    beta = build.options["beta"]
    return build.op("Softmax", x if beta == 1 else build.op("Mul", x, beta))


@translates("L2_NORMALIZATION")
def _unit_length(build: OperatorBuilder, x: Value) -> Value:
    squares = build.op("Sum", build.op("Square", x), -1, keep_dims=True)
    return build.activated(build.op("Mul", x, build.op("Rsqrt", build.op("Maximum", squares, 1e-12))))


@translates("CAST")
def _cast(build: OperatorBuilder, x: Value) -> Value:
    """It converts the numbers as they are stored, whatever they stand for."""
    (result,) = build.results
    x = as_stored(build, x, build.tensor(0))
    return as_real(build, build.op("Cast", x, DstT=result.dtype), result)


@translates("BITCAST")
def _bitcast(build: OperatorBuilder, x: Value) -> Value:
    (result,) = build.results
    return as_real(build, build.op("Bitcast", as_stored(build, x, build.tensor(0)), type=result.dtype), result)

"""Random numbers. They follow the same distribution as TensorFlow's, but are other numbers."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.reductions import top
from tfckpt._translate.onnx.op_types import FLOAT32, FLOAT64, INT64
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand

#: A normal number lies beyond two deviations once in 22 draws, so after this many it does once in 5e10.
_DRAWS = 8
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


def _drawn(op: str, dims: Operand, dtype: DType) -> Operand:
    return dims.build.op(op, dims.build.filled(dims, 0, FLOAT64 if dtype == FLOAT64 else FLOAT32))


@lowers("RandomUniform RandomStandardNormal")
def _random(build: OnnxBuilder, node: Node, dims: Operand) -> Operand:
    dtype = node.attrs["dtype"]
    if node.op != "RandomUniform":
        return _drawn("RandomNormalLike", dims, dtype).cast(dtype)
    # As in TensorFlow, 1 + u is exact. Otherwise it could round up to 2, and a dropout's floor(keep + u) with it.
    steps = 2.0 ** _MANTISSA_BITS[dtype.name]
    step = (_drawn("RandomUniformLike", dims, dtype) * steps).apply("Floor").apply("Min", steps - 1)
    return (step / steps).cast(dtype)


@lowers("_Dropout")
def _dropout(build: OnnxBuilder, node: Node, x: Operand, rate: Operand) -> Operand:
    return x.apply("Dropout", rate, build.constant(True))


@lowers("RandomUniformInt")
def _random_integers(build: OnnxBuilder, node: Node, dims: Operand, low: Operand, high: Operand) -> Operand:
    return (_drawn("RandomUniformLike", dims, FLOAT64) * (high - low).cast(FLOAT64)).cast(low.dtype) + low


@lowers("TruncatedNormal")
def _truncated_normal(build: OnnxBuilder, node: Node, dims: Operand) -> Operand:
    result = _drawn("RandomNormalLike", dims, node.attrs["dtype"])
    for _ in range(_DRAWS - 1):
        result = build.where(result.apply("Abs") < 2, result, _drawn("RandomNormalLike", dims, node.attrs["dtype"]))
    return result.apply("Clip", -2, 2).cast(node.attrs["dtype"])


@lowers("Multinomial")
def _categorical(build: OnnxBuilder, node: Node, logits: Operand, count: Operand) -> Operand:
    """The largest of the logits, each with Gumbel noise added, is a draw from their softmax."""
    uniform = _drawn("RandomUniformLike", build.vector([logits.size(0), count.number(), logits.size(1)]), FLOAT64)
    noisy = logits.cast(FLOAT64).unsqueezed([1]) - (-uniform.apply("Log")).apply("Log")
    return build.op("ArgMax", noisy, axis=2, keepdims=0).cast(node.attrs.get("output_dtype", INT64))


@lowers("RandomShuffle")
def _shuffle(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    keys = _drawn("RandomUniformLike", build.vector([x.size(0)]), FLOAT64).known((None,))
    return x.take(top(keys, x.size(0))[1])

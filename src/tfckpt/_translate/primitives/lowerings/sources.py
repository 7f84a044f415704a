"""Constants, and ops that make a tensor from a shape or only hand one on.

Random numbers follow the same distribution as TensorFlow's, but are other numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._graph.ops import Trait, ops_with
from tfckpt._graph.passes.dropout import AXES, RATE
from tfckpt._graph.passes.fold import is_weight
from tfckpt._graph.passes.side_effects import ASSERT
from tfckpt._graph.shapes import inverse
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64, INT64, DType
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked, never_negative
from tfckpt._translate.primitives.lower import Complex, Lowered
from tfckpt._translate.primitives.lowerings.reductions import top
from tfckpt._translate.primitives.operand import Operand, same
from tfckpt._translate.primitives.table import Untranslatable, lowers

ENDLESS_RANGE = "was given a step that does not lead to its limit"
#: A normal number lies beyond two deviations once in 22 draws, so after this many it does once in 5e10.
_DRAWS = 8
_MANTISSA_BITS = {"bfloat16": 7, "float16": 10, "float32": 23, "float64": 52}


@lowers("Const HostConst")
def _constant(build: OpBuilder, node: Node) -> Lowered:
    data = node.attrs["value"]
    if not isinstance(data, Data) or data.dtype.kind == "opaque":
        raise Untranslatable("that holds no plain values")
    if data.dtype.kind == "complex":
        values = data.load()
        return Complex(build.constant(values.real.copy()), build.constant(values.imag.copy()))
    if is_weight(node) or node.stored or data.size > 64:
        return build.weight(data, node)
    return build.constant(data.load())


@lowers(" ".join(ops_with(Trait.PASSES)), takes_anything=True)
def _identity(build: OpBuilder, node: Node, *inputs: Any) -> list[Lowered]:
    if node.attrs.get(RATE) and isinstance(inputs[0], Operand):
        return [_dropout(inputs[0], float(node.attrs[RATE]), node.attrs.get(AXES))]
    return list(inputs[: len(node.outputs)])


@lowers(ASSERT, linear=True)
def _assert(build: OpBuilder, node: Node, x: Operand, condition: Operand) -> Operand:
    return checked(x, ~condition, "asserts something that does not hold for this input")


def _dropout(x: Operand, rate: float, whole: Sequence[int] | None) -> Operand:
    """Along the axes `whole`, everything is dropped or nothing. They go last, and `_axes` lists the others."""
    if not whole:
        return x.apply("Dropout", rate)
    if x.shape is None:
        return x.apply("_DropoutAlong", rate, axes=whole)
    varying = [axis for axis in range(x.rank) if axis not in whole]
    order = [*varying, *whole]
    (dropped,) = x.build.node("Dropout", [x.transposed(order), rate], [x.dtype], _axes=list(range(len(varying))))
    return dropped.transposed(inverse(order)).known(x.shape)


@lowers("ZerosLike", linear=True)
def _zeros_like(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return build.zeros(x.stored.dims(), x.dtype).known(x.stored.shape).laid_out_like(x)


@lowers("OnesLike")
def _ones_like(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return build.filled(x.stored.dims(), 1, x.dtype).known(x.stored.shape).laid_out_like(x)


@lowers("Fill", linear=True)
def _fill(build: OpBuilder, node: Node, dims: Operand, value: Operand) -> Operand:
    array = value.constant()
    return build.filled(dims, value if array is None else array.item(), value.dtype)


@lowers("Empty")
def _empty(build: OpBuilder, node: Node, dims: Operand) -> Operand:
    return build.filled(dims, 0, node.attrs["dtype"])


@lowers("Range")
def _range(build: OpBuilder, node: Node, start: Operand, limit: Operand, step: Operand) -> Operand:
    start, limit, step = (x.reshaped([]) for x in (start, limit, step))
    if start.dtype.kind == "float":  # the count is rounded in the type itself, and Range would work it out in float64
        count = ((limit - start) / step).apply("Ceil")
        count = checked(count, ~((limit - start) / step >= 0) | step.equals(0), ENDLESS_RANGE)
        return start + build.range(count.number()).cast(start.dtype) * step
    counts_up = never_negative(step) and same(start.number(), 0) and never_negative(limit)
    return build.op("Range", start, limit, step, **({} if counts_up else {"_exact": True}))


@lowers("LinSpace")
def _evenly_spaced(build: OpBuilder, node: Node, start: Operand, stop: Operand, count: Operand) -> Operand:
    gaps = build.op("Max", count.cast(INT64) - 1, 1).cast(start.dtype)
    steps = build.range(count.number()).cast(start.dtype)
    between = build.where(steps.equals(gaps), stop, start + steps * ((stop - start) / gaps))
    return build.where(steps.equals(0), start, between)


def _drawn(op: str, dims: Operand, dtype: DType) -> Operand:
    return dims.build.op(op, dims.build.filled(dims, 0, FLOAT64 if dtype == FLOAT64 else FLOAT32))


@lowers("RandomUniform RandomStandardNormal")
def _random(build: OpBuilder, node: Node, dims: Operand) -> Operand:
    dtype = node.attrs["dtype"]
    if node.op != "RandomUniform":
        return _drawn("RandomNormalLike", dims, dtype).cast(dtype)
    # As in TensorFlow, 1 + u is exact. Otherwise it could round up to 2, and a dropout's floor(keep + u) with it.
    steps = 2.0 ** _MANTISSA_BITS[dtype.name]
    step = (_drawn("RandomUniformLike", dims, dtype) * steps).apply("Floor").apply("Min", steps - 1)
    return (step / steps).cast(dtype)


@lowers("_Dropout")
def _dropout_that_is_on(build: OpBuilder, node: Node, x: Operand, rate: Operand) -> Operand:
    return x.apply("Dropout", rate, build.constant(True))


@lowers("RandomUniformInt")
def _random_integers(build: OpBuilder, node: Node, dims: Operand, low: Operand, high: Operand) -> Operand:
    return (_drawn("RandomUniformLike", dims, FLOAT64) * (high - low).cast(FLOAT64)).cast(low.dtype) + low


@lowers("TruncatedNormal")
def _truncated_normal(build: OpBuilder, node: Node, dims: Operand) -> Operand:
    result = _drawn("RandomNormalLike", dims, node.attrs["dtype"])
    for _ in range(_DRAWS - 1):
        result = build.where(result.apply("Abs") < 2, result, _drawn("RandomNormalLike", dims, node.attrs["dtype"]))
    return result.apply("Clip", -2, 2).cast(node.attrs["dtype"])


@lowers("Multinomial")
def _categorical(build: OpBuilder, node: Node, logits: Operand, count: Operand) -> Operand:
    """The largest of the logits, each with Gumbel noise added, is a draw from their softmax."""
    uniform = _drawn("RandomUniformLike", build.vector([logits.size(0), count.number(), logits.size(1)]), FLOAT64)
    noisy = logits.cast(FLOAT64).unsqueezed([1]) - (-uniform.apply("Log")).apply("Log")
    return build.op("ArgMax", noisy, axis=2, keepdims=0).cast(node.attrs.get("output_dtype", INT64))


@lowers("RandomShuffle")
def _shuffle(build: OpBuilder, node: Node, x: Operand) -> Operand:
    keys = _drawn("RandomUniformLike", build.vector([x.size(0)]), FLOAT64).known((None,))
    return x.take(top(keys, x.size(0))[1])

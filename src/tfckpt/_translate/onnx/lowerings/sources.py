"""Constants, and ops that make a tensor from a shape or only hand one on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._graph.ops import Trait, ops_with
from tfckpt._graph.passes.dropout import AXES, RATE
from tfckpt._graph.passes.fold import is_weight
from tfckpt._graph.passes.side_effects import ASSERT
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.checks import checked, never_negative
from tfckpt._translate.onnx.op_types import INT64
from tfckpt._translate.onnx.table import Untranslatable, lowers
from tfckpt._translate.onnx.tensor import Operand, inverse, same
from tfckpt._translate.onnx.values import Complex, Lowered

ENDLESS_RANGE = "was given a step that does not lead to its limit"


@lowers("Const HostConst")
def _constant(build: OnnxBuilder, node: Node) -> Lowered:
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
def _identity(build: OnnxBuilder, node: Node, *inputs: Any) -> list[Lowered]:
    if node.attrs.get(RATE):
        return [_dropout(inputs[0], float(node.attrs[RATE]), node.attrs.get(AXES))]
    return list(inputs[: len(node.outputs)])


@lowers(ASSERT, linear=True)
def _assert(build: OnnxBuilder, node: Node, x: Operand, condition: Operand) -> Operand:
    return checked(x, ~condition, "asserts something that does not hold for this input")


def _dropout(x: Operand, rate: float, whole: Sequence[int] | None) -> Operand:
    """Along the axes `whole`, everything is dropped or nothing. They go last, and `_axes` lists the others."""
    if not whole:
        return x.apply("Dropout", rate)
    varying = [axis for axis in range(x.rank) if axis not in whole]
    order = [*varying, *whole]
    (dropped,) = x.build.node("Dropout", [x.transposed(order), rate], [x.dtype], _axes=list(range(len(varying))))
    return dropped.transposed(inverse(order)).known(x.shape)


def blank(x: Operand) -> Any:
    """The zero of a tensor's type."""
    return b"" if x.dtype.kind == "string" else 0


@lowers("ZerosLike", linear=True)
def _zeros_like(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    return build.filled(x.stored.dims(), blank(x), x.dtype).known(x.stored.shape).laid_out_like(x)


@lowers("OnesLike")
def _ones_like(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    return build.filled(x.stored.dims(), 1, x.dtype).known(x.stored.shape).laid_out_like(x)


@lowers("Fill", linear=True)
def _fill(build: OnnxBuilder, node: Node, dims: Operand, value: Operand) -> Operand:
    array = value.constant()
    return build.filled(dims, value if array is None else array.item(), value.dtype)


@lowers("Empty")
def _empty(build: OnnxBuilder, node: Node, dims: Operand) -> Operand:
    return build.filled(dims, 0, node.attrs["dtype"])


@lowers("Range")
def _range(build: OnnxBuilder, node: Node, start: Operand, limit: Operand, step: Operand) -> Operand:
    start, limit, step = (x.reshaped([]) for x in (start, limit, step))
    if start.dtype.kind == "float":  # the count is rounded in the type itself, and Range would work it out in float64
        count = ((limit - start) / step).apply("Ceil")
        count = checked(count, ~((limit - start) / step >= 0) | step.equals(0), ENDLESS_RANGE)
        return start + build.range(count.number()).cast(start.dtype) * step
    counts_up = never_negative(step) and same(start.number(), 0) and never_negative(limit)
    return build.op("Range", start, limit, step, **({} if counts_up else {"_exact": True}))


@lowers("LinSpace")
def _evenly_spaced(build: OnnxBuilder, node: Node, start: Operand, stop: Operand, count: Operand) -> Operand:
    gaps = build.op("Max", count.cast(INT64) - 1, 1).cast(start.dtype)
    steps = build.range(count.number()).cast(start.dtype)
    between = build.where(steps.equals(gaps), stop, start + steps * ((stop - start) / gaps))
    return build.where(steps.equals(0), start, between)

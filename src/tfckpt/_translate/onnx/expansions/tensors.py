"""Checks, and ops that make or move elements.

ONNX has no op that raises an error, but a runtime does refuse to read past the end of a tensor. So every check leads to
such a read.
"""

from __future__ import annotations

from typing import Any

from tfckpt._storage.tensors.dtypes import INT64
from tfckpt._translate.onnx.expansions.table import expands
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked
from tfckpt._translate.primitives.lowerings.sources import ENDLESS_RANGE
from tfckpt._translate.primitives.operand import Operand, Order


@expands("_Checked")
def _check(build: OpBuilder, op: str, x: Operand, wrong: Operand, **fault: str) -> Operand:
    if x.dtype.kind == "string":  # its shape is cheaper to gather
        return x.reshaped_as(_check(build, op, dims := x.dims(), wrong, **fault).known(dims.shape))
    count = wrong.cast(INT64) if wrong.shape == () else build.op("ReduceSum", wrong.cast(INT64), keepdims=0)
    return x.apply("Unsqueeze", [0]).apply("Gather", count, **fault)


@expands("_Indices")
def _indices(build: OpBuilder, op: str, x: Operand) -> Operand:
    """A negative position is moved out of range."""
    return build.where(x < 0, -(1 << 8 * x.dtype.itemsize - 1), x)


@expands("_OfRank")
def _of_rank(build: OpBuilder, op: str, x: Operand) -> Operand:
    """ONNX Runtime holds an input to its number of axes, unless that is none."""
    return x if x.rank else checked(x, ~x.apply("Size").known(()).equals(1), "must be a single value")


@expands("_DropoutAlong")
def _dropout_along(build: OpBuilder, op: str, x: Operand, *_: Any, **attrs: Any) -> Operand:
    return x


@expands("Range")
def _range(build: OpBuilder, op: str, start: Any, limit: Any, step: Any, _exact: bool = False) -> Operand:
    if _exact:
        limit = checked(limit, ((limit < start) & (step > 0)) | ((limit > start) & (step < 0)), ENDLESS_RANGE)
    return build.op(op, start, limit, step)


@expands("Unique")
def _unique(build: OpBuilder, op: str, x: Operand, **attrs: Any) -> list[Operand]:
    if x.dtype.kind == "float":
        x = checked(x, x.apply("IsNaN"), "was given NaN, which ONNX Runtime cannot tell from other values")
    return build.node(op, [x], [x.dtype, INT64, INT64, INT64], **attrs)


@expands("Gather")
def _gather(build: OpBuilder, op: str, x: Operand, indices: Any, **attrs: Any) -> Operand:
    """Of each row of strings, ONNX Runtime copies only the first."""
    if x.dtype.kind == "string" and (x.shape is None or x.rank > 1):
        return x.reshaped([-1]).take(x.numbered().take(indices, attrs["axis"]))
    return x.apply(op, indices, **attrs)


@expands("Transpose")
def _transpose(build: OpBuilder, op: str, x: Operand, perm: Order) -> Operand:
    """A Transpose copies the elements, even if it leaves them in their order."""
    reshaped = x.transposed(perm).reshaped_in_order()
    return x.apply(op, perm=perm) if reshaped is None else reshaped

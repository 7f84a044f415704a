"""Integers and reductions, where ONNX Runtime rounds, passes over a NaN or lacks an op."""

from __future__ import annotations

import math
from typing import Any

from tfckpt._storage.tensors.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64, INT32, INT64
from tfckpt._translate.onnx.expansions.table import expands
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked, never_negative
from tfckpt._translate.primitives.lowerings.arithmetic import quotient, safe_divisor
from tfckpt._translate.primitives.lowerings.reductions import count_along
from tfckpt._translate.primitives.operand import Operand

#: ONNX Runtime adds and multiplies integers as float64, which holds every integer below this.
_EXACT = 1 << 53
#: So an int64 is summed in three parts of this size.
_PART = 1 << 22


@expands("FloorDiv")
def _floor_div(build: OpBuilder, op: str, x: Operand, y: Operand) -> Operand:
    if never_negative(x) and never_negative(y):
        return x // y
    towards_zero = quotient(x, y)
    return towards_zero - (~(x % safe_divisor(y)).equals(x - towards_zero * y)).cast(x.dtype)


@expands("Pow")
def _power(build: OpBuilder, op: str, x: Operand, exponent: Operand) -> Operand:
    """ONNX Runtime raises integers as floats. So they are squared once for each bit of the exponent."""
    if x.dtype.kind != "int":
        return x.apply(op, exponent)

    def next_bit(_turn: Operand, result: Operand, square: Operand, bits: Operand) -> list[Operand]:
        return [build.where((bits % 2).equals(1), result * square, result), square * square, bits / 2]

    fixed = exponent.constant()
    turns = 8 * x.dtype.itemsize if fixed is None else max(int(fixed.max(initial=0)).bit_length(), 1)
    ones = build.filled((x + exponent).dims(), 1, INT64)
    return build.repeated(turns, [ones, x.cast(INT64), exponent.cast(INT64)], next_bit)[0].cast(x.dtype)


@expands("BitShift")
def _shift(build: OpBuilder, op: str, x: Operand, count: Operand, direction: str) -> Operand:
    """ONNX shifts only unsigned numbers. A negative number is shifted right as its complement is."""
    unsigned = BY_NAME["uint64"]
    count = count.cast(unsigned)
    if direction == "LEFT" or x.dtype.name.startswith("u"):
        return x.cast(unsigned).apply(op, count, direction=direction).cast(x.dtype)
    signs = -(x < 0).cast(x.dtype)
    moved = x.apply("BitwiseXor", signs).cast(unsigned).apply(op, count, direction=direction)
    return moved.cast(x.dtype).apply("BitwiseXor", signs)


@expands("ReduceSum")
def _sum(build: OpBuilder, op: str, x: Operand, *axes: Any, _exact: bool = False, **attrs: Any) -> Operand:
    def total(terms: Operand) -> Operand:
        return terms.apply(op, *axes, **attrs)

    cast = x.made_by("Cast")
    source = cast.inputs[0].dtype if cast else None
    if not _exact or x.dtype.kind != "int" or source == BOOL:
        return total(x)
    if x.dtype.itemsize < 8 or source == INT32:
        return total(x.cast(INT64)).cast(x.dtype)
    rest, sums = x.cast(INT64), []
    for _ in range(2):
        above = rest / _PART
        sums.append(total(rest - above * _PART))
        rest = above
    return ((total(rest) * _PART + sums[1]) * _PART + sums[0]).cast(x.dtype)


@expands("ReduceProd")
def _product(build: OpBuilder, op: str, x: Operand, axes: Any, _exact: bool = False, **attrs: Any) -> Operand:
    if not _exact or x.dtype.kind != "int":
        return x.apply(op, axes, **attrs)
    result = x.cast(INT64).apply(op, axes, **attrs)
    fault = "has a product of integers beyond 2**53, which ONNX Runtime would round"
    return checked(result, (result >= _EXACT) | (result <= -_EXACT), fault).cast(x.dtype)


@expands("ReduceMean")
def _mean(build: OpBuilder, op: str, x: Operand, axes: Any, _exact: bool = False, **attrs: Any) -> Operand:
    """The mean of nothing is NaN, and ONNX Runtime's is 0."""
    if not _exact or (isinstance(count := count_along(x, build.tensor(axes)), int) and count):
        return x.apply(op, axes, **attrs)
    wide = x.cast(FLOAT32) if x.dtype.itemsize < 4 else x
    return (wide.apply("ReduceSum", axes, **attrs) / build.tensor(count).cast(wide.dtype)).cast(x.dtype)


@expands("ReduceMax ReduceMin")
def _extreme(build: OpBuilder, op: str, x: Operand, axes: Any, _exact: bool = False, **attrs: Any) -> Operand:
    """ONNX Runtime passes over a NaN, unless it comes first."""
    result = x.apply(op, axes, **attrs)
    if not _exact or x.dtype.kind != "float":
        return result
    return build.where(x.apply("IsNaN").cast(FLOAT32).apply("ReduceSum", axes, **attrs) > 0, math.nan, result)


@expands("DFT")
def _fourier(build: OpBuilder, op: str, rows: Operand, **attrs: Any) -> Operand:
    """For other lengths than powers of two, ONNX Runtime's method loses too many digits in float32."""
    length = rows.size(1)
    working = rows.dtype if isinstance(length, int) and length.bit_count() == 1 else FLOAT64
    return rows.cast(working).apply(op, **attrs).cast(rows.dtype)

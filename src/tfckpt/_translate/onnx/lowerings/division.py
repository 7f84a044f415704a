"""Quotients, remainders and powers. On integers they are exact over the whole range, and wrap around."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.checks import checked, negative, never_negative
from tfckpt._translate.onnx.op_types import INT64
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand


def _safe_divisor(y: Operand) -> Operand:
    """1 in place of -1, by which a runtime cannot divide the lowest integer without crashing."""
    is_safe = never_negative(y) or ((fixed := y.constant()) is not None and -1 not in fixed)
    return y if is_safe else y.build.where(y.equals(-1), y.like(1), y)


def quotient(x: Operand, y: Operand) -> Operand:
    """That of integers is rounded towards zero."""
    if x.dtype.kind != "int" or never_negative(x) or (divisor := _safe_divisor(y)) is y:
        return x.apply("Div", y)
    return x.build.where(y.equals(-1), -x, x / divisor)


@lowers("FloorDiv")
def _floor_div(build: OnnxBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    if x.dtype.kind != "int":
        return (x / y).apply("Floor")
    if build.for_training:
        return x.apply("FloorDiv", y)
    if never_negative(x) and never_negative(y):
        return x / y
    towards_zero = quotient(x, y)
    return towards_zero - (~(x % _safe_divisor(y)).equals(x - towards_zero * y)).cast(x.dtype)


@lowers("FloorMod")
def _floor_mod(build: OnnxBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    if x.dtype.kind == "int":
        return x % _safe_divisor(y)
    rest = x.apply("Mod", y, fmod=1)
    return build.where(~rest.equals(0) & (rest < 0).apply("Xor", y < 0), rest + y, rest)


@lowers("TruncateDiv")
def _truncate_div(build: OnnxBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    ratio = quotient(x, y)
    return ratio if x.dtype.kind == "int" else ratio.apply("Sign") * ratio.apply("Abs").apply("Floor")


@lowers("Mod TruncateMod")
def _truncate_mod(build: OnnxBuilder, node: Node, x: Operand, y: Operand) -> Operand:
    return x - quotient(x, y) * y if x.dtype.kind == "int" else x.apply("Mod", y, fmod=1)


@lowers("Pow")
def _power(build: OnnxBuilder, node: Node, x: Operand, exponent: Operand) -> Operand:
    """ONNX Runtime raises integers as floats. So they are squared once for each bit of the exponent."""
    if x.dtype.kind != "int":
        return x.apply("Pow", exponent)
    exponent = checked(exponent, negative(exponent), "raises an integer to a negative power")
    if build.for_training:
        return x.apply("Pow", exponent)

    def next_bit(_turn: Operand, result: Operand, square: Operand, bits: Operand) -> list[Operand]:
        return [build.where((bits % 2).equals(1), result * square, result), square * square, bits / 2]

    fixed = exponent.constant()
    turns = 8 * x.dtype.itemsize if fixed is None else max(int(fixed.max(initial=0)).bit_length(), 1)
    ones = build.filled((x + exponent).dims(), 1, INT64)
    return build.repeated(turns, [ones, x.cast(INT64), exponent.cast(INT64)], next_bit)[0].cast(x.dtype)

"""Arithmetic, reductions and products."""

from __future__ import annotations

from functools import reduce
from string import ascii_lowercase
from typing import Any

from tfckpt._export.keras.calls import KerasTensor
from tfckpt._export.keras.ops.table import OpCall, lowers

#: With t = 1 / (1 + x / 2), erfc(x) is t * exp(this polynomial of t - x * x), to a relative error of 1.2e-7.
_ERFC = (-1.26551223, 1.00002368, 0.37409196, 0.09678418, -0.18628806,
         0.27886807, -1.13520398, 1.48851587, -0.82215223, 0.17087277)  # fmt: skip


@lowers("Cast")
def _cast(op: OpCall) -> KerasTensor:
    return op.cast(op.input(), op.attrs["DstT"])


@lowers("LeakyRelu")
def _leaky_relu(op: OpCall) -> KerasTensor:
    return op.new("LeakyRelu", negative_slope=op.attrs["alpha"])(op.input())


@lowers("Erfc")
def _erfc(op: OpCall) -> KerasTensor:
    """Keras has it only from 3.15, and 1 - erf(x) would lose the small values."""

    def apply(kind: str, *inputs: Any) -> KerasTensor:
        return op.new(kind)(*inputs)

    x = op.input()
    t = apply("Reciprocal", apply("Add", apply("Multiply", apply("Abs", x), 0.5), 1.0))
    series: Any = _ERFC[-1]
    for coefficient in reversed(_ERFC[:-1]):
        series = apply("Add", apply("Multiply", t, series), coefficient)
    tail = apply("Multiply", t, apply("Exp", apply("Subtract", series, apply("Square", x))))
    return apply("Where", apply("Greater", x, 0.5), tail, apply("Subtract", 1.0, apply("Erf", x)))


@lowers("FloorDiv")
def _floor_divide(op: OpCall) -> KerasTensor:
    """Keras 3 takes 1 // 0.1 for 9, and TensorFlow for 10."""
    if op.attrs["T"].kind == "int":
        return op.new("FloorDivide")(*op.inputs())
    return op.new("Floor")(op.new("Divide")(*op.inputs()))


@lowers("FloorMod")
def _remainder(op: OpCall) -> KerasTensor:
    y = op.new("Mod")(*op.inputs())  # a Python number makes it 32 bits wide
    return op.cast(y, op.attrs["T"]) if op.attrs["T"].itemsize < 4 else y


@lowers("SquaredDifference")
def _squared_difference(op: OpCall) -> KerasTensor:
    return op.new("Square")(op.new("Subtract")(*op.inputs()))


@lowers("ClipByValue")
def _clip(op: OpCall) -> KerasTensor:
    return op.new("Maximum")(op.new("Minimum")(op.input(0), op.input(2)), op.input(1))


@lowers("AddN")
def _add_all(op: OpCall) -> KerasTensor:
    total: KerasTensor = reduce(lambda a, b: op.new("Add")(a, b), op.inputs())
    return total


@lowers("Select")
def _select(op: OpCall) -> KerasTensor:
    condition = op.input()  # a vector chooses whole rows
    for _ in range(len(op.shape(op.node.inputs[1])) - len(op.shape(op.node.inputs[0]))):
        condition = op.new("ExpandDims", axis=-1)(condition)
    return op.new("Where")(condition, op.input(1), op.input(2))


@lowers("Sum Mean Prod Max Min Any All")
def _reduce(op: OpCall) -> KerasTensor:
    y = op.new(op.node.op, axis=op.fixed(1), keepdims=op.attrs["keep_dims"])(op.input())
    widens = op.node.op in ("Sum", "Mean", "Prod") and op.attrs["T"].kind == "int"
    return op.cast(y, op.attrs["T"]) if widens else y


@lowers("ArgMax ArgMin")
def _position(op: OpCall) -> KerasTensor:
    position = op.new(op.node.op.capitalize(), axis=op.fixed(1))(op.input())
    return op.cast(position, op.attrs["output_type"])


@lowers("Cumsum")
def _running_sum(op: OpCall) -> KerasTensor:
    def turned(x: KerasTensor) -> KerasTensor:
        return op.new("Flip", axis=op.fixed(1))(x) if op.attrs["reverse"] else x

    x = turned(op.input())
    if op.attrs["exclusive"]:  # subtracting each element from its sum would lose the small ones
        axes = range(len(op.shape(op.node.inputs[0])))
        axis = axes[op.fixed(1)]
        padded = op.new("Pad", pad_width=[[int(own == axis), 0] for own in axes], mode="constant")(x)
        x = op.new("GetItem")(padded, [*[slice(None)] * axis, slice(None, -1)])
    return turned(op.new("Cumsum", axis=op.fixed(1))(x))


@lowers("TopKV2")
def _top_k(op: OpCall) -> KerasTensor:
    return op.new("TopK", k=op.fixed(1), sorted=True)(op.input())


@lowers("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3")
def _matmul(op: OpCall) -> KerasTensor:
    sides = op.inputs()
    for slot, flags in enumerate([("transpose_a", "adj_x"), ("transpose_b", "adj_y")]):
        if any(map(op.attrs.get, flags)):
            sides[slot] = op.new("Swapaxes", axis1=-1, axis2=-2)(sides[slot])
    return op.new("Matmul")(*sides)


@lowers("Einsum")
def _einsum(op: OpCall) -> KerasTensor:
    return op.new("Einsum", subscripts=in_lower_case(op.attrs["equation"]))(*op.inputs())


def in_lower_case(equation: str) -> str:
    """Keras works out the result's shape only for such letters."""
    letters = dict.fromkeys(filter(str.isalpha, equation))
    return equation.translate(str.maketrans(dict(zip(letters, ascii_lowercase, strict=False))))


@lowers("OneHot")
def _one_hot(op: OpCall) -> KerasTensor:
    on, off, dtype = op.fixed(2), op.fixed(3), op.attrs["T"]
    is_plain = (on, off) == (1, 0) and dtype.kind != "bool"  # Keras 3.4 gives no booleans
    encode = op.new("OneHot", num_classes=op.fixed(1), axis=op.attrs["axis"], dtype=dtype.name if is_plain else "int32")
    y = encode(op.input())
    return y if is_plain else op.cast(op.new("Where")(op.new("Cast", dtype="bool")(y), on, off), dtype)

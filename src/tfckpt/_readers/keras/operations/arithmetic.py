"""Functions for arithmetic and comparison, element by element."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.type_promotion import (
    alike,
    counting,
    divide,
    floating,
    part_of_complex,
    tensor,
)
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.tensors.dtypes import BOOL

_INVERSES = {f"A{name}": f"Arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_CURVES = ["Sin", "Cos", "Tan", "Sinh", "Cosh", "Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Erf", "Erfc"]
_OF_FLOATS = [*_INVERSES, *_CURVES, "Floor", "Ceil", "Reciprocal", "IsNan", "IsInf", "IsFinite"]
_UNARY = [*_OF_FLOATS, "Abs", "Neg", "Square", "Sign", "LogicalNot"]
_COMPARISONS = ["Equal", "NotEqual", "Less", "LessEqual", "Greater", "GreaterEqual"]
_BINARY = [*_COMPARISONS, "AddV2", "Sub", "Mul", "Pow", "Maximum", "Minimum", "LogicalAnd", "LogicalOr"]
_SPELLED_OUT = {"AddV2": "Add", "Sub": "Subtract", "Mul": "Multiply", "Neg": "Negative"}
#: For each elementwise op, the class of Keras 3's operation. The export to Keras 3 reads it too.
KERAS_OPERATIONS = {
    **{op: _SPELLED_OUT.get(op, op) for op in (*_UNARY, *_BINARY)},
    **_INVERSES,
    **{op: op.capitalize() for op in ("IsNan", "IsInf", "IsFinite")},
    "Atan2": "Arctan2",
    "Pow": "Power",
    "FloorMod": "Mod",
}
#: Keras 3 makes a Python number a tensor of 32 bits for these, before it looks for a common dtype.
_WIDENING = ("FloorMod", "Less", "LessEqual", "Greater", "GreaterEqual")


def _elementwise(op: str, build: LayerBuilder, *items: Any) -> Value:
    if op.startswith("Logical"):
        return build.op(op, *(tensor(build, item, BOOL) for item in items))
    if op in _WIDENING and build.release.major == 3:
        items = tuple(tensor(build, item) for item in items)
    values = alike(build, *items)
    if op == "Abs" and values[0].kind == "complex":
        return part_of_complex(build, "ComplexAbs", values[0])
    if op in _OF_FLOATS or op == "Atan2":
        values = [floating(build, value) for value in values]
    return build.op(op, *(counting(build, value) if op in ("Square", "FloorMod") else value for value in values))


for _op, _class in KERAS_OPERATIONS.items():
    function(_class, "x" if _op in _UNARY else "x1 x2")(partial(_elementwise, _op))
for _op in (*_UNARY, *_BINARY, "SquaredDifference"):
    _name = snake_case(_SPELLED_OUT.get(_op, _op))
    function(f"math.{_name}", "x" if _op in _UNARY else "x y")(partial(_elementwise, _op))
function("__operators__.add", "x y")(partial(_elementwise, "AddV2"))
function("Absolute", "x")(partial(_elementwise, "Abs"))
function("math.floormod", "x y")(partial(_elementwise, "FloorMod"))
function("__operators__.eq", "self other")(partial(_elementwise, "Equal"))
function("__operators__.ne", "self other")(partial(_elementwise, "NotEqual"))
function("math.atan2", "y x")(partial(_elementwise, "Atan2"))
function("math.scalar_mul compat.v1.math.scalar_mul", "scalar x")(partial(_elementwise, "Mul"))
for _op in ("Xlogy", "Xdivy", "Xlog1py", "TruncateDiv", "TruncateMod"):
    function(_op.lower() if "Truncate" in _op else f"math.{_op.lower()}", "x y")(partial(_elementwise, _op))
function("math.multiply_no_nan", "x y")(partial(_elementwise, "MulNoNan"))


@function("math.logical_xor", "x y")
@function("LogicalXor", "x1 x2")
def _either(build: LayerBuilder, x: Any, y: Any) -> Value:
    return build.op("NotEqual", tensor(build, x, BOOL), tensor(build, y, BOOL))


@function("Log2", "x base=2")
@function("Log10", "x base=10")
def _logarithm(build: LayerBuilder, x: Any, base: int) -> Value:
    return build.op("RealDiv", build.op("Log", floating(build, x)), math.log(base))


@function("Exp2", "x")
def _power_of_two(build: LayerBuilder, x: Any) -> Value:
    return build.op("Pow", 2.0, floating(build, x))


@function("Logaddexp", "x1 x2")
def _log_add_exp(build: LayerBuilder, x: Any, y: Any) -> Value:
    """Two equal infinities have no difference to go by."""
    x, y = (floating(build, value) for value in alike(build, x, y))
    gap = build.op("SelectV2", build.op("Equal", x, y), 0.0, build.op("Abs", build.op("Sub", x, y)))
    return build.op("AddV2", build.op("Maximum", x, y), build.op("Softplus", build.op("Neg", gap)))


@function("NanToNum", "x nan=0 posinf=null neginf=null")
def _finite(build: LayerBuilder, item: Any, *stated: float | None) -> Value:
    x = y = tensor(build, item)
    dtype = x.dtype or build.dtype
    if dtype.kind != "float":
        return x
    most = float(np.finfo(dtype.numpy).max)
    tests = build.op("IsNan", x), build.op("Equal", x, math.inf), build.op("Equal", x, -math.inf)
    for test, number, default in zip(tests, stated, (0.0, most, -most), strict=True):
        y = build.op("SelectV2", test, default if number is None else number, y)
    return y


@function("math.round math.rint Round", "x decimals=0")
def _round(build: LayerBuilder, x: Any, decimals: int) -> Value:
    x = tensor(build, x)
    if x.dtype.kind != "float" and decimals >= 0:
        return build.op("Identity", x)
    if not decimals:
        return build.op("Round", x)
    scaled = build.op("Round", build.op("Mul", floating(build, x), 10.0**decimals))
    y = build.op("RealDiv", scaled, 10.0**decimals) if decimals > 0 else build.op("Mul", scaled, 10.0**-decimals)
    return build.cast(y, x.dtype)


function("math.truediv math.divide realdiv", "x y")(divide)
function("Divide TrueDivide", "x1 x2")(divide)
function("math.divide_no_nan", "x y")(partial(divide, op="DivNoNan"))
function("DivideNoNan", "x1 x2")(partial(divide, op="DivNoNan"))


@function("math.reciprocal_no_nan", "x")
def _reciprocal_or_zero(build: LayerBuilder, x: Any) -> Value:
    return divide(build, 1, x, "DivNoNan")


@function("compat.v1.div", "x y")
def _divide_as_python_2(build: LayerBuilder, x: Any, y: Any) -> Value:
    x, y = alike(build, x, y)
    return build.op("FloorDiv" if x.kind == "int" else "RealDiv", x, y)


@function("math.floordiv compat.v1.floor_div", "x y")
@function("FloorDivide", "x1 x2")
def _floor_divide(build: LayerBuilder, x: Any, y: Any) -> Value:
    """From Keras 3.16, 1 // 0.1 is 9, as in Python. TensorFlow rounds the quotient first, and gets 10."""
    x, y = alike(build, x, y)
    if x.dtype.kind != "float" or build.release.version < (3, 16):
        return build.op("FloorDiv", x, y)
    whole = build.op("Round", build.op("RealDiv", build.op("Sub", x, build.op("FloorMod", x, y)), y))
    return build.op("SelectV2", build.op("Equal", y, 0), build.op("RealDiv", x, y), whole)


@function("math.add_n", "inputs")
def _add_all(build: LayerBuilder, inputs: list[Any]) -> Value:
    if len(inputs) == 1:
        return build.same_tensor(tensor(build, inputs[0]))
    return reduce(partial(build.op, "AddV2"), alike(build, *inputs))


@function("clip_by_value", "t clip_value_min clip_value_max")
@function("Clip", "x x_min x_max")
def _clip(build: LayerBuilder, x: Any, low: Any, high: Any) -> Value:
    x, low, high = alike(build, x, low, high)
    return build.op("Maximum", build.op("Minimum", x, high), low)

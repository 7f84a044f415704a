"""Functions for arithmetic, comparison, reduction and matrix products."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from tfckpt._frontends.keras.builder import (
    BOOL,
    FLOAT32,
    INT32,
    LayerBuilder,
    NotTranslatedError,
    dtype_named,
    integers,
    known_rank,
)
from tfckpt._frontends.keras.layers.normalisation import moments
from tfckpt._frontends.keras.operations.table import alike, floating, function, tensor
from tfckpt._frontends.keras.ranks import rank_of
from tfckpt._ir.graph import Value
from tfckpt._tensors import dtypes

#: For each op, TensorFlow's functions and Keras 3's operations.
_OF_FLOATS = {
    **{op: f"{op.lower()} {op}" for op in ("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Erf", "Erfc", "Floor")},
    **{op: f"{op.lower()} {op}" for op in ("Ceil", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Reciprocal")},
    **{f"A{name}": f"a{name} Arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "IsNan": "is_nan Isnan",
    "IsInf": "is_inf Isinf",
    "IsFinite": "is_finite Isfinite",
    "Round": "round rint Round",
}
_UNARY = {
    "Abs": "abs Abs Absolute",
    "Neg": "negative Negative",
    "Square": "square Square",
    "Sign": "sign Sign",
    "LogicalNot": "logical_not LogicalNot",
}
_BINARY = {
    "AddV2": ("add", "Add"),
    "Sub": ("subtract", "Subtract"),
    "Mul": ("multiply", "Multiply"),
    "FloorDiv": ("floordiv floor_div", "FloorDivide"),
    "FloorMod": ("floormod mod", "Mod"),
    "Pow": ("pow", "Power"),
    "Maximum": ("maximum", "Maximum"),
    "Minimum": ("minimum", "Minimum"),
    "SquaredDifference": ("squared_difference", ""),
    "DivNoNan": ("divide_no_nan", "DivideNoNan"),
    "Equal": ("equal", "Equal"),
    "NotEqual": ("not_equal", "NotEqual"),
    "Less": ("less", "Less"),
    "LessEqual": ("less_equal", "LessEqual"),
    "Greater": ("greater", "Greater"),
    "GreaterEqual": ("greater_equal", "GreaterEqual"),
    "LogicalAnd": ("logical_and", "LogicalAnd"),
    "LogicalOr": ("logical_or", "LogicalOr"),
}
_REDUCTIONS = {
    "Sum": "Sum",
    "Mean": "Mean",
    "Prod": "Prod",
    "Max": "Max Amax",
    "Min": "Min Amin",
    "Any": "Any",
    "All": "All",
}


def _elementwise(op: str, build: LayerBuilder, *items: Any) -> Value:
    if op.startswith("Logical"):
        return build.op(op, *(tensor(build, item, BOOL) for item in items))
    return build.op(op, *alike(build, *items, at_least=FLOAT32 if op in _OF_FLOATS else None))


for _op, _names in (_OF_FLOATS | _UNARY).items():
    function(_names, "x")(partial(_elementwise, _op))
for _op, (_names, _classes) in _BINARY.items():
    function(_names, "x y")(partial(_elementwise, _op))
    function(_classes, "x1 x2")(partial(_elementwise, _op))
function("eq", "self other")(partial(_elementwise, "Equal"))
function("ne", "self other")(partial(_elementwise, "NotEqual"))
function("atan2", "y x")(partial(_elementwise, "Atan2"))
function("Arctan2", "x1 x2")(partial(_elementwise, "Atan2"))


@function("Round", "x decimals=0")
def _round(build: LayerBuilder, x: Any, decimals: int) -> Value:
    if not decimals:
        return build.op("Round", x)
    return build.op("RealDiv", build.op("Round", build.op("Mul", x, 10.0**decimals)), 10.0**decimals)


@function("truediv divide realdiv", "x y")
@function("Divide TrueDivide", "x1 x2")
def _divide(build: LayerBuilder, x: Any, y: Any) -> Value:
    x, y = alike(build, x, y)
    if x.dtype.kind != "float":
        wide = build.release.major < 3 and x.dtype.itemsize > 2
        x, y = (build.cast(side, dtypes.BY_NAME["float64"] if wide else FLOAT32) for side in (x, y))
    return build.op("RealDiv", x, y)


@function("add_n", "inputs")
def _add_all(build: LayerBuilder, inputs: list[Any]) -> Value:
    return reduce(partial(build.op, "AddV2"), alike(build, *inputs))


@function("clip_by_value", "t clip_value_min clip_value_max")
@function("Clip", "x x_min x_max")
def _clip(build: LayerBuilder, x: Any, low: Any, high: Any) -> Value:
    x, low, high = alike(build, x, low, high)
    return build.op("Maximum", build.op("Minimum", x, high), low)


@function("where", "condition x y")
@function("Where", "condition x1 x2")
def _where(build: LayerBuilder, condition: Any, x: Any, y: Any) -> Value:
    op = "Select" if build.options["function"].startswith("compat.v1") else "SelectV2"
    return build.op(op, tensor(build, condition, BOOL), *alike(build, x, y))


def axes_or_all(x: Value, axis: Any) -> list[int]:
    return list(range(known_rank(x))) if axis is None else integers(axis)


def _reduce(op: str, build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    x = tensor(build, x, BOOL if op in ("Any", "All") else None)
    if build.release.major == 3 and op == "Mean":
        x = floating(build, x)
    elif x.dtype == BOOL and op == "Sum":
        x = build.cast(x, INT32)
    return build.op(op, x, axes_or_all(x, axis), keep_dims=bool(keep))


for _op, _classes in _REDUCTIONS.items():
    function(f"reduce_{_op.lower()}", "input_tensor axis=null keepdims=false")(partial(_reduce, _op))
    function(_classes, "x axis=null keepdims=false")(partial(_reduce, _op))


@function("reduce_variance", "input_tensor axis=null keepdims=false")
@function("Var", "x axis=null keepdims=false")
def _variance(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    return _moments(build, x, axis, keep)[1]


@function("reduce_std", "input_tensor axis=null keepdims=false")
@function("Std", "x axis=null keepdims=false")
def _deviation(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    return build.op("Sqrt", _variance(build, x, axis, keep))


@function("moments Moments", "x axes keepdims=false")
def _moments(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> list[Value]:
    axes = axes_or_all(x, axis)
    both = moments(build, floating(build, x), axes)
    return [value if keep else build.op("Squeeze", value, squeeze_dims=axes) for value in both]


@function("reduce_logsumexp", "input_tensor axis=null keepdims=false")
@function("Logsumexp", "x axis=null keepdims=false")
def _log_sum_exp(build: LayerBuilder, x: Value, axis: Any, keep: bool) -> Value:
    axes = axes_or_all(x, axis)
    most = build.op("Max", x, axes, keep_dims=True)
    total = build.op("Sum", build.op("Exp", build.op("Sub", x, most)), axes, keep_dims=True)
    y = build.op("AddV2", build.op("Log", total), most)
    return y if keep else build.op("Squeeze", y, squeeze_dims=axes)


@function("norm", 'tensor ord="euclidean" axis=null keepdims=false')
@function("Norm", "x ord=2 axis keepdims=false")
def _norm(build: LayerBuilder, x: Value, order: Any, axis: Any, keep: bool) -> Value:
    axes = axes_or_all(x, axis)
    if order in (1, 2) and (axis is None or len(axes) == 1):
        order = {1: "sum", 2: "euclidean"}[order]
    if order not in ("sum", "euclidean", "fro"):
        raise NotTranslatedError(f"takes a norm of the order {order}")
    total = build.op("Sum", build.op("Abs" if order == "sum" else "Square", x), axes, keep_dims=bool(keep))
    return total if order == "sum" else build.op("Sqrt", total)


def _position(op: str, build: LayerBuilder, x: Value, axis: Any, dtype: Any, keep: bool = False) -> Value:
    """Without an axis, TensorFlow takes the first and Keras 3 takes them all."""
    if axis is None and keep:
        raise NotTranslatedError("keeps the axes of a tensor that it has flattened")
    x, axis = (build.reshape(x, [-1]), 0) if axis is None else (x, axis)
    y = build.op(op, x, axis, output_type=dtype_named(dtype))
    return build.op("ExpandDims", y, axis) if keep else y


for _op in ("ArgMax", "ArgMin"):
    function(_op.lower(), 'input axis=0 output_type="int64"')(partial(_position, _op))
    function(_op.capitalize(), 'x axis=null dtype="int32" keepdims=false')(partial(_position, _op))


@function("cumsum", "x axis=0 exclusive=false reverse=false")
@function("Cumsum", "x axis exclusive=false reverse=false")
def _running_sum(build: LayerBuilder, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    return build.op("Cumsum", x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


@function("top_k", "input k=1")
@function("TopK", "x k")
def _top_k(build: LayerBuilder, x: Value, k: Any) -> list[Value]:
    return list(build.node("TopKV2", x, k).outputs)


@function("matmul", "a b transpose_a=false transpose_b=false")
@function("Matmul", "x1 x2 transpose_a=false transpose_b=false")
def _matmul(build: LayerBuilder, a: Any, b: Any, turn_a: bool, turn_b: bool) -> Value:
    a, b = alike(build, a, b)
    if rank_of(b) == 1:
        return build.op("Sum", build.op("Mul", a, b), -1)
    if rank_of(a) == rank_of(b) == 2:
        return build.op("MatMul", a, b, transpose_a=bool(turn_a), transpose_b=bool(turn_b))
    return build.op("BatchMatMulV2", a, b, adj_x=bool(turn_a), adj_y=bool(turn_b))


@function("Dot", "x1 x2")
def _dot(build: LayerBuilder, a: Any, b: Any) -> Value:
    a, b = alike(build, a, b)
    if known_rank(b) not in (1, 2):
        raise NotTranslatedError("takes a dot product with a tensor that is neither a vector nor a matrix")
    return _matmul(build, a, b, False, False)


@function("Einsum", "subscripts *operands")
def _einsum(build: LayerBuilder, equation: str, *operands: Any) -> Value:
    if "->" not in equation or len(operands) > 2:
        raise NotTranslatedError("has an einsum without '->', or with more than two operands")
    return build.op("Einsum", alike(build, *operands), equation=equation.replace(" ", ""))

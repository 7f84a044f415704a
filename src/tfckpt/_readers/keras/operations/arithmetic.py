"""Functions for arithmetic, comparison, reduction and matrix products."""

from __future__ import annotations

from functools import partial, reduce
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, dtype_named, integers, known_rank
from tfckpt._readers.keras.layers.normalisation import moments
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.type_promotion import alike, divide, factors, floating, is_small_integer, tensor
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.dtypes import BOOL, INT32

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
    if op in _OF_FLOATS or op == "Atan2":
        values = [floating(build, value) for value in values]
    return build.op(op, *(_counting(build, value) if op in ("Square", "FloorMod") else value for value in values))


def _counting(build: LayerBuilder, x: Value) -> Value:
    return build.cast(x, INT32) if x.dtype == BOOL else x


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
        return build.same_tensor(inputs[0])
    return reduce(partial(build.op, "AddV2"), alike(build, *inputs))


@function("clip_by_value", "t clip_value_min clip_value_max")
@function("Clip", "x x_min x_max")
def _clip(build: LayerBuilder, x: Any, low: Any, high: Any) -> Value:
    x, low, high = alike(build, x, low, high)
    return build.op("Maximum", build.op("Minimum", x, high), low)


@function("where", "condition x y")
@function("Where", "condition x1 x2")
def _where(build: LayerBuilder, condition: Any, x: Any, y: Any, op: str = "SelectV2") -> Value:
    return build.op(op, tensor(build, condition, BOOL), *alike(build, x, y))


function("compat.v1.where", "condition x y")(partial(_where, op="Select"))


def axes_or_all(x: Value, axis: Any) -> list[int]:
    return list(range(known_rank(x))) if axis is None else integers(axis)


def _reduce(op: str, build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    x = tensor(build, x, BOOL if op in ("Any", "All") else None)
    if build.release.major == 3 and op == "Mean":
        x = floating(build, x)
    axes = axes_or_all(x, axis)
    if build.release.major == 3 and op in ("Sum", "Prod") and is_small_integer(x):
        # Keras 3 gives 32 bits. Few runtimes compute with unsigned ones.
        y = build.op(op, build.cast(x, INT32), axes, keep_dims=bool(keep))
        return build.cast(y, dtypes.BY_NAME["uint32"]) if x.dtype.name.startswith("u") else y
    return build.op(op, x, axes, keep_dims=bool(keep))


for _op in ("Sum", "Mean", "Prod", "Max", "Min", "Any", "All"):
    _name = f"math.reduce_{_op.lower()}"
    function(f"{_name} compat.v1.{_name}", "input_tensor axis=null keepdims=false")(partial(_reduce, _op))
    function(_op, "x axis=null keepdims=false")(partial(_reduce, _op))
function("Amax", "x axis=null keepdims=false")(partial(_reduce, "Max"))
function("Amin", "x axis=null keepdims=false")(partial(_reduce, "Min"))


@function("math.reduce_variance", "input_tensor axis=null keepdims=false")
@function("Var", "x axis=null keepdims=false")
def _variance(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    return _moments(build, floating(build, x), axis, keep)[1]


@function("math.reduce_std", "input_tensor axis=null keepdims=false")
@function("Std", "x axis=null keepdims=false")
def _deviation(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> Value:
    return build.op("Sqrt", _variance(build, x, axis, keep))


@function("nn.moments compat.v1.nn.moments Moments", "x axes keepdims=false")
def _moments(build: LayerBuilder, x: Any, axis: Any, keep: bool) -> list[Value]:
    axes = axes_or_all(x, axis)
    if x.dtype and x.dtype.kind != "float":
        raise NotTranslatedError("takes the moments of integers, which Keras cuts off; cast them to floats")
    both = moments(build, x, axes)
    return [value if keep else build.op("Squeeze", value, squeeze_dims=axes) for value in both]


@function("math.reduce_logsumexp compat.v1.math.reduce_logsumexp", "input_tensor axis=null keepdims=false")
@function("Logsumexp", "x axis=null keepdims=false")
def _log_sum_exp(build: LayerBuilder, x: Value, axis: Any, keep: bool) -> Value:
    x, axes = floating(build, x), axes_or_all(x, axis)
    most = build.op("Max", x, axes, keep_dims=True)
    most = build.op("SelectV2", build.op("IsFinite", most), most, 0)
    total = build.op("Sum", build.op("Exp", build.op("Sub", x, most)), axes, keep_dims=True)
    y = build.op("AddV2", build.op("Log", total), most)
    return y if keep else build.op("Squeeze", y, squeeze_dims=axes)


@function("norm compat.v1.norm", 'tensor ord="euclidean" axis=null keepdims=false')
@function("Norm", 'x ord="euclidean" axis=null keepdims=false')
def _norm(build: LayerBuilder, x: Value, order: Any, axis: Any, keep: bool) -> Value:
    x, axes = floating(build, x) if build.release.major == 3 else x, axes_or_all(x, axis)
    if order in (1, 2) and (len(axes) == 1 or (axis is None and build.release.major < 3)):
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
    _name = f"math.{_op.lower()}"
    function(f"{_name} compat.v1.{_name}", 'input axis=0 output_type="int64"')(partial(_position, _op))
    function(_op.capitalize(), 'x axis=null dtype="int32" keepdims=false')(partial(_position, _op))


@function("math.cumsum", "x axis=0 exclusive=false reverse=false")
def _running_sum(build: LayerBuilder, x: Value, axis: int, exclusive: bool, reverse: bool) -> Value:
    return build.op("Cumsum", x, axis, exclusive=bool(exclusive), reverse=bool(reverse))


@function("Cumsum", "x axis=null dtype=null")
def _running_sum_of_keras(build: LayerBuilder, x: Value, axis: int | None, dtype: Any) -> Value:
    x = _counting(build, tensor(build, x, dtype_named(dtype)))
    return build.op("Cumsum", build.reshape(x, [-1]) if axis is None else x, axis or 0)


@function("math.top_k", "input k=1")
@function("TopK", "x k")
def _top_k(build: LayerBuilder, x: Value, k: Any) -> list[Value]:
    return list(build.node("TopKV2", x, k).outputs)


@function("linalg.matmul", "a b transpose_a=false transpose_b=false")
@function("Matmul", "x1 x2 transpose_a=false transpose_b=false")
def _matmul(build: LayerBuilder, a: Any, b: Any, turn_a: bool, turn_b: bool) -> Value:
    a, b = factors(build, a, b)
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
    return build.op("Einsum", factors(build, *operands), equation=equation.replace(" ", ""))

"""Elementwise ops, and the integer arithmetic that graphs do on shapes."""

from __future__ import annotations

import operator
from collections.abc import Callable

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known, sizes, vector


def _towards_zero(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _towards_zero,
    "TruncateDiv": _towards_zero,
    "FloorDiv": operator.floordiv,
    "Mod": lambda a, b: a - b * _towards_zero(a, b),
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
    # Older releases bring a negative axis into range with these. Their results count as 0 and 1.
    "Less": lambda a, b: int(a < b),
    "GreaterEqual": lambda a, b: int(a >= b),
}


@describe(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Floor Inv Invert IsFinite IsInf "
    "IsNan LeakyRelu Lgamma Log Log1p LogicalNot Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh "
    "Softplus Softsign Sqrt Square Tan Tanh Real Imag Conj ComplexAbs Angle Erfinv Ndtri BesselI0e BesselI1e",
    Trait.ELEMENTWISE,
)
@describe("OnesLike Bucketize PopulationCount FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars _Quantize _Dequantize")
def _unary(op: Op) -> Output:
    value = op.inputs[0]
    if op.kind == "Neg" and value.cells:
        return Symbolic(value.shape, tuple(op.formula(operator.neg, cell) for cell in value.cells))
    return value.shape


@describe("ZerosLike")
def _zeros_like(op: Op) -> Output:
    return Symbolic(op.inputs[0].shape, store=op.guess(op.inputs[0].store))  # of a list, an empty one


@describe("Cast", Trait.ELEMENTWISE)
def _cast(op: Op) -> Output:
    value = op.inputs[0]
    if op.attr("DstT").kind == "float":
        op.mixes(value.cells or (), Mixing.COUNTED)
    return Symbolic(value.shape, value.cells if op.attr("DstT").name in ("int32", "int64") else None)


@describe("AddN", Trait.ELEMENTWISE)
@describe(
    "AccumulateNV2 ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad SigmoidGrad TanhGrad "
    "SqrtGrad RsqrtGrad ReciprocalGrad InvGrad LRNGrad FakeQuantWithMinMaxArgsGradient"
)
def _all_alike(op: Op) -> Output:
    shape = op.same(*(value.shape for value in op.inputs))
    op.states("shape", shape)
    return Symbolic(shape, store=op.guess(op.inputs[0].store) if op.kind == "AddN" and shape == () else None)


def _calculate(op: Op, a: Dim, b: Dim) -> Dim:
    # The gradient of a reduction tiles by `shape // maximum(kept, 1)`. Seeing through that keeps the tie.
    if op.kind == "Maximum" and b.size == 1 and op.tracing and (a.size is None or a.size > 0):
        return a
    if op.kind in ("Div", "FloorDiv"):
        if a.root is b.root:
            return op.unit()
        if b.root.unit:
            return a
    return op.multiplied(a, b) if op.kind == "Mul" else op.formula(_ARITHMETIC[op.kind], a, b)


@describe(
    "Add AddV2 Sub Mul Div FloorDiv Mod FloorMod Maximum Minimum RealDiv DivNoNan MulNoNan TruncateDiv TruncateMod Pow "
    "SquaredDifference Atan2 Xlogy Xlog1py Xdivy Complex Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd "
    "LogicalOr BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift ApproximateEqual Igamma Igammac Zeta Polygamma",
    Trait.ELEMENTWISE,
)
def _binary(op: Op) -> Output:
    a, b = op.inputs
    if op.attr("incompatible_shape_error") is False and not op.tracing and a.shape != () and b.shape != ():
        return None  # shapes that do not fit give one boolean
    shape = op.broadcast(a.shape, b.shape)
    if not a.cells or not b.cells:
        return shape
    if 1 not in (len(a.cells), len(b.cells)) and sizes(a.shape or ()) != sizes(b.shape or ()):
        return shape
    count = max(len(a.cells), len(b.cells))
    pairs = [(a.cells[i % len(a.cells)], b.cells[i % len(b.cells)]) for i in range(count)]
    if op.kind == "Equal":  # an assertion about a size must go on holding
        for x, y in pairs:
            if x.size == y.size and (x.size or 0) > 1:
                op.tie(x, y)
    return Symbolic(shape, tuple(_calculate(op, x, y) for x, y in pairs)) if op.kind in _ARITHMETIC else shape


@describe("SelectV2", Trait.ELEMENTWISE)
@describe("Betainc")
def _ternary(op: Op) -> Output:
    a, b, c = (value.shape for value in op.inputs)
    return Symbolic(op.broadcast(op.broadcast(a, b), c), _chosen_cells(op))


def _chosen_cells(op: Op) -> Dims | None:
    tests, first, second = (value.cells for value in op.inputs)
    alike = len({sizes(value.shape or ()) for value in op.inputs}) == 1
    if not (tests and first and second and alike) or known(tests) is None:
        return None
    op.pin(tests, "chooses between two numbers by the size of the axis")
    return tuple(a if test.size else b for test, a, b in zip(tests, first, second, strict=True))


@describe("ClipByValue", Trait.ELEMENTWISE)
def _clip(op: Op) -> Output:
    return op.same(op.inputs[0].shape, *(bound.shape or None for bound in op.inputs[1:]))


@describe("Select")
def _select(op: Op) -> Output:
    condition, shape = op.inputs[0].shape, op.same(op.inputs[1].shape, op.inputs[2].shape)
    if condition and shape:
        op.same(condition, shape[: len(condition)])
    return Symbolic(shape, _chosen_cells(op))


@describe("BroadcastArgs")
def _broadcast_shapes(op: Op) -> Output:
    if not (op.has_cells(0) and op.has_cells(1)):
        return (Dim(),)
    return vector(op.broadcast(op.cells(0), op.cells(1)) or ())


@describe("BroadcastGradientArgs")
def _broadcast_axes(op: Op) -> list[Output]:
    op.broadcast(op.inputs[0].cells, op.inputs[1].cells)
    return [(Dim(),), (Dim(),)]


@describe("BroadcastTo")
def _broadcast_to(op: Op) -> Output:
    shape = op.inputs[0].shape or ()
    repeated = (op.unit() if dim.size == 1 and not dim.root.varies and op.may_follow(dim) else dim for dim in shape)
    return op.broadcast(op.cells(1), tuple(repeated))


@describe("QuantizeAndDequantize QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Dequantize")
@describe("FakeQuantWithMinMaxVarsPerChannel QuantizeV2")
def _quantize(op: Op) -> Output:
    """The range is one pair of numbers, or a pair for each entry of one axis."""
    per_channel, others = op.kind.endswith("PerChannel"), list(op.inputs[0].shape or ())
    if per_channel or op.attr("axis", -1) != -1:
        channels = op.shape(0)[-1 if per_channel else op.attr("axis")]
        op.tie(channels, *(dim for bound in op.inputs[1:3] for dim in bound.shape or ()))
        others = [dim for dim in others if dim is not channels]
    if op.attr("range_given") is False:
        op.mixes(others, Mixing.POOLED)
    return op.inputs[0].shape


@describe("Bitcast")
def _bitcast(op: Op) -> Output:
    shape, before, after = op.shape(0), op.attr("T").itemsize, op.attr("type").itemsize
    if before < after:
        op.pin(shape[-1:], "joins the entries into one number")
        return shape[:-1]
    return shape if before == after else (*shape, op.fixed(before // after))

"""Elementwise ops, reductions and matrix products, and the integer arithmetic that graphs do on shapes."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable

from tfckpt._graph.axes.dims import Dim, Dims, Value, known
from tfckpt._graph.axes.op import MAX_CELLS, Op, Output, UnfollowedError, rule, scalar
from tfckpt._graph.graph import Port
from tfckpt._tensors import dtypes

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "FloorMod": operator.mod,
    "Maximum": max,
    "Minimum": min,
}
BROADCASTING = (
    " ".join(_ARITHMETIC) + " RealDiv DivNoNan MulNoNan TruncateDiv Pow SquaredDifference Atan2 Xlogy Xlog1py Xdivy "
    "Complex Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr BitwiseAnd BitwiseOr "
    "BitwiseXor LeftShift RightShift ApproximateEqual Igamma Igammac Zeta Polygamma"
)


@rule(
    "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Digamma Elu Erf Erfc Exp Expm1 Floor Inv Invert IsFinite IsInf "
    "IsNan LeakyRelu Lgamma Log Log1p LogicalNot LogSoftmax Neg Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid "
    "Sign Sin Sinh Softmax Softplus Softsign Sqrt Square Tan Tanh ZerosLike OnesLike Real Imag Conj ComplexAbs LRN "
    "CheckNumerics CheckNumericsV2 Cumsum Cumprod AsString StringToNumber StringToHashBucketFast Bucketize "
    "MatrixBandPart RandomShuffle ReverseSequence Reverse ReverseV2 Roll FakeQuantWithMinMaxArgs "
    "FakeQuantWithMinMaxVars QuantizeAndDequantizeV2"
)
def _elementwise(op: Op) -> Output:
    shape = op.inputs[0].shape
    if op.kind == "ReverseV2" and shape:
        op.pin([shape[axis] for axis in op.ints(1)], "reverses the axis")
    return Value(shape, store=op.inputs[0].store if op.kind == "ZerosLike" else None)  # of a list, an empty one


@rule(
    "AddN AccumulateNV2 ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad SigmoidGrad "
    "TanhGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad LRNGrad FakeQuantWithMinMaxArgsGradient"
)
def _all_alike(op: Op) -> Output:
    shape = op.same(*(value.shape for value in op.inputs))
    op.states("shape", shape)
    return Value(shape, store=op.inputs[0].store if op.kind == "AddN" and shape == () else None)


@rule("Cast")
def _cast(op: Op) -> Output:
    value = op.inputs[0]
    return Value(value.shape, value.cells if dtypes.from_enum(op.attr("DstT").type).kind == "int" else None)


def _calculate(op: Op, a: Dim, b: Dim) -> Dim:
    # The gradient of a reduction tiles by `shape // maximum(kept, 1)`. Seeing through that keeps the tie.
    if op.kind == "Maximum" and b.size == 1:
        return a
    if op.kind in ("Div", "FloorDiv"):
        if a.root is b.root:
            return op.unit()
        if b.root.unit:
            return a
    return op.formula(_ARITHMETIC[op.kind], a, b)


@rule(BROADCASTING)
def _binary(op: Op) -> Output:
    a, b = op.inputs
    shape = op.broadcast(a.shape, b.shape)
    if not (a.cells and b.cells and (len(a.cells) == len(b.cells) or 1 in (len(a.cells), len(b.cells)))):
        return shape
    count = max(len(a.cells), len(b.cells))
    pairs = [(a.cells[i % len(a.cells)], b.cells[i % len(b.cells)]) for i in range(count)]
    if op.kind == "Equal":  # an assertion about a size must go on holding
        for x, y in pairs:
            if x.size == y.size and (x.size or 0) > 1:
                op.tie(x, y)
    return Value(shape, tuple(_calculate(op, x, y) for x, y in pairs)) if op.kind in _ARITHMETIC else shape


@rule("SelectV2 ClipByValue Betainc")
def _ternary(op: Op) -> Output:
    a, b, c = (value.shape for value in op.inputs)
    return op.broadcast(op.broadcast(a, b), c)


@rule("Select")
def _select(op: Op) -> Output:
    condition, shape = op.inputs[0].shape, op.same(op.inputs[1].shape, op.inputs[2].shape)
    if condition and shape:
        op.same(condition, shape[: len(condition)])
    return shape


@rule("BroadcastArgs BroadcastGradientArgs")
def _broadcast_shapes(op: Op) -> Output | list[Output]:
    cells = op.broadcast(op.inputs[0].cells, op.inputs[1].cells)
    if op.kind == "BroadcastArgs":
        return Value(op.recorded(), cells)
    return [(Dim(),), (Dim(),)]


@rule("BroadcastTo")
def _broadcast_to(op: Op) -> Output:
    return op.broadcast(op.cells(1), op.inputs[0].shape) or ()


def reduced_axes(op: Op) -> set[int]:
    rank = len(op.shape(0))
    return {range(rank)[axis] for axis in op.ints(1)}


def _undoes_broadcast(op: Op) -> bool:
    graph = op.trace.graph
    axes = graph.inputs(op.name)[1].node
    if graph.op(axes) != "Const":
        return graph.op(axes) == "BroadcastGradientArgs"
    # Where shapes were static the axes are a constant, and releases differ on whether it lists axes of size 1.
    users = [use.node for use in graph.uses[op.name] if use.number >= 0]
    folded = re.search(r"_grad(?:_\d+)?/Sum(?:_\d+)?$", op.name) and [graph.op(user) for user in users] == ["Reshape"]
    if folded and any(dim.size == 1 for dim in op.shape(0)):
        op.trace.unbroadcasts[axes] = op.shape(0), users[0]
        return True
    return False


@rule("Sum Mean Prod Max Min All Any EuclideanNorm")
def _reduce(op: Op) -> Output:
    data = op.inputs[0]
    if _undoes_broadcast(op):
        # Undoes a broadcast. The Reshape that follows takes its shape from the op's own input.
        op.trace.loose.append((Port(op.name, 0), data.shape or ()))
        return None
    if data.shape is None or (op.inputs[1].cells is None and op.recorded() == ()):
        return op.recorded()
    axes, keep = reduced_axes(op), op.attr("keep_dims").b
    shape = tuple(op.unit() if i in axes else dim for i, dim in enumerate(data.shape) if keep or i not in axes)
    if op.kind != "Prod" or data.cells is None or len(data.shape) != 1 or not axes:
        return shape
    if len(data.cells) == 1:
        return Value(shape, data.cells)
    return Value(shape, (op.formula(product, *data.cells),))


def product(*sizes: int) -> int:
    return math.prod(sizes)


@rule("ArgMax ArgMin")
def _arg_extreme(op: Op) -> Output:
    shape = op.shape(0)
    axis = op.axis(1, len(shape))
    return shape[:axis] + shape[axis + 1 :]


@rule("TopKV2")
def _top_k(op: Op) -> list[Output]:
    *outer, last = op.shape(0)
    (count,) = op.cells(1)
    op.require(operator.le, count, last)
    return [(*outer, count), (*outer, count)]


@rule("InTopK InTopKV2")
def _in_top_k(op: Op) -> Output:
    return op.same(op.shape(0, 2)[:1], op.inputs[1].shape)


@rule("L2Loss")
def _norm(op: Op) -> Output:
    return ()


@rule("Size")
def _size(op: Op) -> Output:
    shape = op.inputs[0].shape
    return scalar(Dim() if shape is None else shape[0] if len(shape) == 1 else op.formula(product, *shape))


@rule("Range")
def _range(op: Op) -> Output:
    start, limit, delta = (op.cells(i)[0] for i in range(3))
    counting = (start.size, delta.size) == (0, 1)
    length = limit if counting else op.formula(lambda *bounds: len(range(*bounds)), start, limit, delta)
    bounds = known((start, limit, delta))
    small = bounds is not None and (length.size or 0) <= MAX_CELLS
    return Value((length,), tuple(Dim(i) for i in range(*bounds)) if bounds and small else None)


@rule("MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 SparseMatMul")
def _matmul(op: Op) -> Output:
    rank = None if op.kind.startswith("Batch") else 2
    (*outer_a, rows, inner_a), (*outer_b, inner_b, columns) = op.shape(0, rank), op.shape(1, rank)
    if op.attr("transpose_a").b or op.attr("adj_x").b:
        rows, inner_a = inner_a, rows
    if op.attr("transpose_b").b or op.attr("adj_y").b:
        columns, inner_b = inner_b, columns
    op.tie(inner_a, inner_b)
    return (*(op.broadcast(tuple(outer_a), tuple(outer_b)) or ()), rows, columns)


@rule("Einsum")
def _einsum(op: Op) -> Output:
    operands, _, result = op.attr("equation").s.decode().replace("...", ".").partition("->")
    letters: dict[str, Dim] = {}
    batch: Dims = ()
    for index, labels in enumerate(operands.split(",")):
        shape = op.shape(index, None if "." in labels else len(labels))
        before, _, after = labels.partition(".")
        end = len(shape) - len(after)
        batch = op.broadcast(batch, shape[len(before) : end]) or ()
        for letter, dim in zip(before + after, shape[: len(before)] + shape[end:], strict=True):
            op.tie(letters.setdefault(letter, dim), dim)
    if not set(result) <= {".", *letters}:
        raise UnfollowedError
    return tuple(dim for letter in result for dim in (batch if letter == "." else (letters[letter],)))


@rule("SparseTensorDenseMatMul")
def _sparse_matmul(op: Op) -> Output:
    rows, inner_a = op.cells(2)[:: -1 if op.attr("adjoint_a").b else 1]
    inner_b, columns = op.shape(3, 2)[:: -1 if op.attr("adjoint_b").b else 1]
    op.tie(inner_a, inner_b)
    return (rows, columns)

"""Ops that tell a tensor's shape, make a tensor of a given shape, or change which axes it has."""

from __future__ import annotations

import math

from tfckpt._graph.ops.description import Trait, describe
from tfckpt._graph.ops.rule import Mixing, Op, Output, UnfollowedError
from tfckpt._graph.ops.symbols import MOST_CELLS, Dim, Dims, Symbolic, factors, known, scalar, vector


@describe("Shape ShapeN VariableShape")
def _shape(op: Op) -> list[Output]:
    shapes = [op.store().shape] if op.kind == "VariableShape" else [value.shape for value in op.inputs]
    return [(Dim(),) if shape is None else vector(shape) for shape in shapes]


@describe("Rank")
def _rank(op: Op) -> Output:
    shape = op.inputs[0].shape
    return scalar(Dim(None if shape is None else len(shape)))


@describe("Size")
def _size(op: Op) -> Output:
    shape = op.inputs[0].shape
    return scalar(Dim() if shape is None else shape[0] if len(shape) == 1 else op.multiplied(*shape))


@describe("RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal", Trait.RANDOM)
@describe("ParameterizedTruncatedNormal", Trait.RANDOM)
@describe(
    "StatelessRandomUniform StatelessRandomUniformInt StatelessRandomNormal StatelessTruncatedNormal "
    "StatelessRandomUniformV2 StatelessRandomUniformIntV2 StatelessRandomNormalV2 StatelessTruncatedNormalV2 "
    "StatelessRandomUniformFullInt StatelessRandomUniformFullIntV2 StatelessParameterizedTruncatedNormal "
    "StatelessRandomBinomial StatelessRandomGammaV2 StatelessRandomGammaV3 StatelessRandomPoisson",
    Trait.RANDOM,
)
@describe("Empty")
def _from_shape(op: Op) -> Output:
    shape = op.cells(0) if op.has_cells(0) else None
    for parameter in op.inputs[1:]:  # a mean or a bound may have an entry for each of the result's
        op.pin(parameter.shape or (), "draws random numbers from the entries")
    if op.kind.startswith("Stateless"):  # the same seed fills another shape in another way
        op.mixes(shape or (), Mixing.ORDERED)
    return shape


@describe("RandomGamma RandomPoisson RandomPoissonV2", Trait.RANDOM)
def _samples_of_each(op: Op) -> Output:
    return (*op.cells(0), *op.shape(1))


@describe("StatelessRandomGetKeyCounter")
def _key_and_counter(op: Op) -> list[Output]:
    return [(Dim(),), (Dim(),)]


@describe("Fill")
def _fill(op: Op) -> Output:
    if not op.has_cells(0):
        return None
    shape, filler = op.cells(0), op.inputs[1].cells
    counts = known(shape)
    if counts is None or not filler or math.prod(counts) > MOST_CELLS:
        return shape
    size = filler[0].size
    return Symbolic(shape, tuple(op.unit() if size == 1 else Dim(size) for _ in range(math.prod(counts))))


@describe("Range")
def _range(op: Op) -> Output:
    start, limit, delta = (op.cell(index) for index in range(3))
    counting = (start.size, delta.size) == (0, 1)
    length = limit if counting else op.formula(lambda *bounds: len(range(*bounds)), start, limit, delta)
    op.mixes([length], Mixing.RUNNING)
    bounds = known((start, limit, delta))
    small = bounds is not None and (length.size or 0) <= MOST_CELLS
    return Symbolic((length,), tuple(Dim(i) for i in range(*bounds)) if bounds and small else None)


@describe("LinSpace")
def _evenly_spaced(op: Op) -> Output:
    op.mixes([op.cell(2)], Mixing.ORDERED)
    return (op.cell(2),)


@describe("ExpandDims")
def _expand(op: Op) -> Output:
    shape = op.inputs[0].shape
    if shape is None:
        return None
    if op.literal(1) is None:
        return op.rank_only(len(shape) + 1)
    axis = op.axis(1, len(shape) + 1)
    return Symbolic((*shape[:axis], op.unit(), *shape[axis:]), op.inputs[0].cells)


@describe("Squeeze")
def _squeeze(op: Op) -> Output:
    shape = op.shape(0)
    axes = {range(len(shape))[axis] for axis in op.attr("squeeze_dims")}
    if not axes and known(shape) is None and not op.tracing:
        return None  # an unknown size may be 1
    axes = axes or {axis for axis, dim in enumerate(shape) if dim.size == 1}
    op.pin([shape[axis] for axis in axes], "removes the axis, which only works for size 1")
    return Symbolic(tuple(dim for axis, dim in enumerate(shape) if axis not in axes), op.inputs[0].cells)


@describe("Transpose ConjugateTranspose")
def _transpose(op: Op) -> Output:
    data, order = op.inputs[0], op.literal(1)
    if order is None:
        return op.rank_only(len(op.cells(1) if data.shape is None else data.shape))
    before = op.shape(0, len(order))
    shape = tuple(before[axis] for axis in order)
    if data.cells and order == [1, 0] and (columns := shape[0].size):  # the gradient of Tile interleaves two shapes so
        return Symbolic(shape, tuple(cell for column in range(columns) for cell in data.cells[column::columns]))
    return shape


@describe("InvertPermutation")
def _invert(op: Op) -> Output:
    order = op.literal(0)
    return op.shape(0, 1) if order is None else vector([Dim(order.index(axis)) for axis in range(len(order))])


@describe("ListDiff")
def _list_difference(op: Op) -> list[Output]:
    numbers, removed = op.literal(0), op.literal(1)
    if numbers is None or removed is None:
        return [op.rank_only(1)] * 2
    kept = [(at, number) for at, number in enumerate(numbers) if number not in removed]
    return [vector([Dim(pair[side]) for pair in kept]) for side in (1, 0)]


@describe("Tile")
def _tile(op: Op) -> Output:
    rank = None if op.inputs[0].shape is None else len(op.shape(0))
    multiples = op.cells(1, rank)
    return tuple(_tiled(op, dim, count) for dim, count in zip(op.shape(0, len(multiples)), multiples, strict=True))


def _tiled(op: Op, dim: Dim, count: Dim) -> Dim:
    if dim.root.unit:
        return count
    is_single = dim.size == 1 and not dim.root.varies
    if count.size == 1 and not count.root.varies and not (is_single and op.may_follow(count)):
        return dim
    if is_single:
        op.pin([dim], "repeats the axis")
        return count
    return op.product(count, dim, free=dim)


@describe("Reshape")
def _reshape(op: Op) -> Output:
    data = op.inputs[0]
    if not op.has_cells(1):
        if data.shape:
            raise UnfollowedError
        return None
    cells = op.cells(1)
    result, wild = list(cells), None
    for axis, cell in enumerate(cells):
        if cell.size == -1:
            rest = _remaining(data.shape, cells[:axis] + cells[axis + 1 :])
            result[axis] = Dim(rest.size) if op.tracing else rest  # tracing makes its own ties
            wild = cell, result[axis]
    if data.shape is not None:
        op.regroups(data.shape, tuple(result), wild)
    return Symbolic(tuple(result), data.cells)


def _remaining(before: Dims | None, others: Dims) -> Dim:
    """The size that a -1 stands for. An unknown size that is on both sides, such as the batch, cancels out."""
    if before is None:
        return Dim()
    above, below = factors(before), factors(others)
    left = [dim.root for dim in above if dim.size is None]
    for dim in below:
        if dim.size is None and dim.root not in left:
            return Dim()
        if dim.size is None:
            left.remove(dim.root)
    count, divisor = (math.prod(dim.size for dim in side if dim.size is not None) for side in (above, below))
    if not divisor or count % divisor:
        return Dim()
    if not left:
        return Dim(count // divisor)
    if len(left) == 1 and count == divisor:
        return left[0]
    product = Dim()
    product.factors = (*left, Dim(count // divisor)) if len(left) < MOST_CELLS else ()
    return product

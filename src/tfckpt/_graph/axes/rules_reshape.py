"""Ops that change which axes a tensor has."""

from __future__ import annotations

import math

from tfckpt._graph.axes.dims import Dim, Dims, Value, known
from tfckpt._graph.axes.op import MAX_CELLS, Op, Output, UnfollowedError, rule, scalar, vector
from tfckpt._graph.axes.relations import Factored, Product, Proportion


@rule("Shape ShapeN VariableShape")
def _shape(op: Op) -> list[Output]:
    shapes = [op.store().shapes.get(0)] if op.kind == "VariableShape" else [value.shape for value in op.inputs]
    return [(Dim(),) if shape is None else vector(shape) for shape in shapes]


@rule("Rank")
def _rank(op: Op) -> Output:
    shape = op.inputs[0].shape
    return scalar(Dim(None if shape is None else len(shape)))


@rule(
    "Fill Empty RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal ParameterizedTruncatedNormal "
    "StatelessRandomUniform StatelessRandomNormal StatelessTruncatedNormal StatelessRandomUniformV2 "
    "StatelessRandomNormalV2 StatelessTruncatedNormalV2"
)
def _from_shape(op: Op) -> Output:
    if op.inputs[0].cells is None and known(op.inputs[0].shape or (Dim(),)) is None:
        return op.recorded()
    shape = op.cells(0)
    sizes, filler = known(shape), op.inputs[1].cells if op.kind == "Fill" else None
    if sizes is None or not filler or math.prod(sizes) > MAX_CELLS:
        return shape
    size = filler[0].size
    return Value(shape, tuple(op.unit() if size == 1 else Dim(size) for _ in range(math.prod(sizes))))


@rule("ExpandDims")
def _expand(op: Op) -> Output:
    shape = op.inputs[0].shape
    if shape is None:
        return op.recorded()
    axis = op.axis(1, len(shape) + 1)
    return Value((*shape[:axis], op.unit(), *shape[axis:]), op.inputs[0].cells)


@rule("Squeeze")
def _squeeze(op: Op) -> Output:
    shape = op.shape(0)
    axes = {range(len(shape))[axis] for axis in op.attr("squeeze_dims").list.i}
    axes = axes or {axis for axis, dim in enumerate(shape) if dim.size == 1}
    op.pin([shape[axis] for axis in axes], "removes the axis, which only works for size 1")
    return Value(tuple(dim for axis, dim in enumerate(shape) if axis not in axes), op.inputs[0].cells)


@rule("Transpose ConjugateTranspose")
def _transpose(op: Op) -> Output:
    order = op.ints(1)
    shape, cells = tuple(op.shape(0, len(order))[axis] for axis in order), op.inputs[0].cells
    if cells and order == [1, 0] and (columns := shape[0].size):  # the gradient of Tile interleaves two shapes so
        return Value(shape, tuple(cell for column in range(columns) for cell in cells[column::columns]))
    return shape


@rule("InvertPermutation")
def _invert(op: Op) -> Output:
    order = op.ints(0)
    return vector([Dim(order.index(axis)) for axis in range(len(order))])


@rule("Tile")
def _tile(op: Op) -> Output:
    multiples = op.cells(1)
    return tuple(_tiled(op, dim, count) for dim, count in zip(op.shape(0, len(multiples)), multiples, strict=True))


def _tiled(op: Op, dim: Dim, count: Dim) -> Dim:
    if dim.root.unit:
        return count
    if count.size == 1:
        return dim
    if dim.size == 1:
        op.pin([dim], "repeats the axis")
        return count
    return op.product(count, dim, free=dim)


@rule("Reshape")
def _reshape(op: Op) -> Output:
    data = op.inputs[0]
    if op.inputs[1].cells is None and known(op.inputs[1].shape or (Dim(),)) is None:
        if data.shape:
            raise UnfollowedError
        return op.recorded()
    cells = op.cells(1)
    result = tuple(Dim() if cell.size == -1 else cell for cell in cells)
    wild = [(cell, dim) for cell, dim in zip(cells, result, strict=True) if cell is not dim]
    op.trace.wildcards += wild
    if data.shape and len(result) == len(wild) == 1 and (sizes := known(data.shape)) and _only_pooled(op):
        result[0].learn(math.prod(sizes))
        op.trace.relations.append(Product(op.name, result[0], data.shape, ()))
    elif data.shape is not None:
        _Regrouping(op, data.shape, result, tuple(dim for _, dim in wild)).run()
    return Value(result, data.cells)


def _only_pooled(op: Op) -> bool:
    """Whether a flattened tensor is only gathered up or summed, so that an axis of size 1 in it may grow."""
    graph = op.trace.graph
    return all(graph.op(use.node) in ("ConcatV2", "Sum", "Mean", "L2Loss") for use in graph.uses[op.name])


def _expanded(dims: Dims, keep: Dims) -> list[Dim]:
    """The dims, with each that merged the batch with known axes taken apart again."""
    kept = {dim.root for dim in keep}
    return [part for dim in dims for part in ((dim,) if dim.root in kept or dim.size else dim.root.factors or (dim,))]


class _Regrouping:
    """Pairs off the axes before and after a reshape: from both ends, in the smallest groups that agree."""

    def __init__(self, op: Op, before: Dims, after: Dims, wild: Dims) -> None:
        self.op, self.wild = op, wild
        self.before, self.after = _expanded(before, after), list(after)
        sizes, fixed = known(before), known(tuple(dim for dim in after if dim not in wild))
        if sizes is not None and fixed is not None:
            count, rest = math.prod(sizes), math.prod(fixed)
            if wild and rest and count % rest == 0:
                wild[0].learn(count // rest)
            elif count != rest:
                op.trace.conflicts.add(op.name)

    def run(self) -> None:
        while self._take(-1) or self._take(0):
            pass
        self._rest()

    def _take(self, end: int) -> bool:
        before, after = self.before, self.after
        if before and after and (before[end].root is after[end].root or before[end].size == after[end].size == 1):
            self.op.tie(before.pop(end), after.pop(end))
            return True
        for side, other in ((before, after), (after, before)):
            # A 1 whose very self is on the other side waits to be paired with it.
            if side and side[end].size == 1 and all(side[end].root is not dim.root for dim in other):
                dim = side.pop(end)
                dim.root.unit |= side is after
                self.op.pin([dim], "adds or removes an axis of size 1")
                return True
        counts = self._group(before[:: end or 1], after[:: end or 1])
        if counts is None:
            return False
        groups = [
            [side.pop(end) for _ in range(n)][:: end or 1] for side, n in zip((before, after), counts, strict=True)
        ]
        self._relate(tuple(groups[0]), tuple(groups[1]))
        return True

    @staticmethod
    def _group(before: list[Dim], after: list[Dim]) -> tuple[int, int] | None:
        """How many leading dims of each side have the same product."""
        counts, products = [0, 0], [1, 1]
        while not all(counts) or products[0] != products[1]:
            side = counts.index(0) if not all(counts) else int(products[0] > products[1])
            dims = (before, after)[side]
            size = dims[counts[side]].size if counts[side] < len(dims) else None
            if not size:
                return None
            counts[side] += 1
            products[side] *= size
        return counts[0], counts[1]

    def _relate(self, before: Dims, after: Dims) -> None:
        op = self.op
        if len(before) == len(after) == 1:
            op.tie(before[0], after[0])
        elif len(after) == 1:
            op.trace.relations.append(Product(op.name, after[0], before, tuple(d for d in before if d.size != 1)))
        elif len(before) == 1:
            op.trace.relations.append(Factored(op.name, before[0], after, tuple(d for d in after if d in self.wild)))
        else:
            op.trace.relations.append(Proportion(op.name, before, after))

    def _rest(self) -> None:
        """What is left has an unknown size in it, usually the batch."""
        before, after = tuple(self.before), tuple(self.after)
        sizes = known(before)
        if len(after) == 1 and before and (len(before) == 1 or sizes is not None):
            after[0].learn(None if sizes is None else math.prod(sizes))
            self._relate(before, after)
        elif len(after) == 1 and after[0].size is None:
            after[0].root.factors = after[0].root.factors or before
        elif any(dim.size for dim in before):
            self.op.trace.relations.append(Proportion(self.op.name, before, after))

"""A value as a view of weights: which parts of which weights it is made of, and along which axes.

A kernel seldom reaches its op as it is stored. It is transposed, cut into gates, joined from partitions or scaled.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.symbols import replaced
from tfckpt._graph.shapes import without_ones
from tfckpt._storage.tensors.regions import Region, Shape, whole

_SPLITS = ("Split", "SplitV", "Unpack")


class Weight(NamedTuple):
    """A variable, or a constant of a frozen graph."""

    #: The key in the checkpoint. For a constant, the node's name.
    key: str
    #: As stored. For a partitioned variable, the shape of the whole.
    shape: Shape
    node: Node

    @property
    def is_variable(self) -> bool:
        return self.node.op != "Const" or self.node.stored is not None


class Piece(NamedTuple):
    weight: Weight
    #: The part of the weight, along its stored axes.
    box: Region
    #: For each axis of the view, the stored axis that runs along it, or None where none does.
    axes: tuple[int | None, ...]
    #: Where it starts in the view.
    offset: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        """As it lies in an exact view."""
        return tuple(1 if axis is None else self.box[axis][1] - self.box[axis][0] for axis in self.axes)

    @property
    def place(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + size) for start, size in zip(self.offset, self.shape, strict=True))

    @property
    def order(self) -> list[int]:
        """The stored axes in the view's order. Those that the view lacks have size 1, and come last."""
        return list(dict.fromkeys([*(axis for axis in self.axes if axis is not None), *range(len(self.box))]))


class View(NamedTuple):
    shape: Shape
    pieces: tuple[Piece, ...]
    #: Whether the values are the weights' own. If they are not, the pieces tell only the layout.
    exact: bool = True
    #: The view before a reshape mixed its axes, for a later reshape that undoes it.
    unmixed: View | None = None

    @classmethod
    def of(cls, weight: Weight, box: Region | None = None) -> View:
        box = box or whole(weight.shape)
        piece = Piece(weight, box, tuple(range(len(box))), (0,) * len(box))
        return cls(tuple(stop - start for start, stop in box), (piece,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_variable(self) -> bool:
        return any(piece.weight.is_variable for piece in self.pieces)

    @property
    def is_vector(self) -> bool:
        """Whether at most one axis is longer than 1."""
        return bool(self.shape) and self.size == max(self.shape)

    def changed(self) -> View:
        """The same layout with other values."""
        return self._replace(exact=False, unmixed=self.unmixed and self.unmixed.changed())

    def rearranged(self, order: Sequence[int | None]) -> View:
        """Axis i is the old axis `order[i]`. None adds an axis of size 1."""
        pieces = (
            piece._replace(
                axes=tuple(None if axis is None else piece.axes[axis] for axis in order),
                offset=tuple(0 if axis is None else piece.offset[axis] for axis in order),
            )
            for piece in self.pieces
        )
        return View(tuple(1 if axis is None else self.shape[axis] for axis in order), tuple(pieces), self.exact)

    def reshaped(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        if self.unmixed is not None:
            return self.unmixed.reshaped(shape)
        order = _order_by_ones(self.shape, shape)
        if order is not None:
            return self.rearranged(order)
        pieces = (piece._replace(axes=(None,) * len(shape), offset=(0,) * len(shape)) for piece in self.pieces)
        return View(shape, tuple(pieces), exact=False, unmixed=self)

    def cut(self, axis: int, start: int, stop: int) -> View:
        axis %= len(self.shape)
        pieces = []
        for piece in self.pieces:
            stored, at = piece.axes[axis], piece.offset[axis]
            if stored is None and not self.exact:
                pieces.append(piece)
                continue
            first, last = (0, 1) if stored is None else piece.box[stored]
            begin, end = max(start, at), min(stop, at + last - first)
            if begin < end:
                box = (
                    piece.box if stored is None else replaced(piece.box, stored, (first + begin - at, first + end - at))
                )
                pieces.append(piece._replace(box=box, offset=replaced(piece.offset, axis, begin - start)))
        return View(replaced(self.shape, axis, stop - start), tuple(pieces), self.exact)


def joined(views: Sequence[View], axis: int) -> View | None:
    """The views side by side, or None where their shapes do not allow it."""
    rank = len(views[0].shape)
    if not -rank <= axis < rank or any(len(view.shape) != rank for view in views):
        return None
    axis, at = axis % rank, 0
    pieces: list[Piece] = []
    for view in views:
        pieces += [p._replace(offset=replaced(p.offset, axis, p.offset[axis] + at)) for p in view.pieces]
        at += view.shape[axis]
    return View(replaced(views[0].shape, axis, at), tuple(pieces), all(view.exact for view in views))


def overlaid(views: Sequence[View]) -> View:
    """What an elementwise op makes of them. Only the largest keep their layout; the others are broadcast."""
    largest = max(views, key=lambda view: view.size)
    pieces = dict.fromkeys(piece for view in views if view.shape == largest.shape for piece in view.pieces)
    return largest.changed()._replace(pieces=tuple(pieces))


def multiplied(left: View, right: View) -> View:
    """The product of two matrices, as in a low-rank update."""
    rows = (piece._replace(axes=(piece.axes[0], None)) for piece in left.pieces)
    columns = (piece._replace(axes=(None, piece.axes[1])) for piece in right.pieces)
    return View((left.shape[0], right.shape[1]), tuple(dict.fromkeys([*rows, *columns])), exact=False)


def _order_by_ones(old: Shape, new: Shape) -> list[int | None] | None:
    """The axes for `rearranged`, if the reshape only adds and removes axes of size 1."""
    if without_ones(old) != without_ones(new):
        return None
    # From the end, since it is in front that a window gains an axis, and [in, 1] must keep its last one.
    remaining = list(range(len(old)))
    order: list[int | None] = []
    for size in reversed(new):
        while size != 1 and old[remaining[-1]] == 1:
            remaining.pop()
        order.append(remaining.pop() if remaining and old[remaining[-1]] == size else None)
    return order[::-1]


class Cut(NamedTuple):
    axis: int
    start: int
    stop: int
    #: Whether the axis is then removed, as `x[3]` removes it.
    drops: bool = False


def cut_input(node: Node) -> Value | None:
    """The value that the node cuts, if it is such an op."""
    if node.op not in (*_SPLITS, "Slice", "StridedSlice") or not node.inputs:
        return None
    return node.inputs[-1 if node.op == "Split" else 0]


def cuts_of(node: Node, shape: Shape, evaluator: Evaluator) -> list[list[Cut]]:
    """For each output, what it takes of an input of this shape. Nothing if that is unknown, or more than ranges."""
    return (_split if node.op in _SPLITS else _slice)(node, shape, evaluator)


def _split(node: Node, shape: Shape, evaluator: Evaluator) -> list[list[Cut]]:
    unpacks, count = node.op == "Unpack", len(node.outputs)
    axes = [node.attrs.get("axis", 0)] if unpacks else evaluator.integers(node.inputs[0 if node.op == "Split" else -1])
    if not axes or not -len(shape) <= axes[0] < len(shape):
        return []
    axis, is_uneven = axes[0] % len(shape), node.op == "SplitV" and len(node.inputs) == 3
    sizes = (evaluator.integers(node.inputs[1]) or []) if is_uneven else [shape[axis] // (count or 1)] * count
    sizes = [shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes]
    if len(sizes) != count or sum(sizes) != shape[axis] or min(sizes, default=0) < 0:
        return []
    return [[Cut(axis, start, stop, unpacks)] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _slice(node: Node, shape: Shape, evaluator: Evaluator) -> list[list[Cut]]:
    index = evaluator.index(node)
    if node.op == "Slice" and len(node.inputs) == 3:
        starts, sizes = map(evaluator.integers, node.inputs[1:])
        if starts is not None and sizes is not None and len(starts) == len(sizes):
            index = [slice(at, None if size < 0 else at + size) for at, size in zip(starts, sizes, strict=True)]
    if index is None or None in index or index.count(...) > 1 or len(index) - index.count(...) > len(shape):
        return []
    cuts, shift = [], 0
    for place, item in enumerate(index):
        if item is ...:
            shift = len(shape) - len(index)
            continue
        span = item if isinstance(item, slice) else slice(item, item + 1 or None)
        if span.step not in (None, 1):
            return []
        start, stop, _ = span.indices(shape[place + shift])
        cuts.append(Cut(place + shift, start, max(start, stop), drops=span is not item))
    return [cuts]

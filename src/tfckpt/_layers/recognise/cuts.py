"""Reading the ops that cut a value into ranges."""

from __future__ import annotations

from itertools import accumulate, pairwise
from typing import NamedTuple

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Value
from tfckpt._storage.tensors.regions import Shape

_SPLITS = ("Split", "SplitV", "Unpack")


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

"""Reading the ops that cut a value into ranges."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.slices import strided_index

Integers = Callable[[Value], "list[int] | None"]
SPLITS = ("Split", "SplitV", "Unpack")


class Cut(NamedTuple):
    """Python's `start:stop` along an axis. A negative axis counts from the end."""

    axis: int
    start: int | None
    stop: int | None
    #: Whether the axis is then removed, as `x[3]` removes it.
    drops: bool = False

    def within(self, size: int) -> tuple[int, int]:
        start, stop, _ = slice(self.start, self.stop).indices(size)
        return start, max(start, stop)


def cut_input(node: Node) -> Value | None:
    """The value that the node cuts, if it is such an op."""
    if node.op not in (*SPLITS, "Slice", "StridedSlice") or not node.inputs:
        return None
    return node.inputs[-1 if node.op == "Split" else 0]


def split_axis(node: Node, integers: Integers) -> int | None:
    if node.op == "Unpack":
        return int(node.attrs.get("axis", 0))
    axis = integers(node.inputs[0 if node.op == "Split" else -1])
    return axis[0] if axis else None


def split_ranges(node: Node, size: int, integers: Integers) -> list[tuple[int, int]] | None:
    """The range of each output, along an axis of this size."""
    count = len(node.outputs)
    sizes = (
        integers(node.inputs[1]) if node.op == "SplitV" and len(node.inputs) == 3 else [size // (count or 1)] * count
    )
    if sizes is None or len(sizes) != count:
        return None
    sizes = [size - sum(sizes) - 1 if part == -1 else part for part in sizes]
    ranges, at = [], 0
    for part in sizes:
        ranges.append((at, at + part))
        at += part
    return ranges if at == size and min(sizes, default=0) >= 0 else None


def slice_cuts(node: Node, integers: Integers) -> list[Cut] | None:
    """What a Slice or StridedSlice does to each axis that it names, or None if that is more than taking ranges."""
    given = [integers(value) for value in node.inputs[1:]]
    known = [numbers for numbers in given if numbers is not None]
    if len(known) != (2 if node.op == "Slice" else 3) or len({len(numbers) for numbers in known}) != 1:
        return None
    if node.op == "Slice":
        pairs = enumerate(zip(*known, strict=True))
        return [Cut(axis, start, None if size < 0 else start + size) for axis, (start, size) in pairs]
    index = strided_index(node.attrs, *known)
    if None in index or set(known[2]) != {1}:
        return None
    cuts, shift = [], 0
    for place, item in enumerate(index):
        if item is ...:
            shift = len(index)
        elif isinstance(item, slice):
            cuts.append(Cut(place - shift, item.start, item.stop))
        else:
            cuts.append(Cut(place - shift, item, item + 1 or None, drops=True))
    return cuts

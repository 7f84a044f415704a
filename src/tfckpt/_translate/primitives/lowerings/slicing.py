"""Cutting a tensor into pieces."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._graph.ops.slices import strided_index
from tfckpt._storage.tensors.dtypes import INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked, either, negative, never_negative
from tfckpt._translate.primitives.operand import TO_THE_END, Operand, Size, same
from tfckpt._translate.primitives.table import lowers

_BEYOND = "was given a slice that is out of range"


def _cut(x: Operand, axis: int, part: slice) -> tuple[int, Size, Size, Size]:
    build, start, stop, step = x.build, part.start, part.stop, part.step

    start = build.choose(step > 0, 0, -1) if start is None else start
    stop = build.choose(step > 0, TO_THE_END, -TO_THE_END) if stop is None else stop
    if part.start is not None and not (isinstance(step, int) and step > 0):
        # Going backwards from before the first element gives nothing, where ONNX would give that element.
        too_early = start + x.size(axis) < 0
        if isinstance(too_early, Operand):
            stop = build.where(too_early & (build.tensor(step) < 0), build.tensor(0), stop)
        elif too_early and isinstance(step, int):
            stop = 0
    return axis, start, stop, step


def indexed(x: Operand, index: list[Any]) -> Operand:
    """`x[index]`, as in NumPy. Axes after an ellipsis are counted from the end, so the rank need not be known."""
    middle = next((position for position, item in enumerate(index) if item is ...), len(index))
    before, after = index[:middle], index[middle + 1 :]

    def numbered(counted: Any) -> list[tuple[int, Any]]:
        first, last = [item for item in before if counted(item)], [item for item in after if counted(item)]
        return [*enumerate(first), *enumerate(last, -len(last))]

    taken = numbered(lambda item: item is not None)
    ranges = [(axis, item) for axis, item in taken if isinstance(item, slice)]
    cuts = [_cut(x, axis, item) for axis, item in ranges]
    x = x.sliced(*(cut for cut in cuts if not (same(cut[1], 0) and same(cut[2], TO_THE_END) and same(cut[3], 1))))
    singles = [(axis, item) for axis, item in taken if not isinstance(item, slice)]
    for axis, position in sorted(singles, key=lambda single: (single[0] < 0, -abs(single[0]))):
        x = x.take(position, axis)
    kept = numbered(lambda item: item is None or isinstance(item, slice))
    return x.unsqueezed([axis for axis, item in kept if item is None])


def _index(node: Node, *bounds: Operand) -> list[Any]:
    count = next((x.shape for x in bounds if x.shape is not None and None not in x.shape), None)
    begin, end, strides = (x.known(count).numbers() for x in bounds)
    return strided_index(node.attrs, begin, end, strides)


@lowers("StridedSlice", linear=True)
def _strided_slice(build: OpBuilder, node: Node, x: Operand, *bounds: Operand) -> Operand:
    index, sizes = _index(node, *bounds), x.listed()
    is_fixed = all(bound.data is not None for bound in bounds)
    if sizes is not None and is_fixed and len(index) == 1 and isinstance(index[0], (int, slice)):
        return build.as_sizes(sizes[index[0]], x.dtype)
    return indexed(x, index)


def _written_into(x: Operand, index: list[Any], values: Operand) -> Operand:
    build = x.build
    positions = indexed(x.numbered(), index)
    spread = values.apply("Expand", positions.dims()).reshaped([-1])
    return build.op("ScatterElements", x.reshaped([-1]), positions.reshaped([-1]), spread).reshaped_as(x.dims())


@lowers("TensorStridedSliceUpdate")
def _update_slice(build: OpBuilder, node: Node, x: Operand, *rest: Operand) -> Operand:
    return _written_into(x, _index(node, *rest[:3]), rest[3])


@lowers("StridedSliceGrad")
def _spread_slice(build: OpBuilder, node: Node, dims: Operand, *rest: Operand) -> Operand:
    zeros = build.filled(dims, 0, rest[3].dtype).known(node.outputs[0].shape)
    return _written_into(zeros, _index(node, *rest[:3]), rest[3])


@lowers("Slice", linear=True)
def _slice(build: OpBuilder, node: Node, x: Operand, begin: Operand, size: Operand) -> Operand:
    count = None if x.shape is None else (x.rank,)
    if (begin.known(count).shape or (None,))[0] is None or (size.known(count).shape or (None,))[0] is None:
        starts, lengths = begin.cast(INT64), size.cast(INT64)
        stops = build.where(lengths.equals(-1), x.dims(), starts + lengths)
        starts = checked(starts, (starts < 0) | (stops < starts) | (stops > x.dims()), _BEYOND)
        return x.apply("Slice", starts, stops)
    cuts: list[tuple[int, Size, Size]] = []
    bounds = list(enumerate(zip(begin.numbers(), size.numbers(), strict=True)))
    for axis, (start, length) in bounds:
        if isinstance(length, Operand):
            cuts.append((axis, start, build.where(length < 0, TO_THE_END, length + start)))
        elif not (same(start, 0) and (length < 0 or (x.shape is not None and x.shape[axis] == length))):
            cuts.append((axis, start, TO_THE_END if length < 0 else start + length))
    sizes = x.listed()
    if sizes is not None and cuts and isinstance(cuts[0][1], int) and isinstance(cuts[0][2], int):
        return build.as_sizes(sizes[cuts[0][1] : cuts[0][2]], x.dtype)
    return checked(x.sliced(*cuts), either(*(_is_beyond(x, axis, *pair) for axis, pair in bounds)), _BEYOND)


def _is_beyond(x: Operand, axis: int, start: Size, length: Size) -> Operand | bool:
    """ONNX cuts a slice short at the end of the axis, where TensorFlow fails. A length of -1 is all the rest."""
    if same(start, 0) and (same(length, -1) or same(length, x.size(axis))):
        return False
    too_short = False if never_negative(length) else length < -1
    stop = start + (length if never_negative(length) else x.build.maximum(length, 0))
    return either(negative(start), too_short, stop > x.size(axis))


def split(x: Operand, axis: int, count: int, sizes: Operand | None = None) -> list[Operand]:
    """Into equal pieces, or pieces of these sizes."""
    if count == 1:
        return [x]
    given, equal = ([x.stored], {"num_outputs": count}) if sizes is None else ([x.stored, sizes], {})
    pieces = x.build.node("Split", given, [x.dtype] * count, axis=x.place(axis), **equal)
    if (shape := x.stored.shape) is not None:
        place = range(x.rank)[x.place(axis)]
        each = (size := shape[place]) and size // count if sizes is None else None
        pieces = [piece.known((*shape[:place], each, *shape[place + 1 :])) for piece in pieces]
    return [piece.laid_out_like(x) for piece in pieces]


@lowers("Split", linear=True)
def _split(build: OpBuilder, node: Node, axis: Operand, x: Operand) -> list[Operand]:
    return split(x, axis.reshaped([]).fixed("axis"), len(node.outputs))


@lowers("SplitV", linear=True)
def _split_by_sizes(build: OpBuilder, node: Node, x: Operand, sizes: Operand, axis: Operand) -> list[Operand]:
    along, given = axis.reshaped([]).fixed("axis"), sizes.known((len(node.outputs),)).numbers()
    rest = x.size(along) - sum(given) - 1  # one size may be -1
    lengths = [build.choose(size < 0, rest, size) for size in given]
    return split(x, along, len(lengths), build.vector(lengths))


@lowers("Unpack", linear=True)
def _unpack(build: OpBuilder, node: Node, x: Operand) -> list[Operand | None]:
    if (sizes := x.listed()) is not None:
        return [build.as_sizes(size, x.dtype) for size in sizes]
    return [x.take(value.number, node.attrs["axis"]) if value.is_used else None for value in node.outputs]

"""Primitives that give a shape, make a tensor from one, or move elements without looking at them."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import are_constant, as_array, elementwise
from tfckpt._export.keras_graph.rules.arithmetic import extreme
from tfckpt._export.keras_graph.rules.recurrent import bidirectional
from tfckpt._export.keras_graph.sizes import Length, is_fixed, is_natural
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor, in_working_type, type_of
from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.table import Untranslatable

#: A bound from here on means the end of the axis.
_FAR = (1 << 31) - 1
#: These cut nothing short at the end of an axis.
_WITHIN_BOUNDS = ("Slice", "BatchToSpace", "BatchToSpaceND", "_Conv2DTranspose", "_Conv3DTranspose")


@writes("Shape Size", takes_unread=True)
def _shape(walk: GraphWalk, node: Node, x: Item | Unread) -> Item:
    shape = x.data.shape if isinstance(x, Unread) else x.shape
    return as_array(np.array(shape if node.op == "Shape" else math.prod(shape), object))


@writes("Reshape")
def _reshape(walk: GraphWalk, node: Node, x: Item, given: Item) -> Item:
    sizes = walk.sizes(node.inputs[1])
    if not node.attrs.get("allowzero"):
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if isinstance(given, NewTensor) and -1 not in sizes and sum(not is_fixed(size) for size in sizes) > 1:
        rest = elementwise(walk, "FloorDivide", as_array(math.prod(x.shape)), walk.op("Prod", given, shape=()))
        given = elementwise(
            walk, "Where", elementwise(walk, "Less", given, 0), elementwise(walk, "Negative", rest), given
        )
        counts = (walk.tensor(arrays.indexed(walk, given, {0: axis})) for axis in range(len(sizes)))
        sizes = [
            size if is_fixed(size) else rulers.size_of(walk, count) for size, count in zip(sizes, counts, strict=True)
        ]
    elif isinstance(given, NewTensor) and -1 not in sizes:
        sizes = [size if is_fixed(size) else -1 for size in sizes]
    return arrays.reshaped(walk, x, sizes)


@writes("Unsqueeze")
def _unsqueeze(walk: GraphWalk, node: Node, x: Item, axes: Item) -> Item:
    return arrays.unsqueezed(walk, x, walk.fixed(axes, "axis"))


@writes("Squeeze")
def _squeeze(walk: GraphWalk, node: Node, x: Item, axes: Item | None = None) -> Item:
    if axes is not None:
        return arrays.squeezed(walk, x, walk.fixed(axes, "axis"))
    if not all(map(is_fixed, x.shape)):
        raise Untranslatable("that names no axes, on a tensor with a free size")
    return arrays.squeezed(walk, x, [axis for axis, size in enumerate(x.shape) if size == 1])


@writes("Transpose")
def _transpose(walk: GraphWalk, node: Node, x: Item) -> Item:
    return arrays.transposed(walk, x, node.attrs["perm"])


@writes("Concat")
def _concat(walk: GraphWalk, node: Node, *parts: Item) -> Item:
    axis = range(parts[0].ndim)[node.attrs["axis"]]
    sources = [value.node for value in node.inputs]
    if all(source.op == "Unsqueeze" for source in sources) and all(isinstance(part, NewTensor) for part in parts):
        items = [walk.item(walk.values[source.inputs[0]]) for source in sources]
        if all(
            item.shape == (*part.shape[:axis], *part.shape[axis + 1 :]) and part.shape[axis] == 1
            for item, part in zip(items, parts, strict=True)
        ):
            return arrays.stacked(walk, items, axis)
    both = bidirectional(walk, parts) if axis == parts[0].ndim - 1 else None
    return arrays.joined(walk, parts, axis) if both is None else both


@writes("ConstantOfShape")
def _filled(walk: GraphWalk, node: Node, _: Item) -> Item:
    value = node.attrs["value"].load().reshape(())
    return arrays.broadcast(walk, in_working_type(value), walk.sizes(node.inputs[0]))


@writes("Expand")
def _expand(walk: GraphWalk, node: Node, x: Item, _: Item) -> Item:
    return arrays.broadcast(walk, x, walk.sizes(node.inputs[1]))


@writes("Tile")
def _tile(walk: GraphWalk, node: Node, x: Item, _: Item) -> Item:
    for axis, times in enumerate(walk.sizes(node.inputs[1])):
        size = x.shape[axis]
        if size == 1:
            x = arrays.broadcast(walk, x, [times, *[1] * (x.ndim - axis - 1)])
        elif times != 1:
            places = elementwise(walk, "Mod", rulers.positions(walk, size * times), size)
            x = arrays.taken(walk, x, places, axis)
    return x


@writes("Range")
def _range(walk: GraphWalk, node: Node, start: Item, limit: Item, step: Item) -> Item:
    if are_constant(start, limit, step):
        count: Length | None = len(range(*(int(walk.fixed(x, "bound")) for x in (start, limit, step))))
    else:
        count = _count(walk, elementwise(walk, "Subtract", limit, start), step)
    assert count is not None
    steps = rulers.positions(walk, count)
    if not are_constant(step) or step != 1:
        steps = elementwise(walk, "Multiply", steps, step)
    return steps if are_constant(start) and start == 0 else elementwise(walk, "Add", steps, start)


def _count(walk: GraphWalk, distance: Item, step: Item) -> Length:
    """How many steps lie before the end of this distance."""
    if isinstance(distance, np.ndarray) and are_constant(step):
        stride, length = walk.fixed(step, "step"), distance.item()
        steps = rulers.quotient(walk, (length if stride > 0 else -length) + abs(stride) - 1, abs(stride))
        if steps is not None and (count := rulers.larger(walk, steps, 0)) is not None:
            return count
    down = elementwise(walk, "FloorDivide", elementwise(walk, "Negative", distance), step)
    return rulers.size_of(walk, walk.tensor(elementwise(walk, "Negative", down)))


@writes("Slice")
def _slice(walk: GraphWalk, node: Node, x: Item, starts: Item, _: Item, *rest: Item) -> Item:
    count = starts.shape[0]
    if not isinstance(count, int):
        raise Untranslatable("with bounds whose number is not known")
    axes = walk.fixed(rest[0], "axis") if rest else range(count)
    steps = walk.fixed(rest[1], "step") if rest[1:] else [1] * count
    parts: dict[int, int | slice] = {}
    for place, (given, step) in enumerate(zip(axes, steps, strict=True)):
        axis, (start, stop) = range(x.ndim)[given], (_bound(walk, node, slot, place) for slot in (1, 2))
        if are_constant(start, stop):
            parts[axis] = _python_slice(walk.fixed(start, "bound"), walk.fixed(stop, "bound"), step)
        else:
            x = _sliced_freely(walk, node, x, axis, start, stop, step)
    return arrays.indexed(walk, x, parts)


def _python_slice(start: int, stop: int, step: int) -> slice:
    if (start if step > 0 else -start) >= _FAR:
        return slice(0, 0)
    return slice(
        None if abs(start) >= _FAR else start, None if abs(stop) >= _FAR else stop, None if step == 1 else step
    )


def _bound(walk: GraphWalk, node: Node, slot: int, place: int) -> Item:
    """One element of a vector of bounds. A constant among them stays one."""
    value = node.inputs[slot]
    if value.node.op == "Concat" and all(part.shape == (1,) for part in value.node.inputs):
        value, place = value.node.inputs[place], 0
    return arrays.indexed(walk, walk.item(walk.values[value]), {0: place})


def _within(walk: GraphWalk, bound: Item, size: Item, lowest: int) -> Item:
    """A bound of a slice as a position from the start, as Python takes it."""
    highest = elementwise(walk, "Add", size, lowest)
    if are_constant(bound) and abs(number := walk.fixed(bound, "bound")) >= _FAR:
        return highest if number > 0 else np.array(lowest)
    from_end = elementwise(walk, "Add", bound, size)
    if isinstance(bound, np.ndarray) and (is_natural(bound.item()) or is_natural(-1 - bound.item())):
        bound = bound if is_natural(bound.item()) else from_end
    else:
        bound = elementwise(walk, "Where", elementwise(walk, "Less", bound, 0), from_end, bound)
    return extreme(walk, "Min", extreme(walk, "Max", bound, np.array(lowest)), highest)


def _sliced_freely(walk: GraphWalk, node: Node, x: Item, axis: int, start: Item, stop: Item, step: int) -> Item:
    size, source = as_array(x.shape[axis]), walk.sources.get(node)
    is_exact = source is not None and source.op in _WITHIN_BOUNDS
    if is_exact and isinstance(stop, np.ndarray):  # TensorFlow would fail on a bound that is out of range
        stop = size if are_constant(stop) and int(stop) >= _FAR else stop
    else:
        start, stop = (_within(walk, bound, size, -(step < 0)) for bound in (start, stop))
    distance = elementwise(walk, "Subtract", stop, start)
    stated = (node.outputs[0].shape or [None] * x.ndim)[axis]
    if stated is not None:
        count: Length = stated
    elif is_exact and isinstance(distance, np.ndarray):
        count = distance.item()
    else:
        count = _count(walk, distance, np.array(step))
    places = rulers.positions(walk, count)
    places = places if step == 1 else elementwise(walk, "Multiply", places, step)
    places = places if are_constant(start) and start == 0 else elementwise(walk, "Add", places, start)
    return arrays.taken(walk, x, places, axis)


@writes("Split")
def _split(walk: GraphWalk, node: Node, x: Item, given: Item | None = None) -> list[Item]:
    axis, count = range(x.ndim)[node.attrs["axis"]], len(node.outputs)
    size = x.shape[axis]
    if given is None and isinstance(x, NewTensor) and size != 0:
        part = rulers.quotient(walk, size, count)
        first = walk.op(
            "Split", x, shape=[*x.shape[:axis], part, *x.shape[axis + 1 :]], indices_or_sections=count, axis=axis
        )
        return [NewTensor(keras, first.dtype, first.shape) for keras in first.keras.outputs(count)]
    lengths: list[Any] = walk.sizes(node.inputs[1]) if given is not None else [size // count] * count
    pieces = []
    for start, length in zip(accumulate([0, *lengths]), lengths, strict=False):
        after = size - start - length
        if isinstance(start, int) and (isinstance(length, int) or isinstance(after, int)):
            stop = start + length if isinstance(length, int) else -after or None
            pieces.append(arrays.indexed(walk, x, {axis: slice(start, stop)}))
        else:
            pieces.append(arrays.taken(walk, x, elementwise(walk, "Add", rulers.positions(walk, length), start), axis))
    return pieces


def padded(walk: GraphWalk, x: Item, widths: list[tuple[Length, Length]], value: Any = 0) -> Item:
    """`widths` has the amounts before and after, for each axis."""
    amounts = [width for pair in widths for width in pair]
    if all(width == 0 for width in amounts):
        return x
    filling = value if hasattr(value, "shape") else np.array(value, type_of(x))
    if not (all(isinstance(width, int) and width >= 0 for width in amounts) and are_constant(filling)):
        return _padded_freely(walk, x, widths, filling)
    pairs: list[Any] = [list(pair) for pair in widths]
    if isinstance(x, np.ndarray) and are_constant(x) and x.size < 512:
        return as_array(np.pad(x, pairs, constant_values=filling))
    shape = [size + before + after for size, (before, after) in zip(x.shape, widths, strict=True)]
    if filling == 0 and 3 <= x.ndim <= 5 and pairs[0] == pairs[-1] == [0, 0] and type_of(x) == np.float32:
        options = {"padding": pairs[1]} if x.ndim == 3 else {"padding": pairs[1:-1], "data_format": "channels_last"}
        return walk.layer(f"ZeroPadding{x.ndim - 2}D", "padding", x, shape, **options)
    if filling == 0 and type_of(x).kind != "b":
        return walk.op("Pad", x, shape=shape, pad_width=pairs, mode="constant")
    return _padded_freely(walk, x, widths, filling)


def _padded_freely(walk: GraphWalk, x: Item, widths: list[tuple[Length, Length]], filling: Item) -> Item:
    def edge(axis: int, width: Length) -> Item:
        return arrays.broadcast(walk, filling, [*x.shape[:axis], width, *x.shape[axis + 1 :]])

    for axis, (before, after) in enumerate(widths):
        if isinstance(before, int) and before < 0:
            x, before = arrays.indexed(walk, x, {axis: slice(-before, None)}), 0
        if isinstance(after, int) and after < 0:
            x, after = arrays.indexed(walk, x, {axis: slice(after)}), 0
        head, tail = ([edge(axis, width)] if width != 0 else [] for width in (before, after))
        x = arrays.joined(walk, [*head, x, *tail], axis)
    return x


@writes("Pad")
def _pad(walk: GraphWalk, node: Node, x: Item, _: Item, value: Any = 0) -> Item:
    amounts = walk.sizes(node.inputs[1])
    widths, mode = list(zip(amounts[: x.ndim], amounts[x.ndim :], strict=True)), node.attrs.get("mode", "constant")
    if mode == "constant":
        return padded(walk, x, widths, value)
    for axis, (before, after) in enumerate(widths):  # PyTorch mirrors only some axes
        if (before, after) != (0, 0):
            x = _mirrored(walk, x, axis, before, after, int(mode == "reflect"))
    return x


def _mirrored(walk: GraphWalk, x: Item, axis: int, before: Length, after: Length, skipped: int) -> Item:
    """`skipped` is 1 if the edge itself is not repeated."""
    size = x.shape[axis]
    if isinstance(before, int) and isinstance(after, int):
        head = (
            [arrays.indexed(walk, x, {axis: slice(before - 1 + skipped, 0 if skipped else None, -1)})] if before else []
        )
        tail = [arrays.indexed(walk, x, {axis: slice(-1 - skipped, -1 - skipped - after, -1)})] if after else []
        result = arrays.joined(walk, [*head, x, *tail], axis)
        if isinstance(result, NewTensor):
            result = NewTensor(
                result.keras, result.dtype, (*x.shape[:axis], size + before + after, *x.shape[axis + 1 :])
            )
        return result
    places = elementwise(
        walk, "Absolute", elementwise(walk, "Subtract", rulers.positions(walk, before + size + after), before)
    )
    return arrays.taken(
        walk, x, elementwise(walk, "Minimum", places, elementwise(walk, "Subtract", 2 * size - 2, places)), axis
    )

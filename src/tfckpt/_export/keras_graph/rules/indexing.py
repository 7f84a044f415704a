"""Reading and writing elements at positions that a tensor gives, and finding positions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import are_constant, elementwise
from tfckpt._export.keras_graph.sizes import Length
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread
from tfckpt._export.keras_graph.workbench import Item, NewTensor, type_of
from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.table import Untranslatable

#: These TensorFlow ops fail on a negative index, so none has to be counted from the end.
_NO_NEGATIVES = ("Gather", "GatherV2", "GatherNd", "_Embedding")


def _from_start(walk: GraphWalk, node: Node, indices: Item, size: Length) -> Item:
    source = walk.sources.get(node)
    if are_constant(indices) or (source is not None and source.op in _NO_NEGATIVES):
        return indices
    return elementwise(
        walk, "Where", elementwise(walk, "Less", indices, 0), elementwise(walk, "Add", indices, size), indices
    )


@writes("Gather", takes_unread=True)
def _gather(walk: GraphWalk, node: Node, x: Item | Unread, given: Item | Unread) -> Item:
    indices, axis = walk.item(given), node.attrs.get("axis", 0)
    if isinstance(x, Unread) and axis == 0 and (embedding := walk.homes.embedding(x)):
        rows, width = x.data.shape
        ids = arrays.in_range(walk, _from_start(walk, node, indices, rows), rows)
        return walk.call(embedding, [ids], [*indices.shape, width], "float32")
    source = walk.item(x)
    return arrays.taken(walk, source, _from_start(walk, node, indices, source.shape[axis]), axis)


def _flat_positions(walk: GraphWalk, columns: Sequence[Item], sizes: Sequence[Length]) -> Item:
    """From a position along each axis, which broadcast together."""
    total = columns[0]
    for column, size in zip(columns[1:], sizes[1:], strict=True):
        total = elementwise(walk, "Add", elementwise(walk, "Multiply", total, size), column)
    return total


def _columns(walk: GraphWalk, indices: Item) -> list[Item]:
    if not isinstance(depth := indices.shape[-1], int) or not depth:
        raise Untranslatable("whose indices have no fixed number of columns")
    return [arrays.indexed(walk, indices, {indices.ndim - 1: column}) for column in range(depth)]


def _rows(walk: GraphWalk, x: Item, count: int) -> Item:
    """With its first axes merged."""
    return arrays.reshaped(walk, x, [math.prod(x.shape[:count]), *x.shape[count:]])


def _counting(walk: GraphWalk, shape: Sequence[Length], axis: int) -> Item:
    return arrays.along(walk, rulers.positions(walk, shape[axis]), axis, len(shape))


@writes("GatherND")
def _gather_nd(walk: GraphWalk, node: Node, x: Item, indices: Item) -> Item:
    columns = [_counting(walk, indices.shape[:-1], axis) for axis in range(node.attrs.get("batch_dims", 0))]
    columns += _columns(walk, indices)
    return arrays.taken(walk, _rows(walk, x, len(columns)), _flat_positions(walk, columns, x.shape[: len(columns)]))


def _elements(walk: GraphWalk, node: Node, x: Item, indices: Item) -> Item:
    """Their positions in the flattened tensor."""
    own = range(x.ndim)[node.attrs.get("axis", 0)]
    columns = [indices if axis == own else _counting(walk, indices.shape, axis) for axis in range(x.ndim)]
    return _flat_positions(walk, columns, x.shape)


@writes("GatherElements")
def _gather_elements(walk: GraphWalk, node: Node, x: Item, indices: Item) -> Item:
    return arrays.taken(walk, _rows(walk, x, x.ndim), _elements(walk, node, x, indices))


def _scattered(walk: GraphWalk, rows: Item, places: Item, updates: Item, reduction: str | None) -> Item:
    """`places` is a vector. Each row is compared with each place, since Keras cannot combine as it scatters."""
    if not reduction:
        places = arrays.in_range(walk, places, rows.shape[0])
        parts = (walk.cast(x, type_of(x).name) for x in (rows, arrays.unsqueezed(walk, places, [1]), updates))
        return walk.op("ScatterUpdate", *parts)
    if type_of(rows).kind == "b":
        raise Untranslatable("that combines truth values")
    hits = elementwise(walk, "Equal", arrays.unsqueezed(walk, rulers.positions(walk, rows.shape[0]), [1]), places)
    own = arrays.unsqueezed(walk, rows, [1])
    spread = elementwise(walk, "Where", hits, updates, {"add": 0, "mul": 1}.get(reduction, own))
    kind = {"add": "Sum", "mul": "Prod"}.get(reduction, reduction.capitalize())
    return arrays.reduced(walk, kind, arrays.joined(walk, [own, spread], 1), [1])


@writes("ScatterND")
def _scatter_nd(walk: GraphWalk, node: Node, x: Item, indices: Item, updates: Item) -> Item:
    columns = _columns(walk, indices)
    places = _flat_positions(walk, columns, x.shape[: len(columns)])
    rows = _scattered(
        walk, _rows(walk, x, len(columns)), _rows(walk, places, places.ndim), _rows(walk, updates, places.ndim), None
    )
    return arrays.reshaped(walk, rows, x.shape)


@writes("ScatterElements")
def _scatter_elements(walk: GraphWalk, node: Node, x: Item, indices: Item, updates: Item) -> Item:
    rows, places, changes = (_rows(walk, each, each.ndim) for each in (x, _elements(walk, node, x, indices), updates))
    return arrays.reshaped(walk, _scattered(walk, rows, places, changes, node.attrs.get("reduction")), x.shape)


@writes("ReverseSequence")
def _reverse_sequence(walk: GraphWalk, node: Node, x: Item, lengths: Item) -> Item:
    time, batch = node.attrs.get("time_axis", 0), node.attrs.get("batch_axis", 1)
    steps, lengths = _counting(walk, x.shape[:2], time), arrays.along(walk, lengths, batch, 2)
    mirrored = elementwise(walk, "Subtract", elementwise(walk, "Subtract", lengths, 1), steps)
    columns = [elementwise(walk, "Where", elementwise(walk, "Less", steps, lengths), mirrored, steps)]
    columns.insert(batch, _counting(walk, x.shape[:2], batch))
    result = walk.tensor(arrays.taken(walk, _rows(walk, x, 2), _flat_positions(walk, columns, x.shape[:2])))
    return _shaped_like(result, x)


def _shaped_like(result: NewTensor, x: Item) -> NewTensor:
    """The two have the same shape, though Keras may know different parts of it."""
    shape = [
        own if isinstance(own, int) or isinstance(size, int) else size
        for own, size in zip(result.shape, x.shape, strict=True)
    ]
    return NewTensor(result.keras, result.dtype, tuple(shape))


@writes("Trilu")
def _triangle(walk: GraphWalk, node: Node, x: Item, diagonal: Item) -> Item:
    rows, columns = (_counting(walk, x.shape[-2:], axis) for axis in (0, 1))
    is_kept = elementwise(
        walk, "GreaterEqual" if node.attrs["upper"] else "LessEqual", columns, elementwise(walk, "Add", rows, diagonal)
    )
    return elementwise(walk, "Where", is_kept, x, 0)


def _ranked(walk: GraphWalk, x: Item) -> Item:
    """The positions along the last axis from the largest value down. Of equal values, the first comes first."""
    x = arrays.cast(walk, x, np.float32 if type_of(x).kind == "f" else np.int32)
    backwards = elementwise(walk, "Subtract", 0 if type_of(x).kind == "f" else -1, x)
    return walk.op("Argsort", backwards, dtype="int32", axis=-1)


@writes("TopK")
def _top(walk: GraphWalk, node: Node, x: Item, _: Item) -> list[Item]:
    (count,), last = walk.sizes(node.inputs[1]), x.ndim - 1
    order = _ranked(walk, x)
    if count != x.shape[-1]:
        order = arrays.taken(walk, order, rulers.positions(walk, count), last)
    columns = [*(_counting(walk, x.shape, axis) for axis in range(last)), order]
    return [arrays.taken(walk, _rows(walk, x, x.ndim), _flat_positions(walk, columns, x.shape)), order]


def true_positions(walk: GraphWalk, mask: Item) -> Item:
    """Where a vector is true."""
    count = arrays.reduced(walk, "Sum", arrays.cast(walk, mask, np.int32), [0])
    size = rulers.size_of(walk, walk.tensor(count))
    return arrays.taken(walk, _ranked(walk, mask), rulers.positions(walk, size))


@writes("NonZero")
def _non_zero(walk: GraphWalk, node: Node, x: Item) -> Item:
    if isinstance(x, np.ndarray) and are_constant(x):
        return np.array(np.nonzero(x), np.int64)
    flat = true_positions(walk, arrays.cast(walk, _rows(walk, x, x.ndim), np.bool_))
    columns: list[Item] = []
    for size in reversed(x.shape[1:]):
        columns.insert(0, elementwise(walk, "Mod", flat, size))
        flat = elementwise(walk, "FloorDivide", flat, size)
    return arrays.stacked(walk, [flat, *columns])


@writes("Unique")
def _unique(walk: GraphWalk, node: Node, x: Item) -> list[Item]:
    """Each element is compared with each other."""
    if x.ndim != 1:
        raise Untranslatable("along an axis")
    places = rulers.positions(walk, x.shape[0])
    column = arrays.unsqueezed(walk, places, [1])
    same = elementwise(walk, "Equal", arrays.unsqueezed(walk, x, [1]), x)
    same = arrays.cast(walk, elementwise(walk, "LogicalOr", same, elementwise(walk, "Equal", column, places)), np.int32)
    earlier = walk.op("Cumsum", same, axis=1)
    first = arrays.reduced(walk, "Sum", arrays.cast(walk, elementwise(walk, "Equal", earlier, 0), np.int32), [1])
    is_first = elementwise(walk, "Equal", first, places)
    kept = true_positions(walk, is_first)
    numbers = elementwise(walk, "Subtract", walk.op("Cumsum", arrays.cast(walk, is_first, np.int32), axis=0), 1)
    counts = arrays.taken(walk, arrays.reduced(walk, "Sum", same, [1]), kept)
    return [arrays.taken(walk, x, kept), kept, arrays.taken(walk, numbers, first), counts]

"""Tensor lists. `lower.py` has their three forms. An item that was never written counts as zeros."""

from __future__ import annotations

from typing import Any, TypeGuard

from tfckpt._graph.graph import Node
from tfckpt._storage.tensors.dtypes import BY_NAME, INT32, INT64, DType
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices, checked
from tfckpt._translate.primitives.lower import Items, Reserved, Stacked, TensorList
from tfckpt._translate.primitives.lowerings.gathering import largest, scattered
from tfckpt._translate.primitives.op_types import sequence_of
from tfckpt._translate.primitives.operand import Operand, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers


def _are_known(sizes: list[Size] | None) -> TypeGuard[list[Size]]:
    return sizes is not None and not any(same(size, -1) for size in sizes)


def _with_item_rank(x: Operand, dims: Operand, leading: int) -> Operand:
    sizes = dims.listed()
    return x if sizes is None else x.known((None,) * (leading + len(sizes)))


def as_sequence(build: OpBuilder, items: TensorList) -> Operand:
    if isinstance(items, Items):
        return items.sequence
    if isinstance(items, Reserved) and (same(items.length, 0) or not _are_known(items.item_sizes)):
        empty = build.node("SequenceEmpty", [], [sequence_of(items.dtype)], dtype=items.dtype)[0]
        # With no shape to go by, empty vectors hold the places.
        return empty if same(items.length, 0) else _lengthened(empty, items.length, build.zeros([0], items.dtype))
    rows = _rows(build, items)
    return build.node("SplitToSequence", [rows], [sequence_of(rows.dtype)], keepdims=0)[0]


def _rows(build: OpBuilder, items: TensorList, dims: Operand | None = None) -> Operand:
    if isinstance(items, Stacked):
        return items.rows
    if isinstance(items, Items):
        return _stacked(items)
    sizes = items.item_sizes if _are_known(items.item_sizes) or dims is None else dims.listed()
    if not _are_known(sizes):
        raise Untranslatable("on an empty list whose items have no known shape")
    return build.zeros([items.length, *sizes], items.dtype)


def _item(items: Items, position: Size) -> Operand:
    return items.sequence.build.node("SequenceAt", [items.sequence, position], [_item_type(items)])[0]


def _stacked(items: Items) -> Operand:
    """An empty item that only holds a place becomes zeros, in the shape of one that was written."""
    build = items.sequence.build
    count = _length(build, items)

    def last_written(turn: Operand, found: Operand) -> list[Operand]:
        return [build.where(build.op("Size", _item(items, turn)) > 0, turn, found)]

    def filled_in(turn: Operand) -> list[Operand]:
        flat = build.concat([_item(items, turn).reshaped([-1]), zeros], 0)
        return [flat.sliced((0, 0, zeros.size(0))).reshaped_as(model.dims())]

    model = _item(items, build.repeated(count, [build.constant(0)], last_written)[0])
    zeros = build.zeros([build.op("Size", model)], model.dtype)
    return build.repeated(count, [], filled_in)[0]


def _item_type(items: Items) -> DType:
    return BY_NAME[items.sequence.dtype.name]


def _length(build: OpBuilder, items: TensorList) -> Size:
    if isinstance(items, Items):
        return build.node("SequenceLength", [items.sequence], [INT64])[0].known(())
    return items.length if isinstance(items, Reserved) else items.rows.size(0)


def _changed(op: str, sequence: Operand, *inputs: Any) -> Operand:
    return sequence.build.node(op, [sequence, *inputs], [sequence.dtype])[0]


@lowers("TensorListReserve EmptyTensorList")
def _reserve(build: OpBuilder, node: Node, dims: Operand, length: Operand) -> Reserved:
    count = length.number() if node.op == "TensorListReserve" else 0
    return Reserved(count, node.attrs["element_dtype"], dims.listed())


@lowers("TensorListFromTensor")
def _from_rows(build: OpBuilder, node: Node, rows: Operand, _: Operand) -> Stacked:
    return Stacked(rows)


@lowers("TensorListLength", takes_anything=True)
def _count(build: OpBuilder, node: Node, items: TensorList) -> Operand:
    return build.as_sizes(_length(build, items), INT32)


@lowers("TensorListStack", takes_anything=True)
def _stack(build: OpBuilder, node: Node, items: TensorList, dims: Operand) -> Operand:
    return _with_item_rank(_rows(build, items, dims), dims, 1)


@lowers("TensorListGather", takes_anything=True)
def _gather(build: OpBuilder, node: Node, items: TensorList, indices: Operand, dims: Operand) -> Operand:
    return _stack(build, node, items, dims).take(as_indices(indices.known((None,))))


@lowers("TensorListGetItem", takes_anything=True)
def _read(build: OpBuilder, node: Node, items: TensorList, index: Operand, dims: Operand) -> Operand:
    return _at(build, items, as_indices(index).number(), dims)


def _at(build: OpBuilder, items: TensorList, position: Size, dims: Operand) -> Operand:
    if isinstance(items, Items):
        return _with_item_rank(_item(items, position), dims, 0)
    return _rows(build, items, dims).take(position)


@lowers("TensorListSetItem", takes_anything=True)
def _write(build: OpBuilder, node: Node, items: TensorList, index: Operand, item: Operand) -> Items:
    if isinstance(items, Reserved) and not _are_known(items.item_sizes) and item.shape is not None:
        items = items._replace(item_sizes=item.sizes())
    sequence, position = as_sequence(build, items), as_indices(index).number()
    if node.attrs.get("resize_if_index_out_of_bounds"):
        sequence = _lengthened(sequence, position + 1, item)
    return Items(_changed("SequenceInsert", _changed("SequenceErase", sequence, position), item, position))


def _lengthened(sequence: Operand, length: Size, item: Operand) -> Operand:
    build = sequence.build
    missing, zeros = length - _length(build, Items(sequence)), build.zeros(item.dims(), item.dtype)
    return build.repeated(missing, [sequence], lambda _, held: [_changed("SequenceInsert", held, zeros)])[0]


@lowers("TensorListPushBack", takes_anything=True)
def _append(build: OpBuilder, node: Node, items: TensorList, item: Operand) -> Items:
    return Items(_changed("SequenceInsert", as_sequence(build, items), item))


@lowers("TensorListPopBack", takes_anything=True)
def _pop(build: OpBuilder, node: Node, items: TensorList, dims: Operand) -> list[Any]:
    last = _at(build, items, -1, dims)
    return [Items(_changed("SequenceErase", as_sequence(build, items))), last]


@lowers("TensorListScatter TensorListScatterV2")
def _from_scattered(
    build: OpBuilder, node: Node, rows: Operand, indices: Operand, _: Operand, *count: Operand
) -> Stacked:
    if count and not same(count[0].number(), -1):
        beyond = (count[0] >= 0) & (indices >= count[0])
        indices = checked(indices, beyond, "was given an index beyond the end of the list")
    return _scatter(build, node, Reserved(count[0].number() if count else 0, rows.dtype, None), rows, indices)


@lowers("TensorListScatterIntoExistingList", takes_anything=True)
def _scatter(build: OpBuilder, node: Node, items: TensorList, rows: Operand, indices: Operand) -> Stacked:
    if isinstance(items, Reserved):
        items = items._replace(length=build.maximum(items.length, 0), item_sizes=rows.sizes()[1:])
    old = _rows(build, items).with_rank_of([rows])
    missing = build.maximum(largest(indices, -1) + 1 - old.size(0), 0)
    longer = build.concat([old, build.zeros([missing, *rows.sizes()[1:]], rows.dtype)], 0)
    return Stacked(scattered(longer, indices.known((None,)).unsqueezed([1]), rows))


@lowers("TensorListSplit")
def _split(build: OpBuilder, node: Node, x: Operand, _: Operand, lengths: Operand) -> Items:
    return Items(build.node("SplitToSequence", [x, lengths], [sequence_of(x.dtype)])[0])


@lowers("TensorListConcat TensorListConcatV2", takes_anything=True)
def _concat(build: OpBuilder, node: Node, items: TensorList, *dims: Operand) -> Operand:
    if isinstance(items, Items):
        joined = build.node("ConcatFromSequence", [items.sequence], [_item_type(items)], axis=0)[0]
        return _with_item_rank(joined, dims[0], 0) if dims else joined
    rows = _rows(build, items)
    count, length, *rest = rows.sizes()
    return rows.reshaped([count * length, *rest])

"""Giving a loop its tensor lists back.

TFLite has no lists. Its converter keeps a list as one tensor, from which a step gathers its row, and which it cuts and
joins again to write one. That copies the whole sequence in every step, and hides what the loop is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt._graph.attributes import Function
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, needed
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import counters, limits_of, unchanging
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter
from tfckpt._storage.tensors.dtypes import BY_NAME, INT32

_ROWS, _ROW, _START, _SIZES, _NEXT, _REST, _STEP = (Name() for _ in range(7))
_SPLICED = op("ConcatV2", op("Slice", _ROWS, _START, _SIZES), _ROW, op("Slice", _ROWS, _NEXT, _REST), 0)
#: TFLite's DYNAMIC_UPDATE_SLICE, as its reader writes it.
_MOVED_TO_FIT = op("Pack", op("Minimum", op("Maximum", op("Cast", _START), 0)))
_UPDATED = op(
    "Select", op("Greater", op("Pad", op("Fill", op("Shape", _ROW), 1)), 0), op("Pad", _ROW, _MOVED_TO_FIT), _ROWS
)


class _RowWrite(NamedTuple):
    #: A counter, or None in a list of one item.
    step: Value | None
    item: Value


class _RowUses:
    """Which of a loop's variables are lists."""

    def __init__(self, loop: Node, cond: Graph, body: Graph) -> None:
        self.loop, self.body, self.known = loop, body, Evaluator()
        self.matcher = Matcher(number=self.known.scalar)
        self.steps = {body.arguments[n] for n in counters(loop) if loop.inputs[n].dtype == INT32}
        unseen = [n for n, x in enumerate(cond.arguments) if not x.is_used and loop.inputs[n].shape]
        same = unchanging(loop)
        self.read = [n for n in unseen if n in same and self._is_read_by_rows(body.arguments[n])]
        self.written = {n: write for n in unseen if n not in same and (write := self._write(n))}

    def _is_read_by_rows(self, rows: Value) -> bool:
        def is_read(node: Node) -> bool:
            if node.op != "GatherV2" or node.attrs["batch_dims"]:
                return False
            return node.inputs[1] in self.steps and self.known.integers(node.inputs[2]) == [0]

        return bool(rows.uses) and self.body.results.count(rows) == 1 and all(is_read(use.node) for use in rows.uses)

    def _write(self, number: int) -> _RowWrite | None:
        start, rows, result = self.loop.inputs[number], self.body.arguments[number], self.body.results[number]
        length, *sizes = start.shape or ()
        if self.known.filling(start) != 0 or result.uses or self.body.results.count(result) > 1:
            return None
        if not rows.is_used:
            item = self._item_in(result, sizes)
            return _RowWrite(None, item) if item and length == 1 else None
        found = self._spliced(result) or self._updated(result, length)
        if not found or found[_ROWS] is not rows or not (item := self._item_in(found[_ROW], sizes)):
            return None
        others = [value for value in self.body.results if value is not result]
        return None if rows.node in needed([item, *others, *self.body.effects]) else _RowWrite(found[_STEP], item)

    def _item_in(self, row: Value, sizes: list[int | None]) -> Value | None:
        """What the value is without its first axis, which is a 1."""
        if row.node.op not in ("Reshape", "ExpandDims", "Pack") or row.shape is None or row.shape[:1] != (1,):
            return None
        item = row.node.inputs[0]
        if item.shape != row.shape[1:] or len(item.shape) != len(sizes):
            return None
        is_widened = row.node.op == "ExpandDims" and self.known.integers(row.node.inputs[1]) == [0]
        fits = all(own == size or (own is None and is_widened) for own, size in zip(item.shape, sizes, strict=True))
        return item if fits and (is_widened or None not in sizes) else None

    def _first_of(self, vector: Value, others: int) -> Value | None:
        """The scalar that starts a vector, whose other elements are all this number."""
        node = vector.node
        if node.op not in ("ConcatV2", "Pack"):
            return None
        first, *rest = node.inputs[:-1] if node.op == "ConcatV2" else node.inputs
        first = first.node.inputs[0] if first.node.op in ("Reshape", "ExpandDims") else first
        return first if first.shape == () and all(self._is_all(part, others) for part in rest) else None

    def _is_all(self, value: Value, number: int) -> bool:
        numbers = self.known.integers(value)
        return numbers is not None and set(numbers) <= {number}

    def _spliced(self, result: Value) -> Mapping[Name, Value] | None:
        found = self.matcher.match(_SPLICED, result) if len(result.node.inputs) == 4 else None
        if found is None or not (self._is_all(found[_START], 0) and self._is_all(found[_REST], -1)):
            return None
        step, following = self._first_of(found[_SIZES], -1), self._first_of(found[_NEXT], 0)
        if step not in self.steps or following is None or self.matcher.match(_STEP + 1, following) != {_STEP: step}:
            return None
        return {**found, _STEP: step}

    def _updated(self, result: Value, length: int | None) -> Mapping[Name, Value] | None:
        """A list refuses a position beyond its end, where this op takes the last."""
        found = self.matcher.match(_UPDATED, result)
        step = found and self._first_of(found[_START], 0)
        if not found or step not in self.steps or length is None:
            return None
        number = self.body.arguments.index(step)
        ends = (self.known.scalar(limit) for counter, limit in limits_of(self.loop) if counter == number)
        fits = self.known.scalar(self.loop.inputs[number]) == 0 and any(end and end <= length for end in ends)
        return {**found, _STEP: step} if fits else None


def _any_shape(rows: Value) -> list[int]:
    return [-1] * (len(rows.shape or ()) - 1)


def _over_lists(graph: Graph, uses: _RowUses) -> Graph:
    """The loop's body or its condition."""
    rewriter, is_body = Rewriter(graph), graph is uses.body
    for number, argument in enumerate(graph.arguments):
        own = rewriter.copy(argument.node).outputs[0]
        if number in uses.read or number in uses.written:
            own.dtype, own.shape, own.stated = BY_NAME["variant"], (), ()
    reads = {use.node: number for number in uses.read for use in graph.arguments[number].uses}
    writes = {graph.results[number].node: number for number in uses.written if is_body}
    for node in graph.order:
        build = Builder(rewriter.new, node.scope, node.origin)
        if node in reads:
            items, position, _ = rewriter.inputs(node)
            sizes = _any_shape(uses.loop.inputs[reads[node]])
            rewriter.replace(
                node, [build.op("TensorListGetItem", items, position, sizes, element_dtype=node.outputs[0].dtype)]
            )
        elif node in writes:
            items, (step, item) = rewriter[graph.arguments[writes[node]]], uses.written[writes[node]]
            rewriter.replace(
                node, [build.op("TensorListSetItem", items, rewriter[step] if step else 0, rewriter[item])]
            )
        elif node.op != ARGUMENT:
            rewriter.copy(node)
    return without_unused(rewriter.finish())


def _sizes_of(build: Builder, rows: Value, item: Value) -> list[int | Value]:
    """Where the batch size is free, the converter may still have made rows for a batch of 1. The items decide then."""
    pairs = enumerate(zip(rows.shape or (), (0, *(item.shape or ())), strict=True))
    return [build.size(rows, axis) if size is None else -1 if own is None else size for axis, (size, own) in pairs]


def loop_over_lists(build: Builder, starts: Sequence[Value], cond: Graph, body: Graph) -> tuple[Node, list[Value]]:
    """Add a While. Gives its node, and the last values of its variables."""

    def functions(cond: Graph, body: Graph) -> dict[str, Any]:
        return {"cond": Function(cond.name, cond), "body": Function(body.name, body)}

    uses = _RowUses(Graph().add("loop", "While", starts, functions(cond, body), ()), cond, body)
    inputs, item_sizes = list(starts), dict[int, Value]()
    for number in uses.read:
        inputs[number] = build.op("TensorListFromTensor", starts[number], _any_shape(starts[number]))
    for number in uses.written:
        length, *sizes = _sizes_of(build, starts[number], uses.written[number].item)
        item_sizes[number] = build.vector(sizes)
        inputs[number] = build.op("TensorListReserve", item_sizes[number], length, element_dtype=starts[number].dtype)
    if uses.read or uses.written:
        cond, body = _over_lists(cond, uses), _over_lists(body, uses)
    loop = build.node("While", inputs, **functions(cond, body))
    lasts = [starts[number] if number in uses.read else last for number, last in enumerate(loop.outputs)]
    for number, sizes_of_item in item_sizes.items():
        lasts[number] = build.op("TensorListStack", lasts[number], sizes_of_item, element_dtype=starts[number].dtype)
    return loop, lasts

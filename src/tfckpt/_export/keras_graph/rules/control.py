"""Branches, loops and sequences. A Functional model has none, so both branches run, and a loop is written out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import are_constant, elementwise
from tfckpt._export.keras_graph.sizes import Length
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import Item
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._lazy import np
from tfckpt._translate.primitives.builder import primitives_in
from tfckpt._translate.primitives.table import Untranslatable

#: A loop is written out if that takes no more primitives.
MOST_UNROLLED = 20_000
_UNBOUNDED = "whose number of turns has no fixed limit (if it follows an input's length, set that with `tfckpt resize`)"


def _either(walk: GraphWalk, test: Item, chosen: Any, otherwise: Any) -> Any:
    if chosen is otherwise:
        return chosen
    if isinstance(chosen, tuple) and len(chosen) == len(otherwise):
        return tuple(_either(walk, test, *pair) for pair in zip(chosen, otherwise, strict=True))
    if isinstance(chosen, tuple) or not arrays.have_one_shape(chosen, otherwise):
        raise Untranslatable("that may give different shapes as the model runs")
    return elementwise(walk, "Where", test, chosen, otherwise)


@writes("If")
def _branch(walk: GraphWalk, node: Node, test: Item) -> list[Any]:
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    if are_constant(test):
        return walk.run_body(branches[0 if test else 1], [])
    chosen, otherwise = (walk.run_body(branch, [], may_be_idle=True) for branch in branches)
    return [_either(walk, test, *pair) for pair in zip(chosen, otherwise, strict=True)]


def _at_most(walk: GraphWalk, value: Value) -> float:
    """The largest that a loop's number of turns can be."""
    given, node = walk.item(walk.values[value]), value.node
    if are_constant(given):
        return float(given)
    if node.op in ("Min", "Max", "Cast", "Reshape"):
        limits = [_at_most(walk, each) for each in node.inputs[: 1 if node.op == "Reshape" else None]]
        return min(limits) if node.op == "Min" else max(limits)
    return math.inf


def _both(walk: GraphWalk, a: Item, b: Item) -> Item:
    for known, other in ((a, b), (b, a)):
        if are_constant(known):
            return other if known else known
    return elementwise(walk, "LogicalAnd", a, b)


@writes("Loop")
def _loop(walk: GraphWalk, node: Node, turns: Item | None, goes_on: Item | None, *carried: Any) -> list[Any]:
    """One that may end early takes all the turns that it could. Its results are those of the last turn that counts."""
    body = node.attrs["body"]
    if walk.sources[node].op.startswith("TensorList") and (items := _list_of(walk, body)):
        return [_written_items(walk, items, bool(carried))]
    limit = math.inf if turns is None else _at_most(walk, node.inputs[0])
    if turns is not None and math.isinf(limit):
        raise Untranslatable(_UNBOUNDED)
    size, counts = sum(1 for _ in primitives_in(body)), np.array(True) if goes_on is None else goes_on
    results, rows, counted = list(carried), list[list[Item]](), list[Item]()
    while len(rows) < limit:
        turn = np.array(len(rows))
        counts = counts if turns is None else _both(walk, counts, elementwise(walk, "Less", turn, turns))
        if are_constant(counts) and not counts:
            break
        walk.unrolled += size
        if walk.unrolled > MOST_UNROLLED:
            raise Untranslatable(
                _UNBOUNDED if math.isinf(limit) else f"that would take over {MOST_UNROLLED:,} operations"
            )
        is_sure = are_constant(counts)
        goes_on, *given = walk.run_body(body, [turn, np.array(True), *carried], may_be_idle=not is_sure)
        carried, pairs = tuple(given[: len(carried)]), zip(node.outputs, given, results, strict=False)
        results = [
            new if is_sure or not walk.is_used(value) else _either(walk, counts, new, old) for value, new, old in pairs
        ]
        rows.append(given[len(carried) :])
        counted.append(counts)
        counts = _both(walk, counts, goes_on)
    if not rows and len(node.outputs) > len(carried):
        raise Untranslatable("that never runs")
    return [*results, *(_counted_rows(walk, column, counted) for column in zip(*rows, strict=True))]


def _counted_rows(walk: GraphWalk, rows: Sequence[Item], counted: list[Item]) -> Item:
    whole = arrays.stacked(walk, rows)
    if are_constant(*counted):
        return whole

    def size() -> Length:
        count = arrays.reduced(walk, "Sum", arrays.cast(walk, arrays.stacked(walk, counted), np.int32), [0])
        return rulers.size_of(walk, walk.tensor(count))

    return arrays.taken(
        walk, whole, rulers.positions(walk, walk.once(tuple(map(id, counted)), lambda: (counted, size()))[1])
    )


def _list_of(walk: GraphWalk, body: Graph) -> tuple[Item, ...] | None:
    reads = (node for node in body.nodes.values() if node.op == "SequenceAt")
    return next((walk.values[node.inputs[0]] for node in reads), None)


def _written_items(walk: GraphWalk, items: tuple[Item, ...], finds_one: bool) -> Item:
    """Two loops stack a list. One finds an item that was written, and the other has zeros like it for the rest."""
    written = [place for place, item in enumerate(items) if 0 not in item.shape] or [0]
    if finds_one:
        return np.array(written[-1])
    zeros = walk.op("ZerosLike", items[written[-1]])
    return arrays.stacked(walk, [zeros if item.shape == (0,) else item for item in items])


@writes("SequenceEmpty")
def _empty(walk: GraphWalk, node: Node) -> tuple[Item, ...]:
    return ()


@writes("SplitToSequence")
def _split(walk: GraphWalk, node: Node, x: Item, lengths: Item | None = None) -> tuple[Item, ...]:
    if lengths is not None:
        ends = np.cumsum([0, *walk.fixed(lengths, "length")]).tolist()
        return tuple(arrays.indexed(walk, x, {0: slice(*pair)}) for pair in pairwise(ends))
    if not isinstance(count := x.shape[0], int) or count > MOST_UNROLLED:
        raise Untranslatable("on a list that is long, or whose length is known only as the model runs")
    return tuple(arrays.indexed(walk, x, {0: row}) for row in range(count))


@writes("SequenceLength")
def _length(walk: GraphWalk, node: Node, items: tuple[Item, ...]) -> Item:
    return np.array(len(items))


@writes("SequenceAt")
def _at(walk: GraphWalk, node: Node, items: tuple[Item, ...], position: Item) -> Item:
    item: Item = items[walk.fixed(position, "position")]
    return item


@writes("SequenceErase")
def _erase(walk: GraphWalk, node: Node, items: tuple[Item, ...], position: Item | None = None) -> tuple[Item, ...]:
    place = range(len(items))[-1 if position is None else walk.fixed(position, "position")]
    return items[:place] + items[place + 1 :]


@writes("SequenceInsert")
def _insert(
    walk: GraphWalk, node: Node, items: tuple[Item, ...], item: Item, position: Item | None = None
) -> tuple[Item, ...]:
    place = len(items) if position is None else walk.fixed(position, "position")
    return (*items[:place], item, *items[place:])


@writes("ConcatFromSequence")
def _concat(walk: GraphWalk, node: Node, items: tuple[Item, ...]) -> Item:
    return arrays.joined(walk, items, 0)

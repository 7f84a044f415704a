"""Branches, loops and sequences. A Functional model has none, so both branches run, and a loop is written out."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.arrays import are_constant, elementwise
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import Item
from tfckpt._graph.graph import Graph, Node
from tfckpt._lazy import np
from tfckpt._translate.primitives.builder import primitives_in
from tfckpt._translate.primitives.table import Untranslatable

#: A loop is written out if that takes no more primitives.
MOST_UNROLLED = 20_000
_LOOK_UP = ("Gather", "GatherND", "GatherElements", "ScatterND", "ScatterElements")


def _may_fail(walk: GraphWalk, branch: Graph) -> bool:
    """Whether the test may be there to keep an index in range."""
    looking_up = (node for node in primitives_in(branch) if node.op in _LOOK_UP)
    return any(not are_constant(walk.item(walk.values[node.inputs[1]])) for node in looking_up)


def _either(walk: GraphWalk, test: Item, chosen: Any, otherwise: Any) -> Any:
    if isinstance(chosen, tuple) or isinstance(otherwise, tuple) or chosen.shape != otherwise.shape:
        raise Untranslatable("whose branches may give different shapes")
    return chosen if chosen is otherwise else elementwise(walk, "Where", test, chosen, otherwise)


@writes("If")
def _branch(walk: GraphWalk, node: Node, test: Item) -> list[Any]:
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    if are_constant(test):
        return walk.run_body(branches[0 if test else 1], [])
    chosen, otherwise = (walk.run_body(branch, []) for branch in branches)
    if any(_may_fail(walk, branch) for branch in branches):
        raise Untranslatable("whose branches look up positions, and so cannot both run")
    return [_either(walk, test, *pair) for pair in zip(chosen, otherwise, strict=True)]


@writes("Loop")
def _loop(walk: GraphWalk, node: Node, turns: Item | None, goes_on: Item | None, *carried: Any) -> list[Any]:
    body, unfixed = node.attrs["body"], Untranslatable("whose number of turns is known only as the model runs")
    if turns is not None and not are_constant(turns):
        raise unfixed
    count, size = None if turns is None else walk.fixed(turns, "count"), sum(1 for _ in primitives_in(body))
    rows: list[list[Item]] = []
    goes_on = np.array(True) if goes_on is None else goes_on
    while count is None or len(rows) < count:
        if not are_constant(goes_on):
            raise unfixed
        if not goes_on:
            break
        walk.unrolled += size
        if walk.unrolled > MOST_UNROLLED:
            raise Untranslatable(f"that would take more than {MOST_UNROLLED:,} operations to write out")
        goes_on, *results = walk.run_body(body, [np.array(len(rows)), goes_on, *carried])
        carried = tuple(results[: len(carried)])
        rows.append(results[len(carried) :])
    if not rows and len(node.outputs) > len(carried):
        raise Untranslatable("that never runs")
    return [*carried, *(arrays.stacked(walk, column) for column in zip(*rows, strict=True))]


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

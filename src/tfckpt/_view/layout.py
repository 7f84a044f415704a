"""Rows, and the order within each, for one level of the diagram. The page turns them into pixels, to suit its window.

This is the usual layered drawing: give each item a row, put a bend wherever an edge passes a row, and then sort
the rows so that few edges cross. The skip connections of a U-Net are found here too: long edges that lie one inside
the other, at ever coarser resolutions.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias, TypeVar

from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import grouped_by, reach, sources_first

T = TypeVar("T", bound=Hashable)
Edge: TypeAlias = tuple[int, int]
_Neighbours: TypeAlias = Mapping[int, list[int]]

#: Passes over the rows, downwards and upwards in turn. More passes seldom remove a crossing.
_SWEEPS = 6
#: A picture or a signal has a batch, at least one side, and channels.
_LEAST_RANK = 3


class Layout(NamedTuple):
    #: For each connected part, its rows from top to bottom. Numbers from the count of items up are bends.
    parts: list[list[list[int]]]
    #: Each edge's items, from its source through its bends to its target.
    paths: dict[Edge, list[int]]


def neighbours(edges: Iterable[tuple[T, T]]) -> tuple[Mapping[T, list[T]], Mapping[T, list[T]]]:
    """The sources of each item, and its targets."""
    sources, targets = defaultdict(list), defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
        targets[source].append(target)
    return sources, targets


def groups_of(items: Iterable[T], linked: Callable[[T], Iterable[T]]) -> Iterator[set[T]]:
    """For each item in turn that is in no group yet, the group of those that it leads to and that are in none."""
    placed: set[T] = set()
    for item in items:
        if item not in placed:
            group = reach([item], lambda member: [other for other in linked(member) if other not in placed])
            placed.update(group)
            yield group


def flow_order(count: int, edges: Iterable[Edge]) -> list[int]:
    """Every item after those that feed it, as far as cycles allow; otherwise in the given order."""
    sources, _ = neighbours(sorted(edges, reverse=True))
    return list(sources_first(range(count), sources.__getitem__))


def _ranks(order: list[int], edges: list[Edge]) -> dict[int, int]:
    """A row for each item, such that the edges lead down and are short."""
    sources, targets = neighbours(edges)
    rank: dict[int, int] = {}
    for item in order:
        rank[item] = max((rank[source] + 1 for source in sources[item]), default=0)
    # A side branch, such as the way of the labels to the loss, begins only as high up as it must.
    for item in reversed(order):
        if targets[item] and len(targets[item]) >= len(sources[item]):
            rank[item] = min(rank[target] for target in targets[item]) - 1
    # What that left hanging far below its only source goes back up. So a shortcut's layer lies where it branches off.
    for item in order:
        if sources[item] and len(sources[item]) >= len(targets[item]):
            rank[item] = max(rank[source] for source in sources[item]) + 1
    return rank


def _crossings(rows: list[list[int]], below: _Neighbours) -> int:
    count = 0
    for upper, lower in itertools.pairwise(rows):
        place = {item: number for number, item in enumerate(lower)}
        ends: list[int] = []
        for item in upper:
            for end in sorted(place[target] for target in below[item]):
                count += len(ends) - bisect_right(ends, end)
                insort(ends, end)
    return count


def _swept(rows: list[list[int]], towards: _Neighbours) -> list[list[int]]:
    """Each row sorted by where its items' neighbours lie in the row before. An item with none keeps its place."""
    swept = [rows[0]]
    for row in rows[1:]:
        place = {item: number for number, item in enumerate(swept[-1])}
        middle = {item: sum(place[n] for n in towards[item]) / len(towards[item]) for item in row if towards[item]}
        moved = iter(sorted(middle, key=middle.__getitem__))
        swept.append([next(moved) if item in middle else item for item in row])
    return swept


def _untangled(rows: list[list[int]], above: _Neighbours, below: _Neighbours) -> list[list[int]]:
    if all(len(row) == 1 for row in rows[::2]) or all(len(row) == 1 for row in rows[1::2]):
        return rows  # edges cross only between two rows that both have several items
    best, fewest = rows, _crossings(rows, below)
    for sweep in range(_SWEEPS):
        if not fewest:
            break
        rows = _swept(rows[::-1], below)[::-1] if sweep % 2 else _swept(rows, above)
        if (count := _crossings(rows, below)) < fewest:
            best, fewest = rows, count
    return best


@lru_cache(maxsize=256)
def lay_out(count: int, edges: tuple[Edge, ...]) -> Layout:
    """Do not change the result: a model's blocks are mostly alike, and share one."""
    order = flow_order(count, edges)
    place = {item: position for position, item in enumerate(order)}
    # An edge that closes a cycle is laid out as if it led the other way.
    downward = sorted({(a, b) if place[a] < place[b] else (b, a) for a, b in edges})
    rank, spare, paths = _ranks(order, downward), itertools.count(count), {}
    for source, target in downward:
        bends = {next(spare): row for row in range(rank[source] + 1, rank[target])}
        paths[source, target] = [source, *bends, target]
        rank.update(bends)
    above, below = neighbours(link for path in paths.values() for link in itertools.pairwise(path))
    parts = []
    for part in groups_of(order, lambda item: [*above[item], *below[item]]):
        rows = grouped_by(sorted(part), rank.__getitem__)
        parts.append(_untangled([rows[number] for number in sorted(rows)], above, below))
    parts.sort(key=lambda rows: (-len(rows), min(rows[0])))
    return Layout(parts, {(a, b): paths[a, b] if place[a] < place[b] else paths[b, a][::-1] for a, b in edges})


def _lies_within(inner: PartialShape, outer: PartialShape) -> bool:
    """On the way down, a picture gets smaller. Where its size is unknown, it at least gets more channels."""
    if inner == outer or len(inner) != len(outer):
        return inner == outer
    sides = [(own, other) for own, other in zip(inner[1:-1], outer[1:-1], strict=True) if own and other]
    return all(own <= other for own, other in sides) if sides else (inner[-1] or 0) > (outer[-1] or 0) > 0


def nested_skips(rows: list[list[int]], shapes: Mapping[Edge, PartialShape | None]) -> list[Edge]:
    """The skips of the U that these rows form, the outermost first. Empty if they form none."""
    rank = {item: depth for depth, row in enumerate(rows) for item in row}
    spans = {(a, b): (rank[a], rank[b]) for a, b in shapes if a in rank and b in rank and rank[b] - rank[a] > 1}
    carried = {edge: shape for edge in spans if (shape := shapes[edge]) and len(shape) >= _LEAST_RANK}
    series: dict[Edge, list[Edge]] = {}
    for edge in sorted(carried, key=lambda edge: spans[edge][1] - spans[edge][0]):
        start, end = spans[edge]
        inside = [other for other in series if start < spans[other][0] and spans[other][1] < end]
        deeper = [series[other] for other in reversed(inside) if _lies_within(carried[other], carried[edge])]
        series[edge] = [edge, *max(deeper, key=len, default=[])]
    best = max(reversed(series.values()), key=len, default=[])
    # Skips that all carry one shape are residual connections, and no way down and up again.
    if len({carried[edge][1:-1] if any(carried[edge][1:-1]) else carried[edge] for edge in best}) < 2:
        return []
    return best if spans[best[0]][1] - spans[best[0]][0] >= len(rows) / 3 else []

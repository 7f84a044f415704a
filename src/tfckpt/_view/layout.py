"""Ranks and order for one level of the diagram. The page turns them into pixels, to suit its window."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from fast_sugiyama import from_edges

Edge: TypeAlias = tuple[int, int]

_FEW_EDGES = 80  # the search for fewer crossings is quadratic


class Layout(NamedTuple):
    #: For each connected part, its rows from top to bottom. Numbers from the count of items up are bends.
    parts: list[list[list[int]]]
    #: Each edge's items, from its source through its bends to its target.
    paths: dict[Edge, list[int]]


def flow_order(count: int, edges: Iterable[Edge]) -> list[int]:
    """Every item after those that feed it, as far as loops allow; otherwise in the given order."""
    sources: list[list[int]] = [[] for _ in range(count)]
    for source, target in sorted(edges):
        sources[target].append(source)
    order: list[int] = []
    seen = [False] * count
    # From the last item back, so that a loop is cut at the edge that leads to an earlier one.
    for start in _ends_last(count, sources):
        stack = [] if seen[start] else [(start, iter(sources[start]))]
        seen[start] = True
        while stack:
            pending = stack[-1][1]
            following = next((other for other in pending if not seen[other]), None)
            if following is None:
                order.append(stack.pop()[0])
            else:
                seen[following] = True
                stack.append((following, iter(sources[following])))
    return order


def _ends_last(count: int, sources: list[list[int]]) -> list[int]:
    feeding = {source for target, found in enumerate(sources) for source in found if source < target}
    return [*(item for item in range(count) if item not in feeding), *sorted(feeding, reverse=True)]


def _connected(edges: list[Edge]) -> list[list[Edge]]:
    touching: dict[int, list[int]] = defaultdict(list)
    for a, b in edges:
        touching[a].append(b)
        touching[b].append(a)
    part_of: dict[int, int] = {}
    for first in touching:
        queue = [first]
        for item in queue:
            if item not in part_of:
                part_of[item] = first
                queue += touching[item]
    parts = defaultdict(list)
    for edge in edges:
        parts[part_of[edge[0]]].append(edge)
    return list(parts.values())


def _part(edges: list[Edge], spare: Iterator[int]) -> tuple[list[list[int]], list[Edge]]:
    """The rows of one connected part, and its edges cut at their bends, which take their numbers from `spare`."""
    linked = sorted({item for edge in edges for item in edge})
    dense = {item: number for number, item in enumerate(linked)}
    pairs = [(dense[a], dense[b]) for a, b in edges]
    # One part at a time: given several, fast-sugiyama 0.5 gives bends the numbers of other parts' nodes.
    ((positions, _, _, links),) = from_edges(
        pairs, dummy_vertices=True, transpose=len(pairs) < _FEW_EDGES, check_layout=False
    )
    items = {node: linked[int(node)] if int(node) < len(linked) else next(spare) for node, _ in positions}
    rows = defaultdict(list)
    for node, (_, y) in sorted(positions, key=lambda position: position[1][0]):
        rows[y].append(items[node])
    # A mirror image is as good, so take the one with the earlier items on the left.
    real = ([item for item in row if item in dense] for row in rows.values())
    step = -1 if sum(row[-1] - row[0] for row in real if row) < 0 else 1
    return [rows[y][::step] for y in sorted(rows, reverse=True)], [(items[a], items[b]) for a, b in links or ()]


def lay_out(count: int, edges: list[Edge]) -> Layout:
    place = {item: position for position, item in enumerate(flow_order(count, edges))}
    # The library is given no loops, so that each chain of bends can be followed downwards.
    downward = sorted({(a, b) if place[a] < place[b] else (b, a) for a, b in edges})
    spare = itertools.count(count)
    laid = [_part(part, spare) for part in _connected(downward)]
    paths = _chains([link for _, links in laid for link in links], count)
    parts = sorted((rows for rows, _ in laid), key=lambda rows: (-len(rows), min(rows[0])))
    linked = {item for edge in edges for item in edge}
    parts += [[[item]] for item in range(count) if item not in linked]
    return Layout(parts, {(a, b): paths[a, b] if place[a] < place[b] else paths[b, a][::-1] for a, b in edges})


def _chains(links: list[Edge], count: int) -> dict[Edge, list[int]]:
    onward = {source: target for source, target in links if source >= count}
    chains = {}
    for source, target in links:
        if source < count:
            chain = [source, target]
            while chain[-1] >= count:
                chain.append(onward[chain[-1]])
            chains[source, chain[-1]] = chain
    return chains

"""Groups that the graph does not name, which keep a crowded level readable."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from typing import TypeAlias

from tfckpt._view.cards import Card
from tfckpt._view.layout import Edge, flow_order
from tfckpt._view.ops import Op

#: One end of a link may lie outside the level.
Links: TypeAlias = list[tuple[Card, Card]]

_SHORTEST_RUN, _FEWEST_TWINS, _MOST_LAYERS = 4, 7, 48


def _marks(card: Card, ops: list[Op]) -> set[str]:
    return {ops[leaf.op].mark for leaf in card.leaves() if leaf.op is not None} - {""}


def _is_landmark(card: Card, ops: list[Op]) -> bool:
    return any(leaf.tensors or ops[leaf.op or 0].hidden for leaf in card.leaves()) or bool(_marks(card, ops) - {"loss"})


def _runs(order: list[int], edges: list[Edge], landmarks: set[int]) -> list[list[int]]:
    """Join linked items that lie behind equally many landmarks: no path can leave such a run and return."""
    sources, targets = defaultdict(list), defaultdict(list)
    for source, target in edges:
        sources[target].append(source)
        targets[source].append(target)
    depth: dict[int, int] = {}
    for item in order:
        depth[item] = max((depth.get(s, 0) + (s in landmarks) for s in sources[item]), default=0)
    for item in reversed(order):  # what no landmark feeds belongs with what it feeds
        if not depth[item] and item not in landmarks:
            depth[item] = min((depth[target] for target in targets[item]), default=0)
    run_of: dict[int, int] = {}
    runs = defaultdict(list)
    for first in order:
        queue = [first]
        for item in queue:
            if item not in run_of:
                run_of[item] = first
                linked = () if item in landmarks else (*sources[item], *targets[item])
                queue += (other for other in linked if other not in landmarks and depth[other] == depth[item])
        runs[run_of[first]].append(first)
    return list(runs.values())


def runs_grouped(cards: list[Card], links: Links, ops: list[Op]) -> list[Card]:
    """The cards, with each long run of arithmetic between two layers as one, named after its result."""
    landmarks = {number for number, card in enumerate(cards) if _is_landmark(card, ops)}
    if not landmarks:
        return cards
    index = {card: number for number, card in enumerate(cards)}
    edges = [(index[a], index[b]) for a, b in links if a in index and b in index]
    placed: dict[int, Card] = {}
    for numbers in _runs(flow_order(len(cards), edges), edges, landmarks):
        run = [cards[number] for number in numbers]
        loose = sum(not card.children for card in run)
        if loose >= _SHORTEST_RUN and loose > len(run) / 2:
            result = next((card for card in run if _marks(card, ops)), run[-1])
            placed[numbers[-1]] = Card(result.label, children=run)
        else:
            placed.update(zip(numbers, run, strict=True))
    return [placed[number] for number in sorted(placed)]


def blocks_grouped(cards: list[Card], links: Links, ops: list[Op]) -> list[Card]:
    """A long list of layers, with neighbours named `block_1_expand`, `block_1_project`... as one.

    Keras has no scopes for blocks, so its models say it in their layers' names.
    """
    for words in (3, 2, 1) if len(cards) > _MOST_LAYERS else ():
        stems = [None if _marks(card, ops) else "_".join(card.label.split("_")[:words]) for card in cards]
        grouped = []
        for stem, pairs in groupby(zip(stems, cards, strict=True), key=itemgetter(0)):
            run = [card for _, card in pairs]
            # `dense_1`, `dense_2` are one kind of layer, not one block.
            block = stem and len(run) > 1 and re.search(r"\d", stem)
            grouped += [Card(stem, children=run)] if stem and block else run
        if 1 < len(grouped) <= _MOST_LAYERS:
            return grouped
    return cards


def twins_grouped(cards: list[Card], links: Links, ops: list[Op]) -> list[Card]:
    """The cards, with each wide row that has the same sources and the same targets as one."""
    sources, targets = defaultdict(set), defaultdict(set)
    for source, target in links:
        sources[target].add(source)
        targets[source].add(target)
    rows = defaultdict(list)
    for card in cards:
        rows[frozenset(sources[card]), frozenset(targets[card])].append(card)
    replaced: dict[Card, Card] = {}
    for ends, row in rows.items():
        plain = not any(card.children or card.tensors for card in row)
        if (any(ends) or plain) and _FEWEST_TWINS <= len(row) < len(cards):
            inputs = all(card.op is not None and ops[card.op].mark == "input" for card in row)
            label = f"{len(row):,} inputs" if inputs else f"{row[0].label} and {len(row) - 1:,} more"
            replaced.update(dict.fromkeys(row, Card(label, children=row)))
    return list(dict.fromkeys(replaced.get(card, card) for card in cards))

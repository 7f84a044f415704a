"""The cards of one level with their links, and keeping cycles out of a diagram whose graph has none.

If data leaves a scope and later comes back to it, one card for the scope would have arrows both ways. Such a scope is
cut into parts, and cards are not merged where that would make a cycle.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tfckpt._graph.walks import sources_first
from tfckpt._view.cards import Card
from tfckpt._view.layout import flow_order, groups_of, neighbours
from tfckpt._view.ops import DrawnOp

T = TypeVar("T", bound=Hashable)


def cycles_among(items: Sequence[T], links: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The groups of two or more items that can all reach one another, each in the given order."""
    sources, targets = neighbours(links)
    place = {item: number for number, item in enumerate(items)}
    last_first = reversed(list(sources_first(items, sources.__getitem__)))
    groups = groups_of(last_first, targets.__getitem__)
    return [sorted(group, key=place.__getitem__) for group in groups if len(group) > 1]


def _turns(cards: list[Card], sources: Mapping[DrawnOp, list[DrawnOp]]) -> list[tuple[Card, set[DrawnOp]]]:
    """An order in which the ops could run, keeping to one card for as long as it has an op that is ready."""
    card_of = {op: card for card in cards for op in card.ops}
    edges = [(source, op) for op in card_of for source in sources[op] if source in card_of]
    targets, waiting = neighbours(edges)[1], Counter(op for _, op in edges)
    from_others = Counter(card_of[op] for source, op in edges if card_of[source] is not card_of[op])
    ready: dict[Card, list[DrawnOp]] = defaultdict(list)
    for op in card_of:
        if not waiting[op]:
            ready[card_of[op]].append(op)
    turns = []
    while ready:
        # A card that can be finished goes first, so that it is not cut.
        card = min(ready, key=lambda card: (from_others[card] > 0, min(op.number for op in ready[card])))
        for op in ready[card]:  # the list grows meanwhile
            for target in targets[op]:
                waiting[target] -= 1
                from_others[card_of[target]] -= card_of[target] is not card
                if not waiting[target]:
                    ready[card_of[target]].append(target)
        turns.append((card, set(ready.pop(card))))
    return turns


def _parts(card: Card, turn_of: Mapping[DrawnOp, int]) -> dict[int, Card]:
    """The card's part in each turn."""
    if card.op:
        return {turn_of[card.op]: card}
    children = defaultdict(list)
    for child in card.children:
        for turn, part in _parts(child, turn_of).items():
            children[turn].append(part)
    if len(children) == 1:
        return dict.fromkeys(children, card)
    parts = {}
    for number, turn in enumerate(sorted(children), 1):
        if len(children[turn]) == 1:
            (only,) = children[turn]
            only.label = f"{card.label}/{only.label}"
            parts[turn] = only
        else:
            parts[turn] = replace(card, label=f"{card.label} ({number} of {len(children)})", children=children[turn])
    return parts


def without_cycles(
    cards: list[Card], links: Iterable[tuple[Card, Card]], sources: Mapping[DrawnOp, list[DrawnOp]]
) -> list[Card]:
    """The cards, with parts in place of those that lie on a cycle. `sources` is the graph of ops, which has none."""
    if not any(card.children for card in cards):
        return cards
    replaced: dict[Card, list[Card]] = {}
    for cycle in cycles_among(cards, links):
        turn_of = {op: turn for turn, (_, ops) in enumerate(_turns(cycle, sources)) for op in ops}
        if all(op in turn_of for card in cycle for op in card.ops):  # a damaged graph may have a cycle of its own
            replaced.update({card: list(_parts(card, turn_of).values()) for card in cycle})
    return [part for card in cards for part in replaced.get(card, [card])]


class Level:
    """The cards that lie side by side, and which feeds which. A loop's way back is not among the links."""

    def __init__(self, cards: list[Card], links: Iterable[tuple[Card, Card]]) -> None:
        self.cards, self.links = cards, list(links)
        self.sources, self.targets = neighbours(self.links)

    def numbered(self) -> list[tuple[int, int]]:
        index = {card: number for number, card in enumerate(self.cards)}
        return [(index[a], index[b]) for a, b in self.links]

    def in_flow_order(self) -> list[Card]:
        return [self.cards[number] for number in flow_order(len(self.cards), self.numbered())]

    def joined(self, groups: list[Card]) -> Level:
        group_of = {card: group for group in groups for card in group.children}
        links = dict.fromkeys((group_of.get(a, a), group_of.get(b, b)) for a, b in self.links)
        cards = dict.fromkeys(group_of.get(card, card) for card in self.cards)
        return Level(list(cards), (link for link in links if link[0] is not link[1]))

    def merge(self, groups: list[Card]) -> Level:
        """The level with these groups in place of their cards, but for groups that would lie on a cycle."""
        groups = [group for group in groups if 1 < len(group.children) < len(self.cards)]
        while groups:
            level = self.joined(groups)
            looping = {card for cycle in cycles_among(level.cards, level.links) for card in cycle}
            if looping.isdisjoint(groups):
                return level
            groups = [group for group in groups if group not in looping]
        return self

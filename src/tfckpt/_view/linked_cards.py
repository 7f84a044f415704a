"""The cards of one level with their links, and merging some of them without making a cycle."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt._view.cards import Card
from tfckpt._view.cycles import cycles_among
from tfckpt._view.layout import flow_order, neighbours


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

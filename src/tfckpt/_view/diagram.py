"""From ops to the levels that the page draws: each has cards, the edges between them, and a layout."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

from tfckpt import _names
from tfckpt._checkpoint import Contents
from tfckpt._view.cards import Card, by_scope, in_pages, open_all, open_wrappers
from tfckpt._view.folding import Folded, Wire
from tfckpt._view.groups import blocks_grouped, runs_grouped, twins_grouped
from tfckpt._view.layout import Edge, lay_out
from tfckpt._view.ops import Op
from tfckpt._view.tensors import short_name

_MOST_PORTS = 6
_CROWDED = 10
_MOST_EDGES = 300
#: A scalar that goes to this many cards, or is gathered from them, is a setting or a penalty.
_BROADCAST = 4
DATA, CONTROL, ASIDE = range(3)


#: The weightiest wire from one card to another.
_Links: TypeAlias = dict[tuple[Card, Card], Wire]


def _flatten(root: Card, levels: Mapping[Card, dict[str, Any]]) -> list[dict[str, Any]]:
    """The cards as model.js reads them; the root is number 0."""
    order = [root]
    for card in order:
        order.extend(card.children)
    numbers = {card: number for number, card in enumerate(order)}
    entries = []
    for card in order:
        entry = {"label": card.label, "scope": card.scope, "tensors": card.tensors, **levels.get(card, {})}
        entry["children"] = [numbers[child] for child in card.children]
        entry["ports"] = [[numbers[other], incoming] for other, incoming in entry.get("ports", ())]
        entries.append(
            {key: value for key, value in entry.items() if value} | ({} if card.op is None else {"op": card.op})
        )
    return entries


def names_diagram(contents: Contents) -> list[dict[str, Any]]:
    """Without a graph: the model's tensors by name or object path, with no edges."""
    bindings = {key: contents.binding(key) for key in contents.data}
    keys = [key for key, binding in bindings.items() if binding.role == "weight"] or list(bindings)
    own = [bindings[key].variable or "" for key in keys]
    # `dense/kernel` says more than `layer_with_weights-0/kernel`, but only if it says which layer.
    telling = len(set(own)) == len(own) and sum("/" in name for name in own) > len(own) / 2 and all(own)
    names = dict(zip(keys, own if telling else map(short_name, keys), strict=True))
    numbers = {key: number for number, key in enumerate(contents.data)}
    root = by_scope((names[key], Card("", tensors=(numbers[key],))) for key in sorted(keys, key=_names.natural))
    open_wrappers(root, qualify=False)
    open_all(root)
    pending = [root]
    for card in pending:
        card.children = in_pages(card.children)
        pending.extend(child for child in card.children if child.children)
    return _flatten(root, {})


def graph_diagram(ops: list[Op], folded: Folded) -> list[dict[str, Any]]:
    by_purpose = defaultdict(list)
    for op, tensors in folded.tensors.items():
        by_purpose[ops[op].hidden].append((ops[op].name, Card("", op=op, tensors=tensors)))
    root = by_scope(by_purpose.pop("", ()))
    _lift_inputs(root, ops)
    open_wrappers(root, qualify=True)
    # Training ops are strewn through the model's scopes. Kept apart, they leave the model as it was.
    for purpose, named in sorted(by_purpose.items()):
        group = by_scope(named)
        open_wrappers(group, qualify=False)
        root.children.append(Card(purpose, children=group.children))
    builder = _Builder(ops, folded.wires)
    builder.build(root)
    return _flatten(root, builder.levels)


def _lift_inputs(root: Card, ops: list[Op]) -> None:
    """Inputs belong on the first screen, however deep their scope."""

    def is_input(card: Card) -> bool:
        return card.op is not None and ops[card.op].mark == "input"

    def prune(card: Card) -> bool:
        if not card.children:
            return not is_input(card)
        card.children = [child for child in card.children if prune(child)]
        return bool(card.children)

    inputs = [leaf for leaf in root.leaves() if is_input(leaf)]
    if len(inputs) <= _MOST_PORTS:
        root.children = [*inputs, *filter(prune, root.children)]
        for card in inputs:
            card.label = ops[card.op or 0].name


class _Builder:
    def __init__(self, ops: list[Op], wires: list[Wire]) -> None:
        self.ops = ops
        self.levels: dict[Card, dict[str, Any]] = {}
        self.touching: dict[int, list[Wire]] = defaultdict(list)
        for wire in wires:
            self.touching[wire.source].append(wire)
            self.touching[wire.target].append(wire)
        #: The card that stands for each op, seen from the level being built.
        self.seen_as: dict[int, Card] = {}

    def _claim(self, card: Card) -> list[int]:
        inside = [leaf.op for leaf in card.leaves() if leaf.op is not None]
        self.seen_as.update(dict.fromkeys(inside, card))
        return inside

    def _links(self, cards: list[Card]) -> _Links:
        links: _Links = {}
        for op in [op for card in cards for op in self._claim(card)]:
            for wire in self.touching[op]:
                ends = self.seen_as[wire.source], self.seen_as[wire.target]
                if ends[0] is not ends[1] and (ends not in links or wire.weight > links[ends].weight):
                    links[ends] = wire
        return links

    def _regroup(self, card: Card, children: list[Card], links: _Links) -> _Links:
        if children == card.children:
            return links
        card.children = children
        return self._links(children)

    def build(self, card: Card) -> None:
        links = self._links(card.children)
        if len(card.children) > _CROWDED:
            for grouping in (blocks_grouped, runs_grouped, twins_grouped):
                links = self._regroup(card, grouping(card.children, list(links), self.ops), links)
            links = self._regroup(card, in_pages(card.children), links)
        self.levels[card] = _level(card.children, links)
        for child in card.children:
            if child.children:
                self.build(child)
                self._claim(child)


def _set_aside(edges: Mapping[Edge, Wire], cards: int) -> set[Edge]:
    """The edges that would tie the diagram in a knot. The page draws them only for a selected card."""
    if cards > _MOST_PORTS and all(max(edge) >= cards for edge in edges):
        return set(edges)  # cards that only lie side by side read better as a grid than as one long row
    fans = Counter(end for (a, b), wire in edges.items() if wire.minor for end in (a, ~b))
    aside = {(a, b) for (a, b), wire in edges.items() if wire.minor and max(fans[a], fans[~b]) >= _BROADCAST}
    aside |= {edge for edge, wire in edges.items() if wire.across and max(edge) < cards}
    nearest_first = sorted(edges.keys() - aside, key=lambda edge: (abs(edge[0] - edge[1]), edge))
    return aside.union(nearest_first[_MOST_EDGES:])


def _level(cards: list[Card], links: _Links) -> dict[str, Any]:
    """Items are numbered: first the cards, then ports that stand for cards outside, then bends."""
    index = {card: number for number, card in enumerate(cards)}
    ports: dict[tuple[Card, bool], int] = {}
    room = Counter[bool]()
    edges: dict[Edge, Wire] = {}
    for (a, b), link in sorted(links.items(), key=lambda pair: pair[1].minor):
        for outside, incoming in ((a, True), (b, False)):
            if outside not in index and (outside, incoming) not in ports and room[incoming] < _MOST_PORTS:
                ports[outside, incoming] = len(cards) + len(ports)
                room[incoming] += 1
        source, target = index.get(a, ports.get((a, True))), index.get(b, ports.get((b, False)))
        if source is not None and target is not None:
            edges[source, target] = link
    aside = _set_aside(edges, len(cards))
    parts, paths = lay_out(len(cards) + len(ports), [edge for edge in edges if edge not in aside])
    drawn = [
        [paths.get(edge, edge), link.shape, ASIDE if edge in aside else CONTROL if link.control else DATA]
        for edge, link in edges.items()
    ]
    return {"ports": list(ports), "parts": parts, "edges": drawn}

"""From ops to the levels that the page draws: each has cards, the edges between them, and a layout."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._checkpoint import Contents
from tfckpt._view.cards import Card, by_scope, in_pages, open_wrappers
from tfckpt._view.folding import Folded, Wire
from tfckpt._view.layout import Edge, flow_order, lay_out
from tfckpt._view.network import Op
from tfckpt._view.tensors import short_name

_MOST_PORTS = 6
_CROWDED, _LOOSE_RUN = 10, 4
#: A scalar that goes to, or is gathered from, this many cards would tie the whole diagram in a knot.
_BROADCAST = 4
DATA, CONTROL, ASIDE = range(3)


class _Link(NamedTuple):
    """The first wire between two cards, and whether all the wires between them carry scalars."""

    wire: Wire
    minor: bool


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
    open_wrappers(root)
    pending = [root]
    for card in pending:
        card.children = in_pages(card.children)
        pending.extend(child for child in card.children if child.children)
    return _flatten(root, {})


def graph_diagram(ops: list[Op], folded: Folded) -> list[dict[str, Any]]:
    root = by_scope((ops[op].name, Card("", op=op, tensors=tensors)) for op, tensors in folded.tensors.items())
    _lift_endpoints(root, ops)
    open_wrappers(root)
    builder = _Builder(ops, folded.wires)
    builder.build(root)
    return _flatten(root, builder.levels)


def _lift_endpoints(root: Card, ops: list[Op]) -> None:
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

    def _links(self, cards: list[Card]) -> dict[tuple[Card, Card], _Link]:
        links: dict[tuple[Card, Card], _Link] = {}
        for op in [op for card in cards for op in self._claim(card)]:
            for wire in self.touching[op]:
                ends = self.seen_as[wire.source], self.seen_as[wire.target]
                if ends[0] is not ends[1]:
                    old = links.get(ends)
                    best = max(old.wire, wire, key=Wire.importance) if old else wire
                    links[ends] = _Link(best, wire.minor and (old is None or old.minor))
        return links

    def build(self, card: Card) -> None:
        links = self._links(card.children)
        if len(card.children) > _CROWDED:
            card.children = in_pages(self._gathered(card.children, links))
            links = self._links(card.children)
        self.levels[card] = _level(card.children, links)
        for child in card.children:
            if child.children:
                self.build(child)
                self._claim(child)

    def _is_landmark(self, card: Card) -> bool:
        return any(leaf.tensors or self.ops[leaf.op or 0].mark in ("input", "output") for leaf in card.leaves())

    def _gathered(self, cards: list[Card], links: Mapping[tuple[Card, Card], _Link]) -> list[Card]:
        """The cards in flow order, with each long run of arithmetic between two layers as one group."""
        index = {card: number for number, card in enumerate(cards)}
        edges = [(index[a], index[b]) for a, b in links if a in index and b in index]
        order = flow_order(len(cards), edges)
        landmarks = {number for number, card in enumerate(cards) if self._is_landmark(card)}
        run_of = _runs(order, edges, landmarks)
        members: dict[int, list[Card]] = defaultdict(list)
        for number in order:
            members[run_of[number]].append(cards[number])
        gathered = []
        for run in members.values():
            loose = sum(not card.children for card in run)
            if landmarks and loose >= _LOOSE_RUN and loose > len(run) / 2:
                last = next((c for c in run if any(self.ops[x.op or 0].mark for x in c.leaves())), run[-1])
                gathered.append(Card(f"… {last.label}", children=run))
            else:
                gathered += run
        return sorted(gathered, key=lambda card: index[card if card in index else card.children[-1]])


def _runs(order: list[int], edges: list[Edge], landmarks: set[int]) -> dict[int, int]:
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
    for first in order:
        queue = [] if first in run_of else [first]
        for item in queue:
            run_of[item] = first
            for other in () if item in landmarks else (*sources[item], *targets[item]):
                if other not in run_of and other not in landmarks and depth[other] == depth[item]:
                    run_of[other] = first
                    queue.append(other)
    return run_of


def _level(cards: list[Card], links: Mapping[tuple[Card, Card], _Link]) -> dict[str, Any]:
    """Items are numbered: first the cards, then ports that stand for cards outside, then bends."""
    index = {card: number for number, card in enumerate(cards)}
    ports: dict[tuple[Card, bool], int] = {}
    room = Counter[bool]()
    edges: dict[Edge, _Link] = {}
    for (a, b), link in sorted(links.items(), key=lambda pair: pair[1].minor):
        for outside, incoming in ((a, True), (b, False)):
            if outside not in index and (outside, incoming) not in ports and room[incoming] < _MOST_PORTS:
                ports[outside, incoming] = len(cards) + len(ports)
                room[incoming] += 1
        source, target = index.get(a, ports.get((a, True))), index.get(b, ports.get((b, False)))
        if source is not None and target is not None:
            edges[source, target] = link
    fans = Counter(end for (a, b), link in edges.items() if link.minor for end in (a, ~b))
    aside = {(a, b) for (a, b), link in edges.items() if link.minor and max(fans[a], fans[~b]) >= _BROADCAST}
    parts, paths = lay_out(len(cards) + len(ports), [edge for edge in edges if edge not in aside])
    drawn = [
        [paths.get(edge, edge), link.wire.shape, ASIDE if edge in aside else CONTROL if link.wire.control else DATA]
        for edge, link in edges.items()
    ]
    return {"ports": list(ports), "parts": parts, "edges": drawn}

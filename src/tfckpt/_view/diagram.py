"""From ops to the tree of cards, with the edges and the layout of each level.

Without a graph, the cards are tiles: the model's weights, in the best order that the file gives.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import listed_weights
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._view import grouping
from tfckpt._view.captions import caption
from tfckpt._view.cards import MOST_CARDS, Card, by_scope, in_pages, open_all, open_wrappers
from tfckpt._view.cycles import Level, without_cycles
from tfckpt._view.folding import Folded, Wire
from tfckpt._view.levels import MOST_PORTS, Links, level_entry
from tfckpt._view.network import Drawn
from tfckpt._view.ops import DrawnOp
from tfckpt._view.redaction import Redactor
from tfckpt._view.tensors import short_name
from tfckpt.errors import Error

_CROWDED = 10
#: These Keras classes hold other layers, and may be opened to fill the first screen.
_MODEL_CLASSES = ("Sequential", "Functional", "Model")

_NO_GRAPH = "There is no graph to draw, so the connections between the layers are unknown."
_BY_OBJECT = "The layers are in the order in which the model's code made them."
_BY_FILE = "The layers are in the order in which the file lists them."
_BY_NAME = "Their order is unknown too. They are grouped by scope and sorted by name."


def card_rows(root: Card, details: Mapping[Card, dict[str, Any]] = {}) -> list[dict[str, Any]]:
    """The cards as model.js reads them; the root is number 0."""
    order = [root]
    for card in order:
        order.extend(card.children)
    numbers = {card: number for number, card in enumerate(order)}
    rows = []
    for card in order:
        row = {"label": card.label, "scope": card.scope, "tensors": card.tensors, **details.get(card, {})}
        row["children"] = [numbers[child] for child in card.children]
        row["ports"] = [[[numbers[other] for other in others], incoming] for others, incoming in row.get("ports", ())]
        rows.append({key: value for key, value in row.items() if value} | ({"op": card.op.number} if card.op else {}))
    return rows


def _tree(drawn: Drawn, folded: Folded, loops: set[str]) -> Card:
    leaves = [
        Card(op.name, op=op, tensors=own, own_layers=folded.layers.get(op, ())) for op, own in folded.tensors.items()
    ]
    # Inputs belong on the first screen, however deep their scope. A signature's outputs lie in no scope.
    inputs = [leaf for leaf in leaves if leaf.marks == {"input"}]
    inputs = inputs if len(inputs) <= MOST_PORTS else []
    outputs = [leaf for leaf in leaves if leaf.ops[0].op == "Output"]
    by_purpose, apart = defaultdict(list), {*inputs, *outputs}
    for leaf in leaves:
        if leaf not in apart:
            by_purpose[leaf.ops[0].hidden].append((leaf.label, leaf))
    kept = loops | {scope for scope, kind in drawn.network.layer_classes.items() if kind not in _MODEL_CLASSES}
    root = by_scope(by_purpose.pop("", ()), kept)
    open_wrappers(root, qualify=True, kept=kept)
    root.children = [*inputs, *root.children, *outputs]
    # Training ops are strewn through the model's scopes. Kept apart, they leave the model as it was.
    for purpose, named in sorted(by_purpose.items()):
        group = by_scope(named)
        open_wrappers(group, qualify=False)
        root.children.append(Card(purpose, children=group.children))
    return root


class _DiagramBuilder:
    def __init__(self, drawn: Drawn, wires: list[Wire], loops: set[str]) -> None:
        self.drawn, self.loops = drawn, loops
        self.details: dict[Card, dict[str, Any]] = {}
        self.arriving: dict[DrawnOp, list[Wire]] = defaultdict(list)
        self.leaving: dict[DrawnOp, list[Wire]] = defaultdict(list)
        self.sources: dict[DrawnOp, list[DrawnOp]] = defaultdict(list)
        for wire in wires:
            self.arriving[wire.target].append(wire)
            self.leaving[wire.source].append(wire)
            if wire.kind != "again" and not wire.across:
                self.sources[wire.target].append(wire.source)
        #: The card that stands for each op, seen from the level being built.
        self.seen_as: dict[DrawnOp, Card] = {}

    def _claim(self, card: Card) -> None:
        self.seen_as.update(dict.fromkeys(card.ops, card))

    def _level(self, cards: list[Card]) -> Level:
        card_of = {op: card for card in cards for op in card.ops}
        ends = ((card_of.get(source), card) for op, card in card_of.items() for source in self.sources[op])
        return Level(cards, {(source, card): None for source, card in ends if source and source is not card})

    def _links(self, cards: list[Card]) -> Links:
        for card in cards:
            self._claim(card)
        links, inside, seen_as = defaultdict(list), set(cards), self.seen_as
        for card in cards:
            for op in card.ops:
                for wire in self.arriving[op]:
                    if seen_as[wire.source] is not card:
                        links[seen_as[wire.source], card].append(wire)
                for wire in self.leaving[op]:
                    if seen_as[wire.target] not in inside:
                        links[card, seen_as[wire.target]].append(wire)
        return links

    def _regrouped(self, card: Card, is_root: bool) -> list[Card]:
        if len(card.children) <= _CROWDED and not card.layers and len(card.children) == len(card.ops):
            return card.children  # a few plain ops, as most scopes of the gradients are
        level = self._level(card.children)
        parts = without_cycles(level.cards, level.links, self.sources)
        level = level if parts == level.cards else self._level(parts)
        # In Keras, outside a loop, every op is in a layer that its author named.
        has_loose_ops = self.drawn.network.kind != "keras"
        is_loop = card.scope in self.loops
        if is_loop or (has_loose_ops and (is_root or len(card.main_layers) > 1)):
            level = level.merge(grouping.layer_groups(level, self.drawn.layers, self.drawn.names))
        if card.layers and not card.repeats:
            level = level.merge(grouping.repeat_groups(level))
        # A group that was made to tidy its level is not tidied again, unless it is very large.
        most = _CROWDED if is_root or card.scope else 4 * _CROWDED
        for propose in (grouping.parallel_groups, grouping.block_groups, grouping.run_groups, grouping.chain_groups):
            if len(level.cards) > most and (has_loose_ops or propose is not grouping.run_groups):
                level = level.merge(propose(level))
        if most < len(level.cards) <= MOST_CARDS and card.layers:
            level = level.merge(grouping.stage_groups(level, self._links(level.cards)))
        level = level.merge(grouping.module_groups(level))
        level = level.merge(grouping.trunk_groups(level))
        return level.cards if len(level.cards) <= MOST_CARDS else in_pages(level.in_flow_order())

    def build(self, card: Card, is_root: bool = False) -> None:
        details = self.details[card] = caption(card, self.drawn.network)._asdict() if not is_root else {}
        details["loop"] = card.scope in self.loops
        if card.children:
            card.children = self._regrouped(card, is_root)
            details |= level_entry(card.children, self._links(card.children))
            for child in card.children:
                self.build(child)
                self._claim(child)


def graph_diagram(drawn: Drawn, folded: Folded, redactor: Redactor) -> list[dict[str, Any]]:
    loops = {op.loop for op in drawn.ops if op.loop and not op.hidden}
    root, builder = _tree(drawn, folded, loops), _DiagramBuilder(drawn, folded.wires, loops)
    builder.build(root, is_root=True)
    for details in builder.details.values():
        if details.get("function"):
            details |= {part: redactor.text(details[part]) for part in ("words", "function")}
    return card_rows(root, builder.details)


def _object_order(objects: ObjectGraph) -> Callable[[str], list[int]]:
    """An object lists its children in the order in which they were assigned, and a key is a path through them."""
    places = [{name: place for place, name in enumerate(children)} for children in objects.children]

    def positions(key: str) -> list[int]:
        number, found = 0, []
        for escaped in key.split("/"):
            name = escaped.replace(".S", "/").replace("..", ".")
            found.append(places[number].get(name, len(places[number])))
            if name not in places[number]:
                break
            number = objects.children[number][name]
        return found

    return positions


def _order(contents: Contents) -> tuple[Callable[[str], Any], str]:
    with suppress(Error):  # a damaged object graph is reported with the other damaged tensors
        if contents.objects and contents.objects.nodes:
            return _object_order(contents.objects), _BY_OBJECT
        is_one_h5 = contents.format == "keras_h5" and len(contents.files) == 1
        if is_one_h5 and (layers := listed_weights(contents.files[0])):
            places = {key: place for place, key in enumerate(key for keys in layers.values() for key in keys)}
            return lambda key: places.get(key, len(places)), _BY_FILE
    return _names.natural, _BY_NAME


def tiles_of(contents: Contents) -> tuple[Card, str]:
    """The tree of tiles, and a note that says what their order means."""
    bindings = {key: contents.binding(key) for key in contents.data}
    order, note = _order(contents)
    keys = sorted([key for key, binding in bindings.items() if binding.role == "weight"] or bindings, key=order)
    own = [bindings[key].variable or "" for key in keys]
    # `dense/kernel` says more than `layer_with_weights-0/kernel`, but only if it says which layer.
    telling = len(set(own)) == len(own) and sum("/" in name for name in own) > len(own) / 2 and all(own)
    numbers = {key: number for number, key in enumerate(contents.data)}
    names = own if telling else map(short_name, keys)
    root = by_scope((name, Card("", tensors=(numbers[key],))) for name, key in zip(names, keys, strict=True))
    open_wrappers(root, qualify=False)
    open_all(root)
    pending = [root]
    for card in pending:
        card.children = in_pages(card.children)
        pending.extend(child for child in card.children if child.children)
    return root, f"{_NO_GRAPH} {note}"

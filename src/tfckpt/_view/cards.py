"""The tree of cards that the page draws: layers, which open into further layers and at last into ops."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfckpt._layers.recognise import Layer
from tfckpt._view.ops import DrawnOp

_DEEPEST = 24
_DOMINANT = 0.6
#: More cards than this on one level cannot be read, and are slow to lay out.
MOST_CARDS = 120


@dataclass(eq=False)
class Card:
    label: str
    #: The scope's full name; empty for an op, and for a group that the graph does not name.
    scope: str = ""
    children: list[Card] = field(default_factory=list)
    #: For a card without children: its op, the numbers of the tensors that it applies, and the layers it stands for.
    op: DrawnOp | None = None
    tensors: tuple[int, ...] = ()
    own_layers: Sequence[Layer] = ()
    #: For a group of cards that are all alike, how many there are.
    repeats: int = 0

    @cached_property
    def leaves(self) -> list[Card]:
        """Regrouping the children leaves these as they are."""
        return [leaf for child in self.children for leaf in child.leaves] if self.children else [self]

    @cached_property
    def ops(self) -> list[DrawnOp]:
        return [leaf.op for leaf in self.leaves if leaf.op]

    @cached_property
    def layers(self) -> list[Layer]:
        return [layer for leaf in self.leaves for layer in leaf.own_layers]

    @cached_property
    def weights(self) -> frozenset[int]:
        return frozenset(number for leaf in self.leaves for number in leaf.tensors)

    @property
    def main_layers(self) -> list[Layer]:
        """All but the normalisations, which people count as part of the layer before."""
        return [layer for layer in self.layers if "norm" not in layer.kind]

    @property
    def marks(self) -> set[str]:
        return {op.mark for op in self.ops if op.mark}


def by_scope(named: Iterable[tuple[str, Card]], kept: Container[str] = ()) -> Card:
    """Nest cards by the scopes in their names, in order of first appearance. The scopes `kept` get a card each."""
    pairs = [(name.split("/", _DEEPEST), card) for name, card in named]
    taken = {tuple(parts[:end]) for parts, _ in pairs for end in range(1, len(parts))}
    root = Card("")
    scopes: dict[tuple[str, ...], Card] = {(): root}
    for parts, card in pairs:
        card.label = parts[-1]
        # As in TensorBoard, the op `dropout` belongs with the scope `dropout/`.
        path = tuple(parts if tuple(parts) in taken else parts[:-1])
        for end in range(1, len(path) + 1) if path not in scopes else ():
            if path[:end] not in scopes:
                scope = scopes[path[:end]] = Card(path[end - 1], "/".join(path[:end]))
                scopes[path[: end - 1]].children.append(scope)
        scopes[path].children.append(card)
    root.children = [_shortened(child, kept) for child in root.children]
    return root


def _shortened(card: Card, kept: Container[str]) -> Card:
    """A scope with one thing in it is not worth a click."""
    card.children = [_shortened(child, kept) for child in card.children]
    if len(card.children) != 1 or card.scope in kept:
        return card
    (only,) = card.children
    # In a graph the outer scope names the layer; a tensor needs its whole path.
    only.label = card.label if only.ops else f"{card.label}/{only.label}"
    return only


def _weighted(card: Card) -> int:
    """How many ops with weights it holds, or without a graph how many tensors."""
    return sum(bool(leaf.tensors) for leaf in card.leaves)


def open_wrappers(root: Card, qualify: bool, kept: Container[str] = ()) -> None:
    """Put the layers on the first screen: `MobilenetV1` as one box would show nothing.

    With `qualify`, layers keep the name of a wrapper that has rivals, as `actor` has `critic`.
    """
    total = sum(map(_weighted, root.children))

    def opens(card: Card) -> bool:
        return card.scope not in kept and _is_wrapper(card, total, len(root.children))

    while wrapper := next(filter(opens, root.children), None):
        if qualify and _weighted(wrapper) < total * _DOMINANT:
            for child in wrapper.children:
                child.label = f"{wrapper.label.rpartition('/')[2]}/{child.label}"
        position = root.children.index(wrapper)
        root.children[position : position + 1] = wrapper.children


def open_all(root: Card) -> None:
    """Open scopes, a level at a time, until only layers are left or there would be too many to see."""
    while True:
        nested = {card for card in root.children if any(child.children for child in card.children)}
        opened = [inner for card in root.children for inner in (card.children if card in nested else [card])]
        if not nested or len(opened) > MOST_CARDS:
            return
        root.children = opened


def _is_wrapper(card: Card, total: int, beside: int) -> bool:
    if not card.children:
        return False
    if beside == 1:
        return True
    if len({tuple(layer.keys) for layer in card.main_layers}) == 1:
        return False  # one layer, however often it is applied
    inner = sum(bool(child.children and _weighted(child)) for child in card.children)
    weighted = _weighted(card)
    if not weighted or (weighted < total * _DOMINANT and beside + len(card.children) > MOST_CARDS):
        return False
    if weighted == total:
        return inner > 0 or (weighted > 2 and bool(card.ops))
    return (inner > 1 and weighted > total / 3) or (inner == 1 and weighted > total * _DOMINANT)


def in_pages(cards: list[Card]) -> list[Card]:
    """The cards themselves if they are few, or else groups of neighbours."""
    if len(cards) <= MOST_CARDS:
        return cards
    size = max(MOST_CARDS // 3, -(-len(cards) // (MOST_CARDS // 3)))
    return [spanning(cards[start : start + size]) for start in range(0, len(cards), size)]


def spanning(cards: list[Card]) -> Card:
    """One card for several, named after the first and the last."""
    return Card(f"{cards[0].label} … {cards[-1].label}", children=cards) if len(cards) > 1 else cards[0]


def repeated(cards: list[Card], count: int) -> Card:
    """One card for `count` repeats, named after the first."""
    main = next((card for card in cards if card.weights), cards[0])
    return Card(re.sub(r"_\d+$| \(\d+ of \d+\)$", "", main.label), children=cards, repeats=count)

"""The tree of cards that the page draws: layers, which open into further layers and at last into ops."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_DEEPEST = 24
_DOMINANT = 0.6
#: More cards than this on one level cannot be read, and are slow to lay out.
_MOST_CARDS = 120


@dataclass(eq=False, slots=True)
class Card:
    label: str
    #: The scope's full name; empty for an op, and for a group that the graph does not name.
    scope: str = ""
    children: list[Card] = field(default_factory=list)
    #: The number of the op, and of the tensors that it reads.
    op: int | None = None
    tensors: tuple[int, ...] = ()

    def leaves(self) -> Iterator[Card]:
        stack = [self]
        while stack:
            card = stack.pop()
            if card.children:
                stack.extend(reversed(card.children))
            else:
                yield card


def by_scope(named: Iterable[tuple[str, Card]]) -> Card:
    """Nest cards by the scopes in their names, in order of first appearance."""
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
    root.children = [_shortened(child) for child in root.children]
    return root


def _shortened(card: Card) -> Card:
    """A scope with one thing in it is not worth a click."""
    card.children = [_shortened(child) for child in card.children]
    if len(card.children) != 1:
        return card
    (only,) = card.children
    # In a graph the outer scope names the layer; a tensor needs its whole path.
    only.label = f"{card.label}/{only.label}" if next(only.leaves()).op is None else card.label
    return only


def _layers(card: Card) -> int:
    """How many ops with weights it holds, or without a graph how many tensors."""
    return sum(bool(leaf.tensors) for leaf in card.leaves())


def open_wrappers(root: Card, qualify: bool) -> None:
    """Put the layers on the first screen: `MobilenetV1` as one box would show nothing.

    With `qualify`, layers keep the name of a wrapper that has rivals, as `actor` has `critic`.
    """
    total = _layers(root)
    while wrapper := next((card for card in root.children if _is_wrapper(card, total, len(root.children))), None):
        if qualify and _layers(wrapper) < total * _DOMINANT:
            for child in wrapper.children:
                child.label = f"{wrapper.label.rpartition('/')[2]}/{child.label}"
        position = root.children.index(wrapper)
        root.children[position : position + 1] = wrapper.children


def open_all(root: Card) -> None:
    """Open scopes, a level at a time, until only layers are left or there would be too many to see."""
    while True:
        nested = {card for card in root.children if any(child.children for child in card.children)}
        opened = [inner for card in root.children for inner in (card.children if card in nested else [card])]
        if not nested or len(opened) > _MOST_CARDS:
            return
        root.children = opened


def _is_wrapper(card: Card, total: int, beside: int) -> bool:
    if not card.children:
        return False
    if beside == 1:
        return True
    inner = sum(bool(child.children and _layers(child)) for child in card.children)
    layers = _layers(card)
    if not layers or (layers < total and beside + len(card.children) > _MOST_CARDS):
        return False
    if layers == total:
        return inner > 0 or (layers > 2 and card.children[0].op is not None)
    return inner > 1 and layers > total / 3


def in_pages(cards: list[Card]) -> list[Card]:
    """The cards themselves if they are few, or else groups of neighbours."""
    if len(cards) <= _MOST_CARDS:
        return cards
    size = max(_MOST_CARDS // 3, -(-len(cards) // (_MOST_CARDS // 3)))
    runs = (cards[start : start + size] for start in range(0, len(cards), size))
    return [Card(f"{run[0].label} … {run[-1].label}", children=run) if len(run) > 1 else run[0] for run in runs]

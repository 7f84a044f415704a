"""Cards for layers that the graph's scopes do not give: a layer made of loose ops, and one that is repeated.

Each function proposes new cards, whose children are cards of the level. `Level.merge` takes those that make no cycle.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tfckpt._analysis.output_candidates import is_named
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer
from tfckpt._view.cards import Card, repeated
from tfckpt._view.cycles import cycles_among
from tfckpt._view.linked_cards import Level
from tfckpt._view.ops import DrawnOp

_ACTIVATIONS = frozenset({"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus", "Softsign"})
#: Two uses of the same weights, as in a Siamese network, are the model's design. More are drawn once.
_FEWEST_REPEATS = 3
#: So many uses that feed one another through other cards are the steps of a recurrence.
_FEWEST_STEPS = 5


def _is_loose(card: Card) -> bool:
    """Whether it is a bare op, and not the one op of a scope that the author made."""
    return card.op is not None and card.label.rpartition("/")[2] == card.op.name.rpartition("/")[2]


def _what_follows(
    last: Card, level: Level, card_of: Mapping[DrawnOp, Card], ops_of: Mapping[Layer, list[DrawnOp]]
) -> list[Card]:
    """The normalisation or the activation that alone takes a layer's result."""
    following = level.targets[last]
    if len(following) != 1 or following[0].marks or following[0].main_layers:
        return []
    (card,) = following
    if card.op and card.op.op in _ACTIVATIONS and _is_loose(card):
        return [card]
    is_norm = len(card.layers) == 1 and all(card_of.get(op, card) is card for op in ops_of[card.layers[0]])
    return [card] if is_norm else []


def layer_groups(level: Level, ops_of: Mapping[Layer, list[DrawnOp]], names: LayerNames) -> list[Card]:
    """One card for each layer whose ops lie loose, such as a MatMul, an Add and a Relu."""
    card_of = {op: card for card in level.cards for op in card.ops}
    place = {card: number for number, card in enumerate(level.in_flow_order())}
    groups, taken = [], set[Card]()
    for heart, layer in ((card, card.layers[0]) for card in place if len(card.layers) == 1):
        own = {card_of[op] for op in ops_of[layer] if op in card_of}
        free = (card for card in own - taken if card is heart or not (card.layers or "input" in card.marks))
        cards = sorted(free, key=place.__getitem__)
        if heart not in cards:
            continue
        named = [card for card in cards if not card.op or is_named(card.op.node)]
        while _is_loose(heart) and layer.cell is None and (more := _what_follows(cards[-1], level, card_of, ops_of)):
            if more[0] in cards or more[0] in taken:
                break
            cards += more
        taken.update(cards)
        fallback = "cell" if layer.cell else names.of(layer.keys, layer.node.name)[-1]
        label = heart.label if heart in named else named[-1].label if named else fallback
        groups.append(Card(label, children=cards))
    return groups


def repeat_groups(level: Level) -> list[Card]:
    """One card for all that apply the same weights, as the steps of an unrolled RNN do."""
    alike = defaultdict(list)
    for card in level.in_flow_order():
        if card.main_layers:
            alike[card.weights, len(card.layers)].append(card)
    groups = [repeated(cards, len(cards)) for (own, _), cards in alike.items() if own and len(cards) >= _FEWEST_REPEATS]
    if not groups:
        return []
    # What lies between one step and the next belongs to the steps.
    joined = level.joined(groups)
    for cycle in cycles_among(joined.cards, joined.links):
        steps = [card for card in cycle if card in groups]
        count = max((card.repeats for card in steps), default=0)
        if count >= _FEWEST_STEPS:
            inside = {inner for card in cycle for inner in (card.children if card in steps else [card])}
            groups = [group for group in groups if group not in steps]
            groups.append(repeated([card for card in level.in_flow_order() if card in inside], count))
    return groups

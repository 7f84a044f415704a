"""Groups that no scope gives: a layer of loose ops, a repeated layer, and those that keep a crowded level readable.

Each function proposes new cards, whose children are cards of the level. `Level.merge` takes those that make no cycle.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import groupby

from tfckpt._analysis.output_candidates import is_named
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.walks import grouped_by, reach
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import Layer
from tfckpt._view.cards import Card, repeated, spanning
from tfckpt._view.cycles import Level, cycles_among
from tfckpt._view.layout import groups_of, lay_out, nested_skips
from tfckpt._view.levels import Links, main_shape
from tfckpt._view.ops import DrawnOp

_ACTIVATIONS = frozenset({"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus", "Softsign"})
#: Two uses of the same weights, as in a Siamese network, are the model's design. More are drawn once.
_FEWEST_REPEATS = 3
#: So many uses that feed one another through other cards are the steps of a recurrence.
_FEWEST_STEPS = 5

_SHORTEST_RUN, _SMALLEST_MODULE, _FEWEST_TWINS, _SHORTEST_TRUNK = 4, 3, 6, 4
#: About this many cards fit a laptop's window, and this many are still worth scrolling through.
_WINDOW_FULL, _MOST_LAYERS = 36, 48
#: A U with more rows than this does not fit a laptop's window.
_MOST_ROWS_OF_U = 16
_PLAIN_NAME = re.compile(r"(?i)add|activation|re_?lu|concat|tf\.")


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
        scoped = (names.modules[key][-1] for key in layer.keys if key in names.modules)
        fallback = "cell" if layer.cell else next(scoped, heart.label)
        label = heart.label if heart in named else named[-1].label if named else fallback
        groups.append(Card(label, children=cards))
    return groups


def repeat_groups(level: Level) -> list[Card]:
    """One card for all that apply the same weights, as the steps of an unrolled RNN do."""
    with_layers = (card for card in level.in_flow_order() if card.main_layers)
    alike = grouped_by(with_layers, lambda card: (card.weights, len(card.layers)))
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


def _row_card(row: list[Card]) -> Card:
    first = row[0]
    if first.op and first.marks:
        return Card(f"{len(row):,} {first.op.mark}s", children=row)
    if first.weights:  # each has weights of its own, so they are no repeats
        return Card(f"{first.label} and {len(row) - 1:,} more", children=row)
    return repeated(row, len(row))


def parallel_groups(level: Level) -> list[Card]:
    """One card for each wide row of cards that do the same to what comes from the same cards, or the same rows."""
    depth: dict[Card, int] = {}
    for card in level.in_flow_order():
        depth[card] = max((depth.get(source, 0) + 1 for source in level.sources[card]), default=0)
    group_of: dict[Card, Card] = {}
    for _, cards in groupby(sorted(depth, key=depth.__getitem__), key=depth.__getitem__):
        rows: dict[object, list[Card]] = defaultdict(list)
        for card in cards:
            ends = frozenset(group_of.get(other, other) for other in level.sources[card] or level.targets[card])
            if card.op and card.op.mark == "input":
                rows["inputs"].append(card)
            elif ends or not card.children:
                rows[ends, frozenset(op.op for op in card.ops), frozenset(card.marks)].append(card)
        for key, row in rows.items():
            if len(row) >= _FEWEST_TWINS + (key == "inputs" or bool(row[0].weights)):
                group_of.update(dict.fromkeys(row, _row_card(row)))
    return list(dict.fromkeys(group_of.values()))


def _is_landmark(card: Card) -> bool:
    """A convolution with a fixed filter, as in a loss, is only arithmetic."""
    has_variables = any(weight.weight.is_variable for layer in card.layers for weight in layer.weights)
    is_layer = has_variables or (card.weights and (card.layers or card.children))
    return bool(is_layer or card.marks - {"loss"} or card.ops[0].hidden)


def run_groups(level: Level) -> list[Card]:
    """One card for each long run of arithmetic between two layers, named after its result.

    A run has linked cards that lie behind equally many layers, so no path can leave it and return.
    """
    landmarks, order = set(filter(_is_landmark, level.cards)), level.in_flow_order()
    depth: dict[Card, int] = {}
    for card in order:
        depth[card] = max((depth.get(s, 0) + (s in landmarks) for s in level.sources[card]), default=0)
    for card in reversed(order):  # what no layer feeds belongs with what it feeds
        if not depth[card] and card not in landmarks:
            depth[card] = min((depth[target] for target in level.targets[card]), default=0)

    def linked(card: Card) -> list[Card]:
        others = (*level.sources[card], *level.targets[card])
        return [other for other in others if other not in landmarks and depth[other] == depth[card]]

    place = {card: number for number, card in enumerate(order) if landmarks and card not in landmarks}
    groups = []
    for members in groups_of(place, linked):
        run = sorted(members, key=place.__getitem__)
        loose = sum(not card.children for card in run)
        result = next((card for card in run if card.marks), None)
        is_long = loose >= _SHORTEST_RUN and (loose > len(run) / 2 or len(level.cards) > _MOST_LAYERS)
        if is_long or (result and loose):
            groups.append(Card((result or run[-1]).label, children=run))
    return groups


def block_groups(level: Level) -> list[Card]:
    """In a long list of layers, one card for neighbours named `block_1_expand`, `block_1_project` and so on.

    Keras has no scopes for blocks, so its models say it in their layers' names.
    """
    for words in (3, 2, 1) if len(level.cards) > _MOST_LAYERS else ():
        stems = {card: "" if card.marks else "_".join(card.label.split("_")[:words]) for card in level.cards}
        runs = [Card(stem, children=list(run)) for stem, run in groupby(level.cards, key=stems.__getitem__)]
        # `dense_1` and `dense_2` are one kind of layer, not one block.
        blocks = [run for run in runs if len(run.children) > 1 and re.search(r"\d", run.label)]
        if len(level.cards) - sum(len(block.children) - 1 for block in blocks) <= _MOST_LAYERS:
            return blocks
    return []


def _finishes_layer(card: Card) -> bool:
    """Whether it is a normalisation, an activation or a dropout."""
    if card.layers:
        return not card.main_layers
    return len(card.ops) < _SHORTEST_RUN and all(has(op.node, Trait.ELEMENTWISE | Trait.PASSES) for op in card.ops)


def chain_groups(level: Level) -> list[Card]:
    """In a long list, one card for each layer with the normalisation and the activation that follow it."""
    groups = []
    for first in (card for card in level.cards if card.main_layers and len(level.cards) > _WINDOW_FULL):
        chain = [first]
        while len(following := level.targets[chain[-1]]) == 1 and following[0] not in chain:
            (card,) = following
            if card.marks or not _finishes_layer(card) or (len(level.sources[card]) > 1 and not card.layers):
                break
            chain.append(card)
        groups.append(Card(first.label, children=chain))
    return groups


def _module_label(cards: list[Card]) -> str:
    """The name of its result, such as `mixed3`. Where that is only `add_7`, the name of its first layer."""
    first = next((card for card in cards if card.main_layers), None)
    return f"{first.label} …" if first and _PLAIN_NAME.match(cards[-1].label) else cards[-1].label


def module_groups(level: Level) -> list[Card]:
    """In a long list, one card for each stretch that branches out and joins again, such as a residual block."""
    if len(level.cards) <= _MOST_LAYERS:
        return []
    # Inputs and masks go round every module, so only what follows a layer counts.
    trunk = reach((card for card in level.cards if card.layers), level.targets.__getitem__)
    order = [card for card in level.in_flow_order() if card in trunk]
    place = {card: number for number, card in enumerate(order)}
    groups, start, furthest = [], 0, 0
    for number, card in enumerate(order):
        if furthest <= number:  # every way leads through this card
            stretch, start = order[start : number + 1], number + 1
            if len(stretch) >= _SMALLEST_MODULE and not any(inner.marks for inner in stretch):
                groups.append(Card(_module_label(stretch), children=stretch))
        furthest = max([furthest, *(place[target] for target in level.targets[card])])
    return groups


def trunk_groups(level: Level) -> list[Card]:
    """In a long list that also branches, one card for each plain row of layers, so that the branches come into view."""
    if len(level.cards) <= _WINDOW_FULL or sum(len(level.targets[card]) > 1 for card in level.cards if card.layers) < 2:
        return []
    row_of: dict[Card, list[Card]] = {}
    for card in level.in_flow_order():
        # A switch or a rate that every layer takes does not interrupt the row.
        sources = [source for source in level.sources[card] if source.weights or level.sources[source]]
        goes_on = len(sources) == 1 and len(level.targets[sources[0]]) == 1 and sources[0] in row_of
        if not card.marks and (card.weights or goes_on):
            row_of[card] = row_of[sources[0]] if goes_on else []
            row_of[card].append(card)
    return [spanning(row) for card, row in row_of.items() if card is row[0] and len(row) >= _SHORTEST_TRUNK]


def stage_groups(level: Level, links: Links) -> list[Card]:
    """In a tall U-Net, one card for the layers from each skip connection to the next."""
    edges = level.numbered()
    rows = lay_out(len(level.cards), tuple(edges)).parts[0]
    shapes = {edge: main_shape(links[link]) for edge, link in zip(edges, level.links, strict=True)}
    skips = nested_skips(rows, shapes) if len(rows) > _MOST_ROWS_OF_U else []
    # A detector's pyramid has such skips too, but each of its stages ends in an output.
    if not skips or sum("output" in card.marks for card in level.cards) > len(skips):
        return []
    rank = {item: depth for depth, row in enumerate(rows) for item in row}
    starts = {rank[source] + 1 for source, _ in skips} | {rank[target] for _, target in skips}
    stages: list[list[Card]] = [[]]
    for depth, row in enumerate(rows):
        if depth in starts:
            stages.append([])
        cards = (level.cards[item] for item in row if item < len(level.cards))
        stages[-1] += (card for card in cards if not (card.op and card.marks))
    return [spanning(stage) for stage in stages if len(stage) > 1]

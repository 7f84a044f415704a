"""Groups that the graph does not name: layers made of loose ops, repeats, and whatever keeps a crowded level readable.

Each function proposes new cards, whose children are cards of the level. `Level.merge` takes those that make no cycle.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

from tfckpt._analysis.layers import Layer
from tfckpt._analysis.output_candidates import is_named
from tfckpt._view.cards import Card, spanning
from tfckpt._view.cycles import cycles_among
from tfckpt._view.layout import flow_order, lay_out, neighbours
from tfckpt._view.levels import Links, main_shape
from tfckpt._view.ops import Op
from tfckpt._view.skips import nested_skips

_ACTIVATIONS = frozenset({"Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Tanh", "Sigmoid", "Softplus", "Softsign"})
_SHORTEST_RUN, _FEWEST_TWINS, _MOST_LAYERS = 4, 7, 48
#: Two uses of the same weights, as in a Siamese network, are the model's design. More are drawn once.
_FEWEST_REPEATS = 3
#: So many uses that feed one another through other cards are the steps of a recurrence.
_FEWEST_STEPS = 5
#: A U with more rows than this does not fit a laptop's window.
_MOST_ROWS_OF_U = 16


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


def _is_loose(card: Card) -> bool:
    """Whether it is a bare op, and not the one op of a scope that the author made."""
    return card.op is not None and card.label.rpartition("/")[2] == card.op.name.rpartition("/")[2]


def _what_follows(last: Card, level: Level, card_of: Mapping[Op, Card], ops_of: Mapping[Layer, list[Op]]) -> list[Card]:
    """The normalisation or the activation that alone takes a layer's result."""
    following = level.targets[last]
    if len(following) != 1 or following[0].marks or following[0].main_layers:
        return []
    (card,) = following
    if card.op and card.op.op in _ACTIVATIONS and _is_loose(card):
        return [card]
    is_norm = len(card.layers) == 1 and all(card_of.get(op, card) is card for op in ops_of[card.layers[0]])
    return [card] if is_norm else []


def layer_groups(level: Level, ops_of: Mapping[Layer, list[Op]]) -> list[Card]:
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
        fallback = "cell" if layer.cell else heart.label
        label = heart.label if heart in named else named[-1].label if named else fallback
        groups.append(Card(label, children=cards))
    return groups


def _repeated(cards: list[Card], count: int) -> Card:
    main = next((card for card in cards if card.weights), cards[0])
    return Card(re.sub(r"_\d+$| \(\d+ of \d+\)$", "", main.label), children=cards, repeats=count)


def repeat_groups(level: Level) -> list[Card]:
    """One card for all that apply the same weights, as the steps of an unrolled RNN do."""
    alike = defaultdict(list)
    for card in level.in_flow_order():
        if card.main_layers:
            alike[card.weights, len(card.layers)].append(card)
    groups = [
        _repeated(cards, len(cards)) for (own, _), cards in alike.items() if own and len(cards) >= _FEWEST_REPEATS
    ]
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
            groups.append(_repeated([card for card in level.in_flow_order() if card in inside], count))
    return groups


def parallel_groups(level: Level) -> list[Card]:
    """One card for each wide row of cards that do the same to what comes from the same cards."""
    row_of: dict[Card, object] = {}
    rows: dict[object, list[Card]] = defaultdict(list)
    for card in level.in_flow_order():
        ends = frozenset(row_of.get(source) for source in level.sources[card]) or frozenset(level.targets[card])
        is_input = card.op is not None and card.op.mark == "input"
        row = rows["inputs" if is_input else (ends, frozenset(op.op for op in card.ops), frozenset(card.marks))]
        row.append(card)
        row_of[card] = row[0]
    groups = []
    for row in rows.values():
        first = row[0]
        if len(row) < _FEWEST_TWINS or (first.children and not level.sources[first] and not level.targets[first]):
            continue
        if first.op and first.marks:
            groups.append(Card(f"{len(row):,} {first.op.mark}s", children=row))
        elif first.weights:  # each has weights of its own, so they are no repeats
            groups.append(Card(f"{first.label} and {len(row) - 1:,} more", children=row))
        else:
            groups.append(_repeated(row, len(row)))
    return groups


def _is_landmark(card: Card) -> bool:
    return bool(card.layers or (card.weights and card.children) or card.marks - {"loss"} or card.ops[0].hidden)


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
    run_of: dict[Card, Card] = {}
    runs = defaultdict(list)
    for first in (card for card in order if landmarks and card not in landmarks):
        queue = [first]
        for card in queue:
            if card not in run_of:
                run_of[card] = first
                linked = (*level.sources[card], *level.targets[card])
                queue += (other for other in linked if other not in landmarks and depth[other] == depth[card])
        runs[run_of[first]].append(first)
    groups = []
    for run in runs.values():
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


def stage_groups(level: Level, links: Links) -> list[Card]:
    """In a tall U-Net, one card for the layers from each skip connection to the next."""
    edges = level.numbered()
    rows = lay_out(len(level.cards), edges).parts[0]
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

"""Putting the candidates for a model's outputs in order. A candidate's score is the sum of its reasons' points."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from tfckpt._analysis.losses import DECODERS
from tfckpt._analysis.output_candidates import (
    CLIP_OPS,
    GENERATED,
    JUDGED,
    LATE,
    MOST_OUTPUTS,
    OUTPUT_WORD,
    UNUSED,
    VIEW_OPS,
    Candidates,
    Reason,
    is_called_output,
    is_named,
    is_verdict,
)
from tfckpt._analysis.parts import is_scalar, union
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait

#: What the last op says of a candidate. Probabilities come before the class, since the class follows from them.
_FINAL_OPS = {
    "Softmax": Reason(2.5, "is a softmax"),
    "Sigmoid": Reason(2, "is a sigmoid"),
    "LogSoftmax": Reason(1.5, "is the logarithm of a softmax"),
    "SparseToDense": Reason(2, "is a decoded sequence"),
    "Tanh": Reason(1, "is a tanh"),
    "ArgMax": Reason(1, "picks the best class"),
    "TopKV2": Reason(1, "picks the best classes"),
    "Multinomial": Reason(1, "draws a class"),
}
_KEEPING_OPS = VIEW_OPS | CLIP_OPS | {"ConcatV2", "Tile"}
_CALLED_OUTPUT = Reason(2.5, "is named like an output")
_NAMED = Reason(0.5, "was named by its author")
_EXPORTED = Reason(0.5, "is a copy made to give it a name")
_IN_OUTPUT_SCOPE = Reason(0.5, "is in a scope named like an output")
#: A candidate gets the part of these points that matches its share of the weights.
_ALL_WEIGHTS = 3

_UNSAVED = Reason(-6, "needs weights that the checkpoint lacks")
_UNTRAINED = Reason(-4, "comes from layers that no optimizer trains")
_CRITIC = Reason(-4, "is a critic's verdict")
_HIDDEN = Reason(-4, "is the output of a hidden layer")
_SAME_VALUES = Reason(-3.5, "has the same values as a better candidate")
_NEEDS_MORE = Reason(-3, "needs inputs that another result of the same weights does without")
_ERROR = Reason(-3, "is a difference that a loss measures")
_SCALAR = Reason(-3, "is a single number")
_NOT_FED = Reason(-3, "depends on the values of no input")
_ON_CONSTANTS = Reason(-3, "runs on data that the graph holds, where another result takes an input")
_ONE_NUMBER = Reason(-2.5, "gives one number for each example, where another network gives more")
_PIECE = Reason(-2.5, "is only a piece of a later result")
_TWIN = Reason(-2.5, "repeats a better candidate on other inputs")
_LOSS_STEP = Reason(-2, "lies between a prediction and its loss")
_CALLED_CRITIC = Reason(-2, "is named like a critic")
_NOISY = Reason(-1, "has random steps that another result of the same weights does without")
_CHANNELS_FIRST = Reason(-2, "is another output with its channels moved to the front")
_LAST_STATE = Reason(-0.5, "is the last state of a loop")

_CRITIC_WORD = re.compile(r"(?i)discrim|critic")
#: The first few candidates may trail the best by much. Later ones must be nearly as good as the best.
_FEW, _FAR_BEHIND, _CLOSE_BEHIND = 8, 8, 1.5
#: A graph built in a loop, or once for each GPU, has one output many times. More copies than this are listed once.
_MOST_COPIES = 3
#: Comparing candidates in pairs is quadratic, so only the best are compared.
_MOST_COMPARED = 200


def _score(reasons: list[Reason]) -> float:
    return round(sum(reason.points for reason in reasons), 6)


def _moves_channels_first(node: Node) -> bool:
    if node.op != "Transpose" or len(node.inputs) != 2 or node.inputs[1].shape != (4,):
        return False
    order = node.inputs[1].constant()
    return order is not None and order.tolist() == [0, 3, 1, 2]


class Ranking:
    def __init__(self, candidates: Candidates, needs: Mapping[Node, int]) -> None:
        """`needs` has a bit mask of the required inputs for each node."""
        self.candidates, self.parts, self.needs = candidates, candidates.parts, needs
        self.nominated = candidates.nominate()
        self.weights = self.parts.spread({node.outputs[0]: 1 << n for n, node in enumerate(self.parts.weights)})

    # ---- A candidate by itself

    def _own_reasons(self, value: Value) -> Iterator[Reason]:
        node, candidates = value.node, self.candidates
        yield self.nominated[value]
        final = self._final_op(value)
        if final in _FINAL_OPS:
            yield _FINAL_OPS[final]
        if is_named(node):
            yield _CALLED_OUTPUT if is_called_output(node) else _NAMED
        share = self.weights[node].bit_count() / self._most_weights
        yield Reason(_ALL_WEIGHTS * share, "uses the most weights" if share == 1 else "")
        checks = (
            (_EXPORTED, node.op == "Identity" and is_named(node)),
            (_IN_OUTPUT_SCOPE, OUTPUT_WORD.search(node.scope)),
            (_UNSAVED, node in candidates.unsaved),
            (_UNTRAINED, node in candidates.untrained),
            (_CRITIC, node in self._critics),
            (_HIDDEN, node in candidates.taps),
            (_CALLED_CRITIC, _CRITIC_WORD.search(node.name)),
            (_LAST_STATE, node.op == "Exit"),
            (_CHANNELS_FIRST, _moves_channels_first(node) and is_called_output(node.inputs[0].node)),
            (_ERROR, candidates.is_error(node)),
            (_SCALAR, is_scalar(node) and not is_called_output(node)),
            (_NOT_FED, node not in self.parts.fed and self.nominated[value] != UNUSED),
            (_PIECE, node in self._pieces and self.nominated[value] == LATE),
        )
        yield from (reason for reason, holds in checks if holds)

    def _final_op(self, value: Value) -> str:
        """A softmax is still one when it is reshaped, repeated or clipped, and so is a tanh when it is scaled."""

        def keeps_meaning(node: Node) -> bool:
            return node.op != "Mul" or sum(source.node in self.parts.fed for source in node.inputs) == 1

        if value.node.op == "SparseToDense" and value.node.inputs:  # a decoder's result is sparse
            return value.node.op if value.node.inputs[0].node.op in DECODERS else ""
        inner = self.candidates.behind(value, _KEEPING_OPS | {"Mul"}, keeps_meaning).node
        scaled = inner is not self.candidates.behind(value, _KEEPING_OPS).node
        return "" if (scaled and inner.op != "Tanh") or inner.op == "SparseToDense" else inner.op

    @cached_property
    def _most_weights(self) -> int:
        return max([1, *(self.weights[value.node].bit_count() for value in self.nominated)])

    @cached_property
    def _critics_weights(self) -> int:
        """The weights of the layers that judge a generated value."""
        parts = self.parts
        generated = [value.node for value, reason in self.candidates.handed_on.items() if reason == GENERATED]
        judging = parts.after(generated) & parts.layers
        return union(self.weights[node] for node in judging) & ~union(self.weights[node] for node in generated)

    @cached_property
    def _critics(self) -> set[Node]:
        """The verdicts that follow from those weights, wherever else they are used."""
        verdicts = (value.node for value in self.nominated if is_verdict(value))
        return {node for node in verdicts if self.weights[node] & self._critics_weights}

    @cached_property
    def _pieces(self) -> set[Node]:
        """What is joined with other results on its way to an end of the graph."""
        parts, model = self.parts, self.candidates.model
        leading = parts.upstream(value.node for value, reason in self.nominated.items() if reason == UNUSED)
        return parts.before(node for node in leading if len(model.intersection(parts.ingredients[node])) > 1)

    # ---- A candidate beside the others

    @cached_property
    def _noisy(self) -> set[Node]:
        """What follows a layer whose input is partly random, as after dropout."""
        parts = self.parts
        random = (node for node in parts.with_trait(Trait.RANDOM) if not parts.depth[node])
        return parts.downstream(parts.downstream(random) & parts.layers)

    @cached_property
    def _varying(self) -> set[Node]:
        parts = self.parts
        return parts.fed | parts.downstream(parts.with_trait(Trait.RANDOM))

    def _runs_on_constants(self, value: Value) -> bool:
        """A tutorial's graph may hold its test data."""
        return value.node in self.parts.learned and value.node not in self._varying

    def _relative_reasons(self, value: Value, rivals: list[Value]) -> Iterator[Reason]:
        node, weights, needs = value.node, self.weights, self.needs
        covering = [rival for rival in rivals if not weights[node] & ~weights[rival.node]]
        fewer = (r for r in covering if needs[r.node] != needs[node] and not needs[r.node] & ~needs[node])
        ends = (rival for rival in fewer if self.nominated[rival] == UNUSED and rival.node in self.parts.learned)
        if not all(map(self._runs_on_constants, ends)):
            yield _NEEDS_MORE
        if self._runs_on_constants(value) and any(rival.node in self.parts.fed for rival in covering):
            yield _ON_CONSTANTS
        if node in self._noisy and any(rival.node not in self._noisy for rival in covering):
            yield _NOISY
        if self._is_one_number(value) and any(self._is_other_network(value, rival) for rival in rivals):
            yield _ONE_NUMBER
        if self.nominated[value] == JUDGED and node in self._loss_steps and self._final_op(value) not in _FINAL_OPS:
            yield _LOSS_STEP

    def _is_one_number(self, value: Value) -> bool:
        bare = is_verdict(value) and len(value.shape or ()) < 3
        return bare and self.nominated[value] != GENERATED and self._final_op(value) not in _FINAL_OPS

    def _is_other_network(self, value: Value, rival: Value) -> bool:
        """Whether the rival has trained layers of its own, and gives more than a bare number."""
        idle = rival.node in self.candidates.untrained or rival.node in self.candidates.unsaved
        has_own = self.weights[rival.node] & ~self.weights[value.node]
        return bool(has_own) and not idle and not self._is_one_number(rival)

    @cached_property
    def _loss_steps(self) -> set[Node]:
        """What follows from a value that is itself compared with a label, with no further product in between."""
        parts, labelled = self.parts, self.candidates.losses.labelled
        compared = (v.node for v in self.candidates.judged if not labelled.isdisjoint(parts.results[v.node]))
        later = parts.after(compared)
        return later - parts.downstream(later & parts.products)

    def _repeats(self, ranked: list[Value]) -> Iterator[tuple[Value, Reason]]:
        seen_values, first_needs = set[Value](), dict[object, int]()
        for value in ranked:
            node, inner = value.node, self.candidates.behind(value, VIEW_OPS)
            kind = node.op, value.number, (value.shape or ())[1:], self.weights[node]
            if inner in seen_values:
                yield value, _SAME_VALUES
            elif first_needs.setdefault(kind, self.needs[node]) != self.needs[node]:
                yield value, _TWIN
            seen_values.add(inner)

    def _without_copies(self, ranked: list[Value]) -> list[Value]:
        copies: dict[object, list[Value]] = defaultdict(list)
        for value in ranked:
            node = value.node
            copies[re.sub(r"_\d+", "", node.name), value.number, self.weights[node], self.needs[node]].append(value)
        surplus = {value for group in copies.values() if len(group) > _MOST_COPIES for value in group[1:]}
        return [value for value in ranked if value not in surplus]

    @cached_property
    def ranked(self) -> dict[Value, list[Reason]]:
        """The candidates, best first, each with what speaks for it and against it."""
        reasons = {value: list(self._own_reasons(value)) for value in self.nominated}
        position = self.parts.position

        def best_first(values: list[Value]) -> list[Value]:
            return sorted(values, key=lambda value: (-_score(reasons[value]), position[value.node], value.number))

        ranked = self._without_copies(best_first(list(reasons)))[:_MOST_COMPARED]
        for value in ranked:
            reasons[value] += self._relative_reasons(value, [rival for rival in ranked if rival is not value])
        for value, reason in list(self._repeats(best_first(ranked))):
            reasons[value].append(reason)
        return {value: reasons[value] for value in best_first(ranked)}

    def may_be_head(self, value: Value) -> bool:
        """False for what only serves the training of another network, or cannot be computed."""
        ruled_out = {_UNSAVED, _UNTRAINED, _ERROR, _NOT_FED, _ON_CONSTANTS}.intersection(self.ranked[value])
        return not ruled_out and not self.weights[value.node] & self._critics_weights

    def outputs(self, first: list[Value]) -> dict[Value, list[str]]:
        """These values, and then the likeliest other outputs. Each has its reasons in words."""
        scores = [_score(reasons) for reasons in self.ranked.values()]
        likely = (
            value
            for place, value in enumerate(list(self.ranked)[:MOST_OUTPUTS])
            if scores[0] - scores[place] <= (_FAR_BEHIND if place < _FEW else _CLOSE_BEHIND)
            and value.node not in self.candidates.taps
        )
        listed = list(dict.fromkeys([*first, *likely]))[: max(MOST_OUTPUTS, len(first))]
        return {
            value: [reason.text for reason in self.ranked.get(value, [_LAST_STATE]) if reason.text] for value in listed
        }

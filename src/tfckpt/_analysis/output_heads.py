"""Which of the ranked candidates make up the model: every head of its forward pass, each once.

It starts from the best candidate, and adds

- each head that has kernels of its own and shares others, such as a value head beside a policy;
- each further use of a head on other features, as a detector has for each scale;
- each other part of a last layer's result, such as the scores beside the boxes;
- what the author has marked as an output, by a name, by a collection or by freezing the graph at it;
- the last state of a loop whose first state is fed.

It leaves out what follows from those, such as the best class, and the same layers run on other inputs.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from tfckpt._analysis.output_candidates import (
    CLIP_OPS,
    JUDGED,
    LAST_LAYER,
    LISTED,
    POOLED,
    UNUSED,
    VIEW_OPS,
    is_called_output,
    is_named,
)
from tfckpt._analysis.output_ranking import Ranking
from tfckpt._analysis.parts import is_scalar, type_of, union
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, source_of
from tfckpt._graph.patterns import ADDS, DIVISIONS
from tfckpt._graph.walks import reach

#: Their result says all that matters about each of their inputs.
_JOINS = frozenset({"ConcatV2", "Concat", "Pack", "Tile"})
#: Their result says all that matters about their one input from the model.
_RESCALINGS = frozenset({"Softmax", "LogSoftmax", "Sigmoid", "Tanh", "Exp", "Mul", *DIVISIONS, *ADDS, "Cast"})
_CUTS = frozenset({"StridedSlice", "Slice", "Split", "SplitV", "Unpack"})


class Heads(NamedTuple):
    #: The best candidate, and then the other heads of its network in the file's order.
    chosen: list[Value]
    #: The best candidate of each other network that could be the one that is meant.
    rivals: list[Value]


def _same_cuts(cut: Node) -> list[Node]:
    """An author may cut out the same part once for the result and again for the loss."""

    def bounds(node: Node) -> list[object]:
        return [value if (array := value.constant()) is None else array.tolist() for value in node.inputs]

    users = cut.inputs[0].node.users if cut.inputs else ()
    return [user for user in users if user.op == cut.op and user.attrs == cut.attrs and bounds(user) == bounds(cut)]


class _Chooser:
    def __init__(self, ranking: Ranking) -> None:
        self.ranking, self.candidates, self.parts = ranking, ranking.candidates, ranking.parts
        best, *others = ranking.ranked
        self.chosen = [best]
        #: Freezing keeps only what the author asked for.
        self.is_frozen = not self.parts.with_trait(Trait.VARIABLE) and not self.candidates.losses.losses
        left_out = self._only_for_training(best) | (set() if self.is_frozen else self.candidates.taps)
        self.others = [value for value in others if ranking.may_be_head(value) and value.node not in left_out]

    # ---- What the chosen heads have

    @cached_property
    def _all_kernels(self) -> int:
        """Biases and batch norm's statistics make no head. In a bit mask, as `Ranking.weights` has them."""
        trainable = set(self.parts.network.collection_nodes("trainable_variables"))
        weights = [(1 << number, node) for number, node in enumerate(self.parts.weights)]
        kernels = [(bit, node) for bit, node in weights if len(type_of(node.outputs[0])[1] or ()) > 1]
        return union(bit for bit, node in kernels if node in trainable or not trainable)

    def _kernels(self, values: Iterable[Value]) -> int:
        return union(self.ranking.weights[value.node] for value in values) & self._all_kernels

    def _inputs(self, values: Iterable[Value]) -> int:
        return union(self.ranking.needs[value.node] for value in values)

    def _needs_more(self, value: Value) -> bool:
        return bool(self._inputs([value]) & ~self._inputs(self.chosen))

    def _since_last_layers(self, values: Iterable[Value], stops: Iterable[Node] = ()) -> set[Node]:
        """The nodes that the values are made of, back to and with their last layers."""
        parts, stopping = self.parts, set(stops)

        def earlier(node: Node) -> list[Node]:
            goes_on = node in parts.learned and node not in parts.layers and node not in stopping
            return parts.ingredients[node] if goes_on else []

        nodes = reach((value.node for value in values), earlier)
        return (nodes & parts.learned) - stopping

    def _known(self) -> set[Node]:
        """The nodes whose values can be told from the chosen ones."""

        def told(node: Node) -> list[Node]:
            sources = [source for source in self.parts.ingredients[node] if source in self.parts.learned]
            keeps = len(set(sources)) == 1 and node.op in VIEW_OPS | CLIP_OPS | _RESCALINGS
            return sources if node not in self.parts.layers and (keeps or node.op in _JOINS) else []

        known = reach((value.node for value in self.chosen if len(value.node.outputs) == 1), told)
        return known | {twin for node in known if node.op in _CUTS for twin in _same_cuts(node)}

    def _is_copy(self, value: Value) -> bool:
        behind = self.candidates.behind
        return behind(value, VIEW_OPS) in {behind(chosen, VIEW_OPS) for chosen in self.chosen}

    # ---- The kinds of head

    def _is_marked(self, value: Value) -> bool:
        node, reason = value.node, self.ranking.nominated[value]
        is_named_copy = node.op == "Identity" and (is_called_output(node) or (is_named(node) and not node.scope))
        return reason == LISTED or (reason == UNUSED and (is_named_copy or self.is_frozen))

    def _is_same_network(self, value: Value) -> bool:
        own = self._kernels([value])
        shares_input = bool(self._inputs([value]) & self._inputs(self.chosen))
        return bool(own & self._kernels(self.chosen)) or (shares_input and (self.is_frozen or not own))

    def _is_new_head(self, value: Value, may_need_more: bool) -> bool:
        has_own_kernels = self._kernels([value]) & ~self._kernels(self.chosen)
        if not has_own_kernels or is_scalar(value.node):
            return False
        return self._is_same_network(value) and (may_need_more or not self._needs_more(value))

    def _is_other_part(self, value: Value) -> bool:
        """Whether it comes from the same last layers as the chosen ones, and tells something that they do not."""
        reason, parts = self.ranking.nominated[value], self.parts
        if reason not in (UNUSED, JUDGED) or is_scalar(value.node) or value.node.op == "Exit":
            return False
        theirs, own = self._since_last_layers(self.chosen), self._since_last_layers([value], self._known())
        last_layers = own & parts.layers
        if not last_layers or not last_layers <= theirs:
            return False
        inner = self.candidates.behind(value, VIEW_OPS)
        if inner.node in theirs:  # a step on the way, unless it is another result of the same op
            steps = (source for node in theirs for source in node.inputs)
            return len(inner.node.outputs) > 1 and inner not in {*steps, *self.chosen}
        # A loss may judge the prediction in any number of forms.
        cuts = (node for node in own if node.op in _CUTS and (node not in theirs or len(node.outputs) > 1))
        return reason == UNUSED or any(cuts)

    def _is_other_scale(self, value: Value) -> bool:
        """Whether it is a head that is used again on other features, as a detector's is for each size."""
        is_end = self.ranking.nominated[value] == UNUSED and value.node.op != "Exit" and not is_scalar(value.node)
        alike = [chosen for chosen in self.chosen if self._inputs([chosen]) == self._inputs([value])]
        if not is_end or not alike or any(self._kernels([chosen]) == self._kernels([value]) for chosen in self.chosen):
            return False
        own, theirs = (self._since_last_layers(values) & self.parts.layers for values in ([value], self.chosen))
        return own.isdisjoint(theirs) and bool(self._weights_of(own) & self._weights_of(theirs))

    def _weights_of(self, layers: set[Node]) -> set[Node]:
        forms = (source for layer in layers for source in self.parts.ingredients[layer])
        return self.parts.upstream(self.parts.weight_forms.intersection(forms)).intersection(self.parts.weights)

    def _fed_states(self) -> list[Value]:
        """A model that is run step by step needs each step's last state for the next step."""
        parts = self.parts

        def is_fed_state(node: Node) -> bool:
            merge = source_of(node.outputs[0], ("Exit", "Switch")).node
            starts = [value.node for value in merge.inputs if value.node.op == "Enter"]
            return merge.op == "Merge" and any(start in parts.fed and start not in parts.learned for start in starts)

        used = parts.upstream(value.node for value in self.chosen)
        exits = (node for node in parts.learned if node.op == "Exit" and node.outputs and not parts.depth[node])
        states = [node for node in parts.in_file_order(filter(is_fed_state, exits)) if not is_scalar(node)]
        loops = {node.scope for node in states if node in self.candidates.ends} & {node.scope for node in used}
        return [node.outputs[0] for node in states if node.scope in loops]

    def _repeated(self, value: Value) -> Value:
        """An author who repeats a result, such as a grey picture for each colour, goes on with that."""
        repeats = (user for user in value.node.users if user.op in _JOINS and user.inputs.count(value) > 1)
        alone = (user for user in repeats if self.candidates.behind(user.outputs[0], _JOINS) is value)
        return next((user.outputs[0] for user in alone if user.outputs[0] in self.others), value)

    # ---- All of them

    def _only_for_training(self, best: Value) -> set[Node]:
        """A generator's picture may go on into other networks, but only to train it."""
        handed_on = self.candidates.handed_on
        is_handed_on = best in handed_on or self.candidates.behind(best, VIEW_OPS) in handed_on
        return self.parts.after(value.node for value in handed_on) if is_handed_on else set()

    def _rivals(self) -> list[Value]:
        rivals: list[Value] = []
        for value in self.others:
            own = self._kernels([value])
            if own and not own & self._kernels([*self.chosen, *rivals]) and not is_scalar(value.node):
                rivals.append(value)
        return rivals

    def heads(self) -> Heads:
        for may_need_more in (False, True):
            while head := next((value for value in self.others if self._is_new_head(value, may_need_more)), None):
                self.chosen.append(head)
        for value in filter(self._is_marked, self.others):
            fits = self._is_same_network(value) and (self.is_frozen or not self._needs_more(value))
            if fits and not self._is_copy(value):
                self.chosen.append(value)
        if sum(map(self._is_marked, self.chosen)) < 2:  # or else the author has listed them
            for value in self.others:
                if self._is_other_scale(value) or (not self._needs_more(value) and self._is_other_part(value)):
                    self.chosen.append(self._repeated(value))
        if not self.parts.steps:  # an encoder that is published to be built on
            self.chosen += (value for value in self.others if self.ranking.nominated[value] in (LAST_LAYER, POOLED))
        self.chosen += self._fed_states()
        best, *more = dict.fromkeys(self.chosen)
        more.sort(key=lambda value: (self.parts.position[value.node], value.number))
        return Heads([best, *more], self._rivals())


def find_heads(ranking: Ranking) -> Heads:
    return _Chooser(ranking).heads() if ranking.ranked else Heads([], [])

"""A graph's losses and metrics, and the inputs that only they need: its labels."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cached_property

from tfckpt._analysis.parts import REDUCTIONS, Parts, is_scalar, may_be_float
from tfckpt._graph.gradients import gradient_name
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.patterns import ADDS, SHAPE_OPS
from tfckpt._graph.walks import follow, reach

_LOSS_WORD = re.compile(r"(?i)loss|cost|entropy")
_ARRAY_STATE_OP = re.compile(r"TensorArray(V|Write|Scatter|Split|$)")
_COUNTING_OPS = frozenset({"Equal", "NotEqual", "InTopK", "InTopKV2", "EditDistance"})
DECODERS = frozenset({"CTCGreedyDecoder", "CTCBeamSearchDecoder"})
SUMS = frozenset({*ADDS, "AddN"})
#: They turn an error into its size.
DISTANCE_OPS = frozenset({"Square", "Pow", "Abs", "L2Loss"})


def _is_array_state(node: Node) -> bool:
    """A TensorArray leaves a loop as a float scalar, which only orders its reads and writes."""
    source = source_of(node.outputs[0], {"Merge", *ops_with(Trait.ROUTES)}).node
    return bool(_ARRAY_STATE_OP.match(source.op))


def _takes_lengths(node: Node, lengths: Value, forms: set[Node]) -> bool:
    """Whether a decoder takes this input, or one of the forms made of it, as the lengths of its sequences."""
    decodes = node.op in DECODERS or node.op == "ReverseSequence"
    return decodes and any(value is lengths or value.node in forms for value in node.inputs[1:])


class Losses:
    def __init__(self, parts: Parts) -> None:
        self.parts = parts

    @cached_property
    def backward_passes(self) -> list[tuple[set[Node], set[Node]]]:
        """For each backward pass, its own nodes and the forward nodes that it differentiates."""
        nodes = self.parts.graph.nodes
        passes: dict[str, tuple[set[Node], set[Node]]] = defaultdict(lambda: (set(), set()))
        for node in self.parts.nodes:
            if (name := gradient_name(node.name)) and name.scope and name.of in nodes:
                own, differentiated = passes[name.scope]
                own.add(node)
                differentiated.add(nodes[name.of])
        return list(passes.values())

    @cached_property
    def _minimized(self) -> list[Node]:
        """Where each backward pass begins."""
        parts, tops = self.parts, list[Node]()
        for _, nodes in self.backward_passes:
            tops += map(self._total, sorted(nodes - parts.before(nodes), key=lambda node: node.name))
        tops = [top for top in tops if top.outputs and not parts.depth[top] and top not in parts.training]
        tops = [top for top in tops if not _is_array_state(top)]
        return list(filter(is_scalar, tops)) or tops

    def _total(self, start: Node) -> Node:
        """Sums and renamings leave no trace in the backward pass, so follow them."""

        def onward(node: Node) -> Node | None:
            users = {user for user in self.parts.users[node] if user in self.parts.forward and user.op not in SHAPE_OPS}
            user = users.pop() if len(users) == 1 else None
            # Fetching a node that waits for others would run their updates.
            return user if user and not user.after and (user.op == "Identity" or user.op in SUMS) else None

        return follow(start, onward)

    @cached_property
    def _scores(self) -> list[Node]:
        """The single numbers that the forward pass ends in."""
        parts = self.parts
        reduced = parts.downstream(node for node in parts.learned if node.op in REDUCTIONS)
        ends = parts.in_file_order(node for node in reduced if not parts.results[node] and not parts.depth[node])
        numbers = (node for node in ends if is_scalar(node) and may_be_float(node))
        return [node for node in numbers if not self._only_updates(node) and not _is_array_state(node)]

    def _only_updates(self, node: Node) -> bool:
        users = self.parts.users[node]
        return bool(users) and all(has(user, Trait.CHANGES_VARIABLE) for user in users)

    @cached_property
    def _objectives(self) -> list[Node]:
        listed = [node for node in self.parts.network.collection_nodes("losses") if not self.parts.depth[node]]
        return [*self._minimized, *filter(is_scalar, listed)]

    # ---- Labels

    def _takers(self, value: Value) -> list[Node]:
        return [node for node in self.parts.results[value.node] if value in node.inputs]

    @cached_property
    def labels(self) -> set[Value]:
        """The inputs that reach a loss without passing through a layer."""
        parts = self.parts
        if not parts.layers:
            return set()
        features, reaching = parts.upstream(parts.layers), parts.upstream([*self._objectives, *self._scores])
        late = [
            value
            for value in parts.required
            if not reaching.isdisjoint(takers := self._takers(value))
            and (features.isdisjoint(takers) or self._picks_scores(takers))
        ]
        # A temperature or a threshold also joins after the last layer.
        labels = [value for value in late if value.shape != ()] or late
        return {value for value in labels if not self._completes_prediction(value)}

    @cached_property
    def _around_products(self) -> tuple[set[Node], set[Node]]:
        layers = self.parts.layers & self.parts.products
        return self.parts.upstream(layers), self.parts.downstream(layers)

    def _picks_scores(self, takers: list[Node]) -> bool:
        """Whether an input picks from the model's scores. A CRF's tags do, though they also look up weights."""
        before, scores = self._around_products
        if not before.isdisjoint(takers):
            return False
        own = self.parts.downstream(takers)
        picks = (node for node in own if node.op.startswith("Gather") and len(node.inputs) > 1)
        return any(node.inputs[0].node in scores and node.inputs[0].node not in own for node in picks)

    def _completes_prediction(self, value: Value) -> bool:
        """Whether a late input is part of the prediction, as a mask is, or the picture that a residual is added to."""
        parts = self.parts
        own = reach(self._takers(value), lambda node: () if node in parts.learned else parts.results[node])
        meetings = own & parts.learned
        if any(_takes_lengths(node, value, own - meetings) for node in meetings):
            return True
        if not meetings or not self._measured.isdisjoint(meetings):
            return False
        return all(self._adds_residual(node) or self._leads_to_softmax(node) for node in meetings)

    @cached_property
    def _measured(self) -> set[Node]:
        """What follows a reduction or a logarithm past the last layer."""
        parts = self.parts
        past = parts.learned - parts.upstream(parts.layers)
        return parts.downstream(node for node in past if node.op in REDUCTIONS or node.op.startswith("Log"))

    def _adds_residual(self, node: Node) -> bool:
        return node.op in SUMS and not any(result.op in DISTANCE_OPS for result in self.parts.results[node])

    def _leads_to_softmax(self, node: Node) -> bool:
        return any(later.op == "Softmax" for later in self.parts.downstream([node]) - self._measured)

    @cached_property
    def labelled(self) -> set[Node]:
        """The forward nodes whose values depend on a label."""
        return self.parts.downstream(node for value in self.labels for node in self._takers(value))

    # ---- The answers

    @cached_property
    def _counting(self) -> set[Node]:
        """The nodes that count right answers: every way to them from the model leads through a comparison."""
        parts = self.parts
        smooth = reach(parts.layers, lambda node: [n for n in parts.results[node] if n.op not in _COUNTING_OPS])
        return parts.learned - smooth if parts.layers else set()

    @cached_property
    def losses(self) -> list[Node]:
        totals = self.parts.downstream(self.parts.forward.intersection(self._objectives))
        others = [node for node in self._scores if node not in self._counting]
        likely = [node for node in others if node in totals or node in self.labelled or _LOSS_WORD.search(node.name)]
        return list(dict.fromkeys([*self._minimized, *map(self._original, likely), *self._objectives]))

    def _original(self, node: Node) -> Node:
        """The loss itself, where this is a checked or delayed copy of one."""
        source = source_of(node.outputs[0])
        copied = (loss for loss in self._objectives if source_of(loss.outputs[0]) is source)
        return node if node in self._objectives else next(copied, node)

    @cached_property
    def metrics(self) -> list[Node]:
        return [node for node in self._scores if node in self._counting and node in self.labelled]

"""The values that could be a model's outputs, each with the reason for thinking so. output_ranking.py orders them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from tfckpt._analysis.losses import DISTANCE_OPS, SUMS, Losses
from tfckpt._analysis.parts import LOSS_SCOPE, REDUCTIONS, is_scalar, producers
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has, variable_behind
from tfckpt._graph.patterns import DIVISIONS, RESHAPES, SHAPE_OPS
from tfckpt._graph.walks import follow, reach
from tfckpt._names import uncounted


class Reason(NamedTuple):
    points: float
    #: Users read this. It goes on from "This tensor".
    text: str


GENERATED = Reason(7, "is made by one network and judged by another")
LISTED = Reason(6, "is in a collection of outputs")
FORK = Reason(3.5, "is what several parts of a loss are computed from")
UNUSED = Reason(3, "is an end of the graph")
LAST_LAYER = Reason(3.25, "is the output of the last of a stack of layers")
POOLED = Reason(3.25, "sums up the output of a stack of layers")
JUDGED = Reason(3, "is what a loss or a metric judges")
WATCHED = Reason(2, "is used only by summaries or statistics")
REUSED = Reason(2, "goes through the same weights as an input does")
LATE = Reason(1.5, "comes after the last layer")

OUTPUT_WORD = re.compile(
    r"(?i)out(put)?s?(?![a-z])|pred|prob|logit|score|class|detect|box|embedding|result|recon|generat|sample|action"
    r"|policy|infer|final|y_?hat|softmax"
)
_OUTPUT_COLLECTION = re.compile(r"(?i)outputs?|predict\w*|pred\w*|logits|inference\w*")
#: Scopes that TensorFlow's own bookkeeping opens.
_UPKEEP_SCOPE = re.compile(r"(?i)zero_fraction|summar|assert|report_uninit|(Initial|Regular)izer/|moments/|MovingAvg")
#: Names that TensorFlow gives by default, though no op is called so.
_DEFAULT_NAMES = frozenset({"truediv", "div", "clipbyvalue", "stack", "unstack", "tensordot", "convolution"})
_LOSS_OPS = DISTANCE_OPS | {
    *("Log", "Log1p", "Neg", "SquaredDifference", "ArgMax", "Equal"),
    *("SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss"),
}
CLIP_OPS = frozenset({"Maximum", "Minimum", "ClipByValue"})
VIEW_OPS = frozenset({"Identity", *RESHAPES, "Transpose", "StopGradient", "CheckNumerics"})
_CUTS_AND_SCALINGS = VIEW_OPS | SUMS | {"StridedSlice", "Slice", "Sub", "Mul", *DIVISIONS}
_SEVERAL_RESULTS = re.compile(
    r"TopK(V2)?|Split(V)?|Unpack|IdentityN|\w*PartitionedCall|CombinedNonMaxSuppression|CTC\w+Decoder"
)
MOST_OUTPUTS = 24


def is_named(node: Node) -> bool:
    """Whether the author chose the name, as far as one can tell."""
    last = uncounted(node.name.rpartition("/")[2]).replace("_", "").lower()
    return not (node.op.lower().startswith(last) or last in _DEFAULT_NAMES)


def is_called_output(node: Node) -> bool:
    return is_named(node) and bool(OUTPUT_WORD.search(node.name.rpartition("/")[2]))


def is_verdict(value: Value) -> bool:
    """Whether it holds one number for each example, or for each place in it."""
    return value.shape is not None and (len(value.shape) < 2 or value.shape[-1] == 1)


class Candidates:
    def __init__(self, losses: Losses, keys: Collection[str] | None) -> None:
        self.losses, self.parts, self.keys = losses, losses.parts, keys
        parts = self.parts
        #: What follows from the layers and needs no label.
        self.model = (parts.learned & parts.forward) - losses.labelled - set(losses.losses)
        self.layers = (parts.layers - losses.labelled - self.untrained - self.unsaved) or parts.layers
        #: The part of the model past its last layer.
        self.tail = self.model - parts.before(self.layers)

    def _layers_of(self, weights: set[Node]) -> set[Node]:
        parts = self.parts
        forms = reach(weights, lambda node: parts.weight_forms.intersection(parts.results[node]))
        return {layer for form in forms for layer in parts.results[form] if layer in parts.layers}

    @cached_property
    def unsaved(self) -> set[Node]:
        """What depends on weights that the checkpoint lacks."""
        saved = {item.variable for item in self.parts.network.saved if self.keys is None or item.key in self.keys}
        lacking = {node for node in self.parts.weights if node not in saved and node.op != "Const"}
        return self.parts.downstream(lacking) if len(lacking) < len(self.parts.weights) else set()

    @cached_property
    def untrained(self) -> set[Node]:
        """What follows the layers that no optimizer trains, unless a trained layer comes later."""
        parts = self.parts
        trained = self._layers_of(parts.stepped(parts.steps))
        if not trained:
            return set()
        idle = (parts.layers & parts.products) - parts.upstream(trained)
        return parts.downstream(idle)

    def can_be_fetched(self, node: Node) -> bool:
        if not node.outputs or self.parts.depth[node]:
            return False
        is_array = node.op.startswith("TensorArray") and "Gather" not in node.op
        return not is_array and node.outputs[0].kind != "opaque"

    # ---- The ends of the graph

    @cached_property
    def ends(self) -> set[Node]:
        """The model's nodes that nothing but bookkeeping uses."""
        parts = self.parts
        spent, stored, ends = set[Node](), set[Node](), set[Node]()
        inner = reach((source for layer in self.layers for source in producers(layer)), producers)
        all_scalar = all(map(is_scalar, parts.layers))
        for node in reversed(parts.graph.order):
            if node not in self.model:
                continue
            users = [user for user in parts.users[node] if user not in parts.gradients]
            if any(user in parts.forward and user not in spent and user.op not in SHAPE_OPS for user in users):
                continue
            if any(user in stored or has(user, Trait.CHANGES_VARIABLE) or "Enqueue" in user.op for user in users):
                stored.add(node)
            is_statistic = is_scalar(node) and not all_scalar and (users or not is_named(node))
            is_statistic = is_statistic or (not spent.isdisjoint(users) and self._starts_loss(node))
            if node in stored or is_statistic or not self.can_be_fetched(node) or _UPKEEP_SCOPE.search(node.name):
                spent.add(node)
            elif node not in inner:
                ends.add(node)
        return ends

    def is_watched(self, node: Node) -> bool:
        return any(user not in self.parts.gradients and user.op not in SHAPE_OPS for user in self.parts.users[node])

    @cached_property
    def taps(self) -> set[Node]:
        """The ends that only reshape a hidden layer's output. BERT makes one for each layer."""
        views = [node for node in self.ends if node.op in VIEW_OPS and not is_named(node) and node.inputs]
        hidden = self.parts.before(self.layers) if views else set()
        return {node for node in views if self.behind(node.outputs[0], VIEW_OPS).node in hidden}

    def _last_layers(self) -> Iterator[Value]:
        """The last tap is no end if a head goes on from it. It has the same form and name as the others."""

        def kind(node: Node) -> tuple[str, str, str, int]:
            return node.scope, uncounted(node.name), node.op, len(node.outputs[0].shape or ())

        parts = self.parts
        for tap in {kind(node): node for node in parts.in_file_order(self.taps)}.values():
            later = parts.after([tap.inputs[0].node]) & self.model
            twins = [
                node for node in parts.in_file_order(later - self.taps) if node.outputs and kind(node) == kind(tap)
            ]
            yield from (node.outputs[0] for node in twins[-1:] if node.outputs[0].shape == tap.outputs[0].shape)

    def _pooled(self, last: Value) -> list[Value]:
        """BERT sums a text up by its first place, through a layer with a tanh."""
        cuts = (user for user in self.parts.results[last.node] if user.op == "StridedSlice")
        return [node.outputs[0] for node in self.parts.in_file_order(self.parts.after(cuts)) if node.op == "Tanh"][:1]

    # ---- What the losses judge

    def is_error(self, node: Node) -> bool:
        """Whether it is a difference of which only the size is used."""
        ops = {result.op for result in self.parts.results[node]}
        return node.op == "Sub" and bool(ops) and ops <= DISTANCE_OPS

    def _starts_loss(self, node: Node) -> bool:
        users = {result.op for result in self.parts.results[node]}
        return (
            (node.op in _LOSS_OPS and not (node.op == "Square" and "normalize" in node.name))
            or self.is_error(node)
            or (node.op in REDUCTIONS and is_scalar(node))
            or ((node.op in SUMS or node.op == "Sub") and users == {"Log"})
            or (node.op == "Reshape" and users == {"SoftmaxCrossEntropyWithLogits"} and not is_named(node))
        )

    def _comparing_filters(self) -> set[Node]:
        """Fixed filters that are applied to several things so as to compare them, as in a perceptual loss."""
        parts = self.parts
        fixed = [n for n in (parts.products & parts.forward) - parts.layers if len(n.inputs) > 1]
        fixed = [n for n in fixed if n.inputs[1].node not in parts.fed and n.inputs[1].node not in parts.learned]
        uses = Counter(node.inputs[1] for node in fixed)
        on_plain_data = {node.inputs[1].shape for node in fixed if node not in parts.learned}
        return {node for node in fixed if uses[node.inputs[1]] > 1 or node.inputs[1].shape in on_plain_data}

    @cached_property
    def _loss_side(self) -> set[Node]:
        """The arithmetic of the losses and metrics, as opposed to the model that they judge."""
        parts, losses = self.parts, self.losses
        past = self.tail - parts.layers
        near = past & parts.upstream([*losses.losses, *losses.metrics])
        starts = {node for node in near if self._starts_loss(node)} | (near & self._comparing_filters())
        starts |= {node for node in past if LOSS_SCOPE.search(node.name)}
        # A root after a sum of squares normalises the output, which is still the model's work.
        inside = reach(starts, lambda node: [user for user in parts.users[node] if user in near and user.op != "Rsqrt"])
        return inside | losses.labelled | set(losses.losses)

    @cached_property
    def judged(self) -> set[Value]:
        """What the losses and metrics are computed from."""
        side = self._loss_side
        taken = {value for node in side if node.op not in SHAPE_OPS for value in node.inputs}
        values = (value for value in taken if value.node in self.model and value.node not in side)
        return {self._unflattened(self._outside(value)) for value in values}

    def _unflattened(self, value: Value) -> Value:
        """The prediction itself, where it and its label were both flattened to be compared."""
        node = value.node
        if node.op != "Reshape" or is_named(node) or not node.inputs:
            return value
        source, beside = node.inputs[0], (other for user in node.users for other in user.inputs)
        flattened = value.shape is not None and len(source.shape or ()) > len(value.shape)
        alike = any(other.node.op == "Reshape" and other.node not in self.parts.learned for other in beside)
        return source if flattened and alike and source.node in self.model else value

    def _forks(self) -> list[Value]:
        """The values that several judged ones are cut or scaled from, such as a picture with several losses."""

        def has_one_use(node: Node) -> bool:
            return len(self.parts.results[node]) == 1 and node not in self.parts.layers

        forks = Counter(self.behind(value, _CUTS_AND_SCALINGS, has_one_use) for value in self.judged)
        shared = [value for value, count in forks.items() if count > 1 and value not in self.judged]
        leading = self.parts.upstream(node for node in self.ends if not self.is_watched(node))
        return [value for value in shared if value.node not in leading]

    def _outside(self, value: Value) -> Value:
        """What a cond was given, for a value inside it."""
        return self.behind(value, VIEW_OPS | {"Switch"}, lambda node: bool(self.parts.depth[node]))

    def behind(self, value: Value, ops: Collection[str], allowed: Callable[[Node], bool] = bool) -> Value:
        """Look back through nodes with these ops, as long as each has one input from the model."""

        def earlier(value: Value) -> Value | None:
            node = value.node
            if node.op not in ops or not allowed(node):
                return None
            own = self.model.intersection(self.parts.ingredients[node])
            sources = {source for source in node.inputs if source.node in own}
            return sources.pop() if len(sources) == 1 else None

        return follow(value, earlier)

    def _unviewed(self, value: Value) -> Value:
        return self.behind(value, VIEW_OPS | {"ConcatV2"}, lambda node: not is_named(node))

    # ---- One network that feeds another

    def _handed_to(self, layers: set[Node]) -> set[Value]:
        """What the rest of the model gives these layers."""
        inside = self.parts.downstream(layers)
        given = {value for layer in layers for value in layer.inputs if value.node in self.model}
        return {self._unviewed(value) for value in given if value.node not in inside}

    def _stand_ins(self) -> Iterator[Value]:
        """Results that go through the same weights as an input does."""
        parts = self.parts
        by_weight: dict[Node, set[Node]] = defaultdict(set)
        for layer in parts.layers:
            for value in layer.inputs:
                if value.node in parts.weight_forms:
                    by_weight[variable_behind(value) or value.node].add(layer)
        for layers in by_weight.values():
            first = {layer for layer in layers if parts.learned.isdisjoint(parts.ingredients[layer])}
            if first and first != layers:
                recurrent = parts.downstream(first)
                yield from (value for value in self._handed_to(layers - first) if value.node not in recurrent)

    def _trained_through_others(self) -> Iterator[Value]:
        """Results that are trained through a later network, whose own weights that optimizer leaves alone."""
        parts = self.parts
        for own, differentiated in self.losses.backward_passes:
            trained = self._layers_of(parts.stepped(parts.steps & reach(own, parts.users.__getitem__)))
            later = (differentiated & parts.layers & parts.products) - parts.upstream(trained)
            yield from self._handed_to(later & parts.downstream(trained))

    @cached_property
    def handed_on(self) -> dict[Value, Reason]:
        values = {*self._stand_ins(), *self._trained_through_others()}
        later = self.parts.after(value.node for value in values)
        first = [value for value in values if value.node not in later]
        first.sort(key=lambda value: (self.parts.position[value.node], value.number))
        return {value: GENERATED if self._meets_critic(value) else REUSED for value in first[:MOST_OUTPUTS]}

    def _meets_critic(self, value: Value) -> bool:
        parts = self.parts
        later = parts.downstream(parts.after([value.node]) & parts.layers)
        return any(is_verdict(judged) for judged in self.judged if judged.node in later)

    # ---- All of them

    def _by_structure(self) -> Iterator[tuple[Value, Reason]]:
        for node in self.ends:
            values = node.outputs[: MOST_OUTPUTS if _SEVERAL_RESULTS.fullmatch(node.op) else 1]
            yield from ((value, WATCHED if self.is_watched(node) else UNUSED) for value in values)
        for value in self.judged:
            yield value, JUDGED
            yield self._unviewed(self.behind(value, CLIP_OPS, lambda node: "clip" in node.name.lower())), LATE
            if value.node.op == "Mul" and self.model.issuperset(producers(value.node)):
                yield from ((factor, LATE) for factor in value.node.inputs if factor.node in self.tail)
        yield from ((value, FORK) for value in self._forks())
        yield from self.handed_on.items()
        for last in self._last_layers():
            yield last, LAST_LAYER
            yield from ((value, POOLED) for value in self._pooled(last))

    def _by_name(self) -> Iterator[tuple[Value, Reason]]:
        parts = self.parts
        for node in filter(self.can_be_fetched, self.tail):
            if node.op in ("Softmax", "Sigmoid", "ArgMax") or is_called_output(node):
                yield node.outputs[0], LATE
        # A count of detections uses only the shapes of the model's results.
        for node in (reach(self.model, parts.users.__getitem__) & parts.forward) - parts.learned:
            if node.op == "Identity" and not parts.users[node] and is_called_output(node):
                yield node.outputs[0], UNUSED
        for collection in filter(_OUTPUT_COLLECTION.fullmatch, parts.network.collections):
            values = filter(None, map(parts.graph.value, parts.network.collection(collection)))
            yield from ((value, LISTED) for value in values if value.node in self.model)

    def nominate(self) -> dict[Value, Reason]:
        """Each candidate, with the strongest reason for it."""
        found: dict[Value, Reason] = {}
        for value, reason in (*self._by_structure(), *self._by_name()):
            if self.can_be_fetched(value.node):
                found[value] = max(reason, found.get(value, reason))
        clean = [v for v in found if not LOSS_SCOPE.search(v.node.name) and not _UPKEEP_SCOPE.search(v.node.name)]
        return {value: found[value] for value in clean or found}

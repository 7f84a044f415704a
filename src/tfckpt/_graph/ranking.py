"""Which tensors are a model's outputs, best first.

Structure nominates: what inference ends in, what feeds a loss, and what stands in for an input (a GAN's
samples). Ops, names and the share of the weights that a tensor uses then decide the order.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from tfckpt._graph.anatomy import LOSS_SCOPE, REDUCTIONS, SHAPE_OPS, UPDATE_OP, Anatomy
from tfckpt._graph.graph import VARIABLE_OPS, Port
from tfckpt._graph.saver import saved_tensors
from tfckpt._graph.walks import reach

_OUTPUT_WORD = re.compile(
    r"(?i)out(put)?s?(?![a-z])|pred|prob|logit|score|class|detect|box|embedding|result|recon|generat|sample|action"
    r"|policy|infer|final|y_?hat|softmax"
)
_OUTPUT_COLLECTION = re.compile(r"(?i)outputs?|predict\w*|pred\w*|logits|inference\w*")
_NOISE_SCOPE = re.compile(r"(?i)zero_fraction|summar|assert|report_uninit|Initializer/|Regularizer/|moments/|MovingAvg")
_OP_BONUS = {"Softmax": 2.5, "Sigmoid": 2, "Tanh": 1, "ArgMax": 1, "TopKV2": 1, "LogSoftmax": 1, "Multinomial": 1}
_LOSS_OPS = frozenset(
    {"Log", "Log1p", "LogSoftmax", "Neg", "Square", "Abs", "Pow", "SquaredDifference", "L2Loss", "ArgMax", "Equal"}
    | {"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits", "CTCLoss"}
)
_CLIP_OPS = ("Maximum", "Minimum", "ClipByValue")
_VIEW_OPS = ("Identity", "Reshape", "ConcatV2", "Squeeze", "ExpandDims", "Transpose", "StopGradient")
_SEVERAL_RESULTS = re.compile(
    r"TopK(V2)?|Split(V)?|IdentityN|\w*PartitionedCall|CombinedNonMaxSuppression|CTC\w+Decoder"
)
_SHORT, _LONG = 8, 24


class Ranking:
    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy, self.flow, self.ops = anatomy, anatomy.flow, anatomy.ops
        self.model = (anatomy.learned & anatomy.forward) - anatomy.labelled - set(anatomy.losses)
        #: Past the last layer.
        self.tail = self.model - anatomy.upstream([s for name in anatomy.layers for s in anatomy.carried(name)])

    def _is_named(self, name: str) -> bool:
        """Whether the author chose the name, as far as one can tell."""
        last = re.sub(r"_\d+$", "", name.rpartition("/")[2]).replace("_", "").lower()
        op = self.ops[name].lower()
        return not (op.startswith(last) or last in ("truediv", "div", "clipbyvalue", "stack", "unstack", "tensordot"))

    def _is_detail(self, name: str) -> bool:
        dtype = self.anatomy.shapes.dtype(Port(name, 0))
        unusable = self.flow.depth[name] or (dtype is not None and dtype.kind == "opaque")
        return bool(unusable or (self.ops[name].startswith("TensorArray") and "Gather" not in self.ops[name]))

    @cached_property
    def _ends(self) -> set[str]:
        """Model nodes that nothing but bookkeeping uses."""
        anatomy, spent, stored, ends = self.anatomy, set[str](), set[str](), set[str]()
        before = reach((source for name in anatomy.layers for source in self.flow.sources(name)), self.flow.sources)
        scalar_model = all(map(anatomy.is_scalar, anatomy.layers))
        for name in reversed(self.flow.order):
            if name not in self.model:
                continue
            users = [user for user in self.flow.consumers[name] if user not in anatomy.gradients]
            if any(user in anatomy.forward and user not in spent and self.ops[user] not in SHAPE_OPS for user in users):
                continue
            if any(
                user in stored or UPDATE_OP.fullmatch(self.ops[user]) or "Enqueue" in self.ops[user] for user in users
            ):
                stored.add(name)
            check = anatomy.is_scalar(name) and not scalar_model and (users or not self._is_named(name))
            if name in stored or check or self._is_detail(name) or _NOISE_SCOPE.search(name):
                spent.add(name)
            elif name not in before:
                ends.add(name)
        return ends

    @cached_property
    def _loss_side(self) -> set[str]:
        """The arithmetic of the losses and metrics, as opposed to the model that they judge."""
        anatomy = self.anatomy
        judged = anatomy.upstream([*anatomy.losses, *anatomy.metrics])
        near = (judged & self.tail) - anatomy.layers
        seeds = {name for name in near if self._starts_loss(name)}
        seeds |= {name for name in self.tail - anatomy.layers if LOSS_SCOPE.search(name)}

        def onward(name: str) -> list[str]:
            return [user for user in self.flow.consumers[name] if user in near and self.ops[user] != "Rsqrt"]

        return reach(seeds, onward) | anatomy.labelled | set(anatomy.losses)

    def _user_ops(self, name: str) -> set[str]:
        return {self.ops[user] for user in self.flow.consumers[name] if user in self.anatomy.forward} - SHAPE_OPS

    def _is_residual(self, name: str) -> bool:
        return self.ops[name] == "Sub" and set() < self._user_ops(name) <= {"Square", "Pow", "Abs", "L2Loss"}

    def _starts_loss(self, name: str) -> bool:
        op, users = self.ops[name], self._user_ops(name)
        return bool(
            (op in _LOSS_OPS and not (op == "Square" and "normalize" in name))
            or self._is_residual(name)
            or (op in REDUCTIONS and self.anatomy.is_scalar(name))
            or (op in ("Add", "AddV2", "Sub") and users == {"Log"})
            or (op == "Reshape" and users == {"SoftmaxCrossEntropyWithLogits"} and not self._is_named(name))
        )

    def _judged(self) -> set[Port]:
        """What the losses and metrics are computed from."""
        users = (name for name in self._loss_side if self.ops[name] not in SHAPE_OPS)
        sources = {source for name in users for source in self.flow.inputs[name]}
        return {source for source in sources if source.node in self.model and source.node not in self._loss_side}

    def _unclipped(self, name: str) -> str:
        for _ in range(2):
            inner = [source for source in self.flow.sources(name) if source in self.model]
            if self.ops[name] in _CLIP_OPS and len(inner) == 1 and "clip" in name.lower():
                name = inner[0]
        return name

    def _stand_ins(self) -> set[Port]:
        """Results that go through the same weights as an input does."""
        anatomy, found = self.anatomy, set()
        by_weight: dict[str, list[str]] = defaultdict(list)
        for layer in anatomy.layers:
            for source in self.flow.sources(layer):
                if source not in anatomy.fed and source not in anatomy.learned:
                    by_weight[self._behind(source)].append(layer)
        for layers in by_weight.values():
            direct = {name for name in layers if anatomy.learned.isdisjoint(anatomy.carried(name))}
            if direct and len(direct) < len(layers):
                recurrent = anatomy.downstream(direct)
                sources = (s for name in layers if name not in direct for s in self.flow.inputs[name])
                found |= {self._viewed(s) for s in sources if s.node in self.model and s.node not in recurrent}
        return found

    def _behind(self, name: str) -> str:
        sources = self.flow.sources(name)
        return sources[0] if sources and self.ops[sources[0]] in VARIABLE_OPS else name

    def _viewed(self, tensor: Port) -> Port:
        for _ in range(8):
            inner = [source for source in self.flow.inputs[tensor.node] if source.node in self.model]
            if self.ops[tensor.node] not in _VIEW_OPS or len(inner) != 1 or self._is_named(tensor.node):
                break
            tensor = inner[0]
        return tensor

    def _results(self, name: str) -> list[Port]:
        several = _SEVERAL_RESULTS.fullmatch(self.ops[name])
        count = (self.anatomy.shapes.count(name) or (2 if self.ops[name].startswith("TopK") else 1)) if several else 1
        return [Port(name, number) for number in range(min(count, _LONG))]

    def _by_name(self) -> Iterator[tuple[Port, float]]:
        anatomy = self.anatomy
        following = reach(self.model, self.flow.consumers.__getitem__) & anatomy.forward
        for name in self.tail | (following - anatomy.learned):  # the latter use only shapes, as a count does
            called = self._is_named(name) and _OUTPUT_WORD.search(name.rpartition("/")[2])
            if name in self.tail and (called or self.ops[name] in ("Softmax", "Sigmoid", "ArgMax")):
                yield Port(name, 0), 1.5
            elif called and self.ops[name] == "Identity" and not self.flow.consumers[name]:
                yield Port(name, 0), 3
        for collection in filter(_OUTPUT_COLLECTION.fullmatch, anatomy.graph.meta.collection_def):
            yield from ((Port(name, 0), 6) for name in anatomy.graph.collection_nodes(collection) if name in self.model)

    def _by_structure(self) -> Iterator[tuple[Port, float]]:
        anatomy, judged = self.anatomy, self._judged()
        for name in self._ends:
            watched = any(user not in anatomy.gradients for user in self.flow.consumers[name])
            yield from ((tensor, 2 if watched else 3) for tensor in self._results(name))
        for tensor in judged:
            inner = self._unclipped(tensor.node)
            yield tensor, 3 + (inner != tensor.node) * _OP_BONUS.get(self.ops[inner], 0)
            yield (self._viewed(tensor), 1.5) if inner == tensor.node else (Port(inner, 0), 2)
        stand_ins = self._stand_ins()
        later = anatomy.downstream(
            {user for tensor in stand_ins for user in self.flow.consumers[tensor.node]} & self.model
        )
        for tensor in sorted(t for t in stand_ins if t.node not in later)[:_LONG]:
            # Where all that follows is a verdict, this is a generator's sample and the point of the graph.
            after = anatomy.downstream({tensor.node})
            shapes = [anatomy.shapes.shape(t) for t in judged if t.node in after and t != tensor]
            verdicts = any(shape is not None and (len(shape) < 2 or shape[-1] == 1) for shape in shapes)
            yield tensor, 7 if verdicts else 2

    def _nominations(self) -> dict[Port, float]:
        points: dict[Port, float] = {}
        for tensor, worth in (*self._by_structure(), *self._by_name()):
            if not self._is_detail(tensor.node):
                points[tensor] = max(worth, points.get(tensor, 0))
        clean = {t: w for t, w in points.items() if not (LOSS_SCOPE.search(t.node) or _NOISE_SCOPE.search(t.node))}
        return clean or points

    def _merit(self, name: str) -> float:
        scope, last = name.rpartition("/")[::2]
        named, inner = self._is_named(name), name
        for _ in range(4):  # a renamed or reshaped softmax is as good as the softmax
            if self.ops[inner] in ("Identity", "Reshape", "Squeeze"):
                inner = next(iter(self.flow.sources(inner)), inner)
        merit = _OP_BONUS.get(self.ops[inner], 0) + 0.5 * bool(_OUTPUT_WORD.search(scope))
        merit += named * (0.5 + 0.5 * (self.ops[name] == "Identity") + 2 * bool(_OUTPUT_WORD.search(last)))
        merit -= 2 * bool(re.search(r"(?i)discrim|critic", name)) + 3 * self._is_residual(name)
        return merit - 3 * self.anatomy.is_scalar(name) - 3 * (name not in self.anatomy.fed)

    def outputs(self, needs: dict[str, int]) -> list[Port]:
        """`needs` has a bit mask of required inputs for each node."""
        anatomy, points = self.anatomy, self._nominations()
        bits = {Port(name, 0): 1 << number for number, name in enumerate(anatomy.variables)}
        weights = self.flow.spread(bits, set())
        saved = {item.variable for item in saved_tensors(anatomy.graph)}
        unsaved = sum(bit for v, bit in bits.items() if v.node not in saved and self.ops[v.node] != "Const")
        most = max((weights[tensor.node].bit_count() for tensor in points), default=0) or 1
        for tensor in points:
            used = weights[tensor.node]
            points[tensor] += self._merit(tensor.node) + 3 * used.bit_count() / most - 5 * bool(used & unsaved)
        position = {name: number for number, name in enumerate(self.ops)}
        ranked = sorted(points, key=lambda tensor: (-points[tensor], position[tensor.node], tensor.number))
        # A graph that was built in a loop, or once per GPU, has the same output many times.
        copies: dict[object, list[Port]] = defaultdict(list)
        for tensor in ranked:
            name = tensor.node
            copies[re.sub(r"_\d+", "", name), tensor.number, weights[name], needs[name]].append(tensor)
        repeats = {tensor for group in copies.values() if len(group) > 3 for tensor in group[1:]}
        ranked = [tensor for tensor in ranked if tensor not in repeats]
        best = points[ranked[0]] if ranked else 0
        return [t for i, t in enumerate(ranked[:_LONG]) if points[t] >= best - (8 if i < _SHORT else 1.5)]

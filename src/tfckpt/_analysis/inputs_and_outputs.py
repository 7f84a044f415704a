"""A graph's inputs, outputs, losses and train ops.

A node's first output is listed as `dense/Relu`. Its other outputs have a number, as in `split:1`.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tfckpt._analysis.losses import Losses
from tfckpt._analysis.output_candidates import Candidates
from tfckpt._analysis.output_heads import Heads, find_heads
from tfckpt._analysis.output_ranking import Ranking
from tfckpt._analysis.parts import Parts
from tfckpt._analysis.record import Record, strict_json
from tfckpt._graph.graph import Node, Value, ancestors
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.shapes import PartialShape
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import Error

#: The most losses, metrics and train ops to list, and the most values of a constant to print.
_MOST_LISTED, _MOST_VALUES = 10, 16


@dataclass(frozen=True)
class Input(Record):
    name: str
    dtype: str | None
    shape: PartialShape | None
    #: placeholder, or the queue or dataset whose batch this tensor is.
    source: str
    #: False where the graph has a default.
    required: bool
    #: The default, where it is a small constant.
    default: Any
    #: Its key in a signature.
    alias: str | None


@dataclass(frozen=True)
class Output(Record):
    name: str
    dtype: str | None
    shape: PartialShape | None
    #: The names of the inputs that must be fed to compute it.
    needs: list[str]
    op: str
    alias: str | None
    #: Where the output is a guess: what speaks for it and against it.
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Endpoints:
    inputs: list[Input]
    outputs: list[Output]
    losses: list[Output]
    metrics: list[Output]
    train_ops: list[str]


def small_constant(node: Node) -> Any:
    """The value of a Const node that is short enough to print, or None."""
    try:
        data = node.attrs.get("value") if node.op == "Const" else None
        if not isinstance(data, Data) or data.size > _MOST_VALUES:
            return None
        values = data.load()
    except Error:
        return None
    if values.dtype.name == "float32":  # 0.9, not 0.8999999761581421
        values = values.astype(str).astype(float)
    return strict_json(values.tolist())


class Finder:
    def __init__(self, network: Network, keys: Collection[str] | None = None) -> None:
        """`keys` are the checkpoint's. With them, an output whose weights are missing comes last."""
        self.network, self.graph, self._keys = network, network.graph, keys or None
        self.parts = Parts(network)
        self._bits = {value: 1 << number for number, value in enumerate(self.parts.required)}

    @cached_property
    def _stops(self) -> set[Node]:
        return {value.node for value in self._bits}

    @cached_property
    def _masks(self) -> dict[Node, int]:
        return self.parts.spread(self._bits, self._stops)

    def needs(self, target: Value | Node) -> list[Value]:
        """The inputs that must be fed to compute a value or to run a node."""
        node, values = (target, target.outputs[:1]) if isinstance(target, Node) else (target.node, [target])
        mask = self._masks.get(node, 0) | sum(self._bits.get(value, 0) for value in values)
        return [value for value, bit in self._bits.items() if mask & bit]

    def input(self, value: Value, alias: str | None = None) -> Input:
        node = value.node
        optional = node.op == "PlaceholderWithDefault" and value not in self._bits
        default = small_constant(node.inputs[0].node) if optional and node.inputs else None
        source = "queue" if has(node, Trait.FROM_QUEUE) else "dataset" if has(node, Trait.PIPELINE) else "placeholder"
        return Input(value.short_name, value.type_name, value.shape, source, not optional, default, alias)

    def output(self, value: Value, alias: str | None = None, reasons: Iterable[str] = ()) -> Output:
        needs = [source.short_name for source in self.needs(value)]
        return Output(value.short_name, value.type_name, value.shape, needs, value.node.op, alias, list(reasons))

    def _train_ops(self) -> list[Node]:
        parts = self.parts
        training = {n for n in parts.training - parts.saver if not parts.depth[n] and "Summary" not in n.op}
        ends = parts.in_file_order(n for n in training if training.isdisjoint([*parts.users[n], *n.followers]))
        ends = [node for node in ends if node.op in ("NoOp", "Identity") or has(node, Trait.CHANGES_VARIABLE)]
        ends = [node for node in ends if not any(value.type_name == "bool" for value in node.outputs)]
        # `minimize` ends in a group, or in the increment of the global step, which waits for the updates.
        groups = [node for node in ends if node.after]
        listed = [node for node in self.network.collection_nodes("train_op") if not parts.depth[node]]
        return list(dict.fromkeys([*groups, *listed] or [node for node in ends if node.op != "Identity"]))

    def _inputs(self, targets: list[Value | Node]) -> list[Value]:
        """What the targets use, the first target's inputs first, and then the graph's other placeholders."""
        found = [value for target in targets for value in self.needs(target)]
        used = ancestors((t if isinstance(t, Node) else t.node for t in targets), stop=self._stops)
        found += (n.outputs[0] for n in self.parts.nodes if n.op == "PlaceholderWithDefault" and n in used)
        if not self.network.signatures:
            found += (v for v in self._bits if not has(v.node, Trait.PIPELINE) and not self._is_plumbing(v.node))
        return found

    def _is_plumbing(self, placeholder: Node) -> bool:
        """Whether it only sets a variable, fills a queue or names a checkpoint."""
        users = self.parts.users[placeholder]
        return placeholder in self.parts.saver or (bool(users) and self.parts.effects.issuperset(users))

    def _declared(self) -> tuple[dict[Value, str], dict[Value, str]]:
        """The signatures' inputs and outputs, each with its first key."""
        inputs, outputs = dict[Value, str](), dict[Value, str]()
        for signature in self.network.signatures.values():
            for key, name in signature.inputs.items():
                if value := self.graph.value(name):
                    inputs.setdefault(value, key)
            pairs = [(value, key) for key, name in signature.outputs.items() if (value := self.graph.value(name))]
            # A TensorFlow signature has no order of its own, so its scores come first.
            if self.network.kind in ("meta", "saved_model"):
                pairs.sort(key=lambda pair: pair[0].type_name != "float32")
            for value, key in pairs:
                outputs.setdefault(value, key)
        return inputs, outputs

    @cached_property
    def _losses(self) -> Losses:
        return Losses(self.parts)

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(Candidates(self._losses, self._keys), self._masks)

    @cached_property
    def heads(self) -> Heads:
        """The outputs that make up the model, where no signature names them."""
        return Heads([], []) if self._declared()[1] or self.network.traced else find_heads(self._ranking)

    def endpoints(self) -> Endpoints:
        (aliases, declared), found = self._declared(), self._losses
        guessed = self._ranking.outputs([*self.heads.chosen, *self.heads.rivals]) if self.heads.chosen else {}
        outputs = [*declared, *guessed]
        losses = [node.outputs[0] for node in found.losses[:_MOST_LISTED]]
        metrics = [node.outputs[0] for node in found.metrics[:_MOST_LISTED]]
        train_ops = self._train_ops()[:_MOST_LISTED]
        inputs = dict.fromkeys([*aliases, *self._inputs([*outputs, *losses, *metrics, *train_ops])])
        return Endpoints(
            [self.input(value, aliases.get(value)) for value in inputs],
            [self.output(value, declared.get(value), guessed.get(value, ())) for value in outputs],
            [self.output(value) for value in losses],
            [self.output(value) for value in metrics],
            [node.name for node in train_ops],
        )

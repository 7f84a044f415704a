"""A graph's inputs, outputs, losses and train ops.

A name is the bare node name for output 0, and `node:k` otherwise.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tfckpt import _names
from tfckpt._graph.anatomy import UPDATE_OP, Anatomy
from tfckpt._graph.flow import PIPELINE_OPS, short_name
from tfckpt._graph.graph import Graph, PartialShape, Port
from tfckpt._graph.ranking import Ranking
from tfckpt._graph.record import Record
from tfckpt._graph.signatures import signatures_of
from tfckpt._graph.walks import reach
from tfckpt.errors import Error

_LISTED = 10
_DEFAULT_VALUES = 16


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


@dataclass(frozen=True)
class Endpoints:
    inputs: list[Input]
    outputs: list[Output]
    losses: list[Output]
    metrics: list[Output]
    train_ops: list[str]


def plain(value: Any) -> Any:
    """A value from `ndarray.tolist()` as strict JSON can hold it."""
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, bytes):
        return _names.decode(value)
    return (
        str(value) if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)) else value
    )


def small_constant(graph: Graph, name: str) -> Any:
    """The value of a Const node that is short enough to print, or None."""
    try:
        value = graph.constant(name)
    except Error:
        return None
    if value is None or value.size > _DEFAULT_VALUES:
        return None
    if value.dtype.name == "float32":  # 0.9, not 0.8999999761581421
        value = value.astype(str).astype(float)
    return plain(value.tolist())


class Finder:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.anatomy = graph, Anatomy(graph)
        self.flow, self.shapes = self.anatomy.flow, self.anatomy.shapes
        self.signatures = signatures_of(graph)
        self._bits = {tensor: 1 << number for number, tensor in enumerate(self.anatomy.required)}

    @cached_property
    def _masks(self) -> dict[str, int]:
        return self.flow.spread(self._bits, {tensor.node for tensor in self._bits})

    def needs(self, tensor: Port) -> list[Port]:
        mask = self._masks[tensor.node] | self._bits.get(tensor, 0)
        return [source for source, bit in self._bits.items() if mask & bit]

    def _dtype(self, tensor: Port) -> str | None:
        dtype = self.shapes.dtype(tensor)
        return dtype.name if dtype else None

    def input(self, tensor: Port, alias: str | None = None) -> Input:
        op, sources = self.graph.op(tensor.node), self.flow.sources(tensor.node)
        optional = op == "PlaceholderWithDefault" and tensor not in self._bits
        default = small_constant(self.graph, sources[0]) if optional and sources else None
        source, shape = PIPELINE_OPS.get(op, "placeholder"), self.shapes.shape(tensor)
        return Input(short_name(tensor), self._dtype(tensor), shape, source, not optional, default, alias)

    def output(self, tensor: Port, alias: str | None = None) -> Output:
        needs = [short_name(source) for source in self.needs(tensor)]
        shape, op = self.shapes.shape(tensor), self.graph.op(tensor.node)
        return Output(short_name(tensor), self._dtype(tensor), shape, needs, op, alias)

    def _train_ops(self) -> list[str]:
        anatomy = self.anatomy
        training = {name for name in anatomy.training - anatomy.saver if not self.flow.depth[name]}
        training -= {name for name in training if "Summary" in anatomy.ops[name]}
        ends = [n for n in anatomy.ops if n in training and not any(use.node in training for use in self.graph.uses[n])]
        ends = [n for n in ends if anatomy.ops[n] in ("NoOp", "Identity") or UPDATE_OP.fullmatch(anatomy.ops[n])]
        ends = [name for name in ends if self._dtype(Port(name, 0)) != "bool"]
        # `minimize` ends in a group, or in the increment of the global step, which waits for the updates.
        groups = [name for name in ends if self.flow.edges[name] != self.flow.inputs[name]]
        ends = [name for name in ends if anatomy.ops[name] != "Identity"]
        listed = [name for name in self.graph.collection_nodes("train_op") if not self.flow.depth[name]]
        return list(dict.fromkeys([*groups, *listed] or ends))[:_LISTED]

    def _inputs(self, targets: list[Port]) -> list[Port]:
        """What the targets use, the first target's inputs first, and then the graph's other placeholders."""
        ops, found = self.anatomy.ops, [source for target in targets for source in self.needs(target)]
        stops = {tensor.node for tensor in self._bits}
        used = reach((t.node for t in targets), lambda n: [] if n in stops else [p.node for p in self.flow.edges[n]])
        found += (Port(name, 0) for name, op in ops.items() if op == "PlaceholderWithDefault" and name in used)
        if not self.signatures:
            found += (t for t in self._bits if ops[t.node] not in PIPELINE_OPS and not self._is_plumbing(t.node))
        return list(dict.fromkeys(found))

    def _is_plumbing(self, name: str) -> bool:
        """A placeholder that only sets a variable, fills a queue or names a checkpoint."""
        users = self.flow.consumers[name]
        return name in self.anatomy.saver or (bool(users) and self.anatomy.effects.issuperset(users))

    def endpoints(self) -> Endpoints:
        anatomy, aliases, declared = self.anatomy, dict[Port, str](), dict[Port, str]()
        for signature in self.signatures.values():
            aliases |= {tensor: key for key, tensor in signature.inputs.items() if tensor not in aliases}
            scores_first = sorted(signature.outputs.items(), key=lambda item: self._dtype(item[1]) != "float32")
            declared |= {tensor: key for key, tensor in scores_first if tensor not in declared}
        outputs = list(declared) or ([] if self.graph.traced else Ranking(anatomy).outputs(self._masks))
        losses, metrics = ([Port(name, 0) for name in names[:_LISTED]] for names in (anatomy.losses, anatomy.metrics))
        train_ops = self._train_ops()
        inputs = self._inputs([*outputs, *losses, *metrics, *(Port(name, 0) for name in train_ops)])
        return Endpoints(
            [self.input(tensor, aliases.get(tensor)) for tensor in dict.fromkeys([*aliases, *inputs])],
            [self.output(tensor, declared.get(tensor)) for tensor in outputs],
            [self.output(tensor) for tensor in losses],
            [self.output(tensor) for tensor in metrics],
            train_ops,
        )


def find_endpoints(graph: Graph) -> Endpoints:
    return Finder(graph).endpoints()

"""Whether a graph is in training mode, and which of its inputs switch that on and off."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tfckpt._analysis.gradients import backward_nodes
from tfckpt._ir.graph import Graph, Node, Value, nested_graphs
from tfckpt._lazy import Array, np
from tfckpt._ops import Trait, has
from tfckpt._passes.batch_statistics import BatchNorm, find_batch_norms
from tfckpt._passes.dropout import Dropout, find_dropouts, has_own_dropout
from tfckpt._passes.scalars import Decisions, Scalars

_SWITCH_NAME = re.compile(
    r"(?i)(?:^|/)(?:\w*_)?(?:is_?)?(?:train(?:ing)?|learning_phase)(?:_(?:phase|mode|flag|\d+))*$"
)
#: Random ops with such names are for training, though their form is not that of plain dropout.
NOISE_LAYER = re.compile(r"(?i)drop_?(out|connect)|gaussian_?noise")
#: Each one that is tried costs two walks through the graph.
_MOST_SWITCHES = 32


class Training(NamedTuple):
    """What some results go through that belongs to training."""

    #: Each with its rate, or with None if that is not known.
    dropouts: dict[Node, float | None]
    batch_norms: list[BatchNorm]

    @property
    def nodes(self) -> set[Node]:
        return {*self.dropouts, *(found.value.node for found in self.batch_norms)}


def type_of(value: Value) -> tuple[str | None, tuple[int | None, ...] | None]:
    """The kind of dtype and the shape of an input, or of a variable's contents."""
    node = value.node
    if has(node, Trait.VARIABLE):
        return getattr(node.attrs.get("dtype"), "kind", None), getattr(node.attrs.get("shape"), "dims", None)
    return value.dtype and value.dtype.kind, value.shape


def _may_switch(value: Value) -> bool:
    kind, shape = type_of(value)
    is_input = has(value.node, Trait.PLACEHOLDER) or value.node.op == "PlaceholderWithDefault"
    # A step counter may turn dropout on after a while, but it is no switch.
    return (is_input or (has(value.node, Trait.VARIABLE) and kind == "bool")) and kind != "string" and not shape


class TrainingMode:
    def __init__(self, graph: Graph, among: Collection[Node] | None = None) -> None:
        """`among` limits the search to these nodes of the top level, and their bodies."""
        self.graph, self.decisions = graph, Decisions(graph)
        top = [node for node in graph.nodes.values() if among is None or node in among]
        self._nodes = [*top, *(node for body in nested_graphs(top) for node in body.nodes.values())]
        self.dropouts: list[Dropout] = find_dropouts(self._nodes, Scalars(self.decisions, {}))
        self.batch_norms = find_batch_norms(self.decisions, self._nodes)
        self._cudnn = [node for node in self._nodes if has_own_dropout(node)]
        self.random = [node for node in self._nodes if has(node, Trait.RANDOM)]

    @property
    def is_possible(self) -> bool:
        return bool(self.dropouts or self.batch_norms or self._cudnn)

    def in_effect(self, results: Iterable[Value], given: Mapping[Value, Array | None], defaults: bool) -> Training:
        """The arguments are those of `Scalars`. A cond whose predicate is not known may go either way."""
        scalars = Scalars(self.decisions, given, defaults)
        values = scalars.feeding(results).difference(given) if self.is_possible else set()
        rates = {found.output.node: found.rate(scalars) for found in self.dropouts if found.output in values}
        rates |= {node: node.attrs["dropout"] for node in self._cudnn if not values.isdisjoint(node.outputs)}
        dropouts = {node: rate for node, rate in rates.items() if rate != 0}
        return Training(dropouts, [found for found in self.batch_norms if found.value in values])

    def other_noise(self, results: Iterable[Value], given: Mapping[Value, Array | None]) -> list[Node]:
        """The random ops that go into the results, and that belong to no dropout of a known form."""
        if not self.random:
            return []
        scalars = Scalars(self.decisions, given, defaults=True)
        values = scalars.feeding(results).difference(given, scalars.feeding(d.mask.noise for d in self.dropouts))
        return [node for node in self.random if not values.isdisjoint(node.outputs)]

    def _decided_by(self) -> dict[Value, list[Value]]:
        """For each scalar input, the results of the conds whose predicates depend on it."""
        nodes = [node for node in self._nodes if node.op.endswith(("Merge", "If", "Select", "SelectV2"))]
        backward = backward_nodes(self.graph) if nodes else set()
        by_predicate: dict[Value, list[Value]] = {}
        for value in (value for node in nodes if node not in backward for value in node.outputs):
            if choice := self.decisions.choice(value):
                by_predicate.setdefault(choice[0], []).append(value)
        decided: dict[Value, list[Value]] = {}
        for predicate, results in by_predicate.items():
            for origin in filter(_may_switch, self.decisions.origins(predicate)):
                decided.setdefault(origin, []).extend(results)
        return decided

    def _off(self, switch: Value, results: list[Value]) -> bool | None:
        """The setting under which less of training happens."""
        affected = [*results, *(d.output for d in self.dropouts if switch in self.decisions.origins(d.mask.share))]
        when = []
        for setting in (False, True):
            given = {switch: np.array(setting)}
            layers = (node for node in self.other_noise(affected, given) if NOISE_LAYER.search(node.name))
            when.append({*self.in_effect(affected, given, False).nodes, *layers})
        if when[0] != when[1]:
            return False if when[0] < when[1] else True if when[1] < when[0] else None
        return False if type_of(switch)[0] == "bool" and _SWITCH_NAME.search(switch.node.name) else None

    @cached_property
    def switches(self) -> dict[Value, bool]:
        """The inputs and variables that switch training on, each with the value that switches it off."""
        tried = list(self._decided_by().items())[:_MOST_SWITCHES]
        return {switch: off for switch, results in tried if (off := self._off(switch, results)) is not None}

    def rate_inputs(self, nodes: Iterable[Node]) -> list[Value]:
        """The placeholders that set the rates of these dropouts."""
        wanted = set(nodes)
        shares = (found.mask.share for found in self.dropouts if found.output.node in wanted)
        origins = {origin: None for share in shares for origin in self.decisions.origins(share)}
        return [value for value in origins if value.node.op.startswith("Placeholder") and value not in self.switches]

"""`--set` and `--inference`: the form of a program that one run or one export uses."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.graph import Graph, Node, Value, all_nodes, inner_nodes, needed
from tfckpt._graph.network import Signature
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.batch_statistics import BatchNorm
from tfckpt._graph.passes.constant_inputs import with_constants
from tfckpt._graph.passes.inline import inline_calls
from tfckpt._lazy import Array
from tfckpt._model.program.feeds import setting_for
from tfckpt._model.program.inference import SwitchingOff, trains, with_fixed_values
from tfckpt._model.program.names import Target, resolve_value
from tfckpt._model.program.notices import training_notices, unused_averages
from tfckpt._model.program.program import Program
from tfckpt._storage.tensors.data import InMemory
from tfckpt.errors import UsageError


class Form(NamedTuple):
    program: Program
    #: What the user should know about it, in sentences.
    notes: list[str]
    #: The batch norms that still use each batch's own statistics.
    by_batch: Sequence[BatchNorm] = ()
    #: Whether it took more than giving the switches a value.
    is_rewritten: bool = False
    #: The moving statistics that are passed over for as long as they have their initial values.
    initial: Collection[str] = ()


def _settings(program: Program, values: Mapping[str, Any], signature: str | None) -> dict[Value, Array]:
    fixed: dict[Value, Array] = {}
    signatures = [*program.network.signatures, signature]  # a key means what it does in the chosen one
    keys = {key: value for each in signatures for key, value in program.keys(each).inputs.items()}
    for name, given in values.items():
        value = resolve_value(program.graph, name, keys)
        if value in fixed:
            raise UsageError("is set twice, under different names", file=program.file, tensor=value.name)
        fixed[value] = setting_for(value, given, name)
    return fixed


def _calls_training(nodes: Collection[Node]) -> bool:
    """Whether a function that they call may hold dropout or batch statistics, where no pass would reach them."""
    inner = (body for node in nodes for body in node.bodies if node.callee is None)
    calls = [node for node in (*nodes, *(node for body in inner for node in all_nodes(body))) if node.callee]
    called = inner_nodes(calls)
    return any(has(node, Trait.RANDOM) or node.attrs.get("is_training") or node.op == "Mean" for node in called)


class Modes:
    def __init__(
        self, saved: Program, values: Mapping[str, Any] | None, inference: bool, signature: str | None = None
    ) -> None:
        """`values` fix some inputs, by name. `signature` is the one whose keys those names may be."""
        self._saved, self._signature = saved, signature
        self._inference = saved.inference = inference
        self._fixed = _settings(saved, values or {}, signature)
        #: The moving statistics that training has changed since they were loaded.
        self.updated: set[str] = set()
        #: The program in which names are looked up. It has every node of the saved one.
        self.program = saved
        if self._fixed:
            constants = {value: InMemory(array) for value, array in self._fixed.items()}
            self.program = self._derived(saved, with_constants(saved.graph, constants), self._fixed)

    def _derived(self, source: Program, graph: Graph, fixed: Mapping[Value, Array]) -> Program:
        network, gone = source.network.with_graph(graph), {value.name for value in fixed}
        network.signatures = {
            name: Signature({key: value for key, value in inputs.items() if value not in gone}, outputs)
            for name, (inputs, outputs) in network.signatures.items()
        }
        program = Program(source.contents, network, source.init_missing)
        keyed = {key: fixed[value] for key, value in source.keys(self._signature).inputs.items() if value in fixed}
        program.fixed = {**keyed, **{name: array for v, array in fixed.items() for name in (v.name, v.short_name)}}
        program.inference, program.saved = self._inference, self._saved
        return program

    @cached_property
    def _as_saved(self) -> Program:
        if not self._fixed:
            return self._saved
        graph = with_fixed_values(TrainingMode(self._saved.graph), self._fixed)
        return self._derived(self._saved, graph, self._fixed)

    @cached_property
    def _written_out(self) -> Program:
        saved = self._saved
        return Program(saved.contents, saved.network.with_graph(inline_calls(saved.graph)), saved.init_missing)

    def statistics_for(self, targets: Sequence[Target]) -> list[Node]:
        """The moving statistics that the targets may read for inference, though as saved they do not need them."""
        nodes = needed(targets)
        batch_norms = TrainingMode(self.program.graph, nodes).batch_norms if self._inference else []
        return [
            average.variable.node for found in batch_norms if found.value.node in nodes for average in found.averages
        ]

    def form_for(self, targets: Sequence[Target], fed: Collection[Value]) -> Form:
        """The form that computes the targets from the fed values. A step of training gets the graph as it was saved."""
        source = self._saved
        nodes = needed([source.own(target) for target in targets], {source.own(value) for value in fed})
        if self._inference and source.graph.functions and _calls_training(nodes):
            source = self._written_out
        targets, fed = [source.own(target) for target in targets], {source.own(value) for value in fed}
        fixed = {source.own(value): array for value, array in self._fixed.items()}
        if source is not self._saved or fixed:
            nodes = needed(targets, {*fed, *(value for value in fixed if not has(value.node, Trait.VARIABLE))})
        mode = TrainingMode(source.graph, nodes)
        if trains(mode, targets, nodes):
            return Form(self._as_saved, [])
        advice = unused_averages(source, targets, nodes)
        if not self._inference:
            return Form(self._as_saved, [*training_notices(source, mode, targets, {*fed, *fixed}), *advice])
        off = SwitchingOff(source, mode, targets, nodes, fed, fixed, self.updated)
        graph = off.graph()
        program = self._as_saved if graph is None else self._derived(source, graph, off.fixed)
        return Form(program, [*off.notes, *advice], off.by_batch, off.is_rewritten, off.initial)

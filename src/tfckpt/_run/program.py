"""A checkpoint and its graph as something to run: what one call needs, worked out before anything runs."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from tfckpt import _names
from tfckpt._checkpoint import Contents
from tfckpt._graph.endpoints import Finder
from tfckpt._graph.flow import PIPELINE_OPS, PLACEHOLDER_OPS, short_name
from tfckpt._graph.functions import with_plain_saver
from tfckpt._graph.graph import ASSIGN_OPS, CONTROL, Graph, Port, shape_text
from tfckpt._graph.prune import needed
from tfckpt._run.assets import assets_of, bind_assets
from tfckpt._run.lookup import choose_signature, graph_of
from tfckpt._run.safety import Safety
from tfckpt._run.state import State, Step
from tfckpt.errors import NotFoundError, UsageError


@dataclass
class Plan:
    #: Every node that will run.
    nodes: set[str] = field(default_factory=set)
    #: The variables to load, and then the initializers to run, in order.
    load: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    #: Variables and tables that are read, and that nothing gives a value.
    absent: list[str] = field(default_factory=list)
    #: The variables, tables and main ops that are ready afterwards.
    ready: set[object] = field(default_factory=set)


def runnable(contents: Contents, scratch: str | None = None) -> Graph:
    """The graph with its saver in plain nodes and its assets' paths filled in."""
    graph = graph_of(contents)
    assets = assets_of(graph) if graph.kind == "saved_model" else {}
    graph = with_plain_saver(graph) if graph.traced else graph.copy() if assets else graph
    if assets and contents.graph_source:
        bind_assets(graph, contents.graph_source.file.parent.child("assets"), scratch)
    return graph


class Program:
    def __init__(self, contents: Contents, graph: Graph, init_missing: bool = False) -> None:
        self.contents, self.graph, self.init_missing = contents, graph, init_missing
        self.finder = Finder(graph)
        self.flow, self.shapes, self.signatures = self.finder.flow, self.finder.shapes, self.finder.signatures
        self.state = State(contents, self.flow)

    @cached_property
    def safety(self) -> Safety:
        return Safety(self.graph)

    def plan(
        self, targets: Iterable[Port], fed: Collection[Port], ready: Collection[object] = (), main: Iterable[str] = ()
    ) -> Plan:
        """`ready` is what earlier plans prepared, and `main` the SavedModel's own setup."""
        plan = Plan(ready=set(ready))
        for op in main:
            self._add_step(plan, Step(op, {}), fed)
        self._add_nodes(plan, needed(self.flow, targets, fed), fed)
        return plan

    def _add_step(self, plan: Plan, step: Step, fed: Collection[Port]) -> None:
        if step.op not in plan.ready:
            plan.ready.add(step.op)
            self._add_nodes(plan, needed(self.flow, [Port(step.op, CONTROL)], {*fed, *step.values}), fed)
            plan.steps.append(step)

    def _add_nodes(self, plan: Plan, nodes: set[str], fed: Collection[Port]) -> None:
        plan.nodes |= nodes
        state = self.state
        for name in sorted(nodes & state.holders):
            identity = state.identity(name)
            if identity in plan.ready:
                continue
            plan.ready.add(identity)
            if name in state.stored:
                plan.load.append(name)
            elif identity in state.steps:
                for step in state.steps[identity]:
                    self._add_step(plan, step, fed)
            elif self._is_read(name, nodes):
                initializer = state.initializer(name) if self.init_missing or name in state.local else None
                if initializer is None:
                    plan.absent.append(name)
                else:
                    self._add_step(plan, Step(initializer, {}), fed)

    def _is_read(self, variable: str, nodes: set[str]) -> bool:
        users = [self.flow.ops[user] for user in self.flow.consumers[variable] if user in nodes]
        return not users or any(op not in ASSIGN_OPS for op in users)

    def unfed(self, nodes: set[str], targets: Iterable[Port], fed: Collection[Port]) -> list[Port]:
        """The inputs that the nodes would wait for in vain, as `describe` names them."""
        ops, stops = self.flow.ops, {tensor.node for tensor in self.finder.anatomy.required}
        used = {*targets, *(source for name in nodes for source in self.flow.inputs[name])}
        waited = [t for t in used if t.node in nodes and t not in fed and t.number != CONTROL]
        missing = {t for t in waited if ops[t.node] in PIPELINE_OPS}
        missing |= {Port(name, 0) for name in nodes if ops[name] in PLACEHOLDER_OPS}
        # Where a placeholder defaults to the pipeline, it is the one to feed.
        wrappers = {Port(name, 0) for name in nodes & stops if ops[name] == "PlaceholderWithDefault"}
        wrappers = {w for w in wrappers if any(t.node in self.graph.ancestors([w.node]) for t in missing)}
        if wrappers:
            remaining = needed(self.flow, targets, {*fed, *wrappers})
            missing = wrappers | {tensor for tensor in missing if tensor.node in remaining}
        return sorted(missing)

    def describe_input(self, tensor: Port, keys: Iterable[tuple[str, Port]] = ()) -> str:
        """`'images' (float32 [?, 8, 8, 1])`."""
        found = self.finder.input(tensor)
        name = next((key for key, keyed in keys if keyed == tensor), short_name(tensor))
        origin = "" if found.source == "placeholder" else f", in place of the {found.source}"
        return f"{name!r} ({found.dtype or 'unknown dtype'} {shape_text(found.shape)}{origin})"

    def require_stored(self, absent: list[str], advice: str) -> None:
        if absent:
            cause = f"has no value for {_names.quoted(absent)}, which the graph needs here; {advice}"
            raise NotFoundError(cause, file=self.contents.origin)


def default_fetches(program: Program, signature: str | None) -> list[str]:
    if chosen := choose_signature(program.graph, program.signatures, signature):
        return list(chosen.outputs)
    if program.signatures:
        cause = (
            f"has no default signature; pass --signature (signature=) one of {_names.quoted(program.signatures, 12)}"
        )
        raise UsageError(cause, file=program.graph.file)
    if outputs := program.finder.endpoints().outputs:
        return [outputs[0].name]
    raise UsageError("has no evident output; name a tensor to fetch", file=program.graph.file)

"""A frozen graph: one GraphDef that holds a model's weights as constants."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import dataclass

from tfckpt import _names
from tfckpt._analysis.record import Record
from tfckpt._io import progress
from tfckpt._io.files import File
from tfckpt._io.staging import staged_file
from tfckpt._ir.attributes import ShapeAttr
from tfckpt._ir.graph import Graph, Node, Value, ancestors, in_order, split_name
from tfckpt._ir.rewrite import Rewriter
from tfckpt._ops import Trait, has
from tfckpt._ops.build import Builder
from tfckpt._passes.constant_variables import constant_variables
from tfckpt._passes.prune import prune
from tfckpt._patch.frozen import frozen_bytes, require_fit
from tfckpt._patch.graph_def import node_names, unused_name
from tfckpt._program.ends import Ends, cut_off
from tfckpt._program.program import Plan, Program, by_name
from tfckpt._program.state import Step, holder, identity
from tfckpt.errors import UnsupportedError, UsageError

TABLES_OP = "init_all_tables"


@dataclass(frozen=True)
class Frozen(Record):
    path: str
    #: The names to feed and to fetch in the frozen graph.
    inputs: list[str]
    outputs: list[str]
    nodes: int
    #: How many variables became constants.
    variables: int


def _check(program: Program, plan: Plan, variables: list[Node]) -> None:
    file, state = program.file, program.state
    setup = (Step(op, {}) for op in by_name(ancestors(state.main_ops)) if has(op, Trait.CHANGES_VARIABLE))
    for step in [*plan.steps, *setup]:
        # Keras keeps a vocabulary in a table that is saved like a variable. Other saved tables are meant to change.
        if (step.values and not program.network.traced) or holder(step.op) in variables:
            cause = "gets its contents only when the graph runs, so it cannot be frozen; use `tfckpt run`"
            raise UnsupportedError(cause, file=file, tensor=holder(step.op).name)
    absent = plan.absent or [node for node in variables if node not in state.stored]
    program.require_stored(absent, "a frozen graph needs a value for every variable")
    hazards = program.safety.hazards
    for node in by_name(plan.nodes & hazards.keys())[:1]:
        warnings.warn(f"the frozen graph holds {node.name!r}: {hazards[node]}", stacklevel=4)
    for node in by_name(node for node in plan.nodes if has(node, Trait.PIPELINE)):
        raise UsageError("reads an input pipeline; cut it off with --input (inputs=)", file=file, tensor=node.name)


def _node_name(name: str) -> str | None:
    """None for `node:1` and later outputs, which no node can be called."""
    bare, number = split_name(name)
    return None if number else bare


class _Cut:
    """The part of a graph between the ends, in which each end is a node of its name. Older names stay valid too."""

    def __init__(self, program: Program, plan: Plan, ends: Ends) -> None:
        self.rewriter = Rewriter(program.graph)
        self.graph, self.build = self.rewriter.new, Builder(self.rewriter.new)
        named = [(_node_name(name), value) for name, value in (*ends.inputs.items(), *ends.outputs.items())]
        #: The value that has the right to each name. A node that had the name gets another.
        self.claims = {name: value for name, value in reversed(named) if name}
        self.graph.reserved = {*program.graph.nodes, *self.claims}
        inputs = {name: value for name, value in ends.inputs.items() if name not in ends.optional}
        self.fed = set(inputs.values())
        placeholders = {name: self._placeholder(name, value, plan.nodes) for name, value in inputs.items()}
        for node in dict.fromkeys(value.node for value in inputs.values() if value.node not in plan.nodes):
            self._keep_old_names(node)
        for step in plan.steps:
            for value, where in step.values.items():
                self.rewriter[value] = self.build.constant(program.state.piece(*where), name=f"{value.node.name}/saved")
        for node in in_order(node for node in program.graph.nodes.values() if node in plan.nodes):
            self.rewriter.copy(node, name=self._own_name(node))
        self.rewriter.close_loops()
        self.inputs = [placeholders.get(name) or self.rewriter[value] for name, value in ends.inputs.items()]
        self.outputs = [self._output(name, value) for name, value in ends.outputs.items()]

    def _own_name(self, node: Node) -> str | None:
        """A name to go by if an end has taken the node's own."""
        claimed = self.claims.get(node.name)
        is_taken = claimed is not None and (claimed.node is not node or claimed.number or node.name in self.graph.nodes)
        return node.name if is_taken else None

    def _add(self, name: str | None, fallback: str, value: Value, op: str, inputs: list[Value]) -> Value:
        if value.dtype is None:
            cause = f"has an unknown dtype, because the op {value.node.op} is unknown; name another tensor"
            raise UsageError(cause, file=self.graph.file, tensor=value.name)
        name = self.graph.fresh_name(name or fallback) if name is None or name in self.graph.nodes else name
        attrs = {"T": value.dtype} if inputs else {"dtype": value.dtype, "shape": ShapeAttr(value.shape)}
        return self.graph.add(name, op, inputs, attrs, [(value.dtype, value.shape)]).outputs[0]

    def _placeholder(self, name: str, value: Value, running: Collection[Node]) -> Value:
        wanted = _node_name(name)
        if wanted == value.node.name and (value.node in running or len(self._inputs_of(value.node)) > 1):
            del self.claims[wanted]  # the node's other outputs need that name
            wanted = None
        new = self.rewriter[value] = self._add(wanted, f"{value.node.name}_{value.number}", value, "Placeholder", [])
        self.rewriter.waits[value.node] = [new.node]
        return new

    def _keep_old_names(self, node: Node) -> None:
        """Pass the placeholders through a node of the old name, so that `node:1` can still be fed."""
        if node.name in self.claims:
            return
        last = max(value.number for value in self._inputs_of(node))
        sources = [
            self.rewriter.values.get(value) or self.build.constant((), name=f"{node.name}/unused")
            for value in node.outputs[: last + 1]
        ]
        types = tuple(source.dtype for source in sources)
        op, attrs = ("IdentityN", {"T": types}) if last else ("Identity", {"T": types[0]})
        twin = self.graph.add(node.name, op, sources, attrs, [(source.dtype, source.shape) for source in sources])
        self.rewriter.values.update(zip(node.outputs, twin.outputs, strict=False))

    def _inputs_of(self, node: Node) -> list[Value]:
        return [value for value in node.outputs if value in self.fed]

    def _output(self, name: str, value: Value) -> Value:
        new, wanted = self.rewriter[value], _node_name(name)
        if wanted is None or wanted == new.short_name:
            return new
        return self._add(wanted, wanted, new, "Identity", [new])


def frozen_graph(program: Program, ends: Ends) -> tuple[Graph, int]:
    """The graph, and how many variables became constants. Its first effects are the nodes of its inputs."""
    required = [value for name, value in ends.inputs.items() if name not in ends.optional]
    plan = program.plan([*ends.outputs.values(), *ends.inputs.values()], cut_off(required))
    variables = [node for node in program.state.variables if node in plan.nodes]
    _check(program, plan, variables)
    data = {node: program.state.data(node) for node in variables}
    require_fit(sum(item.nbytes for item in data.values()), program.contents.origin)
    cut = _Cut(program, plan, ends)
    cut.graph.results, cut.graph.effects = cut.outputs, [value.node for value in cut.inputs]
    if plan.steps:
        tables = cut.graph.add(unused_name(TABLES_OP, cut.graph.nodes), "NoOp", (), {}, ())
        tables.after = [cut.rewriter.waits[step.op][0] for step in plan.steps]
        cut.graph.effects.append(tables)
        cause = f"the frozen graph has lookup tables: run its op {tables.name!r} once before using it"
        warnings.warn(cause, stacklevel=4)
    graph, updated = constant_variables(cut.graph, {cut.rewriter.waits[node][0]: data[node] for node in variables})
    if updated:
        listed = _names.quoted((node.name for node in by_name(updated)), 3)
        warnings.warn(f"dropped the updates of {listed}: in the frozen graph they keep their values", stacklevel=4)
    return prune(graph, graph.results, effects=graph.effects), len(set(map(identity, variables)))


def write_frozen(program: Program, ends: Ends, target: File, overwrite: bool) -> Frozen:
    graph, variables = frozen_graph(program, ends)
    names, network = node_names(graph), program.network
    optional = (node for node in graph.nodes.values() if node.op == "PlaceholderWithDefault")
    inputs = [names[node.name] for node in dict.fromkeys([*graph.effects[: len(ends.inputs)], *optional])]
    outputs = [names[value.node.name] + f":{value.number}" * bool(value.number) for value in graph.results]
    size = sum(node.attrs["value"].nbytes for node in graph.nodes.values() if node.stored)
    with staged_file(target, overwrite, program.contents.files) as out, progress.task("Freezing", size):
        out.write(frozen_bytes(graph, None if network.kind == "keras" else network.producer, inputs, outputs))
    return Frozen(target.path, inputs, outputs, len(graph.nodes), variables)

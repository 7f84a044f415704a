"""A frozen graph: one GraphDef that holds a model's weights as constants."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

from tfckpt import _names
from tfckpt._analysis.record import Record
from tfckpt._export.tensorflow.subgraph import Subgraph, as_constants, check_runnable
from tfckpt._graph.graph import Graph, Node, all_nodes, ancestors, is_channels_first
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.constant_variables import constant_variables
from tfckpt._graph.passes.prune import prune
from tfckpt._graph.passes.workarounds import guard_layer_norms
from tfckpt._model.program.program import Program, RunPlan, by_name
from tfckpt._model.program.signature import Ends, cut_off
from tfckpt._model.program.state import SetupOp, holder, identity
from tfckpt._storage.io import progress
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged_file
from tfckpt._writers.graph_def import node_names
from tfckpt._writers.model_files import frozen_bytes, require_fit
from tfckpt.errors import UnsupportedError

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


def _check(program: Program, plan: RunPlan, variables: list[Node]) -> None:
    file, state = program.file, program.state
    setup = (SetupOp(op, {}) for op in by_name(ancestors(state.main_ops)) if has(op, Trait.CHANGES_VARIABLE))
    for step in [*plan.steps, *setup]:
        # Keras keeps a vocabulary in a table that is saved like a variable. Other saved tables are meant to change.
        if (step.values and not program.network.traced) or holder(step.op) in variables:
            cause = "gets its contents only when the graph runs, so it cannot be frozen; use `tfckpt run`"
            raise UnsupportedError(cause, file=file, tensor=holder(step.op).name)
    absent = plan.absent or [node for node in variables if node not in state.stored]
    program.require_stored(absent, "a frozen graph needs a value for every variable")
    check_runnable(program, plan, "frozen graph")


def frozen_graph(program: Program, ends: Ends) -> tuple[Graph, int]:
    """The graph, and how many variables became constants. Its first effects are the nodes of its inputs."""
    required = [value for name, value in ends.inputs.items() if name not in ends.optional]
    plan = program.plan([*ends.outputs.values(), *ends.inputs.values()], cut_off(required))
    variables = [node for node in program.state.variables if node in plan.nodes]
    _check(program, plan, variables)
    data = {node: program.state.data(node) for node in variables}
    require_fit(sum(item.nbytes for item in data.values()), program.contents.origin)
    cut = Subgraph(program, plan, ends)
    cut.graph.results, cut.graph.effects = cut.outputs, [value.node for value in cut.inputs]
    if plan.steps:
        tables = cut.add_setup(TABLES_OP, plan)
        cause = f"the frozen graph has lookup tables: run its op {tables.name!r} once before using it"
        warnings.warn(cause, stacklevel=4)
    graph, updated = constant_variables(cut.graph, {cut.copy_of(node): data[node] for node in variables})
    if updated:
        listed = _names.quoted((node.name for node in by_name(updated)), 3)
        warnings.warn(f"dropped the updates of {listed}: in the frozen graph they keep their values", stacklevel=4)
    graph = guard_layer_norms(graph)
    return as_constants(program, prune(graph, graph.results, effects=graph.effects)), len(set(map(identity, variables)))


def _is_for_gpu(node: Node) -> bool:
    runs_anywhere = node.op.startswith(("BiasAdd", "FusedBatchNorm"))
    return node.op.startswith("Cudnn") or (is_channels_first(node) and not runs_anywhere)


def write_frozen(program: Program, ends: Ends, target: File, overwrite: bool) -> Frozen:
    graph, variables = frozen_graph(program, ends)
    if on_gpu := next(filter(_is_for_gpu, all_nodes(graph)), None):
        cause = f"the frozen graph has ops that TensorFlow may run only on a GPU, such as {on_gpu.name!r}"
        warnings.warn(f"{cause}. An export to ONNX runs on a CPU too", stacklevel=3)
    names, network = node_names(graph), program.network
    optional = (node for node in graph.nodes.values() if node.op == "PlaceholderWithDefault")
    inputs = [names[node.name] for node in dict.fromkeys([*graph.effects[: len(ends.inputs)], *optional])]
    outputs = [names[value.node.name] + f":{value.number}" * bool(value.number) for value in graph.results]
    size = sum(node.attrs["value"].nbytes for node in graph.nodes.values() if node.stored)
    with staged_file(target, overwrite, program.contents.inputs()) as out, progress.task("Freezing", size):
        out.write(frozen_bytes(graph, network.producer, inputs, outputs))
    return Frozen(target.path, inputs, outputs, len(graph.nodes), variables)

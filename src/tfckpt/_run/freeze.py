"""`freeze`: one GraphDef file that holds a model's weights as constants."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from tfckpt import _names, _proto
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._graph.anatomy import UPDATE_OP
from tfckpt._graph.flow import PIPELINE_OPS, PLACEHOLDER_OPS, short_name
from tfckpt._graph.functions import Library
from tfckpt._graph.graph import CONTROL, Graph, Port, port
from tfckpt._graph.prune import constant, needed, new_node, placeholder, unpin_all, unused_name
from tfckpt._graph.record import Record
from tfckpt._io import limits, progress
from tfckpt._io.files import file_at
from tfckpt._io.staging import staged_file
from tfckpt._lazy import np
from tfckpt._proto import Message
from tfckpt._run.constant_state import ConstantState
from tfckpt._run.lookup import choose_signature, graph_of, resolve
from tfckpt._run.program import Plan, Program, default_fetches, runnable
from tfckpt._run.state import Step
from tfckpt._tensors.constants import from_array
from tfckpt.errors import UnsupportedError, UsageError

_TABLES_OP = "init_all_tables"
#: Attributes that TensorFlow 2 gave to old ops. 1.15 rejects them, and has no op list in a .pb to excuse them.
_LATER_ATTRS = {
    "grad_a grad_b grad_x grad_y exponential_avg_factor bad_indices_policy Tsegmentids sparse_gradient Tk "
    "blank_index Treal Tcomplex shape_type resize_if_index_out_of_bounds perturb_singular ensure_minimum_range "
    "metadata is_files replicate_on_split force_synchronous": "",
    "explicit_paddings": "DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput MaxPool MaxPoolGrad",
    "offset": "InitializeTableFromTextFile InitializeTableFromTextFileV2",
    "axis narrow_range": "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeV2 Dequantize",
    "index_type": "TopKV2",
    "dtype": "Dequantize",
    "Tshape": "TensorListGetItem",
}


@dataclass(frozen=True)
class Frozen(Record):
    path: str
    #: The names to feed and to fetch in the frozen graph.
    inputs: list[str]
    outputs: list[str]
    nodes: int
    #: How many variables became constants.
    variables: int


def _drop_later_defaults(program: Program, graph_def: Message) -> None:
    later = {key: ops.split() for keys, ops in _LATER_ATTRS.items() for key in keys.split()}
    for node in [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]:
        definition = program.shapes.definitions.get(node.op)
        for known in () if definition is None else definition.attr:
            applies = known.name in later and node.op in (later[known.name] or [node.op])
            if applies and known.name in node.attr and node.attr[known.name] == known.default_value:
                del node.attr[known.name]


def _placeholder(program: Program, name: str, tensor: Port) -> Message:
    variable = program.flow.ops[tensor.node] == "VarHandleOp"
    dtype = program.shapes.dtype(tensor)
    if dtype is None or dtype.kind == "opaque":
        why = "is a resource variable; name the op that reads it" if variable else "has no plain dtype; name another"
        raise UsageError(f"cannot be an input: it {why}", file=program.graph.file, tensor=str(tensor))
    return placeholder(name, dtype.enum, program.shapes.shape(tensor))


def _cut(program: Program, nodes: dict[str, Message], cuts: list[Port]) -> dict[Port, str]:
    """Put placeholders in place of the tensors. Returns their names."""
    names = {}
    for name in dict.fromkeys(tensor.node for tensor in cuts):
        ports = [tensor for tensor in cuts if tensor.node == name]
        if program.flow.ops[name] in PLACEHOLDER_OPS:
            nodes[name], names[ports[0]] = _proto.copy(program.graph.nodes[name]), name
        elif name not in nodes and ports == [Port(name, 0)]:
            nodes[name], names[ports[0]] = _placeholder(program, name, ports[0]), name
        else:
            for tensor in ports:
                own = names[tensor] = unused_name(f"{name}_{tensor.number}", {*program.graph.nodes, *nodes})
                nodes[own] = _placeholder(program, own, tensor)
            _reconnect(nodes, name, {tensor: names[tensor] for tensor in ports})
    return names


def _reconnect(nodes: dict[str, Message], name: str, names: dict[Port, str]) -> None:
    """A placeholder has one output. Where the node itself is gone, a tuple keeps `node:k` valid for feeding."""
    if name in nodes:
        for node in nodes.values():
            node.input[:] = [names.get(port(text), text) for text in node.input]
        return
    sources = [names.get(Port(name, number)) for number in range(max(names).number + 1)]
    if None in sources:
        filler = unused_name(f"{name}/unused", nodes)
        nodes[filler] = constant(filler, from_array(np.zeros(0, "float32")))
    inputs = [source or filler for source in sources]
    nodes[name] = new_node(name, "IdentityN", inputs, T=[nodes[source].attr["dtype"].type for source in inputs])


def _pipeline_ends(program: Program, targets: list[Port], cuts: list[Port]) -> list[Port]:
    """A frozen graph has no threads to fill a queue, so what would come from one has to be an input."""
    unfed = program.unfed(needed(program.flow, targets, cuts), targets, cuts)
    ends = [tensor for tensor in unfed if program.flow.ops[tensor.node] not in PLACEHOLDER_OPS]
    if ends:
        listed = _names.quoted(map(short_name, ends))
        warnings.warn(f"cut off the input pipeline at {listed}; use --input (inputs=) to cut elsewhere", stacklevel=3)
    return ends


def _check(program: Program, plan: Plan) -> None:
    file, state = program.graph.file, program.state
    setup = (
        Step(op, {}) for op in program.graph.ancestors(state.main_ops) if UPDATE_OP.fullmatch(program.flow.ops[op])
    )
    for step in [*plan.steps, *setup]:
        if step.values or state.holder(step.op) in plan.load:
            cause = "gets its contents only when the graph runs, so it cannot be frozen; use `tfckpt run`"
            raise UnsupportedError(cause, file=file, tensor=state.holder(step.op))
    absent = plan.absent or [name for name in plan.load if name not in state.stored]
    program.require_stored(absent, "a frozen graph needs a value for every variable")
    for name in sorted(plan.nodes & program.safety.hazards.keys())[:1]:
        warnings.warn(f"the frozen graph holds {name!r}: {program.safety.hazards[name]}", stacklevel=3)
    for name in sorted(name for name in plan.nodes if program.flow.ops[name] in PIPELINE_OPS):
        raise UsageError("reads an input pipeline; cut it off with --input (inputs=)", file=file, tensor=name)
    size = sum(state.data(name).nbytes for name in plan.load)
    if size > limits.MESSAGE_BYTES:
        raise _too_large(program, size)


def _too_large(program: Program, size: int) -> UnsupportedError:
    cause = f"would freeze to {size:,} bytes, and a .pb cannot pass 2 GB; choose fewer outputs or use `tfckpt run`"
    return UnsupportedError(cause, file=program.contents.origin)


def _graph_def(program: Program, plan: Plan, targets: list[Port], cuts: list[Port]) -> tuple[Message, dict[Port, str]]:
    nodes = {name: _proto.copy(node) for name, node in program.graph.nodes.items() if name in plan.nodes}
    ConstantState(program, nodes, cuts).apply(plan.load, targets)
    names = _cut(program, nodes, cuts)
    if plan.steps:
        tables = unused_name(_TABLES_OP, nodes)
        nodes[tables] = new_node(tables, "NoOp", [f"^{step.op}" for step in plan.steps])
        warnings.warn(f"the frozen graph has lookup tables: run its op {tables!r} once before using it", stacklevel=3)
    graph_def = _proto.new("GraphDef", versions=program.graph.graph_def.versions)
    # Some importers take nodes in file order.
    rank = {name: number for number, name in enumerate(program.flow.order)}
    for name in sorted(nodes, key=lambda name: rank.get(name, -1 if not nodes[name].input else len(rank))):
        graph_def.node.append(nodes.pop(name))
    Library(program.graph).copy_to(graph_def)
    unpin_all(graph_def)
    _drop_later_defaults(program, graph_def)
    return graph_def, names


def _refuse_traced(graph: Graph) -> None:
    if graph.traced:
        raise UnsupportedError(
            "is a TF2 SavedModel, whose computation lies in functions, and tfckpt cannot freeze those. "
            "`tfckpt run` runs it as it is, and TensorFlow's convert_variables_to_constants_v2 can freeze it",
            file=graph.file,
        )


def freeze(
    source: Source,
    path: Path,
    outputs: Iterable[str] | None = None,
    *,
    inputs: Iterable[str] = (),
    overwrite: bool = False,
) -> Frozen:
    """Write the part of the graph that computes `outputs`, with its variables as constants.

    `outputs` default to the signature's, or to the likeliest one. Each of `inputs` becomes a placeholder,
    and what led to it is left out.
    """
    contents = contents_of(source)
    _refuse_traced(graph_of(contents))
    program = Program(contents, runnable(contents))
    keys = choose_signature(program.graph, program.signatures, None)
    wanted = _names.listed(outputs) or default_fetches(program, None)
    targets = [resolve(program.shapes, name, keys.outputs if keys else None) for name in wanted]
    cuts = list(
        dict.fromkeys(resolve(program.shapes, name, keys.inputs if keys else None) for name in _names.listed(inputs))
    )
    cuts += _pipeline_ends(program, targets, cuts)
    # What waited for a node that is cut off now waits for its placeholder.
    whole = [t.node for t in cuts if program.flow.ops[t.node] in PIPELINE_OPS or program.shapes.count(t.node) == 1]
    plan = program.plan(targets, [*cuts, *(Port(name, CONTROL) for name in whole)])
    plan.load = [name for name in program.state.variables if name in plan.nodes]
    _check(program, plan)
    used = {*targets, *(source for name in plan.nodes for source in program.flow.edges[name])}
    if unused := [short_name(t) for t in cuts if t.number == CONTROL or used.isdisjoint([t, Port(t.node, CONTROL)])]:
        warnings.warn(f"left out the input {_names.quoted(unused)}, which the outputs do not use", stacklevel=2)
        cuts = [tensor for tensor in cuts if short_name(tensor) not in unused]
    target = file_at(path)
    with staged_file(target, overwrite, contents.files) as out:
        with progress.task("Freezing", sum(program.state.data(name).nbytes for name in plan.load)):
            graph_def, names = _graph_def(program, plan, targets, cuts)
        if (size := sum(node.ByteSize() + 6 for node in graph_def.node)) > limits.MESSAGE_BYTES:
            raise _too_large(program, size)
        out.write(_proto.serialize(graph_def))
    fed = [node.name for node in graph_def.node if node.op.startswith("Placeholder")]
    fetched = [names.get(tensor, short_name(tensor)) for tensor in targets]
    return Frozen(target.path, fed, fetched, len(graph_def.node), len(plan.load))

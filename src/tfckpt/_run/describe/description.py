"""`describe`: what to feed a saved graph and what to fetch from it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tfckpt import _names
from tfckpt._analysis.inputs_and_outputs import Input, Output, small_constant
from tfckpt._analysis.record import Record, strict_json
from tfckpt._analysis.training_mode import TrainingMode
from tfckpt._graph.attributes import Function, ShapeAttr, Template
from tfckpt._graph.graph import Node, Value, needed, split_name
from tfckpt._graph.shapes import PartialShape
from tfckpt._model.files.read import Source, contents_of
from tfckpt._model.program.loading import written_out
from tfckpt._model.program.names import inside_bodies, network_of, node_of, resolve, with_tags
from tfckpt._model.program.notices import training_notices, unused_averages
from tfckpt._model.program.program import Program, lacking_in_tensorflow_2, why_opaque
from tfckpt._model.program.signature import other_networks
from tfckpt._model.program.state import variable_type
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType

_LONGEST_TEXT = 200


@dataclass(frozen=True)
class Variable(Record):
    name: str
    dtype: str
    shape: PartialShape | None
    #: The checkpoint key that holds its value, or None where the checkpoint has none.
    key: str | None


@dataclass(frozen=True)
class SignatureInfo(Record):
    inputs: dict[str, Input]
    outputs: dict[str, Output]


@dataclass(frozen=True)
class Neighbour(Record):
    """A tensor or node next to another. The name of an ordering-only input begins with `^`."""

    name: str
    op: str
    dtype: str | None
    shape: PartialShape | None


@dataclass(frozen=True)
class NodeInfo(Record):
    name: str
    op: str
    device: str
    attrs: dict[str, Any]
    inputs: list[Neighbour]
    outputs: list[Neighbour]
    consumers: list[Neighbour]
    #: The inputs of the graph that must be fed to run it.
    needs: list[str]


@dataclass(frozen=True)
class Description(Record):
    """A graph's endpoints. It is also a mapping, and `dict(description)` is ready for JSON."""

    #: The graph's file.
    graph: str
    tensorflow_version: str | None
    nodes: int
    inputs: list[Input]
    #: Those of the signatures. Without one: the heads of the forward pass, and then other likely ones.
    outputs: list[Output]
    losses: list[Output]
    metrics: list[Output]
    train_ops: list[str]
    signatures: dict[str, SignatureInfo]
    variables: list[Variable] = field(repr=False)
    #: The tags of this graph, and of each graph of its SavedModel.
    tags: list[str]
    all_tags: list[list[str]]
    #: The graph's ops that TensorFlow 2 lacks.
    missing_ops: list[str]
    #: What each Lambda layer computes, as Python.
    functions: dict[str, str]
    #: What to know before running the outputs, in sentences.
    notes: list[str]
    _program: Program = field(repr=False, compare=False)

    def node(self, name: str) -> NodeInfo:
        """One node with its neighbours. The name is given as for `Model.run`, and may lie in a loop or a branch."""
        program, keys = self._program, self._program.keys()
        known = {**keys.inputs, **keys.outputs}
        bare = split_name(name)[0] if isinstance(name, str) else ""
        inner = None if bare in program.graph.nodes or bare in known else inside_bodies(program.graph, bare)
        return _node(program, inner or node_of(resolve(program.graph, name, known)))

    def code(self) -> str:
        """A Python script that restores and runs the model with TensorFlow alone."""
        from tfckpt._run.describe.script import script

        return script(self._program)


def _attribute(item: Any) -> Any:
    if isinstance(item, (DType, Function, Template)):
        return item.name
    if isinstance(item, ShapeAttr):
        return item.dims
    if isinstance(item, Data):
        return f"{item.dtype.name} {list(item.shape)}"
    if isinstance(item, (tuple, list)):
        return [_attribute(part) for part in item]
    if isinstance(item, str):
        return item[:_LONGEST_TEXT] + "..." * (len(item) > _LONGEST_TEXT)
    return strict_json(float(f"{item:.7g}")) if isinstance(item, float) else item


def _neighbour(value: Value) -> Neighbour:
    return Neighbour(value.short_name, value.node.op, value.type_name, value.shape)


def _consumer(node: Node) -> Neighbour:
    return _neighbour(node.outputs[0]) if node.outputs else Neighbour(node.name, node.op, None, None)


def _node(program: Program, node: Node) -> NodeInfo:
    program.infer_shapes([*node.inputs, *node.outputs, *(value for user in node.users for value in user.outputs)])
    attrs = {name: _attribute(node.attrs[name]) for name in sorted(node.attrs) if name != "_output_shapes"}
    if (value := small_constant(node)) is not None:
        attrs["value"] = value
    awaited = [Neighbour(f"^{earlier.name}", earlier.op, None, None) for earlier in node.after]
    return NodeInfo(
        node.name,
        node.op,
        node.device,
        attrs,
        [*map(_neighbour, node.inputs), *awaited],
        [_neighbour(value) for value in node.outputs],
        [_consumer(user) for user in dict.fromkeys([*node.users, *node.followers])],
        [source.short_name for source in program.finder.needs(node)],
    )


def _variable(program: Program, node: Node) -> Variable:
    (dtype, shape), saved = variable_type(node), program.state.stored.get(node)
    return Variable(node.name, dtype.name, shape, saved.key if saved else None)


def _signature(program: Program, name: str) -> SignatureInfo:
    keys, finder = program.keys(name), program.finder
    return SignatureInfo(
        {key: finder.input(value, key) for key, value in keys.inputs.items()},
        {key: finder.output(value, key) for key, value in keys.outputs.items()},
    )


def _keep_open_ranks(program: Program) -> None:
    """A TF2 signature that promises no rank is listed as `tf.saved_model.load` lists it."""
    program.infer_shapes()
    for name in network_of(program.contents).signatures:
        for value in program.keys(name).outputs.values():
            if value.stated is None:
                value.shape = None


def _notes(program: Program, outputs: list[Output], missing_ops: list[str]) -> list[str]:
    declared = [value for output in outputs if output.alias and (value := program.graph.value(output.name))]
    values = declared or program.finder.heads.chosen
    nodes = needed(values, set(program.finder.parts.required))
    notes = training_notices(program, TrainingMode(program.graph, nodes), values, program.finder.parts.piped)
    notes += unused_averages(program, values, nodes)
    if cause := other_networks(program):
        notes.append(f"the graph {cause}")
    elif not declared and len(values) > 1:
        listed = f"the model has {len(values)} outputs, which are listed first"
        notes.append(f"{listed}. run, export and freeze take them all")
    if missing_ops and (used := lacking_in_tensorflow_2(nodes)):
        notes.append(f"the output needs {', '.join(used)}, which TensorFlow 2 lacks")
    if opaque := [node for node in program.graph.nodes.values() if node in nodes and why_opaque(node)]:
        more = f". The same goes for {_names.quoted(node.name for node in opaque[1:])}" if opaque[1:] else ""
        notes.append(f"the output needs {opaque[0].name!r}, which {why_opaque(opaque[0])}{more}")
    return notes


def describe(source: Source, *, tags: str | Iterable[str] | None = None) -> Description:
    """The inputs, outputs, losses, train ops and variables of a checkpoint's graph, or of a graph alone.

    `tags` choose among the graphs of a SavedModel. Without them, the one for inference is taken.
    """
    contents = with_tags(contents_of(source, weights=False), tags)
    network = written_out(contents, network_of(contents))
    program = Program(contents, network)
    if network.traced:
        _keep_open_ranks(program)
    found = program.finder.endpoints()
    missing_ops = lacking_in_tensorflow_2(network.graph.nodes.values())
    return Description(
        str(network.file),
        network.tensorflow_version,
        len(network.graph.nodes),
        found.inputs,
        found.outputs,
        found.losses,
        found.metrics,
        found.train_ops,
        {name: _signature(program, name) for name in network.signatures},
        [_variable(program, node) for node in program.state.variables],
        list(network.tags),
        [list(own) for own in network.all_tags],
        missing_ops,
        dict(network.layer_functions),
        _notes(program, found.outputs, missing_ops),
        program,
    )

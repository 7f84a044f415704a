"""`describe`: what to feed a saved graph and what to fetch from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tfckpt import _names
from tfckpt._formats.read import Source, contents_of
from tfckpt._graph.endpoints import Input, Output, plain, small_constant
from tfckpt._graph.flow import short_name
from tfckpt._graph.functions import with_plain_saver
from tfckpt._graph.graph import CONTROL, PartialShape, Port, partial_shape
from tfckpt._graph.record import Record
from tfckpt._proto import Message
from tfckpt._run.lookup import choose_signature, graph_of, resolve
from tfckpt._run.program import Program
from tfckpt._run.script import script
from tfckpt._tensors import dtypes


@dataclass(frozen=True)
class Variable(Record):
    name: str
    dtype: str
    shape: PartialShape | None
    #: The checkpoint key that holds its value, or None where the checkpoint has none.
    key: str | None


@dataclass(frozen=True)
class Signature(Record):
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
class Node(Record):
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
    #: The likeliest first.
    outputs: list[Output]
    losses: list[Output]
    metrics: list[Output]
    train_ops: list[str]
    signatures: dict[str, Signature]
    variables: list[Variable] = field(repr=False)
    _program: Program = field(repr=False, compare=False)

    def node(self, name: str) -> Node:
        """One node with its neighbours. The name is given as for `Model.run`."""
        program = self._program
        keys = choose_signature(program.graph, program.signatures, None)
        return _node(program, resolve(program.shapes, name, {**keys.inputs, **keys.outputs} if keys else None).node)

    def code(self) -> str:
        """A Python script that restores and runs the model with TensorFlow alone."""
        return script(self._program, self.inputs, self.outputs)


def _attribute(value: Message) -> Any:
    kind = value.WhichOneof("value")
    if kind == "list":
        return [_item(field.name, item) for field, items in value.list.ListFields() for item in items]
    return None if kind is None else _item(kind, getattr(value, kind))


def _item(kind: str, item: Any) -> Any:
    if kind == "s":
        return _names.decode(item[:200]) + "..." * (len(item) > 200)
    if kind == "type":
        return dtypes.from_enum(item).name
    if kind == "shape":
        return partial_shape(item)
    if kind == "tensor":
        return f"{dtypes.from_enum(item.dtype).name} {[dim.size for dim in item.tensor_shape.dim]}"
    return item.name if kind == "func" else plain(float(f"{item:.7g}") if kind == "f" else item)


def _neighbour(program: Program, tensor: Port) -> Neighbour:
    op = program.graph.op(tensor.node)
    if tensor.number == CONTROL or program.shapes.count(tensor.node) == 0:
        return Neighbour(str(tensor) if tensor.number == CONTROL else tensor.node, op, None, None)
    dtype = program.shapes.dtype(tensor)
    return Neighbour(short_name(tensor), op, dtype.name if dtype else None, program.shapes.shape(tensor))


def _node(program: Program, name: str) -> Node:
    node, uses = program.graph.nodes[name], program.graph.uses[name]
    attrs = {key: _attribute(node.attr[key]) for key in sorted(node.attr) if key != "_output_shapes"}
    if (value := small_constant(program.graph, name)) is not None:
        attrs["value"] = value
    count = program.shapes.count(name)
    numbers = range(count) if count is not None else sorted({0, *(use.number for use in uses)} - {CONTROL})
    return Node(
        name,
        node.op,
        node.device,
        attrs,
        [_neighbour(program, source) for source in program.flow.edges[name]],
        [_neighbour(program, Port(name, number)) for number in numbers],
        [_neighbour(program, Port(user, 0)) for user in dict.fromkeys(use.node for use in uses)],
        [short_name(source) for source in program.finder.needs(Port(name, 0))],
    )


def _variable(program: Program, name: str) -> Variable:
    (dtype, shape), saved = program.graph.variable_type(name), program.state.stored.get(name)
    return Variable(name, dtype.name, shape, saved.key if saved else None)


def describe(source: Source) -> Description:
    """The inputs, outputs, losses, train ops and variables of a checkpoint's graph, or of a graph alone."""
    contents = contents_of(source, weights=False)
    graph = graph_of(contents)
    program = Program(contents, with_plain_saver(graph) if graph.traced else graph)
    finder, found = program.finder, program.finder.endpoints()
    signatures = {
        name: Signature(
            {key: finder.input(tensor, key) for key, tensor in signature.inputs.items()},
            {key: finder.output(tensor, key) for key, tensor in signature.outputs.items()},
        )
        for name, signature in program.signatures.items()
    }
    return Description(
        str(graph.file),
        graph.meta.meta_info_def.tensorflow_version or None,
        len(graph.nodes),
        found.inputs,
        found.outputs,
        found.losses,
        found.metrics,
        found.train_ops,
        signatures,
        [_variable(program, name) for name in program.state.variables],
        program,
    )

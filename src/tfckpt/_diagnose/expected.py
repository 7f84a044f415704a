"""What a graph's saver writes, and so what it expects to restore."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._frontends.object_graph import OBJECT_GRAPH_KEY, ObjectGraph
from tfckpt._graph import saver
from tfckpt._graph.graph import Graph, PartialShape, attr, partial_shape
from tfckpt._graph.saver import Slice
from tfckpt._proto import Message
from tfckpt._tensors import dtypes
from tfckpt._tensors.dtypes import DType
from tfckpt.errors import CorruptError


class Expected(NamedTuple):
    key: str
    slice: Slice | None
    #: None where the graph does not say.
    dtype: DType | None
    #: Of the whole tensor, even where this is one slice of it.
    shape: PartialShape | None


def _saved_types(node: Message) -> list[DType]:
    return [dtypes.from_enum(enum) for enum in attr(node, "dtypes" if node.op == "SaveV2" else "T").list.type]


def _describe(graph: Graph, saved: saver.Saved, dtype: DType | None) -> Expected:
    shape = graph.recorded_shape(saved.value)
    if saved.variable:
        own_type, own_shape = graph.variable_type(saved.variable)
        dtype = dtype or own_type
        # Before TensorFlow 1.0 an empty shape also meant an unknown one.
        if own_shape is not None and (own_shape or graph.op(saved.variable) != "Variable"):
            shape = own_shape
    return Expected(saved.key, saved.slice, dtype, saved.slice.full_shape if saved.slice else shape)


def _from_ops(graph: Graph) -> list[list[Expected]]:
    shards = []
    for op in saver.save_ops(graph):
        types = dict(enumerate(_saved_types(graph.nodes[op])))
        shards.append([_describe(graph, saved, types.get(i)) for i, saved in enumerate(saver.saved_by(graph, op))])
    return shards


def _function_graph(graph: Graph, function: Message) -> Graph:
    """The function's body as a graph. Its inputs are written `node:output:k`."""
    body = Graph("graph_def", type(graph.graph_def)(node=function.node_def), graph.file)
    for node in body.graph_def.node:
        node.input[:] = [text.partition(":")[0] for text in node.input]
    return body


def _save_function(graph: Graph) -> Message | None:
    calls = graph.ancestors([graph.meta.saver_def.save_tensor_name.partition(":")[0]])
    called = (graph.functions.get(attr(graph.nodes[name], "f").func.name) for name in sorted(calls))
    return next((f for f in called if f is not None and any(node.op == "SaveV2" for node in f.node_def)), None)


def object_graph_of(graph: Graph) -> bytes | None:
    """The checkpoint's object graph, which a TF2 SavedModel feeds to its save function as a constant."""
    calls = graph.ancestors([graph.meta.saver_def.save_tensor_name.partition(":")[0]]) if graph.traced else set()
    constants = (attr(graph.nodes[name], "value").tensor for name in sorted(calls) if graph.op(name) == "Const")
    values = (tensor.string_val[0] for tensor in constants if len(tensor.string_val) == 1)
    return max(values, key=len, default=None)


def _traced_shapes(graph: Graph) -> dict[str, PartialShape | None]:
    shapes: dict[str, PartialShape | None] = {OBJECT_GRAPH_KEY: ()}
    try:
        keys = ObjectGraph(object_graph_of(graph) or b"", graph.file).keys
    except CorruptError:
        return shapes
    # Both object graphs number their nodes alike.
    for number, node in enumerate(graph.meta.object_graph_def.nodes):
        if number in keys and node.HasField("variable"):
            shapes[keys[number]] = partial_shape(node.variable.shape)
    return shapes


def _from_function(graph: Graph) -> list[list[Expected]]:
    function = _save_function(graph)
    if function is None:
        return []
    shapes = _traced_shapes(graph)
    # An input's output number is lost in the body, so the shapes recorded there cannot be trusted.
    return [
        [item._replace(shape=item.slice.full_shape if item.slice else shapes.get(item.key)) for item in shard]
        for shard in _from_ops(_function_graph(graph, function))
    ]


def by_shard(graph: Graph) -> list[list[Expected]]:
    """What each save op writes, in its order; nothing where the graph has no saver."""
    return _from_function(graph) if graph.traced else _from_ops(graph)


def by_key(graph: Graph) -> dict[str, Expected]:
    """A graph without a saver expects what a default one would."""
    shards = by_shard(graph)
    if not shards and not graph.traced:
        shards = [[_describe(graph, saved, None) for saved in saver.unsaved_variables(graph, set())]]
    return {item.key: item for shard in shards for item in shard}

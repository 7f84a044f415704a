"""A graph model as plain TensorFlow ops, with its constants' values and its tables' initializer put back."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from itertools import islice
from typing import Any

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.network import Network, Signature
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.shapes import shape_text
from tfckpt._readers.keras.entries import dicts_in
from tfckpt._readers.tensorflow.graph_def import LAST_VAGUE_PRODUCER, GraphDefReader
from tfckpt._readers.tfjs.description import read_description, reading_json, whole_text
from tfckpt._readers.tfjs.fused import unfuse
from tfckpt._storage import protobuf
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.data import Converted, Data
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import CorruptError

#: The fields of an attribute that hold a dtype, or a list of them.
_DTYPE_FIELDS = ("type", "dtype")
#: TensorFlow.js computes in float32, whatever the graph says.
_HALVES = ("DT_HALF", "DT_BFLOAT16")


def _as_text(item: Any) -> Any:
    """Some tools write a string as the list of its bytes, where protobuf's JSON has base64."""
    if not isinstance(item, list) or not item:
        return item
    return base64.b64encode(bytes(item)).decode() if isinstance(item[0], int) else [_as_text(i) or "" for i in item]


def _graph_def(topology: dict[str, Any]) -> Message:
    from google.protobuf import json_format

    for item in dicts_in(topology):
        if "s" in item:
            item["s"] = _as_text(item["s"])
        for field in item.keys() & _DTYPE_FIELDS:
            if isinstance(item[field], list):
                item[field] = ["DT_FLOAT" if dtype in _HALVES else dtype for dtype in item[field]]
            elif item[field] in _HALVES:
                item[field] = "DT_FLOAT"
    try:
        graph_def = json_format.ParseDict(topology, protobuf.new("GraphDef"), ignore_unknown_fields=True)
    except (json_format.ParseError, SystemError) as error:  # the latter is for half a character
        raise ValueError(error) from None
    if not graph_def.versions.producer:  # some converters drop it
        graph_def.versions.producer = LAST_VAGUE_PRODUCER + 1
    return graph_def


def _values_of(node: Node, data: Mapping[str, Data]) -> Data:
    """In the dtype that the graph states. The converter stores int64 as int32, and float64 as float32."""
    values, dtype, file = data.get(node.name), node.attrs.get("dtype"), node.graph.file
    if values is None:
        cause = "is a constant of the graph, but is not in the list of weights; convert the model again"
        raise CorruptError(cause, file=file, tensor=node.name)
    if not isinstance(dtype, DType) or dtype == values.dtype:
        return values
    if not dtype.in_numpy or {dtype.kind, values.dtype.kind} & {"string", "opaque"}:
        cause = f"is {dtype.name} in the graph, but {values.dtype.name} in the list of weights; convert the model again"
        raise CorruptError(cause, file=file, tensor=node.name)
    return Converted(values, dtype)


def _copy_constant(rewriter: Rewriter, node: Node, data: Mapping[str, Data]) -> None:
    values = _values_of(node, data)
    for output in rewriter.copy(node, attrs={"dtype": values.dtype, "value": values}).outputs:
        if output.stated is not None and output.stated != values.shape and output.stated:
            cause = f"is {shape_text(output.stated)} in the graph, but {list(values.shape)} in the list of weights"
            raise CorruptError(f"{cause}; convert the model again", file=node.graph.file, tensor=node.name)
        output.dtype, output.stated, output.shape = values.dtype, values.shape, values.shape


def _add_types(node: Node) -> None:
    """TensorFlow.js never reads attributes such as `T` and `N`, so a graph that a script has changed may lack them."""
    signature = signature_of(node.op)
    if signature is None or any(declared.mixed for declared in signature.inputs):
        return
    added: dict[str, Any] = {}
    listed = len(node.inputs) - len(signature.inputs) + 1
    inputs = iter(node.inputs)
    for declared in signature.inputs:
        count = node.attrs.get(declared.number, listed) if declared.number else 1
        values = list(islice(inputs, count))
        if declared.number and declared.number not in node.attrs:
            added[declared.number] = count
        if isinstance(declared.type, str) and declared.type not in node.attrs and values and values[0].dtype:
            added.setdefault(declared.type, values[0].dtype)
    if added:
        node.attrs = {**node.attrs, **added}
        for output, dtype in zip(node.outputs, signature.output_dtypes(node.attrs), strict=False):
            output.dtype = dtype


class _Restorer:
    """Writes one GraphDef anew, together with its functions."""

    def __init__(self, reader: GraphDefReader, data: Mapping[str, Data], functions: dict[str, Graph]) -> None:
        self.data = data
        rewriters = {body: Rewriter(body) for body in reader.functions.values()}
        self.bodies = {body: rewriter.new for body, rewriter in rewriters.items()}
        for body, rewriter in rewriters.items():
            # Without its message, a function is written from its nodes, which have their values.
            rewriter.new.functions, rewriter.new.origin = functions, None
            functions.setdefault(body.name, rewriter.new)
            self.copy(rewriter)
            rewriter.finish()

    def copy(self, rewriter: Rewriter, given: Mapping[str, Value] = {}) -> None:
        """`given` has the values that take the place of some nodes, by their names."""
        for node in rewriter.old.order:
            if node.name in given:
                rewriter.replace(node, [given[node.name]])
            elif node.op == "Const":
                _copy_constant(rewriter, node, self.data)
            elif node.op in rewriter.old.functions:
                raise ValueError(f"the node {node.name!r} has a function for its op")
            elif not unfuse(rewriter, node):
                _add_types(rewriter.copy(node, attrs=with_bodies(node, lambda _, body: self.bodies[body])))


def _in_javascript_order(entries: Mapping[str, Any] | None) -> list[tuple[str, Any]]:
    """An object lists the keys that are numbers first, whatever their place in the JSON."""
    return sorted((entries or {}).items(), key=lambda item: int(item[0]) if item[0].isdecimal() else float("inf"))


def _ends(graph: Graph, entries: Mapping[str, Any] | None) -> dict[str, Value]:
    """One side of a signature. The converter lists some inputs that it has since made constants, or left out."""
    ends = {}
    for key, info in _in_javascript_order(entries):
        name = whole_text(info.get("name", ""))
        if "resourceId" not in info and (value := graph.value(name)):
            ends[value.short_name if key == name else whole_text(key)] = value
    return ends


def _signature(graph: Graph, stated: Mapping[str, Any], replaced: Mapping[str, Value]) -> Signature:
    """Where none is stated, the inputs are the placeholders, and the outputs are the nodes that nothing needs."""
    nodes = [node for node in graph.nodes.values() if node.outputs and node.name not in replaced]
    inputs = {key: value for key, value in _ends(graph, stated.get("inputs")).items() if value.node.op != "Const"}
    inputs = inputs or {node.name: node.outputs[0] for node in nodes if has(node, Trait.PLACEHOLDER)}
    last = (node for node in nodes if not node.users and not node.followers)
    outputs = _ends(graph, stated.get("outputs")) or {node.name: node.outputs[0] for node in last}
    return Signature(*({key: value.name for key, value in side.items()} for side in (inputs, outputs)))


def _resources(graph: Graph, entries: Mapping[str, Any] | None) -> dict[Any, Value]:
    found = ((info.get("resourceId"), graph.value(info.get("name", ""))) for info in (entries or {}).values())
    return {number: value for number, value in found if number is not None and value}


def _tables(setup: Rewriter, graph: Graph, root: Mapping[str, Any], signature: Mapping[str, Any]) -> dict[str, Value]:
    """The initializer's table for each node of the model that stands for one.

    From TensorFlow 1, both graphs have the table's node. From TensorFlow 2, the model has a numbered input for it.
    """
    shared = (node for node in setup.old.nodes.values() if node.op.startswith("HashTable") and node.outputs)
    ops = {name: node.op for name, node in graph.nodes.items()}
    tables = {node.name: setup[node.outputs[0]] for node in shared if ops.get(node.name) == node.op}
    made = _resources(setup.old, (root.get("initializerSignature") or {}).get("outputs"))
    wanted = _resources(graph, signature.get("inputs"))
    return tables | {value.node.name: source_of(setup[made[number]]) for number, value in wanted.items()}


def _network(root: dict[str, Any], graph_def: Message, file: File, data: Mapping[str, Data]) -> Network:
    metadata = root.get("userDefinedMetadata")
    stated = (metadata.get("signature") if isinstance(metadata, dict) else None) or root.get("signature") or {}
    reader, functions = GraphDefReader(graph_def, file), dict[str, Graph]()
    main, tables = Rewriter(reader.graph), dict[str, Value]()
    main.new.functions, main.new.origin = functions, None
    restorer = _Restorer(reader, data, functions)
    if initializer := root.get("modelInitializer"):
        setup_reader = GraphDefReader(_graph_def(initializer), file)
        setup = Rewriter(setup_reader.graph, into=main.new)
        _Restorer(setup_reader, data, functions).copy(setup)
        setup.close_loops()
        for node in main.new.nodes.values():  # a table is always filled before it is used, so nothing has to wait
            node.after = [earlier for earlier in node.after if earlier.op != "NoOp"]
        tables = _tables(setup, reader.graph, root, stated)
    restorer.copy(main, tables)
    network = Network("tfjs", main.finish())
    network.signatures = {"serving_default": _signature(reader.graph, stated, tables)}
    network.producer = graph_def.versions.producer
    return network


def read_graph(file: File, is_binary: bool, data: Mapping[str, Data]) -> Network:
    with reading_json(file, "graph"):
        if is_binary:
            return _network({}, protobuf.parse("GraphDef", file.read_all(limits.MESSAGE_BYTES), file), file, data)
        root = read_description(file)
        return _network(root, _graph_def(root["modelTopology"]), file, data)

"""Turning a frozen graph's weights back into variables, so that it can be trained and edited like any checkpoint."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.tensors.data import Converted, InMemory
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt._writers.editable import Editable, list_variable
from tfckpt._writers.new_saver import with_new_saver


def _make_variable(graph: Editable, node: Node, part: str) -> None:
    """A reference variable has the constant's name and stands in for its value, so its users stay as they are."""
    data, message = node.attrs["value"], graph.message(node)
    message.op = "VariableV2"
    del message.attr["value"]
    graph.set_attribute(node, "shape", ShapeAttr(data.shape))

    def add(name: str, op: str, inputs: list[str], **attrs: object) -> str:
        return str(graph.add_node(node, f"{node.name}/{name}", op, inputs, **attrs).name)

    start = Converted(InMemory(np.float32(part in ("scale", "variance"))), data.dtype)
    sizes = add("Initializer/shape", "Const", [], dtype=BY_NAME["int32"], value=InMemory(np.array(data.shape, "int32")))
    filling = add("Initializer/value", "Const", [], dtype=data.dtype, value=start)
    initial = add("Initializer/Fill", "Fill", [sizes, filling], T=data.dtype)
    record = protobuf.new("VariableDef", variable_name=f"{node.name}:0", initial_value_name=f"{initial}:0")
    record.initializer_name = add("Assign", "Assign", [node.name, initial], T=data.dtype)
    record.snapshot_name = add("snapshot", "Identity", [node.name], T=data.dtype) + ":0"
    record.trainable = part not in ("mean", "variance") and "moving_" not in node.name.rpartition("/")[2]
    list_variable(graph.meta, record)


def thawed(network: TensorFlowNetwork, weights: Mapping[Node, str]) -> TensorFlowNetwork:
    """A meta graph with a saver, whose keys are the constants' names. `weights` says what each is to its layer."""
    copy = TensorFlowNetwork("meta", protobuf.new("MetaGraphDef", graph_def=network.graph_def), network.file)
    graph = Editable(copy, copy.root)  # one copy of the weights is enough
    for node, part in weights.items():
        _make_variable(graph, node, part)
    network = graph.result()
    return with_new_saver(network, {saved: saved.value.node.attrs["dtype"] for saved in network.unsaved(())}, {})

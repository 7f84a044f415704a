"""A V2 saver for a graph whose own is absent or does not cover its variables, such as a frozen graph that is thawed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfckpt import _names
from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.network import Saved
from tfckpt._graph.storage import Slice
from tfckpt._lazy import np
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage import protobuf
from tfckpt._storage.tensors.data import Converted, InMemory, strings
from tfckpt._storage.tensors.dtypes import BY_NAME, STRING, DType
from tfckpt._writers.editable import Editable, editable_meta_graph, list_variable
from tfckpt._writers.graph_def import encode, unused_name
from tfckpt._writers.upgrade import V2


class _Scope:
    """Adds nodes to the top level. Each method returns the new node's name."""

    def __init__(self, graph: Editable, name: str) -> None:
        self.graph, self.name = graph, name

    def add(self, name: str, op: str, inputs: list[str], **attrs: Any) -> str:
        encoded = {key: encode(item) for key, item in attrs.items()}
        self.graph.graph_def.node.add(name=f"{self.name}/{name}", op=op, input=inputs, attr=encoded)
        return f"{self.name}/{name}"

    def text(self, name: str, texts: str | list[str]) -> str:
        items, shape = ([texts], ()) if isinstance(texts, str) else (texts, (len(texts),))
        values = InMemory(strings([_names.encode(text) for text in items], shape))
        return self.add(name, "Const", [], dtype=STRING, value=values)

    def convert(self, name: str, source: str, have: DType, want: DType) -> str:
        if have == want:
            return self.add(name, "Identity", [source], T=want)
        return self.add(name, "Cast", [source], SrcT=have, DstT=want)


def _variable_ops(scope: _Scope, variable: Node, stored: DType, restored: str) -> tuple[str, str]:
    """What to save for a variable, and the op that restores it."""
    dtype = variable.attrs["dtype"]
    inputs = [variable.name, scope.convert("restored", restored, stored, dtype)]
    if variable.op == "VarHandleOp":
        read = scope.add("read", "ReadVariableOp", [variable.name], dtype=dtype)
        assign = scope.add("Assign", "AssignVariableOp", inputs, dtype=dtype)
    else:
        read = scope.add("read", "Identity", [variable.name], T=dtype)
        assign = scope.add("Assign", "Assign", inputs, T=dtype, validate_shape=False)
    return scope.convert("value", read, dtype, stored), assign


def with_new_saver(
    network: TensorFlowNetwork,
    entries: Mapping[Saved, DType],
    restorers: Mapping[Node, Mapping[Value, tuple[str, Slice | None]]],
) -> TensorFlowNetwork:
    """A copy whose saver_def names a new saver. The old one's nodes stay.

    `entries` gives the dtype in which each tensor is stored. `restorers` are the ops that restore tables, each with
    the key and the slice of the restored values that it takes. Nodes and values count by their names alone.
    """
    graph = editable_meta_graph(network)
    scope = _Scope(graph, unused_name("save", {name.partition("/")[0] for name in network.graph.nodes}))
    path, types = scope.text("Const", "model"), tuple(entries.values())
    keys = scope.text("tensor_names", [saved.key for saved in entries])
    slices = scope.text("shape_and_slices", [str(saved.slice or "") for saved in entries])
    restore = scope.add("RestoreV2", "RestoreV2", [path, keys, slices], dtypes=types)
    restored = {(saved.key, saved.slice): f"{restore}:{number}" for number, saved in enumerate(entries)}
    values, assignments = [], [op.name for op in restorers]
    for number, (saved, dtype) in enumerate(entries.items()):
        if saved.variable is None:
            values.append(saved.value.name)
            continue
        own = _Scope(graph, f"{scope.name}/{number}")
        value, assignment = _variable_ops(own, saved.variable, dtype, restored[saved.key, saved.slice])
        values.append(value)
        assignments.append(assignment)
    # Tables keep the ops that restored them, which now read from the new saver.
    for taken in restorers.values():
        for old, where in taken.items():
            for use in old.uses if where in restored else ():
                graph.set_input(graph.network.graph.nodes[use.node.name], use.slot, restored[where])
    save, saver = scope.add("SaveV2", "SaveV2", [path, keys, slices, *values], dtypes=types), graph.meta.saver_def
    saver.filename_tensor_name, saver.version, saver.sharded = f"{path}:0", V2, False
    saver.save_tensor_name = scope.add("control_dependency", "Identity", [path, f"^{save}"], T=STRING) + ":0"
    saver.restore_op_name = scope.add("restore_all", "NoOp", [f"^{name}" for name in assignments])
    graph.meta.collection_def.pop("savers", None)  # import_meta_graph's callers would find the old one there
    return graph.result()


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
    """A frozen graph with its weights as variables again, so that it can be trained and edited like any checkpoint.

    The saver's keys are the constants' names. `weights` says what each is to its layer.
    """
    copy = TensorFlowNetwork("meta", protobuf.new("MetaGraphDef", graph_def=network.graph_def), network.file)
    graph = Editable(copy, copy.root)  # one copy of the weights is enough
    for node, part in weights.items():
        _make_variable(graph, node, part)
    network = graph.result()
    return with_new_saver(network, {saved: saved.value.node.attrs["dtype"] for saved in network.unsaved(())}, {})

"""A V2 saver for a graph whose own saver is absent or does not cover its variables."""

from __future__ import annotations

from tfckpt import _names, _proto
from tfckpt._graph.graph import Graph, Port, port
from tfckpt._graph.prune import constant, new_node
from tfckpt._graph.saver import Saved
from tfckpt._proto import Message
from tfckpt._run.state import Step
from tfckpt._tensors.constants import from_array
from tfckpt._tensors.data import strings
from tfckpt._tensors.dtypes import STRING, DType


def _text(name: str, texts: list[str] | str) -> Message:
    items, shape = ([texts], ()) if isinstance(texts, str) else (texts, (len(texts),))
    return constant(name, from_array(strings([_names.encode(text) for text in items], shape)))


def _free_scope(graph: Graph) -> str:
    taken, number = {name.partition("/")[0] for name in graph.nodes}, 0
    while (scope := f"save_{number}" if number else "save") in taken:
        number += 1
    return scope


def _as_meta_graph(graph: Graph) -> Graph:
    if graph.kind != "graph_def":
        return graph.copy()
    meta = _proto.new("MetaGraphDef", graph_def=graph.graph_def)
    for key in graph.meta.collection_def:
        meta.collection_def[key].CopyFrom(graph.collection(key))
    return Graph("meta", meta, graph.file)


def _conversion(name: str, source: object, have: DType, want: DType) -> Message:
    if have == want:
        return new_node(name, "Identity", [source], T=want.enum)
    return new_node(name, "Cast", [source], SrcT=have.enum, DstT=want.enum)


def _variable_ops(graph: Graph, variable: str, stored: DType, restored: Port, scope: str) -> list[Message]:
    """`scope/value` is what to save, and `scope/Assign` restores it."""
    dtype, inputs = graph.variable_type(variable)[0], [variable, f"{scope}/restored"]
    if graph.op(variable) == "VarHandleOp":
        read = new_node(f"{scope}/read", "ReadVariableOp", [variable], dtype=dtype.enum)
        assign = new_node(f"{scope}/Assign", "AssignVariableOp", inputs, dtype=dtype.enum)
    else:
        read = new_node(f"{scope}/read", "Identity", [variable], T=dtype.enum)
        assign = new_node(f"{scope}/Assign", "Assign", inputs, T=dtype.enum)
        assign.attr["validate_shape"].b = False
    value = _conversion(f"{scope}/value", read.name, dtype, stored)
    return [read, value, _conversion(inputs[1], restored, stored, dtype), assign]


def add_saver(graph: Graph, entries: list[tuple[Saved, DType]], restorers: list[Step]) -> Graph:
    """A copy of the graph whose saver_def names a new saver. The old one's nodes stay."""
    scope, copy = _free_scope(graph), _as_meta_graph(graph)
    path, keys, slices = f"{scope}/Const", f"{scope}/tensor_names", f"{scope}/shape_and_slices"
    types = [dtype.enum for _, dtype in entries]
    nodes = [
        _text(path, "model"),
        _text(keys, [saved.key for saved, _ in entries]),
        _text(slices, [str(saved.slice or "") for saved, _ in entries]),
        new_node(f"{scope}/RestoreV2", "RestoreV2", [path, keys, slices], dtypes=types),
    ]
    values: list[object] = []
    assignments = [step.op for step in restorers]
    restored = {(saved.key, saved.slice): Port(f"{scope}/RestoreV2", k) for k, (saved, _) in enumerate(entries)}
    for number, (saved, dtype) in enumerate(entries):
        if saved.variable is None:
            values.append(saved.value)
        else:
            nodes += _variable_ops(graph, saved.variable, dtype, restored[saved.key, saved.slice], f"{scope}/{number}")
            values.append(f"{scope}/{number}/value")
            assignments.append(f"{scope}/{number}/Assign")
    nodes += [
        new_node(f"{scope}/SaveV2", "SaveV2", [path, keys, slices, *values], dtypes=types),
        new_node(f"{scope}/control_dependency", "Identity", [path, f"^{scope}/SaveV2"], T=STRING.enum),
        new_node(f"{scope}/restore_all", "NoOp", [f"^{name}" for name in assignments]),
    ]
    # Tables keep the ops that restored them, which now read from the new saver.
    moved = {old: restored[where] for step in restorers for old, where in step.values.items() if where in restored}
    for node in copy.graph_def.node if moved else ():
        node.input[:] = [str(moved.get(port(text), text)) for text in node.input]
    copy.graph_def.node.extend(nodes)
    saver = copy.meta.saver_def
    saver.filename_tensor_name, saver.save_tensor_name = f"{path}:0", f"{scope}/control_dependency:0"
    saver.restore_op_name, saver.version, saver.sharded = f"{scope}/restore_all", 2, False
    copy.meta.collection_def.pop("savers", None)  # import_meta_graph's callers would find the old one there
    return copy

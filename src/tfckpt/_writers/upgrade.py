"""Giving a graph the V2 saver that a written checkpoint needs. V1's restore ops cannot read V2 files."""

from __future__ import annotations

from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.saver import first_saved, save_ops, strings_of
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors.dtypes import STRING
from tfckpt._writers.editable import Editable
from tfckpt._writers.references import edit_records, remove_nodes
from tfckpt._writers.savers import set_strings

#: Each V1 op, and how many of its inputs list keys and slices. They follow the path.
_V1_OPS = {"Save": 1, "SaveSlices": 2, "Restore": 1, "RestoreSlice": 2}
V2 = 2


def _lists(op: Node) -> tuple[list[str], list[str]]:
    keys = strings_of(op.inputs[1])
    return keys, strings_of(op.inputs[2]) if _V1_OPS[op.op] == 2 else [""] * len(keys)


def _become(message: Message, op: str, inputs: list[str]) -> None:
    message.op = op
    message.input[:] = inputs
    for name in [name for name in message.attr if not name.startswith("_")]:
        del message.attr[name]


def _become_v2(graph: Editable, op: Node, prefix: str, keys: list[str], specs: list[str], types: list[Any]) -> None:
    """Give the op its V2 form, but for a save op's tensors. The old list constants are left to be removed."""
    constants = [graph.add_node(op, f"{op.name}/{name}", "Const", []) for name in ("keys", "slices")]
    set_strings(constants[0], keys)
    set_strings(constants[1], specs)
    kind = "SaveV2" if op.op.startswith("Save") else "RestoreV2"
    _become(graph.message(op), kind, [prefix, *(constant.name for constant in constants)])
    graph.set_attribute(op, "dtypes", tuple(types))


def _upgrade_saves(graph: Editable, shards: list[Node], prefix: str) -> None:
    """The shards of one save become a single op, since V2 shards would need a merge."""
    lists = [_lists(op) for op in shards]
    types = [dtype for op in shards if type(op.attrs.get("T")) is tuple for dtype in op.attrs["T"]]
    tensors = [text for op in shards for text in op.origin.input[first_saved(op) :]]
    keys, specs = [key for own, _ in lists for key in own], [spec for _, own in lists for spec in own]
    _become_v2(graph, shards[0], prefix, keys, specs, types)
    graph.message(shards[0]).input.extend(sorted(tensors, key=lambda text: text.startswith("^")))
    for op in shards[1:]:
        _become(graph.message(op), "NoOp", [])


def _mark_v2(record: Message) -> bool:
    if record.DESCRIPTOR.name == "SaverDef":
        record.version, record.sharded = V2, False
    return True


def with_v2_saver(network: TensorFlowNetwork) -> TensorFlowNetwork:
    """The network itself if it has no V1 ops, otherwise an upgraded copy."""
    nodes = network.graph.nodes.values()
    ops = [node for node in nodes if node.op in _V1_OPS and len(node.inputs) > _V1_OPS[node.op]]
    if not ops:
        return network
    graph, saves = Editable(network), dict[tuple[str, Node | None], list[Node]]()
    for op in ops:
        path = op.inputs[0].node
        sharded = path.op == "ShardedFilename" and bool(path.inputs)
        prefix = (path if sharded else op).inputs[0].short_name
        if op.op.startswith("Save"):
            saves.setdefault((prefix, None if sharded else op), []).append(op)
        else:
            _become_v2(graph, op, prefix, *_lists(op), [op.attrs.get("dt")])
    for (prefix, _), shards in saves.items():
        _upgrade_saves(graph, shards, prefix)
    for node in nodes:
        if node.op == "ShardedFilespec" and node.inputs:  # a sharded save gave a pattern; now it gives the prefix
            waits = [f"^{earlier.name}" for earlier in node.after]
            _become(graph.message(node), "Identity", [node.inputs[0].short_name, *waits])
            graph.set_attribute(node, "T", STRING)
    upgraded = set(ops)
    lists = {value.node for op in ops for value in op.inputs[1 : 1 + _V1_OPS[op.op]]}
    remove_nodes(graph, {node.name for node in lists if upgraded.issuperset([*node.users, *node.followers])})
    if graph.meta.HasField("saver_def"):
        _mark_v2(graph.meta.saver_def)
    edit_records(graph, _mark_v2)
    return graph.result()


def as_meta_graph(network: TensorFlowNetwork) -> bytes:
    """The contents of a .meta. A bare GraphDef has no saver_def, so its saver is looked for by the usual names."""
    if network.kind != "graph_def":
        return protobuf.serialize(network.meta)
    meta, nodes = protobuf.new("MetaGraphDef", graph_def=network.graph_def), network.graph.nodes
    scope = next((op.scope for op in save_ops(network.graph, None)), "")
    done = next((name for name in (f"{scope}/control_dependency", f"{scope}/Identity") if name in nodes), None)
    if done and {f"{scope}/Const", f"{scope}/restore_all"} <= nodes.keys():
        meta.saver_def.filename_tensor_name, meta.saver_def.save_tensor_name = f"{scope}/Const:0", f"{done}:0"
        meta.saver_def.restore_op_name, meta.saver_def.version = f"{scope}/restore_all", V2
    return protobuf.serialize(meta)

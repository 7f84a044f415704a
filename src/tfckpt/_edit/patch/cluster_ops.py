"""Taking out of a TF1 graph the ops that trained it on a TPU or with Horovod.

TensorFlow will not even restore a graph that holds one of them. An op of the forward pass becomes what it would be if
every worker had this one's values. The others go, with all that is computed from them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from tfckpt import _names
from tfckpt._edit.patch.removal import remove
from tfckpt._edit.patch.saved_model.functions import remove_functions
from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.gradients import backward_nodes
from tfckpt._graph.graph import Graph, Node, all_nodes
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._lazy import np
from tfckpt._model.checkpoint import Change
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import InMemory
from tfckpt._writers.editable import Editable, keep, node_defs
from tfckpt._writers.references import remove_nodes

_CLUSTER_OP = re.compile(
    r"TPU|Tpu|^(Horovod|Infeed|Outfeed|CrossReplicaSum$|AllToAll$|CollectivePermute$|XlaSharding$|WorkerHeartbeat$)"
)
#: With one worker, these give their first input.
_COLLECTIVES = ("CrossReplicaSum", "HorovodAllreduce", "HorovodAllgather", "HorovodBroadcast")
#: With one worker, these give a number.
_COUNTS = {"HorovodSize": 1, "HorovodLocalSize": 1, "HorovodRank": 0, "HorovodLocalRank": 0}
#: The attributes that tell TensorFlow which nodes to compile for the TPU.
_MARKS = ("_tpu_", "_xla_", "_pivot_for_cluster", "_XlaSharding", "_replication_info")
_MOST_WORKERS = 1 << 16


def _is_for_cluster(op: str) -> bool:
    return bool(_CLUSTER_OP.search(op))


def _holds_one(function: Graph) -> bool:
    return any(_is_for_cluster(node.op) for node in all_nodes(function))


def cluster_nodes(network: Network) -> list[Node]:
    """A graph that is meant to be served on a TPU has none to remove."""
    if network.traced or ("tpu" in network.tags and len(network.all_tags) > 1):
        return []
    functions = network.graph.functions
    holding = {function for function in functions.values() if _holds_one(function)}
    own = (node for node in network.graph.nodes.values() if node.op not in functions and _is_for_cluster(node.op))
    return list(dict.fromkeys([*own, *(n for n in network.graph.nodes.values() if holding.intersection(n.bodies))]))


def _become(graph: Editable, node: Node, op: str, slots: list[int], **attrs: Any) -> None:
    graph.keep_inputs(node, slots)
    message = graph.message(node)
    message.op = op
    message.ClearField("attr")
    for name, item in attrs.items():
        graph.set_attribute(node, name, item)


def _workers(node: Node) -> int:
    """How many values a sum over the workers adds. Horovod shows that only by the constant that it then divides by."""
    if node.op == "CrossReplicaSum":
        groups = node.inputs[1].constant() if node.inputs[1:] else None
        return groups.shape[1] if groups is not None and groups.ndim == 2 else 1
    for user in node.users if node.op == "HorovodAllreduce" else ():
        if user.op in ("RealDiv", "Div") and user.inputs[0].node is node:
            count = source_of(user.inputs[1], ["Cast"]).constant()
            if count is not None and count.shape == () and float(count).is_integer():
                return int(count)
    return 1


def _for_one_worker(graph: Editable, node: Node) -> bool:
    """Rewrite the node in ordinary ops. False where it has no such form."""
    dtype = node.attrs.get("T")
    if node.op in _COUNTS:
        _become(graph, node, "Const", [], dtype=dtypes.BY_NAME["int32"], value=InMemory(np.int32(_COUNTS[node.op])))
    elif not node.inputs or not isinstance(dtype, dtypes.DType) or len(node.outputs) != 1:
        return False
    elif node.op == "TPUReplicatedInput" and len(set(node.inputs)) > 1 and dtype.kind != "opaque":
        _become(graph, node, "Placeholder", [], dtype=dtype, shape=ShapeAttr(node.outputs[0].stated))
    elif 1 < (workers := _workers(node)) <= _MOST_WORKERS:
        _become(graph, node, "AddN", [0] * workers, T=dtype, N=workers)
    elif node.op in (*_COLLECTIVES, "TPUReplicatedInput", "TPUReplicatedOutput", "XlaSharding"):
        _become(graph, node, "Identity", [0], T=dtype)
    else:
        return False
    return True


def _unpin(graph: Editable) -> None:
    """The TPU's own machine had the devices that the nodes name."""
    for message in node_defs(graph.graph_def):
        message.ClearField("device")
        for name in [name for name in message.attr if name.startswith(_MARKS)]:
            del message.attr[name]


def remove_cluster_ops(graph: Editable) -> list[Change]:
    nodes, top = cluster_nodes(graph.network), graph.network.graph
    training = backward_nodes(top)
    rewritten, needed_by_others, unused = {}, set(), set()
    for node in nodes:
        starts_workers = node.op == "HorovodBroadcast" and any(has(user, Trait.ASSIGNS) for user in node.users)
        if node not in training and not starts_workers and _for_one_worker(graph, node):
            rewritten[node] = graph.message(node).op
        elif node.users:
            needed_by_others.add(node)
        else:
            unused.add(node.name)  # others at most wait for it
    if any(not node.op.startswith("Horovod") for node in nodes):
        _unpin(graph)
    gone, signatures = remove(graph, set(), needed_by_others)
    signatures += remove_nodes(graph, unused)
    remove_functions(graph, {name for name, function in top.functions.items() if _holds_one(function)})
    keep(graph.meta.meta_info_def.stripped_op_list.op, lambda definition: not _is_for_cluster(definition.name))
    detail = f"{_names.quoted(sorted({node.op for node in nodes}), 6)} taken out; {len(gone | unused):,} nodes removed"
    return [
        Change("graph", "TPU and Horovod ops", detail, "without them the graph restores on any machine"),
        *(Change("graph", name, "signature removed", "it needs those ops") for name in signatures),
        *_notes({node: op for node, op in rewritten.items() if node.name not in gone}),
    ]


def _notes(rewritten: Mapping[Node, str]) -> Iterator[Change]:
    """`rewritten` has each node's new op."""
    for name in (node.name for node, op in rewritten.items() if op == "Placeholder"):
        yield Change("note", name, "split a batch among the TPU's cores. It is now a placeholder for one core's share")
    if collectives := [node.name for node in rewritten if node.op in _COLLECTIVES]:
        detail = "combined the values of all workers, and now takes this one's for each of them"
        more = f" (with {len(collectives) - 1:,} more like it)" if len(collectives) > 1 else ""
        yield Change("note", collectives[0] + more, detail)

"""Every place outside the node list that names a node: collections, signatures and colocation."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from tfckpt._graph.graph import split_name
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable, keep

#: From a node's name to its new name, or to None if it is gone.
Renaming: TypeAlias = Callable[[str], str | None]

_COLLECTIONS = {
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
    "queue_runners": "QueueRunnerDef",
    "savers": "SaverDef",
}
#: The fields without which a record is useless, and then those that can lose a name.
_FIELDS = {
    "VariableDef": (("variable_name", "initializer_name", "snapshot_name"), ("initial_value_name",)),
    "CondContextDef": (("pred_name", "pivot_name"), ()),
    "WhileContextDef": (
        ("pivot_name", "pivot_for_pred_name", "pivot_for_body_name", "maximum_iterations_name"),
        ("loop_exit_names", "loop_enter_names"),
    ),
    "QueueRunnerDef": (("queue_name", "close_op_name", "cancel_op_name"), ("enqueue_op_name",)),
    "SaverDef": (("filename_tensor_name", "save_tensor_name", "restore_op_name"), ()),
    "TensorInfo": (("name",), ()),
    "CooSparse": (("values_tensor_name", "indices_tensor_name", "dense_shape_tensor_name"), ()),
    "ValuesDef": ((), ("values",)),
}


def renamed(text: str, renaming: Renaming) -> str | None:
    """`node`, `node:k` or `^node` under the node's new name."""
    node = split_name(text.removeprefix("^"))[0]
    new = renaming(node) if text else ""
    return None if new is None else text.replace(node, new, 1)


def _rename_all(names: Message, renaming: Renaming) -> None:
    names[:] = [new for name in names if (new := renamed(name, renaming)) is not None]


def _follow(record: Message, renaming: Renaming) -> bool:
    """Update a record's names. False where it has lost one that it needs."""
    kind = record.DESCRIPTOR.name
    if kind == "TensorInfo" and record.HasField("coo_sparse"):
        return _follow(record.coo_sparse, renaming)
    if kind == "TensorInfo" and record.HasField("composite_tensor"):
        return all(_follow(component, renaming) for component in record.composite_tensor.components)
    needed, optional = _FIELDS[kind]
    for field in (*needed, *optional):
        value = getattr(record, field)
        if not isinstance(value, str):
            _rename_all(value, renaming)
        elif (new := renamed(value, renaming)) is None and field in needed:
            return False
        elif value:
            setattr(record, field, new or "")
    if kind == "ValuesDef":
        pairs = [(renamed(a, renaming), renamed(b, renaming)) for a, b in record.external_values.items()]
        record.external_values.clear()
        record.external_values.update({a: b for a, b in pairs if a is not None and b is not None})
    elif kind.endswith("ContextDef"):
        _follow(record.values_def, renaming)
        keep(
            record.nested_contexts,
            lambda inner: _follow(getattr(inner, inner.WhichOneof("ctxt") or "cond_ctxt"), renaming),
        )
    return True


def _is_variable(record: Message) -> bool:
    """Any collection may hold variables, or bytes that merely parse as one."""
    return bool(record.variable_name.endswith(":0") and record.initializer_name)


def edit_records(graph: Editable, edit: Callable[[Message], bool]) -> None:
    """Let `edit` change each record in the collections that we understand; it returns False to remove one."""
    for name, collection in graph.meta.collection_def.items():
        values, kind = collection.bytes_list.value, _COLLECTIONS.get(name, "VariableDef")
        results = []
        for value in values:
            record = protobuf.try_parse(kind, value)
            if record is None or (kind == "VariableDef" and not _is_variable(record)):
                results.append(value)
            elif edit(record):
                results.append(protobuf.serialize(record))
        if values:
            values[:] = results


def update_references(graph: Editable, renaming: Renaming) -> list[str]:
    """Follow renamed and removed nodes. Returns the signatures that lost a tensor, and were removed."""
    meta = graph.meta
    edit_records(graph, lambda record: _follow(record, renaming))
    for name, collection in list(meta.collection_def.items()):
        kind = collection.WhichOneof("kind")
        if kind == "node_list":
            _rename_all(collection.node_list.value, renaming)
        if kind and not getattr(collection, kind).value:
            del meta.collection_def[name]
    lost = []
    for name, signature in list(meta.signature_def.items()):
        if not all(_follow(info, renaming) for info in [*signature.inputs.values(), *signature.outputs.values()]):
            lost.append(name)
            del meta.signature_def[name]
    for node in graph.graph_def.node:
        if "_class" in node.attr:
            places = node.attr["_class"].list.s
            nodes = [renaming(place.removeprefix(b"loc:@").decode(errors="replace")) for place in places]
            places[:] = sorted(b"loc:@" + name.encode() for name in nodes if name is not None)
            if not places:
                del node.attr["_class"]
    return lost


def rename_nodes(graph: Editable, names: dict[str, str]) -> None:
    def renaming(name: str) -> str:
        return names.get(name, name)

    for node in graph.graph_def.node:
        if node.name in names and "shared_name" in node.attr and node.attr["shared_name"].s == node.name.encode():
            node.attr["shared_name"].s = names[node.name].encode()
        node.name = renaming(node.name)
        _rename_all(node.input, renaming)
    update_references(graph, renaming)


def remove_nodes(graph: Editable, names: set[str]) -> list[str]:
    """Remove nodes on which the others depend for order at most. Returns the signatures lost with them."""

    def renaming(name: str) -> str | None:
        return None if name in names else name

    keep(graph.graph_def.node, lambda node: node.name not in names)
    for node in graph.graph_def.node:
        _rename_all(node.input, renaming)
    return update_references(graph, renaming)


def rename_partitions(graph: Editable, keys: Mapping[str, str]) -> None:
    """A piece of a partitioned variable records the key of the whole."""

    def rename(record: Message) -> bool:
        if record.DESCRIPTOR.name == "VariableDef" and (info := record.save_slice_info_def).full_name in keys:
            info.full_name = keys[info.full_name]
        return True

    edit_records(graph, rename)

"""Renaming a TF2 SavedModel's variables: the paths that lead to them, or the names that they have themselves."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._edit.patch.keras.renaming import rename_outputs
from tfckpt._edit.patch.object_paths import Move, check_paths, move_edges, renamed_objects
from tfckpt._edit.patch.saved_model.keras_metadata import KerasMetadata
from tfckpt._edit.patch.saved_model.objects import (
    catalogues,
    children,
    make_plain,
    saved_objects,
    set_checkpoint_objects,
)
from tfckpt._readers.keras.entries import references
from tfckpt._readers.tensorflow.concrete_functions import functions_of
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError


def _is_entry_point(saved: Message, move: Move) -> bool:
    """The root's signatures and functions stay where callers look for them."""
    return len(move.old) == 1 and (move.old == ("signatures",) or bool(functions_of(saved.nodes[move.moved])))


def move_objects(
    graph: Editable, objects: ObjectGraph | None, metadata: KerasMetadata, keys: Mapping[str, str]
) -> bytes:
    """Give both object graphs the paths of the new keys. Returns the checkpoint's.

    Keras finds a layer's weights by their old paths, and a list of variables must have no hole. There the new path is
    added, and the old one stays too.
    """
    saved, objects = saved_objects(graph, objects)
    message, moves, holders = renamed_objects(objects, keys)
    moves = [move for move in moves if not _is_entry_point(saved, move)]
    staying = set(range(len(saved.nodes))) if metadata.entries else catalogues(saved)
    before = {number: children(saved.nodes[number]) for number in staying}
    count = max(len(saved.nodes), len(message.nodes))
    for each in (message, saved):
        while len(each.nodes) < count:  # so that new objects get the same numbers in both
            each.nodes.add()
        move_edges(each, moves, staying)
    for node in saved.nodes:
        if node.WhichOneof("kind") is None and not node.registered_name:
            make_plain(node)
    for number, edges in before.items():
        if taken := sorted(edges.items() - children(saved.nodes[number]).items()):
            raise EditError(f"needs the name {taken[0][0]!r} to stay with the object that has it; choose another")
    _require_holders(saved, graph.network.meta.object_graph_def)
    check_paths(message, holders)
    return set_checkpoint_objects(graph, message)


def _require_holders(saved: Message, old: Message) -> None:
    """A list takes only numbers as the names of its items, and a variable takes no children."""
    for node, was in zip(saved.nodes, old.nodes, strict=False):
        added = children(node).keys() - children(was).keys()
        is_list = node.user_object.identifier in ("trackable_list_wrapper", "trackable_tuple_wrapper")
        for name in sorted(added):
            if not node.HasField("user_object") or (is_list and not name.isdigit()):
                kind = "list" if is_list else node.WhichOneof("kind")
                raise EditError(f"cannot have {name!r} inside a {kind}; choose another path")


def name_variables(graph: Editable, objects: ObjectGraph | None, names: Mapping[str, str]) -> bytes:
    """Give the variable of each key a new name of its own. Returns the checkpoint's object graph."""
    saved, objects = saved_objects(graph, objects)
    message = protobuf.copy(objects.message)
    for number, node in enumerate(message.nodes):
        for attribute in (attribute for attribute in node.attributes if attribute.checkpoint_key in names):
            attribute.full_name = names[attribute.checkpoint_key]
            if saved.nodes[number].HasField("variable"):
                saved.nodes[number].variable.name = attribute.full_name
    return set_checkpoint_objects(graph, message)


def rename_layers(metadata: KerasMetadata, names: Mapping[str, str]) -> None:
    """Each old name must mean one layer."""
    renamed = [(entry, metadata.holders(entry), names[entry.name]) for entry in metadata.entries if entry.name in names]
    for entry, holders, name in renamed:
        entry.json["name"] = name
        for holder in holders:
            holder.rename(name)
    for entry in metadata.entries:
        for reference in references(entry.json):
            reference[0] = names.get(reference[0], reference[0])
        rename_outputs(entry.json.get("training_config"), names)

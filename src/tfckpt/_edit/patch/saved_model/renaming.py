"""Renaming in a SavedModel: its signatures and their keys, and the paths and the own names of its variables.

A TF2 SavedModel has each signature twice. TensorFlow Serving reads the signature_def. `tf.saved_model.load` makes a
function whose arguments and results are dicts, which it flattens in the order of their keys. So a new key can change
the order in which the function must take and give its values.
"""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._edit.patch.keras.renaming import rename_outputs
from tfckpt._edit.patch.object_paths import Move, check_paths, move_edges, renamed_objects
from tfckpt._edit.patch.saved_model import objects as object_graphs
from tfckpt._edit.patch.saved_model.functions import select, select_arguments
from tfckpt._edit.patch.saved_model.keras_metadata import KerasMetadata
from tfckpt._readers.keras.entries import references
from tfckpt._readers.tensorflow.concrete_functions import functions_of
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable
from tfckpt._writers.graph_def import unused_name
from tfckpt.errors import EditError


def signature_keys(graph: Editable) -> dict[str, tuple[list[str], list[str]]]:
    """The keys of each public signature's inputs, and of its outputs."""
    defined = graph.meta.signature_def
    public = (name for name in sorted(defined) if not name.startswith("__"))
    return {name: (sorted(defined[name].inputs), sorted(defined[name].outputs)) for name in public}


def _rename_entries(entries: Message, names: Mapping[str, str]) -> None:
    """In a map of messages."""
    moved = {names[key]: entries[key].SerializeToString() for key in entries if key in names}
    for key in [key for key in entries if key in names]:
        del entries[key]
    for key, content in moved.items():
        entries[key].ParseFromString(content)


def _rename_specs(fields: Message, names: Mapping[str, str]) -> list[int]:
    """Rename the keys of a dict of tensors. Returns the old position of each value in the new order."""
    keys = sorted(fields)
    for key in keys:
        if not fields[key].HasField("tensor_spec_value"):
            raise EditError("is a sparse or ragged tensor, so the keys beside it cannot be renamed", tensor=key)
        if key in names:
            fields[key].tensor_spec_value.name = names[key]
    _rename_entries(fields, names)
    return sorted(range(len(keys)), key=lambda position: names.get(keys[position], keys[position]))


def _rename_parameters(spec: Message, names: Mapping[str, str]) -> None:
    """In Python's description of the function's parameters."""
    for part in spec.fullargspec.named_tuple_value.values:
        for parameter in part.value.list_value.values if part.key in ("args", "kwonlyargs") else ():
            parameter.string_value = names.get(parameter.string_value, parameter.string_value)
        if part.key == "kwonlydefaults" and part.value.HasField("dict_value"):
            _rename_entries(part.value.dict_value.fields, names)


def _rename_inputs(bare: Message, traced: Message, function: Message, names: Mapping[str, str]) -> None:
    old = list(bare.argument_keywords)
    order = list(range(len(old)))
    for position, keyword in enumerate(old):
        if keyword in names and position in function.arg_attr:
            function.arg_attr[position].attr["_user_specified_name"].s = names[keyword].encode()
    parts = traced.canonicalized_input_signature.tuple_value.values
    if len(parts) == 2 and len(fields := parts[1].dict_value.fields) == len(old):
        # A key that is no Python name has another in the dict.
        parameters = {key: names[keyword] for key, keyword in zip(sorted(fields), old, strict=True) if keyword in names}
        order = _rename_specs(fields, parameters)
        _rename_parameters(bare.function_spec, parameters)
    bare.argument_keywords[:] = [names.get(old[position], old[position]) for position in order]
    select_arguments(function, [*order, *range(len(order), len(function.signature.input_arg))])


def _rename_in_function(graph: Editable, bare: Message, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    """The object gets a copy of its function, because the top level calls that too, in the old order."""
    saved, old = graph.meta.object_graph_def, bare.concrete_function_name
    if old not in graph.functions or old not in saved.concrete_functions:
        return
    function = graph.graph_def.library.function.add()
    function.CopyFrom(graph.functions[old])
    name = function.signature.name = bare.concrete_function_name = unused_name(old, graph.functions)
    graph.functions[name] = function
    traced = saved.concrete_functions[name]
    traced.CopyFrom(saved.concrete_functions[old])
    if not any(old in functions_of(node) for node in saved.nodes):
        del saved.concrete_functions[old]
    if inputs:
        _rename_inputs(bare, traced, function, inputs)
    if outputs:
        select(function.signature.output_arg, _rename_specs(traced.output_signature.dict_value.fields, outputs))


def _own_object(saved: Message, name: str) -> Message:
    """A signature's function, as an object that nothing else refers to. One function can serve several signatures."""
    number = object_graphs.signatures(saved)[name]
    if sum(child.node_id == number for node in saved.nodes for child in node.children) > 1:
        saved.nodes.add().CopyFrom(saved.nodes[number])
        number = len(saved.nodes) - 1
        next(child for child in _signature_edges(saved) if child.local_name == name).node_id = number
    return saved.nodes[number].bare_concrete_function


def _signature_edges(saved: Message) -> Message:
    return saved.nodes[object_graphs.children(saved.nodes[0])["signatures"]].children


def rename_keys(graph: Editable, name: str, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    signature, saved = graph.meta.signature_def[name], object_graphs.checked_objects(graph)
    _rename_entries(signature.inputs, inputs)
    _rename_entries(signature.defaults, inputs)
    _rename_entries(signature.outputs, outputs)
    if graph.network.traced and name in object_graphs.signatures(saved):
        _rename_in_function(graph, _own_object(saved, name), inputs, outputs)


def rename_signatures(graph: Editable, names: Mapping[str, str]) -> None:
    saved = object_graphs.checked_objects(graph)
    _rename_entries(graph.meta.signature_def, names)
    for edge in _signature_edges(saved) if graph.network.traced and object_graphs.signatures(saved) else ():
        edge.local_name = names.get(edge.local_name, edge.local_name)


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
    saved, objects = object_graphs.saved_objects(graph, objects)
    message, moves, holders = renamed_objects(objects, keys)
    moves = [move for move in moves if not _is_entry_point(saved, move)]
    staying = set(range(len(saved.nodes))) if metadata.entries else object_graphs.catalogues(saved)
    before = {number: object_graphs.children(saved.nodes[number]) for number in staying}
    count = max(len(saved.nodes), len(message.nodes))
    for each in (message, saved):
        while len(each.nodes) < count:  # so that new objects get the same numbers in both
            each.nodes.add()
        move_edges(each, moves, staying)
    for node in saved.nodes:
        if node.WhichOneof("kind") is None and not node.registered_name:
            object_graphs.make_plain(node)
    for number, edges in before.items():
        if taken := sorted(edges.items() - object_graphs.children(saved.nodes[number]).items()):
            raise EditError(f"needs the name {taken[0][0]!r} to stay with the object that has it; choose another")
    _require_holders(saved, graph.network.meta.object_graph_def)
    check_paths(message, holders)
    return object_graphs.set_checkpoint_objects(graph, message)


def _require_holders(saved: Message, old: Message) -> None:
    """A list takes only numbers as the names of its items, and a variable takes no children."""
    for node, was in zip(saved.nodes, old.nodes, strict=False):
        added = object_graphs.children(node).keys() - object_graphs.children(was).keys()
        is_list = node.user_object.identifier in ("trackable_list_wrapper", "trackable_tuple_wrapper")
        for name in sorted(added):
            if not node.HasField("user_object") or (is_list and not name.isdigit()):
                kind = "list" if is_list else node.WhichOneof("kind")
                raise EditError(f"cannot have {name!r} inside a {kind}; choose another path")


def name_variables(graph: Editable, objects: ObjectGraph | None, names: Mapping[str, str]) -> bytes:
    """Give the variable of each key a new name of its own. Returns the checkpoint's object graph."""
    saved, objects = object_graphs.saved_objects(graph, objects)
    message = protobuf.copy(objects.message)
    for number, node in enumerate(message.nodes):
        for attribute in (attribute for attribute in node.attributes if attribute.checkpoint_key in names):
            attribute.full_name = names[attribute.checkpoint_key]
            if saved.nodes[number].HasField("variable"):
                saved.nodes[number].variable.name = attribute.full_name
    return object_graphs.set_checkpoint_objects(graph, message)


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

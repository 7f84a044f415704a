"""A SavedModel's two object graphs.

One is in the checkpoint and has the keys. The other is in saved_model.pb and says how to make each object. They number
the objects alike, and the loader restores by following both from the root. So an edit changes their edges alike, and
never renumbers an object.
"""

from __future__ import annotations

from collections.abc import Container, Iterator

from tfckpt._readers.tensorflow.concrete_functions import functions_of
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable
from tfckpt.errors import CorruptError

#: Lists that only gather what the model holds elsewhere. Programs loop over them, so they must have no holes.
CATALOGUES = ("variables", "trainable_variables", "non_trainable_variables", "_all_variables")


def _damaged(graph: Editable) -> CorruptError:
    cause = "has an object graph that is damaged, or that does not belong to its variables; pass --no-graph"
    return CorruptError(cause, file=graph.network.file)


def checked_objects(graph: Editable) -> Message:
    """The graph in saved_model.pb, once it is known to hold every object that it refers to."""
    saved = graph.meta.object_graph_def
    if any(not 0 <= number < len(saved.nodes) for node in saved.nodes for number in needs(saved, node)):
        raise _damaged(graph)
    return saved


def saved_objects(graph: Editable, objects: ObjectGraph | None) -> tuple[Message, ObjectGraph]:
    """The two graphs, once they are known to belong together."""
    saved = checked_objects(graph)
    if objects is None or any(number >= len(saved.nodes) for number in objects.keys):
        raise _damaged(graph)
    return saved, objects


def saved_variables(saved: Message, objects: ObjectGraph, keys: Container[str]) -> Iterator[tuple[str, Message]]:
    """The records of these keys' variables. A distributed variable also has one for each device."""
    for number, key in objects.keys.items():
        if key in keys:
            whole = saved.nodes[number].variable
            yield from ((key, variable) for variable in (whole, *whole.experimental_distributed_variable_components))


def children(node: Message) -> dict[str, int]:
    return {child.local_name: child.node_id for child in node.children}


def bound_inputs(saved: Message, function: str) -> list[int]:
    """The objects that a function captures. They are its last arguments."""
    return list(saved.concrete_functions[function].bound_inputs) if function in saved.concrete_functions else []


def needs(saved: Message, node: Message) -> Iterator[int]:
    """The objects that are loaded for this one."""
    yield from (edge.node_id for edge in (*node.children, *node.dependencies))
    yield from (slot.slot_variable_node_id for slot in node.slot_variables)
    for saveable in node.saveable_objects.values():
        yield from (saveable.save_function, saveable.restore_function)
    for function in functions_of(node):
        yield from bound_inputs(saved, function)


def signatures(saved: Message) -> dict[str, int]:
    number = children(saved.nodes[0]).get("signatures")
    return {} if number is None else children(saved.nodes[number])


def catalogues(message: Message) -> set[int]:
    """The lists of variables, in either graph."""
    named = {child.node_id for node in message.nodes for child in node.children if child.local_name in CATALOGUES}
    return {number for number in named if all(name.isdigit() for name in children(message.nodes[number]))}


def make_plain(node: Message) -> None:
    """Have the loader make an object that is nothing but a holder of its children."""
    node.user_object.Clear()
    node.user_object.identifier = "_generic_user_object"
    node.user_object.version.producer = node.user_object.version.min_consumer = 1


def set_checkpoint_objects(graph: Editable, message: Message) -> bytes:
    """The save function has a copy of the checkpoint's object graph, to write beside the variables. Returns that."""
    content = protobuf.serialize(message)
    if node := graph.network.objects_node:
        tensor = graph.message(node).attr["value"].tensor
        tensor.ClearField("tensor_content")
        tensor.string_val[:] = [content]
    return content

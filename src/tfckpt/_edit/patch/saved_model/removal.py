"""Taking variables out of a TF2 SavedModel, with every function and signature that captures one."""

from __future__ import annotations

from collections.abc import Iterable

from tfckpt._analysis.roles.by_object import optimizers
from tfckpt._edit.patch.object_paths import detach_objects
from tfckpt._edit.patch.removal import shorten_savers
from tfckpt._edit.patch.saved_model import functions
from tfckpt._edit.patch.saved_model.functions import remove_functions, with_callees
from tfckpt._edit.patch.saved_model.keras_metadata import METRIC, KerasMetadata
from tfckpt._edit.patch.saved_model.objects import (
    bound_inputs,
    catalogues,
    children,
    make_plain,
    needs,
    saved_objects,
    set_checkpoint_objects,
    signatures,
)
from tfckpt._graph.graph import ARGUMENT, Graph, Node, all_nodes
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.walks import reach
from tfckpt._model.checkpoint import Change
from tfckpt._readers.tensorflow.concrete_functions import functions_of
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable
from tfckpt._writers.references import remove_nodes
from tfckpt._writers.savers import saver_calls
from tfckpt.errors import EditError


def _computed_from(seeds: Iterable[Node], spared: list[Node]) -> set[Node]:
    """The seeds and the nodes that use their values. Save ops and the `spared` calls only lose an input."""
    return reach(seeds, lambda node: [user for user in node.users if user.op != "SaveV2" and user not in spared])


def _remove_saved(graph: Editable, keys: set[str]) -> set[Node]:
    """Take the keys out of the save and restore functions, which TensorFlow Serving uses.

    Returns the top level's nodes that must go with their variables.
    """
    network = graph.network
    calls = saver_calls(network)
    gone = _computed_from((saved.variable for saved in network.saved if saved.key in keys and saved.variable), calls)
    useless = shorten_savers(graph, keys, set())
    for call in calls:
        body = call.callee
        assert body is not None
        kept = [position for position, value in enumerate(call.inputs) if value.node not in gone]
        given = zip(body.arguments, call.inputs, strict=False)
        lost = [argument.node for argument, value in given if value.node in gone]
        inner = _computed_from([*lost, *(node for node in useless if node.graph is body)], [])
        useless -= inner
        if any(has(node, Trait.SAVES) for node in inner) or any(value.node in inner for value in body.results):
            raise EditError(f"its save function would have an empty shard in {body.name!r}", file=network.file)
        function = graph.functions[body.name]
        functions.remove_nodes(function, {node.name for node in inner if node.op != ARGUMENT})
        functions.select_arguments(function, kept)
        functions.select_inputs(graph, call, kept)
    if useless:
        raise EditError("is restored by a function that tfckpt cannot change", file=network.file)
    feeding = {value.node for node in gone for value in node.inputs if has(value.node, Trait.PLACEHOLDER)}
    return gone | {node for node in feeding if gone.issuperset(node.users)}


def keys_for_inference(graph: Editable, objects: ObjectGraph | None) -> set[str]:
    """The keys that are read by the root's functions and the signatures, but for those that update variables."""
    saved, objects = saved_objects(graph, objects)
    bodies = graph.network.graph.functions
    names = {name for number in _entry_points(saved).values() for name in functions_of(saved.nodes[number])}
    reading = (name for name in names if name in bodies and not _updates(bodies[name]))
    return {objects.keys[number] for name in reading for number in bound_inputs(saved, name) if number in objects.keys}


def _updates(function: Graph) -> bool:
    return any(has(node, Trait.CHANGES_VARIABLE) for node in all_nodes(function))


def _entry_points(saved: Message) -> dict[str, int]:
    """What a caller can call: the root's functions, and each signature as `signatures/NAME`."""
    own = {name: number for name, number in children(saved.nodes[0]).items() if functions_of(saved.nodes[number])}
    return own | {f"signatures/{name}": number for name, number in signatures(saved).items()}


def _owners(saved: Message, objects: ObjectGraph, keys: set[str]) -> set[int]:
    """The variables and tables that these keys hold."""
    stems = objects.stems(keys)
    by_stem = {stem: key for key, stem in stems.items()}
    owners = set()
    for number, node in enumerate(objects.nodes):
        own = [*(attribute.checkpoint_key for attribute in node.attributes), node.registered_saver.object_name]
        for key in (by_stem[stem] for stem in own if stem in by_stem):
            if number >= len(saved.nodes) or saved.nodes[number].WhichOneof("kind") not in ("variable", "resource"):
                raise EditError("is saved by an object's own code, which would fail without it", tensor=key)
            owners.add(number)
    return owners


def _emptied_optimizers(objects: ObjectGraph, gone: set[int]) -> set[int]:
    """Loading an optimizer needs Keras, so one that holds nothing of its own any more goes too."""
    trainers = optimizers(objects)
    elsewhere = objects.reachable([0], without=trainers) - gone
    emptied = set()
    for number in trainers:
        inside = objects.reachable([number], without=[0])
        slots = {slot.variable for holder in inside for slot in objects.slots[holder]}
        own = ((inside | slots) & objects.keys.keys()) - elsewhere
        if own and own <= gone:
            emptied.add(number)
    return emptied


def _detach(message: Message, gone: set[int]) -> None:
    """Remove every edge to these objects, and close the gaps that this leaves in the lists of variables."""
    lists = catalogues(message)
    detach_objects(message, gone)
    for number in lists:
        for position, child in enumerate(message.nodes[number].children):
            child.local_name = str(position)


def _loaded(saved: Message) -> set[int]:
    return reach([0], lambda number: needs(saved, saved.nodes[number]))


def _remove_capturing(saved: Message, gone: set[int]) -> set[str]:
    """Remove the functions that capture one of these objects. Adds the objects that this leaves with no function."""
    names = {name for name, traced in saved.concrete_functions.items() if not gone.isdisjoint(traced.bound_inputs)}
    for number, node in enumerate(saved.nodes):
        own = functions_of(node)
        if own and names.issuperset(own):
            gone.add(number)
        elif not names.isdisjoint(own):
            node.function.concrete_functions[:] = [name for name in own if name not in names]
    return names


def _remove_unused_functions(graph: Editable, dropped: set[str], gone_nodes: Iterable[Node]) -> set[str]:
    """Remove the functions that only the dropped ones and the removed nodes ran. Returns their names."""
    saved, top, gone = graph.meta.object_graph_def, graph.network.graph, set(gone_nodes)
    for name in dropped:
        saved.concrete_functions.pop(name, None)
    own = [top.functions[name] for name in dropped & top.functions.keys()]
    doubtful = with_callees([*own, *(body for node in gone for body in node.bodies)])
    wanted = [body for name, body in top.functions.items() if body not in doubtful or name in saved.concrete_functions]
    wanted += [body for node in top.nodes.values() if node not in gone for body in node.bodies]
    names = {body.name for body in doubtful - with_callees(wanted)}
    remove_functions(graph, names)
    return names


def _clear(saved: Message, numbers: set[int]) -> set[str]:
    """The loader makes every object, even one that nothing leads to. Returns the functions that only these had."""
    names = {name for number in numbers for name in functions_of(saved.nodes[number])}
    for number in numbers:
        saved.nodes[number].Clear()
        make_plain(saved.nodes[number])
    return names.difference(name for node in saved.nodes for name in functions_of(node))


def _remove_gradients(graph: Editable, removed: set[str]) -> None:
    """A custom gradient captures values of the function that it belongs to, so it goes with that."""
    saved = graph.meta.object_graph_def
    captured = {n for n, node in enumerate(saved.nodes) if node.captured_tensor.concrete_function in removed}
    gradients = _remove_capturing(saved, captured)
    _clear(saved, captured)
    for name in gradients:
        del saved.concrete_functions[name]
    remove_functions(graph, gradients)


def remove(
    graph: Editable, objects: ObjectGraph | None, metadata: KerasMetadata, keys: set[str], path: str
) -> tuple[bytes, list[Change]]:
    """Returns the checkpoint's new object graph, and what changed in the model at `path`."""
    saved, objects = saved_objects(graph, objects)
    before, entry_points = _loaded(saved), _entry_points(saved)
    gone = _owners(saved, objects, keys)
    trainers = _emptied_optimizers(objects, gone)
    reduced = [entry for entry in metadata.entries if not gone.isdisjoint(children(saved.nodes[entry.number]).values())]
    gone |= trainers | {entry.number for entry in reduced if entry.identifier == METRIC}
    dropped = _remove_capturing(saved, gone)
    lost = [name for name, number in entry_points.items() if number in gone]
    if lost and len(lost) == len(entry_points):
        needed = min(keys & keys_for_inference(Editable(graph.network), objects) or keys)
        raise EditError("is needed by all that the model can compute, so nothing could be called", tensor=needed)

    _detach(saved, gone)
    unused = (before - _loaded(saved)) | gone
    left_keras = any(entry.number not in unused for entry in reduced)
    metadata.remove({entry.number for entry in metadata.entries} if left_keras else unused)
    dropped |= _clear(saved, unused)
    nodes = _remove_saved(graph, keys)
    remove_nodes(graph, {node.name for node in nodes})
    _remove_gradients(graph, _remove_unused_functions(graph, dropped, nodes))

    message = protobuf.copy(objects.message)
    _detach(message, unused)
    for number in unused.intersection(range(len(message.nodes))):
        message.nodes[number].Clear()

    changes = [Change("graph", "saver", "no longer lists these keys")]
    if trainers:
        changes.append(Change("graph", "optimizer", "object removed", "it holds nothing now"))
    for name in sorted(lost, key=lambda name: not name.startswith("signatures/")):
        detail = "signature removed" if name.startswith("signatures/") else "function removed"
        changes.append(Change("graph", name.removeprefix("signatures/"), detail, "it needs what was dropped"))
    if left_keras:
        detail = "has lost a Keras layer's weights, so load the result with tf.saved_model.load"
        changes.append(Change("note", path, detail))
    return set_checkpoint_objects(graph, message), changes

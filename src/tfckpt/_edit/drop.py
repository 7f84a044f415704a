"""`drop` and `strip`: taking tensors out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from tfckpt import _names
from tfckpt._analysis.inputs_and_outputs import Finder
from tfckpt._edit.draft import VARIABLES_ONLY, Draft
from tfckpt._edit.keras_model import follow_drop
from tfckpt._edit.patch.cluster_ops import cluster_nodes, remove_cluster_ops
from tfckpt._edit.patch.object_paths import without
from tfckpt._edit.patch.removal import remove
from tfckpt._edit.patch.saved_model import removal as saved_model
from tfckpt._graph.graph import ancestors
from tfckpt._model.checkpoint import Checkpoint
from tfckpt._model.files.read import Source, contents_of
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import Converted
from tfckpt._writers.editable import Editable
from tfckpt.errors import EditError

_TRAINING = ("optimizer", "average")


def _needed_keys(draft: Draft, graphs: list[Editable]) -> set[str]:
    """The keys whose variables the model's outputs cannot be computed without."""
    if not graphs:
        return set()
    network = graphs[0].network
    if network.traced:
        return saved_model.keys_for_inference(graphs[0], draft.old.objects)
    outputs = (network.graph.value(output.name) for output in Finder(network).endpoints().outputs)
    needed = ancestors(value.node for value in outputs if value)
    return {saved.key for saved in network.saved if saved.variable in needed}


def _follow_graph(draft: Draft, graph: Editable, keys: set[str], needed: set[str]) -> None:
    bindings = {key: draft.old.binding(key) for key in keys - needed}
    # A dropped weight stays in the graph to be trained afresh, so its slots must stay too.
    state = {key for key, binding in bindings.items() if binding.role in _TRAINING and binding.owner not in keys}
    saved = [item for item in graph.network.saved if item.key in keys]
    variables = {item.variable for item in saved if item.variable and item.key in state}
    try:
        gone, signatures = remove(graph, keys, variables)
    except EditError as error:
        raise EditError(f"{error.cause}; {VARIABLES_ONLY}", file=error.file) from None
    train_ops = [node.name for node in graph.network.collection_nodes("train_op") if node.name in gone]
    also = f", with the train op {_names.quoted(train_ops)}" if train_ops else ""
    draft.record("graph", "saver", f"no longer lists these keys; {len(gone):,} nodes removed{also}")
    for name in signatures:
        draft.record("graph", name, "signature removed", "it needs what was dropped")
    for key in sorted({item.key for item in saved} - state):
        if draft.old.binding(key).owner not in keys:
            draft.note(key, "stays in the graph, with any slots, but is no longer restored; run the initializer first")


def _follow_saved_model(draft: Draft, graph: Editable, keys: set[str]) -> None:
    old = draft.old
    try:
        objects, changes = saved_model.remove(graph, old.objects, draft.keras_metadata(graph), keys, str(old.origin))
    except EditError as error:
        raise EditError(f"{error.cause}; {VARIABLES_ONLY}", file=old.origin, tensor=error.tensor) from None
    draft.set_objects(objects)
    draft.changes += changes


def _remove(draft: Draft, graphs: list[Editable], reasons: Mapping[str, str], needed: set[str]) -> None:
    if not draft.data.keys() - reasons.keys() - {OBJECT_GRAPH_KEY}:
        raise EditError("would be left with no tensors", file=draft.old.origin)
    for key, reason in reasons.items():
        data = draft.data.pop(key)
        draft.record("drop", key, f"{data.dtype.name} {list(data.shape)}", reason)
    if graphs and graphs[0].network.traced:
        _follow_saved_model(draft, graphs[0], set(reasons))
        return
    if OBJECT_GRAPH_KEY in draft.data and draft.old.objects:
        draft.set_objects(without(draft.old.objects, set(reasons)))
    for graph in graphs:
        _follow_graph(draft, graph, set(reasons), needed)
    follow_drop(draft, reasons.keys())


def drop(source: Source, patterns: str | Iterable[str], *, no_graph: bool = False) -> Checkpoint:
    """Remove the tensors that match these names, scopes or globs, with their slots and averages."""
    draft = Draft(source, no_graph)
    patterns = _names.listed(patterns)
    keys = draft.old.select(patterns)
    # A trained Keras 3 model reaches its weights through its optimizer first.
    hidden = [key for key in keys if "/_trainable_variables/" in key and draft.old.binding(key).role == "weight"]
    if hidden and any((b := draft.old.binding(key)).role == "optimizer" and not b.owner for key in keys):
        cause = "is one of the model's own weights, despite its key; `tfckpt strip` removes the optimizer's state alone"
        raise EditError(cause, file=draft.old.origin, tensor=hidden[0])
    graphs = draft.graphs()
    _remove(draft, graphs, dict.fromkeys(keys, "") | draft.followers(keys), _needed_keys(draft, graphs))
    return draft.finish()


def _swap_in_averages(draft: Draft) -> None:
    old = draft.old
    averages: dict[str, str] = {}
    for key in old.data:
        binding = old.binding(key)
        if binding.role == "average" and binding.owner and averages.setdefault(binding.owner, key) != key:
            cause = f"has two averages, {averages[binding.owner]!r} and {key!r}; drop one of them first"
            raise EditError(cause, file=old.origin, tensor=binding.owner)
    if not averages:
        raise EditError("has no moving averages to use; strip it without --use-averages", file=old.origin)
    for owner, key in averages.items():
        values, dtype = old.data[key], old.data[owner].dtype
        draft.set_values(owner, values if values.dtype == dtype else Converted(values, dtype))
        draft.record("assign", owner, f"<- {key}", "its moving average")


def _strip_state(draft: Draft) -> None:
    roles = {key: role for key in draft.old.data if (role := draft.old.binding(key).role) in _TRAINING}
    if not roles:
        draft.note(str(draft.old.origin), "has no optimizer state or averages")
        return
    graphs = draft.graphs()
    needed = _needed_keys(draft, graphs)
    for key in sorted(needed & roles.keys()):
        draft.note(key, f"is kept, though its role is {roles.pop(key)}: an output of the graph depends on it")
    if roles:
        _remove(draft, graphs, roles, needed)


def strip(source: Source, use_averages: bool = False, *, no_graph: bool = False) -> Checkpoint:
    """Remove optimizer state, moving averages, and the ops that train on a TPU or with Horovod.

    With `use_averages`, the averages become the weights.
    """
    draft = Draft(source, no_graph)
    if use_averages:
        _swap_in_averages(draft)
    _strip_state(draft)
    stripped = draft.finish()
    saved = contents_of(stripped).source_as(GraphSource)
    if saved is None or not any(map(cluster_nodes, saved.network.every_graph())):
        return stripped
    draft = Draft(stripped, no_graph)
    with draft.naming_file():
        for graph in draft.graphs():
            if cluster_nodes(graph.network):
                draft.changes += remove_cluster_ops(graph)
    return draft.finish()

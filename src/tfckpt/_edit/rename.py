"""`rename`: new keys, with the saver, the variables' nodes and the object graph following.

A SavedModel also has names that are not keys: those of its signatures, and those of its variables.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from tfckpt import _names
from tfckpt._edit.draft import Draft
from tfckpt._edit.keras_model import KerasLayerNames
from tfckpt._edit.name_map import bare_name, keys_and_scopes, name_checker, read_name_map
from tfckpt._edit.patch.object_paths import ATTRIBUTES, with_renamed
from tfckpt._edit.patch.saved_model import renaming as saved_model
from tfckpt._edit.patch.saved_model.keras_metadata import layers_with_keys
from tfckpt._graph.network import Network
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.read import Path, Source
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX, read_object_graph
from tfckpt._storage.io.files import file_at
from tfckpt._writers.editable import Editable
from tfckpt._writers.references import rename_nodes, rename_partitions
from tfckpt._writers.savers import edit_entries
from tfckpt.errors import EditError, NotFoundError

#: Gives a new name, or None to keep the old one.
Renaming = Callable[[str], str | None]
_NODE_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_./-]*")
#: The nodes that TensorFlow makes along with a variable, under its name.
_HELPER = re.compile(r"/(?:read|Assign|initial_value|(?:Initializer|Read|IsInitialized)/.*)$")


def _variable_names(draft: Draft, graph: Editable) -> dict[str, str]:
    """By key. Only a TF2 SavedModel gives its variables names apart from their keys."""
    objects = draft.old.objects if graph.network.traced else None
    return {key: name for key, name in objects.variable_names.items() if key in draft.data} if objects else {}


def other_names(draft: Draft, graphs: list[Editable]) -> set[str]:
    """All the names that `rename_others` offers, with the scopes of the variables."""
    names: set[str] = set()
    for graph in graphs if draft.old.format == "saved_model" else ():
        for signature, (inputs, outputs) in saved_model.signature_keys(graph).items():
            names.update((signature, *inputs, *outputs))
        for name in _variable_names(draft, graph).values():
            names.update(_names.scopes(name), [name])
    return names


def _changed(names: Iterable[str], renaming: Renaming, what: str) -> dict[str, str]:
    every = {old: old if (new := renaming(old)) is None else new for old in names}
    changed = {old: new for old, new in every.items() if old != new}
    counts = Counter(map(str, every.values()))
    for old, new in changed.items():
        if not isinstance(new, str) or not new or new.startswith("__"):
            raise EditError(f"would be renamed to {new!r}, which cannot be the name of {what}", tensor=old)
        if counts[new] > 1:
            raise EditError(f"would be renamed to {new!r}, which is the name of another; choose a free one", tensor=old)
    return changed


def _rename_in_signatures(draft: Draft, graph: Editable, renaming: Renaming) -> None:
    signatures = saved_model.signature_keys(graph)
    for signature, sides in signatures.items():
        inputs, outputs = (_changed(keys, renaming, "a signature's key") for keys in sides)
        for old, new in inputs.items():
            if graph.network.traced and not new.isidentifier():
                cause = f"would be renamed to {new!r}, but an input's key is a Python argument: letters, digits and _"
                raise EditError(cause, tensor=old)
        if inputs or outputs:
            saved_model.rename_keys(graph, signature, inputs, outputs)
        for side, names in (("input", inputs), ("output", outputs)):
            for old, new in names.items():
                draft.record("graph", f"{signature}/{old}", f"signature {side} -> {new}")
    renamed = _changed(signatures, renaming, "a signature")
    saved_model.rename_signatures(graph, renamed)
    for old, new in renamed.items():
        draft.record("graph", old, f"signature -> {new}")


def _new_layer_name(layer: str, old: str, new: str) -> str:
    """What stands in a variable's new name where the layer's name stood in the old one."""
    before, after = old.split("/"), new.split("/")
    return after[before.index(layer)] if layer in before[:-1] and len(before) == len(after) else layer


def _rename_layers(draft: Draft, graph: Editable, old: Mapping[str, str], new: Mapping[str, str]) -> None:
    """A Keras layer takes the name that all its variables now have in their scope."""
    metadata, wanted = draft.keras_metadata(graph), {}
    for entry, keys in layers_with_keys(metadata, draft.old.objects) if draft.old.objects else ():
        names = {_new_layer_name(entry.name, old[key], new.get(key, old[key])) for key in keys if key in old}
        if len(names) == 1 and entry.name not in names:
            wanted[entry.name] = names.pop()
    taken, renamed = set(metadata.name_counts), {}
    for layer, name in wanted.items():
        if metadata.name_counts[layer] > 1 or name in taken:
            draft.note(layer, f"keeps its name as a Keras layer, since another is called {layer!r} or {name!r}")
        else:
            taken.add(name)
            renamed[layer] = name
            draft.record("graph", layer, f"Keras layer -> {name}")
    saved_model.rename_layers(metadata, renamed)


def _rename_variables(draft: Draft, graph: Editable, renaming: Renaming) -> None:
    old = _variable_names(draft, graph)
    names = _changed(dict.fromkeys(old.values()), renaming, "a variable")
    new = {key: names[name] for key, name in old.items() if name in names}
    if new:
        draft.set_objects(saved_model.name_variables(graph, draft.old.objects, new))
        draft.variable_names |= new
        for key, name in new.items():
            draft.record("rename", old[key], f"-> {name}", "a variable's own name; its key stays")
        _rename_layers(draft, graph, old, new)


def rename_others(draft: Draft, graphs: list[Editable], renaming: Renaming) -> bool:
    """Rename signatures and their keys, and variables. Returns whether anything was renamed."""
    count = len(draft.changes)
    for graph in graphs if draft.old.format == "saved_model" else ():
        _rename_in_signatures(draft, graph, renaming)
        _rename_variables(draft, graph, renaming)
    return len(draft.changes) > count


def _by_scope(mapping: Mapping[str, str]) -> Renaming:
    """A name changes as the longest scope of it that the mapping has."""

    def renaming(name: str) -> str | None:
        scope = name
        while scope and scope not in mapping:
            scope = scope.rpartition("/")[0]
        return mapping[scope] + name[len(scope) :] if scope else None

    return renaming


def _from_mapping(contents: Contents, mapping: Mapping[str, str]) -> dict[str, str]:
    scoped, exact = {}, {}
    for old, new in mapping.items():
        bare, scope = old.removesuffix(":0"), old.rstrip("/") + "/"
        new = new.removesuffix(":0") if bare != old else new
        is_key = old in contents.data or bare in contents.data
        if not is_key and (inside := [key for key in contents.data if key.startswith(scope)]):
            scoped.update({key: (new.rstrip("/") + "/").lstrip("/") + key[len(scope) :] for key in inside})
        else:
            key = contents.resolve(old)
            by_alias = key.endswith(VALUE_SUFFIX) and key != bare and ATTRIBUTES not in new
            exact[key] = new + VALUE_SUFFIX if by_alias else new
    return scoped | exact


def _check(contents: Contents, names: Mapping[str, str]) -> None:
    taken: dict[str, str] = {}
    for old, new in names.items():
        if not isinstance(new, str) or not new:
            raise EditError(f"would be renamed to {new!r}, which is not a name", file=contents.origin, tensor=old)
        if taken.setdefault(new, old) != old:
            cause = f"and {taken[new]!r} would both be named {new!r}; give them different names"
            raise EditError(cause, file=contents.origin, tensor=old)


def _follow_objects(draft: Draft, graphs: list[Editable], names: Mapping[str, str]) -> None:
    objects = read_object_graph(draft.data, draft.old.origin)
    if objects is None:
        return
    plain = [old for old, new in names.items() if ATTRIBUTES in old and ATTRIBUTES not in new]
    if not plain and graphs and graphs[0].network.traced:
        metadata = draft.keras_metadata(graphs[0])
        draft.set_objects(saved_model.move_objects(graphs[0], objects, metadata, names))
        if metadata.entries:
            draft.record("graph", "objects", "have the new paths, and the old ones too", "Keras loads by those")
    elif not plain:
        draft.set_objects(with_renamed(objects, names))
    elif draft.no_graph:
        del draft.data[OBJECT_GRAPH_KEY]
        draft.record("drop", OBJECT_GRAPH_KEY, "dropped", "the new names are not object paths")
    else:
        raise EditError(
            f"would become {names[plain[0]]!r}, which TensorFlow cannot restore into an object. Keep the ending "
            f"{VALUE_SUFFIX}, or pass --no-graph (no_graph=True) for a checkpoint of plain names",
            file=draft.old.origin,
            tensor=plain[0],
        )


def _node_names(draft: Draft, network: Network, changed: Mapping[str, str]) -> dict[str, str]:
    """A variable that is named after its key goes on being so, and a fresh Saver then finds it."""
    graph, variables = network.graph, {}
    for saved in network.saved:
        node = saved.variable.name if saved.variable else ""
        if saved.key in changed and (node == saved.key or (saved.slice and node.startswith(saved.key + "/"))):
            variables[node] = changed[saved.key] + node[len(saved.key) :]
    owners = {name: name if name in variables else _HELPER.sub("", name) for name in graph.nodes}
    while True:
        nodes = {name: variables[owner] + name[len(owner) :] for name, owner in owners.items() if owner in variables}
        taken = graph.nodes.keys() - nodes.keys()
        stuck = {owners[old] for old, new in nodes.items() if new in taken or not _NODE_NAME.fullmatch(new)}
        if not stuck:
            return nodes
        for variable in sorted(stuck):
            wanted = variables.pop(variable)
            draft.note(variable, f"keeps its name in the graph, where {wanted!r} is taken or not allowed")


def _follow_graph(draft: Draft, graph: Editable, changed: Mapping[str, str]) -> None:
    nodes = _node_names(draft, graph.network, changed)
    edit_entries(graph, lambda entry: entry._replace(key=changed.get(entry.key, entry.key)))
    rename_partitions(graph, changed)
    rename_nodes(graph, nodes)
    also = "" if graph.network.traced else f", and {len(nodes):,} nodes of those variables the new names"
    draft.record("graph", "saver", f"has the new keys{also}")


def _rename_keys(draft: Draft, graphs: list[Editable], every: Mapping[str, str], changed: Mapping[str, str]) -> None:
    draft.data = {every.get(key, key): data for key, data in draft.data.items()}
    for key, new in changed.items():
        draft.record("rename", key, f"-> {new}")
    _follow_objects(draft, graphs, every)
    for graph in graphs:
        _follow_graph(draft, graph, changed)
    if draft.old.objects is None and not draft.variable_names and (behind := draft.followers(changed)):
        draft.note(next(iter(behind)), f"and the other slots and averages keep their names ({len(behind):,} in all)")


def rename(
    source: Source, names: Mapping[str, str] | Callable[[str], str | None] | Path, *, no_graph: bool = False
) -> Checkpoint:
    """Give tensors new keys. Two that would get the same key are refused.

    `names` maps old keys or scopes to new ones, or is a function of each key (None keeps it), or is the
    path of a two-column or JSON file. `no_graph` leaves the graph behind.

    In a SavedModel, what matches no key is tried on the signatures, on their inputs' and outputs' keys, and on the
    variables' own names. In a whole Keras model, the names are also tried on the layers.
    """
    draft = Draft(source, no_graph)
    old, graphs = draft.old, draft.graphs()
    keys = [key for key in old.data if key != OBJECT_GRAPH_KEY]
    others, layers = other_names(draft, graphs), KerasLayerNames(draft)
    if isinstance(names, (str, os.PathLike)):
        draft.files.append(file_at(names))
        is_known = name_checker(old)
        names = read_name_map(names, lambda name: is_known(name) or name in others or name in layers)
    renaming: Renaming | None
    if callable(names):
        layers.apply(names)
        given = {key: names(key) for key in keys}
        renaming = names if all(new in (None, key) for key, new in given.items()) else None
    else:
        names = layers.take(names)
        others -= keys_and_scopes(old)
        given = {**_from_mapping(old, {name: new for name, new in names.items() if bare_name(name) not in others})}
        renaming = _by_scope(
            {bare_name(name): bare_name(new) for name, new in names.items() if bare_name(name) in others}
        )
    every = {key: key if (new := given.get(key)) is None else new for key in keys}
    _check(old, every | {key: key for key in old.data if key == OBJECT_GRAPH_KEY})
    changed = {key: new for key, new in every.items() if key != new}
    layers.infer(every)
    changed = layers.follow(changed)
    with draft.naming_file():
        renamed_others = renaming is not None and rename_others(draft, graphs, renaming)
        if changed:
            _rename_keys(draft, graphs, every | changed, changed)
    if not (changed or renamed_others or layers.new):
        cause = f"has no key that this would rename; its keys are {_names.quoted(keys, 3)}"
        raise NotFoundError(cause, file=old.origin)
    return draft.finish(changed)

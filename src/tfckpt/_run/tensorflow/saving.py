"""A running model's present state, as contents for the writer."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tfckpt import _names
from tfckpt._graph.graph import Node, ancestors, split_name
from tfckpt._graph.network import Saved
from tfckpt._graph.storage import Slice
from tfckpt._lazy import Array
from tfckpt._model.checkpoint import Contents
from tfckpt._model.program.names import network_of
from tfckpt._model.program.state import State, identity, variable_type
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._run.tensorflow.importing import OWN_SCOPE, quiet
from tfckpt._run.tensorflow.session import Session, as_array
from tfckpt._storage.tensors.data import Converted, Data, InMemory, by_key
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.partitioned import Part, Partitioned
from tfckpt._writers.editable import with_additions
from tfckpt._writers.new_saver import with_new_saver
from tfckpt.errors import UsageError


def _data(values: Array, dtype: DType | None, key: str) -> Data:
    data = InMemory(values, key)
    return data if dtype is None or dtype == data.dtype else Converted(data, dtype)


def _collected(session: Session, added: set[str]) -> Iterator[tuple[str, str | bytes]]:
    """The collections' entries for the added nodes: a serialized record, or else a name."""
    for key in session.graph.get_all_collection_keys():
        for item in session.graph.get_collection(key) if isinstance(key, str) else ():
            name = getattr(item, "name", None)
            if isinstance(name, str) and split_name(name)[0] in added:
                yield key, item.to_proto().SerializeToString() if hasattr(item, "to_proto") else name


def _with_additions(session: Session) -> TensorFlowNetwork | None:
    """The model with whatever the user built on `model.graph`. None for a kind whose graph is never changed."""
    network = network_of(session.program.contents)
    names = {op.name for op in session.graph.get_operations()}
    added = {name for name in names - session.imported if not name.startswith(OWN_SCOPE)}
    if not isinstance(network, TensorFlowNetwork) or network.traced:
        extensible, why = None, "any model but a TF1 graph"
    elif not added:
        return network
    elif added.isdisjoint(network.graph.nodes):
        with quiet():
            entries = list(_collected(session, added))
        return with_additions(network, session.graph.as_graph_def().SerializeToString(), added, entries)
    else:
        extensible, why = network, "a graph that was restored with outputs="
    trainable = (split_name(variable.name)[0] for variable in session.graph.get_collection("trainable_variables"))
    if weights := sorted(added.intersection(trainable)):
        cause = (
            f"cannot take the new weights {_names.quoted(weights, 2)}, because nodes cannot be added to {why}. "
            "Read the values with `model.session.run`, and store them with `tfckpt.save`"
        )
        raise UsageError(cause, file=session.program.contents.origin)
    if added:
        warnings.warn(f"left out {_names.quoted(sorted(added), 2)}: nodes cannot be added to {why}", stacklevel=4)
    return extensible


def _unstored(session: Session, network: TensorFlowNetwork) -> list[Saved]:
    """The variables that have a value now and had none in the checkpoint: new ones, and those initialized."""
    state, tf = session.program.state, session.tf
    restored_otherwise = (node for node in state.variables if identity(node) in state.steps)
    known = (*state.stored, *state.local, *restored_otherwise, *network.collection_nodes("local_variables"))
    unsaved = network.unsaved({network.graph.nodes.get(node.name) for node in known})
    keyed = {saved.variable.name: saved for saved in state.saved if saved.op and saved.variable}
    present = {op.name for op in session.graph.get_operations()}
    unsaved = [saved for saved in unsaved if saved.value.node.name in present]
    with session.graph.as_default(), session.graph.name_scope(OWN_SCOPE):
        checks = [
            tf.raw_ops.VarIsInitializedOp(resource=handle)
            if handle.dtype == tf.resource
            else tf.raw_ops.IsVariableInitialized(ref=handle)
            for handle in (session.element(saved.value) for saved in unsaved)
        ]
    initialized = (saved for saved, ready in zip(unsaved, session.run(checks, {}), strict=True) if ready)
    return [keyed.get(saved.value.node.name, saved) for saved in initialized]


def _current(session: Session, saved: Saved) -> Data | None:
    """The value in the session, or None where the stored one still stands."""
    state = session.program.state
    if saved.variable is None:
        if session.ready.isdisjoint(map(identity, ancestors([saved.value.node]) & state.holders)):
            return None
        return _data(as_array(session.run([session.element(saved.value)], {})[0]), None, saved.key)
    if saved.variable in state.stored and identity(saved.variable) not in session.ready:
        return None
    stored = state.contents.data.get(saved.key)
    return _data(session.read(saved.variable), stored.dtype if stored else variable_type(saved.variable)[0], saved.key)


def _joined(key: str, pieces: dict[Slice | None, Data]) -> Data:
    slices = [part for part in pieces if part is not None]
    if len(slices) < 2 and all(pieces[part].shape == part.full_shape for part in slices):
        return next(iter(pieces.values()))
    parts = [Part(part.extents, pieces[part]) for part in slices]
    joined = Partitioned(key, parts[0].data.dtype, slices[0].full_shape, parts)
    if not joined.complete:
        raise UsageError("is partitioned, and only some of its parts have values; initialize the others", tensor=key)
    return joined


def _current_data(session: Session, entries: list[Saved]) -> dict[str, Data]:
    state = session.program.state
    pieces: dict[str, dict[Slice | None, Data | None]] = defaultdict(dict)
    for saved in entries:
        pieces[saved.key][saved.slice] = _current(session, saved)
    data = dict(state.contents.data)
    for key, parts in pieces.items():
        if any(piece is not None for piece in parts.values()):
            data[key] = _joined(key, {part: piece or state.piece(key, part) for part, piece in parts.items()})
    return data


def _saver_fits(state: State, entries: list[Saved]) -> bool:
    """Whether the graph's own saver restores these entries. The writer upgrades one that is merely old."""
    if state.network.saver is None or not state.network.saver.restore:
        return not entries
    return set(state.saved) == set(entries) and all(saved.op for saved in state.saved)


def _mention_unsaved(state: State, written: set[Node | None]) -> None:
    unwritten = set(state.missing) - written
    if left := [saved.key for saved in state.saved if saved.op and saved.variable in unwritten]:
        cause = f"saved no value for {_names.quoted(left, 3)}. To fill them in, pass --init-missing (init_missing=True)"
        warnings.warn(cause, stacklevel=4)


def current_contents(session: Session) -> Contents:
    state, contents = session.program.state, session.program.contents
    if contents.format == "frozen_graph":
        raise UsageError("is a frozen graph, so it has no variables to save", file=contents.origin)
    network = _with_additions(session)
    others = [saved for saved in state.saved if saved.variable is None and saved.key in contents.data]
    entries = [*dict.fromkeys(state.stored.values()), *(_unstored(session, network) if network else ()), *others]
    _mention_unsaved(state, {saved.variable for saved in entries})
    data = _current_data(session, entries)
    if network and not _saver_fits(state, entries):
        restorable = [saved for saved in entries if saved.variable or data[saved.key].dtype.kind != "opaque"]
        restorers = {step.op: step.values for step in state.restorers}
        network = with_new_saver(network, {saved: data[saved.key].dtype for saved in restorable}, restorers)
    source = contents.source
    if network and network is not contents.network and isinstance(source, GraphSource):
        source = source.with_root(network.root)
    return replace(contents, data=by_key(data), source=source, bundle_files=())

"""A running model's present state, as contents for the writer."""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import replace
from typing import Any

from tfckpt import _names, _proto
from tfckpt._checkpoint import Contents, by_key
from tfckpt._graph.graph import Graph, Port, port
from tfckpt._graph.saver import Saved, Slice, unsaved_variables
from tfckpt._lazy import Array
from tfckpt._run.engine import OWN_SCOPE, Engine, as_array
from tfckpt._run.importing import quiet
from tfckpt._run.lookup import graph_of
from tfckpt._run.new_saver import add_saver
from tfckpt._tensors.data import Converted, Data, InMemory
from tfckpt._tensors.dtypes import DType
from tfckpt._tensors.partitioned import Part, Partitioned
from tfckpt.errors import UsageError


def _data(values: Array, dtype: DType | None, key: str) -> Data:
    data = InMemory(values, key)
    return data if dtype is None or dtype == data.dtype else Converted(data, dtype)


def _with_additions(engine: Engine, graph: Graph) -> Graph:
    """The graph, with whatever the user built on `model.graph`."""
    added = {op.name for op in engine.graph.get_operations() if not op.name.startswith(OWN_SCOPE)} - engine.imported
    if not added:
        return graph
    if graph.traced or not added.isdisjoint(graph.nodes):
        why = "a TF2 SavedModel" if graph.traced else "a graph that was restored with outputs="
        warnings.warn(f"left out {_names.quoted(sorted(added), 2)}: nodes cannot be added to {why}", stacklevel=4)
        return graph
    built, copy = _proto.parse("GraphDef", engine.graph.as_graph_def().SerializeToString(), None), graph.copy()
    copy.graph_def.node.extend(node for node in built.node if node.name in added)
    copy.graph_def.library.function.extend(f for f in built.library.function if f.signature.name not in graph.functions)
    with quiet():
        for key in engine.graph.get_all_collection_keys():
            for item in engine.graph.get_collection(key) if isinstance(key, str) else ():
                _collect(copy, key, item, added)
    return copy


def _collect(graph: Graph, key: str, item: Any, added: set[str]) -> None:
    name = getattr(item, "name", None)
    if not isinstance(name, str) or port(name).node not in added:
        return
    if hasattr(item, "to_proto"):
        graph.meta.collection_def[key].bytes_list.value.append(item.to_proto().SerializeToString())
    elif not graph.collection(key).bytes_list.value:
        graph.meta.collection_def[key].node_list.value.append(name)


def _unstored(engine: Engine, graph: Graph) -> list[Saved]:
    """The variables that have a value now and had none in the checkpoint: new ones, and those initialized."""
    state, tf = engine.program.state, engine.tf
    local = state.local | set(graph.collection_nodes("local_variables"))
    keyed = {saved.variable: saved for saved in state.saved if saved.op}
    candidates = unsaved_variables(graph, {*state.stored, *local})
    present = {op.name for op in engine.graph.get_operations()}
    candidates = [keyed.get(s.variable, s) for s in candidates if s.variable in present]
    candidates = [
        s for s in candidates if s.variable not in state.variables or state.identity(s.variable) not in state.steps
    ]
    with engine.graph.as_default(), engine.graph.name_scope(OWN_SCOPE):
        handles = [engine.element(Port(saved.variable or "", 0)) for saved in candidates]
        checks = [
            tf.raw_ops.VarIsInitializedOp(resource=h)
            if h.dtype == tf.resource
            else tf.raw_ops.IsVariableInitialized(ref=h)
            for h in handles
        ]
    return [saved for saved, ready in zip(candidates, engine.run(checks, {}), strict=True) if ready]


def _current(engine: Engine, graph: Graph, saved: Saved) -> Data | None:
    """The value in the session, or None where the stored one still stands."""
    state = engine.program.state
    if saved.variable is None:
        holders = map(state.identity, state.graph.ancestors([saved.value.node]) & state.holders)
        if engine.ready.isdisjoint(holders):
            return None
        return _data(as_array(engine.run([engine.element(saved.value)], {})[0]), None, saved.key)
    if saved.variable in state.stored and state.identity(saved.variable) not in engine.ready:
        return None
    stored = state.contents.data.get(saved.key)
    dtype = stored.dtype if stored else graph.variable_type(saved.variable)[0]
    return _data(engine.read(saved.variable), dtype, saved.key)


def _joined(key: str, pieces: dict[Slice | None, Data]) -> Data:
    slices = [part for part in pieces if part is not None]
    if len(slices) < 2 and all(pieces[part].shape == part.full_shape for part in slices):
        return next(iter(pieces.values()))
    parts = [Part(part.extents, pieces[part]) for part in slices]
    joined = Partitioned(key, parts[0].data.dtype, slices[0].full_shape, parts)
    if not joined.complete:
        raise UsageError("is partitioned, and only some of its parts have values; initialize the others", tensor=key)
    return joined


def current_contents(engine: Engine) -> Contents:
    state, contents = engine.program.state, engine.program.contents
    if contents.format == "frozen_graph":
        raise UsageError("is a frozen graph, so it has no variables to save", file=contents.origin)
    original = graph_of(contents)
    graph = _with_additions(engine, original)
    others = [saved for saved in state.saved if saved.variable is None and saved.key in contents.data]
    entries = [*dict.fromkeys(state.stored.values()), *([] if graph.traced else _unstored(engine, graph)), *others]
    written = {saved.variable for saved in entries}
    if left := [s.key for s in state.saved if s.op and s.variable in state.missing and s.variable not in written]:
        cause = f"saved no value for {_names.quoted(left, 3)}. To fill them in, pass --init-missing (init_missing=True)"
        warnings.warn(cause, stacklevel=3)
    pieces: dict[str, dict[Slice | None, Data | None]] = defaultdict(dict)
    for saved in entries:
        pieces[saved.key][saved.slice] = _current(engine, graph, saved)
    data = dict(contents.data)
    for key, parts in pieces.items():
        if any(piece is not None for piece in parts.values()):
            data[key] = _joined(key, {part: piece or state.piece(key, part) for part, piece in parts.items()})
    if not graph.traced and not _saver_fits(engine, graph, entries):
        restorable = [saved for saved in entries if saved.variable or data[saved.key].dtype.kind != "opaque"]
        graph = add_saver(graph, [(saved, data[saved.key].dtype) for saved in restorable], state.restorers)
    source = contents.graph_source
    assert source is not None
    source = source if graph is original else source.replaced(graph)
    return replace(contents, data=by_key(data), graph_source=source, bundle_files=())


def _saver_fits(engine: Engine, graph: Graph, entries: list[Saved]) -> bool:
    """Whether the graph's own saver restores these entries. The writer upgrades one that is merely old."""
    saved = engine.program.state.saved
    if graph.kind == "graph_def" or not graph.meta.saver_def.restore_op_name:
        return not entries
    return set(saved) == set(entries) and all(item.op for item in saved)

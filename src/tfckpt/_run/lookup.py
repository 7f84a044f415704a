"""From a source to its graph, and from a name as the user typed it to a tensor."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt import _names
from tfckpt._checkpoint import Contents
from tfckpt._graph.graph import CONTROL, Graph, Port, port
from tfckpt._graph.shapes import Shapes
from tfckpt._graph.signatures import Signature
from tfckpt.errors import NotFoundError, UsageError

_WHY_NO_GRAPH = {
    "object": "a TF2 checkpoint holds only values, and the model is in the Python code that wrote it",
    "keras_h5": "a Keras file is run with Keras",
    "keras_zip": "a Keras file is run with Keras",
    "bundle": "no .meta or graph.pbtxt lies beside it",
    "v1": "no .meta or graph.pbtxt lies beside it",
}


def graph_of(contents: Contents) -> Graph:
    if contents.graph is None:
        why = _WHY_NO_GRAPH.get(contents.format, "it holds only arrays")
        raise NotFoundError(
            f"has no graph: {why}.\n"
            "If you have its .meta, .pbtxt or SavedModel, pass --graph FILE (tfckpt.open(path, graph=FILE)).\n"
            "Without a graph you can still ls, show, convert, view, verify, diff and edit it",
            file=contents.origin,
        )
    return contents.graph


def choose_signature(graph: Graph, signatures: Mapping[str, Signature], name: str | None) -> Signature | None:
    """The named signature; without a name, the default or only one."""
    if name is None:
        obvious = len(signatures) == 1 or "serving_default" in signatures
        return next(iter(signatures.values())) if obvious else None
    if name not in signatures:
        choice = f"choose from {_names.quoted(signatures, 12)}" if signatures else "it has none"
        raise NotFoundError(f"is not a signature of this graph; {choice}", file=graph.file, tensor=name)
    return signatures[name]


def _by_suffix(graph: Graph, suffix: str, typed: str, keys: Mapping[str, Port]) -> str:
    whole = [name for name in graph.nodes if name.endswith("/" + suffix.removeprefix("/"))]
    if len(whole) == 1:
        return whole[0]
    if whole:
        choice = _names.quoted(sorted(whole, key=len), 8)
        raise UsageError(f"ends {len(whole)} names; use one of {choice}", file=graph.file, tensor=typed)
    raise NotFoundError(
        "is not in the graph" + _names.suggest(suffix, [*keys, *graph.nodes]), file=graph.file, tensor=typed
    )


def resolve(shapes: Shapes, typed: str, keys: Mapping[str, Port] | None = None) -> Port:
    """A signature's key, a tensor, a node, or the last scopes of a node's name. An op gets a CONTROL port."""
    graph, keys = shapes.graph, keys or {}
    if not isinstance(typed, str):
        raise UsageError(f"names must be strings, and {typed!r} is not", file=graph.file)
    if typed in keys:
        return keys[typed]
    name, number = port(typed)
    if name not in graph.nodes:
        if number == 0 and name in keys:
            return keys[name]
        name = _by_suffix(graph, name, typed, keys)
    count = shapes.count(name)
    if count == 0 and number <= 0:
        return Port(name, CONTROL)
    if count is not None and number >= count:
        cause = f"does not exist: {name!r} has {count} output{'s' * (count != 1)}, numbered from 0"
        raise NotFoundError(cause, file=graph.file, tensor=typed)
    return Port(name, number)

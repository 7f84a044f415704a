"""From a source to its graph, and from a name as the user typed it to a value or a node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from tfckpt import _names
from tfckpt._graph.graph import Graph, Node, Value, nested_graphs, split_name
from tfckpt._graph.network import Network
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._model.applications.hint import application_hint
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import FORMATS
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import NotFoundError, UsageError

#: What can be fetched: a value, or a node that is run for what it does.
Target: TypeAlias = Value | Node


class Keys(NamedTuple):
    """One signature: the author's name for each input and output."""

    inputs: dict[str, Value]
    outputs: dict[str, Value]


def network_of(contents: Contents) -> Network:
    if contents.network is None:
        cause = f"has no graph: {contents.why_no_graph or FORMATS[contents.format].why_no_graph}."
        advice = application_hint(contents) or (
            "If you have its Keras JSON, the whole model, or its .meta, .pbtxt or SavedModel, pass --graph FILE "
            "(tfckpt.open(path, graph=FILE)).\n"
            "If you have its code, fill the model with tfckpt.load_into(model, path).\n"
            "Without a graph you can still ls, show, convert, view, verify, diff and edit it"
        )
        raise NotFoundError(f"{cause}\n{advice}", file=contents.origin)
    return contents.network


def with_tags(contents: Contents, tags: str | Iterable[str] | None) -> Contents:
    """The contents, with the SavedModel's graph that has just these tags. Commas may separate them."""
    if tags is None:
        return contents
    if network_of(contents).kind != "saved_model" or not isinstance(contents.source, GraphSource):
        raise UsageError("is not a SavedModel, so it has no tags to choose a graph by", file=contents.origin)
    listed = (tag.strip() for text in _names.listed(tags) for tag in text.split(","))
    return replace(contents, source=replace(contents.source, tags=tuple(filter(None, listed))))


def node_of(target: Target) -> Node:
    return target if isinstance(target, Node) else target.node


def name_of(target: Target) -> str:
    return target.name if isinstance(target, Node) else target.short_name


def default_signature(network: Network) -> str | None:
    """The signature that is meant when none is named. With several and no default, there is none."""
    first = next(iter(network.signatures), None)
    return first if len(network.signatures) == 1 or first in ("serving_default", "default") else None


def inside_bodies(graph: Graph, name: str) -> Node | None:
    """The node of this name in one of the loops, branches or functions that the graph runs."""
    return next((body.nodes[name] for body in nested_graphs(graph.nodes.values()) if name in body.nodes), None)


def _by_suffix(graph: Graph, suffix: str, typed: str, keys: Mapping[str, Value]) -> Node:
    ending = "/" + suffix.removeprefix("/")
    found = [node for name, node in graph.nodes.items() if name.endswith(ending)]
    if len(found) == 1:
        return found[0]
    if found:
        choice = _names.quoted(sorted((node.name for node in found), key=len), 8)
        raise UsageError(f"ends {len(found)} names; use one of {choice}", file=graph.file, tensor=typed)
    if inside_bodies(graph, suffix):
        cause = "lies inside a loop or a branch, so it has no single value. Name one of that loop's or branch's outputs"
        raise UsageError(cause, file=graph.file, tensor=typed)
    cause = "is not in the graph" + _names.suggest(suffix, dict.fromkeys([*keys, *graph.nodes]))
    raise NotFoundError(cause, file=graph.file, tensor=typed)


def resolve(graph: Graph, typed: str, keys: Mapping[str, Value] | None = None) -> Target:
    """A signature's key, a tensor, a node, or the last scopes of a node's name. An op with no output gives its node."""
    keys = keys or {}
    if not isinstance(typed, str):
        raise UsageError(f"names must be strings, and {typed!r} is not", file=graph.file)
    if typed in keys:
        return keys[typed]
    name, number = split_name(typed.removeprefix("^"))
    if name not in graph.nodes and number == 0 and name in keys:
        return keys[name]
    node = graph.nodes.get(name) or _by_suffix(graph, name, typed, keys)
    count = len(node.outputs)
    if typed.startswith("^") or count == number == 0:
        return node
    if number >= count:
        cause = f"does not exist: {node.name!r} has {count} output{'s' * (count != 1)}, numbered from 0"
        raise NotFoundError(cause, file=graph.file, tensor=typed)
    return node.outputs[number]


def dtype_taken(value: Value) -> DType | None:
    """The value's dtype. For the output of an unknown op, it is the dtype that a known op takes it in."""
    for user, slot in () if value.dtype else value.uses:
        signature = signature_of(user.op)
        types = [dtype for argument in signature.inputs for dtype in argument.dtypes(user.attrs)] if signature else []
        if slot < len(types) and types[slot]:
            return types[slot]
    return value.dtype


def resolve_value(graph: Graph, typed: str, keys: Mapping[str, Value] | None = None) -> Value:
    """As `resolve`, for a name that is to be fed or to be the end of a model."""
    target = resolve(graph, typed, keys)
    if isinstance(target, Node):
        raise UsageError("is an op with no value; name a tensor", file=graph.file, tensor=target.name)
    target.dtype = dtype_taken(target)
    return target

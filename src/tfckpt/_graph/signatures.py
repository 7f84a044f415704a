"""A SavedModel's signatures: the names that its author gave to inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Port, port
from tfckpt._proto import Message

INIT_SIGNATURE = "__saved_model_init_op"


class Signature(NamedTuple):
    inputs: dict[str, Port]
    outputs: dict[str, Port]


def _tensors(key: str, info: Message) -> Iterator[tuple[str, str]]:
    """A sparse or ragged tensor is several tensors of the graph."""
    if info.HasField("coo_sparse"):
        for part in ("indices", "values", "dense_shape"):
            yield f"{key}/{part}", getattr(info.coo_sparse, f"{part}_tensor_name")
    elif info.HasField("composite_tensor"):
        for number, component in enumerate(info.composite_tensor.components):
            yield from _tensors(f"{key}/{number}", component)
    else:
        yield key, info.name


def _ports(graph: Graph, infos: Mapping[str, Message]) -> dict[str, Port]:
    named = (pair for key in sorted(infos) for pair in _tensors(key, infos[key]))
    return {key: port(name) for key, name in named if port(name).node in graph.nodes}


def signatures_of(graph: Graph) -> dict[str, Signature]:
    """The default signature comes first."""
    defined = graph.meta.signature_def
    names = sorted((name for name in defined if not name.startswith("__")), key=lambda n: (n != "serving_default", n))
    return {
        name: Signature(_ports(graph, defined[name].inputs), _ports(graph, defined[name].outputs)) for name in names
    }

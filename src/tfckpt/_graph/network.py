"""A whole model: its graph, and what its file says about that graph."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from tfckpt._graph.graph import Graph, Node, Value, split_name
from tfckpt._graph.storage import Slice


class Signature(NamedTuple):
    """The author's name for each input and output, and the name of the value that it stands for."""

    inputs: dict[str, str]
    outputs: dict[str, str]


class Saver(NamedTuple):
    """The names of the nodes that work the graph's own saver."""

    filename: str
    save: str
    restore: str


class Saved(NamedTuple):
    """One tensor that a save op writes."""

    key: str
    slice: Slice | None
    #: None for other state, such as a hash table's contents.
    variable: Node | None
    #: What the save op is given. In a TF2 SavedModel it lies in a function.
    value: Value
    #: The save op, or None for a variable that nothing saves.
    op: Node | None


class Network:
    """All but `graph` and `saved` goes by name, so it stays true for a graph that passes have rewritten."""

    #: The default signature comes first. A Keras model has one, with its inputs and outputs in their order.
    signatures: Mapping[str, Signature] = {}
    #: The tags of this meta graph, and of every meta graph in its file.
    tags: tuple[str, ...] = ()
    all_tags: tuple[tuple[str, ...], ...] = ()
    tensorflow_version: str | None = None
    #: The GraphDef version that wrote it. None for a graph that tfckpt built.
    producer: int | None = None
    #: Whether this is a TF2 SavedModel, whose computation lies in functions.
    traced: bool = False
    saver: Saver | None = None
    #: All that the graph's saver writes, in the graph as it was read. Without a saver, what a default one would write.
    saved: Sequence[Saved] = ()
    #: For each value that stands for the path of an asset, the asset's file name. The name is not to be trusted.
    assets: Mapping[str, str] = {}
    #: The nodes that a SavedModel's loader runs after restoring, to fill tables.
    init_ops: Sequence[str] = ()
    #: For a Keras model, the class of the layer in each scope.
    layer_classes: Mapping[str, str] = {}
    #: What each Lambda layer computes, as Python, by its scope.
    layer_functions: Mapping[str, str] = {}

    def __init__(self, kind: str, graph: Graph) -> None:
        """`kind` is graph_def, meta or saved_model for TensorFlow's messages. Any other source gives its own name."""
        self.kind, self.graph = kind, graph

    @property
    def file(self) -> object:
        return self.graph.file

    @property
    def collections(self) -> Sequence[str]:
        return ()

    def collection(self, name: str) -> list[str]:
        """The names in a collection of ops, tensors or variables."""
        return []

    def collection_nodes(self, name: str) -> list[Node]:
        names = (split_name(item)[0] for item in self.collection(name))
        return [self.graph.nodes[node] for node in names if node in self.graph.nodes]

    def for_inference(self) -> Network:
        """The model read again for inference, where the file says which of its calls are in training mode."""
        return self

    def with_graph(self, graph: Graph) -> Self:
        twin = copy.copy(self)
        twin.graph = graph
        return twin

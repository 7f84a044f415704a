"""`open`: a checkpoint, with the graph and the functions that the user supplies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.downloads import entered
from tfckpt._model.files.read import Path, Source, opened, tensorflow_graph_at, with_config_beside
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io.files import file_at
from tfckpt._storage.io.model_folder import SAVED_MODEL_GRAPHS
from tfckpt.errors import UsageError


def is_application(graph: Path) -> bool:
    """Whether it names a network of keras.applications, as `keras:MobileNet` does."""
    return str(graph).lower().startswith("keras:")


def tensorflow_graph(graph: Path, storage_options: Mapping[str, Any] | None) -> GraphSource | None:
    """None if the user's graph is of another kind."""
    return None if is_application(graph) else tensorflow_graph_at(entered(file_at(graph, storage_options)))


def with_graph(contents: Contents, graph: Path, storage_options: Mapping[str, Any] | None) -> Contents:
    """Raises `EditError` if the tensors have to be paired with the graph's, and cannot all be."""
    if is_application(graph):
        from tfckpt._edit.applications.graph import application_graph

        return application_graph(str(graph), contents)
    supplied = tensorflow_graph(graph, storage_options)
    if supplied is None:
        from tfckpt._edit.join.keras import join_file

        return join_file(contents, entered(file_at(graph, storage_options)))
    supplied.file.pin()
    if needs_pairing(contents, supplied):
        from tfckpt._edit.join.saved_model import join_saved_model

        return join_saved_model(contents, supplied)
    return replace(contents, source=supplied, files=(*contents.files, supplied.file))


def needs_pairing(weights: Contents, graph: GraphSource) -> bool:
    """TensorFlow 1 restores by name, and a SavedModel's own variables have its keys."""
    is_own = weights.format == "saved_model" or (weights.origin is not None and weights.origin.name == "variables")
    if is_own or not weights.data or graph.file.name not in SAVED_MODEL_GRAPHS:
        return False
    return graph.network.traced or weights.format.startswith("keras")


def with_functions(contents: Contents, functions: Mapping[str, str]) -> Contents:
    if not isinstance(functions, Mapping) or not all(
        isinstance(text, str) for pair in functions.items() for text in pair
    ):
        raise UsageError(f'functions must give a text for each layer, as in {{"lambda": "x / 255"}}, not {functions!r}')
    contents = with_config_beside(contents)
    if contents.source is None:
        cause = "has no graph, so it has no layer to give a function to"
        raise UsageError(f"{cause}. {contents.why_no_graph or 'Pass --graph FILE too'}", file=contents.origin)
    return replace(contents, source=contents.source.with_functions(dict(functions)))


def open(
    source: Source,
    storage_options: Mapping[str, Any] | None = None,
    *,
    graph: Path | None = None,
    functions: Mapping[str, str] | None = None,
    weights: bool = True,
) -> Checkpoint:
    """Open a checkpoint by its prefix, its directory, its archive or any of its files. No values are read yet.

    `storage_options` go to fsspec for a URL. `graph` supplies a graph that lies elsewhere. `functions` says what
    a Lambda layer computes, as in `{"lambda": "x / 255"}`; the text is parsed, and never run. With `weights`
    false, a graph whose checkpoint is absent opens too, with no tensors.
    """
    contents = opened(source, storage_options, weights=weights, graph=graph is None)
    if graph is not None:
        contents = with_graph(contents, graph, storage_options)
    if functions:
        contents = with_functions(contents, functions)
    return source if isinstance(source, Checkpoint) and graph is None and not functions else Checkpoint(contents)

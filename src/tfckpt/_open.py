"""`open`: a checkpoint, with the graph and the functions that the user supplies."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.read import Path, Source, contents_of, graph_at
from tfckpt._storage.io.files import file_at
from tfckpt.errors import UsageError


def with_graph(contents: Contents, graph: Path, storage_options: Mapping[str, Any] | None) -> Contents:
    supplied = graph_at(file_at(graph, storage_options))
    supplied.file.pin()
    return replace(contents, source=supplied, files=(*contents.files, supplied.file))


def with_functions(contents: Contents, functions: Mapping[str, str]) -> Contents:
    if not isinstance(functions, Mapping) or not all(
        isinstance(text, str) for pair in functions.items() for text in pair
    ):
        raise UsageError(f'functions must give a text for each layer, as in {{"lambda": "x / 255"}}, not {functions!r}')
    if contents.source is None:
        raise UsageError("has no graph, so it has no layer to give a function to", file=contents.origin)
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
    contents = contents_of(source, storage_options, weights=weights, graph=graph is None)
    if graph is not None:
        contents = with_graph(contents, graph, storage_options)
    if functions:
        contents = with_functions(contents, functions)
    return source if isinstance(source, Checkpoint) and graph is None and not functions else Checkpoint(contents)

"""The graph for a checkpoint that has no .meta of its own.

People often save the graph once for a whole run, so another step's .meta or graph.pbtxt is borrowed. That is a
guess: the checkpoint may have been edited since. The graph is dropped if it contradicts the checkpoint.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace

from tfckpt._analysis import expected
from tfckpt._graph.network import Network
from tfckpt._graph.shapes import fits, shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError, UnsupportedError


class BorrowedGraph(GraphSource):
    """A graph file that is not named after the checkpoint."""


def _contradiction(network: Network, data: Mapping[str, Data]) -> str | None:
    wanted = expected.by_key(network)
    # A graph.pbtxt may hold several savers, and does not say which of them wrote the checkpoint.
    needs_all = network.saver is not None or wanted.keys().isdisjoint(data)
    for key, item in wanted.items():
        tensor = data.get(key)
        if tensor is None:
            if needs_all:
                return f"it restores {key!r}, which the checkpoint lacks"
        elif not fits(tensor.shape, item.shape):
            return f"it gives {key!r} the shape {shape_text(item.shape)}, not {shape_text(tensor.shape)}"
        elif item.dtype and item.dtype != tensor.dtype:
            return f"it gives {key!r} the dtype {item.dtype.name}, not {tensor.dtype.name}"
    return None


def without_contradicting_graph(contents: Contents) -> Contents:
    if (source := contents.source_as(BorrowedGraph)) is None:
        return contents
    try:
        cause = _contradiction(source.network, contents.data)
    except (CorruptError, UnsupportedError):  # whatever needs the graph will report this
        return contents
    if cause is None:
        return contents
    warnings.warn(f"{source.file} is not used as this checkpoint's graph, because {cause}", stacklevel=4)
    return replace(contents, source=None)

"""The graph for a checkpoint that has no .meta of its own.

People often save the graph once for a whole run, so another step's .meta or graph.pbtxt is borrowed. That is a
guess: the checkpoint may have been edited since. The graph is dropped if it contradicts the checkpoint.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.network import Network, Saved
from tfckpt._graph.shapes import PartialShape, fits, shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError, UnsupportedError


class BorrowedGraph(GraphSource):
    """A graph file that is not named after the checkpoint."""


def _shape(saved: Saved) -> PartialShape | None:
    if saved.slice:
        return saved.slice.full_shape
    if saved.variable is None:
        return None
    stated = saved.variable.attrs.get("shape")
    shape = stated.dims if isinstance(stated, ShapeAttr) else None
    # Before TensorFlow 1.0 an empty shape also meant an unknown one.
    return None if saved.variable.op == "Variable" and not shape else shape


def _contradiction(network: Network, data: Mapping[str, Data]) -> str | None:
    # A graph.pbtxt may hold several savers, and does not say which of them wrote the checkpoint.
    needs_all = network.saver is not None or not any(saved.key in data for saved in network.saved)
    for saved in network.saved:
        tensor = data.get(saved.key)
        if tensor is None:
            if needs_all:
                return f"it restores {saved.key!r}, which the checkpoint lacks"
        elif not fits(tensor.shape, _shape(saved)):
            return f"it gives {saved.key!r} the shape {shape_text(_shape(saved))}, not {shape_text(tensor.shape)}"
        elif (dtype := saved.value.dtype) and saved.variable and dtype != tensor.dtype:
            return f"it gives {saved.key!r} the dtype {dtype.name}, not {tensor.dtype.name}"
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

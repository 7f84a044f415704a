"""A Keras config as a model without values, whose weights can be paired like those of any other."""

from __future__ import annotations

from collections.abc import Collection
from typing import cast

from tfckpt._graph.shapes import PartialShape, fits
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.joined.places import planned
from tfckpt._model.files.keras.joined.source import JoinedSource
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.source import SavedConfig
from tfckpt._readers.keras.weight_shapes import wanted_shapes
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data, WithoutValues
from tfckpt._storage.tensors.dtypes import FLOAT32, INT64, DType
from tfckpt._storage.tensors.regions import Shape
from tfckpt._storage.tensors.tensor import Binding

#: A layer's shapes may wait for those of the layer before it, but most layers state the size of their output.
_MOST_ROUNDS = 12


def blank_model(saved: SavedConfig, file: File, offered: Collection[Shape]) -> Contents:
    """Its keys are the paths of a .keras file. Where the config leaves a size open, `offered` may settle it."""
    source = JoinedSource.of(file, saved._replace(groups=None), {})
    names = planned(saved, file).weight_names()
    shapes: dict[str, PartialShape | None] = dict.fromkeys(names)
    for _ in range(_MOST_ROUNDS):
        found = _next_shapes(source, shapes)
        if found == shapes:
            found = {key: _only_fit(shape, offered) for key, shape in shapes.items()}
        is_done = found == shapes or all(shape is not None and None not in shape for shape in found.values())
        shapes = found
        if is_done:
            break
    known = {key: Binding("weight", name) for key, name in names.items()}
    return Contents(_without_values(shapes), "keras_zip", file, source=source, known=known)


def _without_values(shapes: dict[str, PartialShape | None]) -> dict[str, Data]:
    """The graph's variables take open sizes, and nothing else reads these."""
    return {key: WithoutValues(_dtype(key, shape), cast(Shape, shape)) for key, shape in shapes.items()}


def _dtype(key: str, shape: PartialShape | None) -> DType:
    is_count = shape == () and key.endswith("/vars/2")  # after a Normalization's mean and variance
    return INT64 if is_count else FLOAT32


def _next_shapes(source: JoinedSource, shapes: dict[str, PartialShape | None]) -> dict[str, PartialShape | None]:
    network, found = KerasNetwork(source, _without_values(shapes)), dict(shapes)
    with reading_config(source.file):
        for layer, name, shape in wanted_shapes(network.trace):
            known = found[layer.weights[name]]
            if known is None or len(known) == len(shape):
                found[layer.weights[name]] = tuple(old or new for old, new in zip(known or shape, shape, strict=True))
    return found


def _only_fit(shape: PartialShape | None, offered: Collection[Shape]) -> PartialShape | None:
    if shape is None or None not in shape:
        return shape
    fitting = {own for own in offered if fits(own, shape)}
    return fitting.pop() if len(fitting) == 1 else shape

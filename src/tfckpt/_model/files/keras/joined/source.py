"""The source of a joined model, and the check that its weights fit its config."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from tfckpt import _names
from tfckpt._graph.shapes import fits, shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.roles import KerasBindings
from tfckpt._readers.keras.entries import Entry, reading_config
from tfckpt._readers.keras.network import KerasNetwork
from tfckpt._readers.keras.source import Edits, KerasSource, SavedConfig
from tfckpt._readers.keras.weight_shapes import wanted_shapes
from tfckpt._readers.keras.weights import stated_sizes
from tfckpt._storage.io.files import File


class WrongConfigError(Exception):
    """The message says why the config is not that of the weights, as a clause."""


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinedSource(KerasSource):
    """The tensors keep their own keys. `place` gives the path that each would have in the whole model's file."""

    #: False for a config that merely lies beside the weights that the user named.
    is_named: bool = True
    #: Whether the keys were the paths of a .keras file already, so that all tensors have a place in one.
    keeps_paths: bool = False

    @staticmethod
    def of(file: File, saved: SavedConfig, places: Mapping[str, str]) -> JoinedSource:
        return JoinedSource(file, partial(_given, saved), edits=Edits(places), keeps_paths=not places)

    @property
    def is_changed(self) -> bool:
        """Whether an edit has left the config in the file behind, other than by dropping the optimizer."""
        if self.edited is None or self.outdated:
            return bool(self.outdated)
        return Entry(self.json()).config != Entry(json.loads(self.load(self.file).config)).config


def _given(saved: SavedConfig, _file: File) -> SavedConfig:
    return saved


def _layer_weights(contents: Contents) -> list[str]:
    """The keys that a graph has to account for. A table, or the state of a random layer, has no floats."""
    floats = (key for key, tensor in contents.data.items() if tensor.dtype.kind == "float")
    return [key for key in floats if contents.binding(key).role == "weight"]


def network_in(contents: Contents) -> KerasNetwork:
    """For what `joined` has given."""
    assert isinstance(contents.network, KerasNetwork)
    return contents.network


def joined(weights: Contents, source: JoinedSource) -> Contents:
    """Raises `WrongConfigError` unless each layer has its weights, each in its shape, and none is left over."""
    known = weights.known
    if isinstance(known, KerasBindings) and source.keeps_paths:
        known = known.with_source(source)
    contents = replace(weights, source=source, known=known, files=(*weights.files, source.file))
    network = network_in(contents)
    with reading_config(source.file):
        if cause := next(_misfits(contents, network), None):
            raise WrongConfigError(cause)
    names = network.model.weight_names()
    unnamed = [key for key in names if contents.binding(key).by_position]
    named = {key: contents.binding(key)._replace(variable=names[key], by_position=False) for key in unnamed}
    # The weights may count their layers from elsewhere, so `dense_1/kernel` can be one tensor to each file.
    aliases = {name: key for key, name in names.items() if name != contents.binding(key).variable}
    return replace(contents, known={**known, **named} if named else known, aliases=aliases)


def _misfits(contents: Contents, network: KerasNetwork) -> Iterator[str]:
    data, model = contents.data, network.model
    for layer in model.walk():
        if layer.problem and layer.weight_specs:
            yield f"its layer {layer.name!r} {layer.problem}"
    repeated = (f"{layer.group}/vars/0" for layer in model.walk() if layer.kind == "SpectralNormalization")
    bound = {*model.all_keys(), *repeated}
    if spare := [key for key in _layer_weights(contents) if key not in bound]:
        yield f"it has no layer for {_names.quoted(spare)}"
    for layer, name, wanted in wanted_shapes(network.trace):
        key = layer.weights[name]
        if not fits(data[key].shape, wanted):
            shapes = f"{shape_text(wanted)}, but {key!r} has {shape_text(data[key].shape)}"
            yield f"its layer {layer.name!r} needs a {name} of the shape {shapes}"
    for layer in model.walk():
        if layer.built_in and layer.release.major > 1 and not layer.kind.startswith("LocallyConnected"):
            for option, size in stated_sizes(layer, {name: data[key].shape for name, key in layer.weights.items()}):
                if isinstance(stated := layer.options.get(option), int) and stated != size:
                    yield f"its layer {layer.name!r} has {option}={stated}, but the weights are for {size}"

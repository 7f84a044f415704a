"""Joining a SavedModel with other values, such as those of its training checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from tfckpt._edit.join.keras import in_keras_order
from tfckpt._edit.join.proof import proved_pairs, refusal
from tfckpt._edit.pairing.items import Item, items_of, wanted_by
from tfckpt._graph.shapes import fits
from tfckpt._lazy import np
from tfckpt._model.checkpoint import Change, Contents
from tfckpt._model.files.keras.joined.release import of_weights
from tfckpt._model.files.keras.joined.source import WrongConfigError, network_in
from tfckpt._model.files.locate import locate
from tfckpt._model.files.read import read_found
from tfckpt._readers.keras.saved_model import saved_model_source
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import Converted, Data, WithoutValues, by_key
from tfckpt.errors import CorruptError, UnsupportedError


def join_saved_model(weights: Contents, graph: GraphSource) -> Contents:
    """The result is the SavedModel with other values. The checkpoint's own keys still name them."""
    model = read_found(locate(graph.file))
    has_values = model.format != "graph"
    model, wanted = (model, items_of(model)) if has_values else wanted_by(model)
    pairs = _by_config(weights, model, wanted) or proved_pairs(weights, model, wanted, str(model.origin))
    _refuse_other_statistics(weights, model, pairs)
    data = {key: tensor for key, tensor in model.data.items() if has_values or key == OBJECT_GRAPH_KEY}
    for key, own in pairs.items():
        if values := _in_place_of(key, model.data[key], weights.data[own], wanted[key].binding.role == "weight"):
            data[key] = values
    copies = model.objects.copies if model.objects else {}
    data |= {copy: data[key] for copy, key in copies.items() if key in data}
    return replace(
        model,
        data=by_key(data),
        format="saved_model",
        files=(*weights.files, *model.files),
        bundle_files=(),
        changes=(*weights.changes, Change("note", str(model.origin), f"has the values of {weights.origin}")),
        aliases={own: key for key, own in pairs.items() if own != key},
    )


def _by_config(weights: Contents, model: Contents, wanted: Mapping[str, Item]) -> dict[str, str] | None:
    """A SavedModel of Keras 2 has its config too, by which Keras itself would load a file of weights."""
    graph = model.source_as(GraphSource)
    if not (weights.format.startswith("keras") and graph and model.objects):
        return None
    try:
        if (config := saved_model_source(graph, model.objects)) is None:
            return None
        exact = in_keras_order(weights, of_weights(weights).groups, config.saved, config.file)
        layers = list(config.read(model.data).walk())
    except (WrongConfigError, CorruptError, UnsupportedError):
        return None
    pairs: dict[str, str] = {}
    for ours, theirs in zip(network_in(exact).model.walk(), layers, strict=True):
        if theirs.built_in:
            pairs |= {key: ours.weights[name] for name, key in theirs.weights.items()}
    needed = (key for key, item in wanted.items() if item.binding.role == "weight")
    return (
        pairs
        if all(key in pairs and fits(weights.data[pairs[key]].shape, wanted[key].shape) for key in needed)
        else None
    )


def _refuse_other_statistics(weights: Contents, model: Contents, pairs: Mapping[str, str]) -> None:
    """Keras traces a Normalization layer with its mean and variance as constants, so no variable can change them."""
    names = {key: model.binding(key).variable or key for key in pairs}
    everything = (model.binding(key).variable or key for key in model.data)
    layers = {name.removesuffix("/count") for name in everything if name.endswith("/count")}
    for key, name in names.items():
        layer, _, leaf = name.rpartition("/")
        if layer in layers and leaf in ("mean", "variance"):
            old, new = model.data[key], weights.data[pairs[key]]
            if isinstance(old, WithoutValues) or not np.array_equal(old.load(), new.load()):
                cause = f"The graph has its own {name!r} built in as a constant, where {pairs[key]!r} may differ"
                raise refusal(weights, str(model.origin), [cause], "Use the model's JSON or its .keras file instead")


def _in_place_of(key: str, old: Data, new: Data, is_weight: bool) -> Data | None:
    """State that does not fit is no obstacle. A table may have grown."""
    if not is_weight and (old.dtype != new.dtype or (old.shape != new.shape and key.endswith(VALUE_SUFFIX))):
        return None
    return new if new.dtype == old.dtype else Converted(new, old.dtype)

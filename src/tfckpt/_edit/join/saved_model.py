"""Joining a SavedModel with other values, such as those of its training checkpoint."""

from __future__ import annotations

from dataclasses import replace

from tfckpt._edit.join.proof import proved_pairs
from tfckpt._edit.pairing.items import items_of, wanted_by
from tfckpt._model.checkpoint import Change, Contents
from tfckpt._model.files.locate import locate
from tfckpt._model.files.read import read_found
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY, VALUE_SUFFIX
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.tensors.data import Converted, Data, by_key


def join_saved_model(weights: Contents, graph: GraphSource) -> Contents:
    """The result is the SavedModel with other values. The checkpoint's own keys still name them."""
    model = read_found(locate(graph.file))
    has_values = model.format != "graph"
    model, wanted = (model, items_of(model)) if has_values else wanted_by(model)
    pairs = proved_pairs(weights, model, wanted, str(model.origin))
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


def _in_place_of(key: str, old: Data, new: Data, is_weight: bool) -> Data | None:
    """State that does not fit is no obstacle. A table may have grown."""
    if not is_weight and (old.dtype != new.dtype or (old.shape != new.shape and key.endswith(VALUE_SUFFIX))):
        return None
    return new if new.dtype == old.dtype else Converted(new, old.dtype)

"""Joining weights with a Keras config, or with a whole Keras model whose own values are left aside."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from tfckpt import _names
from tfckpt._edit.join.blank import blank_model
from tfckpt._edit.join.proof import proved_pairs, refusal
from tfckpt._edit.pairing.items import items_of
from tfckpt._edit.pairing.subclasses import is_from_a_subclass
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import FORMATS, format_of
from tfckpt._model.files.keras.joined.beside import config_for
from tfckpt._model.files.keras.joined.config_file import is_config_text
from tfckpt._model.files.keras.joined.exact import join_exactly
from tfckpt._model.files.keras.joined.places import with_shared_layers
from tfckpt._model.files.keras.joined.release import of_weights, with_release
from tfckpt._model.files.keras.joined.source import JoinedSource, WrongConfigError, joined, network_in
from tfckpt._model.files.locate import locate
from tfckpt._model.files.read import read_found, with_config_beside
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import KerasSource, SavedConfig
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.formats.directory import MANIFEST_ENDINGS
from tfckpt._storage.io.files import File
from tfckpt.errors import EditError, Error, NotFoundError, UnsupportedError

#: Keras's own names for layers that have no weights, and that no other layer can have as a part.
_TELLING = re.compile(r"((global_)?(max|average)_pooling|up_sampling|cropping)\dd|rescaling|lambda")


def join_file(weights: Contents, place: File) -> Contents:
    """`place` is what the user gave as the graph, and is none of TensorFlow's."""
    if place.is_file() and is_config_text(place) and not format_of(place) and not place.name.endswith(MANIFEST_ENDINGS):
        return _join_saved(weights, config_for(weights, place), place, str(place))
    model = with_config_beside(read_found(locate(place)))
    source = model.source_as(KerasSource)
    if source is None or source.saved.version.startswith("tfjs-layers"):
        raise _no_graph(model)
    saved = source.saved._replace(training=None, state=())
    result = _join_saved(weights, saved, source.file, str(place), model if source.follows_edits else None)
    return replace(result, files=(*result.files, *model.files))


def _no_graph(model: Contents) -> Error:
    format = FORMATS[model.format]
    if model.source:
        cause = f"is a {format.title} file, whose graph takes no other weights"
        return UnsupportedError(f"{cause}; `tfckpt export` it to a .keras file, and use that", file=model.origin)
    advice = "Give --graph a Keras JSON file, a whole Keras model, a SavedModel, a .meta, a .pbtxt or a .pb"
    return NotFoundError(f"has no graph: {model.why_no_graph or format.why_no_graph}.\n{advice}", file=model.origin)


def _join_saved(
    weights: Contents, saved: SavedConfig, file: File, title: str, model: Contents | None = None
) -> Contents:
    """`model` has the shapes that the config wants, if it came with weights of its own."""
    written = of_weights(weights)

    def join(saved: SavedConfig) -> Contents:
        with suppress(WrongConfigError):
            return in_keras_order(weights, written.groups, saved, file)
        if shared := with_shared_layers(saved, file):
            with suppress(EditError, WrongConfigError):
                return _by_pairs(weights, shared, file, title, None)
        return _by_pairs(weights, saved, file, title, model)

    try:
        result = with_release(saved, file, written, join)
    except WrongConfigError as error:
        raise refusal(weights, title, [f"The graph cannot be used, because {error}"]) from None
    _check_other_layers(network_in(result).model, written, weights, title)
    return result


def in_keras_order(
    weights: Contents, groups: Mapping[str, Sequence[str]] | None, saved: SavedConfig, file: File
) -> Contents:
    """As Keras would load the weights, unless a subclassed model listed them in an order of its own."""
    result = join_exactly(weights, groups, saved, file)
    name = network_in(result).model.name  # a Sequential with no input puts its name before its layers' too
    if not any(f"/{name}/" in key for key in weights.data) and is_from_a_subclass(weights, items_of(weights)):
        raise WrongConfigError("the weights are from a subclassed model")
    return result


def _check_other_layers(model: KerasLayer, written: SavedConfig, weights: Contents, title: str) -> None:
    """An .h5 file also tells its release, and lists the layers that have no weights."""
    if written.version and written.version.startswith("1.") != (model.release.major == 1):
        for layer in model.walk():
            is_turned = layer.kind.endswith("Transpose") or layer.options.get("data_format") == "channels_first"
            if is_turned and "kernel" in layer.weights:
                raise refusal(weights, title, [f"Keras 1 has the axes of {layer.name!r} in another order than Keras 2"])
    present = {_names.uncounted(name) for layer in model.walk() for name in (layer.name, snake_case(layer.kind))}
    listed = (
        name for name, keys in (written.groups or {}).items() if not keys and _TELLING.fullmatch(_names.uncounted(name))
    )
    if absent := [name for name in listed if _names.uncounted(name) not in present]:
        warnings.warn(
            f"{weights.origin} was saved with {_names.quoted(absent)}, and {title} has no such layer", stacklevel=2
        )


def _by_pairs(weights: Contents, saved: SavedConfig, file: File, title: str, model: Contents | None) -> Contents:
    model = model or blank_model(saved, file, {tensor.shape for tensor in weights.data.values()})
    source = model.source_as(KerasSource)
    assert source is not None
    pairs = proved_pairs(weights, model, items_of(model), title)
    places = {pairs[key]: source.place(key) for key in source.read(model.data).all_keys() if key in pairs}
    return joined(weights, JoinedSource.of(file, saved._replace(groups=source.saved.groups), places))

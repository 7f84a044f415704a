"""Which Keras a config is read as: the one that it states, the weights' own, or any that gives the same numbers.

Keras 3's `to_json` states none, but its releases differ in what they write.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator

from tfckpt._graph.graph import OPAQUE
from tfckpt._graph.text import graph_text
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.config import config_in_h5
from tfckpt._model.files.keras.joined.places import unbound
from tfckpt._model.files.keras.joined.source import WrongConfigError, network_in
from tfckpt._model.files.keras.names import is_positional
from tfckpt._model.files.keras.reader import hdf5_files
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.entries import Entry, dicts_in, reading_config
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._readers.keras.source import SavedConfig
from tfckpt._storage.io.files import File

_KERAS_1_OPTIONS = {"init", "nb_filter", "border_mode", "input_dtype"}
#: The name of a TensorFlow variable ends with ":0".
_KERAS_1_WEIGHT = re.compile(r"(_W(_\w+)?|/param_\d+)(?P<output>:0)?$")
#: Oldest first. Only the last two state the modules of their classes.
_KERAS_2 = ("2.0.8", "2.2.4-tf", "2.4.0", "2.10.0", "2.13.1", "2.21.0")
_NEWEST = 16
#: The release 3.N from which a class always has an option.
_ADDED_IN = {
    ("InputLayer", "ragged"): 9,
    ("InputLayer", "optional"): 13,
    ("BatchNormalization", "renorm"): 14,
    ("MultiHeadAttention", "use_gate"): 14,
    ("GlorotUniform", "input_axes"): 15,
    ("SimpleRNN", "seed"): 16,
}


def of_weights(weights: Contents) -> SavedConfig:
    """What the weights tell of their writer. An .h5 file of Keras 1 or 2 also lists its layers."""
    if weights.format != "keras_h5" or is_positional(weights.data):
        return SavedConfig("", "", "tensorflow" if weights.format == "object" else "")
    written = config_in_h5(hdf5_files(weights)[0])
    names = list(filter(None, map(_KERAS_1_WEIGHT.search, weights.data)))
    if written.version or not names:
        return written
    # Keras 1's `save_weights` states neither its version nor its backend.
    return written._replace(version="1.2.2", backend="tensorflow" if names[0]["output"] else "theano")


def with_release(
    saved: SavedConfig, file: File, written: SavedConfig, join: Callable[[SavedConfig], Contents]
) -> Contents:
    """`written` is from `of_weights`. A kernel is as the backend that trained it left it, so that one counts."""
    saved = saved._replace(backend=written.backend or saved.backend)
    if saved.version:
        return join(saved)
    with reading_config(file):
        versions = _by_form(saved, file)
    if written.version[:2] == versions[0][:2]:
        return join(saved._replace(version=written.version))
    errors: list[WrongConfigError] = []

    def fitting(versions: Iterable[str]) -> Iterator[tuple[str, Contents]]:
        for version in versions:
            try:
                yield version, join(saved._replace(version=version))
            except WrongConfigError as error:  # the releases number their groups differently
                errors.append(error)

    if (found := next(fitting(reversed(versions)), None)) is None:
        raise errors[0]
    newest, result = found
    older = fitting(versions[: versions.index(newest)])
    # A release that lacks some of the layers did not write the config.
    oldest, other = next((own for own in older if _unknown_layers(own[1]) <= _unknown_layers(result)), found)
    if oldest != newest and graph_text(network_in(other).graph) != graph_text(network_in(result).graph):
        raise WrongConfigError(
            f"it does not say which Keras wrote it, and Keras {oldest} and {newest} may compute different numbers from "
            f'it. Put the version beside its first "class_name", as in "keras_version": "{newest}"'
        )
    return result


def _unknown_layers(contents: Contents) -> int:
    nodes = network_in(contents).graph.nodes.values()
    return sum(node.op.startswith(OPAQUE) and not node.attrs.get("_ambiguous") for node in nodes)


def _by_form(saved: SavedConfig, file: File) -> tuple[str, ...]:
    """The releases that write a config in this way, oldest first. Of Keras 3, only the first and the last."""
    entries = list(filter(None, map(Entry.of, dicts_in(json.loads(saved.config)))))
    kinds, options = {entry.kind for entry in entries}, {option for entry in entries for option in entry.config}
    if "batch_shape" not in options and not kinds & {"DTypePolicy", "__keras_tensor__"}:
        if options & _KERAS_1_OPTIONS:
            return ("1.2.2",)
        return _KERAS_2[-2:] if any(entry.states_module for entry in entries) else _KERAS_2
    first, last = 4 if "DTypePolicy" in kinds else 0, _NEWEST  # up to 3.3, a policy is saved as its name
    for (kind, option), release in _ADDED_IN.items():
        has_it = {option in entry.config for entry in entries if entry.kind == kind}
        first = max(first, release) if has_it == {True} else first
        last = min(last, release - 1) if has_it == {False} else last
    if "build_input_shape" in options:
        last = min(last, 15)
    elif first >= 15 and _saves_only_what_was_given(unbound(saved._replace(version=f"3.{last}.0"), file)):
        first = 16
    if first > last:  # people take options out, for an older Keras to load the file
        last = _NEWEST
    return tuple(f"3.{release}.0" for release in dict.fromkeys((first, last)))


def _saves_only_what_was_given(model: KerasLayer) -> bool:
    """Up to 3.15, a Sequential has its input's shape, and a call has the `training` and the `mask` that it was sent."""
    if any(layer.kind == "Sequential" and layer.children[0].entry.kind == "InputLayer" for layer in model.walk()):
        return True
    for call in model.wiring.calls if model.wiring else ():
        if call.layer.kind in ("Dropout", "LSTM", "GRU", "SimpleRNN") and "training" not in call.kwargs:
            return True
        source = model.by_name[call.reads[0].layer] if call.reads else call.layer
        makes_mask = source.kind == "Masking" or source.options.get("mask_zero")
        if makes_mask and call.layer.has(Is.RECURRENT) and "mask" not in call.kwargs:
            return True
    return False

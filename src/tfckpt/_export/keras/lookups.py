"""Layers that turn numbers or text into indices."""

from __future__ import annotations

from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, cast
from tfckpt._export.keras.conversion import Conversion, converts
from tfckpt._export.keras.custom_layers import own_function
from tfckpt._export.keras.layers import plain, rebuilt, same_layer
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.entries import function_in
from tfckpt._readers.keras.layers.preprocessing import boundaries_of, cuts_off_to
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._storage.tensors.dtypes import INT32

#: What TextVectorization can do by itself. Any other name is a function of the author's own.
_TEXT_STEPS = {
    "standardize": ("lower_and_strip_punctuation", "lower", "strip_punctuation"),
    "split": ("whitespace", "character"),
}


@converts("Discretization")
def _discretisation(to: Conversion, call: LayerCall) -> KerasTensor:
    """Keras 3 gives the indices as int32. Before 3.12, it cut the input's fractions off."""
    old, x = call.layer, to.argument(call.args[0])
    if old.options["output_mode"] != "int":
        return plain(to, call)
    if (whole := cuts_off_to(old)) is not None:
        x = cast(x, old.name, whole.name)
    y, before = same_layer(to, old, bin_boundaries=boundaries_of(old))(x), call.outputs.dtype
    return y if before in (None, INT32) else cast(y, old.name, before.name)


@converts(Is.LOOKUP)
def _lookup(to: Conversion, call: LayerCall) -> KerasTensor:
    """Keras 3 gives one-hot rows and counts as whole numbers."""
    old = call.layer
    y = to.once(old, lambda: _with_vocabulary(to, old))(to.argument(call.args[0]))
    return y if old.options["output_mode"] == "int" or old.release.major == 3 else cast(y, old.name, "float32")


def _with_vocabulary(to: Conversion, old: KerasLayer) -> NewLayer:
    if not isinstance(old.options.get("vocabulary"), list):
        raise NotExportedError("has a vocabulary that is not in the file")
    changes: dict[str, Any] = {}
    for option, own in _TEXT_STEPS.items():
        name = function_in(old.options.get(option))
        if name is not None and name not in own:
            changes[option] = own_function(to, name, f"the {option} function of {old.name!r}")
    if "idf_weights" in old.weights:
        changes["idf_weights"] = to.data[old.weights["idf_weights"]].load().tolist()
    new = rebuilt(to, old, **changes)
    if weights := new.config.get("idf_weights"):
        # Keras loads them once more, with those of the tokens that it adds to the vocabulary.
        lacking = len(weights) < (old.options.get("vocabulary_size") or 0)
        whole = [sum(weights) / len(weights)] * (old.options.get("num_oov_indices", 1) * lacking) + weights
        new.weights = dict.fromkeys(
            ["vars/idf_weights", "_lookup_layer/vars/idf_weights"], lambda: np.array(whole, "float32")
        )
    return new

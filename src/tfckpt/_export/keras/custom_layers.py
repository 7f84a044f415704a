"""Layers and functions that the model's author wrote. The user gives them to Keras as `custom_objects`."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, Weight, layer, sequential
from tfckpt._export.keras.conversion import OWN_CODE, Conversion, converts
from tfckpt._export.keras.feature_columns import dense_features
from tfckpt._export.keras.layer_state import common_options
from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.entries import Entry, decode, function_in
from tfckpt._readers.keras.model import KerasLayer, mapped
from tfckpt._readers.keras.weights import PROJECTIONS
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX

#: Keras 3's base class refuses these.
_REMOVED = ("batch_input_shape", "input_dtype", "dtype", "dynamic")
#: Classes that only Keras 2 can load, each with an option that tells it from one of the author's own.
_GONE = {
    "KerasLayer": "handle",
    "SequenceFeatures": "feature_columns",
    "RandomFourierFeatures": "output_dim",
    "ClassMethod": "cls_symbol",
}
#: The modules whose functions a Lambda may go on naming. They only compute.
_OF_FUNCTIONS = ("keras.ops", "keras.activations", *(f"keras.src.ops.{name}" for name in ("numpy", "nn", "math")))
_PRIVATE_LAYER = re.compile(r"(|.*/)_(\w+_dense/vars/\d+)")
_OLD_LAYER_LISTS = re.compile(r"(^|/)(_layer_checkpoint_dependencies|_layers)/")
#: A layer in a model's list, as in `_layer_checkpoint_dependencies/dense_2`.
_LISTED_LAYER = re.compile(r"(?<![^/])_layer_checkpoint_dependencies/([^/]+?)(?:_(\d+))?(?=/)")
#: Keras names a layer after its class, and numbers those of a class in the order that they are made.
_NUMBERED = re.compile(r"(?:forward_|(backward_))?(.*?)(?:_(\d+))?", re.DOTALL)


def function_key(stated: Any, old: KerasLayer) -> str:
    """A `lambda` goes by the name of its layer."""
    name = function_in(stated)
    return name if isinstance(name, str) and name != "<lambda>" else old.name


def own_function(to: Conversion, name: str, purpose: str) -> dict[str, Any]:
    """Without a module, Keras looks the name up in `custom_objects` alone, and never takes a function of its own."""
    if to.tracing:
        raise NotExportedError("has a function of your own")
    to.custom_objects[name] = purpose
    return Entry.new("function", name, None, name).json


def _is_from_keras(entry: Entry) -> bool:
    """An .h5 file states no module."""
    return "module" in entry.json and entry.module.startswith("keras.")


def _lambda(to: Conversion, old: KerasLayer) -> NewLayer:
    """The bytecode is left behind. A function that had no name goes by the layer's."""
    if old.all_keys():
        raise NotExportedError("is a Lambda layer with weights, which Keras 3 does not allow")
    options = old.options
    named = function_in(options.get("function"))
    is_named = isinstance(named, str) and named.isidentifier() and options.get("function_type") != "lambda"
    stated = options.get("function")
    if is_named and old.release.major == 3 and isinstance(stated, dict) and Entry(stated).module in _OF_FUNCTIONS:
        function = Entry.new("function", named, Entry(stated).module, "function").json
    else:
        function = own_function(
            to, str(named) if is_named else old.name, f"the function of the Lambda layer {old.name!r}"
        )
        if reason := old.unread.get("function"):
            to.note(f"{old.name!r} {reason}")
    config = {**common_options(old), "function": function, "arguments": old.entry.config.get("arguments") or {}}
    shape = options.get("output_shape")
    if isinstance(shape, list) and all(size is None or isinstance(size, int) for size in shape):
        config["output_shape"] = shape
    return NewLayer("Lambda", config)


def _why_not_for_keras_3(old: KerasLayer) -> str | None:
    """For a class that is not the author's own, so that they have no code to give."""
    kind = old.kind.rpartition(">")[2]
    if old.release.major == 3 or _GONE.get(kind) not in old.options:
        return None
    if kind == "KerasLayer":
        return "is TensorFlow Hub's KerasLayer, which does not work in Keras 3, and whose ops are not in this file"
    return f"is Keras 2's {kind}, which Keras 3 lacks"


def own_layer(to: Conversion, old: KerasLayer) -> NewLayer:
    if to.tracing:
        raise NotExportedError(f"is a {old.kind} layer, whose code is not in the file")
    if (reason := _why_not_for_keras_3(old)) is not None:
        raise NotExportedError(f"{reason}. Load the model in Keras 2, save it as a SavedModel, and export that")
    if old.kind == "Lambda":
        return _lambda(to, old)
    if old.release.major == 3 and _is_from_keras(old.entry):  # tfckpt has no record of it, but Keras has the class
        return NewLayer(old.kind, dict(old.entry.config), _weights(to, old), module=old.entry.module)
    registered = old.entry.registered_name
    to.custom_objects[registered] = "a class of layer"
    stored = old.entry.config if old.release.major == 3 else decode(old.entry.config)
    config = {name: item for name, item in stored.items() if name not in _REMOVED}
    config |= {name: item for name, item in common_options(old).items() if name in old.options or name == "name"}
    return NewLayer(old.kind.rpartition(">")[2], config, _weights(to, old), module=None, registered_name=registered)


@converts(OWN_CODE)
def _call_own_layer(to: Conversion, call: LayerCall) -> KerasTensor:
    old = call.layer
    if old.has_feature_columns:
        return dense_features(to, call)

    def argument(value: Value) -> Any:
        """With the mask that it had. The class may take no argument `mask`, so a model puts it on the tensor."""
        if value not in to.plan.unsure:
            return to.argument(value)
        x = to.input(call, value)
        if value not in call.masks:
            return x
        carrier = sequential({"name": f"{old.name}_masked"}, [layer("Identity", "identity")])
        return carrier(x, mask=to.argument(call.masks[value]))

    args, kwargs = mapped([call.args, call.kwargs], Value, argument)
    return to.once(old, lambda: own_layer(to, old))(*args, **kwargs, **to.training(call))


def _weights(to: Conversion, old: KerasLayer) -> dict[str, Weight]:
    """Under the paths at which Keras 3 looks for them."""
    if old.weights and all(name.isdigit() for name in old.weights):
        return _in_order(to, old)
    # A SavedModel names the classes within a layer, so its paths are already those of Keras 3.
    return {
        path if key.endswith(VALUE_SUFFIX) else _new_path(old, path): to.data[key] for path, key in old.weights.items()
    }


def _new_path(old: KerasLayer, path: str) -> str:
    """A layer that has all four projections is taken for Keras's own attention."""
    found = _PRIVATE_LAYER.fullmatch(path)
    if found and all(f"{found[1]}{name}/vars/0" in old.weights for name in PROJECTIONS):
        path = found[1] + found[2]
    if old.release.version < (2, 14):
        path = _counted_once(path, old.weights)
    return _OLD_LAYER_LISTS.sub(r"\1layers/", path)


def _counted_once(path: str, paths: Collection[str]) -> str:
    """Keras 2.12 and 2.13 take two numbers for each layer that has weights: dense, dense_2, dense_4."""

    def closed_up(own: re.Match[str]) -> str:
        holder, number = path[: own.start()], int(own[2] or 0)
        siblings = (_LISTED_LAYER.match(other, len(holder)) for other in paths if other.startswith(holder))
        earlier = {found[2] for found in siblings if found and found[1] == own[1] and int(found[2] or 0) < number}
        return f"layers/{own[1]}_{number - len(earlier)}" if number else f"layers/{own[1]}"

    return _LISTED_LAYER.sub(closed_up, path)


def _in_order(to: Conversion, old: KerasLayer) -> dict[str, Weight]:
    """An .h5 file has the order and the names of the weights, but not the attributes that hold inner layers.

    The method in docs/keras.md loads them in order, and compares their names without the layers' numbers. So what is
    left to prove here is that weights of one name and shape are in the order that their layers were made.
    """
    weights: dict[str, Weight] = {f"vars/{number}": to.data[key] for number, key in old.weights.items()}
    if len({key.rpartition("/")[0] for key in old.weights.values()}) == 1:
        return weights
    names, latest = [], dict[object, str]()
    for key in old.weights.values():
        names.append(re.sub(r"_\d+\b|:\d+$", "", "/".join(key.split("/")[-2:])))
        look = names[-1], to.data[key].shape
        if look in latest and not _was_made_before(latest[look], key):
            raise NotExportedError(
                f"holds layers, and an .h5 file does not say which of them have {latest[look]!r} and {key!r}; load "
                "the model in Keras 2, and export a SavedModel or a .keras file of it, which do say"
            )
        latest[look] = key
    to.note(
        f"{old.name!r} holds layers, and an .h5 file does not say in which attributes. Keras loads it only if its "
        'class has the method `load_own_variables` from "Your own layers in a Keras file" in docs/keras.md.'
    )
    return {**weights, "vars/names": lambda: np.frombuffer("\n".join(names).encode(errors="replace"), "uint8")}


def _was_made_before(first: str, second: str) -> bool:
    """By the innermost layer in which the two keys differ."""
    for scopes in zip(first.split("/")[-2::-1], second.split("/")[-2::-1], strict=False):
        if scopes[0] != scopes[1]:
            (kind, place), (other_kind, other_place) = map(_kind_and_place, scopes)
            return kind == other_kind and place < other_place
    return False


def _kind_and_place(name: str) -> tuple[str, tuple[int, bool]]:
    found = _NUMBERED.fullmatch(name)
    assert found is not None
    return found[2], (int(found[3] or 0), bool(found[1]))

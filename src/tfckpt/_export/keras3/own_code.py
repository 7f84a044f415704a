"""Layers and functions that the model's author wrote. The user gives them to Keras as `custom_objects`."""

from __future__ import annotations

import re
from collections.abc import Container
from typing import Any

from tfckpt._export.keras3.conversion import OWN_CODE, Conversion, converts
from tfckpt._export.keras3.options import common_options
from tfckpt._export.keras3.parts import NewLayer, Tensor, Weight
from tfckpt._frontends.keras.builder import Trace
from tfckpt._frontends.keras.model import Layer
from tfckpt._frontends.keras.weights import PROJECTIONS
from tfckpt._frontends.keras.wiring import decode
from tfckpt._frontends.object_graph import VALUE_SUFFIX

#: Keras 3's base class refuses these.
_REMOVED = ("batch_input_shape", "input_dtype", "dtype", "dynamic")
_PRIVATE_LAYER = re.compile(r"(|.*/)_(\w+_dense/vars/\d+)")
_OLD_LAYER_LISTS = re.compile(r"(^|/)(_layer_checkpoint_dependencies|_layers)/")


def own_function(to: Conversion, name: str, purpose: str) -> dict[str, Any]:
    """Without a module, Keras looks the name up in `custom_objects` alone, and never takes a function of its own."""
    to.report.custom_objects[name] = purpose
    return {"module": None, "class_name": "function", "config": name, "registered_name": name}


def _lambda(to: Conversion, old: Layer) -> NewLayer:
    """The bytecode is left behind. A function that had no name goes by the layer's."""
    options = old.options
    stated = options.get("function")
    named = stated.get("config") if isinstance(stated, dict) else stated
    is_named = isinstance(named, str) and named.isidentifier() and options.get("function_type") != "lambda"
    function = own_function(to, str(named) if is_named else old.name, f"the function of the Lambda layer {old.name!r}")
    config = {**common_options(old), "function": function, "arguments": old.stored["config"].get("arguments") or {}}
    shape = options.get("output_shape")
    if isinstance(shape, list) and all(size is None or isinstance(size, int) for size in shape):
        config["output_shape"] = shape
    if options.get("mask"):
        to.report.note(f"The mask function of the Lambda layer {old.name!r} was left out.")
    return NewLayer("Lambda", config)


def _weights(to: Conversion, old: Layer) -> dict[str, Weight]:
    if old.weights and all(name.isdigit() for name in old.weights):  # an .h5 file has only their order
        if len({key.rpartition("/")[0] for key in old.weights.values()}) > 1:
            to.report.note(
                f"{old.name!r} seems to hold layers, and an .h5 file does not say in which attributes. If it does, "
                'add the method `load_own_variables` to its class, as "Your own layers" in docs/keras.md shows. '
                "The weights go by order, and Keras 2 sorted the layers of a dict by their keys."
            )
        return {f"vars/{name}": to.data[key] for name, key in old.weights.items()}
    # A SavedModel names the classes within a layer, so its paths are already those of Keras 3.
    return {
        path if key.endswith(VALUE_SUFFIX) else _new_path(path, old.weights): to.data[key]
        for path, key in old.weights.items()
    }


def _new_path(path: str, paths: Container[str]) -> str:
    """For a path of a .keras file. A layer that has all four projections is taken for Keras's own attention."""
    found = _PRIVATE_LAYER.fullmatch(path)
    if found and all(f"{found[1]}{name}/vars/0" in paths for name in PROJECTIONS):
        path = found[1] + found[2]
    return _OLD_LAYER_LISTS.sub(r"\1layers/", path)


def own_layer(to: Conversion, old: Layer) -> NewLayer:
    if old.kind == "Lambda":
        return _lambda(to, old)
    registered = old.stored.get("registered_name") or old.kind
    to.report.custom_objects[registered] = "a class of layer"
    stored = old.stored["config"] if old.release.major == 3 else decode(old.stored["config"])
    config = {name: item for name, item in stored.items() if name not in _REMOVED}
    config |= {name: item for name, item in common_options(old).items() if name in old.options or name == "name"}
    return NewLayer(old.kind.rpartition(">")[2], config, _weights(to, old), module=None, registered_name=registered)


@converts(OWN_CODE)
def _call_own_layer(to: Conversion, call: Trace) -> Tensor:
    old = call.layer
    if not to.plan.unsure.isdisjoint(call.masks):
        to.report.note(f"Keras 3 may not bring {old.name!r} the mask that it had. If it uses one, compare the outputs.")
    kwargs = to.arguments(call.kwargs) | ({} if call.training is None else {"training": call.training})
    return to.once(old, lambda: own_layer(to, old))(*to.arguments(call.args), **kwargs)

"""Layers and functions that the model's author wrote. The user gives them to Keras as `custom_objects`."""

from __future__ import annotations

from typing import Any

from tfckpt._export.keras.conversion import OWN_CODE, Conversion, converts
from tfckpt._export.keras.custom_weights import own_weights
from tfckpt._export.keras.models import sequential
from tfckpt._export.keras.options import common_options
from tfckpt._export.keras.parts import KerasTensor, NewLayer, layer
from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerCall
from tfckpt._readers.keras.entries import Entry, decode, function_in
from tfckpt._readers.keras.model import KerasLayer, mapped

#: Keras 3's base class refuses these.
_REMOVED = ("batch_input_shape", "input_dtype", "dtype", "dynamic")


def own_function(to: Conversion, name: str, purpose: str) -> dict[str, Any]:
    """Without a module, Keras looks the name up in `custom_objects` alone, and never takes a function of its own."""
    to.report.custom_objects[name] = purpose
    return Entry.new("function", name, None, name).json


def _lambda(to: Conversion, old: KerasLayer) -> NewLayer:
    """The bytecode is left behind. A function that had no name goes by the layer's."""
    options = old.options
    named = function_in(options.get("function"))
    is_named = isinstance(named, str) and named.isidentifier() and options.get("function_type") != "lambda"
    function = own_function(to, str(named) if is_named else old.name, f"the function of the Lambda layer {old.name!r}")
    config = {**common_options(old), "function": function, "arguments": old.entry.config.get("arguments") or {}}
    shape = options.get("output_shape")
    if isinstance(shape, list) and all(size is None or isinstance(size, int) for size in shape):
        config["output_shape"] = shape
    return NewLayer("Lambda", config)


def own_layer(to: Conversion, old: KerasLayer) -> NewLayer:
    if old.kind == "Lambda":
        return _lambda(to, old)
    registered = old.entry.json.get("registered_name") or old.kind
    to.report.custom_objects[registered] = "a class of layer"
    stored = old.entry.config if old.release.major == 3 else decode(old.entry.config)
    config = {name: item for name, item in stored.items() if name not in _REMOVED}
    config |= {name: item for name, item in common_options(old).items() if name in old.options or name == "name"}
    return NewLayer(old.kind.rpartition(">")[2], config, own_weights(to, old), module=None, registered_name=registered)


@converts(OWN_CODE)
def _call_own_layer(to: Conversion, call: LayerCall) -> KerasTensor:
    old = call.layer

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

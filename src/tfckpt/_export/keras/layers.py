"""Built-in layers. Most only need their options renamed, and a few become several layers."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, Weight, cast, layer, operations_named
from tfckpt._export.keras.conversion import ANY_OTHER, Conversion, converts
from tfckpt._export.keras.custom_layers import function_key, own_function, own_layer
from tfckpt._export.keras.implicit_arguments import function_at_end
from tfckpt._export.keras.layer_state import changed, common_options, in_order, options_for, weights_of
from tfckpt._export.keras.operations import module_of
from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerCall, integers, values_in
from tfckpt._readers.keras.catalog import Is, Masks
from tfckpt._readers.keras.entries import function_in
from tfckpt._readers.keras.layers.activations import function_name
from tfckpt._readers.keras.layers.preprocessing import boundaries_of, cuts_off_to
from tfckpt._readers.keras.model import ACTIVATIONS, OPERATION, KerasLayer, dimensions, mapped
from tfckpt._readers.keras.releases import DOT_HAS_ONE_BATCH_AXIS
from tfckpt._storage.tensors.dtypes import INT32

#: The slope of `hard_sigmoid` was 1/5 and is now 1/6, so its input has to grow by this much.
STEEPER = 1.2
#: Operations that Keras 3 saves in a form that not every release loads. They are written anew from their ops.
_UNPORTABLE = ("ConvertToTensor", "Erfc", "Flip", "Logsumexp", "OneHot", "OnesLike", "RMSNorm", "Slice", "ZerosLike")
#: What TextVectorization can do by itself. Any other name is a function of the author's own.
_TEXT_STEPS = {
    "standardize": ("lower_and_strip_punctuation", "lower", "strip_punctuation"),
    "split": ("whitespace", "character"),
}


def is_old_hard_sigmoid(old: KerasLayer, option: str = "activation") -> bool:
    return old.release.major < 3 and function_name(old.options.get(option), old.release) == "hard_sigmoid"


def note_steeper(to: Conversion) -> None:
    to.note(f"Keras 3's hard_sigmoid is flatter, so the weights that feed it were multiplied by {STEEPER}.")


def _activation(to: Conversion, old: KerasLayer, option: str) -> Any:
    stated = old.options[option]
    if name := function_name(stated, old.release):
        return name
    if isinstance(stated, KerasLayer) and stated.function:
        if stated in to.written_apart:
            return "linear"
        stated = stated.entry.config["function"]
    if not isinstance(stated, KerasLayer):
        return own_function(to, function_key(stated, old), "an activation")
    if any(part.weight_specs for part in stated.walk()):
        raise NotExportedError("has an activation with weights of its own")
    return rebuilt(to, stated) if stated.built_in else own_layer(to, stated)


def rebuilt(to: Conversion, old: KerasLayer, weights: dict[str, Weight] | None = None, **changes: Any) -> NewLayer:
    """The layer with its options and its weights, but for the changes."""
    record, options = old.record, options_for(old, to.note)
    options |= {name: _activation(to, old, name) for name in ACTIVATIONS if name in options}
    if "data_format" in record.option_names and dimensions(old.kind) > 1:
        options.setdefault("data_format", "channels_last")
    if (method := options.get("interpolation")) not in (None, "nearest", "bilinear"):
        to.note(f"{old.name!r} resizes with {method!r}, which only the TensorFlow backend does as before.")
    if weights is None:
        weights = steepened(to, old, weights_of(old, to.data))
    placed = {place: weights[name] for name, place in record.places(record.kept_in_keras_3(old.options)).items()}
    new = NewLayer(record.keras_3 or old.kind, options | changes, placed, module=record.module)
    if record.module != "keras.layers":
        new.registered_name = new.kind
    return new


def same_layer(to: Conversion, old: KerasLayer, **changes: Any) -> NewLayer:
    """As `rebuilt`, but once for all the calls of a layer."""
    return to.once(old, lambda: rebuilt(to, old, **changes))


def holding(to: Conversion, old: KerasLayer, option: str, inner: NewLayer) -> NewLayer:
    new = rebuilt(to, old)
    new.config[option] = new.inner[option] = inner
    return new


def steepened(to: Conversion, old: KerasLayer, weights: dict[str, Weight]) -> dict[str, Weight]:
    """For a layer whose last kernel and bias feed its activation."""
    kernels = [name for name in weights if name.endswith("kernel")]
    if not kernels or not is_old_hard_sigmoid(old):
        return weights
    note_steeper(to)
    feeding = (kernels[-1], "bias")
    return {name: changed(own, lambda w: w * STEEPER) if name in feeding else own for name, own in weights.items()}


def keywords(to: Conversion, call: LayerCall, *, without: tuple[str, ...] = ()) -> dict[str, Any]:
    given = {name: item for name, item in call.kwargs.items() if name not in ("mask", *without)}
    arguments: dict[str, Any] = to.arguments(given)
    return arguments | to.training(call)


@converts(ANY_OTHER)
def plain(to: Conversion, call: LayerCall, **changes: Any) -> KerasTensor:
    old, kwargs = call.layer, keywords(to, call)
    if old.has(Masks.OBEYS) and not old.has(Masks.JOINS):
        mask = to.mask(call, call.args[0], call.kwargs.get("mask"))
        kwargs |= {"mask": mask} if mask else {}
    inputs = mapped(call.args, Value, lambda value: to.input(call, value))
    return same_layer(to, old, **changes)(*inputs, **kwargs)


@converts(Is.FOR_FLOATS)
def _with_floats(to: Conversion, call: LayerCall) -> KerasTensor:
    before, after = call.args[0].dtype, call.outputs.dtype
    if before and after and before.kind != after.kind:
        return same_layer(to, call.layer)(cast(to.argument(call.args[0]), call.layer.name, after.name))
    return plain(to, call)


@converts(Is.OP)
def _operation(to: Conversion, call: LayerCall) -> KerasTensor | list[KerasTensor] | None:
    if call.layer.kind != OPERATION:
        return None
    if call.layer.options["function"] in _UNPORTABLE:
        with suppress(NotExportedError):
            return [to.argument(value) for value in values_in(call.outputs)]
    if call.layer.options["function"] == "FloorDivide" and call.layer.release.version < (3, 16):
        return None  # it rounded as TensorFlow does
    entry = call.layer.entry
    config = {**entry.config, "name": call.layer.name}  # early releases leave the name out of some
    module = entry.module if entry.states_module else module_of(entry.kind)
    new = to.once(call.layer, lambda: NewLayer(entry.kind, config, module=module))
    return new(*to.arguments(call.args), **keywords(to, call))


@converts("Activation")
def _activation_layer(to: Conversion, call: LayerCall) -> KerasTensor | None:
    if function_at_end(call):
        to.run(call.calls)
        return None
    x, old = to.input(call, call.args[0]), call.layer
    if is_old_hard_sigmoid(old):
        x = layer("Rescaling", f"{old.name}_steeper", scale=STEEPER, offset=0.0)(x)
    return same_layer(to, old)(x)


@converts("Dot")
def _dot(to: Conversion, call: LayerCall) -> KerasTensor | None:
    has_more_axes = any(len(value.shape or ()) > 3 for value in call.args[0])
    return None if has_more_axes and not call.layer.release.has(DOT_HAS_ONE_BATCH_AXIS) else plain(to, call)


@converts("GlobalAveragePoolingND")
def _global_average(to: Conversion, call: LayerCall) -> KerasTensor | None:
    """Keras 2 gives the mean of integers as an integer."""
    dtype = call.outputs.dtype
    return None if dtype and dtype.kind == "int" else plain(to, call)


@converts("PReLU")
def _prelu(to: Conversion, call: LayerCall) -> KerasTensor:
    shape = to.data[call.layer.weights["alpha"]].shape  # Keras 1 does not save which axes are shared
    return plain(to, call, shared_axes=[axis for axis, size in enumerate(shape, 1) if size == 1] or None)


@converts("BatchNormalization")
def _batch_normalisation(to: Conversion, call: LayerCall) -> KerasTensor | None:
    old, (x,) = call.layer, call.args
    axes, kwargs = integers(old.options["axis"]), to.training(call)
    if old.options.get("mode") == 1:
        return _by_sample(to, old, to.argument(x))
    if call.by_batch and x in call.masks and old.release.version < (2, 12):
        raise NotExportedError("takes the statistics of masked steps too, which Keras 3 leaves out")
    if call.by_batch and not old.trainable:
        to.note(f"Keras 3 takes no batch statistics in a frozen layer, so {old.name!r} is now plain operations.")
        return None
    if len(axes) == 1:
        return same_layer(to, old, axis=axes[0])(to.argument(x), **kwargs)
    # Keras 3 takes one axis, so these are put last and made into one.
    if x.shape is None or None in x.shape[1:]:
        raise NotExportedError("normalises over several axes of an input whose size is not fixed")
    axes = sorted(axis % len(x.shape) for axis in axes)
    order = [*(axis for axis in range(1, len(x.shape)) if axis not in axes), *axes]
    sizes = [x.shape[axis] for axis in order]
    flat = {name: changed(own, lambda w: w.reshape(-1)) for name, own in weights_of(old, to.data).items()}
    y = layer("Permute", f"{old.name}_gather", dims=order)(to.argument(x))
    y = layer("Reshape", f"{old.name}_join", target_shape=[-1, math.prod(sizes[-len(axes) :])])(y)
    y = same_layer(to, old, weights=flat, axis=-1)(y, **kwargs)
    y = layer("Reshape", f"{old.name}_part", target_shape=sizes)(y)
    return layer("Permute", f"{old.name}_restore", dims=[order.index(axis) + 1 for axis in sorted(order)])(y)


def _by_sample(to: Conversion, old: KerasLayer, x: KerasTensor) -> KerasTensor:
    """Keras 1's mode 1 is nearly a layer normalisation, but it adds epsilon twice."""
    apply = operations_named(f"{old.name}_by_sample")
    epsilon, stored = old.options["epsilon"], weights_of(old, to.data)
    deviation = apply("Sqrt", apply("Add", apply("Var", x, axis=-1, keepdims=True), epsilon))
    centred = apply("Subtract", x, apply("Mean", x, axis=-1, keepdims=True))
    y = apply("Divide", centred, apply("Add", deviation, epsilon))
    sizes = list(to.data[old.weights["gamma"]].shape)
    return einsum_dense(to, old, "...i,i->...i", sizes, {"kernel": stored["gamma"], "bias": stored["beta"]})(y)


def _dense(to: Conversion, old: KerasLayer, part: str, weights: dict[str, Weight], activation: Any) -> NewLayer:
    units = to.data[old.weights["kernel"]].shape[-1]
    config = {**common_options(old), "units": units, "activation": activation, "use_bias": "bias" in weights}
    return to.once(old, lambda: NewLayer("Dense", {**config, "name": old.name + part}, in_order(weights)), part)


@converts("Highway")
def _highway(to: Conversion, call: LayerCall) -> KerasTensor:
    old, x = call.layer, to.argument(call.args[0])
    weights = weights_of(old, to.data)
    carrying = {name.removeprefix("carry_"): weights.pop(name) for name in list(weights) if name.startswith("carry_")}
    gate = _dense(to, old, "_gate", carrying, "sigmoid")(x)
    new = _dense(to, old, "", steepened(to, old, weights), _activation(to, old, "activation"))(x)
    change = layer("Multiply", f"{old.name}_gated")([gate, layer("Subtract", f"{old.name}_change")([new, x])])
    return layer("Add", f"{old.name}_sum")([x, change])


def einsum_dense(
    to: Conversion, old: KerasLayer, equation: str, sizes: list[Any], weights: dict[str, Weight]
) -> NewLayer:
    """With a bias for every element of the output."""
    bias_axes = equation[-len(sizes) :] if "bias" in weights else None
    config = {"equation": equation, "output_shape": sizes, "bias_axes": bias_axes}
    if "activation" in old.options:
        config["activation"] = _activation(to, old, "activation")
    return to.once(old, lambda: NewLayer("EinsumDense", common_options(old) | config, in_order(weights)))


@converts("MaxoutDense")
def _maxout_dense(to: Conversion, call: LayerCall) -> KerasTensor:
    old = call.layer
    pieces, _, units = to.data[old.weights["kernel"]].shape
    y = einsum_dense(to, old, "bi,fio->bfo", [pieces, units], weights_of(old, to.data))(to.argument(call.args[0]))
    return layer("GlobalMaxPooling1D", f"{old.name}_max", data_format="channels_last")(y)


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
            changes[option] = own_function(
                to, function_key(old.options[option], old), f"the {option} function of {old.name!r}"
            )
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

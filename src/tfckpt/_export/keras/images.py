"""Layers for images and other grids, where Keras 3 lacks an option or a class."""

from __future__ import annotations

import math
from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NewLayer, NotExportedError, cast, layer, operation
from tfckpt._export.keras.conversion import Conversion, converts
from tfckpt._export.keras.layer_state import builder_for, changed, weights_of
from tfckpt._export.keras.layers import einsum_dense, plain, same_layer, steepened
from tfckpt._lazy import Array, np
from tfckpt._readers.keras.builder import LayerBuilder, LayerCall
from tfckpt._readers.keras.layers.convolution import explicit_pads, growth_of, reaches_of

#: The kernel that lays out a window of this many values takes 256 MB.
_MOST_FEATURES = 8192


def _for_grid(kind: str, read: LayerBuilder, suffix: str, **config: Any) -> NewLayer:
    """One more layer that helps to stand for the old one, with the channels in the same place."""
    data_format = "channels_first" if read.channels_first else "channels_last"
    return layer(kind, read.layer.name + suffix, data_format=data_format, **config)


def _space(read: LayerBuilder, shape: Any) -> list[Any]:
    if shape is None or None in (sizes := list(shape[2:] if read.channels_first else shape[1:-1])):
        raise NotExportedError("needs an input whose size is fixed")
    return sizes


@converts("ConvND DepthwiseConvND SeparableConvND")
def _convolution(to: Conversion, call: LayerCall) -> KerasTensor:
    old, read = call.layer, builder_for(call.layer)
    padding = old.options["padding"]
    if old.release.major < 3 and min(max(read.per_axis("strides")), max(read.per_axis("dilation_rate"))) > 1:
        raise NotExportedError("has both strides and a dilation, which Keras 3 computes differently")
    pads = explicit_pads(read, padding, reaches_of(read, read.per_axis("dilation_rate")))
    if pads is None or (old.kind, padding) == ("Conv1D", "causal"):
        return plain(to, call)
    padded = _for_grid(f"ZeroPadding{read.dimensions}D", read, "_padding", padding=pads if len(pads) > 1 else pads[0])
    return same_layer(to, old, padding="valid")(padded(to.argument(call.args[0])))


@converts("ConvNDTranspose")
def _transposed_convolution(to: Conversion, call: LayerCall) -> KerasTensor:
    """Keras 1 states the size of the output, where later releases state how much to add to the least size."""
    old, read = call.layer, builder_for(call.layer)
    if not old.options.get("output_shape"):
        return plain(to, call)
    padding, strides = old.options["padding"], read.per_axis("strides")
    reaches = reaches_of(read, [1] * read.dimensions)
    sizes = zip(_space(read, call.args[0].shape), _space(read, old.options["output_shape"]), strides, strict=True)
    wanted = [after - before * stride for before, after, stride in sizes]
    if wanted == growth_of(padding, strides, reaches, None):
        return plain(to, call)
    least = growth_of(padding, strides, reaches, [0] * read.dimensions)
    return plain(to, call, output_padding=[own - base for own, base in zip(wanted, least, strict=True)])


@converts("MaxPoolingND AveragePoolingND")
def _pooling(to: Conversion, call: LayerCall) -> KerasTensor | None:
    by_theano = call.layer.release.theano and call.layer.options["padding"] == "same"
    return None if by_theano else plain(to, call)


@converts("UpSamplingND")
def _up_sampling(to: Conversion, call: LayerCall) -> KerasTensor:
    """Standalone Keras interpolates between pixels' corners. That is the moving average of the repeated pixels."""
    old, read = call.layer, builder_for(call.layer)
    if old.options["interpolation"] == "nearest":
        return plain(to, call)
    x, before, after = to.argument(call.args[0]), call.args[0].dtype, call.outputs.dtype
    # Keras 3.6 began to round an image of integers. Keras 2 gave floats.
    if before and before.kind == "int" and old.release.version < (3, 6):
        x = cast(x, old.name, "float32")
    if not old.release.standalone:
        y = same_layer(to, old)(x)
        cuts_off = after and after.kind == "int" and old.release.version < (3, 6)
        return cast(y, old.name, after.name) if cuts_off else y
    pads = [[0, factor - 1] for factor in read.per_axis("size")]
    widths = [[0, 0], [0, 0], *pads] if read.channels_first else [[0, 0], *pads, [0, 0]]
    repeated = same_layer(to, old, interpolation="nearest")(x)
    padded = operation("Pad", f"{old.name}_edge", pad_width=widths, mode="symmetric")(repeated)
    return _for_grid("AveragePooling2D", read, "_blend", pool_size=read.per_axis("size"), strides=1)(padded)


@converts("LocallyConnectedND")
def _locally_connected(to: Conversion, call: LayerCall) -> KerasTensor:
    """A frozen convolution lays each window out as channels, and an EinsumDense has a kernel for each place."""
    old, read, x = call.layer, builder_for(call.layer), to.argument(call.args[0])
    if old.problem or old.options["implementation"] != 1:
        raise NotExportedError(old.problem or "is locally connected with an implementation other than the default")
    space, window, rank = _space(read, call.outputs.shape), read.per_axis("kernel_size"), read.dimensions
    _, features, filters = to.data[old.weights["kernel"]].shape
    if features > _MOST_FEATURES:
        raise NotExportedError(f"has windows of more than {_MOST_FEATURES:,} values")
    channels = features // math.prod(window)

    def spreading() -> Array:
        ones = np.eye(features, dtype="float32")
        if read.channels_first:
            return np.moveaxis(ones.reshape(channels, *window, -1), 0, -2)
        return ones.reshape(*window, channels, -1)

    config = {"filters": features, "kernel_size": window, "strides": read.per_axis("strides")}
    spread = _for_grid(f"Conv{rank}D", read, "_windows", use_bias=False, trainable=False, **config)
    spread.weights["vars/0"] = spreading
    windows = to.once(old, lambda: spread, "_windows")(x)
    weights, places = steepened(to, old, weights_of(old, to.data)), "hw"[:rank]
    weights["kernel"] = changed(weights["kernel"], lambda kernel: kernel.reshape(*space, features, filters))
    sizes, equation = [*space, filters], f"b{places}i,{places}io->b{places}o"
    if read.channels_first:
        sizes, equation = [filters, *space], f"bi{places},{places}io->bo{places}"
    if "bias" in weights:
        weights["bias"] = changed(weights["bias"], lambda bias: bias.reshape(sizes))
    return einsum_dense(to, old, equation, sizes, weights)(windows)


@converts("RandomCrop")
def _random_crop(to: Conversion, call: LayerCall) -> KerasTensor | None:
    """Before Keras 3.8 it fits the image to the size for inference, and now it leaves the image as it is."""
    old, version = call.layer, call.layer.release.version
    if version >= (3, 8):
        return plain(to, call)
    if not (2, 7) <= version < (3, 6) or (call.outputs.dtype and call.outputs.dtype.kind == "int"):
        to.note(f"Keras 3 has no layer that fits an image as {old.name!r} did, so it now does so in training too.")
        return None
    size = {side: old.options[side] for side in ("height", "width")}
    fit = _for_grid("Resizing", builder_for(old), "_fit", interpolation="bilinear", crop_to_aspect_ratio=True, **size)
    return fit(plain(to, call))


@converts("RandomHeight RandomWidth")
def _without_augmentation(to: Conversion, call: LayerCall) -> KerasTensor:
    old = call.layer
    to.note(f"Keras 3 has no {old.kind}, so {old.name!r} now leaves its input as it is in training too.")
    return to.once(old, lambda: layer("Identity", old.name))(to.argument(call.args[0]))

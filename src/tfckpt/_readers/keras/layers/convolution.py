"""Convolutions. Those with one spatial axis are given a second, as in TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, expect_rank, integers
from tfckpt._readers.keras.catalog import BIAS, LayerClass, WeightSpec
from tfckpt._readers.keras.layers.activations import activate
from tfckpt._readers.keras.releases import SEPARABLE_DILATES, TRANSPOSED_DILATES, Release, ReleaseChange

#: How much to add before and after each spatial axis.
Pads = Sequence[Sequence[int]]
CONVOLUTION = 'kernel_size! strides padding="valid" data_format dilation_rate activation use_bias=true filters groups=1'
_KERNEL = WeightSpec("kernel", {"filters": -1})
_DEPTHWISE_KERNEL = WeightSpec("depthwise_kernel", {"depth_multiplier": -1})
#: Keras 2 saves these for a convolution that has no such kernel.
_INHERITED = "groups kernel_initializer kernel_regularizer kernel_constraint"


def pad(build: LayerBuilder, x: Value, pads: Pads) -> Value:
    return build.op("Pad", x, [[0, 0], *pads, [0, 0]]) if any(map(any, pads)) else x


def kernel_of(build: LayerBuilder, name: str = "kernel") -> Value:
    """A kernel in TensorFlow's layout, whatever Keras and backend saved it."""
    kernel, spatial = build.weight(name), build.dimensions
    if build.release.major == 1:
        if spatial == 1:  # [length, 1, in, out], or in the first releases [out, in, length, 1]
            if build.weight_shape(name)[:2] != (build.per_axis("kernel_size")[0], 1):
                kernel = build.transpose(kernel, [2, 3, 1, 0])
            kernel = build.op("Squeeze", kernel, squeeze_dims=[1])
        elif build.channels_first:
            kernel = build.transpose(kernel, [*range(2, spatial + 2), 1, 0])
        if build.layer.kind.endswith("Transpose"):
            kernel = build.move_axis(kernel, -1, -2)
    expect_rank(kernel, spatial + 2)
    return build.op("ReverseV2", kernel, list(range(spatial))) if build.release.theano else kernel


def reaches_of(build: LayerBuilder, dilations: Sequence[int]) -> list[int]:
    """How far each window extends past its first element."""
    return [(size - 1) * rate for size, rate in zip(build.per_axis("kernel_size"), dilations, strict=True)]


def _reaches(kernel: Value, dilations: Sequence[int]) -> list[int]:
    """The same, from the kernel."""
    window = (kernel.shape or (None,) * 3)[:-2]
    if None in window:
        raise NotTranslatedError("has a kernel whose size the file does not tell")
    return [(size - 1) * rate for size, rate in zip(integers(window), dilations, strict=True)]


def explicit_pads(build: LayerBuilder, padding: str, reaches: list[int]) -> Pads | None:
    """None where TensorFlow's own SAME or VALID says it."""
    if padding == "causal":
        return [[reach, 0] for reach in reaches]
    if padding == "full":
        return [[reach, reach] for reach in reaches]
    if padding == "same" and build.release.theano:
        return [[reach - reach // 2, reach // 2] for reach in reaches]
    if padding not in ("same", "valid"):
        raise ValueError(f"the padding is {padding!r}")
    return None


def convolve(
    build: LayerBuilder,
    x: Value,
    kernel: Value,
    padding: str,
    strides: Sequence[int],
    dilations: Sequence[int],
    *,
    depthwise: bool = False,
) -> Value:
    """`x` has its channels last."""
    is_plain = padding in ("same", "valid") and not build.release.theano  # then the kernel's size need not be known
    if not is_plain and (pads := explicit_pads(build, padding, _reaches(kernel, dilations))) is not None:
        x, padding = pad(build, x, pads), "valid"
    op = "DepthwiseConv2dNative" if depthwise else "Conv3D" if len(strides) == 3 else "Conv2D"
    if op == "Conv2D" or max(dilations) == 1:
        return _apply(build, op, x, kernel, padding, strides, dilations)
    if max(strides) > 1 and build.release.major == 3:
        return _strided_and_dilated(build, x, kernel, padding, strides, dilations, depthwise)
    # On a CPU, only Conv2D dilates by itself. For the others, the offsets within a dilation become a batch.
    paddings, crops = [], []
    for size, reach, rate in zip(build.sizes(x)[1:-1], _reaches(kernel, dilations), dilations, strict=True):
        total = reach if padding == "same" else 0
        spare = build.op("FloorMod", build.op("Sub", -total, size), rate)  # up to a multiple of the rate
        paddings.append(build.vector([total // 2, build.op("AddV2", spare, total - total // 2)]))
        crops.append(build.vector([0, spare]))
    batched = build.op("SpaceToBatchND", x, list(dilations), build.op("Pack", paddings))
    y = _apply(build, op, batched, kernel, "valid", strides, [1] * len(dilations))
    return build.op("BatchToSpaceND", y, list(dilations), build.op("Pack", crops))


def _strided_and_dilated(
    build: LayerBuilder,
    x: Value,
    kernel: Value,
    padding: str,
    strides: Sequence[int],
    dilations: Sequence[int],
    depthwise: bool,
) -> Value:
    """A convolution, as one without strides, of which only some outputs are kept."""
    if padding == "same":
        pads = []
        for size, reach, stride in zip(build.sizes(x)[1:-1], _reaches(kernel, dilations), strides, strict=True):
            beyond_last_start = build.op("FloorMod", build.op("Sub", size, 1), stride)
            total = build.op("Maximum", build.op("Sub", reach, beyond_last_start), 0)
            before = build.op("FloorDiv", total, 2)
            pads.append(build.vector([before, build.op("Sub", total, before)]))
        x = build.op("Pad", x, build.op("Pack", [[0, 0], *pads, [0, 0]]))
    y = convolve(build, x, kernel, "valid", [1] * len(strides), dilations, depthwise=depthwise)
    return build.slice(y, slice(None), *(slice(None, None, stride) for stride in strides))


def _apply(
    build: LayerBuilder, op: str, x: Value, kernel: Value, padding: str, strides: Sequence[int], rates: Sequence[int]
) -> Value:
    if len(strides) != 1:
        return build.op(op, x, kernel, padding=padding.upper(), strides=[1, *strides, 1], dilations=[1, *rates, 1])
    rows = strides[0] if op == "DepthwiseConv2dNative" else 1  # that op wants both strides alike
    x, kernel = build.op("ExpandDims", x, 1), build.op("ExpandDims", kernel, 0)
    y = build.op(op, x, kernel, padding=padding.upper(), strides=[1, rows, *strides, 1], dilations=[1, 1, *rates, 1])
    return build.op("Squeeze", y, squeeze_dims=[1])


def as_configured(build: LayerBuilder, x: Value, kernel: Value, *, depthwise: bool = False) -> Value:
    padding, strides = build.options["padding"], build.per_axis("strides")
    return convolve(build, x, kernel, padding, strides, build.per_axis("dilation_rate"), depthwise=depthwise)


def _dilates_since(change: ReleaseChange, options: dict[str, Any], release: Release) -> None:
    """The first releases of some layers saved a dilation, but did not apply it."""
    if release.has(change) is False:
        options["dilation_rate"] = 1


def _finish(build: LayerBuilder, y: Value) -> Value:
    return activate(build, build.from_channels_last(build.with_weight("BiasAdd", y, "bias")))


@LayerClass(
    "ConvND",
    f"{CONVOLUTION} lora_rank lora_alpha",
    weights=[_KERNEL, BIAS],
    keras_1="Convolution1D Convolution2D Convolution3D AtrousConvolution1D AtrousConvolution2D",
)
def convolution(build: LayerBuilder, x: Value) -> Value:
    x, kernel = build.to_channels_last(build.cast(x)), kernel_of(build)
    (groups,) = integers(build.options["groups"])
    if groups == 1 or build.dimensions < 3:  # Conv2D tells the groups from the kernel's depth
        return _finish(build, as_configured(build, x, kernel))
    if build.weight_shape("kernel")[-1] % groups:
        raise ValueError("the groups do not divide the filters")
    inputs, kernels = (build.node("Split", -1, value, num_split=groups).outputs for value in (x, kernel))
    parts = [as_configured(build, *pair) for pair in zip(inputs, kernels, strict=True)]
    return _finish(build, build.op("ConcatV2", parts, -1))


@LayerClass(
    "DepthwiseConvND",
    f"{CONVOLUTION} depth_multiplier",
    weights=[_DEPTHWISE_KERNEL, BIAS],
    retired=f"filters {_INHERITED}",
)
@LayerClass(
    "SeparableConvND",
    f"{CONVOLUTION} depth_multiplier",
    weights=[_DEPTHWISE_KERNEL, WeightSpec("pointwise_kernel", {"filters": -1}), BIAS],
    keras_1="SeparableConvolution2D",
    retired=_INHERITED,
    amend=partial(_dilates_since, SEPARABLE_DILATES),
)
def depthwise_convolution(build: LayerBuilder, x: Value) -> Value:
    x = build.to_channels_last(build.cast(x))
    y = as_configured(build, x, kernel_of(build, "depthwise_kernel"), depthwise=True)
    if "pointwise_kernel" in build.layer.weights:
        ones = [1] * build.dimensions
        y = _apply(build, "Conv2D", y, kernel_of(build, "pointwise_kernel"), "valid", ones, ones)
    return _finish(build, y)


def growth_of(padding: str, strides: list[int], reaches: list[int], output_padding: list[int] | None) -> list[int]:
    """A transposed convolution's output has `size * stride + growth` elements along each axis."""
    pairs = list(zip(strides, reaches, strict=True))
    if output_padding is None:
        return [max(reach + 1 - stride, 0) if padding == "valid" else 0 for stride, reach in pairs]
    least = [(reach + 1 if padding == "valid" else (reach + 1) % 2) - stride for stride, reach in pairs]
    return [base + more for base, more in zip(least, output_padding, strict=True)]


def grown_lengths(
    build: LayerBuilder,
    x: Value,
    kernel: Value,
    padding: str,
    strides: list[int],
    dilations: list[int],
    output_padding: list[int] | None,
) -> list[Value]:
    """The spatial sizes that Keras gives the output of a transposed convolution."""
    growths, lengths = growth_of(padding, strides, _reaches(kernel, dilations), output_padding), []
    for size, stride, growth in zip(build.sizes(x)[1:-1], strides, growths, strict=True):
        scaled = build.op("Mul", size, stride)
        lengths.append(build.op("AddV2", scaled, growth) if growth else scaled)
    return lengths


def convolve_back(
    build: LayerBuilder,
    x: Value,
    kernel: Value,
    padding: str,
    strides: list[int],
    dilations: list[int],
    lengths: Sequence[int | Value],
) -> Value:
    """A transposed convolution, whose output has these spatial sizes. `x` has its channels last."""
    spatial = len(strides)
    if max(dilations) > 1:  # without a stride, this is a convolution with the kernel turned round
        if max(strides) > 1:
            raise NotTranslatedError("is a transposed convolution with both a stride and a dilation")
        reaches = _reaches(kernel, dilations)
        pads = [[reach, reach] if padding == "valid" else [reach - reach // 2, reach // 2] for reach in reaches]
        turned = build.move_axis(build.op("ReverseV2", kernel, list(range(spatial))), -1, -2)
        return convolve(build, pad(build, x, pads), turned, "valid", strides, dilations)
    batch, filters = build.sizes(x)[0], build.size(kernel, -2)
    if spatial == 1:
        x, kernel = build.op("ExpandDims", x, 1), build.op("ExpandDims", kernel, 0)
        lengths, strides = [1, *lengths], [1, *strides]
    op = "Conv3DBackpropInputV2" if spatial == 3 else "Conv2DBackpropInput"
    y = build.op(
        op, build.vector([batch, *lengths, filters]), kernel, x, strides=[1, *strides, 1], padding=padding.upper()
    )
    return build.op("Squeeze", y, squeeze_dims=[1]) if spatial == 1 else y


@LayerClass(
    "ConvNDTranspose",
    CONVOLUTION,
    weights=[WeightSpec("kernel", {"filters": -2}), BIAS],
    keras_1="Deconvolution2D",
    retired="groups output_shape",
    recent="output_padding",
    amend=partial(_dilates_since, TRANSPOSED_DILATES),
)
def transposed_convolution(build: LayerBuilder, x: Value) -> Value:
    x, kernel = build.to_channels_last(build.cast(x)), kernel_of(build)
    padding, strides, dilations = build.options["padding"], build.per_axis("strides"), build.per_axis("dilation_rate")
    if padding not in ("valid", "same") or (padding == "same" and build.release.theano):
        raise NotTranslatedError(f"is a transposed convolution with Theano's padding {padding!r}")
    more = None if build.options.get("output_padding") is None else build.per_axis("output_padding")
    lengths: Sequence[int | Value] = grown_lengths(build, x, kernel, padding, strides, dilations, more)
    if stated := build.options.get("output_shape"):  # Keras 1
        lengths = integers(stated[2:] if build.channels_first else stated[1:-1])
    return _finish(build, convolve_back(build, x, kernel, padding, strides, dilations, lengths))


@LayerClass("LocallyConnectedND", CONVOLUTION, weights=[_KERNEL, BIAS], retired="implementation=1")
def locally_connected(build: LayerBuilder, x: Value) -> Value:
    """A convolution with a kernel for each place: [places, window * channels, filters]."""
    if build.options["implementation"] != 1:
        raise NotTranslatedError("is locally connected with an implementation other than the default")
    x, window, strides = build.to_channels_last(build.cast(x)), build.per_axis("kernel_size"), build.per_axis("strides")
    if build.dimensions == 1:
        x, window, strides = build.op("ExpandDims", x, 1), [1, *window], [1, *strides]
    sliding = {"ksizes": [1, *window, 1], "strides": [1, *strides, 1], "rates": [1, 1, 1, 1], "padding": "VALID"}
    patches = build.op("ExtractImagePatches", x, name=None, **sliding)
    batch, rows, columns, _ = build.sizes(patches)
    places, features, filters = build.sizes(build.weight("kernel"))
    if build.channels_first:  # the kernel then has the channels before the window
        patches = build.move_axis(build.reshape(patches, [batch, places, window[0] * window[1], -1]), -1, -2)
    flat = build.reshape(patches, [batch, places, features])
    y = build.op("Einsum", [flat, build.weight("kernel")], equation="bpi,pio->bpo")
    y = build.from_channels_last(y if build.dimensions == 1 else build.reshape(y, [batch, rows, columns, filters]))
    if (bias := build.optional_weight("bias")) is not None:
        *space, last = build.sizes(bias)  # Keras reshapes it for channels first, where one would expect a transpose
        y = build.op("AddV2", y, build.reshape(bias, [last, *space]) if build.channels_first else bias)
    return activate(build, y)

"""Convolutions and pools, called as functions. Their kernels are constants or tensors, and not weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, expect_rank, integers, known_rank
from tfckpt._readers.keras.layers import convolution
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.layers.pooling import pool
from tfckpt._readers.keras.operations.resizing import has_channels_first, on_batch
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import alike, floating, known_dtype, tensor
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.tensors.dtypes import INT32

_LAYOUT = "data_format=null"
_IN_KERAS = f'strides=1 padding="valid" {_LAYOUT} dilation_rate=1'


class AxisOrder:
    """Turns a function's tensors and options, so that its ops have the channels last."""

    def __init__(self, build: LayerBuilder, data_format: str | None, rank: int) -> None:
        self.build, self.rank = build, rank
        self.channels_first = has_channels_first(build, data_format)

    def entering(self, x: Value) -> Value:
        x = expect_rank(x, self.rank)
        return self.build.move_axis(x, 1, -1) if self.channels_first else x

    def leaving(self, y: Value) -> Value:
        return self.build.move_axis(y, -1, 1) if self.channels_first else y

    def in_order(self, items: Sequence[Any]) -> list[Any]:
        """There is one item for each axis."""
        return [items[0], *items[2:], items[1]] if self.channels_first else list(items)

    def every_axis(self, stated: Any) -> list[int]:
        """An option may have one number, one for each spatial axis, or one for each axis."""
        numbers = integers(1 if stated is None else stated)
        if len(numbers) == self.rank:
            return self.in_order(numbers)
        if len(numbers) not in (1, self.rank - 2):
            raise ValueError(f"an option has {len(numbers)} numbers")
        return [1, *(numbers * (self.rank - 2) if len(numbers) == 1 else numbers), 1]

    def spatial(self, stated: Any) -> list[int]:
        batch, *numbers, channels = self.every_axis(stated)
        if batch != 1 or channels != 1:
            raise NotTranslatedError("slides a window across the batch or the channels")
        return numbers

    def padded(self, x: Value, padding: Any, fill: float = 0.0) -> tuple[Value, str]:
        """`padding` is a word, or a pair for each axis. Gives the tensor, and the word for what is left to do."""
        if isinstance(padding, str):
            return x, padding.lower()
        pads = [integers(pair) for pair in self.in_order(padding)]
        return self.build.op("PadV2", x, pads, fill) if fill else self.build.op("Pad", x, pads), "valid"


def _operands(build: LayerBuilder, x: Any, kernel: Any, data_format: str | None) -> tuple[AxisOrder, Value, Value]:
    x = tensor(build, x)
    if x.kind not in (None, "float"):
        raise NotTranslatedError(f"convolves {x.type_name}; cast it to floats")
    kernel = tensor(build, kernel, x.dtype or build.dtype)
    layout = AxisOrder(build, data_format, known_rank(kernel))
    return layout, layout.entering(build.cast(x, kernel.dtype)), kernel


@function("nn.convolution", f'input filters strides=1 padding="VALID" {_LAYOUT} dilations=1')
@function("nn.conv2d nn.conv3d", f"input filters strides padding {_LAYOUT} dilations=1")
@function("nn.conv1d", f"input filters stride padding {_LAYOUT} dilations=1")
@spelled(
    "compat.v1.nn.convolution compat.v1.nn.conv1d compat.v1.nn.conv2d compat.v1.nn.conv3d",
    f"input|value filter|filters strides|stride=1 padding {_LAYOUT} dilation_rate|dilations=1",
    unused="use_cudnn_on_gpu",
)
@function("Conv", f"inputs kernel {_IN_KERAS}")
def _convolve(
    build: LayerBuilder,
    x: Any,
    kernel: Any,
    strides: Any,
    padding: Any,
    data_format: str | None,
    dilations: Any,
    *,
    depthwise: bool = False,
) -> Value:
    layout, x, kernel = _operands(build, x, kernel, data_format)
    x, padding = layout.padded(x, padding)
    steps, rates = layout.spatial(strides), layout.spatial(dilations)
    return layout.leaving(convolution.convolve(build, x, kernel, padding, steps, rates, depthwise=depthwise))


@function("nn.atrous_conv2d", "value filters rate padding")
def _dilated(build: LayerBuilder, x: Any, kernel: Any, rate: int, padding: str) -> Value:
    return _convolve(build, x, kernel, 1, padding, None, rate)


_depthwise = partial(_convolve, depthwise=True)
function("DepthwiseConv", f"inputs kernel {_IN_KERAS}")(_depthwise)
spelled(
    "nn.depthwise_conv2d compat.v1.nn.depthwise_conv2d compat.v1.nn.depthwise_conv2d_native",
    f"input filter strides padding {_LAYOUT} rate|dilations=1",
)(_depthwise)


@spelled(
    "nn.separable_conv2d compat.v1.nn.separable_conv2d",
    f"input depthwise_filter pointwise_filter strides padding {_LAYOUT} rate|dilations=1",
)
@function("SeparableConv", f"inputs depthwise_kernel pointwise_kernel {_IN_KERAS}")
def _separable(build: LayerBuilder, x: Any, first: Any, second: Any, *options: Any) -> Value:
    _, _, data_format, _ = options
    return _convolve(build, _depthwise(build, x, first, *options), second, 1, "valid", data_format, 1)


@spelled(
    "nn.conv_transpose nn.conv1d_transpose nn.conv2d_transpose nn.conv3d_transpose compat.v1.nn.conv2d_transpose "
    "compat.v1.nn.conv3d_transpose",
    f'input|value filter|filters output_shape strides padding="SAME" {_LAYOUT} dilations=1',
)
def _transposed(
    build: LayerBuilder, x: Any, kernel: Any, shape: Any, strides: Any, padding: Any, data_format: Any, dilations: Any
) -> Value:
    """The batch is the input's, whatever the stated shape says. TensorFlow fails where they differ."""
    layout, x, kernel = _operands(build, x, kernel, data_format)
    if not isinstance(padding, str):
        raise NotTranslatedError("is a transposed convolution with a list for its padding")
    if isinstance(shape, Value):
        shape = build.node("Unpack", build.cast(shape, INT32), num=layout.rank).outputs
    lengths, steps, rates = layout.in_order(shape)[1:-1], layout.spatial(strides), layout.spatial(dilations)
    return layout.leaving(convolution.convolve_back(build, x, kernel, padding.lower(), steps, rates, lengths))


@function("nn.atrous_conv2d_transpose", "value filters output_shape rate padding")
def _dilated_and_transposed(build: LayerBuilder, x: Any, kernel: Any, shape: Any, rate: int, padding: str) -> Value:
    return _transposed(build, x, kernel, shape, 1, padding, None, rate)


@function("ConvTranspose", f"inputs kernel {_IN_KERAS} output_padding=null")
def _transposed_of_keras(
    build: LayerBuilder, x: Any, kernel: Any, strides: Any, padding: str, data_format: Any, dilations: Any, more: Any
) -> Value:
    layout, x, kernel = _operands(build, x, kernel, data_format)
    padding, steps, rates = padding.lower(), layout.spatial(strides), layout.spatial(dilations)
    more = None if more is None else layout.spatial(more)
    lengths = convolution.grown_lengths(build, x, kernel, padding, steps, rates, more)
    return layout.leaving(convolution.convolve_back(build, x, kernel, padding, steps, rates, lengths))


def _pool(op: str, build: LayerBuilder, x: Any, window: Any, strides: Any, padding: Any, data_format: Any) -> Value:
    given = tensor(build, x)
    layout = AxisOrder(build, data_format, known_rank(given))
    x, padding = layout.padded(layout.entering(floating(build, given)), padding, -math.inf)
    sizes, steps = layout.every_axis(window), layout.every_axis(window if strides is None else strides)
    if layout.rank == 4 and op == "MaxPool":  # it may go across the channels
        y = build.op(op, x, ksize=sizes, strides=steps, padding=padding.upper())
    else:
        y = pool(build, op, x, layout.spatial(window), layout.spatial(strides or window), padding.upper())
    return layout.leaving(build.cast(y, given.dtype) if op == "MaxPool" else y)


for _op, _name, _class in (("MaxPool", "max_pool", "MaxPool"), ("AvgPool", "avg_pool", "AveragePool")):
    _names = f"nn.{_name} nn.{_name}1d nn.{_name}2d nn.{_name}3d compat.v1.nn.{_name}"
    spelled(_names, f"input|value ksize strides=1 padding {_LAYOUT}")(partial(_pool, _op))
    function(_class, f'inputs pool_size strides=null padding="valid" {_LAYOUT}')(partial(_pool, _op))


@spelled(
    "nn.pool compat.v1.nn.pool",
    f'input window_shape pooling_type strides=1 padding="VALID" {_LAYOUT} dilation_rate|dilations=1',
)
def _pool_of_a_kind(build: LayerBuilder, x: Any, window: Any, kind: str, *options: Any) -> Value:
    strides, padding, data_format, dilations = options
    if max(integers(dilations)) > 1:
        raise NotTranslatedError("pools with a dilation")
    return _pool({"MAX": "MaxPool", "AVG": "AvgPool"}[kind], build, x, window, strides, padding, data_format)


@spelled(
    "nn.max_pool_with_argmax compat.v1.nn.max_pool_with_argmax",
    'input ksize strides padding output_dtype|Targmax="int64" include_batch_in_index=false',
    unused="data_format",  # it takes only NHWC
)
def _pool_with_positions(build: LayerBuilder, x: Any, window: Any, strides: Any, *options: Any) -> list[Value]:
    padding, dtype, counts_batch = options
    layout = AxisOrder(build, "NHWC", 4)
    sliding = {"ksize": layout.every_axis(window), "strides": layout.every_axis(strides), "padding": str(padding)}
    attrs: dict[str, Any] = {**sliding, "Targmax": known_dtype(dtype), "include_batch_in_index": bool(counts_batch)}
    return list(build.node("MaxPoolWithArgmax", layout.entering(tensor(build, x)), **attrs).outputs)


@spelled(
    "nn.dilation2d compat.v1.nn.dilation2d",
    "input filter|filters strides padding rates|dilations",
    unused="data_format",  # it takes only NHWC
)
def _grey_dilation(build: LayerBuilder, x: Any, kernel: Any, strides: Any, padding: str, rates: Any) -> Value:
    x, kernel = alike(build, x, kernel)
    return build.op("Dilation2D", x, kernel, strides=integers(strides), rates=integers(rates), padding=str(padding))


@spelled(
    "nn.erosion2d compat.v1.nn.erosion2d", "value kernel|filters strides padding rates|dilations", unused="data_format"
)
def _grey_erosion(build: LayerBuilder, x: Any, kernel: Any, *options: Any) -> Value:
    x, kernel = alike(build, x, kernel)
    return build.op("Neg", _grey_dilation(build, build.op("Neg", x), build.op("ReverseV2", kernel, [0, 1]), *options))


@spelled(
    "image.extract_patches compat.v1.image.extract_image_patches compat.v1.extract_image_patches",
    "images sizes|ksizes strides rates padding",
)
def _patches(build: LayerBuilder, x: Any, window: Any, strides: Any, rates: Any, padding: str) -> Value:
    layout = AxisOrder(build, "NHWC", 4)
    sizes, steps, gaps = map(layout.every_axis, (window, strides, rates))
    x = layout.entering(tensor(build, x))
    return build.op("ExtractImagePatches", x, ksizes=sizes, strides=steps, rates=gaps, padding=padding.upper())


@function("ExtractPatches", f'images size strides=null dilation_rate=1 padding="valid" {_LAYOUT}')
def _patches_of_keras(build: LayerBuilder, x: Any, window: Any, strides: Any, rates: Any, *options: Any) -> Value:
    padding, data_format = options
    return on_batch(build, x, lambda own: _patches(build, own, window, strides or window, rates, padding), data_format)


def _move_blocks(op: str, build: LayerBuilder, x: Any, size: int, data_format: str | None) -> Value:
    layout = AxisOrder(build, data_format, 4)
    return layout.leaving(build.op(op, layout.entering(tensor(build, x)), block_size=integers(size)[0]))


for _op in ("DepthToSpace", "SpaceToDepth"):
    _name = f"nn.{snake_case(_op)}"
    function(f"{_name} compat.v1.{_name}", f"input block_size {_LAYOUT}")(partial(_move_blocks, _op))
    function(_op, f"x block_size {_LAYOUT}")(partial(_move_blocks, _op))


def _move_to_batch(op: str, build: LayerBuilder, x: Any, block: Any, margins: Any) -> Value:
    """One number stands for a square."""
    block = [block, block] if isinstance(block, int) else block
    return build.op(op, tensor(build, x), tensor(build, block, INT32), tensor(build, margins, INT32))


spelled("space_to_batch space_to_batch_nd compat.v1.nn.space_to_batch", "input block_shape|block_size paddings")(
    partial(_move_to_batch, "SpaceToBatchND")
)
spelled("batch_to_space compat.v1.batch_to_space compat.v1.batch_to_space_nd", "input block_shape|block_size crops")(
    partial(_move_to_batch, "BatchToSpaceND")
)

"""Pooling: in windows, over a whole image, and down to a given size."""

from __future__ import annotations

import math
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank
from tfckpt._readers.keras.catalog import LayerClass, Masks
from tfckpt._readers.keras.layers.convolution import pad
from tfckpt._readers.keras.releases import AVERAGE_SKIPS_MASKED
from tfckpt._readers.keras.type_promotion import floating
from tfckpt._storage.tensors.dtypes import BOOL


def pool(build: LayerBuilder, op: str, x: Value, window: list[int], strides: list[int], padding: str) -> Value:
    """`op` is MaxPool or AvgPool, and `x` has its channels last."""
    if len(window) != 1:
        op += "3D" if len(window) == 3 else ""
        return build.op(op, x, ksize=[1, *window, 1], strides=[1, *strides, 1], padding=padding)
    x = build.op("ExpandDims", x, 1)
    y = build.op(op, x, ksize=[1, 1, *window, 1], strides=[1, 1, *strides, 1], padding=padding)
    return build.op("Squeeze", y, squeeze_dims=[1])


def _pool(build: LayerBuilder, x: Value, padding: str) -> Value:
    op, window = "MaxPool" if "Max" in build.layer.kind else "AvgPool", build.per_axis("pool_size")
    return pool(build, op, x, window, build.per_axis("strides", window), padding)


def _theano_same(build: LayerBuilder, x: Value) -> Value:
    """Theano puts nearly all the padding first, and leaves it out of an average."""
    pads = [[size - 2, 1] if size > 2 and size % 2 else [size - 1, 0] for size in build.per_axis("pool_size")]
    if "Max" in build.layer.kind:
        return _pool(build, build.op("PadV2", x, [[0, 0], *pads, [0, 0]], -math.inf), "VALID")
    total, share = (_pool(build, pad(build, value, pads), "VALID") for value in (x, build.op("OnesLike", x)))
    return build.op("RealDiv", total, share)


@LayerClass("MaxPoolingND AveragePoolingND", "pool_size! strides padding data_format")
def pooling(build: LayerBuilder, x: Value) -> Value:
    x, padding = build.to_channels_last(build.autocast(x)), {"same": "SAME", "valid": "VALID"}[build.options["padding"]]
    floats = build.cast(x)
    y = _theano_same(build, floats) if build.release.theano and padding == "SAME" else _pool(build, floats, padding)
    y = build.cast(y, x.dtype) if "Max" in build.layer.kind else y
    return build.from_channels_last(y)


@LayerClass("GlobalMaxPoolingND GlobalAveragePooling2D GlobalAveragePooling3D", "data_format keepdims")
@LayerClass("GlobalAveragePooling1D", "data_format keepdims", [Masks.OBEYS, Masks.SKIPS_STEPS])
def global_pooling(build: LayerBuilder, x: Value, mask: Any = None) -> Value:
    first = 2 if build.channels_first else 1
    axes, keep = list(range(first, first + build.dimensions)), bool(build.options.get("keepdims"))
    mask = build.mask_since(AVERAGE_SKIPS_MASKED, build.mask_of(x, mask)) if build.layer.has(Masks.OBEYS) else None
    x = build.autocast(expect_rank(x, build.dimensions + 2))
    if "Max" in build.layer.kind:
        return build.op("Max", x, axes, keep_dims=keep)
    if mask is None:
        rounds_integers = build.release.major < 3 and x.dtype != BOOL
        return build.op("Mean", x if rounds_integers else floating(build, x), axes, keep_dims=keep)
    x = build.cast(x)
    counted = build.op("ExpandDims", build.cast(mask), 1 if build.channels_first else 2)
    total = build.op("Sum", build.op("Mul", x, counted), axes, keep_dims=keep)
    return build.op("RealDiv", total, build.op("Sum", counted, axes, keep_dims=keep))


@LayerClass("AdaptiveMaxPoolingND AdaptiveAveragePoolingND", "output_size! data_format!")
def adaptive_pooling(build: LayerBuilder, x: Value) -> Value:
    """One axis at a time. Output k starts at k * size // count, and takes at least ceil(size / count) elements."""
    x = build.to_channels_last(build.cast(x))
    op = "Max" if "Max" in build.layer.kind else "Mean"
    for axis, count in enumerate(build.per_axis("output_size"), 1):
        size, pieces = build.size(x, axis), []
        least = _ceiling(build, size, count)
        for k in range(min(count, 1024)):
            start = build.op("FloorDiv", build.op("Mul", size, k), count)
            end = _ceiling(build, build.op("Mul", size, k + 1), count)
            stop = build.op("Maximum", end, build.op("AddV2", start, least))
            window = build.slice(x, *[slice(None)] * axis, slice(start, stop))
            pieces.append(build.op(op, window, axis))
        if len(pieces) < count:
            raise ValueError("the output is too large")
        x = build.op("Pack", pieces, axis=axis)
    return build.from_channels_last(x)


def _ceiling(build: LayerBuilder, number: Value, divisor: int) -> Value:
    return build.op("FloorDiv", build.op("AddV2", number, divisor - 1), divisor)

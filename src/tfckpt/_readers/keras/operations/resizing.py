"""Functions that resize, crop, pad and turn images. Most take one image or a batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank, integers
from tfckpt._readers.keras.layers.images import (
    as_before_resizing,
    extent_of,
    in_proportion_to,
    middle_of,
    part_of,
    resize,
)
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.arrays import swap_axes
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import tensor
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64, INT32

#: TensorFlow 1 names a method by its number here, and takes TensorFlow 2's words too.
_V1_METHODS = ["bilinear", "nearest", "bicubic", "area"]
_V1_OPS = ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"]


def has_channels_first(build: LayerBuilder, data_format: str | None) -> bool:
    """In TensorFlow's words or in Keras's. Given none, a function of `keras.ops` goes by a setting."""
    if data_format is None and build.release.major == 3:
        from tfckpt._readers.keras.functions.backend import image_data_format  # only a Lambda leaves it out

        data_format = image_data_format(build)
    return data_format == "channels_first" or str(data_format).startswith("NC")


def on_batch(build: LayerBuilder, images: Any, change: Callable[[Value], Value], layout: str | None = "NHWC") -> Value:
    """`change` takes a batch with its channels last. `layout` is the function's `data_format`."""
    x = tensor(build, images)
    if rank_of(x) == 3:
        return build.op("Squeeze", on_batch(build, build.op("ExpandDims", x, 0), change, layout), squeeze_dims=[0])
    if has_channels_first(build, layout):
        return build.move_axis(change(build.move_axis(expect_rank(x, 4), 1, -1)), -1, 1)
    return change(expect_rank(x, 4))


def _new_size(build: LayerBuilder, x: Value, size: Any, keeps_proportions: bool) -> Value:
    wanted = tensor(build, size, INT32)
    if not keeps_proportions:
        return wanted
    extent = build.cast(extent_of(build, x), FLOAT32)
    scale = build.op("Min", build.op("RealDiv", build.cast(wanted, FLOAT32), extent), 0)
    return build.cast(build.op("Round", build.op("Mul", extent, scale)), INT32)


@function("image.resize", 'images size method="bilinear" preserve_aspect_ratio=false antialias=false')
def _resize(
    build: LayerBuilder, images: Any, size: Any, method: str, keeps_proportions: bool, antialias: bool
) -> Value:
    def change(x: Value) -> Value:
        return resize(build, x, _new_size(build, x, size, keeps_proportions), method, antialias=bool(antialias))

    return on_batch(build, images, change)


@function(
    "Resize",
    'images size interpolation="bilinear" antialias=false crop_to_aspect_ratio=false pad_to_aspect_ratio=false '
    'fill_mode="constant" fill_value=0 data_format=null',
)
def _resize_of_keras(build: LayerBuilder, images: Any, size: Any, method: str, antialias: bool, *options: Any) -> Value:
    crops, pads, _, fill, layout = options

    def change(x: Value) -> Value:
        fitted = in_proportion_to(build, x, integers(size), crops=crops, fill=fill) if crops or pads else x
        y = resize(build, fitted, tensor(build, size, INT32), method, antialias=bool(antialias))
        return as_before_resizing(build, y, x)

    return on_batch(build, images, change, layout)


def _resize_op(
    op: str, build: LayerBuilder, x: Any, size: Any, corners: bool, _: Any = None, centres: bool = False
) -> Value:
    x, size = expect_rank(tensor(build, x), 4), tensor(build, size, INT32)
    sampling: dict[str, Any] = {} if op == "ResizeArea" else {"half_pixel_centers": bool(centres)}
    return build.op(op, x, size, align_corners=bool(corners), **sampling)


for _op in _V1_OPS:
    _more = "" if _op == "ResizeArea" else " name=null half_pixel_centers=false"
    function(f"compat.v1.image.{snake_case(_op)}", f"images size align_corners=false{_more}")(partial(_resize_op, _op))


@function(
    "compat.v1.image.resize compat.v1.image.resize_images",
    "images size method=0 align_corners=false preserve_aspect_ratio=false",
)
def _resize_v1(
    build: LayerBuilder, images: Any, size: Any, method: Any, corners: bool, keeps_proportions: bool
) -> Value:
    op = _V1_OPS[_V1_METHODS.index(method) if isinstance(method, str) else method]

    def change(x: Value) -> Value:
        if x.kind == "int" and isinstance(size, (list, tuple)) and x.shape and list(x.shape[1:3]) == list(size):
            return x  # TensorFlow leaves the op out, so integers stay integers
        return _resize_op(op, build, x, _new_size(build, x, size, keeps_proportions), corners)

    return on_batch(build, images, change)


@function("image.crop_to_bounding_box", "image offset_height offset_width target_height target_width")
def _crop(build: LayerBuilder, images: Any, top: Any, left: Any, height: Any, width: Any) -> Value:
    corner, extent = tensor(build, [top, left], INT32), tensor(build, [height, width], INT32)
    return on_batch(build, images, lambda x: part_of(build, x, corner, extent))


def _padded_to(build: LayerBuilder, x: Value, corner: Value, extent: Value) -> Value:
    rest = build.op("Sub", build.op("Sub", extent, corner), extent_of(build, x))
    pairs = build.op("Pack", [corner, rest], axis=1)
    return build.op("Pad", x, build.op("ConcatV2", [[[0, 0]], pairs, [[0, 0]]], 0))


@function("image.pad_to_bounding_box", "image offset_height offset_width target_height target_width")
def _pad(build: LayerBuilder, images: Any, top: Any, left: Any, height: Any, width: Any) -> Value:
    corner, extent = tensor(build, [top, left], INT32), tensor(build, [height, width], INT32)
    return on_batch(build, images, lambda x: _padded_to(build, x, corner, extent))


@function("image.resize_with_crop_or_pad", "image target_height target_width")
def _crop_or_pad(build: LayerBuilder, images: Any, height: Any, width: Any) -> Value:
    extent = tensor(build, [height, width], INT32)

    def change(x: Value) -> Value:
        kept = build.op("Minimum", extent_of(build, x), extent)
        corner = build.op("FloorDiv", build.op("Sub", extent, kept), 2)
        return _padded_to(build, middle_of(build, x, kept), corner, extent)

    return on_batch(build, images, change)


def _resize_and_pad(
    resized: Callable[..., Value], build: LayerBuilder, images: Any, height: Any, width: Any, **options: Any
) -> Value:
    extent = tensor(build, [height, width], INT32)

    def change(x: Value) -> Value:
        before, after = build.cast(extent_of(build, x), FLOAT32), build.cast(extent, FLOAT32)
        fitting = build.op("RealDiv", before, build.op("Max", build.op("RealDiv", before, after), 0))
        margins = build.op("Floor", build.op("RealDiv", build.op("Sub", after, fitting), 2.0))
        y = resized(build, x, build.cast(build.op("Floor", fitting), INT32), keeps_proportions=False, **options)
        return _padded_to(build, y, build.op("Maximum", build.cast(margins, INT32), 0), extent)

    return on_batch(build, images, change)


@function("image.resize_with_pad", 'image target_height target_width method="bilinear" antialias=false')
def _resize_with_pad(build: LayerBuilder, images: Any, height: Any, width: Any, method: str, antialias: bool) -> Value:
    return _resize_and_pad(_resize, build, images, height, width, method=method, antialias=antialias)


@function("compat.v1.image.resize_image_with_pad", "image target_height target_width method=0 align_corners=false")
def _resize_with_pad_v1(build: LayerBuilder, images: Any, height: Any, width: Any, method: Any, corners: bool) -> Value:
    return _resize_and_pad(_resize_v1, build, images, height, width, method=method, corners=corners)


@function("image.central_crop", "image central_fraction")
def _central_crop(build: LayerBuilder, images: Any, fraction: Any) -> Value:
    """TensorFlow works the margins out in float64."""

    def change(x: Value) -> Value:
        extent = build.cast(extent_of(build, x), FLOAT64)
        cut = build.op("Sub", extent, build.op("Mul", extent, tensor(build, fraction, FLOAT64)))
        corner = build.cast(build.op("RealDiv", cut, 2.0), INT32)
        return part_of(build, x, corner, build.op("Sub", extent_of(build, x), build.op("Mul", corner, 2)))

    return on_batch(build, images, change)


@spelled(
    "image.crop_and_resize compat.v1.image.crop_and_resize",
    'image boxes box_indices|box_ind crop_size method="bilinear" extrapolation_value=0',
)
def _crop_and_resize(
    build: LayerBuilder, x: Any, boxes: Any, owners: Any, size: Any, method: str, fill: float
) -> Value:
    inputs = tensor(build, x), tensor(build, boxes, FLOAT32), tensor(build, owners, INT32), tensor(build, size, INT32)
    return build.op("CropAndResize", *inputs, method=str(method), extrapolation_value=float(fill))


@function("image.flip_up_down", "image axis=-3")
@function("image.flip_left_right", "image axis=-2")
def _flip(build: LayerBuilder, images: Any, axis: int) -> Value:
    return build.op("ReverseV2", tensor(build, images), [axis])


@function("image.rot90", "image k=1 axes=[-3,-2]")
@function("Rot90", "array k=1 axes=[0,1]")
def _rotate(build: LayerBuilder, images: Any, turns: int, axes: Any) -> Value:
    """Anticlockwise."""
    x, (rows, columns) = tensor(build, images), integers(axes)
    turns = integers(turns)[0] % 4
    if turns:
        x = build.op("ReverseV2", x, {1: [columns], 2: [rows, columns], 3: [rows]}[turns])
    return swap_axes(build, x, rows, columns) if turns % 2 else x


@function("image.transpose", "image")
def _transpose(build: LayerBuilder, images: Any) -> Value:
    return swap_axes(build, images, -3, -2)

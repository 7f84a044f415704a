"""Functions that resize, crop and pad images. Most take one image or a batch."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank, integers
from tfckpt._readers.keras.layers.images import as_before_resizing, extent_of, in_proportion_to, resize
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.type_promotion import tensor
from tfckpt._readers.keras.weights import snake_case
from tfckpt._storage.tensors.dtypes import FLOAT32, INT32

#: TensorFlow 1 names a method by its number here, and takes TensorFlow 2's words too.
_V1_METHODS = ["bilinear", "nearest", "bicubic", "area"]
_V1_OPS = ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"]


def on_batch(build: LayerBuilder, images: Any, change: Callable[[Value], Value], layout: str | None = None) -> Value:
    """`change` takes a batch with its channels last. `layout` is Keras's `data_format`."""
    x = tensor(build, images)
    if rank_of(x) == 3:
        return build.op("Squeeze", on_batch(build, build.op("ExpandDims", x, 0), change, layout), squeeze_dims=[0])
    if layout == "channels_first":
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

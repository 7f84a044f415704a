"""Layers that resize, crop or augment images."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank, integers
from tfckpt._readers.keras.catalog import Is, LayerClass
from tfckpt._storage.tensors.dtypes import FLOAT32, INT32

_RESIZE_OPS = {"nearest": "ResizeNearestNeighbor", "bilinear": "ResizeBilinear", "bicubic": "ResizeBicubic"}
_KERNELS = {
    "bilinear": "triangle",
    "bicubic": "keyscubic",
    **{name: name for name in ("lanczos3", "lanczos5", "gaussian", "mitchellcubic")},
}
_AUGMENTS = [Is.RANDOM, Is.NOT_STANDALONE]


def resize(
    build: LayerBuilder, x: Value, size: Any, method: str = "bilinear", *, centres: bool = True, antialias: bool = False
) -> Value:
    """As `tf.image.resize`, of a batch with its channels last."""
    if method == "nearest":
        return build.op(_RESIZE_OPS[method], x, size, half_pixel_centers=centres)
    if method == "area":
        y = build.op("ResizeArea", x, size)
    elif method in _RESIZE_OPS and not antialias:
        y = build.op(_RESIZE_OPS[method], x, size, half_pixel_centers=centres)
    else:
        size = size if isinstance(size, Value) else build.vector(size)
        scale = build.op("RealDiv", build.cast(size, FLOAT32), build.cast(extent_of(build, x), FLOAT32))
        y = build.op("ScaleAndTranslate", x, size, scale, [0, 0], kernel_type=_KERNELS[method], antialias=antialias)
    return build.cast(y)


def as_before_resizing(build: LayerBuilder, y: Value, x: Value) -> Value:
    """Keras 3 gives a resized image of integers its dtype back. Before 3.6 it cut the fractions off."""
    if build.release.major < 3 or x.dtype is None or x.dtype.kind != "int" or y.dtype == x.dtype:
        return y
    if build.release.version >= (3, 6):
        y = build.op("Round", y)
        if x.dtype.itemsize < 4:
            y = build.op("ClipByValue", y, np.iinfo(x.dtype.numpy).min, np.iinfo(x.dtype.numpy).max)
    return build.cast(y, x.dtype)


def extent_of(build: LayerBuilder, x: Value) -> Value:
    return build.slice(build.op("Shape", x), slice(1, 3))


def _in_proportion(build: LayerBuilder, x: Value, size: list[int]) -> Value:
    """The height that would suit the image's width, and the width that would suit its height."""
    across = build.op("ReverseV2", extent_of(build, x), [0])
    return build.op("FloorDiv", build.op("Mul", across, size), size[::-1])


def middle_of(build: LayerBuilder, x: Value, extent: Value) -> Value:
    return part_of(build, x, _middle_corner(build, x, extent), extent)


def _middle_corner(build: LayerBuilder, x: Value, extent: Value) -> Value:
    return build.op("FloorDiv", build.op("Sub", extent_of(build, x), extent), 2)


def part_of(build: LayerBuilder, x: Value, corner: Value, extent: Value) -> Value:
    begin, sizes = build.op("ConcatV2", [[0], corner, [0]], 0), build.op("ConcatV2", [[-1], extent, [-1]], 0)
    return build.op("Slice", x, begin, sizes)


def _largest_crop(build: LayerBuilder, x: Value, size: list[int]) -> Value:
    """The extent of the largest part of the image that has the proportions of `size`."""
    return build.op("Maximum", build.op("Minimum", extent_of(build, x), _in_proportion(build, x, size)), 1)


def _padded(build: LayerBuilder, x: Value, size: list[int], fill: float) -> Value:
    lacking = build.op("Maximum", build.op("Sub", _in_proportion(build, x, size), extent_of(build, x)), 0)
    halves = build.node("Unpack", build.op("FloorDiv", lacking, 2), num=2).outputs
    pads = build.op("Pack", [[0, 0], *(build.vector([half, half]) for half in halves), [0, 0]])
    return build.op("PadV2", x, pads, float(fill))


def in_proportion_to(build: LayerBuilder, x: Value, size: list[int], *, crops: bool, fill: float) -> Value:
    """The images with the proportions of `size`, cropped or else padded."""
    return middle_of(build, x, _largest_crop(build, x, size)) if crops else _padded(build, x, size, fill)


def _on_images(build: LayerBuilder, x: Value, change: Callable[[Value, list[int]], Value]) -> Value:
    """`change` takes a batch with its channels last, and the layer's height and width. One image will do for `x`."""
    single = rank_of(x) == 3
    x = expect_rank(build.op("ExpandDims", x, 0) if single else x, 4)
    x = build.move_axis(build.cast(x), 1 if build.channels_first else -1, -1)
    y = build.from_channels_last(change(x, integers([build.options["height"], build.options["width"]])))
    return build.op("Squeeze", y, squeeze_dims=[0]) if single else y


@LayerClass(
    "Resizing",
    "height! width! interpolation! crop_to_aspect_ratio data_format pad_to_aspect_ratio fill_mode fill_value=0"
    " antialias",
    [Is.FOR_FLOATS, Is.NOT_STANDALONE],
)
def resizing(build: LayerBuilder, x: Value) -> Value:
    options = build.options

    def change(images: Value, size: list[int]) -> Value:
        if (crops := bool(options.get("crop_to_aspect_ratio"))) or options.get("pad_to_aspect_ratio"):
            images = in_proportion_to(build, images, size, crops=crops, fill=options["fill_value"])
        return resize(build, images, size, options["interpolation"], antialias=bool(options.get("antialias")))

    return _on_images(build, x, change)


@LayerClass("CenterCrop", "height! width! data_format", [Is.FOR_FLOATS, Is.NOT_STANDALONE])
def center_crop(build: LayerBuilder, x: Value) -> Value:
    """An image that is too small is enlarged instead. For any other, the resize changes nothing."""

    def change(images: Value, size: list[int]) -> Value:
        fits = build.op("All", build.op("GreaterEqual", extent_of(build, images), size), 0)
        extent = build.op("SelectV2", fits, size, _largest_crop(build, images, size))
        return resize(build, middle_of(build, images, extent), size)

    y = _on_images(build, x, change)
    return build.cast(y, x.dtype) if build.release.version < (2, 8) else y


@LayerClass("RandomCrop", "height! width! data_format", _AUGMENTS)
def random_crop(build: LayerBuilder, x: Value) -> Value:
    """For inference, the releases fit the image to the size in three ways. From Keras 3.8 they leave it as it is."""
    version = build.release.version
    if version >= (3, 8):
        return build.cast(x)
    if version < (2, 7):
        return _on_images(build, x, partial(_resize_then_crop, build))
    fit = _crop_then_resize if version < (3, 6) else _crop_from_corner
    y = _on_images(build, x, partial(fit, build))
    return build.cast(y, x.dtype) if version[:2] == (2, 7) else y


def _resize_then_crop(build: LayerBuilder, x: Value, size: list[int]) -> Value:
    extent = extent_of(build, x)
    suited = build.op("FloorDiv", build.op("Mul", extent, size[::-1]), build.op("ReverseV2", extent, [0]))
    covering = build.op("Maximum", suited, size)
    return middle_of(build, resize(build, x, covering), build.constant(size, INT32))


def _crop_then_resize(build: LayerBuilder, x: Value, size: list[int]) -> Value:
    return resize(build, middle_of(build, x, _largest_crop(build, x, size)), size)


def _crop_from_corner(build: LayerBuilder, x: Value, size: list[int]) -> Value:
    """It starts where the largest crop does, but takes no more than the size."""
    corner = _middle_corner(build, x, _largest_crop(build, x, size))
    extent = build.op("Minimum", build.op("Sub", extent_of(build, x), corner), size)
    return resize(build, part_of(build, x, corner, extent), size)


_WARP = "fill_mode! interpolation fill_value data_format"


@LayerClass("RandomFlip", "mode! data_format", _AUGMENTS)
@LayerClass("RandomRotation", f"factor! {_WARP}", _AUGMENTS)
@LayerClass("RandomZoom RandomTranslation", f"height_factor! width_factor {_WARP}", _AUGMENTS)
@LayerClass("RandomShear", f"x_factor! y_factor {_WARP}", _AUGMENTS)
@LayerClass("RandomHeight RandomWidth", "factor! interpolation!", _AUGMENTS)
@LayerClass("RandomContrast RandomBrightness", "factor! value_range data_format", _AUGMENTS)
@LayerClass(
    "AugMix CutMix MixUp RandAugment RandomColorDegeneration RandomColorJitter RandomElasticTransform RandomErasing "
    "RandomGaussianBlur RandomGrayscale RandomHue RandomInvert RandomPerspective RandomPosterization "
    "RandomSaturation RandomSharpness Solarization",
    traits=[Is.RANDOM, Is.KERAS_3_ONLY],
)
def augmentation(build: LayerBuilder, x: Value) -> Value:
    return build.same_tensor(build.cast(x)) if build.release.major == 2 else build.cast(x)

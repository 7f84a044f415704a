"""Functions that change the colours of images, or their range."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, expect_rank
from tfckpt._readers.keras.layers.normalisation import moments
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.resizing import has_channels_first, on_batch
from tfckpt._readers.keras.type_promotion import floating, known_dtype, tensor
from tfckpt._storage.tensors.dtypes import FLOAT32, DType

_GREY = [0.2989, 0.587, 0.114]
#: A row for each channel that goes in, and a column for each that comes out.
_MATRICES: dict[str, list[list[float]]] = {
    "rgb_to_yuv": [
        [0.299, -0.14714119, 0.61497538],
        [0.587, -0.28886916, -0.51496512],
        [0.114, 0.43601035, -0.10001026],
    ],
    "yuv_to_rgb": [[1, 1, 1], [0, -0.394642334, 2.03206185], [1.13988303, -0.58062185, 0]],
    "rgb_to_yiq": [[0.299, 0.59590059, 0.2115], [0.587, -0.27455667, -0.52273617], [0.114, -0.32134392, 0.31119955]],
    "yiq_to_rgb": [[1, 1, 1], [0.95598634, -0.27201283, -1.10674021], [0.6208248, -0.64720424, 1.70423049]],
}


def _most(dtype: DType) -> int:
    return int(np.iinfo(dtype.numpy).max)


@function("dtypes.saturate_cast", "value dtype")
@function("SaturateCast", "x dtype")
def _saturate(build: LayerBuilder, item: Any, stated: Any) -> Value:
    x, dtype = tensor(build, item), known_dtype(stated)
    source = x.dtype or build.dtype
    if source == dtype:
        return x
    if dtype.kind != "int" or source.kind not in ("int", "float"):
        raise NotTranslatedError(f"saturates {source.name} to {dtype.name}")
    own = np.iinfo(source.numpy) if source.kind == "int" else np.finfo(source.numpy)
    low, high = max(int(own.min), int(np.iinfo(dtype.numpy).min)), min(int(own.max), _most(dtype))
    if source.kind == "float" and int(nearest := source.numpy.type(high)) > high:
        high = int(np.nextafter(nearest, source.numpy.type(0)))
    return build.cast(build.op("ClipByValue", x, low, high), dtype)


@function("image.convert_image_dtype", "image dtype saturate=false")
def _convert(build: LayerBuilder, images: Any, stated: Any, saturates: bool = False) -> Value:
    """Floats go from 0 to 1, and integers from 0 to their largest."""
    x, dtype = tensor(build, images), known_dtype(stated)
    if (source := x.dtype) is None:
        raise NotTranslatedError("needs to know the dtype of its input, which the file does not tell")

    def cast(value: Value) -> Value:
        return _saturate(build, value, dtype.name) if saturates else build.cast(value, dtype)

    if source == dtype or source.kind == dtype.kind == "float":
        return build.cast(x, dtype)
    if dtype.kind == "float":
        return build.op("Mul", build.cast(x, dtype), 1 / _most(source))
    if source.kind == "float":
        return cast(build.op("Mul", x, _most(dtype) + 0.5))
    if _most(source) > _most(dtype):
        return cast(build.op("FloorDiv", x, (_most(source) + 1) // (_most(dtype) + 1)))
    return build.op("Mul", cast(x), (_most(dtype) + 1) // (_most(source) + 1))


def _as_floats(build: LayerBuilder, images: Any, change: Callable[[Value], Value], saturates: bool = False) -> Value:
    """`change` is given float32, and its result gets the dtype of the images."""
    x = tensor(build, images)
    dtype = x.dtype or build.dtype
    return _convert(build, change(_convert(build, build.cast(x, dtype), "float32")), dtype.name, saturates)


def _grey(build: LayerBuilder, x: Value) -> Value:
    return build.op("Sum", build.op("Mul", x, _GREY), -1, keep_dims=True)


@function("image.rgb_to_grayscale", "images")
def _to_grey(build: LayerBuilder, images: Any) -> Value:
    return _as_floats(build, images, partial(_grey, build))


@function("RGBToGrayscale", "images data_format=null")
def _to_grey_of_keras(build: LayerBuilder, images: Any, layout: str | None) -> Value:
    """Integers are not scaled, and an image that is grey stays as it is."""

    def change(x: Value) -> Value:
        return x if x.shape and x.shape[-1] == 1 else build.cast(_grey(build, floating(build, x)), x.dtype)

    return on_batch(build, images, change, layout)


@function("image.grayscale_to_rgb", "images")
def _from_grey(build: LayerBuilder, images: Any) -> Value:
    return build.op("ConcatV2", [tensor(build, images)] * 3, -1)


def _mix(matrix: list[Any], build: LayerBuilder, images: Any) -> Value:
    x = floating(build, images)
    return build.op("Einsum", [x, build.constant(matrix, x.dtype or build.dtype)], equation="...i,io->...o")


def _hsv(op: str, build: LayerBuilder, images: Any, layout: str | None) -> Value:
    if has_channels_first(build, layout):
        return on_batch(build, images, partial(build.op, op), layout)
    return build.op(op, floating(build, images))


for _name, _matrix in _MATRICES.items():
    function(f"image.{_name}", "images")(partial(_mix, _matrix))
function("image.rgb_to_hsv RGBToHSV", "images data_format=null")(partial(_hsv, "RGBToHSV"))
function("image.hsv_to_rgb HSVToRGB", "images data_format=null")(partial(_hsv, "HSVToRGB"))


@function("image.per_image_standardization", "image")
def _standardise(build: LayerBuilder, images: Any) -> Value:
    x = tensor(build, images, FLOAT32)
    mean, variance = moments(build, x, [-3, -2, -1])
    count = build.op("Prod", build.slice(build.op("Shape", x), slice(-3, None)), 0)
    deviation = build.op("Maximum", build.op("Sqrt", variance), build.op("Rsqrt", build.cast(count, FLOAT32)))
    return build.op("RealDiv", build.op("Sub", x, mean), deviation)


def _adjust(op: str, saturates: bool, build: LayerBuilder, images: Any, amount: Any) -> Value:
    return _as_floats(build, images, lambda x: build.op(op, x, tensor(build, amount, FLOAT32)), saturates)


function("image.adjust_brightness", "image delta")(partial(_adjust, "AddV2", True))
function("image.adjust_contrast", "images contrast_factor")(partial(_adjust, "AdjustContrastv2", True))
function("image.adjust_hue", "image delta")(partial(_adjust, "AdjustHue", False))
function("image.adjust_saturation", "image saturation_factor")(partial(_adjust, "AdjustSaturation", False))


@function("image.adjust_gamma", "image gamma=1 gain=1")
def _adjust_gamma(build: LayerBuilder, images: Any, gamma: Any, gain: Any) -> Value:
    return _as_floats(build, images, lambda x: build.op("Mul", build.op("Pow", x, gamma), gain), saturates=True)


def _along(build: LayerBuilder, x: Value, axis: int, start: int | None, stop: int | None) -> Value:
    return build.slice(x, *[slice(None)] * axis, slice(start, stop))


@function("image.image_gradients", "image")
def _gradients(build: LayerBuilder, images: Any) -> list[Value]:
    """Down and then across. Each ends in zeros."""
    x, gradients = expect_rank(tensor(build, images), 4), []
    for axis in (1, 2):
        steps = build.op("Sub", _along(build, x, axis, 1, None), _along(build, x, axis, None, -1))
        gradients.append(build.op("Pad", steps, [[0, int(own == axis)] for own in range(4)]))
    return gradients


@function("image.sobel_edges", "image")
def _edges(build: LayerBuilder, images: Any) -> Value:
    """Sobel's filter is a difference along one axis, and a sum with the weights 1, 2, 1 along the other."""
    x = expect_rank(floating(build, images), 4)
    x, edges = build.op("MirrorPad", x, [[0, 0], [1, 1], [1, 1], [0, 0]], mode="REFLECT"), []
    for axis, other in ((1, 2), (2, 1)):
        steps = build.op("Sub", _along(build, x, axis, 2, None), _along(build, x, axis, None, -2))
        sides = build.op("AddV2", _along(build, steps, other, None, -2), _along(build, steps, other, 2, None))
        edges.append(build.op("AddV2", sides, build.op("Mul", _along(build, steps, other, 1, -1), 2.0)))
    return build.op("Pack", edges, axis=4)

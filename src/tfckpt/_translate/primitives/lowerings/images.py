"""Resizing and sampling pictures, and adjusting their colours.

Positions are worked out in float32, as TensorFlow does, so they round alike.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Value
from tfckpt._storage.tensors.dtypes import FLOAT32, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import checked, within
from tfckpt._translate.primitives.lowerings.reshaping import as_given, channels_first
from tfckpt._translate.primitives.operand import Operand, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers

#: TensorFlow looks bicubic weights up in a table with this many steps between two pixels.
_CUBIC_STEPS = 1024


def _float(build: OpBuilder, size: Size) -> Operand:
    return build.tensor(size).cast(FLOAT32)


def _scale(node: Node, build: OpBuilder, old: Size, new: Size) -> Operand:
    """Old pixels for each new one."""
    if not node.attrs["align_corners"]:
        return _float(build, old) / _float(build, new)
    return _float(build, old - 1) / _float(build, build.maximum(new - 1, 1))


def _whole_factors(x: Operand, node: Node, lengths: Sequence[Size]) -> list[int] | None:
    """By how much the height and the width grow, if by whole numbers."""
    pairs = list(zip(x.sizes()[2:], lengths, strict=True))
    fixed = [
        new // old for old, new in pairs if isinstance(old, int) and isinstance(new, int) and old and not new % old
    ]
    if len(fixed) == 2:
        return fixed
    product = node.inputs[1].node  # Keras's UpSampling2D multiplies the picture's own size by a constant
    factors = product.inputs[1].constant() if product.op == "Mul" else None
    if factors is None or not _is_own_size(product.inputs[0], node.inputs[0]):
        return None
    return (factors.reshape(-1).tolist() * 2)[:2]


def _is_own_size(sizes: Value, picture: Value) -> bool:
    cut = sizes.node
    if cut.op != "StridedSlice" or cut.inputs[0].node.op != "Shape" or cut.inputs[0].node.inputs[0] is not picture:
        return False
    return Evaluator().index(cut) in ([slice(1, 3, 1)], [slice(1, -1, 1)])


def resized(x: Operand, factors: Sequence[int] | None, lengths: Sequence[Size], **attrs: str) -> Operand:
    build = x.build
    if factors is None:
        return build.op("Resize", x, None, None, build.vector([*x.sizes()[:2], *lengths]), **attrs)
    return build.op("Resize", x, None, build.constant([1, 1, *factors], FLOAT32), **attrs)


@lowers("ResizeBilinear")
def _bilinear(build: OpBuilder, node: Node, x: Operand, size: Operand) -> Operand:
    x, lengths = channels_first(x, node).cast(FLOAT32), size.known((2,)).numbers()
    corners = "half_pixel" if node.attrs["half_pixel_centers"] else "asymmetric"
    corners = "align_corners" if node.attrs["align_corners"] else corners
    factors = _whole_factors(x, node, lengths)
    return as_given(resized(x, factors, lengths, mode="linear", coordinate_transformation_mode=corners), node)


@lowers("ResizeNearestNeighbor")
def _nearest(build: OpBuilder, node: Node, x: Operand, size: Operand) -> Operand:
    x, lengths = channels_first(x, node), size.known((2,)).numbers()
    factors = None if node.attrs["align_corners"] else _whole_factors(x, node, lengths)
    if factors is not None and x.dtype.kind == "float" and x.dtype.itemsize <= 4:
        attrs = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
        return as_given(resized(x, factors, lengths, **attrs), node)
    for axis, new in enumerate(lengths, 2):  # Resize rounds in its own way, and would sometimes pick the next pixel
        old, steps = x.size(axis), build.range(new).cast(FLOAT32)
        places = (steps + 0.5 if node.attrs["half_pixel_centers"] else steps) * _scale(node, build, old, new)
        chosen = (places + 0.5 if node.attrs["align_corners"] else places).apply("Floor").cast(INT64)
        x = x.take(chosen.apply("Min", old - 1), axis)
    return as_given(x, node)


def _resampled(node: Node, x: Operand, size: Operand, weights: Callable[[int, Size, Size], Operand]) -> Operand:
    """`weights(axis, old, new)` is a matrix with a row for each new pixel and a column for each old one."""
    x, (height, width) = channels_first(x, node).cast(FLOAT32), size.known((2,)).numbers()
    rows, columns = weights(0, x.size(2), height), weights(1, x.size(3), width).transposed([1, 0])
    return as_given(x.build.op("MatMul", x.build.op("MatMul", rows, x), columns), node)


def _cubic(distance: Operand, a: float) -> Operand:
    near = ((distance * (a + 2) - (a + 3)) * distance) * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return distance.build.where(distance <= 1, near, distance.build.where(distance < 2, far, 0))


def _normalised(weights: Operand) -> Operand:
    total = weights.reduced("ReduceSum", [1], keep=True)
    return weights.build.where(total.apply("Abs") < 1e-35, 0, weights / total)


@lowers("ResizeBicubic")
def _bicubic(build: OpBuilder, node: Node, x: Operand, size: Operand) -> Operand:
    def weights(_axis: int, old: Size, new: Size) -> Operand:
        half = 0.5 if node.attrs["half_pixel_centers"] else 0
        places = ((build.range(new).cast(FLOAT32) + half) * _scale(node, build, old, new) - half).unsqueezed([1])
        left = places.apply("Floor")
        places = left + ((places - left) * _CUBIC_STEPS).apply("Round") / _CUBIC_STEPS
        if half:  # pixels beyond the edge are left out
            return _normalised(_cubic((places - build.range(old).cast(FLOAT32)).apply("Abs"), -0.5))
        wider = build.range(old + 4) - 2  # pixels beyond the edge repeat it
        nearest = wider.apply("Max", 0).apply("Min", old - 1).unsqueezed([1]).equals(build.range(old)).cast(FLOAT32)
        return build.op("MatMul", _cubic((places - wider.cast(FLOAT32)).apply("Abs"), -0.75), nearest)

    return _resampled(node, x, size, weights)


@lowers("ResizeArea")
def _area(build: OpBuilder, node: Node, x: Operand, size: Operand) -> Operand:
    def weights(_axis: int, old: Size, new: Size) -> Operand:
        scale = _scale(node, build, old, new)
        if node.attrs["align_corners"]:
            scale = build.where(build.tensor(new) > 1, scale, _float(build, old))
        steps, pixels = build.range(new).cast(FLOAT32).unsqueezed([1]), build.range(old)
        ends = build.where(pixels.equals(old - 1), math.inf, pixels.cast(FLOAT32) + 1)  # the last pixel goes on
        overlap = ((steps + 1) * scale).apply("Min", ends) - (steps * scale).apply("Max", pixels.cast(FLOAT32))
        return overlap.apply("Max", 0) / scale

    return _resampled(node, x, size, weights)


def _lanczos(distance: Operand, radius: int) -> Operand:
    angle = distance * math.pi
    wave = angle.apply("Sin") * (angle / radius).apply("Sin") * radius / (angle * angle)
    return distance.build.where(distance > radius, 0, distance.build.where(distance <= 1e-3, 1, wave))


def _mitchell(distance: Operand) -> Operand:
    near = (distance * (7 / 6) - 2) * distance * distance + 8 / 9
    far = ((distance * (-7 / 18) + 2) * distance - 10 / 3) * distance + 16 / 9
    return distance.build.where(distance < 1, near, distance.build.where(distance < 2, far, 0))


_KERNELS: dict[str, Callable[[Operand], Operand]] = {
    "box": lambda d: d.build.where(d.equals(0.5), 0.5, (d < 0.5).cast(FLOAT32)),
    "gaussian": lambda d: d.build.where(d < 1.5, (d * d * -2).apply("Exp"), 0),
    "keyscubic": lambda d: _cubic(d, -0.5),
    "lanczos1": lambda d: _lanczos(d, 1),
    "lanczos3": lambda d: _lanczos(d, 3),
    "lanczos5": lambda d: _lanczos(d, 5),
    "mitchellcubic": _mitchell,
    "triangle": lambda d: (1 - d).apply("Max", 0),
}


@lowers("ScaleAndTranslate")
def _scale_and_move(
    build: OpBuilder, node: Node, x: Operand, size: Operand, scales: Operand, moves: Operand
) -> Operand:
    """TensorFlow 2 resizes this way when it antialiases."""
    kernel = _KERNELS.get(node.attrs["kernel_type"].lower())
    if kernel is None:
        raise Untranslatable(f"with the kernel {node.attrs['kernel_type']!r}")

    def weights(axis: int, old: Size, new: Size) -> Operand:
        scale = 1 / scales.take(axis)
        places = ((build.range(new).cast(FLOAT32) + 0.5) * scale - scale * moves.take(axis)).unsqueezed([1])
        distance = build.range(old).cast(FLOAT32) + 0.5 - places
        distance = distance * (1 / scale.apply("Max", 1)) if node.attrs["antialias"] else distance
        return build.where((places < 0) | (places > _float(build, old)), 0, _normalised(kernel(distance.apply("Abs"))))

    return _resampled(node, x, size, weights)


def _pixels(pictures: Operand, which: Operand, rows: Operand, columns: Operand, fill: Operand | int = 0) -> Operand:
    """The pixels at whole positions, which broadcast together. Positions outside give `fill`."""
    count, height, width, channels = pictures.sizes()
    rows, columns = rows.cast(INT64), columns.cast(INT64)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    positions = pictures.build.where(inside, (which * height + rows) * width + columns, 0)
    found = pictures.reshaped([count * height * width, channels]).take(positions)
    return pictures.build.where(inside.unsqueezed([-1]), found, fill)


def _between_pixels(
    pictures: Operand, which: Operand, rows: Operand, columns: Operand, fill: Operand | int = 0
) -> Operand:
    top, left = rows.apply("Floor"), columns.apply("Floor")
    down, across = (rows - top).unsqueezed([-1]), (columns - left).unsqueezed([-1])
    lines = []
    for row in (top, top + 1):
        first, second = (_pixels(pictures, which, row, column, fill) for column in (left, left + 1))
        lines.append(first + (second - first) * across)
    return lines[0] + (lines[1] - lines[0]) * down


@lowers("CropAndResize")
def _crop_and_resize(
    build: OpBuilder, node: Node, x: Operand, boxes: Operand, which: Operand, size: Operand
) -> Operand:
    x, boxes = x.known((None,) * 4).cast(FLOAT32), boxes.known((None, 4))
    boxes = checked(boxes, ~(boxes.apply("Abs") < math.inf), "was given a box that is not finite")
    places, inside = [], []
    for axis, new in enumerate(size.known((2,)).numbers()):
        start, end, last = boxes.take([axis], 1), boxes.take([axis + 2], 1), _float(build, x.size(1 + axis) - 1)
        step = (end - start) * last / _float(build, build.maximum(new - 1, 1))
        spread = start * last + build.range(new).cast(FLOAT32) * step
        if not isinstance(new, int) or same(new, 1):
            spread = build.where(build.tensor(new) > 1, spread, (start + end) * 0.5 * last)
        places.append(spread.unsqueezed([2 - axis]))
        inside.append((places[-1] >= 0) & (places[-1] <= last))
    which = within(which, x.size(0), "a box index").known((None,)).unsqueezed([1, 2])
    if node.attrs["method"] == "nearest":
        crops = _pixels(x, which, *((place + 0.5).apply("Floor") for place in places))
    else:
        crops = _between_pixels(x, which, *places)
    return build.where((inside[0] & inside[1]).unsqueezed([-1]), crops, node.attrs["extrapolation_value"])


@lowers("Resampler Addons>Resampler")
def _resampler(build: OpBuilder, node: Node, x: Operand, places: Operand) -> Operand:
    which = build.range(x.known((None,) * 4).size(0)).unsqueezed(range(1, places.rank - 1))
    return _between_pixels(x, which, places.take(1, -1), places.take(0, -1))


def _moved_inside(place: Operand, length: Operand, mode: str) -> Operand:
    where, last = place.build.where, length - 1
    if mode == "REFLECT":
        place = place - (place / (length * 2)).apply("Floor") * (length * 2)
        place = where(place >= length, length * 2 - place - 1, place)
    elif mode == "WRAP":  # TensorFlow counts the turns in steps of `last`, and goes back in steps of `length`
        turns = (place.apply("Abs") / last.apply("Max", 1)).apply("Floor")
        place = where(place < 0, place + length * (turns + 1), where(place > last, place - length * turns, place))
    elif mode not in ("CONSTANT", "NEAREST"):
        raise Untranslatable(f"with the fill mode {mode!r}")
    return place if mode == "CONSTANT" else place.apply("Max", 0).apply("Min", last)


@lowers("ImageProjectiveTransform ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def _warp(build: OpBuilder, node: Node, x: Operand, transforms: Operand, *rest: Operand) -> Operand:
    """`rest` is the size of the result from V2 on, and the fill value from V3 on."""
    dtype, is_nearest = x.dtype, node.attrs["interpolation"] == "NEAREST"
    if dtype.kind != "float" and not is_nearest:
        raise Untranslatable("that interpolates between integers")
    x = x.known((None,) * 4)
    height, width = rest[0].known((2,)).numbers() if rest else x.sizes()[1:3]
    down, across = build.range(height).cast(FLOAT32).unsqueezed([1]), build.range(width).cast(FLOAT32)
    t = [transforms.known((None, 8)).take([number], 1).unsqueezed([2]) for number in range(8)]
    depth = t[6] * across + t[7] * down + 1
    places = []
    for axis, (a, b, c) in ((1, t[3:6]), (2, t[:3])):
        place = (a * across + b * down + c) / depth
        place = _moved_inside(place, _float(build, x.size(axis)), node.attrs.get("fill_mode", "CONSTANT"))
        place = place.apply("Sign") * (place.apply("Abs") + 0.5).apply("Floor") if is_nearest else place
        places.append(build.where(depth.equals(0), -2, place).cast(FLOAT32 if is_nearest else dtype))
    fill = rest[1].cast(dtype) if rest[1:] else 0
    sample, which = _pixels if is_nearest else _between_pixels, build.range(x.size(0)).unsqueezed([1, 2])
    return sample(x, which, places[0], places[1], fill)


@lowers("AdjustContrastv2")
def _contrast(build: OpBuilder, node: Node, x: Operand, factor: Operand) -> Operand:
    mean = x.reduced("ReduceMean", [-3, -2], keep=True)
    return (x - mean) * factor.cast(x.dtype) + mean


@lowers("RGBToHSV")
def _to_hsv(build: OpBuilder, node: Node, x: Operand) -> Operand:
    red, green, blue = (x.take(channel, -1) for channel in range(3))
    value = x.reduced("ReduceMax", [-1])
    spread = value - x.reduced("ReduceMin", [-1])
    others = build.where(green.equals(value), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = build.where(spread > 0, build.where(red.equals(value), (green - blue) / spread, others) / 6, 0)
    return build.stack([build.where(hue < 0, hue + 1, hue), build.where(value > 0, spread / value, 0), value], -1)


@lowers("HSVToRGB")
def _to_rgb(build: OpBuilder, node: Node, x: Operand) -> Operand:
    hue, saturation, value = (x.take([channel], -1) for channel in range(3))
    distance = (hue * 6 - x.like([3, 2, 4])).apply("Abs")
    pure = (distance * x.like([1, -1, -1]) + x.like([-1, 2, 2])).apply("Clip", 0, 1)
    return (1 - saturation + saturation * pure) * value


@lowers("AdjustHue")
def _hue(build: OpBuilder, node: Node, x: Operand, turn: Operand) -> Operand:
    """The darkest channel is taken off first, so that this holds for negative values too."""
    darkest = x.reduced("ReduceMin", [-1], keep=True)
    hsv = _to_hsv(build, node, x - darkest)
    hue = hsv.take([0], -1) + turn.cast(x.dtype)
    return _to_rgb(build, node, build.concat([hue - hue.apply("Floor"), hsv.take([1, 2], -1)], -1)) + darkest


@lowers("AdjustSaturation")
def _saturation(build: OpBuilder, node: Node, x: Operand, factor: Operand) -> Operand:
    hsv = _to_hsv(build, node, x)
    saturation = (hsv.take([1], -1) * factor.cast(x.dtype)).apply("Clip", 0, 1)
    return _to_rgb(build, node, build.concat([hsv.take([0], -1), saturation, hsv.take([2], -1)], -1))

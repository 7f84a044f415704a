"""Colour spaces, and adjusting a picture's colours."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand


@lowers("AdjustContrastv2")
def _contrast(build: OnnxBuilder, node: Node, x: Operand, factor: Operand) -> Operand:
    mean = x.reduced("ReduceMean", [-3, -2], keep=True)
    return (x - mean) * factor.cast(x.dtype) + mean


@lowers("RGBToHSV")
def _to_hsv(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    red, green, blue = (x.take(channel, -1) for channel in range(3))
    value = x.reduced("ReduceMax", [-1])
    spread = value - x.reduced("ReduceMin", [-1])
    others = build.where(green.equals(value), (blue - red) / spread + 2, (red - green) / spread + 4)
    hue = build.where(spread > 0, build.where(red.equals(value), (green - blue) / spread, others) / 6, 0)
    return build.stack([build.where(hue < 0, hue + 1, hue), build.where(value > 0, spread / value, 0), value], -1)


@lowers("HSVToRGB")
def _to_rgb(build: OnnxBuilder, node: Node, x: Operand) -> Operand:
    hue, saturation, value = (x.take([channel], -1) for channel in range(3))
    distance = (hue * 6 - x.like([3, 2, 4])).apply("Abs")
    pure = (distance * x.like([1, -1, -1]) + x.like([-1, 2, 2])).apply("Clip", 0, 1)
    return (1 - saturation + saturation * pure) * value


@lowers("AdjustHue")
def _hue(build: OnnxBuilder, node: Node, x: Operand, turn: Operand) -> Operand:
    """The darkest channel is taken off first, so that this holds for negative values too."""
    darkest = x.reduced("ReduceMin", [-1], keep=True)
    hsv = _to_hsv(build, node, x - darkest)
    hue = hsv.take([0], -1) + turn.cast(x.dtype)
    return _to_rgb(build, node, build.concat([hue - hue.apply("Floor"), hsv.take([1, 2], -1)], -1)) + darkest


@lowers("AdjustSaturation")
def _saturation(build: OnnxBuilder, node: Node, x: Operand, factor: Operand) -> Operand:
    hsv = _to_hsv(build, node, x)
    saturation = (hsv.take([1], -1) * factor.cast(x.dtype)).apply("Clip", 0, 1)
    return _to_rgb(build, node, build.concat([hsv.take([0], -1), saturation, hsv.take([2], -1)], -1))

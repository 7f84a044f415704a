"""How an input takes pictures: their size, their channels, the order of the axes and the range of the values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._ir.graph import Node, Value
from tfckpt._ir.shapes import PartialShape, shape_text
from tfckpt._ir.walks import reach
from tfckpt._lazy import Array, np
from tfckpt._ops import Trait, has, source_of
from tfckpt._pictures.files import read_picture
from tfckpt.errors import UsageError

_CHANNELS = (1, 3, 4)
_DECODERS = ("DecodeJpeg", "DecodePng", "DecodeImage", "DecodeBmp", "DecodeGif", "DecodeAndCropJpeg")
_ARITHMETIC = ("Mul", "RealDiv", "Div", "Sub", "Add", "AddV2", "BiasAdd")
_REARRANGING = ("Cast", "Reshape", "ExpandDims", "Transpose", "ReverseV2", "StridedSlice", "Split", "ConcatV2")
#: A graph that divides its input by this much, or shifts it by this much, expects values up to 255.
_LARGE = 16


class Layout(NamedTuple):
    #: Whether axis 0 counts the pictures, and how many it must be.
    batched: bool
    batch: int | None
    height: int | None = None
    width: int | None = None
    channels: int = 3
    #: Where the channels go, or that there is no axis for them, or that all is one axis.
    order: Literal["last", "first", "none", "flat"] = "last"


def _flat_layout(value: Value, batch: int | None, count: int) -> Layout | None:
    """The size is the one that the graph reshapes to, or else a square."""
    shapes = [user.outputs[0].shape or () for user in value.node.users if user.op == "Reshape"]
    for _, height, width, channels in (shape for shape in shapes if len(shape) == 4):
        if height and width and channels and channels in _CHANNELS and height * width * channels == count:
            return Layout(True, batch, height, width, channels, "flat")
    for channels in (1, 3):
        if (side := math.isqrt(count // channels)) > 1 and side * side * channels == count:
            return Layout(True, batch, side, side, channels, "flat")
    return None


def _layout(value: Value, shape: PartialShape) -> Layout | None:
    if len(shape) == 4:
        last = shape[3] or next(iter(likely_shape(value)[3:]), None)
        if last not in _CHANNELS and shape[1] in _CHANNELS:
            return Layout(True, shape[0], shape[2], shape[3], shape[1] or 3, "first")
        return Layout(True, shape[0], shape[1], shape[2], last or 3) if last in (*_CHANNELS, None) else None
    if len(shape) == 3 and shape[2] in _CHANNELS:
        return Layout(False, 1, shape[0], shape[1], shape[2] or 3)
    if len(shape) == 3:
        return Layout(True, shape[0], shape[1], shape[2], 1, "none")
    return _flat_layout(value, shape[0], shape[1]) if len(shape) == 2 and shape[1] else None


def _constant_operand(node: Node) -> Array | None:
    arrays = (source_of(value, ("Cast",)).constant() for value in node.inputs)
    return next((array for array in arrays if array is not None and 0 < array.size <= max(_CHANNELS)), None)


def _scales_itself(value: Value) -> bool:
    """Whether the graph starts by dividing its input by 255, or by taking a mean colour off it."""

    def following(node: Node) -> Sequence[Node]:
        early = node is value.node or node.op in (*_ARITHMETIC, *_REARRANGING) or node.op.startswith("Resize")
        return node.users if early or has(node, Trait.PASSES) else []

    for node in reach([value.node], following):
        if node.op in _ARITHMETIC and (operand := _constant_operand(node)) is not None:
            size = np.abs(operand.astype(float)).max()
            if 0 < size < 1 / _LARGE if node.op == "Mul" else size > _LARGE:
                return True
    return False


def takes_files(value: Value) -> Literal["bytes", "paths"] | None:
    """What a string input is to hold, if the graph decodes pictures itself."""
    ops = {node.op for node in reach([value.node], lambda node: () if node.op in _DECODERS else node.users)}
    if ops.isdisjoint(_DECODERS) or any(op.startswith("Parse") for op in ops):
        return None
    return "paths" if "ReadFile" in ops else "bytes"


class Fit:
    """Turns picture files into values for one input."""

    def __init__(self, name: str, value: Value, scale: tuple[float, float] | None) -> None:
        self.name, self.value = name, value
        self.kind = value.dtype.kind if value.dtype else "float"
        self.scale, self._why = self._choose_scale(scale)
        if self.kind == "string":
            self.layout = Layout(bool(value.shape), value.shape[0] if value.shape else 1)
            return
        layout = _layout(value, likely_shape(value) if value.shape is None else value.shape)
        if layout is None:
            cause = f"has the shape {shape_text(value.shape)}, which no picture fits; feed it a .npy file"
            raise UsageError(cause, file=value.node.graph.file, tensor=name)
        self.layout = layout

    def _choose_scale(self, given: tuple[float, float] | None) -> tuple[tuple[float, float] | None, str]:
        if self.kind == "string":
            if given is not None:
                raise UsageError("is decoded and scaled by the graph itself; leave out --scale", tensor=self.name)
            return None, ""
        if given is not None:
            return given, ""
        if self.kind != "float":
            return (0, 255), ", because the input takes integers"
        if _scales_itself(self.value):
            return (0, 255), ", because the graph seems to scale them itself. To choose, pass --scale=LOW,HIGH"
        return (0, 1), ". That is a guess: if the model was trained otherwise, pass --scale=-1,1 or --scale=0,255"

    def __str__(self) -> str:
        if self.scale is None:
            return f"{self.name!r} gets each file as it is, with no scaling, because the graph decodes it"
        _, _, height, width, channels, _ = self.layout
        size = f"resized to {width or '?'}x{height or '?'}" if width or height else "at their own size"
        colours = {1: "grey", 3: "RGB", 4: "RGBA"}[channels]
        scale = f"scaled to {self.scale[0]:g}..{self.scale[1]:g}{self._why}"
        return f"{self.name!r} gets {colours} pictures {size}, with their values {scale}"

    @property
    def is_uniform(self) -> bool:
        """Whether all pictures come out at one size, so that they can share a batch."""
        return bool(self.layout.height and self.layout.width)

    def _one(self, path: str) -> Array:
        if self.scale is None:
            with open(path, "rb") as file:
                return np.array(path.encode() if takes_files(self.value) == "paths" else file.read(), object)
        _, _, height, width, channels, order = self.layout
        low, high = self.scale
        pixels = read_picture(path, height, width, channels).astype(np.float32) * ((high - low) / 255) + low
        if self.kind != "float":
            pixels = np.rint(pixels)
        if order == "first":
            return pixels.transpose(2, 0, 1)
        return pixels.reshape(-1) if order == "flat" else pixels[..., 0] if order == "none" else pixels

    def batch(self, paths: list[str]) -> Array:
        arrays = {path: self._one(path) for path in paths}
        return np.stack([arrays[path] for path in paths]) if self.layout.batched else arrays[paths[0]]

"""How an input takes pictures: their size, their channels and the order of the axes."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Literal, NamedTuple

from tfckpt._analysis.likely_shape import likely_shape
from tfckpt._graph.graph import Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.quantization import Steps, passed_on, start_of_way, steps_at
from tfckpt._graph.patterns import SHAPE_OPS
from tfckpt._graph.shapes import PartialShape, shape_text
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array, np
from tfckpt._run.pictures.files import read_picture
from tfckpt.errors import UsageError

_COLOURS = {1: "grey", 3: "RGB", 4: "RGBA"}
_CHANNELS = tuple(_COLOURS)
_DECODERS = ("DecodeJpeg", "DecodePng", "DecodeImage", "DecodeBmp", "DecodeGif", "DecodeAndCropJpeg")
_SAME_SHAPE = Trait.ELEMENTWISE | Trait.PASSES


class PictureAxes(NamedTuple):
    #: Whether axis 0 counts the pictures, and how many it must be.
    batched: bool
    batch: int | None
    height: int | None = None
    width: int | None = None
    channels: int = 3
    #: Where the channels go, or that there is no axis for them, or that all is one axis.
    order: Literal["last", "first", "none", "flat", "flat first"] = "last"


def _flat_layout(value: Value, batch: int | None, count: int) -> PictureAxes | None:
    """The size is the one that the graph reshapes to, or else a square."""
    early = reach([value.node], lambda node: [user for user in node.users if has(user, _SAME_SHAPE)])
    reshapes = sorted({user for node in early for user in node.users if user.op == "Reshape"}, key=lambda n: n.name)
    for shaped in (node.outputs[0] for node in reshapes):
        shape = shaped.shape or ()
        found = _layout(shaped, shape) if len(shape) in (3, 4) else None
        if found and (found.height or 0) * (found.width or 0) * found.channels == count:
            return found._replace(batched=True, batch=batch, order="flat first" if found.order == "first" else "flat")
    for channels in (1, 3):
        if (side := math.isqrt(count // channels)) > 1 and side * side * channels == count:
            return PictureAxes(True, batch, side, side, channels, "flat")
    return None


def _layout(value: Value, shape: PartialShape) -> PictureAxes | None:
    if len(shape) == 4:
        last = shape[3] or next(iter(likely_shape(value)[3:]), None)
        if last not in _CHANNELS and shape[1] in _CHANNELS:
            return PictureAxes(True, shape[0], shape[2], shape[3], shape[1] or 3, "first")
        return PictureAxes(True, shape[0], shape[1], shape[2], last or 3) if last in (*_CHANNELS, None) else None
    if len(shape) == 3 and shape[2] in _CHANNELS:
        return PictureAxes(False, 1, shape[0], shape[1], shape[2] or 3)
    if len(shape) == 3:
        return PictureAxes(True, shape[0], shape[1], shape[2], 1, "none")
    return _flat_layout(value, shape[0], shape[1]) if len(shape) == 2 and shape[1] else None


def takes_files(value: Value) -> Literal["bytes", "paths"] | None:
    """What a string input is to hold, if the graph decodes pictures itself."""
    ops = {node.op for node in reach([value.node], lambda node: () if node.op in _DECODERS else node.users)}
    if ops.isdisjoint(_DECODERS) or any(op.startswith("Parse") for op in ops):
        return None
    return "paths" if "ReadFile" in ops else "bytes"


def _steps_of(value: Value) -> Steps | None:
    """Those that an input's integers stand for, or that its floats are rounded to before anything else."""
    if value.kind == "float":
        same = passed_on(value.node)
        found = {steps_at(user) for node in same for user in node.users if user.op not in ("Identity", *SHAPE_OPS)}
        return found.pop() if len(found) == 1 else None
    near = reach([value.node], lambda node: [user for user in node.users if user.op in ("Cast", "Sub", "Mul")])
    return next((steps for node in near if (steps := steps_at(node)) and start_of_way(node) is value), None)


class Fit:
    """Turns pictures into values for one input."""

    def __init__(self, name: str, value: Value, crops: bool = False) -> None:
        self.name, self.value, self.crops = name, value, crops
        #: The real values that a quantized input can have.
        self.steps = _steps_of(value)
        self.kind = value.dtype.kind if value.dtype else "float"
        if self.kind == "string":
            self.layout = PictureAxes(bool(value.shape), value.shape[0] if value.shape else 1)
            return
        layout = _layout(value, likely_shape(value) if value.shape is None else value.shape)
        if layout is None:
            cause = f"has the shape {shape_text(value.shape)}, which no picture fits; feed it a .npy file"
            raise UsageError(cause, file=value.node.graph.file, tensor=name)
        self.layout = layout

    def __str__(self) -> str:
        _, _, height, width, channels, _ = self.layout
        resized = "cropped and resized" if self.crops else "resized"
        size = f"{resized} to {width or '?'}x{height or '?'}" if width or height else "at their own size"
        return f"{_COLOURS[channels]} pictures {size}"

    @property
    def is_uniform(self) -> bool:
        """Whether all pictures come out at one size, so that they can share a batch."""
        return bool(self.layout.height and self.layout.width)

    def pixels(self, path: str) -> Array:
        return read_picture(path, self.layout.height, self.layout.width, self.layout.channels, self.crops)

    def arranged(self, pictures: Array) -> Array:
        """The value to feed, for real values of the shape [pictures, height, width, channels]."""
        order = self.layout.order
        if self.kind != "float" and self.steps:
            pictures = np.clip(pictures, *self.steps.range) / self.steps.scale + self.steps.zero_point
        if self.kind != "float":
            pictures = np.rint(pictures)
        if order in ("first", "flat first"):
            pictures = pictures.transpose(0, 3, 1, 2)
        if order in ("flat", "flat first"):
            pictures = pictures.reshape(len(pictures), -1)
        elif order == "none":
            pictures = pictures[..., 0]
        return pictures if self.layout.batched else pictures[0]

    def as_files(self, paths: list[str]) -> Array:
        """The value to feed, for a graph that decodes."""
        if takes_files(self.value) == "paths":
            strings = np.array([os.fsencode(path) for path in paths], object)
        else:
            strings = np.array([Path(path).read_bytes() for path in paths], object)
        return strings if self.layout.batched else strings.reshape(())

"""What convolutions and pools share: a window's size, steps and padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._graph.graph import Node
from tfckpt._lazy import np
from tfckpt._translate.onnx.tensor import Operand, Size


class Window(NamedTuple):
    """Each has one number for every axis after the batch and the channels."""

    sizes: list[int]
    strides: list[int]
    dilations: list[int]

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.sizes, self.dilations, strict=True)]

    def without(self, axis: int) -> Window:
        return Window(*([*numbers[:axis], *numbers[axis + 1 :]] for numbers in self))


def spatial(node: Node, numbers: Sequence[int]) -> list[int]:
    """Of a number for each axis of the node's input, those that are not for the batch or the channels."""
    return list(numbers[2:] if node.attrs.get("data_format", "NHWC")[1] == "C" else numbers[1:-1])


def paddings(node: Node, sizes: Sequence[Size], window: Window) -> list[tuple[Size, Size]]:
    """What TensorFlow adds before and after each axis of an input with these sizes."""
    if node.attrs["padding"] == "EXPLICIT":
        amounts = node.attrs["explicit_paddings"]
        return list(zip(spatial(node, amounts[::2]), spatial(node, amounts[1::2]), strict=True))
    if node.attrs["padding"] == "VALID":
        return [(0, 0)] * len(sizes)
    totals = (_same_padding(*each) for each in zip(sizes, window.spans, window.strides, strict=True))
    return [(total // 2, total - total // 2) for total in totals]


def _same_padding(size: Size, span: int, stride: int) -> Size:
    if stride == 1 or span == 1:
        return span - 1
    total = span - 1 - (size + stride - 1) % stride
    return max(total, 0) if isinstance(total, int) else total.apply("Max", 0)


def padding_attributes(
    x: Operand, node: Node, window: Window, widths: Sequence[tuple[Size, Size]]
) -> dict[str, object] | None:
    """How to tell ONNX's op of the padding. None where it has no way to, and the input must be padded first."""
    flat = [pair[side] for side in (0, 1) for pair in widths]
    if all(isinstance(width, int) for width in flat):
        return {"pads": flat} if any(flat) else {}
    # ONNX Runtime refuses automatic padding with dilation, and gets it wrong where the window skips elements.
    steps = zip(window.sizes, window.strides, window.dilations, strict=True)
    return {"auto_pad": "SAME_UPPER"} if all(size >= stride and gap == 1 for size, stride, gap in steps) else None


def lowest(x: Operand) -> float:
    """Padding that is never the maximum."""
    return -math.inf if x.dtype.kind == "float" else int(np.iinfo(x.dtype.numpy).min)


def added_axis(x: Operand, window: Window) -> int | None:
    """TensorFlow does a 1-D op as a 2-D one, on an axis of size 1 that is added for it. This finds that axis."""
    if len(window.sizes) != 2 or not x.made_by("Unsqueeze") or x.shape is None:
        return None
    added = Operand(x.build, x.value.node.inputs[1]).listed()
    return next((axis for axis in (0, 1) if added == [x.place(2 + axis)] and window.sizes[axis] == 1), None)

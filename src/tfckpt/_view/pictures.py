"""A small picture of a tensor, picked from its values as they stream past.

Values are sampled, not averaged: the average of a block of trained weights is close to zero everywhere.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from tfckpt._lazy import Array, np
from tfckpt._model.stats import real
from tfckpt._storage.tensors.regions import Shape

_LARGEST_FILTER = 16
_MOST_FILTERS = 64
_LONGEST_SIDE = 128
_NOT_FINITE = -128
#: This share of the values are the bulk, and a value so many times as far out as any of them is an outlier.
_BULK, _FAR_OUT = 0.95, 4


class PictureSide(NamedTuple):
    """One dimension of a picture: `taken` places, spread evenly over `length`, which lie `stride` values apart."""

    taken: int
    length: int
    stride: int

    def offsets(self) -> Array:
        return np.arange(self.taken, dtype=np.int64) * (self.length - 1) // max(self.taken - 1, 1) * self.stride


class PicturePlan(NamedTuple):
    kind: str
    sides: list[PictureSide]
    caption: str


def _counted(shown: int, count: int, noun: str) -> str:
    return f"{shown:,} of " * (shown < count) + f"{count:,} {noun}{'s' * (count != 1)}"


def _filters(shape: Shape, cells: int, axes: str) -> PicturePlan:
    """The sides are the filter, the row, the column and the colour. A kernel is HWIO unless `axes` says otherwise."""
    height, width, third, fourth = shape
    position_stride = third * fourth
    if axes == "HWOI":
        filters, stride, channels, channel_stride = third, fourth, fourth, 1
    elif axes == "OHWI":
        filters, height, width, channels = shape
        stride, position_stride, channel_stride = height * width * channels, channels, 1
    else:
        filters, stride, channels, channel_stride = fourth, 1, third, fourth
    kind, words = "colour" if channels == 3 else "filters", "{filters}"
    if axes == "HWIM":
        kind, filters, channels = "depthwise", third * fourth, 1
    elif not axes and filters == 1 and channels > 1:  # it may be depthwise, or one filter
        kind, filters, channels, words = "depthwise", channels, 1, "{slices} along axis 2"
    elif filters == 1 and channels not in (1, 3):
        kind, filters, stride, channels, words = "channels", channels, channel_stride, 1, "1 filter, {channels}"
    elif channels > 1:
        words += ", 3 channels as RGB" if channels == 3 else f", channel 0 of {channels:,}"
    colours = 3 if kind == "colour" else 1
    shown = max(1, min(filters, _MOST_FILTERS, cells // (height * width * colours)))
    window = [PictureSide(height, height, width * position_stride), PictureSide(width, width, position_stride)]
    counts = {f"{noun}s": _counted(shown, filters, noun) for noun in ("filter", "slice", "channel")}
    sides = [PictureSide(shown, shown, stride), *window, PictureSide(colours, colours, channel_stride)]
    return PicturePlan(kind, sides, words.format(**counts))


def _plan(shape: Shape, cells: int, axes: str) -> PicturePlan:
    if axes == "?HWI" and shape[0] == 1:  # TFLite's depthwise kernel
        shape, axes = (*shape[1:], 1), "HWIM"
    window = shape[1:3] if axes == "OHWI" else shape[:2]
    is_window = len(shape) == 4 and min(window) > 1 and max(window) <= _LARGEST_FILTER
    if is_window and (axes[:2] in ("", "HW") or axes == "OHWI"):
        return _filters(shape, cells, axes)
    size = math.prod(shape)
    if size in shape:
        sides = [PictureSide(min(size, cells, _LONGEST_SIDE), size, 1)]
    else:
        columns = next(length for length in reversed(shape) if length > 1)
        rows = size // columns
        across = max(1, min(columns, _LONGEST_SIDE, cells // min(rows, math.isqrt(cells // 2))))
        down = max(1, min(rows, _LONGEST_SIDE, cells // across))
        sides = [PictureSide(down, rows, columns), PictureSide(across, columns, 1)]
    taken = math.prod(side.taken for side in sides)
    return PicturePlan("vector" if len(sides) == 1 else "matrix", sides, _counted(taken, size, "value"))


class Scale(NamedTuple):
    """The colours run from `centre - reach` to `centre + reach`."""

    centre: float
    reach: float
    #: Whether some values lie further out.
    clipped: bool


def colour_scale(values: Array) -> Scale:
    """A scale on which the bulk of these finite values can be told apart."""
    if not values.size:
        return Scale(0.0, 0.0, False)
    ordered, edge = np.sort(values), math.ceil((values.size - 1) * (1 - _BULK)) * (values.size > 4)
    low, middle, high = (float(ordered[place]) for place in (edge, values.size // 2, -1 - edge))
    # A batch norm's scales all lie near 1. Measured from 0 they would have one colour.
    centre = middle if high - low < abs(middle) else 0.0
    distances = np.sort(np.abs(ordered[ordered != centre] - centre))
    if not distances.size:
        return Scale(0.0, abs(middle), False)
    bulk, furthest = float(distances[int((distances.size - 1) * _BULK)]), float(distances[-1])
    if distances.size > 3 and furthest > _FAR_OUT * bulk:
        return Scale(centre, 1.5 * bulk, True)
    return Scale(centre, furthest, False) if math.isfinite(furthest) else Scale(0.0, float(np.abs(values).max()), False)


def _text(array: Array) -> str:
    return base64.b64encode(array.tobytes()).decode()


class Picture:
    def __init__(self, shape: Shape, dtype_kind: str, cells: int, axes: str = "") -> None:
        self.dtype_kind, self.plan = dtype_kind, _plan(shape, cells, axes)
        self.positions: Array = sum(np.ix_(*(side.offsets() for side in self.plan.sides)))  # type: ignore[assignment]
        self.values = np.zeros(self.positions.shape)

    def watch(self, chunks: Iterable[Array]) -> Iterator[Array]:
        start = 0
        for chunk in chunks:
            inside = (self.positions >= start) & (self.positions < start + len(chunk))
            picked = real(chunk[self.positions[inside] - start], self.dtype_kind)
            if not start:
                self.values = np.zeros(self.positions.shape, picked.dtype)
            self.values[inside] = picked
            start += len(chunk)
            yield chunk

    def row(self) -> list[Any]:
        """As pictures.js unpacks it: the colours, and then the samples' exact values and where they are from."""
        values, finite = self.values.astype(np.float64), np.isfinite(self.values)
        with np.errstate(all="ignore"):
            centre, reach, clipped = colour_scale(values[finite])
            shares = np.clip((values - centre) / (reach or 1), -1, 1)
            # A signed byte per sample, in which 127 stands for `reach` above the centre.
            levels = np.where(finite, np.rint(shares * 127), _NOT_FINITE).astype(np.int8)
        colours = [self.plan.kind, levels.shape, reach, _text(levels), centre, clipped]
        exact = self.values.astype(self.values.dtype.newbyteorder("<"))
        return [*colours, exact.dtype.name, _text(exact), [side[1:] for side in self.plan.sides], self.plan.caption]

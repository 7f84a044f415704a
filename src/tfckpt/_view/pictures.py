"""A small picture of a tensor, picked from its values as they stream past.

Values are sampled, not averaged: the average of a block of trained weights is close to zero everywhere.
"""

from __future__ import annotations

import base64
import math
from collections.abc import Iterable, Iterator
from typing import Any

from tfckpt._lazy import Array, np
from tfckpt._stats import real
from tfckpt._tensors.regions import Shape

_LARGEST_FILTER = 16
_MOST_FILTERS = 64
_LONGEST_SIDE = 128
_NOT_FINITE = -128


def _spread(size: int, count: int) -> Array:
    count = max(1, min(size, count))
    return np.arange(count, dtype=np.int64) * (size - 1) // max(count - 1, 1)


def _filters(shape: Shape, cells: int) -> tuple[str, Array]:
    """Positions by filter, row, column and channel, in a kernel of [height, width, in, out]."""
    height, width, inputs, outputs = shape
    area = np.arange(height * width).reshape(1, height, width, 1) * (inputs * outputs)
    depthwise = outputs == 1 and inputs > 1
    colours = 3 if inputs == 3 and not depthwise else 1
    count = max(1, min(inputs if depthwise else outputs, _MOST_FILTERS, cells // (height * width * colours)))
    kind = "depthwise" if depthwise else "colour" if colours == 3 else "filters"
    return kind, area + np.arange(count).reshape(-1, 1, 1, 1) + np.arange(colours) * outputs


def _positions(shape: Shape, cells: int) -> tuple[str, Array]:
    if len(shape) == 4 and min(shape[:2]) > 1 and max(shape[:2]) <= _LARGEST_FILTER:
        return _filters(shape, cells)
    size = math.prod(shape)
    if size in shape:
        return "vector", _spread(size, min(cells, _LONGEST_SIDE))
    columns = next(length for length in reversed(shape) if length > 1)
    rows = size // columns
    across = _spread(columns, min(_LONGEST_SIDE, cells // min(rows, math.isqrt(cells // 2))))
    down = _spread(rows, min(_LONGEST_SIDE // 2, cells // len(across)))
    return "matrix", down[:, None] * columns + across


class Picture:
    def __init__(self, shape: Shape, dtype_kind: str, cells: int) -> None:
        self.dtype_kind = dtype_kind
        self.kind, self.positions = _positions(shape, cells)
        self.values = np.zeros(self.positions.shape)

    def watch(self, chunks: Iterable[Array]) -> Iterator[Array]:
        start = 0
        for chunk in chunks:
            inside = (self.positions >= start) & (self.positions < start + len(chunk))
            self.values[inside] = real(chunk[self.positions[inside] - start], self.dtype_kind)
            start += len(chunk)
            yield chunk

    def encoded(self) -> list[Any]:
        """The kind, the dimensions, the value that 127 stands for, and the samples as signed bytes."""
        finite = np.isfinite(self.values)
        values = np.where(finite, self.values, 0)
        peak = float(np.abs(values).max())
        levels = np.where(finite, np.rint(values / (peak or 1) * 127), _NOT_FINITE).astype(np.int8)
        return [self.kind, levels.shape, peak, base64.b64encode(levels.tobytes()).decode()]

"""Tensors that a file holds in fewer bits than their values have. They read as float32."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Converted, Data, Derived
from tfckpt._storage.tensors.dtypes import FLOAT32
from tfckpt._storage.tensors.regions import Region, whole


class Quantization(NamedTuple):
    """A real value is `(stored - zero_point) * scale`."""

    #: One of each for the whole tensor, or one for each position along `axis`.
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


class Dequantized(Derived):
    """TFLite's integers."""

    def __init__(self, source: Data, quantization: Quantization) -> None:
        super().__init__(source, dtype=FLOAT32)
        self.quantization = quantization

    def _real(self, stored: Array, region: Region) -> Array:
        scales, zero_points, axis = self.quantization
        part = slice(None) if axis is None else slice(*region[axis])
        shape = () if axis is None else (-1, *[1] * (len(region) - axis - 1))
        wide: Array = stored.astype(np.float32 if stored.itemsize < 4 else np.float64)
        wide -= np.array(zero_points[part], wide.dtype).reshape(shape)
        wide *= np.array(scales[part], wide.dtype).reshape(shape)
        return wide.astype(np.float32, copy=False)

    def read(self, region: Region) -> Array:
        return self._real(self.source.read(region), region)

    def load(self) -> Array:
        return self._real(self.source.load(), whole(self.shape))

    @property
    def stored_as(self) -> str:
        per_channel = "" if self.quantization.axis is None else " per channel"
        return f"{self.source.stored_as or self.source.dtype.name}{per_channel}"

    @property
    def stored_bytes(self) -> int:
        return self.source.stored_bytes


class Widened(Converted):
    """Float16."""

    def __init__(self, source: Data) -> None:
        super().__init__(source, FLOAT32)

    @property
    def stored_as(self) -> str:
        return self.source.stored_as or self.source.dtype.name

    @property
    def stored_bytes(self) -> int:
        return self.source.stored_bytes


class Rescaled(Widened):
    """TensorFlow.js's integers. A real value is `stored * scale + minimum`."""

    def __init__(self, source: Data, scale: float, minimum: float) -> None:
        super().__init__(source)
        self.scale, self.minimum = scale, minimum

    def convert(self, values: Array) -> Array:
        return np.asarray(values * self.scale + self.minimum, np.float32)  # in float64, as JavaScript computes

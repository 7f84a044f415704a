"""Tensors with their axes in another order."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tfckpt._lazy import Array, np
from tfckpt._storage.io import progress
from tfckpt._storage.io.files import LocalFile
from tfckpt._storage.io.scratch import temporary_folder
from tfckpt._storage.tensors.data import Converted, Data, Derived, Forwarded, Reshaped, as_bytes
from tfckpt._storage.tensors.partitioned import Part, Partitioned
from tfckpt._storage.tensors.regions import Region, shape_of, tiles
from tfckpt._storage.tensors.stored import Packed, Shard

T = TypeVar("T")

_BAND_BYTES = 16 << 20


def _bands(data: Data, elements: int) -> Iterator[tuple[Region, Array]]:
    """The tiles of the data, cut from one checksummed pass over it."""
    chunks = data.chunks()
    pending = np.empty(0, data.dtype.numpy)
    for region in tiles(data.shape, elements):
        band = np.empty(shape_of(region), data.dtype.numpy)
        unfilled = band.reshape(-1)
        while len(unfilled):
            pending = pending if len(pending) else next(chunks)
            count = min(len(pending), len(unfilled))
            unfilled[:count] = pending[:count]
            unfilled, pending = unfilled[count:], pending[count:]
        yield region, band
    for _ in chunks:  # damage may be raised only at the end
        pass


class Transposed(Derived):
    """Axis i is the source's axis `order[i]`."""

    def __init__(self, source: Data, order: Iterable[int]) -> None:
        self.order = tuple(order)
        super().__init__(source, self._reordered(source.shape))

    def _reordered(self, items: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(items[axis] for axis in self.order)

    def _turned(self, values: Array) -> Array:
        return values.transpose(self.order).copy()

    def read(self, region: Region) -> Array:
        return self._turned(self.source.read(tuple(region[self.order.index(axis)] for axis in range(len(region)))))

    def check(self, region: Region | None = None) -> None:
        self.source.check()

    def load(self) -> Array:
        return self._turned(self.source.load())

    def chunks(self) -> Iterator[Array]:
        """Every row of the result touches the whole source, so a large one is turned by way of a temporary file."""
        if self.nbytes <= _BAND_BYTES:
            yield self.load().reshape(-1)
            return
        elements = _BAND_BYTES // self.dtype.itemsize
        with temporary_folder() as folder:
            turned = self._spilled(os.path.join(folder, "bands"), elements)
            for region in tiles(self.shape, elements):
                with progress.uncounted():
                    band = turned.read(region)
                yield band.reshape(-1)

    def _spilled(self, path: str, elements: int) -> Data:
        """Each band of the source, turned by itself, is one box of the result."""
        shard, parts = Shard(LocalFile(path), expected=self.nbytes), []
        with open(path, "wb") as out:
            for region, band in _bands(self.source, elements):
                box = self._reordered(region)
                stored = Packed(path, self.dtype, shape_of(box), shard, out.tell(), band.nbytes, None)
                parts.append(Part(tuple((start, stop - start) for start, stop in box), stored))
                out.write(as_bytes(self._turned(band)))
        return Partitioned(path, self.dtype, self.shape, parts)


class Grouped(Forwarded):
    """A depthwise kernel [..., channels, multiplier] as a grouped one, [..., 1, channels * multiplier]."""

    def __init__(self, source: Data) -> None:
        *window, channels, self.multiplier = source.shape
        super().__init__(source, (*window, 1, channels * self.multiplier))

    def read(self, region: Region) -> Array:
        *window, _, (start, stop) = region
        if 0 in shape_of(region):
            return np.empty(shape_of(region), self.dtype.numpy)
        first, skip = divmod(start, self.multiplier)
        values = self.source.read((*window, (first, -(-stop // self.multiplier)), (0, self.multiplier)))
        return values.reshape(*values.shape[:-2], 1, -1)[..., skip : skip + stop - start].copy()


def views_behind(data: Data) -> list[Data]:
    """From the values as they are held to these, one step for each transposition, reshape and conversion.

    A quantized tensor is held as its real values, so the steps start there.
    """
    steps = [data]
    while isinstance(steps[0], (Transposed, Reshaped, Converted)) and not steps[0].stored_as:
        steps.insert(0, steps[0].source)
    return steps

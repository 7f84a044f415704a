"""The values of a TFLite file's constants, which may be quantized, sparse, or packed several to a byte."""

from __future__ import annotations

import math
from itertools import pairwise

from tfckpt._lazy import Array, np
from tfckpt._readers.tflite.schema import ByteRange, Indices, LiteTensor, Sparsity
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.data import Data, Derived, WithoutValues, region_of_whole, strings
from tfckpt._storage.tensors.dtypes import BY_NAME, FLOAT32, STRING, DType
from tfckpt._storage.tensors.quantized import Dequantized, Widened
from tfckpt._storage.tensors.regions import Region, Shape
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, UnsupportedError

INT8, UINT8 = BY_NAME["int8"], BY_NAME["uint8"]
_BITS = {"int4": 4, "uint4": 4, "int2": 2}


def real_type(tensor: LiteTensor) -> DType:
    """The type of the values that a tensor stands for."""
    if tensor.quantization or tensor.dtype.name in ("float16", "bfloat16"):
        return FLOAT32
    return INT8 if tensor.dtype.name in _BITS else tensor.dtype


def _damage(source: Packed, cause: str) -> CorruptError:
    return CorruptError(f"{cause}; the file is damaged, so copy it again", file=source.shard.file, tensor=source.name)


class _Decoded(Derived):
    """It can only be decoded whole."""

    def read(self, region: Region) -> Array:
        return region_of_whole(self, region)

    def check(self, region: Region | None = None) -> None:
        self.load()

    @property
    def stored_bytes(self) -> int:
        return self.source.stored_bytes


class _Unpacked(_Decoded):
    """Integers of a few bits, the first in the lowest bits of a byte."""

    def __init__(self, source: Packed, shape: Shape, packed: DType) -> None:
        super().__init__(source, shape, INT8)
        self.packed = packed

    def load(self) -> Array:
        bits = _BITS[self.packed.name]
        highest = self.source.load()[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        values = (highest if self.packed.name.startswith("u") else highest.view(np.int8)) >> (8 - bits)
        return values.astype(np.int8).reshape(-1)[: self.size].reshape(self.shape)

    @property
    def stored_as(self) -> str:
        return self.packed.name


class _Strings(_Decoded):
    """Their count, where each starts, where the last ends, and then their bytes."""

    source: Packed

    def load(self) -> Array:
        content = self.source.load().tobytes()
        count, *bounds = np.frombuffer(content, "<i4", self.size + 2).tolist()
        if count != self.size or bounds != sorted(bounds) or not 0 <= bounds[0] <= bounds[-1] <= len(content):
            raise _damage(self.source, "has strings that do not lie within it")
        return strings([content[start:stop] for start, stop in pairwise(bounds)], self.shape)

    @property
    def nbytes(self) -> int:
        return self.source.nbytes


class _Sparse(_Decoded):
    """The values that are not zero, and a tree of their positions with one level for each axis."""

    def __init__(self, source: Data, stored: Packed, shape: Shape, sparsity: Sparsity) -> None:
        super().__init__(source, shape)
        self.stored, self.sparsity = stored, sparsity
        order, blocked, levels = sparsity
        rank = len(shape)
        is_whole = sorted(order) == list(range(rank + len(blocked))) and len(order) == len(levels) > 0
        if not is_whole or len(set(blocked) & set(range(rank))) != len(blocked):
            raise _damage(stored, "is sparse along axes that it lacks")
        block = {axis: levels[order.index(rank + number)].size for number, axis in enumerate(blocked)}
        if any(size <= 0 or shape[axis] % size for axis, size in block.items()):
            raise _damage(stored, "is sparse in blocks that do not fit it")
        #: With each blocked axis as two: the number of blocks in its own place, and the block's size at the end.
        self.split = (*(size // block.get(axis, 1) for axis, size in enumerate(shape)), *block.values())

    def _numbers(self, indices: Indices) -> Array:
        return _packed(self.stored.name, self.stored.shard, indices.span, indices.dtype).load().astype(np.int64)

    def _positions(self) -> Array:
        """Of the values, in an array whose axes are the levels."""
        positions = np.zeros(1, np.int64)
        for axis, level in zip(self.sparsity.order, self.sparsity.levels, strict=True):
            size = self.split[axis]
            if level.segments is None or level.indices is None:
                positions = (positions[:, None] * size + np.arange(size)).reshape(-1)
                continue
            counts, indices = np.diff(self._numbers(level.segments)), self._numbers(level.indices)
            fits = len(counts) == len(positions) and counts.min(initial=0) >= 0 and counts.sum() == len(indices)
            if not fits or counts.max(initial=0) > size or not ((indices >= 0) & (indices < size)).all():
                raise _damage(self.stored, "is sparse, with positions that lie outside it")
            positions = np.repeat(positions, counts) * size + indices
        return positions

    def load(self) -> Array:
        order, blocked, _ = self.sparsity
        positions, values, rank = self._positions(), self.source.load(), len(self.shape)
        if len(values) < len(positions):
            raise _damage(self.stored, f"is sparse, and has {len(values):,} values for {len(positions):,} positions")
        dense = np.zeros([self.split[axis] for axis in order], values.dtype)
        dense.reshape(-1)[positions] = values[: len(positions)]
        within = {axis: [rank + number] for number, axis in enumerate(blocked)}
        joined = [order.index(part) for axis in range(rank) for part in (axis, *within.get(axis, ()))]
        return np.ascontiguousarray(dense.transpose(joined)).reshape(self.shape)

    @property
    def stored_as(self) -> str:
        return f"sparse {self.source.stored_as or self.dtype.name}"

    @property
    def stored_bytes(self) -> int:
        lists = (each for level in self.sparsity.levels for each in (level.segments, level.indices) if each)
        return self.stored.nbytes + sum(each.span.size for each in lists)


class _Unreadable(WithoutValues):
    def __init__(self, name: str, tensor: LiteTensor, shard: Shard) -> None:
        super().__init__(FLOAT32 if tensor.dtype.kind == "int" else real_type(tensor), tensor.shape)
        self.name, self.cause, self.file = name, tensor.unreadable, shard.file

    def read(self, region: Region) -> Array:
        cause = f"{self.cause}; open the model that it was converted from"
        raise UnsupportedError(cause, file=self.file, tensor=self.name)


def _packed(name: str, shard: Shard, span: ByteRange, dtype: DType, shape: Shape | None = None) -> Packed:
    """Without a shape, all the elements that fit."""
    shape = (span.size // dtype.itemsize,) if shape is None else shape
    return Packed(name, dtype, shape, shard, span.offset, math.prod(shape) * dtype.itemsize, None)


def _as_stored(name: str, tensor: LiteTensor, span: ByteRange, shard: Shard) -> Data:
    dtype, shape, count = tensor.dtype, tensor.shape, math.prod(tensor.shape)
    raw, bits = _packed(name, shard, span, UINT8), _BITS.get(dtype.name, 8 * dtype.itemsize)
    if tensor.sparsity and bits:
        if count * dtype.itemsize > max(limits.SPARSE_RATIO * span.size, limits.SMALL_SPARSE_BYTES):
            raise _damage(raw, f"claims {count:,} values in {span.size:,} bytes")
        values = _Unpacked(raw, (span.size * 8 // bits,), dtype) if bits < 8 else _packed(name, shard, span, dtype)
        return _Sparse(values, raw, shape, tensor.sparsity)
    needed = 4 * (count + 2) if dtype == STRING else -(-count * bits // 8)
    if needed > span.size or (bits and needed < span.size - 16):  # a writer may pad a buffer
        raise _damage(raw, f"is {dtype.name} {list(shape)}, which takes {needed:,} bytes, but has {span.size:,}")
    if dtype == STRING:
        return _Strings(raw, shape, STRING)
    if dtype.kind == "opaque":
        return WithoutValues(dtype, shape)
    return _Unpacked(raw, shape, dtype) if bits < 8 else _packed(name, shard, span, dtype, shape)


def values_of(name: str, tensor: LiteTensor, shard: Shard) -> Data:
    """The real values of a constant."""
    if tensor.unreadable or tensor.span is None:
        return _Unreadable(name, tensor, shard)
    stored = _as_stored(name, tensor, tensor.span, shard)
    if tensor.quantization:
        return Dequantized(stored, tensor.quantization)
    return stored if stored.dtype == real_type(tensor) else Widened(stored)

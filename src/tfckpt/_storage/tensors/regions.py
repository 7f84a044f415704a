"""Shapes and regions. A region is a box: one (start, stop) pair per axis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from types import EllipsisType
from typing import TypeAlias

from tfckpt._storage.io import limits
from tfckpt.errors import CorruptError, UnsupportedError

Shape: TypeAlias = tuple[int, ...]
Region: TypeAlias = tuple[tuple[int, int], ...]


def checked_shape(dims: Iterable[int], file: object, tensor: str) -> Shape:
    """A shape that a file claims, once it is known to be possible."""
    shape = tuple(dims)
    if len(shape) > limits.RANK:
        raise UnsupportedError(f"has {len(shape)} axes; the limit is {limits.RANK}", file=file, tensor=tensor)
    possible = all(type(dim) is int and dim >= 0 for dim in shape)
    if not possible or math.prod(dim or 1 for dim in shape) * 16 > limits.TENSOR_BYTES:
        raise CorruptError(f"has the impossible shape {list(shape)}", file=file, tensor=tensor)
    return shape


def whole(shape: Shape) -> Region:
    return tuple((0, size) for size in shape)


def shape_of(region: Region) -> Shape:
    return tuple(stop - start for start, stop in region)


def slices(region: Region) -> tuple[slice | EllipsisType, ...]:
    """An index for the region. The ellipsis keeps a rank-0 result an array."""
    return (*(slice(start, stop) for start, stop in region), ...)


def lies_within(region: Region, shape: Shape) -> bool:
    return all(0 <= start <= stop <= size for (start, stop), size in zip(region, shape, strict=True))


def overlap(a: Region, b: Region) -> Region | None:
    common = tuple((max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(a, b, strict=True))
    return common if all(start < stop for start, stop in common) else None


def relative(region: Region, origin: Region) -> Region:
    return tuple((start - base, stop - base) for (start, stop), (base, _) in zip(region, origin, strict=True))


def absolute(region: Region, origin: Region) -> Region:
    return tuple((start + base, stop + base) for (start, stop), (base, _) in zip(region, origin, strict=True))


def tiles(shape: Shape, elements: int) -> Iterator[Region]:
    """Regions of at most that many elements which, flattened and joined, are the array in C order."""
    if 0 in shape:
        return
    axis = next(i for i in range(len(shape) + 1) if math.prod(shape[i:]) <= elements) - 1
    if axis < 0:
        yield whole(shape)
        return
    step, inner = elements // math.prod(shape[axis + 1 :]), whole(shape[axis + 1 :])
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, shape[axis], step):
            yield (*((i, i + 1) for i in outer), (start, min(start + step, shape[axis])), *inner)

"""What the page knows of each tensor."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfckpt._checkpoint import Contents
from tfckpt._frontends.object_graph import VALUE_SUFFIX
from tfckpt._stats import Stats, measure
from tfckpt._tensors.batches import each
from tfckpt._tensors.data import Data
from tfckpt._view.pictures import Picture
from tfckpt.errors import Error

#: The values that all pictures, and all histograms, may hold between them. This bounds the page's size.
_ALL_CELLS, _ALL_BINS = 1_200_000, 500_000
_CELLS, _BINS = (4096, 1024, 256, 64, 0), (48, 24, 12, 6)
_EXACT_IN_JAVASCRIPT = 1 << 53


class Look(NamedTuple):
    stats: Stats | None
    picture: list[Any] | None = None
    damage: str | None = None


def short_name(key: str) -> str:
    return key.removesuffix(VALUE_SUFFIX)


def look(data: Data, bins: int, cells: int = 0) -> Look:
    """Read one tensor. Damage is a finding like any other, so that the rest can still be seen."""
    try:
        if not cells or data.size < 2 or data.dtype.kind in ("string", "opaque"):
            return Look(measure(data, min(bins, max(data.size, 1))))
        data.check_size()
        picture = Picture(data.shape, data.dtype.kind, cells)
        return Look(measure(data, min(bins, data.size), picture.watch), picture.encoded())
    except Error as error:
        return Look(None, damage=str(error))


def warn_of_damage(looks: Iterable[Look]) -> None:
    if damaged := [seen.damage for seen in looks if seen.damage]:
        warnings.warn(f"{damaged[0]} (unreadable tensors: {len(damaged):,})", stacklevel=2)


def _affordable(choices: Sequence[int], sizes: list[int], budget: int) -> int:
    return next((n for n in choices if sum(min(size, n) for size in sizes) <= budget), choices[-1])


def _number(value: float | None) -> float | str | None:
    if isinstance(value, int):
        return value if abs(value) < _EXACT_IN_JAVASCRIPT else str(value)
    if value is None or abs(value) > 1e308:  # rounding up could overflow
        return value
    return float(f"{value:.7g}")


def tensor_rows(contents: Contents) -> list[list[Any]]:
    """One row for each key, in the order that model.js unpacks."""
    datas = list(contents.data.values())
    sizes = [data.size for data in datas]
    bins = _affordable(_BINS, sizes, _ALL_BINS)
    cells = _affordable(_CELLS, sizes, _ALL_CELLS) if len(sizes) * _CELLS[-2] <= _ALL_CELLS else 0
    looks = each(partial(look, bins=bins, cells=cells), datas, "Reading")
    warn_of_damage(looks)
    numbers = {key: number for number, key in enumerate(contents.data)}
    rows = []
    for (key, data), (found, picture, damage) in zip(contents.data.items(), looks, strict=True):
        role, variable, owner, *_ = contents.binding(key)
        row: list[Any] = [key, data.dtype.name, data.shape, data.nbytes, role, variable or 0]
        row += [numbers.get(owner, -1) if owner else -1, damage or 0]
        if found:
            row += [*map(_number, (found.min, found.max, found.mean, found.std)), found.zeros, found.nan, found.inf]
            row += [found.histogram, picture or 0]
        rows.append(row)
    return rows

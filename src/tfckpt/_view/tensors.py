"""What the page knows of each tensor."""

from __future__ import annotations

import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tfckpt._graph.walks import grouped_by
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Contents
from tfckpt._model.stats import Stats, measure, real
from tfckpt._readers.tensorflow.object_graph import VALUE_SUFFIX
from tfckpt._storage.tensors.batches import each
from tfckpt._storage.tensors.data import Data
from tfckpt._view.pictures import Picture
from tfckpt._view.redaction import Redactor
from tfckpt.errors import Error

#: The values that all pictures, all histograms and all listings may hold between them. This bounds the page's size.
_ALL_CELLS, _ALL_BINS, _ALL_VALUES = 600_000, 500_000, 40_000
#: What one tensor may have of each. The first that fits the budget is taken.
_CELLS, _BINS, _VALUES = (4096, 1024, 256, 64, 0), (48, 24, 12, 6), (256, 64, 16, 1)
_MOST_STRING_BYTES = 8192
_EXACT_IN_JAVASCRIPT = 1 << 53


class Wanted(NamedTuple):
    bins: int
    cells: int = 0
    #: A tensor of at most this many values is listed.
    values: int = -1
    #: For a kernel, the letters of its axes.
    axes: str = ""


class Look(NamedTuple):
    stats: Stats | None
    picture: list[Any] | None = None
    #: Every value as a literal, in C order.
    values: list[str] | None = None
    #: The positions in C order of the first NaN and the first Inf.
    first: list[int | None] | None = None
    damage: Error | None = None


def short_name(key: str) -> str:
    return key.removesuffix(VALUE_SUFFIX)


def _string_literal(value: bytes) -> str:
    try:
        return json.dumps(value.decode(), ensure_ascii=False)
    except UnicodeDecodeError:
        return repr(value)


def _literals(values: Array, kind: str) -> list[str]:
    """The shortest texts that give these values back."""
    if kind == "string":
        return list(map(_string_literal, values))
    if kind == "bool":
        return ["true" if value else "false" for value in values]
    return [str(value) for value in (values if kind == "complex" else real(values, kind))]


def _first_not_finite(data: Data) -> list[int | None]:
    first: list[int | None] = [None, None]
    start = 0
    for chunk in data.chunks():
        values = real(chunk, data.dtype.kind)
        for number, found in enumerate((np.isnan(values), np.isinf(values))):
            if first[number] is None and found.any():
                first[number] = start + int(found.argmax())
        start += len(chunk)
    return first


def _look_at_numbers(data: Data, wanted: Wanted) -> Look:
    picture, listed = None, list[str]()
    if wanted.cells and data.size > 1:
        data.check_size()
        picture = Picture(data.shape, data.dtype.kind, wanted.cells, wanted.axes)

    def watch(chunks: Iterable[Array]) -> Iterator[Array]:
        for chunk in picture.watch(chunks) if picture else chunks:
            if data.size <= wanted.values:
                listed.extend(_literals(chunk, data.dtype.kind))
            yield chunk

    found = measure(data, min(wanted.bins, max(data.size, 1)), watch)
    first = _first_not_finite(data) if found.nan or found.inf else None
    return Look(found, picture.row() if picture else None, listed, first)


def look(data: Data, wanted: Wanted) -> Look:
    """Read one tensor. Damage is a finding like any other, so that the rest can still be seen."""
    try:
        if data.dtype.kind not in ("string", "opaque"):
            return _look_at_numbers(data, wanted)
        is_short = data.dtype.kind == "string" and data.size <= wanted.values and data.nbytes <= _MOST_STRING_BYTES
        return Look(measure(data), values=_literals(data.load().reshape(-1), "string") if is_short else None)
    except Error as error:
        return Look(None, damage=error.with_traceback(None))


def warn_of_damage(looks: Iterable[Look]) -> None:
    if damaged := [seen.damage for seen in looks if seen.damage]:
        warnings.warn(f"{damaged[0]} (unreadable tensors: {len(damaged):,})", stacklevel=2)


def causes_of_damage(looks: Iterable[Look]) -> list[str]:
    """Each cause once, told of the first tensor that it harms. Messages that differ only in numbers are one cause."""
    first: dict[str, Error] = {}
    counts = Counter[str]()
    for error in (seen.damage for seen in looks if seen.damage):
        cause = re.sub(r"\d[\d,]*", "", error.cause)
        first.setdefault(cause, error)
        counts[cause] += 1
    others = {cause: f" The same holds for {count - 1:,} more." * (count > 1) for cause, count in counts.items()}
    return [f"{error}.{others[cause]}" for cause, error in first.items()]


def _unusual_axes(key: str, contents: Contents, axes: Mapping[str, str]) -> str:
    """A kernel's letters, where its shape alone would be misread."""
    shape = contents.data[key].shape
    if len(shape) != 4:
        return ""
    binding = contents.binding(key)
    is_depthwise = "depthwise" in (binding.variable or key).rpartition("/")[2]
    letters = axes.get(binding.owner or key, "HWIM" if is_depthwise else "")
    return "" if letters == "HWIO" and shape[-1] > 1 else letters


def look_at_all(contents: Contents, axes: Mapping[str, str]) -> list[Look]:
    """`axes` has the letters of the kernels whose layout is known."""
    sizes = [data.size for data in contents.data.values()]

    def affordable(choices: Sequence[int], budget: int) -> int:
        return next((n for n in choices if sum(min(size, n) for size in sizes) <= budget), choices[-1])

    bins = affordable(_BINS, _ALL_BINS)
    cells = affordable(_CELLS, _ALL_CELLS) if len(sizes) * _CELLS[-2] <= _ALL_CELLS else 0
    values = next((n for n in _VALUES if sum(size for size in sizes if size <= n) <= _ALL_VALUES), _VALUES[-1])
    by_axes = grouped_by(contents.data, lambda key: _unusual_axes(key, contents, axes))
    looks: dict[str, Look] = {}
    for letters, keys in by_axes.items():
        work = partial(look, wanted=Wanted(bins, cells, values, letters))
        looks.update(zip(keys, each(work, [contents.data[key] for key in keys], "Reading"), strict=True))
    return [looks[key] for key in contents.data]


def _rounded(value: float | None) -> float | None:
    return value if value is None or abs(value) > 1e308 else float(f"{value:.8g}")  # rounding up could overflow


def _exact(value: float | None, data: Data) -> float | str | None:
    """One of the tensor's own values, with no more digits than its dtype needs."""
    if isinstance(value, int):
        return value if abs(value) < _EXACT_IN_JAVASCRIPT else str(value)
    return float(str(np.float32(value))) if value is not None and data.dtype.itemsize <= 4 else value


def tensor_rows(contents: Contents, looks: list[Look], redactor: Redactor) -> list[list[Any]]:
    """One row for each key, in the order that model.js unpacks."""
    numbers = {key: number for number, key in enumerate(contents.data)}
    rows = []
    for (key, data), (found, picture, values, first, damage) in zip(contents.data.items(), looks, strict=True):
        binding = contents.binding(key)
        row: list[Any] = [key, data.dtype.name, data.stored_as or 0, data.shape, data.stored_bytes, binding.role]
        row += [
            binding.variable or 0,
            numbers.get(binding.owner, -1) if binding.owner else -1,
            redactor.message(damage.cause) if damage else 0,
        ]
        if values and data.dtype.kind == "string":
            values = list(map(redactor.text, values))
        if found:
            row += [_exact(found.min, data), _exact(found.max, data), _rounded(found.mean), _rounded(found.std)]
            row += [found.zeros, found.nan, found.inf, found.histogram, picture or 0, values or 0, first or 0]
        rows.append(row)
    return rows

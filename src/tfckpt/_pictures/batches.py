"""Running a model on any number of pictures, a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from tfckpt._io import progress
from tfckpt._lazy import Array, np
from tfckpt._pictures.fitting import Fit
from tfckpt.errors import UsageError

#: A batch of free size has up to this many pictures, and fewer if they are large.
_MOST_PICTURES, _MOST_PIXELS = 32, 1 << 20

Results: TypeAlias = dict[str, Array | None]


class Pictures(NamedTuple):
    fit: Fit
    files: list[str]


def _batch_size(fits: list[Fit], count: int) -> tuple[int, bool]:
    """The size, and whether the graph insists on it."""
    if fixed := [fit.layout.batch for fit in fits if fit.layout.batch]:
        return fixed[0], True
    if not all(fit.is_uniform for fit in fits):
        return 1, False
    pixels = max((fit.layout.height or 1) * (fit.layout.width or 1) for fit in fits)
    return max(1, min(count, _MOST_PICTURES, _MOST_PIXELS // pixels)), False


def _rows(name: str, array: Array, size: int) -> list[Array]:
    """Each picture's share of a result."""
    if array.shape[:1] == (size,):
        return [array[number, ...] for number in range(size)]
    if size == 1:
        return [array]
    cause = f"has the shape {list(array.shape)}, which cannot be divided among the {size} pictures of a batch"
    raise UsageError(f"{cause}; fetch something else, or feed a .npy file", tensor=name)


def _joined(rows: Mapping[str, list[Array]], files: list[str]) -> Results:
    """One row for each file. Where their shapes differ, each file has a result of its own."""
    results: Results = {}
    for name, arrays in rows.items():
        if len({array.shape for array in arrays}) > 1:
            results |= {f"{name}/{file}": array for file, array in zip(files, arrays, strict=True)}
        else:
            results[name] = np.stack(arrays) if arrays else None
    return results


def files_of(pictures: Mapping[Any, Pictures]) -> list[str]:
    """The files that the results' rows stand for. An input with a single picture gets that one every time."""
    files = max((given.files for given in pictures.values()), key=len)
    for given in pictures.values():
        if len(given.files) not in (1, len(files)):
            cause = f"has {len(given.files)} pictures, and another input has {len(files)}; give it as many, or one"
            raise UsageError(cause, tensor=given.fit.name)
    return files


def run_in_batches(run: Callable[[dict[Any, Array]], Results], pictures: Mapping[Any, Pictures]) -> Results:
    """`run` is given one batch for each input. The last batch is filled up if the graph fixes the size."""
    files = files_of(pictures)
    size, is_fixed = _batch_size([given.fit for given in pictures.values()], len(files))
    rows: dict[str, list[Array]] = {}
    done = 0
    with progress.phase("Running", sum(map(os.path.getsize, files))):
        while done < len(files):
            numbers = list(range(done, min(done + size, len(files))))
            filled = numbers + numbers[-1:] * (size - len(numbers)) if is_fixed else numbers
            feeds = {key: fit.batch([own[n % len(own)] for n in filled]) for key, (fit, own) in pictures.items()}
            with progress.uncounted():
                results = run(feeds)
            divisible = all(array is None or array.shape[:1] == (len(filled),) for array in results.values())
            if not divisible and size > 1 and not is_fixed:
                size = 1  # such as a list of all the boxes that were found
                continue
            for name, array in results.items():
                shares = [] if array is None else _rows(name, array, len(filled))
                rows.setdefault(name, []).extend(shares[: len(numbers)])
            done += len(numbers)
            progress.advance(sum(os.path.getsize(files[number]) for number in numbers))
    return _joined(rows, files)

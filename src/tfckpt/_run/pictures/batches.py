"""Running a model on any number of pictures, a batch at a time. A file's result does not depend on its neighbours."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from tfckpt._graph.graph import inner_nodes, needed
from tfckpt._graph.ops import Trait, has
from tfckpt._lazy import Array, np
from tfckpt._run.pictures.files import find_pictures
from tfckpt._run.pictures.input_layout import Fit
from tfckpt._run.pictures.ranges import Range, ends_to_feed, range_for
from tfckpt._run.pictures.stated import preparation_for
from tfckpt._run.restore import Query
from tfckpt._storage.io import progress
from tfckpt.errors import Error, UsageError

#: A batch of free size has up to this many pictures, and fewer if they are large.
_MOST_PICTURES, _MOST_PIXELS = 32, 1 << 20
#: These ops give as many results as they find, so nothing says which picture each belongs to.
_FINDERS = ("Where", "NonMaxSuppression", "Unique", "DynamicPartition", "CTCGreedy", "CTCBeam", "Ragged")

Results: TypeAlias = dict[str, Array | None]
#: For each result that has a value, what a batch of one would give.
_Shares: TypeAlias = dict[str, Array]


class Place(NamedTuple):
    """The pictures lie along this axis, which a reshape has made of [outer, pictures, the rest].

    Sizes do not tell which it is: a batch of 32 may give 32 time steps, or 32 classes.
    """

    axis: int
    outer: int = 1

    def _unfolded(self, array: Array, count: int) -> Array:
        before, after = array.shape[: self.axis], array.shape[self.axis + 1 :]
        return array.reshape(*before, self.outer, count, array.shape[self.axis] // (self.outer * count), *after)

    def shares(self, array: Array, count: int) -> list[Array]:
        """What a batch of one would give for each picture."""
        shape = (*array.shape[: self.axis], array.shape[self.axis] // count, *array.shape[self.axis + 1 :])
        return [share.reshape(shape) for share in np.moveaxis(self._unfolded(array, count), self.axis + 1, 0)]

    def rolled(self, array: Array, count: int) -> Array:
        """What the batch would give with each picture moved on by one."""
        return np.roll(self._unfolded(array, count), 1, self.axis + 1).reshape(array.shape)


def agree(first: Array, second: Array) -> bool:
    """Whether they are equal, but for the rounding that differs with the place in a batch."""
    if first.shape != second.shape or first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return bool(np.allclose(first, second, rtol=1e-4, atol=1e-5 * largest, equal_nan=True))


def place_by_size(array: Array, count: int) -> Place | None:
    """The only axis that has the batch's size."""
    axes = [axis for axis, size in enumerate(array.shape) if size == count]
    return Place(axes[0]) if len(axes) == 1 else None


def place_by_one(alone: Array, together: Array, count: int) -> Place | None:
    """From the result of a batch, and that of its last picture alone."""
    for axis, size in enumerate(together.shape):
        if size == count and agree(Place(axis).shares(together, count)[-1], alone):
            return Place(axis)
    return None


def places_by_rolling(result: Array, rolled: Array, count: int) -> list[Place]:
    """From the result of a batch, and that of the same batch with each picture moved on by one."""
    places = []
    for axis, size in enumerate(result.shape):
        each = 0 if size % count else size // count
        divisors = {d for n in range(1, math.isqrt(each) + 1) if each % n == 0 for d in (n, each // n)}
        places += [Place(axis, outer) for outer in sorted(divisors)]
    return [place for place in places if agree(place.rolled(result, count), rolled)]


class Pictures(NamedTuple):
    """What one input is fed."""

    fit: Fit
    files: list[str]
    #: None where the graph decodes the files itself.
    range: Range | None

    def __str__(self) -> str:
        if self.range is None:
            return f"{self.fit.name!r} gets each file as it is, with no scaling, because the graph decodes it"
        because = f", because {self.range.reason}" if self.range.reason else ""
        return f"{self.fit.name!r} gets {self.fit}, with their values scaled to {self.range}{because}"

    def _scaled(self, pixels: Array, scale: Range) -> Array:
        black, white = ends_to_feed(scale, self.fit)
        return self.fit.arranged(pixels * np.float32((white - black) / 255) + np.float32(black))

    def batch(self, numbers: list[int]) -> Array:
        """An input with a single picture gets that one every time."""
        paths = [self.files[number % len(self.files)] for number in numbers]
        if self.range is None:
            return self.fit.as_files(paths)
        pixels = {path: self.fit.pixels(path) for path in dict.fromkeys(paths)}
        return self._scaled(np.stack([pixels[path] for path in paths]), self.range)

    def unlike(self, count: int) -> Array:
        """A batch of pictures that differ, as the user's own need not."""
        if self.range is None:
            return self.batch(list(range(count)))
        random, first = np.random.default_rng(0), self.fit.pixels(self.files[0])
        tints = random.uniform(0, 128, (count, 1, 1, first.shape[-1]))
        pixels = tints + random.uniform(0, 0.5, (count, *first.shape)) * (first / 2 + 127)
        return self._scaled(pixels.astype(np.float32), self.range)


def pictures_for(query: Query, name: str, paths: Iterable[str], scale: tuple[float, float] | None) -> Pictures:
    """For the input of this name. Each path is a file, a folder or a glob."""
    files = find_pictures(paths)
    query.program.infer_shapes()
    name, value = query.input(name)
    try:
        stated = preparation_for(query.program, value)
    except Error:
        if scale is None:
            raise
        stated = None  # beside the user's own range, the model's files could only add a crop
    fit = Fit(name, value, crops=stated is not None and stated.crops)
    if scale is None and fit.kind != "string":
        fit.pixels(files[0])  # a file that is no picture is the likelier mistake, so it is reported first
    return Pictures(fit, files, range_for(query, fit, scale, stated))


def files_of(pictures: Mapping[str, Pictures]) -> list[str]:
    """The files that the results' rows stand for."""
    files = max((given.files for given in pictures.values()), key=len)
    for given in pictures.values():
        if len(given.files) not in (1, len(files)):
            cause = f"has {len(given.files)} pictures, and another input has {len(files)}; give it as many, or one"
            raise UsageError(cause, tensor=given.fit.name)
    return files


def _undivided(name: str, array: Array, size: int) -> UsageError:
    cause = f"has the shape {list(array.shape)}, which cannot be divided among the {size} pictures of a batch"
    return UsageError(f"{cause}; fetch something else, or feed a .npy file", tensor=name)


class _Runner:
    def __init__(self, query: Query, values: Mapping[str, Any], pictures: Mapping[str, Pictures]) -> None:
        self.query, self.values, self.pictures = query, values, pictures
        self.count = len(files_of(pictures))
        fed = {name: query.input(name)[1] for name in [*values, *pictures]}
        form = query.form(fed.values())
        program, self.mixes = form.program, bool(form.by_batch)
        if needy := [found.value.node.name for found in form.by_batch if found.needs_several]:
            cause = (
                "is a batch norm with no trained statistics, which gives every picture the same answer when it is "
                "alone. Feed a batch of several as a .npy file"
            )
            raise UsageError(cause, file=program.file, tensor=min(needy))
        nodes = needed(map(program.own, query.targets), set(program.present(fed.values())))
        nodes |= set(inner_nodes(nodes))
        self.trains = any(has(node, Trait.CHANGES_VARIABLE) for node in nodes)
        self.finds = any(node.op.startswith(_FINDERS) for node in nodes)
        #: Whether an array has a row for each picture, as labels and lengths do.
        self.has_rows = any(
            np.shape(values[name])[:1] == (self.count,) and (fed[name].shape or (None,))[0] is None for name in values
        )
        #: Where the pictures lie in each result. A result that is the same for all pictures has no place.
        self.places: dict[str, Place] = {}

    def _run(self, feeds: Mapping[str, Array]) -> _Shares:
        with progress.uncounted():
            results = self.query.run({**self.values, **feeds})
        return {name: np.asarray(array) for name, array in results.items() if array is not None}

    def _run_on(self, numbers: list[int]) -> _Shares:
        return self._run({name: given.batch(numbers) for name, given in self.pictures.items()})

    def _batches(self, size: int) -> list[list[int]]:
        return [list(range(start, min(start + size, self.count))) for start in range(0, self.count, size)]

    def _divided(self, results: _Shares, size: int) -> list[_Shares]:
        shares = {
            name: self.places[name].shares(array, size) if name in self.places else [array] * size
            for name, array in results.items()
        }
        return [{name: arrays[number] for name, arrays in shares.items()} for number in range(size)]

    def each(self) -> Iterator[_Shares]:
        """The results for each picture in turn."""
        fits = [given.fit for given in self.pictures.values()]
        size = next((fit.layout.batch for fit in fits if fit.layout.batch), None)
        if size is None and not all(fit.is_uniform for fit in fits):
            size = 1
        if size is None and self.has_rows:
            size = self.count
        pixels = max((fit.layout.height or 1) * (fit.layout.width or 1) for fit in fits)
        usual = max(1, min(self.count, _MOST_PICTURES, _MOST_PIXELS // pixels))
        if size == 1 or (size is None and (usual == 1 or self.mixes or (self.finds and not self.trains))):
            return (self._run_on([number]) for number in range(self.count))
        if self.trains:
            return self._in_training(size or usual, is_fixed=size is not None)
        return self._in_free_batches(usual) if size is None else self._in_fixed_batches(size)

    def _in_training(self, size: int, is_fixed: bool) -> Iterator[_Shares]:
        """Every run changes the weights, so there are no trial runs. A loss is the same for all of its batch."""
        for numbers in self._batches(size):
            filled = (numbers * size)[:size] if is_fixed else numbers
            results = self._run_on(filled)
            self.places = {}
            for name, array in results.items():
                if place := place_by_size(array, len(filled)):
                    self.places[name] = place
                elif array.ndim:
                    raise _undivided(name, array, len(filled))
            yield from self._divided(results, len(filled))[: len(numbers)]

    def _in_free_batches(self, size: int) -> Iterator[_Shares]:
        """Pictures share a batch only if one of them gets there what it gets alone."""
        alone = self._run_on([size - 1])
        results = self._run_on(list(range(size)))
        places = {name: place_by_one(alone[name], array, size) for name, array in results.items()}
        if not all(places.values()):
            yield from (self._run_on([number]) for number in range(self.count))
            return
        self.places = {name: place for name, place in places.items() if place}
        yield from self._divided(results, size)
        for numbers in self._batches(size)[1:]:
            yield from self._divided(self._run_on(numbers), len(numbers))

    def _in_fixed_batches(self, size: int) -> Iterator[_Shares]:
        """The last batch is filled up. Where batch norm mixes a batch, each picture fills one."""
        trial = self._find_places(size)
        for numbers in self._batches(1 if self.mixes and not self.has_rows else size):
            results = self._run_on((numbers * size)[:size])
            for name, array in results.items():
                place, tried = self.places.get(name), trial[name]
                if not (array.shape[place.axis] == tried.shape[place.axis] if place else agree(array, tried)):
                    raise _undivided(name, array, size)
            yield from self._divided(results, size)[: len(numbers)]

    def _find_places(self, size: int) -> _Shares:
        """Move the pictures of a trial batch on by one, and see what moves. Returns the trial's results."""
        trial = {name: given.unlike(size) for name, given in self.pictures.items()}
        results = self._run(trial)
        rolled = self._run({name: np.roll(batch, 1, 0) for name, batch in trial.items()})
        for name, array in results.items():
            places, by_size = places_by_rolling(array, rolled[name], size), place_by_size(array, size)
            if len(places) == 1:
                self.places[name] = places[0]
            elif by_size and (by_size in places or self.has_rows or not agree(array, self._run(trial)[name])):
                # The result may be the same for all trial pictures, follow another feed's rows, or be random.
                self.places[name] = by_size
        return results


def _without_batch_axis(arrays: list[Array], place: Place | None) -> list[Array]:
    """Where the pictures ran alone, it is the first axis, or the second in a time-major result."""
    for axis in [place.axis] if place else (0, 1):
        if all(array.ndim > axis and array.shape[axis] == 1 for array in arrays):
            return [array.squeeze(axis) for array in arrays]
    return arrays


def run_on_pictures(query: Query, values: Mapping[str, Any], pictures: Mapping[str, Pictures]) -> Results:
    """Each result has one row for each file. Where their shapes differ, each file has a result of its own.

    `values` are the other feeds. An op that has no value gives None.
    """
    files, runner = files_of(pictures), _Runner(query, values, pictures)
    rows: dict[str, list[Array]] = {name: [] for name in query.fetches}
    with progress.phase("Running", sum(map(os.path.getsize, files))):
        for file, shares in zip(files, runner.each(), strict=True):
            for name, share in shares.items():
                rows[name].append(share)
            progress.advance(os.path.getsize(file))
    results: Results = {}
    for name, shared in rows.items():
        arrays = _without_batch_axis(shared, runner.places.get(name))
        if len({array.shape for array in arrays}) > 1:
            results |= {f"{name}/{file}": array for file, array in zip(files, arrays, strict=True)}
        else:
            results[name] = np.stack(arrays) if arrays else None
    return results

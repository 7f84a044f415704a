"""`average`: the mean of several checkpoints of one model."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt._edit.draft import Draft
from tfckpt._edit.same_names import displaced
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.downloads import entered
from tfckpt._model.files.locate import locate, without_contradicting_graph
from tfckpt._model.files.read import Source, contents_of, read_found
from tfckpt._model.files.steps import steps_of
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._storage.io.files import File, file_at
from tfckpt._storage.tensors.data import Data, Derived, aligned_chunks, region_of_whole
from tfckpt._storage.tensors.regions import Region
from tfckpt.errors import EditError

#: Reading the checkpoints side by side takes an open file and a chunk of memory for each.
_MOST_STREAMS = 32


class Averaged(Derived):
    chunk_elements = 1 << 20

    def __init__(self, terms: Sequence[Data]) -> None:
        super().__init__(terms[-1])
        self.terms = terms

    def _mean(self, arrays: Iterable[Array]) -> Array:
        wide = np.complex128 if self.dtype.kind == "complex" else np.float64
        rest = iter(arrays)
        total = next(rest).astype(wide)
        for array in rest:
            total += array.astype(wide) if not self.dtype.in_numpy else array
        total /= len(self.terms)
        return total.astype(self.dtype.numpy)

    def read(self, region: Region) -> Array:
        return self._mean(term.read(region) for term in self.terms)

    def load(self) -> Array:
        return self._mean(term.load() for term in self.terms)

    def check(self, region: Region | None = None) -> None:
        for term in self.terms:
            term.check(region)

    def chunks(self) -> Iterator[Array]:
        if len(self.terms) <= _MOST_STREAMS:
            return map(self._mean, aligned_chunks(self.terms))
        return super().chunks()  # which reads from one checkpoint at a time


class SavedTable(NamedTuple):
    """A hash table is saved as two tensors, NAME-keys and NAME-values. Their rows come in no fixed order."""

    keys: Data
    values: Data


def _table_of(key: str, data: Mapping[str, Data]) -> SavedTable | None:
    """The table that this tensor is half of, if any."""
    name, _, half = key.rpartition("-")
    keys, values = data.get(f"{name}-keys"), data.get(f"{name}-values")
    if half not in ("keys", "values") or keys is None or values is None:
        return None
    return SavedTable(keys, values) if keys.shape and keys.shape[:1] == values.shape[:1] else None


def _row_keys(keys: Data) -> list[Hashable]:
    rows = keys.load().tolist()
    return rows if len(keys.shape) == 1 else [repr(row) for row in rows]


class AveragedValues(Derived):
    """For each key of the last table, the mean of its values in the tables that hold it.

    Rows are paired by key, so the table is held in memory.
    """

    def __init__(self, tables: Sequence[SavedTable]) -> None:
        super().__init__(tables[-1].values)
        self.tables = tables

    def load(self) -> Array:
        *earlier, last = self.tables
        wide = np.complex128 if self.dtype.kind == "complex" else np.float64
        wanted = _row_keys(last.keys)
        total, counts = last.values.load().astype(wide), np.ones(len(wanted))
        for table in earlier:
            row_of = {key: row for row, key in enumerate(_row_keys(table.keys))}
            rows = np.array([row_of.get(key, -1) for key in wanted], np.int64)
            held = rows >= 0
            total[held] += table.values.load()[rows[held]].astype(wide)
            counts += held
        mean: Array = (total.T / counts).T
        return np.ascontiguousarray(mean, self.dtype.numpy)

    def read(self, region: Region) -> Array:
        return region_of_whole(self, region)

    def check(self, region: Region | None = None) -> None:
        for table in self.tables:
            table.keys.check()
            table.values.check()


def _run_of(place: File, last: int | None) -> list[Contents]:
    *earlier, newest = steps_of(place)[-(last or 0) :]
    return [*(step.tensors() for step in earlier), read_found(locate(newest.place))]


def _gather(sources: Source | Iterable[Source], last: int | None) -> list[Contents]:
    listed = [sources] if isinstance(sources, (str, os.PathLike, Checkpoint)) else list(sources)
    if last is not None and last < 1:
        raise EditError("--last must be at least 1")
    only = listed[0] if len(listed) == 1 else None
    place = None if only is None or isinstance(only, Checkpoint) else entered(file_at(only))
    if place and (last or place.is_dir()):
        found = _run_of(place, last)
    else:
        found = [contents_of(source, graph=False) for source in (listed[-last:] if last else listed)]
    if len(found) < (last or 1):
        raise EditError(f"found {len(found)} checkpoints to average, but {last or 'at least one'} are needed")
    return found


def _check_alike(model: Contents, other: Contents) -> None:
    if odd := sorted(model.data.keys() ^ other.data.keys()):
        cause = f"and {model.origin} have different tensors: {_names.quoted(odd)}; `tfckpt match` compares them"
        raise EditError(f"{other.origin} {cause}")
    for key, data in model.data.items():
        theirs = other.data[key]
        start = 1 if _table_of(key, model.data) and _table_of(key, other.data) else 0  # a table may have grown
        if data.dtype.itemsize and (theirs.dtype, theirs.shape[start:]) != (data.dtype, data.shape[start:]):
            there, here = (f"{tensor.dtype.name} {list(tensor.shape)}" for tensor in (theirs, data))
            cause = f"is {there}, but {here} in {model.origin}"
            raise EditError(cause, file=other.origin, tensor=key)


def _check_layers(model: Contents, other: Contents) -> None:
    """A Keras key such as `layers/dense_1/vars/0` is only a position, which another layer may have in another file."""
    for key in displaced({key: key for key in model.data}, model, other):
        there, here = other.binding(key).variable, model.binding(key).variable
        cause = f"is {there!r}, but {here!r} in {model.origin}; `tfckpt match` can put the layers in one order"
        raise EditError(cause, file=other.origin, tensor=key)


def average(sources: Source | Iterable[Source], *, last: int | None = None, no_graph: bool = False) -> Checkpoint:
    """The mean of the checkpoints, summed in float64 and stored in each tensor's own dtype.

    Counters, an optimizer's scalars and the graph come from the last one. A hash table keeps the last one's
    keys, and its values are averaged key by key. A training directory stands for its run's checkpoints in
    order of step, and `last` keeps only that many.
    """
    found = _gather(sources, last)
    draft = Draft(Checkpoint(without_contradicting_graph(found[-1])), no_graph)
    for contents in found:
        _check_alike(draft.old, contents)
        _check_layers(draft.old, contents)
        draft.files += contents.files
        draft.note(str(contents.origin), f"is one of the {len(found)} averaged")
    for key, data in draft.old.data.items():
        binding = draft.old.binding(key)
        setting = not data.shape and binding.role in ("optimizer", "other") and binding.owner is None
        tables = [table for contents in found if (table := _table_of(key, contents.data))]
        if data.dtype.kind not in ("float", "complex") or setting or (tables and data is tables[-1].keys):
            if key != OBJECT_GRAPH_KEY:
                draft.note(key, "copied from the last checkpoint")
        elif tables:
            draft.set_values(key, AveragedValues(tables))
            draft.record("average", key, f"mean of {len(found)}, key by key", "for the keys of the last table")
        else:
            draft.set_values(key, Averaged([contents.data[key] for contents in found]))
            draft.record("average", key, f"mean of {len(found)}")
    return draft.finish()

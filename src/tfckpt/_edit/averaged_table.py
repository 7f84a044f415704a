"""The mean of several saves of a hash table.

A table is saved as two tensors, NAME-keys and NAME-values. Their rows come in no fixed order.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.data import Data, Derived, region_of_whole
from tfckpt._storage.tensors.regions import Region


class SavedTable(NamedTuple):
    keys: Data
    values: Data


def table_of(key: str, data: Mapping[str, Data]) -> SavedTable | None:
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

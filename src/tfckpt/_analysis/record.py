"""Results that read the same by attribute and by key."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from tfckpt import _names


def strict_json(value: Any, decode: Callable[[bytes], str] = _names.decode, complex_pairs: bool = False) -> Any:
    """A value from `ndarray.tolist()` as strict JSON can hold it. What is no finite real number becomes text."""
    if isinstance(value, complex) and complex_pairs:
        value = [value.real, value.imag]
    if isinstance(value, list | tuple):
        return [strict_json(item, decode, complex_pairs) for item in value]
    if isinstance(value, bytes):
        return decode(value)
    is_no_json_number = isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value))
    return str(value) if is_no_json_number else value


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, (list, tuple)) else value


@dataclass(frozen=True)
class Record(Mapping[str, Any]):
    """A frozen dataclass that is also a mapping: `record["shape"]` is `record.shape` as JSON has it."""

    def __iter__(self) -> Iterator[str]:
        return (field.name for field in fields(self) if not field.name.startswith("_"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, key: str) -> Any:
        if key not in iter(self):
            raise KeyError(key)
        return _as_json(getattr(self, key))


@dataclass(frozen=True)
class Result(Record):
    """The outcome of a check. It is true if all is well."""

    ok: bool

    def __bool__(self) -> bool:
        return self.ok

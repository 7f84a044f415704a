"""What the results share: each is a frozen object that also reads as the verb's JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from tfckpt.errors import Error


def _plain(value: Any) -> Any:
    if isinstance(value, Record):
        return value.to_dict()
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@dataclass(frozen=True)
class Record:
    def to_dict(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {name: self[name] for name in self}

    def keys(self) -> list[str]:
        return [field.name for field in fields(self)]

    def get(self, name: str, default: Any = None) -> Any:
        return _plain(getattr(self, name)) if name in self.keys() else default

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __getitem__(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return _plain(getattr(self, name))


@dataclass(frozen=True)
class Result(Record):
    ok: bool

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class Problem(Record):
    file: str | None
    #: None where the problem is not that of one tensor.
    tensor: str | None
    #: Completes a sentence that starts with the tensor, or else with the file.
    message: str

    def __str__(self) -> str:
        return str(Error(self.message, file=self.file, tensor=self.tensor))


def problem_of(error: Error) -> Problem:
    return Problem(error.file, error.tensor, error.cause)

"""What the results share: each is a frozen object that also reads as the verb's JSON."""

from __future__ import annotations

from dataclasses import dataclass

from tfckpt._analysis.record import Record
from tfckpt.errors import Error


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

"""The exceptions that tfckpt raises."""

from __future__ import annotations

__all__ = ["CorruptError", "EditError", "Error", "ExistsError", "NotFoundError", "UnsupportedError", "UsageError"]


class Error(Exception):
    """The root of every tfckpt error. `file` and `tensor` are None where they do not apply."""

    def __init__(self, cause: str, *, file: object = None, tensor: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.file = None if file is None else str(file)
        self.tensor = tensor

    def __str__(self) -> str:
        file = "" if self.file is None else f"{self.file}: "
        tensor = "" if self.tensor is None else f"{self.tensor!r} "
        return f"{file}{tensor}{self.cause}"


class NotFoundError(Error, FileNotFoundError, KeyError):
    """A file, tensor or graph node does not exist."""


class CorruptError(Error, ValueError):
    """A file is damaged or incomplete."""


class UnsupportedError(Error, NotImplementedError):
    """The input may be sound, but tfckpt cannot do this with it."""


class EditError(Error, ValueError):
    """An edit was refused, and nothing was written."""


class ExistsError(Error, FileExistsError):
    """Writing would overwrite something."""


class UsageError(Error, ValueError):
    """An argument makes no sense for this checkpoint."""

"""What the user has said about a state dict's names. This is apart from the code writer, which is slow to import."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfckpt import _names
from tfckpt.errors import UsageError


class Naming(NamedTuple):
    #: True for names by scope, False for those of the exported code, and None if that is to be worked out.
    by_scope: bool | None = None
    #: The arguments of `export` that say which part of the model the code is for.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None


def naming_of(
    by_scope: bool | None,
    inputs: str | Iterable[str] | None,
    outputs: str | Iterable[str] | None,
    signature: str | None,
) -> Naming:
    ends = _names.listed(inputs), _names.listed(outputs), signature
    if by_scope and any(ends):
        raise UsageError("--by-scope names the whole model, so leave out --input, --output and --signature")
    return Naming(False if any(ends) else by_scope, *ends)

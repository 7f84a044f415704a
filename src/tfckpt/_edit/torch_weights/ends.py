"""Which part of a model was exported. This is apart from the code writer, which is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class ChosenEnds(NamedTuple):
    """The arguments of `export` with these names."""

    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    signature: str | None = None

"""What a format's reader returns, and what its writer is given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding

if TYPE_CHECKING:
    from tfckpt._readers.source import ModelSource


class Opened(NamedTuple):
    """The fields are those of `Contents`, but the keys may be in any order."""

    data: Mapping[str, Data]
    origin: File
    files: tuple[File, ...]
    source: ModelSource | None = None
    known: Mapping[str, Binding] = {}
    metadata: Mapping[str, str] = {}


class Tensors(Protocol):
    """All that a format without a graph needs of `Contents`."""

    data: Mapping[str, Data]
    metadata: Mapping[str, str]

    def inputs(self) -> Iterator[File]: ...

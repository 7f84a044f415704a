"""What an export reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tfckpt._analysis.record import Record
from tfckpt._export.tensorflow.frozen import Frozen
from tfckpt._graph.shapes import PartialShape

if TYPE_CHECKING:
    from tfckpt._export.check import Check


@dataclass(frozen=True)
class End(Record):
    #: Its name in the exported model.
    name: str
    #: The tensor of the original that it stands for.
    tensor: str
    dtype: str | None
    shape: PartialShape | None


@dataclass(frozen=True)
class Exported(Record):
    path: str
    #: onnx, torch, keras, transformers, saved_model or frozen.
    format: str
    inputs: list[End]
    outputs: list[End]
    #: None unless a check was asked for.
    check: Check | None
    _written: WrittenNames | Frozen = field(repr=False, compare=False)


class WrittenNames(NamedTuple):
    """The names that the inputs and the outputs have in what was written."""

    inputs: list[str]
    outputs: list[str]
    #: Their shapes in that order, where those may be more open than the model's.
    shapes: Sequence[PartialShape | None] = ()

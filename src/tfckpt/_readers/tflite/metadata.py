"""A TFLite file's metadata: a second flatbuffer in one of its buffers, and a zip file after its end.

The flatbuffer describes each input and output of a subgraph, in the subgraph's order, and names the zip's members that
go with it. The field numbers are metadata_schema.fbs's.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager

from tfckpt._readers.teachable_machine import PICTURES, labels_beside, without_numbers
from tfckpt._readers.tflite.schema import LiteModel, LiteSubgraph
from tfckpt._readers.tflite.tables import FlatBuffer, FlatTable
from tfckpt._readers.usage import ClassNames, Preparation, takes_no_pictures
from tfckpt._storage.io import limits
from tfckpt._storage.io.archives.zip import members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.sniff import text_of
from tfckpt.errors import CorruptError, UnsupportedError

_NAME, _IDENTIFIER = "TFLITE_METADATA", b"M001"
_INPUTS, _OUTPUTS = 2, 3
#: Of ContentProperties, ProcessUnitOptions and AssociatedFileType.
_AUDIO = 4
_NORMALIZATION, _SCORE_CALIBRATION = 1, 2
_AXIS_LABELS, _VALUE_LABELS = 2, 3
_MOST_CHANNELS = 4


def _is_teachable_machine(subgraph: LiteSubgraph) -> bool:
    """Its files have no metadata. It nests Sequential models, and puts one kind of head on a MobileNetV2."""
    ends = [subgraph.tensors[index] for index in subgraph.inputs]
    if len(ends) != 1 or ends[0].shape[1:] != (224, 224, 3) or not re.search(r"sequential_\d+_input", ends[0].name):
        return False
    dense = [operator.inputs[1:] for operator in subgraph.operators if operator.kind == "FULLY_CONNECTED"]
    shapes = [[subgraph.tensors[index].shape for index in weights if index is not None] for weights in dense]
    return len(shapes) == 2 and shapes[0] == [(100, 1280), (100,)] and [shape[1:] for shape in shapes[1]] == [(100,)]


def _options(tensor: FlatTable, kind: int) -> FlatTable | None:
    """Those of its first process unit of this kind."""
    return next((unit.table(1) for unit in tensor.tables(4) if unit.number(0, "B") == kind), None)


def _chosen_labels(tensor: FlatTable) -> FlatTable | None:
    """The first file is the default. One with no locale may hold ids, if the names in English follow it."""
    files = [file for file in tensor.tables(6) if file.number(2, "b") in (_AXIS_LABELS, _VALUE_LABELS)]
    if not files or files[0].text(3):
        return next(iter(files), None)
    return next((file for file in files if re.match(r"en\b|en_", file.text(3))), files[0])


class LiteMetadata:
    """Of the subgraph that a signature runs."""

    def __init__(self, file: File, model: LiteModel, signature: str) -> None:
        self.file, self.span = file, model.metadata.get(_NAME)
        self.number = model.signatures[signature].subgraph if signature in model.signatures else 0
        self.subgraph = model.subgraphs[self.number]

    @contextmanager
    def _described(self, side: int, position: int, flag: str) -> Iterator[FlatTable | None]:
        """An input's or an output's table. `flag` is what makes it needless."""
        if self.span is None:
            yield None
            return
        try:
            with self.file.open() as reader:
                buffer = FlatBuffer(reader, *self.span)
                if buffer.read(4, 4) != _IDENTIFIER:
                    raise CorruptError(f"it does not start with {_IDENTIFIER.decode()}")
                subgraphs = buffer.root.tables(3)[self.number :]
                tensors = subgraphs[0].tables(side) if subgraphs else []
                ends = self.subgraph.inputs if side == _INPUTS else self.subgraph.outputs
                if tensors and len(tensors) != len(ends):
                    word = "inputs" if side == _INPUTS else "outputs"
                    raise CorruptError(f"it describes {len(tensors):,} {word}, and the model has {len(ends):,}")
                yield tensors[position] if tensors else None
        except (CorruptError, UnsupportedError) as error:
            cause = f"has metadata that cannot be used: {error.cause}. Pass {flag} to do without it"
            raise type(error)(cause, file=self.file) from None

    def preparation(self, position: int) -> Preparation | None:
        """A quantized model has the mean and the deviation of its float model, and is quantized after them."""
        with self._described(_INPUTS, position, "--scale") as tensor:
            if tensor and (content := tensor.table(3)) and content.number(0, "B") == _AUDIO:
                raise takes_no_pictures(self.file, "sound")
            options = tensor and _options(tensor, _NORMALIZATION)
            if options is None:
                return PICTURES if _is_teachable_machine(self.subgraph) else None
            means, deviations = options.numbers(0, "f"), options.numbers(1, "f")
            count = max(len(means), len(deviations))
            if not 0 < count <= _MOST_CHANNELS or not {len(means), len(deviations)} <= {1, count}:
                raise CorruptError(f"it has {len(means):,} means and {len(deviations):,} deviations for a picture")
            if not all(map(math.isfinite, means + deviations)) or min(map(abs, deviations)) < 1e-30:
                raise CorruptError(f"it divides a picture by {list(deviations)} after taking off {list(means)}")
        pairs = list(zip(means * (count // len(means)), deviations * (count // len(deviations)), strict=True))
        black, white = (tuple((pixel - mean) / deviation for mean, deviation in pairs) for pixel in (0, 255))
        return Preparation(black, white, "its metadata says so")

    def _packed(self, name: str) -> bytes:
        try:
            member = next((member for member in members(self.file) if member.filename == name), None)
        except CorruptError:
            member = None
        if member is None:
            raise CorruptError(f"it names {name[:100]!r}, which is not packed into the file")
        if member.file_size > limits.STATE_BYTES:
            raise UnsupportedError(f"{name[:100]!r} has {member.file_size:,} bytes, too many for a list of labels")
        try:
            with self.file.open() as reader:
                return b"".join(span_of(reader, member).pieces(name))
        except CorruptError:
            raise CorruptError(f"{name[:100]!r} is damaged") from None

    def class_names(self, position: int) -> ClassNames | None:
        with self._described(_OUTPUTS, position, "--labels") as tensor:
            if tensor is None or (file := _chosen_labels(tensor)) is None:
                return labels_beside(self.file) if len(self.subgraph.outputs) == 1 else None
            name, of_numbers = file.text(0), file.number(2, "b") == _VALUE_LABELS
            is_calibrated = _options(tensor, _SCORE_CALIBRATION) is not None
            lines = [line.strip() for line in text_of(self._packed(name)).removesuffix("\n").split("\n")]
        note = "the scores are the model's own; the calibration in its metadata is not applied" * is_calibrated
        return ClassNames(f"{self.file.path}/{name}", without_numbers(lines) or lines, of_numbers, note)

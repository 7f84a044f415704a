"""Writing an ONNX model, or handing it to a runtime."""

from __future__ import annotations

import os
from collections.abc import Iterable

from tfckpt._storage.io import limits, progress
from tfckpt._storage.io.files import File
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.staging import staged
from tfckpt._storage.tensors.data import Data
from tfckpt._translate.onnx.encoding import Encoder, OnnxModel, bytes_of, size_of

_LARGEST = limits.MESSAGE_BYTES


def in_memory(model: OnnxModel) -> tuple[bytes, dict[str, Data]]:
    """The model's bytes. Above protobuf's limit, they lack the large weights, which are given beside them by name."""
    encoder = Encoder(model)
    if size_of(pieces := encoder.pieces()) > _LARGEST:
        encoder = Encoder(model, "weights")
        pieces = encoder.pieces()
    return b"".join(bytes_of(pieces)), {name: data for name, _, data in encoder.apart}


def _names_its_weights(model: File) -> bool:
    """Whether the model that is there now keeps its weights in the file beside it."""
    if not model.is_file():
        return False
    name = os.fsencode(f"{model.name}.data")
    with model.open() as reader:
        starts = range(0, reader.size, model.piece)
        return any(name in reader.read(start, min(model.piece + len(name), reader.size - start)) for start in starts)


def write(model: OnnxModel, file: File, overwrite: bool, inputs: Iterable[File]) -> list[File]:
    """Above protobuf's limit, the weights go to a second file, whose name has `.data` added. Gives the files."""
    encoder, names = Encoder(model), [file.name]
    size = size_of(pieces := encoder.pieces())
    if size > _LARGEST:
        encoder, names = Encoder(model, f"{file.name}.data"), [f"{file.name}.data", file.name]
        pieces = encoder.pieces()

    def replaces() -> list[str]:
        if encoder.apart and not _names_its_weights(file):
            refuse_strangers(file.parent, names[:1], "ONNX model of this name")
        return names

    with progress.task("writing", size), staged(file.parent, replaces, overwrite, inputs, size) as stage:
        if encoder.apart:
            with stage.create(names[0]) as out:
                end = 0
                for _, offset, data in encoder.apart:
                    out.writelines(bytes_of([bytes(offset - end), data]))
                    end = offset + data.nbytes
        with stage.create(file.name) as out:
            out.writelines(bytes_of(pieces))
    return [file.parent.child(name) for name in reversed(names)]

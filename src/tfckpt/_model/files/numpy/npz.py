"""NumPy's .npz: a zip file with one .npy member per tensor.

Where .npy cannot say what a tensor was, the member's zip comment does: `tfckpt:` and the TensorFlow dtype,
or `tfckpt:unpadded` for strings whose trailing NULs are part of the value.
"""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from typing import IO

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.numpy.npy import Npy, write_npy
from tfckpt._storage.formats import portable
from tfckpt._storage.io.archives.zip_members import Span, members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.batches import in_turn
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import CorruptError, UnsupportedError

_MARK = b"tfckpt:"
_UNPADDED = "unpadded"
_PADDING_BYTES = 1 << 30


def noted(name: str, span: Span, note: object) -> Data:
    """The array as it was before `fit_numpy` made this note."""
    return portable.restored(Npy(name, span, note != _UNPADDED), note)


def read_npz(file: File) -> Contents:
    listed = members(file)
    if not all(member.filename.endswith(".npy") for member in listed):
        raise CorruptError(
            "is a zip archive, but not an .npz file. To open the model inside, give it the ending .zip", file=file
        )
    data: dict[str, Data] = {}
    with file.open() as reader:
        for member in listed:
            name = member.filename.removesuffix(".npy")
            note = member.comment[len(_MARK) :].decode("latin-1") if member.comment.startswith(_MARK) else None
            data[name] = noted(name, span_of(reader, member), note)
    return Contents(by_key(data), "npz", file, (file,))


def _holds(dtype: DType) -> bool:
    return dtype.in_numpy and not dtype.quantized and dtype.kind != "opaque"


def fit_numpy(data: Mapping[str, Data], target: str) -> tuple[dict[str, Data], dict[str, str]]:
    """What .npy can hold without pickle, and a note for each tensor that it would not describe fully."""
    fitted = dict(portable.fit(data, _holds, target))
    notes = {name: data[name].dtype.name for name in fitted if fitted[name] is not data[name]}
    texts = []
    for name in [name for name, tensor in fitted.items() if tensor.dtype.kind == "string"]:
        items = list(fitted[name].load().flat)
        lengths = [len(item) for item in items]
        padding = max(lengths, default=0) * len(items) - sum(lengths)
        nuls = any(item.endswith(b"\0") for item in items)
        if padding > _PADDING_BYTES or (nuls and padding):
            cause = f"has strings that {target} cannot hold, as it pads them to one width with NULs"
            raise UnsupportedError(f"{cause}. Write a checkpoint, or choose the other tensors", tensor=name)
        texts.append(name)
        notes.update({name: _UNPADDED} if nuls else {})
    portable.report("strings are written as fixed-width bytes, whose trailing NULs NumPy hides", texts)
    return fitted, notes


def write_npz(out: IO[bytes], data: Mapping[str, Data]) -> None:
    fitted, notes = fit_numpy(data, ".npz")
    for name in fitted:
        # numpy.load would answer for `a.npy` with the member that holds `a`.
        shadowed = name.endswith(".npy") and name[:-4] in fitted
        if shadowed or "\0" in name or not _names.is_text(name):
            raise UnsupportedError("cannot be a name in an .npz; `tfckpt rename` it first", tensor=name)
    names = sorted(fitted, key=lambda name: fitted[name].position)
    with zipfile.ZipFile(out, "w") as archive:
        for name, tensor in zip(names, in_turn(fitted[name] for name in names), strict=True):
            member = zipfile.ZipInfo(name + ".npy")
            member.comment = _MARK + notes[name].encode() if name in notes else b""
            member.external_attr = 0o644 << 16
            with archive.open(member, "w", force_zip64=True) as stream:
                write_npy(stream, tensor)
        archive.filelist.sort(key=lambda member: member.filename)

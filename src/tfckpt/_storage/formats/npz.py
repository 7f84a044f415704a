"""NumPy's .npz: a zip file with one .npy member per tensor.

Where .npy cannot say what a tensor was, the member's zip comment does: `tfckpt:` and the TensorFlow dtype,
or `tfckpt:unpadded` for strings whose trailing NULs are part of the value.
"""

from __future__ import annotations

import zipfile

from tfckpt import _names
from tfckpt._storage.formats.interface import Opened, Tensors
from tfckpt._storage.formats.npy import fit_numpy, noted, write_array
from tfckpt._storage.io.archives.zip_members import members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.batches import in_turn
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import CorruptError, UnsupportedError

_MARK = b"tfckpt:"


def read_npz(file: File) -> Opened:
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
    return Opened(data, file, (file,))


def write_npz(tensors: Tensors, target: File, overwrite: bool) -> None:
    fitted, notes = fit_numpy(tensors.data, ".npz")
    for name in fitted:
        # numpy.load would answer for `a.npy` with the member that holds `a`.
        shadowed = name.endswith(".npy") and name[:-4] in fitted
        if shadowed or "\0" in name or not _names.is_text(name):
            raise UnsupportedError("cannot be a name in an .npz; `tfckpt rename` it first", tensor=name)
    names = sorted(fitted, key=lambda name: fitted[name].position)
    with staged_file(target, overwrite, tensors.inputs()) as out, zipfile.ZipFile(out, "w") as archive:
        for name, tensor in zip(names, in_turn(fitted[name] for name in names), strict=True):
            member = zipfile.ZipInfo(name + ".npy")
            member.comment = _MARK + notes[name].encode() if name in notes else b""
            member.external_attr = 0o644 << 16
            with archive.open(member, "w", force_zip64=True) as stream:
                write_array(stream, tensor)
        archive.filelist.sort(key=lambda member: member.filename)

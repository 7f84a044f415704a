"""NumPy's formats: .npy for one array, a folder of those, and .npz, which is a zip file of them. Pickles are refused.

    93 "NUMPY", version (2 bytes), header length (2 or 4 bytes), a dict literal, the elements

A folder has a manifest, which gives each file's tensor its name back. Where .npy cannot say what a tensor was, the
manifest or the member's zip comment does. The comment is `tfckpt:` and the TensorFlow dtype, or `tfckpt:unpadded`
for strings whose trailing NULs are part of the value.
"""

from __future__ import annotations

import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from tokenize import TokenError
from typing import IO, Any

from tfckpt import _names
from tfckpt._lazy import Array, np
from tfckpt._storage.formats import manifest, portable
from tfckpt._storage.formats.bundle import VALUE_SUFFIX
from tfckpt._storage.formats.directory import NPY_MANIFEST
from tfckpt._storage.formats.interface import Opened, Tensors
from tfckpt._storage.io.archives.zip import Span, members, span_of
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.progress import advance
from tfckpt._storage.io.refusals import refuse_strangers
from tfckpt._storage.io.staging import staged, staged_file
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.batches import in_threads, in_turn
from tfckpt._storage.tensors.data import Data, InMemory, region_of_whole, strings
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._storage.tensors.regions import Region, Shape, checked_shape, whole
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, UnsupportedError

_HEADER_BYTES = 10_000  # NumPy's own limit
_PREAMBLE_BYTES = 12
#: NumPy's parser passes on whatever Python's raises.
_UNPARSED = (ValueError, TypeError, SyntaxError, LookupError, TokenError, RecursionError, MemoryError, OverflowError)
_UNPADDED = "unpadded"
_PADDING_BYTES = 1 << 30
_STEM_LENGTH = 120
_DEVICE = re.compile(r"(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)", re.IGNORECASE)  # on Windows, whatever follows
_OURS = re.compile(r"\w[\w.-]*\.npy", re.ASCII)
_MARK = b"tfckpt:"


class Npy(Data):
    """`padded` is false for strings that all fill their width, so that trailing NULs are theirs."""

    def __init__(self, name: str, span: Span, padded: bool = True) -> None:
        self.name, self.span, self.padded = name, span, padded
        span.check_size(name)
        self.start, shape, fortran, self.stored_dtype = self._header()
        if self.stored_dtype.kind not in "biufcSU":
            raise self._unsupported()
        self.dtype = dtypes.from_numpy(self.stored_dtype, name)
        self.shape = checked_shape(shape, span.file, name)
        self.fortran = fortran and len(self.shape) > 1
        if self.start + self.size * max(1, self.stored_dtype.itemsize) != span.size:
            raise CorruptError(f"has too few or too many bytes for {list(self.shape)}", file=span.file, tensor=name)

    def _unsupported(self) -> UnsupportedError:
        cause = "holds pickled objects, records or raw bytes; save it again as plain numbers or strings"
        return UnsupportedError(cause, file=self.span.file, tensor=self.name)

    def _header(self) -> tuple[int, Shape, bool, np.dtype[Any]]:
        """Where the elements start, the shape, whether they are in Fortran order, and the dtype."""
        head = b""
        for piece in self.span.pieces(self.name, 256):
            head += piece
            start = 10 if head[6:7] == b"\x01" else _PREAMBLE_BYTES
            if len(head) >= start + min(int.from_bytes(head[8:start], "little"), _HEADER_BYTES):
                break
        stream, formats = io.BytesIO(head), np.lib.format
        try:
            # Version 3 differs from 2 only in the encoding of a record's field names.
            major, _ = formats.read_magic(stream)
            parse = formats.read_array_header_1_0 if major == 1 else formats.read_array_header_2_0
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*created on Python 2")
                shape, fortran, dtype = parse(stream)
        except _UNPARSED:
            raise CorruptError("is not a NumPy array", file=self.span.file, tensor=self.name) from None
        return stream.tell(), shape, fortran, dtype

    def _flat(self) -> Iterator[Array]:
        """The elements in stored order."""
        pending, skip, width = bytearray(), self.start, self.stored_dtype.itemsize
        for piece in self.span.pieces(self.name):
            pending += piece[skip:]
            skip = max(0, skip - len(piece))
            advance(len(piece))
            if count := len(pending) // width:
                taken, pending = pending[: count * width], pending[count * width :]
                yield self._decoded(taken, width)

    def _decoded(self, raw: bytearray, width: int) -> Array:
        array = np.frombuffer(raw, self.stored_dtype)
        if self.dtype.kind != "string":
            return array.astype(self.dtype.numpy, copy=False)
        if self.padded:
            return InMemory(array, self.name).load()
        return strings([bytes(raw[at : at + width]) for at in range(0, len(raw), width)], array.shape)

    def check(self, region: Region | None = None) -> None:
        for piece in self.span.pieces(self.name):
            advance(len(piece))

    def load(self) -> Array:
        out, at = np.empty(self.size, self.dtype.numpy), 0
        for chunk in self._flat():
            out[at : at + len(chunk)] = chunk
            at += len(chunk)
        return out.reshape(self.shape[::-1]).T.copy() if self.fortran else out.reshape(self.shape)

    def chunks(self) -> Iterator[Array]:
        return iter([self.load().reshape(-1)]) if self.fortran else self._flat()

    def read(self, region: Region) -> Array:
        if region == whole(self.shape):
            return self.load()
        if self.span.deflated or self.dtype.kind == "string":
            return region_of_whole(self, region)
        shard = Shard(self.span.file, self.stored_dtype.byteorder == ">")
        order = -1 if self.fortran else 1
        packed = Packed(self.name, self.dtype, self.shape[::order], shard, self.position[1], self.nbytes, None)
        values = packed.read(region[::order])
        return values.T.copy() if self.fortran else values

    @property
    def nbytes(self) -> int:
        return self.span.size - self.start

    @property
    def position(self) -> tuple[str, int]:
        return self.span.file.path, self.span.offset + self.start


def array_in(file: File, name: str, note: object = None) -> Data:
    size = file.size()
    return _noted(name, Span(file, 0, size, size), note)


def read_npy(file: File) -> Opened:
    name = file.name.removesuffix(".npy")
    return Opened({name: array_in(file, name)}, file, (file,))


@lru_cache(maxsize=1024)
def npy_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def _write_array(out: IO[bytes], data: Data) -> None:
    """Strings become fixed-width bytes. Any other dtype must be one of NumPy's own."""
    if data.dtype.kind == "string":
        items = list(data.load().flat)
        width = max(1, max(map(len, items), default=1))
        out.write(npy_header(np.dtype(f"S{width}"), data.shape))
        for item in items:
            out.write(item.ljust(width, b"\0"))
        return
    out.write(npy_header(data.dtype.numpy, data.shape))
    for chunk in data.raw_chunks():
        out.write(chunk)


def _noted(name: str, span: Span, note: object) -> Data:
    """The array as it was before `_fit_numpy` made this note."""
    return portable.restored(Npy(name, span, note != _UNPADDED), note)


def _holds(dtype: DType) -> bool:
    return dtype.in_numpy and not dtype.quantized and dtype.kind != "opaque"


def _fit_numpy(data: Mapping[str, Data], target: str) -> tuple[dict[str, Data], dict[str, str]]:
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


def file_names(names: Iterable[str]) -> dict[str, str]:
    """A name for each tensor's file that is safe on every system, and unique where case does not count."""
    chosen: dict[str, str] = {}
    taken: set[str] = set()
    counts: dict[str, int] = {}
    for name in names:
        dotted = re.sub(r"[./]+", ".", name.removesuffix(VALUE_SUFFIX))
        stem = re.sub(r"[^\w.-]", "_", dotted, flags=re.ASCII)[-_STEM_LENGTH:].lstrip(".-").rstrip(".") or "_"
        unique = stem = f"_{stem}" if _DEVICE.match(stem) else stem
        while unique.lower() in taken:
            counts[stem.lower()] = counts.get(stem.lower(), 1) + 1
            unique = f"{stem}-{counts[stem.lower()]}"
        taken.add(unique.lower())
        chosen[name] = f"{unique}.npy"
    return chosen


def read_npy_folder(index: File, entries: dict[str, Any]) -> Opened:
    def read(name: str) -> tuple[File, Data]:
        if not isinstance(entry := entries[name], dict):
            raise CorruptError("has a damaged entry; copy the folder again", file=index, tensor=name)
        file = manifest.listed_file(index, entry.get("file"))
        return file, array_in(file, name, entry.get("note"))

    found = in_threads(read, list(entries), waiting=True) if index.remote else list(map(read, entries))
    data = {name: tensor for name, (_, tensor) in zip(entries, found, strict=True)}
    return Opened(data, index.parent, (*(file for file, _ in found), index))


def _write_folder(tensors: Tensors, directory: File, overwrite: bool) -> None:
    fitted, notes = _fit_numpy(tensors.data, ".npy")
    files = file_names(fitted)
    order = sorted(fitted, key=lambda name: fitted[name].position)

    def replaces() -> list[str]:
        directory.names()  # a store then answers for every file from one listing
        entries = manifest.previous_map(directory.child(NPY_MANIFEST), manifest.NPY_MAP).values()
        listed = [str(entry.get("file")) for entry in entries if isinstance(entry, dict)]
        old = dict.fromkeys(filter(_OURS.fullmatch, listed))
        refuse_strangers(directory, (name for name in files.values() if name not in old), "folder of tensors")
        return [*old, NPY_MANIFEST]

    checksums = Checksums(directory, NPY_MANIFEST)
    with staged(directory, replaces, overwrite, tensors.inputs(), checksums=checksums) as stage:
        for name, tensor in zip(order, in_turn(fitted[name] for name in order), strict=True):
            with stage.create(files[name]) as out:
                _write_array(out, tensor)
        entries = {name: {"file": files[name]} | ({"note": notes[name]} if name in notes else {}) for name in fitted}
        stage.write(NPY_MANIFEST, manifest.encoded({**blank(len(files) + 1), manifest.NPY_MAP: entries}))


def write_npy(tensors: Tensors, target: File, overwrite: bool) -> None:
    """One array, or without the ending a folder of them."""
    if not target.name.lower().endswith(".npy"):
        _write_folder(tensors, target, overwrite)
        return
    portable.only(tensors.data, "an .npy file")
    with staged_file(target, overwrite, tensors.inputs()) as out:
        _write_array(out, portable.only(_fit_numpy(tensors.data, ".npy")[0], "an .npy file")[1])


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
            data[name] = _noted(name, span_of(reader, member), note)
    return Opened(data, file, (file,))


def write_npz(tensors: Tensors, target: File, overwrite: bool) -> None:
    fitted, notes = _fit_numpy(tensors.data, ".npz")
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
                _write_array(stream, tensor)
        archive.filelist.sort(key=lambda member: member.filename)

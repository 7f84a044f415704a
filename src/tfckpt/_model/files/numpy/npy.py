"""One NumPy array in a byte range: a zip member or a whole .npy file. Pickled arrays are refused.

93 "NUMPY", version (2 bytes), header length (2 or 4 bytes), a dict literal, the elements
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from functools import lru_cache
from tokenize import TokenError
from typing import IO, Any

from tfckpt._lazy import Array, np
from tfckpt._storage.io import limits
from tfckpt._storage.io.archives.zip_members import Span
from tfckpt._storage.io.files import File
from tfckpt._storage.io.progress import advance
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, InMemory, region_of_whole, strings
from tfckpt._storage.tensors.regions import Region, Shape, checked_shape, whole
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, UnsupportedError

_HEADER_BYTES = 10_000  # NumPy's own limit
_PREAMBLE_BYTES = 12
#: NumPy's parser passes on whatever Python's raises.
_UNPARSED = (ValueError, TypeError, SyntaxError, LookupError, TokenError, RecursionError, MemoryError, OverflowError)


class Npy(Data):
    """`padded` is false for strings that all fill their width, so that trailing NULs are theirs."""

    def __init__(self, name: str, span: Span, padded: bool = True) -> None:
        self.name, self.span, self.padded = name, span, padded
        if span.size > span.stored * (limits.DEFLATE_RATIO if span.deflated else 1):
            raise CorruptError("claims more bytes than the file can hold", file=span.file, tensor=name)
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


def read_npy(file: File, name: str | None = None) -> Npy:
    size = file.size()
    return Npy(name or file.name.removesuffix(".npy"), Span(file, 0, size, size))


@lru_cache(maxsize=1024)
def npy_header(dtype: np.dtype[Any], shape: Shape) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def write_npy(out: IO[bytes], data: Data) -> None:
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

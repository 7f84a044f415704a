"""The safetensors format, which has no checksums.

    uint64 header size, a JSON header {name: {dtype, shape, data_offsets}}, the tensors end to end

`__metadata__["tfckpt.dtypes"]` is JSON text that gives the TensorFlow dtype of each widened tensor.
`__metadata__["tfckpt.checksums"]` is in the weights of a PyTorch export; see `_storage/io/checksums.py`.
The rest of `__metadata__` is carried from the source.
The safetensors library is not used: it holds a whole file in memory to write it, and reads only local ones.
"""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import IO, Any

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.formats import portable
from tfckpt._storage.io import checksums, limits
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.batches import file_order, values_in_turn
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt._storage.tensors.regions import Shape, checked_shape
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, UnsupportedError

_CODES = {
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    "bool": "BOOL",
    "bfloat16": "BF16",
    "complex64": "C64",
    "float8_e5m2": "F8_E5M2",
    "float8_e4m3fn": "F8_E4M3",
}
_DTYPES = {code: dtypes.BY_NAME[name] for name, code in _CODES.items()} | {
    "F8_E4M3FNUZ": dtypes.BY_NAME["float8_e4m3fnuz"],  # read only: older libraries refuse them
    "F8_E5M2FNUZ": dtypes.BY_NAME["float8_e5m2fnuz"],
}
_METADATA = "__metadata__"
_LIBRARY_HEADER_BYTES = 100_000_000
_ORIGINALS = "tfckpt.dtypes"
_OWN_KEYS = (_ORIGINALS, checksums.KEY)


def _tensor(name: str, fields: Any, shard: Shard, start: int) -> Packed:
    if fields["dtype"] not in _DTYPES:
        cause = f"has dtype {fields['dtype']!r}, which TensorFlow lacks"
        raise UnsupportedError(cause, file=shard.file, tensor=name)
    dtype, shape = _DTYPES[fields["dtype"]], checked_shape(fields["shape"], shard.file, name)
    begin, end = fields["data_offsets"]
    if {type(begin), type(end)} != {int} or begin < 0 or end - begin != math.prod(shape) * dtype.itemsize:
        raise CorruptError(f"has offsets that do not fit {list(shape)}", file=shard.file, tensor=name)
    return Packed(name, dtype, shape, shard, start + begin, end - begin, None)


def read_safetensors(file: File) -> Contents:
    with file.open() as reader:
        size = int.from_bytes(reader.read(0, 8), "little")
        if size > limits.HEADER_BYTES:
            raise UnsupportedError(f"has a header of over {limits.HEADER_BYTES:,} bytes", file=file)
        text, actual = reader.read(8, size), reader.size
    shard = Shard(file)
    try:
        header = json.loads(text)
        metadata = header.pop(_METADATA, None) or {}
        originals = dict(json.loads(metadata.get(_ORIGINALS, "{}")))
        packed = [_tensor(name, fields, shard, 8 + size) for name, fields in header.items()]
        data = by_key({t.name: portable.restored(t, originals.get(t.name)) for t in packed})
    except (CorruptError, UnsupportedError):
        raise
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise CorruptError("has a damaged header; copy it again", file=file) from None
    # With no checksums, that the tensors fill the file exactly is the only evidence that nothing shifted.
    shard.expected = 8 + size
    for tensor in sorted(packed, key=lambda tensor: (tensor.offset, tensor.length)):
        if tensor.offset != shard.expected:
            raise CorruptError("overlaps its neighbour or leaves a gap", file=file, tensor=tensor.name)
        shard.expected += tensor.length
    if actual > shard.expected:
        raise CorruptError(f"has {actual:,} bytes, but its header describes {shard.expected:,}", file=file)
    kept = {key: value for key, value in metadata.items() if key not in _OWN_KEYS and isinstance(value, str)}
    return Contents(data, "safetensors", file, (file,), metadata=kept)


def fit_safetensors(data: Mapping[str, Data]) -> tuple[Mapping[str, Data], dict[str, str]]:
    """What the format can hold, and the original dtype of each tensor that had to be widened."""
    fitted = portable.fit(data, lambda dtype: dtype.name in _CODES, "safetensors")
    for name in fitted:
        if name == _METADATA or not (name.isascii() or _names.is_text(name)):
            raise UnsupportedError("cannot be a name in safetensors; `tfckpt rename` it first", tensor=name)
    widened = () if fitted is data else (name for name in fitted if fitted[name] is not data[name])
    return fitted, {name: data[name].dtype.name for name in widened}


def write_safetensors(out: IO[bytes], data: Mapping[str, Data], metadata: Mapping[str, str] | None = None) -> None:
    write_fitted(out, *fit_safetensors(data), metadata or {})


@lru_cache(maxsize=1024)
def _description(dtype: str, shape: Shape) -> tuple[str, int]:
    """What a tensor's entry in the header starts with, and the size of its values."""
    text = f'"dtype":"{_CODES[dtype]}","shape":[{",".join(map(str, shape))}]'
    return text, math.prod(shape) * dtypes.BY_NAME[dtype].itemsize


def _header_entries(tensors: Iterable[tuple[str, Data]], metadata: Mapping[str, str]) -> Iterator[str]:
    encode, offset = json.JSONEncoder(separators=(",", ":")).encode, 0
    if metadata:
        yield f'"{_METADATA}":{encode(metadata)}'
    for name, tensor in tensors:
        text, size = _description(tensor.dtype.name, tensor.shape)
        yield f'{encode(name)}:{{{text},"data_offsets":[{offset},{offset + size}]}}'
        offset += size


def _write_header(out: IO[bytes], entries: Iterator[str]) -> None:
    """A little at a time, since it can take 100 MB. Its size goes in front once that is known."""
    start, comma = out.tell(), ""
    out.write(bytes(8) + b"{")
    while some := ",".join(islice(entries, 10_000)):
        out.write((comma + some).encode())
        comma = ","
    out.write(b"}" + b" " * (-(out.tell() + 1 - start) % 8))
    size = out.tell() - start - 8
    out.seek(start)
    out.write(size.to_bytes(8, "little"))
    out.seek(0, os.SEEK_END)
    if size > _LIBRARY_HEADER_BYTES:
        cause = f"the header has {size:,} bytes, and the safetensors library reads at most {_LIBRARY_HEADER_BYTES:,}"
        warnings.warn(f"{cause}; use --shard-size to split the file", stacklevel=2)


def write_fitted(
    out: IO[bytes], fitted: Mapping[str, Data], widened: Mapping[str, str], metadata: Mapping[str, str]
) -> None:
    originals = {name: widened[name] for name in fitted if name in widened} if widened else {}
    metadata = {**metadata, _ORIGINALS: json.dumps(originals)} if originals else dict(metadata)
    names, tensors = list(fitted), list(fitted.values())
    order = file_order(tensors)
    # Widest first, so that every tensor is aligned for those who map the file.
    order.sort(key=[tensor.dtype.itemsize for tensor in tensors].__getitem__, reverse=True)
    in_order = zip(map(names.__getitem__, order), map(tensors.__getitem__, order), strict=True)
    _write_header(out, _header_entries(in_order, metadata))
    out.writelines(values_in_turn(map(tensors.__getitem__, order)))

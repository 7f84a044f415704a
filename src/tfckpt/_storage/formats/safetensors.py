"""The safetensors format, which has no checksums.

    uint64 header size, a JSON header {name: {dtype, shape, data_offsets}}, the tensors end to end

`__metadata__["tfckpt.dtypes"]` is JSON text that gives the TensorFlow dtype of each widened tensor.
`__metadata__["tfckpt.checksums"]` is in the weights of a PyTorch export; see `_storage/io/checksums.py`.
The rest of `__metadata__` is carried from the source.
Shards are STEM-00001-of-0000N.safetensors, with the index STEM.safetensors.index.json.
The safetensors library is not used: it holds a whole file in memory to write it, and reads only local ones.
"""

from __future__ import annotations

import json
import math
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import IO, Any

from tfckpt import _names
from tfckpt._storage.formats import manifest, portable
from tfckpt._storage.formats.directory import INDEX_ENDING, SAFETENSORS_SHARD
from tfckpt._storage.formats.interface import Opened, Tensors
from tfckpt._storage.io import checksums, limits
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged, staged_file
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.batches import file_order, in_threads, values_in_turn
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Shape, checked_shape
from tfckpt._storage.tensors.stored import Packed, Shard
from tfckpt.errors import CorruptError, UnsupportedError, UsageError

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
_SHARD_BYTES = 5 * 10**9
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


def read_safetensors(file: File) -> Opened:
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
        data = {t.name: portable.restored(t, originals.get(t.name)) for t in packed}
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
    return Opened(data, file, (file,), metadata=kept)


def _fit(data: Mapping[str, Data]) -> tuple[Mapping[str, Data], dict[str, str]]:
    """What the format can hold, and the original dtype of each tensor that had to be widened."""
    fitted = portable.fit(data, lambda dtype: dtype.name in _CODES, "safetensors")
    for name in fitted:
        if name == _METADATA or not (name.isascii() or _names.is_text(name)):
            raise UnsupportedError("cannot be a name in safetensors; `tfckpt rename` it first", tensor=name)
    widened = () if fitted is data else (name for name in fitted if fitted[name] is not data[name])
    return fitted, {name: data[name].dtype.name for name in widened}


def write_safetensors(out: IO[bytes], data: Mapping[str, Data], metadata: Mapping[str, str]) -> None:
    _write_fitted(out, *_fit(data), metadata)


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


def _write_fitted(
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


def read_shards(index: File, weight_map: dict[str, Any], shards: Sequence[File]) -> Opened:
    read = in_threads(read_safetensors, shards, index.remote)
    held = {shard.name: opened.data for shard, opened in zip(shards, read, strict=True)}
    data: dict[str, Data] = {}
    for name, shard_name in weight_map.items():
        if name not in held.get(str(shard_name), ()):
            cause = f"is not in {shard_name!r}, where this index puts it; copy the files from one save"
            raise CorruptError(cause, file=index, tensor=name)
        data[name] = held[shard_name][name]
    for shard in shards:
        if unlisted := held[shard.name].keys() - data.keys():
            cause = f"is not listed in {index.name}; copy the files from one save"
            raise CorruptError(cause, file=shard, tensor=min(unlisted))
    metadata = {key: value for opened in read for key, value in opened.metadata.items()}
    return Opened(data, index, (*shards, index), metadata=metadata)


def _groups(data: Mapping[str, Data], limit: int) -> list[dict[str, Data]]:
    """A tensor is never split, so one that is over the limit gets a shard to itself."""
    groups: list[dict[str, Data]] = [{}]
    used = 0
    for name in sorted(data, key=lambda name: data[name].position):
        if groups[-1] and used + data[name].nbytes > limit:
            groups.append({})
            used = 0
        groups[-1][name] = data[name]
        used += data[name].nbytes
    return groups


def _write_shards(tensors: Tensors, target: File, overwrite: bool, limit: int) -> File:
    """Returns the index."""
    stem = target.name.removesuffix(".index.json").removesuffix(".safetensors")
    directory, index = target.parent, target.parent.child(stem + INDEX_ENDING)
    fitted, originals = _fit(tensors.data)
    groups = _groups(fitted, limit)
    if len(groups) > limits.SHARDS:
        raise UsageError(f"would have {len(groups):,} shards; choose a larger shard size", file=index)
    shards = {f"{stem}-{n:05d}-of-{len(groups):05d}.safetensors": group for n, group in enumerate(groups, 1)}

    def replaces() -> list[str]:
        old = [name for name in directory.names() if (found := SAFETENSORS_SHARD.fullmatch(name)) and found[1] == stem]
        # Loaders prefer an unsharded file of the same stem, so one must not be left beside the new index.
        return [*dict.fromkeys([*old, *shards]), f"{stem}.safetensors", index.name]

    checksums = Checksums(directory, index.name)
    with staged(directory, replaces, overwrite, tensors.inputs(), checksums=checksums) as stage:
        for name, group in shards.items():
            with stage.create(name) as out:
                _write_fitted(out, group, originals, tensors.metadata)
        places = dict(sorted((key, name) for name, group in shards.items() for key in group))
        totals = {"total_size": sum(tensor.nbytes for tensor in fitted.values())}
        root = {**blank(len(shards) + 1), "metadata": totals, manifest.WEIGHT_MAP: places}
        stage.write(index.name, manifest.encoded(root))
    return index


def write_file(tensors: Tensors, target: File, overwrite: bool, shard_size: int | None = None) -> File:
    """Returns the file, or the index of its shards."""
    if shard_size or target.name.endswith(INDEX_ENDING):
        return _write_shards(tensors, target, overwrite, shard_size or _SHARD_BYTES)
    with staged_file(target, overwrite, tensors.inputs()) as out:
        write_safetensors(out, tensors.data, tensors.metadata)
    return target

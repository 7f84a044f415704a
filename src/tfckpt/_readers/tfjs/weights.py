"""The tensors that a manifest lists. Numbers are little-endian, and a string follows its length in four bytes."""

from __future__ import annotations

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, NamedTuple

from tfckpt._lazy import Array, np
from tfckpt._readers.tfjs.description import reading_json, whole_text
from tfckpt._readers.tfjs.shards import JoinedShards, check_surplus, shard_named, sound_start, too_short
from tfckpt._storage.io import limits
from tfckpt._storage.io.base import File, SeekingReader
from tfckpt._storage.tensors.data import Data, region_of_whole, strings
from tfckpt._storage.tensors.dtypes import BY_NAME, INT32, DType
from tfckpt._storage.tensors.quantized import Rescaled, Widened
from tfckpt._storage.tensors.regions import Region, Shape, checked_shape
from tfckpt._storage.tensors.stored import Packed, Shard, Stored
from tfckpt.errors import CorruptError, UnsupportedError

#: Each dtype, with those that it can be quantized to. The converter copies the last three from Keras as they are.
_DTYPES = {
    "float32": ("uint8", "uint16", "float16"),
    "int32": ("uint8", "uint16"),
    **dict.fromkeys(["bool", "complex64", "string", "float16", "uint8", "uint16"], ()),
}
_LENGTH_BYTES = 4


class ListedWeight(NamedTuple):
    name: str
    shape: Shape
    dtype: DType
    stored_as: DType
    #: The scale and the minimum of a weight that is stored as integers.
    rescaling: tuple[float, float] | None
    is_optimizers: bool

    @property
    def least_bytes(self) -> int:
        """For numbers, that is all of them."""
        return math.prod(self.shape) * (self.stored_as.itemsize or _LENGTH_BYTES)


class ListedWeights(NamedTuple):
    data: dict[str, Data]
    files: tuple[File, ...]
    #: The keys of the optimizer's state, which `model.save` adds if it is asked to.
    state: frozenset[str]


class _RescaledIntegers(Rescaled):
    def __init__(self, source: Data, scale: float, minimum: float) -> None:
        super().__init__(source, scale, minimum)
        self.dtype = INT32

    def convert(self, values: Array) -> Array:
        return np.asarray(np.floor(values * self.scale + self.minimum + 0.5), np.int32)  # as Math.round does


def _string_spans(stream: IO[bytes], offset: int, count: int, size: int) -> Iterator[tuple[int, int]]:
    """Where each string starts and ends. The last span of a file that is too short reaches beyond it."""
    for _ in range(count):
        stream.seek(offset)
        start = offset + _LENGTH_BYTES
        offset = start + int.from_bytes(stream.read(_LENGTH_BYTES), "little")
        yield start, offset
        if offset > size:
            return


class _ListedStrings(Stored):
    __slots__ = ("__weakref__",)

    def load(self) -> Array:
        with self.open() as reader:
            content = bytes(reader.read(self.offset, self.length))
        spans = _string_spans(io.BytesIO(content), 0, self.size, self.length)
        return strings([content[start:end] for start, end in spans], self.shape)

    def read(self, region: Region) -> Array:
        return region_of_whole(self, region)

    def check(self, region: Region | None = None) -> None:
        self.check_size()


def _listed(entry: dict[str, Any], file: File) -> ListedWeight:
    name, dtype, quantization = whole_text(entry["name"]), entry["dtype"], entry.get("quantization")
    stored_as = quantization["dtype"] if quantization else dtype
    if dtype not in _DTYPES or (quantization and stored_as not in _DTYPES[dtype]):
        how = f", stored as {str(stored_as)[:50]!r}" if quantization else ""
        cause = f"has the dtype {str(dtype)[:50]!r}{how}, which TensorFlow.js cannot load either"
        raise UnsupportedError(f"{cause}; convert the model again", file=file, tensor=name)
    rescaling = None
    if quantization and stored_as != "float16":
        rescaling = float(quantization["scale"]), float(quantization["min"])
    shape = checked_shape(entry["shape"], file, name)
    return ListedWeight(name, shape, BY_NAME[dtype], BY_NAME[stored_as], rescaling, entry.get("group") == "optimizer")


def _length(weight: ListedWeight, shards: JoinedShards, offset: int) -> int:
    """The bytes that it takes, once the shards are known to have them."""
    end = offset + weight.least_bytes
    if weight.dtype.kind == "string" and offset < end <= shards.bounds[-1]:
        with shards.open() as reader:
            stream = io.BufferedReader(SeekingReader(reader), shards.gap)
            end = max(end for _, end in _string_spans(stream, offset, math.prod(weight.shape), reader.size))
    if end > shards.bounds[-1]:
        raise too_short(shards, weight.name, end)
    return end - offset


def _real(weight: ListedWeight, stored: Data) -> Data:
    if weight.rescaling:
        return (_RescaledIntegers if weight.dtype == INT32 else Rescaled)(stored, *weight.rescaling)
    return stored if weight.stored_as == weight.dtype else Widened(stored)


def _group(weights: Sequence[ListedWeight], shards: JoinedShards, description: File) -> Iterator[tuple[str, Data]]:
    bounds, offset = shards.bounds, 0
    whole = Shard(shards, expected=bounds[-1])
    singles = [Shard(file, expected=bounds[number + 1] - bounds[number]) for number, file in enumerate(shards.files)]
    for weight in weights:
        length, number = _length(weight, shards, offset), shards.shard_at(offset)
        is_in_one = offset + length <= bounds[number + 1]
        shard, start = (singles[number], offset - bounds[number]) if is_in_one else (whole, offset)
        kind = _ListedStrings if weight.dtype.kind == "string" else Packed
        yield weight.name, _real(weight, kind(weight.name, weight.stored_as, weight.shape, shard, start, length, None))
        offset += length
    check_surplus(shards, description, offset)


def _refuse_repeats(names: Sequence[str], what: str, description: File) -> None:
    seen: set[str] = set()
    for name in names:
        if name in seen:
            raise CorruptError(f"lists the {what} {name[:200]!r} twice; save the model again", file=description)
        seen.add(name)


def _groups(description: File, manifest: Any) -> list[tuple[list[str], list[ListedWeight]]]:
    """The paths of each group's shards, and its weights."""
    with reading_json(description, "list of weights"):
        groups = [
            (
                [whole_text(path) for path in list.copy(group["paths"])],
                [_listed(w, description) for w in group["weights"]],
            )
            for group in list.copy(manifest)
        ]
    _refuse_repeats([weight.name for _, weights in groups for weight in weights], "weight", description)
    count = sum(len(paths) for paths, _ in groups)
    if count > limits.SHARDS:
        raise UnsupportedError(f"lists {count:,} shards; the limit is {limits.SHARDS:,}", file=description)
    return groups


def read_weights(description: File, manifest: Any) -> ListedWeights:
    """No value is read, but every shard is seen to be there, and long enough."""
    groups = _groups(description, manifest)
    every = [weight for _, weights in groups for weight in weights]
    has_one_shard = sum(len(paths) for paths, _ in groups) == 1
    only_size = sum(weight.least_bytes for weight in every) if has_one_shard else None
    files = [[shard_named(description, path, only_size) for path in paths] for paths, _ in groups]
    _refuse_repeats([file.path for own in files for file in own], "shard", description)
    data: dict[str, Data] = {}
    for own, (_, weights) in zip(files, groups, strict=True):
        if own:
            data.update(_group(weights, JoinedShards(own), description))
        elif weights:
            raise CorruptError("is in no shard; save the model again", file=description, tensor=weights[0].name)
    state = frozenset(weight.name for weight in every if weight.is_optimizers)
    return ListedWeights(data, tuple(file for own in files for file in own), state)


def salvaged_weights(description: File, manifest: Any) -> tuple[ListedWeights, list[str]]:
    """The weights that lie before the damage to their group's shards, and the names of the others."""
    data: dict[str, Data] = {}
    files, lost = list[File](), list[str]()
    for paths, weights in _groups(description, manifest):
        try:
            own = [shard_named(description, path, None) for path in paths]
            data.update(dict(_group(weights, JoinedShards(own), description)) if own else {})
        except CorruptError:
            own = sound_start(description, paths)
            with suppress(CorruptError):
                for name, values in _group(weights, JoinedShards(own), description) if own else ():
                    data[name] = values
        files += own
        lost += [weight.name for weight in weights if weight.name not in data]
    return ListedWeights(data, tuple(files), frozenset()), lost

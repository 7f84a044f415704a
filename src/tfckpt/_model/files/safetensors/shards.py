"""Sharded safetensors: STEM-00001-of-0000N.safetensors and STEM.safetensors.index.json."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.safetensors.single import fit_safetensors, read_safetensors, write_fitted
from tfckpt._storage.formats import manifest
from tfckpt._storage.formats.directory import INDEX_ENDING, SAFETENSORS_SHARD
from tfckpt._storage.io import limits
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged
from tfckpt._storage.tensors.batches import in_threads
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt.errors import CorruptError, UsageError

SHARD_BYTES = 5 * 10**9


def read_shards(index: File, weight_map: dict[str, Any], shards: Sequence[File]) -> Contents:
    read = in_threads(read_safetensors, shards, index.remote)
    held = {shard.name: contents.data for shard, contents in zip(shards, read, strict=True)}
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
    metadata = {key: value for contents in read for key, value in contents.metadata.items()}
    return Contents(by_key(data), "safetensors", index, (*shards, index), metadata=metadata)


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


def write_shards(contents: Contents, target: File, overwrite: bool, limit: int) -> File:
    """Returns the index."""
    stem = target.name.removesuffix(".index.json").removesuffix(".safetensors")
    directory, index = target.parent, target.parent.child(stem + INDEX_ENDING)
    fitted, originals = fit_safetensors(contents.data)
    groups = _groups(fitted, limit)
    if len(groups) > limits.SHARDS:
        raise UsageError(f"would have {len(groups):,} shards; choose a larger shard size", file=index)
    shards = {f"{stem}-{n:05d}-of-{len(groups):05d}.safetensors": group for n, group in enumerate(groups, 1)}

    def replaces() -> list[str]:
        old = [name for name in directory.names() if (found := SAFETENSORS_SHARD.fullmatch(name)) and found[1] == stem]
        # Loaders prefer an unsharded file of the same stem, so one must not be left beside the new index.
        return [*dict.fromkeys([*old, *shards]), f"{stem}.safetensors", index.name]

    checksums = Checksums(directory, index.name)
    with staged(directory, replaces, overwrite, contents.inputs(), checksums=checksums) as stage:
        for name, group in shards.items():
            with stage.create(name) as out:
                write_fitted(out, group, originals, contents.metadata)
        places = dict(sorted((key, name) for name, group in shards.items() for key in group))
        totals = {"total_size": sum(tensor.nbytes for tensor in fitted.values())}
        root = {**blank(len(shards) + 1), "metadata": totals, manifest.WEIGHT_MAP: places}
        stage.write(index.name, manifest.encoded(root))
    return index

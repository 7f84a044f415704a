"""Checking every tensor, and putting the failures in one file down to one cause."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice

from tfckpt._diagnose.survey import DAMAGE, Problem
from tfckpt._lazy import np
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.formats.bundle.reader import Bundle
from tfckpt._storage.io import damage
from tfckpt._storage.io.files import File
from tfckpt._storage.io.table import Table
from tfckpt._storage.tensors.batches import all_sound, each
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.partitioned import pieces
from tfckpt._storage.tensors.read_failures import LOCAL_DAMAGE, OTHER_SAVE, Witness
from tfckpt._storage.tensors.stored import Packed, Shard, Stored

_NEIGHBOURS = 20
_PROOFS = 4
_NOT_FINITE = re.compile(r"holds .* (?:NaN|Inf) among its .* values")
_ONE_PLACE = "fails its checksum, though the other tensors pass. It has a flipped bit or similar damage; copy it again"


def _not_finite(data: Data) -> str | None:
    nans = infinities = 0
    data.check_size()
    for chunk in (chunk for piece in pieces(data) for chunk in piece.chunks()):
        if bad := chunk.size - int(np.count_nonzero(np.isfinite(chunk))):
            undefined = int(np.count_nonzero(np.isnan(chunk)))
            nans, infinities = nans + undefined, infinities + bad - undefined
    counts = [f"{count:,} {what}" for count, what in ((nans, "NaN"), (infinities, "Inf")) if count]
    return f"holds {' and '.join(counts)} among its {data.size:,} values" if counts else None


def is_not_finite(problem: Problem) -> bool:
    """Whether the problem is a NaN or an Inf, as opposed to damage."""
    return problem.tensor is not None and bool(_NOT_FINITE.fullmatch(problem.message))


def _examine(finite: bool, data: Data) -> tuple[str | None, str] | None:
    """The file at fault and the cause, if anything is wrong."""
    try:
        if finite and data.dtype.kind in ("float", "complex"):
            with np.errstate(all="ignore"):
                return (None, cause) if (cause := _not_finite(data)) else None
        data.check()
    except DAMAGE as error:
        return error.file, error.cause if error.tensor else f"cannot be read: this file {error.cause}"
    return None


def _all_finite(batch: list[Data], contents: list[bytearray]) -> list[tuple[str | None, str] | None] | None:
    """No problem for any of these sound tensors, or None if one of them holds NaN or Inf."""
    for dtype in {data.dtype for data in batch}:
        if dtype.kind in ("float", "complex"):
            joined = b"".join(raw for data, raw in zip(batch, contents, strict=True) if data.dtype == dtype)
            with np.errstate(all="ignore"):
                if not np.isfinite(np.frombuffer(joined, dtype.numpy)).all():
                    return None
    return [None] * len(batch)


def _own_index(shard: Shard, failed: list[str]) -> File | None:
    """The index of another checkpoint in the directory whose checksums this file's bytes do have."""
    if shard.file.remote:
        return None
    others = [name for name in folder.visible(shard.file.parent) if name.endswith(".index")]
    for index in map(shard.file.parent.child, others[-_NEIGHBOURS:]):
        try:
            data = Bundle(Table(index), index).data
        except DAMAGE:
            continue
        packed = (tensor for key in failed if isinstance(tensor := data.get(key), Packed) and tensor.length)
        proofs = [Witness(tensor.offset, tensor.length, tensor.crc or 0) for tensor in islice(packed, _PROOFS)]
        with shard.file.open() as reader:
            if proofs and all(proof.holds(reader) for proof in proofs):
                return index
    return None


def _verdict(shard: Shard, held: Mapping[str, Data], failed: list[str], cause: str) -> str:
    """A tensor knows only a few of its neighbours. This is the cause in the light of all of them."""
    if cause != LOCAL_DAMAGE and OTHER_SAVE not in cause:
        return cause
    if index := _own_index(shard, failed):
        return (
            f"cannot be read: this file and its .index are from different saves; the data belongs with {index.name}, "
            "so put each under its own name"
        )
    if cause != LOCAL_DAMAGE or len(held) == 1:
        return cause
    if len(failed) == 1:
        return _ONE_PLACE
    count = f"{len(failed):,} of the {len(held):,} tensors in it fail their checksums"
    counter = any(held[key].shape == () and held[key].dtype.kind == "int" for key in failed)
    if 2 * len(failed) > len(held) or (counter and len(failed) > 2):
        return f"cannot be read: this file {OTHER_SAVE}, as {count}; copy both again, from the same save"
    return (
        f"cannot be read: this file has flipped bits or other damage in several places ({count}), "
        "unless it and its .index are from different saves; copy both again"
    )


def _by_shard(data: Mapping[str, Data]) -> dict[Shard, dict[str, Data]]:
    shards: dict[Shard, dict[str, Data]] = {}
    for key, tensor in data.items():
        for piece in pieces(tensor):
            if isinstance(piece, Stored):
                shards.setdefault(piece.shard, {})[key] = tensor
    return shards


def _total_loss(data: Mapping[str, Data]) -> Problem | None:
    """Where one file holds everything and is absent or a stand-in, naming each tensor would say nothing more."""
    first = next(iter(data.values()), None)
    if len(data) < 2 or not isinstance(first, Stored):
        return None
    shard, file, all_of_them = first.shard, first.shard.file, f"all {len(data):,} tensors"
    if file.is_file() and file.size() in (0, shard.expected):
        return None
    if not all(isinstance(tensor, Stored) and tensor.shard is shard for tensor in data.values()):
        return None
    if not file.is_file():
        return Problem(file.path, None, f"is missing. It holds {all_of_them}; put this data file beside the .index")
    story = damage.accident(file)
    return Problem(file.path, None, f"should hold {all_of_them}, but {story}") if story else None


def check_values(data: Mapping[str, Data], origin: File | None, finite: bool, scheduler: str | None) -> list[Problem]:
    if problem := _total_loss(data):
        return [problem]
    shortcut = _all_finite if finite else all_sound
    results = each(partial(_examine, finite), list(data.values()), "Verifying", scheduler, shortcut)
    home = origin.path if origin else None
    groups: dict[tuple[str | None, str], list[str]] = {}
    for key, found in zip(data, results, strict=True):
        if found:
            groups.setdefault((found[0] or home, found[1]), []).append(key)
    shards = {shard.file.path: (shard, held) for shard, held in _by_shard(data).items()} if groups else {}
    problems = []
    for (file, cause), failed in groups.items():
        if file in shards:
            cause = _verdict(*shards[file], failed, cause)
        problems += [Problem(file, key, cause) for key in failed]
    return problems


def surplus(data: Mapping[str, Data]) -> Iterator[str]:
    """Notes on V2 data files that go on after their last tensor."""
    shards = {tensor.shard for tensor in data.values() if type(tensor) is Packed}
    shards.update(_by_shard({key: tensor for key, tensor in data.items() if type(tensor) is not Packed}))
    for shard in sorted(shards, key=lambda shard: shard.file.path):
        if folder.DATA_SHARD.fullmatch(shard.file.name) and (extra := shard.file.size() - shard.expected) > 0:
            yield f"{shard.file} has {extra:,} bytes after its last tensor, which do no harm"

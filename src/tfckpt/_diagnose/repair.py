"""`repair`: a sound copy of all that can be saved from a damaged checkpoint."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfckpt import _names
from tfckpt._analysis.record import Result
from tfckpt._diagnose import side_files, tensor_checks
from tfckpt._diagnose.rebuild import rebuild
from tfckpt._diagnose.survey import DAMAGE, Entries, Problem, Survey, data_shards, problem_of, shard_counts, survey
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.formats import RESTORABLE
from tfckpt._model.files.read import Path, Source
from tfckpt._model.files.write import save
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.formats.bundle.reader import Bundle
from tfckpt._storage.formats.bundle.writer import write_index
from tfckpt._storage.io import damage, limits
from tfckpt._storage.io.files import File, LocalFile, file_at
from tfckpt._storage.io.scratch import temporary_folder
from tfckpt._storage.tensors.data import by_key
from tfckpt._storage.tensors.partitioned import pieces
from tfckpt._storage.tensors.stored import Stored
from tfckpt.errors import CorruptError

_CRC_FIELD = re.compile(rb"\x35(?=(....))", re.DOTALL)


def _has_crlf_throughout(file: File) -> bool:
    with file.open() as reader:
        return damage.sample(reader).all_crlf


def _copy(file: File, folder: str, undo: bool) -> LocalFile:
    target = LocalFile(os.path.join(folder, file.name))
    if not undo and file.on_disk and os.name == "posix":
        os.symlink(file.path, target.path)
        return target
    with file.open() as reader, open(target.path, "wb") as out:
        held = b""  # a CR at the end of a piece may belong to the next piece's LF
        for fresh in reader.pieces(0, reader.size):
            piece = held + fresh
            held = b"\r" if piece.endswith(b"\r") else b""
            piece = piece.removesuffix(held)
            out.write(piece.replace(b"\r\n", b"\n") if undo else piece)
        out.write(held)
    return target


def _suspects(found: Survey) -> set[File]:
    """The files that are known not to be right. A sound one may hold a lone CRLF by chance."""
    shards = {tensor.shard for tensor in found.contents.data.values() if isinstance(tensor, Stored)}
    files = {shard.file for shard in shards if shard.file.is_file() and shard.file.size() > shard.expected}
    faulty = {error.file for error in found.errors}
    files.update(file for file in found.contents.files if file.path in faulty and file.is_file())
    if found.prefix and (not found.complete or not shards):
        files.update(data_shards(found.prefix))
    return files


def _graph_undone(source: GraphSource | None, notes: list[str]) -> GraphSource | None:
    try:
        return source if source is None or source.network else None
    except DAMAGE as error:
        if source is None or error.cause != damage.LINE_ENDS_GROWN:
            return source
    notes.append(f"undid the line-end conversion of {source.file}; a graph has no checksums to confirm the result")
    return GraphSource(source.file, source.content().replace(b"\r\n", b"\n"))


def _with_line_ends_undone(found: Survey, scratch: str, notes: list[str]) -> Survey:
    """The same checkpoint, read from copies in `scratch` wherever LF became CRLF. Its checksums judge the result."""
    original = found.contents
    if original.format not in RESTORABLE:
        return found
    graph = _graph_undone(original.source_as(GraphSource), notes)
    if undone := {file for file in _suspects(found) if _has_crlf_throughout(file)}:
        members = [file for file in original.files if file.is_file() and not (graph and file == graph.file)]
        copies = [_copy(file, scratch, file in undone) for file in members]
        found = survey(copies[-1].path, None, None)
        notes += [f"undid the line-end conversion of {file}" for file in members if file in undone]
    kind = "saved_model" if original.format == "saved_model" else found.contents.format
    return replace(found, contents=replace(found.contents, origin=original.origin, format=kind, source=graph))


@dataclass(frozen=True)
class Repair(Result):
    """`ok` means that no tensor is known to be lost, and that none can be lost unknown."""

    #: The path that opens the copy.
    path: str
    saved: tuple[str, ...]
    #: Each tensor that was left out, and why.
    lost: tuple[Problem, ...]
    #: The saved tensors whose checksums were computed afresh, and so prove nothing.
    unverified: tuple[str, ...]
    #: What was done, for people.
    notes: tuple[str, ...]


def _old_checksums(found: Survey) -> set[int]:
    """Everything in a damaged index that may be a checksum. One that the data reproduces is no coincidence."""
    index = found.prefix.plus(".index") if found.prefix else None
    content = index.head(limits.HEADER_BYTES) if index and index.is_file() else b""
    return {int.from_bytes(crc, "little") for crc in _CRC_FIELD.findall(content)}


def _with_new_index(found: Survey, scratch: str, notes: list[str]) -> tuple[Survey, list[str]]:
    """Also returns the keys that no surviving checksum vouches for."""
    contents, prefix, graph = found.contents, found.prefix, found.contents.network
    assert prefix is not None
    assert graph is not None
    # What survives of the old index outranks the new, so damaged data still fails its checksums.
    entries = rebuild(graph, prefix) | (found.entries or {})
    index = LocalFile(os.path.join(scratch, "rebuilt.index"))
    with open(index.path, "wb") as out:
        write_index(out, entries)
    bundle = Bundle(Entries(index, entries), prefix)
    old = _old_checksums(found)
    unverified = [
        key
        for key, tensor in bundle.data.items()
        if key not in contents.data
        and any(isinstance(piece, Stored) and piece.length and piece.crc not in old for piece in pieces(tensor))
    ]
    notes.append(f"rebuilt the index from {graph.file} and the data")
    if len(shard_counts(prefix)) > 1:
        notes.append(
            f"data files of several saves share this prefix; used those ending in -of-{len(bundle.shards):05d}"
        )
    if unverified:
        notes.append(
            f"{len(unverified):,} of the {len(bundle.data):,} tensors got new checksums, which cannot vouch for "
            "the data. Damaged data would go unseen, and so would the graph of another model of the same size"
        )
    kind = "object" if contents.format == "bundle" and OBJECT_GRAPH_KEY in bundle.data else contents.format
    files = (*(shard.file for shard in bundle.shards), index)
    return Survey(replace(contents, data=bundle.data, format=kind, bundle_files=files)), unverified


def _with_sound_shards(found: Survey, notes: list[str]) -> Survey:
    """A TensorFlow.js model does not open if a shard is short or missing, but its list of weights is whole."""
    from tfckpt._readers.tfjs.description import format_described, read_description
    from tfckpt._readers.tfjs.weights import salvaged_weights

    file = found.contents.origin
    try:
        if not (file and file.is_file() and format_described(file)):
            return found
        weights, lost = salvaged_weights(file, read_description(file).get("weightsManifest") or [])
    except DAMAGE:
        return found
    if not (weights.data and lost):
        return found
    notes.append(f"found this damage: {found.errors[0]}")
    notes.append("the format has no checksums, so a shard of another model would go unseen")
    errors = [CorruptError("lies in or after a shard that is damaged", file=file, tensor=name) for name in lost]
    return Survey(Contents(by_key(weights.data), "bundle", file, files=(*weights.files, file)), list(errors))


def _nothing_left(found: Survey, problems: list[Problem]) -> CorruptError:
    if not problems:
        return CorruptError("holds no tensors, so there is nothing to repair", file=found.contents.origin)
    first = problems[0]
    cause = f"{first.message}. Nothing can be salvaged"
    if found.entries is not None and found.contents.source is None:
        cause += " without the graph; if you have its .meta or saved_model.pb, pass it with --graph"
    return CorruptError(cause, file=first.file, tensor=first.tensor)


def _intact(found: Survey, notes: list[str]) -> tuple[Contents, list[Problem]]:
    """The tensors that pass their checksums, and the losses."""
    contents = found.contents
    problems = [
        *map(problem_of, found.errors),
        *tensor_checks.check_values(contents.data, contents.origin, False, None),
    ]
    lost = {problem.tensor: problem for problem in problems if problem.tensor is not None}
    data = {key: tensor for key, tensor in contents.data.items() if key not in lost}
    if not data or len(problems) > len(found.errors) + sum(key in contents.data for key in lost):
        raise _nothing_left(found, problems)
    notes += [f"found this damage: {problem}" for problem in problems if problem.tensor is None]
    graph = contents.source_as(GraphSource)
    graph_problems = side_files.check_graph(contents, set(lost), found.complete)[0] if graph else []
    if not found.complete:
        lost |= {problem.tensor: problem for problem in graph_problems if problem.tensor is not None}
        notes.append("the list of tensors is damaged too, so tensors that are not named here may also be lost")
    if lost or not found.complete:
        contents = replace(contents, data=data, bundle_files=())
    if graph and (graph_problems or lost):
        reason = "it cannot restore without the lost tensors" if lost else str(graph_problems[0])
        notes.append(f"left out the graph: {reason}")
        contents = replace(contents, source=None, format="bundle")
    return contents, list(lost.values())


def repair(
    source: Source,
    path: Path,
    *,
    graph: Path | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Repair:
    """Write what can be saved of a damaged checkpoint to `path`, with a new state file.

    Tensors that fail their checksums are left out and listed in `lost`. A lost or damaged .index is
    rebuilt from the graph (`graph` supplies one that lies elsewhere), and LF to CRLF conversion is undone.
    Raises CorruptError where nothing can be saved.
    """
    found, notes, unverified = survey(source, graph, storage_options), list[str](), list[str]()
    if found.errors and found.contents.format == "unknown":
        found = _with_sound_shards(found, notes)
    inputs, stale = found.contents.files, side_files.stale_state(found.contents)
    with temporary_folder() as scratch:
        found = _with_line_ends_undone(found, scratch, notes)
        if found.entries is not None and found.contents.source:
            try:
                found, unverified = _with_new_index(found, scratch, notes)
            except DAMAGE as error:
                if not found.contents.data:
                    raise
                notes.append(f"could not rebuild the index: {error}")
        contents, lost = _intact(found, notes)
        is_folder = contents.format != "saved_model" and file_at(path, storage_options).is_dir()
        target = os.path.join(path, "") if is_folder else path
        written = save(Checkpoint(replace(contents, files=inputs)), target, None, overwrite, storage_options)
    if stale:
        notes.append(f"{stale}; the copy has a new one")
    unverified = [key for key in unverified if key in contents.data]
    lost.sort(key=lambda problem: _names.encode(problem.tensor or ""))
    ok = found.complete and not lost
    return Repair(ok, written, tuple(contents.data), tuple(lost), tuple(unverified), tuple(notes))

"""Undoing the conversion of LF to CRLF. The original checksums then judge the result."""

from __future__ import annotations

import os
from dataclasses import replace

from tfckpt._diagnose.survey import DAMAGE, Survey, data_shards, survey
from tfckpt._model.files.formats import RESTORABLE
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.io import damage
from tfckpt._storage.io.files import File, LocalFile
from tfckpt._storage.tensors.stored import Stored


def _converted(file: File) -> bool:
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


def _graph(source: GraphSource | None, notes: list[str]) -> GraphSource | None:
    try:
        return source if source is None or source.network else None
    except DAMAGE as error:
        if source is None or error.cause != damage.LINE_ENDS_GROWN:
            return source
    notes.append(f"undid the line-end conversion of {source.file}; a graph has no checksums to confirm the result")
    return GraphSource(source.file, source.content().replace(b"\r\n", b"\n"))


def restored(found: Survey, scratch: str, notes: list[str]) -> Survey:
    """The same checkpoint, read from copies in `scratch` wherever a file's line ends were converted."""
    original = found.contents
    if original.format not in RESTORABLE:
        return found
    graph = _graph(original.source_as(GraphSource), notes)
    if undone := {file for file in _suspects(found) if _converted(file)}:
        members = [file for file in original.files if file.is_file() and not (graph and file == graph.file)]
        copies = [_copy(file, scratch, file in undone) for file in members]
        found = survey(copies[-1].path, None, None)
        notes += [f"undid the line-end conversion of {file}" for file in members if file in undone]
    kind = "saved_model" if original.format == "saved_model" else found.contents.format
    return replace(found, contents=replace(found.contents, origin=original.origin, format=kind, source=graph))

"""Opening a checkpoint however damaged it is: what can still be described, and why the rest cannot."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfckpt._analysis.record import Record
from tfckpt._diagnose.salvage import Salvaged
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.downloads import entered
from tfckpt._model.files.formats import OtherFrameworkError
from tfckpt._model.files.locate import Found, graph_for, locate, lost_index, without_contradicting_graph
from tfckpt._model.files.read import (
    Path,
    Source,
    bundle_contents,
    graph_at,
    opened,
    read_found,
    tensorflow_contents,
)
from tfckpt._storage import protobuf
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.formats.bundle.reader import Bundle
from tfckpt._storage.formats.bundle.writer import header
from tfckpt._storage.formats.directory import STATE_NAME, listed_paths
from tfckpt._storage.formats.v1 import first_value, is_v1, read_v1
from tfckpt._storage.io.files import File, file_at, through_archives
from tfckpt._storage.io.model_folder import SAVED_MODEL_GRAPHS, saved_model_graph
from tfckpt._storage.io.table import Page, Table
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.partitioned import read_extents, region_of
from tfckpt._storage.tensors.regions import shape_of
from tfckpt.errors import CorruptError, Error, NotFoundError, UnsupportedError

#: The first record of a V1 file: an empty key, the value's length, and the list of tensors.
_V1_START = re.compile(rb"\0\0[\x80-\xff]*[\0-\x7f]\r?\n")
_LOOKS = 200
#: What a damaged file can raise. Any other error, such as a network's, means that the job cannot be done.
DAMAGE = (CorruptError, NotFoundError, UnsupportedError)


@dataclass(frozen=True)
class Problem(Record):
    file: str | None
    #: None where the problem is not that of one tensor.
    tensor: str | None
    #: Completes a sentence that starts with the tensor, or else with the file.
    message: str

    def __str__(self) -> str:
        return str(Error(self.message, file=self.file, tensor=self.tensor))


def problem_of(error: Error) -> Problem:
    return Problem(error.file, error.tensor, error.cause)


@dataclass
class Survey:
    #: What can still be described. Its values are not checked yet.
    contents: Contents
    errors: list[Error] = field(default_factory=list)
    #: The V2 prefix, whether or not it has an index.
    prefix: File | None = None
    #: The records that are left of a V2 index; None unless some of it is lost.
    entries: dict[bytes, bytes] | None = None
    #: False where damage may hide tensors whose names are not known.
    complete: bool = True


class Entries(Table):
    """Records in memory, in the place of an index."""

    def __init__(self, file: File, entries: dict[bytes, bytes]) -> None:
        self.file, self.entries = file, entries

    def pages(self) -> Iterator[Page]:
        keys = sorted(self.entries)
        yield Page(keys, [self.entries[key] for key in keys])


def data_shards(prefix: File) -> list[File]:
    """Without those that a save never finished."""
    return [file for file in folder.data_shards(prefix) if ".tempstate" not in file.name[len(prefix.name) :]]


def shard_counts(prefix: File) -> list[int]:
    """The N of each `-of-N` among the data files, newest first."""
    files = data_shards(prefix)
    if len({file.name[-5:] for file in files}) > 1:
        files.sort(key=lambda file: -file.modified())
    return list(dict.fromkeys(int(file.name[-5:]) for file in files)) or [1]


def _around(prefix: File) -> Found:
    """The V2 checkpoint that should be at this prefix."""
    tables, graph = (prefix.plus(".index"),), graph_for(prefix)
    if graph and graph.file.name in SAVED_MODEL_GRAPHS:
        return Found("saved_model", graph.file.parent, tables, graph)
    return Found("bundle", prefix, tables, graph)


def _v1_around(file: File) -> Found:
    if (shard := folder.V1_SHARD.fullmatch(file.name)) and shard[3].isdigit():
        prefix = file.parent.child(shard[1])
        return Found("v1", prefix, folder.all_v1_shards(prefix, shard[3]), graph_for(prefix))
    return Found("v1", file, (file,), graph_for(file))


def _starts_as_v1(file: File) -> bool:
    return file.is_file() and bool(_V1_START.match(file.head(16)))


def _despite(error: Error, place: File) -> Found | None:
    """The checkpoint that the file which `locate` tripped over belongs to."""
    if error.file is None:
        return None
    near = (place, place.parent, place.parent.parent)
    base = next((base for base in near if error.file.startswith(base.path.rstrip("/") + "/")), None)
    file = base.child(error.file[len(base.path) :].lstrip("/")) if base and error.file != place.path else place
    file = through_archives(file)
    if file.name.endswith(".index") and (file.is_file() or file != place or data_shards(_prefix_of(file))):
        return _around(_prefix_of(file))
    if _starts_as_v1(file) or (folder.V1_SHARD.fullmatch(file.name) and isinstance(error, CorruptError)):
        return _v1_around(file)
    if file.is_dir():  # a V1 file that was cut short no longer looks like one
        cut = [inner for inner in map(file.child, folder.visible(file)[:_LOOKS]) if _starts_as_v1(inner)]
        return _v1_around(cut[-1]) if cut else None
    return None


def _meant(place: File) -> Found:
    """A reader falls back on an older step where the latest has lost its index. Here that loss is the point."""
    if place.plus(".index").is_file():
        return locate(place)
    state = place if place.name == STATE_NAME and place.is_file() else place.child(STATE_NAME)
    lost = folder.named_but_unindexed(state)
    if lost is None or saved_model_graph(place):
        return locate(place)
    return _around(lost)


def _prefix_of(index: File) -> File:
    return folder.prefix_in(index.parent, index.name.removesuffix(".index"))


def _is_damage(error: Error, place: File) -> bool:
    """As opposed to a wrong path, another framework's file or a missing extra."""
    if isinstance(error, NotFoundError) and error.file == place.path:
        # The state file shows that there was a checkpoint here.
        return place.is_dir() and bool(listed_paths(place.child(STATE_NAME)))
    return not isinstance(error, OtherFrameworkError) and not isinstance(error.__cause__, ImportError)


def _open_table(file: File, errors: list[Error], missing: Error) -> Salvaged | None:
    if not file.is_file():
        errors.append(missing)
        return None
    table = Salvaged(file)
    errors.extend(filter(None, [table.broken, table.unused_damage()]))
    return table


def _with_sound_blocks(table: Table, prefix: File, errors: list[Error]) -> Bundle | None:
    """The index, unless it has to be salvaged. That needs a copy of all its records."""
    found: list[Error] = []
    try:
        bundle = Bundle(table, prefix, found.append)
    except CorruptError:
        return None
    errors += found
    return bundle


def _v2(found: Found) -> Survey:
    prefix, index, errors = found.prefix, found.tables[0], list[Error]()
    table = _open_table(index, errors, lost_index(index, found.graph))
    bundle = _with_sound_blocks(table, prefix, errors) if table and not table.broken else None
    entries, complete = {}, True
    if bundle is None:
        entries = dict(table.surviving()) if table else {}
        errors += table.bad_blocks.values() if table else ()
        complete = table is not None and table.all_found and not table.bad_blocks
        if complete and b"" not in entries:
            raise CorruptError("has no header, so it is some other kind of table", file=index)
        bundle = Bundle(Entries(index, {b"": header(shard_counts(prefix)[0]), **entries}), prefix, errors.append)
    contents = bundle_contents(found, bundle)
    if errors:
        contents = replace(contents, bundle_files=())
    return Survey(contents, errors, prefix, None if complete else entries, complete)


def _least_size(table: Table) -> int:
    """A lower bound on the size of a V1 file: floats are stored as they are, and all else takes a byte."""
    total = 0
    for meta in protobuf.parse("SavedTensorSlices", first_value(table), table.file).meta.tensor:
        dtype, shape = dtypes.from_enum(meta.type), tuple(dim.size for dim in meta.shape.dim)
        each = dtype.itemsize if dtype.kind in ("float", "complex") and dtype.itemsize > 2 else 1
        for piece in meta.slice:
            total += each * math.prod(shape_of(region_of(read_extents(piece, shape, table.file, ""), shape)))
    return total


def _v1(found: Found) -> Survey:
    errors: list[Error] = []
    tables: list[Table] = []
    for file in found.tables:
        missing = NotFoundError(f"is missing, and is one of this checkpoint's {len(found.tables)} shards", file=file)
        table = _open_table(file, errors, missing)
        if table is None:
            continue
        try:
            first_value(table)
            lacking = _least_size(table) - file.size() if table.broken else 0
        except DAMAGE as error:
            errors += [] if table.broken else [error]
            continue
        if table.broken and lacking > 0:
            table.broken.cause = table.broken.cause.replace("cut short:", f"cut short by at least {lacking:,} bytes:")
        tables.append(table)
    data = read_v1(tables, errors.append) if tables else {}
    complete = len(tables) == len(found.tables)
    return Survey(tensorflow_contents(found, data, "v1", found.tables), errors, complete=complete)


def _from_found(found: Found) -> Survey:
    if found.kind == "graph" and found.graph:
        name = found.graph.file.name
        saved_model = name in SAVED_MODEL_GRAPHS
        prefix = found.graph.file.parent.child(
            "variables/variables" if saved_model else name.rpartition(".")[0] or name
        )
        if not data_shards(prefix):
            cause = "is only a graph: the .index and .data files that hold its weights are missing"
            return Survey(read_found(found), [NotFoundError(cause, file=found.graph.file)], complete=False)
        found = _around(prefix)._replace(graph=found.graph)
    if not found.tables:
        return Survey(read_found(found))
    return _v1(found) if found.kind == "v1" or _is_v1(found.tables[0]) else _v2(found)


def _is_v1(index: File) -> bool:
    """Whether a file named as an index is a V1 checkpoint, rather than an index with a flipped bit."""
    try:
        return _starts_as_v1(index) and is_v1(Table(index))
    except DAMAGE:
        return False


def survey(source: Source | File, graph: Path | None, storage_options: Mapping[str, Any] | None) -> Survey:
    """Raises only where the path leads to nothing, or cannot be reached."""
    supplied = None if graph is None else graph_at(file_at(graph, storage_options))
    if isinstance(source, Checkpoint):
        contents = opened(source, storage_options)
        return Survey(
            replace(contents, source=supplied, files=(*contents.files, supplied.file)) if supplied else contents
        )
    place = source if isinstance(source, File) else file_at(source, storage_options)
    found: Found | None = None
    try:
        try:
            place = entered(place)
            found = _meant(place)
        except DAMAGE as error:
            if (found := _despite(error, place)) is None:
                raise
        result = _from_found(found._replace(graph=supplied) if supplied and found.tables else found)
        if not result.errors:  # otherwise the graph may know the tensors that damage hides
            result.contents = without_contradicting_graph(result.contents)
        return result
    except DAMAGE as error:
        if not _is_damage(error, place):
            raise
        return Survey(Contents({}, "unknown", found.origin if found else place), [error], complete=False)

"""The files that make up a saved checkpoint or SavedModel, and their safe replacement."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tfckpt._analysis.named_files import assets_of
from tfckpt._model.checkpoint import Contents
from tfckpt._readers.tensorflow.source import KERAS_METADATA, GraphSource
from tfckpt._storage.formats import manifest
from tfckpt._storage.formats.bundle.reader import shard_suffix
from tfckpt._storage.formats.bundle.writer import write_data, write_index
from tfckpt._storage.formats.directory import data_shards, v1_shards
from tfckpt._storage.formats.state_writer import record
from tfckpt._storage.io.checksums import Checksums, blank
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import ASSET_FOLDERS, SAVED_MODEL_GRAPHS, SAVED_MODEL_PARTS, walk
from tfckpt._storage.io.refusals import files_below, refuse_links, refuse_strangers
from tfckpt._storage.io.sniff import kind_of
from tfckpt._storage.io.stage import Stage
from tfckpt._storage.io.staging import staged, staged_file
from tfckpt._storage.tensors.batches import all_sound, each
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.partitioned import pieces
from tfckpt._writers.upgrade import as_meta_graph, with_v2_saver
from tfckpt.errors import Error, ExistsError

_FINGERPRINT = "fingerprint.pb"
_CHECKSUMS = "saved_model.checksums.json"


def _check(data: Data) -> None:
    for piece in pieces(data):
        piece.check()


def stage_bundle(stage: Stage, prefix: str, contents: Contents) -> None:
    if contents.bundle_files:
        # Unedited: keep the shards, padding and byte order too.
        each(_check, list(contents.data.values()), "Verifying", shortcut=all_sound)
        *shards, index = contents.bundle_files
        for number, shard in enumerate(shards):
            if shard.is_file():  # one that holds no tensor may be absent
                stage.copy(prefix + shard_suffix(number, len(shards)), shard)
        stage.copy(prefix + ".index", index)
        return
    with stage.create(prefix + shard_suffix(0, 1)) as out:
        entries = write_data(out, contents.data)
    with stage.create(prefix + ".index") as out:
        write_index(out, entries)


def _members(prefix: File) -> list[str]:
    """The files of whatever checkpoint is at the prefix now, the index last."""
    shards = [file.name for file in data_shards(prefix)]
    v1 = [file.name for file in [prefix, *v1_shards(prefix)] if file.is_file() and kind_of(file) == "table"]
    return [*shards, prefix.name + ".meta", *v1, prefix.name + ".index"]


def _earlier_checkpoint(prefix: File) -> list[str]:
    """A .meta or an .index with no data beside it may be a whole run's graph, or another program's file."""
    *data, index = members = _members(prefix)
    has_index = prefix.plus(".index").is_file() and kind_of(prefix.plus(".index")) == "table"
    if not has_index and data == [prefix.name + ".meta"]:
        first_shard = prefix.plus(shard_suffix(0, 1))  # for a store that cannot be listed
        if not first_shard.is_file():
            refuse_strangers(prefix.parent, [*data, index], "checkpoint")
    return list(dict.fromkeys([prefix.name + shard_suffix(0, 1), *members]))


def _earlier_saved_model(directory: File, checksums: Checksums) -> list[str]:
    """An asset that someone added or changed stays. Any other part would be taken for the new model's."""
    refuse_links(directory, ["variables/"])
    prefix = directory.child("variables/variables")
    variables = [f"variables/{name}" for name in dict.fromkeys([prefix.name + shard_suffix(0, 1), *_members(prefix)])]
    assets = files_below(directory, ASSET_FOLDERS)
    others = [*(name for name in SAVED_MODEL_PARTS if name not in ASSET_FOLDERS), *SAVED_MODEL_GRAPHS, *variables]
    if not any(directory.child(name).is_file() for name in (*SAVED_MODEL_GRAPHS, _CHECKSUMS)):
        refuse_strangers(directory, [*assets, *others], "SavedModel")  # the folder is someone's own
    return [_CHECKSUMS, *checksums.unchanged(assets), *others]


def _refuse_inside(directory: File, contents: Contents) -> None:
    """An output among a SavedModel's assets would become a part of that model."""
    if contents.source and contents.source.file.name in SAVED_MODEL_GRAPHS and directory.on_disk:
        place = Path(directory.path).resolve()
        for part in map(contents.source.file.parent.child, (*ASSET_FOLDERS, "variables")):
            if place.is_relative_to(Path(part.path).resolve()):
                raise ExistsError(f"lies in {part}, which is part of the input; write to another path", file=directory)


@contextmanager
def staged_saved_model(directory: File, overwrite: bool, source: Contents, size: int = 0) -> Iterator[Stage]:
    """Write the assets, then the graph, then `stage_bundle(stage, "variables/variables", ...)`."""
    _refuse_inside(directory, source)
    checksums = Checksums(directory, _CHECKSUMS)
    replaces = partial(_earlier_saved_model, directory, checksums)
    with staged(directory, replaces, overwrite, source.inputs(), size, checksums=checksums) as stage:
        yield stage
        stage.write(_CHECKSUMS, manifest.encoded(blank(len(stage.names) + 1)))
        stage.publish_first(_CHECKSUMS)


def _thawed_meta(source: GraphSource) -> bytes | None:
    from tfckpt._analysis.frozen_weights import frozen_weights
    from tfckpt._writers.new_saver import thawed

    try:
        weights = frozen_weights(source.network.graph)
        return as_meta_graph(thawed(source.network, weights)) if weights else None
    except Error as error:
        warnings.warn(f"{error} (its constants are written without the graph)", stacklevel=6)
        return None


def _meta(contents: Contents) -> bytes | None:
    source = contents.source_as(GraphSource)
    if source is None or source.network.traced:
        return None
    if contents.format == "frozen_graph":
        return _thawed_meta(source)
    network = with_v2_saver(source.network)
    as_read = network is source.network and network.kind == "meta" and not source.is_text
    return source.content() if as_read else as_meta_graph(network)


def write_checkpoint(contents: Contents, prefix: File, overwrite: bool) -> None:
    replaces, enter = partial(_earlier_checkpoint, prefix), partial(record, prefix, contents.files)
    with staged(prefix.parent, replaces, overwrite, contents.inputs(), then=enter) as stage:
        if (meta := _meta(contents)) is not None:
            stage.write(prefix.name + ".meta", meta)
        stage_bundle(stage, prefix.name, contents)


def write_frozen_graph(contents: Contents, target: File, overwrite: bool) -> None:
    assert isinstance(contents.source, GraphSource)
    with staged_file(target, overwrite, contents.inputs()) as out:
        out.write(contents.source.content())


def _companions(source: GraphSource, origin: File) -> list[str]:
    """The files to copy as they are. On a web server, only the graph can tell which assets there are."""
    folder = source.folder(origin)
    names = list(walk(origin, (name for name in SAVED_MODEL_PARTS if name != _FINGERPRINT)))
    if origin.remote and not origin.names():
        names += dict.fromkeys(f"assets/{name}" for name in assets_of(source.network).values())
        cause = "cannot be listed, so if it has files that its graph does not name, those assets were not copied"
        warnings.warn(f"{origin} {cause}", stacklevel=5)
    for name in names:
        folder.require(origin.child(name))
    return names


def write_saved_model(contents: Contents, directory: File, overwrite: bool) -> None:
    source, origin = contents.source_as(GraphSource), contents.origin
    assert source is not None
    assert origin is not None
    companions = _companions(source, origin)
    with staged_saved_model(directory, overwrite, contents) as stage:
        for name in companions:
            if name != KERAS_METADATA or source.edited_metadata is None:
                stage.copy(name, origin.child(name))
        if source.edited_metadata:
            stage.write(KERAS_METADATA, source.edited_metadata)
        # The fingerprint hashes the index and the graph. TensorFlow loads a model that has none.
        if contents.bundle_files and source.edited is None and origin.child(_FINGERPRINT).is_file():
            source.folder(origin).require(origin.child(_FINGERPRINT))
            stage.copy(_FINGERPRINT, origin.child(_FINGERPRINT))
        stage.write(SAVED_MODEL_GRAPHS[source.is_text], source.content())
        stage_bundle(stage, "variables/variables", contents)

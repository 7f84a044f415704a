"""`save`: from a checkpoint or a mapping of arrays to files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.endings import refuse_other_ending
from tfckpt._model.files.formats import FORMATS, PREFIXED, Format, imported, writable
from tfckpt._model.files.read import Path, Source, configs_beside, contents_of
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._storage.formats.directory import DATA_SHARD
from tfckpt._storage.formats.portable import cannot_hold
from tfckpt._storage.io import progress
from tfckpt._storage.io.files import File, output_at
from tfckpt._storage.io.refusals import NoSpaceError
from tfckpt._storage.io.sniff import kind_of
from tfckpt._storage.io.staging import require_space
from tfckpt._storage.tensors.batches import total_bytes
from tfckpt._storage.tensors.data import Data, InMemory, by_key
from tfckpt._storage.tensors.tensor import Tensor
from tfckpt.errors import ExistsError, UsageError

_OTHER_WORDS_FOR_CHECKPOINT = ("v2", "tf", "tensorflow")


def contents_of_mapping(mapping: Mapping[str, Any]) -> Contents:
    """A `Tensor` stays lazy; anything else is taken as an array."""
    data, sources = dict[str, Data](), dict[Contents, None]()
    for name, value in mapping.items():
        if not isinstance(name, str):
            raise UsageError(f"names must be strings, and {name!r} is not")
        data[name] = value._data if isinstance(value, Tensor) else InMemory(value, name)
        if isinstance(value, Tensor) and isinstance(value._binder, Contents):
            sources[value._binder] = None
    files = dict.fromkeys(file for source in sources for file in (*source.files, *configs_beside(source)))
    metadata = next(iter(sources)).metadata if len(sources) == 1 else {}
    return Contents(by_key(data), "bundle", files=tuple(files), metadata=metadata)


def _is_saved_model(contents: Contents) -> bool:
    network = contents.network if contents.format == "saved_model" else None
    return network is not None and network.kind == "saved_model"


def _format_for(contents: Contents, target: File, chosen: str | None) -> Format:
    if chosen is None:
        usual = "saved_model" if _is_saved_model(contents) else "bundle"
        if contents.format == "frozen_graph" and contents.changes:  # its inputs were resized
            usual = "frozen_graph"
        implied = (format for format in FORMATS.values() if target.name.lower().endswith(format.endings))
        return next((format for format in implied if format.writer), FORMATS[usual])
    format = writable().get("checkpoint" if chosen in _OTHER_WORDS_FOR_CHECKPOINT else chosen) or FORMATS.get(chosen)
    if format is None or format.saved_as is None:
        raise UsageError(f"unknown format {chosen!r}; choose from {', '.join(writable())}")
    if chosen == "saved_model" and not _is_saved_model(contents):
        cause = "only a SavedModel can be saved as one. To make one from a graph, use `tfckpt export --to saved_model`"
        raise UsageError(cause, file=contents.origin)
    return format


def _prefix(contents: Contents, target: File, is_folder: bool) -> File:
    if is_folder:
        name = contents.origin.name if contents.origin and contents.format in PREFIXED else ""
        target = target.child(name or "model.ckpt")
    elif target.name.endswith(".index") or DATA_SHARD.fullmatch(target.name):
        raise UsageError("names one file of a checkpoint; give the prefix, without that ending", file=target)
    # `PREFIX.index` would hide whatever has the name PREFIX itself.
    if target.is_dir():
        cause = f"is a folder; to write into it, end the path with a slash or give a name, as in {target.name}/model"
        raise ExistsError(cause, file=target)
    if target.is_file() and kind_of(target) not in ("table", "state") and not target.plus(".index").is_file():
        raise ExistsError("exists and is no checkpoint, so it cannot be the prefix of one; choose another", file=target)
    return target


def _require_space(contents: Contents, target: File, format: str, size: int) -> None:
    try:
        require_space(target, size)
    except NoSpaceError:
        for data in contents.data.values():
            data.check_size()  # the size may be damage in the source
        least = sum(_least_bytes(data, format) for data in contents.data.values())
        require_space(target, least)


def _least_bytes(data: Data, format: str) -> int:
    if format == "csv":
        return 2 * data.size  # a digit and a comma
    may_be_left_out = not data.dtype.itemsize
    return 0 if format != "checkpoint" and may_be_left_out else data.nbytes


def _refuse_chosen_text(contents: Contents) -> None:
    """A whole model's strings stay behind in its own files. Any that the caller chose or computed are wanted."""
    for key, data in contents.data.items() if contents.origin is None else ():
        if data.dtype.kind == "string" and not key.endswith((OBJECT_GRAPH_KEY, "/OBJECT_CONFIG_JSON")):
            raise cannot_hold(key, data.dtype, "safetensors")


def _place(contents: Contents, target: File, is_folder: bool, format: Format) -> File:
    """What the format's writer is given."""
    if format.saved_as == "checkpoint":
        return _prefix(contents, target, is_folder)
    if not target.remote and target.plus(".index").is_file():
        raise ExistsError("is the prefix of a checkpoint, which would hide the output; choose another", file=target)
    if is_folder and format.saved_as == "npy" and target.name.lower().endswith(".npy"):
        return target.child("model.npy")  # or else the folder's name would be taken for a file's
    return target.child(format.default_name) if is_folder and format.default_name else target


def _options_for(source: object, target: str, options: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """Options that are meant for the target's store would mean nothing to another kind of store."""
    scheme, remote, _ = target.partition("://")
    return options if not remote or str(source).startswith(scheme + remote) else None


def save(
    mapping: Source | Mapping[str, Any],
    path: Path,
    format: str | None = None,
    overwrite: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    *,
    shard_size: int | None = None,
) -> str:
    """Write a checkpoint, or any mapping of arrays, and return the path that opens it.

    `format` goes by the ending unless it is given: `npz`, `safetensors`, `csv` (one tensor), `npy` (one
    tensor, or without that ending a folder), `keras` (for tensors that were read from a Keras file),
    otherwise `checkpoint`, a V2 prefix with its .meta and state file. A SavedModel stays a `saved_model`
    directory. The ending of any other format, such as .tflite or .pt, is refused. `shard_size` splits
    safetensors into files of at most that many bytes of values, with an index. What a format cannot hold is
    widened or left out, with a warning. Nothing is replaced without `overwrite`, and an input never is.
    """
    typed = os.fsdecode(path)
    if isinstance(mapping, Mapping) and not isinstance(mapping, Checkpoint):
        contents = contents_of_mapping(mapping)
    else:
        contents = contents_of(mapping, _options_for(mapping, typed, storage_options))
    target, is_folder = output_at(path, storage_options), typed.endswith(("/", os.sep))
    chosen = _format_for(contents, target, format)
    name = chosen.saved_as or "frozen"
    if format is None and not is_folder:
        refuse_other_ending(target, name, contents)
    if shard_size is not None and (name != "safetensors" or shard_size < 1):
        raise UsageError("a shard size must be a positive number of bytes, and works only for safetensors", file=target)
    if name == "safetensors":
        _refuse_chosen_text(contents)
    size = total_bytes(contents.data.values())
    _require_space(contents, target, name, size)
    target = _place(contents, target, is_folder, chosen)
    options = {"shard_size": shard_size} if shard_size else {}
    with progress.task("Writing", size):
        written: File | None = imported(chosen.writer)(contents, target, overwrite, **options)
    return (written or target).path


def save_arrays(arrays: Mapping[str, Any], path: Path, overwrite: bool, inputs: Iterable[File]) -> str:
    """`save`, for arrays that were computed from these files, which it must therefore not replace."""
    return save(Checkpoint(replace(contents_of_mapping(arrays), files=tuple(inputs))), path, overwrite=overwrite)

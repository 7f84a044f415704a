"""`save`: from a checkpoint or a mapping of arrays to files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import Any

from tfckpt._checkpoint import Checkpoint, Contents, by_key
from tfckpt._formats.csv import write_csv
from tfckpt._formats.directory import DATA_SHARD, INDEX_ENDING
from tfckpt._formats.keras.writer import write_keras
from tfckpt._formats.numpy.folder import write_npy_folder, write_one_npy
from tfckpt._formats.numpy.npz import write_npz
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._formats.safetensors.shards import SHARD_BYTES, write_shards
from tfckpt._formats.safetensors.single import write_safetensors
from tfckpt._formats.tensorflow_writer import write_checkpoint, write_saved_model
from tfckpt._io import progress
from tfckpt._io.files import File, file_at
from tfckpt._io.staging import staged_file
from tfckpt._tensors.data import Data, InMemory
from tfckpt._tensors.tensor import Tensor
from tfckpt.errors import UsageError

_SINGLE_FILE = {"npz": write_npz, "safetensors": write_safetensors, "npy": write_one_npy, "csv": write_csv}
_FORMATS = ("checkpoint", "saved_model", "keras", *_SINGLE_FILE)
_ALIASES = dict.fromkeys(("bundle", "object", "v2", "tf", "tensorflow"), "checkpoint")
_ALIASES |= dict.fromkeys(("keras_h5", "keras_zip"), "keras")
_ENDINGS = {f".{format}": format for format in _SINGLE_FILE} | {INDEX_ENDING: "safetensors"}
_ENDINGS |= dict.fromkeys((".h5", ".hdf5", ".keras"), "keras")
_OTHER_ENDINGS = (".pb", ".meta", ".pt", ".pth", ".bin", ".onnx", ".tflite", ".pkl", ".json", ".txt")


def contents_of_mapping(mapping: Mapping[str, Any]) -> Contents:
    """A `Tensor` stays lazy; anything else is taken as an array."""
    data, files = dict[str, Data](), dict[File, None]()
    for name, value in mapping.items():
        if not isinstance(name, str):
            raise UsageError(f"names must be strings, and {name!r} is not")
        data[name] = value._data if isinstance(value, Tensor) else InMemory(value, name)
        if isinstance(value, Tensor) and isinstance(value._binder, Contents):
            files.update(dict.fromkeys(value._binder.files))
    return Contents(by_key(data), "bundle", files=tuple(files))


def _is_saved_model(contents: Contents) -> bool:
    return contents.format == "saved_model" and contents.graph is not None and contents.graph.kind == "saved_model"


def _format_for(contents: Contents, target: File, chosen: str | None) -> str:
    if chosen is None:
        usual = "saved_model" if _is_saved_model(contents) else "checkpoint"
        return next((format for ending, format in _ENDINGS.items() if target.name.lower().endswith(ending)), usual)
    chosen = _ALIASES.get(chosen, chosen)
    if chosen not in _FORMATS:
        raise UsageError(f"unknown format {chosen!r}; choose from {', '.join(_FORMATS)}")
    if chosen == "saved_model" and not _is_saved_model(contents):
        raise UsageError("only a SavedModel can be saved as one", file=contents.origin)
    return chosen


def _prefix(contents: Contents, target: File, typed: str) -> File:
    if typed.endswith(("/", os.sep)):
        named = contents.origin and contents.format in ("v1", "bundle", "object")
        return target.child(contents.origin.name if named and contents.origin else "model.ckpt")
    if target.name.endswith(".index") or DATA_SHARD.fullmatch(target.name):
        raise UsageError("names one file of a checkpoint; give the prefix, without that ending", file=target)
    if target.name.endswith(_OTHER_ENDINGS):
        warnings.warn(f"{target} is written as a TensorFlow checkpoint's prefix, despite its ending", stacklevel=4)
    return target


def _write(contents: Contents, target: File, typed: str, format: str, overwrite: bool, shard_size: int | None) -> File:
    """Returns the path that opens the result."""
    if format == "checkpoint":
        target = _prefix(contents, target, typed)
        write_checkpoint(contents, target, overwrite)
    elif format == "saved_model":
        write_saved_model(contents, target, overwrite)
        if (origin := contents.origin) and origin.remote and not origin.names():
            warnings.warn(f"{origin} cannot be listed, so any assets were not copied", stacklevel=3)
    elif format == "keras":
        write_keras(contents, target, overwrite)
    elif format == "npy" and not target.name.lower().endswith(".npy"):
        write_npy_folder(contents, target, overwrite)
    else:
        target = target.child(f"model.{format}") if typed.endswith(("/", os.sep)) else target
        if format == "safetensors" and (shard_size or target.name.endswith(INDEX_ENDING)):
            return write_shards(contents, target, overwrite, shard_size or SHARD_BYTES)
        with staged_file(target, overwrite, contents.files) as out:
            _SINGLE_FILE[format](out, contents.data)
    return target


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
    directory. `shard_size` splits safetensors into files of at most that many bytes of values, with an
    index. What a format cannot hold is widened or left out, with a warning. Nothing is replaced without
    `overwrite`, and an input never is.
    """
    typed = os.fsdecode(path)
    if isinstance(mapping, Mapping) and not isinstance(mapping, Checkpoint):
        contents = contents_of_mapping(mapping)
    else:
        contents = contents_of(mapping, _options_for(mapping, typed, storage_options))
    target = file_at(path, storage_options)
    format = _format_for(contents, target, format)
    if shard_size is not None and (format != "safetensors" or shard_size < 1):
        raise UsageError("a shard size is a positive number of bytes, and only for safetensors", file=target)
    with progress.task("Writing", sum(data.nbytes for data in contents.data.values())):
        return _write(contents, target, typed, format, overwrite, shard_size).path

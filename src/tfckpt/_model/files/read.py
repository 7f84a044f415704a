"""From a source, as the user gives it, to `Contents`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

from tfckpt import _names
from tfckpt._collector import collector_paused
from tfckpt._lazy import Array, np
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.downloads import entered
from tfckpt._model.files.formats import FORMATS, format_of, imported
from tfckpt._model.files.locate import Found, locate, without_contradicting_graph
from tfckpt._readers.tensorflow.meta_graph import constant_roles
from tfckpt._readers.tensorflow.object_graph import OBJECT_GRAPH_KEY
from tfckpt._readers.tensorflow.source import GraphSource
from tfckpt._storage.formats.bundle.reader import Bundle
from tfckpt._storage.formats.v1 import is_v1, read_v1
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File, file_at
from tfckpt._storage.io.model_folder import SAVED_MODEL_GRAPHS
from tfckpt._storage.io.table import Table
from tfckpt._storage.tensors.batches import each
from tfckpt._storage.tensors.data import Data, by_key
from tfckpt.errors import CorruptError, NotFoundError, UsageError

if TYPE_CHECKING:
    from tfckpt._storage.formats.interface import Opened

Path: TypeAlias = str | os.PathLike[str]
Source: TypeAlias = Path | Checkpoint


def tensorflow_contents(found: Found, data: Mapping[str, Data], format: str, files: tuple[File, ...]) -> Contents:
    return Contents(data, format, found.origin, (*files, found.graph.file) if found.graph else files, found.graph)


def bundle_contents(found: Found, bundle: Bundle) -> Contents:
    format = found.kind if found.kind == "saved_model" or OBJECT_GRAPH_KEY not in bundle.data else "object"
    files = (*(shard.file for shard in bundle.shards), bundle.index)
    return replace(tensorflow_contents(found, bundle.data, format, files), bundle_files=files)


def _checkpoint(found: Found) -> Contents:
    tables = [Table(file) for file in found.tables]
    if found.kind == "v1" or is_v1(tables[0]):
        return tensorflow_contents(found, read_v1(tables), "v1", found.tables)
    return bundle_contents(found, Bundle(tables[0], found.prefix))


def _frozen(found: Found, graph: GraphSource) -> Contents:
    data = graph.network.constants()
    return Contents(by_key(data), "frozen_graph", found.origin, (graph.file,), graph, constant_roles(data))


def _indexed(index: File) -> tuple[str, Opened]:
    """The format of the files that a manifest lists, and their tensors."""
    from tfckpt._storage.formats import manifest

    kind, entries = manifest.read_manifest(index)
    if kind == manifest.NPY_MAP:
        from tfckpt._storage.formats.npy import read_npy_folder

        return "npy", read_npy_folder(index, entries)
    shards = manifest.listed_shards(index, entries)
    format = "keras_h5" if any(shard.name.endswith(".h5") for shard in shards) else "safetensors"
    if stray := next((shard for shard in shards if format_of(shard) != format), None):
        raise CorruptError(accident(stray) or "is neither safetensors nor Keras weights", file=stray)
    if format == "keras_h5":
        return format, imported(FORMATS[format].reader)(index, shards)
    from tfckpt._storage.formats.safetensors import read_shards

    return format, read_shards(index, entries, shards)


def read_found(found: Found) -> Contents:
    if found.graph:
        found.graph.file.pin()  # it is read only when it is needed
    if found.tables:
        return _checkpoint(found)
    if found.graph and found.kind == "frozen_graph":
        return _frozen(found, found.graph)
    if found.graph:
        return tensorflow_contents(found, {}, "graph", ())
    if found.kind == "config":
        from tfckpt._model.files.keras.joined.beside import with_weights

        return with_weights(found.origin, lambda file: read_found(locate(file)))
    if found.kind == "manifest":
        format, opened = _indexed(found.origin)
    else:
        format, opened = found.kind, imported(FORMATS[found.kind].reader)(found.origin)
    if opened.source:
        opened.source.file.pin()
    return Contents(format=format, **opened._replace(data=by_key(opened.data))._asdict())


def tensorflow_graph_at(place: File) -> GraphSource | None:
    """A graph file, a SavedModel or a checkpoint that has one. None for a model or a config of another kind."""
    names = [place, place.plus(".meta"), *(place.child(name) for name in SAVED_MODEL_GRAPHS)]
    file = next((file for file in names if file.is_file() and not file.name.endswith(".index")), None)
    if file is None:
        return locate(place).graph
    from tfckpt._model.files.keras.joined.config_file import is_config_text

    return None if is_config_text(file) or format_of(file) else GraphSource(file)


def graph_at(place: File) -> GraphSource:
    """The TensorFlow graph that the user supplied."""
    if (source := tensorflow_graph_at(entered(place))) is None:
        raise NotFoundError("has no TensorFlow graph; name a .meta, a .pbtxt, a .pb or a SavedModel", file=place)
    return source


def configs_beside(contents: Contents) -> list[File]:
    """The files that may describe the model of these weights, if that is yet to be found out."""
    origin, is_bare = contents.origin, not (contents.source or contents.changes or contents.why_no_graph)
    if origin is None or not is_bare or contents.format not in ("keras_h5", "object"):
        return []
    from tfckpt._model.files.keras.joined.config_file import configs_in, stem_of

    return configs_in(origin.parent, stem_of(origin))


def with_config_beside(contents: Contents) -> Contents:
    """Keras weights, joined with the JSON of their model if that lies beside them."""
    if not (configs := configs_beside(contents)):
        return contents
    from tfckpt._model.files.keras.joined.beside import with_config

    return with_config(contents, configs)


def contents_of(
    source: Source, storage_options: Mapping[str, Any] | None = None, *, weights: bool = True, graph: bool = True
) -> Contents:
    """With `weights` false, a graph whose checkpoint is absent will do. With `graph` false, none is needed."""
    contents = opened(source, storage_options, weights=weights, graph=graph)
    return with_config_beside(contents) if graph else contents


def opened(
    source: Source, storage_options: Mapping[str, Any] | None = None, *, weights: bool = True, graph: bool = True
) -> Contents:
    """As `contents_of`, but a Keras config is not looked for yet, since listing needs none."""
    if storage_options and not isinstance(storage_options, Mapping):
        raise UsageError(f"storage_options must be a mapping, not {storage_options!r}; to choose tensors, use select")
    if isinstance(source, Checkpoint):
        contents = source._contents
    elif source == "":
        raise NotFoundError("the path of the checkpoint is empty; write '.' for the current directory")
    else:
        contents = read_found(locate(file_at(source, storage_options)))
        contents = without_contradicting_graph(contents) if graph else contents
    if weights and contents.format == "graph":
        raise NotFoundError(
            "is only a graph: its weights are in a .index and .data files, which are not beside it. "
            "`tfckpt graph` can describe it, and `tfckpt repair` can rebuild a lost .index",
            file=contents.origin,
        )
    return contents


def without_variants(data: Mapping[str, Data]) -> Mapping[str, Data]:
    """The tensors that have a NumPy form. The caller's caller is warned of the others."""
    left = [key for key, tensor in data.items() if tensor.dtype.kind == "opaque"]
    if not left:
        return data
    warnings.warn(f"left out {_names.quoted(left)}: variants have no NumPy form", stacklevel=3)
    return {key: tensor for key, tensor in data.items() if tensor.dtype.kind != "opaque"}


def _load_batch(batch: list[Data], pieces: list[bytearray]) -> list[Array]:
    arrays, array, dtype = [], np.ndarray, None
    for data, raw in zip(batch, pieces, strict=True):
        if data.dtype is not dtype:
            dtype, numpy_dtype = data.dtype, data.dtype.numpy
        arrays.append(array(data.shape, numpy_dtype, raw))
    return arrays


def load(
    source: Source,
    patterns: str | Iterable[str] | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Array]:
    """The tensors as writable, checksummed NumPy arrays. Variants are left out, with a warning.

    `load(path)` reads every tensor. `load(path, ["fc1/*"])` reads those that match the names, scopes or globs.
    `storage_options` go to fsspec for a URL.
    """
    if isinstance(patterns, Mapping):
        raise UsageError("the second argument chooses tensors; pass a store's options as storage_options=")
    with collector_paused():
        contents = contents_of(source, storage_options, graph=False)
        data = contents.data
        if patterns is not None:
            data = {key: data[key] for key in contents.select(_names.listed(patterns))}
        wanted = without_variants(data)
        loaded = each(lambda data: data.load(), list(wanted.values()), "Reading", shortcut=_load_batch)
        arrays = dict(zip(wanted, loaded, strict=True))
        del contents, data, wanted  # or the collector would go through them all when it resumes
    return arrays

"""Writing a joined model as one Keras file. No file can be the template, so it is laid out from the config."""

from __future__ import annotations

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras import hdf5
from tfckpt._model.files.keras.datasets import OTHERWISE, check_dtypes, write_hdf5, write_list
from tfckpt._model.files.keras.joined.places import planned
from tfckpt._model.files.keras.joined.source import JoinedSource
from tfckpt._model.files.keras.names import is_positional
from tfckpt._readers.keras.entries import Entry, class_in, dicts_in
from tfckpt._readers.keras.model import OPERATION, KerasLayer
from tfckpt._readers.keras.source import LAYERS_GROUP
from tfckpt._readers.keras.weights import saved_order
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import CONFIG_MEMBER, METADATA_MEMBER, WEIGHTS_MEMBER
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.data import Data
from tfckpt.errors import UnsupportedError, UsageError


def write_joined(contents: Contents, source: JoinedSource, target: File, overwrite: bool) -> None:
    if source.outdated:
        raise UnsupportedError(f"cannot be written. {source.outdated}, or {OTHERWISE}", file=target)
    model, name = source.read(contents.data), target.name.lower()
    is_zipped = not name.endswith((".h5", ".hdf5"))
    _check_ending(source, model, target, is_zipped)
    is_listed = not is_zipped and (not name.endswith(".weights.h5") or not _has_paths(model))
    keys, describe = _listed(source, model) if is_listed else _positional(contents, source, model)
    check_dtypes({key: contents.data[key] for key in keys.values()}, target, model.release.major == 3 and not is_listed)
    data = {path: contents.data[key] for path, key in keys.items()}
    with staged_file(target, overwrite, contents.inputs()) as out:
        if is_zipped:
            _write_archive(out, source, data, describe)
        else:
            write_hdf5(out, data, describe)
    if any(contents.binding(key).role == "optimizer" for key in contents.data.keys() - set(keys.values())):
        warnings.warn(f"{target} gets the model without its optimizer's state", stacklevel=4)
    if not (is_listed or is_zipped) and source.is_changed:
        warnings.warn(f"{target} gets the weights alone; write .keras to keep the changed config", stacklevel=4)


def _has_paths(model: KerasLayer) -> bool:
    """Whether the release that wrote the config has .keras and .weights.h5 files."""
    return model.entry.states_module or any(layer.entry.states_module for layer in model.children)


def _check_ending(source: JoinedSource, model: KerasLayer, target: File, is_zipped: bool) -> None:
    if is_zipped and not _has_paths(model):
        cause = f"Keras {source.saved.version} could not load this config from a .keras file; use .h5"
        raise UsageError(f"{cause}. For Keras 3, use `tfckpt export`", file=target)
    wants_list = target.name.lower().endswith((".h5", ".hdf5")) and not target.name.lower().endswith(".weights.h5")
    custom = next((layer for layer in model.walk() if not layer.built_in and layer.weights), None)
    if custom and _has_paths(model) and wants_list != (source.saved.groups is not None):
        cause = f"the weights of the custom layer {custom.name!r} have no known place under this ending"
        raise UsageError(f"{cause}; use {'.keras' if wants_list else '.h5'}", file=target)


def _listed(source: JoinedSource, model: KerasLayer) -> tuple[dict[str, str], Callable[[Any], None]]:
    """The key for each path of an .h5 file, and what writes its attributes."""
    layers = [layer for layer in model.children if not layer.is_implied and layer.kind != OPERATION]
    groups = {layer.name: _in_saved_order(source, layer) for layer in layers}
    config = source.json()
    Entry(config).forget_compiled()

    def describe(root: Any) -> None:
        text = hdf5.library().string_dtype("ascii")  # Keras up to 2.4 decodes these, so they have to be bytes
        root.attrs.create("model_config", json.dumps(config), dtype=text)
        layers = root.create_group(LAYERS_GROUP)
        for holder in (root, layers):
            holder.attrs.create("keras_version", _names.encode(source.saved.version), dtype=text)
            holder.attrs.create("backend", _names.encode(source.saved.backend or "tensorflow"), dtype=text)
        write_list(layers, "layer_names", list(groups))
        for name, weights in groups.items():
            write_list(layers.require_group(_names.encode(name)), "weight_names", list(weights))

    keys = {f"{LAYERS_GROUP}/{name}/{own}": key for name, weights in groups.items() for own, key in weights.items()}
    return keys, describe


def _in_saved_order(source: JoinedSource, layer: KerasLayer) -> dict[str, str]:
    """The keys of a layer of the outermost model, by their names in its group."""
    if any(not part.built_in and part.weights for part in layer.walk()):  # only the file knows their order
        keys = {source.place(key): key for key in layer.all_keys()}
        paths = (source.saved.groups or {})[layer.name]
        return {path.removeprefix(f"{LAYERS_GROUP}/{layer.name}/"): keys[path] for path in paths}
    scopes = dict(layer.scoped((layer.name,)))
    names: dict[str, str] = {}
    for part, name in saved_order(layer):
        names.setdefault(part.weights[name], "/".join([*scopes[part], f"{name}:0"]))
    return {name: key for key, name in names.items()}


def _positional(
    contents: Contents, source: JoinedSource, model: KerasLayer
) -> tuple[dict[str, str], Callable[[Any], None]]:
    """The same for a .weights.h5 file. Weights that came in this layout keep their optimizer."""
    plan = planned(source.saved, source.file)
    if source.saved.groups is None:
        has_own_paths = source.keeps_paths and is_positional(contents.data)
        keys = {source.place(key): key for key in (contents.data if has_own_paths else model.all_keys())}
        plan = model
    else:
        pairs = zip(plan.walk(), model.walk(), strict=True)
        keys = {path: layer.weights[name] for own, layer in pairs for name, path in own.weights.items()}

    def describe(root: Any) -> None:
        for layer in plan.walk():
            if layer.group is not None:
                root.require_group(_names.encode(f"{layer.group}/vars")).attrs["name"] = layer.name

    return keys, describe


def _write_archive(
    out: IO[bytes], source: JoinedSource, data: Mapping[str, Data], describe: Callable[[Any], None]
) -> None:
    config = source.json()
    if not (root := Entry(config)).states_module:  # tf-keras's `to_json` states it for the layers alone
        config = Entry.new("Sequential" if root.kind == "Sequential" else "Model", root.config).json
    if not any(path.startswith("optimizer") for path in data):  # Keras would look for its state
        for entry in filter(class_in, dicts_in(config)):
            Entry(entry).forget_compiled()
    with zipfile.ZipFile(out, "w") as archive, tempfile.TemporaryFile() as weights:
        archive.writestr(METADATA_MEMBER, json.dumps({"keras_version": source.saved.version}))
        archive.writestr(CONFIG_MEMBER, json.dumps(config))
        for path, read in source.saved.vocabularies.items():
            if moved := source.edits.moved(path):
                archive.writestr(f"assets/{moved}/vocabulary.txt", read())
        write_hdf5(weights, data, describe)  # HDF5 seeks as it writes, and a zip member cannot
        weights.seek(0)
        with archive.open(WEIGHTS_MEMBER, "w", force_zip64=True) as stream:
            shutil.copyfileobj(weights, stream)

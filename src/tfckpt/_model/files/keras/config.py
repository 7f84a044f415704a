"""Where a Keras file keeps its model's config."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

from tfckpt import _names
from tfckpt._model.files.keras import hdf5
from tfckpt._readers.keras.entries import reading_config
from tfckpt._readers.keras.source import LAYERS_GROUP, SavedConfig
from tfckpt._storage.io import limits
from tfckpt._storage.io.archives.zip import members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import CONFIG_MEMBER, METADATA_MEMBER, keras_folder_members
from tfckpt.errors import CorruptError, UnsupportedError

STATE_GROUP = "optimizer_weights"
_VOCABULARY = re.compile(r"assets/(.*)/vocabulary\.txt")


def config_in_h5(file: File) -> SavedConfig:
    """A file of weights alone has no config, but states the rest."""
    with hdf5.opened(file) as root:
        config = hdf5.text_attribute(root, "model_config") or ""
        weights = root.get(LAYERS_GROUP, root)
        groups, holders = _groups(weights, file), [root, weights]
        version, backend = (
            next(filter(None, (hdf5.text_attribute(holder, name) for holder in holders)), "")
            for name in ("keras_version", "backend")
        )
        training = hdf5.text_attribute(root, "training_config")
        state = _name_list(root[STATE_GROUP], "weight_names", file) if STATE_GROUP in root else []
    if not backend and version.startswith("1."):
        # Keras 1 does not name its backend, but the name of a TensorFlow variable ends with ":0".
        backend = "tensorflow" if any(key.endswith(":0") for keys in groups.values() for key in keys) else "theano"
    return SavedConfig(config, version, backend, groups, training, [f"{STATE_GROUP}/{name}" for name in state])


def listed_weights(file: File) -> dict[str, list[str]]:
    """The keys of each layer in an .h5 file, in Keras's order. The file need not have a config."""
    with hdf5.opened(file) as root:
        return _groups(root.get(LAYERS_GROUP, root), file)


def _groups(holder: Any, file: File) -> dict[str, list[str]]:
    groups, prefix = {}, "" if holder.name == "/" else f"{LAYERS_GROUP}/"
    for layer in _name_list(holder, "layer_names", file):
        names = _name_list(holder[_names.encode(layer)], "weight_names", file)
        groups[layer] = [f"{prefix}{layer}/{name}" for name in names]
    return groups


def _name_list(group: Any, attribute: str, file: File) -> list[str]:
    """A list that is too long for one attribute is cut into NAME0, NAME1 and so on."""
    names = []
    for piece in [attribute] if attribute in group.attrs else (f"{attribute}{number}" for number in count()):
        if piece not in group.attrs:
            break
        stored = group.attrs.get_id(piece)
        if len(stored.shape or ()) != 1 or stored.shape[0] * stored.dtype.itemsize > file.size():
            raise CorruptError(f"has a damaged list of {attribute}; copy it again", file=file)
        names += [_names.decode(name) if isinstance(name, bytes) else str(name) for name in group.attrs[piece]]
    return names


def _read_member(archive: File, member: zipfile.ZipInfo) -> bytes:
    if member.file_size > limits.HEADER_BYTES:
        cause = f"has a {member.filename} beyond the limit of {limits.HEADER_BYTES:,} bytes"
        raise UnsupportedError(cause, file=archive)
    with archive.open() as reader:
        return b"".join(span_of(reader, member).pieces(member.filename))


def config_in_archive(archive: File) -> SavedConfig:
    texts = {member.filename: partial(_read_member, archive, member) for member in members(archive)}
    return _from_members(texts, archive)


def config_in_folder(config: File) -> SavedConfig:
    return _from_members(_texts_in(config.parent), config.parent)


def vocabularies_in(folder: File) -> dict[str, Callable[[], bytes]]:
    return _vocabularies(_texts_in(folder))


def _texts_in(folder: File) -> dict[str, Callable[[], bytes]]:
    return {name: partial(file.read_all, limits.HEADER_BYTES) for name, file in keras_folder_members(folder).items()}


def _vocabularies(texts: Mapping[str, Callable[[], bytes]]) -> dict[str, Callable[[], bytes]]:
    return {found[1]: read for name, read in texts.items() if (found := _VOCABULARY.fullmatch(name))}


def _from_members(texts: Mapping[str, Callable[[], bytes]], model: File) -> SavedConfig:
    with reading_config(model):
        version = str(json.loads(texts[METADATA_MEMBER]())["keras_version"])
        return SavedConfig(texts[CONFIG_MEMBER](), version, vocabularies=_vocabularies(texts))

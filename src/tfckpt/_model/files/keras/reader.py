"""Keras files. A key is the path of an HDF5 dataset, as h5py shows it.

.h5, .hdf5      Keras 1 and 2: [model_weights/]LAYER/WEIGHT:0 and optimizer_weights/WEIGHT:0
.weights.h5     Keras 3: PATH/vars/N, where PATH leads through attributes and lists of layers
.weights.json   Keras 3: an index of several .weights.h5 files
.keras          a zip file of config.json, metadata.json, model.weights.h5 and any assets; or a folder of those
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from typing import Any

from tfckpt._lazy import Array
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import OtherFrameworkError
from tfckpt._model.files.keras.config import config_in_archive, config_in_folder, config_in_h5
from tfckpt._model.files.keras.hdf5 import read_hdf5
from tfckpt._model.files.keras.names import is_positional
from tfckpt._model.files.keras.roles import KerasBindings
from tfckpt._readers.keras.source import KerasSource
from tfckpt._storage.formats import manifest
from tfckpt._storage.formats.interface import Opened
from tfckpt._storage.io.archives.zip import Member, members, span_of
from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import CONFIG_MEMBER, DESCRIPTIONS, WEIGHTS_MEMBER, is_in_keras_folder
from tfckpt._storage.io.sniff import kind_of
from tfckpt._storage.tensors.data import Data, Forwarded
from tfckpt._storage.tensors.regions import Region, whole
from tfckpt.errors import CorruptError

_PICKLED = (
    "is a Keras archive that was saved with weights_format='npz', so its weights are pickles, which tfckpt never "
    "loads. If you trust it, load it with the Keras release that wrote it, and save it again with `model.save`"
)


def weights_member(archive: File) -> Member:
    """The HDF5 file inside a .keras archive."""
    found = {member.filename: member for member in members(archive)}.get(WEIGHTS_MEMBER)
    if found is None:
        raise OtherFrameworkError(_PICKLED, file=archive)
    with archive.open() as reader:
        return Member(WEIGHTS_MEMBER, span_of(reader, found))


def hdf5_files(contents: Contents) -> Sequence[File]:
    """Those that a Keras file's tensors were read from."""
    origin = contents.origin
    assert origin is not None
    if contents.format == "keras_zip":
        return [weights_member(origin)]
    if kind_of(origin) == "manifest":
        return manifest.listed_shards(origin, manifest.read_manifest(origin)[1])
    return [origin]


def read_h5(origin: File, shards: Sequence[File] = ()) -> Opened:
    """With `shards`, the origin is their index."""
    data, names, with_config = read_hdf5(*(shards or [origin]))
    source = KerasSource(with_config, config_in_h5) if with_config else None
    files = (*shards, origin)
    if is_positional(data) and is_in_keras_folder(origin):
        source = KerasSource(origin.parent.child(CONFIG_MEMBER), config_in_folder)
        files += tuple(origin.parent.child(name) for name in DESCRIPTIONS)
    return Opened(data, origin, files, source, KerasBindings(data, names, source))


def read_archive(archive: File) -> Opened:
    member = weights_member(archive)
    try:
        listing = read_hdf5(member)
    except CorruptError:
        member.verify()  # the better explanation, if it applies
        raise
    seal = _Seal(member, len(listing.data))
    data: dict[str, Data] = {key: _Sealed(key, tensor, seal) for key, tensor in listing.data.items()}
    source = KerasSource(archive, config_in_archive)
    return Opened(data, archive, (archive,), source, KerasBindings(data, listing.names, source))


class _Seal:
    """The archive's one checksum, which covers all the tensors. It is computed once."""

    def __init__(self, member: Member, count: int) -> None:
        self.member, self.count = member, count
        self._read: set[str] = set()
        self._sound: bool | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seal, (self.member, self.count)

    def check(self, key: str) -> None:
        with self._lock:
            if self._sound is None:
                try:
                    self.member.verify()
                    self._sound = True
                except CorruptError:
                    self._sound = False
        if not self._sound:
            cause = "is among weights that fail the archive's checksum; copy the file again"
            raise CorruptError(cause, file=self.member, tensor=key)

    def reading(self, key: str) -> None:
        """Checking a remote archive means fetching all of it, so that waits until every tensor is wanted."""
        self._read.add(key)
        if not self.member.remote or len(self._read) == self.count:
            self.check(key)


class _Sealed(Forwarded):
    def __init__(self, key: str, source: Data, seal: _Seal) -> None:
        super().__init__(source)
        self.key, self.seal = key, seal

    def read(self, region: Region) -> Array:
        return self.load() if region == whole(self.shape) else self.source.read(region)

    def check(self, region: Region | None = None) -> None:
        self.seal.check(self.key)
        self.source.check(region)

    def load(self) -> Array:
        self.seal.reading(self.key)
        return self.source.load()

    def chunks(self) -> Iterator[Array]:
        self.seal.reading(self.key)
        return self.source.chunks()

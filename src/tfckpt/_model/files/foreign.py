"""The formats that are not TensorFlow's own. They are imported only when one is met."""

from __future__ import annotations

from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.keras.reader import read_keras, read_keras_zip, weights_member
from tfckpt._model.files.numpy.folder import read_npy_folder
from tfckpt._model.files.numpy.npy import read_npy
from tfckpt._model.files.numpy.npz import read_npz
from tfckpt._model.files.safetensors.shards import read_shards
from tfckpt._model.files.safetensors.single import read_safetensors
from tfckpt._storage.formats import manifest
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt._storage.io.sniff import kind_of
from tfckpt.errors import CorruptError


def _from_manifest(file: File) -> Contents:
    kind, entries = manifest.read_manifest(file)
    if kind == manifest.NPY_MAP:
        return read_npy_folder(file, entries)
    shards = manifest.listed_shards(file, entries)
    keras = any(shard.name.endswith(".h5") for shard in shards)
    for shard in shards:
        if kind_of(shard) != ("hdf5" if keras else "safetensors"):
            raise CorruptError(accident(shard) or "is neither safetensors nor Keras weights", file=shard)
    return read_keras(file, shards) if keras else read_shards(file, entries, shards)


def read_foreign(kind: str, file: File) -> Contents:
    if kind == "zip":
        member = weights_member(file)
        return read_keras_zip(file, member) if member else read_npz(file)
    if kind == "safetensors":
        return read_safetensors(file)
    if kind == "npy":
        array = read_npy(file)
        return Contents({array.name: array}, "npy", file, (file,))
    return _from_manifest(file) if kind == "manifest" else read_keras(file, [file])

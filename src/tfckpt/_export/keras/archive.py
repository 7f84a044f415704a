"""The .keras file: a zip of metadata.json, config.json and model.weights.h5."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from typing import IO, Any

from tfckpt._export.keras.models import to_json
from tfckpt._export.keras.parts import NewLayer, Weight
from tfckpt._model.files.keras import hdf5
from tfckpt._model.files.keras.folder import WEIGHTS_MEMBER
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Converted, Data, InMemory
from tfckpt._storage.tensors.regions import slices, tiles

#: The release whose rules the export follows. A reader goes by this to tell what each layer computes.
KERAS_VERSION = "3.16.0"


def _add(root: Any, path: str, weight: Weight) -> None:
    data = weight if isinstance(weight, Data) else InMemory(weight())
    if not data.dtype.in_numpy:  # Keras casts a weight as it loads it
        data = Converted(data, dtypes.BY_NAME["float32"])
    if data.size <= data.chunk_elements:
        root[path] = data.load()
        return
    data.check_size()
    data.check()
    dataset = root.create_dataset(path, data.shape, data.dtype.numpy)
    for region in tiles(data.shape, data.chunk_elements):
        dataset[slices(region)] = data.read(region)


def write_archive(model: NewLayer, out: IO[bytes]) -> None:
    with zipfile.ZipFile(out, "w") as archive, tempfile.TemporaryFile() as weights:
        archive.writestr("metadata.json", json.dumps({"keras_version": KERAS_VERSION}))
        archive.writestr("config.json", json.dumps(to_json(model)))
        with hdf5.library().File(weights, "w") as root:  # HDF5 seeks as it writes, and a zip member cannot
            root.create_group("vars")
            for path, weight in model.all_weights():
                _add(root, path, weight)
        weights.seek(0)
        with archive.open(WEIGHTS_MEMBER, "w", force_zip64=True) as stream:
            shutil.copyfileobj(weights, stream)

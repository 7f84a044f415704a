"""The formats that are not TensorFlow's own. They are imported only when one is met."""

from __future__ import annotations

from tfckpt._checkpoint import Contents
from tfckpt._formats.npz import read_npz
from tfckpt._formats.safetensors import read_safetensors
from tfckpt._io.files import File
from tfckpt.errors import UnsupportedError


def read_foreign(kind: str, file: File) -> Contents:
    if kind == "zip":
        return read_npz(file)
    if kind == "safetensors":
        return read_safetensors(file)
    raise UnsupportedError("is an HDF5 file, which tfckpt cannot read", file=file)

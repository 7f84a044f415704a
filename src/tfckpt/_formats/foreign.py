"""The formats that are not TensorFlow's own. They are imported only when one is met."""

from __future__ import annotations

from tfckpt._checkpoint import Contents
from tfckpt._formats.keras import read_keras, read_keras_zip, weights_member
from tfckpt._formats.npz import read_npz
from tfckpt._formats.safetensors import read_safetensors
from tfckpt._io.files import File


def read_foreign(kind: str, file: File) -> Contents:
    if kind == "zip":
        member = weights_member(file)
        return read_keras_zip(file, member) if member else read_npz(file)
    if kind == "safetensors":
        return read_safetensors(file)
    return read_keras(file, [file])

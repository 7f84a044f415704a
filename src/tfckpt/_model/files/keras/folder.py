"""A .keras archive that was unzipped, or that Keras saved with `zipped=False`."""

from __future__ import annotations

from tfckpt._storage.io.files import File
from tfckpt._storage.io.model_folder import ModelFolder, walk

WEIGHTS_MEMBER = "model.weights.h5"
CONFIG_MEMBER = "config.json"
DESCRIPTIONS = (CONFIG_MEMBER, "metadata.json")


def is_in_folder(weights: File) -> bool:
    """Whether the file is the weights of such a folder."""
    return weights.name == WEIGHTS_MEMBER and all(weights.parent.child(name).is_file() for name in DESCRIPTIONS)


def folder_members(folder: File) -> dict[str, File]:
    """The model's files, by the names that they have in an archive."""
    assets = {name: folder.child(name) for name in walk(folder, ["assets"])}
    own = ModelFolder(folder.child(WEIGHTS_MEMBER))
    for file in assets.values():
        own.require(file)
    return {name: folder.child(name) for name in (*DESCRIPTIONS, WEIGHTS_MEMBER)} | assets

"""A .keras archive that was unzipped, or that Keras saved with `zipped=False`."""

from __future__ import annotations

from tfckpt._io.files import File
from tfckpt.errors import UnsupportedError

WEIGHTS_MEMBER = "model.weights.h5"
CONFIG_MEMBER = "config.json"
DESCRIPTIONS = (CONFIG_MEMBER, "metadata.json")
#: A link that leads back to its own folder would give paths without end.
_MOST_ASSETS = 10_000


def is_in_folder(weights: File) -> bool:
    """Whether the file is the weights of such a folder."""
    return weights.name == WEIGHTS_MEMBER and all(weights.parent.child(name).is_file() for name in DESCRIPTIONS)


def folder_members(folder: File) -> dict[str, File]:
    """The model's files, by the names that they have in an archive."""
    paths = ["assets"]
    for path in paths:
        paths += [f"{path}/{name}" for name in folder.child(path).names()]
        if len(paths) > _MOST_ASSETS:
            raise UnsupportedError(f"has more files than the limit of {_MOST_ASSETS:,}", file=folder.child("assets"))
    assets = [path for path in paths if folder.child(path).is_file()]
    return {name: folder.child(name) for name in (*DESCRIPTIONS, WEIGHTS_MEMBER, *assets)}

"""Models as people download them: in an archive, and often a few folders down."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tfckpt._model.files.formats import format_of, model_endings, refuse_other_frameworks
from tfckpt._readers.tensorflow.source import may_be_graph
from tfckpt._readers.tfjs.description import descriptions_in
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.io.damage import archive_kind
from tfckpt._storage.io.files import ARCHIVE_ENDINGS, File
from tfckpt._storage.io.model_folder import SAVED_MODEL_GRAPHS

#: A file with one of these endings is a model or a part of one. If it is an archive instead, that is an accident.
_NOT_ARCHIVES = (".index", ".meta", ".pb", ".pbtxt", ".npz", ".keras")
_LIKELY_V1 = r"ckpt|model|-of-\d{5}$"

#: A search goes no further than this, because the folder may be a whole disk.
SEARCH_DEPTH = 8
SEARCH_FOLDERS = 1000
_SEARCH_NAMES = 200_000


def entered(place: File) -> File:
    """The folder inside, if the place is an archive. Any other place is returned as it is."""
    if place.name.endswith(_NOT_ARCHIVES) or folder.DATA_SHARD.fullmatch(place.name) or not place.is_file():
        return place
    kind = archive_kind(place.head(512))
    if kind == "zip":
        refuse_other_frameworks(place)
    if kind is None or format_of(place):  # a .keras or an .npz file is a zip file too
        return place
    if not place.name.lower().endswith(ARCHIVE_ENDINGS) and place.plus(".meta").is_file():
        return place  # it lies where the V1 checkpoint of that graph should be
    from tfckpt._storage.io.archives.paths import top_folder

    return top_folder(place) or place


def weight_endings() -> tuple[str, ...]:
    return (".pb", *model_endings(), *folder.MANIFEST_ENDINGS)


def weight_files(directory: File, names: Iterable[str]) -> list[File]:
    """The files that each hold a model. Shards count as their index, and a label map is no graph."""
    endings = (*weight_endings(), ".meta", ".pbtxt")
    names = list(names)
    named = (directory.child(name) for name in names if name.endswith(endings))
    files = (file for file in named if file.is_file() and not folder.manifest_of(file))
    found = [file for file in files if not file.name.endswith(".pbtxt") or may_be_graph(file)]
    return list(dict.fromkeys([*descriptions_in(directory, names), *found]))


def is_converted(model: File) -> bool:
    """Whether one of the `weight_files` is for TFLite or TensorFlow.js."""
    return model.name.lower().endswith((".tflite", ".json")) and not model.name.endswith(folder.MANIFEST_ENDINGS)


def meant_models(models: list[File]) -> list[File]:
    """A converted copy has lost much, so any other model is meant before it. Arrays beside it are only data."""
    others = [model for model in models if not is_converted(model)]
    if any(not model.name.endswith(".npz") for model in others):
        return others
    return [model for model in models if is_converted(model)] or others


def meant_folders(folders: list[File]) -> list[File]:
    """Numbered folders are TensorFlow Serving's versions of one model, and the highest is meant."""
    if folders and all(inner.name.isascii() and inner.name.isdigit() for inner in folders):
        return [max(folders, key=lambda inner: int(inner.name))]
    return [inner for inner in folders if inner.name == "variables"] or folders


class Search(NamedTuple):
    #: A folder for each SavedModel and each training run, and the other models' files.
    models: list[File]
    archives: list[File]
    #: False if the search stopped at a limit, so that there may be more.
    complete: bool


def _is_model_folder(directory: File, names: list[str]) -> bool:
    for name in names:
        if name in SAVED_MODEL_GRAPHS or name.endswith(".index") or folder.DATA_SHARD.fullmatch(name):
            return True
    # Only its content shows that a file is a V1 checkpoint. Looking into every file of a data set would take too long.
    metas = {name.removesuffix(".meta") for name in names if name.endswith(".meta")}
    likely = (directory.child(name) for name in names if name in metas or re.search(_LIKELY_V1, name))
    return any(file.is_file() and folder.is_table(file) for file in likely)


def search_below(top: File) -> Search:
    """The models in a folder and below it. A model's own folder is not searched further."""
    models, archives = list[File](), list[File]()
    pending, seen, names_left, complete = deque([(top, 0)]), set[str](), _SEARCH_NAMES, True
    while pending and len(seen) < SEARCH_FOLDERS and names_left > 0:
        directory, depth = pending.popleft()
        identity = os.path.realpath(directory.path) if directory.on_disk else directory.path
        if identity in seen:  # reached again through a link
            continue
        seen.add(identity)
        names = folder.visible(directory)
        names_left -= len(names)
        if depth and _is_model_folder(directory, names):
            models.append(directory)
            continue
        models += weight_files(directory, names)
        archives += [directory.child(name) for name in names if name.lower().endswith(ARCHIVE_ENDINGS)]
        inner = [child for child in map(directory.child, names) if child.is_dir()]
        if depth < SEARCH_DEPTH:
            pending.extend((child, depth + 1) for child in meant_folders(inner))
        elif inner:
            complete = False
    return Search(meant_models(models), [file for file in archives if file.is_file()], complete and not pending)

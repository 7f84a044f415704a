"""Which files belong to a model. Its graph may name any path, and its folder may hold a link to anywhere."""

from __future__ import annotations

import filecmp
import glob
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from tfckpt._storage.io.base import File, parts_of
from tfckpt._storage.io.files import LocalFile
from tfckpt.errors import UnsupportedError

SAVED_MODEL_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")
ASSET_FOLDERS = ("assets", "assets.extra")
#: What a SavedModel has besides its graph and its variables.
SAVED_MODEL_PARTS = (*ASSET_FOLDERS, "keras_metadata.pb", "tfhub_module.pb", "fingerprint.pb")
#: How many of a path's last parts are looked for below the model's folder.
_LONGEST_TAIL = 8
#: The files of a .keras archive.
WEIGHTS_MEMBER = "model.weights.h5"
CONFIG_MEMBER = "config.json"
METADATA_MEMBER = "metadata.json"
DESCRIPTIONS = (CONFIG_MEMBER, METADATA_MEMBER)


def local_path(path: str) -> str:
    """As TensorFlow opens it, which drops the scheme and the host of a file URL."""
    return re.sub("^file://[^/]*", "", path)


def walk(folder: File, names: Iterable[str]) -> Iterator[str]:
    """These files, and the files in these folders. A folder that links lead to again is left out."""
    pending, seen = list(names)[::-1], set[str]()
    while pending:
        file = folder.child(name := pending.pop())
        if file.is_file():
            yield name
            continue
        place = os.path.realpath(file.path) if file.on_disk else file.path
        if place not in seen:
            seen.add(place)
            pending += [f"{name}/{inner}" for inner in reversed(file.names())]


def saved_model_graph(directory: File) -> File | None:
    """The graph file, if the directory is a SavedModel."""
    return next((file for file in map(directory.child, SAVED_MODEL_GRAPHS) if file.is_file()), None)


class ModelFolder:
    """The folder of a graph file, together with that of its checkpoint."""

    def __init__(self, graph: File, origin: File | None = None) -> None:
        self.assets = graph.parent.child("assets")
        self._folders = [graph.parent]
        if origin is not None:
            self._folders.append(origin if origin.is_dir() else origin.parent)
        self._roots = {os.path.realpath(folder.path) for folder in self._folders if folder.on_disk}
        if graph.on_disk:  # in a download cache, each file is a link into one folder of contents
            self._roots.add(os.path.dirname(os.path.realpath(graph.path)))

    def _holds_path(self, path: str) -> bool:
        """Hidden files do not count, because a model may lie in a home folder, beside .ssh and .netrc."""
        real = os.path.realpath(path)
        for root in self._roots:
            if real == root or real.startswith(os.path.join(root, "")):
                parts = real[len(root) :].strip(os.sep).split(os.sep)
                if parts[0] in ASSET_FOLDERS or not any(part.startswith(".") for part in parts):
                    return True
        return False

    def holds(self, file: File) -> bool:
        """For a file below the folder: whether no link leads it outside."""
        return not file.on_disk or self._holds_path(file.path)

    def require(self, file: File) -> None:
        if not self.holds(file):
            cause = (
                f"leads to {os.path.realpath(file.path)}, outside the model's folder, so it is not copied. "
                "If it belongs to the model, put the file itself in the link's place"
            )
            raise UnsupportedError(cause, file=file)

    def covers(self, path: str, is_pattern: bool = False) -> bool:
        """Whether TensorFlow, given this path, reads nothing outside the folder. A pattern may also be a prefix."""
        path = local_path(path)
        if "\0" in path or not self._holds_path(path):
            return False
        if not is_pattern:
            return True
        # TensorFlow reads classes and escapes unlike Python, and may tidy `link/..` away before it follows the link.
        wider = "/".join("*" if re.search(r"[\[\\]", part) else part for part in path.split("/")) + "*"
        matches = (glob.iglob(form, include_hidden=True) for form in {wider, os.path.normpath(wider)})
        return all(self._holds_path(match) for found in matches for match in found)

    def _by_name(self, path: str) -> File | None:
        """The file whose place in the folder is the longest end of the path."""
        parts = parts_of(path)[-_LONGEST_TAIL:]
        for start in range(len(parts)):
            tail = "/".join(parts[start:])
            if ".." in parts[start:] or ":" in parts[start]:
                continue
            for folder in dict.fromkeys(self._folders):
                for file in (folder.child("assets").child(tail), folder.child(tail)):
                    if file.is_file() and self.holds(file):
                        return file
        return None

    def _as_written(self, path: str) -> File | None:
        """The file on this machine that the path leads to. A relative one starts at the graph."""
        folder, path = self._folders[0], local_path(path)
        if not folder.on_disk or "://" in path or path.startswith(("//", "\\\\")):
            return None
        file = LocalFile(os.path.join(folder.path, path))
        return file if file.is_file() else None

    def find(self, paths: Iterable[str]) -> dict[str, File]:
        """The model's own file for each path in its graph, which is mostly a path on its author's machine.

        A file of the same name stands in for it. It does not if the path still leads to other content, or if another
        path has an equal claim to that file.
        """
        proven, named = dict[str, File](), dict[str, File]()
        for path in (path for path in paths if "\0" not in path):
            written = self._as_written(path)
            if written is not None and self.holds(written):
                proven[path] = written
            elif file := self._by_name(path):
                if written is None:
                    named[path] = file
                elif file.on_disk and filecmp.cmp(written.path, file.path, shallow=False):
                    proven[path] = file
        claims = Counter(file for _, file in {(parts_of(path), file) for path, file in (proven | named).items()})
        return proven | {path: file for path, file in named.items() if claims[file] == 1}


def is_in_keras_folder(weights: File) -> bool:
    """Whether the file is the weights of a .keras archive that was unzipped, or saved with `zipped=False`."""
    return weights.name == WEIGHTS_MEMBER and all(weights.parent.child(name).is_file() for name in DESCRIPTIONS)


def keras_folder_members(folder: File) -> dict[str, File]:
    """The files of such a Keras model, by the names that they have in an archive."""
    assets = {name: folder.child(name) for name in walk(folder, ["assets"])}
    own = ModelFolder(folder.child(WEIGHTS_MEMBER))
    for file in assets.values():
        own.require(file)
    return {name: folder.child(name) for name in (*DESCRIPTIONS, WEIGHTS_MEMBER)} | assets

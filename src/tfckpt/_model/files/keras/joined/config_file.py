"""The JSON file that `model.to_json()` or `model.get_config()` is saved to, and how to tell it from any other."""

from __future__ import annotations

import json
import re
from typing import Any

from tfckpt._readers.keras.entries import Entry, class_in, reading_config
from tfckpt._readers.keras.source import SavedConfig
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.io import limits
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.files import File
from tfckpt._storage.io.sniff import text_of
from tfckpt.errors import CorruptError, UnsupportedError

_HEAD = 4096
_START = re.compile(r'\s*("\s*)?[\[{]')
#: Keys come in any order. In a file that was dumped twice, each quote has a backslash.
_MODEL = re.compile(r'"(Sequential|Model|Functional)\\?"|layers\\?"\s*:|config\\?"\s*:\s*\[')
#: A folder may hold a data set's JSON files. Each look costs a read, or a request.
_LOOKS, _REMOTE_LOOKS = 50, 8
_LIKELY = re.compile("model|config|arch|net|struct", re.IGNORECASE)
_YAML = (".yaml", ".yml")
_USUAL_NAMES = ("model.json", "config.json")


def is_config_text(file: File) -> bool:
    """Whether it can only be meant as a config, if it is given as a graph."""
    return file.name.lower().endswith((".json", *_YAML)) or bool(_START.match(text_of(file.head(_HEAD), "ignore")))


def looks_like_config(file: File) -> bool:
    """By its first bytes. It may still be damaged."""
    try:
        head = text_of(file.head(_HEAD), "ignore")
    except PermissionError:  # it may be anything, and is only a neighbour
        return False
    return bool(_START.match(head) and "class_name" in head and _MODEL.search(head) and "modelTopology" not in head)


def stem_of(file: File) -> str:
    """What `net.json`, `net.h5` and `net.weights.h5` have in common."""
    return re.sub(r"([._-]weights)?(\.(json|h5|hdf5|ckpt))?$", "", file.name.lower(), count=1)


def configs_in(directory: File, stem: str = "model") -> list[File]:
    """Where the folder cannot be listed, the usual names are tried, and the stem."""
    listed = folder.visible(directory) or [f"{stem}.json", *_USUAL_NAMES]
    names = [name for name in dict.fromkeys(listed) if name.lower().endswith(".json")]
    names.sort(key=lambda name: (name.lower() != f"{stem}.json", not _LIKELY.search(name)))
    files = map(directory.child, names[: _REMOTE_LOOKS if directory.remote else _LOOKS])
    return [file for file in files if file.is_file() and looks_like_config(file)]


def read_config(file: File) -> SavedConfig:
    """Its version is empty if the file states none."""
    if file.name.lower().endswith(_YAML):
        cause = "is YAML, which tfckpt does not read. Load it with the Keras that wrote it, and save `model.to_json()`"
        raise UnsupportedError(cause, file=file)
    file.pin()
    try:
        root = json.loads(file.read_all(limits.HEADER_BYTES))
        if isinstance(root, str):  # json.dump(model.to_json(), file)
            root = json.loads(root)
    except (ValueError, RecursionError) as error:
        cause = f"is not valid JSON ({str(error)[:200]}); copy it again, or save `model.to_json()` again"
        raise CorruptError(accident(file) or cause, file=file) from None
    with reading_config(file):
        entry = _model_in(root)
        if entry is None:
            raise UnsupportedError("is JSON, but not a Keras model's; save `model.to_json()` to get that", file=file)
        if not entry.layers:
            cause = f"describes an object of the class {entry.kind}, and lists no layers. For a subclassed model"
            raise UnsupportedError(f"{cause}, build it in Python and call `tfckpt.load_into`", file=file)
        version, backend = (str(entry.json.get(key) or "") for key in ("keras_version", "backend"))
        return SavedConfig(json.dumps(entry.json), version, backend)


def _model_in(root: Any) -> Entry | None:
    """`get_config` gives a model's options without its class."""
    if class_in(root):
        return Entry(root) if "config" in root else None
    layers = root.get("layers") if isinstance(root, dict) else root
    if not (isinstance(layers, list) and layers and all(map(Entry.of, layers))):
        return None
    return Entry({"class_name": "Model" if "input_layers" in root else "Sequential", "config": root})

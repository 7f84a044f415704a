"""The JSON file that describes a model, and how to tell it from any other."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from typing import Any

from tfckpt._readers.keras.entries import MALFORMED, reading_config
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage.io import limits
from tfckpt._storage.io.base import File, parts_of
from tfckpt._storage.io.damage import accident
from tfckpt._storage.io.sniff import text_of
from tfckpt.errors import CorruptError, Error

#: What the converters before 1.0 called the two files of a graph model.
OLD_GRAPH, OLD_MANIFEST = "tensorflowjs_model.pb", "weights_manifest.json"
_START = re.compile(r'\s*(\[\s*)?\{\s*"')
_TELLING = re.compile(
    r'"(modelTopology|weightsManifest|convertedBy)"\s*:|\A\s*\[(?=.*?"paths"\s*:)(?=.*?"weights"\s*:)', re.DOTALL
)
#: The names that the converter and the browser give a shard. Others are renamed by hand.
TFJS_SHARD = re.compile(r"^group\d+-shard\d+of\d+|\.weights\.bin$")
_SHARD_NAME = re.compile(r"\.bin$|shard\d+")
#: A folder may hold a data set's JSON files, and each look costs a read.
_LOOKS = 50


def reading_json(file: File, part: str) -> AbstractContextManager[None]:
    return reading_config(file, part, "copy the file again, or save the model again")


def whole_text(text: Any) -> str:
    """JSON can spell half a character, which no file name or tensor's name may have."""
    return str.encode(text).decode()


def read_description(file: File) -> dict[str, Any]:
    """A file of weights alone is given the form of the others."""
    try:
        root = json.loads(file.read_all(limits.HEADER_BYTES))
    except (ValueError, RecursionError):
        root = None
    if not isinstance(root, (dict, list)):
        raise CorruptError(accident(file) or "is damaged or cut short; copy it again", file=file)
    return root if isinstance(root, dict) else {"weightsManifest": root}


def looks_like_description(file: File) -> bool:
    """It may still be damaged. Its keys come in any order, so all of it is searched."""
    if not _START.match(text_of(file.head(512), "ignore")) or file.size() > limits.HEADER_BYTES:
        return False
    return bool(_TELLING.search(text_of(file.read_all(limits.HEADER_BYTES), "ignore")))


def format_described(file: File) -> str | None:
    """The name of the file's format, if it is one of TensorFlow.js's."""
    if not looks_like_description(file):
        return None
    root = read_description(file)
    topology = root.get("modelTopology")
    if topology:
        return "tfjs_graph" if isinstance(topology, dict) and "node" in topology else "tfjs_layers"
    return "tfjs_weights" if "weightsManifest" in root else None


def descriptions_in(directory: File, names: Iterable[str]) -> list[File]:
    """Those among these files of the directory. Where nothing could be a shard, only the usual name is tried."""
    names = list(names)
    has_shards = any(map(_SHARD_NAME.search, names))
    likely = [name for name in names if name.lower().endswith(".json") and (has_shards or name == "model.json")]
    if OLD_GRAPH in names and OLD_MANIFEST in likely:
        likely.remove(OLD_MANIFEST)
    likely.sort(key=lambda name: "model" not in name.lower())
    return [file for file in map(directory.child, likely[:_LOOKS]) if file.is_file() and looks_like_description(file)]


def description_listing(shard: File) -> File | None:
    """The file beside this one that lists it as a shard."""
    if not _SHARD_NAME.search(shard.name):
        return None
    others = [name for name in shard.parent.names() or ["model.json"] if name != OLD_GRAPH]
    for file in descriptions_in(shard.parent, others):
        with suppress(Error, *MALFORMED):
            groups = read_description(file)["weightsManifest"]
            if any(parts_of(path) == (shard.name,) for group in groups for path in group["paths"]):
                return file
    return None


def is_old_graph(network: TensorFlowNetwork, file: File) -> bool:
    """Whether a converter has moved the values out of what seems to be a frozen graph. They would read as zeros."""
    tensors = (node.attr["value"].tensor for node in network.graph_def.node if "value" in node.attr)
    if not file.name.endswith(".pb") or any(tensor.tensor_content for tensor in tensors):
        return False
    return file.name == OLD_GRAPH or file.parent.child(OLD_MANIFEST).is_file()

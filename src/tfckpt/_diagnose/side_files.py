"""Checking the files beside the tensors: the graph, a SavedModel's assets and the state file."""

from __future__ import annotations

import re

from tfckpt import _names
from tfckpt._analysis import expected
from tfckpt._diagnose.survey import DAMAGE, Problem, problem_of
from tfckpt._graph.shapes import PartialShape, fits, shape_text
from tfckpt._model.checkpoint import Contents
from tfckpt._model.files.formats import PREFIXED
from tfckpt._storage.formats import directory as folder
from tfckpt._storage.formats.directory import STATE_NAME, listed_paths, read_state
from tfckpt._storage.io import damage
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.dtypes import DType

_OTHER_GRAPH = "the graph disagrees with the checkpoint, so it may be from another model or run"
_MOVED = (
    "was saved under another key than this graph's. tf.saved_model.load finds it, but TensorFlow Serving does not; "
    "`tfckpt export --to saved_model` writes a model for both"
)


def type_text(dtype: DType | None, shape: PartialShape | None) -> str:
    return f"{dtype.name} {shape_text(shape)}" if dtype else shape_text(shape)


def check_graph(contents: Contents, lost: set[str | None], complete: bool) -> tuple[list[Problem], list[str]]:
    """The problems and the notes. `lost` tensors are reported already; unless `complete`, damage hides others."""
    if contents.format == "frozen_graph":
        return [], []
    try:
        if (graph := contents.network) is None:
            return [], []
        wanted = expected.by_key(graph)
        # Without a saver_def, nothing says which of a graph's variables were saved.
        sure = graph.saver is not None and bool(expected.by_shard(graph))
    except DAMAGE as error:
        return [problem_of(error)], []
    file, data = str(graph.file), contents.data
    absent = [key for key in wanted if key not in data and key not in lost]
    problems, notes = [], []
    if not complete:
        cause = "is listed by this graph, and was lost with the damaged or missing file"
        return [Problem(file, key, cause) for key in absent if data and sure], []
    for key, item in wanted.items():
        if key in data and (item.dtype not in (None, data[key].dtype) or not fits(data[key].shape, item.shape)):
            theirs, ours = type_text(item.dtype, item.shape), type_text(data[key].dtype, data[key].shape)
            problems.append(Problem(file, key, f"is {theirs} in this graph, but was saved as {ours}: {_OTHER_GRAPH}"))
    if sure:
        lacking = f"is restored by this graph but was not saved: {_OTHER_GRAPH}"
        problems += [Problem(file, key, _MOVED if key in contents.moved_keys else lacking) for key in absent]
    elif absent:
        notes.append(f"{file} has variables that the checkpoint lacks: {_names.quoted(absent)}")
    if sure and (extra := [key for key in data if key not in wanted]):
        notes.append(f"{file} does not restore {_names.quoted(extra)}")
    return problems, notes


def check_objects(contents: Contents) -> list[str]:
    """Notes on a TF2 object graph whose own checksum is sound."""
    try:
        objects = contents.objects
    except DAMAGE as error:
        return [f"{error}; TensorFlow can read this checkpoint by key only"]
    absent = [key for key in objects.keys.values() if key not in contents.data] if objects else []
    return [f"the object graph names keys that the checkpoint lacks: {_names.quoted(absent)}"] if absent else []


def check_assets(contents: Contents) -> list[Problem]:
    if contents.format != "saved_model" or contents.origin is None:
        return []
    assets = contents.origin.child("assets")
    files = (file for file in map(assets.child, assets.names()) if file.is_file())
    return [Problem(file.path, None, story) for file in files if (story := damage.pointer(file.head(1024)))]


def stale_state(contents: Contents) -> str | None:
    """Why tf.train.latest_checkpoint would find nothing in the checkpoint's directory."""
    if contents.origin is None or contents.origin.remote or contents.format not in PREFIXED:
        return None
    file = contents.origin.parent.child(STATE_NAME)
    if not file.is_file() or file in contents.files:
        return None
    state, listed = read_state(file), listed_paths(file)
    if state is None or not listed or file.head(2) in (b"\xef\xbb", b"\xff\xfe", b"\xfe\xff"):
        return f"{file} is a state file that TensorFlow cannot parse"
    latest = _names.decode(state.model_checkpoint_path)
    # One that names this very checkpoint is right, even if the checkpoint has lost a file.
    if latest in (contents.origin.name, contents.origin.path) or _leads_somewhere(file.parent, latest):
        return None
    return f"{file} is stale: it names {latest!r}, which is absent"


def _leads_somewhere(directory: File, path: str) -> bool:
    # A path from a file is never followed to another host.
    foreign = re.match(r"[\\/]{2}|[A-Za-z][\w+.-]+:", path)
    return bool(path) and "\0" not in path and not foreign and folder.exists(directory.child(path))

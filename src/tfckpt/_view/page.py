"""`view`: one HTML file that holds its data, its styles and its script."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import warnings
from importlib import resources
from string import Template
from typing import Any

from tfckpt._checkpoint import Checkpoint, Contents
from tfckpt._formats.bundle.reader import collector_paused
from tfckpt._formats.downloads import entered
from tfckpt._formats.read import Path, Source, contents_of
from tfckpt._formats.read import open as open_checkpoint
from tfckpt._io.files import file_at
from tfckpt._io.staging import staged_file
from tfckpt._view.diagram import graph_diagram, names_diagram
from tfckpt._view.folding import fold
from tfckpt._view.network import read_network
from tfckpt._view.op_rows import op_rows
from tfckpt._view.tensorboard import history, write_events
from tfckpt._view.tensors import tensor_rows
from tfckpt.errors import Error

_STYLES = ("page", "diagram", "panel")
#: They share one scope, so each comes after those that it needs while loading.
_SCRIPTS = ("dom", "model", "geometry", "camera", "diagram", "charts", "panel", "table", "app")
_FORMATS = {
    "v1": "V1 checkpoint",
    "bundle": "Checkpoint",
    "object": "Object-based checkpoint",
    "saved_model": "SavedModel",
    "frozen_graph": "Frozen graph",
    "graph": "Graph without its weights",
    "keras_h5": "Keras HDF5",
    "keras_zip": "Keras archive",
}
_NO_GRAPH = "There is no graph to draw, so the layers are grouped by name and their connections are unknown."


def _asset(name: str) -> str:
    return (resources.files("tfckpt._view") / "assets" / name).read_text("utf-8")


def _network_data(contents: Contents) -> dict[str, Any]:
    facts = [_FORMATS.get(contents.format, contents.format)]
    try:
        network, notes = read_network(contents), [_NO_GRAPH]
    except Error as error:
        warnings.warn(f"{error} (layers are grouped by name instead)", stacklevel=2)
        network, notes = None, [str(error), _NO_GRAPH]
    if network is None:
        return {"subtitle": facts[0], "notes": notes, "ops": [], "endpoints": [], "diagrams": [names_diagram(contents)]}
    numbers = {key: number for number, key in enumerate(contents.data)}
    weights = {key: number for key, number in numbers.items() if contents.binding(key).role == "weight"}
    variants = (False, True) if any(op.hidden for op in network.ops) else (False,)
    version = network.network.tensorflow_version
    facts += [version and f"TensorFlow {version}", network.function, f"{len(network.ops):,} ops"]
    return {
        "subtitle": " · ".join(filter(None, facts)),
        "notes": [],
        "ops": op_rows(network.ops, numbers),
        "endpoints": [
            [port.op.number, mark, handle, port.value.dtype and port.value.dtype.name, port.shape]
            for port, mark, handle in network.endpoints
        ],
        "diagrams": [graph_diagram(network.ops, fold(network.ops, weights, training)) for training in variants],
    }


def render(contents: Contents) -> bytes:
    with collector_paused():
        data = {**_network_data(contents), "tensors": tensor_rows(contents)}
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    page = Template(_asset("page.html")).substitute(
        title=html.escape(contents.origin.name if contents.origin else "Checkpoint"),
        style="\n".join(_asset(f"{name}.css") for name in _STYLES),
        # With no `<` in it, no name can end the element that it lies in.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return page.encode("utf-8", "backslashreplace")


def view(
    source: Source, path: Path, *, tensorboard: bool = False, graph: Path | None = None, overwrite: bool = False
) -> str:
    """Write a self-contained HTML page of the network and its weights, and return its path.

    With `tensorboard`, `path` is a directory for an event file instead; a `source` that is a training
    directory then gives one step per checkpoint. `graph` supplies a graph that lies elsewhere. Damaged
    tensors are flagged on the page and left out of the events, with a warning.
    """
    contents = contents_of(open_checkpoint(source, graph=graph, weights=False), weights=False)
    target = file_at(path)
    if tensorboard:
        place = None if isinstance(source, Checkpoint) else entered(file_at(source))
        whole_run = place is not None and place != contents.origin and (place.is_dir() or place.name == "checkpoint")
        write_events(contents, history(contents) if whole_run else [contents], target, overwrite)
    else:
        with staged_file(target, overwrite, contents.files) as out:
            out.write(render(contents))
    return target.path

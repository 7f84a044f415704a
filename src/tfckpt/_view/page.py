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

from tfckpt._collector import collector_paused
from tfckpt._model.applications.hint import application_hint
from tfckpt._model.checkpoint import Checkpoint, Contents
from tfckpt._model.files.downloads import entered
from tfckpt._model.files.endings import refuse_other_ending
from tfckpt._model.files.formats import FORMATS
from tfckpt._model.files.read import Path, Source, contents_of
from tfckpt._open import open as open_checkpoint
from tfckpt._storage.io.files import file_at, output_at
from tfckpt._storage.io.staging import check_output, staged_file
from tfckpt._view.diagram import card_rows, graph_diagram, tiles_of
from tfckpt._view.folding import OpFolder
from tfckpt._view.network import Drawn, goes_by_keys, read_network
from tfckpt._view.ops import op_rows, port_row
from tfckpt._view.redaction import Redactor
from tfckpt._view.tensorboard import history, write_events
from tfckpt._view.tensors import causes_of_damage, look_at_all, tensor_rows, warn_of_damage
from tfckpt.errors import Error

_STYLES = ("page", "diagram", "panel")
#: They share one scope, so each comes after those that it needs while loading.
_SCRIPTS = (
    *("dom", "model", "summary", "geometry", "u_shape", "camera", "edges", "diagram", "arrows"),
    *("charts", "pictures", "values", "panel", "search", "table", "place", "app"),
)


def _asset(name: str) -> str:
    return (resources.files("tfckpt._view") / "assets" / name).read_text("utf-8")


def _title(contents: Contents) -> str:
    """A checkpoint that was saved to `folder/` has an empty name."""
    return (contents.origin.name or contents.origin.parent.name) if contents.origin else "Checkpoint"


def _subtitle(contents: Contents, drawn: Drawn | None) -> str:
    parts = [FORMATS[contents.format].title]
    if drawn is not None:
        network = drawn.network
        parts += [f"TensorFlow {network.tensorflow_version}"] if network.tensorflow_version else []
        parts += list(network.signatures)[:1] if network.traced else []
        parts += [f"{len(drawn.ops):,} ops"] if network.kind != "keras" else []
    return " · ".join(parts)


def _diagrams(contents: Contents, drawn: Drawn | None) -> dict[str, Any]:
    if drawn is None:
        root, note = tiles_of(contents)
        return {"notes": [note], "ops": [], "endpoints": [], "diagrams": [card_rows(root)]}
    redactor = Redactor(contents)
    numbers = {key: number for number, key in enumerate(contents.data)}
    weights = {key: number for key, number in numbers.items() if contents.binding(key).role == "weight"}
    return {
        "notes": [],
        "ops": op_rows(drawn.ops, numbers, redactor),
        "endpoints": [[port_row(port), *rest] for port, *rest in drawn.endpoints],
        "diagrams": [graph_diagram(drawn, folded, redactor) for folded in OpFolder(drawn, weights).fold()],
        "keyed": goes_by_keys(drawn.network),
    }


def page_data(contents: Contents) -> dict[str, Any]:
    """All that the page shows, as model.js reads it."""
    trouble: list[str] = []
    try:
        drawn = read_network(contents)
        diagrams = _diagrams(contents, drawn)
    except Error as error:
        warnings.warn(f"{error} (layers are grouped by name instead)", stacklevel=2)
        drawn, diagrams, trouble = None, _diagrams(contents, None), [f"{error}."]
    axes = {weight.key: weight.axes for layer in (drawn.layers if drawn else ()) for weight in layer.weights}
    looks = look_at_all(contents, axes)
    warn_of_damage(looks)
    redactor = Redactor(contents)
    return {
        "subtitle": _subtitle(contents, drawn),
        # An edit that was not saved has no path at which a command would find these values.
        "source": _title(contents) if contents.origin and not contents.changes else None,
        "trouble": [redactor.message(text) for text in (*trouble, *causes_of_damage(looks))],
        "tensors": tensor_rows(contents, looks, redactor),
        **diagrams,
    }


def render(contents: Contents) -> bytes:
    with collector_paused():
        data = page_data(contents)
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    page = Template(_asset("page.html")).substitute(
        title=html.escape(_title(contents)),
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
    target = output_at(path)
    if tensorboard:
        place = None if isinstance(source, Checkpoint) else entered(file_at(source))
        whole_run = place is not None and place != contents.origin and (place.is_dir() or place.name == "checkpoint")
        write_events(contents, history(contents) if whole_run else [contents], target, overwrite)
    else:
        check_output(target, overwrite, contents.inputs())
        refuse_other_ending(target, "page")
        with staged_file(target, overwrite, contents.inputs()) as out:
            out.write(render(contents))
    if contents.source is None and (hint := contents.why_no_graph or application_hint(contents)):
        warnings.warn(f"{contents.origin} has no graph to draw.\n{hint}", stacklevel=2)
    return target.path

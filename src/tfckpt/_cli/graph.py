"""graph and view."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.output import notice, plural, print_filled_columns, print_json, say, shape_text
from tfckpt._collector import collector_paused
from tfckpt._names import abridged

_NEEDS_SHOWN = 6
_NEIGHBOURS_SHOWN = 40


def _section(header: list[str], rows: list[list[str]]) -> None:
    if rows:
        say()
        print_filled_columns(header, rows)


def _typed(item: Any) -> list[str]:
    return [item.name, item.dtype or "?", shape_text(item.shape)]


def _note(found: Any) -> str:
    if found.source != "placeholder":
        return f"feed this in place of the {found.source}"
    if found.required:
        return ""
    return "optional" if found.default is None else f"default {found.default!r}"


def _needs(names: list[str], aliases: Mapping[str, str]) -> str:
    return abridged((aliases.get(name, name) for name in names), _NEEDS_SHOWN) or "nothing"


def _print_endpoints(inputs: Iterable[Any], sections: Mapping[str, Iterable[Any]]) -> None:
    inputs = list(inputs)
    aliases = {found.name: found.alias for found in inputs if found.alias}
    _section(["key", "input", "dtype", "shape", "note"], [[i.alias or "", *_typed(i), _note(i)] for i in inputs])
    for title, outputs in sections.items():
        rows = [[o.alias or "", *_typed(o), _needs(o.needs, aliases)] for o in outputs]
        _section(["key", title, "dtype", "shape", "needs"], rows)


def _function_rows(functions: Mapping[str, str]) -> list[list[str]]:
    lines = [(layer, text.split("\n")) for layer, text in functions.items()]
    return [["" if number else layer, line] for layer, own in lines for number, line in enumerate(own)]


def _print_description(found: Any) -> None:
    written = f", written by TensorFlow {found.tensorflow_version}" if found.tensorflow_version else ""
    say(f"{found.graph}: {plural(found.nodes, 'node')}, {plural(len(found.variables), 'variable')}{written}")
    if len(found.all_tags) > 1:
        others = (",".join(tags) or "''" for tags in found.all_tags if tags != found.tags)
        say(f"tags: {','.join(found.tags) or 'none'}. For another graph, pass --tags {' or '.join(others)}")
    for name, signature in found.signatures.items():
        say()
        say(f"signature {name}")
        _print_endpoints(signature.inputs.values(), {"output": signature.outputs.values()})
    if not found.signatures:
        _print_endpoints(found.inputs, {"output": found.outputs})
    _print_endpoints([], {"loss": found.losses, "metric": found.metrics})
    _section(["train op", "needs"], [[name, _needs(found.node(name).needs, {})] for name in found.train_ops])
    _section(["layer", "function"], _function_rows(found.functions))
    if found.missing_ops:
        say()
        say(f"ops that TensorFlow 2 lacks: {', '.join(found.missing_ops)}")
    for note in found.notes:
        notice(note)
    if not found.outputs:
        notice("found no signature and no evident output; `tfckpt view` draws the graph")


def _print_node(node: Any) -> None:
    say(f"{node.name}: {node.op}" + (f" on {node.device}" if node.device else ""))
    say(f"needs {_needs(node.needs, {})}")
    _section(["attribute", "value"], [[key, str(value)] for key, value in node["attrs"].items()])
    for title, items in (("input", node.inputs), ("output", node.outputs), ("used by", node.consumers)):
        rows = [[*(_typed(item) if item.dtype else [item.name, "", ""]), item.op] for item in items]
        _section([title, "dtype", "shape", "op"], rows[:_NEIGHBOURS_SHOWN])
        if len(rows) > _NEIGHBOURS_SHOWN:
            say(f"and {len(rows) - _NEIGHBOURS_SHOWN:,} more; --json lists them all")


@options.verb
@options.checkpoint_argument
@click.option("--node", metavar="NAME", help="Show one node with its neighbours.")
@click.option("--code", is_flag=True, help="Print a script that restores the model in plain TensorFlow.")
@options.tags_option
@options.graph_option
@options.json_option
def graph(ckpt: str, node: str | None, code: bool, tags: str | None, graph_file: str | None, as_json: bool) -> None:
    """Show the graph's inputs, likeliest outputs, losses and train ops.

    \b
    Example:
      tfckpt graph model.ckpt-1000
      tfckpt graph model.ckpt-1000 --code > restore.py
    """
    if code and node is not None:
        raise click.UsageError("give --node or --code, not both")
    with collector_paused():
        description = tfckpt.describe(options.open_checkpoint(ckpt, graph_file, weights=False), tags=tags)
        gc.freeze()  # the command is about to end, so collecting the graph would only delay it
    if code and as_json:
        print_json({"code": description.code()})
    elif code:
        sys.stdout.write(description.code())  # printable ASCII by construction
    elif as_json:
        print_json(dict(description if node is None else description.node(node)))
    elif node is None:
        _print_description(description)
    else:
        _print_node(description.node(node))


def _write_page(checkpoint: tfckpt.Checkpoint, path: str, overwrite: bool = False) -> str:
    with collector_paused():
        page = tfckpt.view(checkpoint, path, overwrite=overwrite)
        gc.freeze()  # the command is about to end, so collecting the graph would only delay it
    notice(f"wrote {page}")
    return page


def _in_browser(checkpoint: tfckpt.Checkpoint) -> None:
    import tempfile
    import webbrowser
    from pathlib import Path

    # The browser reads the page after we have gone, so it stays. Only its owner can enter the directory.
    page = _write_page(checkpoint, os.path.join(tempfile.mkdtemp(prefix="tfckpt-"), "view.html"))
    if not webbrowser.open(Path(page).as_uri()):
        notice("found no browser to open it in; -o chooses where the page is written")


@options.verb
@options.checkpoint_argument
@options.output_option("Write the page here instead of opening it.", required=False)
@click.option("--tensorboard", type=click.Path(), metavar="DIR", help="Write event files for TensorBoard.")
@options.graph_option
@options.force_option
def view(ckpt: str, out: str | None, tensorboard: str | None, graph_file: str | None, force: bool) -> None:
    """Show the network and its weights in a browser.

    The page is one file and makes no network request. With --tensorboard, a training directory gives
    one step per checkpoint.

    \b
    Examples:
      tfckpt view mobilenet_v1_1.0_224.ckpt
      tfckpt view training/ --tensorboard logs
    """
    if out is not None:
        _write_page(options.open_checkpoint(ckpt, graph_file, weights=False), out, force)
    if tensorboard is not None:
        import shlex

        if options.functions_given():  # a Keras model is no training folder, so it can be opened first
            directory = tfckpt.view(
                options.open_checkpoint(ckpt, graph_file), tensorboard, tensorboard=True, overwrite=force
            )
        else:
            directory = tfckpt.view(ckpt, tensorboard, tensorboard=True, graph=graph_file, overwrite=force)
        notice(f"wrote events in {directory}; start TensorBoard with:")
        say(f"tensorboard --logdir {shlex.quote(directory)}")
    elif out is None:
        _in_browser(options.open_checkpoint(ckpt, graph_file, weights=False))

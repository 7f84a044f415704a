"""graph, run and freeze."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import click

import tfckpt
from tfckpt._cli.options import (
    PATH,
    checkpoint_argument,
    force_option,
    graph_option,
    json_option,
    open_checkpoint,
    output_option,
    verb,
)
from tfckpt._cli.output import notice, plural, print_json, print_table, say, shape_text

_NEEDS_SHOWN = 6
_NEIGHBOURS_SHOWN = 40


def _section(header: list[str], rows: list[list[str]]) -> None:
    """A table without the columns that are empty."""
    if rows:
        shown = [column for column in range(len(header)) if any(row[column] for row in rows)]
        say()
        print_table([header[column] for column in shown], [[row[column] for column in shown] for row in rows])


def _typed(item: Any) -> list[str]:
    return [item.name, item.dtype or "?", shape_text(item.shape)]


def _note(found: Any) -> str:
    if found.source != "placeholder":
        return f"feed this in place of the {found.source}"
    return "" if found.required else "optional" if found.default is None else f"default {found.default!r}"


def _needs(names: list[str], aliases: Mapping[str, str]) -> str:
    more = f" and {len(names) - _NEEDS_SHOWN} more" if len(names) > _NEEDS_SHOWN else ""
    return ", ".join(aliases.get(name, name) for name in names[:_NEEDS_SHOWN]) + more or "nothing"


def _print_endpoints(inputs: Iterable[Any], sections: Mapping[str, Iterable[Any]]) -> None:
    inputs = list(inputs)
    aliases = {found.name: found.alias for found in inputs if found.alias}
    _section(["key", "input", "dtype", "shape", "note"], [[i.alias or "", *_typed(i), _note(i)] for i in inputs])
    for title, outputs in sections.items():
        rows = [[o.alias or "", *_typed(o), _needs(o.needs, aliases)] for o in outputs]
        _section(["key", title, "dtype", "shape", "needs"], rows)


def _print_description(found: Any) -> None:
    written = f", written by TensorFlow {found.tensorflow_version}" if found.tensorflow_version else ""
    say(f"{found.graph}: {plural(found.nodes, 'node')}, {plural(len(found.variables), 'variable')}{written}")
    for name, signature in found.signatures.items():
        say()
        say(f"signature {name}")
        _print_endpoints(signature.inputs.values(), {"output": signature.outputs.values()})
    if not found.signatures:
        _print_endpoints(found.inputs, {"output": found.outputs})
    _print_endpoints([], {"loss": found.losses, "metric": found.metrics})
    _section(["train op", "needs"], [[name, _needs(found.node(name).needs, {})] for name in found.train_ops])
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


@verb
@checkpoint_argument
@click.option("--node", metavar="NAME", help="Show one node with its neighbours.")
@click.option("--code", is_flag=True, help="Print a script that restores the model in plain TensorFlow.")
@graph_option
@json_option
def graph(ckpt: str, node: str | None, code: bool, graph_file: str | None, as_json: bool) -> None:
    """Show the graph's inputs, likeliest outputs, losses and train ops.

    \b
    Example:
      tfckpt graph model.ckpt-1000
      tfckpt graph model.ckpt-1000 --code > restore.py
    """
    if code and node is not None:
        raise click.UsageError("give --node or --code, not both")
    description = tfckpt.describe(open_checkpoint(ckpt, graph_file, weights=False))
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


def _feed_value(text: str) -> tuple[Any, str | None]:
    """The value, and the file that it came from."""
    import ast
    import json

    import numpy as np

    if text.startswith("@"):
        with open(text[1:], "rb") as file:
            return file.read(), text[1:]
    if text.lower().endswith(".npy"):
        try:
            return np.load(text, allow_pickle=False), text
        except (ValueError, EOFError) as error:
            raise tfckpt.UsageError(f"is not a plain NumPy array: {error}", file=text) from None
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text), None
        except (ValueError, SyntaxError, TypeError):
            continue
    return text, None


def _parse_feeds(feeds: Iterable[str]) -> tuple[dict[str, Any], list[str]]:
    values, files = {}, []
    for feed in feeds:
        name, equals, text = feed.partition("=")
        if not (name and equals) or name in values:
            raise click.UsageError(f"--feed takes NAME=FILE.npy or NAME=VALUE, each name once; got {feed!r}")
        values[name], file = _feed_value(text)
        files += [file] if file else []
    return values, files


def _check_out(out: str, force: bool, inputs: list[str]) -> None:
    """Before the run, which may be long."""
    if not out.lower().endswith((".npz", ".safetensors")):
        raise click.UsageError("-o takes a file that ends in .npz or .safetensors")
    if os.path.exists(out) and any(os.path.exists(path) and os.path.samefile(out, path) for path in inputs):
        raise tfckpt.ExistsError("is an input, and inputs are never changed; write to another path", file=out)
    if os.path.exists(out) and not force:
        raise tfckpt.ExistsError("exists; pass --force to replace it", file=out)


def _json_value(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_json_value(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return (
        str(value) if isinstance(value, complex) or (isinstance(value, float) and not math.isfinite(value)) else value
    )


def _entry(name: str, array: Any, values: bool) -> dict[str, Any]:
    if array is None:
        return {"name": name, "dtype": None, "shape": None}
    entry = {"name": name, "dtype": "string" if array.dtype == object else array.dtype.name, "shape": array.shape}
    return entry | {"value": _json_value(array.tolist())} if values else entry


def _print_results(results: Mapping[str, Any], values: bool) -> None:
    for name, array in results.items():
        say(f"{name}  ran" if array is None else f"{name}  {_entry(name, array, False)['dtype']}  {list(array.shape)}")
        for line in str(array).split("\n") if values and array is not None else ():
            say(line)


@verb
@checkpoint_argument
@click.option("--feed", "feeds", multiple=True, metavar="NAME=VALUE", help="FILE.npy, a literal, or @FILE for bytes.")
@click.option("--fetch", "fetches", multiple=True, metavar="NAME", help="By default the likeliest output.")
@click.option("--signature", metavar="NAME", help="The SavedModel signature whose keys to use.")
@output_option("An .npz file for the results, each under its name as typed.", required=False)
@click.option("--save", "save_to", type=PATH, metavar="PREFIX", help="Write the checkpoint as it is after the run.")
@click.option("--allow-unsafe", is_flag=True, help="Run ops that write files, use the network or call Python.")
@click.option("--init-missing", is_flag=True, help="Initialize the variables that the checkpoint lacks.")
@graph_option
@force_option
@json_option
def run(
    ckpt: str,
    feeds: tuple[str, ...],
    fetches: tuple[str, ...],
    signature: str | None,
    out: str | None,
    save_to: str | None,
    allow_unsafe: bool,
    init_missing: bool,
    graph_file: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Restore the graph in TensorFlow, feed it and fetch from it.

    \b
    Example:
      tfckpt run model.ckpt-1000 --feed images=x.npy --feed keep_prob=1 --fetch logits -o out.npz
    """
    checkpoint = open_checkpoint(ckpt, graph_file)
    values, files = _parse_feeds(feeds)
    if out is not None:
        _check_out(out, force, [*files, checkpoint.path or ckpt])
    only = fetches if fetches and signature is None else None
    with tfckpt.restore(checkpoint, outputs=only, allow_unsafe=allow_unsafe, init_missing=init_missing) as model:
        only_fill = init_missing and save_to is not None and not (fetches or values or signature or out)
        results = {} if only_fill else model.run({name: name for name in fetches} or None, values, signature=signature)
        if save_to is not None:
            notice(f"wrote {model.save(save_to, overwrite=force)}")
    if out is not None:
        arrays = {name: array for name, array in results.items() if array is not None}
        notice(f"wrote {tfckpt.save(arrays, out, overwrite=force)}")
    if as_json:
        print_json({"results": [_entry(name, array, out is None) for name, array in results.items()]})
    else:
        _print_results(results, out is None)


@verb
@checkpoint_argument
@click.option("--input", "inputs", multiple=True, metavar="NAME", help="Cut the graph here, with a placeholder.")
@click.option("--output", "outputs", multiple=True, metavar="NAME", help="By default the likeliest output.")
@output_option("The .pb file to write.")
@graph_option
@force_option
@json_option
def freeze(
    ckpt: str,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    out: str,
    graph_file: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write one .pb file with the variables as constants.

    \b
    Example:
      tfckpt freeze model.ckpt-1000 --output probabilities -o frozen.pb
    """
    frozen = tfckpt.freeze(open_checkpoint(ckpt, graph_file), out, outputs, inputs=inputs, overwrite=force)
    notice(f"wrote {frozen.path}: {plural(frozen.nodes, 'node')}, {plural(frozen.variables, 'variable')} frozen")
    if as_json:
        print_json(dict(frozen))
    else:
        say(f"inputs:  {', '.join(frozen.inputs) or 'none'}")
        say(f"outputs: {', '.join(frozen.outputs)}")

"""run."""

from __future__ import annotations

import math
import os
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
    tags_option,
    verb,
)
from tfckpt._cli.output import notice, print_json, say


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
@tags_option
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
    tags: str | None,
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
    with tfckpt.restore(
        checkpoint, outputs=only, allow_unsafe=allow_unsafe, init_missing=init_missing, tags=tags
    ) as model:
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

"""What all edits share, and the verbs rename, drop, strip, cast, assign and average."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any, Literal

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
from tfckpt._cli.output import notice, print_json, print_table, say

_GRAPH_LINES = 12


def _report(changes: tuple[tfckpt.Change, ...], brief: bool) -> None:
    tensors = [change for change in changes if change.kind not in ("graph", "note")]
    nodes = [change for change in changes if change.kind == "graph"]
    hidden = max(0, len(nodes) - _GRAPH_LINES) if brief else 0
    if tensors:
        why = any(change.reason for change in tensors)
        print_table(["edit", "tensor", "change", "why"][: 3 + why], [change[: 3 + why] for change in tensors])
    if nodes:
        say()
        print_table(["in the graph", "change", ""], [change[1:] for change in nodes[: len(nodes) - hidden]])
    if hidden:
        say(f"and {hidden:,} more, which --dry-run and --json list")
    if notes := [change for change in changes if change.kind == "note"]:
        say()
        for note in notes:
            say(f"note: {note.name} {note.detail}")


def edit_verb(function: Callable[..., tfckpt.Checkpoint]) -> click.Command:
    """Give an edit the flags that all of them have, and report and save its result."""

    @functools.wraps(function)
    def run(out: str | None, dry_run: bool, force: bool, as_json: bool, **arguments: Any) -> None:
        if out is None and not dry_run:
            raise click.UsageError("give -o OUT, or --dry-run to see what would change")
        edited = function(**arguments)
        path = None if dry_run or out is None else tfckpt.save(edited, out, overwrite=force)
        if as_json:
            print_json({"path": path, "changes": [change._asdict() for change in edited.changes]})
        else:
            _report(edited.changes, brief=not dry_run)
        notice(f"wrote {path}" if path else "dry run: nothing was written")

    shared = [
        output_option("A TensorFlow checkpoint prefix, or an .npz or .safetensors file.", required=False),
        click.option("--dry-run", is_flag=True, help="Print what would change, and write nothing."),
        click.option("--no-graph", is_flag=True, help="Edit and write the variables alone."),
        force_option,
        json_option,
    ]
    command = verb(run)
    for option in shared:
        option(command)
    return command


def _files_by_name(texts: tuple[str, ...]) -> dict[str, str]:
    files: dict[str, str] = {}
    for text in texts:
        name, _, file = text.rpartition("=")
        if not name or not file:
            raise click.UsageError(f"{text!r} is not of the form NAME=FILE.npy")
        if files.setdefault(name, file) != file:
            raise click.UsageError(f"{name!r} is given two files: {files[name]!r} and {file!r}")
    return files


@edit_verb
@checkpoint_argument
@click.argument("regex", required=False)
@click.argument("replacement", required=False)
@click.option("--map", "map_file", type=PATH, metavar="FILE", help="Old and new names: two columns, or JSON.")
@graph_option
def rename(
    ckpt: str, regex: str | None, replacement: str | None, map_file: str | None, graph_file: str | None, no_graph: bool
) -> tfckpt.Checkpoint:
    """Give tensors new names, by a regular expression or a map.

    The replacement is that of Python's re.sub, so \\1 is the first group. In a SavedModel, a pattern that
    matches no key is tried on the signatures' keys and on the variables' own names.

    \b
    Example:
      tfckpt rename model.ckpt-1000 '^encoder/' 'backbone/' -o renamed/model
    """
    if map_file is not None and regex is None:
        return tfckpt.rename(open_checkpoint(ckpt, graph_file), map_file, no_graph=no_graph)
    if map_file is not None or regex is None or replacement is None:
        raise click.UsageError("give either REGEX and REPLACEMENT, or --map FILE")
    try:
        substitute = functools.partial(re.compile(regex).sub, replacement)
        substitute("")
    except (re.error, IndexError, OverflowError, ValueError, RecursionError) as error:
        raise click.UsageError(f"cannot replace {regex!r} by {replacement!r}: {error}") from None
    return tfckpt.rename(open_checkpoint(ckpt, graph_file), substitute, no_graph=no_graph)


@edit_verb
@checkpoint_argument
@click.argument("globs", nargs=-1, required=True, metavar="GLOB...")
@graph_option
def drop(ckpt: str, globs: tuple[str, ...], graph_file: str | None, no_graph: bool) -> tfckpt.Checkpoint:
    """Remove tensors, with their slots and averages.

    \b
    Example:
      tfckpt drop model.ckpt-1000 'head/*' -o backbone/model
    """
    return tfckpt.drop(open_checkpoint(ckpt, graph_file), globs, no_graph=no_graph)


@edit_verb
@checkpoint_argument
@click.option("--use-averages", is_flag=True, help="Make the moving averages the weights.")
@graph_option
def strip(ckpt: str, use_averages: bool, graph_file: str | None, no_graph: bool) -> tfckpt.Checkpoint:
    """Remove optimizer state and moving averages.

    The ops that trained the model on a TPU or with Horovod go too.

    \b
    Example:
      tfckpt strip model.ckpt-1000 --use-averages -o small/model
    """
    return tfckpt.strip(open_checkpoint(ckpt, graph_file), use_averages, no_graph=no_graph)


@edit_verb
@checkpoint_argument
@click.argument("dtype")
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@click.option("--lossy", is_flag=True, help="Convert a tensor even if its values overflow or become zero.")
@graph_option
def cast(
    ckpt: str, dtype: str, globs: tuple[str, ...], lossy: bool, graph_file: str | None, no_graph: bool
) -> tfckpt.Checkpoint:
    """Convert tensors to another dtype.

    A tensor whose values would overflow or become zero keeps its dtype. If a GLOB names it, the cast is refused.

    \b
    Example:
      tfckpt cast model.ckpt-1000 float16 -o half/model
    """
    return tfckpt.cast(open_checkpoint(ckpt, graph_file), dtype, globs, no_graph=no_graph, lossy=lossy)


@edit_verb
@checkpoint_argument
@click.argument("values", nargs=-1, metavar="[NAME=FILE.npy]...")
@click.option("--from", "other", type=PATH, metavar="OTHER", help="Take what fits from this checkpoint.")
@click.option("--map", "map_file", type=PATH, metavar="FILE", help="Pairs of names: in OTHER, then in CKPT.")
@click.option("--layout", type=click.Choice(["torch"]), help="OTHER has PyTorch's names and axis order.")
@click.option("--partial", is_flag=True, help="Leave a weight unfilled though OTHER has an unused one of its shape.")
@graph_option
def assign(
    ckpt: str,
    values: tuple[str, ...],
    other: str | None,
    map_file: str | None,
    layout: Literal["torch"] | None,
    partial: bool,
    graph_file: str | None,
    no_graph: bool,
) -> tfckpt.Checkpoint:
    """Replace values, from .npy files or another checkpoint.

    \b
    Examples:
      tfckpt assign fresh/model --from pretrained/model -o warm/model
      tfckpt assign model.keras --from tuned.safetensors --layout torch -o tuned.keras
    """
    from pathlib import Path

    if bool(values) == (other is not None):
        raise click.UsageError("give either NAME=FILE.npy pairs, or --from OTHER")
    if layout and other is None:
        raise click.UsageError("--layout goes with --from OTHER")
    checkpoint = open_checkpoint(ckpt, graph_file)
    files = {name: Path(path) for name, path in _files_by_name(values).items()}
    given = open_checkpoint(other) if other else files
    return tfckpt.assign(checkpoint, given, names=map_file, no_graph=no_graph, layout=layout, partial=partial)


@edit_verb
@click.argument("ckpts", nargs=-1, required=True, type=PATH, metavar="CKPT...")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N, of a directory's run too.")
def average(ckpts: tuple[str, ...], last: int | None, no_graph: bool) -> tfckpt.Checkpoint:
    """Average the checkpoints of one model.

    \b
    Example:
      tfckpt average training/ --last 5 -o averaged/model
    """
    return tfckpt.average(ckpts, last=last, no_graph=no_graph)

"""The verbs that edit: rename, drop, strip, cast, assign, average and resize."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.feeds import by_name
from tfckpt._cli.output import notice, print_json, print_table, say

_GRAPH_LINES = 12
_WHOLE = re.compile(r"[-+]?[0-9]+")
_RANGE = re.compile(r"([0-9]+)(?:-|\.\.)([0-9]+)")
#: Sizes and positions are 64-bit integers, which hold any number of this many digits.
_MOST_DIGITS = 18
#: The positions are held in memory.
_MOST_TAKEN = 1 << 25


def _report(changes: tuple[tfckpt.Change, ...], brief: bool) -> None:
    tensors = [change for change in changes if change.kind not in ("graph", "note")]
    nodes = [change for change in changes if change.kind == "graph"]
    hidden = max(0, len(nodes) - _GRAPH_LINES) if brief else 0
    if tensors:
        has_reasons = any(change.reason for change in tensors)
        header = ["edit", "tensor", "change", "why"] if has_reasons else ["edit", "tensor", "change"]
        print_table(header, [change[: len(header)] for change in tensors])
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
        options.output_option("A TensorFlow checkpoint prefix, or an .npz or .safetensors file.", required=False),
        click.option("--dry-run", is_flag=True, help="Print what would change, and write nothing."),
        click.option("--no-graph", is_flag=True, help="Edit and write the variables alone."),
        options.force_option,
        options.json_option,
    ]
    command = options.verb(run)
    for option in shared:
        option(command)
    return command


@edit_verb
@options.checkpoint_argument
@click.argument("regex", required=False)
@click.argument("replacement", required=False)
@click.option("--map", "names", type=options.PATH, metavar="FILE", help="Old and new names: two columns, or JSON.")
@options.graph_option
def rename(
    ckpt: str, regex: str | None, replacement: str | None, names: str | None, graph_file: str | None, no_graph: bool
) -> tfckpt.Checkpoint:
    """Give tensors new names, by a regular expression or a map.

    The replacement is that of Python's re.sub, so \\1 is the first group. In a SavedModel, a pattern that
    matches no key is tried on the signatures' keys and on the variables' own names.

    \b
    Example:
      tfckpt rename model.ckpt-1000 '^encoder/' 'backbone/' -o renamed/model
    """
    if names is not None and regex is None:
        return tfckpt.rename(options.open_checkpoint(ckpt, graph_file), names, no_graph=no_graph)
    if names is not None or regex is None or replacement is None:
        raise click.UsageError("give either REGEX and REPLACEMENT, or --map FILE")
    try:
        substitute = functools.partial(re.compile(regex).sub, replacement)
        substitute("")
    except (re.error, IndexError, OverflowError, ValueError, RecursionError) as error:
        raise click.UsageError(f"cannot replace {regex!r} by {replacement!r}: {error}") from None
    return tfckpt.rename(options.open_checkpoint(ckpt, graph_file), substitute, no_graph=no_graph)


@edit_verb
@options.checkpoint_argument
@click.argument("globs", nargs=-1, required=True, metavar="GLOB...")
@options.graph_option
def drop(ckpt: str, globs: tuple[str, ...], graph_file: str | None, no_graph: bool) -> tfckpt.Checkpoint:
    """Remove tensors, with their slots and averages.

    \b
    Example:
      tfckpt drop model.ckpt-1000 'head/*' -o backbone/model
    """
    return tfckpt.drop(options.open_checkpoint(ckpt, graph_file), globs, no_graph=no_graph)


@edit_verb
@options.checkpoint_argument
@click.option("--use-averages", is_flag=True, help="Make the moving averages the weights.")
@options.graph_option
def strip(ckpt: str, use_averages: bool, graph_file: str | None, no_graph: bool) -> tfckpt.Checkpoint:
    """Remove optimizer state and moving averages.

    The ops that trained the model on a TPU or with Horovod go too.

    \b
    Example:
      tfckpt strip model.ckpt-1000 --use-averages -o small/model
    """
    return tfckpt.strip(options.open_checkpoint(ckpt, graph_file), use_averages, no_graph=no_graph)


@edit_verb
@options.checkpoint_argument
@click.argument("dtype")
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@click.option("--lossy", is_flag=True, help="Convert a tensor even if its values overflow or become zero.")
@options.graph_option
def cast(ckpt: str, dtype: str, globs: tuple[str, ...], graph_file: str | None, **flags: Any) -> tfckpt.Checkpoint:
    """Convert tensors to another dtype.

    A tensor whose values would overflow or become zero keeps its dtype. If a GLOB names it, the cast is refused.

    \b
    Example:
      tfckpt cast model.ckpt-1000 float16 -o half/model
    """
    return tfckpt.cast(options.open_checkpoint(ckpt, graph_file), dtype, globs, **flags)


@edit_verb
@options.checkpoint_argument
@click.argument("values", nargs=-1, metavar="[NAME=FILE.npy]...")
@click.option("--from", "other", type=options.PATH, metavar="OTHER", help="Take what fits from this checkpoint.")
@click.option("--map", "names", type=options.PATH, metavar="FILE", help="Pairs of names: in OTHER, then in CKPT.")
@click.option("--layout", type=click.Choice(["torch"]), help="OTHER has PyTorch's names and axis order.")
@click.option("--partial", is_flag=True, help="Leave a weight unfilled though OTHER has an unused one of its shape.")
@options.torch_naming_options
@options.graph_option
def assign(
    ckpt: str, values: tuple[str, ...], other: str | None, graph_file: str | None, **flags: Any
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
    if flags["layout"] and other is None:
        raise click.UsageError("--layout goes with --from OTHER")
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    files = {name: Path(path) for name, path in by_name(values, "NAME=FILE.npy", "files").items()}
    given = options.announced(tfckpt.open(other), other) if other else files
    return tfckpt.assign(checkpoint, given, **flags)


@edit_verb
@click.argument("ckpts", nargs=-1, required=True, type=options.PATH, metavar="CKPT...")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the last N, of a directory's run too.")
@options.graph_file_option
def average(ckpts: tuple[str, ...], last: int | None, graph_file: str | None, no_graph: bool) -> tfckpt.Checkpoint:
    """Average the checkpoints of one model.

    \b
    Example:
      tfckpt average training/ --last 5 -o averaged/model
    """
    return tfckpt.open(tfckpt.average(ckpts, last=last, no_graph=no_graph), graph=graph_file)


def _words(text: str, separators: str = r"[,\s]+") -> list[str]:
    return [word for word in re.split(separators, text.strip("[]() ")) if word]


def _whole(word: str) -> int:
    if len(word.lstrip("+-")) > _MOST_DIGITS:
        raise click.UsageError(f"the number {word[:40]} is too large; the limit is {_MOST_DIGITS} digits")
    return int(word)


def _sizes(text: str) -> list[int | None]:
    words = _words(text, r"[,x\s]+")
    if not all(word in ("?", "None") or _WHOLE.fullmatch(word) for word in words):
        raise click.UsageError(f"{text!r} is not a list of whole numbers, such as 1,1,1024,60")
    return [None if word in ("?", "None") else _whole(word) for word in words]


def _values(text: str) -> list[float]:
    try:
        return [_whole(word) if _WHOLE.fullmatch(word) else float(word) for word in _words(text)]
    except ValueError:
        raise click.UsageError(f"{text!r} is not a list of numbers, such as -1,13,13,60") from None


def _positions(text: str) -> list[int]:
    positions: list[int] = []
    for word in _words(text):
        if bounds := _RANGE.fullmatch(word):
            first, last = _whole(bounds[1]), _whole(bounds[2])
        elif _WHOLE.fullmatch(word):
            first = last = _whole(word)
        else:
            raise click.UsageError(f"--take needs whole numbers or ranges, such as 7,0-2, not {word!r}")
        if last < first:
            raise click.UsageError(f"--take {word} runs backwards; write {last}-{first}, or list the positions")
        if len(positions) + last - first >= _MOST_TAKEN:
            raise click.UsageError(f"--take lists too many positions; the limit is {_MOST_TAKEN:,}")
        positions += range(first, last + 1)
    if not positions:
        raise click.UsageError("--take lists no positions")
    return positions


@edit_verb
@options.checkpoint_argument
@click.argument("shapes", nargs=-1, required=True, metavar="NAME=D0,D1,...")
@click.option("--fill", default="zeros", metavar="F", help="New entries: zeros (default), mean, normal or a number.")
@click.option("--take", metavar="I,J,...", help="The old position of each new entry; 0-9 is a range, -1 a new one.")
@click.option("--const", multiple=True, metavar="NODE=V,...", help="New values for a constant of the graph.")
@options.graph_option
def resize(
    ckpt: str, shapes: tuple[str, ...], take: str | None, const: tuple[str, ...], graph_file: str | None, **flags: Any
) -> tfckpt.Checkpoint:
    """Change the shape of a weight or an input, and all that is tied to it.

    A size of -1 leaves that axis alone. For an input, ? means any size.

    \b
    Examples:
      tfckpt resize model.ckpt-1000 head/kernel=1,1,1024,60 -o wider/model
      tfckpt resize model.ckpt-1000 'images=?,320,320,3' -o larger/model
    """
    sizes = {name: _sizes(text) for name, text in by_name(shapes, "NAME=D0,D1,...").items()}
    constants = {name: _values(text) for name, text in by_name(const, "NODE=V,...").items()}
    positions = None if take is None else _positions(take)
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    return tfckpt.resize(checkpoint, sizes, take=positions, const=constants, **flags)

"""resize, and the lists of numbers that it is given."""

from __future__ import annotations

import re
from typing import Any

import click

import tfckpt
from tfckpt._cli import options
from tfckpt._cli.edit import edit_verb
from tfckpt._cli.feeds import by_name

_WHOLE = re.compile(r"[-+]?[0-9]+")
_RANGE = re.compile(r"([0-9]+)(?:-|\.\.)([0-9]+)")
#: Sizes and positions are 64-bit integers, which hold any number of this many digits.
_MOST_DIGITS = 18
#: The positions are held in memory.
_MOST_TAKEN = 1 << 25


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

"""ls. A listing may have a million lines, so they are made as they are printed."""

from __future__ import annotations

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import tfckpt
from tfckpt._cli import options, output
from tfckpt._names import printable

if TYPE_CHECKING:
    from tfckpt._storage.tensors.tensor import Binding

_ROLES = ("weight", "optimizer", "average", "other")
_MEASURES = ("min", "max", "mean", "std")
_COUNTS = ("zeros", "nan", "inf")
#: A longer JSON listing is not indented, even on a terminal.
_MOST_INDENTED = 10_000


class _Row(NamedTuple):
    """What is listed beside a tensor's name. Many tensors share one."""

    dtype: str
    shape: tuple[int, ...]
    role: str
    nbytes: int
    stored_as: str | None
    #: With --stats, the measures and then the counts.
    stats: tuple[Any, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cells(self) -> list[str]:
        measures, counts = self.stats[: len(_MEASURES)], self.stats[len(_MEASURES) :]
        dtype = output.dtype_text(self.dtype, self.stored_as)
        described = [dtype, output.shape_text(self.shape), output.size_text(self.nbytes), self.role]
        return [*described, *map(output.number_text, measures), *(f"{count:,}" for count in counts)]


class _TensorList:
    def __init__(self, checkpoint: tfckpt.Checkpoint, globs: tuple[str, ...], stats: Mapping[str, Any]) -> None:
        contents = checkpoint._contents
        data = {key: contents.data[key] for key in contents.select(list(globs))} if globs else contents.data
        self.names = list(data)
        self.bindings: list[Binding] = list(map(contents.binding, data))
        numbers: dict[tuple[Any, ...], int] = {}
        #: For each tensor, the position of its row in `rows`.
        self.numbers: list[int] = []
        for (name, tensor), binding in zip(data.items(), self.bindings, strict=True):
            measured = tuple(getattr(stats[name], what) for what in (*_MEASURES, *_COUNTS)) if stats else ()
            # The name keeps rows of statistics apart, since 0.0 equals -0.0.
            stored = tensor.stored_bytes, tensor.stored_as
            row = (tensor.dtype.name, tensor.shape, binding.role, *stored, measured, measured and name)
            self.numbers.append(numbers.setdefault(row, len(numbers)))
        self.rows = [_Row(*row[:-1]) for row in numbers]

    def totals(self) -> dict[str, dict[str, int]]:
        totals = {role: {"tensors": 0, "size": 0, "nbytes": 0} for role in (*_ROLES, "total")}
        for number, count in Counter(self.numbers).items():
            row = self.rows[number]
            for total in (totals[row.role], totals["total"]):
                total["tensors"] += count
                total["size"] += count * row.size
                total["nbytes"] += count * row.nbytes
        return {role: total for role, total in totals.items() if total["tensors"] or role == "total"}


def _json_entries(listing: _TensorList) -> Iterator[str]:
    encode = json.JSONEncoder(allow_nan=False).encode
    described = [
        encode(
            {"dtype": row.dtype, "shape": row.shape, "role": row.role, "size": row.size, "nbytes": row.nbytes}
            | ({"stored_as": row.stored_as} if row.stored_as else {})
        )[1:-1]
        for row in listing.rows
    ]
    measured = [
        "".join(f', "{what}": {encode(value)}' for what, value in zip((*_MEASURES, *_COUNTS), row.stats, strict=False))
        for row in listing.rows
    ]
    comma = ""
    for name, number, binding in zip(listing.names, listing.numbers, listing.bindings, strict=True):
        variable = "null" if binding.variable is None else encode(binding.variable)
        owner = "null" if binding.owner is None else encode(binding.owner)
        related = f'"variable": {variable}, "owner": {owner}'
        yield f'{comma}{{"name": {encode(name)}, {described[number]}, {related}{measured[number]}}}'
        comma = ", "


def _print_json(checkpoint: tfckpt.Checkpoint, listing: _TensorList) -> None:
    start = f'{{"format": {json.dumps(checkpoint.format)}, "path": {json.dumps(checkpoint.path)}, "tensors": ['
    pieces = chain([start], _json_entries(listing), [f'], "totals": {json.dumps(listing.totals())}}}\n'])
    if sys.stdout.isatty() and len(listing.names) <= _MOST_INDENTED:
        output.print_json(json.loads("".join(pieces)))
    else:
        output.write_all(pieces)


def _abridged(name: str, binding: Binding) -> str:
    """TFLite joins the names of all the ops that it fused. The variable's name chooses such a tensor as well."""
    first, _, others = name.partition(";")
    return f"{first};..." if others and binding.variable else name


def _print_text(listing: _TensorList, stats: bool) -> None:
    header = ["dtype", "shape", "size", "role", *((*_MEASURES, *_COUNTS) if stats else ())]
    title, *rows = output.table_lines(
        header, [row.cells() for row in listing.rows], right=["size", *_MEASURES, *_COUNTS]
    )
    names = listing.names if all(map(str.isprintable, listing.names)) else list(map(printable, listing.names))
    if has_variables := any(binding.variable for binding in listing.bindings):
        names = list(map(_abridged, names, listing.bindings))
    width = min(output.WIDEST_COLUMN, max(map(len, chain(["name"], names))))
    lines = (f"{name.ljust(width)}  {rows[number]}" for name, number in zip(names, listing.numbers, strict=True))
    if has_variables:
        title += "  variable"
        lines = (f"{line}  {printable(own.variable or '')}" for line, own in zip(lines, listing.bindings, strict=True))
    output.print_lines(f"{'name'.ljust(width)}  {title}", lines)
    output.say()
    totals = listing.totals().items()
    sums = [
        [role, f"{total['tensors']:,}", f"{total['size']:,}", output.size_text(total["nbytes"])]
        for role, total in totals
    ]
    output.print_table(["role", "tensors", "values", "size"], sums, right=["tensors", "values", "size"])


@options.verb
@options.checkpoint_argument
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@click.option("--stats", is_flag=True, help="Read the values too, and add min, max, mean, std, zeros, NaN and Inf.")
@options.scheduler_option
@options.graph_option
@options.json_option
def ls(
    ckpt: str, globs: tuple[str, ...], stats: bool, scheduler: str | None, graph_file: str | None, as_json: bool
) -> None:
    """List the tensors, and how much of them is weights.

    \b
    Examples:
      tfckpt ls model.tar.gz
      tfckpt ls model.ckpt-1000 '*/kernel'
    """
    if scheduler and not stats:
        raise click.UsageError("--scheduler needs --stats. Without it, ls reads only the index")
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    listing = _TensorList(checkpoint, globs, tfckpt.stats(checkpoint, globs, scheduler=scheduler) if stats else {})
    if as_json:
        _print_json(checkpoint, listing)
    else:
        _print_text(listing, stats)

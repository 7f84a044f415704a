"""ls and show."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any

import click

import tfckpt
from tfckpt._cli.options import checkpoint_argument, graph_option, json_option, open_checkpoint, scheduler_option, verb
from tfckpt._cli.output import plural, print_json, print_table, say, shape_text, size_text

_ROLES = ("weight", "optimizer", "average", "other")
_SLICED = re.compile(r"(.*)\[([-+0-9:,.\s]*)\]", re.DOTALL)
#: A slice has no checksum of its own, so a local tensor up to this size is read whole to verify it.
_VERIFIED_BYTES = 16 << 20
_EDGE = 3
_MEASURES = ("min", "max", "mean", "std")
_COUNTS = ("zeros", "nan", "inf")
_BINS = 40
_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*#@"
#: Fewer values than this are read more easily than their histogram.
_FEWEST_DRAWN = 8


def _entry(tensor: tfckpt.Tensor) -> dict[str, Any]:
    return {
        "name": tensor.name,
        "dtype": tensor.tf_dtype,
        "shape": tensor.shape,
        "role": tensor.role,
        "size": tensor.size,
        "nbytes": tensor.nbytes,
        "variable": tensor.variable,
        "owner": tensor.owner,
    }


def _totals(entries: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    groups = {role: [entry for entry in entries if entry["role"] == role] for role in _ROLES}
    return {
        role: {"tensors": len(group), "size": sum(e["size"] for e in group), "nbytes": sum(e["nbytes"] for e in group)}
        for role, group in {**groups, "total": entries}.items()
        if group or role == "total"
    }


def _number(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def _stats_cells(entry: dict[str, Any]) -> list[str]:
    return [*(_number(entry[name]) for name in _MEASURES), *(f"{entry[name]:,}" for name in _COUNTS)]


@verb
@checkpoint_argument
@click.argument("globs", nargs=-1, metavar="[GLOB]...")
@click.option("--stats", is_flag=True, help="Read the values, and add min, max, mean, std, zeros, NaN and Inf.")
@scheduler_option
@graph_option
@json_option
def ls(
    ckpt: str, globs: tuple[str, ...], stats: bool, scheduler: str | None, graph_file: str | None, as_json: bool
) -> None:
    """List the tensors, with totals by role.

    \b
    Example:
      tfckpt ls model.ckpt-1000 '*/kernel'
    """
    if scheduler and not stats:
        raise click.UsageError("--scheduler needs --stats: a plain listing reads only the index")
    checkpoint = open_checkpoint(ckpt, graph_file)
    entries = [_entry(tensor) for tensor in checkpoint.select(*globs)]
    if stats:
        found = tfckpt.stats(checkpoint, globs, scheduler=scheduler)
        for entry in entries:
            entry.update({name: getattr(found[entry["name"]], name) for name in (*_MEASURES, *_COUNTS)})
    totals = _totals(entries)
    if as_json:
        print_json({"format": checkpoint.format, "path": checkpoint.path, "tensors": entries, "totals": totals})
        return
    shape, size = functools.cache(shape_text), functools.cache(size_text)
    header = ["name", "dtype", "shape", "size", "role"]
    rows = [[e["name"], e["dtype"], shape(e["shape"]), size(e["nbytes"]), e["role"]] for e in entries]
    if stats:
        header += [*_MEASURES, *_COUNTS]
        rows = [row + _stats_cells(entry) for row, entry in zip(rows, entries, strict=True)]
    if any(entry["variable"] for entry in entries):
        header.append("variable")
        rows = [[*row, entry["variable"] or ""] for row, entry in zip(rows, entries, strict=True)]
    print_table(header, rows, right=["size", *_MEASURES, *_COUNTS])
    say()
    sums = [[role, f"{t['tensors']:,}", f"{t['size']:,}", size_text(t["nbytes"])] for role, t in totals.items()]
    print_table(["role", "tensors", "values", "size"], sums, right=["tensors", "values", "size"])


def _index(text: str) -> tuple[Any, ...]:
    def item(part: str) -> Any:
        if part == "...":
            return ...
        bounds = [int(bound) if bound.strip() else None for bound in part.split(":")]
        return slice(*bounds) if len(bounds) > 1 else int(part)

    try:
        return tuple(item(part.strip()) for part in text.rstrip(", ").split(",")) if text.strip() else ()
    except (ValueError, TypeError):
        raise tfckpt.UsageError(f"[{text}] is not a slice; write it as in NumPy, such as [0, 2:5]") from None


def _values(tensor: tfckpt.Tensor, text: str, remote: bool) -> Any:
    import numpy as np

    index = _index(text)
    try:
        values = np.asarray(tensor)[index] if tensor.nbytes <= _VERIFIED_BYTES and not remote else tensor[index]
    except tfckpt.Error:
        raise
    except (IndexError, ValueError) as error:
        cause = f"has shape {shape_text(tensor.shape)}: {error}"
        raise tfckpt.UsageError(cause, tensor=tensor.name) from None
    return np.asarray(values, dtype=tensor.dtype)


def _plain(value: Any) -> Any:
    """Values as JSON has them: complex numbers as pairs, and what is not finite as text."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, complex):
        return _plain([value.real, value.imag])
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return str(value) if isinstance(value, float) and value - value != 0 else value


def _edges(tensor: tfckpt.Tensor, index: tuple[slice, ...] = ()) -> Any:
    """All that an abbreviated printout shows, and one more entry for the ellipsis to stand for."""
    import numpy as np

    if len(index) == tensor.ndim:
        return tensor[index]
    if tensor.shape[len(index)] <= 2 * _EDGE:
        return _edges(tensor, (*index, slice(None)))
    return np.concatenate(
        [_edges(tensor, (*index, end)) for end in (slice(_EDGE + 1), slice(-_EDGE, None))], len(index)
    )


def _print_values(values: Any, full: bool, abbreviated: bool = False) -> None:
    import numpy as np

    def text(item: bytes) -> str:
        return repr(item) if full or len(item) <= 200 else f"{item[:200]!r}... ({plural(len(item), 'byte')})"

    options: dict[str, Any] = {"threshold": sys.maxsize, "floatmode": "unique"} if full else {"edgeitems": _EDGE}
    options |= {"formatter": {"object": text}} | ({"threshold": 0} if abbreviated else {})
    if values.dtype.kind == "V" or values.dtype.name.startswith("float8"):  # ml_dtypes prints six digits
        values = values.astype(np.int8 if "int" in values.dtype.name else np.float32)
    for line in np.array2string(values, max_line_width=100, **options).split("\n"):
        say(line)


def _summary(values: Any) -> str:
    """A histogram and statistics, on one line."""
    found = tfckpt.stats({"values": values}, bins=min(_BINS, max(_FEWEST_DRAWN, values.size // 3)))["values"]
    notes = [f"{name} {count:,}" for name in _COUNTS if (count := getattr(found, name))]
    if found.histogram:
        notes[:0] = [f"mean {_number(found.mean)}", f"std {_number(found.std)}"]
    if len(found.histogram) > 1:
        bars = _BARS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII_BARS
        # Rounded up, so that a lone outlier shows.
        drawn = "".join(bars[-(-count * (len(bars) - 1) // max(found.histogram))] for count in found.histogram)
        notes.insert(0, f"{_number(found.min)} |{drawn}| {_number(found.max)}")
    return "  ".join(["magnitudes:", *notes] if values.dtype.kind == "c" else notes)


@verb
@checkpoint_argument
@click.argument("names", nargs=-1, required=True, metavar="NAME[SLICE]...")
@click.option("--full", is_flag=True, help="Abbreviate nothing.")
@json_option
def show(ckpt: str, names: tuple[str, ...], full: bool, as_json: bool) -> None:
    """Print the values of tensors, or of slices of them, with a small histogram.

    \b
    Example:
      tfckpt show model.ckpt-1000 dense/bias 'dense/kernel[0, :5]'
    """
    checkpoint = open_checkpoint(ckpt)
    wanted = []
    for name in names:
        sliced = None if name in checkpoint else _SLICED.fullmatch(name)
        wanted.append((checkpoint[sliced[1]], sliced[2]) if sliced else (checkpoint[name], ""))
    shown = []
    for tensor, text in wanted:
        if tensor.nbytes > _VERIFIED_BYTES and tensor.dtype != object and not (text or full or as_json):
            summary = _summary(tensor)  # streams the values, and so verifies them
            say(f"{tensor.name}  {tensor.tf_dtype}  {shape_text(tensor.shape)}")
            _print_values(_edges(tensor), full, abbreviated=True)
            say(summary)
            continue
        values = _values(tensor, text, "://" in ckpt)
        if as_json:
            described = {"name": tensor.name, "dtype": tensor.tf_dtype, "shape": values.shape}
            shown.append({**described, "values": _plain(values.tolist())})
            continue
        say(f"{tensor.name}{f'[{text}]' if text else ''}  {tensor.tf_dtype}  {shape_text(values.shape)}")
        _print_values(values, full)
        if values.size >= _FEWEST_DRAWN and values.dtype != object:
            say(_summary(values))
    if as_json:
        print_json({"tensors": shown})

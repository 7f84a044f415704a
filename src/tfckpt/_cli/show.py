"""show."""

from __future__ import annotations

import math
import re
import sys
from typing import Any

import click

import tfckpt
from tfckpt._analysis.record import strict_json
from tfckpt._cli import options
from tfckpt._cli.output import dtype_text, number_text, plural, print_json, say, shape_text
from tfckpt._lazy import np

_SLICED = re.compile(r"(.*)\[([-+0-9:,.\s]*)\]", re.DOTALL)
#: A slice has no checksum of its own, so a local tensor up to this size is read whole to verify it.
_VERIFIED_BYTES = 16 << 20
_EDGE = 3
_COUNTS = ("zeros", "nan", "inf")
_BINS = 40
_BARS, _ASCII_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*#@"
#: Fewer values than this are read more easily than their histogram.
_FEWEST_DRAWN = 8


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
    index = _index(text)
    try:
        values = np.asarray(tensor)[index] if tensor.nbytes <= _VERIFIED_BYTES and not remote else tensor[index]
    except tfckpt.Error:
        raise
    except (IndexError, ValueError) as error:
        cause = f"has shape {shape_text(tensor.shape)}: {error}"
        raise tfckpt.UsageError(cause, tensor=tensor.name) from None
    return np.asarray(values, dtype=tensor.dtype)


def _edges(tensor: tfckpt.Tensor, index: tuple[slice, ...] = ()) -> Any:
    """All that an abbreviated printout shows, and one more entry for the ellipsis to stand for."""
    if len(index) == tensor.ndim:
        return tensor[index]
    if tensor.shape[len(index)] <= 2 * _EDGE:
        return _edges(tensor, (*index, slice(None)))
    head, tail = slice(_EDGE + 1), slice(-_EDGE, None)
    return np.concatenate([_edges(tensor, (*index, head)), _edges(tensor, (*index, tail))], len(index))


def _print_values(values: Any, full: bool, abbreviated: bool = False) -> None:
    def text(item: bytes) -> str:
        return repr(item) if full or len(item) <= 200 else f"{item[:200]!r}... ({plural(len(item), 'byte')})"

    style: dict[str, Any] = {"threshold": sys.maxsize, "floatmode": "unique"} if full else {"edgeitems": _EDGE}
    style |= {"formatter": {"object": text}} | ({"threshold": 0} if abbreviated else {})
    if values.dtype.kind == "V" or values.dtype.name.startswith("float8"):  # ml_dtypes prints six digits
        values = values.astype(np.int8 if "int" in values.dtype.name else np.float32)
    for line in np.array2string(values, max_line_width=100, **style).split("\n"):
        say(line)


def _summary(values: Any) -> str:
    """A histogram and statistics, on one line."""
    found = tfckpt.stats({"values": values}, bins=min(_BINS, max(_FEWEST_DRAWN, values.size // 3)))["values"]
    notes = [f"{name} {count:,}" for name in _COUNTS if (count := getattr(found, name))]
    if found.histogram:
        notes[:0] = [f"mean {number_text(found.mean)}", f"std {number_text(found.std)}"]
    if len(found.histogram) > 1:
        bars = _BARS if (sys.stdout.encoding or "").lower().startswith("utf") else _ASCII_BARS
        # Rounded up, so that a lone outlier shows.
        drawn = "".join(bars[math.ceil(count * (len(bars) - 1) / max(found.histogram))] for count in found.histogram)
        notes.insert(0, f"{number_text(found.min)} |{drawn}| {number_text(found.max)}")
    return "  ".join(["magnitudes:", *notes] if values.dtype.kind == "c" else notes)


@options.verb
@options.checkpoint_argument
@click.argument("names", nargs=-1, required=True, metavar="NAME[SLICE]...")
@click.option("--full", is_flag=True, help="Print every value, with all its digits.")
@options.graph_file_option
@options.json_option
def show(ckpt: str, names: tuple[str, ...], full: bool, graph_file: str | None, as_json: bool) -> None:
    """Print the values of tensors, or of slices of them, with a small histogram.

    \b
    Example:
      tfckpt show model.ckpt-1000 dense/bias 'dense/kernel[0, :5]'
    """
    checkpoint = options.open_checkpoint(ckpt, graph_file)
    wanted = []
    for name in names:
        sliced = None if name in checkpoint else _SLICED.fullmatch(name)
        wanted.append((checkpoint[sliced[1]], sliced[2]) if sliced else (checkpoint[name], ""))
    shown = []
    for tensor, text in wanted:
        dtype = dtype_text(tensor.tf_dtype, tensor.stored_as)
        if tensor.nbytes > _VERIFIED_BYTES and tensor.dtype != object and not (text or full or as_json):
            summary = _summary(tensor)  # streams the values, and so verifies them
            say(f"{tensor.name}  {dtype}  {shape_text(tensor.shape)}")
            _print_values(_edges(tensor), full, abbreviated=True)
            say(summary)
            continue
        values = _values(tensor, text, "://" in ckpt)
        if as_json:
            described = {"name": tensor.name, "dtype": tensor.tf_dtype, "shape": values.shape}
            described |= {"stored_as": tensor.stored_as} if tensor.stored_as else {}
            shown.append({**described, "values": strict_json(values.tolist(), complex_pairs=True)})
            continue
        say(f"{tensor.name}{f'[{text}]' if text else ''}  {dtype}  {shape_text(values.shape)}")
        _print_values(values, full)
        if values.size >= _FEWEST_DRAWN and values.dtype != object:
            say(_summary(values))
    if as_json:
        print_json({"tensors": shown})

"""One tensor as comma-separated values: no header, and a row for each run along the last axis."""

from __future__ import annotations

import re

from tfckpt._lazy import Array, np
from tfckpt._storage.formats import portable
from tfckpt._storage.formats.interface import Tensors
from tfckpt._storage.io.files import File
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.data import Converted, smaller_chunks

#: What a spreadsheet would take for a formula, also where it splits cells at semicolons or tabs.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff0d\uff1d\uff0b\uff20])""")
_CELLS = 1 << 15


def _quoted(item: bytes, guarded: list[bytes]) -> str:
    text, count = _FORMULA.subn(r"\1'", item.decode("utf-8", "backslashreplace"))
    guarded[:] = [item] if count else guarded
    return '"' + text.replace('"', '""') + '"'


def _numbers(values: Array) -> list[str]:
    """NumPy writes the fewest digits that read back as the same value in the same dtype."""
    texts: list[str] = (values.astype(np.uint8) if values.dtype == bool else values).astype(str).tolist()
    return texts


def write_csv(tensors: Tensors, target: File, overwrite: bool) -> None:
    name, tensor = portable.only(tensors.data, "a CSV file")
    if wider := portable.carrier(tensor.dtype):
        tensor = Converted(tensor, wider)
    width = tensor.shape[-1] if len(tensor.shape) > 1 else 1
    guarded: list[bytes] = []
    done = 0
    with staged_file(target, overwrite, tensors.inputs()) as out:
        for piece in smaller_chunks(tensor.chunks(), _CELLS):
            cells = [_quoted(item, guarded) for item in piece] if tensor.dtype.kind == "string" else _numbers(piece)
            out.write("".join(cell + ("," if n % width else "\n") for n, cell in enumerate(cells, done + 1)).encode())
            done += len(cells)
    if len(tensor.shape) > 2:
        portable.report(f"CSV has two axes, so {list(tensor.shape)} is written as rows of {width}", [name])
    if guarded:
        portable.report("an apostrophe was put before text that a spreadsheet would run as a formula", [name])

"""Reading a file of old and new names, as people really save one.

JSON (an object, or a list of pairs) or two columns. Columns may be separated by tabs, commas, semicolons,
bars, arrows or spaces, in any common encoding, with a header, titles, comments and blank lines.
"""

from __future__ import annotations

import codecs
import csv
import json
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping

from tfckpt import _names
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File, file_at
from tfckpt._storage.io.sniff import text_of
from tfckpt.errors import EditError

_ARROW = re.compile(r"\s*(?:-+>|=>|\u2192)\s*|\s+=\s+|:\s+(?=\S+$)")
_OLD = re.compile(
    r"(?:old|from|source|src|original|before|current|name|key|tensor|variable|checkpoint)\b", re.IGNORECASE
)
_NEW = re.compile(r"(?:new|to|target|dst|dest\w*|after|renamed?)\b", re.IGNORECASE)
#: The other words of a column's heading, as in `tf_name` or `NewVariable`.
_FRAMEWORK = re.compile(r"(?:tf|tensorflow|keras|torch|pytorch|ckpt)\d?", re.IGNORECASE)
_NOUN = re.compile(r"(?:name|key|tensor|var|variable|param|parameter|weight|layer|path|scope|model)s?", re.IGNORECASE)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Excel on Windows saves accents and curly quotes in this code page."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


_WINDOWS_1252 = "tfckpt.cp1252"
codecs.register_error(_WINDOWS_1252, _as_windows_1252)


def _json_rows(text: str, file: File) -> Iterator[tuple[str, list[str]]]:
    try:
        items = json.loads(text, object_pairs_hook=tuple)  # pairs, so that a repeated name is seen
    except (ValueError, RecursionError) as error:
        raise EditError(f"is not valid JSON: {error}", file=file) from None
    for number, item in enumerate(items, 1):
        if isinstance(items, list) and isinstance(item, tuple):  # a record, such as {"old": ..., "new": ...}
            item = [value for _, value in sorted(item, key=lambda pair: _is_word(_NEW, pair[0]))]
        if not isinstance(item, (list, tuple)) or len(item) != 2 or not all(isinstance(n, str) for n in item):
            raise EditError(f"entry {number} is not a pair of names", file=file)
        yield f"entry {number}", list(item)


def _words(cell: str) -> list[str]:
    return re.split(r"[-_\s]+|(?<=[a-z])(?=[A-Z])(?!Flow|Torch)", cell)


def _is_word(pattern: re.Pattern[str], cell: str) -> bool:
    return "/" not in cell and bool(pattern.match(" ".join(_words(cell))))


def _is_heading(cell: str) -> bool:
    """Whether the cell is a phrase, or all words for naming columns. `new_name` is, and `new_head` is not."""
    known = (_OLD, _NEW, _FRAMEWORK, _NOUN)
    return " " in cell or all(any(kind.fullmatch(word) for kind in known) for word in _words(cell))


def _is_header(cells: list[str]) -> bool:
    says_which = any(_is_word(kind, cell) for kind in (_OLD, _NEW) for cell in cells)
    return len(cells) == 2 and says_which and all(map(_is_heading, cells))


def _is_title(cells: list[str], exists: Callable[[str], bool]) -> bool:
    """A line that has one of the old names in it may be a pair with an unknown separator, such as `old>new`."""
    text = " ".join(cells)
    return len(cells) != 2 and "/" not in text and not any(map(exists, re.findall(r"\w+", text)))


def _splits(line: str) -> Iterator[list[str]]:
    """Each way of cutting the line into cells."""
    ways = [next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in "\t,;|" if mark in line]
    for cells in [*ways, _ARROW.split(line), re.findall(r"""\"[^"]*"|'[^']*'|\S+""", line), line.split("=")]:
        stripped = [cell.strip().strip("\"'`\u201c\u201d\u2018\u2019") for cell in cells]
        yield [cell for cell in stripped if cell]


def _column_rows(text: str, exists: Callable[[str], bool]) -> Iterator[tuple[str, list[str]]]:
    for number, raw in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        line = re.sub(r"(?:^|\s)#.*", "", raw).strip()
        if re.search(r"[^\s,;|:\"=-]", line) and not re.fullmatch(r"sep=.?", line):
            ways = list(_splits(line))
            pairs = [cells for cells in ways if len(cells) == 2]
            yield f"line {number}", next((cells for cells in pairs if exists(cells[0])), (pairs or ways)[0])


def read_name_map(path: str | os.PathLike[str], exists: Callable[[str], bool]) -> dict[str, str]:
    """`exists` knows the old names, which tells data from a header."""
    file = file_at(path)
    text = text_of(file.read_all(limits.HEADER_BYTES), _WINDOWS_1252)
    text = re.sub(r"^(?:```|//).*", "", text, flags=re.MULTILINE)  # fences and comments
    rows = _json_rows(text, file) if text.lstrip()[:1] in ("{", "[") else _column_rows(text, exists)
    names: dict[str, str] = {}
    new_first = False
    for where, cells in rows:
        if where.startswith("line") and not names and not any(map(exists, cells)):
            if _is_header(cells):
                new_first = _is_word(_NEW, cells[0]) and not _is_word(_NEW, cells[1])
                continue
            if _is_title(cells, exists):
                warnings.warn(f"{file}: {where} is skipped as a title: {' '.join(cells)!r}", stacklevel=3)
                continue
        if len(cells) != 2:
            raise EditError(f"{where} should have an old and a new name, but has {cells}", file=file)
        old, new = reversed(cells) if new_first else cells
        if names.setdefault(old, new) != new:
            raise EditError(f"{where} gives {old!r} a second new name", file=file)
    if not names:
        raise EditError("has no pairs of names; write one `old new` per line, or a JSON object", file=file)
    return names


def keys_and_scopes(contents: Contents) -> set[str]:
    return {name for key in contents.data for name in (*_names.scopes(key), key)}


def bare_name(name: str) -> str:
    return name.removesuffix(":0").rstrip("/")


def name_checker(contents: Contents) -> Callable[[str], bool]:
    """Whether a name is a key of the checkpoint, one of its scopes or a variable's own name."""
    names = keys_and_scopes(contents)
    names.update(variable for key in contents.data if (variable := contents.binding(key).variable))
    return lambda name: bare_name(name) in names


def paired_by_map(target: Contents, other: Contents, names: Mapping[str, str]) -> dict[str, str]:
    """The target's key to the other's. `names` goes from the other's names to the target's."""
    pairs: dict[str, str] = {}
    for theirs, ours in names.items():
        if pairs.setdefault(key := target.resolve(ours), found := other.resolve(theirs)) != found:
            raise EditError(f"is given both {pairs[key]!r} and {found!r}", file=target.origin, tensor=key)
    return pairs

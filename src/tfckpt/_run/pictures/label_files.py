"""Reading a label file: lines, a table, JSON, a Python literal or a label map."""

from __future__ import annotations

import ast
import csv
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._storage.io.files import file_at
from tfckpt._storage.io.sniff import text_of
from tfckpt.errors import UsageError

_MOST_BYTES = 64 << 20
_NUMBER = re.compile(r"([0-9]{1,9})(?:\.0+)?")
_NUMBER_FIRST = re.compile(r"(?P<number>[0-9]{1,9})(?:\s*[:,;=|\t]\s*|[.)]?\s+(?:- )?)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*?[^\s:,;=|])(?:\s?[:,;=|]\s?|\s)\s*(?P<number>[0-9]{1,9})")
_DELIMITERS = "\t,;|"
#: The headings of a column or a field, as `_heading` spells them. Of several for the name, the first is taken.
_NUMBER_HEADINGS = {
    f"{prefix}{word}"
    for prefix in ("", "class", "label", "category", "train")
    for word in ("", "id", "idx", "index", "number", "no", "num")
}
_NAME_HEADINGS = ("displayname", "name", "classname", "labelname", "categoryname", "label", "class", "category")
_HEADINGS = {*_NUMBER_HEADINGS, *_NAME_HEADINGS, "names", "labels", "classes"}
#: The fields of a larger JSON file that hold its labels.
_HOLDERS = ("id2label", "labels", "names", "classnames", "classes", "categories", "label2id", "classindices", "item")


class Labels(NamedTuple):
    file: str
    #: In the order of their numbers, which may start at 1 and have gaps.
    names: list[str]
    numbers: list[int]


class _UnreadableError(Exception):
    """The message continues a sentence that starts with the file."""


def _heading(text: object) -> str:
    return re.sub(r"[\W_]|^unnamed.*", "", str(text).lower())  # pandas calls its own index "Unnamed: 0"


def _number(item: object) -> int | None:
    match = _NUMBER.fullmatch(str(item).strip())
    return int(match[1]) if match else None


def _is_sequence(numbers: Sequence[int]) -> bool:
    """Whether they count from 0 or from 1 with no gap, in any order."""
    first = min(numbers, default=0)
    return first <= 1 and sorted(numbers) == list(range(first, first + len(numbers)))


def _by_number(numbers: Sequence[int], names: Sequence[object]) -> dict[int, str]:
    found: dict[int, str] = {}
    for number, name in zip(numbers, (str(name).strip() for name in names), strict=True):
        if found.setdefault(number, name) != name:
            raise _UnreadableError(f"gives the number {number} to both {found[number]!r} and {name!r}; keep one")
    return found


def _numbers_in(column: Sequence[object]) -> list[int] | None:
    numbers = [number for number in map(_number, column) if number is not None]
    return numbers if len(numbers) == len(column) else None


def _number_column(columns: Mapping[Any, Sequence[object]]) -> tuple[Any, list[int]] | None:
    """The key and the values of the column that numbers the classes. Others may hold counts or colours."""
    numeric = {key: numbers for key, column in columns.items() if (numbers := _numbers_in(column))}
    headed = [key for key in numeric if isinstance(key, str) and _heading(key) in _NUMBER_HEADINGS]
    # A column with no heading counts the rows, which says less than a heading does.
    keys = [key for key in headed if _heading(key)] or headed
    keys = keys or [key for key, numbers in numeric.items() if _is_sequence(numbers)]
    if not keys and len(numeric) == 1 < len(columns):
        keys = list(numeric)
    if any(numeric[key] != numeric[keys[0]] for key in keys):
        raise _UnreadableError(f"numbers its classes in several ways, in the columns {keys}; keep only the model's")
    return (keys[0], numeric[keys[0]]) if keys and len(columns) > 1 else None


def _name_column(columns: Mapping[Any, Sequence[object]]) -> Sequence[object]:
    headed = {_heading(key): column for key, column in columns.items()}
    for heading in _NAME_HEADINGS:
        if heading in headed and None not in headed[heading]:
            return headed[heading]
    texts = {key: column for key, column in columns.items() if _numbers_in(column) is None} or columns
    if all(None in column or key in ("id", "index") for key, column in texts.items()):
        raise _UnreadableError("lacks the name of a class; give each a number and a name")
    named = [key for key in texts if "name" in _heading(key)] or list(texts)
    if len(named) > 1 and isinstance(named[0], str):
        raise _UnreadableError(f"has the columns {_names.quoted(named)}; call the one with the classes' names 'name'")
    return texts[named[-1]]  # as in ["n02123045", "tabby"]


def _require_no_broken_numbers(columns: Mapping[Any, Sequence[object]]) -> None:
    for key, column in columns.items():
        odd = [cell for cell in column if _number(cell) is None]
        if 0 < 2 * len(odd) < len(column):
            raise _UnreadableError(f"has {odd[0]!r} among the numbers of its column {key!r}; correct that row")


def _from_columns(columns: Mapping[Any, Sequence[object]]) -> dict[int, str]:
    """A column goes by its heading, or in a table with none by its position, from 1."""
    number_key, numbers = _number_column(columns) or (None, None)
    if numbers is None and len(columns) > 1:
        _require_no_broken_numbers(columns)
    names = _name_column({key: column for key, column in columns.items() if key != number_key})
    return _by_number(numbers or range(len(names)), names)


def _from_records(records: Sequence[Any]) -> dict[int, str]:
    """Each is a name, a list of cells, or a dict of fields."""
    if all(isinstance(record, list) and record for record in records):
        records = [dict(enumerate(record, 1)) for record in records]
    if not any(isinstance(record, (dict, list)) for record in records):
        return dict(enumerate(map(str, records)))
    if not all(isinstance(record, dict) and record for record in records):
        raise _UnreadableError("has entries of several kinds; give each class a name, or a number and a name")
    return _from_columns({key: [record.get(key) for record in records] for key in records[0]})


def _from_value(value: Any) -> dict[int, str]:
    if isinstance(value, (list, tuple)):
        return _from_records(value)
    if isinstance(value, dict):
        fields = {_heading(key): item for key, item in value.items() if isinstance(item, (list, dict))}
        if holder := next((name for name in _HOLDERS if name in fields), None):
            return _from_value(fields[holder])
        if all(type(item) is int for item in value.values()):  # Keras's class_indices
            return _by_number(list(value.values()), list(value))
        if numbers := _numbers_in(list(value)):
            return _by_number(numbers, [_name_in(item) for item in value.values()])
        if numbers := _numbers_in(list(value.values())):
            return _by_number(numbers, list(value))
    raise _UnreadableError("must hold a list of names, records with an 'id' and a 'name', or a name for each number")


def _name_in(item: object) -> object:
    if isinstance(item, dict) and item:
        return _name_column({key: [cell] for key, cell in item.items()})[0]
    return item[-1] if isinstance(item, (list, tuple)) and item else item


def _parsed(text: str, is_json: bool) -> Any:
    """JSON, a record of JSON on each line, or a Python literal. None for any other text."""
    try:
        return json.loads(text)
    except ValueError as error:
        failure = error
    try:
        return [json.loads(line) for line in text.splitlines() if line.strip()]
    except ValueError:
        pass
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError):
        if is_json:
            raise _UnreadableError(f"is not valid JSON: {failure}") from None
    return None


def _from_label_map(text: str) -> dict[int, str]:
    """The Object Detection API's `item { id: 1 name: 'cat' }`. An item's keypoints have an `id` of their own."""
    from google.protobuf import text_format

    tokens, items, depth = text_format.Tokenizer(text.splitlines()), list[dict[str, Any]](), 0
    try:
        while not tokens.AtEnd():
            if tokens.TryConsume("{"):
                depth += 1
                items += [{}] if depth == 1 else []
            elif tokens.TryConsume("}"):
                depth -= 1
            elif depth == 1 and (field := tokens.token) in ("id", "name", "display_name"):
                tokens.NextToken()
                tokens.Consume(":")
                items[-1][field] = tokens.ConsumeInteger() if field == "id" else tokens.ConsumeString()
            else:
                tokens.NextToken()
    except text_format.ParseError as error:
        raise _UnreadableError(f"is not a valid label map: {error}") from None
    names = [item.get("display_name", item.get("name")) for item in items]
    if depth or None in names or not all("id" in item for item in items):
        raise _UnreadableError("is not a valid label map: each item needs an id, a name and a closing brace")
    return _by_number([item["id"] for item in items], names)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    """Without the empty rows and columns that a spreadsheet leaves, and without a title above the table."""
    cells = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = [[cell.strip() for cell in row] for row in cells]
    rows = [row for row in rows if any(row) and not row[0].startswith("#")]
    used = sorted({place for row in rows for place, cell in enumerate(row) if cell})
    rows = [[row[place] for place in used if place < len(row)] for row in rows]
    start = next((number for number, row in enumerate(rows) if _is_header(row) and len(row) > 1), 0)
    return rows[start:] if all(sum(map(bool, row)) == 1 for row in rows[:start]) else rows


def _is_header(row: Sequence[str]) -> bool:
    return _numbers_in(row[:1]) is None and any(cell and _heading(cell) in _HEADINGS - {""} for cell in row)


def _has_header(rows: Sequence[Sequence[str]]) -> bool:
    """The first row has the usual headings, or a word above numbers that lack none."""
    numeric = [column for column in zip(*rows, strict=True) if _numbers_in(column[1:])]
    if not numeric:
        return _is_header(rows[0])
    headed = [_numbers_in(column[1:]) or [] for column in numeric if _number(column[0]) is None]
    return bool(headed) and (_is_header(rows[0]) or any(map(_is_sequence, headed)))


def _from_table(text: str, is_table: bool) -> dict[int, str] | None:
    """None if the lines are not cut into columns. Names have commas too, so that needs a header or numbers."""
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        if len({len(row) for row in rows}) != 1 or len(rows[0]) < 2:
            continue
        if len(rows) == 1:
            return dict(enumerate(rows[0])) if _numbers_in(rows[0][:1]) is None else None
        has_header = _has_header(rows)
        keys = rows[0] if has_header else range(1, len(rows[0]) + 1)
        columns = dict(zip(keys, zip(*rows[has_header:], strict=True), strict=True))
        if has_header or _number_column(columns):
            return _from_columns(columns)
        _require_no_broken_numbers(columns)
    rows = _rows(text, ",") if is_table else []
    if rows and all(len(row) == 1 for row in rows) and not _from_numbered_lines([cell for [cell] in rows]):
        return dict(enumerate(cell for [cell] in rows[_is_header(rows[0]) :]))
    return None


def _from_numbered_lines(lines: Sequence[str]) -> dict[int, str] | None:
    """None if the lines state no numbers, or if those are part of the names, as in `20 km/h` and `Boeing 747`."""
    lines = [line for line in lines if line and not line.startswith("#")]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = {line: match for line in lines if len(line) < 1000 and (match := pattern.fullmatch(line))}
        numbers, names = [int(m["number"]) for m in matches.values()], [m["name"] for m in matches.values()]
        if 2 * len(matches) <= len(lines) or 2 * len(set(names)) <= len(names):
            continue
        others = [line for line in lines if line not in matches]
        if not _is_sequence(numbers) and (pattern is _NUMBER_LAST or len(set(numbers)) < len(numbers) or others):
            continue
        if others and not (others == lines[:1] and _is_header(re.split(r"[\s:,;|]+", others[0]))):
            raise _UnreadableError(f"numbers its lines, but not {others[0]!r}; give that line a number, or delete it")
        return _by_number(numbers, names)
    return None


def _from_text(text: str, ending: str) -> dict[int, str]:
    if ending in (".yaml", ".yml", ".xlsx", ".xls", ".pkl", ".pickle", ".npy"):
        raise _UnreadableError(f"is a {ending} file, which --labels does not read; save the names one on each line")
    is_json = ending in (".json", ".jsonl")
    if (is_json or text.lstrip().startswith(("{", "["))) and (value := _parsed(text.strip(), is_json)) is not None:
        return _from_value(value)
    if re.search(r"^[ \t]*item[ \t:]*\r?\n?[ \t]*\{", text, re.MULTILINE):
        return _from_label_map(text)
    lines = [line.strip() for line in text.rstrip().splitlines()]
    return _from_table(text, ending in (".csv", ".tsv")) or _from_numbered_lines(lines) or dict(enumerate(lines))


def read_labels(file: str) -> Labels:
    """A name has the number that the file states, or else its position."""
    text = text_of(file_at(file).read_all(_MOST_BYTES))
    try:
        names = _from_text(text, os.path.splitext(file)[1].lower())
    except _UnreadableError as error:
        raise UsageError(str(error), file=file) from None
    except (csv.Error, RecursionError) as error:
        raise UsageError(f"cannot be read as labels: {error}", file=file) from None
    if not names:
        raise UsageError("holds no names", file=file)
    return Labels(file, [names[number] for number in sorted(names)], sorted(names))

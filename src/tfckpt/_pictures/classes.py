"""The best classes in a classifier's scores, by name."""

from __future__ import annotations

import json
import math
import re
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._io.files import file_at
from tfckpt._io.text import text_of
from tfckpt._lazy import Array, np
from tfckpt.errors import UsageError

_MOST_BYTES = 64 << 20
_NUMBERED = re.compile(r"([0-9]{1,9})(?:\s*[:,\t]\s*|\s+)(\S.*)")


class Labels(NamedTuple):
    file: str
    names: list[str]


class Choice(NamedTuple):
    number: int
    label: str | None
    #: None where the model gives only the class.
    score: float | None


def _by_number(pairs: list[tuple[int, Any]]) -> list[Any] | None:
    """The items in order, if they are numbered from 0 with no gap."""
    complete = sorted(number for number, _ in pairs) == list(range(len(pairs)))
    return [item for _, item in sorted(pairs, key=lambda pair: pair[0])] if complete else None


def _from_json(text: str, file: str) -> list[str]:
    try:
        items = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"is not valid JSON: {error}", file=file) from None
    if isinstance(items, dict) and all(type(number) is int for number in items.values()):
        items = _by_number([(number, name) for name, number in items.items()])  # Keras's class_indices
    elif isinstance(items, dict) and all(re.fullmatch("[0-9]{1,9}", key) for key in items):
        items = _by_number([(int(key), item) for key, item in items.items()])
    if not isinstance(items, list):
        raise UsageError("must hold a list of names, or a name for each number from 0 up", file=file)
    return [str(item[-1] if isinstance(item, list) and item else item) for item in items]  # ["n02123045", "tabby"]


def read_labels(file: str) -> Labels:
    """One name on each line, perhaps after its number, or else JSON."""
    text = text_of(file_at(file).read_all(_MOST_BYTES))
    if file.lower().endswith(".json"):
        return Labels(file, _from_json(text, file))
    lines = [line.strip() for line in text.rstrip().splitlines()]
    numbered = [(int(match[1]), match[2]) for match in map(_NUMBERED.fullmatch, lines) if match]
    return Labels(file, (len(numbered) == sum(map(bool, lines)) and _by_number(numbered)) or lines)


def _table(array: Array, rows: int | None) -> Array | None:
    """The array as one row for each item, if it has at most one other axis that is longer than 1."""
    rows = rows or (array.shape[0] if array.ndim > 1 or (array.ndim and array.dtype.kind != "f") else 1)
    if not array.size or array.size % rows or array.dtype.kind not in "fiu":
        return None
    columns = array.size // rows
    return array.reshape(rows, columns) if columns == 1 or columns in array.shape[array.ndim > 1 :] else None


def _scores(name: str, table: Array, labels: Labels | None) -> Array:
    count = table.shape[1]
    if count == 1 and (labels is None or len(labels.names) == 2):
        if not ((table >= 0) & (table <= 1)).all():
            raise UsageError("is a single number and no probability, so it has no classes to rank", tensor=name)
        warnings.warn(f"{name!r} is a single number, which is read as the probability of class 1", stacklevel=2)
        return np.concatenate([1 - table, table], axis=1)
    if labels is not None and len(labels.names) != count:
        cause = f"has {len(labels.names):,} names, but {name!r} has {count:,} classes"
        if count == len(labels.names) + 1:
            cause += ". Many models keep class 0 for the background; if this one does, add that as the first name"
        elif "" in labels.names:
            cause += ". A blank line counts as a name"
        raise UsageError(cause, file=labels.file)
    return table


def _choice(number: int, score: float | None, labels: Labels | None) -> Choice:
    if labels is not None and not 0 <= number < len(labels.names):
        raise UsageError(f"has {len(labels.names):,} names, and the model chose class {number}", file=labels.file)
    return Choice(number, labels.names[number] if labels else None, score)


def best_classes(
    results: Mapping[str, Array | None], rows: int | None, count: int, labels: Labels | None
) -> tuple[str, list[list[Choice]]]:
    """The name of the result that holds the scores, and the best `count` classes in each of its rows."""
    every = {name: _table(array, rows) for name, array in results.items() if array is not None}
    tables = {name: table for name, table in every.items() if table is not None}
    if not tables:
        cause = f"--top needs one score for each class, and {_names.quoted(results)} is not of that shape"
        raise UsageError(f"{cause}; choose the scores with --fetch")

    def suitability(name: str) -> tuple[bool, bool, bool]:
        columns = tables[name].shape[1]
        return labels is not None and columns == len(labels.names), columns > 1, tables[name].dtype.kind == "f"

    name = max(tables, key=suitability)
    if tables[name].shape[1] == 1 and tables[name].dtype.kind != "f":
        return name, [[_choice(number, None, labels)] for [number] in tables[name].tolist()]
    scores = _scores(name, tables[name].astype(float), labels)
    if not math.isfinite(scores.max()):
        raise UsageError("holds NaN or infinity, so its classes cannot be ranked", tensor=name)
    ranked = np.argsort(-scores, axis=1, kind="stable")[:, :count].tolist()
    pairs = zip(ranked, scores, strict=True)
    return name, [[_choice(number, float(row[number]), labels) for number in best] for best, row in pairs]

"""The best classes in a classifier's scores, by name."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tfckpt import _names
from tfckpt._graph.graph import Value
from tfckpt._graph.ops import source_of
from tfckpt._graph.passes.quantization import before_quantizing, steps_at
from tfckpt._graph.patterns import RESHAPES, Matcher, Name, op
from tfckpt._lazy import Array, np
from tfckpt._model.program.program import Program
from tfckpt._readers.usage import ClassNames
from tfckpt._run.pictures.label_files import Labels
from tfckpt._run.pictures.stated import class_names_for
from tfckpt._run.restore import Query
from tfckpt.errors import UsageError

_KEEP_NUMBERS = (*RESHAPES, "Cast", "Transpose", "FakeQuantWithMinMaxArgs")
_PROBABILITIES = ("Softmax", "LogSoftmax", "Sigmoid")
_BACKGROUNDS = ("background", "bg", "dummy", "???", "unlabeled", "unlabelled", "none", "void")
_LOGIT = Name()


class ScoredClass(NamedTuple):
    number: int
    label: str | None
    #: None where the model gives only the class.
    score: float | None


def _real(value: Value) -> Value:
    """The value before it is quantized for an output, or else the value itself."""
    return before_quantizing(source_of(value)) or value


def _logits(value: Value) -> Value:
    """What an output's classes are worked out from. An Estimator puts zeros beside the one logit of two classes."""
    logits = source_of(_real(value), (*_KEEP_NUMBERS, *_PROBABILITIES, "ArgMax"))
    padded = Matcher().match(op("ConcatV2", op("ZerosLike"), _LOGIT), logits)
    return source_of(padded[_LOGIT], _KEEP_NUMBERS) if padded else logits


class _Head:
    """An output as one row for each picture or example."""

    def __init__(self, name: str, value: Value, table: Array) -> None:
        if table.dtype.kind != "f" and (steps := steps_at(source_of(value).node)):
            table = (table.astype(float) - steps.zero_point) * steps.scale
        self.name, self.table, self.logits = name, table, _logits(value)
        self.last = source_of(_real(value), _KEEP_NUMBERS).node
        self.is_single = table.shape[1] == 1
        #: Whether it holds the numbers of classes. Scores in 8 bits are those of a quantized model.
        self.is_choice = table.dtype.kind in "iu" and (self.last.op == "ArgMax" or table.dtype.itemsize > 1)

    @property
    def is_probability(self) -> bool:
        if self.is_single:
            return self.last.op == "Sigmoid"
        is_shared_out = (self.table >= 0).all() and np.allclose(self.table.sum(axis=1), 1, atol=1e-3)
        return self.last.op in _PROBABILITIES or bool(is_shared_out)

    @property
    def classes(self) -> int | None:
        if not self.is_choice:
            return max(self.table.shape[1], 2)
        shape = self.last.inputs[0].shape if self.last.op == "ArgMax" else None
        return shape[1] if shape and len(shape) == 2 else None


def _table(array: Array, value: Value, rows: int | None) -> Array | None:
    """The array as one row for each item, if it has at most one other axis that is longer than 1."""
    if not array.size or array.dtype.kind not in "fiu":
        return None
    if rows is None:
        is_one_row = array.ndim == 0 or (array.ndim == 1 and array.dtype.kind == "f" and value.shape != (None,))
        rows = 1 if is_one_row else len(array)
    columns = array.size // rows
    return array.reshape(rows, columns) if columns == 1 or columns in array.shape[array.ndim > 1 :] else None


def _array_table(array: Array, value: Value, batch: int | None) -> Array | None:
    """As `_table`, for the result of arrays that had `batch` rows. Those may have become its columns."""
    if array.ndim == 2:
        first, last = value.shape or (None, None)
        if (first and last is None and array.shape[1] == batch) or array.shape[1] == batch != array.shape[0]:
            array = array.T if array.shape[0] > 1 else array
    return _table(array, value, batch if array.shape == (batch,) else None)


def _one_for_each_classifier(heads: list[_Head]) -> list[_Head]:
    """The logits, the probabilities and the chosen class are one classifier, and the probabilities say the most."""
    best: dict[Value, _Head] = {}
    for head in sorted(heads, key=lambda head: (not head.is_probability, head.is_choice, head.is_single)):
        best.setdefault(head.logits, head)
    return list(best.values())


def _choose(heads: list[_Head], outputs: Mapping[str, Value], labels: Labels | None) -> _Head:
    if len(outputs) == 1:
        return heads[0]
    heads = _one_for_each_classifier(heads)
    likely = [head for head in heads if head.is_probability or head.last.op == "ArgMax"]
    if not any(source_of(_real(value), _KEEP_NUMBERS).node.op in _PROBABILITIES for value in outputs.values()):
        likely = likely or [head for head in heads if not head.is_single and not head.is_choice]
    if labels is not None:
        named = [head for head in likely if head.classes and _first_number(labels, head.classes) is not None]
        # Labels that are off by one lack a background class, or have one too many. They name no other output.
        if not named and all(abs((head.classes or 0) - len(labels.names)) != 1 for head in likely):
            named = [head for head in heads if not head.is_single and head.classes == len(labels.names)]
        likely = named or likely
    if len(likely) != 1:
        names = _names.quoted([head.name for head in likely] or outputs, 12)
        raise UsageError(f"--top cannot tell which of the outputs {names} holds the classes; choose one with --fetch")
    return likely[0]


def _first_number(labels: Labels, count: int) -> int | None:
    """The file's number for class 0, if it has names for `count` classes. Files that start at 1 are of two kinds."""
    first, last = labels.numbers[0], labels.numbers[-1]
    if first in (0, 1) and last == count - 1:
        return 0  # class 0 may be the background, which has no name
    return 1 if first == 1 and last == count else None


def _misfit(labels: Labels, name: str, count: int) -> UsageError:
    names, first, last = labels.names, labels.numbers[0], labels.numbers[-1]
    cause = f"has {len(names):,} names, but {name!r} has {count:,} classes"
    if first not in (0, 1) or last - first + 1 != len(names):
        cause = (
            f"has {len(names):,} names with numbers from {first} to {last}, but {name!r} has {count:,} classes. Number "
            "the names as the model does. If the numbers are part of the names, put the names in a JSON list"
        )
    elif "" in names:
        cause += ". A blank line counts as a name"
    elif len(names) == count - 1:
        cause += ". Many models keep class 0 for the background; if this one does, add that as the first name"
    elif len(names) == count + 1:
        extra = next((text for text in (names[0], names[-1]) if text.strip("_").lower() in _BACKGROUNDS), None)
        if extra is None:
            cause += f". If the first, {names[0]!r}, is a heading or a background class, delete it"
        else:
            cause += f". The model has no background class; delete {extra!r} from the file"
    return UsageError(cause, file=labels.file)


def _class_names(head: _Head, labels: Labels) -> dict[int, str]:
    if head.classes is None:
        if labels.numbers[0] != 0:
            cause = f"has no name for class 0, and {head.name!r} does not say how many classes there are"
            raise UsageError(f"{cause}; number the names from 0, or --fetch the scores", file=labels.file)
        if unnamed := set(head.table.ravel().tolist()) - set(labels.numbers):
            cause = f"has {len(labels.names):,} names, and the model chose class {min(unnamed)}"
            raise UsageError(cause, file=labels.file)
        return dict(zip(labels.numbers, labels.names, strict=True))
    first = _first_number(labels, head.classes)
    if first is None:
        raise _misfit(labels, head.name, head.classes)
    return {number - first: name for number, name in zip(labels.numbers, labels.names, strict=True)}


def _stated_names(program: Program, head: _Head) -> ClassNames | None:
    """The names of an output also serve its logits and its best class."""
    stated = class_names_for(program, lambda output: _logits(output) is head.logits)
    return stated if stated and (head.is_choice or not stated.of_numbers) else None


def _own_names(head: _Head, stated: ClassNames) -> dict[int, str]:
    """A single score has a single name, which is that of class 1."""
    names = list(stated.names)
    if stated.note:
        warnings.warn(stated.note, stacklevel=3)
    if head.is_single and not head.is_choice and len(names) == 1:
        return {1: names[0]}
    while names and not names[-1] and len(names) != head.classes:
        names.pop()
    if head.classes not in (None, len(names)):
        cause = f"has {len(names):,} names, but {head.name!r} has {head.classes:,} classes"
        raise UsageError(f"{cause}; name them with --labels", file=stated.file)
    return dict(enumerate(names))


def _scores(head: _Head) -> Array:
    """One number stands for two classes only where the graph takes its sigmoid."""
    table = head.table.astype(float)
    if head.is_choice:
        raise UsageError("holds whole numbers and no scores; choose the scores with --fetch", tensor=head.name)
    if not np.isfinite(table.max()):
        raise UsageError("holds NaN or infinity, so its classes cannot be ranked", tensor=head.name)
    if not head.is_single:
        return table
    if not head.is_probability:
        if not any(user.op == "Sigmoid" for user in head.last.users):
            cause = "is a single number that comes from no sigmoid. It may be a logit or a regression's result"
            raise UsageError(f"{cause}; leave out --top and --labels to print it", tensor=head.name)
        table = (1 + np.tanh(table / 2)) / 2  # the sigmoid, with no overflow
    return np.concatenate([1 - table, table], axis=1)


def _outputs_of(query: Query) -> dict[str, Value]:
    """The tensors that a run gives, with their shapes."""
    query.program.infer_shapes()
    pairs = zip(query.fetches, query.targets, strict=True)
    return {name: target for name, target in pairs if isinstance(target, Value)}


def best_classes(
    query: Query,
    results: Mapping[str, Array | None],
    count: int,
    labels: Labels | None,
    *,
    files: int = 0,
    feeds: Iterable[Any] = (),
) -> tuple[str, list[list[ScoredClass]]]:
    """The name of the output that holds the classes, and the best `count` of them in each of its rows.

    The results have a row for each of `files` pictures, or else come from the arrays `feeds`. Without `labels`, the
    classes have the names that the model's own files give them, if any.
    """
    batch = next((len(feed) for feed in feeds if np.ndim(feed) > 1), None)
    outputs, heads = _outputs_of(query), []
    for name, value in outputs.items():
        if (array := results.get(name)) is not None:
            table = _table(array, value, files) if files else _array_table(array, value, batch)
            heads += [] if table is None else [_Head(name, value, table)]
    if not heads:
        cause = f"--top needs one score for each class, and {_names.quoted(outputs or results)} is not of that shape"
        raise UsageError(f"{cause}; choose the scores with --fetch")
    stated = {} if labels else {head: own for head in heads if (own := _stated_names(query.program, head))}
    is_named_alone = len({head.logits for head in stated}) == 1
    head = _one_for_each_classifier(list(stated))[0] if is_named_alone else _choose(heads, outputs, labels)
    scores = None if head.is_choice and head.is_single else _scores(head)
    names = _class_names(head, labels) if labels else _own_names(head, stated[head]) if head in stated else {}
    if scores is None:
        return head.name, [[ScoredClass(number, names.get(number), None)] for [number] in head.table.tolist()]
    ranked = np.argsort(-scores, axis=1, kind="stable")[:, :count].tolist()
    pairs = zip(ranked, scores, strict=True)
    return head.name, [[ScoredClass(n, names.get(n), float(row[n])) for n in best] for best, row in pairs]

"""The entries of a lookup table: from the checkpoint, from constants, or from a vocabulary file.

A file is read as TensorFlow's InitializeTableFromTextFile reads it: as bytes, without any carriage return, and with
no empty line. A key or a value is the line's number, the whole line, or one of its fields.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tfckpt import _names
from tfckpt._graph.evaluator import WHOLE_WEIGHTS, Evaluator
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._lazy import Array, np
from tfckpt._model.program.program import Program
from tfckpt._model.program.state import SetupOp, identity
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import strings
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

_WHOLE_LINE, _LINE_NUMBER = -2, -1
TABLE_OPS = frozenset(
    f"{op}{version}"
    for op in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)
#: The attribute in which `forward` gives a table its keys and its values.
ENTRIES = "_entries"
#: Gives the graph that computes some values in a step of the model's set-up.
Computed: TypeAlias = Callable[[SetupOp, Sequence[Value]], Graph]


def reads_vocabulary(node: Node) -> bool:
    return node.op.startswith("InitializeTableFromTextFile")


def _column(lines: list[bytes], index: int, dtype: DType, reader: Node) -> Array:
    offset = reader.attrs.get("offset", 0)
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=np.int64)
    delimiter = _names.encode(reader.attrs["delimiter"])
    fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
    if dtype.kind == "string":
        return strings(fields, (len(fields),))
    if any(b"_" in field for field in fields):  # only Python reads 1_000
        raise ValueError
    if dtype.kind != "int":
        return np.array([float(field) for field in fields], dtype.numpy)
    added = offset if dtype.name == "int32" else 0  # TensorFlow adds it to no other type of field
    return np.array([int(field) + added for field in fields], dtype.numpy)


def read_vocabulary(file: File, reader: Node, table: Node) -> tuple[Array, Array]:
    """The keys and the values with which the op `reader` fills the table."""
    lines = file.read_all(limits.MESSAGE_BYTES).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    count = reader.attrs["vocab_size"]
    lines = lines if count < 0 else lines[:count]
    if len(lines) < count or b"" in lines:
        cause = f"has an empty line {lines.index(b'') + 1}" if b"" in lines else f"has fewer than {count} lines"
        raise CorruptError(f"{cause}, so it cannot fill the table {table.name!r}", file=file)
    try:
        keys = _column(lines, reader.attrs["key_index"], table.attrs["key_dtype"], reader)
        values = _column(lines, reader.attrs["value_index"], table.attrs["value_dtype"], reader)
    except (IndexError, ValueError, OverflowError):
        raise CorruptError(f"has a line that lacks what the table {table.name!r} needs", file=file) from None
    require_one_value_each(keys, values, table, file)
    return keys, values


def require_one_value_each(keys: Array, values: Array, table: Node, file: object) -> None:
    """A table that is filled once takes a key twice only with the same value."""
    first: dict[object, object] = {}
    for key, value in zip(keys.tolist(), values.tolist(), strict=False):
        if first.setdefault(key, value) is not value and first[key] != value:
            cause = f"gives the key {key!r} two values, {first[key]!r} and {value!r}"
            raise CorruptError(f"{cause}, so TensorFlow cannot fill the table {table.name!r} either", file=file)


class _Vocabularies(Evaluator):
    """It also counts as far as a table has entries, and spells integers."""

    def outputs(self, node: Node, inputs: Sequence[Value]) -> list[Array] | None:
        if node.op == "AsString" and node.attrs["width"] < 0:
            numbers = self.known.get(inputs[0])
            if numbers is not None and numbers.dtype.kind == "i":
                return [strings([b"%d" % number for number in numbers.flat], numbers.shape)]
        if node.op == "Range":
            start, stop, step = map(self.known.get, inputs)
            if start is not None and stop is not None and step == 1 and stop - start <= limits.ENTRIES:
                return [np.arange(start.item(), stop.item(), dtype=start.dtype)]
        return super().outputs(node, inputs)


def _arrays(graph: Graph, table: Node) -> list[Array]:
    evaluator, arrays = _Vocabularies(most=WHOLE_WEIGHTS), {}
    for node in graph.order:
        for value in node.outputs:
            if (array := evaluator.array(value)) is None:
                cause = f"is a table whose entries come from {node.name!r} ({node.op}), which only TensorFlow can run"
                raise UnsupportedError(cause, file=graph.file, tensor=table.name)
            arrays[value] = array
    return [arrays[value] for value in graph.results]


def missing_vocabulary(program: Program, path: str, table: Node) -> NotFoundError:
    """A path in a graph must not copy just any file into an export."""
    folder, _, name = path.replace("\\", "/").rpartition("/")
    longer = f"{folder.rpartition('/')[2]}/{name}"
    otherwise = f", or as {longer!r} if another has that name" if folder else ""
    cause = (
        f"is a table that is filled from {path!r}, which is not among the model's own files. Put that file, "
        f"under the name {name!r}, beside the graph{otherwise}. `tfckpt run --allow-unsafe` reads it where it is"
    )
    return NotFoundError(cause, file=program.file, tensor=table.name)


def entries_of(program: Program, table: Node, computed: Computed) -> tuple[Array, Array]:
    """A table's keys and values. Where a mutable one gets a key twice, the later value counts."""
    steps = program.state.steps.get(identity(table))
    if not steps:
        if table.op.startswith("Hash") or table in program.state.holders:
            program.require_stored([table], "use the checkpoint that was saved with it")
        row = getattr(table.attrs.get("value_shape"), "dims", None) or ()
        return np.empty(0, table.attrs["key_dtype"].numpy), np.empty((0, *row), table.attrs["value_dtype"].numpy)
    step = steps[-1]
    if reads_vocabulary(step.op):
        path = os.fsdecode(_arrays(computed(step, step.op.inputs[1:2]), table)[0].item())
        if (file := program.files.file_at(path, program.saved.allow_unsafe)) is None:
            raise missing_vocabulary(program, path, table)
        keys, values = read_vocabulary(file, step.op, table)
    elif len(step.op.inputs) == 3:
        keys, values, *unused = _arrays(computed(step, [*step.op.inputs[1:], *table.inputs]), table)
        if table.op.startswith("Hash") and keys.ndim == 1:
            require_one_value_each(keys, values, table, program.file)
        if unused:  # a dense table is saved with all its places, of which the free ones hold special keys
            keys, row = keys.reshape(-1, *unused[0].shape), table.attrs["value_shape"].dims
            taken = ~np.isin(keys, unused).reshape(len(keys), -1).all(1)
            keys, values = keys[taken], values[taken].reshape(-1, *row)
    else:
        cause = f"is a table that is filled by {step.op.op}, which only TensorFlow can run"
        raise UnsupportedError(cause, file=program.file, tensor=table.name)
    if keys.ndim != 1:
        return keys, values
    last = list({key: position for position, key in enumerate(keys.tolist())}.values())
    return keys[last], values[last]

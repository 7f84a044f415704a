"""A vocabulary file, read as TensorFlow's InitializeTableFromTextFile reads it.

The file is bytes. Every carriage return is dropped, and no line may be empty. A key or a value is the line's number,
the whole line, or one of its fields.
"""

from __future__ import annotations

from tfckpt import _names
from tfckpt._graph.graph import Node
from tfckpt._lazy import Array, np
from tfckpt._storage.io import limits
from tfckpt._storage.io.files import File
from tfckpt._storage.tensors.data import strings
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import CorruptError

_WHOLE_LINE, _LINE_NUMBER = -2, -1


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

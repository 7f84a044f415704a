"""The entries of a lookup table: from the checkpoint, from constants, or from a vocabulary file."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tfckpt import _names
from tfckpt._io import limits
from tfckpt._io.files import File
from tfckpt._ir.graph import Graph, Node, Value
from tfckpt._lazy import Array, np
from tfckpt._ops import Trait, has
from tfckpt._passes.evaluate import can_evaluate, evaluate
from tfckpt._program.program import Program
from tfckpt._program.state import Step, identity
from tfckpt._tensors.data import strings
from tfckpt._tensors.dtypes import DType
from tfckpt.errors import CorruptError, NotFoundError, UnsupportedError

TABLE_OPS = frozenset(
    f"{op}{version}"
    for op in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)
#: The attribute in which `forward` gives a table its keys and its values.
ENTRIES = "_entries"
#: Gives the graph that computes some values in a step of the model's set-up.
Computed: TypeAlias = Callable[[Step, Sequence[Value]], Graph]

_WHOLE_LINE, _LINE_NUMBER = -2, -1


def _evaluated(node: Node, inputs: list[Array]) -> list[Array] | None:
    """As `evaluate`, for the ops that vocabularies go through, which are too large to fold."""
    if node.op == "Const":
        return [node.attrs["value"].load()]
    if has(node, Trait.PASSES) or node.op == "Cast":
        return inputs[: len(node.outputs)]
    if node.op in ("Size", "Shape"):
        return [np.array(inputs[0].size if node.op == "Size" else inputs[0].shape)]
    if node.op == "Range" and inputs[2] == 1 and inputs[1] - inputs[0] <= limits.ENTRIES:
        return [np.arange(inputs[0].item(), inputs[1].item())]
    if node.op == "AsString" and inputs[0].dtype.kind == "i" and node.attrs["width"] < 0:
        return [strings([b"%d" % number for number in inputs[0].flat], inputs[0].shape)]
    most = sum(array.size for array in inputs)
    return evaluate(node, inputs, most) if can_evaluate(node.op) else None


def _arrays(graph: Graph, table: Node) -> list[Array]:
    arrays: dict[Value, Array] = {}
    for node in graph.order:
        outputs = _evaluated(node, [arrays[value] for value in node.inputs])
        if outputs is None:
            cause = f"is a table whose entries come from {node.name!r} ({node.op}), which only TensorFlow can run"
            raise UnsupportedError(cause, file=graph.file, tensor=table.name)
        for value, array in zip(node.outputs, outputs, strict=True):
            arrays[value] = array.astype(value.dtype.numpy) if value.dtype else array
    return [arrays[value] for value in graph.results]


def _vocabulary_file(program: Program, path: bytes, table: Node) -> File:
    """Only the model's own folder is looked in. A path in a graph must not copy just any file into the export."""
    source = program.contents.graph_source
    name = os.fsdecode(path).replace("\\", "/")
    own = [asset for asset in program.network.assets.values() if name.endswith(asset)]
    base = name.rpartition("/")[2]
    if source is not None and base not in ("", ".", "..") and "\0" not in base:
        folder = source.file.parent
        for file in (*map(folder.child("assets").child, own), folder.child("assets").child(base), folder.child(base)):
            if file.is_file():
                return file
    cause = f"is a table that is filled from {name!r}. Put that file, under the name {base!r}, beside the graph"
    raise NotFoundError(cause, file=program.file, tensor=table.name)


def _column(lines: list[bytes], index: int, dtype: DType, reader: Node) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(len(lines)) + reader.attrs.get("offset", 0)  # type: ignore[no-any-return]
    delimiter = _names.encode(reader.attrs["delimiter"])
    fields = lines if index == _WHOLE_LINE else [line.split(delimiter)[index] for line in lines]
    if dtype.kind == "string":
        return strings(fields, (len(fields),))
    return np.array([int(field) if dtype.kind == "int" else float(field) for field in fields], dtype.numpy)


def _from_text(file: File, reader: Node, table: Node) -> list[Array]:
    """As TensorFlow reads it: bytes, with every carriage return dropped, and no empty line."""
    lines = file.read_all(limits.MESSAGE_BYTES).replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    count = reader.attrs["vocab_size"]
    lines = lines if count < 0 else lines[:count]
    if len(lines) < count or b"" in lines:
        cause = f"has an empty line {lines.index(b'') + 1}" if b"" in lines else f"has fewer than {count} lines"
        raise CorruptError(f"{cause}, so it cannot fill the table {table.name!r}", file=file)
    try:
        sides = ("key", "value")
        return [_column(lines, reader.attrs[f"{side}_index"], table.attrs[f"{side}_dtype"], reader) for side in sides]
    except (IndexError, ValueError, OverflowError):
        raise CorruptError(f"has a line that lacks what the table {table.name!r} needs", file=file) from None


def entries_of(program: Program, table: Node, computed: Computed) -> tuple[Array, Array]:
    """A table's keys and values. Where a key comes twice, the later value counts."""
    steps = program.state.steps.get(identity(table))
    if not steps:
        if table.op.startswith("Hash") or table in program.state.holders:
            program.require_stored([table], "use the checkpoint that was saved with it")
        row = getattr(table.attrs.get("value_shape"), "dims", None) or ()
        return np.empty(0, table.attrs["key_dtype"].numpy), np.empty((0, *row), table.attrs["value_dtype"].numpy)
    step = steps[-1]
    if step.op.op.startswith("InitializeTableFromTextFile"):
        (path,) = _arrays(computed(step, step.op.inputs[1:2]), table)
        keys, values = _from_text(_vocabulary_file(program, path.item(), table), step.op, table)
    elif len(step.op.inputs) == 3:
        keys, values, *unused = _arrays(computed(step, [*step.op.inputs[1:], *table.inputs]), table)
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

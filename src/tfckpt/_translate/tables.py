"""The entries of a lookup table: from the checkpoint, from constants, or from a vocabulary file."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.evaluate import can_evaluate, evaluate
from tfckpt._lazy import Array, np
from tfckpt._model.program.program import Program
from tfckpt._model.program.state import SetupOp, identity
from tfckpt._storage.io import limits
from tfckpt._storage.tensors.data import strings
from tfckpt._translate.vocabulary import read_vocabulary, reads_vocabulary, require_one_value_each
from tfckpt.errors import NotFoundError, UnsupportedError

TABLE_OPS = frozenset(
    f"{op}{version}"
    for op in ("HashTable", "MutableHashTable", "MutableHashTableOfTensors", "MutableDenseHashTable")
    for version in ("", "V2")
)
#: The attribute in which `forward` gives a table its keys and its values.
ENTRIES = "_entries"
#: Gives the graph that computes some values in a step of the model's set-up.
Computed: TypeAlias = Callable[[SetupOp, Sequence[Value]], Graph]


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

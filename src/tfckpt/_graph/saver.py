"""Which graph node each checkpoint key belongs to, read from the saver's own ops.

Keys are not node names when the Saver was given a dict or a variable is partitioned.
"""

from __future__ import annotations

from typing import NamedTuple

from tfckpt import _names, _proto
from tfckpt._graph.graph import VARIABLE_OPS, Graph, Port, attr, port
from tfckpt._tensors.partitioned import Extents
from tfckpt._tensors.regions import Shape
from tfckpt.errors import CorruptError

#: Each save op, and the index of its first tensor. Input 1 holds the keys; input 2 the slices, if any.
SAVE_OPS = {"SaveV2": 3, "SaveSlices": 3, "Save": 2}
RESTORE_OPS = frozenset({"RestoreV2", "RestoreSlice", "Restore"})
PASS_THROUGH = frozenset({"Identity", "ReadVariableOp", "RefIdentity", "Enter", "RefEnter", "Switch", "RefSwitch"})


class Slice(NamedTuple):
    """The piece of a partitioned variable that one node holds."""

    full_shape: Shape
    extents: Extents

    def __str__(self) -> str:
        pieces = ":".join("-" if length < 0 else f"{start},{length}" for start, length in self.extents)
        return f"{' '.join(map(str, self.full_shape))} {pieces}"


class Saved(NamedTuple):
    """One tensor that a save op writes."""

    key: str
    slice: Slice | None
    #: The variable node, or None for other state, such as a hash table's contents.
    variable: str | None
    #: The tensor given to the save op.
    value: Port
    #: The save op, or "" where the graph has none.
    op: str


def parse_slice(spec: str, file: object = None, key: str | None = None) -> Slice | None:
    """Parse `4 6 0,4:3,3`: the full shape, then start,length or `-` per axis."""
    if not spec.strip():
        return None
    try:
        *dims, pieces = spec.split()
        pairs = [(0, -1) if piece == "-" else map(int, piece.split(",")) for piece in pieces.split(":")]
        extents = tuple((start, length) for start, length in pairs)
        if len(extents) == len(dims):
            return Slice(tuple(map(int, dims)), extents)
    except ValueError:
        pass
    raise CorruptError(f"is saved with the malformed slice {spec!r}", file=file, tensor=key)


def strings_of(graph: Graph, name: str) -> list[str]:
    """A string constant's values. Avoids NumPy where it can, since listing comes this way."""
    if graph.op(name) != "Const":
        return []
    tensor = attr(graph.nodes[name], "value").tensor
    dims = [dim.size for dim in tensor.tensor_shape.dim]
    values = tensor.string_val
    if dims not in ([], [len(values)]) or tensor.tensor_content:
        array = graph.constant(name)
        small = array is not None and array.dtype == object and array.size <= len(graph.nodes) * 2
        values = array.flat if array is not None and small else ()
    return [_names.decode(value) for value in values]


def variable_behind(graph: Graph, name: str) -> str | None:
    """The variable that a node is, or merely passes on."""
    for _ in range(64):  # a damaged graph may loop
        node = graph.nodes.get(name)
        if node is None:
            return None
        if node.op in VARIABLE_OPS:
            return name
        if node.op not in PASS_THROUGH or not node.input:
            return None
        name = port(node.input[0]).node
    return None


def _variable_saved(graph: Graph, name: str) -> str | None:
    """After `tfckpt cast`, a variable reaches its save op through a Cast."""
    for _ in range(64):
        if graph.op(name) not in (*PASS_THROUGH, "Cast") or not (inputs := graph.inputs(name)):
            break
        name = inputs[0].node
    return variable_behind(graph, name)


def save_ops(graph: Graph) -> list[str]:
    """The save ops that saver_def leads to, in graph order; without one, all of them."""
    found = [name for name, node in graph.nodes.items() if node.op in SAVE_OPS]
    if len(found) < 2:
        return found
    reached = graph.ancestors([port(graph.meta.saver_def.save_tensor_name).node], stop=found)
    return [name for name in found if name in reached] or found


def saved_by(graph: Graph, op: str) -> list[Saved]:
    inputs, first = graph.inputs(op), SAVE_OPS[graph.op(op)]
    if len(inputs) < first:
        return []
    keys = strings_of(graph, inputs[1].node)
    specs = strings_of(graph, inputs[2].node) if first == 3 else []
    specs += [""] * (len(keys) - len(specs))
    return [
        Saved(key, parse_slice(spec, graph.file, key), _variable_saved(graph, value.node), value, op)
        for key, spec, value in zip(keys, specs, inputs[first:], strict=False)
    ]


def saved_tensors(graph: Graph) -> list[Saved]:
    """All that the graph's saver writes. A graph without a saver gets what a default one would write."""
    ops = save_ops(graph)
    if not ops:
        return unsaved_variables(graph, set())
    seen: dict[tuple[str, Slice | None], Saved] = {}
    for op in ops:
        for saved in saved_by(graph, op):
            seen.setdefault((saved.key, saved.slice), saved)
    return list(seen.values())


def unsaved_variables(graph: Graph, saved: set[str | None]) -> list[Saved]:
    """The variables other than the `saved` nodes, under the keys that a default saver would give them."""
    sliced: dict[str, tuple[str, Slice | None]] = {}
    for value in graph.collection("variables").bytes_list.value:
        variable = _proto.try_parse("VariableDef", value)
        if variable is not None and (info := variable.save_slice_info_def).full_name:
            extents = tuple(zip(info.var_offset, info.var_shape, strict=False))
            sliced[port(variable.variable_name).node] = info.full_name, Slice(tuple(info.full_shape), extents)
    names = [name for name, node in graph.nodes.items() if node.op in VARIABLE_OPS and name not in saved]
    keyed = {name: sliced.get(name, (name, None)) for name in names}
    return [Saved(key, piece, name, Port(name, 0), "") for name, (key, piece) in keyed.items()]

"""The lists of keys, slices and dtypes in a graph's SaveV2 and RestoreV2 ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from tfckpt import _names
from tfckpt._graph.graph import Node, nested_graphs
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.saver import strings_of
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.constants import set_shape
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._writers.editable import Editable
from tfckpt._writers.graph_def import listed_shapes
from tfckpt.errors import CorruptError

#: Both ops take a path, the keys and the slices. A save op's tensors follow.
FIRST_TENSOR = 3


class SaverEntry(NamedTuple):
    key: str
    spec: str
    dtype: DType


def saver_calls(network: TensorFlowNetwork) -> list[Node]:
    """The nodes that call a TF2 SavedModel's save function and restore function."""
    names = (network.saver.save, network.saver.restore) if network.saver else ()
    nodes = (network.graph.nodes.get(name) for name in names)
    return [node for node in nodes if node is not None and node.callee is not None]


def saver_entries(network: TensorFlowNetwork) -> Iterator[tuple[Node, list[SaverEntry]]]:
    """Every save and restore op of every saver, with what it lists."""
    for graph in (network.graph, *nested_graphs(saver_calls(network))):
        for node in graph.nodes.values():
            # A warm start reads its initial values from some other checkpoint, whose keys are not ours to change.
            if node.op in ("SaveV2", "RestoreV2") and "checkpoint_initializer" not in node.name:
                entries = _entries(node)
                if entries is not None:
                    yield node, entries


def _entries(op: Node) -> list[SaverEntry] | None:
    """None where the lists are not constants."""
    stated = op.attrs.get("dtypes")
    types = [item for item in stated if isinstance(item, DType)] if type(stated) is tuple else []
    tensors = len(types) if op.op == "SaveV2" else 0
    if len(op.inputs) != FIRST_TENSOR + tensors:
        raise CorruptError(f"has a malformed {op.op} op, {op.name!r}; pass --no-graph", file=op.graph.file)
    keys, specs = strings_of(op.inputs[1]), strings_of(op.inputs[2])
    if not types or not len(keys) == len(specs) == len(types):
        return None
    return [SaverEntry(*entry) for entry in zip(keys, specs, types, strict=True)]


def set_strings(node: Message, values: list[str]) -> None:
    """Make a node the constant vector of these strings."""
    node.op = "Const"
    node.attr["dtype"].type = dtypes.STRING.enum
    tensor = node.attr["value"].tensor
    tensor.CopyFrom(protobuf.new("TensorProto", dtype=dtypes.STRING.enum, string_val=map(_names.encode, values)))
    set_shape(tensor.tensor_shape, (len(values),))
    for shape in listed_shapes(node):
        set_shape(shape, (len(values),))


def set_entries(graph: Editable, op: Node, entries: list[SaverEntry]) -> None:
    set_strings(graph.message(op.inputs[1].node), [entry.key for entry in entries])
    set_strings(graph.message(op.inputs[2].node), [entry.spec for entry in entries])
    graph.set_attribute(op, "dtypes", tuple(entry.dtype for entry in entries))


def edit_entries(graph: Editable, edit: Callable[[SaverEntry], SaverEntry]) -> None:
    for op, entries in saver_entries(graph.network):
        if (edited := [edit(entry) for entry in entries]) != entries:
            set_entries(graph, op, edited)


def keep_entries(graph: Editable, op: Node, entries: list[SaverEntry], kept: list[int]) -> None:
    """Shorten an op's lists. The caller removes the nodes that used a restore op's other outputs."""
    set_entries(graph, op, [entries[position] for position in kept])
    if op.op == "SaveV2":
        graph.keep_inputs(op, [*range(FIRST_TENSOR), *(FIRST_TENSOR + position for position in kept)])
        return
    for number, position in enumerate(kept):
        for use in op.outputs[position].uses:
            graph.set_input(use.node, use.slot, graph.output_text(op, number))
    shapes = listed_shapes(graph.message(op))
    for position in sorted(set(range(len(shapes))) - set(kept), reverse=True):
        del shapes[position]


def _is_our_cast(op: Node, node: Node) -> bool:
    return node.op == "Cast" and node.name.startswith(f"{op.name}/cast_")


def _convert_saved(graph: Editable, op: Node, position: int, old: DType, new: DType) -> None:
    slot = FIRST_TENSOR + position
    if _is_our_cast(op, op.inputs[slot].node):
        graph.set_attribute(op.inputs[slot].node, "DstT", new)
    else:
        cast = graph.add_cast(op, f"{op.name}/cast_{position}", graph.input_text(op, slot), old, new)
        graph.set_input(op, slot, cast)


def _convert_restored(graph: Editable, op: Node, position: int, old: DType, new: DType) -> None:
    for use in op.outputs[position].uses:
        if _is_our_cast(op, use.node):
            graph.set_attribute(use.node, "SrcT", new)
        else:
            cast = graph.add_cast(op, f"{op.name}/cast_{position}", graph.output_text(op, position), new, old)
            graph.set_input(use.node, use.slot, cast)


def convert_entries(graph: Editable, stored: Mapping[str, DType]) -> int:
    """Have the savers convert between each variable's dtype and that of its key. Returns how many keys they convert."""
    converted = set()
    for op, entries in saver_entries(graph.network):
        convert = _convert_saved if op.op == "SaveV2" else _convert_restored
        types = tuple(stored.get(entry.key, entry.dtype) for entry in entries)
        graph.set_attribute(op, "dtypes", types)
        for position, (entry, new) in enumerate(zip(entries, types, strict=True)):
            if new != entry.dtype:
                converted.add(entry.key)
                convert(graph, op, position, entry.dtype, new)
    return len(converted)

"""The lists of keys, slices and dtypes in a graph's SaveV2 and RestoreV2 ops."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tfckpt import _names, _proto
from tfckpt._graph.graph import CONTROL, Graph, attr
from tfckpt._graph.saver import strings_of
from tfckpt._proto import Message
from tfckpt._tensors import dtypes
from tfckpt._tensors.constants import set_shape
from tfckpt.errors import CorruptError

FIRST_TENSOR = 3


class Entry(NamedTuple):
    key: str
    spec: str
    dtype: int


def saver_entries(graph: Graph) -> Iterator[tuple[str, list[Entry]]]:
    """Every save and restore op of every saver, with what it lists."""
    for name, node in graph.nodes.items():
        # A warm start reads its initial values from some other checkpoint, whose keys are not ours to change.
        if node.op in ("SaveV2", "RestoreV2") and "checkpoint_initializer" not in name:
            inputs, types = graph.inputs(name), attr(node, "dtypes").list.type
            if len(inputs) != FIRST_TENSOR + len(types) * (node.op == "SaveV2"):
                raise CorruptError(f"has a malformed {node.op} op, {name!r}; pass --no-graph", file=graph.file)
            keys, specs = (strings_of(graph, source.node) for source in inputs[1:FIRST_TENSOR])
            if len(keys) == len(specs) == len(types):
                yield name, [Entry(*entry) for entry in zip(keys, specs, types, strict=True)]


def set_strings(node: Message, values: list[str]) -> None:
    """Make a node the constant vector of these strings."""
    node.op = "Const"
    node.attr["dtype"].type = dtypes.STRING.enum
    tensor = node.attr["value"].tensor
    tensor.CopyFrom(_proto.new("TensorProto", dtype=dtypes.STRING.enum, string_val=map(_names.encode, values)))
    set_shape(tensor.tensor_shape, (len(values),))
    for shape in attr(node, "_output_shapes").list.shape:
        set_shape(shape, (len(values),))


def set_entries(graph: Graph, op: str, entries: list[Entry]) -> None:
    _, keys, specs, *_ = graph.inputs(op)
    set_strings(graph.nodes[keys.node], [entry.key for entry in entries])
    set_strings(graph.nodes[specs.node], [entry.spec for entry in entries])
    graph.nodes[op].attr["dtypes"].list.type[:] = [entry.dtype for entry in entries]


def edit_entries(graph: Graph, edit: Callable[[Entry], Entry]) -> None:
    for op, entries in list(saver_entries(graph)):
        if (edited := [edit(entry) for entry in entries]) != entries:
            set_entries(graph, op, edited)


def keep_entries(graph: Graph, op: str, entries: list[Entry], kept: list[int]) -> None:
    """Shorten an op's lists. What consumed a restore op's other outputs is for the caller to remove."""
    node = graph.nodes[op]
    set_entries(graph, op, [entries[position] for position in kept])
    if node.op == "SaveV2":
        inputs, end = list(node.input), FIRST_TENSOR + len(entries)
        node.input[:] = [*inputs[:FIRST_TENSOR], *(inputs[FIRST_TENSOR + i] for i in kept), *inputs[end:]]
        return
    numbers = {old: new for new, old in enumerate(kept)}
    for use in graph.uses[op]:
        if use.number in numbers:
            graph.nodes[use.node].input[use.slot] = f"{op}:{numbers[use.number]}"
    shapes = attr(node, "_output_shapes").list.shape
    for position in reversed(range(len(shapes))):
        if position not in numbers:
            del shapes[position]


def add_node(graph: Graph, name: str, beside: Message) -> Message:
    """A new node, under a free name like `name`, on the device of another."""
    while name in graph.nodes:
        name += "_1"
    graph.nodes[name] = node = graph.graph_def.node.add(name=name, device=beside.device)
    return node


def _add_cast(graph: Graph, op: str, position: int, source: str, types: tuple[int, int]) -> str:
    cast = add_node(graph, f"{op}/cast_{position}", graph.nodes[op])
    cast.op = "Cast"
    cast.input.append(source)
    cast.attr["SrcT"].type, cast.attr["DstT"].type = types
    return str(cast.name)


def _is_ours(graph: Graph, op: str, name: str) -> bool:
    return graph.op(name) == "Cast" and name.startswith(f"{op}/cast_")


def convert_entries(graph: Graph, stored: dict[str, int]) -> int:
    """Have the savers convert between each variable's dtype and that of its key. Returns how many they do."""
    uses, converted = graph.uses, set()
    for op, entries in list(saver_entries(graph)):
        node = graph.nodes[op]
        consumers: dict[int, list[tuple[str, int]]] = {}
        for use in uses[op]:
            consumers.setdefault(use.number, []).append((use.node, use.slot))
        consumers.pop(CONTROL, None)
        for position, entry in enumerate(entries):
            new = stored.get(entry.key, entry.dtype)
            if new == entry.dtype:
                continue
            converted.add(entry.key)
            node.attr["dtypes"].list.type[position] = new
            if node.op == "SaveV2":
                source = node.input[FIRST_TENSOR + position]
                if _is_ours(graph, op, source):
                    graph.nodes[source].attr["DstT"].type = new
                else:
                    node.input[FIRST_TENSOR + position] = _add_cast(graph, op, position, source, (entry.dtype, new))
                continue
            for consumer, slot in consumers.get(position, ()):
                if _is_ours(graph, op, consumer):
                    graph.nodes[consumer].attr["SrcT"].type = new
                else:
                    cast = _add_cast(graph, op, position, f"{op}:{position}", (new, entry.dtype))
                    graph.nodes[consumer].input[slot] = cast
    return len(converted)

"""Changing a function's arguments and nodes, and the library that holds the functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tfckpt._graph.graph import Graph, Node, nested_graphs
from tfckpt._storage import protobuf
from tfckpt._storage.protobuf import Message
from tfckpt._writers.editable import Editable, keep
from tfckpt._writers.graph_def import listed_shapes


def select(items: Message, positions: Sequence[int]) -> None:
    """Leave a repeated field of messages with these items, in this order."""
    chosen = [protobuf.copy(items[position]) for position in positions if position < len(items)]
    del items[:]
    items.extend(chosen)


def select_arguments(function: Message, positions: Sequence[int]) -> None:
    """Leave a function with these of its arguments, in this order. Its callers are not changed."""
    select(function.signature.input_arg, positions)
    select(listed_shapes(function, "_input_shapes"), positions)
    old = protobuf.new(
        "FunctionDef", arg_attr=function.arg_attr, resource_arg_unique_id=function.resource_arg_unique_id
    )
    function.ClearField("arg_attr")
    function.ClearField("resource_arg_unique_id")
    for number, position in enumerate(positions):
        if position in old.arg_attr:
            function.arg_attr[number].CopyFrom(old.arg_attr[position])
        if position in old.resource_arg_unique_id:
            function.resource_arg_unique_id[number] = old.resource_arg_unique_id[position]


def select_inputs(graph: Editable, call: Node, positions: list[int]) -> None:
    """Leave a call with these of its inputs."""
    graph.keep_inputs(call, positions)
    stated = graph.message(call).attr
    if "Tin" in stated:
        types = stated["Tin"].list.type
        types[:] = [types[position] for position in positions if position < len(types)]
    if "_read_only_resource_inputs" in stated:
        read_only = stated["_read_only_resource_inputs"].list.i
        was_read_only = set(read_only)
        read_only[:] = [number for number, position in enumerate(positions) if position in was_read_only]


def remove_nodes(function: Message, names: set[str]) -> None:
    """Remove nodes on which the others depend for order at most."""
    keep(function.node_def, lambda node: node.name not in names)
    for node in function.node_def:
        node.input[:] = [text for text in node.input if not (text.startswith("^") and text[1:] in names)]
    for output, name in list(function.control_ret.items()):
        if name in names:
            del function.control_ret[output]
    outputs = function.signature.control_output
    outputs[:] = [output for output in outputs if output in function.control_ret]


def with_callees(functions: Iterable[Graph]) -> set[Graph]:
    bodies = set(functions)
    return bodies.union(nested_graphs(node for body in bodies for node in body.nodes.values()))


def remove_functions(graph: Editable, names: set[str]) -> None:
    library = graph.graph_def.library
    keep(library.function, lambda function: function.signature.name not in names)
    keep(library.gradient, lambda pair: names.isdisjoint((pair.function_name, pair.gradient_func)))
    keep(library.registered_gradients, lambda gradient: gradient.gradient_func not in names)
    for name in names:
        graph.meta.meta_info_def.function_aliases.pop(name, None)

"""A graph's function library: who calls what, and a TF2 saver's functions laid out as plain nodes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tfckpt import _proto
from tfckpt._graph.graph import Graph, attr, port
from tfckpt._graph.saver import RESTORE_OPS, SAVE_OPS
from tfckpt._graph.shapes import Shapes, arg_types
from tfckpt._graph.walks import reach
from tfckpt._proto import Message

CALL_OPS = ("PartitionedCall", "StatefulPartitionedCall")
_NESTING = 4
_MOST_NODES = 1 << 21


def _named_in(holder: Message) -> Iterator[str]:
    for value in holder.attr.values():
        kind = value.WhichOneof("value")
        for function in [value.func] if kind == "func" else value.list.func if kind == "list" else ():
            yield function.name
            yield from _named_in(function)


def mentioned(graph: Graph, node: Message) -> list[str]:
    """The functions that a node runs itself. An op's name may be a function's, and the other way round."""
    names = [node.op, *_named_in(node)]
    if node.op == "SymbolicGradient":
        names += [g.gradient_func for g in graph.graph_def.library.gradient if g.function_name in names]
    return names


class Library:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._direct: dict[str, set[str]] = {}

    def _mentioned_by(self, name: str) -> set[str]:
        if name not in self._direct:
            nodes = self.graph.functions[name].node_def if name in self.graph.functions else ()
            self._direct[name] = {inner for node in nodes for inner in mentioned(self.graph, node)}
        return self._direct[name]

    def run_by(self, nodes: Iterable[Message]) -> set[str]:
        """The names of all ops and functions that the nodes run, at any depth."""
        return reach({name for node in nodes for name in mentioned(self.graph, node)}, self._mentioned_by)

    def functions(self, nodes: Iterable[Message]) -> list[str]:
        return sorted(self.run_by(nodes) & self.graph.functions.keys()) if self.graph.functions else []

    def copy_to(self, graph_def: Message) -> None:
        """Give the GraphDef the functions that its nodes use, and no others."""
        names = self.functions(graph_def.node)
        graph_def.library.function.extend(self.graph.functions[name] for name in names)
        gradients = self.graph.graph_def.library.gradient
        graph_def.library.gradient.extend(g for g in gradients if {g.function_name, g.gradient_func} <= set(names))


def _inline(shapes: Shapes, call: Message, function: Message) -> list[Message]:
    """The function's nodes under the call's name. The call itself becomes the tuple of their results."""
    body = {node.name: node for node in function.node_def}
    arguments = dict(zip((arg.name for arg in function.signature.input_arg), call.input, strict=False))

    def outside(text: str) -> str:
        name, *output = text.removeprefix("^").split(":")
        if name not in body:
            return "^" + port(arguments.get(name, name)).node if text.startswith("^") else arguments.get(name, name)
        if text.startswith("^"):
            return f"^{call.name}/{name}"
        index = port(":" + output[-1]).number if output else 0
        return f"{call.name}/{name}:{_offset(shapes, body[name], output[0] if output else '') + index}"

    nodes = []
    for inner in function.node_def:
        nodes.append(node := _proto.copy(inner))
        node.name, node.input[:] = f"{call.name}/{inner.name}", [outside(text) for text in inner.input]
    results = [outside(function.ret.get(arg.name, "")) for arg in function.signature.output_arg]
    types = list(attr(call, "Tout").list.type)
    call.op, call.input[:] = "IdentityN" if results else "NoOp", [*results, *(f"^{node.name}" for node in nodes)]
    call.ClearField("attr")
    if results:
        call.attr["T"].list.type[:] = types
    return nodes


def _offset(shapes: Shapes, node: Message, output: str) -> int:
    """Inside a function, outputs go by name."""
    definition = shapes.definitions.get(node.op)
    if definition is None:
        return int(node.op.startswith("LookupTableExport") and output == "values")
    offset = 0
    for arg in definition.output_arg:
        if arg.name == output:
            break
        offset += len(arg_types(node, definition, arg))
    return offset


def with_plain_saver(graph: Graph) -> Graph:
    """A copy in which a TF2 SavedModel's save and restore functions are nodes, as in a TF1 graph."""
    copy, shapes, library = graph.copy(), Shapes(graph), Library(graph)
    saver = graph.meta.saver_def
    roots = {port(saver.save_tensor_name).node, port(saver.restore_op_name).node}
    calls = [node for node in copy.graph_def.node if node.name in roots]
    for _ in range(_NESTING):
        start = len(copy.graph_def.node)
        for call in calls:
            function = graph.functions.get(attr(call, "f").func.name) if call.op in CALL_OPS else None
            saves = function is not None and library.run_by([call]) & {*SAVE_OPS, *RESTORE_OPS}
            if saves and len(copy.graph_def.node) < _MOST_NODES:
                copy.graph_def.node.extend(_inline(shapes, call, function))
        calls = copy.graph_def.node[start:]
    return copy

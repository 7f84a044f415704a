"""The rules that every graph keeps. A reader may give a graph that breaks them; a pass must not make one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from tfckpt._graph.graph import ARGUMENT, BACK_EDGES, Graph, Node, Value, nested_graphs
from tfckpt._graph.ops.signatures import signature_of
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS, is_well_formed, passed_by
from tfckpt._storage.tensors.dtypes import DType
from tfckpt.errors import CorruptError


def _damaged(node: Node, fault: str) -> CorruptError:
    return CorruptError(f"({node.op}) {fault}; the graph is damaged", file=node.graph.file, tensor=node.name)


def verify_signature(node: Node) -> None:
    """It has as many inputs as its op takes, and its outputs have types. Code that unpacks inputs relies on this."""
    if (signature := signature_of(node.op)) is None:
        return
    count = sum(len(argument.dtypes(node.attrs)) for argument in signature.inputs)
    if len(node.inputs) != count:
        raise _damaged(node, f"has {len(node.inputs)} inputs in place of {count}")
    if any(value.dtype is None for value in node.outputs):
        raise _damaged(node, "has no dtype")


def _mismatches(what: str, values: Sequence[Value], wanted: Sequence[DType | None]) -> Iterator[str]:
    if len(values) != len(wanted):
        yield f"has {len(values)} {what}s in place of {len(wanted)}"
    for number, (value, dtype) in enumerate(zip(values, wanted, strict=False)):
        if value.dtype and dtype and value.dtype != dtype:
            yield f"has {value.dtype.name} in place of {dtype.name} as {what} {number}"


def _body_faults(node: Node) -> Iterator[str]:
    is_control_flow = node.op in CONTROL_FLOW_OPS
    if is_control_flow and not is_well_formed(node):
        yield "lacks a body, or has one with the wrong number of arguments or results"
    elif is_control_flow or node.callee is not None:
        for body in node.bodies if node.callee is None else [node.callee]:
            yield from _mismatches("body argument", body.arguments, [value.dtype for value in passed_by(node)])
            if body is not node.body("cond"):
                yield from _mismatches("body result", body.results, [value.dtype for value in node.outputs])


def _absent(graph: Graph, values: Iterable[Value], nodes: Iterable[Node]) -> Iterator[Value | Node]:
    """Those that the graph does not hold."""

    def holds(node: Node) -> bool:
        return node.graph is graph and graph.nodes.get(node.name) is node

    yield from (value for value in values if value not in value.node.outputs or not holds(value.node))
    yield from (node for node in nodes if not holds(node))


def _node_faults(node: Node, earlier: set[Node]) -> Iterator[str]:
    for item in _absent(node.graph, node.inputs, node.after):
        yield f"needs {item.name!r}, which the graph does not hold"
    if any(source not in earlier and source.op not in BACK_EDGES for source in node.sources):
        yield "depends on itself"
    if signature := signature_of(node.op):
        wanted = [dtype for argument in signature.inputs for dtype in argument.dtypes(node.attrs)]
        yield from _mismatches("input", node.inputs, wanted)
        yield from _mismatches("output", node.outputs, signature.output_dtypes(node.attrs))
    yield from _body_faults(node)


def _verify_alone(graph: Graph) -> None:
    for name, node in graph.nodes.items():
        if node.name != name or node.graph is not graph:
            raise _damaged(node, f"is listed as {name!r}, which is not its name in this graph")
    for item in _absent(graph, [*graph.arguments, *graph.results], graph.effects):
        node = item if isinstance(item, Node) else item.node
        raise _damaged(node, "is an argument, a result or an effect of a graph that does not hold it")
    earlier: set[Node] = set()
    for node in graph.order:
        if node.op == ARGUMENT and graph.arguments.count(node.outputs[0]) != 1:
            raise _damaged(node, "is not listed once among the arguments")
        if fault := next(_node_faults(node, earlier), None):
            raise _damaged(node, fault)
        earlier.add(node)


def verify(graph: Graph) -> None:
    """Raises CorruptError for the first fault in the graph, or in any graph that it runs."""
    for each in (graph, *nested_graphs(graph.nodes.values())):
        _verify_alone(each)

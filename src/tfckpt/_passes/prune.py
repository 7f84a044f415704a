"""Cutting a graph down to what some values need."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._ir.graph import ARGUMENT, Graph, Node, Value, in_order, needed
from tfckpt._ir.rewrite import Rewriter


def prune(
    graph: Graph, results: Sequence[Value], arguments: Sequence[Value] = (), effects: Sequence[Node] = ()
) -> Graph:
    """The graph that gives `results` and runs `effects` when it is fed `arguments`, which may be any values."""
    rewriter = Rewriter(graph)
    new, kept = rewriter.new, needed([*results, *effects], set(arguments))
    for value in arguments:
        # An argument keeps its node's name, unless that node still runs for another output.
        name = value.node.name if value.node not in kept and not value.number else ""
        name = name if name and name not in new.nodes else new.fresh_name(f"{value.node.name}_{value.number}")
        node = new.add(name, ARGUMENT, (), {}, [(value.dtype, value.shape)])
        node.origin = value.node.origin
        rewriter[value] = node.outputs[0]
        new.arguments.append(node.outputs[0])
    for node in in_order(node for node in graph.nodes.values() if node in kept):
        rewriter.copy(node)
    rewriter.close_loops()
    new.results = [rewriter[value] for value in results]
    new.effects = [twin for node in effects for twin in rewriter.waits.get(node, ())]
    new.reserved = ()
    return new


def without_unused(graph: Graph) -> Graph:
    """The same function, without the nodes that neither its results nor its effects need."""
    return prune(graph, graph.results, graph.arguments, graph.effects)

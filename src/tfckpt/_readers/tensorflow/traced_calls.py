"""Calling the functions of a TF2 SavedModel that no signature calls, so that their ops can be followed."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.network import Network
from tfckpt._readers.tensorflow.default_call import add_call
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork


def calls_using(network: Network, keys: Mapping[int, str], wanted: Container[str]) -> Graph:
    """A graph that calls a function for each of the wanted variables that one captures.

    `keys` has the checkpoint key of each variable, by its number in the object graph.
    """
    graph = Graph("", network.file, network.graph.functions)
    if not isinstance(network, TensorFlowNetwork):
        return graph
    variables = {saved.key: saved.variable for saved in network.saved if saved.variable}
    covered: set[str] = set()
    functions = network.meta.object_graph_def.concrete_functions
    for name in sorted(functions, key=lambda name: (-len(functions[name].bound_inputs), name)):
        captured = [keys.get(number, "") for number in functions[name].bound_inputs]
        fresh = {key for key in captured if key in wanted and key not in covered}
        body = graph.functions.get(name)
        if not fresh or body is None or len(captured) > len(body.arguments):
            continue
        covered |= fresh
        bound = dict(zip(reversed(body.arguments), map(variables.get, reversed(captured)), strict=False))
        add_call(graph, body, [_source(graph, argument, bound.get(argument)) for argument in body.arguments])
    return graph


def _source(graph: Graph, argument: Value, variable: Node | None) -> Value:
    """A copy of the variable that is bound to the argument, or else a placeholder."""
    op, attrs = (variable.op, variable.attrs) if variable else ("Placeholder", {})
    name = graph.fresh_name((variable or argument.node).name)
    node = graph.add(name, op, (), attrs, [(argument.dtype, argument.stated)])
    node.stored = variable.stored if variable else None
    return node.outputs[0]

"""Calling the functions of a TF2 SavedModel that no signature calls, so that their ops can be followed."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.network import Network
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork


def calls_using(network: Network, keys: Mapping[int, str], wanted: Container[str]) -> Graph:
    """A graph that calls a function for each of the wanted variables that one captures.

    `keys` has the checkpoint key of each variable, by its number in the object graph.
    """
    graph = Graph("", network.file, network.graph.functions)
    if not isinstance(network, TensorFlowNetwork):
        return graph
    variables = _variables(network)
    covered: set[str] = set()
    functions = network.meta.object_graph_def.concrete_functions
    for name in sorted(functions, key=lambda name: (-len(functions[name].bound_inputs), name)):
        captured = [keys.get(number, "") for number in functions[name].bound_inputs]
        fresh = {key for key in captured if key in wanted and key not in covered}
        body = graph.functions.get(name)
        if not fresh or body is None or len(captured) > len(body.arguments):
            continue
        covered |= fresh
        _add_call(graph, body, [variables.get(key) for key in captured])
    return graph


def _variables(network: Network) -> dict[str, Node]:
    return {saved.key: saved.variable for saved in network.saved if saved.variable}


def _add_call(graph: Graph, body: Graph, captured: list[Node | None]) -> None:
    """`captured` has a variable, or None for anything else, for each of the function's last arguments."""
    inputs = []
    free: list[Node | None] = [None] * (len(body.arguments) - len(captured))
    for argument, variable in zip(body.arguments, free + captured, strict=True):
        op, attrs = (variable.op, variable.attrs) if variable else ("Placeholder", {})
        name = graph.fresh_name((variable or argument.node).name)
        node = graph.add(name, op, (), attrs, [(argument.dtype, argument.stated)])
        node.stored = variable.stored if variable else None
        inputs.append(node.outputs[0])
    outputs = [(result.dtype, None) for result in body.results]
    attrs = {"f": Function(body.name, body)}
    graph.add(graph.fresh_name("call"), "StatefulPartitionedCall", inputs, attrs, outputs)

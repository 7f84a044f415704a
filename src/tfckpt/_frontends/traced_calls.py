"""Calling the functions of a TF2 SavedModel that no signature calls, so that their weights can be followed."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tfckpt._frontends.meta_graph import TensorFlowNetwork
from tfckpt._ir.attributes import Function
from tfckpt._ir.graph import Graph
from tfckpt._ir.network import Network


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
        inputs = []
        # The values that a function captures are its last arguments.
        for argument, key in zip(body.arguments, [""] * (len(body.arguments) - len(captured)) + captured, strict=True):
            variable = variables.get(key)
            op, attrs = (variable.op, variable.attrs) if variable else ("Placeholder", {})
            node = graph.add(graph.fresh_name("input"), op, (), attrs, [(argument.dtype, argument.stated)])
            node.stored = variable.stored if variable else None
            inputs.append(node.outputs[0])
        outputs = [(result.dtype, None) for result in body.results]
        graph.add(graph.fresh_name("call"), "StatefulPartitionedCall", inputs, {"f": Function(name, body)}, outputs)
    return graph

"""Calling the functions of a TF2 SavedModel that no signature calls, so that their ops can be followed."""

from __future__ import annotations

from collections.abc import Container, Mapping

from tfckpt._frontends.meta_graph import TensorFlowNetwork
from tfckpt._ir.attributes import Function
from tfckpt._ir.graph import Graph, Node
from tfckpt._ir.network import Network, Signature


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


def with_default_call(network: Network, keys: Mapping[int, str]) -> Network | None:
    """A model that was saved without signatures, with a graph that calls it. None if it has no function to call.

    Its one signature has the name of that function, which is `__call__` if there is such.
    """
    if not isinstance(network, TensorFlowNetwork) or not network.traced:
        return None
    saved, variables = network.meta.object_graph_def, _variables(network)
    for child in sorted(saved.nodes[0].children, key=lambda child: child.local_name != "__call__"):
        known = 0 <= child.node_id < len(saved.nodes)
        for name in saved.nodes[child.node_id].function.concrete_functions if known else ():
            body = network.graph.functions.get(name)
            bound = saved.concrete_functions[name].bound_inputs if name in saved.concrete_functions else ()
            if body is None or len(bound) > len(body.arguments):
                continue
            twin = network.with_graph(Graph("", network.file, network.graph.functions))
            call = _add_call(twin.graph, body, [variables.get(keys.get(number, "")) for number in bound])
            inputs = {value.node.name: value.name for value in call.inputs[: len(call.inputs) - len(bound)]}
            outputs = {f"output_{value.number}": value.name for value in call.outputs}
            twin.signatures = {child.local_name: Signature(inputs, outputs)}
            return twin
    return None


def _variables(network: Network) -> dict[str, Node]:
    return {saved.key: saved.variable for saved in network.saved if saved.variable}


def _add_call(graph: Graph, body: Graph, captured: list[Node | None]) -> Node:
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
    return graph.add(graph.fresh_name("call"), "StatefulPartitionedCall", inputs, attrs, outputs)

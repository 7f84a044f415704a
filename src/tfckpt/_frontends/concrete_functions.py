"""The functions that a TF2 SavedModel's objects offer to Python. Most are called by no node of the graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tfckpt._frontends.meta_graph import TensorFlowNetwork
from tfckpt._ir.graph import Graph, Value
from tfckpt._ir.network import Network


class ConcreteFunction(NamedTuple):
    function: Graph
    #: What its last arguments are bound to: a variable or a constant of the top level, or None for anything else.
    captured: list[Value | None]
    #: The number of the Keras layer whose computation it is. One layer has several such functions.
    layer: int | None


def concrete_functions(network: Network, keys: Mapping[int, str]) -> list[ConcreteFunction]:
    """`keys` has the checkpoint key of each object that is a variable."""
    if not isinstance(network, TensorFlowNetwork) or not network.traced:
        return []
    saved, graph = network.meta.object_graph_def, network.graph
    objects = dict(enumerate(saved.nodes))
    variables = {item.key: item.variable.outputs[0] for item in network.saved if item.variable}

    def captured(number: int) -> Value | None:
        if number in objects and objects[number].HasField("constant"):
            return graph.value(objects[number].constant.operation)
        return variables.get(keys.get(number, ""))

    layers = {
        name: number
        for number, layer in objects.items()
        if layer.user_object.identifier.startswith("_tf_keras")
        for child in layer.children
        if child.node_id in objects and child.local_name.startswith(("__call__", "call_and_return", "_default_save"))
        for name in objects[child.node_id].function.concrete_functions
    }
    return [
        ConcreteFunction(graph.functions[name], list(map(captured, function.bound_inputs)), layers.get(name))
        for name, function in sorted(saved.concrete_functions.items())
        if name in graph.functions
    ]


def alternatives(functions: Mapping[str, Graph]) -> list[list[Graph]]:
    """Groups of functions that do the same on different devices. TensorFlow swaps one for another when it runs."""
    groups: dict[tuple[bytes, int, int], list[Graph]] = {}
    for function in functions.values():
        stated = getattr(function.origin, "attr", {})
        if "api_implements" in stated and "forward_function_name" not in stated:  # that one is a gradient
            key = (stated["api_implements"].s, len(function.arguments), "backward_function_name" in stated)
            groups.setdefault(key, []).append(function)
    return list(groups.values())

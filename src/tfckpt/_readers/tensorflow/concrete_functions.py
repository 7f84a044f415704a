"""The functions that a TF2 SavedModel's objects offer to Python. Most are called by no node of the graph."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.network import Network
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage.protobuf import Message


class ConcreteFunction(NamedTuple):
    function: Graph
    #: What its last arguments are bound to: a variable, a constant or a value of another function, or else None.
    captured: list[Value | None]
    #: The number of the Keras layer whose computation it is. One layer has several such functions.
    layer: int | None


def concrete_functions(network: Network, keys: Mapping[int, str]) -> list[ConcreteFunction]:
    """`keys` has the checkpoint key of each object that is a variable. Custom gradients come last."""
    if not isinstance(network, TensorFlowNetwork) or not network.traced:
        return []
    saved, graph = network.meta.object_graph_def, network.graph
    objects = dict(enumerate(saved.nodes))
    variables = {item.key: item.variable.outputs[0] for item in network.saved if item.variable}

    def captured(number: int) -> Value | None:
        if number in objects and objects[number].HasField("constant"):
            return graph.value(objects[number].constant.operation)
        if number in objects and (inner := objects[number].captured_tensor).concrete_function in graph.functions:
            return graph.functions[inner.concrete_function].value(inner.name)
        return variables.get(keys.get(number, ""))

    layers = {
        name: number
        for number, layer in objects.items()
        if layer.user_object.identifier.startswith("_tf_keras")
        for child in layer.children
        if child.node_id in objects and child.local_name.startswith(("__call__", "call_and_return", "_default_save"))
        for name in functions_of(objects[child.node_id])
    }
    functions, gradients, differentiated = [], [], _differentiated(network)
    for name in sorted(saved.concrete_functions.keys() & graph.functions.keys()):
        bound = list(map(captured, saved.concrete_functions[name].bound_inputs))
        if name in differentiated:
            gradients.append(ConcreteFunction(graph.functions[name], [*differentiated[name].outputs, *bound], None))
        else:
            functions.append(ConcreteFunction(graph.functions[name], bound, layers.get(name)))
    return functions + gradients


def functions_of(saved_object: Message) -> list[str]:
    """The traced functions behind an object that can be called."""
    bare = saved_object.bare_concrete_function.concrete_function_name
    return [bare] if bare else list(saved_object.function.concrete_functions)


def leaves(structure: Message, key: str = "") -> Iterator[tuple[str, Message]]:
    """The items of nested tuples, lists and dicts, in TensorFlow's order. Each has its key if it lies in a dict."""
    kind = structure.WhichOneof("kind")
    if kind == "dict_value":
        for name, item in sorted(structure.dict_value.fields.items()):
            yield from leaves(item, name)
    elif kind in ("list_value", "tuple_value", "named_tuple_value"):
        for item in getattr(structure, kind).values:
            yield from leaves(item.value if kind == "named_tuple_value" else item)
    else:
        yield key, structure


def _differentiated(network: TensorFlowNetwork) -> dict[str, Node]:
    """For each function that is a custom gradient, as swish has one: the node whose outputs' gradients it takes."""
    registered = network.graph_def.library.registered_gradients
    names = {gradient.registered_op_type: gradient.gradient_func for gradient in registered}
    nodes = (node for function in network.graph.functions.values() for node in function.nodes.values()) if names else ()
    return {names[kind]: node for node in nodes if (kind := node.attrs.get("_gradient_op_type")) in names}


def alternatives(functions: Mapping[str, Graph]) -> list[list[Graph]]:
    """Groups of functions that do the same on different devices. TensorFlow swaps one for another when it runs."""
    groups: dict[tuple[bytes, int, int], list[Graph]] = {}
    for function in functions.values():
        stated = getattr(function.origin, "attr", {})
        if "api_implements" in stated and "forward_function_name" not in stated:  # that one is a gradient
            key = (stated["api_implements"].s, len(function.arguments), "backward_function_name" in stated)
            groups.setdefault(key, []).append(function)
    return list(groups.values())

"""Calling the functions of a TF2 SavedModel that no signature calls: to run the model, or to follow their ops."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import Any

from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.network import Network, Signature
from tfckpt._graph.rewrite import rewrite
from tfckpt._readers.tensorflow.concrete_functions import leaves
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._storage.protobuf import Message


def flags_set(function: Message) -> int:
    """Keras traces each function twice, and once with `training=True`."""
    return sum(leaf.bool_value for _, leaf in leaves(function.canonicalized_input_signature))


def _output_keys(function: Message, count: int) -> list[str]:
    keys = [key for key, leaf in leaves(function.output_signature) if leaf.HasField("tensor_spec_value")]
    return keys if len(set(keys) - {""}) == count == len(keys) else [f"output_{number}" for number in range(count)]


def _shared_name(node: Node) -> tuple[str, Any]:
    return node.op, node.attrs.get("shared_name")


class SavedObjects:
    """Finds the value in the graph for each object that a function captures."""

    def __init__(self, network: TensorFlowNetwork, graph: Graph, keys: Mapping[int, str]) -> None:
        self.meta, self.graph, self.keys = network.meta, graph, keys
        self.nodes = network.meta.object_graph_def.nodes
        self.variables = {saved.key: saved.variable.name for saved in network.saved if saved.variable}

    def functions(self, number: int) -> list[str]:
        names = self.nodes[number].function.concrete_functions if 0 <= number < len(self.nodes) else ()
        return [name for name in names if name in self.graph.functions]

    def _table(self, saved: Message) -> str:
        """The graph's node that is the same as the one in the function that creates the table."""
        creators = (child.node_id for child in saved.children if child.local_name == "_create_resource")
        bodies = (self.graph.functions[name] for number in creators for name in self.functions(number))
        made = {_shared_name(node) for body in bodies for node in body.nodes.values() if node.attrs.get("shared_name")}
        return next((node.name for node in self.graph.nodes.values() if _shared_name(node) in made), "")

    def value(self, number: int) -> Value | None:
        if not 0 <= number < len(self.nodes):
            return None
        saved = self.nodes[number]
        if saved.HasField("constant"):
            return self.graph.value(saved.constant.operation)
        if saved.HasField("asset") and 0 <= saved.asset.asset_file_def_index < len(self.meta.asset_file_def):
            return self.graph.value(self.meta.asset_file_def[saved.asset.asset_file_def_index].tensor_info.name)
        if saved.HasField("resource"):
            return self.graph.value(self._table(saved))
        return self.graph.value(self.variables.get(self.keys.get(number, ""), ""))


def source_for(graph: Graph, argument: Value, variable: Node | None = None) -> Value:
    """A copy of the variable that is bound to the argument, or else a placeholder."""
    placeholder = "Placeholder", {"dtype": argument.dtype, "shape": ShapeAttr(argument.stated)}
    op, attrs = (variable.op, variable.attrs) if variable else placeholder
    name = graph.fresh_name((variable or argument.node).name)
    node = graph.add(name, op, (), attrs, [(argument.dtype, argument.stated)])
    node.stored = variable.stored if variable else None
    return node.outputs[0]


def _add_call(graph: Graph, body: Graph, inputs: list[Value]) -> Node:
    types = tuple(result.dtype for result in body.results)
    attrs = {"f": Function(body.name, body), "Tin": tuple(value.dtype for value in inputs), "Tout": types}
    return graph.add(graph.fresh_name("call"), "StatefulPartitionedCall", inputs, attrs, [(t, None) for t in types])


def _call_with_variables(graph: Graph, body: Graph, captured: list[Node | None]) -> Node:
    bound = dict(zip(reversed(body.arguments), reversed(captured), strict=False))
    return _add_call(graph, body, [source_for(graph, argument, bound.get(argument)) for argument in body.arguments])


def _add_signature(objects: SavedObjects, body: Graph, function: Message) -> Signature:
    """The values that a function captures are its last arguments."""
    graph, free = objects.graph, len(body.arguments) - len(function.bound_inputs)
    captured = [*[None] * free, *map(objects.value, function.bound_inputs)]
    inputs = [value or source_for(graph, argument) for argument, value in zip(body.arguments, captured, strict=True)]
    call = _add_call(graph, body, inputs)
    for value in call.outputs:  # a result can be fetched by its position too
        name = graph.fresh_name(f"output_{value.number}")
        graph.add(name, "Identity", [value], {"T": value.dtype}, [(value.dtype, None)])
    keys = _output_keys(function, len(call.outputs))
    outputs = {key: value.name for key, value in zip(keys, call.outputs, strict=True)}
    return Signature({value.node.name: value.name for value in inputs[:free]}, outputs)


def with_default_call(network: Network, keys: Mapping[int, str]) -> Network | None:
    """The model with a call of its function, which is `__call__` if it has that. None if it has no function.

    The one signature has the function's name. `keys` are the checkpoint's, by the number of each variable's object.
    """
    if not isinstance(network, TensorFlowNetwork) or not network.traced:
        return None
    saved = network.meta.object_graph_def
    objects = SavedObjects(network, rewrite(network.graph, lambda _rewriter, _node: False), keys)
    for child in sorted(saved.nodes[0].children, key=lambda child: child.local_name != "__call__"):
        names = (name for name in objects.functions(child.node_id) if name in saved.concrete_functions)
        for name in sorted(names, key=lambda name: flags_set(saved.concrete_functions[name])):
            body, function = network.graph.functions[name], saved.concrete_functions[name]
            if len(function.bound_inputs) <= len(body.arguments):
                called = network.with_graph(objects.graph)
                called.signatures = {child.local_name: _add_signature(objects, body, function)}
                return called
    return None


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
        _call_with_variables(graph, body, [variables.get(key) for key in captured])
    return graph


def _is_for_training(function: Message, traced: Message) -> bool:
    """Whether this trace of a function was given true for an argument with a name such as `training`."""
    spec = {item.key: item.value for item in function.function_spec.fullargspec.named_tuple_value.values}
    names = [leaf.string_value for _, leaf in leaves(spec["args"])] if "args" in spec else []
    given = traced.canonicalized_input_signature.tuple_value.values
    if len(given) != 2:
        return False
    by_place = zip(names[function.function_spec.is_method :], given[0].tuple_value.values, strict=False)
    arguments = [*by_place, *given[1].dict_value.fields.items()]
    return any(name in ("training", "is_training", "train") and item.bool_value for name, item in arguments)


def training_calls(network: Network, keys: Mapping[int, str]) -> Graph:
    """A graph whose results are those of the outermost functions that were traced for training. It may have none."""
    graph = Graph("", network.file, network.graph.functions)
    if not isinstance(network, TensorFlowNetwork):
        return graph
    variables = {saved.key: saved.variable for saved in network.saved if saved.variable}
    saved = network.meta.object_graph_def
    traces = saved.concrete_functions
    names = [
        name
        for own in saved.nodes
        for name in own.function.concrete_functions
        if name in traces and name in graph.functions and _is_for_training(own.function, traces[name])
    ]
    covered: set[str] = set()
    for name in sorted(names, key=lambda name: -len(traces[name].bound_inputs)):  # the root's come first among equals
        body, captured = graph.functions[name], [keys.get(number, "") for number in traces[name].bound_inputs]
        is_new = covered.isdisjoint(captured) and (any(captured) or not graph.results)
        if is_new and len(captured) <= len(body.arguments):
            covered.update(filter(None, captured))
            graph.results += _call_with_variables(graph, body, [variables.get(key) for key in captured]).outputs
    return graph

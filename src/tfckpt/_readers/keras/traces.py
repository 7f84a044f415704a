"""The function that Keras 2 traced for each layer of a SavedModel.

The object graph lists some for each layer, but not with the arguments that the model gives it. The right one is that
which the model's own function calls, in a scope of the layer's name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from tfckpt._graph.attributes import Function, ShapeAttr
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.network import Network, Signature
from tfckpt._graph.rewrite import rewrite
from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.tensorflow.concrete_functions import functions_of, leaves
from tfckpt._readers.tensorflow.default_call import SavedObjects, flags_set, source_for
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.tensors.dtypes import DType

#: Each gives the layer's outputs, and a list of its losses. It has the first only with an activity regularizer.
_CALL = ("call_and_return_conditional_losses", "call_and_return_all_conditional_losses")


class CallSite(NamedTuple):
    function: Graph
    #: For each of its arguments, the number of the object that it is bound to, or None for an input.
    bound: tuple[int | None, ...]


class LayerTrace(NamedTuple):
    #: The layer's name, which the config of a class of the author's own may lack.
    name: str
    site: CallSite
    #: The shapes of the inputs, which the function itself may state less exactly.
    shapes: list[PartialShape | None]
    #: The dtype and the shape of each of the layer's outputs.
    outputs: list[tuple[DType | None, PartialShape | None]]
    #: The keys of the variables that it uses.
    keys: frozenset[str]
    adds_losses: bool
    #: The names of the functions that the object graph lists for it. These tell how it trains.
    listed: frozenset[str]


class Traces:
    def __init__(self, network: TensorFlowNetwork, objects: ObjectGraph) -> None:
        self.network, self.objects, self.saved = network, objects, network.meta.object_graph_def

    def _functions(self, number: int, attributes: Iterable[str]) -> list[Graph]:
        """The traces of the first of these that the object has."""
        children = self.objects.children[number] if number < len(self.objects.children) else {}
        child = next((children[name] for name in attributes if name in children), None)
        names = functions_of(self.saved.nodes[child]) if child is not None and child < len(self.saved.nodes) else []
        known = self.network.graph.functions
        return [known[name] for name in names if name in known and name in self.saved.concrete_functions]

    def of_model(self) -> list[CallSite]:
        """The model's trace for inference. Old releases also have one in which the layers are written out."""
        stated = self.saved.concrete_functions
        traces = [own for own in self._functions(0, _CALL) if not flags_set(stated[own.name])]
        for trace in sorted(traces, key=lambda own: -sum(_calls_layer(node) for node in own.nodes.values())):
            captured = stated[trace.name].bound_inputs
            return [CallSite(trace, (*[None] * (len(trace.arguments) - len(captured)), *captured))]
        return []

    def calls_in(self, outer: Iterable[CallSite]) -> Mapping[str, dict[CallSite, list[Node]]]:
        """For the name of each layer that these functions call, the ways in which they do."""
        found: dict[str, dict[CallSite, list[Node]]] = defaultdict(dict)
        for function, bound in outer:
            objects = dict(zip(function.arguments, bound, strict=False))
            for node in filter(_calls_layer, function.nodes.values()):
                assert node.callee is not None
                site = CallSite(node.callee, tuple(map(objects.get, node.inputs)))
                found[node.scope].setdefault(site, []).append(node)
        return found

    def of_layer(self, name: str, number: int, calls: Mapping[CallSite, list[Node]]) -> LayerTrace | None:
        """None if it was not traced, or if the model calls it in several ways."""
        own = self._functions(number, _CALL)
        if len(calls) != 1 or not own:
            return None
        ((site, nodes),) = calls.items()
        results = self.saved.concrete_functions[own[0].name].output_signature.tuple_value.values
        if len(results) != 2 or len(site.bound) != len(site.function.arguments):
            return None
        losses = len(list(leaves(results[1])))
        results_of_calls = list(zip(*(node.outputs for node in nodes), strict=True))
        outputs = [(own[0].dtype, _common_shape(own)) for own in results_of_calls[: len(results_of_calls) - losses]]
        given = zip(site.bound, *(node.inputs for node in nodes), strict=True)
        shapes = [_common_shape(values) for bound, *values in given if bound is None]
        keys = frozenset(self.objects.keys[own] for own in site.bound if own in self.objects.keys)
        return LayerTrace(name, site, shapes, outputs, keys, losses > 0, frozenset(body.name for body in own))

    @cached_property
    def _leaving(self) -> Mapping[str, list[bool]] | None:
        """For each name of a scope, whether each tensor that leaves it is boolean. Masks show only in this trace."""
        whole = self._functions(0, ["_default_save_signature"])
        leaving = defaultdict(list)
        for node in whole[0].nodes.values() if whole else ():
            for value in node.outputs if node.op not in ("Const", "ReadVariableOp", ARGUMENT) else ():
                users = [user.node.scope.split("/") for user in value.uses]
                for scope in {name for name in node.scope.split("/") if any(name not in user for user in users)}:
                    leaving[scope].append(value.type_name == "bool")
        return leaving if whole else None

    def may_give_mask(self, name: str, outputs: int) -> bool:
        """Whether the model takes more from the layer than the outputs of all its calls."""
        if self._leaving is None:
            return True
        leaving = self._leaving.get(name.rpartition("/")[2], [])
        return any(leaving) or len(leaving) > outputs

    def alone(self, trace: LayerTrace) -> Network:
        """The SavedModel as if it were just this layer, with the model's variables and one signature."""
        old = self.network.graph
        served = (old.value(name) for own in self.network.signatures.values() for name in own.outputs.values())
        unwanted = {value.node for value in served if value and not value.node.users}
        graph = rewrite(old, lambda _rewriter, node: node in unwanted)
        others = {name for name in self.saved.concrete_functions if "_layer_call_" in name} - trace.listed
        graph.functions = {name: body for name, body in old.functions.items() if name not in others}
        network = self.network.with_graph(graph)
        network.signatures = {
            "serving_default": _signature(SavedObjects(self.network, graph, self.objects.keys), trace)
        }
        return network


def _placeholder(graph: Graph, name: str, dtype: DType | None, shape: PartialShape | None) -> Value:
    attrs = {"dtype": dtype, "shape": ShapeAttr(shape)}
    return graph.add(graph.fresh_name(name), "Placeholder", (), attrs, [(dtype, shape)]).outputs[0]


def _signature(objects: SavedObjects, trace: LayerTrace) -> Signature:
    """The call is in a scope of the layer's name, as in the model."""
    graph, (function, bound), shapes = objects.graph, trace.site, iter(trace.shapes)
    values = [
        _placeholder(graph, f"{trace.name}/input", argument.dtype, next(shapes) or argument.stated)
        if number is None
        else objects.value(number) or source_for(graph, argument)
        for argument, number in zip(function.arguments, bound, strict=True)
    ]
    types = tuple(result.dtype for result in function.results)
    attrs = {"f": Function(function.name, function), "Tin": tuple(value.dtype for value in values), "Tout": types}
    name = graph.fresh_name(f"{trace.name}/call")
    call = graph.add(name, "StatefulPartitionedCall", values, attrs, [(dtype, None) for dtype in types])
    inputs = [value for value, number in zip(values, bound, strict=True) if number is None]
    return Signature(*({value.name: value.name for value in side} for side in (inputs, call.outputs)))


def _common_shape(values: Sequence[Value]) -> PartialShape | None:
    shapes = {value.stated for value in values}
    return shapes.pop() if len(shapes) == 1 else None


def _calls_layer(node: Node) -> bool:
    return node.callee is not None and "_layer_call_and_return_conditional_losses" in node.callee.name

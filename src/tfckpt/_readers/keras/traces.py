"""The function that Keras 2 traced for each layer of a SavedModel.

The object graph lists some for each layer, but not with the arguments that the model gives it. The right one is that
which the model's own function calls, in a scope of the layer's name.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.network import Network, Signature
from tfckpt._graph.rewrite import rewrite
from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.tensorflow.concrete_functions import functions_of, leaves
from tfckpt._readers.tensorflow.default_call import _add_call, _flags_set, _Objects, _source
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
    site: CallSite
    #: The dtype and the shape of each of the layer's outputs.
    outputs: list[tuple[DType | None, PartialShape | None]]
    #: The keys of the variables that it uses.
    keys: frozenset[str]
    adds_losses: bool

    @property
    def inputs(self) -> int:
        return self.site.bound.count(None)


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
        traces = [own for own in self._functions(0, _CALL) if not _flags_set(stated[own.name])]
        for trace in sorted(traces, key=lambda own: -sum(_calls_layer(node) for node in own.nodes.values())):
            captured = stated[trace.name].bound_inputs
            return [CallSite(trace, (*[None] * (len(trace.arguments) - len(captured)), *captured))]
        return []

    def calls_in(self, outer: Iterable[CallSite]) -> Mapping[str, dict[CallSite, Node]]:
        """For the name of each layer that these functions call, the ways in which they do."""
        found: dict[str, dict[CallSite, Node]] = defaultdict(dict)
        for function, bound in outer:
            objects = dict(zip(function.arguments, bound, strict=False))
            for node in filter(_calls_layer, function.nodes.values()):
                assert node.callee is not None
                found[node.scope].setdefault(CallSite(node.callee, tuple(map(objects.get, node.inputs))), node)
        return found

    def of_layer(self, number: int, calls: Mapping[CallSite, Node]) -> LayerTrace | None:
        """None if it was not traced, or if the model calls it in several ways."""
        own = self._functions(number, _CALL)
        if len(calls) != 1 or not own:
            return None
        ((site, node),) = calls.items()
        results = self.saved.concrete_functions[own[0].name].output_signature.tuple_value.values
        if len(results) != 2 or len(site.bound) != len(site.function.arguments):
            return None
        losses = len(list(leaves(results[1])))
        outputs = [(value.dtype, value.stated) for value in node.outputs[: len(node.outputs) - losses]]
        keys = frozenset(self.objects.keys[own] for own in site.bound if own in self.objects.keys)
        return LayerTrace(site, outputs, keys, losses > 0)

    @cached_property
    def _leaving(self) -> Mapping[str, list[bool]] | None:
        """For each name of a scope, whether each tensor that leaves it is boolean. Masks show only in this trace."""
        whole = self._functions(0, ["_default_save_signature"])
        leaving = defaultdict(list)
        for node in whole[0].nodes.values() if whole else ():
            for value in (value for value in node.outputs if value.type_name != "resource"):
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

    def with_calls(self, sites: Mapping[str, CallSite]) -> Network:
        """The model with a signature for each of these calls, in place of its own."""
        graph = rewrite(self.network.graph, lambda _rewriter, _node: False)
        objects, called = _Objects(self.network, graph, self.objects.keys), self.network.with_graph(graph)
        called.signatures = {name: _signature(objects, site) for name, site in sites.items()}
        return called


def _signature(objects: _Objects, site: CallSite) -> Signature:
    values, inputs = [], {}
    for argument, number in zip(site.function.arguments, site.bound, strict=True):
        values.append((None if number is None else objects.value(number)) or _source(objects.graph, argument))
        if number is None:
            inputs[values[-1].name] = values[-1].name
    outputs = _add_call(objects.graph, site.function, values).outputs
    return Signature(inputs, {value.name: value.name for value in outputs})


def _calls_layer(node: Node) -> bool:
    return node.callee is not None and "_layer_call_and_return_conditional_losses" in node.callee.name

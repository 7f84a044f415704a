"""The function that Keras 2 traced for each layer of a SavedModel.

A layer has several, for training and for each set of arguments. The right one is that which the model's own calls.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from tfckpt._graph.graph import Graph, Node, inner_nodes
from tfckpt._graph.network import Network
from tfckpt._graph.rewrite import rewrite
from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.tensorflow.concrete_functions import functions_of, leaves
from tfckpt._readers.tensorflow.default_call import _add_signature, _flags_set, _Objects
from tfckpt._readers.tensorflow.meta_graph import TensorFlowNetwork
from tfckpt._readers.tensorflow.object_graph import ObjectGraph
from tfckpt._storage.tensors.dtypes import DType

#: It gives a pair: the layer's outputs, and a list of the losses that it adds.
_CALL = "call_and_return_conditional_losses"


class LayerTrace(NamedTuple):
    function: str
    #: How many tensors it is given, and the dtype and the shape of each of the layer's outputs.
    inputs: int
    outputs: list[tuple[DType | None, PartialShape | None]]
    #: The keys of the variables that it uses.
    keys: frozenset[str]
    adds_losses: bool


class Traces:
    def __init__(self, network: TensorFlowNetwork, objects: ObjectGraph) -> None:
        self.network, self.objects, self.saved = network, objects, network.meta.object_graph_def

    def _functions(self, number: int, attribute: str) -> list[Graph]:
        """Those of an object, but for the ones for training."""
        child = self.objects.children[number].get(attribute) if number < len(self.objects.children) else None
        names = functions_of(self.saved.nodes[child]) if child is not None and child < len(self.saved.nodes) else []
        known = self.network.graph.functions
        return [known[name] for name in names if name in known and name in self.saved.concrete_functions]

    @cached_property
    def _called(self) -> list[set[Graph]]:
        """For each trace of the model for inference, the functions that it calls."""
        traces = [own for own in self._functions(0, _CALL) if not _flags_set(self.saved.concrete_functions[own.name])]
        return [{node.callee for node in _all_nodes(trace) if node.callee} for trace in traces]

    def of_layer(self, number: int) -> LayerTrace | None:
        """None if it was not traced, or if the model calls it in several ways."""
        own = set(self._functions(number, _CALL))
        used = next((called & own for called in self._called if called & own), set())
        if len(used) != 1:
            return None
        (body,) = used
        function = self.saved.concrete_functions[body.name]
        results = function.output_signature.tuple_value.values
        inputs = len(body.arguments) - len(function.bound_inputs)
        if len(results) != 2 or inputs < 0:
            return None
        specs = [leaf.tensor_spec_value for _, leaf in leaves(results[0]) if leaf.HasField("tensor_spec_value")]
        shapes = [
            None if spec.shape.unknown_rank else tuple(None if dim.size < 0 else dim.size for dim in spec.shape.dim)
            for spec in specs
        ]
        outputs = [(result.dtype, shape) for result, shape in zip(body.results, shapes, strict=False)]
        keys = frozenset(self.objects.keys[own] for own in function.bound_inputs if own in self.objects.keys)
        return LayerTrace(body.name, inputs, outputs, keys, any(leaves(results[1])))

    @cached_property
    def _leaving(self) -> Mapping[str, list[bool]] | None:
        """For each name of a scope, whether each tensor that leaves it is boolean. Masks show only in this trace."""
        whole = self._functions(0, "_default_save_signature")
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

    def with_calls(self, functions: Iterable[str]) -> Network:
        """The model with a signature for each of these functions, under its name."""
        objects = _Objects(self.network, rewrite(self.network.graph, lambda _rewriter, _node: False), self.objects.keys)
        called, bodies = self.network.with_graph(objects.graph), self.network.graph.functions
        called.signatures = {
            name: _add_signature(objects, bodies[name], self.saved.concrete_functions[name]) for name in functions
        }
        return called


def _all_nodes(function: Graph) -> list[Node]:
    nodes = list(function.nodes.values())
    return [*nodes, *inner_nodes(nodes)]

"""Roles of a TF1 checkpoint's keys, from what the graph does with their variables."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._analysis.roles.by_name import WEIGHT, bind_by_name, owner_by_name
from tfckpt._graph.graph import Node
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, ops_with, variable_behind
from tfckpt._graph.patterns import Matcher, Name
from tfckpt._graph.shapes import PartialShape
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.tensor import Binding

#: Optimizers from outside TensorFlow name their update ops as its own are named.
_CUSTOM_UPDATE = re.compile(r"(?:Resource)?(?:Sparse)?Apply[A-Z]\w*")
_SUBTRACT_OPS = ("AssignSub", "AssignSubVariableOp")
#: An update op takes the variable, then at most this many slots, and then its settings.
_MOST_SLOTS = 3
_AVERAGE, _VARIABLE, _RATE = Name(), Name(), Name()
#: What is subtracted from a moving average.
_AVERAGING_STEP = (_AVERAGE - _VARIABLE) * _RATE
_EXACTLY = Matcher(through=lambda value: value)


def _shape(variable: Node) -> PartialShape | None:
    return getattr(variable.attrs.get("shape"), "dims", ())


class _Updates:
    """What the graph's training ops do."""

    def __init__(self, network: Network) -> None:
        #: The variables that an optimizer changes.
        self.updated: set[Node] = set()
        #: The scalars that an optimizer reads, such as Adam's powers of beta.
        self.scalars: set[Node] = set()
        #: Each slot and each moving average, with the variable that it belongs to.
        self.slots: dict[Node, Node] = {}
        self.averages: dict[Node, Node] = {}
        optimizing = ops_with(Trait.OPTIMIZES)
        for node in network.graph.nodes.values():
            if node.op in optimizing or ("Apply" in node.op and _CUSTOM_UPDATE.fullmatch(node.op)):
                self._note_update(node)
            elif node.op in _SUBTRACT_OPS and len(node.inputs) == 2:
                self._note_average(node)

    def _note_update(self, update: Node) -> None:
        variables = [variable_behind(value) for value in update.inputs]
        if not variables or (owner := variables[0]) is None:
            return
        self.updated.add(owner)
        for position, other in enumerate(variables[1:]):
            if other is None or other is owner:
                continue
            if position < _MOST_SLOTS and _shape(other) == _shape(owner) != ():
                self.slots[other] = owner
            elif not _shape(other):
                self.scalars.add(other)

    def _note_average(self, subtraction: Node) -> None:
        target, amount = subtraction.inputs
        average = variable_behind(target)
        found = average and _EXACTLY.match(_AVERAGING_STEP, amount, {_AVERAGE: lambda x: variable_behind(x) is average})
        if average and found and (variable := variable_behind(found[_VARIABLE])):
            self.averages[average] = variable


def _is_colocated(variable: Node) -> bool:
    """A sparse update has no op of its own, but TensorFlow pins every slot to its variable."""
    places = variable.attrs.get("_class")
    return type(places) is tuple and any(place != f"loc:@{variable.name}" for place in places)


def bind_by_graph(network: Network, data: Mapping[str, Data]) -> dict[str, Binding]:
    key_of = {saved.variable: saved.key for saved in network.saved if saved.variable and saved.key in data}
    updates = _Updates(network)
    trainable = updates.updated.union(network.collection_nodes("trainable_variables"))
    steps = set(network.collection_nodes("global_step"))
    trainable_keys = {key for node, key in key_of.items() if node in trainable}
    bindings = {}
    for node, key in key_of.items():
        if node in updates.slots and node not in updates.updated:
            binding = Binding("optimizer", owner=key_of.get(updates.slots[node]))
        elif node in updates.averages and updates.averages[node] in key_of:
            binding = Binding("average", owner=key_of[updates.averages[node]])
        elif node in steps:
            binding = Binding("other")
        elif node in updates.scalars and node not in updates.updated:
            binding = Binding("optimizer", owner=owner_by_name(key, data))
        elif node in trainable and data[key].dtype.kind in ("float", "complex"):
            binding = WEIGHT
        else:
            binding = bind_by_name(key, data)
            if binding is WEIGHT and (owner := owner_by_name(key, data)) in trainable_keys and _is_colocated(node):
                binding = Binding("optimizer", owner=owner)
        bindings[key] = binding
    # A frozen graph that was converted to a checkpoint has its other constants there too.
    nodes = network.graph.nodes
    constants = (key for key in data if key not in bindings and key in nodes and nodes[key].op == "Const")
    return bindings | dict.fromkeys(constants, Binding("other"))

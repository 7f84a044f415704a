"""Roles of a TF1 checkpoint's keys, from what the graph does with their variables."""

from __future__ import annotations

import re
from collections.abc import Mapping

from tfckpt._analysis.roles.by_name import WEIGHT, bind_by_name, owner_by_name
from tfckpt._graph.graph import Graph, port
from tfckpt._graph.saver import saved_tensors, variable_behind
from tfckpt._tensors.data import Data
from tfckpt._tensors.tensor import Binding

#: An optimizer's update: input 0 is the variable, and the slots follow it.
APPLY_OP = re.compile(r"(?:Resource)?(?:Sparse)?Apply[A-Z]\w*")
_SUBTRACT_OPS = ("AssignSub", "AssignSubVariableOp")


def _applied(graph: Graph) -> tuple[dict[str, str], set[str], set[str]]:
    """Slot to owner, the scalars that optimizers read, and the variables that they update."""
    slots: dict[str, str] = {}
    scalars, updated = set(), set()
    for node in graph.nodes.values():
        if "Apply" not in node.op or not APPLY_OP.fullmatch(node.op) or not graph.inputs(node.name):
            continue
        owner, *others = (variable_behind(graph, port(text).node) for text in node.input if text[:1] != "^")
        if owner is None:
            continue
        updated.add(owner)
        for position, other in enumerate(others):
            if other is None or other == owner:
                continue
            if position < 3 and graph.variable_type(other)[1] == graph.variable_type(owner)[1] != ():
                slots[other] = owner
            elif not graph.variable_type(other)[1]:
                scalars.add(other)
    return slots, scalars, updated


def _averaged(graph: Graph) -> dict[str, str]:
    """Average to owner, from the update `average -= (average - variable) * rate`."""
    averages = {}
    for name, node in graph.nodes.items():
        if node.op in _SUBTRACT_OPS and len(inputs := graph.inputs(name)) == 2:
            average = variable_behind(graph, inputs[0].node)
            for factor in graph.inputs(inputs[1].node) if graph.op(inputs[1].node) == "Mul" else ():
                terms = graph.inputs(factor.node) if graph.op(factor.node) == "Sub" else []
                behind = [variable_behind(graph, term.node) for term in terms]
                if average and len(behind) == 2 and behind[0] == average and behind[1]:
                    averages[average] = behind[1]
    return averages


def bind_by_graph(graph: Graph, data: Mapping[str, Data]) -> dict[str, Binding]:
    key_of = {saved.variable: saved.key for saved in saved_tensors(graph) if saved.variable and saved.key in data}
    slots, scalars, updated = _applied(graph)
    averages = _averaged(graph)
    trainable = updated.union(graph.collection_nodes("trainable_variables"))
    steps = set(graph.collection_nodes("global_step"))
    trainable_keys = {key for node, key in key_of.items() if node in trainable}
    bindings = {}
    for node, key in key_of.items():
        if node in slots and node not in updated:
            binding = Binding("optimizer", owner=key_of.get(slots[node]))
        elif node in averages and averages[node] in key_of:
            binding = Binding("average", owner=key_of[averages[node]])
        elif node in steps:
            binding = Binding("other")
        elif node in scalars and node not in updated:
            binding = Binding("optimizer", owner=owner_by_name(key, data))
        elif node in trainable and data[key].dtype.kind in ("float", "complex"):
            binding = WEIGHT
        else:
            binding = bind_by_name(key, data)
            if binding is WEIGHT and _is_colocated_slot(graph, node, owner := owner_by_name(key, data), trainable_keys):
                binding = Binding("optimizer", owner=owner)
        bindings[key] = binding
    return bindings


def _is_colocated_slot(graph: Graph, node: str, owner: str | None, trainable: set[str]) -> bool:
    """Sparse updates use no Apply op, but TensorFlow pins every slot to its variable."""
    return (
        owner in trainable
        and "_class" in graph.nodes[node].attr
        and any(location != f"loc:@{node}".encode() for location in graph.nodes[node].attr["_class"].list.s)
    )

"""Activations, which go inside the layer before them where they can."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._export.keras_graph.walk import GraphWalk
from tfckpt._export.keras_graph.weights import plain_number
from tfckpt._graph.graph import Node, Value, rank_of

#: Keras's name for each primitive that is an activation whatever its attributes.
_PLAIN = {op: op.lower() for op in ("Relu", "Sigmoid", "Tanh", "Elu", "Selu", "Softplus", "Softsign")}
_PLAIN["HardSigmoid"] = "hard_sigmoid"
#: Keras's name for the product of each with its own input.
SWISHES = {"Sigmoid": "silu", "HardSigmoid": "hard_silu"}


class FoundActivation(NamedTuple):
    name: str
    #: The primitives that it stands for, in order.
    nodes: tuple[Node, ...]


def activation_name(node: Node, rank: int | None) -> str | None:
    """`rank` is that of its input."""
    if node.outputs[0].kind != "float":
        return None
    if node.op == "Clip":
        return "relu6" if [plain_number(value) for value in node.inputs[1:]] == [0, 6] else None
    if node.op == "Gelu":
        return "gelu" if node.attrs["approximate"] == "none" else None
    if node.op in ("Softmax", "LogSoftmax"):
        is_last = node.attrs["axis"] == -1 or node.attrs["axis"] + 1 == rank
        return None if not is_last else "softmax" if node.op == "Softmax" else "log_softmax"
    return _PLAIN.get(node.op)


def swish_of(walk: GraphWalk, sigmoid: Node) -> Node | None:
    """The product of a sigmoid with its own input."""
    product = walk.only_user(sigmoid.outputs[0]) if sigmoid.op in SWISHES else None
    return product if product and product.op == "Mul" and sigmoid.inputs[0] in product.inputs else None


def _following(walk: GraphWalk, value: Value) -> FoundActivation | None:
    users = walk.users(value) or []
    if len(users) == 2 and swish_of(walk, users[0]) is users[1]:
        return FoundActivation(SWISHES[users[0].op], tuple(users))
    name = activation_name(users[0], rank_of(value)) if len(users) == 1 else None
    return None if name is None else FoundActivation(name, tuple(users))


def activation_after(walk: GraphWalk, node: Node) -> FoundActivation:
    """The one that follows every call of the primitive's layer."""
    found = {call: _following(walk, call.outputs[0]) for call in walk.homes.calls_like(node)}
    own = found[node]
    if own is None or any(other is None or other.name != own.name for other in found.values()):
        return FoundActivation("linear", ())
    return own

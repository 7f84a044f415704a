"""What a loop's variables and a cell's gates are, told by how they are computed. TensorFlow mostly numbers them."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.walks import reach

#: These hand a value on, or choose between the new one and the old.
_HAND_ON = ("Cast", "Clip", "Dropout", "Identity", "Reshape", "Squeeze", "Unsqueeze", "Where", "_Checked", "_Drop")
_GATES = ("Sigmoid", "Hardsigmoid", "Clip")
_BY_LAST_OP = {
    "ArgMax": "token",
    "Concat": "so_far",
    "Max": "largest",
    "Min": "smallest",
    "Or": "finished",
    "Softmax": "attention",
    "Tanh": "hidden",
}


def _makers(result: Value) -> list[Value]:
    """The values that the result may be, in the order of their names."""

    def sources(value: Value) -> Sequence[Value]:
        node = value.node
        return () if node.op not in _HAND_ON else node.inputs[1:] if node.op == "Where" else node.inputs[:1]

    found = (value for value in reach([result], sources) if value.node.op not in _HAND_ON)
    return sorted(found, key=lambda value: value.name)


def _gated(value: Value) -> list[Value]:
    """For a product with a gate, the other factor."""
    factors = value.node.inputs if value.node.op == "Mul" else ()
    others = [factor for factor in factors if factor.node.op not in _GATES]
    return others if len(others) == 1 else []


def _role(state: Value, result: Value, squashed: set[Value]) -> str:
    """`squashed` has what an LSTM's output is the gated tanh of."""
    if state.kind == "opaque":
        return "items"
    for value in _makers(result):
        node = value.node
        if value in squashed:
            return "cell"
        if node.op in ("Add", "Sub") and state in node.inputs:
            return "count" if state.kind == "int" else "total"
        is_gated = any(map(_gated, [value, *node.inputs])) or node.op in ("LSTM", "GRU", "RNN")
        if is_gated:
            return "cell" if value.number == 2 else "hidden"
        if node.op in _BY_LAST_OP:
            return _BY_LAST_OP[node.op]
    return "state"


def roles_of(states: Sequence[Value], results: Sequence[Value]) -> list[str]:
    """A name for each of a body's arguments. `results` starts with their next values."""
    nodes = states[0].node.graph.nodes.values() if states else ()
    curves = (factor.node for node in nodes for factor in _gated(node.outputs[0]) if factor.node.op == "Tanh")
    squashed = {value for curve in curves for value in _makers(curve.inputs[0])}
    return [_role(state, result, squashed) for state, result in zip(states, results, strict=False)]


def gates_of(split: Node) -> list[str]:
    """For the four parts of an LSTM's product, the usual letters of their gates. For any other split, nothing."""
    if len(split.outputs) != 4:
        return []

    def part_of(value: Value) -> Value | None:
        source = value.node.inputs[0] if value.node.op in (*_GATES, "Tanh") else value
        source = source.node.inputs[0] if source.node.op == "Add" else source  # a forget bias
        return source if source.node is split and source is not value else None

    roles: dict[Value | None, str] = {}
    for node in (node for node in split.graph.nodes.values() if _gated(node.outputs[0])):
        (other,) = _gated(node.outputs[0])
        gate = part_of(next(factor for factor in node.inputs if factor is not other))
        if gate is not None and other.node.op == "Tanh" and part_of(other):
            roles |= {gate: "i", part_of(other): "g"}
        elif gate is not None:
            roles[gate] = "o" if other.node.op == "Tanh" else "f"
    return [roles[part] for part in split.outputs] if sorted(roles.values()) == sorted("ifgo") else []

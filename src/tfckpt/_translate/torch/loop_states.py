"""What a loop's variables are, told by how each turn computes them. TensorFlow mostly numbers them."""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Value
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

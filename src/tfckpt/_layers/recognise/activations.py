"""Reading the activation that made a value."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._layers.recognise.layer import Activation
from tfckpt._layers.recognise.weights import ADDS, DIVISIONS, Weights, handed_on

LINEAR = Activation("Linear")
_SINGLE_OPS = ("Sigmoid", "Tanh", "Relu", "Elu", "Softsign", "Softplus", "Selu", "Relu6")


class Activated(NamedTuple):
    activation: Activation
    input: Value
    nodes: tuple[Node, ...]


def activated(value: Value, weights: Weights) -> Activated:
    """A value that no known activation made is linear in itself."""
    value = handed_on(value)
    node = value.node
    if hard := _hard_sigmoid(value, weights):
        return hard
    if node.op in _SINGLE_OPS and node.inputs:
        return Activated(Activation(node.op), handed_on(node.inputs[0]), (node,))
    return Activated(LINEAR, value, ())


class _Steps:
    """Goes back from a value through ops whose other operands are numbers."""

    def __init__(self, value: Value, weights: Weights) -> None:
        self.value, self.weights = value, weights
        self.nodes: list[Node] = []

    def take(self, *ops: str) -> list[float] | None:
        """Step back over the op if it is one of these, and give its numbers."""
        node = self.value.node
        if node.op not in ops or not node.inputs:
            return None
        numbers = [self.weights.scalar(value) for value in node.inputs]
        if numbers.count(None) != 1 or (numbers[0] is not None and node.op in (*DIVISIONS, "ClipByValue")):
            return None
        self.nodes.append(node)
        self.value = handed_on(node.inputs[numbers.index(None)])
        return [number for number in numbers if number is not None]

    def factor(self) -> float:
        if numbers := self.take("Mul"):
            return numbers[0]
        numbers = self.take(*DIVISIONS)
        return 1.0 if not numbers else 1 / numbers[0] if numbers[0] else math.nan

    def bounds(self) -> list[float] | None:
        if self.take("Relu6") is not None:
            return [0.0, 6.0]
        if both := self.take("ClipByValue"):
            return both
        low, high = self.take("Maximum"), self.take("Minimum")
        low = low or self.take("Maximum")
        return [*low, *high] if low and high else None


def _hard_sigmoid(value: Value, weights: Weights) -> Activated | None:
    """Keras 2 writes clip(0.2 * x + 0.5, 0, 1), and Keras 3 writes relu6(x + 3) / 6."""
    steps = _Steps(value, weights)
    outer, bounds = steps.factor(), steps.bounds()
    if bounds is None or len(bounds) != 2 or bounds[0] != 0 or not math.isclose(bounds[1] * outer, 1, rel_tol=1e-6):
        return None
    shift = steps.take(*ADDS) or [0.0]
    activation = Activation("HardSigmoid", steps.factor() * outer, shift[0] * outer)
    return Activated(activation, steps.value, tuple(steps.nodes))

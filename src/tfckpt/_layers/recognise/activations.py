"""Reading the activation that made a value."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.patterns import DIVISIONS, Matcher, Name, op
from tfckpt._layers.recognise.layer import Activation
from tfckpt._layers.recognise.weights import Weights, handed_on

LINEAR, SIGMOID, TANH = Activation("Linear"), Activation("Sigmoid"), Activation("Tanh")
_SINGLE_OPS = ("Sigmoid", "Tanh", "Relu", "Elu", "Softsign", "Softplus", "Selu", "Relu6")

_X, _TOP = Name(), Name()
_SLOPE, _RUN, _SHIFT, _GAIN, _DIVISOR = (Name(optional=True) for _ in range(5))
_LINE = _X * _SLOPE / _RUN + _SHIFT
_CLIPPED = (
    op("Relu6", _LINE)
    | op("ClipByValue", _LINE, 0, _TOP)
    | op("Maximum", op("Minimum", _LINE, _TOP), 0)
    | op("Minimum", op("Maximum", _LINE, 0), _TOP)
)
#: Keras 2 writes clip(0.2 * x + 0.5, 0, 1), and Keras 3 writes relu6(x + 3) / 6.
_HARD_SIGMOID = _CLIPPED * _GAIN / _DIVISOR
_LAST_OPS = ("Relu6", "ClipByValue", "Maximum", "Minimum", "Mul", *DIVISIONS)
#: The names that stand for numbers, each with its value where the graph leaves it out.
_DEFAULTS = {_SLOPE: 1.0, _RUN: 1.0, _SHIFT: 0.0, _TOP: 6.0, _GAIN: 1.0, _DIVISOR: 1.0}


class Activated(NamedTuple):
    activation: Activation
    input: Value
    nodes: tuple[Node, ...]


def activated(value: Value, weights: Weights) -> Activated:
    """A value that no known activation made is linear in itself."""
    value = handed_on(value)
    node = value.node
    if node.op in _LAST_OPS and (hard := _hard_sigmoid(value, weights)):
        return hard
    if node.op in _SINGLE_OPS and node.inputs:
        return Activated(Activation(node.op), handed_on(node.inputs[0]), (node,))
    return Activated(LINEAR, value, ())


def _hard_sigmoid(value: Value, weights: Weights) -> Activated | None:
    matcher = Matcher(handed_on, weights.scalar)
    tests = dict.fromkeys(_DEFAULTS, lambda part: weights.scalar(part) is not None)
    if (found := matcher.match(_HARD_SIGMOID, value, tests)) is None:
        return None
    numbers = {name: number for name, part in found.items() if (number := weights.scalar(part)) is not None}
    slope, run, shift, top, gain, divisor = (numbers.get(name, default) for name, default in _DEFAULTS.items())
    if not run or not divisor or not math.isclose(top * gain, divisor, rel_tol=1e-6):
        return None  # it does not end at 1
    activation = Activation("HardSigmoid", slope / run * (gain / divisor), shift * (gain / divisor))
    return Activated(activation, handed_on(found[_X]), tuple(matcher.nodes(value, [found[_X]])))

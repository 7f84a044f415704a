"""What a gate is made of: an activation, of a sum of products with kernels and of biases."""

from __future__ import annotations

import math
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.patterns import ADDS, BIAS_ADDS, DIVISIONS, Matcher, Name, op
from tfckpt._layers.recognise.layer import Activation
from tfckpt._layers.recognise.views import Cut, View, cut_input, cuts_of
from tfckpt._layers.recognise.weights import Weights, handed_on, is_product, is_transposed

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
    | op("Relu", op("Minimum", _LINE, _TOP))
    | op("Minimum", op("Relu", _LINE), _TOP)
)
#: Keras 2 writes clip(0.2 * x + 0.5, 0, 1), and Keras 3 writes relu6(x + 3) / 6.
_HARD_SIGMOID = _CLIPPED * _GAIN / _DIVISOR
_LAST_OPS = ("Relu", "Relu6", "ClipByValue", "Maximum", "Minimum", "Mul", *DIVISIONS)
#: The names that stand for numbers, each with its value where the graph leaves it out.
_DEFAULTS = {_SLOPE: 1.0, _RUN: 1.0, _SHIFT: 0.0, _TOP: 6.0, _GAIN: 1.0, _DIVISOR: 1.0}

#: No cell has a sum of more terms. The stream of a residual network has, and is not followed further.
_MOST_TERMS = 8
#: Stands for the size of the batch.
_ANY_ROWS = 1 << 64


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


class KernelProduct(NamedTuple):
    source: Value
    #: [in, out]
    kernel: View


class AffineSum(NamedTuple):
    width: int
    products: tuple[KernelProduct, ...]
    nodes: tuple[Node, ...]
    biases: tuple[View, ...] = ()
    constant: float = 0.0
    #: Terms of any other kind.
    others: tuple[Value, ...] = ()

    def columns(self, start: int, stop: int, node: Node) -> AffineSum:
        products = tuple(KernelProduct(source, kernel.cut(-1, start, stop)) for source, kernel in self.products)
        biases = tuple(bias.cut(-1, start, stop) for bias in self.biases)
        return AffineSum(stop - start, products, (*self.nodes, node), biases, self.constant, self.others)


class Sums:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._found: dict[Value, AffineSum] = {}
        for node in weights.forward:
            for output, found in zip(node.outputs, self._of_node(node), strict=False):
                if len(found.products) + len(found.biases) + len(found.others) <= _MOST_TERMS:
                    self._found[output] = found

    def of(self, value: Value) -> AffineSum | None:
        return self._found.get(handed_on(value))

    def _of_node(self, node: Node) -> list[AffineSum]:
        if is_product(node) and self.weights.kernel_slot(node) == 1 and not is_transposed(node, 0):
            kernel = self.weights.views[node.inputs[1]]
            if len(kernel.shape) != 2:
                return []
            kernel = kernel.rearranged((1, 0)) if is_transposed(node, 1) else kernel
            product = KernelProduct(self.weights.undropped(node.inputs[0]), kernel)
            return [AffineSum(kernel.shape[1], (product,), (node,))]
        if node.op in (*ADDS, *BIAS_ADDS, "AddN") and node.inputs:
            return self._added(node)
        source = cut_input(node)
        whole = None if source is None else self.of(source)
        return [] if whole is None else [whole.columns(*bounds, node) for bounds in self.ranges(node, whole.width)]

    def _added(self, node: Node) -> list[AffineSum]:
        first, *rest = sorted(node.inputs, key=lambda value: self.of(value) is None)
        if (total := self.of(first)) is None:
            return []
        for value in rest:
            other, bias, number = self.of(value), self.weights.vector(value), self.weights.scalar(value)
            if other is not None and other.width == total.width:
                total = AffineSum(
                    total.width,
                    (*total.products, *other.products),
                    (*total.nodes, *other.nodes),
                    (*total.biases, *other.biases),
                    total.constant + other.constant,
                    (*total.others, *other.others),
                )
            elif bias is not None and bias.shape[-1] == total.width:
                total = total._replace(biases=(*total.biases, bias.reshaped((total.width,))))
            elif number is not None:
                total = total._replace(constant=total.constant + number)
            else:
                total = total._replace(others=(*total.others, handed_on(value)))
        return [total._replace(nodes=(*total.nodes, node))]

    def ranges(self, node: Node, width: int) -> list[tuple[int, int]]:
        """The columns of each output. A step's values are [batch, columns], so axis 1 is the last."""
        found = cuts_of(node, (_ANY_ROWS, width), self.weights)
        across = [[cut for cut in own if cut != Cut(0, 0, _ANY_ROWS)] for own in found]
        fits = all(len(own) == 1 and own[0].axis == 1 and not own[0].drops for own in across)
        return [(cut.start, cut.stop) for (cut,) in across] if fits else []

"""Values that are sums of products with kernels and of biases, such as a gate before its activation."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.patterns import ADDS, BIAS_ADDS
from tfckpt._layers.recognise import cuts
from tfckpt._layers.recognise.views import View
from tfckpt._layers.recognise.weights import Weights, handed_on, is_product, is_transposed

#: No cell has a sum of more terms. The stream of a residual network has, and is not followed further.
_MOST_TERMS = 8
#: Stands for the size of the batch.
_ANY_ROWS = 1 << 64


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
        source = cuts.cut_input(node)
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
        found = cuts.cuts_of(node, (_ANY_ROWS, width), self.weights)
        across = [[cut for cut in own if cut != cuts.Cut(0, 0, _ANY_ROWS)] for own in found]
        fits = all(len(own) == 1 and own[0].axis == 1 and not own[0].drops for own in across)
        return [(cut.start, cut.stop) for (cut,) in across] if fits else []

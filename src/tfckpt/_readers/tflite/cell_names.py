"""Names for the weights of recurrent cells.

A cell's step is two or more FULLY_CONNECTED operators, and often an ADD for the bias. They are named after the loop or
the cell, as in `encoder/while/lstm_cell/MatMul_1`. Keras 2 leaves out the layer's name there, and has only `while`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfckpt._graph.graph import FreshNames
from tfckpt._graph.walks import grouped_by
from tfckpt._readers.tflite.schema import LiteModel, LiteSubgraph, LiteTensor, Operator

#: What comes before it is the layer's scope.
_IN_A_CELL = re.compile(
    r"(?:(?:^|/)(?:while|stacked_rnn_cells|(?:lstm|gru|simple_rnn)_cell)(?:_\d+)?){1,4}/MatMul(_?)\d*$"
)
#: The ops by which Keras 2's layers read a bias and make their first states.
_OF_THE_LAYER = re.compile(r"/(?:Read(?:_\d+)?/ReadVariableOp|zeros(?:_\d)?)\d*$")
#: By how many rows a recurrent kernel has for each column.
_KINDS = {4: "lstm", 3: "gru"}


class CellName(NamedTuple):
    scope: str
    #: What each weight is to the layer, by its key.
    parts: dict[str, str]
    #: The subgraph and the position of each operator that takes one, and of the loop around them.
    places: list[tuple[int, int]]


class _Product(NamedTuple):
    position: int
    operator: Operator
    scope: str
    #: Keras multiplies the input first, so the state's product has a number in its name.
    is_later: bool


class CellNamer:
    def __init__(self, model: LiteModel, weights: Mapping[tuple[int, int | None], str]) -> None:
        """`weights` has the key of each tensor that is a weight, or is decoded from one."""
        self.model, self.weights = model, weights
        numbered = ((number, enumerate(sub.operators)) for number, sub in enumerate(model.subgraphs))
        loops = {(number, position): op for number, own in numbered for position, op in own if op.kind == "WHILE"}
        counts = Counter((number, index) for (number, _), op in loops.items() for index in set(op.inputs))
        #: By the number of a loop's body: where the loop is, and the tensors that no other loop is given.
        self.loops: dict[int, list[tuple[int, int]]] = {}
        self.given: dict[int, list[LiteTensor]] = {}
        for (number, position), op in loops.items():
            body, tensors = op.options["body"], model.subgraphs[number].tensors
            self.loops[body] = [(number, position)]
            self.given[body] = [tensors[n] for n in op.inputs if n is not None and counts[number, n] == 1]

    def cells(self) -> list[CellName]:
        found = []
        for number, subgraph in enumerate(self.model.subgraphs):
            for scope, own in grouped_by(self._products(number, subgraph), lambda product: product.scope).items():
                if len({product.operator.inputs[1] for product in own}) > 1:
                    found.append(self._cell(number, subgraph, scope, own))
        return found

    def _products(self, number: int, subgraph: LiteSubgraph) -> list[_Product]:
        products = []
        for position, operator in enumerate(subgraph.operators):
            if operator.kind == "FULLY_CONNECTED" and (number, (*operator.inputs, None, None)[1]) in self.weights:
                names = (name for index in operator.outputs[:1] for name in subgraph.tensors[index].op_names)
                kernel = subgraph.tensors[operator.inputs[1] or 0]
                if found := next(filter(None, map(_IN_A_CELL.search, (*kernel.op_names, *names))), None):
                    products.append(_Product(position, operator, found.string[: found.start()], bool(found[1])))
        return products

    def _cell(self, number: int, subgraph: LiteSubgraph, scope: str, products: Sequence[_Product]) -> CellName:
        is_pair = len({product.operator.inputs[1] for product in products}) == 2
        taken: list[tuple[int, int | None, str]] = []
        for position, operator, _, is_later in products:
            prefix = "recurrent_" if is_pair and is_later else ""
            slots = zip(operator.inputs[1:], ("kernel", "bias"), strict=False)
            taken += [(position, index, prefix + part) for index, part in slots]
        sums = {index for product in products for index in product.operator.outputs}
        for position, operator in enumerate(subgraph.operators):
            if operator.kind in ("ADD", "SPLIT") and sums.intersection(operator.inputs):
                sums.update(operator.outputs)
                taken += [(position, index, "bias") for index in operator.inputs]
        taken = [own for own in taken if (number, own[1]) in self.weights]
        parts, fresh = dict[str, str](), FreshNames()
        for _, index, part in taken:
            if (key := self.weights[number, index]) not in parts:
                parts[key] = fresh.new(part)
        tensors = [subgraph.tensors[index or 0] for _, index, _ in taken]
        scope = scope or self._scope_beside([*tensors, *self.given.get(number, ())]) or _kind_of(subgraph, products)
        return CellName(scope, parts, [*((number, position) for position, _, _ in taken), *self.loops.get(number, ())])

    def _scope_beside(self, tensors: Sequence[LiteTensor]) -> str:
        names = (name for tensor in tensors for name in tensor.op_names)
        return next((found.string[: found.start()] for found in map(_OF_THE_LAYER.search, names) if found), "")


def _kind_of(subgraph: LiteSubgraph, products: Sequence[_Product]) -> str:
    shapes = (subgraph.tensors[product.operator.inputs[1] or 0].shape for product in products if product.is_later)
    rows, columns, *_ = (*next(shapes, ()), 1, 1)
    return _KINDS.get(rows // (columns or 1), "rnn")

"""Where the new entries of a grown axis are sure to be zero. A sum over such an axis gives what it did."""

from __future__ import annotations

from collections.abc import Mapping, Set

from tfckpt._edit.resize.axes.outputs import crossings
from tfckpt._edit.resize.axes.solver import Solution
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, description_of, has
from tfckpt._graph.ops.symbols import Dim

_EVERY_INPUT = None
#: These ops give zero where the inputs at these positions are all zero.
_KEEPING = {
    "Add AddV2 AddN Sub BiasAdd BiasAddV1 Maximum Minimum SquaredDifference": _EVERY_INPUT,
    "Merge RefMerge Pack Concat ConcatV2": _EVERY_INPUT,
    "Select SelectV2": (1, 2),
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": (0, 2, 3),
    "Split": (1,),
    "Abs Cast Elu Erf LeakyRelu Neg Relu Relu6 Selu Sign Sin Softsign Sqrt Square Tanh RealDiv Div DivNoNan": (0,),
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars Reshape ExpandDims Squeeze Transpose Tile Pad Slice": (0,),
    "StridedSlice SplitV Unpack Gather GatherV2 ResourceGather Sum Mean Max Min MaxPool AvgPool MaxPool3D": (0,),
    "AvgPool3D ResizeBilinear ResizeNearestNeighbor SpaceToBatchND BatchToSpaceND": (0,),
}
_KEEP_ZERO = {op: positions for ops, positions in _KEEPING.items() for op in ops.split()}
_JOINS = ("Concat", "ConcatV2")


class Zeros:
    """`along(value)` are the grown axes whose new entries are all zero. Each is given as its symbol's root."""

    def __init__(self, solution: Solution, variables: Mapping[Node, Set[Dim]]) -> None:
        self.solution, self.trace, self._variables = solution, solution.trace, variables
        self._across, self._numbers = crossings(self.trace.order), Evaluator()
        self._grown = {value: grown for value in self.trace.values if (grown := self._grown_axes(value))}
        # Assume the best, and take back what does not follow, until a round of every loop changes nothing.
        self._zero = dict(self._grown)
        changed = True
        while changed:
            changed = False
            for value, before in self._zero.items():
                self._zero[value] = before & self._follows(value)
                changed |= self._zero[value] != before

    def _grown_axes(self, value: Value) -> frozenset[Dim]:
        dims = self.trace.symbolic(value).contents or ()
        return frozenset(dim.root for dim in dims if self.solution.layout(dim).grows)

    def along(self, value: Value) -> frozenset[Dim]:
        return self._zero.get(value, frozenset())

    def _all_zero(self, value: Value) -> bool:
        return self.along(value) == self._grown.get(value, frozenset())

    def _is_zero(self, value: Value) -> bool:
        return value.kind == "float" and self._numbers.filling(value) == 0

    def _follows(self, value: Value) -> Set[Dim]:
        node, grown = value.node, self._grown[value]
        if has(node, Trait.VARIABLE):
            return self._variables.get(node, frozenset())
        if node.op in ("Const", "Fill", "ZerosLike"):
            return grown if self._is_zero(value) else frozenset()
        if value in self._across:
            return grown.intersection(*map(self.along, self._across[value]))
        if has(node, Trait.PASSES):
            return self.along(node.inputs[value.number]) if value.number < len(node.inputs) else frozenset()
        description = description_of(node.op)
        if node.op in ("Mul", "Einsum") or (description and 1 in description.weights and node.op not in _KEEP_ZERO):
            factors = node.inputs if node.op == "Mul" else filter(self._all_zero, node.inputs)
            return frozenset[Dim]().union(*map(self.along, factors))
        positions = (0,) if has(node, Trait.READS | Trait.ROUTES) else _KEEP_ZERO.get(node.op, ())
        data = [item for slot, item in enumerate(node.inputs) if positions is None or slot in positions]
        data = [item for item in data if not self._is_zero(item) and (node.op not in _JOINS or item in self._grown)]
        if positions == ():
            return frozenset()
        only_moves = len(data) == 1 and positions is not None and len(positions) == 1
        if (only_moves or node.op in _JOINS) and all(item in self._grown and self._all_zero(item) for item in data):
            return grown  # the axes may have been cut up or joined
        return grown.intersection(*map(self.along, data))

"""What still runs after a resize, but no longer computes what it did.

A sum over a grown axis gives what it did if the new entries are sure to be zero.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Set
from functools import cached_property

from tfckpt._edit.resize.axes.folded import RESIZES, extents
from tfckpt._edit.resize.axes.layout import NEW, AxisLayout
from tfckpt._edit.resize.axes.outputs import crossings, influential
from tfckpt._edit.resize.axes.relations import Composite, Factored, Partitions, Proportion, Shards
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.trace import AxisRange, Caution, in_gradient
from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.network import Network
from tfckpt._graph.ops import Trait, description_of, has, source_of
from tfckpt._graph.ops.rule import Mixing
from tfckpt._graph.ops.symbols import Dim, Pin, known
from tfckpt._lazy import np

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
#: The input that must not be zero.
_POLES = {"Log": 0, "Rsqrt": 0, "Reciprocal": 0, "Inv": 0, "RealDiv": 1, "Div": 1}
_REGROUPS = "now groups the entries differently; --take can put each in its group"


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


class Cautions:
    def __init__(self, network: Network, solution: Solution, zeroed: Mapping[Node, Set[Dim]]) -> None:
        """`zeroed` has, for each variable, the axes along which its new entries are zero."""
        self.network, self.solution, self.trace, self._zeroed = network, solution, solution.trace, zeroed

    @cached_property
    def _zeros(self) -> Zeros:
        return Zeros(self.solution, self._zeroed)

    @cached_property
    def _influential(self) -> set[Node]:
        return influential(self.network, self.trace)

    def about_weights(self) -> list[Caution]:
        """For a resize of variables. Raises BlockedError where the outputs would no longer be finite."""
        self._require_finite()
        found = [*self._groups(), *self._windows(), *self._lookups(), *self._borders()]
        found += [caution for caution in (*self._mixes(), *self._contractions()) if caution.node in self._influential]
        return [caution for caution in found if not in_gradient(caution.node)]

    def about_inputs(self, colours: Collection[Dim]) -> list[Caution]:
        """For a resize of inputs, after which the outputs are expected to differ. A change of `colours` is exact."""
        found = [*self._first_alone(), *self._former_ends(), *self._fixed_pictures(), *self._borders()]
        found += [caution for caution in self._cut_weights() if not self.solution.follows_only(caution.dim, colours)]
        return [caution for caution in found if not in_gradient(caution.node)]

    def _first_alone(self) -> Iterator[Caution]:
        resized = self.solution.resized
        for node, dim, start, length, _ in self.trace.windows:
            if dim.size == 1 and dim.root.varies and resized(dim) and start.size == 0 and not resized(length):
                yield Caution(node, dim, "takes only the first entry of an axis that now has more")

    def _former_ends(self) -> Iterator[Caution]:
        for node, dim, start, length, _ in self.trace.windows:
            at_end = (start.size or 0) > 0 and (start.size or 0) + (length.size or 0) == dim.size
            if at_end and self._stays(start, beside=dim) and self._stays(length, beside=dim):
                yield Caution(node, dim, "takes fixed positions, which are no longer the last of the axis")

    def _fixed_pictures(self) -> Iterator[Caution]:
        for node in self.trace.order:
            before, after = extents(self.trace, node) if node.op in RESIZES else ((), ())
            changed = [old for old, new in zip(before, after, strict=False) if self._stays(new, beside=old)]
            if changed:
                yield Caution(node, changed[0], "scales to a fixed size, which stays as it was")

    def _stays(self, dim: Dim, beside: Dim) -> bool:
        return dim.size is not None and self.solution.resized(beside) and not self.solution.resized(dim)

    def _cut_weights(self) -> Iterator[Caution]:
        for node, (dim, *_) in self.trace.contractions:
            smaller = self.solution.size(dim) < (dim.size or 0)
            if smaller and any(source_of(value).node.op == "Const" for value in node.inputs):
                yield Caution(node, dim, "has weights for each position of the input, and loses some of them")

    def _groups(self) -> Iterator[Caution]:
        solution = self.solution
        for relation in self.trace.relations:
            if isinstance(relation, Proportion) and not relation.keeps_entries(solution.layout):
                yield Caution(relation.node, relation.before[0], _REGROUPS)
            if not isinstance(relation, Composite) or isinstance(relation, Partitions) or known(relation.dims) is None:
                continue
            total = solution.layout(relation.total)
            if isinstance(relation, Shards) and solution.keeps_ids(relation):
                continue
            if not total.same_as(solution.derived(relation) or AxisLayout(total.old, total.old)):
                yield Caution(relation.node, relation.total, _REGROUPS)
            elif isinstance(relation, Factored) and total.index is not None and solution.asked_plainly(relation.total):
                sizes = [dim.size for dim in relation.parts], [solution.size(dim) for dim in relation.parts]
                before, after = (" x ".join(map(str, side)) for side in sizes)
                why = f"cuts the axis into {before}, which becomes {after}; each entry stays in its group"
                yield Caution(relation.node, relation.total, why)

    def _windows(self) -> Iterator[Caution]:
        for window in self.trace.windows:
            if self.solution.layout(window.dim).changed and self._moved(window):
                yield Caution(window.node, window.dim, "takes fixed positions, which now hold other entries")

    def _moved(self, window: AxisRange) -> bool:
        whole = self.solution.layout(window.dim)
        if known((window.start, window.length)) is None:
            return whole.index is not None or whole.loses
        piece = self.solution.layout(window.length).sources()
        old_start = (window.start.size or 0) % max(whole.old, 1)
        new_start = self.solution.size(window.start) % max(whole.new, 1)
        seen = whole.sources(new_start, min(whole.new, new_start + len(piece)))
        return not np.array_equal(seen, np.where(piece == NEW, NEW, piece + old_start))

    def _lookups(self) -> Iterator[Caution]:
        for node, dim, ids in self.trace.lookups:
            layout = self.solution.layout(dim)
            if layout.index is not None:
                yield Caution(node, dim, "takes ids as positions along the axis, and entries have moved to other ids")
            elif layout.new < layout.old and ids.node.op != "Const":
                yield Caution(node, dim, "looks rows up by id, so the ids that it is fed must fit the new size")

    def _borders(self) -> Iterator[Caution]:
        for node, dims in self.trace.borders:
            if dim := next(filter(self.solution.resized, dims), None):
                yield Caution(node, dim, "takes or makes data outside the graph, which must have the new size too")

    def _is_zero(self, node: Node, dim: Dim) -> bool:
        return any(dim.root in self._zeros.along(value) for value in node.inputs)

    def _mixes(self) -> Iterator[Caution]:
        for node, dim, how in self.trace.mixes:
            layout = self.solution.layout(dim)
            if not layout.changed or in_gradient(node):
                continue
            if how is Mixing.SUMMED:
                harmed = layout.loses or (layout.grows and not self._is_zero(node, dim))
            elif how in (Mixing.POOLED, Mixing.COUNTED):
                harmed = layout.loses or layout.grows
            else:
                harmed = how is Mixing.ORDERED or layout.index is not None
            if harmed:
                yield Caution(node, dim, f"{how.value}, so its result changes")

    def _contractions(self) -> Iterator[Caution]:
        for node, (dim, *_) in self.trace.contractions:
            if in_gradient(node) or not (layout := self.solution.layout(dim)).changed:
                continue
            if layout.loses:
                yield Caution(node, dim, "no longer gets the entries that were left out, so its result changes")
            elif layout.grows and not self._is_zero(node, dim):
                yield Caution(node, dim, "adds in the new entries, which are not zero, so its result changes")

    def _require_finite(self) -> None:
        """Infinity times the next layer's zero weights is not zero."""
        for node in self.trace.order:
            for value in node.inputs[_POLES[node.op] :][:1] if node.op in _POLES else ():
                grows = any(self.solution.layout(dim).grows for dim in self.trace.symbolic(value).shape or ())
                if grows and self._zeros.along(value) and not in_gradient(node) and node in self._influential:
                    raise BlockedError(Pin(node, "is not finite for new entries that are zero; pass --fill mean"))

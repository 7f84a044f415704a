"""Numbers in a graph that Python may have worked out from an input's size, and that nothing ties to it.

Many are that size by chance, such as a width. So a number counts only where it does what a size would do.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

from tfckpt._edit.resize.axes.folded import RESIZES
from tfckpt._edit.resize.axes.idioms import MOVES
from tfckpt._edit.resize.axes.relations import Product, Requirement
from tfckpt._edit.resize.axes.solver import Solution
from tfckpt._edit.resize.axes.trace import Trace, in_gradient
from tfckpt._graph.attributes import is_small
from tfckpt._graph.evaluator import Evaluator, is_uniform
from tfckpt._graph.graph import ARGUMENT, Node, Use, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.kernels import MOST_ELEMENTS
from tfckpt._graph.ops.rule import Mixing
from tfckpt._graph.ops.symbols import Dim, Dims
from tfckpt._graph.patterns import ADDS, DIVISIONS
from tfckpt._graph.walks import reach
from tfckpt._lazy import np

#: Up to this, an integer is more likely an axis or an id than a size.
_SMALL = 4
_ONWARD = (*MOVES, "StridedSlice", "Sum", "Mean")
_LINEAR = (*ADDS, *DIVISIONS, *MOVES, "Sub", "Mul", "Neg", "Cast")


class LooseNumbers:
    """Gives the nodes that have one. `trial` changes this axis alone."""

    def __init__(self, trial: Solution, axis: Dim, is_batch: bool) -> None:
        self.trace, self._follows, self.size, self.is_batch = trial.trace, trial.resized, axis.size or 0, is_batch
        self._is_telling = self.size > _SMALL and (not is_batch or self.trace.is_looped_over(axis))
        self._ingredients = trial.ingredients
        self._nodes = [node for node in self.trace.order if node.outputs and not in_gradient(node)]
        #: The axes whose makers have been given already.
        self._made: set[Dim] = set()
        self._sums = {node for node, dim, how in self.trace.mixes if how is Mixing.SUMMED and self._follows(dim)}

    def __iter__(self) -> Iterator[Node]:
        counting = self._counting()
        for node in self._nodes:
            is_arithmetic = (has(node, Trait.ELEMENTWISE) and len(node.inputs) > 1) or "MatMul" in node.op
            is_bound = node.op == "Less" and self.trace.symbolic(node.outputs[0]).shape == ()  # see loop_bounds.py
            is_arithmetic = is_arithmetic and node.op != "Pow" and not is_bound
            is_suspect = is_arithmetic and (node in counting or (self._is_telling and node.inputs[-1].kind == "int"))
            if is_suspect and self._computes_with_size(node):
                constants = (value.node for value in node.inputs if value.node.op == "Const" and not value.shape)
                yield next((constant for constant in constants if not in_gradient(constant)), node)
            elif self._makes_axis(node) or self._lists_size(node):
                yield node

    def _shape(self, value: Value) -> Dims:
        return self.trace.symbolic(value).shape or ()

    def _cells(self, value: Value) -> Dims:
        return self.trace.symbolic(value).cells or ()

    def _changes(self, value: Value) -> bool:
        return any(map(self._follows, (*self._shape(value), *self._cells(value))))

    # Arithmetic

    def _counting(self) -> set[Node]:
        """The arithmetic around a sum over the axis, and after the positions along it."""
        sums = [*self._sums, *(node for node, dims in self.trace.contractions if self._follows(dims[0]))]
        ranges = [node for node, dim, how in self.trace.mixes if how is Mixing.RUNNING and self._follows(dim)]
        if self.size > 1:
            ranges += [
                node
                for node in self._nodes
                if node.op == "Const" and any(map(self._follows, self._shape(node.outputs[0])))
            ]

        def earlier(node: Node) -> list[Node]:
            return [v.node for v in node.inputs if v.node.op in _LINEAR or has(v.node, Trait.PASSES)]

        def later(node: Node) -> list[Node]:
            moves = [user for user in node.users if user.op in _ONWARD and user.inputs[0].node is node]
            steps = (user for user in node.users if has(user, Trait.ELEMENTWISE | Trait.PASSES))
            return moves + [step for step in steps if step.op not in ADDS or not all(map(self._is_data, step.inputs))]

        sums, ranges = ([node for node in nodes if not in_gradient(node)] for nodes in (sums, ranges))
        return reach(sums, earlier) | reach([*sums, *ranges], later)

    def _is_data(self, value: Value) -> bool:
        return value.kind == "float" and bool(self._shape(value))

    @cached_property
    def _staying(self) -> Evaluator:
        return Evaluator({value: None for value in self.trace.values if self._changes(value)})

    def _number(self, value: Value) -> float | None:
        return None if any(map(self._follows, self._cells(value))) else self._staying.filling(value)

    def _is_of_weight(self, value: Value) -> bool:
        cells = self._cells(value)
        return bool(cells) and all(cell.root in self._explained for cell in cells)

    def _computes_with_size(self, node: Node) -> bool:
        operands = (value for value in node.inputs if not self._is_of_weight(value))
        numbers = [abs(number) for value in operands if (number := self._number(value))]
        if not numbers or self._cancels(node) or self._staying.array(node.outputs[0]) is not None:
            return False
        is_float = node.inputs[-1].kind == "float"
        if self.size == 1:  # nobody writes `x / 1`
            scalars = (self._number(value) for value in node.inputs[node.op != "Mul" :] if not self._shape(value))
            return is_float and node.op in (*DIVISIONS, "Mul") and 1 in scalars
        counts = [self.size, *(count for count in (self.size - 1, self.size + 1) if count > 2), *self._totals]
        sizes: list[float] = [*counts]
        if is_float:
            sizes += [*(1 / count for count in counts if count), self.size**0.5, self.size**-0.5]
        return any(math.isclose(number, size, rel_tol=1e-5) for number in numbers for size in sizes)

    @cached_property
    def _totals(self) -> list[int]:
        """How many entries each sum adds up."""
        totals = dict.fromkeys(self._sums, 1)
        for node, dim, _ in self.trace.mixes:
            if node in totals:
                totals[node] *= dim.size or 1
        return list(set(totals.values()))

    def _cancels(self, node: Node) -> bool:
        """GPT-2's mask has `range(keys) - keys + queries`."""
        first = node if node.op == "Sub" else node.inputs[0].node
        if first.op != "Sub" or len(first.users) != 1 or (second := first.users[0]).op not in ADDS:
            return False
        number = self._number(first.inputs[1])
        return node in (first, second) and number is not None and number == self._number(second.inputs[1])

    # Sizes

    @cached_property
    def _explained(self) -> set[Dim]:
        """The roots of the sizes that follow from the weights, or from the inputs' other axes."""
        given = (self.trace.symbolic(value).contents or () for value in self.trace.values if _is_given(value))
        found = {dim.root for dims in given for dim in dims if not self._follows(dim)}
        relations = [relation for relation in self.trace.relations if not isinstance(relation, Requirement)]
        count = None
        while count != len(found):
            count = len(found)
            for relation in relations:
                roots = {dim.root for dim in relation.dims if not self._follows(dim)}
                is_joined = type(relation) is Product and len(roots - found) > 1 and relation.dims[0].root not in found
                if not is_joined and not roots.isdisjoint(found):
                    found |= roots
        return found

    def _is_loose(self, dim: Dim) -> bool:
        return not (self._follows(dim) or dim.root.pins or dim.root in self._explained)

    def _makes_axis(self, node: Node) -> bool:
        """As a tile does that repeats a state for each step of a decoder."""
        value, size = node.outputs[0], self.size
        near = (size - 1, size, size + 1, 2 * size, size // 2) if self._is_telling else (size,)
        dims = self._shape(value)[: 1 if self.is_batch else None] if value.kind == "float" and size > 1 else ()
        if not dims or node.bodies:
            return False
        plain = (dim for dim in dims if dim.size in near and len(self._ingredients(dim)) == 1)
        loose = {dim.root for dim in plain if self._is_loose(dim)} - self._made
        self._made |= loose
        return bool(loose)

    def _lists_size(self, node: Node) -> bool:
        """As a constant does that gives each example's length."""
        value = node.outputs[0]
        if not (self.size > _SMALL and node.op == "Const" and value.kind == "int" and any(map(_is_plain, value.uses))):
            return False
        if not (cells := self._cells(value)):
            return not self.is_batch and self._number(value) == self.size
        used = (cell for cell in used_cells(self.trace, value) if cell is cells[0] or not self.is_batch)
        return any(cell.size == self.size and self._is_loose(cell) for cell in used)


def used_cells(trace: Trace, value: Value) -> Dims:
    """Of a shape, the graph often takes only one size."""
    takers = [use.node.outputs[0] if use.node.op == "StridedSlice" and not use.slot else value for use in value.uses]
    return tuple(cell for taker in takers for cell in trace.symbolic(taker).cells or trace.symbolic(value).cells or ())


def _is_given(value: Value) -> bool:
    node = value.node
    if node.op != "Const":
        return has(node, Trait.VARIABLE | Trait.PLACEHOLDER) or (node.op == ARGUMENT and not node.graph.name)
    if node.stored or value.kind != "float":
        return bool(node.stored)
    return not is_small(node.attrs.get("value"), MOST_ELEMENTS) or not is_uniform(np.asarray(value.constant()))


def _is_plain(use: Use) -> bool:
    """Arithmetic is judged by what it meets, and a slice by what it takes. An assert only prints its numbers."""
    if use.node.op in ("Slice", "StridedSlice"):
        return use.slot == 0
    return not has(use.node, Trait.ELEMENTWISE | Trait.CHECKS) and use.node.op not in ("_Assert", *RESIZES)

"""Proving that a mask is causal, for every length, from the ops that make it.

Libraries write it with a band of ones, with two ranges or with two running sums. So each value on the way is followed
as a formula of its elements' positions: a `Line` for numbers that count, and a `Step` for one of two numbers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._graph.evaluator import Evaluator, is_real, is_uniform
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.inference import symbols_behind
from tfckpt._graph.ops.symbols import Dim, Symbolic
from tfckpt._graph.patterns import ADDS, RESHAPES, SELECTS
from tfckpt._lazy import Array, np

#: A sum of terms, each with its factor. A term is an element's position along an axis, which counts from the end, or
#: a size that is not known, or _ONE.
Line: TypeAlias = Mapping[Hashable, float]
_ONE = "one"
_QUERY, _KEY = -2, -1
#: No mask is made of a longer chain of ops.
_DEEPEST = 24

_ARITHMETIC: dict[str, Callable[..., float]] = {
    **dict.fromkeys(ADDS, operator.add),
    **dict.fromkeys(SELECTS, lambda test, first, second: first if test else second),
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Maximum": max,
    "Minimum": min,
    "Equal": operator.eq,
    "NotEqual": operator.ne,
    "Greater": operator.gt,
    "GreaterEqual": operator.ge,
    "Less": operator.lt,
    "LessEqual": operator.le,
    "LogicalAnd": lambda first, second: first and second,
    "LogicalOr": lambda first, second: first or second,
    "LogicalNot": operator.not_,
}
#: Between integers, each is `sign * (first - second) + shift >= 0`.
_COMPARISONS = {"GreaterEqual": (1, 0), "Greater": (1, -1), "LessEqual": (-1, 0), "Less": (-1, -1)}


class Step(NamedTuple):
    """`inside` where the line is not negative, and `outside` elsewhere."""

    line: Line
    inside: float
    outside: float


_Formula: TypeAlias = Line | Step


def _sum(*parts: tuple[Line, float]) -> Line:
    total: dict[Hashable, float] = {}
    for line, factor in parts:
        for term, own in line.items():
            total[term] = total.get(term, 0) + own * factor
    return {term: factor for term, factor in total.items() if factor}


def _plain(number: float) -> Line:
    return {_ONE: float(number)} if number else {}


def _number(formula: _Formula | None) -> float | None:
    is_plain = formula is not None and not isinstance(formula, Step) and set(formula) <= {_ONE}
    return formula.get(_ONE, 0.0) if is_plain and isinstance(formula, Mapping) else None


def _step(line: Line, inside: float, outside: float) -> Step:
    """Of the two ways to say it, the one whose line falls along its last axis."""
    axes = [term for term in line if isinstance(term, int)]
    if axes and line[max(axes)] > 0:
        return Step(_sum((line, -1), (_plain(1), -1)), outside, inside)
    return Step(line, inside, outside)


def _of_array(array: Array) -> _Formula | None:
    if not is_real(array) or not array.size:
        return None
    first = float(array.flat[0])
    if is_uniform(array):
        return _plain(first)
    if array.ndim > 1 and array.shape[-1] > 1 < array.shape[-2]:
        corner = float(array.flat[array.shape[-1] - 1])
        if (array == np.where(np.tri(*array.shape[-2:], dtype=np.bool_), first, corner)).all():
            return Step({_QUERY: 1, _KEY: -1}, first, corner)
    if array.dtype.kind != "i":
        return None
    slopes = {axis: int(array.take(1, axis).flat[0] - first) for axis in range(-array.ndim, 0) if array.shape[axis] > 1}
    places = np.indices(array.shape, sparse=True)
    fits = (array == first + sum(slope * places[axis] for axis, slope in slopes.items())).all()
    return _sum((_plain(first), 1), (dict(slopes.items()), 1)) if fits else None


def _combined(compute: Callable[..., float], operands: list[_Formula]) -> _Formula | None:
    """An elementwise op on plain numbers, and on steps at the same place."""
    steps = [each for each in operands if isinstance(each, Step)]
    sides = [(each.inside, each.outside) if isinstance(each, Step) else (_number(each),) * 2 for each in operands]
    if any(None in pair for pair in sides) or any(step.line != steps[0].line for step in steps):
        return None
    inside, outside = (float(compute(*side)) for side in zip(*sides, strict=True))
    return Step(steps[0].line, inside, outside) if steps else _plain(inside)


class Triangles:
    """For the masks that go into the softmaxes of one graph."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._numbers = graph, Evaluator()
        self._formulas: dict[Value, _Formula | None] = {}

    @cached_property
    def symbols(self) -> dict[Value, Symbolic]:
        return symbols_behind(node.outputs[0] for node in self.graph.nodes.values() if node.op == "Softmax")

    def sizes(self, value: Value) -> list[int | Dim]:
        """Two are sure to be equal if they are the same number or the same symbol."""
        return [dim if dim.size is None else dim.size for dim in self.symbols.get(value, Symbolic()).shape or ()]

    def filling(self, value: Value) -> float | None:
        """The one number that every element has."""
        return _number(self._formula(value, _DEEPEST))

    def sides(self, mask: Value, scores: Value) -> tuple[float, float] | None:
        """What the mask is up to each query's own key and what it is past it, if it is just those two numbers."""
        found = self._formula(mask, _DEEPEST)
        if not isinstance(found, Step) or found.line != {_QUERY: 1, _KEY: -1}:
            return None
        own, wanted = self.sizes(mask)[-2:], self.sizes(scores)[-2:]
        # A mask of one step would be broadcast. A longer one of a fixed size fits no other scores.
        fits = (a == b or (isinstance(a, int) and a > 1) for a, b in zip(own, wanted, strict=False))
        return (found.inside, found.outside) if len(own) == 2 and all(fits) else None

    def _formula(self, value: Value, depth: int) -> _Formula | None:
        if value not in self._formulas:
            found = self._of_op(value.node, depth - 1) if depth and not value.number else None
            if found is None and value.shape == () and value in self.symbols and (cells := self.symbols[value].cells):
                found = {cells[0]: 1} if cells[0].size is None else _plain(cells[0].size)
            self._formulas[value] = found
        return self._formulas[value]

    def _of_op(self, node: Node, depth: int) -> _Formula | None:
        output = node.outputs[0]
        if node.op == "Const":
            array = None if node.stored else output.constant()
            return None if array is None else _of_array(array)
        if node.op in ("OnesLike", "ZerosLike"):
            return _plain(node.op == "OnesLike")
        if node.op == "Fill":
            return self._formula(node.inputs[1], depth)
        first = self._formula(node.inputs[0], depth) if node.inputs else None
        if first is None:
            return None
        if node.op == "Range":
            counts = output.kind == "int" and self._numbers.scalar(node.inputs[2]) == 1
            return _sum((first, 1), ({-1: 1}, 1)) if counts and not isinstance(first, Step) else None
        if node.op in ("Cumsum", "MatrixBandPart"):
            return self._of_filled(node, number) if (number := _number(first)) is not None else None
        if node.op == "Cast":
            return _cast(first, output)
        if node.op in _ARITHMETIC:
            return self._of_arithmetic(node, depth)
        return self._moved(node, first)

    def _of_filled(self, node: Node, number: float) -> _Formula | None:
        settings, rank = [self._numbers.scalar(value) for value in node.inputs[1:]], len(node.outputs[0].shape or ())
        if node.op == "Cumsum":
            if settings[0] is None or not rank or node.attrs.get("reverse"):
                return None
            axis = int(settings[0]) % rank - rank
            return _sum(({axis: 1}, number), (_plain(number), not node.attrs.get("exclusive")))
        below, above = settings
        if below is None or above is None or (below < 0) == (above < 0):
            return None
        sign = 1 if below < 0 else -1
        return _step(_sum(({_QUERY: 1, _KEY: -1}, sign), (_plain(max(below, above)), 1)), number, 0)

    def _of_arithmetic(self, node: Node, depth: int) -> _Formula | None:
        operands = [found for value in node.inputs if (found := self._formula(value, depth)) is not None]
        if len(operands) != len(node.inputs) or not all(self._keeps_axes(value, node) for value in node.inputs):
            return None
        if (found := _combined(_ARITHMETIC[node.op], operands)) is not None:
            return found
        lines = [each for each in operands if not isinstance(each, Step)]
        if len(lines) != 2 or len(operands) != 2:
            return None
        if node.op in (*ADDS, "Sub"):
            return _sum((lines[0], 1), (lines[1], -1 if node.op == "Sub" else 1))
        if node.op not in _COMPARISONS or any(factor % 1 for line in lines for factor in line.values()):
            return None
        sign, shift = _COMPARISONS[node.op]
        return _step(_sum((lines[0], sign), (lines[1], -sign), (_plain(shift), 1)), 1, 0)

    def _axes_of(self, value: Value) -> list[int]:
        """Those along which its formula changes."""
        found = self._formulas[value]
        return [term for term in (found.line if isinstance(found, Step) else found or ()) if isinstance(term, int)]

    def _keeps_axes(self, value: Value, user: Node) -> bool:
        """Whether the op repeats the value only along axes that make no difference to it."""
        axes = self._axes_of(value)
        before, after = (self.sizes(each) if axes else [] for each in (value, user.outputs[0]))
        return all(-axis <= min(len(before), len(after)) and before[axis] == after[axis] for axis in axes)

    def _moved(self, node: Node, formula: _Formula) -> _Formula | None:
        """After an op that repeats a value, takes its first rows and columns, or gives it other axes of size 1."""
        x = node.inputs[0]
        if node.op not in (*RESHAPES, "StridedSlice", "Tile", "BroadcastTo"):
            return None
        if not self._axes_of(x):
            return formula
        if node.op in ("Tile", "BroadcastTo"):
            return formula if self._keeps_axes(x, node) else None
        if node.op == "StridedSlice":
            begin, strides = (self._numbers.integers(node.inputs[slot]) for slot in (1, 3))
            if begin is None or any(begin) or set(strides or ()) != {1} or node.attrs["shrink_axis_mask"]:
                return None
            if not node.attrs["new_axis_mask"]:
                return formula
        before, after = (self._long_axes(value) for value in (x, node.outputs[0]))
        if list(before.values()) != list(after.values()):
            return None
        places: dict[Hashable, Hashable] = dict(zip(before, after, strict=True))
        line = formula.line if isinstance(formula, Step) else formula
        if not places.keys() >= set(self._axes_of(x)):
            return None
        line = {places.get(term, term): factor for term, factor in line.items()}
        return formula._replace(line=line) if isinstance(formula, Step) else line

    def _long_axes(self, value: Value) -> dict[int, int | Dim]:
        sizes = self.sizes(value)
        return {axis: size for axis, size in enumerate(sizes, -len(sizes)) if size != 1}


def _cast(formula: _Formula, result: Value) -> _Formula | None:
    if isinstance(formula, Step) or _number(formula) is not None:
        is_float = result.kind == "float"
        return _combined(bool if result.kind == "bool" else float if is_float else np.trunc, [formula])
    is_whole = not any(factor % 1 for factor in formula.values())
    return formula if is_whole and result.type_name in ("int32", "int64", "float32", "float64") else None

"""Finding a formula in a graph.

    x, shift = Name(), Name()
    for found in Matcher().matches(op("Relu6", x + shift) / 6, value):
        print(found[x], found[shift])

A sum or a product matches with its operands in any order and grouping, so `a * b / c` finds `(a / c) * b`. An op
matches in any of its spellings (see `_spellings`). A name that is used twice stands for one value.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from tfckpt._graph.graph import Node, Value, is_channels_first
from tfckpt._graph.ops import source_of
from tfckpt._graph.walks import sources_first

ADDS = ("Add", "AddV2")
BIAS_ADDS = ("BiasAdd", "BiasAddV1")
#: They differ only for integers and for a divisor of zero.
DIVISIONS = ("RealDiv", "Div", "DivNoNan")
SELECTS = ("Select", "SelectV2")
RESHAPES = ("Reshape", "ExpandDims", "Squeeze")
#: Their results do not depend on their input's values.
SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "VariableShape"})

_SAME_AS = {
    **dict.fromkeys((*ADDS, *BIAS_ADDS), "Add"),
    **dict.fromkeys(DIVISIONS, "Div"),
    **dict.fromkeys(SELECTS, "Select"),
    "Inv": "Reciprocal",
}
_MIRRORED = {"Greater": "Less", "GreaterEqual": "LessEqual"}
_COMMUTING = ("Maximum", "Minimum", "Equal", "NotEqual", "LogicalAnd", "LogicalOr")
#: For sums and for products: the op that takes its second operand inverted, and the op that inverts.
_INVERSES = {"Add": ("Sub", "Neg"), "Mul": ("Div", "Reciprocal")}

#: The value of each name. An optional one that the graph leaves out is not in it.
Match: TypeAlias = Mapping["Name", Value]
#: A name takes only a value for which its test gives something true.
Tests: TypeAlias = Mapping["Name", Callable[[Value], object]]
_Partial: TypeAlias = Mapping["Name", "Value | None"]
_Operand: TypeAlias = "Pattern | float"


class Pattern:
    """A formula. Python's arithmetic builds larger ones, and a plain number stands for a constant."""

    def __add__(self, other: _Operand) -> Pattern:
        return _Chain.of("Add", self, other, inverts=False)

    def __sub__(self, other: _Operand) -> Pattern:
        return _Chain.of("Add", self, other, inverts=True)

    def __rsub__(self, other: float) -> Pattern:
        return _Chain.of("Add", other, self, inverts=True)

    def __mul__(self, other: _Operand) -> Pattern:
        return _Chain.of("Mul", self, other, inverts=False)

    def __truediv__(self, other: _Operand) -> Pattern:
        return _Chain.of("Mul", self, other, inverts=True)

    def __or__(self, other: Pattern) -> Pattern:
        """Either formula. The first is tried first."""
        return _Either(self, other)


class Name(Pattern):
    """Any value, or one that is `made_by` a formula. A sum or a product may lack an `optional` operand."""

    def __init__(self, made_by: Pattern | None = None, *, optional: bool = False) -> None:
        self.made_by, self.optional = made_by, optional


class _Either(Pattern):
    def __init__(self, *options: Pattern) -> None:
        self.options = options


class _Applied(Pattern):
    def __init__(self, ops: Sequence[str], operands: Sequence[_Operand]) -> None:
        self.ops, self.operands = ops, operands


class _Chain(Pattern):
    """A sum or a product. Each operand comes with whether it is subtracted, or divided by."""

    def __init__(self, op: str, operands: Sequence[tuple[_Operand, bool]]) -> None:
        self.op, self.operands = op, operands

    @staticmethod
    def of(op: str, left: _Operand, right: _Operand, inverts: bool) -> _Chain:
        operands: list[tuple[_Operand, bool]] = []
        for side, inverted in ((left, False), (right, inverts)):
            parts = side.operands if isinstance(side, _Chain) and side.op == op else [(side, False)]
            operands += [(part, own != inverted) for part, own in parts]
        return _Chain(op, operands)


def op(ops: str, *operands: _Operand) -> Pattern:
    """One of these ops, with spaces between them. It may have more inputs than are given."""
    return _Applied(ops.split(), operands)


class _Spelling(NamedTuple):
    """One way to read a value. An operand that is a spelling itself has no node in the graph."""

    op: str
    operands: Sequence[Value | _Spelling]


_Term: TypeAlias = Value | _Spelling


def scalar_of(value: Value) -> float | None:
    """The number of a constant that has no axes."""
    array = value.constant() if value.shape == () and value.kind in ("float", "int") else None
    return None if array is None else float(array)


class Matcher:
    """`through` looks back past the ops that do not matter, and `number` reads a constant."""

    def __init__(
        self, through: Callable[[Value], Value] = source_of, number: Callable[[Value], float | None] = scalar_of
    ) -> None:
        self.through, self.number = through, number

    def matches(self, pattern: Pattern, value: Value, tests: Tests | None = None) -> Iterator[Match]:
        """Each way in which the value is the formula."""
        for found in _Attempt(self, tests or {}).match(pattern, value, {}):
            yield {name: own for name, own in found.items() if own is not None}

    def match(self, pattern: Pattern, value: Value, tests: Tests | None = None) -> Match | None:
        return next(self.matches(pattern, value, tests), None)

    def nodes(self, value: Value, operands: Iterable[Value]) -> list[Node]:
        """The ops of a formula that was found: those that make the value out of these operands and of numbers."""
        ends = set(map(self.through, operands))

        def steps(values: Iterable[Value]) -> list[Node]:
            return [each.node for each in map(self.through, values) if each not in ends and self.number(each) is None]

        return list(sources_first(steps([value]), lambda node: steps(node.inputs)))


class _Attempt:
    def __init__(self, matcher: Matcher, tests: Tests) -> None:
        self.through, self.number, self.tests = matcher.through, matcher.number, tests

    def _spellings(self, term: _Term) -> Iterator[_Spelling]:
        """The op as it stands, and then as the plainer ops that it is equal to."""
        if isinstance(term, _Spelling):
            yield term
            return
        value = self.through(term)
        name, inputs = _SAME_AS.get(value.node.op, value.node.op), value.node.inputs
        if value.node.op == "BiasAdd" and is_channels_first(value.node):
            name = "BiasAdd"  # it does not broadcast as Add does
        yield _Spelling(name, inputs)
        if name == "Rsqrt":
            yield _Spelling("Reciprocal", [_Spelling("Sqrt", inputs)])
        if len(inputs) != 2:
            return
        first, second = inputs
        if name in _MIRRORED or name in _COMMUTING:
            yield _Spelling(_MIRRORED.get(name, name), [second, first])
        elif name == "SquaredDifference":
            yield _Spelling("Square", [_Spelling("Sub", inputs)])
        elif name == "Div" and self.number(first) == 1:
            yield _Spelling("Reciprocal", [second])
        elif name == "Pow" and (power := self.number(second)) in (2, 0.5, -0.5):
            plain = _Spelling("Square" if power == 2 else "Sqrt", [first])
            yield _Spelling("Reciprocal", [plain]) if power == -0.5 else plain
        elif name == "Mul" and self.through(first) is self.through(second):
            yield _Spelling("Square", [first])
        elif name == "Mul":
            for factor, other in ((self.through(first).node, second), (self.through(second).node, first)):
                if factor.op == "Neg":
                    yield _Spelling("Neg", [_Spelling("Mul", [*factor.inputs, other])])

    def _splits(
        self, term: _Term, chain: str, count: int, inverted: bool = False, may_invert: bool = True
    ) -> Iterator[list[tuple[_Term, bool]]]:
        """Each way to read the term as a sum or a product of so many operands."""
        if count == 1:
            yield [(term, inverted)]
        opposite, inverse = _INVERSES[chain]
        for name, operands in self._spellings(term):
            if name == inverse and len(operands) == 1 and may_invert:  # once, since a damaged graph may loop
                yield from self._splits(operands[0], chain, count, not inverted, may_invert=False)
            elif name in (chain, opposite) and len(operands) == 2:
                for left_count in range(1, count):
                    for left in self._splits(operands[0], chain, left_count, inverted):
                        rights = self._splits(operands[1], chain, count - left_count, inverted != (name == opposite))
                        yield from (left + right for right in rights)

    def match(self, pattern: _Operand, term: _Term, found: _Partial) -> Iterator[_Partial]:
        if isinstance(pattern, Name):
            yield from self._named(pattern, term, found)
        elif isinstance(pattern, float | int):
            number = self.number(term) if isinstance(term, Value) else None
            if number is not None and math.isclose(number, pattern, rel_tol=1e-6):
                yield found
        elif isinstance(pattern, _Either):
            for option in pattern.options:
                yield from self.match(option, term, found)
        elif isinstance(pattern, _Applied):
            for name, operands in self._spellings(term):
                if name in pattern.ops and len(operands) >= len(pattern.operands):
                    yield from self._in_order(pattern.operands, operands, found)
        elif isinstance(pattern, _Chain):
            for wanted, so_far in _choices(pattern.operands, found):
                for split in self._splits(term, pattern.op, len(wanted)):
                    yield from self._in_any_order(wanted, split, so_far)

    def _named(self, name: Name, term: _Term, found: _Partial) -> Iterator[_Partial]:
        if not isinstance(term, Value):
            return
        if name in found:
            if (known := found[name]) is not None and self.through(known) is self.through(term):
                yield found
        elif name not in self.tests or self.tests[name](term):
            found = {**found, name: term}
            yield from [found] if name.made_by is None else self.match(name.made_by, term, found)

    def _in_order(self, patterns: Sequence[_Operand], terms: Sequence[_Term], found: _Partial) -> Iterator[_Partial]:
        if not patterns:
            yield found
            return
        for so_far in self.match(patterns[0], terms[0], found):
            yield from self._in_order(patterns[1:], terms[1:], so_far)

    def _in_any_order(
        self, wanted: Sequence[tuple[_Operand, bool]], operands: list[tuple[_Term, bool]], found: _Partial
    ) -> Iterator[_Partial]:
        if not wanted:
            yield found
            return
        pattern, inverted = wanted[0]
        for place, (term, is_inverted) in enumerate(operands):
            for so_far in self.match(pattern, term, found) if is_inverted == inverted else ():
                yield from self._in_any_order(wanted[1:], operands[:place] + operands[place + 1 :], so_far)


def _choices(
    operands: Sequence[tuple[_Operand, bool]], found: _Partial
) -> Iterator[tuple[list[tuple[_Operand, bool]], _Partial]]:
    """The operands with each optional one, and then without it."""
    if not operands:
        yield [], found
        return
    first = operands[0][0]
    for rest, so_far in _choices(operands[1:], found):
        yield [operands[0], *rest], so_far
        if isinstance(first, Name) and first.optional and so_far.get(first) is None:
            yield rest, {**so_far, first: None}

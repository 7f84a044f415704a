"""What must hold between sizes that are not simply equal, and how each relation is mended."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Protocol

from tfckpt._edit.resize.axes.layout import AxisLayout, balanced, cut_up, flattened, joined, unflattened
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.symbols import Dim, Dims, known

_FIXED_FACTORS = "reshapes the axis to or from fixed factors"


class SizeLookup(Protocol):
    def size(self, dim: Dim) -> int:
        """The size as the edit has it so far. One that the graph leaves open counts as 1."""

    def open(self, dim: Dim, relation: Relation) -> bool:
        """Whether the relation may set the size, because nothing else has."""


@dataclass(eq=False)
class Relation(ABC):
    node: Node

    @property
    @abstractmethod
    def why(self) -> str:
        """Continues a sentence that starts with the node, for when the relation cannot be mended."""

    @property
    @abstractmethod
    def dims(self) -> Dims: ...

    @abstractmethod
    def holds(self, now: SizeLookup) -> bool: ...

    def mend(self, now: SizeLookup) -> dict[Dim, int]:
        """Sizes that would make it hold; none where there is no single answer."""
        return {}


@dataclass(eq=False)
class Requirement(Relation):
    test: Callable[..., bool]
    inputs: Dims
    reason: str = ""

    @property
    def why(self) -> str:
        return self.reason or "takes positions that the axis would no longer have"

    @property
    def dims(self) -> Dims:
        return self.inputs

    def holds(self, now: SizeLookup) -> bool:
        before = known(self.inputs)
        return before is None or self.test(*map(now.size, self.inputs)) or not self.test(*before)


@dataclass(eq=False)
class Formula(Relation):
    result: Dim
    function: Callable[..., int]
    inputs: Dims
    why = "computes its size from fixed numbers, which no longer give the size that is needed"

    @property
    def dims(self) -> Dims:
        return (self.result, *self.inputs)

    def _value(self, now: SizeLookup) -> int | None:
        try:
            return self.function(*map(now.size, self.inputs))
        except (ArithmeticError, ValueError):
            return None

    def holds(self, now: SizeLookup) -> bool:
        return self._value(now) == now.size(self.result)

    def mend(self, now: SizeLookup) -> dict[Dim, int]:
        value = self._value(now)
        return {self.result: value} if value is not None and now.open(self.result, self) else {}


@dataclass(eq=False)
class Composite(Relation):
    """An axis made of others. `free` are the parts that may follow the total."""

    total: Dim
    parts: Dims
    free: Dims

    @property
    def dims(self) -> Dims:
        return (self.total, *self.parts)

    @abstractmethod
    def combine(self, sizes: Sequence[int]) -> int: ...

    @abstractmethod
    def solve(self, total: int, others: Sequence[int], count: int) -> Fraction: ...

    @abstractmethod
    def layout(self, parts: Sequence[AxisLayout]) -> AxisLayout: ...

    @abstractmethod
    def layouts_of_parts(self, total: AxisLayout, sizes: Sequence[int]) -> list[AxisLayout]:
        """The parts' layouts that come nearest to giving this one. `sizes` are the parts' new sizes."""

    def holds(self, now: SizeLookup) -> bool:
        if known(self.parts) is None:
            return True
        return now.size(self.total) == self.combine([now.size(part) for part in self.parts])

    def mend(self, now: SizeLookup) -> dict[Dim, int]:
        if now.open(self.total, self):
            return {self.total: self.combine([now.size(part) for part in self.parts])}
        roots = {dim.root for dim in self.free if now.open(dim, self) and not (dim.root.pins or dim.root.computed)}
        if len(roots) != 1:
            return {}
        (root,) = roots
        others = [now.size(part) for part in self.parts if part.root is not root]
        size = self.solve(now.size(self.total), others, len(self.parts) - len(others))
        return {root: int(size)} if size.denominator == 1 and size > 0 else {}


class Sum(Composite):
    why = "joins or splits the axis, and the new size does not decide the pieces; resize the layers that make them"

    def combine(self, sizes: Sequence[int]) -> int:
        return sum(sizes)

    def solve(self, total: int, others: Sequence[int], count: int) -> Fraction:
        return Fraction(total - sum(others), count)

    def layout(self, parts: Sequence[AxisLayout]) -> AxisLayout:
        return joined(parts)

    def layouts_of_parts(self, total: AxisLayout, sizes: Sequence[int]) -> list[AxisLayout]:
        return cut_up(total, known(self.parts) or (), sizes)


class Shards(Sum):
    """Variables that are joined into one table of ids (see shards.py)."""


class Product(Composite):
    why = _FIXED_FACTORS

    def combine(self, sizes: Sequence[int]) -> int:
        return math.prod(sizes)

    def solve(self, total: int, others: Sequence[int], count: int) -> Fraction:
        return Fraction(total, math.prod(others)) if count == 1 and all(others) else Fraction(0)

    def layout(self, parts: Sequence[AxisLayout]) -> AxisLayout:
        return flattened(parts)

    def layouts_of_parts(self, total: AxisLayout, sizes: Sequence[int]) -> list[AxisLayout]:
        return unflattened(total, known(self.parts) or (), sizes)


class Factored(Product):
    """A product whose total comes first: a reshape cuts the axis up."""


@dataclass(eq=False)
class Partitions(Sum):
    """A variable's partitions, which stay balanced. With `dealt`, ids go to them in turn."""

    dealt: bool = False
    why = "is a partition, and the new size cannot be shared out among them"

    def holds(self, now: SizeLookup) -> bool:
        return [now.size(part) for part in self.parts] == balanced(now.size(self.total), len(self.parts))

    def mend(self, now: SizeLookup) -> dict[Dim, int]:
        if now.size(self.total) == self.total.size:
            return {self.total: sum(map(now.size, self.parts))} if now.open(self.total, self) else {}
        shares = dict(zip(self.parts, balanced(now.size(self.total), len(self.parts)), strict=True))
        changes = {part: size for part, size in shares.items() if now.size(part) != size}
        return changes if all(shares.values()) and all(now.open(part, self) for part in changes) else {}


@dataclass(eq=False)
class Proportion(Relation):
    """A reshape of several axes into several others: both sides must grow by the same factor."""

    before: Dims
    after: Dims
    why = _FIXED_FACTORS

    @property
    def dims(self) -> Dims:
        return (*self.before, *self.after)

    def holds(self, now: SizeLookup) -> bool:
        before, after = (
            math.prod(Fraction(now.size(d), d.size) for d in side if d.size) for side in (self.before, self.after)
        )
        return before == after

    def keeps_entries(self, layout_of: Callable[[Dim], AxisLayout]) -> bool:
        sides = [[layout_of(dim) for dim in side] for side in (self.before, self.after)]
        if not any(layout.changed for side in sides for layout in side):
            return True
        return known(self.dims) is not None and flattened(sides[0]).same_as(flattened(sides[1]))

"""What must hold between sizes that are not simply equal, and how each relation is mended."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING

from tfckpt._edit.resize.axes.layout import NEW, AxisLayout, balanced, flattened, joined
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.symbols import Dim, Dims, known
from tfckpt._lazy import np

if TYPE_CHECKING:
    from tfckpt._edit.resize.axes.solver import Solution


class Relation(ABC):
    #: Continues a sentence that starts with the node, for when the relation cannot be mended.
    why = "reshapes the axis to or from fixed factors"

    def __init__(self, node: Node, dims: Dims) -> None:
        self.node, self.dims = node, dims

    @abstractmethod
    def holds(self, now: Solution) -> bool: ...

    def mend(self, now: Solution) -> dict[Dim, int]:
        """Sizes that would make it hold; none where there is no single answer."""
        return {}


class Requirement(Relation):
    def __init__(self, node: Node, test: Callable[..., bool], dims: Dims, why: str = "") -> None:
        super().__init__(node, dims)
        self.test, self.why = test, why or "takes positions that the axis would no longer have"

    def holds(self, now: Solution) -> bool:
        before = known(self.dims)
        return before is None or self.test(*map(now.size, self.dims)) or not self.test(*before)


class Formula(Relation):
    why = "computes its size from fixed numbers, which no longer give the size that is needed"

    def __init__(self, node: Node, result: Dim, function: Callable[..., int], inputs: Dims) -> None:
        super().__init__(node, (result, *inputs))
        self.result, self.function, self.inputs = result, function, inputs

    def _value(self, now: Solution) -> int | None:
        try:
            return self.function(*map(now.size, self.inputs))
        except (ArithmeticError, ValueError):
            return None

    def holds(self, now: Solution) -> bool:
        return self._value(now) == now.size(self.result)

    def mend(self, now: Solution) -> dict[Dim, int]:
        value = self._value(now)
        return {self.result: value} if value is not None and now.open(self.result, self) else {}


class Composite(Relation):
    """An axis made of others. `free` are the parts that may follow the total."""

    def __init__(self, node: Node, total: Dim, parts: Dims, free: Dims) -> None:
        super().__init__(node, (total, *parts))
        self.total, self.parts, self.free = total, parts, free

    @abstractmethod
    def combine(self, sizes: Sequence[int]) -> int: ...

    @abstractmethod
    def solve(self, total: int, others: Sequence[int], count: int) -> Fraction: ...

    @abstractmethod
    def layout(self, parts: Sequence[AxisLayout]) -> AxisLayout: ...

    @abstractmethod
    def layouts_of_parts(self, total: AxisLayout, sizes: Sequence[int]) -> list[AxisLayout]:
        """The parts' layouts that come nearest to giving this one. `sizes` are the parts' new sizes."""

    def holds(self, now: Solution) -> bool:
        if known(self.parts) is None:
            return True
        return now.size(self.total) == self.combine([now.size(part) for part in self.parts])

    def mend(self, now: Solution) -> dict[Dim, int]:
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
        """An entry that comes from another part counts as new."""
        layouts, start = [], 0
        for old, sources in zip(known(self.parts) or (), np.split(total.sources(), np.cumsum(sizes)[:-1]), strict=True):
            is_own = (start <= sources) & (sources < start + old)
            layouts.append(AxisLayout.of(old, np.where(is_own, sources - start, NEW)))
            start += old
        return layouts


class Shards(Sum):
    """Variables that are joined into one table of ids (see shards.py)."""


class Product(Composite):
    def combine(self, sizes: Sequence[int]) -> int:
        return math.prod(sizes)

    def solve(self, total: int, others: Sequence[int], count: int) -> Fraction:
        return Fraction(total, math.prod(others)) if count == 1 and all(others) else Fraction(0)

    def layout(self, parts: Sequence[AxisLayout]) -> AxisLayout:
        return flattened(parts)

    def layouts_of_parts(self, total: AxisLayout, sizes: Sequence[int]) -> list[AxisLayout]:
        old, sources, layouts = known(self.parts) or (), total.sources().reshape(sizes), []
        for axis, places in enumerate(np.unravel_index(np.maximum(sources, 0), old)):
            others = tuple(other for other in range(len(sizes)) if other != axis)
            layouts.append(AxisLayout.of(old[axis], np.where(sources == NEW, NEW, places).max(others)))
        return layouts


class Factored(Product):
    """A product whose total comes first: a reshape cuts the axis up."""


class Partitions(Sum):
    """A variable's partitions, which stay balanced. With `dealt`, ids go to them in turn."""

    dealt = False
    why = "is a partition, and the new size cannot be shared out among them"

    def holds(self, now: Solution) -> bool:
        return [now.size(part) for part in self.parts] == balanced(now.size(self.total), len(self.parts))

    def mend(self, now: Solution) -> dict[Dim, int]:
        if now.size(self.total) == self.total.size:
            return {self.total: sum(map(now.size, self.parts))} if now.open(self.total, self) else {}
        shares = dict(zip(self.parts, balanced(now.size(self.total), len(self.parts)), strict=True))
        changes = {part: size for part, size in shares.items() if now.size(part) != size}
        return changes if all(shares.values()) and all(now.open(part, self) for part in changes) else {}


class Proportion(Relation):
    """A reshape of several axes into several others: both sides must grow by the same factor."""

    def __init__(self, node: Node, before: Dims, after: Dims) -> None:
        super().__init__(node, (*before, *after))
        self.before, self.after = before, after

    def holds(self, now: Solution) -> bool:
        before, after = (
            math.prod(Fraction(now.size(d), d.size) for d in side if d.size) for side in (self.before, self.after)
        )
        return before == after

    def keeps_entries(self, layout_of: Callable[[Dim], AxisLayout]) -> bool:
        sides = [[layout_of(dim) for dim in side] for side in (self.before, self.after)]
        if not any(layout.changed for side in sides for layout in side):
            return True
        return known(self.dims) is not None and flattened(sides[0]).same_as(flattened(sides[1]))

"""Where a constant held a size that is now left open, such as a fixed batch size: how to get it when the model runs."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._edit.resize.axes.folded import forward_node, is_folded_shape
from tfckpt._edit.resize.axes.layout import AxisLayout
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.trace import Trace, in_gradient
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, ancestors, descendants
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.symbols import Dim, Dims, Pin
from tfckpt._graph.passes.frames import Frame, Places
from tfckpt._graph.walks import grouped, reach

#: To find what depends on a size that is left open, it is tried this many times as large. A multiple of the old size
#: divides as evenly as that did, and a prime of its own tells each open axis from the others.
TRIAL_FACTORS = (61, 59, 53, 47, 43, 41)
_MOST_FACTORS = len(TRIAL_FACTORS)


class Measured(NamedTuple):
    """`times` the product of the sizes that these axes of another value have when the model runs.

    With no axes, the value is a list, and this is its length.
    """

    value: Value
    axes: tuple[int, ...]
    times: int


#: A number, or where to measure it.
Size: TypeAlias = int | Measured


def is_length(value: Value, axis: int) -> bool:
    """Whether an input's axis may be the steps of a sequence of ids or of vectors. Keras takes ids as floats."""
    rank = len(value.stated or ())
    takers = reach(value.node.users, lambda node: node.users if has(node, Trait.PASSES) else ())
    has_ids = value.kind == "int" or any(node.op == "Cast" and node.outputs[0].kind == "int" for node in takers)
    return 0 < axis < rank <= 3 if has_ids else (axis, rank) == (1, 3)


def trial_of(trace: Trace, axes: Sequence[Dim]) -> Solution:
    """With made-up sizes for these axes. It is not yet solved."""
    trial = Solution(trace, is_trial=True)
    for dim, factor in zip(axes, itertools.cycle(TRIAL_FACTORS)):
        trial.ask(dim, AxisLayout(dim.size or 1, (dim.size or 1) * factor))
    return trial


class OpenSizes:
    """`trial` solves the same resize with made-up sizes for the open axes. What differs in it depends on them."""

    def __init__(self, solution: Solution, trial: Solution, inputs: Sequence[Value]) -> None:
        self.solution, self.trial, self.trace, self.inputs = solution, trial, solution.trace, inputs
        self._indexes: dict[Graph, tuple[dict[Node, int], dict[Dim, list[Value]]]] = {}

    def is_open(self, dim: Dim) -> bool:
        return self.solution.size(dim) != self.trial.size(dim)

    @cached_property
    def wildcards(self) -> dict[Dim, int]:
        """New elements for the shapes of reshapes. One open size can be -1, if the old -1 can be spelled out."""
        found: dict[Dim, int] = {}
        for node in self.trace.order:
            shape = node.inputs[-1] if node.op == "Reshape" and node.inputs else None
            cells, result = self.trace.symbolic(shape).cells if shape else None, self._shape(node)
            if not shape or not cells or len(cells) != len(result) or not self._is_its_own(shape):
                continue
            loose = [cell for cell, dim in zip(cells, result, strict=True) if dim.size is None or self.is_open(dim)]
            if len(loose) == 1 and self.is_open(loose[0]) and loose[0] in self._written(shape):
                stood_for = {cell: dim for cell, dim in zip(cells, result, strict=True) if cell.size == -1}
                found |= {cell: self.solution.size(dim) for cell, dim in stood_for.items()} | {loose[0]: -1}
        return found

    def _shape(self, node: Node) -> Dims:
        return (self.trace.symbolic(node.outputs[0]).shape or ()) if node.outputs else ()

    def _parts(self, shape: Value) -> list[Value]:
        return [shape, *(shape.node.inputs if shape.node.op == "Pack" else ())]

    def _is_its_own(self, shape: Value) -> bool:
        """Whether nothing else uses the constants that a reshape's shape is made of."""
        fixed = [part for part in self._parts(shape) if part is shape or part.node.op == "Const"]
        return shape.node.op in ("Const", "Pack") and all(len(part.uses) == 1 for part in fixed)

    def _written(self, shape: Value) -> list[Dim]:
        constants = (part for part in self._parts(shape) if part.node.op == "Const")
        return [cell for part in constants for cell in self.trace.symbolic(part).cells or ()]

    def sizes(self, constant: Node, dims: Dims) -> tuple[Size, ...]:
        """The elements or the shape of a constant."""
        return tuple(self._size(constant, dim) for dim in dims)

    def _size(self, constant: Node, dim: Dim) -> Size:
        if dim in self.wildcards or not self.is_open(dim):
            return self.wildcards.get(dim, self.solution.size(dim))
        if self._is_measured_nearby(constant, dim):
            for value in self._latest(constant, dim):
                return Measured(value, ([other.root for other in self._dims(value)].index(dim.root),), 1)
        for sources in () if self._is_in_loop(constant) else self._sources(constant):
            for value in sources:
                if measured := self._measured(dim, value):
                    return measured
        raise BlockedError(Pin(constant, "holds a size that would have to vary; give a number in place of the ?"))

    def _dims(self, value: Value) -> Dims:
        return self.trace.symbolic(value).shape or ()

    def shape_behind(self, constant: Node) -> Value | None:
        """The tensor whose shape TensorFlow folded into the constant."""
        cells = self.trace.symbolic(constant.outputs[0]).cells or ()
        if not is_folded_shape(constant) or any(cell in self.wildcards for cell in cells):
            return None
        roots, first = [cell.root for cell in cells], next(filter(self.is_open, cells))
        alike = (x for x in self._latest(constant, first) if [dim.root for dim in self._dims(x)] == roots)
        if any(has(user, Trait.RANDOM) for user in constant.users):  # a dropout may scale its input first
            alike = (x for x in alike if x.node.scope != constant.scope or x.node.op == ARGUMENT)
        return next(alike, None)

    def _is_measured_nearby(self, constant: Node, dim: Dim) -> bool:
        """A loop's steps are counted on what it runs along, and no input has the length after a convolution."""
        is_count = self._dims(constant.outputs[0]) == () and all(u.op not in ("Pack", "Mul") for u in constant.users)
        in_inputs = any(other.root is dim.root for value in self.inputs for other in self._dims(value))
        is_product = not dim.root.computed and any(self._measured(dim, value) for value in self.inputs)
        return is_count or not (in_inputs or is_product or dim.root.factors)

    def _latest(self, constant: Node, dim: Dim) -> Iterator[Value]:
        """The values that have the axis and come before the constant is used, the last first."""
        if self._is_in_loop(constant):
            return iter(())
        position, holders = self._holders(constant.graph)
        limit = min((position[user] for user in constant.users), default=0)
        values = holders.get(dim.root, [])
        count = bisect.bisect_left(values, limit, key=lambda value: position[value.node])
        return (values[number] for number in reversed(range(count)))

    def _holders(self, graph: Graph) -> tuple[dict[Node, int], dict[Dim, list[Value]]]:
        """Each node's position, and for each axis the values that have it and come from the inputs, in that order."""
        if graph not in self._indexes:
            fed = descendants(value.node for value in (graph.arguments if graph.name else self.inputs))
            values = (value for node in graph.order if node in fed for value in node.outputs[:1])
            plain = (value for value in values if self._is_plain(value) and not in_gradient(value.node))
            holders = grouped(plain, lambda value: [dim.root for dim in self._dims(value)])
            self._indexes[graph] = {node: number for number, node in enumerate(graph.order)}, holders
        return self._indexes[graph]

    def _measured(self, dim: Dim, value: Value) -> Measured | None:
        shape, store = self.trace.symbolic(value).shape or (), self.trace.symbolic(value).store
        if value.type_name == "variant" and value.node.op == ARGUMENT and store and store.length.root is dim.root:
            return Measured(value, (), 1)
        loose = [axis for axis, other in enumerate(shape) if self.is_open(other)][:_MOST_FACTORS]
        for axes in (axes for count in range(len(loose)) for axes in itertools.combinations(loose, count + 1)):
            size, tried = (math.prod(s.size(shape[axis]) for axis in axes) for s in (self.solution, self.trial))
            times, rest = divmod(self.solution.size(dim), size or 1)
            if not rest and self.trial.size(dim) == times * tried:
                return Measured(value, axes, times)
        return None

    @cached_property
    def _places(self) -> Places:
        return Places(self.trace.graph)

    def _is_in_loop(self, node: Node) -> bool:
        place = () if node.graph.name else self._places.of_node.get(node, ())
        return place is None or any(isinstance(step, Frame) for step in place)

    def _sources(self, constant: Node) -> Iterator[Sequence[Value]]:
        """The values that can be measured for it: the inputs, those that its users also take, and their sources."""
        yield constant.graph.arguments if constant.graph.name else self.inputs
        if (forward := forward_node(self.trace, constant)) and forward.graph is constant.graph:
            yield list(filter(self._is_plain, forward.inputs))
        takers = [*constant.users, *(later for user in constant.users if user.op == "Pack" for later in user.users)]
        beside = (value for taker in takers for value in taker.inputs if value.node.op not in ("Const", "Pack"))
        earlier = [value for value in beside if constant not in ancestors([value.node])]
        yield list(filter(self._is_plain, earlier))
        behind = sorted(ancestors(value.node for value in earlier), key=self.trace.rank)
        yield [value for node in behind if node.op != "Const" for value in node.outputs[:1] if self._is_plain(value)]

    def _is_plain(self, value: Value) -> bool:
        return bool(value.node.graph.name) or self._places.of(value) == ()

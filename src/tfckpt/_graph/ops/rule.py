"""What an axis rule sees of its op.

A rule gives the shapes of the op's outputs in terms of the symbols of its inputs, and says how the axes relate. It
serves two ends. Shape inference wants only what is certain, and never learns about an input from an op, because that op
may not run: `Op` as it stands here does that. Tracing a resize wants every tie, and overrides the methods that do
nothing here (see `_edit/resize/axes`).

So a rule must use what `tie` and `same` return, and put any shape that is only likely inside `guess`. It may index and
unpack freely: where it fails, the op counts as one without a rule.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.ops.symbols import MOST_CELLS, Dim, Dims, Store, Symbolic, dims_of, factors, known, unknown
from tfckpt.errors import Error

T = TypeVar("T")
#: TensorFlow allows no more axes, and no larger number.
MOST_AXES = 254
_LARGEST = 1 << 63
UNCHANGEABLE = "produces the axis, and tfckpt cannot change that op"


class UnfollowedError(Exception):
    """The rule does not cover this use of its op."""


#: How a rule fails on a malformed or unforeseen node.
MISFITS = (UnfollowedError, LookupError, ValueError, TypeError, AttributeError, ArithmeticError, Error)


class Mixing(enum.Enum):
    """How an op's result depends on the entries of an axis. The value continues a sentence about the op."""

    #: Their order does not matter, and zeros do not count.
    SUMMED = "adds up the entries of the axis"
    #: Their order does not matter.
    POOLED = "combines all the entries of the axis"
    #: Each result depends on the entries before it.
    RUNNING = "runs along the axis"
    REVERSED = "reverses the axis"
    COUNTED = "computes with the size of the axis"
    ORDERED = "depends on the order and the number of the axis's entries"


class Op:
    tracing = False

    def __init__(self, node: Node, inputs: Sequence[Symbolic]) -> None:
        self.node, self.kind, self.inputs = node, node.op, inputs

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attrs.get(name, default)

    def stated(self, attribute: str, position: int | None = None) -> Dims | None:
        """New symbols for a shape attribute, or for one shape in a list of them."""
        item = self.attr(attribute)
        if position is not None:
            item = item[position] if item and position < len(item) else None
        return dims_of(item.dims) if isinstance(item, ShapeAttr) else None

    def recorded(self, number: int = 0) -> Dims | None:
        """New symbols for the shape that the file states for an output."""
        return dims_of(self.node.outputs[number].stated)

    def shape(self, index: int, rank: int | None = None) -> Dims:
        """An input's shape. Give `rank` where the op fixes it."""
        shape = self.inputs[index].shape
        if shape is None and rank is not None and rank <= MOST_AXES:
            return self._ranked(self.inputs[index], rank)
        if shape is None or rank not in (None, len(shape)):
            raise UnfollowedError
        return shape

    def _ranked(self, value: Symbolic, rank: int) -> Dims:
        return unknown(rank)

    def has_cells(self, index: int) -> bool:
        """Whether an integer input is known to be small, so that `cells` works."""
        value = self.inputs[index]
        counts = None if value.shape is None else known(value.shape)
        return value.cells is not None or (counts is not None and math.prod(counts) <= MOST_CELLS)

    def cells(self, index: int, count: int | None = None) -> Dims:
        """An integer input's elements, which may be unknown. Give `count` where the op fixes how many there are."""
        value = self.inputs[index]
        if value.cells is not None:
            return value.cells
        if count is not None:
            self.pin(value.shape or (), "takes a fixed number of sizes")
        if self.has_cells(index):
            count = math.prod(known(value.shape or ()) or ())
        if count is None:
            raise UnfollowedError
        return self._counted(value, count)

    def _counted(self, value: Symbolic, count: int) -> Dims:
        return unknown(count)

    def cell(self, index: int) -> Dim:
        (only,) = self.cells(index, 1)
        return only

    def literal(self, index: int) -> list[int] | None:
        """An integer input's elements, if all are known."""
        cells = self.inputs[index].cells
        return None if cells is None else known(cells)

    def ints(self, index: int) -> list[int]:
        found = self.literal(index)
        if found is None:
            raise UnfollowedError
        return found

    def axis(self, index: int, rank: int) -> int:
        (axis,) = self.ints(index)
        return range(rank)[axis]

    def store(self, index: int = 0) -> Store:
        store = self.inputs[index].store
        if store is None:
            raise UnfollowedError
        return store

    def guess(self, likely: T) -> T | None:
        """What is probably so. It is good enough for tracing, whose result is checked, but is never stated."""
        return likely if self.tracing else None

    def stop_resize(self) -> None:
        """For a rule that only gives shapes. No resize can be followed through its op."""
        if self.tracing:
            raise UnfollowedError

    def rank_only(self, rank: int) -> Dims:
        """For a result of which only the rank is known. No resize can be followed through it."""
        self.stop_resize()
        if not 0 <= rank <= MOST_AXES:
            raise UnfollowedError
        return unknown(rank)

    def tie(self, *dims: Dim) -> Dim:
        """Sizes that must be equal."""
        return next((dim for dim in dims if dim.size is not None), dims[0])

    def same(self, *shapes: Dims | None) -> Dims | None:
        """Shapes that must be equal."""
        present = [shape for shape in shapes if shape is not None]
        return tuple([self.tie(*dims) for dims in zip(*present, strict=True)]) if present else None

    def held(self, store: Store, component: int, shape: Dims | None) -> Dims | None:
        """A shape that must be that of what the store holds."""
        return self.same(store.shapes.get(component), shape)

    def broadcast(self, a: Dims | None, b: Dims | None) -> Dims | None:
        if a is None or b is None:
            return self.guess(a or b or None)  # the last axes are right, and those are what later ops meet
        if len(a) < len(b):
            a, b = b, a
        extra = len(a) - len(b)
        return a[:extra] + tuple([self._broadcast(x, y) for x, y in zip(a[extra:], b, strict=True)])

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        if a is b or b.size == 1:
            return a
        if a.size == 1:
            return b
        return Dim() if a.size is None and b.size is None else self.tie(a, b)  # either of two unknowns may be 1

    def unit(self) -> Dim:
        """An axis of size 1 that the op makes up."""
        return self.fixed(1, "makes an axis of size 1", unit=True)

    def fixed(self, size: int | None, why: str = UNCHANGEABLE, unit: bool = False) -> Dim:
        dim = Dim(size)
        dim.unit = unit
        self.pin([dim], why)
        return dim

    def formula(self, function: Callable[..., int], *inputs: Dim) -> Dim:
        values = known(inputs)
        size = None if values is None else function(*values)
        return Dim(size if size is None or abs(size) < _LARGEST else None)

    def multiplied(self, *dims: Dim) -> Dim:
        """A product that the graph computes."""
        product = self.formula(lambda *values: math.prod(values), *dims)
        if product.size is None and len(parts := factors(dims)) <= MOST_CELLS:
            product.factors = tuple(parts)
        return product

    def total(self, parts: Dims, free: Dims, total: Dim | None = None) -> Dim:
        """An axis made of others, end to end. `free` are the parts that may follow when the total is resized."""
        values = known(parts)
        return self.tie(total or Dim(), Dim(None if values is None else sum(values)))

    def product(self, outer: Dim, inner: Dim, free: Dim) -> Dim:
        """An axis made of two others, as by a reshape."""
        return Dim(None if outer.size is None or inner.size is None else outer.size * inner.size)

    def call(self, body: Graph | None, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        """The results of a function."""
        raise NotImplementedError

    def loop(self, cond: Graph | None, body: Graph | None) -> list[Symbolic]:
        """The results of a loop over the inputs."""
        raise NotImplementedError

    def either(self, values: Sequence[Symbolic]) -> Symbolic:
        """What holds for one of several values, whichever it is."""
        raise NotImplementedError

    # The rest matters only to a resize.

    def turns_grey(self, dim: Dim) -> bool:
        """Whether the axis has a picture's colours, which become one channel."""
        return False

    def may_follow(self, number: Dim) -> bool:
        """Whether a number is the size of an input's axis that is about to change, and so may have come from it."""
        return False

    def takes_table(self) -> bool:
        """Whether the first input is a constant or a variable."""
        return False

    def pin(self, dims: Iterable[Dim], why: str) -> None:
        """These cannot change. `why` continues a sentence that starts with the node."""

    def require(self, test: Callable[..., bool], *inputs: Dim, why: str = "") -> None:
        """The op fails unless the sizes pass the test."""

    def suggest(self, dim: Dim, function: Callable[..., int], *inputs: Dim) -> None:
        """A size for `dim`, should nothing else decide it."""

    def states(self, attribute: str, dims: Dims | None, position: int | None = None) -> None:
        """A shape attribute, or one shape in a list of them, repeats these sizes."""

    def counts(self, attribute: str, dim: Dim, position: int | None = None) -> None:
        """An integer attribute, or one integer in a list of them, repeats this size."""

    def mixes(self, dims: Iterable[Dim], how: Mixing) -> None:
        """Entries of the result depend on other entries along these axes."""

    def contracts(self, *dims: Dim) -> Dim:
        """The op multiplies its inputs along these axes, and adds the products up."""
        return self.tie(*dims)

    def window(self, dim: Dim, start: Dim, length: Dim, end: Dim | None = None) -> None:
        """The op takes entries by position. `end` is the bound that it was given, if any."""

    def looks_up(self, dim: Dim, index: int, coordinate: int | None = None) -> None:
        """Input `index` holds positions along the axis, or has them at this place of its last axis."""

    def border(self, shapes: Iterable[Dims | None]) -> None:
        """Data of these shapes comes from outside the graph, or leaves it."""

    def regroups(self, before: Dims, after: Dims, wild: tuple[Dim, Dim] | None) -> None:
        """A reshape. `wild` is its -1, and the size that this stands for."""


Output: TypeAlias = Symbolic | Dims | None
#: A rule returns its op's output, or a list of them. Those that it leaves out are unknown.
Rule: TypeAlias = Callable[[Op], Output | list[Output]]


def outputs_of(op: Op, result: Output | list[Output]) -> list[Symbolic]:
    """A rule's result as one `Symbolic` for each of the node's outputs."""
    count = len(op.node.outputs)
    listed = (result if isinstance(result, list) else [result])[:count]
    outputs = [item if isinstance(item, Symbolic) else Symbolic(item) for item in listed]
    if any(output.shape and len(output.shape) > MOST_AXES for output in outputs):
        raise UnfollowedError
    for output in outputs:
        if output.cells and len(output.cells) > MOST_CELLS:
            output.cells = None
    return outputs + [Symbolic() for _ in range(count - len(outputs))]

"""What a rule sees of one op, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tfckpt._graph.axes.dims import Dim, Dims, Store, Value, known
from tfckpt._graph.axes.relations import Formula, Product, Relation, Requirement
from tfckpt._graph.axes.unrolled import Unrolled
from tfckpt._graph.graph import Port, attr
from tfckpt._proto import Message


class UnfollowedError(Exception):
    """The rule does not cover this use of its op, which is then treated as unknown."""


@dataclass
class Trace:
    """All that tracing a graph found out."""

    graph: Unrolled
    #: Traces a function with these arguments, and returns its results.
    call: Callable[[Op, str, list[Value]], list[Value]]
    #: The arguments and results of each function that was traced.
    functions: dict[str, tuple[list[Value], list[Value]]] = field(default_factory=dict)
    values: dict[Port, Value] = field(default_factory=dict)
    relations: list[Relation] = field(default_factory=list)
    #: Shape attributes that state these dims: node, attribute, position in its list or None, dims.
    attributes: list[tuple[str, str, int | None, Dims]] = field(default_factory=list)
    #: Outputs of no fixed rank, whose recorded shapes go stale if any of these dims change.
    loose: list[tuple[Port, Dims]] = field(default_factory=list)
    #: Ops that take entries of an axis by position: slices with their bounds, and look-ups with none.
    windows: list[tuple[str, Dim, Dim, Dim]] = field(default_factory=list)
    lookups: list[tuple[str, Dim]] = field(default_factory=list)
    #: The -1 in a reshape's shape, and the size that it stands for.
    wildcards: list[tuple[Dim, Dim]] = field(default_factory=list)
    #: Ops that exchange data with the world outside the graph, which must follow if these dims change.
    borders: list[tuple[str, Dims]] = field(default_factory=list)
    #: Constants that list the axes to sum a gradient over: the gradient's shape, and the node with the result.
    unbroadcasts: dict[str, tuple[Dims, str]] = field(default_factory=dict)
    #: By a tensor of ids and a number of rows: that tensor, and the axis that it looks up.
    vocabularies: dict[tuple[int, int | None], tuple[Value, Dim]] = field(default_factory=dict)
    #: Float constants that are a number of elements.
    counts: dict[str, Dim] = field(default_factory=dict)
    #: Candidate samplers, and the number of classes that each draws from.
    samplers: dict[str, Dim] = field(default_factory=dict)
    #: Iterators, by their dtypes and by whether they are made from a string handle or give one.
    iterators: dict[tuple[tuple[int, ...], bool], list[Value]] = field(default_factory=dict)
    #: Nodes at which sizes that must agree do not.
    conflicts: set[str] = field(default_factory=set)


class Op:
    def __init__(self, trace: Trace, name: str) -> None:
        self.trace, self.name, self.node = trace, name, trace.graph.nodes[name]
        self.inputs = [trace.values.get(source) or Value() for source in trace.graph.inputs(name)]
        self.kind: str = self.node.op

    def call(self, function: str, arguments: list[Value]) -> list[Value]:
        return self.trace.call(self, function, arguments)

    def attr(self, name: str) -> Message:
        return attr(self.node, name)

    def shape(self, index: int, rank: int | None = None) -> Dims:
        """An input's shape. Where the op fixes the rank, an input of unknown rank learns it."""
        value = self.inputs[index]
        if value.shape is None and rank is not None:
            value.shape = tuple(Dim() for _ in range(rank))
        if value.shape is None or rank not in (None, len(value.shape)):
            raise UnfollowedError
        return value.shape

    def cells(self, index: int) -> Dims:
        """An integer input's elements; unknown ones where only their count is known."""
        value = self.inputs[index]
        if value.cells is None:
            dims = known(self.shape(index))
            if dims is None or len(dims) > 1 or sum(dims) > MAX_CELLS:
                raise UnfollowedError
            value.cells = tuple(Dim() for _ in range(dims[0] if dims else 1))
        return value.cells

    def ints(self, index: int) -> list[int]:
        found = known(self.cells(index))
        if found is None:
            raise UnfollowedError
        return found

    def axis(self, index: int, rank: int) -> int:
        (axis,) = self.ints(index)
        return range(rank)[axis]

    def recorded(self, number: int = 0) -> Dims | None:
        """New symbols for the shape that the graph recorded for an output."""
        shape = self.trace.graph.recorded_shape(Port(self.name, number))
        return None if shape is None else tuple(Dim(size) for size in shape)

    def all_recorded(self) -> list[Output]:
        return [self.recorded(number) for number in range(len(self.attr("_output_shapes").list.shape))]

    def store(self, index: int = 0) -> Store:
        store = self.inputs[index].store
        if store is None:
            raise UnfollowedError
        return store

    def tie(self, first: Dim, *others: Dim) -> Dim:
        for other in others:
            if not first.merge(other):
                self.trace.conflicts.add(self.name)
                self.pin((first, other), "has sizes that disagree already")
        return first

    def same(self, *shapes: Dims | None) -> Dims | None:
        """Tie the shapes together, axis by axis."""
        present = [shape for shape in shapes if shape is not None]
        return tuple(self.tie(*dims) for dims in zip(*present, strict=True)) if present else None

    def learn(self, shape: Dims, stated: Sequence[int | None]) -> None:
        """Take note of the sizes that the graph states for a shape."""
        for dim, size in zip(shape, stated, strict=True):
            if not dim.learn(size):
                self.trace.conflicts.add(self.name)

    def pin(self, dims: Sequence[Dim], why: str) -> None:
        for dim in dims:
            dim.pin(self.name, why)

    def unit(self) -> Dim:
        dim = Dim(1)
        dim.unit = True
        dim.pin(self.name, "makes an axis of size 1")
        return dim

    def formula(self, function: Callable[..., int], *inputs: Dim) -> Dim:
        values = known(inputs)
        result = Dim(None if values is None else function(*values))
        result.computed = True
        if values is not None:
            self.trace.relations.append(Formula(self.name, result, function, inputs))
        return result

    def product(self, outer: Dim, inner: Dim, free: Dim) -> Dim:
        """An axis made of two others. `free` is the one that follows if the result is resized."""
        total = Dim(outer.size * inner.size if outer.size and inner.size else None)
        self.trace.relations.append(Product(self.name, total, (outer, inner), (free,)))
        return total

    def require(self, test: Callable[..., bool], *inputs: Dim) -> None:
        self.trace.relations.append(Requirement(self.name, test, inputs))

    def states(self, attribute: str, dims: Dims | None, position: int | None = None) -> None:
        if dims is not None:
            self.trace.attributes.append((self.name, attribute, position, dims))

    def broadcast(self, a: Dims | None, b: Dims | None) -> Dims | None:
        if a is None or b is None:
            return b if a is None and b else a or None
        if len(a) < len(b):
            a, b = b, a
        extra = len(a) - len(b)
        return a[:extra] + tuple(self._broadcast(x, y) for x, y in zip(a[extra:], b, strict=True))

    def _broadcast(self, a: Dim, b: Dim) -> Dim:
        for one, other in ((a, b), (b, a)):
            if one.root.unit:
                return other
        for one, other in ((a, b), (b, a)):
            if one.size == 1 and other.size != 1:
                self.pin([one], "repeats the axis, which only works for size 1")
                return other
        return self.tie(a, b)


MAX_CELLS = 64
UNCHANGEABLE = "produces the axis, and tfckpt cannot change that op"
Output: TypeAlias = Value | Dims | None
Rule: TypeAlias = Callable[[Op], Output | list[Output]]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """Register a rule for these ops. It returns its output, or a list of them."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def vector(cells: Sequence[Dim]) -> Value:
    return Value((Dim(len(cells)),), tuple(cells))


def scalar(cell: Dim) -> Value:
    return Value((), (cell,))

"""Symbols for sizes, and what is known about one value of the graph. Axis rules take these and give them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from tfckpt._graph.graph import Node
from tfckpt._graph.shapes import PartialShape

T = TypeVar("T")
#: The elements of an integer tensor are followed only if there are at most this many.
MOST_CELLS = 64


class Pin(NamedTuple):
    """Why a size cannot change. `why` continues a sentence that starts with the node."""

    node: Node
    why: str


class Dim:
    """A size, or an element of a small integer tensor.

    Shape inference never changes one. Tracing a resize merges those that must be equal, and `root` speaks for them.
    """

    __slots__ = ("_parent", "_size", "computed", "factors", "pins", "unit", "varies")

    def __init__(self, size: int | None = None) -> None:
        self._parent: Dim | None = None
        self._size = size
        self.pins: tuple[Pin, ...] = ()
        #: A 1 that an op made up, as keepdims does. It broadcasts against anything.
        self.unit = False
        #: It comes from an input's size, which is about to change. If it is 1, it is no mere 1.
        self.varies = False
        #: The result of a formula, which cannot be solved backwards.
        self.computed = False
        #: For a size that is unknown because it takes in the batch: what it is the product of.
        self.factors: Dims = ()

    @property
    def root(self) -> Dim:
        root = self
        while root._parent is not None:
            root = root._parent
        dim = self
        while dim._parent is not None:
            dim._parent, dim = root, dim._parent
        return root

    @property
    def size(self) -> int | None:
        """The size as the graph has it, if it fixes one."""
        return self._size if self._parent is None else self.root._size

    def learn(self, size: int | None) -> bool:
        """Record the size. False where it is known to be another."""
        root = self.root
        if root._size is None:
            root._size = size
        return size is None or root._size == size

    def pin(self, node: Node, why: str) -> None:
        self.root.pins = _first_pins(self.root.pins, (Pin(node, why),))

    def merge(self, other: Dim) -> bool:
        """Make the two equal. False, with nothing done, where their sizes differ."""
        mine, theirs = self.root, other.root
        if mine is theirs:
            return True
        if not mine.learn(theirs._size):
            return False
        theirs._parent = mine
        mine.pins = _first_pins(mine.pins, theirs.pins)
        mine.unit |= theirs.unit
        mine.varies |= theirs.varies
        mine.computed |= theirs.computed
        mine.factors = mine.factors or theirs.factors
        return True


def _first_pins(earlier: tuple[Pin, ...], later: tuple[Pin, ...]) -> tuple[Pin, ...]:
    """A refusal names one node, so a few to choose from are enough."""
    return (earlier + later)[:16]


Dims: TypeAlias = tuple[Dim, ...]


class Store:
    """The shapes of what a handle holds: a variable's value, a queue's components, a list's elements."""

    def __init__(self, shapes: Iterable[Dims | None] = ()) -> None:
        #: By component. None where the rank is unknown.
        self.shapes = dict(enumerate(shapes))
        #: For a list: how long it is, the shape that it was made for, and whether nothing is in it yet.
        self.length = Dim()
        self.declared: Dims | None = None
        self.empty = False
        #: The elements of what was pushed on a stack: a loop saves shapes there for its gradient.
        self.cells: Dims | None = None

    @property
    def shape(self) -> Dims | None:
        """The shape of the first component, which is usually the only one."""
        return self.shapes.get(0)


class Symbolic:
    """`shape` is None where the rank is unknown. `cells` are a small integer tensor's elements, flat."""

    __slots__ = ("cells", "hidden_by", "shape", "store")

    def __init__(self, shape: Dims | None = None, cells: Dims | None = None, store: Store | None = None) -> None:
        self.shape, self.cells, self.store = shape, cells, store
        #: When tracing a value of unknown rank: the op without a rule that it comes from.
        self.hidden_by: Node | None = None

    @property
    def contents(self) -> Dims | None:
        """The shape of a variable, given its handle or its value."""
        return self.store.shape if self.store else self.shape


def vector(cells: Sequence[Dim]) -> Symbolic:
    return Symbolic((Dim(len(cells)),), tuple(cells))


def scalar(cell: Dim) -> Symbolic:
    return Symbolic((), (cell,))


def unknown(rank: int) -> Dims:
    return tuple([Dim() for _ in range(rank)])


def sparse_tensors(count: int, rank: int) -> list[Dims]:
    """The shapes of the outputs for so many sparse tensors: all the indices, then the values, then the shapes."""
    lengths = unknown(count)
    indices = [(length, Dim(rank)) for length in lengths]
    return [*indices, *((length,) for length in lengths), *((Dim(rank),) for _ in lengths)]


def dims_of(shape: PartialShape | None) -> Dims | None:
    """New symbols for a shape."""
    return None if shape is None else tuple([Dim(size) for size in shape])


def sizes(dims: Dims) -> PartialShape:
    return tuple([dim.size for dim in dims])


def known(dims: Iterable[Dim]) -> list[int] | None:
    """The sizes, if all are known."""
    found = []
    for dim in dims:
        if (size := dim.size) is None:
            return None
        found.append(size)
    return found


def factors(dims: Iterable[Dim]) -> list[Dim]:
    """The dims, with each unknown one that is a product taken apart."""
    return [part for dim in dims for part in ((dim,) if dim.size is not None else dim.root.factors or (dim,))]


def replaced(shape: tuple[T, ...], axis: int, *dims: T) -> tuple[T, ...]:
    """The shape with these dims, or none, in place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])

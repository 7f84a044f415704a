"""Symbols for sizes, and what is known about one tensor of the graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias


class Pin(NamedTuple):
    """Why a size cannot change. `why` continues a sentence that starts with the node."""

    node: str
    why: str


class Dim:
    """A size, or an element of a small integer tensor. Equal ones are merged, and `root` speaks for them."""

    __slots__ = ("_parent", "_size", "computed", "factors", "pins", "unit")

    def __init__(self, size: int | None = None) -> None:
        self._parent: Dim | None = None
        self._size = size
        self.pins: list[Pin] = []
        #: A 1 that an op made up, as keepdims does. It broadcasts against anything.
        self.unit = False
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
        """The size before the edit, where the graph fixes it."""
        return self.root._size

    def learn(self, size: int | None) -> bool:
        """Record the size. False where it is known to be another."""
        root = self.root
        if root._size is None:
            root._size = size
        return size is None or root._size == size

    def pin(self, node: str, why: str) -> None:
        self.root.pins.append(Pin(node, why))

    def merge(self, other: Dim) -> bool:
        """Make the two equal. False, with nothing done, where their sizes differ."""
        mine, theirs = self.root, other.root
        if mine is theirs:
            return True
        if not mine.learn(theirs._size):
            return False
        theirs._parent = mine
        mine.pins += theirs.pins
        mine.unit |= theirs.unit
        mine.computed |= theirs.computed
        mine.factors = mine.factors or theirs.factors
        return True


Dims: TypeAlias = tuple[Dim, ...]


@dataclass
class Store:
    """The shapes of what a resource holds: a variable's value, a queue's components, an array's elements."""

    shapes: dict[int, Dims] = field(default_factory=dict)
    #: For a dataset, how many components there are. Those of unknown rank have no shape.
    components: int = 0
    #: The elements of what was pushed on a stack: a loop saves shapes there for its gradient.
    cells: Dims | None = None


@dataclass
class Value:
    """`shape` is None where the rank is unknown. `cells` are a small integer tensor's elements, flat."""

    shape: Dims | None = None
    cells: Dims | None = None
    store: Store | None = None


def sizes(dims: Dims) -> list[int | None]:
    return [dim.size for dim in dims]


def known(dims: Dims) -> list[int] | None:
    """The sizes, if all are known."""
    found = [size for size in sizes(dims) if size is not None]
    return found if len(found) == len(dims) else None

"""All that tracing a graph finds out."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._edit.resize.axes.relations import Formula, Relation
from tfckpt._graph.gradients import gradient_name
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.rule import Mixing
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic

GATHERS = ("Gather", "GatherV2", "ResourceGather")


class AxisRange(NamedTuple):
    """An op takes `length` entries of an axis, from a position on. `end` is the bound that it was given, if any."""

    node: Node
    dim: Dim
    start: Dim
    length: Dim
    end: Dim | None


class Lookup(NamedTuple):
    """An op takes the numbers in `ids` as positions along an axis."""

    node: Node
    dim: Dim
    ids: Value


class Mix(NamedTuple):
    node: Node
    dim: Dim
    how: Mixing


class Doubt(NamedTuple):
    """A constant has a number that picks entries of an axis, and that Python may have worked out from its size."""

    constant: Node
    number: Dim
    axis: Dim
    #: It is a loop's spare limit, such as `maximum_iterations`, and does no harm while the axis is no longer.
    is_cap: bool


class Limit(NamedTuple):
    """An op takes the first `length` of a table's `rows`, and fails if there are not so many."""

    node: Node
    length: Dim
    rows: Dim


class Caution(NamedTuple):
    """`why` continues a sentence that starts with the node."""

    node: Node
    dim: Dim
    why: str


class Trace:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: Each node that was traced, with its number.
        self.order: dict[Node, int] = {}
        self.values: dict[Value, Symbolic] = {}
        #: The arguments and results of each function that was traced.
        self.functions: dict[Graph, tuple[list[Symbolic], list[Symbolic]]] = {}
        #: The sizes of the inputs' axes that are about to change.
        self.changing: set[int] = set()
        self.relations: list[Relation] = []
        #: Sizes to take where nothing else decides them.
        self.suggestions: list[Formula] = []
        #: Nodes at which sizes that must agree do not.
        self.conflicts: set[Node] = set()

        #: Shape attributes that state these dims: node, attribute, position in its list or None, dims.
        self.attributes: list[tuple[Node, str, int | None, Dims]] = []
        #: Integer attributes that state a size, in the same form.
        self.counts: list[tuple[Node, str, int | None, Dim]] = []
        #: Values of no fixed rank, whose recorded shapes go stale if any of these dims change.
        self.loose: list[tuple[Value, Dims]] = []
        #: The -1 in a reshape's shape, and the size that it stands for.
        self.wildcards: dict[Dim, list[Dim]] = {}
        #: Constants that list the axes to sum a gradient over: the gradient's shape, and the result.
        self.unbroadcasts: dict[Node, tuple[Dims, Value]] = {}
        #: Float constants that are a number of elements.
        self.divisors: dict[Node, Dim] = {}

        #: Constants that were folded from the shape of one of several tensors, with an element and what it may be.
        self.unsure: list[tuple[Node, Dim, Dim]] = []

        self.windows: list[AxisRange] = []
        self.lookups: list[Lookup] = []
        self.limits: list[Limit] = []
        #: Open sizes that were taken to be what they are broadcast against, though they may be 1.
        self.assumed: list[Dim] = []
        self.doubts: list[Doubt] = []
        self.mixes: list[Mix] = []
        #: Ops that multiply their inputs along these axes, and add the products up.
        self.contractions: list[tuple[Node, Dims]] = []
        #: Ops that exchange data with the world outside the graph, which must follow if these dims change.
        self.borders: list[tuple[Node, Dims]] = []
        #: The axes of colours that become one channel.
        self.greyed: list[Dim] = []
        #: The ops that repeat such a channel, by broadcasting it against three colours. None where no op may.
        self.repeaters: list[Node] | None = None
        #: By a tensor of ids and a number of rows: the axis that it looks up.
        self.vocabularies: dict[tuple[Symbolic, int | None], Dim] = {}

    def symbolic(self, value: Value) -> Symbolic:
        return self.values.get(value) or Symbolic()

    def held_by(self, variable: Node) -> Dims | None:
        store = self.symbolic(variable.outputs[0]).store if variable.outputs else None
        return store.shape if store else None

    def is_looped_over(self, dim: Dim) -> bool:
        return any(held.store and held.store.length.root is dim.root for held in self.values.values())

    def rank(self, node: Node) -> tuple[bool, int]:
        """For choosing the node to name in a message: the first, and one of the forward pass if there is any."""
        return in_gradient(node), self.order.get(node, 0)


def in_gradient(node: Node) -> bool:
    return gradient_name(node.name) is not None

"""Graphs, nodes and values.

Three things are easily confused. A *node* is an op, named `scope/Add`. A *value* is one of a node's outputs,
`scope/Add:0`; TensorFlow calls it a tensor. A *key* names an array in the checkpoint.

A graph only grows, and is left alone once it is built. To change one, write a new one with `rewrite.Rewriter`.
Nodes and values compare by identity, so they can be kept in sets and used as keys.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tfckpt._graph.attributes import Function
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.storage import StoredAt
from tfckpt._graph.walks import reach, sources_first
from tfckpt._lazy import Array, on_demand
from tfckpt._storage.tensors.constants import Constant
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.dtypes import DType, ElementKind

if TYPE_CHECKING:
    from tfckpt._graph.ops.symbols import Symbolic

#: The op of a node that stands for one argument of a body.
ARGUMENT = "_Arg"
#: The op of a node that a damaged file refers to but does not hold. Such a node is not among its graph's `nodes`.
MISSING = "_Missing"
#: A Keras layer whose code is not known has the op `Keras.CLASS`. Its attribute `_reason` can follow its name in a
#: sentence. Its inputs are the layer's, and then its weights.
OPAQUE = "Keras."
#: Likewise for a TFLite operator that no TensorFlow ops stand for.
OPAQUE_TFLITE = "TFLite."
#: The ops whose output goes back to the start of a TensorFlow 1 loop.
BACK_EDGES = ("NextIteration", "RefNextIteration")


def split_name(name: str) -> tuple[str, int]:
    """The node and the output number in `node:1`. A bare `node` is output 0."""
    node, colon, number = name.rpartition(":")
    if colon and number.isascii() and number.isdigit() and len(number) < 10:
        return node, int(number)
    return name, 0


class Use(NamedTuple):
    """The value is `node.inputs[slot]`."""

    node: Node
    slot: int


class Value:
    __slots__ = ("dtype", "node", "number", "shape", "stated")

    def __init__(self, node: Node, number: int, dtype: DType | None, stated: PartialShape | None) -> None:
        self.node, self.number = node, number
        #: None where the op is unknown, and nothing in the file says.
        self.dtype = dtype
        #: The shape that the file states, or None.
        self.stated = stated
        #: The best that is known. `Builder` fills it in at once. In a graph that was read, `infer_shapes` does.
        self.shape = stated

    @property
    def name(self) -> str:
        return f"{self.node.name}:{self.number}"

    @property
    def short_name(self) -> str:
        """A node's first output goes by the node's name. The others have a number, as in `split:1`."""
        return self.name if self.number else self.node.name

    @property
    def kind(self) -> ElementKind | None:
        return None if self.dtype is None else self.dtype.kind

    @property
    def type_name(self) -> str | None:
        return None if self.dtype is None else self.dtype.name

    @property
    def uses(self) -> Sequence[Use]:
        return self.node.graph.uses.get(self, ())

    @property
    def is_used(self) -> bool:
        """Whether a node takes it, or its graph gives it."""
        return bool(self.uses) or self in self.node.graph.results

    def constant(self) -> Array | None:
        """The values of a Const node (do not change them), or None for any other node."""
        data = self.node.attrs.get("value") if self.node.op == "Const" else None
        if isinstance(data, Constant):
            return data.view()
        return data.load() if isinstance(data, Data) else None

    def __repr__(self) -> str:
        return f"<Value {self.name!r} of {self.node.op}>"


def rank_of(value: Value) -> int | None:
    return None if value.shape is None else len(value.shape)


class Node:
    graph: Graph
    name: str
    op: str
    inputs: Sequence[Value]
    #: The nodes that must run first, though they pass it nothing: TensorFlow's control inputs.
    after: Sequence[Node] = ()
    outputs: Sequence[Value]
    #: Decoded as attributes.py describes. Those left at the op's default are there too.
    attrs: Mapping[str, Any]
    device: str = ""
    #: The message or the config entry that the node came from. Only readers, writers and patches look inside.
    origin: Any = None
    #: For a variable, or a constant that took its place: where its values are in the checkpoint.
    stored: StoredAt | None = None

    def __init__(self, graph: Graph, name: str, op: str) -> None:
        self.graph, self.name, self.op = graph, name, op

    @property
    def scope(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def sources(self) -> list[Node]:
        """The nodes that it needs, for their values or for order."""
        nodes = [value.node for value in self.inputs]
        nodes += self.after
        return nodes

    @property
    def users(self) -> Sequence[Node]:
        """The nodes that take one of its outputs, each once."""
        return self.graph.users.get(self, ())

    @property
    def followers(self) -> Sequence[Node]:
        """The nodes that have it in their `after`."""
        return self.graph.followers.get(self, ())

    def body(self, attribute: str) -> Graph | None:
        """The function in an attribute, such as `then_branch` or `body`."""
        function = self.attrs.get(attribute)
        return function.body if isinstance(function, Function) else None

    @property
    def callee(self) -> Graph | None:
        """The function that a plain call runs. In TensorFlow 1, a function's name may serve as an op."""
        if self.op in ("PartitionedCall", "StatefulPartitionedCall"):
            return self.body("f")
        return self.graph.functions.get(self.op)

    def functions(self) -> Iterator[Function]:
        """Every function that its attributes name."""
        # Attributes that are decoded on demand know which of them are worth a look.
        pending = [self.attrs[name] for name in getattr(self.attrs, "may_hold_functions", self.attrs)]
        while pending:
            item = pending.pop(0)
            if isinstance(item, Function):
                yield item
                pending += item.attrs.values()
            elif type(item) is tuple:
                pending += item

    @property
    def bodies(self) -> list[Graph]:
        """Every graph that it runs itself."""
        named = [function.body for function in self.functions()]
        return [body for body in (self.graph.functions.get(self.op), *named) if body is not None]

    def __repr__(self) -> str:
        return f"<Node {self.name!r}: {self.op}>"


class Graph:
    """A whole model, a function, or a branch or body of an If or a While."""

    #: By name, in the order of the file. A body's arguments are among them.
    nodes: dict[str, Node]
    arguments: list[Value]
    results: list[Value]
    #: The nodes that a call runs though no result needs them.
    effects: list[Node]
    #: A function's message.
    origin: Any = None

    def __init__(self, name: str = "", file: object = None, functions: Mapping[str, Graph] | None = None) -> None:
        #: A function's name; "" for the top level.
        self.name = name
        #: The file to name in an error.
        self.file = file
        #: The model's functions by name. All graphs of one model share them.
        self.functions: Mapping[str, Graph] = {} if functions is None else functions
        #: Names that `fresh_name` keeps clear of, since nodes still to come will have them.
        self.reserved: Container[str] = ()
        #: Whether inferring its shapes would tell nothing new. A node that comes without its shapes ends that.
        self.has_shapes = False
        #: What the rules have found of the values that were built, and of their inputs.
        self.symbols: dict[Value, Symbolic] = {}
        self._suffixes: dict[str, int] = {}
        #: The indexes that have been worked out, and that a new node makes stale.
        self._indexes: set[str] = set()
        self._start()

    def _start(self) -> None:
        """A front end overrides this, to read nodes only when they are asked for."""
        self.nodes, self.arguments, self.results, self.effects = {}, [], [], []
        self.has_shapes = True

    def fresh_name(self, wanted: str) -> str:
        name = wanted
        while name in self.nodes or name in self.reserved:
            self._suffixes[wanted] = self._suffixes.get(wanted, 0) + 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        return name

    def add(
        self,
        name: str,
        op: str,
        inputs: Iterable[Value],
        attrs: Mapping[str, Any],
        outputs: Iterable[tuple[DType | None, PartialShape | None]],
    ) -> Node:
        """Add a node. `ops.build.Builder` is handier: it works out the outputs and the type attributes."""
        assert name not in self.nodes, name
        node = self.nodes[name] = Node(self, name, op)
        node.inputs, node.attrs = list(inputs), attrs
        node.outputs = [Value(node, number, dtype, shape) for number, (dtype, shape) in enumerate(outputs)]
        while self._indexes:
            vars(self).pop(self._indexes.pop(), None)
        self.has_shapes = self.has_shapes and op == ARGUMENT
        return node

    def add_argument(self, name: str, dtype: DType | None, shape: PartialShape | None = None) -> Value:
        value = self.add(self.fresh_name(name), ARGUMENT, (), {}, [(dtype, shape)]).outputs[0]
        self.arguments.append(value)
        return value

    def value(self, name: str) -> Value | None:
        """The value called `node` or `node:1`."""
        node_name, number = split_name(name)
        node = self.nodes.get(node_name)
        return node.outputs[number] if node is not None and number < len(node.outputs) else None

    @on_demand
    def uses(self) -> Mapping[Value, list[Use]]:
        self._indexes.add("uses")
        uses: dict[Value, list[Use]] = {}
        for node in self.nodes.values():
            for slot, value in enumerate(node.inputs):
                uses.setdefault(value, []).append(Use(node, slot))
        return uses

    @on_demand
    def users(self) -> Mapping[Node, Sequence[Node]]:
        """For every node, the nodes that take one of its outputs, each once and in the file's order."""
        self._indexes.add("users")
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes.values()}
        for node in self.nodes.values():
            for value in node.inputs:
                known = users.setdefault(value.node, [])
                if not known or known[-1] is not node:
                    known.append(node)
        return users

    @on_demand
    def followers(self) -> Mapping[Node, list[Node]]:
        self._indexes.add("followers")
        followers: dict[Node, list[Node]] = {}
        for node in self.nodes.values():
            for earlier in node.after:
                followers.setdefault(earlier, []).append(node)
        return followers

    @on_demand
    def order(self) -> list[Node]:
        """Every node after its sources, but for the back edges of TensorFlow 1 loops. Otherwise the file's order."""
        self._indexes.add("order")
        return in_order(self.nodes.values())

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.nodes):,} nodes>"


class FreshNames:
    """Hands out each name once, as a graph does for its nodes."""

    def __init__(self) -> None:
        self._graph = Graph()
        self._graph.reserved = self._taken = set[str]()

    def new(self, wanted: str) -> str:
        self._taken.add(name := self._graph.fresh_name(wanted))
        return name


def is_channels_first(node: Node) -> bool:
    return str(node.attrs.get("data_format")).startswith("NC")


def is_loop_merge(node: Node) -> bool:
    """Whether it is the head of a TensorFlow 1 loop."""
    return node.op in ("Merge", "RefMerge") and any(value.node.op in BACK_EDGES for value in node.inputs)


def in_order(nodes: Iterable[Node]) -> list[Node]:
    """These nodes alone, each after those of them that it needs. A TensorFlow 1 loop is cut at its back edge."""
    given = dict.fromkeys(nodes)
    forwards = {node for node in given if node.op not in BACK_EDGES}
    return list(sources_first(given, lambda node: filter(forwards.__contains__, reversed(node.sources))))


def ancestors(nodes: Iterable[Node], stop: Container[Node] = ()) -> set[Node]:
    """The nodes and all that they depend on, by value or by order. The sources of `stop` nodes are not followed."""
    return reach(nodes, lambda node: () if node in stop else [s for s in node.sources if s.op != MISSING])


def descendants(nodes: Iterable[Node]) -> set[Node]:
    """The nodes and all that depend on them, by value or by order."""
    return reach(nodes, lambda node: [*node.users, *node.followers])


def needed(targets: Iterable[Value | Node], fed: Container[Value | Node] = ()) -> set[Node]:
    """The nodes that run to give these values and to run these nodes, when the `fed` values are supplied."""

    def runs(node: Node) -> bool:
        # A fed placeholder is always ready, so an ordering edge from it can be dropped.
        return not (node.op.startswith("Placeholder") and node.outputs and node.outputs[0] in fed)

    def producers(items: Iterable[Value | Node]) -> list[Node]:
        nodes = [item if isinstance(item, Node) else item.node for item in items if item not in fed]
        return [node for node in nodes if node.op != MISSING and runs(node)]

    return reach(producers(targets), lambda node: producers([*node.inputs, *node.after]))


def nested_graphs(nodes: Iterable[Node]) -> list[Graph]:
    """Every graph that the nodes run, at any depth. Each comes once, after those that it runs itself."""

    def bodies(holders: Iterable[Node]) -> list[Graph]:
        return [body for node in holders for body in node.bodies]

    return list(sources_first(bodies(nodes), lambda graph: bodies(graph.nodes.values())))


def inner_nodes(nodes: Iterable[Node]) -> Iterator[Node]:
    """The nodes of every graph that these nodes run."""
    return (node for body in nested_graphs(nodes) for node in body.nodes.values())


def all_nodes(graph: Graph) -> Iterator[Node]:
    """The graph's nodes, and then those of every graph that it runs."""
    yield from graph.nodes.values()
    yield from inner_nodes(graph.nodes.values())

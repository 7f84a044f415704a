"""The walk that offers each primitive to the idioms for its op, and changes the graph in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.patterns import scalar_of
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import np
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import INT64, DType
from tfckpt._translate.primitives.builder import bodies_of, graphs_in, primitives_in
from tfckpt._translate.primitives.op_types import ELEMENTWISE, RANDOM
from tfckpt._translate.primitives.translate import tidied
from tfckpt._translate.torch.idioms.extents import Extents

#: Takes the walk, the node and its inputs. Gives a value that equals the node's output, or None.
Idiom: TypeAlias = Callable[..., Value | None]

_IDIOMS: dict[str, list[Idiom]] = {}
#: One idiom may make way for another, so the walk is repeated.
_MOST_WALKS = 8
_MERGED = (ELEMENTWISE - RANDOM - {"Identity"}) | {"Range", "Squeeze", "Transpose", "Trilu", "Unsqueeze"}
_MERGED |= {"_All", "_Any", "_Flatten", "_Triangle"}
#: PyTorch refuses these or only holds them. Their ops stay as they are, so that a refusal names the model's own.
_LEFT_ALONE = ("string", "uint16", "uint32", "uint64")


def idiom(ops: str) -> Callable[[Idiom], Idiom]:
    """A decorator for the ops that are named, with spaces between them."""

    def enter(rule: Idiom) -> Idiom:
        for op in ops.split():
            _IDIOMS.setdefault(op, []).append(rule)
        return rule

    return enter


def plain_number(value: Value) -> float | None:
    """The number of a constant with no axes, unless it is a variable that happens to hold it."""
    return None if value.node.stored else scalar_of(value)


def integers(value: Value) -> list[int] | None:
    array = value.constant()
    return None if array is None else list(array.reshape(-1).tolist())


def _numbers_of(value: Value) -> Hashable:
    is_small = (
        value.node.op == "Const" and not value.node.stored and value.shape in ((), (1,)) and value.kind != "string"
    )
    array = value.constant() if is_small and "_name" not in value.node.attrs else None
    return None if array is None else (value.dtype, value.shape, array.tobytes())


def uses_in(top: Graph) -> Counter[Value]:
    uses = Counter(value for node in primitives_in(top) for value in node.inputs)
    uses.update(value for graph in graphs_in(top) for value in graph.results)
    return uses


class Peephole:
    def __init__(self, top: Graph, idioms: Mapping[str, Sequence[Idiom]]) -> None:
        self.top, self.idioms = top, idioms
        #: Never too low: a node that has become unused is counted until the next walk.
        self.uses = uses_in(top)
        self.extents = Extents()
        self.replaced: dict[Value, Value] = {}
        #: The faults that are already checked for.
        self.checked: set[tuple[Graph, Value]] = set()
        self._shared: dict[Hashable, Value] = {}
        self._node = next(iter(top.nodes.values()))
        self._graph = top

    def is_only_use_of(self, value: Value, *ops: str) -> bool:
        """Whether one of these ops makes the value, in the graph at hand, and nothing else needs it."""
        return value.node.op in ops and self.uses[value] == 1 and value.node.graph is self._graph

    def add(
        self, op: str, inputs: Sequence[Value], dtype: DType | None, shape: PartialShape | None, /, **attrs: Any
    ) -> Value:
        """A new node before the one at hand, and named after it."""
        graph, source = self._graph, {"_source": self._node.attrs.get("_source", self._node.name)}
        node = graph.add(graph.fresh_name(self._node.name), op, inputs, source | attrs, [(dtype, shape)])
        self.uses.update(inputs)
        self.extents.note(node)
        return node.outputs[0]

    def instead(self, op: str, /, *inputs: Value, **attrs: Any) -> Value:
        """A new node with the type and the shape of the one at hand."""
        result = self._node.outputs[0]
        return self.add(op, inputs, result.dtype, result.shape, **attrs)

    def _known_as(self, value: Value) -> Hashable:
        """Sizes and small constants count by their numbers."""
        sizes = self.extents.elements(value) if value.node.op != "Const" else None
        return (value.dtype, value.shape, *sizes) if sizes and None not in sizes else _numbers_of(value) or value

    def _key(self, op: str, inputs: Sequence[Value], attrs: Mapping[str, Any]) -> Hashable:
        operands = map(self._known_as, inputs)
        return (self._graph, op, *operands, *(item for item in attrs.items() if item[0] != "_source"))

    def shared(self, op: str, inputs: Sequence[Value], dtype: DType | None, /, **attrs: Any) -> Value:
        """A node that several may ask for, and that is added once. Its shape is worked out."""
        key = self._key(op, inputs, attrs)
        if key not in self._shared:
            self._shared[key] = self.add(op, inputs, dtype, None, **attrs)
        return self._shared[key]

    def constant(self, values: Any, dtype: DType | None = INT64) -> Value:
        data = InMemory(np.asarray(values, dtype and dtype.numpy))
        return self.add("Const", [], dtype, data.shape, value=data)

    def _earlier_twin(self, node: Node) -> Value | None:
        """Idioms may show two masks to be the same, and then all that is made of them is too.

        A size is still read from the tensor at hand.
        """
        if node.op not in _MERGED or (node.outputs[0].kind == "int" and node.outputs[0].shape in ((), (1,))):
            return None
        twin = self._shared.setdefault(self._key(node.op, node.inputs, node.attrs), node.outputs[0])
        return None if twin.node is node else twin

    def offer(self, node: Node) -> None:
        old = node.outputs[0]
        rules = self.idioms.get(node.op, ()) if old.type_name not in _LEFT_ALONE else ()
        found = (new for rule in rules if (new := rule(self, node, *node.inputs)) is not None)
        if (new := next(found, None) or self._earlier_twin(node)) is not None:
            self.replaced[old] = new
            self.uses[new] += self.uses[old]

    def walk(self, graph: Graph) -> None:
        nodes, graph.nodes = graph.nodes, {}
        graph.reserved = nodes
        for name, node in nodes.items():
            node.inputs = [self.replaced.get(value, value) for value in node.inputs]
            for body in bodies_of(node):
                self.walk(body)
            self._node, self._graph = node, graph
            self.extents.note(node)
            self.offer(node)
            graph.nodes[name] = node
        self._graph = graph
        self.finish(graph)

    def finish(self, graph: Graph) -> None:
        graph.results = [self.replaced.get(value, value) for value in graph.results]


def rewrite(top: Graph) -> None:
    for _ in range(_MOST_WALKS):
        peephole = Peephole(top, _IDIOMS)
        peephole.walk(top)
        if not peephole.replaced:
            return
        tidied(top)

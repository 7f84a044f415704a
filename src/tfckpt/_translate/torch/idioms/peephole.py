"""The walk that offers each primitive to the idioms for its op, and changes the graph in place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._storage.tensors.dtypes import DType
from tfckpt._translate.primitives.builder import bodies_of, graphs_in, primitives_in
from tfckpt._translate.primitives.translate import tidied

#: Takes the walk, the node and its inputs. Gives a value that equals the node's first output, or None.
Idiom: TypeAlias = Callable[..., Value | None]

_IDIOMS: dict[str, list[Idiom]] = {}
#: One idiom may make way for another, so the walk is repeated.
_MOST_WALKS = 6


def idiom(ops: str) -> Callable[[Idiom], Idiom]:
    """A decorator for the ops that are named, with spaces between them."""

    def enter(rule: Idiom) -> Idiom:
        for op in ops.split():
            _IDIOMS.setdefault(op, []).append(rule)
        return rule

    return enter


class Peephole:
    def __init__(self, top: Graph) -> None:
        self.top = top
        #: Never too low: a node that has become unused is counted until the next walk.
        self.uses = Counter(value for node in primitives_in(top) for value in node.inputs)
        self.uses.update(value for graph in graphs_in(top) for value in graph.results)
        self.replaced: dict[Value, Value] = {}
        self._node: Node

    def add(
        self, op: str, inputs: Sequence[Value], dtype: DType | None, shape: PartialShape | None, **attrs: Any
    ) -> Value:
        """A new node before the one at hand, and named after it."""
        graph = self._node.graph
        source = {"_source": self._node.attrs.get("_source", self._node.name)}
        self.uses.update(inputs)
        return graph.add(graph.fresh_name(self._node.name), op, inputs, source | attrs, [(dtype, shape)]).outputs[0]

    def instead(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        """A new node with the type and the shape of the one at hand."""
        result = self._node.outputs[0]
        return self.add(op, inputs, result.dtype, result.shape, **attrs)

    def _offer(self, node: Node) -> None:
        self._node, old = node, node.outputs[0]
        for rule in _IDIOMS.get(node.op, ()):
            if (new := rule(self, node, *node.inputs)) is not None:
                self.replaced[old] = new
                self.uses[new] += self.uses[old]
                return

    def walk(self, graph: Graph) -> None:
        nodes, graph.nodes = graph.nodes, {}
        graph.reserved = nodes
        for name, node in nodes.items():
            node.inputs = [self.replaced.get(value, value) for value in node.inputs]
            for body in bodies_of(node):
                self.walk(body)
            self._offer(node)
            graph.nodes[name] = node
        graph.results = [self.replaced.get(value, value) for value in graph.results]


def use_idioms(top: Graph) -> Graph:
    for _ in range(_MOST_WALKS):
        peephole = Peephole(top)
        peephole.walk(top)
        if not peephole.replaced:
            break
        tidied(top)
    return top

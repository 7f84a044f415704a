"""Writing a new graph from an old one, node by node. Every pass works this way."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import ARGUMENT, MISSING, Graph, Node, Value
from tfckpt.errors import CorruptError


class Rewriter:
    """`rewriter[value]` is the new graph's counterpart of an old value. Go through the old nodes in `order`."""

    def __init__(self, old: Graph, into: Graph | None = None) -> None:
        """With `into`, the nodes join a graph that is being built, and get other names where theirs are taken."""
        self.old, self._shares_graph = old, into is not None
        if into is None:
            into = Graph(old.name, old.file, old.functions)
            into.reserved, into.origin = old.nodes, old.origin
        self.new = into
        self.values: dict[Value, Value] = {}
        #: What to wait for in place of an old node. An ordering edge from a node that is not here is dropped.
        self.waits: dict[Node, Sequence[Node]] = {}
        #: Inputs that come from nodes not yet copied: the back edges of loops.
        self._unfinished: list[tuple[Node, int]] = []

    def __getitem__(self, value: Value) -> Value:
        if value not in self.values:
            cause = "is used, but the graph does not hold it" if value.node.op == MISSING else "depends on itself"
            raise CorruptError(f"{cause}; the graph is damaged", file=self.old.file, tensor=value.name)
        return self.values[value]

    def __setitem__(self, value: Value, counterpart: Value) -> None:
        self.values[value] = counterpart

    def inputs(self, node: Node) -> list[Value]:
        return [self[value] for value in node.inputs]

    def standing_for(self, nodes: Iterable[Node]) -> list[Node]:
        """What to wait for in place of these old nodes."""
        return list({new: None for node in nodes for new in self.waits.get(node, ())})

    def after(self, node: Node) -> list[Node]:
        return self.standing_for(node.after) if node.after else []

    def copy(
        self,
        node: Node,
        *,
        name: str | None = None,
        op: str | None = None,
        inputs: Sequence[Value] | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Node:
        """Copy a node, with these parts changed. `inputs` are values of the new graph. The outputs stay as they are."""
        if name is not None or self._shares_graph or node.name in self.new.nodes:
            name = self.new.fresh_name(name or node.name)
        sources = [self.values.get(value, value) for value in node.inputs] if inputs is None else inputs
        outputs = [(value.dtype, value.stated) for value in node.outputs]
        twin = self.new.add(name or node.name, op or node.op, sources, node.attrs if attrs is None else attrs, outputs)
        twin.after, twin.origin, twin.stored = self.after(node), node.origin, node.stored
        self._unfinished += [(twin, slot) for slot, value in enumerate(sources) if value.node.graph is not self.new]
        for value, counterpart in zip(node.outputs, twin.outputs, strict=True):
            counterpart.shape = value.shape
            self.values.setdefault(value, counterpart)  # a value that was replaced stays replaced
        self.waits[node] = [twin]
        return twin

    def alias(self, node: Node, value: Value, marks: Mapping[str, Any] = {}) -> Node:
        """The node keeps its name, as an Identity of this value of the new graph."""
        dtype = value.dtype or node.outputs[0].dtype
        return self.copy(node, op="Identity", inputs=[value], attrs={"T": dtype, **marks})

    def enter(self, body: Graph, inputs: Sequence[Value]) -> Rewriter:
        """A rewriter that writes a body out into the new graph, with these values of that graph as its arguments."""
        inner = Rewriter(body, into=self.new)
        inner.values.update(zip(body.arguments, inputs, strict=True))
        return inner

    def leave(self, inner: Rewriter, node: Node, name: str | None = None) -> None:
        """The node that ran the body stays, as an IdentityN of its results that waits for its effects."""
        inner.close_loops()
        results = [inner[value] for value in inner.old.results]
        attrs = {"T": tuple(value.dtype for value in node.outputs)} if results else {}
        twin = self.copy(node, name=name, op="IdentityN" if results else "NoOp", inputs=results, attrs=attrs)
        twin.after = [*twin.after, *inner.standing_for(inner.old.effects)]

    def replace(self, node: Node, values: Sequence[Value]) -> None:
        """Leave the node out, and use these values of the new graph for its first outputs."""
        self.values.update(zip(node.outputs, values, strict=False))
        self.waits[node] = self.after(node)

    def close_loops(self) -> None:
        for node, slot in self._unfinished:
            node.inputs = [self[value] if number == slot else value for number, value in enumerate(node.inputs)]
        self._unfinished.clear()

    def finish(self) -> Graph:
        """The new graph, with the old one's arguments, results and effects."""
        self.close_loops()
        self.new.arguments = [self[value] for value in self.old.arguments]
        self.new.results = [self[value] for value in self.old.results]
        self.new.effects = self.standing_for(self.old.effects)
        self.new.reserved = ()
        return self.new


def rewrite(graph: Graph, visit: Callable[[Rewriter, Node], bool], nodes: Iterable[Node] | None = None) -> Graph:
    """Offer each node to `visit`, which returns whether it has dealt with it. The others are copied."""
    rewriter = Rewriter(graph)
    for node in graph.order if nodes is None else nodes:
        if node.op == ARGUMENT or not visit(rewriter, node):
            rewriter.copy(node)
    return rewriter.finish()


def with_bodies(node: Node, change: Callable[[str, Graph], Graph]) -> Mapping[str, Any]:
    """The node's attributes, with `change(attribute, body)` in place of each body."""

    def changed(name: str, item: Any) -> Any:
        if isinstance(item, Function):
            return item if item.body is None else item._replace(body=change(name, item.body))
        return tuple(changed(name, part) for part in item) if type(item) is tuple else item

    if not any(node.functions()):
        return node.attrs
    return {name: changed(name, item) for name, item in node.attrs.items()}

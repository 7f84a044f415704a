"""Inferring shapes, by running each op's axis rule: on one node as it is built, or on a whole graph.

A size is stated only if it holds whenever the value is computed. What the file states is believed, unless an op's
inputs contradict it.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from functools import reduce

from tfckpt._graph.graph import ARGUMENT, BACK_EDGES, Graph, Node, Value, in_order, is_loop_merge
from tfckpt._graph.ops import rule_of
from tfckpt._graph.ops.rule import MISFITS, Op, UnfollowedError, outputs_of
from tfckpt._graph.ops.symbols import Dim, Dims, Store, Symbolic, dims_of
from tfckpt._graph.shapes import PartialShape, common_shape
from tfckpt._graph.walks import reach, sources_first

#: A body is gone through for each call and each round of a loop. Past these limits it is gone through once more, with
#: nothing known of its arguments.
_MOST_STEPS = 500_000
_DEEPEST = 64


def infer_shapes(graph: Graph, values: Iterable[Value] | None = None) -> None:
    """Set `shape` on every value of the graph and of its bodies. With `values`, do only what their shapes need.

    It returns at once if the graph has its shapes, so whatever goes by shapes should call it first.
    """
    if graph.has_shapes:
        return
    wanted = None if values is None else [value.node for value in values]
    partly = wanted is not None and all(node.graph is graph for node in wanted)
    inference = _Inference()
    nodes = _needed_for(graph, wanted or ()) if partly else graph.order
    inference.run(graph, nodes, [Symbolic() for _ in graph.arguments])
    if not partly:
        inference.run_unseen()
    for value, shape in inference.shapes.items():
        if not partly or value.node.graph is graph:  # a body may have callers that were left out
            value.shape = shape
    graph.has_shapes = not partly


def infer_node(node: Node, *, owns_bodies: bool = False) -> None:
    """Set `shape` on the outputs of a new node, from what is known of its inputs.

    Its bodies are taken as they stand, since other nodes may run them too. With `owns_bodies`, they are inferred.
    """
    inference = _Inference(enters_bodies=owns_bodies)
    for value, found in zip(node.outputs, inference.outputs(node, list(map(symbolic, node.inputs))), strict=True):
        node.graph.symbols[value] = found
        if found.shape is not None:
            value.shape = _plain(found.shape)
    for value, shape in inference.shapes.items():
        value.shape = shape


def symbols_behind(values: Iterable[Value]) -> dict[Value, Symbolic]:
    """What the rules find for these values, back to the last loop or branch. Sizes that share a symbol are equal."""
    symbols: dict[Value, Symbolic] = {}
    for node in sources_first((value.node for value in values), lambda some: () if some.bodies else some.sources):
        inputs = [symbols.get(value) or Symbolic() for value in node.inputs]
        for value, found in zip(node.outputs, _Inference(enters_bodies=False).outputs(node, inputs), strict=True):
            symbols[value] = _with_stated(found, value.shape)
    return symbols


def symbolic(value: Value) -> Symbolic:
    """What is known of a value without a walk. Its maker may have said more of its shape since its rule ran."""
    node, symbols = value.node, value.node.graph.symbols
    if value not in symbols:
        symbols[value] = _Inference(enters_bodies=False).outputs(node, [])[0] if node.op == "Const" else Symbolic()
    symbols[value] = _with_stated(symbols[value], value.shape)
    return symbols[value]


def _is_stated(node: Node) -> bool:
    """Whether it gives floats, and the file states all their sizes but perhaps the batch's."""
    return all(
        v.stated is not None and None not in v.stated[1:] and v.dtype and v.dtype.kind == "float" for v in node.outputs
    )


def _needed_for(graph: Graph, wanted: Iterable[Node]) -> list[Node]:
    """A node that is stated has nothing to gain. It is run only for the sake of others, and without its inputs."""
    open_nodes = (node for node in wanted if not _is_stated(node))
    needed = reach(open_nodes, lambda node: [] if _is_stated(node) else [value.node for value in node.inputs])
    return in_order(node for node in graph.nodes.values() if node in needed)


class _Widening:
    """Finds what holds for all of several values. Each method returns its first argument if that holds already."""

    def __init__(self) -> None:
        #: The symbols that were made here, and so stand for any size.
        self._open: set[Dim] = set()

    def dim(self, old: Dim, new: Dim) -> Dim:
        if old is new or old in self._open or (old.size is not None and old.size == new.size):
            return old
        self._open.add(wider := Dim())
        return wider

    def dims(self, old: Dims | None, new: Dims | None) -> Dims | None:
        if old is None or new is None or len(old) != len(new):
            return None
        wider = tuple(map(self.dim, old, new))
        return old if wider == old else wider

    def store(self, old: Store | None, new: Store | None) -> Store | None:
        if old is None or new is None:
            return None
        wider = Store()
        wider.length, wider.declared = self.dim(old.length, new.length), self.dims(old.declared, new.declared)
        wider.empty = old.empty and new.empty
        if old.empty != new.empty:
            wider.shapes = new.shapes if old.empty else old.shapes
        else:
            wider.shapes = {number: self.dims(shape, new.shapes.get(number)) for number, shape in old.shapes.items()}
        return old if vars(wider) == vars(old) else wider

    def value(self, old: Symbolic, new: Symbolic) -> Symbolic:
        shape, store = self.dims(old.shape, new.shape), self.store(old.store, new.store)
        cells = self.dims(old.cells, new.cells) if shape is old.shape else None
        holds = shape is old.shape and cells is old.cells and store is old.store
        return old if holds else Symbolic(shape, cells, store)


def _with_stated(found: Symbolic, stated: PartialShape | None) -> Symbolic:
    if stated is None:
        return found
    if found.shape is None:
        return Symbolic(dims_of(stated), found.cells, found.store)
    pairs = list(zip(found.shape, stated, strict=False))
    if len(found.shape) != len(stated) or all(size is None or dim.size is not None for dim, size in pairs):
        return found
    shape = tuple(dim if size is None or dim.size is not None else Dim(size) for dim, size in pairs)
    return Symbolic(shape, found.cells, found.store)


def _plain(dims: Dims) -> PartialShape:
    return tuple([None if (size := dim.size) is None or size < 0 else size for dim in dims])


class _Inference:
    def __init__(self, enters_bodies: bool = True) -> None:
        self._enters_bodies = enters_bodies
        #: What holds for every time that a value's graph was gone through.
        self.shapes: dict[Value, PartialShape | None] = {}
        self._steps = 0
        self._running: list[Graph] = []
        #: The bodies that are run with arguments that we do not know.
        self._unseen: dict[Graph, None] = {}

    def run(self, graph: Graph, nodes: Sequence[Node], arguments: Sequence[Symbolic]) -> list[Symbolic]:
        pairs = zip(graph.arguments, arguments, strict=True)
        found = {value: _with_stated(given, value.stated) for value, given in pairs}
        self._running.append(graph)
        try:
            self._run_nodes(nodes, found)
        finally:
            self._running.pop()
        for value, symbolic in found.items():
            shape = None if symbolic.shape is None else _plain(symbolic.shape)
            self.shapes[value] = common_shape(self.shapes[value], shape) if value in self.shapes else shape
        return [found.get(value) or Symbolic() for value in graph.results]

    def _run_nodes(self, nodes: Sequence[Node], found: dict[Value, Symbolic]) -> None:
        """In order, but back to the head of a TensorFlow 1 loop for as long as its back edge brings news."""
        position = {node: number for number, node in enumerate(nodes)}
        pending, waiting, furthest = list(range(len(nodes))), set(nodes), -1
        heads: dict[Node, tuple[_Widening, Symbolic]] = {}
        while pending:
            number = heapq.heappop(pending)
            node, again, furthest = nodes[number], number <= furthest, max(furthest, number)
            waiting.remove(node)
            if is_loop_merge(node):
                outputs = self._loop_head(node, found, heads)
            elif node.op == ARGUMENT:
                continue
            else:
                outputs = self.outputs(node, [found.get(value) or Symbolic() for value in node.inputs])
            for value, output in zip(node.outputs, outputs, strict=False):
                found[value] = _with_stated(output, value.stated)
            for user in node.users if outputs and (again or node.op in BACK_EDGES) else ():
                if user in position and user not in waiting and (position[user] > number or is_loop_merge(user)):
                    waiting.add(user)
                    heapq.heappush(pending, position[user])

    def _loop_head(
        self, node: Node, found: dict[Value, Symbolic], heads: dict[Node, tuple[_Widening, Symbolic]]
    ) -> list[Symbolic]:
        """A Merge's outputs, or none if they stay as they were."""
        arrived = [found.get(v) or Symbolic() for v in node.inputs if v in found or v.node.op not in BACK_EDGES]
        widening, before = heads.get(node) or (_Widening(), None)
        now = reduce(widening.value, arrived, before or next(iter(arrived), Symbolic()))
        heads[node] = widening, now
        return [] if now is before else [now, Symbolic(())]

    def outputs(self, node: Node, inputs: Sequence[Symbolic]) -> list[Symbolic]:
        self._steps += 1
        op, rule = _InferringOp(node, inputs, self), rule_of(node)
        try:
            if rule is not None:
                return outputs_of(op, rule(op))
        except MISFITS:
            pass
        self._unseen.update(dict.fromkeys(node.bodies))
        return outputs_of(op, [])

    def call(self, body: Graph | None, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        if body is None or body in self._running or len(self._running) > _DEEPEST or self._steps > _MOST_STEPS:
            raise UnfollowedError
        if not self._enters_bodies:
            return [Symbolic(dims_of(value.shape)) for value in body.results]
        return self.run(body, body.order, arguments)

    def run_unseen(self) -> None:
        done: set[Graph] = set()
        while pending := [body for body in self._unseen if body not in done]:
            done.update(pending)
            for body in pending:
                self.run(body, body.order, [Symbolic() for _ in body.arguments])


class _InferringOp(Op):
    def __init__(self, node: Node, inputs: Sequence[Symbolic], inference: _Inference) -> None:
        super().__init__(node, inputs)
        self.inference = inference

    def call(self, body: Graph | None, arguments: Sequence[Symbolic]) -> list[Symbolic]:
        return self.inference.call(body, arguments)

    def loop(self, cond: Graph | None, body: Graph | None) -> list[Symbolic]:
        """Go round until a round changes nothing that is known."""
        widening, before, now = _Widening(), None, list(self.inputs)
        while now != before:
            results = self.call(body, now)
            before, now = now, [widening.value(old, new) for old, new in zip(now, results, strict=True)]
        self.call(cond, now)
        return now

    def either(self, values: Sequence[Symbolic]) -> Symbolic:
        return reduce(_Widening().value, values)

"""Writing out the functions that a graph calls.

A function's nodes join the scope of the call, so the MatMul in the function that `model/dense/StatefulPartitionedCall`
runs becomes `model/dense/MatMul`. Where one scope has several calls, the call's own name is the scope. These are the
names by which users ask for a tensor inside a function. The call stays, as an IdentityN of the results, so every name
of the old graph still means the same.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

from tfckpt._graph.graph import ARGUMENT, Graph, Node, ancestors
from tfckpt._graph.network import Network
from tfckpt._graph.passes.bodies import CONTROL_FLOW_OPS
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt.errors import UnsupportedError

#: Calls that each call the next twice would otherwise double the graph with every level.
MOST_NODES = 1_000_000
DEEPEST = 64


class _Inliner:
    def __init__(self) -> None:
        self.count = 0
        self.running: list[Graph] = []
        self.bodies: dict[Graph, Graph] = {}

    def graph(self, graph: Graph, skipped: Collection[Node] = (), first: Sequence[Node] = ()) -> Graph:
        rewriter = Rewriter(graph)
        self._copy(rewriter, list(dict.fromkeys([*first, *graph.order])), "", skipped=skipped)
        return rewriter.finish()

    def _enter(self, body: Graph) -> None:
        if body in self.running or len(self.running) >= DEEPEST:
            cause = f"calls itself, or lies more than {DEEPEST} calls deep, so it cannot be written out"
            raise UnsupportedError(cause, file=body.file, tensor=body.name)
        self.count += len(body.nodes)
        if self.count > MOST_NODES:
            raise UnsupportedError(f"has more than {MOST_NODES:,} ops once its calls are written out", file=body.file)
        self.running.append(body)

    def _body(self, _attribute: str, body: Graph) -> Graph:
        if body not in self.bodies:
            self._enter(body)
            self.bodies[body] = self.graph(body)
            self.running.pop()
        return self.bodies[body]

    def _copy(
        self,
        rewriter: Rewriter,
        nodes: list[Node],
        scope: str,
        after: Sequence[Node] = (),
        skipped: Collection[Node] = (),
    ) -> None:
        """`scope` ends in a slash, or is empty. Nodes with no source wait for `after`."""
        calls = Counter(node.scope for node in nodes if node.callee is not None and node not in skipped)
        own_names = not scope and rewriter.old.nodes is rewriter.new.reserved
        for node in nodes:
            name = None if own_names else node.name if node.name.startswith(scope) else scope + node.name
            body = node.callee
            if body is not None and node not in skipped and _fits(node, body):
                self._call(rewriter, node, body, name, alone=calls[node.scope] == 1 or not node.scope, after=after)
            elif own_names or node.op != ARGUMENT:
                attrs = with_bodies(node, self._body) if node.op in CONTROL_FLOW_OPS else None
                twin = rewriter.copy(node, name=name, attrs=attrs)
                if after and not twin.after and all(value.node.op == ARGUMENT for value in node.inputs):
                    twin.after = after

    def _call(
        self, outer: Rewriter, call: Node, body: Graph, name: str | None, alone: bool, after: Sequence[Node]
    ) -> None:
        self._enter(body)
        inputs, full_name = outer.inputs(call), name or call.name
        inner = outer.enter(body, inputs)
        # In a TensorFlow 1 loop or cond, a node runs only if it is tied to something inside.
        ties = [value.node for value in inputs[:1]] if call.op == body.name else []
        waits = [*after, *outer.after(call), *ties]
        self._copy(inner, body.order, full_name[: full_name.rfind("/") + 1] if alone else f"{full_name}/", waits)
        outer.leave(inner, call, name)
        self.running.pop()


def _fits(call: Node, body: Graph) -> bool:
    """A function with attributes for its types is a template, which only TensorFlow can fill in."""
    typed = all(value.dtype is not None for value in body.arguments)
    return typed and len(call.inputs) == len(body.arguments) and len(call.outputs) == len(body.results)


def inline_calls(graph: Graph) -> Graph:
    """The graph with every call written out, in its branches and loops too."""
    return _Inliner().graph(graph) if graph.functions else graph


def flattened(network: Network) -> Network:
    """The model with all calls but its saver's written out. The default signature has the first pick of names."""
    graph = network.graph
    if not graph.functions:
        return network
    saver = {graph.nodes[name] for name in network.saver or () if name in graph.nodes} if network.traced else ()
    default = next(iter(network.signatures.values()), None)
    served = ancestors(
        value.node for name in (default.outputs.values() if default else ()) if (value := graph.value(name))
    )
    return network.with_graph(_Inliner().graph(graph, saver, [node for node in graph.order if node in served]))

"""The order of the lines."""

from __future__ import annotations

from tfckpt._graph.graph import ARGUMENT, Graph, Node
from tfckpt._translate.primitives.builder import ABSENT, bodies_of, graphs_in
from tfckpt._translate.torch.idioms.peephole import uses_in
from tfckpt._translate.torch.idioms.views import VIEWS


def keep_chains_together(top: Graph) -> None:
    """A node that needs only one computed value, which nothing else needs, comes straight after that one.

    Then a layer, its norm and its activation share a line, though the graph had two branches take turns.
    """
    uses = uses_in(top)
    for graph in graphs_in(top):
        chains: list[list[Node]] = []
        ending_in: dict[Node, list[Node]] = {}
        for node in graph.nodes.values():
            computed = [value for value in node.inputs if value.node.op not in ("Const", ABSENT)]
            source = computed[0].node if len(computed) == 1 and uses[computed[0]] == 1 else None
            if source in ending_in and source and source.op != ARGUMENT and not bodies_of(node):
                chain = ending_in.pop(source)
                if node.op in VIEWS and "_source" in source.attrs:  # it is still the same thing, so it keeps the name
                    node.attrs = {**node.attrs, "_source": source.attrs["_source"]}
            else:
                chains.append(chain := [])
            chain.append(node)
            ending_in[node] = chain
        graph.nodes = {node.name: node for chain in chains for node in chain}

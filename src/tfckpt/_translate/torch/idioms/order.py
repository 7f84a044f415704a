"""The order of the lines."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.ops.layers import LAYER
from tfckpt._translate.primitives.builder import ABSENT, bodies_of, graphs_in
from tfckpt._translate.torch.idioms.peephole import uses_in
from tfckpt._translate.torch.idioms.views import VIEWS

_Chain: TypeAlias = list[Node]


def _computed(node: Node) -> list[Value]:
    return [value for value in node.inputs if value.node.op not in ("Const", ABSENT)]


def _chains(graph: Graph, uses: Counter[Value]) -> list[_Chain]:
    """A node that needs only one computed value, which nothing else needs, goes on with the chain of that value."""
    chains: list[_Chain] = []
    ending_in: dict[Node, _Chain] = {}
    for node in graph.nodes.values():
        computed = _computed(node)
        source = computed[0].node if len(computed) == 1 and uses[computed[0]] == 1 else None
        if source and source in ending_in and source.op != ARGUMENT and not bodies_of(node):
            chain = ending_in.pop(source)
            if node.op in VIEWS and "_source" in source.attrs:  # it is still the same thing, so it keeps the name
                node.attrs = {**node.attrs, "_source": source.attrs["_source"]}
        else:
            chains.append(chain := [])
        chain.append(node)
        ending_in[node] = chain
    return chains


def _can_wait(chain: _Chain, uses: Counter[Value], read_here: set[Value]) -> bool:
    """Whether it only works out a mask, a size or the like, for one later node."""
    if any(node.op == "Const" or LAYER in node.attrs or bodies_of(node) or node.outputs[1:] for node in chain):
        return False
    result, is_light = chain[-1].outputs[0], all(value.kind != "float" for value in _computed(chain[0]))
    is_light |= chain[0].op == "Shape" and chain[-1].op == "ConstantOfShape"
    return is_light and chain[0].op not in (ARGUMENT, ABSENT) and uses[result] == 1 and result in read_here


def keep_chains_together(top: Graph) -> None:
    """A layer, its norm and its activation then share a line, though the graph had two branches take turns."""
    uses = uses_in(top)
    for graph in graphs_in(top):
        read_here = {value for node in graph.nodes.values() for value in node.inputs}
        order = [node for node in graph.nodes.values() if node.op in ("Const", ABSENT)]
        waiting: dict[Value, _Chain] = {}
        for chain in _chains(graph, uses):
            whole = [*(node for value in chain[0].inputs for node in waiting.pop(value, ())), *chain]
            if _can_wait(chain, uses, read_here):
                waiting[chain[-1].outputs[0]] = whole
            else:
                order += whole
        graph.nodes = {node.name: node for node in order}

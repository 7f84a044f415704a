"""One op for every activation, so that blocks which differ only in theirs are found as one, as MobileNetV3's are."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter, rewrite
from tfckpt._graph.walks import grouped_by

_RECTIFIERS = ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "_Gelu")
#: By themselves these are gates. With more ops they make a swish or a mish.
_CURVES = (*_RECTIFIERS, "Sigmoid", "Softplus")


def _activations(graph: Graph) -> dict[Node, tuple[Value, list[Node]]]:
    """By its last node: what each is a function of, and all its nodes."""
    roots: dict[Node, Value] = {}
    for node in graph.order:
        data = [value for value in node.inputs if not (value.node.op == "Const" and value.shape == ())]
        sources = {roots.get(value.node, value) for value in data}
        if has(node, Trait.ELEMENTWISE) and not has(node, Trait.RANDOM | Trait.PASSES) and len(sources) == 1:
            roots[node] = sources.pop()
    found = {}
    for root, nodes in grouped_by(roots, roots.__getitem__).items():
        inside = set(nodes)
        exits = [node for node in nodes if not inside.issuperset(node.users) or node.outputs[0] in graph.results]
        is_curved = any(node.op in (_CURVES if nodes[1:] else _RECTIFIERS) for node in nodes)
        if is_curved and exits == nodes[-1:] and exits[0].outputs[0].dtype == root.dtype:
            found[nodes[-1]] = root, nodes
    return found


def with_one_activation(graph: Graph) -> tuple[Graph, dict[str, list[Node]]]:
    """A graph to search, in which each is a Relu, and the nodes that each Relu stands for. Nodes keep their names."""
    activations = _activations(graph)

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in activations:
            rewriter.copy(node, op="Relu", inputs=[rewriter[activations[node][0]]], attrs={})
        return node in activations

    return without_unused(rewrite(graph, visit)), {node.name: nodes for node, (_, nodes) in activations.items()}

"""Putting written-out arithmetic back into one node: `_Dropout(x, rate)`, which is always on, and `_Gelu(x)`.

Every library spells GELU differently. So its arithmetic is not matched: it is worked out at many points, and compared.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.dropout import Dropout, find_dropouts
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.passes.scalars import Decisions, Scalars
from tfckpt._graph.patterns import Matcher, Name, scalar_of
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.raising.layer_ops import is_float32
from tfckpt._lazy import np

_RATE = Name()

_CURVES = ("Erf", "Erfc", "Tanh")
#: None of these has a kink, so what agrees at the points agrees between them.
_SMOOTH = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Square", "Pow", *_CURVES)
_DEEPEST = 11


def _is_plain(dropout: Dropout) -> bool:
    """Whether each element has a chance of its own, and all parts lie in one graph."""
    x, noise, share = dropout.input, dropout.mask.noise, dropout.mask.share
    own_shape = any(dims.node.op == "Shape" and x in dims.node.inputs for dims in dropout.mask.random.inputs[:1])
    same_shape = own_shape or (x.shape is not None and None not in x.shape and noise.shape == x.shape)
    graphs = {value.node.graph for value in (x, share, dropout.output)}
    return same_shape and share.shape == () and len(graphs) == 1 and x.dtype == share.dtype == dropout.output.dtype


def fuse_dropout(graph: Graph) -> Graph:
    dropouts = find_dropouts(list(all_nodes(graph)), Scalars(Decisions(graph), {}))
    found = {each.output.node: each for each in dropouts if _is_plain(each)}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node not in found:
            return False
        x, mask = rewriter[found[node].input], found[node].mask
        rate = rewriter[mask.share]
        if mask.is_kept:
            complement = Matcher().match(1 - _RATE, rate)
            rate = complement[_RATE] if complement else Builder(rewriter.new, node.scope).op("Sub", 1, rate)
        if scalar_of(mask.share) == mask.is_kept:
            rewriter.replace(node, [x])
        else:
            rewriter.copy(node, op="_Dropout", inputs=[x, rate], attrs={})
        return True

    return without_unused(rewrite_throughout(graph, visit)) if found else graph


def _is_smooth(node: Node) -> bool:
    is_number = node.op == "Const" and not node.outputs[0].shape and node.stored is None
    return is_number or node.op in _SMOOTH


def _arithmetic(node: Node) -> set[Node]:
    """The smooth ops and the plain numbers that lead to the node."""
    found, latest = {node}, {node}
    for _ in range(_DEEPEST):
        latest = {value.node for step in latest for value in step.inputs if _is_smooth(value.node)}
        found |= latest
    return found


def _factors(node: Node, depth: int = 2) -> Iterator[Value]:
    for value in node.inputs if depth and node.op in ("Mul", "RealDiv") else ():
        yield value
        yield from _factors(value.node, depth - 1)


def fuse_gelu(graph: Graph) -> Graph:
    nodes = list(all_nodes(graph))
    if not any(node.op in _CURVES for node in nodes):
        return graph
    points = np.array([-100, -20, *np.linspace(-6, 6, 97), 20, 100])
    exact = points / 2 * (1 + np.vectorize(math.erf)(points / math.sqrt(2)))
    approximate = points / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (points + 0.044715 * points**3)))
    found: dict[Node, tuple[Value, bool]] = {}
    for node in nodes:
        arithmetic = _arithmetic(node) if node.op in ("Mul", "RealDiv") else ()
        if not any(step.op in _CURVES for step in arithmetic):
            continue
        # All that enters the arithmetic from outside is unknown, but for the value that is tried as x.
        unknown = {value: None for step in arithmetic for value in step.inputs if value.node not in arithmetic}
        for x in (x for x in _factors(node) if is_float32(x) and x.node.op != "Const"):
            result = Evaluator({**unknown, x: points}).array(node.outputs[0])
            for wanted in (exact, approximate):
                if result is not None and np.allclose(result, wanted, rtol=1e-6, atol=1e-6):
                    found[node] = x, wanted is approximate

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in found:
            rewriter.copy(node, op="_Gelu", inputs=[rewriter[found[node][0]]], attrs={"approximate": found[node][1]})
        return node in found

    return without_unused(rewrite_throughout(graph, visit)) if found else graph

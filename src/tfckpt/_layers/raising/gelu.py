"""Putting a GELU that was written out as arithmetic back into one node, `_Gelu(x)`, which has `approximate`.

Every library spells it differently. So the arithmetic is not matched: it is worked out at many points, and compared.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.evaluate import evaluate
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter
from tfckpt._lazy import Array, np

_CURVES = {"Erf": math.erf, "Erfc": math.erfc, "Tanh": math.tanh}
#: None of these has a kink, so what agrees at the points agrees between them.
_SMOOTH = ("Add", "AddV2", "Sub", "Mul", "RealDiv", "Neg", "Square", "Pow")
_DEEPEST = 10


def _worked_out(value: Value, known: dict[Value, Array], depth: int = 0) -> Array | None:
    """None if it depends on anything but the known values and plain numbers."""
    node = value.node
    if value in known:
        return known[value]
    if node.op == "Const":
        number = value.constant() if value.shape == () and node.stored is None else None
        return number if number is not None and number.dtype == np.float32 else None
    if depth > _DEEPEST or (node.op not in _SMOOTH and node.op not in _CURVES):
        return None
    inputs = []
    for source in node.inputs:
        if (array := _worked_out(source, known, depth + 1)) is None:
            return None
        inputs.append(array)
    outputs = [np.vectorize(_CURVES[node.op])(*inputs)] if node.op in _CURVES else evaluate(node, inputs)
    return known.setdefault(value, outputs[0]) if outputs else None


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
        for x in (x for x in _factors(node) if x.dtype and x.dtype.name == "float32" and x.node.op != "Const"):
            result = _worked_out(node.outputs[0], {x: points})
            for wanted in (exact, approximate):
                if result is not None and np.allclose(result, wanted, rtol=1e-6, atol=1e-6):
                    found[node] = x, wanted is approximate

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in found:
            rewriter.copy(node, op="_Gelu", inputs=[rewriter[found[node][0]]], attrs={"approximate": found[node][1]})
        return node in found

    return without_unused(rewrite_throughout(graph, visit)) if found else graph

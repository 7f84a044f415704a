"""One Softmax in place of its formula, or of the reshapes with which TensorFlow 1 applied it to more than two axes."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter
from tfckpt._layers.raising.layer_ops import has_shape_of, is_float32

_X, _AXIS = Name(), Name()
_LARGEST = Name(op("Max", _X, Name()))
_POWERS = Name(op("Exp", _X - _LARGEST))
_TOTAL = Name(op("Sum", _POWERS, _AXIS))
_ROWS = Name(op("Reshape", _X))
_EXACTLY = Matcher(through=lambda value: value)


def _is_over_last_axis(reduced: Value) -> bool:
    if reduced.node.op not in ("Max", "Sum"):
        return False
    x, axes = reduced.node.inputs[0], reduced.node.inputs[1].constant()
    is_last = axes is not None and axes.reshape(-1).tolist() in ([-1], [len(x.shape or ()) - 1])
    return is_last and bool(reduced.node.attrs.get("keep_dims"))


def _keeps_rows(rows: Value, x: Value) -> bool:
    """Whether a reshape of x to a matrix leaves its last axis as it is."""
    if len(rows.shape or ()) != 2 or not x.shape or rows.shape is None:
        return False
    if x.shape[-1] is not None:
        return rows.shape[-1] == x.shape[-1]
    target = rows.node.inputs[1].node
    last = target.inputs[1].node if target.op == "ConcatV2" and len(target.inputs) == 3 else target
    if last.op != "Slice" or last.inputs[0].node.op != "Shape" or last.inputs[0].node.inputs[0] is not x:
        return False
    start = last.inputs[1].constant()
    return start is not None and start.tolist() == [len(x.shape) - 1]


def _logits(node: Node) -> Value | None:
    """What the node gives the softmax of."""
    if node.op == "Reshape":
        found = _EXACTLY.match(op("Softmax", _ROWS), node.inputs[0])
        fits = found and _keeps_rows(found[_ROWS], found[_X]) and has_shape_of(node.outputs[0], found[_X])
    else:
        found = _EXACTLY.match(_POWERS / _TOTAL, node.outputs[0], dict.fromkeys((_LARGEST, _TOTAL), _is_over_last_axis))
        fits = found is not None
    return found[_X] if found and fits and is_float32(found[_X]) else None


def fuse_softmax(graph: Graph) -> Graph:
    ends = (node for node in all_nodes(graph) if node.op in ("RealDiv", "Reshape"))
    found = {node: x for node in ends if node.inputs[0].node.op in ("Exp", "Softmax") and (x := _logits(node))}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in found:
            rewriter.copy(node, op="Softmax", inputs=[rewriter[found[node]]], attrs={"T": found[node].dtype})
        return node in found

    return without_unused(rewrite_throughout(graph, visit)) if found else graph

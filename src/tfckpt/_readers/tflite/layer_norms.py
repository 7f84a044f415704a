"""Keras 2's layer norm, which reaches a TFLite file as the arithmetic of a batch norm whose channels are its rows."""

from __future__ import annotations

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.patterns import Match, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter

_X, _SHAPE, _EPSILON, _ONES, _ZEROS = Name(), Name(), Name(), Name(optional=True), Name(optional=True)
_THERE, _BACK, _AXES, _SAME_AXES = Name(), Name(), Name(), Name()
_ROWS = Name(op("Reshape", _X))
_TURNED = Name(op("Transpose", _ROWS, _THERE))
_MEAN = Name(op("Mean", _TURNED, _AXES))
_ROOT = op("Sqrt", op("Mean", op("Square", _TURNED - _MEAN), _SAME_AXES) + _EPSILON)
_NORM = op("Reshape", op("Transpose", _TURNED * _ONES / _ROOT - _MEAN * _ONES / _ROOT + _ZEROS, _BACK), _SHAPE)


def _is_along_the_last_axis(found: Match, result: Value) -> bool:
    evaluator, x, rows = Evaluator(), found[_X], found[_ROWS].shape
    numbers = [evaluator.integers(found[name]) for name in (_THERE, _BACK, _AXES, _SAME_AXES)]
    if numbers != [[0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 2], [0, 1, 2]] or found[_EPSILON].shape != ():
        return False
    if any(evaluator.filling(found[name]) != idle for name, idle in ((_ONES, 1), (_ZEROS, 0)) if name in found):
        return False
    if not x.shape or not x.shape[-1] or not rows or (rows[0], *rows[2:]) != (1, x.shape[-1], 1):
        return False
    shape = found[_SHAPE].node
    return (shape.op == "Shape" and shape.inputs[0] is x) or (result.shape == x.shape and x.shape.count(None) < 2)


def _plainly(rewriter: Rewriter, node: Node) -> bool:
    is_candidate = node.op == "Reshape" and node.inputs[0].node.op == "Transpose"
    found = Matcher().match(_NORM, node.outputs[0]) if is_candidate else None
    if not found or not _is_along_the_last_axis(found, node.outputs[0]):
        return False
    build, x = Builder(rewriter.new, node.scope, node.origin), rewriter[found[_X]]
    mean = build.op("Mean", x, [-1], keep_dims=True)
    variance = build.op("Mean", build.op("SquaredDifference", x, mean), [-1], keep_dims=True)
    factor = build.op("Rsqrt", build.op("AddV2", variance, rewriter[found[_EPSILON]]))
    rewriter.copy(node, op="Mul", inputs=[build.op("Sub", x, mean), factor], attrs={"T": x.dtype})
    return True


def with_plain_layer_norms(graph: Graph) -> Graph:
    means = (node for node in all_nodes(graph) if node.op == "Mean")
    return rewrite_throughout(graph, _plainly) if any(n.inputs[0].node.op == "Transpose" for n in means) else graph

"""Rewriting what current TensorFlow would refuse to run, or would get wrong."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import is_well_formed
from tfckpt._graph.patterns import ADDS, Match, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies

_INVERSE = Name(op("Rsqrt") * op("Const"))
_SCALED, _CENTRE = Name(Name() * _INVERSE), Name(op("Mean") * _INVERSE)
_NORM = _SCALED - _CENTRE + Name()


def _products(node: Node) -> Match | None:
    """Those of the norm that ends in this node, if any."""
    is_likely = node.op in ADDS and any(value.node.op == "Sub" for value in node.inputs)
    return Matcher().match(_NORM, node.outputs[0]) if is_likely else None


def guard_layer_norms(graph: Graph) -> Graph:
    """Keep TensorFlow from fusing a frozen layer norm wrongly.

    With oneDNN, TensorFlow 2.21 replaces `x * inv + (offset - mean * inv)` by one op when the scale and the offset are
    constants. That op gets an epsilon of 0.001, whatever the graph says. It fuses no node that has an ordering edge, so
    one of the two products is made to wait for the other, which changes no value.
    """
    nodes = graph.nodes.values()
    waits = {found[_CENTRE].node: found[_SCALED].node for found in map(_products, nodes) if found}
    if not waits and not any(map(is_well_formed, nodes)):
        return graph

    def visit(rewriter: Rewriter, node: Node) -> bool:
        attrs = with_bodies(node, lambda _, body: guard_layer_norms(body)) if is_well_formed(node) else None
        rewriter.copy(node, attrs=attrs)
        return True

    guarded = rewrite(graph, visit)
    for later, earlier in waits.items():
        twin = guarded.nodes[later.name]
        twin.after = list(dict.fromkeys([*twin.after, guarded.nodes[earlier.name]]))
    return guarded


def _buckets(build: Builder, values: Value, boundaries: Value) -> Value:
    """The position of the first boundary that is not below each value, or else of the last boundary."""

    def integers(numbers: object) -> Value:
        constant = build.constant(numbers)
        constant.node.after = [values.node]  # this keeps it inside the values' loop or branch
        return constant

    row = integers([1, -1])
    position = build.op("LowerBound", build.op("Reshape", boundaries, row), build.op("Reshape", values, row))
    last = build.op("Sub", build.op("Size", boundaries), integers(1))
    capped = build.op("Maximum", build.op("Minimum", position, last), integers(0))
    return build.op("Reshape", capped, integers([-1]))


def modernize(rewriter: Rewriter, node: Node) -> bool:
    """Write nodes that compute the same, if TensorFlow 2 cannot run the op. tf.Transform bucketizes this way."""
    count = len(node.outputs)
    if node.op != "BoostedTreesBucketize" or len(node.inputs) != 2 * count:
        return False
    inputs = rewriter.inputs(node)
    results = [
        _buckets(Builder(rewriter.new, f"{node.name}/feature_{number}"), inputs[number], inputs[count + number])
        for number in range(count)
    ]
    rewriter.copy(node, op="IdentityN", inputs=results, attrs={"T": tuple(value.dtype for value in results)})
    return True

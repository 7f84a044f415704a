"""Ops that TensorFlow 2 still imports but can no longer run, rewritten in ops that it has."""

from __future__ import annotations

from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.rewrite import Rewriter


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
    """Write nodes that compute the same, if the op is retired. Models exported with tf.Transform bucketize this way."""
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

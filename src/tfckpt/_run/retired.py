"""Ops that TensorFlow 2 still imports but can no longer run, rewritten in ops that it has."""

from __future__ import annotations

from tfckpt._graph.graph import Port, attr
from tfckpt._graph.prune import constant, new_node
from tfckpt._lazy import np
from tfckpt._proto import Message
from tfckpt._tensors.constants import from_array
from tfckpt._tensors.dtypes import BY_NAME

_FLOAT, _INT = BY_NAME["float32"].enum, BY_NAME["int32"].enum


def _buckets(scope: str, values: Port, boundaries: Port) -> list[Message]:
    """The position of the first boundary that is not below each value, or else of the last boundary."""

    def integers(name: str, value: object) -> Message:
        return constant(f"{scope}/{name}", from_array(np.array(value, "int32")), [f"^{values.node}"])

    def node(name: str, op: str, *inputs: str | Port, **types: int) -> Message:
        return new_node(f"{scope}/{name}", op, [f"{scope}/{i}" if isinstance(i, str) else i for i in inputs], **types)

    return [
        *(integers("row", [1, -1]), integers("flat", [-1]), integers("one", 1), integers("zero", 0)),
        node("values", "Reshape", values, "row", T=_FLOAT),
        node("boundaries", "Reshape", boundaries, "row", T=_FLOAT),
        node("position", "LowerBound", "boundaries", "values", T=_FLOAT),
        node("count", "Size", boundaries, T=_FLOAT),
        node("last", "Sub", "count", "one", T=_INT),
        node("capped", "Minimum", "position", "last", T=_INT),
        node("floored", "Maximum", "capped", "zero", T=_INT),
        node("result", "Reshape", "floored", "flat", T=_INT),
    ]


def modernized(node: Message, inputs: list[Port]) -> list[Message]:
    """The node, or nodes that compute the same. Models exported with tf.Transform bucketize this way."""
    count = attr(node, "num_features").i
    if node.op != "BoostedTreesBucketize" or len(inputs) != 2 * count:
        return [node]
    groups = [_buckets(f"{node.name}/feature_{k}", inputs[k], inputs[count + k]) for k in range(count)]
    waits = [text for text in node.input if text.startswith("^")]
    result = new_node(node.name, "IdentityN", [*(group[-1].name for group in groups), *waits], T=[_INT] * count)
    return [*(inner for group in groups for inner in group), result]

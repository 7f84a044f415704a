"""Putting dilated convolutions back together.

TensorFlow often writes one as SpaceToBatchND, a plain convolution and BatchToSpaceND. The three compute the same as
padding by the first one's paddings less the last one's crops, and then convolving with gaps.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_node
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import ADDS, Match, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.walks import reach
from tfckpt._lazy import Array, np

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
#: The shapes of one remainder, or of one for each axis.
_REMAINDERS = ((), (1,), (2,), (3,))

_BLOCKS, _SAME_BLOCKS, _AXIS = Name(), Name(), Name()
_SPREAD = Name(op("SpaceToBatchND", Name(), _BLOCKS))
#: A 1-D convolution has an axis added for it.
_CONV = Name(op(" ".join(_CONVOLUTIONS), _SPREAD | op("ExpandDims", _SPREAD, _AXIS)))
_SQUEEZE = Name(op("Squeeze", _CONV))
_DILATED = op("BatchToSpaceND", _CONV | _SQUEEZE, _SAME_BLOCKS)


def _before_bias(value: Value) -> Value:
    return value.node.inputs[0] if value.node.op == "BiasAdd" and value.node.inputs else value


def _dilations(found: Match) -> list[int] | None:
    integers, conv = Evaluator().integers, _before_bias(found[_CONV]).node.attrs
    blocks, rank = integers(found[_BLOCKS]), len(conv["strides"])
    added = integers(found[_AXIS]) if _AXIS in found else []
    squeezed = _before_bias(found[_SQUEEZE]).node.attrs["squeeze_dims"] if _SQUEEZE in found else []
    if blocks is None or added is None or blocks != integers(found[_SAME_BLOCKS]):
        return None
    if [axis % rank for axis in added] != [axis % rank for axis in squeezed] or (_SQUEEZE in found and not added):
        return None  # the axes are not put back as they were
    if conv["padding"] != "VALID" or {*conv["strides"], *conv["dilations"]} != {1}:
        return None  # these would apply to each block, and not to the whole
    dilations = [1, *blocks] + [1] * (rank - len(blocks) - len(added) - 1)
    for axis in added:
        dilations.insert(axis % rank, 1)
    channels = 1 if conv["data_format"][1] == "C" else -1
    return dilations if len(dilations) == rank and dilations[0] == dilations[channels] == 1 else None


def _terms(value: Value) -> Sequence[Value]:
    """The inputs, if the op only picks, joins or adds their elements."""
    node = value.node
    if node.op == "StridedSlice" and all(index.node.op == "Const" for index in node.inputs[1:]):
        return node.inputs[:1]
    return node.inputs if node.op in (*ADDS, "Pack", "ConcatV2") else ()


def _fixed_amounts(paddings: Value, crops: Value) -> Array | None:
    """The paddings less the crops, if that is the same for any input.

    For a free size, TensorFlow pads by a remainder more, and crops by just that. Both are sums of the remainders, so it
    is enough to try each of them alone.
    """
    ends = [value for value in reach([paddings, crops], _terms) if not _terms(value) and value.node.op != "Const"]
    if len(ends) > 3 or any(value.node.op != "FloorMod" or value.shape not in _REMAINDERS for value in ends):
        return None
    zeros = {value: np.zeros([size or 0 for size in value.shape or ()], np.int32) for value in ends}
    ones = ({end: row.reshape(zero.shape)} for end, zero in zeros.items() for row in np.eye(zero.size, dtype=np.int32))
    results = []
    for trial in ({}, *ones):
        added, cut = map(Evaluator(zeros | trial).array, (paddings, crops))
        if added is None or cut is None:
            return None
        results.append(added - cut)
    return results[0] if all(np.array_equal(results[0], other) for other in results) else None


def _padded(build: Builder, x: Value, paddings: Value, crops: Value, count: int, rank: int) -> Value:
    """Where the crops are the larger, the paddings are negative. ONNX and PyTorch then cut."""
    others = [[1, rank - count - 1], [0, 0]]
    if (amounts := _fixed_amounts(paddings, crops)) is None:
        return build.op("Pad", x, build.op("Pad", build.op("Sub", paddings, crops), others))
    return build.op("Pad", x, np.pad(amounts, others)) if amounts.any() else x


def _join(rewriter: Rewriter, end: Node) -> bool:
    found = Matcher(_before_bias).match(_DILATED, end.outputs[0]) if end.op == "BatchToSpaceND" else None
    if not found or not (dilations := _dilations(found)):
        return False
    start, steps = _before_bias(found[_SPREAD]).node, [end]
    while (earlier := steps[0].inputs[0].node) is not start:
        steps.insert(0, earlier)
    x, blocks, paddings = rewriter.inputs(start)
    count, rank = len(Evaluator().integers(blocks) or ()), len(dilations) - (_AXIS in found)
    paddings.shape = (count, 2)
    x = _padded(Builder(rewriter.new, start.name, start.origin), x, paddings, rewriter[end.inputs[2]], count, rank)
    for node in steps[:-1]:
        attrs = {**node.attrs, "dilations": tuple(dilations)} if node.op in _CONVOLUTIONS else node.attrs
        inputs = [x, *rewriter.inputs(node)[1:]]
        if node is steps[-2]:  # the result keeps the name that the model has for it
            twin = rewriter.copy(end, op=node.op, inputs=inputs, attrs=attrs)
        else:
            name = rewriter.new.fresh_name(f"{node.name}/dilated")
            twin = rewriter.new.add(name, node.op, inputs, attrs, [(x.dtype, None)])
            infer_node(twin)
        twin.origin, x = node.origin, twin.outputs[0]
    return True


def join_dilations(graph: Graph) -> Graph:
    """For export only: TensorFlow's own Pad refuses the negative paddings that this may write."""
    if not any(node.op == "BatchToSpaceND" for node in all_nodes(graph)):
        return graph
    return without_unused(rewrite_throughout(graph, _join))

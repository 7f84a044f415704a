"""Putting dilated convolutions back together.

TensorFlow often writes one as SpaceToBatchND, a plain convolution and BatchToSpaceND. The three compute the same as
padding by the first one's paddings less the last one's crops, and then convolving with gaps.
"""

from __future__ import annotations

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import Match, Matcher, Name, op
from tfckpt._graph.rewrite import Rewriter
from tfckpt._lazy import np

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")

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


def _padded(build: Builder, x: Value, paddings: Value, crops: Value, rank: int) -> Value:
    """Where the crops are the larger, the paddings are negative. ONNX and PyTorch then cut."""
    added, cut = paddings.constant(), crops.constant()
    count = len(added) if added is not None else (paddings.shape or crops.shape or (0,))[0] or 0
    others = [[1, rank - count - 1], [0, 0]]
    if added is not None and cut is not None:
        return build.op("Pad", x, np.pad(added - cut, others))
    return build.op("Pad", x, build.op("Pad", build.op("Sub", paddings, crops), others))


def _join(rewriter: Rewriter, end: Node) -> bool:
    found = Matcher(_before_bias).match(_DILATED, end.outputs[0]) if end.op == "BatchToSpaceND" else None
    if not found or not (dilations := _dilations(found)):
        return False
    start, steps = _before_bias(found[_SPREAD]).node, [end]
    while (earlier := steps[0].inputs[0].node) is not start:
        steps.insert(0, earlier)
    x, blocks, paddings = rewriter.inputs(start)
    paddings.shape, rank = (len(Evaluator().integers(blocks) or ()), 2), len(dilations) - (_AXIS in found)
    x = _padded(Builder(rewriter.new, start.name, start.origin), x, paddings, rewriter[end.inputs[2]], rank)
    for node in steps[:-1]:
        attrs = {**node.attrs, "dilations": tuple(dilations)} if node.op in _CONVOLUTIONS else node.attrs
        name = rewriter.new.fresh_name(f"{node.name}/dilated")
        twin = rewriter.new.add(name, node.op, [x, *rewriter.inputs(node)[1:]], attrs, [(x.dtype, None)])
        twin.origin, x = node.origin, twin.outputs[0]
    rewriter.alias(end, x)
    return True


def join_dilations(graph: Graph) -> Graph:
    """For export only: TensorFlow's own Pad refuses the negative paddings that this may write."""
    if not any(node.op == "BatchToSpaceND" for node in all_nodes(graph)):
        return graph
    return without_unused(rewrite_throughout(graph, _join))

"""Putting dilated convolutions back together.

TensorFlow often writes one as SpaceToBatchND, a plain convolution and BatchToSpaceND. The three compute the same as
padding by the first one's paddings less the last one's crops, and then convolving with gaps.
"""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, Value, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter
from tfckpt._lazy import np

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")


def _chain(end: Node) -> list[Node] | None:
    """The nodes from the SpaceToBatchND to the one before `end`. A 1-D convolution has an axis added for it."""
    chain = [end.inputs[0].node]
    while chain[0].op in (*_CONVOLUTIONS, "BiasAdd", "ExpandDims", "Squeeze") and chain[0].inputs:
        chain.insert(0, chain[0].inputs[0].node)
    ops = ["Conv" if node.op in _CONVOLUTIONS else node.op for node in chain if node.op != "BiasAdd"]
    fits = ops in (["SpaceToBatchND", "Conv"], ["SpaceToBatchND", "ExpandDims", "Conv", "Squeeze"])
    return chain if fits and chain[1].op != "BiasAdd" else None


def _dilations(chain: list[Node], end: Node) -> list[int] | None:
    blocks, again = chain[0].inputs[1].constant(), end.inputs[1].constant()
    if blocks is None or again is None or blocks.tolist() != again.tolist():
        return None
    conv = next(node for node in chain if node.op in _CONVOLUTIONS)
    dilations, rank = [1, *blocks.tolist()], len(conv.attrs["strides"])
    dilations += [1] * (rank - len(dilations) - (chain[1] is not conv))
    if chain[1] is not conv:
        added = chain[1].inputs[1].constant()
        squeezed = next(node for node in chain if node.op == "Squeeze").attrs["squeeze_dims"]
        if added is None or [axis % rank for axis in squeezed] != [added.item() % rank]:
            return None
        dilations.insert(added.item() % rank, 1)
    is_plain = conv.attrs["padding"] == "VALID" and {*conv.attrs["strides"], *conv.attrs["dilations"]} == {1}
    channels = 1 if conv.attrs["data_format"][1] == "C" else -1
    return dilations if is_plain and len(dilations) == rank and dilations[0] == dilations[channels] == 1 else None


def _padded(build: Builder, x: Value, paddings: Value, crops: Value, rank: int) -> Value:
    """Where the crops are the larger, the paddings are negative. ONNX and PyTorch then cut."""
    added, cut = paddings.constant(), crops.constant()
    count = len(added) if added is not None else (paddings.shape or crops.shape or (0,))[0] or 0
    others = [[1, rank - count - 1], [0, 0]]
    if added is not None and cut is not None:
        return build.op("Pad", x, np.pad(added - cut, others))
    return build.op("Pad", x, build.op("Pad", build.op("Sub", paddings, crops), others))


def _join(rewriter: Rewriter, end: Node) -> bool:
    chain = _chain(end) if end.op == "BatchToSpaceND" else None
    dilations = chain and _dilations(chain, end)
    if not chain or not dilations:
        return False
    start, rank = chain[0], len(dilations) - (chain[1].op == "ExpandDims")
    x, _, paddings = rewriter.inputs(start)
    paddings.shape = (start.inputs[1].node.attrs["value"].size, 2)
    x = _padded(Builder(rewriter.new, start.name, start.origin), x, paddings, rewriter[end.inputs[2]], rank)
    for node in chain[1:]:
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

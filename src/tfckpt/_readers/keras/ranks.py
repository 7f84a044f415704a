"""How many axes an op's outputs have. Which ops a layer stands for depends on that, so it is needed before the
graph is whole and its shapes can be inferred.
"""

from __future__ import annotations

from collections.abc import Iterable
from itertools import repeat

from tfckpt._graph.graph import Node, Value, rank_of
from tfckpt._graph.ops import Trait, has, source_of

REDUCTIONS = frozenset({"Sum", "Mean", "Prod", "Max", "Min", "Any", "All"})
_LIKE_FIRST_INPUT = (
    "BiasAdd Softmax LogSoftmax Pad PadV2 MirrorPad ConcatV2 Transpose ReverseV2 Tile Slice SplitV ZerosLike OnesLike "
    "Cumsum Cumprod TopKV2 Bucketize SpaceToBatchND BatchToSpaceND DepthToSpace SpaceToDepth MatrixBandPart Conv2D "
    "Conv3D DepthwiseConv2dNative MaxPool MaxPool3D AvgPool AvgPool3D ResizeBilinear ResizeNearestNeighbor "
    "ResizeBicubic ResizeArea ScaleAndTranslate ExtractImagePatches"
)
_KEEP_RANK = frozenset(_LIKE_FIRST_INPUT.split())
_FIXED = {"Shape": 1, "Range": 1, "Size": 0, "MatMul": 2, "Conv2DBackpropInput": 4, "Conv3DBackpropInputV2": 5}
_CHANGES = {"ExpandDims": 1, "Pack": 1, "OneHot": 1, "Unpack": -1, "ArgMax": -1, "ArgMin": -1}
#: The input that holds the shape of the output.
_SHAPE_INPUT = {"Reshape": 1, "BroadcastTo": 1, "Fill": 0, "RandomUniform": 0}


def ranks_after(node: Node) -> Iterable[int | None]:
    """For each output, its rank or None. There may be more or fewer items than outputs."""
    ranks = [rank_of(value) for value in node.inputs]
    if has(node, Trait.PASSES):
        return ranks
    if node.op.startswith("FusedBatchNorm"):
        return ranks[:1]
    if node.op in _FIXED:
        return [_FIXED[node.op]]
    if node.op in _SHAPE_INPUT:
        return [_length(node.inputs[_SHAPE_INPUT[node.op]])]
    known = [rank for rank in ranks if rank is not None]
    return repeat(_rank(node, known)) if known and len(known) == len(ranks) else ()


def _length(vector: Value) -> int | None:
    vector = source_of(vector, ("Cast",))
    node = vector.node
    if node.op == "Pack":
        return len(node.inputs)
    if node.op == "Shape":
        return rank_of(node.inputs[0])
    values = vector.constant()
    return None if values is None else values.size


def _rank(node: Node, ranks: list[int]) -> int | None:
    op, attrs, first = node.op, node.attrs, ranks[0]
    if op in _KEEP_RANK:
        return first
    if has(node, Trait.ELEMENTWISE) or op.startswith("BatchMatMul") or op in ("Split", "Select"):
        return max(ranks)
    if op in _CHANGES:
        return first + _CHANGES[op]
    if op in REDUCTIONS:
        count = 0 if attrs["keep_dims"] else _length(node.inputs[1])
        return None if count is None else first - count
    if op == "Squeeze":
        return first - len(attrs["squeeze_dims"]) if attrs["squeeze_dims"] else None
    if op == "StridedSlice":
        return first + int(attrs["new_axis_mask"].bit_count() - attrs["shrink_axis_mask"].bit_count())
    if op == "GatherV2":
        return first + ranks[1] - 1 - int(attrs["batch_dims"])
    if op == "Einsum":
        operands, _, result = attrs["equation"].replace("...", ".").partition("->")
        pairs = zip(operands.split(","), ranks, strict=True)
        spare = max((rank - len(letters) for letters, rank in pairs if "." in letters), default=0)
        return len(result) + (spare if "." in result else 0)
    return None

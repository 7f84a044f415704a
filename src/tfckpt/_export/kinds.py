"""What kind of weight a tensor is: by the op that consumes it, or failing that by its name."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from tfckpt._export.consumers import Consumer
from tfckpt._graph.graph import attr
from tfckpt._tensors.regions import Shape

Layout = Literal["kept", "turned", "depthwise"]


class Kind(NamedTuple):
    label: str
    layout: Layout = "kept"
    #: PyTorch's name for the parameter.
    leaf: str | None = None


DENSE = Kind("dense", "turned", "weight")
DENSE_AS_IS = Kind("dense, already [out, in]", "kept", "weight")
CONVOLUTION = Kind("convolution", "turned", "weight")
DEPTHWISE = Kind("depthwise", "depthwise", "weight")
EMBEDDING = Kind("embedding", "kept", "weight")
BIAS = Kind("bias", "kept", "bias")
UNKNOWN = Kind("unrecognised")
FLAT = Kind("no axes to turn")
_NORM_LEAVES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}

# A transposed convolution is [..., out, in] in TensorFlow and [in, out, ...] in PyTorch: the same turn.
_CONVOLUTIONS = re.compile(r"Conv|Conv[23]D(?:BackpropInput(?:V2)?)?|_FusedConv2D")
_PRODUCTS = {
    **dict.fromkeys(("MatMul", "_FusedMatMul", "SparseMatMul"), ("transpose_a", "transpose_b")),
    **dict.fromkeys(("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"), ("adj_x", "adj_y")),
}
_LOOKUPS = re.compile(r"Gather(?:V2)?|ResourceGather|SparseSegment(?:Sum|Mean|SqrtN)\w*")
_KERNEL_WORD = re.compile(r"(?:^|[^a-z])(?:kernels?|weights?|filters?|matrix|w|dw)(?:$|[^a-z])", re.IGNORECASE)
_EMBEDDING_WORD = re.compile(r"embed|(?:^|[^a-z])(?:emb|wte|wpe)(?:$|[^a-z])", re.IGNORECASE)


def _of_product(use: Consumer) -> Kind:
    """x @ W has W as [in, out], and W @ x as [out, in]."""
    turned = attr(use.node, _PRODUCTS[use.node.op][use.slot]).b != use.flipped
    return DENSE if (use.slot == 1) != turned else DENSE_AS_IS


def _of_einsum(use: Consumer) -> Kind | None:
    operands, _, result = attr(use.node, "equation").s.decode("latin-1").partition("->")
    axes = "".join(operands.split(",")[use.slot : use.slot + 1])
    summed = [axis not in result for axis in (axes[::-1] if use.flipped else axes)]
    return DENSE if summed == [True, False] else DENSE_AS_IS if summed == [False, True] else None


def _of_use(use: Consumer, rank: int) -> Kind | None:
    op, slot = use.node.op, use.slot
    if rank == 2 and slot < 2 and op in _PRODUCTS:
        return EMBEDDING if use.partner == "OneHot" else _of_product(use)
    if rank == 2 and op == "Einsum":
        return _of_einsum(use)
    if rank == 2 and slot == 0 and _LOOKUPS.fullmatch(op):
        return EMBEDDING
    if rank > 2 and slot == 1 and op == "DepthwiseConv2dNative":
        return DEPTHWISE
    if rank > 2 and slot == 1 and _CONVOLUTIONS.fullmatch(op):
        return CONVOLUTION
    if rank == 1 and 1 <= slot <= 4 and op.startswith("FusedBatchNorm"):
        return Kind("batch norm", leaf=list(_NORM_LEAVES.values())[slot - 1])
    added = op in ("Add", "AddV2") and (use.partner in _PRODUCTS or _CONVOLUTIONS.fullmatch(use.partner))
    return BIAS if rank == 1 and (added or (slot == 1 and op.startswith("BiasAdd"))) else None


def by_use(uses: Iterable[Consumer], shape: Shape) -> tuple[Kind, str] | None:
    """The kind, and why. An embedding that is also the output layer stays an embedding."""
    found = [(kind, use.node) for use in uses if (kind := _of_use(use, len(shape)))]
    if not found:
        return None
    kind, node = next((pair for pair in found if pair[0] == EMBEDDING), found[0])
    shared = kind != EMBEDDING and any(other.layout != kind.layout for other, _ in found)
    return kind, f"{node.op} {node.name!r}" + (", the first of uses that disagree" if shared else "")


def by_name(name: str, key: str, shape: Shape) -> Kind:
    """`key` may tell the layer's class where `name` does not, as in a Keras 3 file."""
    scope, _, leaf = name.rpartition("/")
    layer, rank = scope.rpartition("/")[2], len(shape)
    hint = f"{layer}/{leaf} {key.rpartition('/vars/')[0].rpartition('/')[2]}".lower()
    if leaf.endswith(".weight"):  # PyTorch's already
        return UNKNOWN
    if rank == 1 and leaf in _NORM_LEAVES:
        return Kind("normalisation", leaf=_NORM_LEAVES[leaf])
    if rank == 1 and leaf in ("bias", "biases", "b"):
        return BIAS
    # `embedding_projection/kernel` is a dense layer, but `embedding/weights` is a table.
    if rank == 2 and not leaf.endswith("kernel") and _EMBEDDING_WORD.search(f"{layer}/{leaf}"):
        return EMBEDDING
    if rank == 2 and "symbol_modality" in name:  # Tensor2Tensor's embeddings
        return EMBEDDING
    if not _KERNEL_WORD.search(leaf):
        return UNKNOWN if rank > 1 else FLAT
    if rank == 2:
        # BERT's own code keeps its classifiers as [out, in].
        return DENSE_AS_IS if leaf == "output_weights" else DENSE
    # Keras 3 calls every kernel `kernel`, and `conv_dw_1` and `block1_dwconv` are its own models' layers.
    abbreviated = rank == 4 and shape[-1] == 1 and re.search(r"(?:^|_)dw(?:conv|_|\d|$)", layer.lower())
    if rank in (3, 4) and "pointwise" not in leaf and (abbreviated or re.search("depth_?wise", hint)):
        return DEPTHWISE
    # Attention keeps its heads in a third axis.
    return CONVOLUTION if rank in (4, 5) or (rank == 3 and re.search("conv|pointwise", hint)) else UNKNOWN

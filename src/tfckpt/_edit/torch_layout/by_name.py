"""Guessing what a weight is from its name, where no graph tells."""

from __future__ import annotations

import re

from tfckpt._edit.torch_layout.arrangement import Arrangement, turned
from tfckpt._edit.weight_names import BIAS_WORDS, EMBEDDING_WORD, KERNEL_WORD
from tfckpt._storage.tensors.regions import Shape

_EMBEDDING = Arrangement("embedding", "weight")
_UNKNOWN = Arrangement("unrecognised")
_NORM_LEAVES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}


def arrangement_by_name(name: str, key: str, shape: Shape) -> Arrangement:
    """`key` may tell the layer's class where `name` does not, as in a Keras 3 file."""
    scope, _, leaf = name.rpartition("/")
    layer, rank = scope.rpartition("/")[2], len(shape)
    hint = f"{layer}/{leaf} {key.rpartition('/vars/')[0].rpartition('/')[2]}".lower()
    if leaf.endswith(".weight"):  # PyTorch's already
        return _UNKNOWN
    if rank == 1 and leaf in _NORM_LEAVES:
        return Arrangement("normalisation", _NORM_LEAVES[leaf])
    if rank == 1 and leaf in BIAS_WORDS:
        return Arrangement("bias", "bias")
    # `embedding_projection/kernel` is a dense layer, but `embedding/weights` is a table.
    if rank == 2 and not leaf.endswith("kernel") and EMBEDDING_WORD.search(f"{layer}/{leaf}"):
        return _EMBEDDING
    if rank == 2 and "symbol_modality" in name:  # Tensor2Tensor's embeddings
        return _EMBEDDING
    if not KERNEL_WORD.search(leaf):
        return _UNKNOWN if rank > 1 else Arrangement("no axes to turn")
    if rank == 2 and leaf == "output_weights":  # BERT's own code keeps its classifiers as [out, in]
        return Arrangement("dense, already [out, in]", "weight")
    if rank == 2:
        return Arrangement("dense", "weight", turned(2))
    # Keras 3 calls every kernel `kernel`, and `conv_dw_1` and `block1_dwconv` are its own models' layers.
    abbreviated = rank == 4 and shape[-1] == 1 and re.search(r"(?:^|_)dw(?:conv|_|\d|$)", layer.lower())
    if rank in (3, 4) and "pointwise" not in leaf and (abbreviated or re.search("depth_?wise", hint)):
        return Arrangement("depthwise", "weight", (rank - 2, rank - 1, *range(rank - 2)), depthwise=True)
    # Attention keeps its heads in a third axis.
    if rank in (4, 5) or (rank == 3 and re.search("conv|pointwise", hint)):
        return Arrangement("convolution", "weight", turned(rank))
    return _UNKNOWN

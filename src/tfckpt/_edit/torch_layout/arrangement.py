"""How one weight's axes lie in PyTorch: by the layer that reads it or, where no graph tells, by its name."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._analysis.weight_names import BIAS_WORDS, EMBEDDING_WORD, KERNEL_WORD
from tfckpt._graph.shapes import inverse
from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._storage.tensors.data import Data, Reshaped
from tfckpt._storage.tensors.regions import Shape
from tfckpt._storage.tensors.transposed import Grouped, Transposed

_LEAVES = {"bias": "bias", "offset": "bias", "mean": "running_mean", "variance": "running_var", "peephole": None}
_WINDOW = "DHW"
_NORM_LEAVES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}


class Arrangement(NamedTuple):
    label: str
    #: PyTorch's name for the parameter, where it has one.
    leaf: str | None = None
    #: PyTorch's axis i is the stored axis `order[i]`. Empty where the axes stay as they are.
    order: tuple[int, ...] = ()
    #: Whether PyTorch's first axis is two stored ones, the channels and the multiplier of a depthwise kernel.
    depthwise: bool = False
    #: What the stored values are reshaped to first, where PyTorch has one axis for the heads and their width.
    joined: Shape = ()

    def to_torch(self, data: Data) -> Data:
        if self.joined:
            return _transposed(Reshaped(data, self.joined), self.order)
        if not self.depthwise:
            return _transposed(data, self.order)
        channels, multiplier, *window = self.order
        return _transposed(Grouped(_transposed(data, (*window, channels, multiplier))), turned(len(self.order)))

    def from_torch(self, data: Data, stored: Shape) -> Data:
        """The inverse. `data` must have the shape that `to_torch` gives."""
        if self.joined:
            return Reshaped(_transposed(data, inverse(self.order)), stored)
        if not self.depthwise:
            return _transposed(data, inverse(self.order))
        channels, multiplier, *window = self.order
        grouped = _transposed(data, inverse(turned(len(self.order))))
        order = (*window, channels, multiplier)
        return _transposed(Reshaped(grouped, tuple(stored[axis] for axis in order)), inverse(order))


_EMBEDDING = Arrangement("embedding", "weight")
_UNKNOWN = Arrangement("unrecognised")


def turned(rank: int) -> tuple[int, ...]:
    """From TensorFlow's usual [window..., in, out] to [out, in, window...]. A dense kernel has no window."""
    return (rank - 1, rank - 2, *range(rank - 2))


def _transposed(data: Data, order: Sequence[int]) -> Data:
    return data if list(order) == sorted(order) else Transposed(data, order)


def _is_plain_einsum(layer: Layer) -> bool:
    """Whether it is a dense layer whose kernel has an axis for attention's heads, and a bias for every output."""
    kernel, bias = layer.part("kernel"), layer.part("bias")
    if layer.kind != "dense" or kernel is None or not re.fullmatch("I+O+", kernel.axes):
        return False
    return bias is None or bias.weight.shape == kernel.weight.shape[kernel.axes.count("I") :]


def arrangement_in(layer: Layer, weight: LayerWeight) -> Arrangement:
    """By the way that the layer's op reads the weight."""
    axes, shape = weight.axes, weight.weight.shape
    if weight.part == "bias" and len(shape) > 1 and _is_plain_einsum(layer):
        return Arrangement("bias", "bias", joined=(math.prod(shape),))
    if weight.part == "kernel" and len(axes) > 2 and _is_plain_einsum(layer):
        matrix = math.prod(shape[: axes.count("I")]), math.prod(shape[axes.count("I") :])
        return Arrangement(layer.kind, "weight", turned(2), joined=matrix)
    if weight.part not in ("kernel", "recurrent_kernel", "table"):
        return Arrangement("bias" if weight.part == "bias" else layer.kind, _LEAVES.get(weight.part, "weight"))
    leading = {"embedding": "VO", "transposed convolution": "IO", "depthwise convolution": "IM"}.get(layer.kind, "OI")
    wanted = leading + "".join(letter for letter in _WINDOW if letter in axes)
    if sorted(wanted) != sorted(axes):
        return Arrangement(layer.kind, "weight" if layer.kind == "embedding" else None)
    order = tuple(axes.index(letter) for letter in wanted)
    if layer.kind == "depthwise convolution":
        return Arrangement("depthwise", "weight", order, depthwise=True)
    if wanted == axes:
        return Arrangement(f"{layer.kind}, already [out, in]" if leading == "OI" else layer.kind, "weight")
    return Arrangement(layer.kind, "weight", order)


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

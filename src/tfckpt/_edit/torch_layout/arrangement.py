"""How one weight's axes lie in PyTorch."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._layers.recognise import Layer, LayerWeight
from tfckpt._storage.tensors.data import Data
from tfckpt._storage.tensors.regions import Shape
from tfckpt._storage.tensors.transposed import Grouped, Transposed, Ungrouped

_LEAVES = {"bias": "bias", "offset": "bias", "mean": "running_mean", "variance": "running_var", "peephole": None}
_WINDOW = "DHW"


class Arrangement(NamedTuple):
    label: str
    #: PyTorch's name for the parameter, where it has one.
    leaf: str | None = None
    #: PyTorch's axis i is the stored axis `order[i]`. Empty where the axes stay as they are.
    order: tuple[int, ...] = ()
    #: Whether PyTorch's first axis is two stored ones, the channels and the multiplier of a depthwise kernel.
    depthwise: bool = False

    def to_torch(self, data: Data) -> Data:
        if not self.depthwise:
            return _transposed(data, self.order)
        channels, multiplier, *window = self.order
        return _transposed(Grouped(_transposed(data, (*window, channels, multiplier))), turned(len(self.order)))

    def from_torch(self, data: Data, stored: Shape) -> Data:
        """The inverse. `data` must have the shape that `to_torch` gives."""
        if not self.depthwise:
            return _transposed(data, _inverse(self.order))
        channels, multiplier, *window = self.order
        grouped = _transposed(data, _inverse(turned(len(self.order))))
        return _transposed(Ungrouped(grouped, stored[multiplier]), _inverse((*window, channels, multiplier)))


def turned(rank: int) -> tuple[int, ...]:
    """From TensorFlow's usual [window..., in, out] to [out, in, window...]. A dense kernel has no window."""
    return (rank - 1, rank - 2, *range(rank - 2))


def _inverse(order: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


def _transposed(data: Data, order: tuple[int, ...]) -> Data:
    return data if list(order) == sorted(order) else Transposed(data, order)


def arrangement_in(layer: Layer, weight: LayerWeight) -> Arrangement:
    """By the way that the layer's op reads the weight."""
    if weight.part not in ("kernel", "recurrent_kernel", "table"):
        return Arrangement("bias" if weight.part == "bias" else layer.kind, _LEAVES.get(weight.part, "weight"))
    leading = {"embedding": "VO", "transposed convolution": "IO", "depthwise convolution": "IM"}.get(layer.kind, "OI")
    axes = weight.axes
    wanted = leading + "".join(letter for letter in _WINDOW if letter in axes)
    if sorted(wanted) != sorted(axes):  # such as attention's kernels, which have an axis for the heads
        return Arrangement(layer.kind, "weight" if layer.kind == "embedding" else None)
    order = tuple(axes.index(letter) for letter in wanted)
    if layer.kind == "depthwise convolution":
        return Arrangement("depthwise", "weight", order, depthwise=True)
    if wanted == axes:
        return Arrangement(f"{layer.kind}, already [out, in]" if leading == "OI" else layer.kind, "weight")
    return Arrangement(layer.kind, "weight", order)

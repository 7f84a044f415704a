"""The parameters of PyTorch's layers, as the weights that Keras's layers have."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tfckpt._edit.live.model import LayerSettings
from tfckpt._edit.torch_layout.arrangement import Arrangement, turned
from tfckpt._layers.recognise.layer import Activation, LayerKind, Part
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.data import Data, WithoutValues
from tfckpt._storage.tensors.regions import Shape
from tfckpt._storage.tensors.transposed import Grouped, Transposed, views_behind
from tfckpt._translate.primitives.op_types import KERAS_GATE_ORDERS, TORCH_GATE_ORDERS

_AS_STORED = Arrangement("as stored")
_NORM_PARTS: dict[str, Part] = {"weight": "scale", "bias": "offset", "running_mean": "mean", "running_var": "variance"}
LEAVES = {
    "scale": "gamma",
    "offset": "beta",
    "mean": "moving_mean",
    "variance": "moving_variance",
    "table": "embeddings",
}
PROJECTIONS = ("query", "key", "value")


@dataclass(eq=False)
class TorchWeight:
    """One of Keras's weights, and where it goes."""

    part: Part
    #: The attribute, and the tensor that it holds or the rows of that.
    attribute: str
    whole: Any
    rows: slice | None = None
    arrangement: Arrangement = _AS_STORED
    #: For a depthwise kernel.
    channels: int = 0
    #: For a recurrent cell: its kind, and with the first bias the second.
    cell: str | None = None
    second: Any = None

    @property
    def tensor(self) -> Any:
        return self.whole.detach()[self.rows] if self.rows else self.whole.detach()

    @property
    def shape(self) -> Shape:
        shape, order = tuple(self.tensor.shape), self.arrangement.order
        if self.channels:
            return (*shape[2:], self.channels, shape[0] // self.channels)
        if self.cell == "GRU" and self.second is not None:
            return (2, *shape)
        return self.arrangement.from_torch(WithoutValues(dtypes.FLOAT32, shape), ()).shape if order else shape

    def write(self, data: Data) -> None:
        data = self.arrangement.to_torch(data)
        is_turned = any(isinstance(step, (Transposed, Grouped)) for step in views_behind(data))
        if not (is_turned or self.cell) and self.tensor.is_contiguous():  # a table may be most of the model
            flat, done = self.tensor.view(-1), 0
            for chunk in data.chunks():
                _copy(flat[done : done + len(chunk)], chunk)
                done += len(chunk)
            return
        array = data.load()
        if self.cell:
            array = _with_torch_gates(array, self.cell, -1 if self.part == "bias" else 0)
        if self.second is not None:  # an LSTM only adds its two biases
            array, second = array if self.cell == "GRU" else (array, np.zeros_like(array))
            _copy(self.second.detach(), second)
        _copy(self.tensor, array)


def _copy(tensor: Any, array: Array) -> None:
    import torch

    dtype = array.dtype if dtypes.from_numpy(array.dtype).in_numpy else np.float32
    tensor.copy_(torch.from_numpy(np.require(array, dtype, "W")))


def _with_torch_gates(array: Array, kind: str, axis: int) -> Array:
    order = KERAS_GATE_ORDERS[kind]
    gates = dict(zip(order, np.split(array, len(order), axis), strict=True))
    return np.concatenate([gates[name] for name in TORCH_GATE_ORDERS[kind]], axis)


class TorchLayer(NamedTuple):
    """What Keras would have as one layer. A module may be several."""

    #: Its name within the module.
    scope: tuple[str, ...]
    kind: LayerKind
    weights: list[TorchWeight]
    settings: LayerSettings


def kernel(attribute: str, tensor: Any, **more: Any) -> TorchWeight:
    """For [out, in, window...], and for a transposed convolution's [in, out, window...] too."""
    return TorchWeight("kernel", attribute, tensor, arrangement=Arrangement("", order=turned(tensor.dim())), **more)


def _layer(kind: LayerKind, weights: Sequence[TorchWeight], scope: tuple[str, ...] = (), **settings: Any) -> TorchLayer:
    return TorchLayer(scope, kind, [w for w in weights if w.whole is not None], LayerSettings(kind, **settings))


def _convolution(module: Any) -> TorchLayer:
    bias, weight = TorchWeight("bias", "bias", module.bias), kernel("weight", module.weight)
    if module.transposed:
        return _layer("transposed convolution", [weight, bias])
    if module.groups == module.in_channels > 1:
        rank = module.weight.dim()
        weight.arrangement = Arrangement("", order=(rank - 2, rank - 1, *range(rank - 2)), depthwise=True)
        weight.channels = module.in_channels
        return _layer("depthwise convolution", [weight, bias])
    return _layer("convolution", [weight, bias])


def _norm(module: Any, kind: LayerKind) -> TorchLayer:
    weights = [TorchWeight(part, name, getattr(module, name, None)) for name, part in _NORM_PARTS.items()]
    return _layer(kind, weights, epsilon=module.eps)


def _cell(module: Any, kind: LayerKind, scope: tuple[str, ...], suffix: str) -> TorchLayer:
    names = [f"{name}{suffix}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    first, recurrent, bias, second = (getattr(module, name, None) for name in names)
    weights = [kernel(names[0], first, cell=kind), kernel(names[1], recurrent, cell=kind)]
    weights[1].part = "recurrent_kernel"
    weights.append(TorchWeight("bias", names[2], bias, cell=kind, second=second))
    candidate = Activation(getattr(module, "nonlinearity", "tanh").title())
    activations = candidate, None if kind == "RNN" else Activation("Sigmoid")
    return _layer(kind, weights, scope, activations=activations, reset_after=kind == "GRU" or None)


def _cells(module: Any, kind: LayerKind) -> Iterator[TorchLayer]:
    """From the first layer to the last, and in each the forward direction first."""
    directions = {("forward",): "", ("backward",): "_reverse"} if module.bidirectional else {(): ""}
    for number in range(module.num_layers):
        level = (f"l{number}",) if module.num_layers > 1 else ()
        for direction, suffix in directions.items():
            yield _cell(module, kind, (*level, *direction), f"_l{number}{suffix}")


def _attention(module: Any) -> Iterator[TorchLayer]:
    """`out_proj` is a module of its own."""
    for place, role in enumerate(PROJECTIONS):
        rows = slice(place * module.embed_dim, (place + 1) * module.embed_dim)
        if module.in_proj_weight is None:
            weight = kernel(f"{role[0]}_proj_weight", getattr(module, f"{role[0]}_proj_weight"))
        else:
            weight = kernel(f"in_proj_weight[{role}]", module.in_proj_weight, rows=rows)
        bias = TorchWeight("bias", f"in_proj_bias[{role}]", module.in_proj_bias, rows)
        yield _layer("dense", [weight, bias], (role,), heads=module.num_heads)


def layers_in(module: Any) -> list[TorchLayer]:
    """Nothing if it is no layer of PyTorch's, or if it computes its weight from other parameters."""
    from torch import nn

    if "weight" in vars(module) or hasattr(module, "parametrizations"):
        return []
    if isinstance(module, nn.Linear):
        return [_layer("dense", [kernel("weight", module.weight), TorchWeight("bias", "bias", module.bias)])]
    if isinstance(module, nn.modules.conv._ConvNd):
        return [_convolution(module)]
    if isinstance(module, (nn.Embedding, nn.EmbeddingBag)):
        return [_layer("embedding", [TorchWeight("table", "weight", module.weight)])]
    if isinstance(module, nn.modules.batchnorm._BatchNorm):
        return [_norm(module, "batch norm")]
    if isinstance(module, nn.LayerNorm):
        return [_norm(module, "layer norm")]
    if isinstance(module, (nn.GroupNorm, nn.RMSNorm, nn.modules.instancenorm._InstanceNorm)):
        return [_norm(module, "normalisation")]
    if isinstance(module, nn.MultiheadAttention):
        return list(_attention(module))
    kinds: tuple[LayerKind, ...] = ("LSTM", "GRU", "RNN")
    for kind in kinds:
        if isinstance(module, getattr(nn, kind)):
            return list(_cells(module, kind))
        if isinstance(module, getattr(nn, f"{kind}Cell")):
            return [_cell(module, kind, (), "")]
    return []

"""A PyTorch module in memory, with its parameters as Keras's weights."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

from torch import nn

from tfckpt._edit.live.flattening import UNKNOWN, FeatureOrder, FeatureOrders
from tfckpt._edit.live.model import HIDDEN, THE_MODEL, LiveModel, LiveWeight, without_misleading_numbers
from tfckpt._edit.live.torch_graph import TorchGraph, is_transposition
from tfckpt._edit.live.torch_layers import LEAVES, TorchLayer, TorchWeight, kernel, layers_in
from tfckpt._edit.live.torch_trace import function_name, trace
from tfckpt._edit.pairing.items import Item, items_of
from tfckpt._edit.pairing.side import GraphAndLayers
from tfckpt._edit.torch_weights.naming import STEP_COUNT
from tfckpt._model.checkpoint import Contents
from tfckpt._storage.tensors import dtypes
from tfckpt._storage.tensors.tensor import Binding
from tfckpt.errors import UsageError

_Use = Literal["turned", "keras", "stored", "unknown"]
#: For each function that takes a kernel, which argument that is, and how its axes are against Keras's.
_TAKE_KERNELS: dict[str, tuple[int, _Use]] = {
    **dict.fromkeys(("linear", "conv", "convtranspose"), (1, "turned")),
    **dict.fromkeys(("matmul", "mm", "embedding"), (1, "keras")),
    "addmm": (2, "keras"),
}
#: These say nothing of a matrix's axes, so it is most likely no kernel.
_ELEMENTWISE = ("add", "iadd", "sub", "mul", "getitem", "expand", "repeat", "unsqueeze", "cat")
_OPPOSITE: dict[_Use, _Use] = {"turned": "keras", "keras": "turned"}


def _uses(value: Any) -> Iterator[_Use]:
    """What each call that takes a parameter shows of its axes."""
    for user in value.users:
        name = function_name(user)
        place, use = _TAKE_KERNELS.get(name, (0, "stored" if name in _ELEMENTWISE else "unknown"))
        if is_transposition(user):
            yield from (_OPPOSITE.get(later, "unknown") for later in _uses(user))
        elif name not in ("getattr", "size"):
            yield use if not place or user.args[place : place + 1] == (value,) else "unknown"


def tensors_of(module: Any) -> dict[str, Any]:
    """Its state dict, with the parameters themselves."""
    state = module.state_dict(keep_vars=True)
    tensors = {name: value for name, value in state.items() if hasattr(value, "is_meta")}
    for name, tensor in tensors.items():
        if nn.parameter.is_lazy(tensor):
            raise UsageError("is not built yet. Call the model once first", file=THE_MODEL, tensor=name)
        if tensor.is_meta:
            cause = "is on the meta device, which holds no values. Call `model.to_empty(device=...)` first"
            raise UsageError(cause, file=THE_MODEL, tensor=name)
    return tensors


def live_weight(key: str, name: str, weight: TorchWeight, **more: Any) -> LiveWeight:
    dtype = dtypes.BY_NAME[str(weight.whole.dtype).removeprefix("torch.")]
    layer, _, leaf = key.rpartition("/")
    return LiveWeight(key, name, (key,), weight.shape, dtype, weight.write, leaf, layer, **more)


def _key(*parts: str) -> str:
    """It equals no key of a source, which would count as proof."""
    return "/".join(["", *parts])


def _scopes(module: Any, scope: tuple[str, ...] = ()) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Where a list counts the activations too, its numbers are no layer's name."""
    yield module, scope
    counts_others = any(next(child.parameters(), None) is None for child in module.children())
    for name, child in module.named_children():
        yield from _scopes(child, (*scope, HIDDEN + name if name.isdigit() and counts_others else name))


class LiveTorch(LiveModel):
    how_to_build = "Give a module that has parameters"
    is_torch = True

    def __init__(self, module: Any) -> None:
        self.weights = {}
        tensors, self._traced = tensors_of(module), trace(module)
        self._layers: dict[Any, list[TorchLayer]] = {}
        self._keys: dict[TorchWeight, str] = {}
        self._taken: dict[tuple[int, str], LiveWeight] = {}
        scopes = dict(reversed(list(_scopes(module))))
        # A table that the output layer shares is stored as the table.
        for name, own in sorted(module.named_modules(), key=lambda pair: not isinstance(pair[1], nn.Embedding)):
            self._layers[own] = layers_in(own)
            for layer in self._layers[own]:
                self._add_layer(name, (*scopes[own], *layer.scope), layer)
        in_layers = {id(tensor) for weight in self._keys for tensor in (weight.whole, weight.second)}
        modules = dict(module.named_modules(remove_duplicate=False))
        loose: dict[int, str] = {}
        for name, tensor in tensors.items():
            if id(tensor) not in in_layers and id(tensor) not in loose and not name.endswith(STEP_COUNT):
                holder, _, attribute = name.rpartition(".")
                own = modules.get(holder, module)
                loose[id(tensor)] = _key(*scopes[own], "alpha" if isinstance(own, nn.PReLU) else attribute)
                self._add_loose(loose[id(tensor)], name, tensor)
        self._graph = TorchGraph(self._traced, self._layers, self._keys, loose)

    def _add_layer(self, module_name: str, scope: tuple[str, ...], layer: TorchLayer) -> None:
        for weight in layer.weights:
            key = _key(*scope, LEAVES.get(weight.part, weight.part))
            name = f"{module_name}.{weight.attribute}".removeprefix(".")
            new = live_weight(key, name, weight, settings=layer.settings)
            first = self._taken.setdefault((id(weight.whole), str(weight.rows)), new)
            first.spellings = [*first.spellings, name]
            self.weights[first.key], self._keys[weight] = first, first.key

    def _add_loose(self, key: str, name: str, tensor: Any) -> None:
        """The functions that take it tell its axes."""
        nodes = [node for node, target in self._traced.targets.items() if target is tensor]
        uses: set[_Use] = {use for node in nodes for use in _uses(node)} if self._traced.is_complete else {"unknown"}
        use: _Use = uses.pop() if len(uses) == 1 else "unknown"
        weight = kernel(name, tensor) if use == "turned" else TorchWeight("kernel", name, tensor)
        layout: Literal["keras", "stored", "unknown"] = "keras" if use == "turned" else use
        is_buffer = not isinstance(tensor, nn.Parameter)
        self.weights[key] = live_weight(key, name, weight, layout=layout, is_optional=is_buffer)

    def _contents(self) -> Contents:
        data = {key: weight.as_data for key, weight in self.weights.items()}
        # Neither the order of the attributes nor a number in their names shows in which order the layers are used.
        return Contents(data, "torch", known=dict.fromkeys(data, Binding("weight", by_position=True)))

    def items(self) -> dict[str, Item]:
        return items_of(self._contents())

    def side(self, offered: Mapping[str, Item]) -> tuple[Contents, dict[str, Item], GraphAndLayers]:
        names = without_misleading_numbers({key: key.removeprefix("/") for key in self.weights}, offered)
        items = {key: replace(item, alias=names[key]) for key, item in self.items().items()}
        return self._contents(), items, (self._graph.network, self._graph.layers)

    def feature_orders(self, source: FeatureOrders) -> FeatureOrders:
        orders = FeatureOrders(self._graph.layers, is_strict=True)
        has_own_convolutions = any(
            len(weight.shape) > 2 and weight.layout != "stored" and not (weight.settings.kind or weight.is_optional)
            for weight in self.weights.values()
        )
        if not self._traced.is_complete or has_own_convolutions:
            self._doubt(orders)
        return orders

    def _doubt(self, orders: FeatureOrders) -> None:
        """Without the calls, a layer may take or give a picture unless the one made next to it explains its width."""
        kernels = [weight for weight in self.weights.values() if len(weight.shape) > 1 and weight.leaf != "bias"]
        convolutions = [weight for weight in kernels if len(weight.shape) > 2]
        channels = {size for weight in convolutions for size in weight.shape[-2:] if size > 1}
        has_transposed = any(weight.settings.kind == "transposed convolution" for weight in convolutions)

        def may_be_a_picture(width: int, neighbours: list[LiveWeight]) -> bool:
            is_explained = any(width in other.shape[-2:] for other in neighbours)
            return not is_explained and any(width > size and width % size == 0 for size in channels)

        for place, weight in enumerate(kernels):
            if weight.leaf == "kernel" and weight not in convolutions:
                before, after = kernels[max(place - 1, 0) : place], kernels[place + 1 : place + 2]
                if may_be_a_picture(weight.shape[0], before):
                    orders.takes.setdefault(weight.key, FeatureOrder(UNKNOWN, 0))
                leads_to_one = after and (has_transposed or after[0] in convolutions)
                if leads_to_one and may_be_a_picture(weight.shape[1], after):
                    orders.gives.setdefault(weight.key, FeatureOrder(UNKNOWN, 0))

"""The calls that a PyTorch module makes, by torch.fx. No tensor is computed."""

from __future__ import annotations

import copy
import inspect
import linecache
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from torch import fx, nn

from tfckpt._edit.live.torch_layers import layers_in


class ModuleTrace(NamedTuple):
    nodes: list[fx.Node]
    #: The module or the parameter that each `call_module` and `get_attr` means.
    targets: Mapping[fx.Node, Any]
    #: False if some module's `forward` could not be followed to its end, as when it branches on a value.
    is_complete: bool


def untraced() -> None:
    """Stands for the result of such a module."""


def _encoder_layer(layer: Any, src: Any, *_: Any, **__: Any) -> Any:
    def attend(x: Any) -> Any:
        return layer.self_attn(x, x, x)[0]

    def feed(x: Any) -> Any:
        return layer.linear2(layer.activation(layer.linear1(x)))

    for norm, step in ((layer.norm1, attend), (layer.norm2, feed)):
        src = src + step(norm(src)) if layer.norm_first else norm(src + step(src))
    return src


def _encoder(encoder: Any, src: Any, *_: Any, **__: Any) -> Any:
    for layer in encoder.layers:
        src = layer(src)
    return src if encoder.norm is None else encoder.norm(src)


#: PyTorch's own modules that branch on their input, only to find a quicker way to the same result.
_PLAINLY: dict[type, Callable[..., Any]] = {nn.TransformerEncoderLayer: _encoder_layer, nn.TransformerEncoder: _encoder}


class _CallTracer(fx.Tracer):  # type: ignore[misc]
    is_complete = True
    #: These are not looked into. While it traces, a module's parameters do not show what they are.
    layers: Collection[nn.Module] = ()

    def to_bool(self, obj: fx.Proxy) -> bool:
        """What is asserted is true."""
        caller = sys._getframe(2)
        if linecache.getline(caller.f_code.co_filename, caller.f_lineno).lstrip().startswith(("assert ", "assert(")):
            return True
        return bool(super().to_bool(obj))

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """The user's hooks are passed over."""
        if m in self.layers:
            return self.create_proxy("call_module", self.path_of_module(m), args, kwargs)
        try:
            return _PLAINLY.get(type(m), type(m).forward)(m, *args, **kwargs)
        except Exception:  # the user's code may raise anything when it is given no real tensor
            self.is_complete = False
            return self.create_proxy("call_function", untraced, (), {})


def _unwrapped(module: nn.Module) -> nn.Module:
    if isinstance(module, (nn.DataParallel, nn.parallel.DistributedDataParallel)):
        return _unwrapped(module.module)
    compiled = getattr(module, "_orig_mod", None)
    return module if compiled is None else _unwrapped(compiled)


def trace(module: nn.Module) -> ModuleTrace:
    """A copy that shares the parameters is traced, since `forward` may set attributes, and so does torch.fx."""
    module = _unwrapped(module)
    if layers_in(module) or type(module) in _PLAINLY:
        module = nn.Sequential(module)
    tracer, parameters = _CallTracer(), dict(module.named_parameters(remove_duplicate=False))
    tracer.graph, has_ended = fx.Graph(), False
    with suppress(Exception), warnings.catch_warnings():  # the calls up to a failure are still true
        warnings.simplefilter("ignore")
        twin = copy.deepcopy(module, {id(tensor): tensor for tensor in parameters.values()}).eval()
        tracer.layers = {own for own in twin.modules() if layers_in(own) or isinstance(own, nn.PReLU)}
        arguments = inspect.signature(twin.forward).parameters.values()
        tracer.trace(twin, {own.name: own.default for own in arguments if own.default is not own.empty})
        has_ended = True
    known: dict[Any, Any] = {**dict(module.named_modules(remove_duplicate=False)), **parameters}
    nodes = list(tracer.graph.nodes)
    targets = {node: known.get(node.target) for node in nodes if node.op in ("call_module", "get_attr")}
    return ModuleTrace(nodes, targets, has_ended and tracer.is_complete)

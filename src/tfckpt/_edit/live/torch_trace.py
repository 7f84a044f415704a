"""The calls that a PyTorch module makes, by torch.fx. No tensor is computed."""

from __future__ import annotations

import copy
import inspect
import linecache
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from torch import fx, nn

from tfckpt._edit.live.torch_layers import layers_in

#: Past this many, the module is taken to loop.
_MOST_CONDITIONS = 2_000
#: What code calls that pads as TensorFlow's SAME does.
_ONLY_SIZES = (
    "pad",
    "size",
    "getattr",
    "getitem",
    "ceil",
    "floordiv",
    "mod",
    "sub",
    "gt",
    "lt",
    "ge",
    "le",
    "eq",
    "ne",
)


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
    def __init__(self, answer: bool | None) -> None:
        """`answer` is what every condition on a tensor comes to. With None, such a condition is a failure."""
        super().__init__()
        self.graph, self.is_complete = fx.Graph(), True
        self.answer, self.conditions = answer, 0
        #: These are not looked into. While it traces, a module's parameters do not show what they are.
        self.layers: Collection[nn.Module] = ()

    def to_bool(self, obj: fx.Proxy) -> bool:
        caller = sys._getframe(2)
        if linecache.getline(caller.f_code.co_filename, caller.f_lineno).lstrip().startswith(("assert ", "assert(")):
            return True
        self.conditions += 1
        if self.answer is None or self.conditions > _MOST_CONDITIONS:
            return bool(super().to_bool(obj))
        return self.answer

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


def _traced(module: nn.Module, answer: bool | None) -> ModuleTrace:
    """A copy that shares the parameters is traced, since `forward` may set attributes, and so does torch.fx."""
    tracer, parameters = _CallTracer(answer), dict(module.named_parameters(remove_duplicate=False))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            twin = copy.deepcopy(module, {id(tensor): tensor for tensor in parameters.values()}).eval()
            tracer.layers = {own for own in twin.modules() if layers_in(own) or isinstance(own, nn.PReLU)}
            arguments = inspect.signature(twin.forward).parameters.values()
            tracer.trace(twin, {own.name: own.default for own in arguments if own.default is not own.empty})
    except Exception:  # the calls up to there are still true
        tracer.is_complete = False
    known: dict[Any, Any] = {**dict(module.named_modules(remove_duplicate=False)), **parameters}
    nodes = list(tracer.graph.nodes)
    targets = {node: known.get(node.target) for node in nodes if node.op in ("call_module", "get_attr")}
    return ModuleTrace(nodes, targets, tracer.is_complete)


def function_name(node: fx.Node) -> str:
    """Without its underscores and its `2d`."""
    name = node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
    return name.replace("_", "").removesuffix("1d").removesuffix("2d").removesuffix("3d")


def _outline(traced: ModuleTrace) -> list[object]:
    """The calls that bear on which weight is which, and on the order of its features."""
    calls = (node for node in traced.nodes if node in traced.targets or function_name(node) not in _ONLY_SIZES)
    return [(node.target, fx.node.map_arg((node.args[1:], node.kwargs), lambda _: None)) for node in calls]


def trace(module: nn.Module) -> ModuleTrace:
    """A condition that is only known when it runs does no harm if it just chooses how much to pad."""
    module = _unwrapped(module)
    if layers_in(module) or type(module) in _PLAINLY:
        module = nn.Sequential(module)
    if (strict := _traced(module, None)).is_complete:
        return strict
    one, other = _traced(module, True), _traced(module, False)
    return one if one.is_complete and other.is_complete and _outline(one) == _outline(other) else strict

"""Activations and normalisation, called on their own."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, expect_rank, integers
from tfckpt._readers.keras.layers.activations import FOR_INTEGERS_TOO, FUNCTIONS
from tfckpt._readers.keras.layers.core import drop
from tfckpt._readers.keras.layers.normalisation import axes_of, moments, normalise, of_floats, scaled_down, spread
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.spellings import spelled
from tfckpt._readers.keras.type_promotion import alike, floating, tensor

#: For each activation, TensorFlow's modules that have it, and its parameters there.
_IN_TENSORFLOW = {
    **dict.fromkeys(["relu", "relu6", "elu", "selu", "softsign"], ("nn", "features")),
    **dict.fromkeys(["sigmoid", "tanh", "log_sigmoid"], ("math", "x")),
    **dict.fromkeys(["softmax", "log_softmax"], ("nn compat.v1.nn", "logits axis|dim=-1")),
    "softplus": ("math", "features"),
    "leaky_relu": ("nn", "features alpha=0.2"),
    "gelu": ("nn", "features approximate=false"),
}
#: The parameters of Keras 3's operation after `x`.
_IN_KERAS = {
    **dict.fromkeys([*_IN_TENSORFLOW, "silu", "hard_sigmoid", "hard_silu", "hard_tanh", "mish", "tanh_shrink"], ""),
    **dict.fromkeys(["softmax", "log_softmax", "glu"], "axis"),
    **dict.fromkeys(["hard_shrink", "soft_shrink"], "threshold"),
    **dict.fromkeys(["elu", "celu"], "alpha"),
    **dict.fromkeys(["sparse_plus", "sparse_sigmoid"], ""),
    "squareplus": "b",
    "leaky_relu": "negative_slope",
    "gelu": "approximate",
}


def _activate(name: str, build: LayerBuilder, x: Any, *options: Any) -> Value:
    takes_integers = name in FOR_INTEGERS_TOO and not any(options)
    return FUNCTIONS[name](build, tensor(build, x) if takes_integers else floating(build, x), *options)


for _name, (_modules, _parameters) in _IN_TENSORFLOW.items():
    spelled(" ".join(f"{module}.{_name}" for module in _modules.split()), _parameters)(partial(_activate, _name))
for _name, _parameters in _IN_KERAS.items():
    function(_name.title().replace("_", ""), f"x {_parameters}")(partial(_activate, _name))
function("ReLU", "x negative_slope=0 max_value=null threshold=0")(partial(_activate, "relu"))


@function("nn.silu nn.swish", "features beta=1")
def _swish(build: LayerBuilder, x: Any, beta: Any) -> Value:
    x = floating(build, x)
    return build.op("Mul", x, build.op("Sigmoid", x if beta == 1 else build.op("Mul", x, beta)))


@function("Sparsemax", "x axis")
def _sparsemax(build: LayerBuilder, x: Any, axis: int) -> Value:
    return build.move_axis(FUNCTIONS["sparsemax"](build, build.move_axis(floating(build, x), axis, -1)), -1, axis)


@function("nn.crelu compat.v1.nn.crelu", "features axis=-1")
def _both_signs(build: LayerBuilder, x: Any, axis: int) -> Value:
    x = tensor(build, x)
    return build.op("Relu", build.op("ConcatV2", [x, build.op("Neg", x)], axis))


@function("nn.bias_add", 'value bias data_format="NHWC"')
def _add_bias(build: LayerBuilder, x: Any, bias: Any, layout: str) -> Value:
    x, bias = alike(build, x, bias)
    if layout.startswith("NC"):
        return build.move_axis(build.op("BiasAdd", build.move_axis(x, 1, -1), bias), -1, 1)
    return build.op("BiasAdd", x, bias)


@spelled("nn.dropout compat.v1.nn.dropout", "x rate=null keep_prob=null noise_shape=null", unused="seed")
def _dropout(build: LayerBuilder, x: Any, rate: float | None, kept: float, noise_shape: Any) -> Value:
    """It drops in every call, as a Dropout layer does that is called with training=True."""
    build.trace.training = True
    return drop(build, floating(build, x), 1 - kept if rate is None else rate, noise_shape)


@function("nn.local_response_normalization", "input depth_radius=5 bias=1 alpha=1 beta=0.5")
def _by_neighbours(build: LayerBuilder, x: Any, radius: int, bias: float, alpha: float, beta: float) -> Value:
    x, (radius,) = expect_rank(floating(build, x), 4), integers(radius)
    return build.op("LRN", x, depth_radius=radius, bias=float(bias), alpha=float(alpha), beta=float(beta))


def _like(build: LayerBuilder, x: Value, items: Sequence[Any], axes: Sequence[int] = ()) -> list[Any]:
    """The statistics and the weights of a normalisation, in the dtype of `x` and along these of its axes."""
    return [None if item is None else spread(build, tensor(build, item, x.dtype), list(axes)) for item in items]


@function("nn.batch_normalization", "x variance_epsilon mean variance scale=null offset=null")
def _batch_norm(build: LayerBuilder, x: Any, epsilon: float, *items: Any, axes: Sequence[int] = ()) -> Value:
    x = floating(build, x)
    mean, variance, gamma, beta = _like(build, x, items, axes)
    return normalise(build, x, mean, variance, gamma, beta, epsilon)


@function("BatchNorm", "x mean variance offset=null scale=null axis epsilon=0.001")
def _batch_norm_of_keras(build: LayerBuilder, x: Any, *items: Any) -> Value:
    x, (mean, variance, beta, gamma, axis, epsilon) = of_floats(build, tensor(build, x)), items
    return _batch_norm(build, x, epsilon, mean, variance, gamma, beta, axes=axes_of(x, axis))


@function("LayerNorm", "x gamma=null beta=null axis=-1 epsilon=1e-7 rms_scaling=false")
def _layer_norm(build: LayerBuilder, x: Any, gamma: Any, beta: Any, axis: Any, epsilon: float, scales: bool) -> Value:
    x = of_floats(build, tensor(build, x))
    axes = axes_of(x, axis)
    (gamma, beta), (mean, variance) = _like(build, x, [gamma, beta], axes), moments(build, x, axes)
    if scales:  # despite the name, it divides by the standard deviation
        return scaled_down(build, x, variance, gamma, epsilon)
    return normalise(build, x, mean, variance, gamma, beta, epsilon)


@function("RMSNorm", "x scale=null axis=-1 epsilon=1e-7")
def _rms_norm(build: LayerBuilder, x: Any, gamma: Any, axis: Any, epsilon: float) -> Value:
    x = of_floats(build, tensor(build, x))
    square = build.op("Mean", build.op("Square", x), axes_of(x, axis), keep_dims=True)
    (gamma,) = _like(build, x, [gamma])
    return scaled_down(build, x, square, gamma, epsilon)

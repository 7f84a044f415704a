"""Activation functions, and the layers that only apply one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._graph.ops import curves
from tfckpt._readers.keras.builder import LayerBuilder, integers
from tfckpt._readers.keras.calls import call_layer
from tfckpt._readers.keras.catalog import Is, LayerClass, Masks, WeightSpec
from tfckpt._readers.keras.entries import KERAS_PACKAGES, class_in, function_in
from tfckpt._readers.keras.model import ACTIVATIONS, KerasLayer
from tfckpt._readers.keras.releases import RELU_KEEPS_MASK, SOFTMAX_OBEYS_MASK, Release

#: What Keras gives a masked score, so that the softmax makes it zero.
VERY_NEGATIVE = -1e9
FOR_INTEGERS_TOO = ("linear", "relu", "relu6")
#: TensorFlow's functions are saved under their Python names.
ALIASES = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax", "swish": "silu", "hard_swish": "hard_silu"}
#: The release that brought a name. Before it, the name is the author's own, and authors define these differently.
_SINCE = {"gelu": (2, 4), "leaky_relu": (2, 4), "hard_silu": (3,), "hard_tanh": (3,), "celu": (3,), "glu": (3,)}


def relu(
    build: LayerBuilder, x: Value, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Value:
    if negative_slope and max_value is None and not threshold:
        return leaky_relu(build, x, negative_slope)
    if threshold:
        y = build.op("SelectV2", build.op("Greater", x, float(threshold)), x, 0.0)
    else:
        y = build.op("Relu6" if max_value == 6 else "Relu", x)
    if max_value is not None and y.node.op != "Relu6":
        y = build.op("ClipByValue", y, 0.0, float(max_value))
    if negative_slope:
        below = build.op("Relu", build.op("Sub", float(threshold), x))
        y = build.op("Sub", y, build.op("Mul", below, float(negative_slope)))
    return y


def leaky_relu(build: LayerBuilder, x: Value, negative_slope: float = 0.2) -> Value:
    return build.op("LeakyRelu", x, alpha=float(negative_slope))


def elu(build: LayerBuilder, x: Value, alpha: float = 1.0) -> Value:
    y = build.op("Elu", x)
    if alpha == 1:
        return y
    return build.op("SelectV2", build.op("Greater", x, 0.0), y, build.op("Mul", y, float(alpha)))


def hard_sigmoid(build: LayerBuilder, x: Value) -> Value:
    """The slope is 1/5 up to Keras 2, and 1/6 in Keras 3."""
    if build.release.major == 3:
        return build.op("RealDiv", build.op("Relu6", build.op("AddV2", x, 3.0)), 6.0)
    return build.op("ClipByValue", build.op("AddV2", build.op("Mul", x, 0.2), 0.5), 0.0, 1.0)


def softmax(build: LayerBuilder, x: Value, axis: Any = -1, op: str = "Softmax") -> Value:
    axes = integers(axis)
    if axes in ([-1], [(rank_of(x) or 0) - 1]):
        return build.op(op, x)
    if len(axes) == 1:
        return build.move_axis(build.op(op, build.move_axis(x, axes[0], -1)), -1, axes[0])
    shifted = build.op("Sub", x, build.op("Max", x, axes, keep_dims=True))
    powers = build.op("Exp", shifted)
    total = build.op("Sum", powers, axes, keep_dims=True)
    return build.op("RealDiv", powers, total) if op == "Softmax" else build.op("Sub", shifted, build.op("Log", total))


def _hard_shrink(build: LayerBuilder, x: Value, threshold: float = 0.5) -> Value:
    return build.op("SelectV2", build.op("Greater", build.op("Abs", x), float(threshold)), x, 0.0)


def _soft_shrink(build: LayerBuilder, x: Value, threshold: float = 0.5) -> Value:
    return build.op("Sub", x, build.op("ClipByValue", x, -float(threshold), float(threshold)))


def _celu(build: LayerBuilder, x: Value, alpha: float = 1.0) -> Value:
    return build.op("Mul", build.op("Elu", build.op("RealDiv", x, float(alpha))), float(alpha))


def _glu(build: LayerBuilder, x: Value, axis: int = -1) -> Value:
    kept, gate = build.node("Split", axis, x, num_split=2).outputs
    return build.op("Mul", kept, build.op("Sigmoid", gate))


def _squareplus(build: LayerBuilder, x: Value, b: float = 4) -> Value:
    root = build.op("Sqrt", build.op("AddV2", build.op("Square", x), float(b)))
    return build.op("Mul", build.op("AddV2", x, root), 0.5)


def _sparse_plus(build: LayerBuilder, x: Value) -> Value:
    curve = build.op("Mul", build.op("Square", build.op("Relu", build.op("AddV2", x, 1.0))), 0.25)
    return build.op("SelectV2", build.op("Less", x, 1.0), curve, x)


def _sparsemax(build: LayerBuilder, x: Value) -> Value:
    """The threshold is the largest of (the sum of the k highest - 1) / k."""
    sums = build.op("Cumsum", build.op("TopKV2", x, build.size(x, -1)), -1)
    counts = build.op("Cumsum", build.op("OnesLike", x), -1)
    threshold = build.op("Max", build.op("RealDiv", build.op("Sub", sums, 1.0), counts), -1, keep_dims=True)
    return build.op("Relu", build.op("Sub", x, threshold))


def _single(op: str) -> Callable[..., Value]:
    return lambda build, x: build.op(op, x)


#: Each takes the builder, the input and then Keras's own keyword arguments.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{op.lower(): _single(op) for op in ("Sigmoid", "Tanh", "Selu", "Softplus", "Softsign", "Relu6")},
    "exponential": _single("Exp"),
    "linear": lambda _, x: x,
    "relu": relu,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "celu": _celu,
    "gelu": curves.gelu,
    "glu": _glu,
    "softmax": softmax,
    "log_softmax": lambda build, x, axis=-1: softmax(build, x, axis, "LogSoftmax"),
    "sparsemax": _sparsemax,
    "hard_sigmoid": hard_sigmoid,
    "silu": lambda build, x: build.op("Mul", x, build.op("Sigmoid", x)),
    "hard_silu": lambda build, x: build.op("Mul", x, hard_sigmoid(build, x)),
    "mish": lambda build, x: build.op("Mul", x, build.op("Tanh", build.op("Softplus", x))),
    "log_sigmoid": lambda build, x: build.op("Neg", build.op("Softplus", build.op("Neg", x))),
    "hard_tanh": lambda build, x: build.op("ClipByValue", x, -1.0, 1.0),
    "tanh_shrink": lambda build, x: build.op("Sub", x, build.op("Tanh", x)),
    "hard_shrink": _hard_shrink,
    "soft_shrink": _soft_shrink,
    "squareplus": _squareplus,
    "sparse_plus": _sparse_plus,
    "sparse_sigmoid": lambda build, x: build.op("ClipByValue", build.op("AddV2", build.op("Mul", x, 0.5), 0.5), 0, 1),
}


def function_name(stated: Any, release: Release) -> str | None:
    """The key in `FUNCTIONS` of an activation as a config states it. None for a layer or the author's own function."""
    if class_in(stated) == "function":
        module = str(stated.get("module")).partition(".")[0]
        stated = function_in(stated) if module in KERAS_PACKAGES else None
    elif stated is None:
        stated = "linear"
    if not isinstance(stated, str):
        return None
    name = ALIASES.get(stated, stated)
    is_known = release.version >= _SINCE.get(name, ()) or (release.javascript and name == "gelu")
    return name if name in FUNCTIONS and is_known else None


def own_activations(layer: KerasLayer) -> list[str]:
    """The options that hold a function which is not one of Keras's activations."""
    stated = {option: layer.options.get(option) for option in ACTIVATIONS if layer.built_in}
    functions = {
        option: own for option, own in stated.items() if not isinstance(own, KerasLayer) or own.kind == "__lambda__"
    }
    return [option for option, own in functions.items() if function_name(own, layer.release) is None]


def has_own_function(layer: KerasLayer) -> bool:
    return layer.kind in ("Lambda", "Merge") or bool(own_activations(layer))


def activate(build: LayerBuilder, x: Value, option: str = "activation") -> Value:
    """Apply the activation that one of the layer's options names."""
    stated = build.options.get(option)
    if name := function_name(stated, build.release):
        return FUNCTIONS[name](build, x)
    if isinstance(stated, KerasLayer):
        y: Value = call_layer(build, stated, [x], {})
    else:
        reason = build.layer.unread.get(
            option, f"is the activation {function_in(stated)!r}, which tfckpt does not know"
        )
        y = build.opaque(option, "Activation", [x], reason).outputs[0]
    y.dtype, y.shape = y.dtype or x.dtype, y.shape or x.shape
    return y


@LayerClass("Activation", "activation!", [Masks.KEEPS, Is.LAST_AXIS_ONLY])
def activation_layer(build: LayerBuilder, x: Value) -> Value:
    takes_integers = function_name(build.options["activation"], build.release) in FOR_INTEGERS_TOO
    return activate(build, build.autocast(x) if takes_integers else build.cast(x))


@LayerClass("ReLU", "max_value! negative_slope threshold", [Masks.MAY_KEEP, Is.LAST_AXIS_ONLY, Is.FOR_FLOATS])
def relu_layer(build: LayerBuilder, x: Value) -> Value:
    slope, most, threshold = (build.options.get(name) for name in ("negative_slope", "max_value", "threshold"))
    is_plain = not slope and not threshold and most in (None, 6)
    y = relu(build, build.autocast(x) if is_plain else build.cast(x), slope or 0, most, threshold or 0)
    return build.masked(y, build.mask_since(RELU_KEEPS_MASK, build.mask_of(x)))


@LayerClass("LeakyReLU", "alpha!", [Masks.KEEPS, Is.LAST_AXIS_ONLY, Is.FOR_FLOATS], renamed={"alpha": "negative_slope"})
def leaky_relu_layer(build: LayerBuilder, x: Value) -> Value:
    return leaky_relu(build, build.cast(x), build.options["alpha"])


def _assume_alpha(options: dict[str, Any], release: Release) -> None:
    if release.major == 3:  # the first releases do not save it
        options.setdefault("alpha", 1.0)


@LayerClass("ELU", "alpha!", [Masks.KEEPS, Is.LAST_AXIS_ONLY], amend=_assume_alpha)
def elu_layer(build: LayerBuilder, x: Value) -> Value:
    return elu(build, build.cast(x), build.options["alpha"])


@LayerClass("ThresholdedReLU", "theta!", [Masks.KEEPS], keras_3="ReLU", renamed={"theta": "threshold"})
def thresholded_relu(build: LayerBuilder, x: Value) -> Value:
    return relu(build, build.cast(x), threshold=build.options["theta"])


@LayerClass("PReLU", "shared_axes", [Masks.KEEPS, Is.STEPWISE, Is.OPTIONAL], [WeightSpec("alpha")])
def prelu(build: LayerBuilder, x: Value) -> Value:
    return curves.prelu(build, build.cast(x), build.weight("alpha"))


def masked_softmax(build: LayerBuilder, x: Value, mask: Value | None, axis: Any = -1, *, zeros: bool = False) -> Value:
    """A row that is all masked comes out even, or with `zeros` as zeros."""
    if mask is None:
        return softmax(build, x, axis)
    y = softmax(build, build.op("SelectV2", mask, x, VERY_NEGATIVE), axis)
    return build.op("SelectV2", mask, y, 0.0) if zeros else y


def softmax_zeroes(release: Release) -> bool:
    """Whether the Softmax layer gives zeros for a row that is all masked."""
    return release.version >= (3, 10)


@LayerClass("Softmax", "axis!", [Masks.OBEYS, Masks.MAY_KEEP], retired="robust_masking")
def softmax_layer(build: LayerBuilder, x: Value, mask: Value | None = None) -> Value:
    mask = build.mask_of(x, mask)
    applied = build.mask_since(SOFTMAX_OBEYS_MASK, mask)
    y = masked_softmax(build, build.cast(x), applied, build.options["axis"], zeros=softmax_zeroes(build.release))
    return build.masked(y, mask)

"""The functions of `keras.backend`, and those of `keras.ops` and `keras.random` that are not operations."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, known_rank
from tfckpt._readers.keras.functions.libraries import call_library, with_rules_of
from tfckpt._readers.keras.functions.table import stands_for
from tfckpt._readers.keras.functions.values import Routine, TypeName, is_true, plain, shape_of
from tfckpt._readers.keras.layers import activations, merging, reshaping
from tfckpt._readers.keras.type_promotion import factors, tensor

_backend, _ops = partial(stands_for, "keras.backend"), partial(stands_for, "keras.ops")
#: The backend's functions that are not here, and that `keras.ops` has too, with other parameters.
UNTRANSLATED = ("batch_normalization", "binary_crossentropy", "categorical_crossentropy", "in_top_k", "ctc_decode")


def _tf2(build: LayerBuilder, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call_library(build, f"tf2.{name}", args, kwargs)


def _same_as(name: str, build: LayerBuilder, /, *args: Any, **kwargs: Any) -> Any:
    """Keras calls the first parameter `x`."""
    return _tf2(build, name, *([kwargs.pop("x")] if "x" in kwargs else []), *args, **kwargs)


_AS_IN_TENSORFLOW = (
    "abs square exp sin cos sign maximum minimum equal not_equal greater greater_equal less less_equal cast reshape "
    "transpose shape stack squeeze zeros_like ones_like identity stop_gradient gather slice"
)
_RENAMED = {"log": "math.log", "lesser": "less", "lesser_equal": "less_equal"}
for _name, _own in ({name: name for name in _AS_IN_TENSORFLOW.split()} | _RENAMED).items():
    _backend(_name)(partial(_same_as, _own))


# Settings. They were the user's, and are not saved.


@_backend("image_data_format")
@stands_for("keras.config", "image_data_format")
def image_data_format(build: LayerBuilder) -> str:
    """A layer takes it unless it is told otherwise."""
    if len(build.shared.data_formats) > 1:
        raise NotTranslatedError("goes by the setting image_data_format, and the model's layers do not tell it")
    return next(iter(build.shared.data_formats), "channels_last")


for _module in ("keras.backend", "keras.config"):
    stands_for(_module, "epsilon")(lambda _: 1e-7)
    stands_for(_module, "floatx")(lambda build: TypeName(build.dtype.name))
_backend("image_dim_ordering")(lambda build: "th" if image_data_format(build) == "channels_first" else "tf")
# `K.backend` is the module after `import tensorflow.keras as K`, and a function after `from keras import backend as K`.
stands_for("keras", "backend")(lambda build: "theano" if build.release.theano else "tensorflow")


# Sizes and dtypes

_backend("int_shape")(lambda build, x: tuple(shape_of(build, x)))
_ops("shape")(lambda build, x: tuple(shape_of(build, x)))
for _register in (_backend, _ops):
    _register("ndim")(lambda _, x: known_rank(x))
    _register("dtype")(lambda build, x: TypeName((x.dtype or build.dtype).name))
_ops("size")(lambda build, x: _tf2(build, "size", x))
_backend("cast_to_floatx")(lambda build, x: tensor(build, plain(x), build.dtype))
_backend("print_tensor")(lambda _, x, message="", summarize=3: x)


@_backend("constant variable")
def _constant(build: LayerBuilder, value: Any, dtype: Any = None, shape: Any = None, name: Any = None) -> Any:
    """A layer with weights is refused, so a variable that the function makes still has its first value."""
    dtype = dtype or build.dtype.name
    return _tf2(build, "cast", value, dtype) if shape is None else _tf2(build, "constant", value, dtype, shape)


@_ops("array")
def _array(build: LayerBuilder, x: Any, dtype: Any = None) -> Any:
    return call_library(build, "keras.ops.convert_to_tensor", [x, dtype], {})


def _filled(function: str, build: LayerBuilder, shape: Any, dtype: Any = None, name: Any = None) -> Any:
    return _tf2(build, function, shape, dtype or build.dtype.name)


for _name in ("zeros", "ones"):
    _backend(_name)(partial(_filled, _name))
    _ops(_name)(partial(_filled, _name))
_backend("eye")(lambda build, size, dtype=None, name=None: _tf2(build, "eye", size, dtype=dtype or build.dtype.name))


@_ops("full")
def _full(build: LayerBuilder, shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return _tf2(build, "fill", shape, _tf2(build, "cast", fill_value, dtype or build.dtype.name))


@_backend("arange")
def _count(build: LayerBuilder, start: Any, stop: Any = None, step: Any = 1, dtype: Any = "int32") -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    return _tf2(build, "cast", _tf2(build, "range", start, stop, step), dtype)


@_ops("arange")
def _count_in_keras_3(build: LayerBuilder, start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    return _tf2(build, "range", start, stop, step or 1, dtype)


# Arithmetic


@_backend("sqrt")
def _root(build: LayerBuilder, x: Any) -> Any:
    return _tf2(build, "sqrt", _tf2(build, "maximum", x, 0.0))


@_backend("round")
def _round(build: LayerBuilder, x: Any) -> Any:
    if build.release.theano and build.release.version < (1, 2, 2):
        raise NotTranslatedError("rounds halves in a way that depends on the release of Theano")
    return _tf2(build, "round", x)


@_backend("clip")
def _clip(build: LayerBuilder, x: Any, min_value: Any, max_value: Any) -> Any:
    if isinstance(min_value, (int, float)) and isinstance(max_value, (int, float)):
        max_value = max(min_value, max_value)
    if max_value is not None and max_value != math.inf:
        x = _tf2(build, "minimum", x, max_value)
    return x if min_value is None or min_value == -math.inf else _tf2(build, "maximum", x, min_value)


def _reduce(name: str, build: LayerBuilder, x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    x = tensor(build, plain(x, sizes_as_values=True))
    if x.kind == "bool" and name in ("mean", "variance", "std"):
        x = build.cast(x)
    return _tf2(build, f"math.reduce_{name}", x, axis, keepdims)


for _name in ("sum", "mean", "prod", "max", "min", "any", "all", "std", "logsumexp"):
    _backend(_name)(partial(_reduce, _name))
_backend("var")(partial(_reduce, "variance"))
_backend("pow")(lambda build, x, a: _tf2(build, "pow", x, a))
_backend("argmax")(lambda build, x, axis=-1: _tf2(build, "argmax", x, axis))
_backend("argmin")(lambda build, x, axis=-1: _tf2(build, "argmin", x, axis))
_backend("cumsum")(lambda build, x, axis=0: _tf2(build, "math.cumsum", x, axis))
_backend("cumprod")(lambda build, x, axis=0: _tf2(build, "math.cumprod", x, axis))


@_backend("l2_normalize")
def _unit_length(build: LayerBuilder, x: Any, axis: Any = None) -> Any:
    if build.release.theano:
        raise NotTranslatedError("calls K.l2_normalize, whose epsilon on Theano depends on the release")
    return _tf2(build, "math.l2_normalize", x, axis)


@_backend("dot")
def _dot(build: LayerBuilder, x: Any, y: Any) -> Any:
    """Over the last axis of `x` and the last but one of `y`."""
    x, y = factors(with_rules_of(build, keras_3=False), plain(x), plain(y))
    if known_rank(y) <= 2:
        return _tf2(build, "matmul", x, y)
    return _tf2(build, "tensordot", x, y, [[known_rank(x) - 1], [known_rank(y) - 2]])


@_backend("batch_dot")
def _batch_dot(build: LayerBuilder, x: Value, y: Value, axes: Any = None) -> Value:
    if axes is None:
        axes = [known_rank(x) - 1, max(known_rank(y) - 2, 1)]
    return merging.batch_dot(build, x, y, integers(plain(axes)))


@_backend("bias_add")
def _add_bias(build: LayerBuilder, x: Value, bias: Any, data_format: str | None = None) -> Any:
    if known_rank(x) > 2 and (data_format or image_data_format(build)) == "channels_first":
        return build.move_axis(_tf2(build, "add", build.move_axis(x, 1, -1), bias), -1, 1)
    return _tf2(build, "add", x, bias)


@_backend("switch")
def _switch(build: LayerBuilder, condition: Any, then_expression: Any, else_expression: Any) -> Any:
    """The condition goes with the first axes."""
    then, otherwise = plain([_result(then_expression), _result(else_expression)])
    condition = _tf2(build, "cast", condition, "bool")
    for _ in range(known_rank(tensor(build, then)) - known_rank(condition)):
        condition = build.op("ExpandDims", condition, -1)
    return _tf2(build, "where", condition, then, otherwise)


def _result(item: Any) -> Any:
    return item.call() if isinstance(item, Routine) else item


def _activate(name: str, build: LayerBuilder, x: Value, *args: Any, **kwargs: Any) -> Value:
    """Keras 3 keeps Keras 2's `hard_sigmoid` here."""
    return activations.FUNCTIONS[name](with_rules_of(build, keras_3=False), x, *plain(args), **plain(kwargs))


for _name in ("elu", "softmax", "softplus", "softsign", "sigmoid", "hard_sigmoid", "tanh"):
    _backend(_name)(partial(_activate, _name))
_backend("relu")(
    lambda build, x, alpha=0.0, max_value=None, threshold=0.0: _activate("relu", build, x, alpha, max_value, threshold)
)


# Shapes


@_backend("expand_dims")
def _expand(build: LayerBuilder, x: Any, axis: Any = -1, dim: Any = None) -> Any:
    return _tf2(build, "expand_dims", x, axis if dim is None else dim)  # `dim` in Keras 1


_backend("concatenate")(lambda build, tensors, axis=-1: _tf2(build, "concat", tensors, axis))
_backend("permute_dimensions")(lambda build, x, pattern: _tf2(build, "transpose", x, pattern))
_backend("flatten")(lambda build, x: _tf2(build, "reshape", x, [-1]))
_backend("batch_flatten")(lambda build, x: build.reshape(x, [build.size(x, 0), -1]))
_backend("reverse")(lambda build, x, axes: _tf2(build, "reverse", x, integers(plain(axes))))
_backend("one_hot")(lambda build, indices, num_classes: _tf2(build, "one_hot", indices, num_classes))
_backend("repeat_elements")(lambda build, x, rep, axis: _tf2(build, "repeat", x, rep, axis))
_backend("repeat")(lambda build, x, n: _tf2(build, "tile", build.op("ExpandDims", x, 1), [1, n, 1]))
_backend("temporal_padding")(lambda build, x, padding=(1, 1): _tf2(build, "pad", x, [(0, 0), padding, (0, 0)]))


@_backend("tile")
def _tile(build: LayerBuilder, x: Any, n: Any) -> Any:
    """Some releases put ones before too few multiples, and the others reject them."""
    x = tensor(build, plain(x))
    if not isinstance(n, Value):
        n = [n] if isinstance(n, int) else list(n)
        n = [1] * (known_rank(x) - len(n)) + n
    return _tf2(build, "tile", x, n)


@_backend("spatial_2d_padding")
def _pad(build: LayerBuilder, x: Any, padding: Any = ((1, 1), (1, 1)), data_format: str | None = None) -> Any:
    if (data_format or image_data_format(build)) == "channels_first":
        return _tf2(build, "pad", x, [(0, 0), (0, 0), *padding])
    return _tf2(build, "pad", x, [(0, 0), *padding, (0, 0)])


@_backend("resize_images")
def _enlarge(
    build: LayerBuilder,
    x: Value,
    height_factor: int,
    width_factor: int,
    data_format: str,
    interpolation: str = "nearest",
) -> Value:
    axis = 1 if data_format in ("channels_first", "th") else -1
    x, factors = build.move_axis(x, axis, -1), integers([height_factor, width_factor])
    return build.move_axis(reshaping.enlarge(with_rules_of(build, keras_3=False), x, factors, interpolation), -1, axis)


# Windows


def _on_pictures(build: LayerBuilder, x: Value, data_format: str | None, name: str, *args: Any) -> Value:
    if build.release.theano or build.release.major == 1:
        raise NotTranslatedError("slides a window on Theano or in Keras 1, which have other layouts and paddings")
    axis = 1 if (data_format or image_data_format(build)) == "channels_first" else -1
    return build.move_axis(_tf2(build, name, build.move_axis(x, axis, -1), *args), -1, axis)


@_backend("conv2d")
def _convolve(
    build: LayerBuilder,
    x: Value,
    kernel: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = (1, 1),
) -> Value:
    return _on_pictures(build, x, data_format, "nn.convolution", kernel, strides, padding.upper(), None, dilation_rate)


@_backend("pool2d")
def _pool(
    build: LayerBuilder,
    x: Value,
    pool_size: Any,
    strides: Any = (1, 1),
    padding: str = "valid",
    data_format: str | None = None,
    pool_mode: str = "max",
) -> Value:
    name = {"max": "nn.max_pool2d", "avg": "nn.avg_pool2d"}[pool_mode]
    return _on_pictures(build, x, data_format, name, pool_size, strides, padding.upper())


# Training and noise


@_backend("in_train_phase")
def _in_training(build: LayerBuilder, x: Any, alt: Any, training: Any = None) -> Any:
    build.trace.is_modal = True
    return _result(x if is_true(build.training if training is None else training) else alt)


_backend("in_test_phase")(lambda build, x, alt, training=None: _in_training(build, alt, x, training))


@_backend("dropout")
@stands_for("keras.random", "dropout")
def _dropout(
    build: LayerBuilder, x: Value, level: Any = None, noise_shape: Any = None, seed: Any = None, rate: Any = None
) -> Any:
    return _tf2(build, "nn.dropout", x, rate if level is None else level, noise_shape)


@_backend("random_normal")
@stands_for("keras.random", "normal")
def _normal(
    build: LayerBuilder,
    shape: Any,
    mean: Any = 0,
    stddev: Any = 1,
    dtype: Any = None,
    seed: Any = None,
    std: Any = None,
) -> Any:
    return _tf2(build, "random.normal", shape, mean, stddev if std is None else std, dtype or build.dtype.name)


@_backend("random_uniform")
@stands_for("keras.random", "uniform")
def _uniform(
    build: LayerBuilder, shape: Any, minval: Any = 0, maxval: Any = 1, dtype: Any = None, seed: Any = None
) -> Any:
    return _tf2(build, "random.uniform", shape, minval, maxval, dtype or build.dtype.name)

"""Activations, normalisation and image functions, called on their own."""

from __future__ import annotations

from functools import partial
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, expect_rank, integers
from tfckpt._readers.keras.layers.activations import FOR_INTEGERS_TOO, FUNCTIONS
from tfckpt._readers.keras.layers.images import as_before_resizing, resize
from tfckpt._readers.keras.layers.normalisation import unit_length
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.arithmetic import axes_or_all
from tfckpt._readers.keras.promotion import floating, tensor
from tfckpt._storage.tensors.dtypes import INT32

#: For each activation, TensorFlow's parameters if it has the function, and those of Keras 3's operation after `x`.
_ACTIVATIONS = {
    **dict.fromkeys(["relu", "relu6", "selu", "softplus", "softsign", "silu"], ("features", "")),
    **dict.fromkeys(["sigmoid", "tanh", "log_sigmoid"], ("x", "")),
    **dict.fromkeys(["softmax", "log_softmax"], ("logits axis=-1", "axis")),
    **dict.fromkeys(["hard_sigmoid", "hard_silu", "hard_tanh", "mish", "tanh_shrink", "sparse_plus"], ("", "")),
    **dict.fromkeys(["hard_shrink", "soft_shrink"], ("", "threshold")),
    "leaky_relu": ("features alpha=0.2", "negative_slope"),
    "elu": ("features", "alpha"),
    "celu": ("", "alpha"),
    "gelu": ("features approximate=false", "approximate"),
    "glu": ("", "axis"),
}


def _activate(name: str, build: LayerBuilder, x: Any, *options: Any) -> Value:
    takes_integers = name in FOR_INTEGERS_TOO and not any(options)
    return FUNCTIONS[name](build, tensor(build, x) if takes_integers else floating(build, x), *options)


for _name, (_in_tensorflow, _in_keras) in _ACTIVATIONS.items():
    if _in_tensorflow:
        function(_name, _in_tensorflow)(partial(_activate, _name))
    function(_name.title().replace("_", ""), f"x {_in_keras}")(partial(_activate, _name))
function("ReLU", "x negative_slope=0 max_value=null threshold=0")(partial(_activate, "relu"))


@function("bias_add", 'value bias data_format="NHWC"')
def _add_bias(build: LayerBuilder, x: Value, bias: Any, layout: str) -> Value:
    if layout.startswith("NC"):
        return build.move_axis(build.op("BiasAdd", build.move_axis(x, 1, -1), bias), -1, 1)
    return build.op("BiasAdd", x, bias)


@function("l2_normalize", "x axis=null epsilon=1e-12")
def _l2_normalise(build: LayerBuilder, x: Value, axis: Any, epsilon: float) -> Value:
    return unit_length(build, floating(build, x), axes_or_all(x, axis), epsilon)


@function("Normalize", "x axis=-1 order=2 epsilon=1e-7")
def _normalise(build: LayerBuilder, x: Value, axis: Any, order: int, epsilon: float) -> Value:
    if order != 2:
        raise NotTranslatedError(f"normalises with the order {order}")
    return _l2_normalise(build, x, axis, epsilon**2)


@function("resize", 'images size method="bilinear" antialias=false')
@function(
    "Resize",
    'images size interpolation="bilinear" antialias=false data_format="channels_last" fill_mode=0 fill_value=0',
)
def _resize(build: LayerBuilder, x: Value, size: Any, method: str, antialias: bool, *layout: Any) -> Value:
    if rank_of(x) == 3:
        y = _resize(build, build.op("ExpandDims", x, 0), size, method, antialias, *layout)
        return build.op("Squeeze", y, squeeze_dims=[0])
    if layout[:1] == ("channels_first",):
        return build.move_axis(_resize(build, build.move_axis(x, 1, -1), size, method, antialias), -1, 1)
    y = resize(build, expect_rank(x, 4), tensor(build, size, INT32), method, antialias=bool(antialias))
    return as_before_resizing(build, y, x)


def _move_blocks(op: str, build: LayerBuilder, x: Value, size: int, layout: str) -> Value:
    return build.op(op, x, block_size=integers(size)[0], data_format=str(layout))


function("depth_to_space", 'input block_size data_format="NHWC"')(partial(_move_blocks, "DepthToSpace"))
function("space_to_depth", 'input block_size data_format="NHWC"')(partial(_move_blocks, "SpaceToDepth"))

"""Activations and normalisation, called on their own."""

from __future__ import annotations

from functools import partial
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers
from tfckpt._readers.keras.layers.activations import FOR_INTEGERS_TOO, FUNCTIONS
from tfckpt._readers.keras.layers.normalisation import unit_length
from tfckpt._readers.keras.layers.operations import function
from tfckpt._readers.keras.operations.arithmetic import axes_or_all
from tfckpt._readers.keras.type_promotion import floating, tensor

#: For each activation, TensorFlow's modules that have it, and its parameters there.
_IN_TENSORFLOW = {
    **dict.fromkeys(["relu", "relu6", "elu", "selu", "softsign", "silu"], ("nn", "features")),
    **dict.fromkeys(["sigmoid", "tanh", "log_sigmoid"], ("math", "x")),
    **dict.fromkeys(["softmax", "log_softmax"], ("nn compat.v1.nn", "logits axis=-1")),
    "softplus": ("math", "features"),
    "leaky_relu": ("nn", "features alpha=0.2"),
    "gelu": ("nn", "features approximate=false"),
}
#: The parameters of Keras 3's operation after `x`.
_IN_KERAS = {
    **dict.fromkeys([*_IN_TENSORFLOW, "hard_sigmoid", "hard_silu", "hard_tanh", "mish", "tanh_shrink"], ""),
    **dict.fromkeys(["softmax", "log_softmax", "glu"], "axis"),
    **dict.fromkeys(["hard_shrink", "soft_shrink"], "threshold"),
    **dict.fromkeys(["elu", "celu"], "alpha"),
    "sparse_plus": "",
    "leaky_relu": "negative_slope",
    "gelu": "approximate",
}


def _activate(name: str, build: LayerBuilder, x: Any, *options: Any) -> Value:
    takes_integers = name in FOR_INTEGERS_TOO and not any(options)
    return FUNCTIONS[name](build, tensor(build, x) if takes_integers else floating(build, x), *options)


for _name, (_modules, _parameters) in _IN_TENSORFLOW.items():
    function(" ".join(f"{module}.{_name}" for module in _modules.split()), _parameters)(partial(_activate, _name))
for _name, _parameters in _IN_KERAS.items():
    function(_name.title().replace("_", ""), f"x {_parameters}")(partial(_activate, _name))
function("ReLU", "x negative_slope=0 max_value=null threshold=0")(partial(_activate, "relu"))


@function("nn.bias_add", 'value bias data_format="NHWC"')
def _add_bias(build: LayerBuilder, x: Value, bias: Any, layout: str) -> Value:
    if layout.startswith("NC"):
        return build.move_axis(build.op("BiasAdd", build.move_axis(x, 1, -1), bias), -1, 1)
    return build.op("BiasAdd", x, bias)


@function("math.l2_normalize compat.v1.math.l2_normalize", "x axis=null epsilon=1e-12")
def _l2_normalise(build: LayerBuilder, x: Value, axis: Any, epsilon: float) -> Value:
    return unit_length(build, floating(build, x), axes_or_all(x, axis), epsilon)


@function("Normalize", "x axis=-1 order=2 epsilon=1e-7")
def _normalise(build: LayerBuilder, x: Value, axis: Any, order: int, epsilon: float) -> Value:
    if order != 2:
        raise NotTranslatedError(f"normalises with the order {order}")
    return _l2_normalise(build, x, axis, epsilon**2)


def _move_blocks(op: str, build: LayerBuilder, x: Value, size: int, layout: str) -> Value:
    return build.op(op, x, block_size=integers(size)[0], data_format=str(layout))


function("nn.depth_to_space compat.v1.nn.depth_to_space", 'input block_size data_format="NHWC"')(
    partial(_move_blocks, "DepthToSpace")
)
function("nn.space_to_depth compat.v1.nn.space_to_depth", 'input block_size data_format="NHWC"')(
    partial(_move_blocks, "SpaceToDepth")
)

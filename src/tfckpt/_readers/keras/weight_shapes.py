"""The shapes that a model's weights must have. A config states none, so they follow from its options and its inputs.

A size that nothing tells is None, as after a custom layer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.keras.builder import LayerCall, integers, values_in
from tfckpt._readers.keras.catalog import class_names
from tfckpt._readers.keras.layers.cells import GATES, cell_kind
from tfckpt._readers.keras.model import KerasLayer, dimensions

#: By the weights' names. It may have names that the layer does without, such as a bias.
Shapes = dict[str, PartialShape]
#: Takes the layer, and the shape of each input.
Rule = Callable[[KerasLayer, Sequence[PartialShape | None]], Shapes]

_RULES: dict[str, Rule] = {}
_ATTENDED = ("query", "value", "key")


def wanted_shapes(model: LayerCall) -> Iterator[tuple[KerasLayer, str, PartialShape]]:
    """For each call of a layer, its weights with their shapes. A weight whose rank is not known is left out."""
    for call in model.walk():
        named = [call.kwargs.get(name) for name in _ATTENDED]
        inputs = [value.shape for value in values_in([call.args, named])]
        for layer, shapes in _of_parts(call.layer, inputs):
            yield from ((layer, name, shapes[name]) for name in layer.weights if name in shapes)


def _of_parts(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Iterator[tuple[KerasLayer, Shapes]]:
    """An RNN's cells have no calls of their own."""
    if layer.built_in and layer.kind in _RULES and inputs:
        yield layer, _RULES[layer.kind](layer, inputs)
    elif layer.built_in and layer.kind in ("RNN", "StackedRNNCells"):
        for cell in layer.children:
            yield from _of_parts(cell, inputs)
            inputs = [(cell.options["units"],) if cell.built_in and cell.weights else None]


def _shapes_of(names: str) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(class_names(names), rule))
        return rule

    return register


def _size(shape: PartialShape | None, axis: int = -1) -> int | None:
    return shape[axis] if shape and -len(shape) <= axis < len(shape) else None


@_shapes_of("Dense")
def _dense(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    return {"kernel": (_size(inputs[0]), layer.options["units"]), "bias": (layer.options["units"],)}


@_shapes_of("EinsumDense")
def _einsum_dense(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    given, kernel, output = layer.options["equation"].replace(" ", "").replace("->", ",").split(",")
    letters, stated = output.strip("."), layer.options["output_shape"]
    axes = range(-len(given.strip(".")), 0) if given.startswith(".") else range(len(given.strip(".")))
    from_input = {letter: _size(inputs[0], axis) for letter, axis in zip(given.strip("."), axes, strict=True)}
    from_output = zip(reversed(letters), reversed([stated] if isinstance(stated, int) else stated), strict=False)
    sizes = dict(from_output) | from_input
    shapes = {"kernel": tuple(map(sizes.get, kernel))}
    if (biased := layer.options.get("bias_axes")) and not output.endswith("."):
        first = min(map(letters.index, biased))
        shapes["bias"] = tuple(sizes.get(letter) if letter in biased else 1 for letter in letters[first:])
    return shapes


@_shapes_of("Embedding")
def _embedding(layer: KerasLayer, _inputs: Sequence[PartialShape | None]) -> Shapes:
    return {"embeddings": (layer.options["input_dim"], layer.options["output_dim"])}


@_shapes_of("LayerScale")
def _layer_scale(layer: KerasLayer, _inputs: Sequence[PartialShape | None]) -> Shapes:
    return {"gamma": (layer.options["projection_dim"],)}


@_shapes_of("PReLU")
def _prelu(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    if inputs[0] is None:
        return {}
    shared = integers(layer.options.get("shared_axes") or [])
    return {"alpha": tuple(1 if axis in shared else size for axis, size in enumerate(inputs[0]))[1:]}


# Convolutions


def _is_channels_first(layer: KerasLayer) -> bool:
    return bool(layer.options.get("data_format") == "channels_first")


def _channels(layer: KerasLayer, shape: PartialShape | None) -> int | None:
    return _size(shape, -dimensions(layer.kind) - 1 if _is_channels_first(layer) else -1)


def _kernel(layer: KerasLayer, rows: int | None, columns: int | None, window: Sequence[int] = ()) -> PartialShape:
    window = window or integers(layer.options["kernel_size"])
    window = list(window) * dimensions(layer.kind) if len(window) == 1 else window
    if layer.release.major == 1 and len(window) == 1:  # its releases have two layouts
        return (None,) * 4
    if layer.release.major == 1 and _is_channels_first(layer):
        return (columns, rows, *window)
    return (*window, rows, columns)


@_shapes_of("ConvND")
def _convolution(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    channels, filters = _channels(layer, inputs[0]), layer.options["filters"]
    return {"kernel": _kernel(layer, channels and channels // layer.options["groups"], filters), "bias": (filters,)}


@_shapes_of("ConvNDTranspose")
def _transposed_convolution(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    if layer.release.major == 1:
        return _convolution(layer, inputs)
    filters = layer.options["filters"]
    return {"kernel": _kernel(layer, filters, _channels(layer, inputs[0])), "bias": (filters,)}


@_shapes_of("DepthwiseConvND SeparableConvND")
def _depthwise_convolution(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    channels, times = _channels(layer, inputs[0]), layer.options.get("depth_multiplier", 1)
    depth = channels and channels * times
    filters = layer.options["filters"] if layer.kind.startswith("Separable") else depth
    return {
        "depthwise_kernel": _kernel(layer, channels, times),
        "pointwise_kernel": _kernel(layer, depth, filters, [1]),
        "bias": (filters,),
    }


# Normalisation


@_shapes_of("BatchNormalization LayerNormalization RMSNormalization GroupNormalization Normalization")
def _normalisation(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    given, stated = inputs[0], layer.options["axis"]
    axes = [] if stated is None else integers(stated)
    shape: PartialShape
    if len(axes) < 2:
        shape = tuple(_size(given, axis) for axis in axes)
    elif given is None:
        return {}
    elif layer.kind == "BatchNormalization":  # it keeps the other axes, with a size of 1
        shape = tuple(size if {axis, axis - len(given)} & set(axes) else 1 for axis, size in enumerate(given))
    else:
        shape = tuple(given[axis] for axis in sorted(axis % len(given) for axis in axes))
    if layer.options.get("virtual_batch_size"):
        return {}
    return dict.fromkeys(layer.weights, shape) | {"count": ()}


# Recurrent layers


@_shapes_of("SimpleRNN GRU LSTM CuDNNGRU CuDNNLSTM SimpleRNNCell GRUCell LSTMCell")
def _cell(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    units, gates = layer.options["units"], GATES[cell_kind(layer.kind)]
    width = units if layer.options.get("separate_gates") else units * len(gates)
    shapes: Shapes = {"kernel": (_size(inputs[0]), width), "recurrent_kernel": (units, width), "bias": (width,)}
    if layer.kind.startswith("CuDNN"):
        shapes["bias"] = (2 * width,)
    elif layer.options.get("reset_after"):
        shapes["bias"] = (2, width)
    return shapes | {f"{name}_{gate}": shape for name, shape in shapes.items() for gate in gates}


@_shapes_of("ConvLSTMND")
def _convolutional_lstm(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    filters = layer.options["filters"]
    width = len(GATES["LSTM"]) * filters
    kernel = _kernel(layer, _channels(layer, inputs[0]), width)
    return {"kernel": kernel, "recurrent_kernel": _kernel(layer, filters, width), "bias": (width,)}


# Attention


@_shapes_of("Attention AdditiveAttention")
def _attention(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    return {"scale": () if layer.kind == "Attention" else (_size(inputs[0]),), "concat_score_weight": ()}


@_shapes_of("MultiHeadAttention GroupedQueryAttention")
def _multi_head_attention(layer: KerasLayer, inputs: Sequence[PartialShape | None]) -> Shapes:
    options = layer.options
    query, value, key = map(_size, [*inputs, inputs[1]][:3])
    heads = options.get("num_heads") or options["num_query_heads"]
    shared_heads = options.get("num_key_value_heads") or heads
    key_dim = options.get("key_dim") or options["head_dim"]
    value_dim = options.get("value_dim") or key_dim
    kernels = {
        "query": (query, heads, key_dim),
        "key": (key, shared_heads, key_dim),
        "gate": (query, heads, value_dim),
        "value": (value, shared_heads, value_dim),
    }
    output = tuple(integers(options["output_shape"])) if options.get("output_shape") else (query,)
    shapes: Shapes = {"attention_output/kernel": (heads, value_dim, *output), "attention_output/bias": output}
    for name, kernel in kernels.items():
        shapes |= {f"{name}/kernel": kernel, f"{name}/bias": kernel[1:]}
    return shapes

"""The entries of a config that repeat the size of a weight's axis, such as a Dense layer's `units`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from tfckpt._readers.keras.model import KerasLayer, family
from tfckpt._storage.tensors.regions import Shape

_UNITS = [("units", "recurrent_kernel", 0), ("units", "recurrent_kernel_i", 0), ("units", "recurrent_kernel_z", 0)]
#: For each class: the option, the weight and its axis.
_TIES = {
    "Dense": [("units", "kernel", -1)],
    "MaxoutDense": [("units", "kernel", -1)],
    "Embedding": [("input_dim", "embeddings", 0), ("output_dim", "embeddings", 1)],
    "ConvND": [("filters", "kernel", -1)],
    "ConvNDTranspose": [("filters", "kernel", -2)],
    "LocallyConnectedND": [("filters", "kernel", -1)],
    "DepthwiseConvND": [("depth_multiplier", "depthwise_kernel", -1)],
    "SeparableConvND": [("depth_multiplier", "depthwise_kernel", -1), ("filters", "pointwise_kernel", -1)],
    "ConvLSTMND": [("filters", "recurrent_kernel", -2)],
    **dict.fromkeys(["SimpleRNN", "GRU", "LSTM", "CuDNNGRU", "CuDNNLSTM"], _UNITS),
    **dict.fromkeys(["SimpleRNNCell", "GRUCell", "LSTMCell"], _UNITS),
    "MultiHeadAttention": [
        ("num_heads", "query/kernel", -2),
        ("key_dim", "query/kernel", -1),
        ("value_dim", "value/kernel", -1),
    ],
    "GroupedQueryAttention": [
        ("num_query_heads", "query/kernel", -2),
        ("head_dim", "query/kernel", -1),
        ("num_key_value_heads", "value/kernel", -2),
    ],
}


def stated_sizes(layer: KerasLayer, shapes: Mapping[str, Shape]) -> Iterator[tuple[str, Any]]:
    """The options that the shapes of a layer's weights imply. The shapes are given by the weights' own names."""
    for option, weight, axis in _TIES.get(family(layer.kind), ()) if layer.built_in else ():
        if weight in shapes:
            yield option, shapes[weight][_keras_1_axis(layer, axis) if layer.release.major == 1 else axis]
    if layer.kind == "MultiHeadAttention" and "attention_output/kernel" in shapes:
        stated, sizes = layer.options.get("output_shape"), list(shapes["attention_output/kernel"][2:])
        if stated or sizes != [shapes["query/kernel"][0]]:  # without the option, the output is as wide as the query
            yield "output_shape", sizes[0] if isinstance(stated, int) else sizes
    for part in ("query", "key", "value") if layer.kind == "MultiHeadAttention" and shapes else ():
        if stated := layer.options.get(f"{part}_shape"):  # tf-keras builds the layer from these
            yield f"{part}_shape", [*stated[:-1], shapes[f"{part}/kernel"][0]]
    if layer.kind == "EinsumDense" and layer.built_in and "kernel" in shapes:
        kernel, _, output = layer.options["equation"].replace("...", "").partition(",")[2].partition("->")
        stated = layer.options["output_shape"]
        sizes = [stated] if isinstance(stated, int) else stated
        by_letter = dict(zip(kernel, shapes["kernel"], strict=False))
        new = [by_letter.get(letter, size) for letter, size in zip(output[-len(sizes) :], sizes, strict=False)]
        yield "output_shape", new[0] if isinstance(stated, int) else new


def _keras_1_axis(layer: KerasLayer, axis: int) -> int:
    """Keras 1 puts a kernel's filters first if the channels are first, and otherwise last."""
    if "Conv" not in layer.kind:
        return axis
    return 0 if layer.options.get("data_format") == "channels_first" else -1

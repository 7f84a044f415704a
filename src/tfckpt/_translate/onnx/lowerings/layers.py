"""Layer ops."""

from __future__ import annotations

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.lowerings.normalisation import normalised
from tfckpt._translate.onnx.table import lowers
from tfckpt._translate.onnx.tensor import Operand, inverse


@lowers("_BatchNorm")
def _written_out_batch_norm(build: OnnxBuilder, node: Node, x: Operand, *statistics: Operand) -> Operand:
    channels = x.rank + node.attrs["axis"]
    order = [0, channels, *(axis for axis in range(1, x.rank) if axis != channels)]
    vectors = (each.reshaped([x.size(channels)]) for each in statistics)
    return normalised(x.transposed(order), node.attrs["epsilon"], *vectors).transposed(inverse(order))


@lowers("_LayerNorm")
def _layer_norm(build: OnnxBuilder, node: Node, x: Operand, *weights: Operand) -> Operand:
    axis = node.attrs["axis"]
    shaped = (each.reshaped(x.sizes()[axis:]) for each in weights)
    return build.op("LayerNormalization", x, *shaped, axis=axis, epsilon=node.attrs["epsilon"]).known(x.shape)

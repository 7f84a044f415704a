"""Layer ops, but for the convolutions and the recurrent ones. Each becomes one primitive."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices
from tfckpt._translate.primitives.operand import Operand, inverse
from tfckpt._translate.primitives.table import lowers


@lowers("_Linear")
def _linear(build: OpBuilder, node: Node, x: Operand, kernel: Operand, *bias: Operand) -> Operand:
    count = node.attrs["axes"]
    summed, widths = kernel.sizes()[:count], kernel.sizes()[count:]
    if count > 1:
        x = x.reshaped([*x.sizes()[:-count], math.prod(summed)])
    if kernel.rank > 2:
        kernel = kernel.reshaped([math.prod(summed), math.prod(widths)])
        bias = tuple(each.reshaped([math.prod(widths)]) for each in bias)
    is_turned = bool(kernel.order) and x.rank == 2  # that costs nothing, so a tied weight is stored once
    result = build.op("_Linear", x, kernel.stored if is_turned else kernel, *bias, transB=int(is_turned))
    result.known((*(x.shape or ())[:-1], (kernel.shape or ())[-1]))
    return result if len(widths) == 1 else result.reshaped([*result.sizes()[:-1], *widths])


@lowers("_Embedding")
def _embedding(build: OpBuilder, node: Node, table: Operand, ids: Operand) -> Operand:
    return table.take(as_indices(ids))


@lowers("_BatchNorm")
def _batch_norm(build: OpBuilder, node: Node, x: Operand, *weights: Operand) -> Operand:
    channels = x.known(node.outputs[0].shape).rank + node.attrs["axis"]
    order = [0, channels, *(axis for axis in range(1, x.rank) if axis != channels)]
    vectors = [each if each.rank == 1 else each.reshaped([x.size(channels)]) for each in weights]
    wide = x.transposed(order).cast(vectors[0].dtype)
    result = wide.apply("BatchNormalization", *vectors, epsilon=node.attrs["epsilon"], _momentum=node.attrs["momentum"])
    return result.known(wide.shape).cast(x.dtype).transposed(inverse(order))


@lowers("_LayerNorm")
def _layer_norm(build: OpBuilder, node: Node, x: Operand, *weights: Operand) -> Operand:
    axis = node.attrs["axis"]
    shaped = (each.reshaped(x.sizes()[axis:]) for each in weights)
    return build.op("LayerNormalization", x, *shaped, axis=axis, epsilon=node.attrs["epsilon"]).known(x.shape)


@lowers("_Attention")
def _attention(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    if len(inputs) > 3 and inputs[3].shape is not None and inputs[3].rank < 2:  # PyTorch wants queries and keys
        inputs = (*inputs[:3], inputs[3].reshaped([1, -1]))
    return build.op("_Attention", *inputs, scale=node.attrs["scale"], dropout=node.attrs["dropout"])

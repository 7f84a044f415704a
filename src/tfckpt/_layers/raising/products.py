"""Raising dense layers, convolutions and embeddings. A bias joins the op that it belongs to."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfckpt._graph.graph import Node, Value, is_channels_first
from tfckpt._graph.ops.layers import CONVOLUTIONS
from tfckpt._graph.passes.dropout import RATE
from tfckpt._graph.shapes import PartialShape
from tfckpt._layers.raising.layer_ops import LayerOpBuilder, Raising, is_float32, is_used_once
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.linear import einsum_terms
from tfckpt._layers.recognise.weights import is_product, is_transposed

_LAYER_OPS = {own: layer_op for layer_op, own in CONVOLUTIONS.items()}


def _axis_after(step: Node, axis: int) -> int | None:
    """Where an op puts the axis, which counts from the end."""
    before, after = step.inputs[0].shape, step.outputs[0].shape
    if not before or not after or before[axis] is None or RATE in step.attrs:
        return None
    if step.op == "Transpose" and (order := step.inputs[1].constant()) is not None:
        return [own % len(before) for own in order.tolist()].index(len(before) + axis) - len(after)
    if step.op == "Squeeze" and (dropped := [own % len(before) - len(before) for own in step.attrs["squeeze_dims"]]):
        return None if axis in dropped else axis + sum(own > axis for own in dropped)
    keeps_last = step.op in ("Reshape", "ExpandDims") and axis == -1 and after[-1] == before[-1]
    return axis if keeps_last or step.op == "Identity" else None


def _is_split_into(steps: Sequence[Node], sizes: Sequence[int | None], heads: PartialShape | None) -> bool:
    """Whether the steps are one reshape that splits the channels into these sizes, as Keras 3 writes an einsum."""
    if [step.op for step in steps] != ["Reshape"] or not heads or None in heads:
        return False
    return (steps[0].outputs[0].shape or ())[-len(heads) :] == heads and list(sizes) == [math.prod(filter(None, heads))]


def _bias(layer: Layer, sizes: Sequence[int | None]) -> Value | None:
    """The bias, if it can be added straight after the layer's op, whose channels have these sizes."""
    heart, *steps = layer.nodes
    if not steps or not all(is_used_once(node.outputs[0]) for node in layer.nodes[:-1]):
        return None
    add = steps.pop()
    axis: int | None = 1 - len(heart.attrs["strides"]) if is_channels_first(heart) else -len(sizes)
    for step in steps:
        axis = None if axis is None or len(sizes) > 1 else _axis_after(step, axis)
    unbiased = layer.nodes[-2].outputs[0]
    bias = add.inputs[1 if add.inputs[0] is unbiased else 0]
    if is_product(heart) and _is_split_into(steps, sizes, bias.shape) and not is_channels_first(add):
        return bias
    if axis is None or bias.shape is None or unbiased.shape is None or len(bias.shape) > len(unbiased.shape):
        return None
    spread = (*bias.shape, *[1] * (len(unbiased.shape) - 2)) if is_channels_first(add) else bias.shape
    wanted = (*sizes, *[1] * (-axis - len(sizes)))
    return bias if (1,) * (len(wanted) - len(spread)) + spread == (1,) * (len(spread) - len(wanted)) + wanted else None


def _with_bias(layer: Layer, op: str, sizes: Sequence[int | None], **attrs: object) -> Raising:
    heart, bias = layer.node, _bias(layer, sizes)
    nodes = layer.nodes if bias else [heart]

    def write(build: LayerOpBuilder) -> Value:
        rewriter = build.rewriter
        inputs = rewriter.inputs(heart)
        if is_product(heart) and is_transposed(heart, 1):
            inputs[1] = build.op("Transpose", inputs[1], [1, 0])
        if bias is not None:
            inputs.append(rewriter[bias] if bias.shape == tuple(sizes) else build.op("Reshape", rewriter[bias], sizes))
        result = rewriter[heart.outputs[0]] = build.layer(op, inputs, **attrs)
        for step in nodes[1:-1]:
            result = rewriter.copy(step).outputs[0]
        return result

    return Raising(nodes[-1].outputs[0], write, nodes[:-1])


def _contracted_axes(product: Node) -> int:
    """How many trailing axes of the input meet the leading ones of the kernel, if that is all that the op does."""
    x, kernel = product.inputs
    if product.op != "Einsum":
        return int(len(kernel.shape or ()) == 2 and not is_transposed(product, 0))
    (own, kernels), result = einsum_terms(product) or (("", ""), "")
    count = sum(letter in own for letter in kernels)
    is_plain = count and own[-count:] == kernels[:count] and result == own[:-count] + kernels[count:]
    return count if is_plain and count < min(len(own), len(kernels)) and x.shape else 0


def raise_dense(layer: Layer) -> Raising | None:
    product = layer.node
    if len(product.inputs) != 2 or layer.inputs[0] is not product.inputs[0] or not all(map(is_float32, product.inputs)):
        return None
    count, shape = _contracted_axes(product), product.inputs[1].shape
    if not count or shape is None or product.inputs[0].shape is None:
        return None
    sizes = shape[:1] if is_product(product) and is_transposed(product, 1) else shape[count:]
    return _with_bias(layer, "_Linear", sizes, axes=count)


def raise_convolution(layer: Layer) -> Raising | None:
    node = layer.node
    if node.op not in _LAYER_OPS or not is_float32(node.outputs[0]):
        return None
    shape = node.outputs[0].shape or (None, None)
    return _with_bias(layer, _LAYER_OPS[node.op], [shape[1 if is_channels_first(node) else -1]], **node.attrs)


def raise_embedding(layer: Layer) -> Raising | None:
    node = layer.node
    if node.op not in ("Gather", "GatherV2") or node.attrs.get("batch_dims"):
        return None
    table, ids = node.inputs[:2]
    if not is_float32(table) or len(table.shape or ()) != 2 or ids.node.op == "Const":
        return None
    return Raising(node.outputs[0], lambda build: build.layer("_Embedding", build.rewriter.inputs(node)[:2]))

"""Attention: one MultiHeadAttention with its four projections where that is exact, and otherwise operations.

With a mask it is not exact. Releases and backends differ in what a query gives if all of its keys are masked.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from tfckpt._export.keras.calls import NewLayer, layer
from tfckpt._export.keras_graph import arrays, rulers
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.arithmetic import product
from tfckpt._export.keras_graph.rules.noise import dropped
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.weights import Unread, plain_number, weights_of
from tfckpt._export.keras_graph.workbench import Item, NewTensor, layer_name
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.layers import LAYER
from tfckpt._storage.tensors.data import Reshaped

_PARTS = ("query", "key", "value", "output")


@writes("_Attention")
def _attention(walk: GraphWalk, node: Node, query: Item, key: Item, value: Item, *mask: Item) -> Item:
    scores = product(walk, query, arrays.moved(walk, key, -1, -2))
    if node.attrs["scale"] != 1:
        scores = elementwise(walk, "Multiply", scores, node.attrs["scale"])
    if mask:
        scores = elementwise(walk, "Add", scores, mask[0])
    if node.attrs.get("causal"):
        queries, keys = (rulers.positions(walk, size) for size in scores.shape[-2:])
        is_seen = elementwise(walk, "LessEqual", keys, arrays.unsqueezed(walk, queries, [1]))
        scores = elementwise(walk, "Where", is_seen, scores, -math.inf)
    shares: Item = walk.layer("Activation", "softmax", scores, activation="softmax")
    if node.attrs["dropout"]:
        shares = dropped(walk, shares, node.attrs["dropout"], walk.name("dropout"))
    return product(walk, shares, value)


class Projection(NamedTuple):
    linear: Node
    #: What its result is multiplied by.
    factor: float


def _before_heads_turn(value: Value) -> Value | None:
    node = value.node
    return node.inputs[0] if node.op == "Transpose" and tuple(node.attrs["perm"]) == (0, 2, 1, 3) else None


def _unscaled(value: Value, through: str = "") -> tuple[Value, float]:
    """What it was made from by plain factors, and by the op that is named."""
    factor = 1.0
    while True:
        node = value.node
        if node.op in ("Mul", "Div") and (number := plain_number(node.inputs[1])):
            factor = factor * number if node.op == "Mul" else factor / number
        elif node.op != through:
            return value, factor
        value = node.inputs[0]


def _projection(value: Value) -> Projection | None:
    turned, later = _unscaled(value)
    if (heads := _before_heads_turn(turned)) is None:
        return None
    source, earlier = _unscaled(heads, "Reshape")
    return Projection(source.node, earlier * later) if source.node.op == "_Linear" else None


def _projections(walk: GraphWalk, last: Node) -> tuple[Node, list[Node]] | None:
    """The attention whose output projection this is, and its four dense layers."""
    joined, factor = _unscaled(last.inputs[0], "Reshape")
    mixed = _before_heads_turn(joined)
    if mixed is None or factor != 1 or mixed.node.op != "_Attention" or len(mixed.node.inputs) > 3:
        return None
    attention = mixed.node
    query, key, value = map(_projection, attention.inputs)
    if query is None or key is None or value is None or value.factor != 1:
        return None
    linears = [query.linear, key.linear, value.linear, last]
    depth, scale = walk.item(walk.values[attention.inputs[0]]).shape[-1], attention.attrs["scale"]
    if not isinstance(depth, int) or not math.isclose(scale * query.factor * key.factor, depth**-0.5, rel_tol=1e-6):
        return None
    if not all(walk.homes.holds(node) and not walk.homes.is_shared(node) for node in linears):
        return None
    kinds = {(len(node.inputs), walk.homes.trains(Unread(node.inputs[1].node))) for node in linears}
    return (attention, linears) if len(kinds) == 1 and len(set(linears)) == 4 else None


def _shared_name(linears: list[Node]) -> str:
    names = [tag.name if (tag := node.attrs.get(LAYER)) else () for node in linears]
    scope = [parts[0] for parts in zip(*names, strict=False) if len(set(parts)) == 1]
    return layer_name(scope or ["attention"])


def _layer(walk: GraphWalk, attention: Node, linears: list[Node], heads: int) -> NewLayer:
    weights = [[Unread(value.node) for value in weights_of(node)] for node in linears]
    kernels = [own[0].data.shape for own in weights]
    options: dict[str, Any] = {"key_dim": kernels[0][1] // heads, "dropout": round(attention.attrs["dropout"], 7)}
    options |= {"value_dim": options["key_dim"], "attention_axes": [1], "use_bias": len(weights[0]) > 1}
    trains = walk.homes.trains(weights[0][0])
    new = layer(
        "MultiHeadAttention", _shared_name(linears), num_heads=heads, trainable=trains, dtype="float32", **options
    )
    for part, own, (rows, columns) in zip(_PARTS, weights, kernels, strict=True):
        kernel = (heads, rows // heads, columns) if part == "output" else (rows, heads, columns // heads)
        shapes = [kernel, kernel[2:] if part == "output" else kernel[1:]]
        for place, weight in enumerate(own):
            new.weights[f"{part}_dense/vars/{place}"] = Reshaped(weight.as_float32, shapes[place])
    new.is_original = True
    return new


def multi_head(walk: GraphWalk, last: Node) -> Item | None:
    """The result of a dense layer, if that is the end of a MultiHeadAttention."""
    if not walk.joins or (found := _projections(walk, last)) is None:
        return None
    attention, linears = found
    shapes = [walk.item(walk.values[value]).shape for value in attention.inputs]
    kernels = [Unread(node.inputs[1].node).data.shape for node in linears]
    heads, given = shapes[0][1], walk.item(walk.values[last.inputs[0]])
    widths = [heads * shape[3] for shape in (*shapes, shapes[2])]
    if widths != [*(kernel[1] for kernel in kernels[:3]), kernels[3][0]] or any(shape[1] != heads for shape in shapes):
        return None
    # JAX fails on values of another depth, and releases before 3.7 on inputs and outputs of different widths.
    if shapes[2][3] != shapes[0][3] or len({kernels[3][1], *(kernel[0] for kernel in kernels[:3])}) > 1:
        return None
    batch = shapes[0][0]
    if any((shape[0] == 1) != (batch == 1) for shape in shapes) or shapes[1][2] != shapes[2][2]:
        return None
    inputs: dict[Value, NewTensor] = {}
    for node, shape, kernel in zip(linears[:3], shapes, kernels, strict=False):
        rows = walk.item(walk.values[node.inputs[0]])
        steps = walk.tensor(arrays.reshaped(walk, rows, [shape[0], shape[2], kernel[0]]))
        if inputs.setdefault(node.inputs[0], steps).shape != steps.shape or steps.shape[2] != kernel[0]:
            return None
    query, key, value = (inputs[node.inputs[0]] for node in linears[:3])
    new, causal = (
        _layer(walk, attention, linears, heads),
        {"use_causal_mask": True} if attention.attrs.get("causal") else {},
    )
    result = walk.call(
        new, [query, value, *[key] * (key is not value)], [*query.shape[:2], kernels[3][1]], "float32", **causal
    )
    walk.switching += [result.keras.call] * bool(attention.attrs["dropout"])
    walk.replaced += [walk.values[node.outputs[0]].keras.call.layer for node in linears[:3]]
    return arrays.reshaped(walk, result, [*given.shape[:-1], kernels[3][1]])

"""Dropout and random numbers. Keras draws only in its layers, and those only in training."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tfckpt._export.keras.calls import layer
from tfckpt._export.keras_graph.arrays import are_constant, elementwise
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import Item, NewTensor
from tfckpt._graph.graph import Node


def dropped(walk: GraphWalk, x: Item, rate: float, name: str, axes: Sequence[int] | None = None) -> NewTensor:
    """In training. The noise varies along `axes`."""
    noise = {} if axes is None else {"noise_shape": [None if axis in axes else 1 for axis in range(x.ndim)]}
    result = walk.call(layer("Dropout", name, rate=round(rate, 7), **noise), [x], x.shape, "float32")
    walk.switching.append(result.keras.call)
    return result


def _normal(walk: GraphWalk, like: Item) -> NewTensor:
    zeros = walk.op("ZerosLike", like)
    noise = walk.call(layer("GaussianNoise", walk.name("noise"), stddev=1.0), [zeros], like.shape, "float32")
    walk.forced.append(noise.keras.call)
    return noise


def _uniform(walk: GraphWalk, normal: Item) -> Item:
    """From 0 to just below 1."""
    signed = elementwise(walk, "Erf", elementwise(walk, "Multiply", normal, math.sqrt(0.5)))
    return elementwise(
        walk, "Minimum", elementwise(walk, "Multiply", elementwise(walk, "Add", signed, 1), 0.5), 1 - 2**-24
    )


@writes("RandomNormalLike RandomUniformLike")
def _random(walk: GraphWalk, node: Node, like: Item) -> Item:
    noise = _normal(walk, like)
    return noise if node.op == "RandomNormalLike" else _uniform(walk, noise)


@writes("Dropout")
def _dropout(walk: GraphWalk, node: Node, x: Item, rate: Item, *always_on: Item) -> Item:
    if are_constant(rate) and 0 <= (share := walk.fixed(rate, "rate")) < 1:
        result = dropped(walk, x, share, walk.name("dropout"), node.attrs.get("_axes"))
        if always_on:
            walk.forced.append(walk.switching.pop())
        return result
    noise = _normal(walk, x)
    scaled = elementwise(walk, "Divide", x, elementwise(walk, "Subtract", 1, rate))
    result = walk.tensor(elementwise(walk, "Where", elementwise(walk, "Less", _uniform(walk, noise), rate), 0, scaled))
    return walk.op("Where", elementwise(walk, "Equal", noise, 0), x, result, dtype="float32")

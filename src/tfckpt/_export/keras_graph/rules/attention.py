"""Attention."""

from __future__ import annotations

from tfckpt._export.keras_graph import arrays
from tfckpt._export.keras_graph.arrays import elementwise
from tfckpt._export.keras_graph.rules.arithmetic import product
from tfckpt._export.keras_graph.rules.noise import dropped
from tfckpt._export.keras_graph.walk import GraphWalk, writes
from tfckpt._export.keras_graph.workbench import Item
from tfckpt._graph.graph import Node


@writes("_Attention")
def _attention(walk: GraphWalk, node: Node, query: Item, key: Item, value: Item, *mask: Item) -> Item:
    scores = product(walk, query, arrays.moved(walk, key, -1, -2))
    if node.attrs["scale"] != 1:
        scores = elementwise(walk, "Multiply", scores, node.attrs["scale"])
    if mask:
        scores = elementwise(walk, "Add", scores, mask[0])
    shares: Item = walk.layer("Activation", "softmax", scores, activation="softmax")
    if node.attrs["dropout"]:
        shares = dropped(walk, shares, round(node.attrs["dropout"], 7), walk.name("dropout"))
    return product(walk, shares, value)

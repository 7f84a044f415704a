"""Raising a forward pass: each layer that TensorFlow wrote in several ops becomes one op."""

from __future__ import annotations

from tfckpt._graph.graph import Graph
from tfckpt._graph.passes.dilation import join_dilations
from tfckpt._layers.raising.dropout import fuse_dropout
from tfckpt._layers.raising.gelu import fuse_gelu
from tfckpt._layers.raising.normalisation import fuse_normalisation
from tfckpt._layers.raising.recurrent import fuse_recurrent


def raise_layers(graph: Graph) -> Graph:
    return fuse_gelu(fuse_recurrent(fuse_dropout(fuse_normalisation(join_dilations(graph)))))

"""Raising a forward pass: each layer becomes one of the ops of `_graph/ops/layers.py`, which every writer reads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from tfckpt._graph.graph import Graph, Node
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.layers import LAYER, STANDS_FOR, LayerTag
from tfckpt._graph.passes.bodies import is_well_formed
from tfckpt._graph.passes.dilation import join_dilations
from tfckpt._graph.passes.dropout import RATE
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.rewrite import Rewriter, rewrite, with_bodies
from tfckpt._layers.names import LayerNames
from tfckpt._layers.raising.attention import raise_attention
from tfckpt._layers.raising.causal import Triangles
from tfckpt._layers.raising.elementwise import fuse_dropout, fuse_gelu
from tfckpt._layers.raising.layer_ops import LayerOpBuilder, Raising, Tags
from tfckpt._layers.raising.normalisation import raise_norm
from tfckpt._layers.raising.products import raise_convolution, raise_dense, raise_embedding
from tfckpt._layers.raising.recurrent import fuse_recurrent
from tfckpt._layers.raising.softmax import fuse_softmax
from tfckpt._layers.recognise import Layer, LayerKind, layers_outside_cells
from tfckpt._layers.recognise.weights import Weights

#: Each gives None for a layer that computes something else than its op would. That one stays as it is.
_RAISERS: dict[LayerKind, Callable[[Layer], Raising | None]] = {
    "dense": raise_dense,
    "convolution": raise_convolution,
    "depthwise convolution": raise_convolution,
    "transposed convolution": raise_convolution,
    "embedding": raise_embedding,
    "batch norm": raise_norm,
    "layer norm": raise_norm,
    "normalisation": raise_norm,
}
#: These passes come first, and leave the tag to this one.
_FUSED = ("_Dropout", "_LSTM", "_GRU", "_RNN")


def raise_layers(graph: Graph, tags: Tags | None = None) -> Graph:
    """`graph` comes from `forward`. Without `tags` it is only to be run, and each layer is named after its op."""
    graph = fuse_recurrent(fuse_dropout(join_dilations(graph)), single_steps=tags is not None)
    return without_unused(_raised(fuse_softmax(fuse_gelu(graph)), tags or Tags(LayerNames())))


def _input_dropout(node: Node, tags: Tags) -> Mapping[str, Any] | None:
    return next((tags.input_dropout[key] for key in node.attrs.get("keys", ()) if key in tags.input_dropout), None)


def _raised(graph: Graph, tags: Tags) -> Graph:
    weights = Weights(graph)
    layers = layers_outside_cells(weights.forward, weights)
    raisers = dict(_RAISERS)
    raisers["attention"] = partial(raise_attention, Triangles(graph))
    raisings = ((layer, raisers[layer.kind](layer)) for layer in layers)
    ending_at = {raising.output.node: (layer, raising) for layer, raising in raisings if raising}
    absorbed = {node for _, raising in ending_at.values() for node in raising.absorbed}
    replaced = {node: write for _, raising in ending_at.values() for node, write in raising.replaced.items()}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node in ending_at:
            layer, raising = ending_at[node]
            result = raising.write(LayerOpBuilder(rewriter, layer, tags))
            result.node.attrs = {**result.node.attrs, STANDS_FOR: raising.output.short_name}
            rewriter[raising.output], result.shape = result, raising.output.shape or result.shape
        elif node in replaced:
            rewriter.replace(node, [replaced[node](rewriter)])
        elif is_well_formed(node):
            rewriter.copy(node, attrs=with_bodies(node, lambda _, body: _raised(body, tags)))
        elif node.op in _FUSED and (marks := _input_dropout(node, tags)):
            tag, (x, *others) = tags.of(node.attrs["keys"], node), rewriter.inputs(node)
            attrs = {**marks, LAYER: LayerTag((*tag.name[:-1], f"{tag.name[-1]}_dropout"))}
            dropped = Builder(rewriter.new, node.scope, node.origin).op("Identity", x, name="Dropout", **attrs)
            rewriter.copy(node, inputs=[dropped, *others], attrs={**node.attrs, LAYER: tag})
        elif node.attrs.get(RATE) == 0:
            rewriter.replace(node, rewriter.inputs(node))
        elif node.op in _FUSED or RATE in node.attrs:
            rewriter.copy(node, attrs={**node.attrs, LAYER: tags.of(node.attrs.get("keys", ()), node)})
        else:
            return node in absorbed
        return True

    return rewrite(graph, visit)

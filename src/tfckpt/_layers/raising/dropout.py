"""Putting a dropout that was written out as arithmetic back into one node, `_Dropout(x, rate)`, which is always on."""

from __future__ import annotations

from tfckpt._graph.graph import Graph, Node, all_nodes
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.dropout import Dropout, find_dropouts
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.passes.scalars import Decisions, Scalars
from tfckpt._graph.patterns import Matcher, Name, scalar_of
from tfckpt._graph.rewrite import Rewriter

_RATE = Name()


def _is_plain(dropout: Dropout) -> bool:
    """Whether each element has a chance of its own, and all parts lie in one graph."""
    x, noise, share = dropout.input, dropout.mask.noise, dropout.mask.share
    own_shape = any(dims.node.op == "Shape" and x in dims.node.inputs for dims in dropout.mask.random.inputs[:1])
    same_shape = own_shape or (x.shape is not None and None not in x.shape and noise.shape == x.shape)
    graphs = {value.node.graph for value in (x, share, dropout.output)}
    return same_shape and share.shape == () and len(graphs) == 1 and x.dtype == share.dtype == dropout.output.dtype


def fuse_dropout(graph: Graph) -> Graph:
    dropouts = find_dropouts(list(all_nodes(graph)), Scalars(Decisions(graph), {}))
    found = {each.output.node: each for each in dropouts if _is_plain(each)}

    def visit(rewriter: Rewriter, node: Node) -> bool:
        if node not in found:
            return False
        x, mask = rewriter[found[node].input], found[node].mask
        rate = rewriter[mask.share]
        if mask.is_kept:
            complement = Matcher().match(1 - _RATE, rate)
            rate = complement[_RATE] if complement else Builder(rewriter.new, node.scope).op("Sub", 1, rate)
        if scalar_of(mask.share) == mask.is_kept:
            rewriter.replace(node, [x])
        else:
            rewriter.copy(node, op="_Dropout", inputs=[x, rate], attrs={})
        return True

    return without_unused(rewrite_throughout(graph, visit)) if found else graph

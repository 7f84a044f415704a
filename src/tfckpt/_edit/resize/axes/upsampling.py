"""A feature map that is enlarged a whole number of times goes on being so when the picture's size changes.

Where the picture's size was known, the graph holds the larger size as a constant, or as a constant times the factor.
"""

from __future__ import annotations

from tfckpt._edit.resize.axes.relations import Formula
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._graph.graph import ARGUMENT, Node
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.ops.symbols import Dim, Dims, known

RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea")


def extents(trace: Trace, resize: Node) -> tuple[Dims, Dims]:
    """The height and width before and after."""
    before, after = (trace.symbolic(values[0]).shape if values else () for values in (resize.inputs, resize.outputs))
    return (before or ())[1:3], (after or ())[1:3]


def link_upsampling(trace: Trace) -> None:
    for node in trace.order:
        before, after = extents(trace, node) if node.op in RESIZES else ((), ())
        if not before or len(before) != len(after) or known((*before, *after)) is None:
            continue
        product = node.inputs[-1].node
        factors = [trace.symbolic(value).cells or () for value in product.inputs] if product.op == "Mul" else []
        if repeated := next((cells for cells in factors if known(cells) == known(before)), None):
            for cell, dim in zip(repeated, before, strict=True):
                cell.merge(dim)
        elif not _takes_the_picture(node) or any(dim.root.computed for dim in before):
            for old, new in zip(before, after, strict=True):
                _suggest_same_scale(trace, node, old, new)


def _takes_the_picture(resize: Node) -> bool:
    """Such a resize brings any picture to the size that the model wants."""
    source = source_of(resize.inputs[0], {"ExpandDims", *ops_with(Trait.ELEMENTWISE)}).node
    return source.op == ARGUMENT or has(source, Trait.PLACEHOLDER)


def _suggest_same_scale(trace: Trace, node: Node, before: Dim, after: Dim) -> None:
    small, large = before.size or 0, after.size or 0
    if 1 < small < large:
        corner = 1 if node.attrs.get("align_corners") and large % small else 0
        scale, rest = divmod(large - corner, small - corner)
        if not rest:
            trace.suggestions.append(Formula(node, after, lambda size: (size - corner) * scale + corner, (before,)))

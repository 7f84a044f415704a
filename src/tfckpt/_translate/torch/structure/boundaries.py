"""Which blocks are worth a class, and the form in which a tensor enters and leaves one.

The lowering leaves a transposition owed for as long as it can, and cancels neighbouring ops. Across the edge of a block
that would give each use other code. So what crosses an edge goes through a `_Boundary`, in a layout that is fixed.
"""

from __future__ import annotations

from collections.abc import Sequence

from tfckpt._graph.graph import Graph, Value, rank_of
from tfckpt._graph.ops.layers import ALONG_THE_LAST_AXIS, CONVOLUTIONS, LAYER
from tfckpt._layers.blocks.bodies import Block, BlockUse

#: A class takes about as many lines as this many layers do.
_FEWEST_SAVED = 4
_CONVOLVE = (*CONVOLUTIONS, *CONVOLUTIONS.values())


def _layers_saved(block: Block) -> int:
    """An unrolled cell may be arithmetic alone. Then a few ops count as a layer."""
    counts = [max(sum(LAYER in node.attrs for node in use.nodes), len(use.nodes) // 4) for use in block.uses]
    return sum(counts) - max(counts)


def worth_a_class(blocks: Sequence[Block]) -> Sequence[Block]:
    """Two or three small ones read better as they are, and their layers keep their names."""
    return blocks if sum(map(_layers_saved, blocks)) >= _FEWEST_SAVED else []


def _has_channels_first(value: Value, use: BlockUse) -> bool:
    formats = [str(node.attrs.get("data_format", "NHWC")) for node in use.nodes if node.op in _CONVOLVE]
    is_a_sequence = any(node.op in ALONG_THE_LAST_AXIS for node in use.nodes)
    return bool(formats) and formats[0].endswith("C") and (rank_of(value) or 0) > 2 + is_a_sequence


def boundaries_of(blocks: Sequence[Block], graph: Graph) -> dict[Value, bool]:
    """Each value of the graph at an edge, with whether its channels come first there. A shared mask is not one."""
    boundaries: dict[Value, bool] = {}
    for block in blocks:
        shared = set.intersection(*(set(use.inputs) for use in block.uses))
        for use in block.uses:
            edges = (value for value in (*use.inputs, *use.outputs) if value not in shared)
            floats = (value for value in edges if value.kind == "float" and value.shape)
            boundaries |= {value: _has_channels_first(value, use) for value in floats if value not in boundaries}
    return {own: is_first for value, is_first in boundaries.items() if (own := graph.value(value.name))}

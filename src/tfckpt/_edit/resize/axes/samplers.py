"""The samplers of NCE and sampled softmax. Their `range_max` is the number of rows that their ids look up."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._edit.resize.axes.trace import GATHERS, Trace
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.symbols import Dim
from tfckpt._graph.walks import reach

#: What embedding_lookup does to ids on their way to a table or to its partitions.
_ID_OPS = frozenset(
    {"Identity", "StopGradient", "Cast", "Reshape", "ConcatV2", "Concat", "DynamicPartition"}
    | {"FloorDiv", "Div", "FloorMod", "Mod", "Sub", "Select", "SelectV2"}
)


def _onward(node: Node) -> list[Node]:
    return [user for user in node.users if user.op in _ID_OPS]


def link_samplers(trace: Trace, wholes: Mapping[Dim, Dim]) -> None:
    """Tie each sampler to the tables of its size that it picks from. `wholes` maps a partition's rows to all rows."""
    for sampler, attribute, _, classes in trace.counts:
        if attribute == "range_max":
            carriers = reach([sampler], _onward)
            for node, rows, ids in trace.lookups:
                table = wholes.get(rows.root, rows)
                if node.op in GATHERS and ids.node in carriers and table.size == classes.size:
                    table.merge(classes)

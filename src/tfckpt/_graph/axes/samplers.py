"""The samplers of NCE and sampled softmax. Their `range_max` is the number of rows that their ids look up."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from tfckpt._graph.axes.dims import Dim
from tfckpt._graph.axes.op import Op, Output, Trace, rule
from tfckpt._graph.walks import reach

#: What embedding_lookup does to ids on their way to a table or to its partitions.
_ID_OPS = frozenset(
    {"Identity", "StopGradient", "Cast", "Reshape", "ConcatV2", "Concat", "DynamicPartition"}
    | {"FloorDiv", "Div", "FloorMod", "Mod", "Sub", "Select", "SelectV2"}
)


@rule(
    "UniformCandidateSampler LogUniformCandidateSampler LearnedUnigramCandidateSampler "
    "ThreadUnsafeUnigramCandidateSampler FixedUnigramCandidateSampler"
)
def _sampler(op: Op) -> list[Output]:
    classes, drawn = Dim(op.attr("range_max").i), Dim(op.attr("num_sampled").i)
    op.trace.samplers[op.name] = classes
    op.pin([drawn], "draws a fixed number of samples")
    if op.kind.startswith("Fixed"):
        op.pin([classes], "has a frequency for each class")
    if op.attr("unique").b:
        op.require(operator.le, drawn, classes)
    return [(drawn,), op.inputs[0].shape, (drawn,)]


def link_samplers(trace: Trace, wholes: Mapping[Dim, Dim]) -> None:
    """Tie each sampler to the tables of its size that it picks from. `wholes` maps a partition's rows to all rows."""
    graph, rows = trace.graph, dict(trace.lookups)

    def onward(name: str) -> list[str]:
        return [use.node for use in graph.uses[name] if graph.op(use.node) in _ID_OPS]

    for sampler, classes in trace.samplers.items():
        for name in reach([sampler], onward):
            for use in graph.uses[name]:
                if use.slot == 1 and use.node in rows:
                    table = wholes.get(rows[use.node].root, rows[use.node])
                    if table.size == classes.size:
                        table.merge(classes)

"""The skip connections of a U-Net: long edges that lie one inside the other, at ever coarser resolutions."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._graph.shapes import PartialShape
from tfckpt._view.layout import Edge

#: A picture or a signal has a batch, at least one side, and channels.
_LEAST_RANK = 3


def _lies_within(inner: PartialShape, outer: PartialShape) -> bool:
    """On the way down, a picture gets smaller. Where its size is unknown, it at least gets more channels."""
    if inner == outer or len(inner) != len(outer):
        return inner == outer
    sides = [(own, other) for own, other in zip(inner[1:-1], outer[1:-1], strict=True) if own and other]
    return all(own <= other for own, other in sides) if sides else (inner[-1] or 0) > (outer[-1] or 0) > 0


def nested_skips(rows: list[list[int]], shapes: Mapping[Edge, PartialShape | None]) -> list[Edge]:
    """The skips of the U that these rows form, the outermost first. Empty if they form none."""
    rank = {item: depth for depth, row in enumerate(rows) for item in row}
    spans = {(a, b): (rank[a], rank[b]) for a, b in shapes if a in rank and b in rank and rank[b] - rank[a] > 1}
    carried = {edge: shape for edge in spans if (shape := shapes[edge]) and len(shape) >= _LEAST_RANK}
    series: dict[Edge, list[Edge]] = {}
    for edge in sorted(carried, key=lambda edge: spans[edge][1] - spans[edge][0]):
        start, end = spans[edge]
        inside = [other for other in series if start < spans[other][0] and spans[other][1] < end]
        deeper = [series[other] for other in reversed(inside) if _lies_within(carried[other], carried[edge])]
        series[edge] = [edge, *max(deeper, key=len, default=[])]
    best = max(reversed(series.values()), key=len, default=[])
    # Skips that all carry one shape are residual connections, and no way down and up again.
    if len({carried[edge][1:-1] if any(carried[edge][1:-1]) else carried[edge] for edge in best}) < 2:
        return []
    return best if spans[best[0]][1] - spans[best[0]][0] >= len(rows) / 3 else []

"""Slices that take an axis apart at its seams, so that their bounds must move when the pieces grow.

Keras takes an LSTM's gates as `kernel[:, :n]`, `kernel[:, n:2 * n]` and so on, and a stack of cells cuts its joined
state up again by position. Other slices stay where they are.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from tfckpt._edit.resize.axes.relations import Formula, Partitions, Relation, Sum
from tfckpt._edit.resize.axes.trace import AxisRange, Trace
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.symbols import Dim, Dims, known
from tfckpt._graph.walks import grouped_by


def link_cuts(trace: Trace) -> bool:
    """Returns whether there was any."""
    cuts = _Cuts(trace)
    fixed = (window for window in trace.windows if window.length.size and known((window.dim, window.start)) is not None)
    groups = grouped_by(fixed, lambda window: window.dim.root)
    for windows in sorted(groups.values(), key=lambda windows: windows[0].dim.size or 0):
        cuts.find_equal_pieces(windows)
    cuts.align_sums()
    for windows in groups.values():
        cuts.align_windows(windows)
    return cuts.finish()


def _span(window: AxisRange) -> tuple[int, int]:
    start = (window.start.size or 0) % (window.dim.size or 1)
    return start, start + (window.length.size or 0)


def _seams(parts: Dims) -> list[int]:
    return list(itertools.accumulate((part.size or 0 for part in parts), initial=0))


def _filled(parts: Iterable[Dim]) -> Dims:
    return tuple(part for part in parts if part.size)


class _Cuts:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        sums = (r for r in trace.relations if isinstance(r, Sum) and not isinstance(r, Partitions))
        self.sums = [relation for relation in sums if known(relation.dims) is not None]
        self.added: list[Relation] = []
        #: The lengths of slices that now follow from the pieces, and not from the bounds.
        self.decided: set[Dim] = set()
        self.tied = False
        self._pieces: dict[Dim, Dims] = {}
        self._note_pieces(self.sums)

    def _finest(self, dim: Dim) -> Dims:
        """The most pieces that the axis is known to consist of."""
        return self._pieces.get(dim.root, ())

    def _note_pieces(self, relations: Iterable[Sum]) -> None:
        for relation in relations:
            self._pieces[relation.total.root] = max(self._finest(relation.total), _filled(relation.parts), key=len)

    def find_equal_pieces(self, windows: Sequence[AxisRange]) -> None:
        """Slices cover the axis, and the graph needs them all to be one size, or to consist of pieces of that size."""
        dim, unit = windows[0].dim, min((window.length for window in windows), key=lambda length: length.size or 0)
        size, step = dim.size or 0, unit.size or 0
        if step < 2 or size % step or size == step or self._finest(dim):
            return
        spans = set(map(_span, windows))
        ends = {0, *(stop for _, stop in spans)}
        covered = size in ends and all(start in ends and start % step == 0 for start, _ in spans)
        pieces = [self._finest(w.length) if w.length.size != step else (w.length,) for w in windows]
        if covered and all(parts and all(part.root is unit.root for part in parts) for parts in pieces):
            self._add(Sum(windows[0].node, dim, (unit,) * (size // step), (unit,)))

    def _add(self, relation: Sum) -> None:
        self.sums.append(relation)
        self._note_pieces([relation])
        self.added.append(relation)

    def _consists_of(self, node: Node, dim: Dim, parts: Dims) -> None:
        if len(parts) > 1 and _seams(own := self._finest(dim)) == _seams(parts):
            for mine, theirs in zip(own, parts, strict=True):
                self._consists_of(node, mine, (theirs,))
        elif len(parts) > 1:
            self._add(Sum(node, dim, parts, parts))
        elif dim.root is not parts[0].root:
            pieces = max(self._finest(dim), self._finest(parts[0]), key=len)
            self.tied |= dim.merge(parts[0])
            self._pieces[dim.root] = pieces

    def align_sums(self) -> None:
        """Where an axis is joined or split in two ways with common seams, the larger pieces consist of the smaller."""
        for group in grouped_by(self.sums, lambda relation: relation.total.root).values():
            finest = max((_filled(relation.parts) for relation in group), key=len)
            places = {seam: number for number, seam in enumerate(_seams(finest))}
            for relation in group:
                parts = _filled(relation.parts)
                if len(parts) > 1 and set(_seams(parts)) <= places.keys():
                    for part, (start, stop) in zip(parts, itertools.pairwise(_seams(parts)), strict=True):
                        self._consists_of(relation.node, part, finest[places[start] : places[stop]])

    def align_windows(self, windows: Sequence[AxisRange]) -> None:
        parts = self._finest(windows[0].dim)
        places = {seam: number for number, seam in enumerate(_seams(parts))}
        for window in windows:
            first, last = map(places.get, _span(window))
            if first is None or last is None or last - first == len(parts):
                continue
            self.decided.add(window.length)
            self._consists_of(window.node, window.length, parts[first:last])
            self._bound(window, window.start, parts[:first], parts[first:])
            if window.end is not None and (window.end.size or 0) <= (window.dim.size or 0):
                self._bound(window, window.end, parts[:last], parts[last:])

    def _bound(self, window: AxisRange, bound: Dim, before: Dims, after: Dims) -> None:
        if bound.size and not bound.root.computed:
            sign, parts = (1, before) if bound.size > 0 else (-1, after)
            self.added.append(Formula(window.node, bound, lambda *sizes: sign * sum(sizes), parts))

    def finish(self) -> bool:
        relations = self.trace.relations
        kept = [r for r in relations if not (isinstance(r, Formula) and r.result in self.decided)]
        still = {r.result.root for r in kept if isinstance(r, Formula)}
        for length in self.decided:
            length.root.computed = length.root in still
        relations[:] = [*kept, *self.added]
        return self.tied or bool(self.added)

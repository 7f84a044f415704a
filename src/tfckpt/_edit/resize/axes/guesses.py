"""Where the graph runs with another batch size or length, but may not be what its code would have built for that.

Python has worked with the size, as in `x[:, length - 1]` or `total / length`, and the graph holds only the result. Or
the code is for one example, and a reshape has hidden its batch of 1 in another axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from tfckpt._edit.resize.axes.idioms import arithmetic_behind
from tfckpt._edit.resize.axes.numbers import LooseNumbers, used_cells
from tfckpt._edit.resize.axes.open_sizes import trial_of
from tfckpt._edit.resize.axes.relations import Factored, Sum
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._edit.resize.axes.trace import AxisRange, Caution, Trace, in_gradient
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.symbols import Dim, Dims, known

_POSITIONS = "takes fixed positions, which may have been worked out from the size of the axis"
NUMBER = "has a number that may have been worked out from the input's size, and the graph does not say"
_PIECES = "cuts the axis into pieces, and the graph does not say whether their number or their size should stay"
UNROLLED = "is a step of a loop that Python has written out for each entry of the axis"
LEAKS = "was built for one example, and would mix the examples of a batch"


def guesses(trace: Trace, axis: Dim, is_batch: bool) -> Iterator[Caution]:
    """For a change of this axis of the inputs, which is the batch or a length."""
    finder = _GuessFinder(trace, axis, is_batch)
    kinds = [(finder.unrolled, UNROLLED)] if (axis.size or 0) > 2 else []
    kinds += [(finder.windows, _POSITIONS), (finder.lookups, _POSITIONS), (finder.cuts, _PIECES)]
    kinds += [(finder.numbers, NUMBER), *([(finder.leaks, LEAKS)] if axis.size == 1 else [])]
    return (Caution(node, axis, why) for find, why in kinds for node in find() if not in_gradient(node))


class _GuessFinder:
    def __init__(self, trace: Trace, axis: Dim, is_batch: bool) -> None:
        self.trace, self.axis, self.is_batch = trace, axis.root, is_batch
        self.trial = trial_of(trace, [axis])
        with suppress(BlockedError):  # the caller knows whether it can be followed, perhaps with other axes
            self.trial.solve()
        self._follows = self.trial.resized

    def numbers(self) -> Iterator[Node]:
        yield from LooseNumbers(self.trial, self.axis, self.is_batch)
        for node, cell, dim in self.trace.unsure:
            if self._follows(dim) and cell in used_cells(self.trace, node.outputs[0]):
                yield node

    def unrolled(self) -> Iterator[Node]:
        steps = [window for window in self.trace.windows if window.dim.root is self.axis and window.length.size == 1]
        starts = {window.start.size for window in steps}
        if len(starts) >= (self.axis.size or 0) and starts >= set(range(self.axis.size or 0)):
            yield steps[-1].node

    def windows(self) -> Iterator[Node]:
        for window in self.trace.windows:
            if (self._follows(window.dim) or self._follows(window.length)) and not self._is_from_an_end(window):
                yield window.node

    def _is_from_an_end(self, window: AxisRange) -> bool:
        """Whether it takes the first or the last entry, all but those, or what the graph works out when it runs."""
        _, dim, start, length, end = window
        if not self._follows(dim):
            return start.size in (0, None) or self._follows(start)
        if self.is_batch and dim.size == 1:
            return start.size is None or self._follows(length)
        if start.size is not None and abs(start.size) > 1 and not self._follows(start):
            return False
        if self._follows(length) or length.size is None:
            return end is None or end.size in (-1, None) or self._follows(end) or (end.size or 0) > (dim.size or 0)
        return length.size == 1 and (start.size != 1 or dim.size != 2)

    def lookups(self) -> Iterator[Node]:
        """Ids that are fed are sure, and so are those that count the examples by a range."""
        for node, dim, ids in self.trace.lookups:
            if not self._follows(dim):
                continue
            behind = [step.outputs[0] for step in arithmetic_behind(ids)]
            if self.is_batch or dim.root.factors:
                is_sure = any(value.node.op in ("Range", "Where") and self._varies(value) for value in behind)
                is_sure |= self.axis.size != 1 and all(value.node.op != "Const" for value in behind)
            else:
                largest = int(ids.node.op != "Const")  # a step may be taken off a length
                written = (value.constant() for value in behind if not self._varies(value))
                is_sure = all(values is None or bool((values <= largest).all()) for values in written)
            if not is_sure:
                yield node
        yield from filter(self._may_count_rows, self.trace.order if self.axis.size == 1 else ())

    def _may_count_rows(self, node: Node) -> bool:
        """For a batch of 1, an optimizer folds `range(batch)` into what looks like zeros."""
        if node.op != "Const" or node.outputs[0].kind != "int" or "zeros" in node.name.lower():
            return False
        value = node.outputs[0]
        return known(self.trace.symbolic(value).cells or ()) == [0] and any(map(self._follows, self._shape(value)))

    def _varies(self, value: Value) -> bool:
        symbolic = self.trace.symbolic(value)
        return any(dim.root.varies or dim.size is None for dim in (*(symbolic.shape or ()), *(symbolic.cells or ())))

    def cuts(self) -> Iterator[Node]:
        for relation in self.trace.relations:
            if isinstance(relation, (Factored, Sum)) and self._follows(relation.total):
                total = relation.total.root
                is_cut = isinstance(relation, Factored) or relation.node.op in ("Split", "SplitV")
                if is_cut and (total is self.axis or any(map(self._follows, total.factors[:1]))):
                    yield relation.node

    def leaks(self) -> Iterator[Node]:
        trace = self.trace
        along = [(node, dim) for node, dim, _ in trace.mixes if node.op != "Range" and self._has_axes(node)]
        along += [(node, dims[0]) for node, dims in trace.contractions]
        along += [(window.node, window.dim) for window in trace.windows]
        along += [(value.node, held.store.length) for value, held in trace.values.items() if held.store]
        along += [(r.node, part) for r in trace.relations if isinstance(r, Sum) for part in r.parts]
        along += [(result.node, dim) for result in trace.graph.results for dim in self._shape(result)[1:]]
        for node, dim in along:
            parts = self.trial.ingredients(dim) if self._follows(dim) else ()
            if any(factor.root is self.axis for part in parts for factor in part.factors):
                yield node
        for node in trace.order:
            is_joining = has(node, Trait.ELEMENTWISE) and len(node.inputs) > 1
            if is_joining and self._count_in(node.outputs[0]) > max(map(self._count_in, node.inputs)):
                yield node

    def _has_axes(self, node: Node) -> bool:
        """One number for all the examples, such as a loss, is meant to mix them."""
        return self.trace.symbolic(node.outputs[0]).shape != () or node.op.startswith("Arg")

    def _count_in(self, value: Value) -> int:
        return sum(dim.root is self.axis for dim in self._shape(value))

    def _shape(self, value: Value) -> Dims:
        return self.trace.symbolic(value).shape or ()

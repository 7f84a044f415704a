"""How the axes before a reshape make up the axes after it."""

from __future__ import annotations

import math

from tfckpt._edit.resize.axes.relations import Factored, Product, Proportion
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._graph.graph import Node, is_channels_first
from tfckpt._graph.ops.symbols import Dim, Dims, known

_FIRST, _LAST = 0, -1


def regroup(trace: Trace, node: Node, before: Dims, after: Dims, wild: Dim | None) -> None:
    """`wild` is the axis that was given as -1."""
    old, new = known(before), known(after)
    if old is not None and new is not None and math.prod(old) != math.prod(new):
        trace.conflicts.add(node)
    if before and old is not None and after == (wild,) and _only_pooled(node):
        trace.relations.append(Product(node, after[0], before, ()))
    else:
        _Regrouping(trace, node, before, after, wild).run()


def _only_pooled(node: Node) -> bool:
    """Whether a flattened tensor is only gathered up or summed, so that an axis of size 1 in it may grow."""
    return all(user.op in ("ConcatV2", "Sum", "Mean", "L2Loss") for user in node.users)


def _normalises_rows(node: Node, after: list[Dim]) -> bool:
    """Keras's layer norm reshapes to [1, rows, width, 1] for a batch norm. That first 1 is not the batch."""
    norms = (user for user in node.users if user.op.startswith("FusedBatchNorm") and user.attrs.get("is_training"))
    return len(after) == 4 and after[0].size == after[3].size == 1 and any(map(is_channels_first, norms))


def _group(before: list[Dim], after: list[Dim]) -> tuple[int, int] | None:
    """How many leading dims of each side have the same product."""
    counts, products = [0, 0], [1, 1]
    while not all(counts) or products[0] != products[1]:
        side = counts.index(0) if not all(counts) else int(products[0] > products[1])
        dims = (before, after)[side]
        size = dims[counts[side]].size if counts[side] < len(dims) else None
        if not size:
            return None
        counts[side] += 1
        products[side] *= size
    return counts[0], counts[1]


def _will_grow(dim: Dim) -> bool:
    """Whether it is a 1 that comes from an input's size, which is about to change."""
    return dim.size == 1 and dim.root.varies


def _is_pixel(dim: Dim) -> bool:
    """A batch of 1 that comes after the steps is none."""
    return _will_grow(dim) and dim.root.computed


def _taken_apart(dim: Dim) -> Dims:
    """An axis that merged the batch with others is those axes again."""
    return dim.root.factors if dim.root.factors and (dim.size is None or dim.root.varies) else (dim,)


class _Regrouping:
    """Pairs the axes off from both ends, in the smallest groups that agree."""

    def __init__(self, trace: Trace, node: Node, before: Dims, after: Dims, wild: Dim | None) -> None:
        self.trace, self.node, self.wild = trace, node, wild
        kept = {dim.root for dim in after}
        self.before = [part for dim in before for part in ([dim] if dim.root in kept else _taken_apart(dim))]
        self.after = list(after)

    def run(self) -> None:
        if self.before and self.after and _will_grow(self.before[0]):
            if _normalises_rows(self.node, self.after):
                self.after.pop(0).root.unit = True
            self._carry_batch(_FIRST)
        while self._pair(_LAST) or self._pair(_FIRST) or self._split_last():
            pass
        self._rest()

    def _tie(self, a: Dim, b: Dim) -> None:
        if not a.merge(b):
            self.trace.conflicts.add(self.node)

    def _pair(self, end: int) -> bool:
        before, after = self.before, self.after
        if before and after and (before[end].root is after[end].root or before[end].size == after[end].size == 1):
            self._tie(before.pop(end), after.pop(end))
            return True
        if before and after and _will_grow(before[end]):
            self._carry_batch(end)
            return True
        for side, other in ((before, after), (after, before)):
            # A 1 whose very self is on the other side waits to be paired with it.
            if side and side[end].size == 1 and all(side[end].root is not dim.root for dim in other):
                dim = side.pop(end)
                dim.root.unit |= side is after
                dim.pin(self.node, "adds or removes an axis of size 1")
                return True
        direction = -1 if end == _LAST else 1
        counts = _group(before[::direction], after[::direction])
        if counts is None:
            return False
        if min(counts) > 1 and end == _LAST and self._split_last():
            return True
        while end == _LAST and counts[1] == 1 and counts[0] < len(before) - 1 and _is_pixel(before[-1 - counts[0]]):
            counts = counts[0] + 1, 1  # a picture that has shrunk to one pixel is flattened
        taken = [[side.pop(end) for _ in range(count)] for side, count in zip((before, after), counts, strict=True)]
        self._relate(tuple(taken[0][::direction]), tuple(taken[1][::direction]))
        return True

    def _carry_batch(self, end: int) -> None:
        """A batch of 1 is about to grow, so it is no axis to drop. It is the next axis, or a factor of that."""
        batch, axis = self.before.pop(end), self.after[end]
        if axis.size == 1:
            self._tie(batch, self.after.pop(end))
        elif axis.size is not None:
            self.after[end] = rest = Dim(axis.size)
            self._relate((batch, rest) if end == _FIRST else (rest, batch), (axis,))
        elif axis is not self.wild:
            batch.pin(self.node, "adds or removes an axis of size 1")

    def _split_last(self) -> bool:
        """Where one side's last axis is a multiple of the other's, it consists of groups of that size.

        So in [8, 8, 33] to [192, 11], the 33 is 3 groups of 11, and the 192 is 8 * 8 * 3.
        """
        for side, other in ((self.before, self.after), (self.after, self.before)):
            whole, group = (side[-1].size or 0, other[-1].size or 0) if side and other else (0, 0)
            if whole > group > 1 and whole % group == 0:
                total, groups, member = side.pop(), Dim(whole // group), other.pop()
                side.append(groups)
                if side is self.before:
                    self._relate((total,), (groups, member))
                else:
                    self._relate((groups, member), (total,))
                return True
        return False

    def _relate(self, before: Dims, after: Dims) -> None:
        relations = self.trace.relations
        if len(before) == len(after) == 1:
            self._tie(before[0], after[0])
        elif len(after) == 1:
            if any(dim.root.varies for dim in before):
                after[0].root.varies, after[0].root.factors = True, before
            elif all(dim.size in self.trace.changing for dim in before):  # as of zeros in the input's shape
                after[0].root.factors = before
            relations.append(Product(self.node, after[0], before, tuple(dim for dim in before if dim.size != 1)))
        elif len(before) == 1 and (sizes := known(after)) and known(before[0].root.factors) == sizes:
            for factor, dim in zip(before[0].root.factors, after, strict=True):
                self._tie(factor, dim)
        elif len(before) == 1:
            relations.append(Factored(self.node, before[0], after, tuple(dim for dim in after if dim is self.wild)))
        else:
            relations.append(Proportion(self.node, before, after))

    def _rest(self) -> None:
        """What is left has an unknown size in it, usually the batch."""
        before, after = tuple(self.before), tuple(self.after)
        counts = known(before)
        if len(after) == 1 and before and (len(before) == 1 or counts is not None):
            after[0].learn(None if counts is None else math.prod(counts))
            self._relate(before, after)
        elif len(after) == 1 and after[0].size is None:
            after[0].root.factors = after[0].root.factors or before
            written, own = ([dim for dim in dims if dim.size] for dims in (after[0].root.factors, before))
            if known(written) == known(own):  # as in `batch * 128`, where the graph measures the batch
                for number, dim in zip(written, own, strict=True):
                    self._tie(number, dim)
        elif any(dim.size for dim in before):
            self.trace.relations.append(Proportion(self.node, before, after))

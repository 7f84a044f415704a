"""From the sizes that were asked for to all the sizes, and layouts, that follow."""

from __future__ import annotations

from collections.abc import Iterator

from tfckpt._analysis.axes.layout import NEW, Layout, dealt
from tfckpt._analysis.axes.relations import Composite, Factored, Partitions, Relation
from tfckpt._analysis.axes.trace import Trace
from tfckpt._lazy import np
from tfckpt._ops.symbols import Dim, Pin, known

_ROUNDS = 200


class BlockedError(Exception):
    """The axis cannot be followed past a node."""

    def __init__(self, pin: Pin) -> None:
        super().__init__(pin)
        self.pin = pin


class Solution:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._sizes: dict[Dim, int] = {}
        #: Who set each size. None is the user, whose word stands.
        self._setters: dict[Dim, Relation | None] = {}
        self._asked: dict[Dim, Layout] = {}
        self._forced: set[Dim] = set()
        self._layouts: dict[Dim, Layout] = {}
        self._makers: dict[Dim, Composite] = {}
        for relation in trace.relations:
            if isinstance(relation, Composite) and known(relation.dims) is not None:
                self._makers.setdefault(relation.total.root, relation)

    def size(self, dim: Dim) -> int:
        size = self._sizes.get(dim.root, dim.size)
        return 1 if size is None else size

    def open(self, dim: Dim, relation: Relation) -> bool:
        return self._setters.get(dim.root, relation) is relation

    def resized(self, dim: Dim) -> bool:
        return dim.size is not None and self.size(dim) != dim.size

    def _decide(self, dim: Dim, size: int) -> bool:
        self._setters[dim.root] = None
        return self._sizes.setdefault(dim.root, size) == size

    def ask(self, dim: Dim, layout: Layout) -> bool:
        """Resize an axis of a variable. False where an axis tied to it was given another size."""
        if layout.index is not None or dim.root not in self._asked:
            self._asked[dim.root] = layout
        return self._decide(dim, layout.new)

    def force(self, cell: Dim, value: int) -> bool:
        """Give an element of a constant the value that the user wrote. False where that contradicts a size."""
        standing_for = self.trace.wildcards.get(cell, [])
        if value == -1 and cell.size != -1:
            for relation in self.trace.relations:
                if isinstance(relation, Composite) and cell in relation.parts:
                    relation.free = (cell,)
        dims = [] if value == -1 else standing_for or [cell]
        self._forced.update(dim.root for dim in dims if dim.root not in self._asked)
        return all(self._decide(dim, value) for dim in dims)

    def _broken(self) -> Iterator[Relation]:
        return (r for r in self.trace.relations if any(map(self.resized, r.dims)) and not r.holds(self))

    def solve(self) -> None:
        """Mend relations until none can be. One that is stuck may yet be mended by another."""
        for _ in range(_ROUNDS):
            mended = False
            for relation in self._broken():
                for dim, size in relation.mend(self).items():
                    mended |= self.size(dim) != size
                    self._sizes[dim.root], self._setters[dim.root] = size, relation
            if not mended:
                break
        blocks = [Pin(relation.node, relation.why) for relation in self._broken()]
        roots = {*self._sizes} if blocks else {*self._sizes, *self._makers}
        for root in roots - self._forced:
            if root.pins and (self.resized(root) if blocks else self.layout(root).changed):
                blocks += root.pins
        if blocks:
            raise BlockedError(min(blocks, key=lambda pin: self.trace.rank(pin.node)))

    def layout(self, dim: Dim) -> Layout:
        """Where the axis's entries go. One that is made of others follows them, piece by piece."""
        root = dim.root
        if root not in self._layouts:
            plain = Layout(1 if root.size is None else root.size, self.size(root))
            self._layouts[root] = asked = self._asked.get(root, plain)  # also what a cycle sees
            maker = self._makers.get(root)
            if isinstance(maker, Partitions):
                self._layouts[root] = dealt(asked, len(maker.parts)) if maker.dealt and asked.changed else asked
            elif maker and asked.index is None and not (isinstance(maker, Factored) and root in self._asked):
                self._layouts[root] = self._derived(maker) or asked
        return self._layouts[root]

    def _derived(self, maker: Composite) -> Layout | None:
        parts = [self.layout(part) for part in maker.parts]
        return maker.layout(parts) if any(part.changed for part in parts) else None

    def cautions(self) -> Iterator[Pin]:
        """Nodes that still run, but no longer see the entries that they did."""
        for relation in self.trace.relations:
            if isinstance(relation, Partitions) or not isinstance(relation, Composite) or known(relation.dims) is None:
                continue
            total = self.layout(relation.total)
            if total.changed and not total.same_as(self._derived(relation) or Layout(total.old, total.old)):
                yield Pin(relation.node, "now groups the entries differently; --take can put each in its group")
        for node, dim, start, length, _ in self.trace.windows:
            if known((dim, start, length)) is not None and self.layout(dim).changed and self._moved(dim, start, length):
                yield Pin(node, "takes fixed positions, which now hold other entries")
        for node, dims in self.trace.borders:
            if any(map(self.resized, dims)):
                yield Pin(node, "takes or makes data outside the graph, which must have the new size too")
        for node, dim, _ in self.trace.lookups:
            if self.resized(dim) and self.size(dim) < (dim.size or 0):
                yield Pin(node, "looks rows up by id, so the ids that it is fed must fit the new size")

    def _moved(self, dim: Dim, start: Dim, length: Dim) -> bool:
        whole, piece = self.layout(dim), self.layout(length).sources()
        old_start, new_start = (start.size or 0) % max(whole.old, 1), self.size(start) % max(whole.new, 1)
        seen = whole.sources(new_start, min(whole.new, new_start + len(piece)))
        return not np.array_equal(seen, np.where(piece == NEW, NEW, piece + old_start))

"""From the sizes that were asked for to all the sizes, and layouts, that follow."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import replace

from tfckpt._edit.resize.axes.layout import AxisLayout, dealt
from tfckpt._edit.resize.axes.relations import Composite, Partitions, Relation, Requirement, Shards
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._graph.graph import Node
from tfckpt._graph.ops.symbols import Dim, Pin, known
from tfckpt._graph.walks import reach

#: Each round goes through the relations in the graph's order, so only a change that runs backwards needs another.
_ROUNDS = 500
#: The new position of each entry is held in memory.
_MOST_MOVED = 1 << 28


class BlockedError(Exception):
    """The axis cannot be followed past a node."""

    def __init__(self, pin: Pin) -> None:
        super().__init__(pin)
        self.pin = pin


class Solution:
    def __init__(self, trace: Trace, is_trial: bool = False) -> None:
        """A trial has made-up sizes, which may well be too large for a table of positions."""
        self.trace, self._is_trial = trace, is_trial
        limited = {limit.node for limit in trace.limits} if is_trial else ()
        self._relations = [r for r in trace.relations if not (isinstance(r, Requirement) and r.node in limited)]
        self._sizes: dict[Dim, int] = {}
        #: Who set each size. None is the user, whose word stands.
        self._setters: dict[Dim, Relation | None] = {}
        self._asked: dict[Dim, AxisLayout] = {}
        self._forced: set[Dim] = set()
        self._layouts: dict[Dim, AxisLayout] = {}
        self._makers: dict[Dim, Composite] = {}
        for relation in trace.relations:
            if isinstance(relation, Composite) and known(relation.dims) is not None:
                self._makers.setdefault(relation.total.root, relation)

    def size(self, dim: Dim) -> int:
        """The size as the edit has it so far. One that the graph leaves open counts as 1."""
        size = self._sizes.get(dim.root, dim.size)
        return 1 if size is None else size

    def open(self, dim: Dim, relation: Relation) -> bool:
        """Whether the relation may set the size, because nothing else has."""
        return self._setters.get(dim.root, relation) is relation

    def resized(self, dim: Dim) -> bool:
        return dim.size is not None and self.size(dim) != dim.size

    def _decide(self, dim: Dim, size: int) -> bool:
        self._setters[dim.root] = None
        return self._sizes.setdefault(dim.root, size) == size

    def ask(self, dim: Dim, layout: AxisLayout) -> bool:
        """Resize an axis of a variable. False where an axis tied to it was given another size."""
        if layout.listed or dim.root not in self._asked:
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
        return (r for r in self._relations if any(map(self.resized, r.dims)) and not r.holds(self))

    def _mend(self, relations: Iterable[Relation]) -> bool:
        mended = False
        for relation in relations:
            for dim, size in relation.mend(self).items():
                mended |= self.size(dim) != size
                self._sizes[dim.root], self._setters[dim.root] = size, relation
        return mended

    def solve(self) -> None:
        """Mend relations until none can be. One that is stuck may yet be mended by another."""
        for _ in range(_ROUNDS):
            suggestions = (s for s in self.trace.suggestions if any(map(self.resized, s.inputs)))
            if not self._mend(self._broken()) and not self._mend(suggestions):
                break
        blocks = [Pin(relation.node, relation.why) for relation in self._broken()]
        if not blocks:
            self._hand_down_orders()
        roots = {*self._sizes} if blocks else {*self._sizes, *self._makers, *self._asked}
        for root in roots - self._forced:
            if root.pins and (self.resized(root) or (not blocks and self.layout(root).changed)):
                blocks += root.pins
        if blocks:
            raise BlockedError(min(blocks, key=lambda pin: self.trace.rank(pin.node)))

    def check_doubts(self, given: Container[Node] = ()) -> None:
        """Once it is solved. `given` are the constants whose values the user wrote."""
        for constant, number, axis, is_cap in self.trace.doubts:
            if constant in given or not self.resized(axis) or self.resized(number):
                continue
            if is_cap and not self._is_trial and self.size(axis) <= self.size(number):
                continue
            why = (
                f"holds {number.size} as a loop's bound or an index along an axis of {axis.size} entries, and the "
                "graph does not say whether that should change with the axis (give the same value to keep it)"
            )
            raise BlockedError(Pin(constant, why))

    def _hand_down_orders(self) -> None:
        """An order that was asked for may be the same in each group, and is then the order of the axis within."""
        pending = [root for root, layout in self._asked.items() if layout.listed]
        while pending:
            root = pending.pop()
            maker = self._makers.get(root)
            if maker is None or isinstance(maker, Partitions) or not self._asked[root].old:
                continue
            layouts = maker.layouts_of_parts(self._asked[root], [self.size(part) for part in maker.parts])
            by_root = {part.root: layout for part, layout in zip(maker.parts, layouts, strict=True)}
            if maker.layout([by_root[part.root] for part in maker.parts]).same_as(self._asked[root]):
                news = {part: new for part, new in by_root.items() if new.index is not None and part not in self._asked}
                self._asked |= {part: replace(new, listed=True) for part, new in news.items()}
                pending += news

    def layout(self, dim: Dim) -> AxisLayout:
        """Where the axis's entries go. One that is made of others follows them, piece by piece."""
        root = dim.root
        if root not in self._layouts:
            plain = AxisLayout(1 if root.size is None else root.size, self.size(root))
            self._layouts[root] = asked = self._asked.get(root, plain)  # also what a cycle sees
            maker = self._makers.get(root)
            if isinstance(maker, Partitions):
                self._layouts[root] = dealt(asked, len(maker.parts)) if maker.dealt and asked.changed else asked
            elif maker and not asked.listed and not (isinstance(maker, Shards) and self.keeps_ids(maker)):
                self._layouts[root] = self.derived(maker) or asked
        return self._layouts[root]

    def layout_if(self, dim: Dim, root: Dim, layout: AxisLayout) -> AxisLayout:
        """Where the axis's entries would go if `root` were the only axis to change, and got this layout."""
        if dim.root is root:
            return layout
        if root not in self.ingredients(dim):
            return AxisLayout(dim.size or 1, dim.size or 1)
        maker = self._makers[dim.root]
        return maker.layout([self.layout_if(part, root, layout) for part in maker.parts])

    def follows_only(self, dim: Dim, roots: Collection[Dim]) -> bool:
        """Whether the axis changes for no other reason than that these do."""
        plain = (root for root in self.ingredients(dim) if root not in self._makers and root not in roots)
        return not self.ingredients(dim).isdisjoint(roots) and not any(map(self.resized, plain))

    def derived(self, maker: Composite) -> AxisLayout | None:
        """The layout that the parts give their total, if any of them changes."""
        parts = [self.layout(part) for part in maker.parts]
        if not any(part.changed for part in parts):
            return None
        if max(self.size(maker.total), maker.total.size or 0) > _MOST_MOVED:
            raise BlockedError(Pin(maker.node, f"would have to rearrange an axis of over {_MOST_MOVED:,} entries"))
        return maker.layout(parts)

    def keeps_ids(self, shards: Shards) -> bool:
        """Whether rows move between the pieces. They do not if the user has put any in order."""
        return all(self.layout(part).index is None for part in shards.parts)

    def asked_plainly(self, dim: Dim) -> bool:
        """Whether the user gave the axis a size, and no order."""
        return dim.root in self._asked and not self._asked[dim.root].listed

    def ingredients(self, dim: Dim) -> set[Dim]:
        """The roots of the axis and of all the axes that it is made of."""
        return reach(
            [dim.root], lambda root: [p.root for p in self._makers[root].parts] if root in self._makers else []
        )

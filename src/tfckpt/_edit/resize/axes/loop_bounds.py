"""A loop over an axis starts and stops at constants, where the axis's size was known when the graph was built.

A constant follows the axis where it makes the loop reach the axis's very end. Of any other, such as half the size or
one step less, the graph does not say whether it came from the size. It goes to `Trace.doubts`, for the user to give.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import NamedTuple

from tfckpt._edit.resize.axes.outputs import crossings
from tfckpt._edit.resize.axes.relations import Formula
from tfckpt._edit.resize.axes.trace import Doubt, Trace, in_gradient
from tfckpt._graph.graph import BACK_EDGES, Node, Value, is_loop_merge
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.symbols import Dim, Store
from tfckpt._graph.passes.bodies import LOOP_OPS, is_well_formed, unchanging
from tfckpt._graph.passes.frames import is_loop_switch, plain_op
from tfckpt._graph.walks import reach

_FROM_FIRST_INPUT = ("Enter", "Switch", "NextIteration", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Tile")
_FROM_ALL_INPUTS = ("Merge", "Pack", "ConcatV2", "Range")
_ROW_OPS = ("TensorArrayRead", "TensorArrayWrite", "TensorListGetItem", "TensorListSetItem")
_MANY_ROW_OPS = ("TensorArrayGather", "TensorArrayScatter", "TensorListGather", "TensorListScatterInto")
#: Which input is the greater, and the offset from the axis's size at which it lets a counter reach the last entry.
_ORDERINGS = {"Less": (1, 0), "LessEqual": (1, -1), "Greater": (0, 0), "GreaterEqual": (0, -1)}
_COMPARISONS = (*_ORDERINGS, "Equal", "NotEqual")


class Counter(NamedTuple):
    """An integer variable of a loop, which is a While or a LoopCond."""

    loop: Node
    start: Value
    next: Value


class Terms(NamedTuple):
    counters: list[Counter]
    numbers: list[Dim]
    #: The numbers that a counter is taken from, as in `last - i`.
    mirrors: list[Dim]


class Counting:
    """What an index or a bound is made of: the counters of loops, and numbers that are written in the graph."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        #: The Const node that holds each number.
        self.written: dict[Dim, Node] = {}
        self._variables: dict[Value, Counter] = {}
        #: Where a function's argument, or the output of a call, comes from.
        self._handed: dict[Value, list[Value]] = {}
        for node in trace.order:
            if node.op == "Const" and node.outputs:
                self.written |= dict.fromkeys(trace.symbolic(node.outputs[0]).cells or (), node)
            elif is_loop_merge(node):
                self._add_merge(node)
            elif node.op in LOOP_OPS and is_well_formed(node):
                self._add_while(node)
            elif node.callee or is_well_formed(node):
                for taker, givers in crossings([node]).items():
                    self._handed.setdefault(taker, []).extend(givers)
        self._counters = {
            value: variable
            for value, variable in self._variables.items()
            if variable in map(self._variables.get, self._behind(variable.next))
        }

    def _add_merge(self, merge: Node) -> None:
        switch = next(filter(is_loop_switch, merge.users), None)
        if switch and len(merge.inputs) == 2:
            start, following = sorted(merge.inputs, key=lambda value: value.node.op in BACK_EDGES)
            self._variables[merge.outputs[0]] = Counter(switch.inputs[1].node, start, following)

    def _add_while(self, loop: Node) -> None:
        same, body = unchanging(loop), loop.body("body")
        assert body is not None
        for function in loop.bodies:
            for number, argument in enumerate(function.arguments):
                if number in same:
                    self._handed.setdefault(argument, []).append(loop.inputs[number])
                else:
                    self._variables[argument] = Counter(loop, loop.inputs[number], body.results[number])

    def _sources(self, value: Value) -> list[Value]:
        node, cells = value.node, self.trace.symbolic(value).cells
        if value in self._variables or value.kind != "int":
            return []
        if value in self._handed:
            return self._handed[value]
        if cells and node.op == "StridedSlice":  # the other elements of its input play no part
            return []
        if has(node, Trait.PASSES):
            return list(node.inputs[value.number :][:1])
        if plain_op(node) in _FROM_FIRST_INPUT:
            return list(node.inputs[:1])
        return list(node.inputs) if has(node, Trait.ELEMENTWISE) or plain_op(node) in _FROM_ALL_INPUTS else []

    def _behind(self, value: Value) -> list[Value]:
        return sorted(reach([value], self._sources), key=lambda source: self.trace.rank(source.node))

    def number(self, value: Value) -> Dim | None:
        """The written number that the value is, with no arithmetic in between."""
        cells = self.trace.symbolic(value).cells or ()
        return cells[0] if len(cells) == 1 and cells[0] in self.written else None

    def terms(self, value: Value) -> Terms:
        behind = self._behind(value)
        cells = (cell for source in behind for cell in self.trace.symbolic(source).cells or ())
        differences = (source.node.inputs for source in behind if source.node.op == "Sub")
        mirrors = (self.number(pair[0]) for pair in differences if len(pair) == 2 and not self.number(pair[1]))
        return Terms(
            [self._counters[source] for source in behind if source in self._counters],
            [cell for cell in cells if cell in self.written],
            list(filter(None, mirrors)),
        )

    def falls(self, counter: Counter) -> bool:
        subtracts = any(value.node.op == "Sub" for value in self._behind(counter.next))
        return subtracts != any((step.size or 0) < 0 for step in self.terms(counter.next).numbers)


@dataclass
class _CountedLoop:
    #: Those that its counters take entries of.
    axes: list[Dim] = field(default_factory=list)
    counters: dict[Counter, None] = field(default_factory=dict)
    #: All that go into its indexes, its counters and their comparisons.
    numbers: list[Dim] = field(default_factory=list)
    #: The numbers that stand at its far end, each with the offsets from an axis's size that cover the whole axis.
    ends: dict[Dim, tuple[int, ...]] = field(default_factory=dict)
    #: The numbers that a counter must stay below.
    limits: list[Dim] = field(default_factory=list)


def _lists_all(index: Value, length: Dim) -> bool:
    """An optimizer folds the range of all the rows into a constant. That follows their number by its shape."""
    positions = source_of(index).constant() if (length.size or 0) > 2 else None
    return positions is not None and positions.tolist() == list(range(length.size or 0))


def link_loop_bounds(trace: Trace) -> None:
    if trace.windows or trace.lookups or any(node.op.startswith(_ROW_OPS + _MANY_ROW_OPS) for node in trace.order):
        _Linker(trace).link()


class _Linker:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.counting = trace, Counting(trace)
        self.loops: dict[Node, _CountedLoop] = {}
        #: The positions in lists that no counter decides, with the list's length.
        self.fixed: list[tuple[Value, Dim]] = []

    def link(self) -> None:
        for index, length in self._rows():
            if not self._add_index(index, length):
                self.fixed.append((index, length))
        for index, axis in self._entries():
            self._add_index(index, axis)
        for node in self.trace.order if self.loops else ():
            if node.op in _COMPARISONS and len(node.inputs) == 2 and node.inputs[0].kind == "int":
                self._add_comparison(node)
        for loop in self.loops.values():
            self._add_counters(loop)
            self._link_loop(loop)
        for index, length in self.fixed:
            for number in self.counting.terms(index).numbers:
                is_last = number is self.counting.number(index) and number.size == 1 and length.size == 2
                if is_last or abs(number.size or 0) > 1:
                    self._doubt(number, length)

    def _rows(self) -> Iterator[tuple[Value, Dim]]:
        """Each index into a list, with its length. One that may grow is as long as what was unstacked into it."""
        unstacked: dict[Store, Dim] = {}
        for node in self.trace.order:
            if not node.op.startswith(_ROW_OPS + _MANY_ROW_OPS) or len(node.inputs) < 3:
                continue
            store, index = self.trace.symbolic(node.inputs[0]).store, node.inputs[2 if "Into" in node.op else 1]
            if store is None:
                continue
            rows = self.trace.symbolic(node.inputs[1 if "Into" in node.op else 2]).shape
            if "Scatter" in node.op and rows and store.length.size is None:
                unstacked.setdefault(store, rows[0])
            length = unstacked.get(store, store.length)
            counts = [*(self.trace.symbolic(index).shape or ()), *(rows or () if "Scatter" in node.op else ())[:1]]
            for count in counts if node.op.startswith(_MANY_ROW_OPS) else ():
                if count.size is not None and count.size == length.size:
                    length.merge(count)
            if not (node.op.startswith(_MANY_ROW_OPS) and _lists_all(index, length)):
                yield index, length

    def _entries(self) -> Iterator[tuple[Value, Dim]]:
        """Each index into a tensor, with the axis."""
        yield from ((ids, axis) for _, axis, ids in self.trace.lookups)
        for node, axis, start, _, _ in self.trace.windows:
            for starts in node.inputs[1:2] if start.size is None else ():
                own = (part for part in starts.node.inputs if self.trace.symbolic(part).cells == (start,))
                yield next(own, starts), axis

    def _add_index(self, index: Value, axis: Dim) -> bool:
        terms = self.counting.terms(index)
        for counter in terms.counters:
            loop = self.loops.setdefault(counter.loop, _CountedLoop())
            loop.axes.append(axis)
            loop.counters[counter] = None
            loop.numbers += terms.numbers
            loop.ends |= dict.fromkeys(terms.mirrors, (0, -1))
        return bool(terms.counters)

    def _add_comparison(self, node: Node) -> None:
        sides = [self.counting.terms(value) for value in node.inputs]
        greater, offset = _ORDERINGS.get(node.op, (None, 0))
        for side, terms in enumerate(sides):
            bound = self.counting.number(node.inputs[1 - side])
            for counter in (counter for counter in terms.counters if counter.loop in self.loops):
                loop = self.loops[counter.loop]
                loop.counters[counter] = None
                loop.numbers += [*sides[0].numbers, *sides[1].numbers]
                if bound and greater == 1 - side and not self.counting.falls(counter):
                    loop.ends[bound] = (0, offset)
                    loop.limits.append(bound)

    def _add_counters(self, loop: _CountedLoop) -> None:
        for counter in loop.counters:
            loop.numbers += [*self.counting.terms(counter.start).numbers, *self.counting.terms(counter.next).numbers]
            if (start := self.counting.number(counter.start)) and self.counting.falls(counter):
                # A reversed scan or fold with no initial value takes the last row before its loop, which does the rest.
                lasts = list(self._last_rows(loop, start))
                loop.ends |= {start: (-1, -2) if lasts else (0, -1)} | dict.fromkeys(lasts, (-1,))
                loop.numbers += lasts

    def _last_rows(self, loop: _CountedLoop, start: Dim) -> Iterator[Dim]:
        for index, length in self.fixed:
            number, last = self.counting.number(index), (length.size or 0) - 1
            if not number or number.size != last or all(length.root is not axis.root for axis in loop.axes):
                continue
            if start.size == last == 0:  # the only row may be meant as the first
                self._doubt(number, length)
            elif start.size in (last, last - 1):
                yield number

    def _link_loop(self, loop: _CountedLoop) -> None:
        by_size: dict[int, Dim] = {}
        for axis in loop.axes:
            if axis.size is not None:
                by_size.setdefault(axis.size, axis).merge(axis)
        lengths = [axis for axis in loop.axes if axis in self.counting.written]
        for number in dict.fromkeys([*loop.numbers, *lengths]):
            if number in loop.ends or abs(number.size or 0) > 1:
                for size, axis in by_size.items():
                    self._link_number(loop, number, axis, (number.size or 0) - size, alone=len(by_size) == 1)

    def _link_number(self, loop: _CountedLoop, number: Dim, axis: Dim, offset: int, alone: bool) -> None:
        constant = self.counting.written[number]
        # An optimizer lets equal constants share a node, and a 0 or a 1 then has many meanings.
        shared = sum(not in_gradient(user) for user, _ in constant.outputs[0].uses) > 1
        if offset == 0 and not (shared and (number.size or 0) <= 1):
            axis.merge(number)
        elif offset in loop.ends.get(number, ()) and alone and not shared:
            self.trace.suggestions.append(Formula(constant, number, partial(add, offset), (axis,)))
        else:
            self._doubt(number, axis, is_cap=offset > 1 and number in loop.limits and len(loop.limits) > 1)

    def _doubt(self, number: Dim, axis: Dim, is_cap: bool = False) -> None:
        self.trace.doubts.append(Doubt(self.counting.written[number], number, axis, is_cap))

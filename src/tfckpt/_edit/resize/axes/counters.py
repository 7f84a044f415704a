"""What an index or a bound is made of: the counters of loops, and numbers that are written in the graph."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._graph.graph import BACK_EDGES, Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.symbols import Dim
from tfckpt._graph.passes.bodies import LOOP_OPS, branches, is_well_formed, unchanging
from tfckpt._graph.passes.frames import is_loop_merge, is_loop_switch, plain_op
from tfckpt._graph.walks import reach

_FROM_FIRST_INPUT = ("Enter", "Switch", "NextIteration", "Reshape", "ExpandDims", "Squeeze", "StridedSlice", "Tile")
_FROM_ALL_INPUTS = ("Merge", "Pack", "ConcatV2", "Range")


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
                self._add_call(node)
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

    def _add_call(self, node: Node) -> None:
        functions, inputs = ([node.callee], node.inputs) if node.callee else (branches(node), node.inputs[1:])
        for function in filter(None, functions):
            for taker, giver in zip(function.arguments, inputs, strict=False):
                self._handed.setdefault(taker, []).append(giver)
            for taker, giver in zip(node.outputs, function.results, strict=False):
                self._handed.setdefault(taker, []).append(giver)

    def _sources(self, value: Value) -> list[Value]:
        node, cells = value.node, self.trace.symbolic(value).cells
        if value in self._variables or not is_integer(value):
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


def is_integer(value: Value) -> bool:
    return value.dtype is not None and value.dtype.kind == "int"

"""Reading a While as a recurrent loop: how far it counts, what it reads and writes, and which steps it skips."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tfckpt._graph.graph import Node, Value, rank_of
from tfckpt._graph.ops import source_of
from tfckpt._graph.ops.inference import symbols_behind
from tfckpt._graph.ops.symbols import Dim
from tfckpt._graph.passes.bodies import counters
from tfckpt._graph.patterns import SELECTS, Matcher, Name, op
from tfckpt._graph.walks import reach
from tfckpt._layers.raising.layer_ops import is_float32
from tfckpt._layers.raising.recurrent.fused import NoFit
from tfckpt._layers.recognise import Layer, bodies_of, layers_in
from tfckpt._layers.recognise.weights import Weights, handed_on

_STEP, _END = Name(), Name()
_BEFORE_THE_END, _PAST_THE_END = op("Less", _STEP, _END), op("LessEqual", _END, _STEP)


class Skipping(NamedTuple):
    """What tells which steps a row takes. `source` lies outside the loop."""

    kind: Literal["lengths", "mask"]
    source: Value


class Choice(NamedTuple):
    """One value for the rows that take a step, and another for those that skip it."""

    skipping: Skipping
    taken: Value
    skipped: Value


class RecurrentLoop:
    """Raises NoFit unless the loop counts steps from 0 and runs plain cells in them."""

    def __init__(self, node: Node, outer: Weights) -> None:
        self.node, self.weights = node, next(bodies_of(node, outer))
        body, self._matcher = self.weights.graph, Matcher(handed_on, self.weights.scalar)
        #: For each argument of the body, its first value, which lies outside, and its next one.
        self.start = dict(zip(body.arguments, node.inputs, strict=True))
        self.next = dict(zip(body.arguments, map(handed_on, body.results), strict=True))
        counting = (body.arguments[number] for number in counters(node))
        self.counters = {argument for argument in counting if outer.integers(self.start[argument]) == [0]}
        layers = (layer for layer in layers_in(self.weights, loops=True) if layer.cell and layer.cell.plain)
        #: By their new h.
        self.cells = {layer.output: layer for layer in layers}
        ways = {way for layer in self.cells.values() for way in self._ways_of_skipping(layer)}
        sequences = [source for read in body.nodes.values() if read.outputs and (source := self.read(read.outputs[0]))]
        if len(ways) != 1 or not sequences:
            raise NoFit
        self.skipping = ways.pop()
        #: One of the values that it runs along.
        self.sequence = next((x for x in sequences if not self.skipping or x is not self.skipping.source), sequences[0])
        bounds = self._bounds()
        self._symbols = symbols_behind([*node.inputs, *bounds])
        self._steps = _size((self._symbols[self.sequence].shape or [Dim()])[0])
        #: The numbers that may stop it before the end of the sequence.
        self.early_ends = [bound for bound in bounds if not self._reaches_the_end(bound)]

    def outside(self, value: Value) -> Value | None:
        """For an argument that never changes, what it is outside. A constant is the same anywhere."""
        return value if value.node.op == "Const" else self.weights.given.get(value)

    def _bounds(self) -> list[Value]:
        """The condition must be that a counter is less than each of these."""
        cond = self.node.body("cond")
        assert cond is not None
        in_body = dict(zip(cond.arguments, self.start, strict=True))
        bounds = []
        for test in _operands(cond.results[0], "LogicalAnd"):
            if self.weights.scalar(test) == 1:
                continue
            found = self._matcher.match(_BEFORE_THE_END, test, {_STEP: lambda x: in_body.get(x) in self.counters})
            bound = None if found is None else self.outside(in_body.get(found[_END], found[_END]))
            if bound is None:
                raise NoFit
            bounds += _operands(bound, "Minimum")
        if not bounds:
            raise NoFit
        return bounds

    def _size_in(self, scalar: Value) -> int | Dim:
        return _size((self._symbols[scalar].cells or [Dim()])[0])

    def _reaches_the_end(self, bound: Value) -> bool:
        sizes, steps = [self._size_in(value) for value in _operands(bound, "Maximum")], self._steps
        return steps in sizes or any(isinstance(n, int) and isinstance(steps, int) and n > steps for n in sizes)

    def ends_after_the_longest_row(self) -> bool:
        """Whether it stops early only when no row has a step left."""

        def is_longest(value: Value) -> bool:
            return value.node.op == "Max" and self.skipping == Skipping("lengths", value.node.inputs[0])

        return all(any(map(is_longest, _operands(bound, "Maximum"))) for bound in self.early_ends)

    def read(self, value: Value) -> Value | None:
        """If the value is this step's row of something outside, that thing."""
        node = value.node
        if node.op != "TensorListGetItem" or node.inputs[1] not in self.counters:
            return None
        items = self.outside(node.inputs[0])
        return items.node.inputs[0] if items is not None and items.node.op == "TensorListFromTensor" else None

    def written(self, argument: Value) -> tuple[Value, bool]:
        """What each step writes to a list that starts empty, and whether the list keeps all of them or the last."""
        write, start = self.next[argument].node, self.start[argument].node
        if write.op != "TensorListSetItem" or write.inputs[0] is not argument or start.op != "TensorListReserve":
            raise NoFit
        length, position, item = self._size_in(start.inputs[1]), write.inputs[1], handed_on(write.inputs[2])
        if position in self.counters and length == self._steps:
            return item, True
        if self.weights.integers(position) == [0] and length == 1:
            return item, False
        raise NoFit

    def _ways_of_skipping(self, layer: Layer) -> list[Skipping | None]:
        """Each of a cell's new states must be the next step's old one, at least for the rows that take the step."""
        assert layer.cell is not None
        ways: list[Skipping | None] = []
        for old, new in zip(layer.cell.states, layer.cell.new_states, strict=True):
            if old not in self.next or not is_float32(new) or rank_of(old) not in (None, 2):
                raise NoFit
            choice = self.choice(self.next[old])
            if self.next[old] is not new and (choice is None or (choice.taken, choice.skipped) != (new, old)):
                raise NoFit
            ways.append(choice and choice.skipping)
        return ways

    def choice(self, value: Value) -> Choice | None:
        node = value.node
        if node.op not in SELECTS:
            return None
        test, first, second = map(handed_on, node.inputs)
        test = source_of(test, ("Tile",))
        # The first Select op takes a vector for the rows. Otherwise the test has to be a column.
        is_vector = node.op == "Select" and rank_of(node.inputs[0]) == 1
        if test.node.op == "ExpandDims" and self.weights.integers(test.node.inputs[1]) in ([1], [-1]):
            test, is_vector = test.node.inputs[0], True
        if (mask := self.read(test)) is not None and mask.shape is not None:
            fits = len(mask.shape) == 2 if is_vector else mask.shape[2:] == (1,)
            return Choice(Skipping("mask", mask), first, second) if fits else None
        for pattern, taken, skipped in ((_BEFORE_THE_END, first, second), (_PAST_THE_END, second, first)):
            found = self._matcher.match(pattern, test, {_STEP: self.counters.__contains__})
            lengths = None if found is None else self.outside(found[_END])
            if is_vector and lengths is not None and len(lengths.shape or ()) <= 1:
                return Choice(Skipping("lengths", lengths), taken, skipped)
        return None


def _size(dim: Dim) -> int | Dim:
    """Two sizes are sure to be equal if they are the same number or the same symbol."""
    return dim if dim.size is None else dim.size


def _operands(value: Value, kind: str) -> list[Value]:
    """What nested uses of an op combine. For a value that another op made, the value itself."""
    found = reach([value], lambda item: item.node.inputs if item.node.op == kind else ())
    return sorted((item for item in found if item.node.op != kind), key=lambda item: item.name)

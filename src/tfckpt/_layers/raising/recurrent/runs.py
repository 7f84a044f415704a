"""Finding the runs of an unrolled cell: steps that each take the states of the one before."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tfckpt._graph.graph import Node, Value, rank_of
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.patterns import SELECTS, SHAPE_OPS, Matcher, Name, op
from tfckpt._layers.raising.recurrent.fused import NoFit
from tfckpt._layers.recognise import Cell, Layer
from tfckpt._layers.recognise.weights import Weights, handed_on

_STEP, _LENGTHS = Name(), Name()
_TESTS = ((op("Less", _STEP, _LENGTHS), 1), (op("LessEqual", _LENGTHS, _STEP), 2))


class RowTest(NamedTuple):
    """Which rows take a step: those whose length is more than `step`, or without that, those that are true."""

    source: Value
    step: int | None = None


class RowChoice(NamedTuple):
    test: RowTest
    taken: Value
    skipped: Value


def row_choice(node: Node, known: Weights) -> RowChoice | None:
    """For a select of whole rows."""
    if node.op not in SELECTS or rank_of(node.outputs[0]) != 2:
        return None
    test, sides = source_of(node.inputs[0], ["Tile"]), [handed_on(value) for value in node.inputs]
    if test.shape is None or (test.shape[1:] != (1,) and (node.op, len(test.shape)) != ("Select", 1)):
        return None
    if test is not sides[0] and (known.integers(sides[0].node.inputs[1]) or [0])[0] != 1:
        return None
    for pattern, slot in _TESTS if len(test.shape) == 1 else ():
        found = Matcher().match(pattern, test)
        if found and found[_STEP].shape == () and (step := known.integers(found[_STEP])):
            return RowChoice(RowTest(found[_LENGTHS], step[0]), sides[slot], sides[3 - slot])
    return RowChoice(RowTest(test), sides[1], sides[2])


def _cell(layer: Layer) -> Cell:
    assert layer.cell is not None
    return layer.cell


class Run:
    """`tests` has one for each step, if some rows skip steps."""

    def __init__(self, steps: Sequence[Layer], tests: Sequence[RowTest] = ()) -> None:
        self.steps, self.tests = steps, tests
        self.cells = [_cell(step) for step in steps]
        self.inputs = [cell.input for cell in self.cells if cell.input is not None]
        self.has_lengths = bool(tests) and tests[0].step is not None
        #: The values that the fused node gives: each with its step if it is h there, and else with a last state.
        self.at_step = {step.output: number for number, step in enumerate(steps)}
        self.at_end: dict[Value, int] = {}
        if not tests:
            self.at_end = {state: number for number, state in enumerate(self.cells[-1].new_states)}

    @property
    def needs(self) -> list[Value]:
        return [*self.inputs, *self.cells[0].states, *(test.source for test in self.tests)]

    def take_in_selects(self, known: Weights) -> None:
        """Raises NoFit if what a step computes for a row that skips it can be seen."""
        starts_at_zero = all(known.filling(h) == 0 for h in self.cells[0].states[:1])
        held: set[Value] = set()
        for number, (cell, test) in enumerate(zip(self.cells, self.tests, strict=False)):
            earlier, held = held, set()
            for place, (old, new) in enumerate(zip(cell.states, cell.new_states, strict=True)):
                for output, skipped in _selects_of(new, test, known):
                    is_zeros = known.filling(skipped) == 0
                    # Keras keeps the output of the step before apart from h.
                    is_held = skipped is old or (not place and skipped in earlier)
                    is_held |= not place and not number and starts_at_zero and is_zeros
                    held |= {output} if is_held and not place else set()
                    if not place and (is_zeros if self.has_lengths else is_held):
                        self.at_step[output] = number
                    if is_held and number == len(self.cells) - 1:
                        self.at_end[output] = place
            _require_unseen(cell.new_states[0], test, known)


def _selects_of(new: Value, test: RowTest, known: Weights) -> Iterator[tuple[Value, Value]]:
    """The result of each select that takes the value for the rows of the test, and what it takes for the others."""
    for use in new.uses:
        if (choice := row_choice(use.node, known)) and choice[:2] == (test, new):
            yield use.node.outputs[0], choice.skipped


def _keeps_rows_apart(node: Node, slot: int, known: Weights) -> bool:
    if any(rank_of(value) != 2 for value in node.outputs):
        return False
    if node.op in ("ConcatV2", "Split", "SplitV"):
        return known.integers(node.inputs[0 if node.op == "Split" else -1]) in ([1], [-1])
    if node.op == "StridedSlice":
        return (known.index(node) or [None])[0] in (slice(None), slice(None, None, 1))
    if node.op == "MatMul":
        return slot == 0 and not node.attrs["transpose_a"]
    return node.op in ("BiasAdd", "LSTMBlockCell", "GRUBlockCell") or has(node, Trait.ELEMENTWISE | Trait.PASSES)


def _require_unseen(new: Value, test: RowTest, known: Weights) -> None:
    """All that is made of the value must end in selects that drop the rows which skip the step."""
    pending, seen = [new], {new}
    for value in pending:
        if value in value.node.graph.results:
            raise NoFit
        for node, slot in value.uses:
            choice = row_choice(node, known)
            if node.op in SHAPE_OPS or (choice and choice.test == test and choice.taken is value is not choice.skipped):
                continue
            if not _keeps_rows_apart(node, slot, known):
                raise NoFit
            pending += (output for output in node.outputs if output not in seen)
            seen.update(node.outputs)


def _link(before: Layer, after: Layer, known: Weights) -> list[RowTest] | None:
    """None unless the second step takes the first one's states. The list has the test, if some rows keep theirs."""
    first, states = _cell(before), _cell(after).states
    if states == first.new_states:
        return []
    if not first.states:
        return None
    choices = [row_choice(state.node, known) for state in states]
    wanted = zip(choices, first.new_states, first.states, strict=True)
    test = choices[0].test if choices[0] else None
    return [test] if test and all(choice == (test, new, old) for choice, new, old in wanted) else None


def _last_test(tests: Sequence[RowTest], last: Layer, known: Weights) -> RowTest:
    """No later step tells it. A wrong one is found out by `take_in_selects`."""
    source, step = tests[-1]
    if step is not None:
        if list(tests) != [RowTest(source, number) for number in range(len(tests))]:
            raise NoFit
        return RowTest(source, step + 1)
    choices = (row_choice(use.node, known) for use in last.output.uses)
    found = [choice.test for choice in choices if choice]
    following = source.number + (-1 if tests[0].source.number else 1)
    found += [RowTest(value) for value in source.node.outputs if value.number == following]
    if not found or any(test.step is not None or test.source.shape != source.shape for test in (*tests, found[0])):
        raise NoFit
    return found[0]


def _run_of(steps: Sequence[Layer], tests: Sequence[RowTest], known: Weights) -> list[Run]:
    try:
        if tests and len(tests) != len(steps) - 1:
            raise NoFit
        run = Run(steps, [*tests, _last_test(tests, steps[-1], known)] if tests else ())
        run.take_in_selects(known)
    except NoFit:
        return [Run([step]) for step in steps]
    return [run]


def runs_among(steps: Sequence[Layer], known: Weights) -> list[Run]:
    """The steps are all of one cell, and in order. Each is in one run."""
    chains: list[tuple[list[Layer], list[RowTest]]] = []
    #: By the last h.
    open_chains: dict[Value, tuple[list[Layer], list[RowTest]]] = {}
    for step in steps:
        h = (*_cell(step).states, step.output)[0]
        choice = row_choice(h.node, known)
        chain = open_chains.get(choice.taken if choice else h)
        if chain and (tests := _link(chain[0][-1], step, known)) is not None:
            del open_chains[chain[0][-1].output]
            chain[1].extend(tests)
        else:
            chains.append(chain := ([], []))
        chain[0].append(step)
        open_chains[step.output] = chain
    return [run for own, tests in chains for run in _run_of(own, tests, known)]

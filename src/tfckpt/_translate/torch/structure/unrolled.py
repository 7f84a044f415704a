"""Finding the turns of a loop that was unrolled, such as an RNN's steps or a decoder's.

The statements that use one weight are the first row, with one for each turn. What they need is followed backwards.
Where all turns but the first need something alike, that is a state, which the turn before has made.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterator, Sequence

from tfckpt._graph.walks import grouped_by, sources_first
from tfckpt._translate.torch.structure.loops import Turns, are_alike, makers_of, picked, reads_of, with_loop, writes_of
from tfckpt._translate.torch.structure.statements import Statement, readers_in, writers_in
from tfckpt._translate.torch.variables import CodeVariables

_FEWEST_TURNS = 3
#: The first turn may differ, as its zeros have been folded away. So may the last.
_LEFT_OUT = ((0, 0), (1, 0), (0, 1), (1, 1))
#: `forward_logits` ends before these.
_STAY_OUTSIDE = ("Softmax", "Sigmoid")
_MOST_FAILURES = 12


class _Rows:
    def __init__(self, body: Sequence[Statement], first: Turns, variables: CodeVariables) -> None:
        self.variables, self.writers, self.readers = variables, writers_in(body), readers_in(body)
        self.count, self.rows = len(first), list[list[Statement]]()
        #: The row and the turn of each statement.
        self.places: dict[Statement, tuple[list[Statement], int]] = {}
        self._add(first)

    def _add(self, turns: Turns | None) -> bool:
        if turns is None or len(set(turns)) < max(len(turns), 2) or not self.places.keys().isdisjoint(turns):
            return False
        self.rows.append(list(turns))
        self.places.update({statement: (self.rows[-1], turn) for turn, statement in enumerate(turns)})
        return True

    def follow_backwards(self) -> None:
        for row in self.rows:
            for column in reads_of(row):
                if len(set(column)) > 1 and not picked(column, self.writers):
                    is_added = self._add(makers_of(column, self.writers))
                    self._add(None if is_added else makers_of(column[1:], self.writers))

    def _next_read(self, column: Sequence[str]) -> str | None:
        """What the turn after these would read. None if that comes from outside."""
        if len(set(column)) == 1:
            return column[0]
        maker = self.writers.get(column[-1])
        row, turn = self.places.get(maker, ([], 0)) if maker else ([], 0)
        return row[turn + 1].writes[maker.writes.index(column[-1])] if maker and row[turn + 1 :] else None

    def _next_turn(self, row: list[Statement]) -> Statement | None:
        """The last turn lacks what only a next one would need. It can compute that all the same."""
        reads = list(map(self._next_read, reads_of(row)))
        known = [variable for variable, column in zip(reads, reads_of(row), strict=True) if variable not in column]
        for statement in self.readers.get(next(filter(None, known), ""), ()):
            fits = all(wanted in (None, own) for wanted, own in zip(reads, statement.reads, strict=False))
            if fits and statement not in self.places and are_alike((*row, statement)):
                return statement
        writes = [self.variables.new() for _ in row[-1].writes]
        twin = dataclasses.replace(row[-1], reads=[variable or "" for variable in reads], writes=writes)
        return twin if all(reads) and are_alike((*row, twin)) else None

    def in_order(self) -> list[list[Statement]]:
        """Each row after those that it needs within a turn."""

        def sources(number: int) -> list[int]:
            makers = (self.writers.get(variable) for variable in self.rows[number][0].reads)
            return [numbers[maker] for maker in makers if maker in numbers][::-1]

        numbers = {row[0]: number for number, row in enumerate(self.rows)}
        return [self.rows[number] for number in sources_first(range(len(self.rows)), sources)]

    def complete(self) -> bool:
        ordered = self.in_order()
        for turn in range(min(map(len, ordered)), self.count):
            for row in (row for row in ordered if len(row) == turn):
                if (statement := self._next_turn(row)) is None:
                    return False
                row.append(statement)
                self.places[statement] = row, turn
                self.writers.update(writers_in([statement]))
        return True

    def follow_forwards(self) -> None:
        """What is done alike with each turn's result, such as a head."""
        made = {column for row in self.rows for column in writes_of(row)}
        for row in self.rows:
            for column in writes_of(row):
                others = [[each for each in self.readers.get(name, ()) if each not in self.places] for name in column]
                later = tuple(readers[0] for readers in others if readers)
                if (
                    len(later) < self.count
                    or later[0].op in _STAY_OUTSIDE
                    or not (later[0].writes and are_alike(later))
                ):
                    continue
                if all(each in made or len(set(each)) == 1 for each in reads_of(later)) and self._add(later):
                    made.update(writes_of(later))


def _repeats(body: Sequence[Statement]) -> Iterator[tuple[Hashable, Turns]]:
    """The uses of each weight, in order. The most used comes first, and of equals the last, which needs the others."""
    depths, writers = dict[Statement, int](), writers_in(body)
    for statement in body:
        depths[statement] = 1 + max((depths[writers[name]] for name in statement.reads if name in writers), default=0)

    def weight(statement: Statement) -> Hashable:
        weights = [attribute for attribute in statement.attributes if not attribute.is_dropout]
        return weights[0] if weights else statement.reads[-1] if statement.op == "MatMul" and statement.reads else None

    groups = grouped_by(sorted(body, key=depths.__getitem__), weight)
    for key, uses in sorted(groups.items(), key=lambda item: (-len(item[1]), -depths[item[1][-1]])):
        if key is not None and len(uses) >= _FEWEST_TURNS:
            yield key, tuple(uses)


def _rolled(body: list[Statement], uses: Turns, variables: CodeVariables) -> list[Statement] | None:
    for start, short in _LEFT_OUT:
        turns = uses[start : len(uses) - short]
        if len(turns) < _FEWEST_TURNS or not are_alike(turns):
            continue
        rows = _Rows(body, turns, variables)
        rows.follow_backwards()
        if rows.complete():
            rows.follow_forwards()
            if result := with_loop(body, list(map(tuple, rows.in_order())), None, variables):
                return result
    return None


def rolled_up(body: list[Statement], variables: CodeVariables) -> list[Statement]:
    failed: set[Hashable] = set()
    while len(failed) < _MOST_FAILURES:
        key, uses = next(((key, uses) for key, uses in _repeats(body) if key not in failed), (None, ()))
        if not uses:
            break
        result = _rolled(body, uses, variables)
        failed.update([] if result else [key])
        body = result or body
    return body

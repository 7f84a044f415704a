"""A `for` in place of statements that repeat, such as the calls of a stack of blocks.

A *row* has the same statement of each turn, and a *column* the same variable or number of each.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfckpt._translate.primitives.op_types import ELEMENTWISE
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.printing import listed
from tfckpt._translate.torch.structure.classes import CALL
from tfckpt._translate.torch.structure.statements import Statement, parsed, readers_in, replaced, writers_in
from tfckpt._translate.torch.variables import CodeVariables

#: The same statement of each turn.
Turns: TypeAlias = tuple[Statement, ...]
Column: TypeAlias = tuple[str, ...]

ITEM = "_Item"
#: These cost nothing, so a turn may repeat one that is needed outside the loop too.
_PICKING = (ITEM, "Gather", "Slice", "Squeeze", "_Index")
_SLICE = re.compile(r"slice\(([-\w]+), ([-\w]+)\)")


def progression(texts: Sequence[str], counter: str) -> str | None:
    """An expression in the counter that gives each of these in turn, if they are equal or evenly spaced."""
    if len(set(texts)) == 1:
        return texts[0]
    if all(slices := list(map(_SLICE.fullmatch, texts))):
        starts, stops = ([found[side] for found in slices if found] for side in (1, 2))
        start, stop = progression([text.replace("None", "0") for text in starts], counter), progression(stops, counter)
        return f"slice({start}, {stop})" if start and stop else None
    if all(text.endswith(".0") for text in texts):
        whole = progression([text.removesuffix(".0") for text in texts], counter)
        return whole and f"float({whole})"
    if not all(re.fullmatch(r"-?\d+", text) for text in texts):
        return None
    first, stride = int(texts[0]), int(texts[1]) - int(texts[0])
    if any(int(text) != first + stride * turn for turn, text in enumerate(texts)):
        return None
    term = counter if abs(stride) == 1 else f"{abs(stride)} * {counter}"
    return term if first == 0 and stride > 0 else f"{first} {'+' if stride > 0 else '-'} {term}"


def item_of(items: str, place: int, variable: str) -> Statement:
    return Statement(ITEM, "_w0 = _r0[_l0]", [items], [variable], [], [str(place)], [""])


def reads_of(row: Sequence[Statement]) -> list[Column]:
    return list(zip(*(statement.reads for statement in row), strict=True))


def writes_of(row: Sequence[Statement]) -> list[Column]:
    return list(zip(*(statement.writes for statement in row), strict=True))


def _literals(row: Turns) -> list[Column]:
    return list(zip(*(statement.literals for statement in row), strict=True))


def _layers(statement: Statement) -> list[object]:
    """One dropout can stand for another."""
    return [str(attribute.constructor) if attribute.is_dropout else attribute for attribute in statement.attributes]


def are_alike(row: Turns) -> bool:
    """Whether one line that knows the turn's number can stand for them."""
    form, layers = row[0].form, _layers(row[0])
    is_one_form = all(each.form == form and _layers(each) == layers for each in row)
    if not is_one_form or "\n" in row[0].text:
        return False
    return row[0].op in ELEMENTWISE or all(progression(column, "n") for column in _literals(row))


def makers_of(column: Column, writers: Mapping[str, Statement]) -> Turns | None:
    """The statements that give these variables, if they are alike."""
    row = tuple(writers[variable] for variable in column if variable in writers)
    return row if len(row) == len(column) and are_alike(row) and column in writes_of(row) else None


def picked(column: Column, writers: Mapping[str, Statement]) -> Turns | None:
    """The same, if they only pick each turn's part of one tensor or list."""
    row = makers_of(column, writers)
    is_picking = row and row[0].op in _PICKING and not row[0].attributes
    return row if row and is_picking and all(len(set(x)) == 1 or picked(x, writers) for x in reads_of(row)) else None


class _Loop:
    def __init__(self, body: Sequence[Statement], rows: Sequence[Turns], variables: CodeVariables) -> None:
        self.variables, self.writers, self.readers = variables, writers_in(body), readers_in(body)
        self.rows, self.inside = rows, {statement for row in rows for statement in row}
        self.step, self.block = variables.new(), variables.new()
        self.first_of_all, self.before, self.lines = list[str](), list[str](), list[str]()
        self.items: list[Statement] = []
        #: For a statement after the loop and a variable that it reads, the list's item that it reads instead.
        self.renamed: dict[tuple[Statement, str], str] = {}
        #: The variable for each value that a turn hands to the next, by its first value and its later ones.
        self.states: dict[tuple[str, Column], str] = {}

    def _number(self, column: Column) -> str:
        return progression(column, self.step) or f"[{listed(column)}][{self.step}]"

    def _given(self, column: Column) -> str:
        """An expression for what each turn takes from outside the loop."""
        if len(set(column)) == 1:
            return column[0]
        if row := picked(column, self.writers):
            line = row[0].filled(list(map(self._given, reads_of(row))), [], list(map(self._number, _literals(row))))
            return f"({line.partition(' = ')[2]})"
        items = self.variables.new("inputs")
        self.before.append(f"{items} = [{listed(column)}]")
        return f"{items}[{self.step}]"

    def _state(self, start: str, later: Column, reader: Statement, place: int) -> str:
        """What goes through a layer again is `hidden`, and what is only added to is an LSTM's `cell`."""
        state = self.states.setdefault((start, later), self.variables.new("cell"))
        value = self.variables.values.get(later[0])
        if reader.op == "Unsqueeze" and (users := self.readers.get(reader.writes[0])):
            reader, place = users[0], users[0].reads.index(reader.writes[0])
        is_memory = reader.op in ("Add", "Mul", "Sub", "Where") or (reader.op == "LSTM" and place == 2)
        if place in reader.takes or not is_memory:
            self.variables.wanted[state] = reader.takes.get(place, "ids" if value and value.kind == "int" else "hidden")
        return state

    def _write(self, name_of: dict[Attribute, str]) -> bool:
        """False if a turn needs something of another, and not as the turn after it."""
        written = {column for row in self.rows for column in writes_of(row)}
        by_earlier, made = {column[:-1]: column for column in written}, {name for each in written for name in each}
        for row in self.rows:
            reads = []
            for place, column in enumerate(reads_of(row)):
                if column in written:
                    reads.append(column[-1])
                elif column[1:] in by_earlier and column[0] not in made:
                    reads.append(self._state(column[0], by_earlier[column[1:]], row[0], place))
                elif made.isdisjoint(column):
                    reads.append(self._given(column))
                else:
                    return False
            attributes = [name_of.setdefault(each, f"_m{len(name_of)}") for each in row[0].attributes]
            attributes = attributes if _layers(row[0]) == _layers(row[1]) else [self.block]
            self.lines.append(row[-1].filled(reads, attributes, list(map(self._number, _literals(row)))))
        return True

    def _rename(self, old: str, new: str) -> None:
        self.lines = [re.sub(rf"\b{old}\b", new, line) for line in self.lines]

    def _places_of(self, variable: str) -> list[int]:
        return [place for place, line in enumerate(self.lines) if re.search(rf"\b{variable}\b", line)]

    def _collect(self, column: Column) -> str:
        """Gives the variable for a turn's value. If more than the last is needed later, they all go into a list."""
        if column[0] in self.variables.wanted:
            self.variables.wanted[column[-1]] = self.variables.wanted[column[0]]
        if all(self.inside.issuperset(self.readers.get(variable, ())) for variable in column[:-1]):
            return column[-1]
        takers = {variable: self._takers(variable) for variable in column}
        is_skip = any(each.takes.get(each.reads.index(name)) == "skip" for name in column for each in takers[name])
        items, current = self.variables.new("skips" if is_skip else "outputs"), self.variables.new()
        first = self._first_item(column)
        held = [*([self.variables.new()] if first else []), *column]
        self.renamed.update({(taker, first): held[0] for taker in self._takers(first)} if first else {})
        self.variables.lists[items] = len(held), current
        self._rename(column[-1], current)
        (self.first_of_all if first else self.before).append(f"{items} = [{first or ''}]")
        self.lines.append(f"{items}.append({current})")
        self.items += [item_of(items, place, variable) for place, variable in enumerate(held)]
        return current

    def _takers(self, variable: str) -> list[Statement]:
        return [reader for reader in self.readers.get(variable, ()) if reader not in self.inside]

    def _first_item(self, column: Column) -> str | None:
        """What the first turn starts from belongs in the list if it is used as the items are, as in a U-Net."""
        starts = [start for start, later in self.states if later == column]
        ops = {taker.op for variable in column[:-1] for taker in self._takers(variable)}
        takers = self._takers(starts[0]) if starts else []
        return starts[0] if takers and all(taker.op in ops & {CALL, "Concat"} for taker in takers) else None

    def _carry(self, current: dict[Column, str]) -> None:
        """A state and its next value are one variable, if no line needs the old value once the new one is made."""
        for (start, column), state in self.states.items():
            is_only = sum(other == column for _, other in self.states) == 1
            if is_only and self._places_of(state)[-1] <= self._places_of(current[column])[0]:
                self._rename(state, current[column])
                self.variables.wanted[current[column]], state = self.variables.wanted[state], current[column]
            else:
                self.lines.append(f"{state} = {current[column]}")
            if (
                start in self.writers
                and self.inside.issuperset(self.readers[start])
                and self.variables.wanted[state] != "x"
            ):
                self.variables.wanted.setdefault(start, self.variables.wanted[state])
            self.before.insert(0, f"{state} = {start}")

    def _head(self, blocks: Attribute | None) -> str:
        self.variables.wanted[self.step] = "index" if blocks else "step"
        if blocks is None:
            return f"for {self.step} in range({len(self.rows[0])}):"
        self.variables.wanted[self.block] = blocks.name[0].rpartition("_")[2].removesuffix("s")
        if self._places_of(self.step):
            return f"for {self.step}, {self.block} in enumerate(_m0):"
        return f"for {self.block} in _m0:"

    def statements(self, blocks: Attribute | None) -> list[Statement] | None:
        """The loop, and a statement for each item of a list that it fills."""
        name_of = {blocks: "_m0"} if blocks else {}
        if not self._write(name_of):
            return None
        self._carry({column: self._collect(column) for row in self.rows for column in writes_of(row)})
        text = "\n".join(
            [*self.first_of_all, *self.before, self._head(blocks), *(f"    {line}" for line in self.lines)]
        )
        loop = parsed("Loop", text, {text: attribute for attribute, text in name_of.items()})
        takes = {row[0].reads[place]: name for row in self.rows for place, name in row[0].takes.items()}
        loop.steps = [row[-1] for row in self.rows]
        loop.takes = {place: name for place, variable in enumerate(loop.reads) if (name := takes.get(variable))}
        return [loop, *self.items]


def with_loop(
    body: list[Statement], rows: Sequence[Turns], blocks: Attribute | None, variables: CodeVariables
) -> list[Statement] | None:
    """`blocks` is the list of the modules that the turns call, if each has its own. None if the rows make no loop."""
    loop = _Loop(body, rows, variables)
    new = loop.statements(blocks)
    if len(rows[0]) == 2 and (loop.items or len(loop.before) > len(loop.states)):  # two calls are shorter than lists
        return None
    reads = {taker: taker.reads for taker, _ in loop.renamed}
    for taker in reads:
        taker.reads = [loop.renamed.get((taker, variable), variable) for variable in taker.reads]
    result = replaced(body, loop.inside, new) if new else None
    for taker in () if result else reads:
        taker.reads = reads[taker]
    return result

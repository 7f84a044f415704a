"""Laying the uses of a block side by side, so that one `forward` can stand for them all.

A row has the same statement of each use. A row that some uses lack is optional. Where it is left out, one of the
values that it reads takes the place of its result, as the input of a residual block does for a missing projection.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple, TypeAlias

from tfckpt._graph.walks import grouped_by, sources_first
from tfckpt._translate.torch.attributes import Attribute
from tfckpt._translate.torch.structure.statements import Statement, writers_in

#: Longer variants are not compared, nor more of them.
_MOST_STATEMENTS, _MOST_VARIANTS = 120, 12
#: With more sets of optional rows than this, two classes read better than one.
_MOST_OPTIONS = 5


@dataclass(eq=False)
class Stretch:
    """The statements of one use, in order, and the variables of theirs that others read."""

    statements: list[Statement]
    outputs: list[str]

    @cached_property
    def structure(self) -> Hashable:
        places = {name: (n, k) for n, each in enumerate(self.statements) for k, name in enumerate(each.writes)}
        sharing = tuple(map({item: n for n, item in enumerate(self.attributes)}.get, self.attributes))
        return sharing, *((each.form, *map(places.get, each.reads)) for each in self.statements)

    @cached_property
    def attributes(self) -> list[Attribute]:
        return [attribute for statement in self.statements for attribute in statement.attributes]

    @cached_property
    def weights(self) -> tuple[Attribute, ...]:
        """Uses that have the same are calls of one module."""
        return tuple(attribute for attribute in self.attributes if not attribute.is_dropout)


@dataclass(eq=False)
class Row:
    statements: dict[Stretch, Statement]
    #: For each variable that it reads.
    sources: list[RowSource] = field(default_factory=list)
    #: The source that takes the place of its result where it is left out.
    bypass: RowSource | None = None

    @property
    def first(self) -> Statement:
        return next(iter(self.statements.values()))


class RowResult(NamedTuple):
    row: Row
    number: int

    @property
    def variable(self) -> str:
        return self.row.first.writes[self.number]


@dataclass(eq=False)
class BlockInput:
    #: The variable that each use has for it.
    given: dict[Stretch, str] = field(default_factory=dict)


RowSource: TypeAlias = RowResult | BlockInput
#: None stands for an input of the block.
_Pair: TypeAlias = tuple[Row | None, Statement | None]
#: Whether a row and a statement are paired, and where the comparison goes on.
_Way: TypeAlias = tuple[bool, Sequence[_Pair]]


class _MisfitError(Exception):
    """No one body can stand for these uses."""


class Alignment:
    def __init__(self, uses: list[Stretch], rows: Sequence[dict[Stretch, Statement]]) -> None:
        self.uses, self.rows = uses, list(map(Row, rows))
        self._results = {
            (use, variable): RowResult(row, number)
            for row in self.rows
            for use, statement in row.statements.items()
            for number, variable in enumerate(statement.writes)
        }
        self._sort()
        self.inputs: list[BlockInput] = []
        for row in self.rows:
            for slot in range(len(row.first.reads)):
                row.sources.append(self._source({use: each.reads[slot] for use, each in row.statements.items()}))
        #: For each result of the class, its source and the variable of each use that needs it.
        self.outputs = self._outputs()
        self._join_inputs()
        needed = [source for source, _ in self.outputs] + [row.bypass for row in self.rows if row.bypass]
        if not all(map(self._is_always_set, needed)) or len(self.options) > _MOST_OPTIONS:
            raise _MisfitError

    @property
    def options(self) -> list[frozenset[Stretch]]:
        """For each set of optional rows, the uses that have them."""
        return list(dict.fromkeys(frozenset(row.statements) for row in self.rows if self.is_optional(row)))

    def is_optional(self, row: Row) -> bool:
        return len(row.statements) < len(self.uses)

    def _needs(self, row: Row) -> list[Row]:
        found = (self._results.get((use, name)) for use, each in row.statements.items() for name in each.reads)
        return list(dict.fromkeys(result.row for result in found if result))

    def _sort(self) -> None:
        """Optional rows come just before what needs them."""
        starts = sorted(self.rows, key=self.is_optional)
        self.rows = list(sources_first(starts, lambda row: self._needs(row)[::-1]))
        self._places = {row: place for place, row in enumerate(self.rows)}
        if any(self._places[source] >= self._places[row] for row in self.rows for source in self._needs(row)):
            raise _MisfitError

    def _source(self, wanted: dict[Stretch, str]) -> RowSource:
        """The one source that is each use's variable, once the rows that the use lacks are bypassed."""
        inner = [self._results[pair] for pair in wanted.items() if pair in self._results]
        source = max(inner, key=lambda result: self._places[result.row]) if inner else BlockInput()
        if isinstance(source, BlockInput):
            self.inputs.append(source)
        if not all(self._leads_to(source, use, variable, set()) for use, variable in wanted.items()):
            raise _MisfitError
        return source

    def _leads_to(self, source: RowSource, use: Stretch, variable: str, tried: set[Row]) -> bool:
        if isinstance(source, BlockInput):
            return (use, variable) not in self._results and source.given.setdefault(use, variable) == variable
        row = source.row
        if use in row.statements:
            return row.statements[use].writes[source.number] == variable
        if row in tried or len(row.first.writes) != 1:
            return False
        tried.add(row)
        ways = [row.bypass] if row.bypass else row.sources
        way = next((way for way in ways if self._leads_to(way, use, variable, tried)), None)
        row.bypass = way or row.bypass
        return way is not None

    def _outputs(self) -> list[tuple[RowSource, dict[Stretch, str]]]:
        """The last result of each use is the first of the class, whichever row gives it."""
        lasts = {use: use.outputs[-1] for use in self.uses} if self.options else {}
        others = [(use, name) for use in self.uses for name in use.outputs if lasts.get(use) != name]
        by_result = grouped_by(others, self._results.__getitem__)
        ordered = sorted(by_result, key=lambda result: (-self._places[result.row], result.number))
        return [*([(self._source(lasts), lasts)] if lasts else []), *((x, dict(by_result[x])) for x in ordered)]

    def _join_inputs(self) -> None:
        complete = (each for each in self.inputs if len(each.given) == len(self.uses))
        kept = [same[0] for same in grouped_by(complete, lambda each: frozenset(each.given.items())).values()]

        def joined(source: RowSource) -> RowSource:
            if isinstance(source, RowResult):
                return source
            if (twin := next((each for each in kept if source.given.items() <= each.given.items()), None)) is None:
                raise _MisfitError
            return twin

        for row in self.rows:
            row.sources, row.bypass = list(map(joined, row.sources)), row.bypass and joined(row.bypass)
        self.outputs = [(joined(source), variables) for source, variables in self.outputs]
        self.inputs = kept

    def _is_always_set(self, source: RowSource) -> bool:
        return isinstance(source, BlockInput) or not self.is_optional(source.row) or source.row.bypass is not None


def _pairs(alignment: Alignment, use: Stretch) -> dict[Statement, Row]:
    """Going back from the two results, the statements and the rows that stand for each other."""
    writers = writers_in(use.statements)

    def ways(row: Row, statement: Statement) -> list[_Way]:
        """To pair the two, or to pass over one of them."""
        rows = [source.row if isinstance(source, RowResult) else None for source in row.sources]
        statements = [writers.get(variable) for variable in statement.reads]
        paired = [(True, list(zip(rows, statements, strict=True)))] if row.first.form == statement.form else []
        return [*paired, *((False, [(x, statement)]) for x in rows), *((False, [(row, x)]) for x in statements)]

    def worth(way: _Way) -> int:
        return way[0] + sum(best(*pair) for pair in way[1])

    @cache
    def best(row: Row | None, statement: Statement | None) -> int:
        return max(map(worth, ways(row, statement)), default=0) if row and statement else 0

    for each_row in alignment.rows:  # sources first, so that the recursion stays shallow
        for each_statement in use.statements:
            best(each_row, each_statement)
    pairs: dict[Statement, Row] = {}
    pending: list[_Pair] = [(alignment.rows[-1], use.statements[-1])]
    while pending:
        row, statement = pending.pop()
        if row and statement and best(row, statement) and statement not in pairs and row not in pairs.values():
            is_paired, following = max(ways(row, statement), key=worth)
            pairs.update({statement: row} if is_paired else {})
            pending += following
    return pairs


def _side_by_side(uses: list[Stretch]) -> list[dict[Stretch, Statement]]:
    return [dict(zip(uses, row, strict=True)) for row in zip(*(use.statements for use in uses), strict=True)]


def _with_variant(alignment: Alignment, uses: list[Stretch]) -> Alignment | None:
    sizes = len(alignment.rows), len(uses[0].statements)
    is_plain = all(use.outputs and len(set(use.weights)) == len(use.weights) for use in (*uses, *alignment.uses))
    if max(sizes) > _MOST_STATEMENTS or not is_plain:
        return None
    pairs = _pairs(alignment, uses[0])
    if 2 * len(pairs) < max(sizes):
        return None
    rows = {row: dict(row.statements) for row in alignment.rows}
    added = []
    for column in _side_by_side(uses):
        if row := pairs.get(column[uses[0]]):
            rows[row].update(column)
        else:
            added.append(column)
    try:
        return Alignment([*alignment.uses, *uses], [*rows.values(), *added])
    except _MisfitError:
        return None


def aligned(uses: Sequence[Stretch], with_options: bool) -> list[Alignment]:
    """Each use is in one of them."""
    variants = sorted(grouped_by(uses, lambda use: use.structure).values(), key=len, reverse=True)
    alignments: list[Alignment] = []
    for variant in variants:
        for place, alignment in enumerate(alignments if with_options and len(variants) <= _MOST_VARIANTS else ()):
            if wider := _with_variant(alignment, variant):
                alignments[place] = wider
                break
        else:
            alignments.append(Alignment(variant, _side_by_side(variant)))
    return alignments

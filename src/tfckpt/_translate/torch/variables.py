"""The variables of the code. Each is `_` and a number, until the finished lines show which name it can have."""

from __future__ import annotations

import ast
import re
from bisect import bisect
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from tfckpt._graph.graph import Value
from tfckpt._translate.torch.names import Names

VARIABLE = re.compile(r"_\d+")
LONGEST_VARIABLE = 22
#: A value that is needed again within this many lines, as a residual branch's input is, may still be `x`.
_NEARBY = 6


class CodeVariables:
    def __init__(self) -> None:
        self._count = 0
        #: For those that have a part to play, such as a loop's `step`, the name.
        self.wanted: dict[str, str] = {}
        #: The value that each holds, where it is a primitive's.
        self.values: dict[str, Value] = {}
        #: Those that hold plain numbers.
        self.numbers: set[str] = set()
        #: Those that hold a list which a loop has filled, each with its length and the variable of its last item.
        self.lists: dict[str, tuple[int, str]] = {}

    def new(self, wanted: str = "") -> str:
        self._count += 1
        self.wanted.update({f"_{self._count}": wanted} if wanted else {})
        return f"_{self._count}"

    def stands_for(self, variable: str, others: Collection[str]) -> None:
        """A block's argument holds what the variables that are passed for it do."""
        values = [self.values[other] for other in others if other in self.values]
        if not self.numbers.isdisjoint(others):
            self.numbers.add(variable)
        elif values:
            self.values[variable] = values[0]


def names_in(node: ast.AST, context: type) -> Iterator[ast.Name]:
    return (each for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context))


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    return [statement.body, statement.orelse] if isinstance(statement, (ast.If, ast.For, ast.While)) else []


@dataclass
class _Life:
    """In half lines: a line reads at an even number, and writes at the next."""

    start: int
    end: int
    #: The variable that it starts as a copy of.
    copy_of: str | None = None
    first_read: int = 0


class _Lives(dict[str, _Life]):
    def __init__(self, arguments: Iterable[str], body: list[ast.stmt]) -> None:
        super().__init__({name: _Life(-1, -1) for name in arguments})
        self._now, self._loops = 0, list[tuple[int, int]]()
        #: Those that are set together with others.
        self.unpacked: set[str] = set()
        self._walk(body)
        for first, last in self._loops:  # what enters or leaves a loop is needed in all of it
            for life in self.values():
                if life.start < first <= life.end:
                    life.end = max(life.end, last)
                elif life.start <= last < life.end:
                    life.start = min(life.start, first)

    def _walk(self, block: list[ast.stmt]) -> None:
        for statement in block:
            parts = [part for part in ast.iter_child_nodes(statement) if not isinstance(part, ast.stmt)]
            first = self._now + (not isinstance(statement, ast.While))
            for context in (ast.Load, ast.Store):
                for name in (name.id for part in parts for name in names_in(part, context)):
                    if VARIABLE.fullmatch(name):
                        self.setdefault(name, _Life(self._now, self._now, _copied(statement))).end = self._now
                        self[name].first_read = self[name].first_read or (self._now if context is ast.Load else 0)
                self._now += 1
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Tuple):
                self.unpacked.update(name.id for name in names_in(statement.targets[0], ast.Store))
            for inner in blocks_of(statement):
                self._walk(inner)
            if isinstance(statement, (ast.For, ast.While)):
                self._loops.append((first, self._now - 1))


def _copied(statement: ast.stmt) -> str | None:
    return statement.value.id if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name) else None


def _without_copies(block: list[ast.stmt]) -> None:
    """`x = x` goes."""
    for inner in (inner for statement in block for inner in blocks_of(statement)):
        _without_copies(inner)
    block[:] = [
        each for each in block if not (isinstance(each, ast.Assign) and ast.dump(each.targets[0]) == _stored(each))
    ]


def _stored(statement: ast.Assign) -> str:
    return ast.dump(statement.value).replace("Load()", "Store()")


class _Namer:
    def __init__(self, lives: _Lives, arguments: Mapping[str, str], wanted: Mapping[str, str], is_short: bool) -> None:
        self.lives, self.wanted, self.is_short = lives, wanted, is_short
        self.names = dict(arguments)
        self._busy_until = {name: lives[variable].end for variable, name in arguments.items()}
        self._kept = set(arguments.values()) - {"x"}
        self._unnamed = sorted(life.start for variable, life in lives.items() if variable not in wanted)

    def _choices(self, variable: str) -> list[str]:
        life, wanted = self.lives[variable], self.wanted.get(variable)
        if life.copy_of in self.names and self.lives[life.copy_of].end < life.start:
            keeps_its_own = wanted and (self.names[life.copy_of] != "x" or wanted == "memory")
            return [*([wanted] if wanted and keeps_its_own else []), self.names[life.copy_of]]
        if wanted in ("hidden", "cell") and variable in self.lives.unpacked:
            return [wanted, f"new_{wanted}"]
        if wanted:
            return ["x", "y"] if wanted == "x" else [wanted]
        length = life.end - life.start
        if variable in self.lives.unpacked or (length >= 2 * _NEARBY and not self.is_short):
            return []
        is_next = bisect(self._unnamed, life.start) == bisect(
            self._unnamed, life.first_read
        )  # no other chain is between
        return ["x", "y"] if is_next or life.copy_of else ["y"] if self.is_short or length < 5 else []

    def name(self, variable: str, description: str, reserved: Collection[str]) -> None:
        life, wanted = self.lives[variable], self.wanted.get(variable, "x")
        busy = {name for name, end in self._busy_until.items() if end >= life.start}
        unavailable = {*reserved, *busy, *(self._kept - {wanted})}
        name = next((name for name in self._choices(variable) if name not in unavailable), None)
        name = name or Names(LONGEST_VARIABLE, unavailable).new([description if wanted == "x" else wanted])
        self.names[variable], self._busy_until[name] = name, life.end


def name_variables(
    body: list[ast.stmt],
    arguments: Mapping[str, str],
    wanted: Mapping[str, str],
    descriptions: Mapping[str, str],
    reserved: Collection[str],
    is_short: bool,
) -> None:
    """What flows through the layers is `x`, and a branch beside it `y`. What is needed much later says what it is.

    A name is used again once its value is no longer needed. In a function that `is_short`, such as a block's, `x` and
    `y` may be held for long.
    """
    lives = _Lives(arguments, body)
    namer = _Namer(lives, arguments, wanted, is_short)
    for variable in sorted(
        lives.keys() - arguments.keys(), key=lambda variable: (lives[variable].start, int(variable[1:]))
    ):
        namer.name(variable, descriptions.get(variable, "value"), reserved)
    for node in (node for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)):
        node.id = namer.names.get(node.id, node.id)
    _without_copies(body)

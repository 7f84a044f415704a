"""From one assignment for each op to lines as a person would write them.

A value that nothing uses goes. One that only the next line uses is written into that line, if there is room.
"""

from __future__ import annotations

import ast
import copy
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from tfckpt._translate.torch.printing import WIDTH, parsed_plainly
from tfckpt._translate.torch.variables import VARIABLE, CodeVariables, blocks_of, name_variables, names_in

_CHEAP = (ast.Name, ast.Constant)
_COMPUTING = ("self.", "F.", "torch.", "batch_norm")
_ARRANGING = ("F.pad", "torch.cat")


def _ids(statement: ast.stmt, context: type) -> list[str]:
    return [name.id for name in names_in(statement, context)]


def _head(statement: ast.stmt) -> ast.AST | None:
    """The part of a statement that runs exactly once."""
    if isinstance(statement, ast.If):
        return statement.test
    if isinstance(statement, ast.For):
        return statement.iter
    return None if blocks_of(statement) else statement


def _only_arranges(value: ast.expr) -> bool:
    if (
        isinstance(value, ast.Call)
        and re.search("norm|ln", ast.unparse(value.func))
        and all(isinstance(x, ast.Name) for x in value.args)
    ):
        return True  # the norm before a transformer's branch
    functions = [ast.unparse(each.func) for each in ast.walk(value) if isinstance(each, ast.Call)]
    return not any(name.startswith(_COMPUTING) and name not in _ARRANGING for name in functions)


class _Substitute(ast.NodeTransformer):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.values.get(node.id, node)


class _Polisher:
    def __init__(
        self, body: list[ast.stmt], variables: CodeVariables, names: Mapping[str, str], heavy: Collection[str]
    ) -> None:
        self.variables, self.names, self.heavy = variables, names, heavy
        self.reads = Counter(name.id for statement in body for name in names_in(statement, ast.Load))
        self.writes = Counter(name.id for statement in body for name in names_in(statement, ast.Store))
        #: The variables that only the next statement reads.
        self.passing: set[str] = set()

    def _target(self, statement: ast.stmt) -> str | None:
        """The variable that the statement sets, if no other does."""
        target = statement.targets[0] if isinstance(statement, ast.Assign) else None
        return target.id if isinstance(target, ast.Name) and self.writes[target.id] == 1 else None

    def drop_unused(self, block: list[ast.stmt]) -> None:
        for statement in reversed(block[:]):
            for inner in blocks_of(statement):
                self.drop_unused(inner)
            if (name := self._target(statement)) and not self.reads[name]:
                block.remove(statement)
                self.reads.subtract(each.id for each in names_in(statement, ast.Load))
            elif isinstance(statement, (ast.Assign, ast.For)):
                target = statement.target if isinstance(statement, ast.For) else statement.targets[0]
                for each in names_in(target, ast.Store):
                    each.id = each.id if self.reads[each.id] else "_"

    def skip_copies(self, block: list[ast.stmt]) -> None:
        """What is only made to be copied into a loop's state is made as that state, if the old one is done with."""
        for statement in block[:]:
            for inner in blocks_of(statement):
                self.skip_copies(inner)
            if not (isinstance(statement, ast.Assign) and isinstance(source := statement.value, ast.Name)):
                continue
            target, end = statement.targets[0], block.index(statement)
            start = next((n for n in reversed(range(end)) if source.id in _ids(block[n], ast.Store)), None)
            if start is None or not isinstance(target, ast.Name) or not isinstance(block[start], ast.Assign):
                continue
            reads = [name for each in block[start + 1 : end] for name in _ids(each, ast.Load)]
            writes = [name for each in block[start:end] for name in _ids(each, ast.Store)]
            is_local = self.writes[source.id] == 1 and self.reads[source.id] == reads.count(source.id) + 1
            if is_local and target.id not in (*reads, *writes):
                self.reads[target.id] += reads.count(source.id)
                for each in (
                    each for line in block[start:end] for each in ast.walk(line) if isinstance(each, ast.Name)
                ):
                    each.id = target.id if each.id == source.id else each.id
                del block[end]

    def _reads_in_head(self, name: str, statement: ast.stmt) -> int:
        head = _head(statement)
        return 0 if head is None else sum(each.id == name for each in names_in(head, ast.Load))

    def _mark_passing(self, statement: ast.stmt, following: ast.stmt) -> None:
        name = self._target(statement)
        if name and name not in self.variables.wanted and self._reads_in_head(name, following) == self.reads[name]:
            self.passing.add(name)

    def _layers_in(self, node: ast.AST) -> int:
        return sum(isinstance(each, ast.Call) and ast.unparse(each.func) in self.heavy for each in ast.walk(node))

    def _merged(self, statement: ast.stmt, following: ast.stmt, depth: int) -> ast.stmt | None:
        """The following statement with this one's value written into it, if that reads well."""
        name = self._target(statement)
        if not name or not isinstance(statement, ast.Assign):
            return None
        if not self.reads[name] == self._reads_in_head(name, following) == 1:
            return None
        if blocks_of(following):
            following = copy.copy(following)
            field = "test" if isinstance(following, ast.If) else "iter"
            head = _Substitute({name: statement.value}).visit(copy.deepcopy(getattr(following, field)))
            setattr(following, field, head)
            return following if self._width(head) + 4 * depth + 16 <= WIDTH else None
        merged: ast.stmt = _Substitute({name: statement.value}).visit(copy.deepcopy(following))
        if isinstance(statement.value, _CHEAP) or isinstance(getattr(following, "value", None), ast.Name):
            return merged
        if self._layers_in(following) and not _only_arranges(statement.value):
            return None  # a line starts with its layer, and goes on with that layer's norm and activation
        width = self._width(merged) + 4 * depth
        calls = sum(isinstance(each, ast.Call) for each in ast.walk(merged))
        return merged if width <= WIDTH and self._layers_in(merged) < 2 and calls <= 4 else None

    def _width(self, node: ast.AST) -> int:
        """Once the variables have their names."""
        names = (each.id for each in ast.walk(node) if isinstance(each, ast.Name) and VARIABLE.fullmatch(each.id))
        growth = sum((1 if name in self.passing else len(self.names.get(name, "value"))) - len(name) for name in names)
        return len(ast.unparse(node)) + growth

    def merge(self, block: list[ast.stmt], depth: int) -> None:
        for statement, following in itertools.pairwise(block):
            self._mark_passing(statement, following)
        done: list[ast.stmt] = []
        for statement in block:
            for inner in blocks_of(statement):
                self.merge(inner, depth + 1)
            while done and (merged := self._merged(done[-1], statement, depth)):
                statement = merged
                done.pop()
            if done:
                self._mark_passing(done[-1], statement)
            done.append(statement)
        block[:] = done


def polished(
    lines: Iterable[str],
    arguments: Mapping[str, str],
    variables: CodeVariables,
    descriptions: Mapping[str, str],
    heavy: Collection[str],
    reserved: Collection[str],
    is_short: bool,
) -> list[ast.stmt]:
    """The body of a function. `heavy` has the layers of which a line should call only one."""
    body = parsed_plainly(lines)
    polisher = _Polisher(body, variables, {**descriptions, **variables.wanted, **arguments}, heavy)
    polisher.drop_unused(body)
    polisher.skip_copies(body)
    polisher.merge(body, depth=2)
    name_variables(body, arguments, variables.wanted, descriptions, reserved, is_short)
    return body

"""Reads one code object, and those inside it, as one version of Python wrote them."""

import ast
import itertools
from collections.abc import Iterator

from tfckpt._readers.bytecode import limits
from tfckpt._readers.bytecode.backslashes import Slashes
from tfckpt._readers.bytecode.conditions import returned
from tfckpt._readers.bytecode.expressions import Collected
from tfckpt._readers.bytecode.flow import follow
from tfckpt._readers.bytecode.instructions import decode
from tfckpt._readers.bytecode.limits import MisfitError, TooLargeError, UnreadableError, WorkLeft, tangled
from tfckpt._readers.bytecode.stack import CodePath, FunctionScope, expect, identifier
from tfckpt._readers.bytecode.steps import later_copies, steps_of
from tfckpt._readers.bytecode.unmarshal import CodeObject
from tfckpt._readers.bytecode.unsupported import ANYWHERE, refusal
from tfckpt._readers.bytecode.versions import Version

_OPTIMIZED, _NEW_LOCALS, _VARARGS, _VARKEYWORDS, _GENERATOR = 0x1, 0x2, 0x4, 0x8, 0x20
_ASYNCHRONOUS = 0x80 | 0x100 | 0x200


def read_definition(code: CodeObject, version: Version, slashes: Slashes, work: WorkLeft) -> ast.FunctionDef:
    if code.name != "<lambda>":
        identifier(code.name)
    for name in code.free:
        identifier(name)
    definition = _DefinitionReader(code, version, slashes, work).read(code, frozenset(), 0)
    _check_tree(definition, work)
    return ast.fix_missing_locations(definition)


class _DefinitionReader:
    def __init__(self, outermost: CodeObject, version: Version, slashes: Slashes, work: WorkLeft) -> None:
        self.version, self.slashes, self.work = version, slashes, work
        self.new_names = self._unused_names(outermost)

    def _unused_names(self, outermost: CodeObject) -> Iterator[str]:
        used: set[str] = set()
        waiting = [outermost]
        while waiting:
            code = waiting.pop()
            self.work.spend(1 + len(code.constants) + len(code.names) + len(code.variables) + len(code.cells))
            used.update(code.names, code.variables, code.cells)
            waiting += [each for each in code.constants if isinstance(each, CodeObject)]
        yield from (name for number in itertools.count(1) if (name := f"_{number}") not in used)

    def read(self, code: CodeObject, enclosing: frozenset[str], depth: int) -> ast.FunctionDef:
        if depth > limits.MAX_FUNCTIONS:
            raise TooLargeError(f"nests functions more than {limits.MAX_FUNCTIONS} deep")
        self.work.spend(len(code.variables) + len(code.cells) + len(enclosing) // 16)
        steps = steps_of(decode(code, self.version, self.slashes, self.work), code, self.version)
        _check_kind(code, depth)
        for step in steps:
            if step.name in ANYWHERE:
                raise refusal(step.name)
        # Python 2 has such a parameter for each tuple that it unpacks, and a comprehension has one for its iterable.
        renamed = {name: next(self.new_names) for name in code.variables[: code.positional] if name.startswith(".")}
        parameters = _parameters(code, renamed)
        around_inner = enclosing.union(code.variables, code.cells)
        scope = FunctionScope(
            code,
            self.version,
            steps,
            later_copies(steps),
            self.work,
            read_inner=lambda inner: self.read(inner, around_inner, depth + 1),
            enclosing=enclosing,
            new_name=lambda: next(self.new_names),
            renamed=renamed,
        )
        body = follow(CodePath(scope)).statements
        if code.name == "<lambda>" and (value := returned(body)):
            body = [ast.Return(value)]
        # Parsed, because the fields of a FunctionDef differ between the versions of Python that tfckpt runs on.
        definition = expect(ast.parse("def f(): pass").body[0], ast.FunctionDef)
        definition.name, definition.args, definition.body = code.name, parameters, body
        return definition


def _check_kind(code: CodeObject, depth: int) -> None:
    if depth and not code.flags & _OPTIMIZED:
        raise UnreadableError("defines a class")
    if not code.flags & _NEW_LOCALS:
        raise MisfitError("it is not the code of a function")
    if code.flags & _ASYNCHRONOUS:
        raise UnreadableError("is asynchronous")
    if code.flags & _GENERATOR and code.name != "<genexpr>":
        raise UnreadableError("has a yield")


def _parameters(code: CodeObject, renamed: dict[str, str]) -> ast.arguments:
    """The variables start with the positional parameters, the keyword-only ones, *args and **kwargs."""
    named = code.positional + code.keyword_only
    count = named + bool(code.flags & _VARARGS) + bool(code.flags & _VARKEYWORDS)
    names = [identifier(renamed.get(name, name)) for name in code.variables[:count]]
    if len(set(names)) != count:
        raise MisfitError("its parameters do not each have a name")
    every = [ast.arg(name) for name in names]
    return ast.arguments(
        posonlyargs=every[: code.positional_only],
        args=every[code.positional_only : code.positional],
        vararg=every[named] if code.flags & _VARARGS else None,
        kwonlyargs=every[code.positional : named],
        kw_defaults=[None] * code.keyword_only,
        kwarg=every[-1] if code.flags & _VARKEYWORDS else None,
        defaults=[],
    )


def _check_tree(definition: ast.FunctionDef, work: WorkLeft) -> None:
    """It is within the limits, can be written as source, and computes nothing twice that the code computed once."""
    seen: set[ast.AST] = set()
    indices: set[ast.AST] = set()  # where a slice may be
    waiting: list[tuple[ast.AST, int]] = [(definition, 1)]
    nodes = characters = 0
    while waiting:
        node, depth = waiting.pop()
        work.spend()
        if isinstance(node, Collected) or (node in seen and not isinstance(node, ast.Name | ast.Constant)):
            raise tangled()
        if isinstance(node, ast.Subscript):
            indices.update(node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])
        elif isinstance(node, ast.Slice) and node not in indices:
            raise tangled()
        seen.add(node)
        nodes += 1
        characters += sum(len(value) for _, value in ast.iter_fields(node) if isinstance(value, str | bytes))
        if depth > limits.MAX_DEPTH:
            raise TooLargeError(f"nests expressions more than {limits.MAX_DEPTH} deep")
        if nodes > limits.MAX_NODES or characters > limits.MAX_CHARACTERS:
            raise TooLargeError(f"has more than {limits.MAX_NODES:,} parts or {limits.MAX_CHARACTERS:,} characters")
        waiting += [(child, depth + 1) for child in ast.iter_child_nodes(node) if child._fields]

"""Makes a `for` statement or a comprehension of a loop whose body has been read."""

import ast

from tfckpt._readers.bytecode.expressions import Collected
from tfckpt._readers.bytecode.limits import UnreadableError, tangled
from tfckpt._readers.bytecode.stack import ITERATOR, CodePath
from tfckpt._readers.bytecode.steps import EXITS, JUMPS


def finish_loop(path: CodePath, loop: ast.For) -> None:
    """The path is at the step after the loop."""
    generators, item = _as_comprehension(loop)
    if item is None or (item.place is None and path.loops):
        path.write(loop)
    elif item.place is None:
        path.write(ast.Return(ast.GeneratorExp(item.value, generators)))
        path.ended = True
    elif any(each is ITERATOR for each in path.stack[item.place :]):
        path.write(loop)  # an inner `for` of the comprehension, which the outermost takes up
    else:
        if path.scope.version < (3,):
            _check_nothing_leaks(path, generators)
        match path.pop(), item.value:
            case ast.List(elts=[]), value if len(path.stack) == item.place:
                path.push(ast.ListComp(value, generators))
            case ast.Dict(keys=[]), ast.Tuple(elts=[key, value]) if len(path.stack) == item.place:
                path.push(ast.DictComp(key, value, generators))
            case _:
                raise tangled()


def _as_comprehension(loop: ast.For) -> tuple[list[ast.comprehension], Collected | None]:
    generators: list[ast.comprehension] = []
    body: list[ast.stmt] = [loop]
    while True:
        match body:
            case [Collected() as item]:
                return generators, item
            case [ast.For() as inner]:
                generators.append(ast.comprehension(inner.target, inner.iter, [], 0))
                body = inner.body
            case [ast.If(orelse=[]) as condition]:
                generators[-1].ifs.append(condition.test)
                body = condition.body
            case _:
                return generators, None


def _check_nothing_leaks(path: CodePath, generators: list[ast.comprehension]) -> None:
    """In Python 2 a list comprehension sets the function's own variables. In the `ast` it does not."""
    for generator in generators:
        for node in ast.walk(generator.target):
            path.scope.work.spend()
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and _is_read_later(path, node.id):
                raise UnreadableError(f"uses {node.id!r} after the list comprehension that sets it")


def _is_read_later(path: CodePath, variable: str) -> bool:
    seen: set[int] = set()
    waiting = [path.position]
    while waiting:
        path.scope.work.spend()
        position = waiting.pop()
        name, value = path.scope.steps[position]
        if name == "LOAD" and value == variable:
            return True
        if position in seen or name in EXITS or name == "END" or (name == "STORE" and value == variable):
            continue
        seen.add(position)
        if name in JUMPS:
            waiting.append(value)
        if name != "JUMP":
            waiting.append(position + 1)
    return False

"""The steps that end a statement: assignments, imports, `return` and `raise`."""

import ast
from functools import partial

from tfckpt._readers.bytecode.constants import is_none
from tfckpt._readers.bytecode.expressions import InPlace, pop_subscript
from tfckpt._readers.bytecode.limits import MisfitError, UnreadableError, tangled
from tfckpt._readers.bytecode.stack import (
    ITERATOR,
    NULL,
    SAVED,
    CodePath,
    Handlers,
    ImportedModule,
    PendingTarget,
    expect,
    identifier,
)

HANDLERS = Handlers()
on = HANDLERS.on
LEAVES_A_LOOP = "leaves a loop early, with break or return"


def _target(path: CodePath, name: str) -> ast.Name:
    if name in path.scope.code.free and name not in path.scope.code.variables[: -len(path.scope.code.free)]:
        raise UnreadableError(f"assigns to {identifier(name)!r}, a variable of the function around it")
    return ast.Name(identifier(name), ast.Store())


@on("STORE")
def _store(path: CodePath, name: str) -> None:
    if _store_together(path, name):
        return
    item = path.pop_item()
    if item is SAVED:
        return
    target = _target(path, name)
    if isinstance(item, ImportedModule):
        path.write(_import(item, name))
    elif isinstance(item, ast.FunctionDef):
        item.name = name
        path.write(item)
    else:
        _assign(path, target, item)


def _store_together(path: CodePath, name: str) -> bool:
    """`a, b = b, a` and `a = b = c` leave all their values on the stack, and then store one after another."""
    values = [item for item in reversed(path.stack[path.base :]) if isinstance(item, ast.expr)]
    others = path.scope.steps[path.position : path.position + len(values) - 1]
    if len(values) < 2 or len(values) != len(path.stack) - path.base or any(step.name != "STORE" for step in others):
        return False
    names = [name, *(step.value for step in others)]
    if len(set(names)) < len(names) or 1 < len(set(values)) < len(values):
        return False
    del path.stack[path.base :]
    path.position += len(others)
    if len(set(values)) == 1:
        path.write(ast.Assign([_target(path, each) for each in names], values[0]))
        return True
    name_of = dict(zip(values, names, strict=True))
    values.sort(key=path.scope.order.__getitem__)
    targets = ast.Tuple([_target(path, name_of[value]) for value in values], ast.Store())
    path.write(ast.Assign([targets], ast.Tuple(values, ast.Load())))
    return True


def _assign(path: CodePath, target: ast.expr, item: object) -> None:
    if isinstance(item, PendingTarget):
        item.fill(target)
    elif isinstance(item, InPlace):
        if not isinstance(target, ast.Name | ast.Subscript) or not _is_same_place(item.left, target):
            raise tangled()
        path.write(ast.AugAssign(target, item.operator, item.right))
    else:
        path.push(expect(item, ast.expr))
        if any(isinstance(other, ast.expr) for other in path.stack[path.base : -1]):
            path.settle()
        path.write(ast.Assign([target], path.pop()))


def _is_same_place(read: ast.expr, written: ast.expr) -> bool:
    match read, written:
        case ast.Name(), ast.Name():
            return read.id == written.id
        case ast.Subscript(slice=ast.Slice() as first), ast.Subscript(slice=ast.Slice() as second):
            return read.value is written.value and (first.lower, first.upper) == (second.lower, second.upper)
        case ast.Subscript(), ast.Subscript():
            return read.value is written.value and read.slice is written.slice
    return False


def _store_item(bounds: int | None, path: CodePath, _: object) -> None:
    target = pop_subscript(path, bounds)
    target.ctx = ast.Store()
    _assign(path, target, path.pop_item())


HANDLERS["STORE_SUBSCR"] = partial(_store_item, None)
HANDLERS["STORE_SLICE"] = partial(_store_item, 3)
HANDLERS.update({f"STORE_SLICE+{bounds}": partial(_store_item, bounds) for bounds in range(4)})


def _unpack(path: CodePath, count: int, starred: int | None = None) -> None:
    path.scope.work.spend(count)
    targets: list[ast.expr] = [ast.Name("_", ast.Store())] * count
    _assign(path, ast.Tuple(targets, ast.Store()), path.pop_item())
    path.stack += [PendingTarget(targets, place, place == starred) for place in reversed(range(count))]


@on("UNPACK_SEQUENCE")
def _unpack_sequence(path: CodePath, count: int) -> None:
    if count > path.scope.code.stack_size:
        raise MisfitError("it needs a larger stack than it declares")
    _unpack(path, count)


@on("UNPACK_EX")
def _unpack_with_star(path: CodePath, counts: int) -> None:
    after, before = divmod(counts, 256)
    _unpack(path, before + 1 + after, before)


@on("POP_TOP")
def _discard(path: CodePath, _: object) -> None:
    if len(path.stack) <= path.base and path.loops:
        raise UnreadableError(LEAVES_A_LOOP)
    item = path.pop_item()
    if item is ITERATOR:
        raise UnreadableError(LEAVES_A_LOOP)
    if isinstance(item, PendingTarget):  # the next store is to the same variable, as in `_, _, c = shape`
        following = next(step for step in path.scope.steps[path.position :] if step.name != "POP_TOP")
        item.fill(_target(path, following.value if following.name == "STORE" else path.scope.new_name()))
    elif item is not NULL and item is not SAVED and not isinstance(item, ImportedModule):
        value = expect(item, ast.expr)
        if value not in path.scope.copied and not isinstance(value, ast.Constant):
            path.write(ast.Expr(value))


@on("PRINT_ITEM")
def _print(path: CodePath, _: object) -> None:
    path.write(ast.Expr(ast.Call(ast.Name("print", ast.Load()), [path.pop()], [])))


@on("IMPORT_NAME")
def _import_module(path: CodePath, module: str) -> None:
    level, names = path.pop_many(2)
    dots = level.value if isinstance(level, ast.Constant) else 0  # Python 2 has -1 for an ordinary import
    if not isinstance(dots, int) or dots > 100 or (dots and is_none(names)):
        raise MisfitError("it has a malformed import")
    if module or not dots:
        for part in module.split("."):
            identifier(part)
    path.push(ImportedModule(module, dots, is_from=not is_none(names)))


@on("IMPORT_FROM")
def _import_from(path: CodePath, name: str) -> None:
    owner = expect(path.peek(), ImportedModule)
    path.push(owner._replace(attributes=(*owner.attributes, identifier(name))))


def _import(imported: ImportedModule, name: str) -> ast.stmt:
    def alias(original: str) -> list[ast.alias]:
        return [ast.alias(original, None if original == name else name)]

    package, *inner = imported.module.split(".")
    if imported.is_from and len(imported.attributes) == 1:
        return ast.ImportFrom(imported.module or None, alias(imported.attributes[0]), imported.level)
    if not imported.is_from and list(imported.attributes) == inner:
        return ast.Import(alias(imported.module))
    if not imported.is_from and not imported.attributes and name == package:
        return ast.Import([ast.alias(imported.module)])
    raise MisfitError("it has a malformed import")


def _end(path: CodePath, statement: ast.stmt) -> None:
    if len(path.stack) != path.base:
        raise MisfitError("it leaves values on its stack")
    path.write(statement)
    path.ended = True


@on("RETURN_VALUE")
def _return(path: CodePath, _: object) -> None:
    if path.loops:
        raise UnreadableError(LEAVES_A_LOOP)
    _end(path, ast.Return(path.pop()))


@on("RAISE_VARARGS")
def _raise(path: CodePath, count: int) -> None:
    match path.pop_many(count):
        case []:
            _end(path, ast.Raise())
        case [error]:
            _end(path, ast.Raise(error))
        case [error, cause] if path.scope.version >= (3,):
            _end(path, ast.Raise(error, cause))
        case [kind, message]:
            _end(path, ast.Raise(ast.Call(kind, [message], [])))
        case _:
            raise UnreadableError("raises an error with a traceback of its own")

"""The steps that build expressions, other than calls and functions."""

import ast
from functools import partial
from typing import NamedTuple

from tfckpt._readers.bytecode.constants import literal, sliced, text_of
from tfckpt._readers.bytecode.limits import MisfitError, UnreadableError, tangled
from tfckpt._readers.bytecode.stack import NULL, SAVED, CodePath, Handlers, ImportedModule, expect, identifier
from tfckpt._readers.bytecode.unmarshal import CodeObject

HANDLERS = Handlers()
on = HANDLERS.on
_CONVERSIONS = (-1, ord("s"), ord("r"), ord("a"))


class InPlace(NamedTuple):
    """The result of `+=` or the like, which only a store to its left operand can take."""

    left: ast.expr
    operator: ast.operator
    right: ast.expr


class Collected(ast.Expr):
    """Stands in a loop's body for the item that a comprehension gives. For a dict, that is a tuple of key and value."""

    #: Where the list or the dict is on the stack. None in a generator.
    place: int | None


def collect(path: CodePath, item: ast.expr, place: int | None) -> None:
    statement = Collected(item)
    statement.place = place
    path.write(statement)


@on("LOAD_CONST")
def _constant(path: CodePath, value: object) -> None:
    path.push(value if isinstance(value, CodeObject) else literal(value, path.scope))


@on("LOAD")
def _variable(path: CodePath, name: str) -> None:
    path.push(ast.Name(identifier(path.scope.renamed.get(name, name)), ast.Load()))


@on("LOAD_GLOBAL")
def _global(path: CodePath, name: str) -> None:
    if name in path.scope.enclosing:
        raise UnreadableError(f"uses both a global and a variable named {identifier(name)!r}")
    if name in ("True", "False"):  # globals, in Python 2
        path.push(ast.Constant(name == "True"))
    else:
        path.push(ast.Name(identifier(name), ast.Load()))


@on("LOAD_ATTR")
def _attribute(path: CodePath, name: str) -> None:
    owner = path.pop_item()
    if isinstance(owner, ImportedModule):  # `import a.b as c`, up to 3.6
        path.push(owner._replace(attributes=(*owner.attributes, identifier(name))))
    else:
        path.push(ast.Attribute(expect(owner, ast.expr), identifier(name), ast.Load()))


@on("PUSH_NULL")
def _null(path: CodePath, _: object) -> None:
    path.push(NULL)


@on("LOAD_FAST_AND_CLEAR")
def _hide(path: CodePath, _: object) -> None:
    path.push(SAVED)


@on("COPY")
def _copy(path: CodePath, depth: int) -> None:
    item = expect(path.peek(depth), ast.expr)
    path.scope.copied.add(item)
    path.push(item)


@on("SWAP")
def _swap(path: CodePath, depth: int) -> None:
    path.stack[-1], path.stack[-depth] = path.peek(depth), path.peek()


@on("UNARY")
def _unary(path: CodePath, operator: type[ast.unaryop]) -> None:
    path.push(ast.UnaryOp(operator(), path.pop()))


@on("BINARY")
def _binary(path: CodePath, operator: type[ast.operator]) -> None:
    left, right = path.pop_many(2)
    path.push(ast.BinOp(left, operator(), right))


@on("INPLACE")
def _in_place(path: CodePath, operator: type[ast.operator]) -> None:
    left, right = path.pop_many(2)
    path.push(InPlace(left, operator(), right))


@on("COMPARE")
def _compare(path: CodePath, operator: type[ast.cmpop]) -> None:
    left, right = path.pop_many(2)
    path.push(ast.Compare(left, [operator()], [right]))


def pop_subscript(path: CodePath, bounds: int | None) -> ast.Subscript:
    """`bounds` is None if the index is one item. Or else its bit 1 says that a start is there, and bit 2 a stop."""
    if bounds is None:
        index = path.pop()
    else:
        upper = path.pop() if bounds & 2 else None
        index = sliced(path.pop() if bounds & 1 else None, upper)
    return ast.Subscript(path.pop(), index, ast.Load())


def _subscript(bounds: int | None, path: CodePath, _: object) -> None:
    path.push(pop_subscript(path, bounds))


HANDLERS["BINARY_SUBSCR"] = partial(_subscript, None)
HANDLERS["BINARY_SLICE"] = partial(_subscript, 3)
HANDLERS.update({f"SLICE+{bounds}": partial(_subscript, bounds) for bounds in range(4)})


@on("BUILD_SLICE")
def _slice(path: CodePath, count: int) -> None:
    if count not in (2, 3):
        raise MisfitError("it has a slice of neither two nor three parts")
    path.push(sliced(*path.pop_many(count)))


@on("BUILD_TUPLE")
def _tuple(path: CodePath, count: int) -> None:
    path.push(ast.Tuple(path.pop_many(count), ast.Load()))


@on("BUILD_LIST")
def _list(path: CodePath, count: int) -> None:
    path.push(ast.List(path.pop_many(count), ast.Load()))


@on("BUILD_SET")
def _set(path: CodePath, count: int) -> None:
    path.push(ast.Set(path.pop_many(count)))


def spread(*iterables: ast.expr) -> list[ast.expr]:
    """The items of a display or a call that has each of these after a star."""
    items: list[ast.expr] = []
    for each in iterables:
        items += each.elts if isinstance(each, ast.Tuple | ast.List) else [ast.Starred(each, ast.Load())]
    return items


@on("BUILD_TUPLE_UNPACK", "BUILD_TUPLE_UNPACK_WITH_CALL")
def _joined_tuple(path: CodePath, count: int) -> None:
    path.push(ast.Tuple(spread(*path.pop_many(count)), ast.Load()))


@on("BUILD_LIST_UNPACK")
def _joined_list(path: CodePath, count: int) -> None:
    path.push(ast.List(spread(*path.pop_many(count)), ast.Load()))


@on("LIST_TO_TUPLE")
def _list_to_tuple(path: CodePath, _: object) -> None:
    path.push(ast.Tuple(spread(path.pop()), ast.Load()))


@on("LIST_EXTEND")
def _extend(path: CodePath, _: object) -> None:
    items = spread(*path.pop_many(2))
    path.scope.work.spend(len(items) // 100)
    path.push(ast.List(items, ast.Load()))


@on("LIST_APPEND")
def _append(path: CodePath, depth: int) -> None:
    item = path.pop()
    if depth == 1:
        path.push(ast.List([*spread(path.pop()), item], ast.Load()))
    else:
        expect(path.peek(depth), ast.List)
        collect(path, item, len(path.stack) - depth)


@on("YIELD_VALUE")
def _yield(path: CodePath, _: object) -> None:
    collect(path, path.pop(), None)
    path.push(NULL)


@on("BUILD_MAP")
def _dict(path: CodePath, count: int) -> None:
    items = path.pop_many(2 * count) if path.scope.version >= (3, 5) else []  # before, STORE_MAP adds each item
    path.push(ast.Dict(list(items[::2]), items[1::2]))


@on("BUILD_CONST_KEY_MAP")
def _dict_of_constant_keys(path: CodePath, count: int) -> None:
    keys = expect(path.pop(), ast.Tuple).elts
    if len(keys) != count:
        raise MisfitError("it has a dict whose keys and values do not pair up")
    path.push(ast.Dict(list(keys), path.pop_many(count)))


def _merged(*mappings: ast.expr) -> ast.Dict:
    merged = ast.Dict([], [])
    for each in mappings:
        merged.keys += each.keys if isinstance(each, ast.Dict) else [None]
        merged.values += each.values if isinstance(each, ast.Dict) else [each]
    return merged


@on("BUILD_MAP_UNPACK")
def _joined_dict(path: CodePath, count: int) -> None:
    path.push(_merged(*path.pop_many(count)))


@on("DICT_UPDATE")
def _update(path: CodePath, _: object) -> None:
    path.push(_merged(*path.pop_many(2)))


@on("STORE_MAP")
def _store_item(path: CodePath, _: object) -> None:
    mapping, value, key = path.pop_many(3)
    path.push(_merged(mapping, ast.Dict([key], [value])))


@on("MAP_ADD")
def _add_item(path: CodePath, depth: int) -> None:
    first, second = path.pop_many(2)
    key, value = (first, second) if path.scope.version >= (3, 8) else (second, first)
    if depth == 1:
        path.push(_merged(path.pop(), ast.Dict([key], [value])))
    else:
        expect(path.peek(depth), ast.Dict)
        collect(path, ast.Tuple([key, value], ast.Load()), len(path.stack) - depth)


def _text_parts(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.JoinedStr):
        return node.values
    if text_of(node) is None:
        raise tangled()
    return [node]


class _Converted(NamedTuple):
    """A value with its `!r`, `!s` or `!a`, which is about to be formatted."""

    value: ast.expr
    conversion: int


def _format(path: CodePath, conversion: int, has_specification: bool) -> None:
    specification = ast.JoinedStr(_text_parts(path.pop())) if has_specification else None
    value = path.pop_item()
    if isinstance(value, _Converted):
        value, conversion = value
    path.push(ast.JoinedStr([ast.FormattedValue(expect(value, ast.expr), _CONVERSIONS[conversion], specification)]))


@on("FORMAT_VALUE")
def _format_value(path: CodePath, flags: int) -> None:
    _format(path, flags & 3, bool(flags & 4))


@on("CONVERT_VALUE")
def _convert(path: CodePath, conversion: int) -> None:
    path.push(_Converted(path.pop(), conversion & 3))


HANDLERS["FORMAT_SIMPLE"] = lambda path, _: _format(path, 0, False)
HANDLERS["FORMAT_WITH_SPEC"] = lambda path, _: _format(path, 0, True)


@on("BUILD_STRING")
def _joined_text(path: CodePath, count: int) -> None:
    path.push(ast.JoinedStr([part for each in path.pop_many(count) for part in _text_parts(each)]))

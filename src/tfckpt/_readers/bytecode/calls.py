"""The steps that call a function, or make one."""

import ast
import copy
from functools import partial
from typing import NamedTuple

from tfckpt._readers.bytecode.constants import literal, text_of
from tfckpt._readers.bytecode.expressions import spread
from tfckpt._readers.bytecode.limits import MisfitError, UnreadableError, tangled
from tfckpt._readers.bytecode.stack import NULL, CodePath, Handlers, expect, identifier
from tfckpt._readers.bytecode.unmarshal import CodeObject

HANDLERS = Handlers()
on = HANDLERS.on
#: What MAKE_FUNCTION takes from the stack, from 3.6.
_DEFAULTS, _KEYWORD_DEFAULTS, _ANNOTATIONS, _CLOSURE, _ANNOTATE = 1, 2, 4, 8, 16


class _MergedKeywords(NamedTuple):
    """Unlike in a dict, a key may not come twice."""

    keywords: list[ast.keyword]


class _ComprehensionFunction(NamedTuple):
    """It is called at once, with what its first `for` goes through."""

    expression: ast.ListComp | ast.DictComp | ast.GeneratorExp


def _keywords(mapping: object) -> list[ast.keyword]:
    """The keywords of a call that has this after two stars."""
    if isinstance(mapping, _MergedKeywords):
        return mapping.keywords
    if isinstance(mapping, ast.Dict):
        names = [text_of(key) or "" for key in mapping.keys]
        if all(map(str.isidentifier, names)) and len(set(names)) == len(names):
            return [ast.keyword(name, value) for name, value in zip(names, mapping.values, strict=True)]
    return [ast.keyword(None, expect(mapping, ast.expr))]


def _merge_keywords(path: CodePath, count: int) -> None:
    mappings = [path.pop_item() for _ in range(count)][::-1]
    path.push(_MergedKeywords([keyword for mapping in mappings for keyword in _keywords(mapping)]))


HANDLERS["DICT_MERGE"] = lambda path, _: _merge_keywords(path, 2)


@on("BUILD_MAP_UNPACK_WITH_CALL")
def _joined_keywords(path: CodePath, count: int) -> None:
    _merge_keywords(path, count & 0xFF if path.scope.version == (3, 5) else count)


def _finish_call(path: CodePath, arguments: list[ast.expr], keywords: list[ast.keyword], *, paired: bool) -> None:
    """If `paired`, two items are left: the function and a NULL in either order, or else it and its first argument."""
    named = [keyword.arg for keyword in keywords if keyword.arg]
    if len(set(named)) < len(named):
        raise UnreadableError("gives a call the same keyword twice")
    function = path.pop_item()
    if paired:
        under = path.pop_item()
        if function is NULL:
            function = under
        elif under is not NULL:
            function, arguments = under, [expect(function, ast.expr), *arguments]
    if isinstance(function, _ComprehensionFunction) and len(arguments) == 1:
        comprehension = copy.copy(function.expression)
        first, *others = comprehension.generators
        comprehension.generators = [ast.comprehension(first.target, arguments[0], first.ifs, 0), *others]
        path.push(comprehension)
    else:
        path.push(ast.Call(expect(function, ast.expr), arguments, keywords))


def _call_with_names(path: CodePath, count: int, names: ast.expr | None, *, paired: bool) -> None:
    """`names` is a tuple with the keywords of the last arguments."""
    keys = [identifier(text_of(name)) for name in expect(names, ast.Tuple).elts] if names else []
    if len(keys) > count:
        raise MisfitError("it has a call with more keywords than arguments")
    keywords = [ast.keyword(key, value) for key, value in zip(keys, path.pop_many(len(keys)), strict=True)]
    _finish_call(path, path.pop_many(count - len(keys)), keywords, paired=paired)


def _pop_pairs(path: CodePath, count: int) -> list[ast.keyword]:
    items = path.pop_many(2 * count)
    return [ast.keyword(identifier(text_of(key)), value) for key, value in zip(items[::2], items[1::2], strict=True)]


def _old_call(path: CodePath, counts: int, *, star: bool = False, stars: bool = False) -> None:
    """Up to 3.5. The argument's low byte counts the positional arguments, and the next the pairs of name and value."""
    mapping = _keywords(path.pop_item()) if stars else []
    star_on_top = path.scope.version < (3, 5)
    rest = spread(path.pop()) if star and star_on_top else []
    keywords = _pop_pairs(path, counts >> 8)
    if star and not star_on_top:
        rest = spread(path.pop())
    _finish_call(path, [*path.pop_many(counts & 0xFF), *rest], [*keywords, *mapping], paired=False)


HANDLERS["CALL_FUNCTION_VAR"] = partial(_old_call, star=True)
HANDLERS["CALL_FUNCTION_VAR_KW"] = partial(_old_call, star=True, stars=True)


@on("CALL_FUNCTION")
def _call_function(path: CodePath, count: int) -> None:
    if path.scope.version < (3, 6):
        _old_call(path, count)
    else:
        _call_with_names(path, count, None, paired=False)


@on("CALL_FUNCTION_KW")
def _call_function_with_keywords(path: CodePath, count: int) -> None:
    if path.scope.version < (3, 6):
        _old_call(path, count, stars=True)
    else:
        _call_with_names(path, count, path.pop(), paired=False)


@on("KW_NAMES")
def _announce_keywords(path: CodePath, names: object) -> None:
    path.keyword_names = names


@on("CALL", "CALL_METHOD")
def _call(path: CodePath, count: int) -> None:
    names, path.keyword_names = path.keyword_names, ()
    _call_with_names(path, count, literal(names, path.scope), paired=True)


@on("CALL_KW")
def _call_with_keywords(path: CodePath, count: int) -> None:
    _call_with_names(path, count, path.pop(), paired=True)


@on("CALL_FUNCTION_EX")
def _call_with_stars(path: CodePath, flags: int) -> None:
    mapping = path.pop_item() if flags & 1 or path.scope.version >= (3, 14) else NULL
    keywords = [] if mapping is NULL else _keywords(mapping)
    _finish_call(path, spread(path.pop()), keywords, paired=path.scope.version >= (3, 11))


def _pop_code(path: CodePath) -> CodeObject:
    if (3,) <= path.scope.version < (3, 11):
        path.pop_item()  # the qualified name
    return expect(path.pop_item(), CodeObject)


@on("MAKE_CLOSURE")
def _make_closure(path: CodePath, counts: int) -> None:
    code = _pop_code(path)
    path.pop()  # the cells, which have the same names in both functions
    _make_old_function(path, code, counts)


def _make_old_function(path: CodePath, code: CodeObject, counts: int) -> None:
    """Up to 3.5. The argument's bytes count the defaults, the keyword defaults and the annotations."""
    path.pop_many(counts >> 16)
    keyword_defaults = _pop_pairs(path, (counts >> 8) & 0xFF)
    _push_function(path, code, path.pop_many(counts & 0xFF), keyword_defaults)


@on("MAKE_FUNCTION")
def _make_function(path: CodePath, flags: int) -> None:
    code = _pop_code(path)
    if path.scope.version < (3, 6):
        _make_old_function(path, code, flags)
        return
    for unused in (_CLOSURE, _ANNOTATE, _ANNOTATIONS):
        if flags & unused:
            path.pop_item()
    keyword_defaults = _keywords(path.pop()) if flags & _KEYWORD_DEFAULTS else []
    defaults = expect(path.pop(), ast.Tuple).elts if flags & _DEFAULTS else []
    _push_function(path, code, defaults, keyword_defaults)


def _push_function(path: CodePath, code: CodeObject, defaults: list[ast.expr], by_name: list[ast.keyword]) -> None:
    if code.name == "__annotate__":
        path.push(NULL)
        return
    definition = path.scope.read_inner(code)
    parameters = definition.args
    if len(defaults) > code.positional:
        raise MisfitError("it has a function with more defaults than parameters")
    parameters.defaults = defaults
    named = {keyword.arg: keyword.value for keyword in by_name}
    parameters.kw_defaults = [named.get(parameter.arg) for parameter in parameters.kwonlyargs]
    match code.name, definition.body:
        case "<lambda>", [ast.Return(value=ast.expr() as value)]:
            path.push(ast.Lambda(parameters, value))
        case "<lambda>", _:
            raise UnreadableError("has a lambda inside it that unpacks a parameter or assigns a variable")
        case name, _ if not name.startswith("<"):
            path.push(definition)
        case _, [ast.Return(value=ast.ListComp() | ast.DictComp() | ast.GeneratorExp() as comprehension)]:
            path.push(_ComprehensionFunction(comprehension))
        case _:
            raise tangled()

"""A function as a file stores it, or as the user types it.

Keras 1 and 2   [code, defaults, closure], for a `def` too. TensorFlow's Keras adds the module's name
Keras 3         the same for a `lambda`, but only the module and the name of a `def`
"""

from __future__ import annotations

import ast
import copy
import keyword
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

from tfckpt._readers.bytecode import UnreadableError, name_and_file, read_function
from tfckpt._readers.keras.builder import NotTranslatedError
from tfckpt._readers.keras.entries import (
    KERAS_PACKAGES,
    Entry,
    class_in,
    code_in,
    decode_argument,
    function_in,
    items_of,
)
from tfckpt._readers.keras.functions import names
from tfckpt._readers.keras.functions.signatures import public_name
from tfckpt._readers.keras.functions.values import Known, StoredList
from tfckpt._readers.keras.releases import Release

#: For the text of --function.
LONGEST_TEXT = 10_000
_LIBRARIES = (*KERAS_PACKAGES, "keras_applications")
#: An activation is saved by its name alone, and these have one meaning. Not so `log`, which authors clip.
_MATHEMATICAL = ("abs", "asinh", "atan", "cos", "erf", "exp", "identity", "negative", "sin", "sinh", "square")
_LIBRARY_FILE = re.compile(r"-packages[/\\](.+)\.py")
#: The blocks of a network repeat one function, and a model is read again for inference and after an edit.
_read_once = lru_cache(maxsize=64)(read_function)


@dataclass(frozen=True)
class LayerFunction:
    """Its first parameter is the layer's input."""

    definition: ast.FunctionDef
    #: Those of its last parameters.
    defaults: Sequence[Any] = ()
    #: The values of its closure.
    closure: Mapping[str, Any] = field(default_factory=dict)
    #: What the layer passes to it by name.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    is_supplied: bool = False

    @property
    def parameters(self) -> list[str]:
        return [own.arg for own in (*self.definition.args.posonlyargs, *self.definition.args.args)]

    @property
    def settings(self) -> dict[str, Any]:
        """All that the file knows of its names."""
        defaults = zip(reversed(self.parameters[1:]), reversed(self.defaults), strict=False)
        return {**self.closure, **dict(defaults), **self.arguments}

    @cached_property
    def text(self) -> str:
        """For people, and for --function. Each setting that is short is written in its place."""
        bound = (node for node in ast.walk(self.definition) if isinstance(node, ast.Name) and not _is_read(node))
        inner = (node.arg for part in self.definition.body for node in ast.walk(part) if isinstance(node, ast.arg))
        changed = {*(node.id for node in bound), *inner, "training", "mask"}
        filler = _Filler({name: item for name, item in self.settings.items() if name not in changed})
        body = [filler.visit(statement) for statement in copy.deepcopy(self.definition.body)]
        if isinstance(body[-1], ast.Return) and body[-1].value:
            body[-1] = ast.Expr(body[-1].value)
        lines = [ast.unparse(ast.fix_missing_locations(statement)) for statement in body]
        return ("\n" if any("\n" in line for line in lines) else "; ").join(lines)


def _is_read(name: ast.Name) -> bool:
    return not isinstance(getattr(name, "ctx", None), (ast.Store, ast.Del))


class _Filler(ast.NodeTransformer):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.settings = settings

    def visit_Name(self, node: ast.Name) -> ast.expr:
        item = self.settings.get(node.id, ...)
        parts = item if isinstance(item, list) else [item]
        is_simple = len(parts) <= 6 and all(part is None or type(part) in (bool, int, float, str) for part in parts)
        if not is_simple or len(text := repr(item)) > 60 or re.search(r"\b(inf|nan)\b", text):
            return node
        return ast.parse(text, mode="eval").body


def stored_function(
    stated: Any, release: Release, module: Any = None, arguments: Any = None, *, is_code: bool = False
) -> LayerFunction:
    """From a config's JSON. With `is_code`, a text alone is the code, as in Keras 1.0, and else it is a name."""
    given = _arguments(arguments)
    if class_in(stated) == "function":
        module = Entry(stated).module
    parts = [stated, None, None] if is_code and isinstance(stated, str) else code_in(stated)
    if parts is None:
        name = str(function_in(stated))
        if (dotted := _in_library(module, name)) is None:
            raise NotTranslatedError(f"is saved only by its name, {name!r}")
        return _call_of(dotted, given)
    code, defaults, closure = str(parts[0]), _settings(parts[1]), _settings(parts[2])
    try:
        # A library's code goes by its own globals. It may be a decorator's, whose closure has the function's name.
        name, file = name_and_file(code)
        if own := _library_function(module, file, [name, *closure]):
            return _call_of(own, given)
        found = _read_once(code, intact=release.standalone or release.major == 3)
    except UnreadableError as error:
        raise NotTranslatedError(str(error)) from None
    if len(closure) not in (0, len(found.free)):
        raise ValueError("its closure does not fit its code")
    return LayerFunction(found.definition, defaults, dict(zip(found.free, closure, strict=False)), given)


def mathematical_function(stated: Any) -> LayerFunction | None:
    """For an activation whose module is not saved."""
    is_unplaced = isinstance(stated, str) or (class_in(stated) == "function" and Entry(stated).module == "builtins")
    if not is_unplaced or (name := function_in(stated)) not in _MATHEMATICAL:
        return None
    return _call_of("tf.identity" if name == "identity" else f"tf.math.{name}", {})


def _arguments(stored: Any) -> dict[str, Any]:
    return {name: _setting(item) for name, item in (stored or {}).items()}


def _settings(stored: Any) -> list[Any]:
    return [_setting(item) for item in items_of(stored)]


def _setting(stored: Any) -> Any:
    if class_in(stored) == "function" and (dotted := _in_library(Entry(stored).module, str(function_in(stored)))):
        return names.imported(dotted)
    return _marked(decode_argument(stored))


def _marked(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _marked(part) for key, part in item.items()}
    return StoredList(map(_marked, item)) if isinstance(item, list) else item


def _in_library(module: Any, name: Any) -> str | None:
    """The public name of a function that Keras or TensorFlow defines."""
    if not (isinstance(module, str) and isinstance(name, str) and module.partition(".")[0] in _LIBRARIES):
        return None
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in f"{module}.{name}".split(".")):
        return None
    if module.startswith("tensorflow.python.ops."):
        return public_name(module, name)
    found = names.imported(f"{module}.{name}")
    return found.name if isinstance(found, Known) and found.name.startswith("keras.") else None


def _library_function(module: Any, file: str, candidates: Sequence[Any]) -> str | None:
    """Standalone Keras saves no module, but the code has the path of its file."""
    if module is None and (found := _LIBRARY_FILE.search(file[-500:])):
        module = re.sub(r"[/\\]", ".", found[1]).replace("tensorflow_core", "tensorflow")
    dotted = (_in_library(module, name) for name in candidates)
    return next((name for name in dotted if name and names.is_function(name)), None)


def _call_of(dotted: str, arguments: Mapping[str, Any]) -> LayerFunction:
    """A function that only calls one of a library."""
    call = ast.parse(f"{dotted}(x)", mode="eval").body
    assert isinstance(call, ast.Call)
    closure = {name + "_" * (name in ("x", "tf", "keras")): item for name, item in arguments.items()}
    call.keywords = [ast.keyword(name, ast.Name(own, ast.Load())) for name, own in zip(arguments, closure, strict=True)]
    return LayerFunction(_defined("x", [ast.Return(call)]), closure=closure)


def _defined(parameters: str, body: list[ast.stmt]) -> ast.FunctionDef:
    (definition,) = ast.parse(f"def function({parameters}): pass").body
    assert isinstance(definition, ast.FunctionDef)
    definition.body = body
    return definition


def supplied_function(text: str, stored: LayerFunction | None, arguments: Any = None) -> LayerFunction:
    """An expression of `x`, statements that end in one, a `lambda` or a `def`. Raises SyntaxError.

    It may also use the names of the stored function: that of its input, and those whose values the file has.
    """
    if len(text) > LONGEST_TEXT:
        raise SyntaxError(f"it is longer than the limit of {LONGEST_TEXT:,} characters")
    try:
        body = ast.parse(textwrap.dedent(text).strip()).body
    except (ValueError, RecursionError, MemoryError):
        raise SyntaxError("it is no Python expression, or is nested too deeply") from None
    passed = _arguments(arguments)
    settings = stored.settings if stored else passed
    match body:
        case []:
            raise SyntaxError("it is empty")
        case [ast.FunctionDef() as definition]:
            pass
        case [ast.Expr(ast.Lambda(parameters, result))]:
            definition = _defined("", [ast.Return(result)])
            definition.args = parameters
        case _:
            definition = _of_statements(body, stored.parameters[:1] if stored else [])
    # A parameter's own default gives way only to the layer's `arguments`, as it would in Keras.
    listed = [own.arg for own in definition.args.args]
    required = listed[1 : len(listed) - len(definition.args.defaults)]
    given = {name: settings[name] for name in listed[1:] if name in passed or (name in required and name in settings)}
    return LayerFunction(definition, (), settings, given, is_supplied=True)


def _of_statements(body: list[ast.stmt], stored_input: list[str]) -> ast.FunctionDef:
    if isinstance(body[-1], ast.Expr):
        body[-1] = ast.Return(body[-1].value)
    used = {node.id for statement in body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    first, *others = [name for name in dict.fromkeys([*stored_input, "x"]) if name in used] or ["x"]
    aliases = [ast.Assign([ast.Name(name, ast.Store())], ast.Name(first, ast.Load())) for name in others]
    implicit = [f"{name}=None" for name in ("mask", "training") if name in used and name != first]
    definition = _defined(", ".join(["x", *implicit]), [*aliases, *body])
    definition.args.args[0].arg = first
    return definition

"""Reads a stored function in every way that it could have been written, and takes the answer if there is only one.

Keras does not record the version of Python. Nor does it say whether it changed the bytes, as it does on Windows.
"""

import ast
import base64
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from tfckpt._readers.bytecode.backslashes import BACKSLASH, CAUSE, SLASH, every_choice
from tfckpt._readers.bytecode.definition import read_definition
from tfckpt._readers.bytecode.limits import MAX_BYTES, MisfitError, TooLargeError, UnreadableError, WorkLeft
from tfckpt._readers.bytecode.unmarshal import CodeObject, unmarshal
from tfckpt._readers.bytecode.versions import LAYOUTS, Version, opcodes, spelled, versions_with


class StoredFunction(NamedTuple):
    #: A lambda's name is "<lambda>". The parameters have no defaults, because Keras stores those apart.
    definition: ast.FunctionDef
    #: The variables of its closure, in the order of the values that Keras stores.
    free: tuple[str, ...]
    python_2: bool


class _Reading(NamedTuple):
    version: Version
    function: StoredFunction


def read_function(stored: str, *, intact: bool = False) -> StoredFunction:
    """`stored` is the code as the config's JSON has it.

    `intact` says that its Keras never replaces backslashes: Keras 3, or Keras up to 2.3 outside TensorFlow.
    """
    content, work = _bytes_of(stored), WorkLeft()
    replaced = not intact and _may_have_lost_backslashes(content, work)
    codes = list(_code_objects(content, replaced, work))
    if not codes:
        raise UnreadableError("is damaged: its bytes are cut short, or are not those of a Python function")
    meanings: dict[tuple[str, tuple[str, ...]], _Reading] = {}
    for code, layout in codes:
        for reading in _readings(code, layout, replaced, work):
            meanings.setdefault((_source(reading.function.definition), code.free), reading)
    if not meanings:
        newest = spelled(max(opcodes()))
        raise UnreadableError(f"is damaged, or its instructions are not those of CPython 2.7 or 3.4 to {newest}")
    first, *others = meanings.values()
    if not others:
        return first.function
    if others[0].version == first.version:
        raise UnreadableError(f"can be read in two ways: {CAUSE}")
    versions = f"Python {spelled(first.version)} and in {spelled(others[0].version)}"
    raise UnreadableError(f"means different things in {versions}, and the file does not say which wrote it")


def name_and_file(stored: str) -> tuple[str, str]:
    """Those of a stored function, even if its instructions cannot be read. Both are empty if its bytes cannot."""
    codes = _code_objects(_bytes_of(stored), False, WorkLeft())
    return next(((code.name, code.filename) for code, _ in codes), ("", ""))


def _bytes_of(stored: str) -> bytes:
    """Keras has used base64 since 2.1.2. Before, the bytes were text, with zeros in it that base64 never has."""
    if len(stored) <= 2 * MAX_BYTES:
        try:
            content = stored.encode("raw_unicode_escape") if "\0" in stored else base64.b64decode(stored)
        except ValueError:
            raise UnreadableError("is damaged: it is not valid base64") from None
        if len(content) <= MAX_BYTES:
            return content
    raise TooLargeError(f"has more than {MAX_BYTES:,} bytes")


def _may_have_lost_backslashes(content: bytes, work: WorkLeft) -> bool:
    """Not if one is left, or if the source file had a path such as /home/me/model.py."""
    if BACKSLASH in content or SLASH not in content:
        return False
    filenames = (code.filename for code, _ in _code_objects(content, False, work))
    return not any(name.startswith("/") and not name.startswith("//") for name in filenames)


def _code_objects(content: bytes, replaced: bool, work: WorkLeft) -> Iterator[tuple[CodeObject, Version]]:
    for layout in LAYOUTS:
        for slashes in every_choice(replaced):
            with suppress(MisfitError):
                yield unmarshal(content, layout, slashes, work), layout


def _readings(code: CodeObject, layout: Version, replaced: bool, work: WorkLeft) -> Iterator[_Reading]:
    """A version that fits but has something that cannot be read ends the search, since it may be the true one."""
    for version in versions_with(layout):
        for slashes in every_choice(replaced):
            with suppress(MisfitError):
                definition = read_definition(code, version, slashes, work)
                yield _Reading(version, StoredFunction(definition, code.free, python_2=version < (3,)))


def _source(definition: ast.FunctionDef) -> str:
    try:
        return ast.unparse(definition)
    except ValueError:  # before 3.12 an f-string cannot hold every expression
        raise UnreadableError("has an f-string with quotes or backslashes inside its braces") from None

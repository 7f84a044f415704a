"""marshal's format, as far as a function's code uses it.

An object is a letter for its type, then its content. Numbers are little-endian, and lengths have 4 bytes or, for
"z", "Z" and ")", one. From 3.4, bit 0x80 of the letter puts the object in a list, which "r" refers to by index. Python
2 has such a list for its interned strings ("t") alone, and "R" refers to it. A code object ("c") is:

    2.7    argcount                     nlocals stacksize flags  code consts names varnames freevars cellvars
    3.4    argcount          kwonly     nlocals stacksize flags  code consts names varnames freevars cellvars
    3.8    argcount posonly  kwonly     nlocals stacksize flags  code consts names varnames freevars cellvars
    3.11   argcount posonly  kwonly             stacksize flags  code consts names variables kinds

and then: filename, name, qualname (3.11), firstlineno, the line table, and the exception table (3.11).
"""

import struct
from dataclasses import dataclass
from typing import TypeVar

from tfckpt._readers.bytecode.backslashes import InDoubt, Slashes, original_float
from tfckpt._readers.bytecode.limits import (
    MAX_INTEGER_BITS,
    MAX_NAMES,
    MAX_NESTING,
    MisfitError,
    TooLargeError,
    WorkLeft,
)
from tfckpt._readers.bytecode.versions import Version

_T = TypeVar("_T")
_SINGLETONS = {"N": None, "T": True, "F": False, ".": Ellipsis}
_REFERRED_TO = 0x80
_UNFINISHED = object()
_DIGIT_BITS = 15
_FREE_KIND = 0x80


@dataclass(frozen=True, eq=False, repr=False)
class CodeObject:
    name: str
    filename: str
    #: Counts of parameters. `positional` includes `positional_only`.
    positional: int
    positional_only: int
    keyword_only: int
    stack_size: int
    flags: int
    code: bytes
    constants: tuple[object, ...]
    #: Of globals, attributes and modules.
    names: tuple[str, ...]
    #: What LOAD_FAST indexes. The parameters come first.
    variables: tuple[str, ...]
    #: What LOAD_DEREF indexes.
    cells: tuple[str, ...]
    free: tuple[str, ...]
    line_table: bytes


def unmarshal(content: bytes, layout: Version, slashes: Slashes, work: WorkLeft) -> CodeObject:
    reader = _Unmarshaller(content, layout, slashes, work)
    code = reader.field(CodeObject, 0)
    if reader.position != len(content):
        raise MisfitError("there are bytes after its end")
    return code


class _Unmarshaller:
    def __init__(self, content: bytes, layout: Version, slashes: Slashes, work: WorkLeft) -> None:
        self.content, self.layout, self.slashes, self.work = content, layout, slashes, work
        self.python_2 = layout < (3,)
        self.position = 0
        self.remembered: list[object] = []

    def take(self, size: int) -> bytes:
        if self.position + size > len(self.content):
            raise MisfitError("it is cut short")
        self.work.spend(size // 1000)
        self.position += size
        return self.content[self.position - size : self.position]

    def count(self, size: int = 4) -> int:
        self.work.spend()
        content = self.take(size)  # a slash in the higher bytes is too much either way
        return int.from_bytes(bytes(map(self.slashes.original, content[:2])) + content[2:], "little")

    def value(self, depth: int) -> object:
        self.work.spend()
        if depth > MAX_NESTING:
            raise TooLargeError(f"nests constants or functions more than {MAX_NESTING} deep")
        (letter,) = self.take(1)
        if self.python_2:
            kind, remember = chr(letter), letter == ord("t")
        else:
            kind, remember = chr(letter & ~_REFERRED_TO), bool(letter & _REFERRED_TO)
        if not remember:
            return self.content_of(kind, depth + 1)
        index = len(self.remembered)
        self.remembered.append(_UNFINISHED)
        self.remembered[index] = self.content_of(kind, depth + 1)
        return self.remembered[index]

    def content_of(self, kind: str, depth: int) -> object:
        if kind in _SINGLETONS:
            return _SINGLETONS[kind]
        if kind == ("R" if self.python_2 else "r"):
            index = self.count()
            if index >= len(self.remembered) or self.remembered[index] is _UNFINISHED:
                raise MisfitError("it refers to an object that it lacks")
            return self.remembered[index]
        match kind:
            case "i" | "I":
                content = self.take(4 if kind == "i" else 8)
                return self.unless_touched(int.from_bytes(content, "little", signed=True), content)
            case "l":
                return self.long_integer()
            case "g":
                return self.real()
            case "y":
                real, imaginary = self.real(), self.real()
                if isinstance(real, InDoubt) or isinstance(imaginary, InDoubt):
                    return real if isinstance(real, InDoubt) else imaginary
                return complex(real, imaginary)
            case "s" | "t" | "u" | "a" | "A" | "z" | "Z":
                return self.string(kind)
            case "(" | ")" | ">":
                items = tuple(self.value(depth) for _ in range(self.count(1 if kind == ")" else 4)))
                return SetConstant(items) if kind == ">" else items
            case ":":
                return slice(self.value(depth), self.value(depth), self.value(depth))
            case "c":
                return self.code(depth)
        raise MisfitError("it holds an object of no known type")

    def unless_touched(self, value: object, content: bytes) -> object:
        return InDoubt(value) if self.slashes.touch(content) else value

    def long_integer(self) -> object:
        """A signed count of digits, then 15 bits in each 2 bytes."""
        (count,) = struct.unpack("<i", self.take(4))
        content = self.take(2 * abs(count))
        if abs(count) * _DIGIT_BITS > MAX_INTEGER_BITS + _DIGIT_BITS:
            raise TooLargeError(f"has an integer of more than {MAX_INTEGER_BITS} bits")
        digits = struct.unpack(f"<{abs(count)}H", content)
        size = sum(digit << (_DIGIT_BITS * place) for place, digit in enumerate(digits))
        return self.unless_touched(-size if count < 0 else size, content)

    def real(self) -> float | InDoubt:
        content = self.take(8)
        if self.slashes.touch(content):
            self.work.spend(10 << content.count(b"/"))
            return original_float(content)
        return float(struct.unpack("<d", content)[0])

    def string(self, kind: str) -> object:
        content = self.take(self.count(1 if kind in "zZ" else 4))
        if kind == "s" or (kind == "t" and self.python_2):
            return self.unless_touched(content, content)
        try:
            return self.unless_touched(content.decode("utf-8", "surrogatepass"), content)
        except UnicodeDecodeError:
            raise MisfitError("it holds text that is not UTF-8") from None

    def checked(self, value: object, expected: type[_T]) -> _T:
        if isinstance(value, InDoubt):
            value = value.stored
        if self.python_2 and expected is str and isinstance(value, bytes):
            value = python_2_text(value)
        if not isinstance(value, expected):
            raise MisfitError("its parts are not those of a function")
        return value

    def field(self, expected: type[_T], depth: int) -> _T:
        return self.checked(self.value(depth), expected)

    def names(self, depth: int) -> tuple[str, ...]:
        names: list[str] = []
        for item in self.field(tuple, depth):
            self.work.spend()
            names.append(self.checked(item, str))
            if max(len(names), len(names[-1])) > MAX_NAMES:
                raise TooLargeError(f"has more than {MAX_NAMES:,} names, or letters in a name")
        return tuple(names)

    def code(self, depth: int) -> CodeObject:
        modern = self.layout >= (3, 11)
        positional = self.count()
        positional_only = self.count() if self.layout >= (3, 8) else 0
        keyword_only = 0 if self.python_2 else self.count()
        variable_count = None if modern else self.count()
        stack_size, flags = self.count(), self.count()
        code, constants = self.field(bytes, depth), self.field(tuple, depth)
        names, variables = self.names(depth), self.names(depth)
        if modern:
            kinds = self.field(bytes, depth)
            variable_count, cells = len(kinds), variables
            free = tuple(name for name, kind in zip(variables, kinds, strict=False) if kind & _FREE_KIND)
        else:
            free = self.names(depth)
            cells = self.names(depth) + free
        filename, name = self.field(str, depth), self.field(str, depth)
        if modern:
            self.field(str, depth)  # the qualified name
        self.take(4)  # the first line's number
        line_table = self.field(bytes, depth)
        if modern:
            self.field(bytes, depth)  # the exception table
        if variable_count != len(variables) or positional_only > positional:
            raise MisfitError("its counts of variables do not agree")
        counts = (positional, positional_only, keyword_only, stack_size, flags)
        return CodeObject(name, filename, *counts, code, constants, names, variables, cells, free, line_table)


@dataclass(frozen=True, eq=False, repr=False)
class SetConstant:
    """A frozenset. Its items are never hashed: references can make a small tuple stand for a vast one."""

    items: tuple[object, ...]


def python_2_text(content: bytes) -> str:
    return content.decode("utf-8", "surrogateescape")

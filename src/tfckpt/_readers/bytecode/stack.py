"""The state of one path through a function: the statements so far, and a stack of expressions in place of values.

An expression on the stack stands for work that Python has done already. So before a statement is written, whatever
still waits there is assigned to a temporary, in the order in which it was computed.
"""

import ast
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tfckpt._readers.bytecode.limits import MisfitError, UnreadableError, WorkLeft, tangled
from tfckpt._readers.bytecode.steps import CodeStep
from tfckpt._readers.bytecode.unmarshal import CodeObject
from tfckpt._readers.bytecode.versions import Version

_T = TypeVar("_T")


class Placeholder(NamedTuple):
    """Takes a place on the stack, and is no value of the program."""

    purpose: str


NULL = Placeholder("what a call has in place of `self`")
ITERATOR = Placeholder("the iterator of a running loop")
SAVED = Placeholder("a variable that an inlined comprehension hides")


class PendingTarget(NamedTuple):
    """An item that was unpacked, or that a loop gave. The store that takes it off the stack says what its target is."""

    targets: list[ast.expr]
    place: int
    starred: bool = False

    def fill(self, target: ast.expr) -> None:
        self.targets[self.place] = ast.Starred(target, ast.Store()) if self.starred else target


class ImportedModule(NamedTuple):
    module: str
    level: int
    is_from: bool
    #: What has been taken from the imported object so far.
    attributes: tuple[str, ...] = ()


@dataclass
class FunctionScope:
    """What all the paths through one function share."""

    code: CodeObject
    version: Version
    steps: list[CodeStep]
    later_copies: dict[int, int]
    work: WorkLeft
    read_inner: Callable[[CodeObject], ast.FunctionDef]
    #: The variables of the functions around this one.
    enclosing: frozenset[str]
    #: Gives a name that the whole stored function does not use.
    new_name: Callable[[], str]
    #: Valid names for the parameters that the compiler calls ".0" and so on.
    renamed: dict[str, str]
    #: The order in which expressions were computed.
    order: dict[ast.expr, int] = field(default_factory=dict)
    #: The expressions that were on the stack twice.
    copied: set[ast.expr] = field(default_factory=set)
    temporaries: set[ast.expr] = field(default_factory=set)


@dataclass(eq=False)
class CodePath:
    scope: FunctionScope
    #: The index of the next step.
    position: int = 0
    stack: list[object] = field(default_factory=list)
    statements: list[ast.stmt] = field(default_factory=list)
    #: The index of the FOR_ITER of each loop that the path is in.
    loops: tuple[int, ...] = ()
    #: How much of the stack belongs to those loops and to what is around them.
    base: int = 0
    #: Whether it has returned or raised.
    ended: bool = False
    #: What KW_NAMES said about the next call.
    keyword_names: object = ()

    def push(self, item: object) -> None:
        if isinstance(item, ast.expr):
            self.scope.order.setdefault(item, len(self.scope.order))
        self.stack.append(item)

    def peek(self, depth: int = 1) -> object:
        if not 0 < depth <= len(self.stack):
            raise MisfitError("it takes more from its stack than it put there")
        return self.stack[-depth]

    def pop_item(self) -> object:
        self.peek()
        return self.stack.pop()

    def pop(self) -> ast.expr:
        return expect(self.pop_item(), ast.expr)

    def pop_many(self, count: int) -> list[ast.expr]:
        return [self.pop() for _ in range(count)][::-1]

    def write(self, statement: ast.stmt) -> None:
        self.settle()
        self.statements.append(statement)

    def settle(self) -> None:
        """Assign each expression that waits on the stack to a temporary."""
        waiting = self.stack[self.base :]
        self.scope.work.spend(len(waiting))
        if not all(isinstance(item, ast.expr | Placeholder | PendingTarget | ImportedModule) for item in waiting):
            raise tangled()
        values = {item for item in waiting if isinstance(item, ast.expr) and not isinstance(item, ast.Constant)}
        held: dict[int, ast.expr] = {}
        for value in sorted(values - self.scope.temporaries, key=self.scope.order.__getitem__):
            name = self.scope.new_name()
            self.statements.append(ast.Assign([ast.Name(name, ast.Store())], value))
            held[id(value)] = temporary = ast.Name(name, ast.Load())
            self.scope.temporaries.add(temporary)
            self.scope.order[temporary] = self.scope.order[value]
        self.stack[self.base :] = [held.get(id(item), item) for item in waiting]


def expect(item: object, kind: type[_T]) -> _T:
    if isinstance(item, kind):
        return item
    if isinstance(item, ast.FunctionDef):  # anything but a decorator would find it under its name
        raise UnreadableError("has a function with a decorator or type parameters inside it")
    raise MisfitError("an instruction is given what it cannot take")


def identifier(name: object) -> str:
    if not isinstance(name, str) or not name.isidentifier():
        raise MisfitError("it has a name that Python does not allow")
    return name


def same_items(first: list[Any], second: list[Any]) -> bool:
    return all(one is other for one, other in itertools.zip_longest(first, second, fillvalue=object()))


#: What each step does to a path, given the step's value.
Handler = Callable[[CodePath, Any], None]


class Handlers(dict[str, Handler]):
    def on(self, *names: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.update(dict.fromkeys(names, handler))
            return handler

        return register

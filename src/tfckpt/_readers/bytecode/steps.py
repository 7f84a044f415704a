"""Turns the instructions of one version of Python into steps that mean the same in every version.

A step's value is what the instruction's argument stood for: a name, a constant, an operator, or the index of the step
to jump to. An instruction that needs no translation keeps its name and its argument.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from tfckpt._readers.bytecode import operators
from tfckpt._readers.bytecode.instructions import Instruction, jump_target
from tfckpt._readers.bytecode.limits import MisfitError
from tfckpt._readers.bytecode.unmarshal import CodeObject
from tfckpt._readers.bytecode.versions import Version

_T = TypeVar("_T")
_NO_EFFECT = {
    *("NOP", "RESUME", "PRECALL", "NOT_TAKEN", "MAKE_CELL", "COPY_FREE_VARS", "GEN_START"),
    *("SETUP_LOOP", "POP_BLOCK", "PRINT_NEWLINE"),
}
_LOADS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW"}
#: These have the indices of two variables, in 4 bits each.
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD", "LOAD"),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD", "LOAD"),
    "STORE_FAST_LOAD_FAST": ("STORE", "LOAD"),
    "STORE_FAST_STORE_FAST": ("STORE", "STORE"),
}
_GOTOS = {"JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
CONDITIONAL_JUMPS = {
    *("POP_JUMP_IF_TRUE", "POP_JUMP_IF_FALSE", "POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE"),
    *("JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"),
}
JUMPS = {"JUMP", "FOR_ITER", *CONDITIONAL_JUMPS}
EXITS = {"RETURN_VALUE", "RAISE_VARARGS"}
#: LOAD_COMMON_CONSTANT numbers these builtins, and then these values.
_COMMON_NAMES = ("AssertionError", "NotImplementedError", "tuple", "all", "any", "list", "set")
_COMMON_VALUES = (None, "", True, False, -1)
#: From 3.12, COMPARE_OP's low bits say when each ordering holds: if unordered (1), less (2), greater (4) or equal (8).
_OUTCOMES = (2, 10, 8, 7, 4, 12)


class CodeStep(NamedTuple):
    name: str
    value: Any = None


_NOT = CodeStep("UNARY", ast.Not)
_SPELLED_OUT = {
    "ROT_TWO": [CodeStep("SWAP", 2)],
    "ROT_THREE": [CodeStep("SWAP", 3), CodeStep("SWAP", 2)],
    "ROT_FOUR": [CodeStep("SWAP", 4), CodeStep("SWAP", 3), CodeStep("SWAP", 2)],
    "DUP_TOP": [CodeStep("COPY", 1)],
    "DUP_TOP_TWO": [CodeStep("COPY", 2), CodeStep("COPY", 2)],
    "POP_ITER": [CodeStep("POP_TOP")],
    "LOAD_ASSERTION_ERROR": [CodeStep("LOAD_GLOBAL", "AssertionError")],
    "RETURN_GENERATOR": [CodeStep("PUSH_NULL")],  # for the value that the first `next` sends, which is popped
    **{name: [CodeStep("UNARY", operator)] for name, operator in operators.UNARY.items()},
    **{f"BINARY_{name}": [CodeStep("BINARY", operator)] for name, operator in operators.BINARY.items()},
    **{f"INPLACE_{name}": [CodeStep("INPLACE", operator)] for name, operator in operators.BINARY.items()},
}
_INTRINSICS = {5: CodeStep("UNARY", ast.UAdd), 6: CodeStep("LIST_TO_TUPLE")}


def steps_of(instructions: list[Instruction], code: CodeObject, version: Version) -> list[CodeStep]:
    """The last step is "END", which no path of a sound function reaches."""
    starts = {each.start for each in instructions}
    instructions = [each for each in _without_shortcuts(instructions, version) if each.name not in _NO_EFFECT]
    steps: list[CodeStep] = []
    index_at: dict[int, int] = {}
    translator = _Translator(code, version)
    for instruction, following in zip(instructions, [*instructions[1:], None], strict=False):
        index_at[instruction.start] = len(steps)
        steps += translator.translate(instruction, following.name if following else "")
    index = len(steps)
    for start in sorted(starts, reverse=True):  # a jump to what was dropped goes to what follows it
        index = index_at.setdefault(start, index)
    if any(step.name in JUMPS and step.value not in index_at for step in steps):
        raise MisfitError("it jumps to where no instruction starts")
    return [*(CodeStep(name, index_at[value] if name in JUMPS else value) for name, value in steps), CodeStep("END")]


def _without_shortcuts(instructions: list[Instruction], version: Version) -> Iterator[Instruction]:
    """Rewrites the few runs of instructions that only make sense together."""
    index = 0
    while index < len(instructions):
        first = instructions[index]
        names = [each.name for each in instructions[index : index + 4]]
        index += 1
        if names == ["COPY", "LOAD_COMMON_CONSTANT", "IS_OP", "POP_JUMP_IF_FALSE"] and (
            instructions[index].argument < len(_COMMON_NAMES)
        ):
            # From 3.14 `all(... for ...)` is compiled twice: inline if `all` is the builtin, and then as a plain call.
            yield instructions[index + 2]._replace(name="JUMP_FORWARD", start=first.start)
            index += 3
        elif first.name == "END_FOR":
            index += version >= (3, 13)  # the next instruction pops the iterator, as FOR_ITER itself used to
        elif first.name == "MAKE_FUNCTION" and version >= (3, 13):
            flags = 0
            while instructions[index].name == "SET_FUNCTION_ATTRIBUTE":
                flags |= instructions[index].argument
                index += 1
            yield first._replace(argument=flags)
        else:
            yield first


def _item(items: Sequence[_T], index: int) -> _T:
    if index >= len(items):
        raise MisfitError("an instruction's argument is out of range")
    return items[index]


class _Translator(NamedTuple):
    code: CodeObject
    version: Version

    def translate(self, instruction: Instruction, following: str) -> list[CodeStep]:
        name, argument = instruction.name, instruction.argument
        undirected = name.replace("_FORWARD_IF", "_IF").replace("_BACKWARD_IF", "_IF")
        if name in _GOTOS or undirected in JUMPS:
            return [CodeStep("JUMP" if name in _GOTOS else undirected, jump_target(instruction, self.version))]
        if name in _SPELLED_OUT:
            return _SPELLED_OUT[name]
        # From 3.13 a value is made a bool before a jump or a `not` uses it. Anywhere else, that is what `not not` left.
        to_bool = [] if following.startswith(("POP_JUMP_IF", "UNARY_NOT")) else [_NOT, _NOT]
        match name:
            case "TO_BOOL":
                return to_bool
            case "COMPARE_OP":
                forced = self.version >= (3, 13) and argument & 16
                return [self.comparison(argument), *(to_bool if forced else [])]
            case "IS_OP":
                return [CodeStep("COMPARE", _item(operators.IDENTITIES, argument))]
            case "CONTAINS_OP":
                return [CodeStep("COMPARE", _item(operators.MEMBERSHIPS, argument))]
            case "BINARY_OP":
                return [self.operation(argument)]
            case "CALL_INTRINSIC_1":
                return [_INTRINSICS.get(argument, CodeStep(name, argument))]
            case "GET_ITER":
                return [CodeStep("PUSH_NULL")] if self.version >= (3, 15) else []  # 3.15 keeps an index beside it
            case "DUP_TOPX":
                return [CodeStep("COPY", argument)] * _item(range(4), argument)
        return self.constant(name, argument) or self.named(name, argument) or [CodeStep(name, argument)]

    def comparison(self, argument: int) -> CodeStep:
        if self.version <= (3, 8):
            known = (*operators.ORDERINGS, *operators.MEMBERSHIPS, *operators.IDENTITIES)
            return (
                CodeStep("CHECK_EXC_MATCH") if argument == len(known) else CodeStep("COMPARE", _item(known, argument))
            )
        index = argument >> (5 if self.version >= (3, 13) else 4 if self.version == (3, 12) else 0)
        if self.version >= (3, 12) and argument & 15 != _item(_OUTCOMES, index):
            raise MisfitError("a comparison's argument contradicts itself")
        return CodeStep("COMPARE", _item(operators.ORDERINGS, index))

    def operation(self, argument: int) -> CodeStep:
        numbered = list(operators.NUMBERED.values())
        if argument == 2 * len(numbered) and self.version >= (3, 14):
            return CodeStep("BINARY_SUBSCR")
        in_place, index = divmod(argument, len(numbered))
        return CodeStep(_item(("BINARY", "INPLACE"), in_place), numbered[index])

    def constant(self, name: str, argument: int) -> list[CodeStep] | None:
        match name:
            case "LOAD_CONST" | "KW_NAMES":
                return [CodeStep(name, _item(self.code.constants, argument))]
            case "RETURN_CONST":
                return [CodeStep("LOAD_CONST", _item(self.code.constants, argument)), CodeStep("RETURN_VALUE", 0)]
            case "LOAD_SMALL_INT":
                return [CodeStep("LOAD_CONST", argument)]
            case "LOAD_COMMON_CONSTANT" if argument < len(_COMMON_NAMES):
                return [CodeStep("LOAD_GLOBAL", _COMMON_NAMES[argument])]
            case "LOAD_COMMON_CONSTANT":
                return [CodeStep("LOAD_CONST", _item(_COMMON_VALUES, argument - len(_COMMON_NAMES)))]
        return None

    def named(self, name: str, argument: int) -> list[CodeStep] | None:
        code, version = self.code, self.version
        if name in _LOADS:
            return [CodeStep("LOAD", _item(code.variables, argument))]
        if name in _PAIRS:
            indices = divmod(argument, 16)
            return [
                CodeStep(kind, _item(code.variables, index)) for kind, index in zip(_PAIRS[name], indices, strict=True)
            ]
        match name:
            case "STORE_FAST":
                return [CodeStep("STORE", _item(code.variables, argument))]
            case "LOAD_FAST_AND_CLEAR":
                return [CodeStep(name, _item(code.variables, argument))]
            case "LOAD_DEREF" | "LOAD_CLOSURE":
                return [CodeStep("LOAD", _item(code.cells, argument))]
            case "STORE_DEREF":
                return [CodeStep("STORE", _item(code.cells, argument))]
            case "LOAD_METHOD":
                return [CodeStep("LOAD_ATTR", _item(code.names, argument)), CodeStep("PUSH_NULL")]
            case "LOAD_GLOBAL" | "LOAD_ATTR" if version >= ((3, 11) if name == "LOAD_GLOBAL" else (3, 12)):
                load = CodeStep(name, _item(code.names, argument >> 1))
                if not argument & 1:
                    return [load]
                null_first = name == "LOAD_GLOBAL" and version < (3, 13)
                return [CodeStep("PUSH_NULL"), load] if null_first else [load, CodeStep("PUSH_NULL")]
            case "IMPORT_NAME" if version >= (3, 15):
                return [CodeStep(name, _item(code.names, argument >> 2))]  # the low bits say whether it is lazy
            case "LOAD_GLOBAL" | "LOAD_ATTR" | "IMPORT_NAME" | "IMPORT_FROM":
                return [CodeStep(name, _item(code.names, argument))]
        return None


def later_copies(steps: list[CodeStep]) -> dict[int, int]:
    """For a step that leads straight to an exit, the next step from which the same steps do.

    A compiler copies a short ending into each branch that would have jumped to it, even in the middle of an expression.
    """
    copies: dict[int, int] = {}
    endings: dict[tuple[str, object, int], int] = {}  # a number for each distinct ending
    nearest: dict[int, int] = {}
    ending: int | None = None
    for index, (name, value) in reversed(list(enumerate(steps))):
        ending = -1 if name in EXITS else None if name in JUMPS else ending
        if ending is None:
            continue
        same_value = value if type(value) in (str, int) else (id(value),)  # 1, 1.0 and True are equal, but not the same
        ending = endings.setdefault((name, same_value, ending), len(endings))
        if ending in nearest:
            copies[index] = nearest[ending]
        nearest[ending] = index
    return copies

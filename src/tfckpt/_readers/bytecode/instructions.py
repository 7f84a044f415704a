"""Splits a code object's bytes into the instructions of one version of Python.

Up to 3.5 an instruction is an opcode, with a 2-byte argument if the opcode is 90 or more. From 3.6 each has a 1-byte
argument. EXTENDED_ARG gives the next instruction's higher bits. From 3.11 some are followed by cache entries, which
marshal writes as zeros.
"""

from typing import NamedTuple

from tfckpt._readers.bytecode.backslashes import BACKSLASH, SLASH, Slashes
from tfckpt._readers.bytecode.limits import MAX_INSTRUCTIONS, MisfitError, TooLargeError, WorkLeft
from tfckpt._readers.bytecode.unmarshal import CodeObject
from tfckpt._readers.bytecode.versions import Version, opcodes

_FIRST_WITH_ARGUMENT = 90
_MAX_ARGUMENT = 1 << 32
#: 127 and -127. 3.10 spells a longer step with pairs that cover no code.
_LONGEST_LINE_STEPS = (0x7F, 0x81)
_LAST = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "END_FINALLY")


class Instruction(NamedTuple):
    name: str
    argument: int
    #: In bytes, with the EXTENDED_ARGs before it and the cache entries after it.
    start: int
    end: int


def decode(code: CodeObject, version: Version, slashes: Slashes, work: WorkLeft) -> list[Instruction]:
    work.spend(len(code.line_table) // 100)
    if (3, 8) <= version <= (3, 10) and not _lines_fit(code, version, slashes):
        raise MisfitError("its table of lines does not fit its instructions")
    content, table = code.code, opcodes()[version]
    found: list[Instruction] = []
    start = position = higher = 0
    while position < len(content):
        work.spend()
        number = slashes.original(content[position])
        if number not in table:
            raise MisfitError("it has an unknown instruction")
        name, caches = table[number]
        size = 1 if version >= (3, 6) else 2 if number >= _FIRST_WITH_ARGUMENT else 0
        cached = position + 1 + size
        argument = int.from_bytes(bytes(map(slashes.original, content[position + 1 : cached])), "little") | higher
        position = cached + 2 * caches
        if position > len(content) or any(content[cached:position]) or argument >= _MAX_ARGUMENT:
            raise MisfitError("it has a malformed instruction")
        if name == "EXTENDED_ARG":
            higher = argument << (8 * size)
            continue
        found.append(Instruction(name, argument, start, position))
        start, higher = position, 0
    if not found or not found[-1].name.startswith(_LAST):
        raise MisfitError("its instructions do not end as a function's do")
    if version >= (3, 11) and not any(each.name == "RESUME" for each in found):
        raise MisfitError("its instructions do not start as a function's do")
    if version == (3, 4) and not _dicts_fit(found):
        raise MisfitError("it has a dict that lacks its items")
    if len(found) > MAX_INSTRUCTIONS:
        raise TooLargeError(f"has more than {MAX_INSTRUCTIONS:,} instructions")
    return found


def _lines_fit(code: CodeObject, version: Version, slashes: Slashes) -> bool:
    """Tells 3.10, whose jumps count instructions, from 3.8 and 3.9, whose jumps count bytes.

    The table has pairs of a distance in the code and a distance in lines. In 3.10 it covers all the code. Before, it
    goes only to where the last line starts, and a `def` has a first pair that covers no code. That pair decides if the
    last line was dead code, which starts at the very end.
    """
    table = code.line_table
    distances = table[::2]
    covered = sum(distances)
    if slashes.replaced and 255 not in distances:  # only what follows a full 255 is odd
        covered += (BACKSLASH - SLASH) * distances.count(SLASH)
    starts_empty = len(table) > 1 and table[0] == 0 and table[1] not in _LONGEST_LINE_STEPS
    return (covered == len(code.code) and not starts_empty) == (version == (3, 10))


def _dicts_fit(found: list[Instruction]) -> bool:
    """Tells 3.4, where BUILD_MAP only says how many STORE_MAPs will follow, from 3.5."""
    announced = sum(each.argument for each in found if each.name == "BUILD_MAP")
    return announced == sum(each.name == "STORE_MAP" for each in found)


def jump_target(instruction: Instruction, version: Version) -> int:
    name, argument, _, end = instruction
    distance = 2 * argument if version >= (3, 10) else argument
    if "BACKWARD" in name:
        return end - distance
    return end + distance if version >= (3, 11) or name in ("JUMP_FORWARD", "FOR_ITER") else distance

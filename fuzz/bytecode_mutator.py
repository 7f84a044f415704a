"""Changes the instructions of a marshalled function and leaves the rest sound, so that the change gets far."""

import random
from contextlib import suppress

from tfckpt._readers.bytecode.backslashes import Slashes
from tfckpt._readers.bytecode.instructions import decode
from tfckpt._readers.bytecode.limits import MisfitError, UnreadableError, WorkLeft
from tfckpt._readers.bytecode.unmarshal import CodeObject, unmarshal
from tfckpt._readers.bytecode.versions import LAYOUTS, opcodes, versions_with


def _decoded(content, chance):
    for layout in LAYOUTS:
        for version in versions_with(layout):
            with suppress(MisfitError, UnreadableError):
                code = unmarshal(content, layout, Slashes(False), WorkLeft())
                code = chance.choice([code, *(each for each in code.constants if isinstance(each, CodeObject))])
                return code, version, decode(code, version, Slashes(False), WorkLeft())
    return None


def mutated(content, seed):
    """None leaves the change to the fuzzer."""
    chance = random.Random(seed)
    if chance.random() < 0.2 or not (found := _decoded(content, chance)):
        return None
    code, version, instructions = found
    pieces = [bytearray(code.code[each.start : each.end]) for each in instructions]
    for _ in range(chance.randint(1, 3)):
        index, other = chance.randrange(len(pieces)), chance.randrange(len(pieces))
        piece = pieces[index]
        match chance.randrange(4):
            case 0:
                pieces[index], pieces[other] = pieces[other], piece
            case 1 if len(piece) == len(pieces[other]):
                piece[:] = pieces[other]
            case 2 if len(piece) > 1:
                piece[1] = chance.choice([0, 1, 2, 3, (piece[1] + chance.randint(-6, 6)) % 256])
            case _:
                table = opcodes()[version]
                piece[0] = chance.choice([number for number in table if table[number].caches == table[piece[0]].caches])
    return content.replace(code.code, b"".join(pieces), 1)

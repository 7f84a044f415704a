"""Undoes what tf.keras and tf-keras do on Windows: they replace every byte 0x5c ("\\") of the code with 0x2f ("/").

That is meant for the file name, but it also hits opcodes, lengths, numbers and strings. Where such a byte steers the
reading, both values are tried. Where it is part of a constant, the constant is worked out or marked as in doubt.
"""

import itertools
import math
import struct
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

SLASH, BACKSLASH = b"/\\"
CAUSE = "tf.keras on Windows stores the byte of '\\' as that of '/'"
#: Fewer than one float in 100,000 is this plain by chance.
_PLAIN_DIGITS = 10
_PLAIN_DENOMINATOR = 10_000


class InDoubt(NamedTuple):
    """A constant that may have had another value. It does no harm unless the code uses it."""

    stored: object


class Slashes:
    """One choice for each slash that the reading meets. `advance` goes through all the choices, depth first."""

    def __init__(self, replaced: bool) -> None:
        self.replaced = replaced
        self._choices: list[int] = []
        self._met = 0

    def original(self, byte: int) -> int:
        if byte != SLASH or not self.replaced:
            return byte
        if self._met == len(self._choices):
            self._choices.append(SLASH)
        self._met += 1
        return self._choices[self._met - 1]

    def advance(self) -> bool:
        """Prepare for the next reading. False if there is none left."""
        self._met = 0
        while self._choices and self._choices[-1] == BACKSLASH:
            self._choices.pop()
        if self._choices:
            self._choices[-1] = BACKSLASH
        return bool(self._choices)

    def touch(self, content: bytes) -> bool:
        return self.replaced and SLASH in content


def every_choice(replaced: bool) -> Iterator[Slashes]:
    """Each is used for one whole reading, before the next is asked for."""
    slashes = Slashes(replaced)
    yield slashes
    while slashes.advance():
        yield slashes


def original_float(content: bytes) -> float | InDoubt:
    """Of the floats that these 8 bytes may have been, the only one that is a short decimal or a simple fraction.

    0.456 has a true 0x2f and 0.11 a true 0x5c; with the other byte, each needs 16 digits. 15.5 and 112.0 stay in doubt.
    """
    choices = [(SLASH, BACKSLASH) if byte == SLASH else (byte,) for byte in content]
    values: list[float] = [struct.unpack("<d", bytes(each))[0] for each in itertools.product(*choices)]
    plain = [value for value in values if _is_plain(value)]
    return plain[0] if len(plain) == 1 else InDoubt(values[0])


def _is_plain(value: float) -> bool:
    if not math.isfinite(value):
        return False
    if float(f"{value:.{_PLAIN_DIGITS}g}") == value:
        return True
    return abs(value) < _PLAIN_DENOMINATOR and float(Fraction(value).limit_denominator(_PLAIN_DENOMINATOR)) == value

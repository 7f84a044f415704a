"""The versions of Python, and the instructions of each. `scripts/list_opcodes.py` writes the table."""

from functools import cache
from importlib import resources
from typing import NamedTuple

Version = tuple[int, ...]
#: The first version with each layout of a marshalled code object.
LAYOUTS: tuple[Version, ...] = ((2, 7), (3, 4), (3, 8), (3, 11))


class Opcode(NamedTuple):
    name: str
    #: How many entries of two zero bytes follow the instruction.
    caches: int


@cache
def opcodes() -> dict[Version, dict[int, Opcode]]:
    text = resources.files(__package__).joinpath("opcodes.tsv").read_text(encoding="utf-8")
    header, *rows = (line.split("\t") for line in text.splitlines())
    tables: dict[Version, dict[int, Opcode]] = {tuple(map(int, title.split("."))): {} for title in header[1:]}
    for name, *cells in rows:
        for table, cell in zip(tables.values(), cells, strict=False):
            number, _, caches = cell.partition("+")
            if number:
                table[int(number)] = Opcode(name, int(caches or 0))
    return tables


def versions_with(layout: Version) -> list[Version]:
    return [version for version in opcodes() if max(first for first in LAYOUTS if first <= version) == layout]


def spelled(version: Version) -> str:
    return ".".join(map(str, version))

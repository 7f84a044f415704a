"""Write src/tfckpt/_readers/bytecode/opcodes.tsv by asking each real interpreter for its instructions.

Usage: .venv/bin/python scripts/list_opcodes.py PYTHON...    (one for each version, the oldest first)

A row is an instruction and a column is a version of Python. A cell has the opcode, then "+N" if N cache entries follow
the instruction. It is empty if that version has no such instruction.
"""

import json
import subprocess
import sys
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "src" / "tfckpt" / "_readers" / "bytecode" / "opcodes.tsv"
#: Runs under Python 2.7 too. Up to 3.12 the cache entries are listed by opcode, and later by name.
QUESTION = """
import json, opcode, sys
caches = getattr(opcode, "_inline_cache_entries", {})
if isinstance(caches, list):
    caches = dict(zip(opcode.opname, caches))
found = {name: [number, caches.get(name, 0)] for name, number in opcode.opmap.items()}
print(json.dumps(["%d.%d" % sys.version_info[:2], found]))
"""
#: The interpreter uses these while it runs, and marshal never writes them as instructions.
NEVER_STORED = ("INSTRUMENTED_", "ENTER_EXECUTOR", "TRACE_RECORD", "RESERVED", "CACHE", "STOP_CODE", "INTERPRETER_EXIT")


def cells(instructions):
    return {
        name: f"{number}+{caches}" if caches else str(number)
        for name, (number, caches) in instructions.items()
        if number < 256 and not name.startswith(NEVER_STORED)
    }


def main(pythons):
    answers = [json.loads(subprocess.check_output([python, "-c", QUESTION])) for python in pythons]
    columns = {version: cells(instructions) for version, instructions in answers}
    names = sorted({name for column in columns.values() for name in column})
    rows = [["instruction", *columns], *([name, *(each.get(name, "") for each in columns.values())] for name in names)]
    TABLE.write_text("".join("\t".join(row).rstrip() + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])

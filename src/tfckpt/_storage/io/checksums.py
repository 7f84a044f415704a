"""How an output of several files shows that tfckpt wrote them, and that nobody has changed them since.

One of the files holds the JSON member `"tfckpt.checksums":"..."` near its start. The value has 8 hex digits for each
file: the CRC32C of its name and then its content. For that one file, these digits count as zeros.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from tfckpt import _names
from tfckpt._storage.io.base import File
from tfckpt._storage.io.crc import crc32c
from tfckpt._storage.io.files import LocalFile
from tfckpt._storage.io.stage import Stage
from tfckpt.errors import ExistsError

KEY = "tfckpt.checksums"
_DIGITS = 8
_VALUE = re.compile(rb'"tfckpt\.checksums": ?"([0-9a-f]*)"')
#: The value lies within this many bytes of the start, which is room for a million files.
_PIECE = 8 << 20


def blank(files: int) -> dict[str, str]:
    """The member to write, for an output of that many files. The digits are filled in when all are written."""
    return {KEY: "0" * _DIGITS * files}


class Checksums:
    """Those of the output in `directory`. `holder` is the name of the file that has them."""

    def __init__(self, directory: File, holder: str) -> None:
        self._directory, self._holder = directory, holder
        self._computed: dict[object, bytes] = {}

    def _checksum(self, name: str, file: File) -> bytes:
        crc = crc32c(_names.encode(name))
        with file.open() as reader:
            for number, piece in enumerate(reader.pieces(0, reader.size, _PIECE)):
                if number == 0 and name == self._holder and (found := _VALUE.search(piece)):
                    piece[found.start(1) : found.end(1)] = b"0" * len(found[1])
                crc = crc32c(piece, crc)
        return b"%08x" % crc

    def fill_in(self, stage: Stage) -> None:
        digits = b"".join(self._checksum(name, LocalFile(stage.path(name))) for name in stage.names)
        with open(stage.path(self._holder), "r+b") as out:
            found = _VALUE.search(out.read(_PIECE))
            assert found is not None and len(found[1]) == len(digits)
            out.seek(found.start(1))
            out.write(digits)
            out.flush()
            os.fsync(out.fileno())

    def _stored(self) -> bytes:
        holder = self._directory.child(self._holder)
        found = _VALUE.search(holder.head(_PIECE)) if holder.is_file() else None
        return found[1] if found else b""

    def unchanged(self, names: Iterable[str]) -> list[str]:
        """Those of the files that are as tfckpt wrote them."""
        digits = self._stored()
        stored = {digits[start : start + _DIGITS] for start in range(0, len(digits), _DIGITS)}
        found = []
        for name in names if stored else ():
            file = self._directory.child(name)
            if not file.is_file():
                continue
            # A save asks before its work and again after it, and the files may be large.
            version = digits, name, file.size(), file.modified()
            if version not in self._computed:
                self._computed[version] = self._checksum(name, file)
            if self._computed[version] in stored:
                found.append(name)
        return found

    def refuse_changed(self, names: list[str]) -> None:
        unchanged = set(self.unchanged(names))
        for name in (name for name in reversed(names) if name not in unchanged):
            if self._stored():
                cause = "was added or changed after tfckpt wrote this output, so --force does not replace it. Move it"
            else:
                cause = (
                    f"has no checksum in {self._holder} to show that tfckpt wrote it and that nobody changed it, "
                    "so --force does not replace it. Move the old files"
                )
            raise ExistsError(f"{cause} away, or write to another path", file=self._directory.child(name))

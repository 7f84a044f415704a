"""The accidents that leave the wrong thing in a file's place, or change its bytes on the way.

Each story completes a sentence that starts with the file. They are looked for only after a read has failed.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from tfckpt._storage.io.base import File, Reader

_ARCHIVES = {
    b"\x1f\x8b\x08": "gzip",
    b"PK\x03\x04": "zip",
    b"\xfd7zXZ\x00": "xz",
    b"7z\xbc\xaf\x27\x1c": "7z",
    b"Rar!\x1a\x07": "RAR",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_HEAD = 1024
_MARKUP = rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|\?xml|(html|head|body|meta|title|script|h1|div|center|error)\b)"
_REFUSAL = rb"(?i)error|not found|denied|forbidden|unauthori[sz]ed|too many requests|invalid username|restricted"
_SAMPLES, _SAMPLE_BYTES = 16, 256 << 10
_ZEROS = 48

_AS_BINARY = "copy it again in binary mode (in Git, mark it `binary` in .gitattributes)"
LINE_ENDS_GROWN = f"went through line-end conversion (LF to CRLF); {_AS_BINARY}, or undo that with `tfckpt repair`"
LINE_ENDS_SHRUNK = f"went through line-end conversion (CRLF to LF); {_AS_BINARY}"
REENCODED = f"was decoded as text and saved again; {_AS_BINARY}"
UNFILLED = "ends in zeros, as when a download reserves its space and is then cut short; copy it again"


def archive_kind(head: bytes) -> str | None:
    if head[257:262] == b"ustar":
        return "tar"
    if head[:3] == b"BZh" and head[4:10] == b"1AY&SY":
        return "bzip2"
    return next((name for magic, name in _ARCHIVES.items() if head.startswith(magic)), None)


def pointer(head: bytes) -> str | None:
    """The story of a file that only says where its content is."""
    if head.startswith((b"version https://git-lfs", b"version https://hawser")):
        size = re.search(rb"\nsize (\d{1,18})\s", head)
        real = f"the file of {int(size[1]):,} bytes" if size else "the file itself"
        return f"is a Git LFS pointer, not {real}; run `git lfs install && git lfs pull` in the clone"
    if re.match(rb"(\.\./)*(\.git)?/annex/objects/", head):
        return "is a git-annex pointer, not the file itself; run `git annex get` in the clone"
    return None


def accident(file: File) -> str | None:
    """What lies in the place of a file that failed to read, if that is a well-known story."""
    head = file.head(_HEAD)
    if not head:
        return "is empty; copy it again"
    if story := pointer(head):
        return story
    if re.match(_MARKUP, head):
        kind = "an XML error page" if re.match(rb"\s*(<\?xml[^>]*>\s*)?<Error>", head) else "an HTML page"
        return f"is {kind}, not the file itself; download it again from the raw link"
    if archive := archive_kind(head):
        return f"is a {archive} archive; unpack it first"
    if len(head) < _HEAD and re.fullmatch(rb"[ -~\r\n\t]+", head) and re.search(_REFUSAL, head):
        return f"is a server's error message ({head[:80].decode().strip()!r}), not the file itself; download it again"
    return None


class Sample(NamedTuple):
    """Counts over pieces from all parts of a file."""

    size: int
    cr: int
    lf: int
    crlf: int
    replacements: int

    @property
    def all_crlf(self) -> bool:
        return 0 < self.lf == self.crlf

    @property
    def few_crlf(self) -> bool:
        """Whether CRLF is absent, but for what a conversion leaves of CR CR LF."""
        return self.crlf * 20 <= self.chance_crlf

    @property
    def chance_crlf(self) -> float:
        """How many CRLF pairs there would be by chance."""
        return self.cr * self.lf / (self.size or 1)

    @property
    def reencoded(self) -> bool:
        """A decoder puts U+FFFD for each byte that is not UTF-8, which is a third of most binary files."""
        return self.replacements > 2 + self.size // 100


def sample(reader: Reader) -> Sample:
    starts = range(0, reader.size, max(_SAMPLE_BYTES, -(-reader.size // _SAMPLES)))
    pieces = [reader.read(start, min(_SAMPLE_BYTES, reader.size - start)) for start in starts]
    # The byte before a piece is unknown, so its first LF proves nothing.
    pieces = [piece.removeprefix(b"\n") for piece in pieces]
    counts = (sum(piece.count(mark) for piece in pieces) for mark in (b"\r", b"\n", b"\r\n", "\ufffd".encode()))
    return Sample(sum(map(len, pieces)), *counts)


def ends_in_zeros(reader: Reader) -> bool:
    return reader.size >= _ZEROS and not any(reader.read(reader.size - _ZEROS, _ZEROS))

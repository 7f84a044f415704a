"""Why a data file fails to read, from its size and from how a few of its other tensors fare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._storage.io import damage
from tfckpt._storage.io.crc import crc32c, mask
from tfckpt._storage.io.files import File, Reader

#: For a tensor that fails its checksum in a file about which there is nothing else to say.
LOCAL_DAMAGE = (
    "fails its checksum: a flipped bit or other damage within it, unless the data is from another save; copy it again"
)
OTHER_SAVE = "and its .index are probably from different saves"
_SAME_SAVE = "copy both again, from the same save"
_SHIFTS = 16
_CONVINCING = 10


class Witness(NamedTuple):
    """A byte range whose masked checksum is known."""

    offset: int
    length: int
    crc: int

    def holds(self, reader: Reader, shift: int = 0) -> bool:
        """Whether the bytes are there, or that much earlier."""
        start, crc = self.offset - shift, 0
        if start < 0 or start + self.length > reader.size:
            return False
        for piece in reader.pieces(start, self.length):
            crc = crc32c(piece, crc)
        return mask(crc) == self.crc


class Story(NamedTuple):
    #: Completes a sentence that starts with the file.
    text: str
    #: False where the file is only too short, which says nothing about the tensors that it still holds.
    throughout: bool = True


def story_of(file: File, expected: int, witnesses: Sequence[Witness]) -> Story | None:
    """What happened to a file that should have `expected` bytes. None means damage in a few places at most."""
    with file.open() as reader:
        # Raw values can start like an archive, so a file of the right size gets the benefit of the doubt.
        if reader.size != expected and (accident := damage.accident(file)):
            return Story(accident)
        inside = [witness for witness in witnesses if witness.offset + witness.length <= reader.size]
        failed = [witness for witness in inside if not witness.holds(reader)]
        most = len(failed) > 1 and 2 * len(failed) >= len(inside)
        if reader.size < expected:
            return _too_short(reader, expected, failed, len(inside) - len(failed), most)
        if reader.size > expected:
            return _too_long(reader, expected, failed, few=len(inside) > 1 and not most)
        if failed and _unfilled(reader, failed):
            return Story(damage.UNFILLED)
    if most:
        return Story(f"{OTHER_SAVE}: the size is right, but most tensors fail their checksums; {_SAME_SAVE}")
    return None


def _unfilled(reader: Reader, failed: list[Witness]) -> bool:
    """Whether the file ends in zeros, and they reach back to the end of every tensor that fails."""
    ends = (reader.read(w.offset + w.length - min(w.length, 64), min(w.length, 64)) for w in failed)
    return damage.ends_in_zeros(reader) and not any(map(any, ends))


def _other_size(reader: Reader, expected: int) -> Story:
    return Story(f"{OTHER_SAVE}: it has {reader.size:,} bytes where the index expects {expected:,}; {_SAME_SAVE}")


def _shifted(reader: Reader, failed: list[Witness], shift: int) -> bool:
    """Whether the tensors that fail are all there, but that much earlier. One may span the place of the change.

    A single find proves little: another model's file may hold the same step or zeros as far from its end.
    """
    found = sum(witness.holds(reader, shift) for witness in failed)
    return found > 0 and (found >= len(failed) - 1 or 2 * found > len(failed))


def _too_long(reader: Reader, expected: int, failed: list[Witness], few: bool) -> Story | None:
    sample = damage.sample(reader)
    if sample.all_crlf:
        return Story(damage.LINE_ENDS_GROWN)
    if sample.reencoded:
        return Story(damage.REENCODED)
    if _shifted(reader, failed, expected - reader.size):
        return Story(f"has {reader.size - expected:,} bytes too many, so its tensors are out of place; copy it again")
    return None if few else _other_size(reader, expected)  # bytes after the last tensor do no harm


def _too_short(reader: Reader, expected: int, failed: list[Witness], passed: int, most: bool) -> Story:
    lost, sample = expected - reader.size, damage.sample(reader)
    shifts = {lost, *range(1, min(lost, _SHIFTS))}
    moved = any(witness.holds(reader, shift) for witness in failed[:1] + failed[-1:] for shift in shifts)
    # CRLF is one pair of bytes in 65,536, so converting it takes little from a file.
    slight = lost <= _SHIFTS + expected // 1000
    if slight and sample.few_crlf and (moved or most or sample.chance_crlf >= _CONVINCING):
        return Story(damage.LINE_ENDS_SHRUNK)
    if moved and (slight or _shifted(reader, failed, lost)):
        return Story(
            f"has lost {lost:,} bytes, and not only at its end, so its tensors are out of place; copy it again"
        )
    if most or (failed and len(failed) >= passed):  # what is left of a file that was only cut short is sound
        return _other_size(reader, expected)
    sizes = f"it has {reader.size:,} of {expected:,}"
    return Story(f"was cut short by {lost:,} byte{'s' * (lost != 1)} ({sizes}); copy it again", throughout=False)

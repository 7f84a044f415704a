"""What a model's files say about its use: how its pictures are prepared, and what its classes are called."""

from __future__ import annotations

from typing import NamedTuple

from tfckpt.errors import UsageError


class Preparation(NamedTuple):
    """How the pictures for one input are prepared."""

    #: The real values of a pixel of 0 and of 255: one of each, or one for each channel.
    black: tuple[float, ...]
    white: tuple[float, ...]
    #: What says so, as words that can follow "because".
    reason: str
    #: Whether the middle of a picture is cut out to fit. Otherwise the whole is stretched.
    crops: bool = False


class ClassNames(NamedTuple):
    """The names that go with one output, from class 0 on."""

    file: str
    names: list[str]
    #: Whether the output holds the numbers of classes, and not a score for each.
    of_numbers: bool = False
    #: Something that the user should know when the names are used.
    note: str = ""


def takes_no_pictures(file: object, what: str) -> UsageError:
    return UsageError(f"says that the model takes {what}, and no pictures; feed it a .npy file", file=file)

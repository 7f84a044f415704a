"""Shapes of which only a part may be known."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

#: An unknown size is None. Where the rank is unknown too, the whole shape is None.
PartialShape: TypeAlias = tuple[int | None, ...]


def fits(shape: PartialShape, wanted: PartialShape | None) -> bool:
    """Whether the shape agrees with all that `wanted` states."""
    return wanted is None or (
        len(shape) == len(wanted) and all(want in (None, have) for have, want in zip(shape, wanted, strict=True))
    )


def common_shape(a: PartialShape | None, b: PartialShape | None) -> PartialShape | None:
    """What holds for both."""
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple([x if x == y else None for x, y in zip(a, b, strict=True)])


def shape_text(shape: Iterable[int | None] | None, unknown: str = "of any shape") -> str:
    return unknown if shape is None else f"[{', '.join('?' if n is None else str(n) for n in shape)}]"


def without_ones(shape: PartialShape) -> list[int | None]:
    return [size for size in shape if size != 1]


def inverse(order: Iterable[int]) -> list[int]:
    """The order of axes that undoes this one."""
    places = list(order)
    return sorted(range(len(places)), key=places.__getitem__)

"""Free sizes as tensors.

An operation of Keras takes no size from a tensor, but it can copy a tensor's shape. So a free size is at hand as a
*ruler*: a vector of that many zeros. Rulers are added by joining them, and multiplied by an outer product. JAX can
compile all that, since no shape depends on a tensor's values.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from tfckpt._export.keras.calls import layer
from tfckpt._export.keras_graph.sizes import FreeSize, Length, Term, divided, is_natural
from tfckpt._export.keras_graph.workbench import MOST_FOLDED, Item, NewTensor, Workbench
from tfckpt._lazy import np
from tfckpt._translate.primitives.table import Untranslatable


def _require_small(size: int) -> int:
    if size > MOST_FOLDED:
        raise Untranslatable(f"that counts to more than {MOST_FOLDED:,}")
    return max(size, 0)


def ruler(bench: Workbench, size: Length) -> Item:
    """A negative size counts as 0."""
    if not isinstance(size, FreeSize):
        return np.zeros(_require_small(size), np.int32)
    if unknown := size.unknown:
        return bench.once(unknown, unknown.ruler)
    return bench.once(("ruler", size), lambda: _sum(bench, size))


def _sum(bench: Workbench, size: FreeSize) -> NewTensor:
    if not is_natural(size - size.offset):
        return replace(_as_long_as(bench, bench.number(size)), shape=(size,))
    if size.offset < 0:
        return bench.op("GetItem", ruler(bench, size - size.offset), [slice(-size.offset, None)], shape=[size])
    parts = [_product(bench, term, factor) for term, factor in size.terms]
    whole = bench.op("Concatenate", parts, shape=[size], dtype="int32", axis=0) if parts[1:] else bench.tensor(parts[0])
    return replace(whole, shape=(size,))


def _product(bench: Workbench, term: Term, factor: int) -> Item:
    if not term:
        return ruler(bench, factor)
    whole, *others = (ruler(bench, FreeSize.of(unknown)) for unknown in term)
    for other in others:
        whole = bench.op("Ravel", bench.op("Outer", whole, other, shape=[None, None]), shape=[None])
    return whole if factor == 1 else bench.op("Repeat", whole, shape=[None], repeats=factor, axis=0)


def positions(bench: Workbench, size: Length) -> Item:
    """0 to size - 1."""
    if not isinstance(size, FreeSize):
        return np.arange(_require_small(size), dtype=np.int32)

    def counted() -> NewTensor:
        ones = bench.op("OnesLike", ruler(bench, size), shape=[size])
        return bench.op("Subtract", bench.op("Cumsum", ones, axis=0), np.array(1))

    return bench.once(("positions", size), counted)


def _uncompiled(bench: Workbench, x: NewTensor) -> NewTensor:
    """`x`, for an operation whose result's shape depends on its values, which XLA and JAX cannot compile.

    Keras compiles no model that has a RandomTranslation. This one moves a single black pixel by nothing.
    """

    def zero() -> NewTensor:
        pixel = bench.op("Reshape", bench.cast(bench.zero, "float32"), shape=[1] * 4, newshape=[1] * 4)
        still = layer(
            "RandomTranslation",
            "turns_jit_off",
            height_factor=0.0,
            width_factor=0.0,
            fill_mode="constant",
            interpolation="nearest",
        )
        moved = bench.call(still, [pixel], pixel.shape, "float32")
        return bench.op("Sum", bench.cast(moved, "int32"), shape=())

    return bench.op("Add", x, bench.once("uncompiled", zero))


def _as_long_as(bench: Workbench, count: NewTensor) -> NewTensor:
    """A ruler for a scalar's value. Bincount has a bin for each number up to the largest that it is given."""
    count = _uncompiled(bench, bench.op("Maximum", bench.cast(count, "int32"), np.array(0)))
    bins = bench.op("Bincount", bench.op("Reshape", count, shape=[1], newshape=[1]), shape=[None])
    return bench.cast(bench.op("GetItem", bins, [slice(-1)], shape=[None]), "int32")


def _derived(bench: Workbench, key: Hashable, make: Callable[[], Any]) -> FreeSize:
    return bench.once(key, lambda: FreeSize.new(make))


def size_of(bench: Workbench, count: NewTensor) -> FreeSize:
    """The value of a scalar, or 0 if that is negative."""
    return _derived(bench, ("size", count), lambda: _as_long_as(bench, count))


def _cut(bench: Workbench, size: Length, part: slice) -> FreeSize:
    key = ("cut", size, part.start, part.stop, part.step)
    return _derived(bench, key, lambda: bench.op("GetItem", ruler(bench, size), [part], shape=[None]))


def quotient(bench: Workbench, size: Length, divisor: Length) -> Length | None:
    """Rounded down. None if no ruler says it."""
    if (exact := divided(size, divisor)) is not None:
        return exact
    if not isinstance(divisor, int) or divisor <= 0:
        return None
    if not isinstance(size, FreeSize):
        return size // divisor
    whole, rest = divmod(size.offset, divisor)
    varying = size - size.offset
    if (exact := divided(varying, divisor)) is not None:
        return exact + whole
    return _cut(bench, varying + rest, slice(divisor - 1, None, divisor)) + whole if is_natural(varying) else None


def smaller(bench: Workbench, a: Length, b: Length) -> Length | None:
    if is_natural(a - b) or is_natural(b - a):
        return b if is_natural(a - b) else a
    if not isinstance(a, FreeSize):
        a, b = b, a
    assert isinstance(a, FreeSize)
    offset = min(a.offset, b.offset if isinstance(b, FreeSize) else b)
    a, b = a - offset, b - offset
    if not (is_natural(a) and is_natural(b)):
        return None
    if isinstance(b, int):
        return _cut(bench, a, slice(b)) + offset

    def diagonal() -> NewTensor:
        table = bench.op("Outer", ruler(bench, a), ruler(bench, b), shape=[None, None])
        return bench.op("Diagonal", table, shape=[None])

    return _derived(bench, ("smaller", frozenset([a, b])), diagonal) + offset


def larger(bench: Workbench, a: Length, b: Length) -> Length | None:
    if is_natural(a - b) or is_natural(b - a):
        return a if is_natural(a - b) else b
    for low, excess in ((b, a - b), (a, b - a)):
        if isinstance(excess, FreeSize) and is_natural(excess - excess.offset):
            return low + _cut(bench, excess - excess.offset, slice(-excess.offset, None))
    return None

"""What a name in a function can stand for, besides numbers, text, lists, arrays and the graph's values."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, known_rank

#: The most elements of a list or an array that a function may make.
MOST_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class Known:
    """A module or a function of a library, such as `keras.backend.mean`."""

    name: str


@dataclass(frozen=True)
class Routine:
    """A method, or a function that the traced one defines. `call` takes the arguments as they were written."""

    call: Callable[..., Any]


class TypeName(str):
    """A dtype."""


class Shape(list[Any]):
    """A tensor's sizes. Each is a `Size`, or a value if it is known only when the model runs."""


class StoredList(list[Any]):
    """A list in the config. JSON has the same form for a tuple and for an array."""


class Size(int):
    """The size of an axis, or a number that follows from sizes. With `value`, the graph stays true after a resize."""

    value: Value

    @staticmethod
    def of(number: int, value: Value) -> Size:
        size = Size(number)
        size.value = value
        return size


def shape_of(build: LayerBuilder, x: Value) -> Shape:
    sizes = [build.size(x, axis) for axis in range(known_rank(x))]
    pairs = zip(x.shape or (), sizes, strict=True)
    return Shape(size if number is None else Size.of(number, size) for number, size in pairs)


def plain(item: Any, *, sizes_as_values: bool = False) -> Any:
    """In the form that an op layer's config would have."""
    if isinstance(item, Size):
        return item.value if sizes_as_values else int(item)
    if isinstance(item, (Known, Routine)):
        raise NotTranslatedError("hands a function or a module to another function")
    if isinstance(item, (list, tuple, range)):
        return [plain(part, sizes_as_values=sizes_as_values) for part in item]
    if isinstance(item, slice):
        return slice(*plain([item.start, item.stop, item.step], sizes_as_values=sizes_as_values))
    if isinstance(item, dict):
        return {key: plain(part, sizes_as_values=sizes_as_values) for key, part in item.items()}
    return item.item() if isinstance(item, np.generic) else item


def items_in(build: LayerBuilder, sequence: Any) -> list[Any]:
    """What a loop or an unpacking goes through."""
    if isinstance(sequence, Value):
        count = sequence.shape[0] if sequence.shape else None
        if count is None or count > MOST_ELEMENTS:
            raise NotTranslatedError("goes through a tensor whose length is not fixed")
        return list(build.node("Unpack", sequence, num=count).outputs)
    if not isinstance(sequence, (list, tuple, range, dict, np.ndarray)):
        raise TypeError("it goes through something that is no list")
    require_few(len(sequence))
    return list(sequence)


def is_true(condition: Any) -> bool:
    if isinstance(condition, Value):
        raise NotTranslatedError("chooses what to do by the values of a tensor")
    return bool(condition)


def require_few(count: int) -> None:
    if count > MOST_ELEMENTS:
        raise NotTranslatedError(f"makes a list or an array beyond the limit of {MOST_ELEMENTS:,} elements")


def array_of(item: Any, dtype: str | None = None) -> Any:
    """Numbers alone."""
    array = np.asarray(plain(item))
    if array.dtype.kind not in "biuf":
        raise NotTranslatedError("uses NumPy or `math` on a tensor, or on something else than numbers")
    return array if dtype is None else array.astype(np.dtype(str(dtype)))

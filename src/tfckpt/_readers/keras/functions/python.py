"""The built-in functions of Python, and those of `math` and NumPy that work out a constant."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, integers, values_in
from tfckpt._readers.keras.functions.libraries import tf
from tfckpt._readers.keras.functions.operators import binary
from tfckpt._readers.keras.functions.table import stands_for
from tfckpt._readers.keras.functions.values import Known, array_of, is_true, items_in, plain, require_few, shape_of

_builtin = partial(stands_for, "builtins")


@_builtin("len")
def _length(build: LayerBuilder, item: Any) -> Any:
    return shape_of(build, item)[0] if isinstance(item, Value) else len(item)


@_builtin("int")
def _whole_number(build: LayerBuilder, item: Any) -> Any:
    if isinstance(item, Value):
        return tf(build, "cast", _size(item), "int32")
    return item if isinstance(item, int) else int(array_of(item))


@_builtin("float")
def _float(build: LayerBuilder, item: Any) -> Any:
    if isinstance(item, Value):
        return tf(build, "cast", _size(item), "float32")
    return float(item if isinstance(item, str) else array_of(item))


def _size(item: Value) -> Value:
    if item.shape != ():
        raise NotTranslatedError("makes a Python number of a tensor")
    return item


@_builtin("abs")
def _absolute(build: LayerBuilder, item: Any) -> Any:
    return tf(build, "math.abs", item) if isinstance(item, Value) else abs(item)


@_builtin("round")
def _round(_build: LayerBuilder, number: Any) -> int:
    if (own := float(array_of(number))) % 1 == 0.5:
        raise NotTranslatedError("rounds a half, which Python 2 and 3 do differently")
    return round(own)


@_builtin("range xrange")
def _range(_build: LayerBuilder, *bounds: Any) -> range:
    if values_in(bounds):
        raise NotTranslatedError("counts up to a size that is known only when the model runs")
    require_few(len(found := range(*integers(bounds))))
    return found


@_builtin("sum")
def _sum(build: LayerBuilder, items: Any, start: Any = None) -> Any:
    listed = items_in(build, items) if start is None else [start, *items_in(build, items)]
    return reduce(partial(binary, build, ast.Add()), listed) if listed else 0


def _extreme(choose: Callable[..., Any], build: LayerBuilder, *items: Any) -> Any:
    listed = items_in(build, *items) if len(items) == 1 else list(items)
    array_of(listed)
    return choose(listed)


@_builtin("isinstance")
def _is_instance(_build: LayerBuilder, item: Any, classes: Any) -> bool:
    """JSON does not tell a tuple from a list, so only the test for both is answered for a sequence."""
    asked = {own.name if isinstance(own, Known) else "" for own in (classes if type(classes) is tuple else [classes])}
    sequences = {"builtins.list", "builtins.tuple"}
    is_sequence = isinstance(item, (list, tuple))
    if not asked <= sequences or (is_sequence and asked != sequences and not values_in(item)):
        raise NotTranslatedError("asks for the class of a value, which the file does not tell")
    return is_sequence and (asked == sequences or "builtins.list" in asked)


_builtin("bool")(lambda _, item: is_true(item))
_builtin("print")(lambda _, *items, **options: None)
_builtin("pow")(lambda build, x, y: binary(build, ast.Pow(), x, y))
_builtin("min")(partial(_extreme, min))
_builtin("max")(partial(_extreme, max))
_builtin("slice")(lambda _, *bounds: slice(*bounds))
_builtin("list")(lambda build, items=(): items_in(build, items))
_builtin("tuple")(lambda build, items=(): tuple(items_in(build, items)))
_builtin("reversed")(lambda build, items: items_in(build, items)[::-1])
_builtin("enumerate")(lambda build, items, start=0: list(enumerate(items_in(build, items), start)))
_builtin("zip")(lambda build, *lists: list(zip(*(items_in(build, items) for items in lists), strict=False)))


def _on_numbers(module: Any, name: str, _build: LayerBuilder, *numbers: Any) -> Any:
    return getattr(module, name)(*(array_of(number)[()] for number in numbers))


def _on_one_array(name: str, _build: LayerBuilder, array: Any) -> Any:
    return getattr(np, name)(array_of(array))


for _name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "floor", "ceil"):
    stands_for("math", _name)(partial(_on_numbers, math, _name))
    stands_for("np", _name)(partial(_on_one_array, _name))
for _name in ("abs", "square", "prod", "sum", "mean", "max", "min"):
    stands_for("np", _name)(partial(_on_one_array, _name))
stands_for("math", "pow")(partial(_on_numbers, math, "pow"))
stands_for("np", "power")(lambda build, x, y: binary(build, ast.Pow(), array_of(x), array_of(y)))
stands_for("np", "array asarray")(lambda _, values, dtype=None: array_of(values, dtype).copy())
stands_for("np", "reshape")(lambda _, array, shape: array_of(array).reshape(plain(shape)))
stands_for("np", "expand_dims")(lambda _, array, axis: np.expand_dims(array_of(array), plain(axis)))


def _filled(number: int, _build: LayerBuilder, shape: Any, dtype: str = "float64") -> Any:
    require_few(math.prod(sizes := integers(plain(shape))))
    return array_of(np.full(sizes, number), dtype)


stands_for("np", "zeros")(partial(_filled, 0))
stands_for("np", "ones")(partial(_filled, 1))


@stands_for("np", "linspace")
def _spread(_build: LayerBuilder, start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    require_few(num)
    return np.linspace(float(array_of(start)), float(array_of(stop)), num, endpoint=bool(endpoint))


@stands_for("np", "arange")
def _steps(build: LayerBuilder, *bounds: Any, dtype: str | None = None) -> Any:
    return array_of(list(_range(build, *bounds)), dtype)

"""The dtype that the operands of an op are given.

TensorFlow gives constants the dtype of the tensor beside them. Keras 3 finds a dtype that holds all the operands, in
which a Python number counts only as a whole number or a float. Where its backends differ, these are TensorFlow's rules.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, dtype_named
from tfckpt._readers.keras.model import flatten
from tfckpt._storage.tensors.dtypes import BOOL, BY_NAME, FLOAT32, FLOAT64, INT32, DType

_KINDS = ("bool", "int", "float", "complex")


def tensor(build: LayerBuilder, item: Any, dtype: DType | None = None) -> Value:
    """A value, an array, plain numbers, or a list that mixes values and numbers."""
    if isinstance(item, Value):
        return build.cast(item, dtype or item.dtype)
    if not any(isinstance(leaf, Value) for leaf in flatten(item)):
        return build.constant(item, dtype)
    return build.op("Pack", [tensor(build, part, dtype or _common(build, item)) for part in item])


def known_dtype(stated: Any) -> DType:
    if (dtype := dtype_named(stated)) is None:
        raise NotTranslatedError(f"names the unknown dtype {stated!r}")
    return dtype


def in_dtype(build: LayerBuilder, item: Any, stated: Any) -> Value:
    """As `tensor`, with a dtype as a function is given it, or None."""
    return tensor(build, item, known_dtype(stated) if stated else None)


def sizes_in(build: LayerBuilder, stated: Any) -> Value:
    """An argument that holds sizes or positions. One number stands for a list of one."""
    return tensor(build, [stated] if isinstance(stated, int) else stated, INT32)


def part_of_complex(build: LayerBuilder, op: str, x: Value) -> Value:
    return build.op(op, x, Tout=FLOAT64 if x.type_name == "complex128" else FLOAT32)


def _join(a: DType, b: DType) -> DType:
    if a.kind != b.kind:
        return max(a, b, key=lambda dtype: _KINDS.index(dtype.kind))
    if a.kind == "int":
        return BY_NAME[np.promote_types(a.numpy, b.numpy).name]
    return FLOAT32 if a != b and a.itemsize == b.itemsize else max(a, b, key=lambda dtype: dtype.itemsize)


def _common(build: LayerBuilder, items: Any) -> DType | None:
    leaves = flatten(list(items))
    types = [leaf.dtype or build.dtype for leaf in leaves if isinstance(leaf, Value)]
    if types and build.release.major < 3:
        return reduce(_join, types)
    types += [BY_NAME[leaf.dtype.name] for leaf in leaves if isinstance(leaf, np.ndarray)]
    for python_type, dtype in ((bool, BOOL), (int, INT32), (float, FLOAT32)):
        is_listed = any(type(leaf) is python_type for item in items if isinstance(item, list) for leaf in flatten(item))
        is_new_kind = all(_KINDS.index(own.kind) < _KINDS.index(dtype.kind) for own in types)
        if is_listed or (is_new_kind and any(type(item) is python_type for item in items)):
            types.append(dtype)
    return reduce(_join, types) if types else None


def alike(build: LayerBuilder, *items: Any) -> list[Value]:
    """The items as values of one dtype."""
    dtype = _common(build, items)
    return [tensor(build, item, dtype) for item in items]


def floating(build: LayerBuilder, item: Any) -> Value:
    value = tensor(build, item)
    dtype = value.dtype or build.dtype
    if dtype.kind in ("float", "complex"):
        return value
    return build.cast(value, FLOAT64 if dtype.itemsize == 8 and build.release.version >= (3, 16) else FLOAT32)


def divide(build: LayerBuilder, x: Any, y: Any, op: str = "RealDiv") -> Value:
    """Integers give floats."""
    sides = alike(build, x, y)
    dtype = sides[0].dtype or build.dtype
    if build.release.major < 3 and dtype.kind == "int" and dtype.itemsize > 2:
        sides = [build.cast(side, FLOAT64) for side in sides]
    return build.op(op, *(floating(build, side) for side in sides))


def is_small_integer(x: Value) -> bool:
    return x.dtype is not None and x.dtype.kind in ("bool", "int") and x.dtype.itemsize < 4


def factors(build: LayerBuilder, *items: Any) -> list[Value]:
    """As `alike`, for a product of matrices."""
    values = alike(build, *items)
    if build.release.major == 3 and is_small_integer(values[0]):
        raise NotTranslatedError("multiplies small integers, which overflow differently in each backend; cast them")
    return values


def counting(build: LayerBuilder, x: Value) -> Value:
    """Booleans as integers."""
    return build.cast(x, INT32) if x.dtype == BOOL else x

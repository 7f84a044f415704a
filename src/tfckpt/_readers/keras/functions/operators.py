"""Python's operators, indices and attributes, on tensors and on constants."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from tfckpt._graph.graph import Value
from tfckpt._lazy import np
from tfckpt._readers.bytecode import ClassicDiv
from tfckpt._readers.keras.builder import LayerBuilder, NotTranslatedError, known_rank, values_in
from tfckpt._readers.keras.functions.libraries import keras_operation, tensorflows, tf
from tfckpt._readers.keras.functions.values import (
    Routine,
    Shape,
    Size,
    StoredList,
    TypeName,
    array_of,
    is_true,
    items_in,
    plain,
    require_few,
    shape_of,
)
from tfckpt._readers.keras.model import flatten


class _Operator(NamedTuple):
    on_constants: Callable[[Any, Any], Any]
    #: The names in the table of op layers.
    in_tensorflow: str
    in_keras: str


_BINARY: dict[type, _Operator] = {
    ast.Add: _Operator(operator.add, "__operators__.add", "Add"),
    ast.Sub: _Operator(operator.sub, "math.subtract", "Subtract"),
    ast.Mult: _Operator(operator.mul, "math.multiply", "Multiply"),
    ast.Div: _Operator(operator.truediv, "math.truediv", "TrueDivide"),
    ast.FloorDiv: _Operator(operator.floordiv, "math.floordiv", "FloorDivide"),
    ast.Mod: _Operator(operator.mod, "math.floormod", "Mod"),
    ast.Pow: _Operator(operator.pow, "math.pow", "Power"),
    ast.MatMult: _Operator(operator.matmul, "linalg.matmul", "Matmul"),
    ast.BitAnd: _Operator(operator.and_, "math.logical_and", "LogicalAnd"),
    ast.BitOr: _Operator(operator.or_, "math.logical_or", "LogicalOr"),
    ast.BitXor: _Operator(operator.xor, "math.not_equal", "NotEqual"),
    ast.Eq: _Operator(operator.eq, "math.equal", "Equal"),
    ast.NotEq: _Operator(operator.ne, "math.not_equal", "NotEqual"),
    ast.Lt: _Operator(operator.lt, "math.less", "Less"),
    ast.LtE: _Operator(operator.le, "math.less_equal", "LessEqual"),
    ast.Gt: _Operator(operator.gt, "math.greater", "Greater"),
    ast.GtE: _Operator(operator.ge, "math.greater_equal", "GreaterEqual"),
}
_LOGICAL, _EQUALITIES = (ast.BitAnd, ast.BitOr, ast.BitXor), (ast.Eq, ast.NotEq)
_KEEP_SIZES = (ast.Add, ast.Sub, ast.Mult, ast.FloorDiv)
_LARGEST_INT, _LARGEST_LOG = 1 << 64, 700


def binary(build: LayerBuilder, op: ast.AST, left: Any, right: Any) -> Any:
    """Arithmetic or a comparison."""
    if isinstance(op, (ast.Is, ast.IsNot)):
        if not any(side is None or isinstance(side, bool) for side in (left, right)):
            raise NotTranslatedError("uses `is` on something else than None, True or False")
        return (left is right) == isinstance(op, ast.Is)
    if isinstance(op, (ast.In, ast.NotIn)):
        found = any(is_true(binary(build, ast.Eq(), left, item)) for item in items_in(build, right))
        return found == isinstance(op, ast.In)
    kind = type(op)
    if isinstance(op, ClassicDiv):
        kind = ast.FloorDiv if _is_whole(left) and _is_whole(right) else ast.Div
    if kind not in _BINARY:
        raise NotTranslatedError("shifts bits")
    if kind in _EQUALITIES and any(side is None or isinstance(side, str) for side in (left, right)):
        is_same = left is right or (isinstance(left, str) and isinstance(right, str) and left == right)
        return is_same == (kind is ast.Eq)
    if isinstance(left, Value) or isinstance(right, Value):
        return _on_tensors(build, kind, left, right)
    result = _on_constants(kind, left, right)
    if kind in _KEEP_SIZES and type(result) is int and (isinstance(left, Size) or isinstance(right, Size)):
        sides = plain([left, right], sizes_as_values=True)
        return Size.of(result, tf(build, _BINARY[kind].in_tensorflow, *sides))
    return result


def _is_whole(item: Any) -> bool:
    if isinstance(item, Value):
        return item.kind in ("int", "bool")
    return all(_is_whole(part) for part in flatten(item)) if values_in(item) else array_of(item).dtype.kind != "f"


def _on_tensors(build: LayerBuilder, kind: type, left: Any, right: Any) -> Any:
    tensors = [side for side in (left, right) if isinstance(side, Value)]
    if kind in _LOGICAL and any(side.kind != "bool" for side in tensors):
        raise NotTranslatedError("works on the bits of integers")
    if kind in _EQUALITIES and tensorflows(build.release) != {2}:
        raise NotTranslatedError(
            "compares a tensor with == or !=, which before TensorFlow 2 gives one False or True and not a tensor; "
            "write K.equal or K.not_equal if that is what it did"
        )
    sides = [_beside(build, side, tensors[0]) for side in (left, right)]
    # TensorFlow rejects integers with fractions, so such a model ran on a backend that makes floats of them.
    if _is_whole(left) != _is_whole(right) and all(map(_is_whole, tensors)):
        return keras_operation(build, _BINARY[kind].in_keras, *sides)
    return tf(build, _BINARY[kind].in_tensorflow, *sides)


def _beside(build: LayerBuilder, item: Any, tensor: Value) -> Any:
    return build.cast(item.value, tensor.dtype) if isinstance(item, Size) and tensor.dtype else plain(item)


def _on_constants(kind: type, left: Any, right: Any) -> Any:
    apply, lists = _BINARY[kind].on_constants, [side for side in (left, right) if isinstance(side, (list, tuple))]
    if kind in _EQUALITIES and len(lists) == 2 and not values_in(lists):
        return apply(plain(left), plain(right))
    same_kind = tuple if lists and isinstance(lists[0], tuple) else list  # `+=` changes a list for all its names
    if kind is ast.Add and len(lists) == 2:
        return same_kind(_as_list(left, 1) + _as_list(right, 1))
    if kind is ast.Mult and len(lists) == 1 and (isinstance(left, int) or isinstance(right, int)):
        return same_kind(_as_list(left, right) if isinstance(right, int) else _as_list(right, left))
    left, right = _numbers(left), _numbers(right)
    if isinstance(left, np.ndarray) or isinstance(right, np.ndarray):
        if kind is ast.MatMult:
            raise NotTranslatedError("multiplies two constant matrices")
        if math.prod(np.broadcast_shapes(np.shape(left), np.shape(right))) > max(np.size(left), np.size(right)):
            require_few(np.size(left) * np.size(right))
    elif kind is ast.Pow and right > 0 and abs(left) > 1 and right * math.log(abs(left)) > _LARGEST_LOG:
        raise OverflowError("a number is too large")
    return _require_small(apply(left, right))


def _as_list(items: Any, times: int) -> list[Any]:
    if isinstance(items, StoredList) and any(isinstance(part, float) for part in flatten(items)):
        raise NotTranslatedError("uses + or * on numbers that may have been a list or an array")
    require_few(len(items) * times)
    return list(items) * times


def _require_small(number: Any) -> Any:
    if isinstance(number, complex):
        raise NotTranslatedError("computes a complex number")
    if isinstance(number, int) and abs(number) > _LARGEST_INT:
        raise OverflowError("a number is too large")
    return number


def unary(build: LayerBuilder, op: ast.unaryop, item: Any) -> Any:
    if isinstance(op, ast.Not):
        return not is_true(item)
    if isinstance(op, ast.UAdd):
        return item
    if isinstance(op, ast.USub) and isinstance(item, Value):
        return tf(build, "math.negative", item)
    if isinstance(op, ast.USub):
        return binary(build, ast.Mult(), -1, _numbers(item))
    if not isinstance(item, Value) or item.kind != "bool":
        raise NotTranslatedError("works on the bits of integers")
    return tf(build, "math.logical_not", item)


def _numbers(item: Any) -> Any:
    return item if isinstance(item, (int, float)) else array_of(item)


def subscript(build: LayerBuilder, item: Any, key: Any) -> Any:
    if isinstance(item, Value):
        if isinstance(key, list) and (build.release.major == 3 or build.release.theano):
            raise NotTranslatedError("indexes a tensor with a list, which the backends read differently")
        return tf(build, "__operators__.getitem", item, plain(key, sizes_as_values=True))
    if values_in(key):
        raise NotTranslatedError("indexes a list or an array with a tensor")
    if isinstance(item, np.ndarray):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, (list, tuple, np.ndarray)) for part in parts):
            raise NotTranslatedError("indexes an array with a list")
    elif not isinstance(item, (list, tuple, dict, range)):
        raise TypeError("it indexes something that is no tensor and no list")
    found = item[key]
    return type(item)(found) if isinstance(item, (Shape, StoredList)) and isinstance(key, slice) else found


def attribute(build: LayerBuilder, item: Any, name: str) -> Any:
    """Of anything but a module."""
    match item, name:
        case Value(), "shape" | "_keras_shape":
            return shape_of(build, item)
        case Value(), "get_shape":
            return Routine(lambda: shape_of(build, item))
        case Value(), "ndim":
            return known_rank(item)
        case Value(), "dtype" if item.dtype:
            return TypeName(item.dtype.name)
        case Value(), "set_shape":  # it only states what is so
            return Routine(lambda shape: None)
        case (TypeName(), "name" | "base_dtype") | (Shape(), "dims") | (Size() | Value(), "value"):
            return item
        case Shape(), "as_list":
            return Routine(lambda: list(item))
        case Shape(), "rank" | "ndims":
            return len(item)
        case [Value() as values, Value() as indices], "values" | "indices" if values.node.op == "TopKV2":
            return values if name == "values" else indices
        case list(), "append":
            return Routine(item.append)
        case dict(), "get" | "keys" | "values" | "items":
            method = getattr(item, name)
            return Routine(method if name == "get" else lambda: list(method()))
        case np.ndarray(), "shape" | "ndim" | "T":
            return getattr(item, name)
        case np.ndarray() | StoredList(), "reshape":
            return Routine(lambda *shape: array_of(item).reshape(flatten(plain(shape))))
        case np.ndarray() | np.generic() | StoredList(), "astype":
            return Routine(lambda dtype: array_of(item, dtype))
    raise NotTranslatedError(f"uses the attribute `{name}`, which tfckpt does not translate")

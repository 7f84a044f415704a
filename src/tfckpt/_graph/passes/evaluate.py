"""NumPy's answers for the ops that graphs use to work out shapes, axes and switches.

This is for folding small constants, and not for running models.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._lazy import Array, np

#: Nothing larger is worked out ahead of time.
MOST_ELEMENTS = 4096

_FUNCTIONS = {
    "Add": "add",
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "Pow": "power",
    "FloorMod": "mod",
    "Maximum": "maximum",
    "Minimum": "minimum",
    "Neg": "negative",
    "Equal": "equal",
    "NotEqual": "not_equal",
    "Less": "less",
    "LessEqual": "less_equal",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "LogicalAnd": "logical_and",
    "LogicalOr": "logical_or",
    "Abs": "abs",
    "LogicalNot": "logical_not",
    "Floor": "floor",
    "Ceil": "ceil",
    "Round": "rint",
    "Sqrt": "sqrt",
    "Log": "log",
    "Square": "square",
    "SelectV2": "where",
    "ZerosLike": "zeros_like",
    "OnesLike": "ones_like",
    "Exp": "exp",
    "Reciprocal": "reciprocal",
}
_REDUCTIONS = {"Sum": "sum", "Prod": "prod", "Max": "max", "Min": "min", "All": "all", "Any": "any"}


def strided_index(
    attrs: Mapping[str, Any], begin: Sequence[Any], end: Sequence[Any], strides: Sequence[Any]
) -> list[Any]:
    """A StridedSlice as the items of a Python index: slices, single positions, None and an ellipsis."""
    index: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        marked = {mask for mask in _MASKS if attrs[f"{mask}_mask"] >> position & 1}
        if "ellipsis" in marked:
            index.append(...)
        elif "new_axis" in marked:
            index.append(None)
        elif "shrink_axis" in marked:
            index.append(start)
        else:
            index.append(slice(None if "begin" in marked else start, None if "end" in marked else stop, step))
    return index


_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _small(sizes: Array) -> list[int]:
    listed: list[int] = sizes.reshape(-1).tolist()
    if math.prod(listed) > MOST_ELEMENTS:
        raise ValueError("too large to fold")
    return listed


def _range(_attrs: Any, start: Array, limit: Array, step: Array) -> Array:
    """Floats are counted in their own type, as TensorFlow does: in float64, 0 to 1 by a float32 0.01 has 101 steps."""
    quotient = (limit - start) / step if start.dtype.kind == "f" else Fraction(limit.item() - start.item(), step.item())
    if quotient < 0:
        raise ValueError("the step leads away from the limit")
    steps: Array = start + step * np.arange(_small(np.array(math.ceil(quotient)))[0], dtype=start.dtype)
    return steps


def _slice(_attrs: Any, x: Array, begin: Array, size: Array) -> Array:
    if (begin < 0).any() or (size < -1).any() or (begin + np.maximum(size, 0) > x.shape).any():
        raise ValueError("out of range")
    pairs = zip(begin.tolist(), size.tolist(), strict=True)
    return x[tuple(slice(start, None if length < 0 else start + length) for start, length in pairs)]


def _gather(attrs: Mapping[str, Any], x: Array, indices: Array, axis: Any = 0) -> Any:
    if attrs.get("batch_dims") or (indices < 0).any():
        raise ValueError("not a plain look-up")
    return np.take(x, indices, int(axis))


def _split(_attrs: Any, x: Array, sizes: Array, axis: Array) -> list[Array]:
    rest = x.shape[int(axis)] - sizes[sizes >= 0].sum()
    lengths = np.where(sizes == -1, rest, sizes)
    if (lengths < 0).any() or lengths.sum() != x.shape[int(axis)]:
        raise ValueError("the pieces do not make up the axis")
    return np.split(x, np.cumsum(lengths)[:-1], int(axis))


def _reshape(_attrs: Any, x: Array, shape: Array) -> Array:
    if (shape < -1).any():
        raise ValueError("NumPy takes any negative size for -1")
    return x.reshape(shape.reshape(-1).tolist())


def _floor_divide(_attrs: Any, x: Array, y: Array) -> Any:
    """TensorFlow rounds the quotient of floats first, so 1 // 0.1 is 10, and not 9 as in NumPy."""
    _small(np.array(np.broadcast_shapes(x.shape, y.shape)))
    return np.floor(x / y) if x.dtype.kind == "f" else x // y


def _inverse_order(_attrs: Any, order: Array) -> Array:
    if sorted(order.tolist()) != list(range(len(order))):
        raise ValueError("no permutation")
    return np.argsort(order)


def _cast(attrs: Mapping[str, Any], x: Array) -> Array:
    if attrs.get("Truncate") and x.dtype.kind == "f":
        raise ValueError("NumPy only rounds")
    return x if x.dtype == object else x.astype(attrs["DstT"].numpy)


def _list_diff(_attrs: Any, x: Array, y: Array) -> list[Array]:
    kept = np.flatnonzero(~np.isin(x, y))
    return [x[kept], kept]


#: These only move the elements of the inputs that are named, so some of those may be unknown (None).
MOVES: dict[str, tuple[slice, Callable[..., Any]]] = {
    "StridedSlice": (slice(1), lambda attrs, x, *bounds: x[tuple(strided_index(attrs, *(b.tolist() for b in bounds)))]),
    "Slice": (slice(1), _slice),
    "Gather": (slice(1), _gather),
    "GatherV2": (slice(1), _gather),
    "Pack": (slice(None), lambda attrs, *parts: np.stack(parts, attrs["axis"])),
    "Unpack": (slice(1), lambda attrs, x: list(np.moveaxis(x, attrs["axis"], 0))),
    "ConcatV2": (slice(-1), lambda _, *parts: np.concatenate(parts[:-1], int(parts[-1]))),
    "Concat": (slice(1, None), lambda _, axis, *parts: np.concatenate(parts, int(axis))),
    "Split": (slice(1, 2), lambda attrs, axis, x: np.split(x, attrs["num_split"], int(axis))),
    "SplitV": (slice(1), _split),
    "Reshape": (slice(1), _reshape),
    "ExpandDims": (slice(1), lambda _, x, axis: np.expand_dims(x, axis.item())),
    "Squeeze": (slice(1), lambda attrs, x: np.squeeze(x, attrs["squeeze_dims"] or None)),
    "Transpose": (slice(1), lambda _, x, order: x.transpose(order.tolist())),
    "ReverseV2": (slice(1), lambda _, x, axes: np.flip(x, axes.tolist())),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "Cast": _cast,
    "FloorDiv": _floor_divide,
    "InvertPermutation": _inverse_order,
    "Range": _range,
    "Fill": lambda _, shape, value: np.full(_small(shape), value),
    "Tile": lambda _, x, times: np.tile(x, _small(times)),
    "Select": lambda _, test, x, y: np.where(test.reshape(test.shape + (1,) * (x.ndim - test.ndim)), x, y),
    "ListDiff": _list_diff,
    "Rsqrt": lambda _, x: 1 / np.sqrt(x),
    "BroadcastArgs": lambda _, a, b: np.array(np.broadcast_shapes(tuple(a.tolist()), tuple(b.tolist()))),
}


def can_evaluate(op: str) -> bool:
    return op in MOVES or op in _FUNCTIONS or op in _REDUCTIONS or op in _OTHERS


def evaluate(node: Node, inputs: Sequence[Array], most: int = 0) -> list[Array] | None:
    """The node's outputs, not yet in their own dtypes. None where it would fail, which is left for when it runs."""
    op, attrs = node.op, node.attrs
    try:
        with np.errstate(all="raise", under="ignore"):
            if op in ("RealDiv", "Reciprocal") and inputs[0].dtype.kind != "f":
                return None  # NumPy would divide the integers as floats
            if op in _FUNCTIONS:
                _small(np.array(np.broadcast_shapes(*(array.shape for array in inputs))))
                result = getattr(np, _FUNCTIONS[op])(*inputs)
            elif op in _REDUCTIONS:
                axes = tuple(inputs[1].reshape(-1).tolist())
                result = getattr(np, _REDUCTIONS[op])(inputs[0], axes, keepdims=attrs["keep_dims"])
            else:
                result = (MOVES[op][1] if op in MOVES else _OTHERS[op])(attrs, *inputs)
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
    outputs = [np.asarray(item) for item in (result if isinstance(result, list) else [result])]
    fits = len(outputs) == len(node.outputs) and all(array.size <= max(most, MOST_ELEMENTS) for array in outputs)
    return outputs if fits else None

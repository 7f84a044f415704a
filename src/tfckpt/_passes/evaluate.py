"""NumPy's answers for the ops that graphs use to work out shapes, axes and switches.

This is for folding small constants, and not for running models.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfckpt._ir.graph import Node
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
    "FloorDiv": "floor_divide",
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
    "InvertPermutation": "argsort",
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
    count = _small(np.array(max(0, math.ceil((limit.item() - start.item()) / step.item()))))[0]
    steps: Array = start + step * np.arange(count, dtype=start.dtype)
    return steps


def _slice(_attrs: Any, x: Array, begin: Array, size: Array) -> Array:
    pairs = zip(begin.tolist(), size.tolist(), strict=True)
    return x[tuple(slice(start, None if length < 0 else start + length) for start, length in pairs)]


def _gather(attrs: Mapping[str, Any], x: Array, indices: Array, axis: Any = 0) -> Any:
    if attrs.get("batch_dims") or (indices < 0).any():
        raise ValueError("not a plain look-up")
    return np.take(x, indices, int(axis))


def _split(_attrs: Any, x: Array, sizes: Array, axis: Array) -> list[Array]:
    rest = x.shape[int(axis)] - sizes[sizes >= 0].sum()
    return np.split(x, np.cumsum(np.where(sizes < 0, rest, sizes))[:-1], int(axis))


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
    "Reshape": (slice(1), lambda _, x, shape: x.reshape(shape.reshape(-1).tolist())),
    "ExpandDims": (slice(1), lambda _, x, axis: np.expand_dims(x, axis.item())),
    "Squeeze": (slice(1), lambda attrs, x: np.squeeze(x, attrs["squeeze_dims"] or None)),
    "Transpose": (slice(1), lambda _, x, order: x.transpose(order.tolist())),
    "ReverseV2": (slice(1), lambda _, x, axes: np.flip(x, axes.tolist())),
}
_OTHERS: dict[str, Callable[..., Any]] = {
    "Cast": lambda _, x: x,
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

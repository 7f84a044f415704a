"""NumPy's answers for the ops that graphs use to work out shapes, axes and switches.

`Evaluator` walks a graph with them. They are for working out constants, and not for running models.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._graph.ops.slices import strided_index
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array, np

#: Nothing larger is made from smaller inputs.
MOST_ELEMENTS = 4096
ABOUT_SHAPES = ("Shape", "ShapeN", "Size", "Rank")

#: NumPy has the same names for these, in snake case.
_NAMESAKES = (
    "Abs Add Ceil Equal Exp Floor Greater GreaterEqual Less LessEqual Log LogicalAnd LogicalNot LogicalOr Maximum "
    "Minimum NotEqual OnesLike Reciprocal Sqrt Square Tanh ZerosLike"
)
_FUNCTIONS = {op: re.sub(r"\B([A-Z])", r"_\1", op).lower() for op in _NAMESAKES.split()} | {
    "AddV2": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "Pow": "power",
    "FloorMod": "mod",
    "Neg": "negative",
    "Round": "rint",
    "SelectV2": "where",
}
_REDUCTIONS = ("Sum", "Prod", "Max", "Min", "All", "Any")


def _small(sizes: Array) -> list[int]:
    listed: list[int] = sizes.reshape(-1).tolist()
    if math.prod(listed) > MOST_ELEMENTS:
        raise ValueError("too large to fold")
    return listed


def _require_modest_broadcast(*arrays: Array) -> None:
    count = math.prod(np.broadcast_shapes(*(array.shape for array in arrays)))
    if count > max(MOST_ELEMENTS, *(array.size for array in arrays)):
        raise ValueError("too large to fold")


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
    _require_modest_broadcast(x, y)
    return np.floor(x / y) if x.dtype.kind == "f" else x // y


def _inverse_order(_attrs: Any, order: Array) -> Array:
    if sorted(order.tolist()) != list(range(len(order))):
        raise ValueError("no permutation")
    return np.argsort(order)


def _cast(attrs: Mapping[str, Any], x: Array) -> Array:
    if attrs.get("Truncate") and x.dtype.kind == "f":
        raise ValueError("NumPy only rounds")
    return x if x.dtype == object else x.astype(attrs["DstT"].numpy)


def _cudnn_buffer(_attrs: Any, _layers: Array, _units: Array, _input_size: Array, *weights: Array) -> Array:
    return np.concatenate([array.reshape(-1) for array in weights])


def _list_diff(_attrs: Any, x: Array, y: Array) -> list[Array]:
    kept = np.flatnonzero(~np.isin(x, y))
    return [x[kept], kept]


#: These only move the elements of the inputs that are named, so some of those may be unknown (None).
_MOVES: dict[str, tuple[slice, Callable[..., Any]]] = {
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
    "CudnnRNNCanonicalToParams": _cudnn_buffer,
    "CudnnRNNCanonicalToParamsV2": _cudnn_buffer,
    "Erf": lambda _, x: np.vectorize(math.erf)(x),
    "Erfc": lambda _, x: np.vectorize(math.erfc)(x),
    "Rsqrt": lambda _, x: 1 / np.sqrt(x),
    "BroadcastArgs": lambda _, a, b: np.array(np.broadcast_shapes(tuple(a.tolist()), tuple(b.tolist()))),
}


def can_evaluate(op: str) -> bool:
    return op in _MOVES or op in _FUNCTIONS or op in _REDUCTIONS or op in _OTHERS


def moved_slots(node: Node) -> range:
    """The inputs whose elements the op only moves, so that some of them may be unknown."""
    if node.op == "Cast":
        return range(1 if node.outputs[0].type_name in ("int32", "int64") else 0)
    return range(len(node.inputs))[_MOVES[node.op][0]] if node.op in _MOVES else range(0)


def is_partial(array: Array) -> bool:
    return array.dtype == object and None in array.flat


def _as_outputs(node: Node, results: Sequence[Any]) -> list[Array]:
    """Each result in the dtype of its output, unless it is known only in part."""
    outputs = []
    for value, array in zip(node.outputs, map(np.asarray, results), strict=True):
        if value.dtype is None or is_partial(array):
            outputs.append(array)
        else:
            outputs.append(array.astype(value.dtype.numpy, copy=False))
    return outputs


def _results(node: Node, inputs: Sequence[Array]) -> Any:
    op = node.op
    if op in ("RealDiv", "Reciprocal") and inputs[0].dtype.kind != "f":
        raise ValueError("NumPy would divide the integers as floats")
    if op in _FUNCTIONS:
        _require_modest_broadcast(*inputs)
        function = getattr(np, _FUNCTIONS[op])
        if len(inputs) > getattr(function, "nin", 3):
            raise ValueError("NumPy would write into the input that is too many")
        return function(*inputs)
    if op in _REDUCTIONS:
        axes = tuple(inputs[1].reshape(-1).tolist())
        return getattr(np, op.lower())(inputs[0], axes, keepdims=node.attrs["keep_dims"])
    kernel = _MOVES[op][1] if op in _MOVES else _OTHERS[op]
    return kernel(node.attrs, *inputs)


def evaluate(node: Node, inputs: Sequence[Array], most: int = MOST_ELEMENTS) -> list[Array] | None:
    """None where the node would fail, which is left for when it runs, or would give more than `most` elements."""
    try:
        with np.errstate(all="raise", under="ignore"):
            results = _results(node, inputs)
            outputs = _as_outputs(node, results if isinstance(results, list) else [results])
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None
    limit = min(most, max(MOST_ELEMENTS, sum(array.size for array in inputs)))
    return outputs if all(array.size <= limit for array in outputs) else None


def about_shapes(node: Node, shapes: Sequence[PartialShape | None]) -> list[Array] | None:
    """As `evaluate`, for the ops that need only the shapes of their inputs."""
    results: list[Any] = []
    for shape in shapes:
        if shape is None or (node.op == "Size" and None in shape):
            return None
        if node.op == "Size":
            results.append(math.prod(size or 0 for size in shape))
        else:
            results.append(len(shape) if node.op == "Rank" else shape)
    try:
        return _as_outputs(node, [np.array(result, object) for result in results])
    except (OverflowError, ValueError):
        return None

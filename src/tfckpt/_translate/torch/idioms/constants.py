"""Arithmetic on a few integers that are all known now, which lowerings leave where they were written for any sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tfckpt._graph.graph import Node, Value
from tfckpt._lazy import Array, np
from tfckpt._translate.torch.idioms.peephole import Peephole, idiom

#: Of the elements, in each input and in the result. More would be a tensor to store.
_MOST = 8
_OF_NUMPY = {
    "Add": "add",
    "And": "logical_and",
    "Equal": "equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Max": "maximum",
    "Min": "minimum",
    "Mul": "multiply",
    "Not": "logical_not",
    "Or": "logical_or",
    "Sub": "subtract",
    "Where": "where",
}
#: Each takes the attributes and the inputs. It gives None where the op may fail, so that it does so as the model runs.
_OTHERS: dict[str, Callable[..., Array | None]] = {
    "Cast": lambda attrs, x: x.astype(attrs["to"].numpy),
    "Concat": lambda attrs, *parts: np.concatenate(parts, attrs["axis"]),
    "Div": lambda attrs, a, b: a // b if (a >= 0).all() and (b > 0).all() else None,
    "Gather": lambda attrs, x, at: x[at] if x.ndim and ((at >= 0) & (at < len(x))).all() else None,
    "ReduceProd": lambda attrs, x, axes: x.prod(keepdims=bool(attrs["keepdims"])) if x.ndim == axes.size == 1 else None,
    "Slice": lambda attrs, x, starts, stops, *rest: x[starts[0] : stops[0]] if len(rest) == starts.size == 1 else None,
    "Unsqueeze": lambda attrs, x, axes: None if x.ndim or axes.size != 1 else x[None],
}


def _known(value: Value) -> Any:
    is_short = value.shape is not None and len(value.shape) < 2 and sum(size or 0 for size in value.shape) <= _MOST
    is_plain = value.type_name in ("int32", "int64", "bool") and not value.node.stored
    return value.constant() if is_short and is_plain else None


@idiom(" ".join([*_OF_NUMPY, *_OTHERS]))
def _worked_out(graph: Peephole, node: Node, *inputs: Value) -> Value | None:
    arrays, result = list(map(_known, inputs)), node.outputs[0]
    if any(array is None for array in arrays) or result.type_name not in ("int32", "int64", "bool"):
        return None
    if node.op in _OTHERS:
        found = _OTHERS[node.op](node.attrs, *arrays)
    else:
        fit = len({array.size for array in arrays} - {1}) < 2
        found = getattr(np, _OF_NUMPY[node.op])(*arrays) if fit else None
    if found is None or found.size > _MOST:
        return None
    return graph.constant(found, result.dtype)

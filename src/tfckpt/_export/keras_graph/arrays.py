"""NumPy's functions, for constants and for tensors of the new model alike, and for free sizes too.

What has only constants is worked out at once. A layer is used where its owner would have used one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfckpt._export.keras_graph.rulers import positions, quotient, ruler
from tfckpt._export.keras_graph.sizes import FreeSize, Length, covered, is_fixed
from tfckpt._export.keras_graph.workbench import MOST_FOLDED, Item, NewTensor, Workbench, broadcast_shape, type_of
from tfckpt._lazy import Array, np
from tfckpt._readers.keras.weights import snake_case
from tfckpt._translate.primitives.table import Untranslatable

_TESTS = ("Equal", "NotEqual", "Greater", "GreaterEqual", "Less", "LessEqual", "Isnan", "Isinf")
_ON_SIZES = ("Add", "Subtract", "Multiply", "Negative")


def as_array(values: Any) -> Array:
    """An array of objects only if it holds a free size."""
    array = np.asarray(values)
    return array.astype(np.int64) if array.dtype == object and all(map(is_fixed, array.flat)) else array


def are_constant(*items: Item) -> bool:
    return all(isinstance(item, np.ndarray) and item.dtype != object for item in items)


def _is_small(shape: Sequence[Any]) -> bool:
    return all(isinstance(size, int) for size in shape) and math.prod(shape) <= MOST_FOLDED


def elementwise(bench: Workbench, kind: str, *inputs: Any) -> Item:
    """`kind` is Keras's class. A plain number takes the type of the tensors."""
    typed = inputs[1:] if kind == "Where" else inputs
    dtype = next((type_of(x) for x in typed if hasattr(x, "shape")), np.dtype("int32"))
    items = [
        x if hasattr(x, "shape") else as_array(x) if isinstance(x, FreeSize) else np.array(x, dtype) for x in inputs
    ]
    items = [x if isinstance(x, NewTensor) else np.asarray(x) for x in items]
    shape, function = broadcast_shape(*(x.shape for x in items)), getattr(np, snake_case(kind), None)
    on_sizes = kind in _ON_SIZES and not any(isinstance(x, NewTensor) for x in items)
    if function is not None and _is_small(shape) and (on_sizes or are_constant(*items)):
        with np.errstate(all="ignore"):
            return as_array(function(*items))
    if kind in ("FloorDivide", "Mod") and bench.may_be_idle and dtype.kind != "f" and not are_constant(items[1]):
        items[1] = elementwise(bench, "Where", elementwise(bench, "Equal", items[1], 0), 1, items[1])
    if kind == "Where" and are_constant(items[0]) and not items[0].ndim and items[1].shape == items[2].shape:
        chosen: Item = items[1] if items[0] else items[2]
        return chosen
    result = bench.op(kind, *items, shape=shape, dtype="bool" if kind in _TESTS else dtype)
    only_numbers = kind == "Where" and all(are_constant(x) and not x.ndim for x in items[1:])
    return bench.cast(result, dtype.name) if only_numbers and dtype.itemsize < 4 else result


def cast(bench: Workbench, x: Item, dtype: Any) -> Item:
    if type_of(x) == dtype:
        return x
    return x.astype(dtype) if isinstance(x, np.ndarray) and are_constant(x) else bench.cast(x, np.dtype(dtype).name)


def reduced(bench: Workbench, kind: str, x: Item, axes: Sequence[int], keep: bool = False) -> Item:
    axes = sorted({range(x.ndim)[axis] for axis in axes})
    if not axes:
        return x
    if isinstance(x, np.ndarray) and (are_constant(x) or kind in ("Sum", "Prod")) and x.size:
        result = as_array(getattr(np, kind.lower())(x, tuple(axes), keepdims=keep))
        return result.astype(x.dtype) if are_constant(x) and "Arg" not in kind else result
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    return bench.op(kind, x, shape=shape, axis=axes, keepdims=keep)


def transposed(bench: Workbench, x: Item, order: Sequence[int]) -> Item:
    order, shape = list(order), [x.shape[axis] for axis in order]
    if order == sorted(order):
        return x
    if isinstance(x, np.ndarray):
        return x.transpose(order)
    if order[0] == 0:
        return bench.layer("Permute", "permute", x, shape, dims=order[1:])
    return bench.op("Transpose", x, shape=shape, axes=order)


def moved(bench: Workbench, x: Item, source: int, destination: int) -> Item:
    order = list(range(x.ndim))
    order.insert(range(x.ndim)[destination], order.pop(source))
    return transposed(bench, x, order)


def unsqueezed(bench: Workbench, x: Item, axes: Sequence[int]) -> Item:
    rank = x.ndim + len(axes)
    for axis in sorted(range(rank)[axis] for axis in axes):
        shape = [*x.shape[:axis], 1, *x.shape[axis:]]
        x = np.expand_dims(x, axis) if isinstance(x, np.ndarray) else bench.op("ExpandDims", x, shape=shape, axis=axis)
    return x


def squeezed(bench: Workbench, x: Item, axes: Sequence[int]) -> Item:
    """Keras's Squeeze takes no free axis."""
    axes = sorted({range(x.ndim)[axis] for axis in axes})
    if isinstance(x, NewTensor) and len(axes) == 1 and x.shape[axes[0]] == 1:
        return bench.op(
            "Squeeze", x, shape=[size for axis, size in enumerate(x.shape) if axis not in axes], axis=axes[0]
        )
    return indexed(bench, x, dict.fromkeys(axes, 0))


def indexed(bench: Workbench, x: Item, parts: dict[int, int | slice]) -> Item:
    """`parts` has a position or a slice for some of the axes."""
    key = [parts.get(axis, slice(None)) for axis in range(max(parts, default=-1) + 1)]
    if isinstance(x, np.ndarray):
        return as_array(x[(*key, ...)])
    shape: list[Length | None] = list(x.shape)
    for axis, part in parts.items():
        size = x.shape[axis]
        if isinstance(part, slice):
            if (part.step or 1) < 0:  # PyTorch has no negative step
                x, part = bench.op("Flip", x, axis=axis), _forwards(part)
            shape[axis] = len(range(size)[part]) if isinstance(size, int) else _free_length(size, part)
            key[axis] = slice(None) if shape[axis] == size else part
        elif isinstance(size, int) and not -size <= part < size:
            raise Untranslatable("whose index is out of range")
    if all(part == slice(None) for part in key):
        return x
    shape = [size for axis, size in enumerate(shape) if not isinstance(parts.get(axis), int)]
    return bench.op("GetItem", x, key, shape=shape)


def _forwards(part: slice) -> slice:
    """The same elements of the flipped axis."""
    start, stop = (None if bound is None else -1 - bound for bound in (part.start, part.stop))
    return slice(start, stop, -part.step)


def _free_length(size: Length, part: slice) -> Length | None:
    return size if not part.start and part.stop is None and part.step in (None, 1) else None


def taken(bench: Workbench, x: Item, indices: Item, axis: int = 0) -> Item:
    """The indices are not negative, unless they are constant."""
    axis = range(x.ndim)[axis]
    if isinstance(indices, np.ndarray) and are_constant(indices):
        size = x.shape[axis]
        if not indices.ndim and (is_fixed(size) or not bench.may_be_idle):
            return indexed(bench, x, {axis: int(indices)})
        if isinstance(x, np.ndarray):
            return as_array(x.take(indices, axis))
        if isinstance(size, int) and ((indices >= size) | (indices < -size)).any():
            raise Untranslatable("whose index is out of range")
        if (indices < 0).any():
            indices = elementwise(bench, "Add", indices, as_array(np.where(indices < 0, np.asarray(size), 0)))
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    return bench.op("Take", x, in_range(bench, cast(bench, indices, np.int32), x.shape[axis]), shape=shape, axis=axis)


def in_range(bench: Workbench, indices: Item, size: Length) -> Item:
    """A branch or a turn that does not count may be given any index."""
    if not bench.may_be_idle or (are_constant(indices) and is_fixed(size)):
        return indices
    return elementwise(bench, "Maximum", elementwise(bench, "Minimum", indices, size - 1), 0)


def have_one_shape(a: Item, b: Item) -> bool:
    return a.ndim == b.ndim and all(map(_are_alike, a.shape, b.shape))


def pinned(bench: Workbench, x: NewTensor, axis: int, size: int) -> NewTensor:
    """With a fixed size for an axis whose size Keras does not know."""
    if x.shape[axis] == size:
        return x
    if is_fixed(x.shape[axis]):
        raise ValueError(f"an axis has {x.shape[axis]} elements, and {size} are needed")
    if not size:
        return x
    return bench.tensor(taken(bench, x, positions(bench, size), axis))


def joined(bench: Workbench, parts: Sequence[Item], axis: int) -> Item:
    axis = range(parts[0].ndim)[axis]
    parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    if len(constants := [part for part in parts if isinstance(part, np.ndarray)]) == len(parts):
        return as_array(np.concatenate(constants, axis))
    columns = zip(*(part.shape for part in parts), strict=True)
    shape = [next(filter(is_fixed, column), column[0]) for column in columns]
    shape[axis] = sum(part.shape[axis] for part in parts)
    # Releases differ in whether the result has a size that only some of the parts have.
    fixed = [(other, size) for other, size in enumerate(shape) if other != axis and isinstance(size, int)]
    for other, size in fixed:
        parts = [pinned(bench, part, other, size) if isinstance(part, NewTensor) else part for part in parts]
    is_float = type_of(parts[0]) == np.float32
    inner = slice(1, -1 if axis == len(shape) - 1 else None)  # early releases miscount the axes that have size 1
    if axis and is_float and all(isinstance(part, NewTensor) and 1 not in part.shape[inner] for part in parts):
        return bench.layer("Concatenate", "concat", list(parts), shape, axis=axis - len(shape))
    return bench.op("Concatenate", list(parts), shape=shape, dtype=type_of(parts[0]), axis=axis)


def stacked(bench: Workbench, parts: Sequence[Item], axis: int = 0) -> Item:
    if all(isinstance(part, NewTensor) and part.shape == parts[0].shape for part in parts):
        shape = list(parts[0].shape)
        shape.insert(range(len(shape) + 1)[axis], len(parts))
        return bench.op("Stack", list(parts), shape=shape, dtype=parts[0].dtype, axis=axis)
    return joined(bench, [unsqueezed(bench, part, [axis]) for part in parts], axis)


def along(bench: Workbench, vector: Item, axis: int, rank: int) -> Item:
    """The vector, such that it broadcasts along this axis."""
    return unsqueezed(bench, vector, range(1, rank - axis))


def broadcast(bench: Workbench, x: Item, shape: Sequence[Length]) -> Item:
    """As an elementwise op would, with a tensor of this shape."""
    x = unsqueezed(bench, x, range(len(shape) - x.ndim))
    wanted = (1,) * (x.ndim - len(shape)) + tuple(shape)
    if isinstance(x, np.ndarray) and _is_small(whole := broadcast_shape(x.shape, wanted)) and math.prod(whole) <= 512:
        return np.broadcast_to(x, whole)
    for axis, size in sorted(enumerate(wanted), key=lambda pair: is_fixed(pair[1])):
        if size == 1 or size in covered(x.shape[axis]) or (is_fixed(x.shape[axis]) and x.shape[axis] != 1):
            continue
        if x.shape[axis] != 1:
            always = elementwise(bench, "Equal", along(bench, ruler(bench, size), axis, x.ndim), 0)
            x = elementwise(bench, "Where", always, x, x)
        elif isinstance(size, int):
            x = bench.op("Repeat", x, shape=[*x.shape[:axis], size, *x.shape[axis + 1 :]], repeats=size, axis=axis)
        else:
            x = taken(bench, x, ruler(bench, size), axis)
    return x


def numbered(bench: Workbench, shape: Sequence[Length]) -> Item:
    """For each element of a tensor of this shape, its position in the flattened tensor."""
    total: Item = np.array(0, np.int32)
    for axis, size in enumerate(shape):
        steps, stride = along(bench, positions(bench, size), axis, len(shape)), math.prod(shape[axis + 1 :])
        steps = steps if stride == 1 else elementwise(bench, "Multiply", steps, stride)
        total = elementwise(bench, "Add", total, steps) if axis else steps
    return total


def _resolved(bench: Workbench, x: Item, shape: Sequence[Length]) -> list[Length | None]:
    """With the size that -1 stands for, or None if only Keras can tell."""
    rest = math.prod(size for size in shape if size != -1)
    return [quotient(bench, math.prod(x.shape), rest) if size == -1 else size for size in shape]


def reshaped(bench: Workbench, x: Item, shape: Sequence[Length]) -> Item:
    """One size may be -1."""
    sizes = _resolved(bench, x, shape)
    if all(map(is_fixed, x.shape)) and sum(not isinstance(size, int) for size in sizes) == 1:
        sizes = _resolved(bench, x, [size if isinstance(size, int) else -1 for size in sizes])
    if len(sizes) == x.ndim and all(
        size is not None and _are_alike(size, own) for size, own in zip(sizes, x.shape, strict=True)
    ):
        return x
    stated = [size if isinstance(size, int) else -1 for size in sizes]
    if isinstance(x, np.ndarray) and -1 not in stated:
        return x.reshape(stated)
    x = bench.tensor(x)
    keeps_first = bool(x.shape and sizes) and sizes[0] is not None and _are_alike(sizes[0], x.shape[0])
    if keeps_first and sizes[1:] and stated[1:].count(-1) < 2 and 0 not in stated:
        return _reshaped_by_layer(bench, x, sizes, stated)
    if stated.count(-1) < 2 and not (-1 in stated and 0 in stated):
        return bench.op("Reshape", x, shape=sizes, newshape=stated)
    return _reshaped_by_positions(bench, x, sizes)


def _are_alike(a: Length, b: Length) -> bool:
    """If one were 1 and the other not, the numbers of elements would differ, and TensorFlow would fail."""
    return a in covered(b) or b in covered(a)


def _reshaped_by_layer(bench: Workbench, x: NewTensor, sizes: list[Length | None], stated: list[int]) -> NewTensor:
    own = [size for size in x.shape[1:] if isinstance(size, int)]
    known = len(own) == x.ndim - 1
    if known and -1 in stated[1:]:
        sizes[stated.index(-1, 1)] = math.prod(own) // -math.prod(stated[1:])
    shape = [x.shape[0], *sizes[1:]]
    if len(sizes) == 2 and len(own) > 1 and known:
        return bench.layer("Flatten", "flatten", x, shape, data_format="channels_last")
    return bench.layer("Reshape", "reshape", x, shape, target_shape=stated[1:])


def _reshaped_by_positions(bench: Workbench, x: NewTensor, wanted: list[Length | None]) -> Item:
    """A Reshape can have one free size. With more, the elements are looked up."""
    sizes = [size for size in wanted if size is not None]
    if len(sizes) < len(wanted):
        raise Untranslatable("with several sizes that are known only as the model runs, one of which is -1")
    last_axis = x.ndim - 1
    if 0 <= last_axis < len(sizes) and tuple(sizes[:last_axis]) == x.shape[:-1]:  # only that axis is split
        return taken(bench, x, numbered(bench, sizes[last_axis:]), last_axis)
    end = 1 + max(axis for axis, size in enumerate(sizes) if not is_fixed(size))
    rows = bench.op("Reshape", x, shape=[None, *sizes[end:]], newshape=[-1, *sizes[end:]])
    return replace(bench.tensor(taken(bench, rows, numbered(bench, sizes[:end]))), shape=tuple(sizes))

"""How a graph computes, when it runs, a constant that was made for one size of its inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

from tfckpt._edit.resize.axes.open_sizes import Measured, Size
from tfckpt._graph.evaluator import is_uniform
from tfckpt._graph.graph import Value
from tfckpt._graph.ops.build import Builder
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors import dtypes

#: Gives the value of the builder's graph that stands for one that is measured.
Measure: TypeAlias = Callable[[Value], Value]
#: Adds the ops, and gives the result.
Recipe: TypeAlias = Callable[[Builder, Measure], Value]
#: Fewer numbers that count up, or form a triangle, may do so by chance.
_FEWEST_STEPS = 3


class ValueRule(NamedTuple):
    """A rule that gives a constant's values for any size. They repeat along each axis that `part` has only once."""

    #: `rows` are `part` as it is. `steps` count up along an axis, and a `triangle` is a causal mask on two.
    kind: Literal["rows", "steps", "triangle"]
    part: Array
    axes: tuple[int, ...] = ()

    def values(self, shape: Sequence[int]) -> Array:
        grid = np.indices([size if axis in self.axes else 1 for axis, size in enumerate(shape)])
        if self.kind == "steps":
            part = grid[self.axes[0]].astype(self.part.dtype) + self.part.flat[0]
        elif self.kind == "triangle":
            part = np.where(grid[self.axes[0]] >= grid[self.axes[1]], *self.sides)
        else:
            part = self.part
        return np.broadcast_to(part, shape)

    @property
    def sides(self) -> tuple[Array, Array]:
        """A triangle's number on its diagonal, and the other one."""
        square = self.part.squeeze()
        return np.asarray(square[0, 0]), np.asarray(square[0, 1] if self.axes[0] < self.axes[1] else square[1, 0])


def _without_repeats(values: Array) -> Array:
    for axis in range(values.ndim):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values


def pattern_of(values: Array, axes: Sequence[int]) -> ValueRule | None:
    """None unless the values say what they would be if these axes had other sizes."""
    if is_uniform(values):
        return ValueRule("rows", values.flat[:1].reshape((1,) * values.ndim))
    if not values.size or values.dtype.kind not in "bif":
        return None
    part = _without_repeats(values)
    own = tuple(axis for axis, size in enumerate(part.shape) if size > 1)
    if not set(own) & set(axes):
        return ValueRule("rows", part)
    if not set(own) <= set(axes) or min(part.shape[axis] for axis in own) < _FEWEST_STEPS:
        return None
    tries = []
    if len(own) == 1 and part.dtype.kind != "b" and part.flat[0] in (0, 1):
        tries = [ValueRule("steps", part, own)]
    elif len(own) == 2 and part.shape[own[0]] == part.shape[own[1]]:
        tries = [ValueRule("triangle", part, own), ValueRule("triangle", part, own[::-1])]
    return next((pattern for pattern in tries if np.array_equal(pattern.values(part.shape), part)), None)


def _size(build: Builder, measure: Measure, size: Size) -> int | Value:
    if not isinstance(size, Measured):
        return size
    value = measure(size.value)
    if not size.axes:
        return build.op("TensorListLength", value)
    product = reduce(lambda a, b: build.op("Mul", a, b), (build.size(value, axis) for axis in size.axes))
    return product if size.times == 1 else build.op("Mul", product, size.times)


def listing(sizes: Sequence[Size], old: Array) -> Recipe:
    """For a constant whose elements are these sizes."""

    def write(build: Builder, measure: Measure) -> Value:
        parts = [_size(build, measure, size) for size in sizes]
        result = parts[0] if not old.ndim and isinstance(parts[0], Value) else build.vector(parts)
        if old.ndim > 1:
            result = build.op("Reshape", result, list(old.shape))
        return result if old.dtype == np.int32 else build.op("Cast", result, DstT=dtypes.from_numpy(old.dtype))

    return write


def shape_of(value: Value, old: Array) -> Recipe:
    return lambda build, measure: build.op("Shape", measure(value), out_type=dtypes.from_numpy(old.dtype))


def _steps(build: Builder, sizes: Sequence[int | Value], axis: int) -> Value:
    """The positions along an axis, for broadcasting."""
    steps = build.op("Range", 0, sizes[axis], 1)
    for _ in sizes[axis + 1 :]:
        steps = build.op("ExpandDims", steps, -1)
    return steps


def _part(build: Builder, pattern: ValueRule, sizes: Sequence[int | Value]) -> Value:
    """It lacks the axes before the pattern's own."""
    dtype, steps = dtypes.from_numpy(pattern.part.dtype), [_steps(build, sizes, axis) for axis in pattern.axes]
    if pattern.kind == "steps":
        counted = build.op("AddV2", steps[0], 1) if pattern.part.flat[0] else steps[0]
        return build.op("Cast", counted, DstT=dtype)
    is_inside = build.op("GreaterEqual", *steps)
    if [side.item() for side in pattern.sides] == [1, 0]:
        return build.op("Cast", is_inside, DstT=dtype)
    return build.op("SelectV2", is_inside, *map(build.constant, pattern.sides))


def patterned(pattern: ValueRule, shape: Sequence[Size]) -> Recipe:
    def write(build: Builder, measure: Measure) -> Value:
        sizes = [_size(build, measure, size) for size in shape]
        if pattern.part.size == 1:
            return build.op("Fill", build.vector(sizes), build.constant(pattern.part.reshape(())))
        result = _part(build, pattern, sizes) if pattern.axes else build.constant(pattern.part)
        for _ in range(min(pattern.axes, default=0)):
            result = build.op("ExpandDims", result, 0)
        times = [size if own == 1 else 1 for size, own in zip(sizes, pattern.part.shape, strict=True)]
        return result if all(count == 1 for count in times) else build.op("Tile", result, build.vector(times))

    return write

"""A resize that has been worked out, as those who write it back need it: new sizes, and new values for constants."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from tfckpt._edit.resize.axes.layout import NEW
from tfckpt._edit.resize.axes.open_sizes import Measured, OpenSizes, Size
from tfckpt._edit.resize.axes.recipes import Recipe, ValueRule, listing, pattern_of, patterned, shape_of
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.variables import Variables
from tfckpt._graph.evaluator import is_uniform
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.symbols import Dim, Dims, Pin
from tfckpt._graph.shapes import PartialShape, shape_text
from tfckpt._lazy import Array, np
from tfckpt._storage.tensors.partitioned import Extents
from tfckpt._storage.tensors.regions import Shape


class NewConstant(NamedTuple):
    #: Where one value fills it, this is a view of that value.
    values: Array
    #: What changes, for the report.
    detail: str
    #: Whether the user gave the values.
    given: bool = False
    #: Where it depends on an open size, how the graph must compute it. `values` then have -1 for such a size.
    recipe: Recipe | None = None


def _opened(open_sizes: OpenSizes, node: Node) -> NewConstant | None:
    trace = open_sizes.trace
    symbolic, divisor = trace.symbolic(node.outputs[0]), trace.divisors.get(node)
    shape, cells = symbolic.shape or (), (divisor,) if divisor else symbolic.cells or ()
    if axes := [axis for axis, dim in enumerate(shape) if open_sizes.is_open(dim)]:
        old = _values(node)
        pattern = None if node.stored else pattern_of(old, axes)
        if pattern is None:
            raise BlockedError(Pin(node, "has a value for each entry of the axis, so its size cannot be left open"))
        sizes = open_sizes.sizes(node, shape)
        detail = f"shape {list(old.shape)} -> {_text(sizes)}"
        return NewConstant(old.flat[:1].reshape(()), detail, recipe=patterned(pattern, sizes))
    if not any(open_sizes.is_open(cell) or cell in open_sizes.wildcards for cell in cells):
        return None
    old, sizes, recipe = _values(node), open_sizes.sizes(node, cells), None
    new = np.array([-1 if isinstance(size, Measured) else size for size in sizes], old.dtype).reshape(old.shape)
    if any(isinstance(size, Measured) for size in sizes):
        source = open_sizes.shape_behind(node) if not divisor and old.ndim == 1 else None
        recipe = listing(sizes, old) if source is None else shape_of(source, old)
    return NewConstant(new, f"{old.reshape(-1).tolist()} -> {_text(sizes)}", recipe=recipe)


def opened_constants(open_sizes: OpenSizes, given: Container[Node] = ()) -> dict[Node, NewConstant]:
    nodes = (node for node in open_sizes.trace.order if node.op == "Const" and node.outputs and node not in given)
    return {node: new for node in nodes if (new := _opened(open_sizes, node))}


def _text(sizes: tuple[Size, ...]) -> str:
    return shape_text(None if isinstance(size, Measured) else size for size in sizes)


def _values(node: Node) -> Array:
    values = node.outputs[0].constant()
    if values is None:
        raise BlockedError(Pin(node, "has no values"))
    return values


def _new_constant(solution: Solution, node: Node, given: Array | None) -> NewConstant | None:
    symbolic, divisor = solution.trace.symbolic(node.outputs[0]), solution.trace.divisors.get(node)
    shape, cells = symbolic.shape or (), (divisor,) if divisor else symbolic.cells or ()
    reshaped = any(solution.layout(dim).changed for dim in shape)
    if given is None and not reshaped and not any(map(solution.resized, cells)):
        return None
    old, new_shape = _values(node), tuple(map(solution.size, shape))
    if given is not None:
        if given.size not in (1, math.prod(new_shape)):
            raise BlockedError(Pin(node, f"needs {math.prod(new_shape)} values, not {given.size}"))
        new = np.resize(given, new_shape)
    elif not reshaped:
        new = np.array([solution.size(cell) for cell in cells]).reshape(old.shape)
    elif is_uniform(old):
        new = np.broadcast_to(old.flat[:1].reshape(()), new_shape)
    elif pattern := _pattern_along_inputs(solution, old, shape):
        new = pattern.values(new_shape)
    else:
        new = _laid_out(solution, node, old, shape)
    if old.dtype.kind == "i" and not reshaped and new.size and new.max() > np.iinfo(old.dtype).max:
        raise BlockedError(Pin(node, f"holds the size as {old.dtype}, and {new.max():,} is too large for that"))
    detail = f"shape {list(old.shape)} -> {list(new.shape)}" if reshaped else f"{old.tolist()} -> {new.tolist()}"
    return NewConstant(new.astype(old.dtype, copy=False), detail, given is not None)


def _pattern_along_inputs(solution: Solution, values: Array, shape: Dims) -> ValueRule | None:
    """Only where the inputs' sizes are all that changes, and not where a weight gains entries."""
    axes = [axis for axis, dim in enumerate(shape) if solution.layout(dim).changed]
    follows = all(shape[axis].root.varies and (axis == 0 or shape[axis].size != 1) for axis in axes)
    return pattern_of(values, axes) if follows else None


def with_values(solution: Solution, node: Node, values: Array, how: str) -> NewConstant:
    """A constant that is laid out from these values in place of its own, unless they have its new shape already."""
    old, new = _values(node).shape, values
    if values.shape == old:
        new = _laid_out(solution, node, values, solution.trace.symbolic(node.outputs[0]).shape or ())
    return NewConstant(new, f"shape {list(old)} -> {list(new.shape)}, {how}")


def _laid_out(solution: Solution, node: Node, values: Array, shape: Dims) -> Array:
    """A table of numbers along the axis. Only an initial value may gain entries that nobody chose."""
    initial = all(has(user, Trait.ASSIGNS) for user in node.users) or "/Initializer/" in node.name
    for axis, layout in enumerate(map(solution.layout, shape)):
        if layout.grows and not initial:
            raise BlockedError(Pin(node, f"has a value for each entry of the axis, and now needs {layout.new}"))
        sources = layout.sources()
        values = np.take(values, sources, axis)
        values[(slice(None),) * axis + (sources == NEW,)] = b"" if values.dtype == object else 0
    return values


def _summed_axes(solution: Solution) -> Iterator[tuple[Node, NewConstant]]:
    """An axis that grew from size 1 is summed out of a gradient only if the result has not grown with it."""
    for node, (gradient, result) in solution.trace.unbroadcasts.items():
        old, shape = _values(node), solution.trace.symbolic(result).shape or ()
        grown = {axis for axis, dim in enumerate(gradient) if dim.size == 1 and solution.resized(dim)}
        kept = {axis for axis, dim in enumerate(shape, len(gradient) - len(shape)) if solution.resized(dim)}
        axes = sorted(({*old.flat} | grown) - kept)
        if axes != sorted(old.flat):
            new = np.array(axes, old.dtype)
            yield node, NewConstant(new, f"{old.tolist()} -> {new.tolist()}")


class Resizing:
    """A value may be of the graph or of any of its functions. A size of None is any size."""

    def __init__(
        self,
        solution: Solution,
        variables: Variables,
        given: Mapping[Node, Array],
        inputs: Mapping[Value, PartialShape],
        open_sizes: OpenSizes | None,
        recoloured: Mapping[Node, NewConstant],
    ) -> None:
        """`recoloured` are constants whose new values are known already."""
        self.solution, self.variables, self.trace = solution, variables, solution.trace
        #: The inputs that were given a shape.
        self.inputs, self.open_sizes = inputs, open_sizes
        #: The inputs' own symbols for the sizes that were open, and are now fixed.
        self._fixed: dict[Dim, int] = {}
        for value, shape in inputs.items():
            axes = zip(self.trace.symbolic(value).shape or (), value.stated or (), shape, strict=False)
            self._fixed |= {dim: size for dim, stated, size in axes if stated is None and size is not None}
        self._pieces: dict[Dim, dict[int, tuple[int, int]]] = {}
        self.constants = self._new_constants(given, recoloured)
        #: The new shape of each key that has one.
        self.shapes: dict[str, Shape] = {
            key: tuple(map(solution.size, dims)) for key, dims in variables.axes.items() if self.any_resized(dims)
        }

    def _new_constants(
        self, given: Mapping[Node, Array], recoloured: Mapping[Node, NewConstant]
    ) -> dict[Node, NewConstant]:
        solution, open_sizes = self.solution, self.open_sizes
        nodes = [node for node in self.trace.order if node.op == "Const" and node.outputs and node not in recoloured]
        found = {node: new for node in nodes if (new := _new_constant(solution, node, given.get(node)))}
        if open_sizes:
            found |= opened_constants(open_sizes, {*given, *recoloured})
        return found | dict(recoloured) | dict(_summed_axes(open_sizes.trial if open_sizes else solution))

    def any_resized(self, dims: Dims | None) -> bool:
        return any(self.solution.resized(dim) or dim in self._fixed or self._is_open(dim) for dim in dims or ())

    def _is_open(self, dim: Dim) -> bool:
        return self.open_sizes is not None and self.open_sizes.is_open(dim)

    def size(self, dim: Dim) -> int | None:
        if dim in self._fixed:
            return self._fixed[dim]
        return None if dim.size is None or self._is_open(dim) else self.solution.size(dim)

    def changed(self, value: Value) -> bool:
        return value in self.inputs or self.any_resized(self.trace.symbolic(value).shape)

    def shape(self, value: Value) -> PartialShape | None:
        """A value's new shape, as far as it is known."""
        dims = self.trace.symbolic(value).shape
        return self.inputs.get(value, None if dims is None else tuple(map(self.size, dims)))

    def restated(self, value: Value, stated: PartialShape | None) -> PartialShape | None:
        """A shape that the file states for the value, with the sizes that change replaced."""
        return self.inputs.get(value, self.restated_dims(self.trace.symbolic(value).shape, stated))

    def restated_dims(self, dims: Dims | None, stated: PartialShape | None) -> PartialShape | None:
        if dims is None or stated is None or len(dims) != len(stated):
            return stated
        pairs = zip(dims, stated, strict=True)
        return tuple(self.size(dim) if size == dim.size or dim in self._fixed else size for dim, size in pairs)

    def extents(self, key: str, extents: Extents) -> Extents:
        """Where a piece of a partitioned tensor now lies."""
        return tuple(self._extent(dim, *extent) for dim, extent in zip(self.variables.axes[key], extents, strict=True))

    def _extent(self, dim: Dim, start: int, length: int) -> tuple[int, int]:
        size = self.solution.size
        if length == dim.size:
            return start, size(dim)
        if length >= 0 and self.solution.resized(dim):
            return self._new_pieces(dim).get(start, (start, length))
        return start, length

    def _new_pieces(self, dim: Dim) -> dict[int, tuple[int, int]]:
        """For each old start of a piece along a partitioned axis, its new start and length."""
        if dim.root not in self._pieces:
            cut = next(cut for cut in self.variables.partitions.values() if cut.total.root is dim.root)
            pieces = self._pieces[dim.root] = {}
            old, new = 0, 0
            for part in cut.parts:
                pieces.setdefault(old, (new, self.solution.size(part)))
                old, new = old + (part.size or 0), new + self.solution.size(part)
        return self._pieces[dim.root]

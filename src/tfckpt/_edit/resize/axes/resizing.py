"""A resize that has been worked out, as those who write it back to a model's file need it."""

from __future__ import annotations

from collections.abc import Mapping

from tfckpt._edit.resize.axes.constants import NewConstant, new_constants
from tfckpt._edit.resize.axes.open_sizes import OpenSizes
from tfckpt._edit.resize.axes.solver import Solution
from tfckpt._edit.resize.axes.variables import Variables
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops.symbols import Dim, Dims
from tfckpt._graph.shapes import PartialShape
from tfckpt._lazy import Array
from tfckpt._storage.tensors.partitioned import Extents
from tfckpt._storage.tensors.regions import Shape


class Resizing:
    """A value may be of the graph or of any of its functions. A size of None is any size."""

    def __init__(
        self,
        solution: Solution,
        variables: Variables,
        given: Mapping[Node, Array],
        inputs: Mapping[Value, PartialShape],
        open_sizes: OpenSizes | None,
        settled: Mapping[Node, NewConstant],
    ) -> None:
        """`settled` are constants whose new values are known already."""
        self.solution, self.variables, self.trace = solution, variables, solution.trace
        #: The inputs that were given a shape.
        self.inputs, self.open_sizes = inputs, open_sizes
        #: The inputs' own symbols for the sizes that were open, and are now fixed.
        self._fixed = {
            dim: size
            for value, shape in inputs.items()
            for dim, stated, size in zip(
                self.trace.symbolic(value).shape or (), value.stated or (), shape, strict=False
            )
            if stated is None and size is not None
        }
        self._pieces: dict[Dim, dict[int, tuple[int, int]]] = {}
        self.constants = new_constants(solution, given, open_sizes, settled)
        #: The new shape of each key that has one.
        self.shapes: dict[str, Shape] = {
            key: tuple(map(solution.size, dims)) for key, dims in variables.axes.items() if self.any_resized(dims)
        }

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

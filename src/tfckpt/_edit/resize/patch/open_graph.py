"""Writing open sizes into a forward pass: its constants, its attributes and its shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tfckpt._edit.resize.axes.open_sizes import OpenSizes
from tfckpt._edit.resize.axes.resizing import opened_constants
from tfckpt._edit.resize.axes.solver import BlockedError
from tfckpt._graph.attributes import ShapeAttr
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.symbols import Dims, Pin, known, replaced
from tfckpt._graph.passes.bodies import is_well_formed
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.shapes import PartialShape
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import INT32


class OpenWriter:
    """Raises BlockedError where a size would have to be written out."""

    def __init__(self, sizes: OpenSizes) -> None:
        self.sizes, self.trace, self.constants = sizes, sizes.trace, opened_constants(sizes)
        self.attrs: dict[Node, dict[str, Any]] = {}
        for node, name, position, dims in self.trace.attributes:
            if name in node.attrs and any(map(sizes.is_open, dims)):
                self._restate(node, name, position, dims)
        for node, name, position, dim in self.trace.counts:
            if sizes.is_open(dim):
                if position is not None:
                    raise BlockedError(Pin(node, f"holds the size in its {name}"))
                self.attrs.setdefault(node, {})[name] = -1
        for node in self.trace.order:
            if node.op == "Squeeze" and not node.attrs["squeeze_dims"]:  # or it would drop a batch of 1 too
                dims = self.trace.symbolic(node.inputs[0]).shape or ()
                self.attrs[node] = {"squeeze_dims": tuple(axis for axis, dim in enumerate(dims) if dim.size == 1)}
        self.loose = {value for value, dims in self.trace.loose if any(map(sizes.is_open, dims))}

    def _restate(self, node: Node, name: str, position: int | None, dims: Dims) -> None:
        attrs = self.attrs.setdefault(node, {})
        old = attrs.get(name, node.attrs[name])
        if position is None:
            attrs[name] = ShapeAttr(self._opened(old.dims, dims))
        else:
            attrs[name] = replaced(old, position, ShapeAttr(self._opened(old[position].dims, dims)))

    def _opened(self, shape: PartialShape | None, dims: Dims | None) -> PartialShape | None:
        if shape is None or dims is None or len(shape) != len(dims):
            return shape
        return tuple(None if self.sizes.is_open(dim) else size for size, dim in zip(shape, dims, strict=True))

    def graph(self, graph: Graph) -> Graph:
        rewriter = Rewriter(graph)
        waiting = {node for node in graph.order if node in self.constants and self.constants[node].recipe}
        for node in graph.order:
            if node.op == ARGUMENT:
                self._copy(rewriter, node)
        for node in graph.order:
            if node.op != ARGUMENT and node not in waiting:
                self._write_needed(rewriter, node.inputs)
                self._copy(rewriter, node)
                if node.op == "Slice":
                    self._as_index(rewriter, node)
        self._write_needed(rewriter, graph.results)
        return rewriter.finish()

    def _write_needed(self, rewriter: Rewriter, values: Sequence[Value]) -> None:
        """A computed constant comes just before its first user, and so after the tensor that it measures."""
        for value in values:
            if value not in rewriter.values and (recipe := self.constants[value.node].recipe):
                rewriter[value] = recipe(Builder(rewriter.new, value.node.name), rewriter.__getitem__)

    def _as_index(self, rewriter: Rewriter, node: Node) -> None:
        """`table[:length]` is plainer than a Slice of computed sizes, any of which might be -1."""
        x, starts, counts = map(self.trace.symbolic, node.inputs)
        if not any(map(self.sizes.is_open, counts.cells or ())) or known(counts.cells or ()) is None:
            return
        if x.shape is None or starts.cells is None or any(map(self.sizes.is_open, starts.cells)):
            return
        build, index = Builder(rewriter.new, node.name), []
        for axis, (dim, start, count) in enumerate(zip(x.shape, starts.cells, counts.cells or (), strict=True)):
            if start.size is None or (start.size and self.sizes.is_open(count)):
                return
            stop: Value | int | None = start.size + (count.size or 0)
            if count.size == -1 or count.root is dim.root:
                stop = None
            elif self.sizes.is_open(count):
                stop = build.slice(build.op("Cast", rewriter[node.inputs[2]], DstT=INT32), axis)
            index.append(slice(start.size or None, stop))
        rewriter[node.outputs[0]] = build.slice(rewriter[node.inputs[0]], *index)

    def _copy(self, rewriter: Rewriter, node: Node) -> None:
        attrs: Mapping[str, Any] = node.attrs
        if is_well_formed(node):
            attrs = with_bodies(node, lambda _, body: self.graph(body))
        elif node in self.constants:
            attrs = {**attrs, "value": InMemory(self.constants[node].values)}
        twin = rewriter.copy(node, attrs={**attrs, **self.attrs[node]} if node in self.attrs else attrs)
        for old, new in zip(node.outputs, twin.outputs, strict=True):
            stated = None if old in self.loose else self._opened(old.stated, self.trace.symbolic(old).shape)
            new.shape = new.stated = stated

"""Leaving the batch size and the length of a forward pass open, where the graph says how all else follows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tfckpt._edit.resize.axes.folded import RESIZES, is_folded_shape
from tfckpt._edit.resize.axes.guesses import guesses
from tfckpt._edit.resize.axes.open_sizes import OpenSizes, is_length, trial_of
from tfckpt._edit.resize.axes.resizing import opened_constants
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._edit.resize.axes.tracer import trace_function
from tfckpt._graph.attributes import ShapeAttr, is_small
from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value
from tfckpt._graph.ops import description_of
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.symbols import MOST_CELLS, Dim, Dims, Pin, known, replaced
from tfckpt._graph.passes.bodies import is_well_formed, rewrite_throughout
from tfckpt._graph.passes.loop_bounds import with_bounds_outside
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import grouped_by
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import INT32

#: Like a convolution, they take a kernel as their second input.
_WITH_KERNELS = ("DepthwiseConv2dNativeBackpropInput", "Dilation2D")


class OpenGraph(NamedTuple):
    graph: Graph
    #: Each size that is now open, as the arguments and the axes that have it.
    sizes: Sequence[Sequence[tuple[int, int]]] = ()


def with_open_sizes(graph: Graph) -> OpenGraph:
    """`graph` comes from `unfolded`. An axis stays unless the result is sure to be what its code would build."""
    varying = {value: _candidates(value) for value in graph.arguments}
    if not any(map(any, varying.values())):
        return OpenGraph(graph)
    own = rewrite_throughout(with_bounds_outside(graph), _with_own_constants)
    trace = _traced(own, list(varying.values()))
    places = [(number, axis) for number, value in enumerate(own.arguments) for axis in range(len(value.stated or ()))]
    by_root = grouped_by(places, lambda at: (trace.symbolic(own.arguments[at[0]]).shape or ())[at[1]].root)
    free, writer = list[Dim](), None
    # Inputs of one size are open together or not at all. They may meet where the trace cannot follow.
    data_axes = _data_axes(trace)
    first_axes = {root: at[0][1] for root, at in by_root.items() if root.varies and root.size and root in data_axes}
    groups = grouped_by(first_axes, lambda root: (first_axes[root], root.size))
    for (axis, size), roots in sorted(groups.items(), key=lambda group: group[0][0]):
        with suppress(BlockedError):
            sizes = _solved(trace, [*free, *roots])
            if not any(any(guesses(trace, root, is_batch=axis == 0 or size == 1)) for root in roots):
                writer = _OpenWriter(sizes)
                free += roots
    if writer is None:
        return OpenGraph(graph)
    return OpenGraph(writer.graph(own), [by_root[root] for root in free])


def _candidates(argument: Value) -> list[bool]:
    """A length of 1 is more likely a single step than a sequence."""
    sizes = enumerate(argument.stated or ())
    return [bool(size) and (axis == 0 or (is_length(argument, axis) and size != 1)) for axis, size in sizes]


def _traced(graph: Graph, marks: list[list[bool]]) -> Trace:
    """Where a loop runs along an input's first axis, a 1 after that is the batch."""
    varying = dict(zip(graph.arguments, marks, strict=True))
    trace = trace_function(graph, varying)
    shapes = {value: trace.symbolic(value).shape or () for value in graph.arguments}
    steps_first = [value for value, dims in shapes.items() if known(dims[1:2]) == [1] and dims[0].size != 1]
    batched = {value: [varying[value][0], True] for value in steps_first if trace.is_looped_over(shapes[value][0])}
    return trace_function(graph, varying | batched) if batched else trace


def _data_axes(trace: Trace) -> set[Dim]:
    """An input may also be a kernel, or a list of sizes or of axes. Those have no batch."""
    data = [value for value in trace.values if value.kind == "float"]
    dims = (dim for value in (*data, *trace.graph.results) for dim in trace.symbolic(value).shape or ())
    roots = {part.root for dim in dims for part in (dim, *dim.root.factors)}
    for node in trace.order:
        description = description_of(node.op)
        if (description and "W" in description.weights.get(1, "")) or node.op in _WITH_KERNELS:
            roots -= {dim.root for dim in trace.symbolic(node.inputs[1]).shape or ()}
    return roots


def _with_own_constants(rewriter: Rewriter, node: Node) -> bool:
    """An optimizer lets equal constants share a node, though one may be a length and the other a width."""
    inputs = rewriter.inputs(node)
    for slot, value in enumerate(node.inputs):
        source = value.node
        is_number = source.op == "Const" and value.kind == "int" and is_small(source.attrs["value"], MOST_CELLS)
        if is_number and not source.stored and value.uses[0] != (node, slot) and not is_folded_shape(source):
            inputs[slot] = rewriter.copy(source, name=source.name).outputs[0]
    rewriter.copy(node, inputs=inputs)
    return True


def _solved(trace: Trace, axes: Sequence[Dim]) -> OpenSizes:
    trial = trial_of(trace, axes)
    trial.solve()
    trial.check_doubts()
    for node in trace.order:
        if _is_about_pictures(trial, node):
            raise BlockedError(Pin(node, "works on a picture, or pads by an amount that depends on the size"))
    return OpenSizes(Solution(trace), trial, trace.graph.arguments)


def _is_about_pictures(trial: Solution, node: Node) -> bool:
    """With such an axis open, the code would have to work its padding out as it runs."""
    strides = node.attrs.get("strides") if "padding" in node.attrs else None
    if not strides and node.op not in (*RESIZES, "SpaceToBatchND"):
        return False
    inner = (trial.trace.symbolic(node.outputs[0]).shape or ())[1:]
    before = (trial.trace.symbolic(node.inputs[0]).shape or ())[1:]
    pads_alike = strides is not None and (max(strides) == 1 or node.attrs["padding"] != "SAME")
    is_plain = pads_alike and node.op != "MaxPoolWithArgmax" and sum(dim.size != 1 for dim in inner) <= 2
    return not is_plain and any(map(trial.resized, (*inner, *before)))


class _OpenWriter:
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

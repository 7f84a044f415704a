"""Leaving the batch size and the length of a forward pass open, where the graph says how all else follows them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from tfckpt._edit.resize.axes.folded import RESIZES, is_folded_shape
from tfckpt._edit.resize.axes.guesses import LEAKS, NUMBER, guesses
from tfckpt._edit.resize.axes.open_sizes import OpenSizes, is_length, trial_of
from tfckpt._edit.resize.axes.solver import BlockedError, Solution
from tfckpt._edit.resize.axes.trace import Trace
from tfckpt._edit.resize.axes.tracer import trace_function
from tfckpt._edit.resize.patch.open_graph import OpenWriter
from tfckpt._graph.attributes import is_small
from tfckpt._graph.graph import Graph, Node, Value
from tfckpt._graph.ops import description_of
from tfckpt._graph.ops.symbols import MOST_CELLS, Dim, Pin, known
from tfckpt._graph.passes.bodies import rewrite_throughout
from tfckpt._graph.passes.loop_bounds import with_bounds_outside
from tfckpt._graph.rewrite import Rewriter
from tfckpt._graph.shapes import PartialShape, common_shape
from tfckpt._graph.walks import grouped_by

#: Like a convolution, they take a kernel as their second input.
_WITH_KERNELS = ("DepthwiseConv2dNativeBackpropInput", "Dilation2D")


class OpenGraph(NamedTuple):
    graph: Graph
    #: Each size that is now open, as the arguments and the axes that have it.
    sizes: Sequence[Sequence[tuple[int, int]]] = ()
    #: The arguments and the fixed axes at whose other sizes the graph would run, and perhaps give a wrong answer.
    unsafe: Sequence[tuple[int, int]] = ()


def with_open_sizes(graph: Graph) -> OpenGraph:
    """`graph` comes from `unfolded`. An axis stays unless the result is sure to be what its code would build."""
    shapes = _required_shapes(graph)
    marks = [_candidates(value, shape) for value, shape in zip(graph.arguments, shapes, strict=True)]
    if not any(map(any, marks)):
        return OpenGraph(graph)
    own = rewrite_throughout(with_bounds_outside(graph), _with_own_constants)
    for argument, shape in zip(own.arguments, shapes, strict=True):
        argument.stated = shape
    trace = _traced(own, marks)
    places = [(number, axis) for number, shape in enumerate(shapes) for axis in range(len(shape or ()))]
    by_root = grouped_by(places, lambda at: (trace.symbolic(own.arguments[at[0]]).shape or ())[at[1]].root)
    free, unsafe, writer = _freed(trace, {root: at[0][1] for root, at in by_root.items() if root.varies and root.size})
    held = [(n, axis) for root in unsafe for n, axis in by_root[root] if (graph.arguments[n].stated or ())[axis]]
    if writer is None:
        return OpenGraph(graph, unsafe=held)
    opened = writer.graph(own)
    for old, new in zip(graph.arguments, opened.arguments, strict=True):
        new.shape = new.stated = common_shape(old.stated, new.stated)
    return OpenGraph(opened, [by_root[root] for root in free], held)


def _required_shapes(graph: Graph) -> list[PartialShape | None]:
    """An input may leave its batch open, though a reshape or a transposed convolution has the size written out."""
    shapes = [value.stated for value in graph.arguments]
    if not any(shape and shape[0] is None for shape in shapes):
        return shapes
    trace = trace_function(graph, {})
    assumed = {dim.root for dim in trace.assumed}
    for number, value in enumerate(graph.arguments):
        batch = (trace.symbolic(value).shape or (Dim(),))[0]
        if value.stated and batch.root not in assumed:
            shapes[number] = (batch.size, *value.stated[1:])
    return shapes


def _candidates(argument: Value, shape: PartialShape | None) -> list[bool]:
    """A length of 1 is more likely a single step than a sequence."""
    sizes = enumerate(shape or ())
    return [bool(size) and (axis == 0 or (is_length(argument, axis) and size != 1)) for axis, size in sizes]


def _traced(graph: Graph, marks: list[list[bool]]) -> Trace:
    """Where a loop runs along an input's first axis, a 1 after that is the batch."""
    varying = dict(zip(graph.arguments, marks, strict=True))
    trace = trace_function(graph, varying)
    shapes = {value: trace.symbolic(value).shape or () for value in graph.arguments}
    steps_first = [value for value, dims in shapes.items() if known(dims[1:2]) == [1] and dims[0].size != 1]
    batched = {value: [varying[value][0], True] for value in steps_first if trace.is_looped_over(shapes[value][0])}
    return trace_function(graph, varying | batched) if batched else trace


def _freed(trace: Trace, axes: Mapping[Dim, int]) -> tuple[list[Dim], list[Dim], OpenWriter | None]:
    """The axes that are open, and the unsafe ones. `axes` has the place of each candidate in its input's shape.

    The batch is tried first. Inputs of one size are open together or not at all, since they may meet where the trace
    cannot follow.
    """
    free, unsafe, writer = list[Dim](), list[Dim](), None
    groups = grouped_by(filter(_data_axes(trace).__contains__, axes), lambda root: (axes[root], root.size))
    for (axis, size), roots in sorted(groups.items(), key=lambda group: group[0][0]):
        with suppress(BlockedError):
            sizes = _solved(trace, [*free, *roots])
            doubts = {each.why for root in roots for each in guesses(trace, root, is_batch=axis == 0 or size == 1)}
            unsafe += roots if doubts & {NUMBER, LEAKS} else []
            if not doubts:
                writer = OpenWriter(sizes)
                free += roots
    return free, unsafe, writer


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

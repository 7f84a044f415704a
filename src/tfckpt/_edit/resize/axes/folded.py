"""Constants that TensorFlow put in place of `shape(x)` or `size(x)` because x's shape was static.

No edge leads from x to such a constant. Most are tied to it by what they feed, but some feed only a
divisor, and a stale one would quietly rescale a loss or a gradient. Their names say what they are.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterator

from tfckpt._edit.resize.axes.relations import Formula
from tfckpt._edit.resize.axes.trace import Trace, in_gradient
from tfckpt._edit.resize.axes.tracing_op import TracingOp
from tfckpt._graph.gradients import gradient_name
from tfckpt._graph.graph import ARGUMENT, Graph, Node
from tfckpt._graph.ops import Trait, has, ops_with, source_of
from tfckpt._graph.ops.reductions import reduced_axes
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known

_OF_GRADIENT = re.compile(r"_grad(?:_\d+)?/(Shape|Const)(?:_(\d+))?(?:/shape_as_tensor)?$")
_RESHAPE_OF_GRADIENT = re.compile(r"_grad(?:_\d+)?/Reshape(?:_\d+)?/shape$")
_COPY = re.compile(r"_grad(?:_\d+)?/[^/]+/Const(?:_\d+)?$")
#: In the gradient of the second op, the first gives a tensor like that op's input, by sizes that were folded.
_UNDOING = {"Pad": "Slice", "ResizeNearestNeighborGrad": "ResizeNearestNeighbor"}
_SUM_OF_GRADIENT = re.compile(r"_grad(?:_\d+)?/Sum(?:_\d+)?$")
_SHAPE = re.compile(r"(?:^|/)(?:Shape|dense_shape|values/shape|weights/shape)(?:_\d+)?(?:/shape_as_tensor)?$")
_SIZE = re.compile(r"(?:^|/)(?:Size|num_elements)(?:_\d+)?$")
#: Like an elementwise op's, their gradients number the shapes by input.
_POSITIONAL = ("ConcatV2", "Einsum", "BatchMatMulV2", "BatchMatMulV3")
_LOOK_BACK = 200
RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea")


def forward_node(trace: Trace, node: Node) -> Node | None:
    """The op that a gradient's node belongs to. The gradient of a function F is a function named F_grad_N."""
    name, graph = gradient_name(node.name), node.graph
    function = graph.name.rpartition("_grad_")[0]
    homes = [graph.functions.get(function), graph.functions.get(f"{function}_rewritten")] if function else [graph]
    found = (home.nodes.get(name.of) for home in homes if home and name)
    return next((forward for forward in found if forward in trace.order), None)


def link_gradient(op: TracingOp, value: Symbolic) -> None:
    """A gradient's node is named after the op that it differentiates. `value` is its first output."""
    node = forward_node(op.trace, op.node) if op.kind in ("Const", "TensorListFromTensor", *_UNDOING) else None
    if node is None:
        return
    forward, found = TracingOp(op.trace, node), _OF_GRADIENT.search(op.node.name)
    if _UNDOING.get(op.kind) == node.op:
        value.shape = op.same(value.shape, forward.inputs[0].shape)
    elif (op.kind, node.op) == ("TensorListFromTensor", "TensorListStack"):
        op.same(op.inputs[0].shape, op.trace.symbolic(node.outputs[0]).shape)
    elif op.kind == "Const" and _COPY.search(op.node.name):
        _link_copy(op, value, forward)
    elif found and found[1] == "Const":
        _link_mean_divisor(op, value, forward)
    elif found:
        _link_shape_of_input(op, value, forward, int(found[2] or 0))
    elif 1 in op.trace.changing and _RESHAPE_OF_GRADIENT.search(op.node.name):
        _link_restored(op, value, forward)


def _link_restored(op: TracingOp, value: Symbolic, forward: TracingOp) -> None:
    """A gradient gets the shape of an operand, or of a sum that kept its axes. Only that tells which 1 is the batch."""
    shapes = [operand.shape for operand in forward.inputs] if has(forward.node, Trait.ELEMENTWISE) else []
    shapes += [op.trace.symbolic(forward.node.outputs[0]).shape] if forward.attr("keep_dims") else []
    alike = [shape for shape in shapes if shape and known(shape) == known(value.cells or ())]
    if len(alike) == 1:
        op.same(alike[0], value.cells)


def _link_copy(op: TracingOp, value: Symbolic, forward: TracingOp) -> None:
    """The gradient of a loop has its own copy of each constant that it needs."""
    if forward.kind in ("Slice", "Pad", "Tile") and value.shape and (numbers := known(value.cells or (Dim(),))):
        originals = [given.cells for given in forward.inputs[1:] if given.cells and known(given.cells) == numbers]
        op.same(value.cells, *originals[:1])


def _link_shape_of_input(op: TracingOp, value: Symbolic, forward: TracingOp, number: int) -> None:
    node = forward.node
    positional = has(node, Trait.ELEMENTWISE) or node.op in _POSITIONAL
    described = forward.inputs[number if positional and number < len(node.inputs) else 0]
    for shape in (described.contents, op.trace.symbolic(node.outputs[0]).shape):
        if shape is not None and value.cells is not None and known(shape) == known(value.cells):
            op.same(shape, value.cells)
            return


def _link_mean_divisor(op: TracingOp, value: Symbolic, forward: TracingOp) -> None:
    """The gradient of a static Mean divides by a float: the number of elements averaged."""
    if forward.kind != "Mean" or value.shape != () or value.cells is not None:
        return
    dims = tuple(forward.shape(0)[axis] for axis in reduced_axes(forward))
    sizes, stated = known(dims), op.node.outputs[0].constant()
    if sizes is None or stated is None or stated.dtype.kind != "f":
        return
    if stated == stated.dtype.type(math.prod(sizes)):
        op.trace.divisors[op.node] = op.multiplied(*dims)


def undoes_broadcast(op: TracingOp) -> bool:
    """Whether it is the Sum in the gradient of a broadcast. The Reshape that follows then decides the shape."""
    if op.kind != "Sum":
        return False
    axes, users = op.node.inputs[1].node, op.node.users
    if axes.op != "Const":
        return axes.op == "BroadcastGradientArgs"
    # Where shapes were static the axes are a constant, and releases differ on whether it lists axes of size 1.
    folded = _SUM_OF_GRADIENT.search(op.node.name) and [user.op for user in users] == ["Reshape"]
    if folded and any(dim.size == 1 for dim in op.shape(0)):
        op.trace.unbroadcasts[axes] = op.shape(0), users[0].outputs[0]
        return True
    return False


def is_folded_shape(constant: Node) -> bool:
    return bool(_SHAPE.search(constant.name))


def _counts_elements(constant: Node) -> bool:
    """A list has `num_elements` too, and that is its length."""
    return bool(_SIZE.search(constant.name)) and not any(user.op == "TensorListReserve" for user in constant.users)


def link_others(trace: Trace) -> None:
    """Any other was folded from an earlier tensor of just that shape: the one it is tied to, or else the latest."""
    by_shape: dict[tuple[Graph, tuple[int, ...]], list[Dims]] = {}
    by_size: dict[tuple[Graph, int], Dims] = {}
    for value, symbolic in trace.values.items():
        node, shape = value.node, symbolic.shape
        if in_gradient(node):
            continue
        if _is_measurable(trace, node):
            if shape and (sizes := known(shape)):
                by_shape.setdefault((node.graph, tuple(sizes)), []).append(shape)
                by_size[node.graph, math.prod(sizes)] = shape
        elif symbolic.cells and (stated := known(symbolic.cells)):
            if shape and _SHAPE.search(node.name):
                _link_shape(trace, node, by_shape.get((node.graph, tuple(stated)), [])[-_LOOK_BACK:])
            elif not shape and _counts_elements(node) and (source := by_size.get((node.graph, stated[0]))):
                trace.relations.append(Formula(node, symbolic.cells[0], lambda *sizes: math.prod(sizes), source))


def _link_shape(trace: Trace, constant: Node, candidates: list[Dims]) -> None:
    cells = trace.symbolic(constant.outputs[0]).cells or ()
    ties = [sum(cell.root is dim.root for cell, dim in zip(cells, shape, strict=True)) for shape in candidates]
    most = max(ties, default=0)
    best = [shape for shape, count in zip(candidates, ties, strict=True) if count == most]
    for cell, roots in zip(cells, _choices(best), strict=False):
        if cell.root in roots or cell.root.varies:
            continue
        if len(roots) > 1:
            trace.unsure += [(constant, cell, root) for root in roots]
        cell.merge(roots[0])


def _choices(candidates: list[Dims]) -> Iterator[list[Dim]]:
    """For each axis, the latest first. A 1 is taken from the latest tensor that has a batch of 1, if there is any."""
    batched = [shape for shape in candidates if any(dim.size == 1 and dim.root.varies for dim in shape)]
    for axis, dims in enumerate(zip(*reversed(candidates), strict=True)):
        yield [batched[-1][axis].root] if batched and dims[0].size == 1 else list({dim.root: None for dim in dims})


def _is_measurable(trace: Trace, node: Node) -> bool:
    """In a frozen graph, the shape may be that of a weight."""
    return node.op != "Const" or (bool(trace.changing) and node.outputs[0].kind == "float")


class RecentShapes:
    """Links a folded shape as it is traced, as far as there is no choice, since a reshape must know a batch of 1."""

    def __init__(self) -> None:
        self._by_sizes: dict[tuple[Graph, tuple[int, ...]], list[Dims]] = {}

    def note(self, node: Node, output: Symbolic) -> None:
        if node.op != "Const" or node.outputs[0].kind == "float":
            if output.shape and (sizes := known(output.shape)):
                self._by_sizes.setdefault((node.graph, tuple(sizes)), []).append(output.shape)
        elif output.shape and output.cells and _SHAPE.search(node.name):
            candidates = self._by_sizes.get((node.graph, tuple(known(output.cells) or ())), [])[-_LOOK_BACK:]
            for cell, (only, *others) in zip(output.cells, _choices(candidates), strict=False):
                if only.varies and not others:
                    cell.merge(only)


def extents(trace: Trace, resize: Node) -> tuple[Dims, Dims]:
    """The height and width before and after."""
    before, after = (trace.symbolic(values[0]).shape if values else () for values in (resize.inputs, resize.outputs))
    return (before or ())[1:3], (after or ())[1:3]


def link_upsampling(trace: Trace) -> None:
    """A feature map that is enlarged a whole number of times goes on being so when the picture's size changes.

    Where the picture's size was known, the graph holds the larger size as a constant, or as one times the factor.
    """
    for node in trace.order:
        before, after = extents(trace, node) if node.op in RESIZES else ((), ())
        if not before or len(before) != len(after) or known((*before, *after)) is None:
            continue
        product = node.inputs[-1].node
        factors = [trace.symbolic(value).cells or () for value in product.inputs] if product.op == "Mul" else []
        if repeated := next((cells for cells in factors if known(cells) == known(before)), None):
            for cell, dim in zip(repeated, before, strict=True):
                cell.merge(dim)
        elif not _takes_the_picture(node) or any(dim.root.computed for dim in before):
            for old, new in zip(before, after, strict=True):
                _suggest_same_scale(trace, node, old, new)


def _takes_the_picture(resize: Node) -> bool:
    """Such a resize brings any picture to the size that the model wants."""
    source = source_of(resize.inputs[0], {"ExpandDims", *ops_with(Trait.ELEMENTWISE)}).node
    return source.op == ARGUMENT or has(source, Trait.PLACEHOLDER)


def _suggest_same_scale(trace: Trace, node: Node, before: Dim, after: Dim) -> None:
    small, large = before.size or 0, after.size or 0
    if 1 < small < large:
        corner = 1 if node.attrs.get("align_corners") and large % small else 0
        scale, rest = divmod(large - corner, small - corner)
        if not rest:
            trace.suggestions.append(Formula(node, after, lambda size: (size - corner) * scale + corner, (before,)))

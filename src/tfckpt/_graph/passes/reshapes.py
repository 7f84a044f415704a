"""Reshapes as one would write them by hand, in a graph whose layers are raised.

TensorFlow's dense product takes a matrix, so much code folds [batch, length, width] to [batch * length, width] and
back. A layer op takes any number of axes, and needs neither. A reshape that stays takes its sizes from its own input,
and not from the model's, so a block of layers needs no sizes from outside.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tfckpt._graph.graph import ARGUMENT, Graph, Node, Value, is_channels_first
from tfckpt._graph.ops import Trait, has
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.ops.inference import infer_node, symbolic
from tfckpt._graph.ops.slices import strided_index
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, known, replaced
from tfckpt._graph.passes.bodies import is_well_formed
from tfckpt._graph.passes.dropout import AXES
from tfckpt._graph.passes.prune import without_unused
from tfckpt._graph.patterns import BIAS_ADDS, RESHAPES
from tfckpt._graph.rewrite import Rewriter, with_bodies
from tfckpt._graph.walks import follow, reach

_ON_THE_LAST_AXIS = ("Identity", "Softmax", "LogSoftmax", "_LayerNorm", "_Linear", *BIAS_ADDS)


class _Unfolded(NamedTuple):
    """A value of the new graph that has so many leading `axes` where the old one has only its rows."""

    value: Value
    axes: int

    @property
    def leading(self) -> Dims:
        return _dims(self.value)[: self.axes]


def with_plain_reshapes(graph: Graph, equal_sizes: Sequence[Sequence[tuple[int, int]]] = ()) -> Graph:
    """Each of `equal_sizes` lists the arguments and the axes that have one size."""
    return without_unused(_Reshaper(graph).run(equal_sizes))


def _dims(value: Value) -> Dims:
    return symbolic(value).shape or ()


def _is_same(a: Dim, b: Dim) -> bool:
    return a is b or (a.size is not None and a.size == b.size)


def _match(a: Dims, b: Dims) -> bool:
    """For two shapes with as many elements. Where all sizes but one are equal, so is that one."""
    return len(a) == len(b) and sum(not _is_same(x, y) for x, y in zip(a, b, strict=True)) <= 1


def _count(dims: Dims) -> int | None:
    sizes = known(dims)
    return None if sizes is None else math.prod(sizes)


def _row_slots(node: Node) -> Sequence[int]:
    """The inputs that have the result's rows, for an op that treats each row on its own. Others are for all rows."""
    shape = node.outputs[0].shape if len(node.outputs) == 1 else None
    if not shape or len(shape) > 2 or None in shape[1:] or AXES in node.attrs or is_channels_first(node):
        return ()
    if node.op == "MatMul":
        return [0] if node.inputs[1].node.op == "Const" and not node.attrs["transpose_a"] else ()
    if node.op in ("_Embedding", "OneHot"):
        return [int(node.op == "_Embedding")] if len(shape) == 2 and node.attrs.get("axis", -1) == -1 else ()
    if node.op in _ON_THE_LAST_AXIS:
        is_plain = node.attrs.get("axis", -1) == -1 and node.attrs.get("axes", 1) == 1
        return [0] if is_plain and len(shape) == len(node.inputs[0].shape or ()) == 2 else ()
    if not has(node, Trait.ELEMENTWISE) or any(value.shape is None for value in node.inputs):
        return ()
    return [slot for slot, value in enumerate(node.inputs) if len(value.shape or ()) == len(shape)]


def _first_rows(node: Node) -> Dims | None:
    """The shape of `table[:length]`, with that very length. A table that is too short fails in any case."""
    begin, end, strides = (symbolic(value).cells for value in node.inputs[1:])
    if (
        begin is None
        or end is None
        or strides is None
        or len(_dims(node.inputs[0])) != len(shape := _dims(node.outputs[0]))
    ):
        return None
    for axis, item in enumerate(strided_index(node.attrs, begin, end, strides)):
        if not isinstance(item, slice):
            return None
        if shape[axis].size is None and item.stop and item.step.size == 1 and (not item.start or item.start.size == 0):
            shape = replaced(shape, axis, item.stop)
    return shape


def _is_restored(fold: Node) -> bool:
    """Whether the rows go through layers, and then get their axes again."""
    later = reach([fold], lambda node: node.users if node is fold or _row_slots(node) else ())
    return any(node.op == "Reshape" and len(node.outputs[0].shape or ()) > 2 for node in later)


class _Reshaper:
    def __init__(self, graph: Graph) -> None:
        self.rewriter = Rewriter(graph)
        self.unfolded: dict[Value, _Unfolded] = {}

    def run(self, equal_sizes: Sequence[Sequence[tuple[int, int]]] = ()) -> Graph:
        rewriter, old = self.rewriter, self.rewriter.old
        arguments = [rewriter.copy(value.node).outputs[0] for value in old.arguments]
        for places in equal_sizes:
            size = Dim()
            for number, axis in places:
                shape = _dims(arguments[number])
                rewriter.new.symbols[arguments[number]] = Symbolic(replaced(shape, axis, size))
        for node in old.order:
            if is_well_formed(node):
                self._infer(rewriter.copy(node, attrs=with_bodies(node, lambda _, body: _Reshaper(body).run())))
            elif node.op == "Reshape" and not node.after:
                self._reshape(node)
            elif node.op != ARGUMENT and not self._on_rows(node):
                self._infer(rewriter.copy(node))
        return rewriter.finish()

    def _infer(self, twin: Node) -> None:
        """For the symbols alone. The shapes are known already."""
        shapes = [value.shape for value in twin.outputs]
        if twin.op != "Const":
            infer_node(twin)
        if twin.op == "StridedSlice" and twin.inputs[0].node.op == "Const" and (rows := _first_rows(twin)):
            twin.graph.symbols[twin.outputs[0]] = Symbolic(rows)
        for value, shape in zip(twin.outputs, shapes, strict=True):
            value.shape = value.shape if shape is None else shape

    def _on_rows(self, node: Node) -> bool:
        slots = _row_slots(node)
        rows = [self.unfolded[node.inputs[slot]] for slot in slots if node.inputs[slot] in self.unfolded]
        if not rows or len(rows) < len(slots) or not all(_match(rows[0].leading, other.leading) for other in rows):
            return False
        inputs, output = self.rewriter.inputs(node), node.outputs[0]
        if len({(value.shape or ())[:1] for value in (output, *(node.inputs[slot] for slot in slots))}) > 1:
            return False
        for slot, given in zip(slots, rows, strict=True):
            inputs[slot] = given.value
        if node.op == "MatMul":
            attrs = {"T": output.dtype, "adj_x": False, "adj_y": node.attrs["transpose_b"]}
            twin = self.rewriter.copy(node, op="BatchMatMulV2", inputs=inputs, attrs=attrs)
        else:
            twin = self.rewriter.copy(node, inputs=inputs)
        result = twin.outputs[0]
        result.shape = result.stated = (*(dim.size for dim in rows[0].leading), *(output.shape or ())[1:])
        self._infer(twin)
        self._fold(output, _Unfolded(result, rows[0].axes))
        return True

    def _fold(self, old: Value, whole: _Unfolded) -> None:
        """What does need the matrix gets it. If nothing does, it is pruned."""
        self.unfolded[old] = whole
        shape = old.shape or ()
        rows = Builder(self.rewriter.new, old.node.name).op("Reshape", whole.value, [-1, *shape[1:]], name="rows")
        rows.shape = rows.stated = shape
        self.rewriter[old] = rows

    def _reshape(self, node: Node) -> None:
        output, twin = node.outputs[0], self.rewriter.copy(node)
        self._infer(twin)
        given, after = twin.inputs[0], _dims(twin.outputs[0])
        x = follow(given, self._before_reshape)
        if not after or not _dims(x) or x.node.op == "Const" or 0 in [dim.size for dim in (*after, *_dims(x))]:
            return
        if len(after) <= 2 and _is_restored(node) and (whole := self._with_leading_axes(node, x, after[1:])):
            self._fold(output, whole)
        elif result := self._reshaped(node, x, after) or self._reshaped(node, given, after):
            self.rewriter[output] = result
            if result not in (x, given):
                self._swap_names(twin, result.node)

    def _swap_names(self, unused: Node, result: Node) -> None:
        """The result keeps the name that the model has for it."""
        unused.name, result.name = result.name, unused.name
        nodes = self.rewriter.new.nodes
        del nodes[result.name]
        nodes[unused.name], nodes[result.name] = unused, result

    def _before_reshape(self, value: Value) -> Value | None:
        return value.node.inputs[0] if value.node.op in RESHAPES and _dims(value.node.inputs[0]) else None

    def _with_leading_axes(self, node: Node, x: Value, tail: Dims) -> _Unfolded | None:
        before, width = _dims(x), _count(tail)
        counts = (count for count in range(1, len(before) + 1) if width and _count(before[count:]) == width)
        count = next(counts, 0)
        whole = self._reshaped(node, x, (*before[:count], *tail)) if count > 1 else None
        return None if whole is None else _Unfolded(whole, count)

    def _reshaped(self, node: Node, x: Value, after: Dims) -> Value | None:
        """None where a size has to come from another tensor."""
        build, before = Builder(self.rewriter.new, node.name, node.origin), _dims(x)
        pairs = zip(before, after, strict=False)
        if _match(before, after) and all(old.size is not None or new.size is None for old, new in pairs):
            return x
        if (
            known(before) is None
            and len(before) < len(after)
            and _match(before, tuple(dim for dim in after if dim.size != 1))
        ):
            for axis in (axis for axis, dim in enumerate(after) if dim.size == 1):
                x = build.op("ExpandDims", x, axis)
            return x
        if (sizes := _own_sizes(build, x, after)) is None:
            return None
        result = build.op("Reshape", x, build.vector(sizes))
        result.shape = result.stated = tuple(dim.size for dim in after)
        return result


def _own_sizes(build: Builder, x: Value, after: Dims) -> list[int | Value] | None:
    """One open size is -1: the one that x lacks, or else the last."""
    before = _dims(x)
    kept = next((count for count in range(len(before), 0, -1) if _keeps(before, after, count)), 0)
    open_axes = [axis for axis, dim in enumerate(after) if dim.size is None]
    lacking = [axis for axis in open_axes if axis >= kept and after[axis] not in before] or open_axes[-1:]
    if len(lacking) > 1:
        return None
    sizes: list[int | Value] = [-1 if dim.size is None else dim.size for dim in after]
    for axis in (axis for axis in open_axes if axis not in lacking):
        sizes[axis] = build.size(x, axis if axis < kept else before.index(after[axis]))
    return sizes


def _keeps(before: Dims, after: Dims, count: int) -> bool:
    """Whether a reshape leaves so many leading axes as they are."""
    rest = _count(before[count:])
    return rest is not None and rest == _count(after[count:]) and _match(before[:count], after[:count])

"""Common code in which a number comes from an input's size, though no shape ties the two."""

from __future__ import annotations

import operator

from tfckpt._edit.resize.axes.relations import Product, Requirement
from tfckpt._edit.resize.axes.trace import Limit, Trace
from tfckpt._edit.resize.axes.tracing_op import TracingOp
from tfckpt._graph.graph import Node, Value
from tfckpt._graph.ops import Trait, has, source_of
from tfckpt._graph.ops.symbols import Dim, Dims, Symbolic, sizes
from tfckpt._graph.patterns import ADDS, RESHAPES
from tfckpt._graph.shapes import PartialShape
from tfckpt._graph.walks import reach
from tfckpt._lazy import np

#: Each element of their result is one of their first input's.
MOVES = (*RESHAPES, "Transpose", "Tile", "BroadcastTo")
_SLICES = ("Slice", "StridedSlice")


def mark_rows(op: TracingOp, output: Symbolic) -> None:
    """A range, or noise, for a batch of 1 must grow with the batch. It would be wrong to broadcast it."""
    node, rows = op.node, (output.shape or (Dim(),))[0]
    if rows.size == 1 and op.may_follow(rows) and (node.op == "Range" or _is_noise(node)):
        rows.root.varies = True


def _is_noise(node: Node) -> bool:
    """Whether it draws random numbers, and not for a variable's first values."""

    def onward(step: Node) -> list[Node]:
        goes_on = step is node or step.op in (*MOVES, "Qr") or has(step, Trait.ELEMENTWISE | Trait.PASSES)
        return list(step.users) if goes_on else []

    return has(node, Trait.RANDOM) and not any(has(step, Trait.ASSIGNS) for step in reach([node], onward))


def link_idioms(trace: Trace) -> None:
    for node, dim, start, length, _ in trace.windows:
        if node.op in _SLICES and start.size == 0 and length.root.varies and not dim.root.varies:
            trace.limits.append(Limit(node, length, dim))
    for node, dim, ids in trace.lookups:
        if len(dim.root.factors) == 2:
            _link_offsets(trace, ids, *dim.root.factors)
        elif not dim.root.varies and (steps := _counted(trace, ids)) and steps.root.varies:
            trace.limits.append(Limit(node, steps, dim))
            trace.relations.append(Requirement(node, operator.le, (steps, dim)))
    _link_flattened(trace)
    _link_shifted(trace)
    for node in trace.order:
        if node.op == "Equal" and _is_asserted(node):
            cells = (trace.symbolic(value).cells or () for value in node.inputs)
            for one, other in zip(*cells, strict=False):
                if one.size == other.size == 1:
                    one.merge(other)


def _link_flattened(trace: Trace) -> None:
    """Where flattened logits meet flattened labels, the two have the same batch and the same length."""
    factors: dict[tuple[Dim, PartialShape], Dims] = {}
    for product in (relation for relation in trace.relations if type(relation) is Product):
        if product.node.op == "Reshape" and product.total.root.varies and len(product.parts) > 1:
            first = factors.setdefault((product.total.root, sizes(product.parts)), product.parts)
            for one, other in zip(first, product.parts, strict=True):
                one.merge(other)


def _link_shifted(trace: Trace) -> None:
    """Where `logits[:, :-1]` meets `labels[:, 1:]`, the two are as long."""
    cut: dict[tuple[Dim, int | None], Dim] = {}
    for node, dim, _, length, _ in trace.windows:
        if node.op in _SLICES and dim.root.varies and length.root.computed and length.size not in (1, None):
            cut.setdefault((length.root, dim.size), dim).merge(dim)


def _is_asserted(node: Node) -> bool:
    later = reach([node], lambda step: step.users if step.op in ("Equal", "All") else ())
    return any(has(step, Trait.CHECKS) or step.op == "_Assert" for step in later)


def _counted(trace: Trace, ids: Value) -> Dim | None:
    """The length of the range from 0 that the ids are."""
    ids = source_of(ids, (*MOVES, "Cast"))
    if ids.node.op in ADDS:
        others = [value for value in ids.node.inputs if _only_cell(trace, value).size != 0]
        ids = others[0] if len(others) == 1 else ids
    steps = [dim for dim in trace.symbolic(ids).shape or () if dim.size != 1]
    if ids.node.op == "Range":
        return steps[0] if steps and steps[0].root is _only_cell(trace, ids.node.inputs[1]).root else None
    values = ids.constant()
    counts = values is not None and values.ndim and bool((values == np.arange(values.shape[-1])).all())
    return steps[-1] if counts and steps else None


def _only_cell(trace: Trace, value: Value) -> Dim:
    symbolic = trace.symbolic(value)
    return symbolic.cells[0] if symbolic.cells and symbolic.shape == () else Dim()


def arithmetic_behind(ids: Value) -> set[Node]:
    """The ops that put an index together."""

    def sources(node: Node) -> list[Node]:
        is_step = node.op in (*MOVES, "Pack", "ConcatV2") or has(node, Trait.ELEMENTWISE | Trait.PASSES)
        return [value.node for value in (node.inputs[:1] if node.op in MOVES else node.inputs)] if is_step else []

    return reach([ids.node], sources)


def _link_offsets(trace: Trace, ids: Value, batch: Dim, length: Dim) -> None:
    """A step of each example is picked from all their steps by `range(batch) * length + position`."""
    for product in (node for node in arithmetic_behind(ids) if node.op == "Mul"):
        for rows, factor in (product.inputs, product.inputs[::-1]):
            counting, step = source_of(rows, RESHAPES), _only_cell(trace, factor)
            count = (trace.symbolic(counting).shape or (Dim(),))[0]
            if counting.node.op == "Range" and count.size in (None, batch.size) and step.size == length.size:
                step.merge(length)
                count.merge(batch)

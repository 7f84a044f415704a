"""Constants that TensorFlow put in place of `shape(x)` or `size(x)` because x's shape was static.

No edge leads from x to such a constant. Most are tied to it by what they feed, but some feed only a
divisor, and a stale one would quietly rescale a loss or a gradient. Their names say what they are.
"""

from __future__ import annotations

import math
import re

from tfckpt._graph.axes.dims import Dim, Dims, Value, known
from tfckpt._graph.axes.op import Op, Trace
from tfckpt._graph.axes.relations import Formula
from tfckpt._graph.axes.rules_math import BROADCASTING, product, reduced_axes
from tfckpt._graph.graph import Port

_GRADIENT = re.compile(
    r"(?:^|[/>])gradients(?:_\d+)?/(.+)_grad(?:_\d+)?/(Shape|Const)(?:_(\d+))?(?:/shape_as_tensor)?$"
)
_SHAPE = re.compile(r"(?:^|[/>])(?:Shape|values/shape|weights/shape)(?:_\d+)?(?:/shape_as_tensor)?$")
_SIZE = re.compile(r"(?:^|[/>])(?:Size|num_elements)(?:_\d+)?$")
_POSITIONAL = {*BROADCASTING.split(), "ConcatV2", "Einsum", "BatchMatMulV2", "BatchMatMulV3"}
_LOOK_BACK = 200


def in_gradient(name: str) -> bool:
    return "_grad/" in name or "gradients/" in name


def link_gradient(op: Op, value: Value) -> None:
    """A gradient's constant is named after the op that it differentiates."""
    trace, found = op.trace, _GRADIENT.search(op.name)
    if not found:
        return
    # The gradient of a function F is a function named F_grad_N.
    function = trace.graph.function_of(op.name).rpartition("_grad_")[0]
    name = f"{function}>{found[1]}" if function else found[1]
    forward, number = (
        Op(trace, name.replace(">", "_rewritten>") if name not in trace.graph.nodes else name),
        int(found[3] or 0),
    )
    inputs = forward.inputs
    if found[2] == "Const":
        _link_mean_divisor(op, value, forward)
        return
    described = inputs[number if forward.kind in _POSITIONAL and number < len(inputs) else 0]
    first = described.store.shapes.get(0) if described.store else described.shape
    for shape in (first, trace.values[Port(forward.name, 0)].shape):
        if shape is not None and value.cells is not None and known(shape) == known(value.cells):
            op.same(shape, value.cells)
            return


def _link_mean_divisor(op: Op, value: Value, forward: Op) -> None:
    """The gradient of a static Mean divides by a float: the number of elements averaged."""
    if forward.kind != "Mean" or value.shape != () or value.cells is not None:
        return
    dims = tuple(forward.shape(0)[axis] for axis in reduced_axes(forward))
    sizes, stated = known(dims), op.trace.graph.constant(op.name)
    if sizes is None or stated is None or stated.dtype.kind != "f":
        return
    if stated == stated.dtype.type(math.prod(sizes)):
        op.trace.counts[op.name] = op.formula(product, *dims)


def link_others(trace: Trace) -> None:
    """Any other was folded from an earlier tensor of just that shape: the one it is tied to, or else the latest."""
    by_shape: dict[tuple[int, ...], list[Dims]] = {}
    by_size: dict[int, Dims] = {}
    for (name, _), value in trace.values.items():
        sizes = known(value.shape or ())
        if in_gradient(name):
            continue
        if trace.graph.op(name) != "Const":
            if value.shape and sizes:
                by_shape.setdefault(tuple(sizes), []).append(value.shape)
                by_size[math.prod(sizes)] = value.shape
        elif value.cells and (stated := known(value.cells)):
            if value.shape and _SHAPE.search(name):
                _link_shape(value.cells, by_shape.get(tuple(stated), [])[-_LOOK_BACK:])
            elif not value.shape and _SIZE.search(name) and stated[0] in by_size:
                trace.relations.append(Formula(name, value.cells[0], product, by_size[stated[0]]))


def _link_shape(cells: Dims, candidates: list[Dims]) -> None:
    def tied(cell: Dim, dim: Dim) -> bool:
        return cell.root is dim.root

    best = max(reversed(candidates), key=lambda shape: sum(map(tied, cells, shape)), default=())
    for cell, dim in zip(cells, best, strict=False):
        cell.merge(dim)

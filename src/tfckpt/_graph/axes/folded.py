"""Constants that TensorFlow put in place of `shape(x)` or `size(x)` because x's shape was static.

No edge leads from x to such a constant. Most are tied to it by what they feed, but some feed only a
divisor, and a stale one would quietly rescale a loss or a gradient. Their names say where they came from.
"""

from __future__ import annotations

import math
import re

from tfckpt._graph.axes.dims import Dims, Value, known
from tfckpt._graph.axes.op import Op, Trace
from tfckpt._graph.axes.rules_math import BROADCASTING, product, reduced_axes
from tfckpt._graph.graph import Port

_GRADIENT = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+)_grad(?:_\d+)?/(Shape|Const)(?:_(\d+))?$")
_LOSS_WEIGHTS = re.compile(r"(?:broadcast_weights/ones_like/Shape|/values/shape|/num_elements(?:_\d+)?)$")
_POSITIONAL = {*BROADCASTING.split(), "ConcatV2"}
_LOOK_BACK = 200


def in_gradient(name: str) -> bool:
    return "_grad/" in name or "gradients/" in name


def _forward_op(trace: Trace, name: str) -> Op | None:
    graph = trace.graph
    inputs = [trace.values.get(source) for source in graph.inputs(name)]
    present = [value for value in inputs if value is not None]
    return Op(trace, graph.nodes[name], present) if present and len(present) == len(inputs) else None


def _from_gradient(op: Op, value: Value, forward: Op, kind: str, number: int) -> None:
    if kind == "Const":
        _mean_divisor(op, value, forward)
        return
    first = forward.inputs[0]
    positional = forward.kind in _POSITIONAL and number < len(forward.inputs)
    options = (
        [forward.inputs[number].shape] if positional else [first.store.shapes.get(0) if first.store else first.shape]
    )
    output = op.trace.values.get(Port(forward.name, 0))
    for shape in (*options, output.shape if output else None):
        if shape is not None and value.cells is not None and known(shape) == known(value.cells):
            op.same(shape, value.cells)
            break


def _mean_divisor(op: Op, value: Value, forward: Op) -> None:
    """The gradient of a static Mean divides by a float: the number of elements averaged."""
    if forward.kind != "Mean" or value.shape != () or value.cells is not None:
        return
    dims = tuple(forward.shape(0)[axis] for axis in reduced_axes(forward))
    sizes, stated = known(dims), op.trace.graph.constant(op.name)
    if sizes is None or stated is None or stated.dtype.kind != "f" or stated != stated.dtype.type(math.prod(sizes)):
        return
    op.trace.counts[op.name] = product(op, dims)


def _from_loss(op: Op, value: Value) -> None:
    """tf.losses counts the elements of the tensor that was computed just before."""
    stated = known(value.cells or ())
    for (output, earlier), _ in zip(reversed(op.trace.values.items()), range(_LOOK_BACK), strict=False):
        sizes = known(earlier.shape or ())
        if not (stated and sizes and earlier.shape) or op.trace.graph.op(output.node) in ("Const", "Fill"):
            continue
        if stated == (sizes if value.shape else [math.prod(sizes)]):
            dims: Dims = earlier.shape if value.shape else (product(op, earlier.shape),)
            op.same(dims, value.cells)
            break


def link(op: Op, value: Value) -> None:
    """Tie a constant to the tensor that it was folded from, if it is one of those."""
    if found := _GRADIENT.search(op.name):
        if forward := _forward_op(op.trace, found[1]):
            _from_gradient(op, value, forward, found[2], int(found[3] or 0))
    elif _LOSS_WEIGHTS.search(op.name):
        _from_loss(op, value)

"""Raising batch norms and layer norms.

The recogniser looks through reshapes and casts, since it only has to tell the weights apart. Here the formula must hold
just as the graph has it, or the arithmetic stays.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Value, is_channels_first
from tfckpt._graph.ops import source_of
from tfckpt._graph.passes.fold import FOLDED
from tfckpt._graph.patterns import Match, Matcher, Name, op, scalar_of
from tfckpt._graph.shapes import PartialShape
from tfckpt._layers.raising.layer_ops import LayerOpBuilder, Raising, is_float32
from tfckpt._layers.recognise import Layer
from tfckpt._layers.recognise.normalisation import EPSILON, FUSED_PARTS, MEAN, NORM, OFFSET, SCALE, SCALED, VARIANCE, X
from tfckpt._lazy import np

_EXACTLY = Matcher(through=lambda value: value)
_AXES, _SQUARED = Name(), Name()
_MEAN_SQUARE = Name(op("Mean", _SQUARED))
_BY_SQUARES = _MEAN_SQUARE - op("Square", MEAN)
_DEVIATION = op("Square", X - MEAN)


def raise_norm(layer: Layer) -> Raising | None:
    if layer.node.op not in FUSED_PARTS:
        return _written_out(layer)
    return _fused_layer_norm(layer) if layer.node.attrs.get("is_training") else _fused_batch_norm(layer)


def _filled(build: LayerOpBuilder, sizes: PartialShape, number: int) -> Value:
    constant = build.constant(np.full([size or 0 for size in sizes], number, np.float32))
    constant.node.attrs = {**constant.node.attrs, FOLDED: True}
    return constant


def _fused_batch_norm(layer: Layer) -> Raising | None:
    node, output = layer.node, layer.output
    parts = dict(zip(FUSED_PARTS[node.op], node.inputs[1:], strict=True))
    gives_more = any(value.is_used for value in node.outputs[1:])
    if gives_more or output.shape is None or not node.attrs.get("scale_after_normalization", True):
        return None
    attrs = {
        "epsilon": float(node.attrs.get("epsilon", node.attrs.get("variance_epsilon"))),
        "axis": 1 - len(output.shape) if is_channels_first(node) else -1,
        "momentum": node.attrs.get("_momentum"),
    }
    inputs = [node.inputs[0], parts["scale"], parts["offset"], parts["mean"], parts["variance"]]
    return Raising(output, lambda build: build.layer("_BatchNorm", [build.rewriter[v] for v in inputs], **attrs))


def _own_sizes(value: Value) -> PartialShape:
    """Its shape without the leading ones."""
    shape = value.shape or ()
    while len(shape) > 1 and shape[0] == 1:
        shape = shape[1:]
    return shape


def _fits(weight: Value, sizes: PartialShape, x: Value) -> bool:
    return _own_sizes(weight) == sizes and len(weight.shape or ()) <= len(x.shape or ())


def _raised(
    output: Value, name: str, x: Value, found: Match, sizes: PartialShape, statistics: Sequence[Value], **attrs: Any
) -> Raising | None:
    """A scale or an offset that has other sizes than the norm's own is applied after it."""
    later = [part for part in (SCALE, OFFSET) if part in found and not _fits(found[part], sizes, x)]
    later += [OFFSET] if later == [SCALE] and OFFSET in found else []

    def write(build: LayerOpBuilder) -> Value:
        new = build.rewriter
        scale, offset = (
            new[found[part]] if part in found and part not in later else _filled(build, sizes, idle)
            for part, idle in ((SCALE, 1), (OFFSET, 0))
        )
        inputs = [new[x], scale, offset, *(new[value] for value in statistics)]
        result = build.layer(name, inputs, axis=-len(sizes), **attrs)
        for part in later:
            result = build.op("Mul" if part is SCALE else "AddV2", result, new[found[part]])
        return result

    return Raising(output, write) if is_float32(x) and None not in sizes else None


def _written_out(layer: Layer) -> Raising | None:
    (x,) = layer.inputs
    own = {output for node in layer.nodes for output in node.outputs}
    tests = {X: lambda value: value is x, EPSILON: lambda value: scalar_of(value) is not None}
    tests |= dict.fromkeys((SCALE, OFFSET), lambda value: value not in own or _is_constant(value))
    found = _EXACTLY.match(NORM, layer.output, tests)
    if found is None or x.shape is None:
        return None
    mean, variance, epsilon = found[MEAN], found[VARIANCE], scalar_of(found[EPSILON])
    if _is_constant(mean) and _is_constant(variance):
        sizes = _own_sizes(mean)
        is_one_axis = 0 < len(sizes) < len(x.shape) and set(sizes[1:]) <= {1} and x.shape[-len(sizes)] == sizes[0]
        if not (is_one_axis and _fits(mean, sizes, x) and _fits(variance, sizes, x)):
            return None
        return _raised(layer.output, "_BatchNorm", x, found, sizes, [mean, variance], epsilon=epsilon, momentum=None)
    count, averaged = _trailing_mean(mean)
    if averaged is not x or not _is_variance(variance, x, count):
        return None
    return _raised(layer.output, "_LayerNorm", x, found, x.shape[-count:], [], epsilon=epsilon)


def _is_constant(value: Value) -> bool:
    return source_of(value, ["Reshape", "ExpandDims"]).node.op == "Const"


def _trailing_mean(value: Value) -> tuple[int, Value | None]:
    """For a mean over the last axes, which it keeps with a size of 1: how many they are, and what it is the mean of."""
    found = _EXACTLY.match(op("Mean", X, _AXES), source_of(value, ["ExpandDims", "Squeeze"]))
    axes, shape = (found[_AXES].constant(), found[X].shape) if found else (None, None)
    if found is None or axes is None or not shape:
        return 0, None
    chosen = sorted({axis % len(shape) for axis in axes.reshape(-1).tolist()})
    first = len(shape) - len(chosen)
    fits = chosen == list(range(first, len(shape))) and value.shape == shape[:first] + (1,) * len(chosen)
    return (len(chosen), found[X]) if chosen and fits else (0, None)


def _is_variance(variance: Value, x: Value, count: int) -> bool:
    """It is the mean of the squared deviations, or the mean square less the squared mean."""
    tests = {X: lambda value: value is x, MEAN: lambda value: _trailing_mean(value) == (count, x)}
    by_squares = _EXACTLY.match(_BY_SQUARES | op("Maximum", _BY_SQUARES, 0), variance, tests)
    axes, averaged = _trailing_mean(by_squares[_MEAN_SQUARE] if by_squares else variance)
    squares = op("Square", X) if by_squares else _DEVIATION
    return axes == count and averaged is not None and _EXACTLY.match(squares, averaged, tests) is not None


def _fused_layer_norm(layer: Layer) -> Raising | None:
    """Keras reshapes x to [1, rows, width, 1], has the op normalise each row as a channel, and reshapes it back."""
    node = layer.node
    rows, *weights = node.inputs[:3]
    x = rows.node.inputs[0] if rows.node.op == "Reshape" else rows
    restored = [user.outputs[0] for user in node.users if user.op == "Reshape" and user.inputs[0] is node.outputs[0]]
    if layer.kind != "layer norm" or node.attrs["data_format"] != "NCHW" or len(restored) != 1 or not x.shape:
        return None
    if [Evaluator().filling(value) for value in weights] != [1, 0] or not _has_shape_of(restored[0], x):
        return None
    batch, _, *rest = rows.shape or (None, None)
    tails = (x.shape[first:] for first in reversed(range(len(x.shape))))
    sizes = next((tail for tail in tails if _product(tail) == _product(rest)), None)
    output = restored[0] if layer.output is node.outputs[0] else layer.output
    found = _EXACTLY.match(SCALED, output, {X: lambda value: value is restored[0]})
    if batch != 1 or sizes is None or not _product(sizes) or found is None:
        return None
    return _raised(output, "_LayerNorm", x, found, sizes, [], epsilon=float(node.attrs["epsilon"]))


def _product(sizes: Sequence[int | None]) -> int:
    return math.prod(size or 0 for size in sizes)


def _has_shape_of(reshaped: Value, x: Value) -> bool:
    is_measured = _EXACTLY.match(op("Shape", X), reshaped.node.inputs[1], {X: lambda value: value is x})
    return bool(is_measured) or (reshaped.shape == x.shape and (x.shape or ()).count(None) < 2)

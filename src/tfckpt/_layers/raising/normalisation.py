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
from tfckpt._graph.patterns import RESHAPES, Match, Matcher, Name, op, scalar_of
from tfckpt._graph.shapes import PartialShape
from tfckpt._layers.raising.layer_ops import LayerOpBuilder, Raising, has_shape_of, is_float32, turned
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
    }
    inputs = [node.inputs[0], parts["scale"], parts["offset"], parts["mean"], parts["variance"]]

    def write(build: LayerOpBuilder) -> Value:
        momentum = node.attrs.get("_momentum", build.momentum)
        given = [build.rewriter[value] for value in inputs]
        for slot, idle in ((1, 1), (2, 0)):  # the op needs a scale and an offset, even if the layer has none
            weight = inputs[slot]
            is_constant = weight.node.op == "Const" and weight.node.name in build.frozen and is_float32(weight)
            if is_constant and Evaluator().filling(weight) == idle:
                given[slot] = _filled(build, weight.shape or (), idle)
        return build.layer("_BatchNorm", given, momentum=momentum, **attrs)

    return Raising(output, write)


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
        own = {"momentum": build.momentum} if statistics else {}
        result = build.layer(name, inputs, axis=-len(sizes), **attrs, **own)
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
        return _raised(layer.output, "_BatchNorm", x, found, sizes, [mean, variance], epsilon=epsilon)
    axes, averaged = _mean_over(mean)
    if averaged is not x or not _is_variance(variance, x, axes):
        return None
    if axes[0] == len(x.shape) - len(axes):
        return _raised(layer.output, "_LayerNorm", x, found, x.shape[axes[0] :], [], epsilon=epsilon)
    return _along_other_axes(layer.output, x, found, axes, epsilon)


def _along_other_axes(output: Value, x: Value, found: Match, axes: list[int], epsilon: float | None) -> Raising | None:
    """Such as channels that come first. They are moved to the end and back. An instance norm's weights do not fit."""
    shape, weights = x.shape or (), [found[part] for part in (SCALE, OFFSET) if part in found]
    sizes = tuple(shape[axis] for axis in axes)
    spread = tuple(size if axis in axes else 1 for axis, size in enumerate(shape))[axes[0] :]
    if not weights or 0 in axes or None in sizes or not is_float32(x) or not all(_fits(w, spread, x) for w in weights):
        return None
    given = list(range(len(shape)))
    order = [*(axis for axis in given if axis not in axes), *axes]

    def write(build: LayerOpBuilder) -> Value:
        def weight(part: Name, idle: int) -> Value:
            if part not in found:
                return _filled(build, sizes, idle)
            value = build.rewriter[source_of(found[part], RESHAPES)]
            return value if value.shape == sizes else build.op("Reshape", value, sizes)

        inputs = [turned(build, build.rewriter[x], given, order), weight(SCALE, 1), weight(OFFSET, 0)]
        return turned(build, build.layer("_LayerNorm", inputs, axis=-len(axes), epsilon=epsilon), order, given)

    return Raising(output, write)


def _is_constant(value: Value) -> bool:
    return source_of(value, RESHAPES).node.op == "Const"


def _mean_over(value: Value) -> tuple[list[int], Value | None]:
    """For a mean that keeps its axes with a size of 1: those axes, and what it is the mean of."""
    found = _EXACTLY.match(op("Mean", X, _AXES), source_of(value, ["ExpandDims", "Squeeze"]))
    axes, shape = (found[_AXES].constant(), found[X].shape) if found else (None, None)
    if found is None or axes is None or not shape:
        return [], None
    chosen = sorted({axis % len(shape) for axis in axes.reshape(-1).tolist()})
    fits = value.shape == tuple(1 if axis in chosen else size for axis, size in enumerate(shape))
    return (chosen, found[X]) if chosen and fits else ([], None)


def _is_variance(variance: Value, x: Value, axes: list[int]) -> bool:
    """It is the mean of the squared deviations, or the mean square less the squared mean."""
    tests = {X: lambda value: value is x, MEAN: lambda value: _mean_over(value) == (axes, x)}
    by_squares = _EXACTLY.match(_BY_SQUARES | op("Maximum", _BY_SQUARES, 0), variance, tests)
    own, averaged = _mean_over(by_squares[_MEAN_SQUARE] if by_squares else variance)
    squares = op("Square", X) if by_squares else _DEVIATION
    return own == axes and averaged is not None and _EXACTLY.match(squares, averaged, tests) is not None


def _fused_layer_norm(layer: Layer) -> Raising | None:
    """Keras reshapes x to [1, rows, width, 1], has the op normalise each row as a channel, and reshapes it back."""
    node = layer.node
    rows, *weights = node.inputs[:3]
    x = rows.node.inputs[0] if rows.node.op == "Reshape" else rows
    restored = [user.outputs[0] for user in node.users if user.op == "Reshape" and user.inputs[0] is node.outputs[0]]
    if layer.kind != "layer norm" or node.attrs["data_format"] != "NCHW" or len(restored) != 1 or not x.shape:
        return None
    if [Evaluator().filling(value) for value in weights] != [1, 0] or not has_shape_of(restored[0], x):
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

"""Layers that join several tensors, and their masks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from tfckpt._graph.graph import Value, rank_of
from tfckpt._readers.keras.builder import LayerBuilder, integers, known_rank
from tfckpt._readers.keras.catalog import Is, LayerClass, Masks
from tfckpt._readers.keras.layers.normalisation import unit_length
from tfckpt._readers.keras.releases import DOT_HAS_ONE_BATCH_AXIS, Release
from tfckpt._readers.keras.type_promotion import alike, divide, factors

#: The others have the name of their op.
_OPS = {"Add": "AddV2", "Average": "AddV2", "Subtract": "Sub", "Multiply": "Mul"}


def _unites_masks(release: Release) -> bool:
    """Whether a step counts if it does in any input. In earlier releases it had to count in all of them."""
    return release.version >= (3, 4)


def _loses_masks(release: Release) -> bool:
    return (3,) <= release.version < (3, 4)


def _alike(build: LayerBuilder, inputs: Sequence[Value]) -> list[Value]:
    """Whole numbers stay whole unless they meet floats."""
    return alike(build, *map(build.autocast, inputs))


def _same_rank(build: LayerBuilder, inputs: list[Value]) -> list[Value]:
    """Keras adds the missing axes after the batch."""
    if any(value.shape is None for value in inputs):
        known = [value for value in inputs if value.shape is not None]
        if not known or build.release.major == 1:
            return inputs
        return [_raised_at_run_time(build, value, inputs) for value in inputs]
    most, raised = max(map(known_rank, inputs)), []
    for value in inputs:
        for _ in range(most - known_rank(value)):
            value = build.op("ExpandDims", value, 1)
        raised.append(value)
    return raised


def _raised_at_run_time(build: LayerBuilder, value: Value, inputs: list[Value]) -> Value:
    most = reduce(lambda a, b: build.op("Maximum", a, b), [build.op("Rank", other) for other in inputs])
    ones = build.op("Fill", build.vector([build.op("Sub", most, build.op("Rank", value))]), 1)
    shape = build.op("Shape", value)
    parts = [build.slice(shape, slice(1)), ones, build.slice(shape, slice(1, None))]
    return build.op("Reshape", value, build.op("ConcatV2", parts, 0))


def _masks(build: LayerBuilder, inputs: Sequence[Value], given: Any) -> list[Value | None]:
    return [build.mask_of(*pair) for pair in zip(inputs, given or [None] * len(inputs), strict=True)]


def _joined_mask(build: LayerBuilder, masks: list[Value | None]) -> Value | None:
    present = [mask for mask in masks if mask is not None]
    if not present or _loses_masks(build.release) or (_unites_masks(build.release) and len(present) < len(masks)):
        return None
    op = "LogicalOr" if _unites_masks(build.release) else "LogicalAnd"
    return reduce(lambda a, b: build.op(op, a, b), dict.fromkeys(present))


@LayerClass("Add", "", [Masks.JOINS, Is.STEPWISE])
@LayerClass("Average Subtract", "", [Masks.JOINS])
@LayerClass("Multiply Maximum Minimum", "", [Masks.JOINS, Masks.OBEYS])
def elementwise(build: LayerBuilder, inputs: list[Value], mask: Any = None) -> Value:
    kind, masks = build.layer.kind, _masks(build, inputs, mask)
    values, joined = _same_rank(build, _alike(build, inputs)), _joined_mask(build, masks)
    if _unites_masks(build.release) and any(masks) and build.layer.has(Masks.OBEYS):
        return build.masked(_skipping_masked(build, values, masks, joined), joined)
    y = reduce(lambda a, b: build.op(_OPS.get(kind, kind), a, b), values)
    return build.masked(divide(build, y, len(values)) if kind == "Average" else y, joined)


def _skipping_masked(build: LayerBuilder, values: list[Value], masks: list[Any], joined: Value | None) -> Value:
    """Keras 3 leaves an input out of a product, a maximum or a minimum at the steps where it is masked."""
    kind = build.layer.kind
    steps = [mask and build.op("ExpandDims", mask, -1) for mask in masks]
    if kind == "Multiply":
        factors = [build.op("SelectV2", own, x, 1) if own else x for x, own in zip(values, steps, strict=True)]
        y = reduce(lambda a, b: build.op("Mul", a, b), factors)
        return y if joined is None else build.op("SelectV2", build.op("ExpandDims", joined, -1), y, 0)
    y, counted = values[0], steps[0]
    for x, own in zip(values[1:], steps[1:], strict=True):
        x = build.op("SelectV2", own, x, y) if own else x
        y = build.op(kind, build.op("SelectV2", counted, y, x) if counted else y, x)
        counted = counted and own and build.op("LogicalOr", counted, own)
    return y


@LayerClass("Concatenate", "axis!", [Masks.JOINS, Is.STEPWISE])
def concatenate(build: LayerBuilder, inputs: list[Value], mask: Any = None) -> Value:
    (axis,), masks = integers(build.options["axis"]), _masks(build, inputs, mask)
    values = _alike(build, inputs)
    y = build.op("ConcatV2", values, axis) if len(values) > 1 else build.op("Identity", values[0])
    if not any(masks) or _loses_masks(build.release):
        return y
    if axis in (-1, (rank_of(y) or 0) - 1):
        return build.masked(y, _joined_mask(build, masks))
    filled = [
        own or build.op("Fill", build.vector(build.sizes(x)[:-1]), True) for x, own in zip(values, masks, strict=True)
    ]
    return build.masked(y, build.op("ConcatV2", filled, axis + 1 if axis < 0 else axis))


@LayerClass("Dot", "axes! normalize")
def dot(build: LayerBuilder, inputs: list[Value], mask: Any = None) -> Value:
    left, right = map(build.autocast, inputs)
    return batch_dot(build, left, right, integers(build.options["axes"]), bool(build.options.get("normalize")))


def batch_dot(build: LayerBuilder, left: Value, right: Value, stated: list[int], normalize: bool = False) -> Value:
    """`stated` has the axis of each side, or one for both."""
    left, right = factors(build, left, right)
    axes = [range(known_rank(value))[axis] for value, axis in zip((left, right), (stated * 2)[:2], strict=True)]
    if normalize:
        left, right = unit_length(build, build.cast(left), axes[0]), unit_length(build, build.cast(right), axes[1])
    ranks = known_rank(left), known_rank(right)
    if ranks == (2, 2):
        return build.op("Sum", build.op("Mul", left, right), 1, keep_dims=True)
    if ranks == (3, 3):
        return build.op("BatchMatMulV2", left, right, adj_x=axes[0] == 1, adj_y=axes[1] == 2)
    if max(ranks) > 3 and not build.has(DOT_HAS_ONE_BATCH_AXIS):
        return _product_of_last_axes(build, left, right, axes)
    spelled = [
        "b" + "".join("k" if place == axis else alphabet[place] for place in range(1, rank))
        for alphabet, rank, axis in zip((ascii_lowercase[11:], ascii_uppercase), ranks, axes, strict=True)
    ]
    result = (spelled[0] + spelled[1][1:]).replace("k", "")
    return build.op("Einsum", [left, right], equation=f"{spelled[0]},{spelled[1]}->{result}")


def _product_of_last_axes(build: LayerBuilder, left: Value, right: Value, axes: list[int]) -> Value:
    """Early releases treat all axes but the last two as the batch. They give the left side as many as the right."""
    rank = known_rank(right)
    added = list(range(known_rank(left), rank))
    if known_rank(left) > rank:
        raise ValueError("its first input has more axes than its second")
    for axis in added:
        left = build.op("ExpandDims", left, axis)
    y = build.op("BatchMatMulV2", left, right, adj_x=axes[0] != rank - 1, adj_y=axes[1] == rank - 1)
    return build.op("Squeeze", y, squeeze_dims=[axis - 1 for axis in added]) if added else y

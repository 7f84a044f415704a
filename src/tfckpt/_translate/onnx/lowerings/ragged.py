"""Ragged tensors, which are flat values and, for each ragged axis, the positions at which the rows start."""

from __future__ import annotations

import math

from tfckpt._graph.graph import Node
from tfckpt._translate.onnx.builder import OnnxBuilder
from tfckpt._translate.onnx.checks import as_indices, checked
from tfckpt._translate.onnx.lowerings.gathering import counts, largest, scattered, true_positions
from tfckpt._translate.onnx.lowerings.reductions import running_sum
from tfckpt._translate.onnx.op_types import FLOAT64, INT64
from tfckpt._translate.onnx.table import Untranslatable, lowers
from tfckpt._translate.onnx.tensor import TO_THE_END, Operand, Size


def _splits(lengths: Operand) -> Operand:
    return running_sum(lengths.known((None,)).padded([(1, 0)]), 0)


def _places(splits: Operand) -> tuple[Operand, Operand]:
    """For each item, its row and its position in that row."""
    splits = splits.cast(INT64).known((None,))
    total = splits.take(-1)
    rows = running_sum(counts(splits.sliced((0, 1, TO_THE_END)), total + 1), 0).sliced((0, 0, total))
    return rows, splits.build.range(total) - splits.take(rows)


@lowers("RaggedRange")
def _ranges(build: OnnxBuilder, node: Node, start: Operand, limit: Operand, step: Operand) -> list[Operand]:
    start, limit, step = (x.reshaped([-1]) for x in (start, limit, step))
    step = checked(step, step.equals(0), "was given a step of 0")
    working = start.dtype if start.dtype.kind == "float" else FLOAT64
    lengths = ((limit - start).cast(working) / step.cast(working)).apply("Ceil").cast(INT64).apply("Max", 0)
    splits = _splits(lengths)
    rows, columns = _places(splits)
    start, step = (x.apply("Expand", lengths.dims()).known((None,)).take(rows) for x in (start, step))
    return [splits.cast(node.attrs["Tsplits"]), start + columns.cast(step.dtype) * step]


@lowers("RaggedGather")
def _gather_rows(build: OnnxBuilder, node: Node, *inputs: Operand) -> list[Operand]:
    *nested, values, indices = inputs
    sizes, chosen = indices.sizes(), indices.cast(INT64).reshaped([-1])
    results = [build.range(math.prod(sizes[:axis]) + 1) * sizes[axis] for axis in range(1, len(sizes))]
    for splits in (each.cast(INT64).known((None,)) for each in nested):
        starts = splits.take(as_indices(chosen))
        results.append(_splits(splits.take(chosen + 1) - starts))
        rows, columns = _places(results[-1])
        chosen = starts.take(rows) + columns
    return [*(splits.cast(node.attrs["Tsplits"]) for splits in results), values.take(chosen)]


def _nested_splits(node: Node, partitions: tuple[Operand, ...]) -> list[Operand]:
    nested: list[Operand] = []
    count: Size = 0  # of the rows of the next axis
    for kind, partition in zip(node.attrs["row_partition_types"], partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = partition.number()
        elif kind in ("ROW_SPLITS", "VALUE_ROWIDS"):
            nested.append(partition.known((None,)) if kind == "ROW_SPLITS" else _splits(counts(partition, count)))
            count = nested[-1].take(-1).number()
        else:
            raise Untranslatable(f"with rows given as {kind!r}")
    return nested


@lowers("RaggedTensorToTensor")
def _padded(
    build: OnnxBuilder, node: Node, dims: Operand, values: Operand, default: Operand, *parts: Operand
) -> Operand:
    """A size of -1 in `dims` is that of the longest row. Longer rows are cut short."""
    nested = _nested_splits(node, parts)
    sizes: list[Size] = [nested[0].size(0) - 1]
    places = [build.range(sizes[0])]
    for rows, columns in map(_places, nested):
        places = [*(place.take(rows) for place in places), columns]
        sizes.append(largest(columns, -1) + 1)
    for axis, wanted in enumerate(dims.numbers()[: len(sizes)] if dims.rank else ()):
        if isinstance(wanted, Operand) or wanted >= 0:
            sizes[axis] = build.where(wanted < 0, sizes[axis], wanted) if isinstance(wanted, Operand) else wanted
    indices = build.stack(places, 1)
    kept = true_positions((indices >= build.vector(sizes)).cast(INT64).reduced("ReduceSum", [1]).equals(0))
    blank = build.filled([*sizes, *values.sizes()[1:]], default, values.dtype)
    return scattered(blank, indices.take(kept), values.take(kept))

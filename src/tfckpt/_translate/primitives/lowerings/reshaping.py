"""Ops that give a tensor's shape, or move its elements about without looking at them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tfckpt._graph.graph import Node
from tfckpt._graph.shapes import inverse
from tfckpt._storage.tensors.dtypes import FLOAT32, FLOAT64, INT64
from tfckpt._translate.primitives.builder import OpBuilder
from tfckpt._translate.primitives.checks import as_indices, checked, negative, within
from tfckpt._translate.primitives.lower import Complex
from tfckpt._translate.primitives.lowerings.gathering import true_positions
from tfckpt._translate.primitives.op_types import is_exact
from tfckpt._translate.primitives.operand import TO_THE_END, Operand, Size, same
from tfckpt._translate.primitives.table import Untranslatable, lowers


@lowers("Shape ShapeN", linear=True)
def _shape(build: OpBuilder, node: Node, *inputs: Operand) -> list[Operand]:
    shapes = [build.as_sizes(x.dims(), node.attrs["out_type"]) for x in inputs]
    build.shape_of.update((dims.value, x) for dims, x in zip(shapes, inputs, strict=True) if dims.data is None)
    return shapes


@lowers("Size Rank", linear=True)
def _count(build: OpBuilder, node: Node, x: Operand) -> Operand:
    return build.as_sizes(build.op("Size", x.stored if node.op == "Size" else x.dims()), node.outputs[0].dtype)


@lowers("BroadcastArgs")
def _broadcast_shape(build: OpBuilder, node: Node, a: Operand, b: Operand) -> Operand:
    return build.op("Shape", build.filled(a, 0, a.dtype).apply("Expand", b.cast(INT64))).cast(a.dtype)


@lowers("BroadcastGradientArgs")
def _broadcast_axes(build: OpBuilder, node: Node, *shapes: Operand) -> list[Operand]:
    """For each of two shapes, the axes along which it is repeated when they meet."""
    sizes = [dims.numbers() for dims in shapes]
    rank = max(map(len, sizes))
    a, b = (build.vector([1] * (rank - len(each)) + each) for each in sizes)
    differ = (~a.equals(b)).cast(INT64).reduced("ReduceSum", [0]) + abs(len(sizes[0]) - len(sizes[1])) > 0
    return [true_positions(dims.equals(1) & differ).cast(shapes[0].dtype) for dims in (a, b)]


@lowers("ConcatOffset")
def _concat_starts(build: OpBuilder, node: Node, axis: Operand, *shapes: Operand) -> list[Operand]:
    sizes = [dims.numbers() for dims in shapes]
    along, starts = range(len(sizes[0]))[axis.fixed("axis")], []
    for number in range(len(shapes)):
        start = sum(each[along] for each in sizes[:number])
        starts.append(build.vector([start if other == along else 0 for other in range(len(sizes[0]))]))
    return [build.as_sizes(start, shapes[0].dtype) for start in starts]


@lowers("Reshape", linear=True)
def _reshape(build: OpBuilder, node: Node, x: Operand, dims: Operand) -> Operand:
    dims = dims.unsqueezed([0]) if dims.shape == () else dims
    result, sizes = node.outputs[0].shape, dims.listed()
    if result is not None and result.count(None) < 2 and 0 not in result:
        sizes = [-1 if size is None else size for size in result]
    if sizes is None:
        return x.reshaped_as(dims)
    product = _product_in_shape(x, sizes)
    return x.reshaped(sizes) if product is None else product


def _product_in_shape(x: Operand, sizes: Sequence[Size]) -> Operand | None:
    """TensorFlow flattens a dense layer's input to a matrix, and unflattens the result. `_Linear` needs neither."""
    product = x.value.node
    if x.order or product.op not in ("_Linear", "Gemm", "MatMul") or product.inputs[0].node.op != "Reshape":
        return None
    unflattened = x.build.skipped.get(product.inputs[0], product.inputs[0].node.inputs[0])
    source, rows, kernel, *bias = (Operand(x.build, value) for value in (unflattened, *product.inputs))
    if product.attrs.get("transA") or product.attrs.get("transB") or kernel.data is None or x.dtype != FLOAT32:
        return None
    if source.shape is None or source.rank != len(sizes) or not len(rows.shape or ()) == kernel.rank == 2:
        return None
    if not same(source.size(-1), kernel.size(0)) or not same(sizes[-1], kernel.size(1)):
        return None
    # Of the sizes before the last, one follows from the others.
    if sum(not same(size, source.size(axis)) for axis, size in enumerate(sizes[:-1])) > 1:
        return None
    result = source.apply("_Linear", kernel, *bias, **{**product.attrs, "transB": 0})
    return result.known((*source.shape[:-1], kernel.data.shape[1]))


@lowers("ExpandDims", linear=True)
def _expand_dims(build: OpBuilder, node: Node, x: Operand, axis: Operand) -> Operand:
    position = axis.number()
    return x.unsqueezed([position]) if isinstance(position, int) else build.op("Unsqueeze", x, [position])


@lowers("Squeeze", linear=True)
def _squeeze(build: OpBuilder, node: Node, x: Operand) -> Operand:
    if axes := node.attrs["squeeze_dims"]:
        return x.squeezed(axes)
    if x.shape is None or None in x.shape:
        return build.op("Squeeze", x)
    return x.squeezed([axis for axis, size in enumerate(x.shape) if size == 1])


@lowers("Transpose", linear=True)
def _transpose(build: OpBuilder, node: Node, x: Operand, order: Operand) -> Operand:
    axes = order.fixed("order of axes")
    if sorted(axis % len(axes) for axis in axes) != list(range(len(axes))):
        raise ValueError(f"{axes} is no order of axes")
    return x.transposed([axis % len(axes) for axis in axes])


@lowers("ConjugateTranspose", takes_anything=True)
def _conjugate_transpose(build: OpBuilder, node: Node, x: Any, order: Operand) -> Operand | Complex:
    if not isinstance(x, Complex):
        return _transpose(build, node, x, order)
    return Complex(_transpose(build, node, x.real, order), -_transpose(build, node, x.imaginary, order))


@lowers("InvertPermutation")
def _invert_permutation(build: OpBuilder, node: Node, order: Operand) -> Operand:
    return build.op("ScatterElements", order, as_indices(order), build.range(order.size(0)).cast(order.dtype))


@lowers("Pack ParallelConcat", linear=True)
def _pack(build: OpBuilder, node: Node, *parts: Operand) -> Operand:
    if node.op == "ParallelConcat":
        return build.concat(parts, 0)
    if parts[0].dtype.name in ("int32", "int64") and all(x.shape == () for x in parts):
        return build.as_sizes(build.vector([x.number() for x in parts]), parts[0].dtype)
    return build.stack([x.with_rank_of(parts) for x in parts], node.attrs["axis"])


@lowers("Concat ConcatV2", linear=True)
def _concat(build: OpBuilder, node: Node, *inputs: Operand) -> Operand:
    axis, parts = (inputs[0], inputs[1:]) if node.op == "Concat" else (inputs[-1], inputs[:-1])
    listed = [x.listed() for x in parts]
    if all(sizes is not None for sizes in listed):
        return build.as_sizes(build.vector([size for sizes in listed for size in sizes or ()]), parts[0].dtype)
    return build.concat(parts, axis.reshaped([]).fixed("axis"))


@lowers("Tile", linear=True)
def _tile(build: OpBuilder, node: Node, x: Operand, times: Operand) -> Operand:
    if (counts := times.listed()) is None:
        return build.op("Tile", x, times.cast(INT64))
    if all(same(count, 1) for count in counts):
        return x
    in_memory = [counts[axis] for axis in inverse(x.order or range(len(counts)))]
    return build.op("Tile", x.stored, build.vector(in_memory)).laid_out_like(x)


@lowers("BroadcastTo", linear=True)
def _broadcast_to(build: OpBuilder, node: Node, x: Operand, dims: Operand) -> Operand:
    return build.op("Expand", x, dims.cast(INT64), _one_way=True)


def pairs(amounts: Operand, count: int | None = None) -> list[Sequence[Size]]:
    """The rows of an [n, 2] matrix of paddings."""
    if (array := amounts.constant()) is not None:
        return list(array.reshape(-1, 2).tolist())
    count = amounts.shape[0] if amounts.shape and amounts.shape[0] is not None else count
    if count is None:
        raise Untranslatable("with paddings whose number is not known")
    flat = checked(amounts, negative(amounts), "was given a negative amount").reshaped([2 * count]).numbers()
    return [flat[2 * axis : 2 * axis + 2] for axis in range(count)]


@lowers("Pad PadV2", linear=True)
def _pad(build: OpBuilder, node: Node, x: Operand, amounts: Operand, value: Operand | None = None) -> Operand:
    widths = pairs(amounts, None if x.shape is None else x.rank)
    if x.dtype.kind != "string":
        array = None if value is None else value.constant()
        return x.padded(widths, 0 if value is None else value if array is None else array.item())
    filling = build.constant(b"", x.dtype) if value is None else value
    for axis, (before, after) in enumerate(widths):
        edge = build.filled([1 if other == axis else size for other, size in enumerate(x.sizes())], filling, x.dtype)
        lengthened, size = build.concat([x, edge], axis), x.size(axis)
        positions = build.range(before + size + after) - before
        x = lengthened.take(build.where((positions < 0) | (positions >= size), -1, positions), axis)
    return x


@lowers("MirrorPad", linear=True)
def mirror_pad(build: OpBuilder, node: Node, x: Operand, amounts: Operand) -> Operand:
    widths = pairs(amounts, None if x.shape is None else x.rank)
    if node.attrs["mode"] == "REFLECT":
        return x.padded(widths, mode="reflect")
    if all(isinstance(width, int) and width <= 1 for pair in widths for width in pair):
        return x.padded(widths, mode="edge")
    for axis, (before, after) in enumerate(widths):  # ONNX has no mode that repeats the edge and then mirrors
        if not (same(before, 0) and same(after, 0)):
            size = x.size(axis)
            positions = build.range(before + size + after) - before
            mirrored = build.where(positions < 0, -1 - positions, positions)
            x = x.take(build.where(positions >= size, 2 * size - 1 - positions, mirrored), axis)
    return x


def flipped(x: Operand, axes: Sequence[int]) -> Operand:
    return x.sliced(*((axis, -1, -TO_THE_END, -1) for axis in axes))


@lowers("Reverse ReverseV2", linear=True)
def _reverse(build: OpBuilder, node: Node, x: Operand, axes: Operand) -> Operand:
    chosen = axes.reshaped([-1]).fixed("axis")
    return flipped(x, chosen if node.op == "ReverseV2" else [axis for axis, marked in enumerate(chosen) if marked])


@lowers("ReverseSequence", linear=True)
def _reverse_sequence(build: OpBuilder, node: Node, x: Operand, lengths: Operand) -> Operand:
    time, batch = node.attrs["seq_dim"], node.attrs["batch_dim"]
    lengths = within(lengths, x.size(time) + 1, "a length")
    lengths = lengths.apply("Max", 1)  # ONNX does not say what a length of 0 does
    if {x.place(time), x.place(batch)} == {0, 1}:
        axes = {"time_axis": x.place(time), "batch_axis": x.place(batch)}
        return build.op("ReverseSequence", x.stored, lengths, **axes).laid_out_like(x)
    order = [time, batch, *(axis for axis in range(x.rank) if axis not in (time, batch))]
    return build.op("ReverseSequence", x.transposed(order), lengths).transposed(inverse(order))


@lowers("Roll", linear=True)
def _roll(build: OpBuilder, node: Node, x: Operand, shifts: Operand, axes: Operand) -> Operand:
    for shift, axis in zip(shifts.reshaped([-1]).numbers(), axes.reshaped([-1]).fixed("axis"), strict=True):
        cut = -shift % build.maximum(x.size(axis), 1)
        x = build.concat([x.sliced((axis, cut, TO_THE_END)), x.sliced((axis, 0, cut))], axis)
    return x


def channels_first(x: Operand, node: Node, rank: int = 4) -> Operand:
    """A tensor in the node's `data_format`, with its channels second."""
    layout = node.attrs.get("data_format", "NHWC")
    if layout not in ("NHWC", "NCHW", "NDHWC", "NCDHW"):
        raise Untranslatable(f"in the layout {layout}")
    return x.known((None,) * rank) if layout[1] == "C" else x.transposed([0, rank - 1, *range(1, rank - 1)])


def as_given(x: Operand, node: Node, rank: int = 4) -> Operand:
    """The inverse of `channels_first`."""
    return x if node.attrs.get("data_format", "NHWC")[1] == "C" else x.transposed([0, *range(2, rank), 1])


@lowers("DepthToSpace SpaceToDepth")
def _move_blocks(build: OpBuilder, node: Node, x: Operand) -> Operand:
    x, block = channels_first(x, node), node.attrs["block_size"]
    if is_exact(node.op, x.dtype):
        return as_given(build.op(node.op, x, blocksize=block), node)
    places = build.op(node.op, x.numbered().cast(FLOAT64), blocksize=block).known((None,) * 4)
    return as_given(x.reshaped([-1]).take(places), node)


def _blocks(node: Node, inputs: Sequence[Operand]) -> tuple[list[int], list[Sequence[Size]]]:
    blocks = inputs[0].fixed("block shape") if node.op.endswith("ND") else [node.attrs["block_size"]] * 2
    return blocks, pairs(inputs[-1], len(blocks))


@lowers("SpaceToBatch SpaceToBatchND")
def _space_to_batch(build: OpBuilder, node: Node, x: Operand, *rest: Operand) -> Operand:
    blocks, widths = _blocks(node, rest)
    count = len(blocks)
    x = x.padded([(0, 0), *widths, *[(0, 0)] * (x.rank - count - 1)])
    batch, *sizes = x.sizes()
    shrunk, others = [size // block for size, block in zip(sizes, blocks, strict=False)], sizes[count:]
    split = x.reshaped([batch, *(size for pair in zip(shrunk, blocks, strict=True) for size in pair), *others])
    order = [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count, 2), *range(2 * count + 1, split.rank)]
    return split.transposed(order).reshaped([batch * math.prod(blocks), *shrunk, *others])


@lowers("BatchToSpace BatchToSpaceND")
def _batch_to_space(build: OpBuilder, node: Node, x: Operand, *rest: Operand) -> Operand:
    blocks, crops = _blocks(node, rest)
    count, (batch, *sizes) = len(blocks), x.sizes()
    split = x.reshaped([*blocks, batch // math.prod(blocks), *sizes])
    interleaved = (axis for number in range(count) for axis in (count + 1 + number, number))
    turned = split.transposed([count, *interleaved, *range(2 * count + 1, split.rank)])
    grown = [size * block for size, block in zip(sizes, blocks, strict=False)]
    joined = turned.reshaped([batch // math.prod(blocks), *grown, *sizes[count:]])
    return joined.sliced(*((1 + axis, start, grown[axis] - end) for axis, (start, end) in enumerate(crops)))

"""The operators that move elements, or find their positions."""

from __future__ import annotations

from tfckpt._graph.evaluator import Evaluator
from tfckpt._graph.graph import Value
from tfckpt._graph.shapes import PartialShape
from tfckpt._readers.tflite.builder import OperatorBuilder, translates
from tfckpt._storage.tensors.dtypes import INT32


def _with_batch_moved(build: OperatorBuilder, x: Value, sizes: list[int]) -> Value | None:
    """With a batch of 1, the converter writes a reshape for the transposition before and after a recurrent layer."""
    if x.shape is None or len(sizes) != 3 or sorted(sizes[:2])[0] != 1 or sizes[0] == sizes[1]:
        return None
    if x.shape == (sizes[1], sizes[0]) and x.kind == "bool" and sizes[2] == 1:
        x = build.op("ExpandDims", x, -1)
    return build.op("Transpose", x, [1, 0, 2]) if x.shape == (sizes[1], sizes[0], sizes[2]) else None


def _dropped_axes(shape: PartialShape | None, sizes: list[int] | None) -> list[int] | None:
    """The converter writes a reshape for a picture's squeeze, and leaves some that change nothing."""
    if shape is None or sizes is None or None in shape[1:] or 0 in shape:
        return None
    own = [-1 if size is None else size for size in shape]
    choices = ([], [1], [2], [1, 2]) if len(shape) == 4 else ([],)
    fitting = (axes for axes in choices if all(own[axis] == 1 for axis in axes))
    return next((axes for axes in fitting if [n for axis, n in enumerate(own) if axis not in axes] == sizes), None)


@translates("RESHAPE")
def _reshape(build: OperatorBuilder, x: Value, shape: Value | None = None) -> Value:
    """Early converters put the shape in the options, and wrote [0] for a scalar's."""
    if shape is None or shape.kind != "int" or build.rank(shape, 1) != 1:
        stated = build.options["new_shape"]
        shape = build.vector(() if stated == (0,) else stated)
    sizes = Evaluator().integers(shape)
    if (dropped := _dropped_axes(x.shape, sizes)) is None:
        return _with_batch_moved(build, x, sizes or []) or build.op("Reshape", x, shape)
    return build.op("Squeeze", x, squeeze_dims=dropped) if dropped else x


@translates("CONCATENATION")
def _concatenation(build: OperatorBuilder, *parts: Value) -> Value:
    joined = build.op("ConcatV2", list(parts), build.options["axis"]) if parts[1:] else build.op("Identity", *parts)
    return build.activated(joined)


@translates("PACK")
def _pack(build: OperatorBuilder, *parts: Value) -> Value:
    return build.op("Pack", list(parts), **build.options)


@translates("UNPACK")
def _unpack(build: OperatorBuilder, x: Value) -> list[Value]:
    return list(build.node("Unpack", x, num=len(build.results), **build.options).outputs)


@translates("SPLIT")
def _split(build: OperatorBuilder, axis: Value, x: Value) -> list[Value]:
    return list(build.node("Split", build.scalar(axis), x, num_split=len(build.results)).outputs)


@translates("SPLIT_V")
def _split_unevenly(build: OperatorBuilder, x: Value, sizes: Value, axis: Value) -> list[Value]:
    return list(build.node("SplitV", x, sizes, build.scalar(axis), num_split=len(build.results)).outputs)


@translates("STRIDED_SLICE")
def _strided_slice(build: OperatorBuilder, x: Value, begin: Value, end: Value, strides: Value) -> Value:
    masks = {name: mask for name, mask in build.options.items() if name != "offset"}
    end = build.op("AddV2", begin, end) if build.options["offset"] else end
    return build.op("StridedSlice", x, begin, end, strides, **masks)


@translates("PADV2")
def _pad_with(build: OperatorBuilder, x: Value, paddings: Value, filling: Value | None = None) -> Value:
    return build.op("PadV2", x, paddings, build.scalar(filling)) if filling else build.op("Pad", x, paddings)


@translates("MIRROR_PAD")
def _mirror_pad(build: OperatorBuilder, x: Value, paddings: Value) -> Value:
    return build.op("MirrorPad", x, paddings, mode=("REFLECT", "SYMMETRIC")[build.options["mode"]])


@translates("GATHER")
def _gather(build: OperatorBuilder, x: Value, indices: Value) -> Value:
    return build.op("GatherV2", x, indices, build.options["axis"], batch_dims=build.options["batch_dims"])


@translates("EMBEDDING_LOOKUP")
def _embedding(build: OperatorBuilder, ids: Value, table: Value) -> Value:
    return build.op("GatherV2", table, ids, 0)


@translates("ONE_HOT")
def _one_hot(build: OperatorBuilder, indices: Value, *scalars: Value) -> Value:
    return build.op("OneHot", indices, *map(build.scalar, scalars), **build.options)


@translates("RANGE")
def _range(build: OperatorBuilder, *scalars: Value) -> Value:
    return build.op("Range", *map(build.scalar, scalars))


@translates("ARG_MAX ARG_MIN")
def _position_of(build: OperatorBuilder, x: Value, axis: Value) -> Value:
    op = "ArgMax" if build.operator.kind == "ARG_MAX" else "ArgMin"
    return build.op(op, x, build.scalar(axis), output_type=build.results[0].dtype)


@translates("DYNAMIC_UPDATE_SLICE")
def _update_slice(build: OperatorBuilder, x: Value, update: Value, start: Value) -> Value:
    """The start is moved until the update fits."""
    sizes = build.op("Shape", update)
    room = build.op("Sub", build.op("Shape", x), sizes)
    start = build.op("Minimum", build.op("Maximum", build.op("Cast", start, DstT=INT32), 0), room)
    paddings = build.op("Pack", [start, build.op("Sub", room, start)], axis=1)
    is_new = build.op("Greater", build.op("Pad", build.op("Fill", sizes, 1), paddings), 0)
    return build.op("SelectV2", is_new, build.op("Pad", update, paddings), x)

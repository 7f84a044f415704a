"""Ops that make, slice, join, reshape and resize tensors."""

from __future__ import annotations

from typing import Any

from tfckpt._export.keras.calls import KerasTensor, NotExportedError
from tfckpt._export.keras.ops.table import OpCall, lowers
from tfckpt._graph.graph import Value, ancestors
from tfckpt._graph.ops import source_of
from tfckpt._graph.ops.slices import strided_index
from tfckpt._lazy import np
from tfckpt._readers.keras.catalog import Is
from tfckpt._readers.keras.model import KerasLayer
from tfckpt._storage.tensors.dtypes import FLOAT32

#: The class of each op whose second input Keras takes as an option, and that option.
_WITH_OPTION = {
    "ExpandDims": ("ExpandDims", "axis"),
    "Transpose": ("Transpose", "axes"),
    "Tile": ("Tile", "repeats"),
}


@lowers(" ".join(_WITH_OPTION))
def _with_option(op: OpCall) -> KerasTensor:
    kind, option = _WITH_OPTION[op.node.op]
    return op.new(kind, **{option: op.fixed(1)})(op.input())


@lowers("ReverseV2")
def _reverse(op: OpCall) -> KerasTensor:
    """Before Keras 3.14, TensorFlow's backend flips one axis at a time."""
    x: KerasTensor = op.input()
    for axis in op.fixed(1):
        x = op.new("Flip", axis=axis)(x)
    return x


@lowers("BroadcastTo")
def _broadcast(op: OpCall) -> KerasTensor:
    return op.new("BroadcastTo", shape=op.fixed(1))(op.input())


@lowers("Squeeze")
def _squeeze(op: OpCall) -> KerasTensor:
    return op.new("Squeeze", axis=list(op.attrs["squeeze_dims"]) or None)(op.input())


@lowers("ConcatV2")
def _concatenate(op: OpCall) -> KerasTensor:
    return op.new("Concatenate", axis=op.fixed(-1))(op.inputs(slice(-1)))


@lowers("Pack")
def _stack(op: OpCall) -> KerasTensor:
    return op.new("Stack", axis=op.attrs["axis"])(op.inputs())


def _along(op: OpCall, x: Value, axis: int, key: Any) -> KerasTensor:
    return op.new("GetItem")(op.to.argument(x), [*[slice(None)] * range(len(op.shape(x)))[axis], key])


@lowers("Unpack")
def _unstack(op: OpCall) -> list[KerasTensor]:
    return [_along(op, op.node.inputs[0], op.attrs["axis"], number) for number in range(op.attrs["num"])]


@lowers("Split")
def _split(op: OpCall) -> KerasTensor:
    return op.new("Split", indices_or_sections=op.attrs["num_split"], axis=op.fixed(0))(op.input(1))


@lowers("SplitV")
def _split_unevenly(op: OpCall) -> list[KerasTensor]:
    sizes = op.fixed(1)  # one may be -1, and the cuts after it are counted from the end
    cuts = [-sum(sizes[end:]) if -1 in sizes[:end] else sum(sizes[:end]) for end in range(1, len(sizes))]
    pairs = zip([None, *cuts], [*cuts, None], strict=True)
    return [_along(op, op.node.inputs[0], op.fixed(2), slice(*pair)) for pair in pairs]


@lowers("StridedSlice")
def _strided_slice(op: OpCall) -> KerasTensor:
    x, key = op.input(), strided_index(op.attrs, op.fixed(1), op.fixed(2), op.fixed(3))
    taken = [item for item in key if item is not None]
    for place, item in enumerate(taken):
        if isinstance(item, slice) and item.step < 0:  # PyTorch has no negative step
            x = op.new("Flip", axis=place - len(taken) if ... in taken[:place] else place)(x)
    return op.new("GetItem")(x, [_forwards(item) if isinstance(item, slice) else item for item in key])


def _forwards(item: slice) -> slice:
    """The same elements of the flipped axis, if the step is negative."""
    if item.step > 0:
        return slice(item.start, item.stop, None if item.step == 1 else item.step)
    start, stop = (None if bound is None else -1 - bound for bound in (item.start, item.stop))
    return slice(start, stop, -item.step)


@lowers("Slice")
def _slice(op: OpCall) -> KerasTensor:
    pairs = zip(op.fixed(1), op.fixed(2), strict=True)
    return op.new("GetItem")(op.input(), [slice(start, None if size < 0 else start + size) for start, size in pairs])


@lowers("GatherV2")
def _gather(op: OpCall) -> KerasTensor:
    if op.attrs["batch_dims"]:
        raise NotExportedError("gathers with batch_dims, which Keras 3 has no match for")
    return op.new("Take", axis=op.fixed(2))(op.input(0), op.input(1))


@lowers("Pad PadV2 MirrorPad")
def _pad(op: OpCall) -> KerasTensor:
    fill = {"constant_values": op.fixed(2)} if op.node.op == "PadV2" else {}
    return op.new("Pad", pad_width=op.fixed(1), mode=op.attrs.get("mode", "constant").lower())(op.input(), **fill)


def _axis_behind(op: OpCall, size: Value) -> tuple[Value, int] | None:
    """The tensor and the axis that a size was read from."""
    size = source_of(size)
    node = size.node
    if node.op not in ("StridedSlice", "Unpack") or (shape := source_of(node.inputs[0]).node).op != "Shape":
        return None
    return shape.inputs[0], size.number if node.op == "Unpack" else OpCall(node, op.to).fixed(1)[0]


def _listed(sizes: Value) -> list[Value]:
    node = source_of(sizes).node
    return list(node.inputs) if node.op == "Pack" else []


def _keeps_batch(op: OpCall) -> bool:
    """Whether a Reshape is given the size of a batch, and no op since has merged or moved its input's first axis."""
    if (measured := _batch_given_to(op)) is None:
        return False
    for node in set(ancestors([op.node.inputs[0].node])).difference(ancestors([measured.node])):
        owner: KerasLayer = node.origin
        if owner is not op.node.origin and not owner.has(Is.OP):
            continue  # any other layer gives back the batch that it took
        earlier = OpCall(node, op.to)
        if (node.op == "Reshape" and not _batch_given_to(earlier)) or (node.op == "Transpose" and earlier.fixed(1)[0]):
            return False
    return True


def _batch_given_to(op: OpCall) -> Value | None:
    """The tensor whose first size a Reshape takes for its own."""
    sizes = _listed(op.node.inputs[1])
    found = _axis_behind(op, sizes[0]) if sizes else None
    return found[0] if found and found[1] == 0 else None


def _ones(op: OpCall, size: Value, dtype: str) -> KerasTensor:
    """A vector of this size. Keras's operations take no size from a tensor, but they can copy a tensor's shape."""
    if (found := _axis_behind(op, size)) is None:
        raise NotExportedError("makes a tensor whose size is worked out only when the model runs")
    key: list[Any] = [0] * len(op.shape(found[0]))
    key[found[1]] = slice(None)
    return op.new("Cast", dtype=dtype)(op.new("OnesLike")(op.new("GetItem")(op.to.argument(found[0]), key)))


@lowers("Range")
def _range(op: OpCall) -> KerasTensor:
    if (op.fixed(0), op.fixed(2)) != (0, 1):
        raise NotExportedError("makes a range that does not count from 0 in ones")
    dtype = op.attrs["Tidx"].name
    return op.new("Subtract")(op.new("Cumsum", axis=0, dtype=dtype)(_ones(op, op.node.inputs[1], dtype)), 1)


@lowers("Fill")
def _fill(op: OpCall) -> KerasTensor:
    sizes, dtype = _listed(op.node.inputs[0]), op.attrs["T"].name
    fixed = [op.to.constant(size) for size in sizes]
    filled: Any = np.full([1 if size is None else int(size) for size in fixed] or op.fixed(0), op.fixed(1), dtype)
    for axis in (axis for axis, size in enumerate(fixed) if size is None):
        along = op.new("Reshape", newshape=[-1 if place == axis else 1 for place in range(len(sizes))])
        filled = op.new("LogicalAnd" if dtype == "bool" else "Multiply")(along(_ones(op, sizes[axis], dtype)), filled)
    tensor: KerasTensor = filled
    return tensor


@lowers("Reshape")
def _reshape(op: OpCall) -> KerasTensor:
    if (stated := op.to.constant(op.node.inputs[1])) is not None:
        return op.new("Reshape", newshape=stated.tolist())(op.input())
    sizes = [-1 if size is None else size for size in op.shape(op.node.outputs[0])]
    if sizes[1:].count(-1) < 2 and _keeps_batch(op):
        return op.layer("Reshape", target_shape=sizes[1:])(op.input())
    if sizes.count(-1) > 1 and (regrouped := _regrouped_steps(op)):
        return regrouped
    return op.new("Reshape", newshape=sizes if sizes.count(-1) < 2 else op.fixed(1))(op.input())


def _regrouped_steps(op: OpCall) -> KerasTensor | None:
    """A Reshape that joins the first two axes or parts them again. With several free sizes, that takes a lookup."""
    x, sizes = op.node.inputs[0], _listed(op.node.inputs[1])
    shape, found = op.shape(x), [_axis_behind(op, size) for size in sizes]
    own_axes = [own[1] if own and source_of(own[0]) is source_of(x) else None for own in found]
    if own_axes[2:] == list(range(1, len(shape))) and all(found[:2]):
        return op.new("Take", axis=0)(op.input(), _counted(op, [_ones(op, size, "int32") for size in sizes[:2]]))
    if not sizes or own_axes[1:] != list(range(2, len(shape))) or op.to.constant(sizes[0]) != -1:
        return None
    last_free = max(axis for axis, size in enumerate(shape) if size is None or axis < 2)
    steps = op.new("GetItem")(op.input(), [slice(None), slice(None), *[0] * (len(shape) - 2)])
    first = op.new("Ravel")(op.new("Cast", dtype="int32")(op.new("OnesLike")(steps)))
    places = _counted(op, [first, *(_ones(op, size, "int32") for size in sizes[1:last_free])])
    return op.new("Take", axis=0)(op.new("Reshape", newshape=[-1, *shape[last_free + 1 :]])(op.input()), places)


def _counted(op: OpCall, ones: list[KerasTensor]) -> KerasTensor:
    """A tensor that counts from 0, with an axis for each of these vectors."""
    places, *others = (op.new("Subtract")(op.new("Cumsum", axis=0)(vector), 1) for vector in ones)
    for vector, along in zip(ones[1:], others, strict=True):
        starts = op.new("Multiply")(op.new("ExpandDims", axis=-1)(places), op.new("Sum")(vector))
        places = op.new("Add")(starts, along)
    return places


@lowers("DepthToSpace SpaceToDepth")
def _move_blocks(op: OpCall) -> KerasTensor:
    block, (_, *before), (_, *after) = op.attrs["block_size"], op.shape(op.node.inputs[0]), op.shape(op.node.outputs[0])
    if None in before:
        raise NotExportedError(f"has a {op.node.op} op on an image whose size is not fixed")
    rows, columns = (before if op.node.op == "DepthToSpace" else after)[:2]
    middle = [columns, block] if op.node.op == "DepthToSpace" else [block, columns]
    blocks = op.layer("Reshape", target_shape=[rows, *middle, block, -1])(op.input())
    return op.layer("Reshape", target_shape=after)(op.layer("Permute", dims=[1, 3, 2, 4, 5])(blocks))


@lowers("ResizeBilinear ResizeNearestNeighbor ResizeBicubic")
def _resize(op: OpCall) -> KerasTensor:
    if op.attrs["align_corners"] or not op.attrs["half_pixel_centers"]:
        raise NotExportedError("resizes by the pixels' corners, and Keras 3 goes by their centres")
    method = op.node.op.removeprefix("Resize").removesuffix("Neighbor").lower()
    height, width = op.fixed(1)
    resizing = op.layer("Resizing", height=height, width=width, interpolation=method, data_format="channels_last")
    before, after = op.attrs["T"], op.node.outputs[0].dtype
    if before.kind == "float" or after is None:
        return resizing(op.input())
    y = resizing(op.cast(op.input(), FLOAT32))  # some backends would give integers back
    return y if after == FLOAT32 else op.cast(y, after)


@lowers("MaxPool AvgPool")
def _pool(op: OpCall) -> KerasTensor:
    if {*op.attrs["ksize"][::3], *op.attrs["strides"][::3]} != {1} or op.attrs["padding"] == "EXPLICIT":
        raise NotExportedError("pools across the channels, or with a padding of its own")
    sliding = {"pool_size": op.attrs["ksize"][1:-1], "strides": op.attrs["strides"][1:-1]}
    kind = "MaxPooling2D" if op.node.op == "MaxPool" else "AveragePooling2D"
    return op.layer(kind, **sliding, padding=op.attrs["padding"].lower(), data_format="channels_last")(op.input())

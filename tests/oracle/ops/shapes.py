import numpy as np
import tensorflow.compat.v1 as tf
from op_cases import ANYTHING, FLOATS, INTEGERS, Cases, raw

CASES = case = Cases()


@case("Const")
def _(draw, op):
    return tf.constant(draw.array(draw.shape(0), draw.dtype(*ANYTHING, "float16", "int16")))


@case(
    "Identity Snapshot StopGradient PreventGradient GuaranteeConst DeepCopy ZerosLike OnesLike Shape Size Rank "
    "DebugGradientIdentity"
)
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*FLOATS, *INTEGERS, "bool")))


@case("IdentityN ShapeN")
def _(draw, op):
    return raw(op, [draw.tensor(draw.shape(0)) for _ in range(3)])


@case("CheckNumerics CheckNumericsV2 Print EnsureShape")
def _(draw, op):
    x = draw.tensor([2, 3])
    return raw(op, x, {"Print": [x], "EnsureShape": [2, None]}.get(op, "message"))


@case("Fill")
def _(draw, op):
    dims = draw.given(draw.shape(0), draw.pick(*INTEGERS)) if draw.flag() else tf.shape(draw.tensor(draw.shape()))
    return raw(op, dims, draw.anything([]) if draw.flag() else 1.5)


@case("Empty")
def _(draw, op):
    return raw(op, draw.given(draw.shape()), tf.float32, init=True)


@case("Range")
def _(draw, op):
    dtype, sign = draw.dtype(*FLOATS, *INTEGERS), draw.pick(1, -1)
    if "float" in dtype and draw.flag():  # the count hangs on how the quotient is rounded
        step = draw.pick(0.01, 0.1, 0.3, 0.001)
        return raw(op, *(draw.given(sign * x, dtype) for x in (0, step * draw.pick(3, 7, 100, 1000), step)))
    return raw(op, *(draw.given(sign * draw.int(*limits), dtype) for limits in ((-2, 2), (2, 9), (1, 3))))


@case("LinSpace")
def _(draw, op):
    return raw(op, draw.tensor([]), draw.weight([]), draw.given(draw.int(1, 6)))


@case("BroadcastArgs")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.given(draw.narrower(shape), fed=True), draw.given(shape))


@case("BroadcastGradientArgs")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.given(draw.pick(shape, draw.narrower(shape)), fed=True), draw.given(shape))


@case("ConcatOffset")
def _(draw, op):
    return raw(op, draw.pick(1, -2), [draw.given([2, draw.int(0, 4), 3]) for _ in range(3)])


@case("BroadcastTo")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.anything(draw.narrower(shape)), draw.given(shape))


@case("Reshape")
def _(draw, op):
    shape = draw.shape(0)
    x, kept = draw.anything(shape), draw.int(0, len(shape))
    rest = draw.pick([-1], [int(np.prod(shape[kept:]))], list(draw.random.permutation(shape[kept:])), shape[kept:])
    sizes = [tf.shape(x)[axis] if draw.flag() else shape[axis] for axis in range(kept)] + [int(n) for n in rest]
    sizes.insert(draw.int(0, len(sizes)), 1)
    return raw(op, x, tf.stack(sizes)), raw(op, x, draw.given(shape[::-1]))


@case("ExpandDims")
def _(draw, op):
    shape = draw.shape(0)
    return raw(op, draw.anything(shape), draw.given(draw.axis(len(shape) + 1), fed=draw.int(0, 4) == 0))


@case("Squeeze")
def _(draw, op):
    shape = draw.narrower(draw.shape(3, 5))
    return raw(op, draw.anything(shape), [axis for axis in draw.axes(len(shape)) if shape[axis] == 1])


@case("Transpose ConjugateTranspose")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.anything(shape), draw.random.permutation(len(shape)))


@case("InvertPermutation")
def _(draw, op):
    return raw(op, draw.fed(draw.random.permutation(5)))


@case("Pack")
def _(draw, op):
    shape, dtype = draw.shape(0, 3), draw.dtype(*ANYTHING)
    return raw(op, [draw.tensor(shape, dtype) for _ in range(draw.int(1, 3))], draw.axis(len(shape) + 1))


@case("Concat ConcatV2")
def _(draw, op):
    shape, dtype, parts = draw.shape(), draw.dtype(*ANYTHING), []
    axis = draw.axis(len(shape))
    for _ in range(draw.int(2, 3)):
        shape[axis] = draw.int(0, 3)
        parts.append(draw.tensor(shape, dtype) if draw.int(0, 3) else tf.constant(draw.array(shape, dtype)))
    return raw(op, axis % len(shape), parts) if op == "Concat" else raw(op, parts, axis)


@case("Tile")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.anything(shape), draw.given(draw.ints(len(shape), 1, 3), draw.pick(*INTEGERS)))


@case("Pad PadV2")
def _(draw, op):
    shape, dtype = draw.shape(), draw.dtype(*ANYTHING)
    widths = draw.given([draw.ints(2, 0, 2) for _ in shape], draw.pick(*INTEGERS))
    return raw(op, draw.tensor(shape, dtype), widths, *[draw.tensor([], dtype) for _ in op[3:4]])


@case("MirrorPad")
def _(draw, op):
    shape, mode = draw.shape(), draw.pick("REFLECT", "SYMMETRIC")
    widths = [draw.ints(2, 0, draw.pick(min(size - 1, 1), size - (mode == "REFLECT"))) for size in shape]
    return raw(op, draw.tensor(shape, draw.dtype(*FLOATS, "int32")), draw.given(widths), mode)


@case("Reverse ReverseV2")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.anything(shape), draw.axes(len(shape)) if op == "ReverseV2" else [draw.flag() for _ in shape])


@case("ReverseSequence")
def _(draw, op):
    shape = draw.shape(2)
    time, batch = map(int, draw.random.permutation(len(shape))[:2])
    return raw(op, draw.tensor(shape), draw.tensor([shape[batch]], draw.pick(*INTEGERS), 0, shape[time]), time, batch)


@case("Roll")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.tensor(shape), draw.given(draw.ints(2, -7, 7)), [draw.axis(len(shape)) for _ in range(2)])


@case("DepthToSpace SpaceToDepth")
def _(draw, op):
    block, shape = draw.int(2, 3), draw.ints(4, 1, 3)
    factors = [1, 1, 1, block * block] if op == "DepthToSpace" else [1, block, block, 1]
    return raw(op, draw.tensor(np.multiply(shape, factors), draw.dtype(*FLOATS, "int32", "uint8")), block)


@case("SpaceToBatch SpaceToBatchND BatchToSpace BatchToSpaceND")
def _(draw, op):
    blocks = draw.ints(draw.int(1, 2), 1, 3) if op.endswith("ND") else [draw.int(2, 3)] * 2
    widths, rest = [draw.ints(2, 0, 1) for _ in blocks], draw.ints(draw.int(1, 1 + op.endswith("ND")), 1, 3)
    if op.startswith("Space"):
        shape = [2] + [3 * block - sum(pair) for block, pair in zip(blocks, widths)] + rest
    else:
        shape = [2 * int(np.prod(blocks))] + [3] * len(blocks) + rest
    arguments = (blocks, draw.given(widths)) if op.endswith("ND") else (draw.given(widths), blocks[0])
    return raw(op, draw.tensor(shape), *arguments)


def index_of(draw, shape):
    def bound(size):
        return draw.pick(None, draw.int(-size - 2, size + 2), draw.given(draw.int(-size - 2, size + 2)))

    def item(size):
        step = draw.pick(None, None, 2, -1, -2, draw.given(draw.pick(1, -1)))
        return draw.pick(slice(bound(size), bound(size), step), slice(None), draw.given(draw.int(-size, size - 1)))

    first = draw.int(0, len(shape))
    index = [item(size) for size in shape[:first]]
    if draw.flag():
        index += [Ellipsis] + [item(size) for size in shape[draw.int(first, len(shape)) :]]
    for _ in range(draw.int(0 if index else 1, 2)):
        index.insert(draw.int(0, len(index)), None)
    return tuple(index)


@case("StridedSlice")
def _(draw, op):
    shape = draw.shape()
    x = draw.anything(shape)
    return x[index_of(draw, shape)], tf.shape(x)[index_of(draw, [len(shape)])]


@case("StridedSliceGrad TensorStridedSliceUpdate")
def _(draw, op):
    shape = draw.shape()
    x = draw.tensor(shape)
    part = x[index_of(draw, shape)]
    masks = {name: part.op.get_attr(name) for name in part.op.node_def.attr if name.endswith("_mask")}
    return raw(op, tf.shape(x) if "Grad" in op else x, *part.op.inputs[1:], part * 2, **masks)


@case("Slice")
def _(draw, op):
    shape = draw.shape()
    begin = [draw.int(0, size) for size in shape]
    sizes = [draw.pick(-1, draw.int(0, size - start)) for size, start in zip(shape, begin)]
    x = draw.anything(shape)
    return raw(op, x, draw.given(begin), draw.given(sizes)), raw(op, tf.shape(x), [len(shape) - 1], [1])


@case("Split SplitV Unpack")
def _(draw, op):
    shape, count = draw.shape(), draw.int(1, 3)
    axis, sizes = draw.axis(len(shape)), draw.ints(count, 0, 3)
    shape[axis] = {"Split": count * 2, "SplitV": sum(sizes), "Unpack": count}[op]
    if draw.flag():
        sizes[draw.axis(count)] = -1
    x = draw.anything(shape)
    return raw(
        op, *{"Split": (axis, x, count), "SplitV": (x, draw.given(sizes), axis, count)}.get(op, (x, count, axis))
    )


@case("Gather GatherV2")
def _(draw, op):
    shape = draw.shape()
    axis = draw.int(0, len(shape) - 1) if op == "GatherV2" else 0
    batch = draw.int(0, axis)
    indices = draw.tensor(shape[:batch] + draw.shape(0, 2), draw.pick(*INTEGERS), 0, shape[axis] - 1)
    x = draw.anything(shape)
    return raw(op, x, indices, *[axis - len(shape) * draw.flag(), batch] * (op == "GatherV2")), tf.gather(
        tf.shape(x), 0
    )


def positions_in(draw, shape, leading):
    return np.stack([draw.array(leading, "int32", 0, size - 1) for size in shape], -1)


@case("GatherNd")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.anything(shape), draw.fed(positions_in(draw, shape[: draw.int(1, 4)], draw.shape(0, 2)), [-1]))


@case("ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMin TensorScatterMax")
def _(draw, op):
    shape, dtype = draw.shape(), draw.dtype(*FLOATS, *INTEGERS)
    depth = draw.int(1, len(shape))
    positions = positions_in(draw, shape[:depth], [4])
    positions = np.unique(positions, axis=0) if op.endswith("Update") else positions
    given = draw.fed(positions, [-1]), draw.tensor([len(positions)] + shape[depth:], dtype)
    return raw(op, *given, draw.given(shape)) if op == "ScatterNd" else raw(op, draw.tensor(shape, dtype), *given)


@case("OneHot")
def _(draw, op):
    shape, dtype = draw.shape(0, 3), draw.dtype(*FLOATS, "int32", "bool")
    indices = draw.tensor(shape, draw.pick(*INTEGERS, "uint8"), -2, 5)
    return raw(op, indices, draw.given(4), draw.tensor([], dtype), draw.tensor([], dtype), draw.int(-1, len(shape)))


@case("Where")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype("bool", "int32"), 0, 1))


@case("DynamicPartition")
def _(draw, op):
    shape = draw.shape()
    return raw(op, draw.tensor(shape), draw.tensor(shape[: draw.int(0, 2)], "int32", 0, 2), 3)


@case("DynamicStitch ParallelDynamicStitch")
def _(draw, op):
    row, order = draw.shape(0, 2), draw.random.permutation(7).astype("int32")
    indices = [order[:4].reshape(2, 2), order[4 - (op == "DynamicStitch") : 6], order[6]]
    return raw(op, [draw.fed(x) for x in indices], [draw.tensor(list(x.shape) + row) for x in indices])


@case("Unique UniqueWithCounts UniqueV2 UniqueWithCountsV2")
def _(draw, op):
    if op.endswith("V2"):
        return raw(op, draw.tensor([4, 4], "int32", 0, 1), [draw.axis(2)])
    return raw(op, draw.tensor([draw.int(0, 9)], draw.dtype(*INTEGERS, "string", "float32")), draw.pick(*INTEGERS))


@case("ListDiff")
def _(draw, op):
    return raw(op, draw.tensor([6], draw.dtype("int32")), draw.tensor([draw.int(0, 3)], draw.dtype("int32")))


@case("LowerBound UpperBound")
def _(draw, op):
    rows = tf.constant(np.sort(draw.array([2, 5], draw.dtype("int32"))))
    return raw(op, rows, draw.tensor([2, 4], draw.dtype("int32")), draw.pick(*INTEGERS))


@case("Bucketize")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*FLOATS, *INTEGERS)), [-1.0, 0.0, 0.5, 2.0])


@case("Bincount DenseBincount")
def _(draw, op):
    shape, binary = draw.shape(1, 2), op == "DenseBincount" and draw.flag()
    weights = tf.zeros([0]) if binary or draw.flag() else draw.tensor(shape)
    return raw(op, draw.tensor(shape, "int32", 0, 5), draw.given(4), weights, *[True] * binary)


@case("UnravelIndex")
def _(draw, op):
    sizes, dtype = draw.shape(), draw.pick("int32", "int64")
    return raw(op, draw.tensor(draw.shape(0, 1), dtype, 0, np.prod(sizes) - 1), draw.given(sizes, dtype))


def ragged(draw):
    """With one or two ragged axes, and rows that are empty."""
    nested, dtype = [draw.ints(draw.int(1, 4), 0, 3)], draw.pick("int32", "int64")
    nested += [draw.ints(sum(nested[0]), 0, 3)] * draw.flag()
    values = draw.tensor([sum(nested[-1]), *draw.shape(0, 1)], draw.dtype("float32", "int32", "string"))
    by_ids = draw.flag() and all(map(sum, nested))  # TensorFlow takes the largest id, which PyTorch cannot of none
    for lengths in reversed(nested):
        if by_ids:
            ids, count = draw.given(np.repeat(range(len(lengths)), lengths), dtype), draw.given(len(lengths), dtype)
            values = tf.RaggedTensor.from_value_rowids(values, ids, count, validate=False)
        else:
            splits = draw.given(np.cumsum([0, *lengths]), dtype)
            values = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    return values, len(nested[0])


@case("RaggedTensorToTensor")
def _(draw, op):
    x, _ = ragged(draw)
    sizes = [draw.pick(-1, 2, 5) for _ in range(x.ragged_rank + 1)] + [-1] * (x.flat_values.shape.ndims - 1)
    default = draw.tensor([], "string" if x.dtype == tf.string else x.dtype.name)
    return x.to_tensor(), x.to_tensor(default, shape=draw.given(sizes, x.row_splits.dtype.name))


@case("RaggedGather")
def _(draw, op):
    x, rows = ragged(draw)
    chosen = tf.gather(x, draw.tensor(draw.shape(1, 2), "int32", 0, rows - 1))
    return [*chosen.nested_row_splits, chosen.flat_values]


@case("RaggedRange")
def _(draw, op):
    dtype, count = draw.pick("int32", "int64", "float32"), draw.int(1, 4)
    start, limit = (draw.tensor(draw.pick([], [count]), dtype, -6, 6) for _ in range(2))
    return list(raw(op, start, limit, draw.given(draw.pick(1, 2, -1, [3] * count), dtype)))

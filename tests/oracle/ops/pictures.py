import numpy as np
import tensorflow.compat.v1 as tf
from op_cases import FLOATS, INTEGERS, Cases, raw

CASES = case = Cases()


def picture(draw, channels=None, dtype=None, axes=2, least=5):
    return draw.tensor([draw.int(1, 2), *draw.ints(axes, least, 11), channels or draw.int(1, 4)], dtype, fixed=[-1])


def padding(draw, explicit=True, most=2):
    if explicit and draw.int(0, 3) == 0:
        return {"padding": "EXPLICIT", "explicit_paddings": [0, 0, *draw.ints(4, 0, most), 0, 0]}
    return {"padding": draw.pick("SAME", "SAME", "VALID")}


def steps(draw, axes=2, most=3):
    return [1, *draw.ints(axes, 1, most), 1]


@case("Conv2D")
def _(draw, op):
    """TensorFlow's CPU kernels lack channels first, so the layout is left to the tests of whole models."""
    groups, x = draw.pick(1, 1, 2), picture(draw, 4)
    x = tf.pad(x, [[0, 0], draw.ints(2, 0, 2), draw.ints(2, 0, 2), [0, 0]]) if draw.flag() else x
    gaps = steps(draw, most=draw.pick(1, 2))
    kernel = draw.weight([*draw.ints(2, 1, 3), 4 // groups, 6])
    return raw(op, x, kernel, steps(draw, most=4), dilations=gaps, **padding(draw)) + draw.weight([6])


@case("FusedPadConv2D FusedResizeAndPadConv2D")
def _(draw, op):
    """TensorFlow's kernel gets only the first picture of a batch right."""
    size, widths = [draw.ints(2, 5, 12)] * ("Resize" in op), [[0, 0], draw.ints(2, 0, 2), draw.ints(2, 0, 2), [0, 0]]
    options = [draw.pick("REFLECT", "SYMMETRIC"), steps(draw, most=1), draw.pick("SAME", "VALID")]
    return raw(op, picture(draw, 2)[:1], *size, widths, draw.weight([3, 3, 2, 3]), *options, *[draw.flag()] * len(size))


@case("Conv3D")
def _(draw, op):
    return raw(
        op, picture(draw, 2, axes=3), draw.weight([*draw.ints(3, 1, 3), 2, 3]), steps(draw, 3), **padding(draw, False)
    )


@case("DepthwiseConv2dNative")
def _(draw, op):
    kernel, stride = draw.weight([*draw.ints(2, 1, 4), 3, draw.int(1, 2)]), draw.int(1, 3)
    return raw(op, picture(draw, 3), kernel, [1, stride, stride, 1], **padding(draw))


@case("one_dimensional")
def _(draw, op):
    channels, mode = draw.pick(1, 3), draw.pick("SAME", "VALID")
    x = tf.nn.conv1d(draw.tensor([2, 30, channels], fixed=[-1]), draw.weight([3, channels, 4]), draw.int(1, 3), mode)
    x = draw.pick(tf.nn.max_pool1d, tf.nn.avg_pool1d)(tf.nn.relu(x + draw.weight([4])), 2, draw.int(1, 2), mode)
    return x, tf.nn.conv1d_transpose(x, draw.weight([3, 2, 4]), [2, tf.shape(x)[1] * 2, 2], 2, "SAME")


@case("dilated")
def _(draw, op):
    axes, mode = draw.int(1, 3), draw.pick("SAME", "VALID")
    x, kernel, gaps = (
        picture(draw, 2, axes=axes, least=7),
        draw.weight([*draw.ints(axes, 2, 3), 2, 3]),
        draw.ints(axes, 2, 3),
    )
    if axes == 2 and draw.flag():
        return tf.nn.depthwise_conv2d(x, kernel, [1] * 4, mode, gaps)
    return tf.nn.with_space_to_batch(
        x, gaps, mode, lambda y, *_, **__: tf.nn.convolution(y, kernel, "VALID"), kernel.shape
    )


@case("Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNativeBackpropInput")
def _(draw, op):
    axes, depthwise = 3 if "3D" in op else 2, op.startswith("Depthwise")
    x, kernel = picture(draw, 3, axes=axes), draw.weight([*draw.ints(axes, 1, 4), 3, 2])
    attrs = {"strides": [1, *[draw.int(1, 3)] * 2, 1] if depthwise else steps(draw, axes), **padding(draw, axes == 2)}
    y = raw(op.partition("Backprop")[0], x, kernel, **attrs)
    if attrs["padding"] == "SAME" and draw.flag():  # as Keras works the size out
        lengths = [tf.shape(y)[1 + axis] * attrs["strides"][1 + axis] for axis in range(axes)]
        return raw(op, tf.stack([tf.shape(y)[0], *lengths, 3]), kernel, y, **attrs)
    return raw(op, tf.shape(x), kernel, y, **attrs) + draw.weight([3])


@case("ExtractImagePatches")
def _(draw, op):
    return raw(op, picture(draw), steps(draw), steps(draw), steps(draw, most=2), **padding(draw, False))


@case("Dilation2D")
def _(draw, op):
    kernel = draw.weight([*draw.ints(2, 1, 3), 2])
    return raw(op, picture(draw, 2), kernel, steps(draw), steps(draw, most=2), **padding(draw, False))


@case("AvgPool AvgPool3D MaxPool MaxPool3D MaxPoolV2")
def _(draw, op):
    axes = 3 if "3D" in op else 2
    if op == "MaxPool" and draw.int(0, 4) == 0:
        return raw(op, picture(draw, 4), [1, 1, 1, 2], [1, 1, 1, 2], "VALID")
    x = picture(draw, dtype=draw.dtype(*FLOATS) if axes == 2 else "float32", axes=axes)
    return raw(op, x, steps(draw, axes, 4), steps(draw, axes, 4), **padding(draw, op == "MaxPool", 1))


@case("window_larger_than_input")
def _(draw, op):
    x = draw.tensor([2, 1, 2, 2, 3], fixed=[-1])
    solid = [pool(x, 3, 1, "SAME") for pool in (tf.nn.avg_pool3d, tf.nn.max_pool3d)]
    return solid + [pool(x[0], 3, 1, "SAME") for pool in (tf.nn.avg_pool2d, tf.nn.max_pool2d)]


@case("MaxPoolWithArgmax")
def _(draw, op):
    size = [1, *draw.ints(2, 2, 3), 1]
    return raw(op, picture(draw), size, steps(draw, most=2), include_batch_in_index=draw.flag(), **padding(draw, False))


@case("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def _(draw, op):
    training, layout = draw.flag(), draw.pick("NHWC", "NCHW", *["NDHWC"] * op.endswith("3"))
    shape = draw.ints(len(layout), 2, 4)
    statistics = [draw.weight([shape[layout.index("C")]], low=0.1) for _ in range(4)]
    attrs = {"epsilon": draw.pick(1e-3, 0.1), "exponential_avg_factor": draw.pick(1.0, 0.25)}
    return raw(op, draw.tensor(shape), *statistics, data_format=layout, is_training=training, **attrs)[
        : 3 if training else 1
    ]


@case("LRN")
def _(draw, op):
    return raw(
        op, picture(draw, 6), draw.int(0, 4), draw.pick(1.0, 2.0), draw.pick(0.1, 1e-4), draw.pick(0.75, 0.5, -0.5)
    )


@case("global_mean")
def _(draw, op):
    x = tf.nn.conv2d(picture(draw, 2), draw.weight([1, 1, 2, 3]), [1] * 4, "SAME")
    return x * tf.reshape(tf.reduce_mean(x, [1, 2], draw.flag()), [-1, 1, 1, 3])


@case("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
def _(draw, op):
    x = picture(draw, dtype=draw.dtype("float32", "float32", "uint8", "int32"), least=2 if op == "ResizeArea" else 1)
    size = draw.given(draw.ints(2, 1, 23)) if draw.int(0, 2) else tf.shape(x)[1:3] * draw.ints(2, 1, 3)
    corners = draw.pick({}, {"align_corners": True}, {} if op == "ResizeArea" else {"half_pixel_centers": True})
    return raw(op, x, size, **corners)


@case("ScaleAndTranslate")
def _(draw, op):
    kernel = draw.pick("box", "gaussian", "keyscubic", "lanczos1", "lanczos3", "lanczos5", "mitchellcubic", "triangle")
    scales, moves = draw.weight([2], low=0.3, high=2.5), draw.weight([2])
    return raw(op, picture(draw), draw.given(draw.ints(2, 1, 15)), scales, moves, kernel, draw.flag())


@case("CropAndResize")
def _(draw, op):
    boxes, which = draw.tensor([3, 4], low=-0.2, high=1.2), draw.tensor([3], "int32", 0, 1)
    x, size = draw.tensor([2, 7, 6, 2], draw.dtype("float32", "uint8")), draw.given(draw.ints(2, 1, 5))
    return raw(op, x, boxes, which, size, draw.pick("bilinear", "nearest"), draw.pick(0.0, 9.0))


@case("AdjustContrastv2")
def _(draw, op):
    return raw(op, picture(draw), draw.weight([]))


@case("RGBToHSV HSVToRGB")
def _(draw, op):
    return raw(op, draw.fed(draw.array(draw.shape(0, 3) + [3], "int32", 0, 7).astype("float32") / 7))


def boxes_of(draw, shape):
    corners = draw.array(shape + [2], low=-0.1, high=0.7)
    return draw.fed(np.concatenate([corners, corners + draw.array(shape + [2], low=0.2, high=0.6)], -1))


@case("NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5")
def _(draw, op):
    count, version, overlap = draw.int(0, 20), int(op[-1]) if op[-1].isdigit() else 1, draw.pick(0.2, 0.5)
    rest = [draw.given(overlap, "float32") if version > 1 else overlap, draw.weight([]), 0.0][
        : (1, 1, 2, 2, 3)[version - 1]
    ]
    rest += [draw.flag()] * (version > 3)
    return raw(op, boxes_of(draw, [count]), draw.tensor([count]), draw.given(draw.int(1, 9)), *rest)


@case("CombinedNonMaxSuppression")
def _(draw, op):
    boxes, scores = boxes_of(draw, [2, 8, draw.pick(1, 3)]), draw.tensor([2, 8, 3], low=0, high=1)
    return raw(op, boxes, scores, draw.int(1, 4), draw.pick(3, 10, 30), 0.3, 0.2, draw.flag(), draw.flag())


@case("LSTMBlockCell")
def _(draw, op):
    states, weights = [draw.tensor([2, n]) for n in (4, 3, 3)], [draw.weight(s) for s in ([7, 12], [3], [3], [3], [12])]
    return raw(op, *states, *weights, draw.pick(0.0, 1.0), draw.pick(-1.0, 0.5), draw.flag())


@case("GRUBlockCell")
def _(draw, op):
    return raw(op, draw.tensor([2, 4]), draw.tensor([2, 3]), *(draw.weight(s) for s in ([7, 6], [7, 3], [6], [3])))


@case("LookupTableFindV2 LookupTableSizeV2")
def _(draw, op):
    keys = draw.pick(np.array([b"a", b"c d", b"z"], object), np.array([2, -1, 7], draw.pick(*INTEGERS)))
    key_type, dtype = (
        "string" if keys.dtype == object else keys.dtype.name,
        draw.pick("int64", "int32", "float32", "string"),
    )
    default = draw.array([1], dtype)[0]
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, draw.array([3], dtype)), default)
    return table.size() if "Size" in op else table.lookup(draw.tensor(draw.shape(0), key_type))


@case("AsString")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(0), draw.dtype(*INTEGERS, "bool"), -99, 99))


@case("StringToNumber")
def _(draw, op):
    return raw(op, draw.fed(np.array([b"12", b"-3", b"0"], object)), draw.dtype(*FLOATS, *INTEGERS))


@case("StringJoin")
def _(draw, op):
    shape = draw.shape(0)
    return raw(op, [draw.tensor(shape, "string") for _ in range(draw.int(1, 3))], draw.pick("", ", "))


@case("StaticRegexFullMatch")
def _(draw, op):
    return raw(op, draw.tensor(draw.shape(), "string"), draw.pick("[ab]", r"c\s.*", ""))


@case("written_out_normalisation")
def _(draw, op):
    """The usual ways to write a batch norm or a layer norm, and ways that only look like them."""
    shape = draw.ints(draw.int(2, 4), 2, 4)
    x, sizes = draw.tensor(shape, fixed=[1, -1, -2]), draw.pick(shape[-1:], shape[1:2] + [1] * (len(shape) - 2))
    mean, variance, scale, offset = (tf.constant(draw.array(sizes, low=0.5)) for _ in range(4))
    if draw.flag():
        mean, variance = tf.nn.moments(x, draw.pick([-1], [-1], [1], [-2, -1]), keepdims=True)
    ways = [
        lambda: tf.nn.batch_normalization(x, mean, variance, draw.pick(offset, None), draw.pick(scale, None), 0.01),
        lambda: (x - mean) / tf.sqrt(variance + 0.01) * scale + offset,
        lambda: scale * ((x - mean) * tf.rsqrt(0.01 + variance)) + offset,
        lambda: (x - mean) * tf.sqrt(variance + 0.01) * scale + offset,
        lambda: (x + mean) * tf.rsqrt(variance + 0.01) * scale - offset,
        lambda: ((x - mean) * tf.rsqrt(variance + 0.01) + offset) * scale,
    ]
    return [way() for way in ways]


@case("dropout")
def _(draw, op):
    x, rate = tf.ones([100, 100]) + draw.tensor([100, 100], low=0), draw.given(draw.pick(0, 0.25), "float32")
    dropped = draw.pick(
        lambda: tf.nn.dropout(x, rate=rate),
        lambda: x / (1 - rate) * tf.floor(1 - rate + tf.random.uniform(tf.shape(x))),
    )()
    share = tf.reduce_mean(tf.cast(tf.equal(dropped, 0), "float32"))
    return abs(share - rate) <= rate / 5, tf.reduce_max(dropped * abs(dropped * (1 - rate) - x)) < 1e-3


@case("dense")
def _(draw, op):
    x = draw.tensor([*draw.shape(2, 3), 4], fixed=[-1])
    x = draw.pick(x, tf.reshape(x, [tf.shape(x)[0], -1, 4]))
    flat = tf.matmul(tf.reshape(x, [-1, 4]), draw.weight([4, 3])) + draw.weight(draw.pick([3], [1, 3], [1, 1, 3]))
    leading = tf.shape(x)[:-1]
    sizes = tf.concat([draw.pick(leading, leading[::-1]), [3]], 0)
    return tf.tensordot(x, draw.weight([4, 3]), 1) + draw.weight([3]), tf.reshape(flat, sizes)


@case("AdjustHue AdjustSaturation")
def _(draw, op):
    x = draw.tensor([*draw.shape(2, 3), 3], low=draw.pick(0, -1), high=draw.pick(1, 255), fixed=[-1])
    return raw(op, x, draw.weight([], low=-1 if op == "AdjustHue" else 0, high=1 if op == "AdjustHue" else 3))


def transforms(draw):
    """One for all of two pictures, or one for each."""
    return draw.fed(draw.array([draw.int(1, 2), 8], low=-1, high=1) * np.float32([2, 1, 9, 1, 2, 9, 0.02, 0.02]))


@case("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def _(draw, op):
    how = draw.pick("NEAREST", "BILINEAR")
    x = draw.tensor([2, *draw.ints(3, 1, 6)], draw.dtype("float32", "uint8") if how == "NEAREST" else "float32")
    fill = [draw.weight([], low=0, high=3)] * op.endswith("3")
    inputs = [x, transforms(draw), draw.given(draw.ints(2, 1, 7)), *fill]
    return [raw(op, *inputs, how, fill_mode=mode) for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")]

"""One graph with ops of every family, and the shapes that its tensors really have."""

import numpy as np
import tensorflow.compat.v1 as tf

raw = tf.raw_ops


def _pictures(x):
    """`x` is [2, 8, 6, 4]."""
    kernel, boxes = tf.ones([3, 2, 4, 6]), tf.constant([[0, 0, 1, 1], [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]])
    small = tf.nn.conv2d(x, kernel, [1, 2, 1, 1], "VALID")
    tf.nn.conv2d(x, kernel, 1, [[0, 0], [1, 2], [0, 3], [0, 0]], dilations=[1, 2, 1, 1])
    tf.nn.conv2d(x, tf.ones([1, 1, 2, 6]), 2, "SAME")
    tf.nn.conv2d_transpose(small, kernel, tf.shape(x), [1, 2, 1, 1], "VALID")
    tf.nn.depthwise_conv2d(x, tf.ones([3, 3, 4, 2]), [1, 2, 2, 1], "SAME")
    tf.nn.conv3d(x[:, None], tf.ones([1, 3, 3, 4, 2]), [1, 1, 2, 2, 1], "VALID")
    tf.nn.dilation2d(x, tf.ones([2, 2, 4]), [1, 1, 2, 1], [1, 2, 1, 1], "VALID")
    tf.batch_to_space_nd(tf.space_to_batch_nd(x, [2, 4], [[0, 0], [1, 1]]), [2, 4], [[1, 0], [0, 2]])
    tf.nn.max_pool_with_argmax(x, [1, 3, 3, 1], [1, 2, 2, 1], "SAME")
    tf.nn.avg_pool(x, [1, 8, 2, 1], [1, 1, 1, 1], "VALID")
    raw.MaxPoolV2(input=x, ksize=[1, 2, 2, 1], strides=[1, 3, 3, 1], padding="VALID")
    tf.depth_to_space(x, 2), tf.space_to_depth(x, 2), tf.nn.lrn(x)
    tf.extract_image_patches(x, [1, 2, 3, 1], [1, 2, 1, 1], [1, 1, 2, 1], "VALID")
    tf.image.resize_bilinear(x, tf.shape(x)[1:3] * 2), tf.image.rgb_to_hsv(x[..., :3])
    tf.image.crop_and_resize(x, boxes, [0, 1, 1], [3, 5])
    tf.nn.fused_batch_norm(x, *[tf.ones([4])] * 4, is_training=False)
    tf.image.non_max_suppression_with_scores(boxes, [1.0, 2, 3], 2)
    raw.NonMaxSuppressionV4(
        boxes=boxes,
        scores=[1.0, 2, 3],
        max_output_size=5,
        iou_threshold=0.5,
        score_threshold=0.0,
        pad_to_max_output_size=True,
    )
    tf.image.combined_non_max_suppression(boxes[None, :, None], tf.ones([1, 3, 2]), 2, 7)
    tf.image.decode_png(tf.image.encode_png(tf.cast(x[0], tf.uint8)), 3)


def _axes(x):
    """`x` is [2, 5, 6]."""
    shape, one = tf.shape(x), tf.cast(x[0, 0, 0] > -1, tf.int32)
    tf.reshape(tf.reshape(x, [shape[0] * shape[1], -1]), [shape[0], -1, 3]), tf.reshape(x, [-1, one * 2])
    tf.tensordot(x, tf.ones([6, 2]), 1), tf.einsum("...i,...j->...ij", x, x), tf.matmul(x, x[:1], adjoint_b=True)
    x[::-1, None, ..., 1:-1:2], x[-1, one:], x[:, :100], tf.slice(x, [0, 1, one], [-1, 2, -1])
    tf.squeeze(x[:1, :1]), tf.expand_dims(x, one), tf.transpose(x, [one, 0, 2]), tf.tile(x, [one, 2, 1])
    tf.split(x, 3, 2), tf.split(x, [1, -1, 2], 1), tf.split(shape, [1, 2]), tf.unstack(x, 5, 1)
    tf.concat([x, x], one), tf.stack([x, x], -1), tf.pad(x, [[0, 1], [one, 0], [2, 2]], "REFLECT")
    tf.reduce_sum(x), tf.reduce_max(x, one), tf.reduce_mean(x, [0, -1], keepdims=True), tf.argmax(x, 1)
    tf.nn.top_k(x, 2), tf.cumsum(x, 1), tf.roll(x, 1, 2), tf.zeros(tf.reverse(shape, [0])), tf.where(x > 0.5)
    tf.unique_with_counts(tf.reshape(tf.round(x), [-1])), tf.math.bincount([1, 4]), tf.linspace(0.0, 1.0, 4)
    tf.gather(x, [[0, 1]], axis=2), tf.gather(x, [[0, 1, 1], [2, 3, 4]], batch_dims=1), tf.gather_nd(x, [[0, 1]])
    tf.one_hot(tf.argmax(x, 1), 7, axis=1), tf.scatter_nd([[1]], x[:1], [4, 5, 6]), tf.sequence_mask([1, 3])
    tf.unsorted_segment_sum(x, [0, 2], 3), tf.segment_max(x, [0, 0]), tf.dynamic_partition(x, [0, 1], 2)
    tf.dynamic_stitch([[0, 3], [1, 2]], [x, x]), tf.boolean_mask(x, [True, False]), tf.broadcast_to(x[:, :1], shape)
    tf.zeros([-7 // shape[2] + 4, tf.truncatediv(-7, shape[2]) + 4, tf.floormod(-7, shape[1])])
    tf.range(shape[1], -1, -2), tf.range(shape[0]), x[:1] + x, tf.where_v2(x[:, :1] > 0, x[0], 0.0)
    tf.bitcast(x, tf.uint8), tf.random.gamma([2], x[0] + 1), tf.multinomial(x[0], 3), tf.strings.as_string(x)
    square = tf.matmul(x, x, adjoint_b=True) + tf.eye(5)
    tf.linalg.det(square), tf.linalg.solve(square, x), tf.linalg.diag(x), tf.linalg.diag_part(x), tf.linalg.qr(x)
    tf.signal.irfft(tf.signal.rfft(x, [8]), [6]), tf.signal.rfft2d(x, [4, 4])
    tf.nn.ctc_greedy_decoder(x, [2] * 5), tf.nn.ctc_beam_search_decoder(x, [2] * 5, top_paths=2)
    spectrum = raw.AudioSpectrogram(input=tf.reshape(x, [30, 2]), window_size=12, stride=5)
    raw.Mfcc(spectrogram=spectrum, sample_rate=16000, filterbank_channel_count=4, dct_coefficient_count=3)
    state, peephole = tf.zeros([5, 3]), tf.zeros([3])
    weights = {"w": tf.ones([9, 12]), "b": tf.ones([12]), "wci": peephole, "wcf": peephole, "wco": peephole}
    raw.BlockLSTM(seq_len_max=tf.constant(2, tf.int64), x=x, cs_prev=state, h_prev=state, **weights)
    raw.LSTMBlockCell(x=x[0], cs_prev=state, h_prev=state, **weights)
    longer = tf.TensorShape([None, None, 6])
    tf.while_loop(lambda y: tf.shape(y)[1] < 9, lambda y: tf.concat([y, y], 1), [x], [longer])
    tf.cond(one > 0, lambda: x[:, 1:], lambda: x), tf.map_fn(lambda row: row[1:], x)


def write(path, open_axes):
    """Leave the first few axes of the inputs open. Returns, by tensor, TensorFlow's static shape and the real one."""
    feeds = {}
    for build, shape in ((_pictures, (2, 8, 6, 4)), (_axes, (2, 5, 6))):
        x = tf.placeholder(tf.float32, (None,) * open_axes + shape[open_axes:])
        feeds[x] = np.random.RandomState(0).rand(*shape)
        build(x)
    graph = tf.get_default_graph()
    with open(path, "wb") as file:
        file.write(graph.as_graph_def().SerializeToString())
    ops = [op for op in graph.get_operations() if op._get_control_flow_context() is None and op.type != "Switch"]
    tensors = [t for op in ops for t in op.outputs if graph.is_fetchable(op) and t.dtype.is_numpy_compatible]
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Session(config=config) as session:
        values = session.run(tensors, feeds)
    static = [None if t.shape.dims is None else tuple(t.shape.as_list()) for t in tensors]
    return {t.name: (shape, np.shape(value)) for t, shape, value in zip(tensors, static, values)}

"""Small models that Keras 3 never saved. `write` saves one, and gives its feeds and TensorFlow's outputs by name."""

import numpy as np
import seeding
import tensorflow as tf2
import tensorflow.compat.v1 as tf
import tf_keras
from tf_keras.src.layers.rnn import legacy_cells as cells

L = tf_keras.layers


def _fed(name, *shape, dtype="float32"):
    return tf.placeholder(dtype, shape, name)


def _weight(name, *shape, **options):
    return tf.get_variable(name, shape, **options)


def _dense(x, name, units, **options):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        return tf.matmul(x, _weight("kernel", x.shape[-1], units, **options)) + _weight("bias", units, **options)


def _conv(x, name, filters, size=3, stride=1, padding="SAME", **options):
    with tf.variable_scope(name, reuse=tf.AUTO_REUSE):
        kernel = _weight("kernel", size, size, x.shape[-1], filters, **options)
        return tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), _weight("bias", filters, **options))


def classifier():
    """Its first layer is frozen."""
    training = tf.placeholder_with_default(False, (), "training")
    x = tf.nn.relu(_conv(_fed("image", None, 12, 12, 3), "stem", 4, stride=2, trainable=False), "stem/relu")
    x = tf.nn.relu(L.BatchNormalization(name="norm")(_conv(x, "conv", 6), training=training), "features")
    x = tf.reshape(tf.nn.max_pool2d(x, 3, 2, "SAME"), [-1, 54])
    x = tf.cond(training, lambda: tf.nn.dropout(x, rate=0.25), lambda: x)
    y = tf.nn.softmax(_dense(tf.tanh(_dense(x, "hidden", 5)), "logits", 3))
    tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y[:, 0]))
    return {"scores": y}


def rectifiers():
    x = _conv(_fed("x", None, None, None, 2), "a", 3)
    x = tf.nn.relu(x) + _weight("first/alpha", 3) * (x - abs(x)) * 0.5
    x = _conv(x, "b", 3)
    x = tf.maximum(0.0, x) + _weight("second/alpha", 3) * tf.minimum(0.0, x)
    x = _conv(x, "c", 3)
    x = _conv(tf.maximum(0.1 * x, x), "d", 3)
    x = _conv(x * tf.sigmoid(x), "e", 3)
    x = _conv(tf.nn.silu(x), "f", 3)
    x = _conv(x * (tf.nn.relu6(x + 3) / 6), "g", 3)
    # Neither is a PReLU. One has no slope above 1, and the other has a second kink.
    return {"y": tf.maximum(x, _weight("third", 3) * 3 * x), "z": tf.maximum(0.1 * x, tf.minimum(x, 2e4))}


def tied():
    """A language model whose head is its table, with a loose table of positions."""
    ids, table = _fed("ids", None, None, dtype="int64"), _weight("words", 7, 4)
    x = tf.gather(table, ids) + _weight("places", 9, 4)[: tf.shape(ids)[1]]
    rows = tf.reshape(x, [-1, 4])
    logits = tf.matmul(tf.tanh(_dense(rows, "mix", 4)), table, transpose_b=True) + _weight("head_bias", 7)
    logits = tf.reshape(logits, [tf.shape(ids)[0], tf.shape(ids)[1], 7])
    return {"logits": logits, "best": tf.argmax(logits, -1)}


def twins():
    """Two towers share their layers, and the decoder has the encoder's kernels."""
    a, b = (_conv(_fed(name, None, size, size, 2), "tower", 3, stride=2) for name, size in (("a", 6), ("b", 7)))
    a, b = (tf.nn.relu(_dense(tf.reduce_mean(x, [1, 2]), "head", 2)) for x in (a, b))
    x, kernel = _fed("x", None, 6, 6, 2), _weight("coder", 3, 3, 2, 4)
    code = tf.nn.conv2d(x, kernel, 2, "SAME")
    matrix = _weight("matrix", 2, 2)
    grouped = tf.nn.conv2d(code, kernel, 1, "VALID")
    shifted = [tf.nn.bias_add(a @ matrix, tf.range(2.0) * step) for step in (1, 2)]
    return {
        "grouped": grouped,
        "shifted": shifted[0] * shifted[1],
        "distance": abs(a - b),
        "decoded": tf.nn.conv2d_transpose(code, kernel, tf.shape(x), 2),
    }


def upscaler():
    """Its pictures have any size."""
    x = _fed("x", None, None, None, 2)
    small = L.SeparableConv2D(4, 3, 2, "same", activation="relu", name="down")(x)
    large = L.Conv2DTranspose(2, 3, 2, "same", activation="tanh", name="up")(small)
    legacy = tf.image.resize_bilinear(small, tf.shape(x)[1:3], align_corners=True)
    return {
        "cropped": large[:, : tf.shape(x)[1], : tf.shape(x)[2]] + x,
        "legacy": tf.nn.avg_pool2d(legacy, 3, 2, "SAME"),
        "doubled": tf2.image.resize(x, tf.shape(x)[1:3] * 2),
        "shuffled": tf.depth_to_space(small, 2),
    }


def sequences():
    x, lengths = _fed("x", None, None, 3), _fed("lengths", None, dtype="int32")
    both = L.Bidirectional(L.LSTM(2, return_sequences=True), name="both")(x)
    every, last = tf.nn.dynamic_rnn(cells.GRUCell(4), both, lengths, dtype="float32", scope="gru")
    masked = L.LSTM(2, return_sequences=True, name="masked")(x, mask=x[:, :, 0] > 0)
    return {"mean": tf.reduce_mean(every, 1), "last": last, "holes": tf.reduce_mean(masked, 1)}


def attention():
    x, memory = _fed("x", None, None, 4), _fed("memory", None, None, 6)
    x = L.LayerNormalization(name="norm")(x + L.MultiHeadAttention(2, 3, name="own")(x, x, use_causal_mask=True))
    x = L.MultiHeadAttention(2, 3, use_bias=False, name="across")(x, memory[:, :, :4])
    x = L.MultiHeadAttention(2, 3, 2, output_shape=5, name="odd")(x, memory)
    mask = tf.ones_like(x[:, :, :1], "bool") & (memory[:, None, :, 0] > 0.5)
    return {"y": L.MultiHeadAttention(2, 2, name="masked")(x, memory, attention_mask=mask)}


def control():
    """A cell that Keras lacks, a loop that ends early, and a branch that would read out of range."""
    x, lengths = _fed("x", None, 4, 3), _fed("lengths", None, dtype="int32")
    cell = cells.LSTMCell(3, use_peepholes=True, num_proj=2)
    every, _ = tf.nn.dynamic_rnn(cell, x, lengths, dtype="float32")
    kernel, place = _weight("again", 3, 3), tf.reduce_max(lengths) + 50

    def goes_on(turn, y):
        return (turn < 6) & (tf.reduce_max(abs(y)) > 0.3)

    turns, y = tf.while_loop(goes_on, lambda turn, y: (turn + 1, tf.tanh(y @ kernel) / 2), (0, x[:, 0]))
    chosen = tf.cond(place < 4, lambda: tf.gather(x, place, axis=1), lambda: -y)
    return {"every": every, "turns": turns[None], "chosen": chosen}


def endless():
    cell = cells.LSTMCell(3, use_peepholes=True)
    return {"y": tf.nn.dynamic_rnn(cell, _fed("x", None, None, 3), dtype="float32")[0]}


def deep():
    """Deeper than Python lets Keras recurse, and with an input that nothing reads."""
    x, _ = _fed("x", None, 2), _fed("unused", None, 3)
    x = _dense(x, "first", 2)
    for _ in range(1100):
        x = -x
    return {"y": x}


def sampler():
    mean = _dense(_fed("x", None, 2), "mean", 500)
    return {"mean": mean, "noise": tf.random.normal(tf.shape(mean)) * 2, "even": tf.random.uniform(tf.shape(mean))}


def _values(random, x):
    shape = [size or (5 if axis else 3) for axis, size in enumerate(x.shape.as_list())]
    values = random.normal(size=shape) if x.dtype.is_floating else np.resize([3, 0, 2, 1], shape)
    return values.astype(x.dtype.name)


def write(name, prefix, also=()):
    """`also` names more tensors to give the values of."""
    random = np.random.RandomState(0)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        outputs = {key: tf2.identity(value, "out/" + key) for key, value in globals()[name]().items()}
        outputs = {y.op.name: y for y in [*outputs.values(), *(graph.get_tensor_by_name(x + ":0") for x in also)]}
        fed = [op for op in graph.get_operations() if op.type == "Placeholder"]
        feeds = {op.name: _values(random, op.outputs[0]) for op in fed}
        seeding.fill(session, lambda v: random.uniform(0.5 if "variance" in v.name else -0.8, 0.8, v.shape.as_list()))
        tf.train.Saver().save(session, prefix)
        return feeds, session.run(outputs, {key + ":0": value for key, value in feeds.items()})

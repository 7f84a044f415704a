"""Each layer in the ways that people write it, and look-alikes that are not that layer."""

import numpy as np
import tensorflow.compat.v1 as tf


def weight(name, *shape):
    return tf.get_variable(name, shape)


def mean(x, axes=-1):
    return tf.reduce_mean(x, axes, keepdims=True)


def scaled(y, *shape):
    return y * weight("gamma", *shape or [8]) + weight("beta", *shape or [8])


def by_moments(x):
    moments = tf.nn.moments(x, [2], keepdims=True)
    return tf.nn.batch_normalization(x, *moments, weight("beta", 8), weight("gamma", 8), 1e-6)


def as_keras_3(x):
    centre, variance = tf.nn.moments(x, [2], keepdims=True)
    inverse = tf.rsqrt(variance + 1e-3) * weight("gamma", 8)
    return x * inverse + (-centre * inverse + weight("beta", 8))


def as_keras_2(x):
    dims = tf.shape(x)
    rows = dims[0] * dims[1]
    ones, zeros = tf.fill([rows], 1.0), tf.fill([rows], 0.0)
    y = tf.nn.fused_batch_norm(tf.reshape(x, [1, rows, 8, 1]), ones, zeros, epsilon=1e-3, data_format="NCHW")[0]
    return scaled(tf.reshape(y, dims))


def by_product(x):
    centred = x - mean(x)
    return scaled(centred * tf.rsqrt(mean(centred * centred) + 1e-5))


def with_axes_put_back(x):
    centre, variance = (tf.expand_dims(each, -1) for each in tf.nn.moments(x, [2]))
    return weight("beta", 8) + weight("gamma", 8) * (x - centre) / tf.sqrt(1e-5 + variance)


def standardised(x, axes=-1):
    return (x - mean(x, axes)) / tf.sqrt(mean(tf.square(x - mean(x, axes)), axes) + 1e-5)


def stored_statistics(x, *shape):
    return (x - weight("mean", *shape)) / tf.sqrt(weight("variance", *shape) + 1.0)


def heads(x, name):
    rows = tf.tensordot(x, weight(name + "/kernel", 8, 8), 1) + weight(name + "/bias", 8)
    return tf.transpose(tf.reshape(rows, [-1, 5, 2, 4]), [0, 2, 1, 3])


def attention(x, adjust, after=tf.identity):
    scores = tf.matmul(heads(x, "query"), heads(x, "key"), transpose_b=True)
    return tf.matmul(after(tf.nn.softmax(adjust(scores))), heads(x, "value"))


def by_einsum(x):
    """As Keras's MultiHeadAttention, whose first product takes the keys first."""
    query, key, value = (
        tf.einsum("abc,cde->abde", x, weight(name + "/kernel", 8, 2, 4)) + weight(name + "/bias", 2, 4)
        for name in ("query", "key", "value")
    )
    shares = tf.nn.softmax(tf.einsum("aecd,abcd->acbe", key, query * 0.5))
    mixed = tf.einsum("acbe,aecd->abcd", shares, value)
    return tf.einsum("abcd,cde->abe", mixed, weight("output/kernel", 2, 4, 8)) + weight("output/bias", 8)


def convolved(x):
    return tf.nn.conv1d(x, weight("kernel", 3, 8, 5), 1, "SAME")


def used_before_its_bias(x):
    y = convolved(x)
    return (y + weight("bias", 5)) * y


CAUSAL = np.triu(np.full((5, 5), -1e4, "float32"), 1)
NORM, LINEAR, ATTENDS = "nn.LayerNorm(", "nn.Linear(", "scaled_dot_product_attention("
#: How to build each from x of [batch, 5, 8], and how often each text must be in its PyTorch code.
CASES = {
    "moments": (by_moments, {NORM: 1, "mean": 0}),
    "keras_3": (as_keras_3, {NORM: 1, "mean": 0}),
    "keras_2": (as_keras_2, {NORM: 1, "batch_norm": 0}),
    "product": (by_product, {NORM: 1, "mean": 0}),
    "axes_put_back": (with_axes_put_back, {NORM: 1, "mean": 0}),
    "division": (lambda x: scaled(standardised(x)), {NORM: 1, "mean": 0, "nn.Parameter": 0}),
    "two_axes": (lambda x: scaled(standardised(x, [1, 2]), 5, 8), {"nn.LayerNorm((5, 8)": 1, "mean": 0}),
    "bare": (standardised, {NORM: 1, "mean": 0}),
    "powers": (lambda x: scaled((x - mean(x)) / (mean((x - mean(x)) ** 2) + 1e-5) ** 0.5), {NORM: 1, "mean": 0}),
    "squares": (lambda x: scaled((x - mean(x)) * tf.rsqrt(mean(x * x) - tf.square(mean(x)) + 1e-5)), {NORM: 1}),
    "wide_offset": (lambda x: standardised(x) + weight("positions", 5, 8), {NORM: 1, "nn.Parameter": 1}),
    "wide_scale": (lambda x: standardised(x) * weight("gamma", 5, 8) + weight("beta", 8), {NORM: 1, "nn.Parameter": 2}),
    "over_steps": (lambda x: scaled(standardised(x, 1)), {NORM: 0}),
    "uncentred": (lambda x: scaled(x * tf.rsqrt(mean(x * x) + 1e-5)), {NORM: 0}),
    "uncentred_variance": (lambda x: scaled((x - mean(x)) * tf.rsqrt(mean(x * x) + 1e-5)), {NORM: 0}),
    "other_axes": (lambda x: (x - mean(x)) * tf.rsqrt(mean(tf.square(x - mean(x)), [1, 2]) + 1e-5), {NORM: 0}),
    "batch_norm": (lambda x: scaled(stored_statistics(x, 8)), {"nn.BatchNorm1d(8": 1, "nn.Parameter": 0}),
    "batch_norm_first": (lambda x: scaled(stored_statistics(x, 5, 1), 5, 1), {"nn.BatchNorm1d(5": 1}),
    "batch_norm_everywhere": (lambda x: stored_statistics(x, 5, 8), {"nn.BatchNorm": 0}),
    "attention": (lambda x: attention(x, lambda s: s / 2), {ATTENDS: 1, LINEAR: 3, "nn.Parameter": 0, "scale=": 0}),
    "causal": (lambda x: attention(x, lambda s: CAUSAL + s * 0.3), {ATTENDS: 1, "attn_mask=": 1, "scale=0.3": 1}),
    "masked_keys": (lambda x: attention(x, lambda s: s + CAUSAL[2]), {ATTENDS: 1, "attn_mask=": 1}),
    "one_offset": (lambda x: attention(x, lambda s: s + tf.reduce_max(x)), {ATTENDS: 1, "attn_mask=": 1}),
    "einsum": (by_einsum, {ATTENDS: 1, LINEAR: 4, "nn.Parameter": 0}),
    "scaled_mask": (lambda x: attention(x, lambda s: (s + CAUSAL) / 2), {ATTENDS: 0}),
    "scaled_shares": (lambda x: attention(x, tf.identity, lambda shares: shares * 2), {ATTENDS: 0}),
    "conv_bias": (lambda x: convolved(x) + weight("bias", 5), {"nn.Conv1d(8, 5, 3, padding=1)": 1}),
    "bias_of_steps": (lambda x: convolved(x) + weight("bias", 5, 1), {"bias=False": 1}),
    "bias_after_turn": (lambda x: tf.transpose(convolved(x), [0, 2, 1]) + weight("bias", 5), {"bias=False": 1}),
    "bias_turned_too": (lambda x: tf.transpose(convolved(x), [0, 2, 1]) + weight("bias", 5, 1), {"bias=False": 0}),
    "used_before_bias": (used_before_its_bias, {"nn.Conv1d(": 1, "bias=False": 1}),
}


def write(prefix, x):
    """Gives, for each output, TensorFlow's answer and the counts."""
    given, outputs = tf.placeholder(tf.float32, [None, 5, 8], "x"), {}
    for number, (name, (build, _)) in enumerate(CASES.items()):
        with tf.variable_scope(f"case{number}"):
            y = build(given)
        outputs[name] = tf.identity(y, name)
    random = np.random.RandomState(0)
    with tf.Session() as session:
        for variable in tf.global_variables():
            variable.load(random.uniform(-0.8, 0.8, variable.shape.as_list()), session)
        tf.train.Saver().save(session, prefix)
        answers = session.run(outputs, {given: x})
    return {name: (answers[name], counts) for name, (_, counts) in CASES.items()}


def partly_frozen(path):
    import keras

    base, head = keras.layers.Dense(3, name="base", trainable=False), keras.layers.Dense(2, name="head")
    keras.Sequential([keras.Input((4,)), base, head]).save(path)


def scoped_weights(prefix):
    """Only the weights have names."""
    y = tf.placeholder(tf.float32, [None, 4], "x")
    for name, inputs, units in (("hidden", 4, 3), ("logits", 3, 2)):
        y = tf.nn.relu(tf.matmul(y, weight(name + "/w", inputs, units)) + weight(name + "/b", units))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)

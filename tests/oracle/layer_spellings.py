"""Each layer in the ways that people write it, and look-alikes that are not that layer."""

import numpy as np
import seeding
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


def seen(x):
    """Which keys count. In the first example, none does."""
    return tf.logical_and(x[:, :, 0] > 0, tf.range(tf.shape(x)[0])[:, None] > 0)[:, None, None, :]


def hidden(scores, allowed, number=-1e9):
    return tf.where_v2(allowed, scores, number * tf.ones_like(scores))


def zeroed(x, allowed):
    return attention(x, lambda scores: hidden(scores, allowed), lambda shares: tf.where_v2(allowed, shares, 0.0))


def blended(scores, kept):
    return scores * kept - 1e10 * (1 - kept)


def any_length(x, adjust, softmax=tf.nn.softmax):
    """The graph does not state the number of steps."""
    x = x[:, : tf.shape(x)[0] + 2]
    return tf.matmul(softmax(adjust(tf.matmul(x, tf.tanh(x), transpose_b=True), tf.shape(x)[1])), x)


def band(steps, below, above):
    return tf.linalg.band_part(tf.ones([steps, steps]), below, above)


def by_running_sums(steps):
    ones = tf.ones([1, steps, steps], "int32")
    return tf.cumsum(ones, -2) >= tf.cumsum(ones, -1)


def as_gpt_2(scores, _steps):
    queries, keys = tf.shape(scores)[1], tf.shape(scores)[2]
    kept = tf.cast(tf.range(queries)[:, None] >= tf.range(keys) - keys + queries, "float32")
    return blended(scores, tf.reshape(kept, [1, queries, keys]))


def written_softmax(scores, axis=-1):
    powers = tf.exp(scores - tf.reduce_max(scores, axis, keepdims=True))
    return powers / tf.reduce_sum(powers, axis, keepdims=True)


def flat_softmax(scores):
    """As TensorFlow 1 long did it for more than two axes."""
    rows = tf.reshape(scores, tf.concat([[-1], tf.slice(tf.shape(scores), [2], [1])], 0))
    return tf.reshape(tf.nn.softmax(rows), tf.shape(scores))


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
IS_CAUSAL = {ATTENDS: 1, "is_causal=True": 1, "attn_mask=": 0, " @ ": 0}
IS_MASKED = {ATTENDS: 1, "is_causal=True": 0, "attn_mask=": 1, " @ ": 0}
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
    "channels_first": (lambda x: scaled(standardised(x, 1), 5, 1), {"nn.LayerNorm(5": 1, "nn.Parameter": 0}),
    "fixed_sizes": (lambda x: as_keras_2(tf.reshape(x, [3, 5, 8])), {NORM: 1, "batch_norm": 0}),
    "uncentred": (lambda x: scaled(x * tf.rsqrt(mean(x * x) + 1e-5)), {NORM: 0}),
    "uncentred_variance": (lambda x: scaled((x - mean(x)) * tf.rsqrt(mean(x * x) + 1e-5)), {NORM: 0}),
    "other_axes": (lambda x: (x - mean(x)) * tf.rsqrt(mean(tf.square(x - mean(x)), [1, 2]) + 1e-5), {NORM: 0}),
    "batch_norm": (lambda x: scaled(stored_statistics(x, 8)), {"nn.BatchNorm1d(8": 1, "nn.Parameter": 0}),
    "batch_norm_first": (lambda x: scaled(stored_statistics(x, 5, 1), 5, 1), {"nn.BatchNorm1d(5": 1}),
    "batch_norm_everywhere": (lambda x: stored_statistics(x, 5, 8), {"nn.BatchNorm": 0}),
    "attention": (lambda x: attention(x, lambda s: s / 2), {ATTENDS: 1, LINEAR: 3, "nn.Parameter": 0, "scale=": 0}),
    "causal": (lambda x: attention(x, lambda s: CAUSAL + s * 0.3), {**IS_CAUSAL, "scale=0.3": 1}),
    "masked_keys": (lambda x: attention(x, lambda s: s + CAUSAL[2]), {ATTENDS: 1, "attn_mask=": 1}),
    "one_offset": (lambda x: attention(x, lambda s: s + tf.reduce_max(x)), {ATTENDS: 1, "attn_mask=": 1}),
    "einsum": (by_einsum, {ATTENDS: 1, LINEAR: 4, "nn.Parameter": 0}),
    "scaled_mask": (lambda x: attention(x, lambda s: (s + CAUSAL / 1e4) / 2), IS_MASKED),
    "scaled_shares": (lambda x: attention(x, tf.identity, lambda shares: shares * weight("each", 5)), {ATTENDS: 0}),
    "scaled_rows": (lambda x: attention(x, tf.identity, lambda shares: shares * weight("each", 5, 1)), {ATTENDS: 1}),
    "learned_scale": (lambda x: attention(x, lambda s: s * weight("scale")), {ATTENDS: 1, "nn.Parameter": 1}),
    "position_bias": (lambda x: attention(x, lambda s: hidden(s + weight("bias", 2, 5, 5), seen(x))), IS_MASKED),
    "two_masks": (lambda x: attention(x, lambda s: hidden(hidden(s * 99, seen(x)), CAUSAL == 0)), IS_MASKED),
    "two_fillings": (lambda x: attention(x, lambda s: hidden(hidden(s, seen(x)), CAUSAL == 0, -1e12)), {ATTENDS: 0}),
    "mild_filling": (lambda x: attention(x, lambda s: hidden(s, seen(x), -2.0)), {ATTENDS: 0}),
    "blind_rows": (lambda x: zeroed(x, seen(x)), IS_MASKED),
    "blended": (lambda x: attention(x, lambda s: blended(s, tf.cast(seen(x), "float32"))), IS_MASKED),
    "band": (lambda x: any_length(x, lambda s, n: s + (1 - band(n, -1, 0)) * -1e9), IS_CAUSAL),
    "upper_band": (lambda x: any_length(x, lambda s, n: s + (1 - band(n, 0, -1)) * -1e9), IS_MASKED),
    "window": (lambda x: any_length(x, lambda s, n: s + (1 - band(n, 2, 0)) * -1e9), IS_MASKED),
    "one_ahead": (lambda x: any_length(x, lambda s, n: s + (1 - band(n, -1, 1)) * -1e9), IS_MASKED),
    "mild_band": (lambda x: any_length(x, lambda s, n: s + (1 - band(n, -1, 0)) * -3), IS_MASKED),
    "ranges": (lambda x: any_length(x, lambda s, n: hidden(s, tf.range(n)[:, None] >= tf.range(n))), IS_CAUSAL),
    "only_before": (lambda x: any_length(x, lambda s, n: hidden(s, tf.range(n)[:, None] > tf.range(n))), IS_MASKED),
    "sums": (lambda x: any_length(x, lambda s, n: hidden(s, by_running_sums(n))), IS_CAUSAL),
    "gpt_2": (lambda x: any_length(x, as_gpt_2, written_softmax), IS_CAUSAL),
    "flat_softmax": (lambda x: any_length(x, lambda s, n: s, flat_softmax), {ATTENDS: 1}),
    "softmax_of_queries": (lambda x: any_length(x, lambda s, n: s, lambda s: written_softmax(s, 1)), {ATTENDS: 0}),
    "conv_bias": (lambda x: convolved(x) + weight("bias", 5), {"nn.Conv1d(8, 5, 3, padding=1)": 1}),
    "bias_of_steps": (lambda x: convolved(x) + weight("bias", 5, 1), {"bias=False": 1}),
    "bias_after_turn": (lambda x: tf.transpose(convolved(x), [0, 2, 1]) + weight("bias", 5), {"bias=False": 1}),
    "bias_turned_too": (lambda x: tf.transpose(convolved(x), [0, 2, 1]) + weight("bias", 5, 1), {"bias=False": 0}),
    "used_before_bias": (used_before_its_bias, {"nn.Conv1d(": 1, "bias=False": 1}),
}


def write(folder, x):
    """Gives, for each output, its checkpoint, TensorFlow's answer and the counts. A few cases share a graph."""
    names, random, written = list(CASES), np.random.RandomState(0), {}
    for first in range(0, len(names), 6):
        with tf.Graph().as_default(), tf.Session() as session:
            given, outputs = tf.placeholder(tf.float32, [None, 5, 8], "x"), {}
            for number, name in enumerate(names[first : first + 6], first):
                with tf.variable_scope(f"case{number}"):
                    y = CASES[name][0](given)
                outputs[name] = tf.identity(y, name)
            seeding.fill(session, lambda variable: random.uniform(-0.8, 0.8, variable.shape.as_list()))
            tf.train.create_global_step().load(0, session)  # a Saver wants a variable, and some cases have none
            prefix = tf.train.Saver().save(session, f"{folder}/m{first}")
            for name, answer in session.run(outputs, {given: x}).items():
                written[name] = prefix, answer, CASES[name][1]
    return written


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

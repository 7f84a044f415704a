"""Chains of ops behind one dense layer, `it`. Each step maps a [batch, width] tensor to another."""

import editing
import numpy as np
import tensorflow.compat.v1 as tf


def _width(h):
    return int(h.shape[-1])


def _weights(*shape, name="w"):
    return tf.Variable(np.random.uniform(0.2, 1, shape) * np.random.choice([-1, 1], shape), name=name, dtype="float32")


def _dense(h, width):
    return tf.matmul(h, _weights(_width(h), width)) + _weights(width)


def _picture(h):
    return tf.tile(h[:, None, None], [1, 3, 3, 1])


def _batch_norm(h):
    gamma, beta, mean = (_weights(_width(h), name=name) for name in ("gamma", "beta", "moving_mean"))
    variance = tf.Variable(np.full(_width(h), 2, "f"), name="moving_variance")
    return tf.nn.fused_batch_norm(_picture(h), gamma, beta, mean, variance, is_training=False)[0][:, 0, 0]


def _gate(h):
    a, b = tf.split(_dense(h, 2 * _width(h)), 2, 1)
    return h * tf.sigmoid(a) + b


def _gate_by_slices(h):
    both, width = _dense(h, 2 * _width(h)), _width(h)
    return h * tf.sigmoid(both[:, :width]) + both[:, width:]


def _quantize(h):
    low, high = (tf.Variable(np.full(_width(h), bound, "f")) for bound in (-4, 4))
    return tf.quantization.fake_quant_with_min_max_vars_per_channel(h, low, high)


def _round_by_channel(h, op, bounds, **options):
    low, high = (bounds(np.full(_width(h), bound, "f")) for bound in (-4, 4))
    return op(input=h, input_min=low, input_max=high, axis=1, **options)


def _loop(h):
    kernel = _weights(_width(h), _width(h))
    return tf.while_loop(lambda i, _: i < 2, lambda i, state: (i + 1, tf.tanh(tf.matmul(state, kernel))), [0, h])[1]


def _convolve(h):
    wide = tf.nn.conv2d(_picture(h), _weights(2, 2, _width(h), _width(h)), [1] * 4, "VALID")
    return tf.reshape(wide, [-1, 4 * _width(h)])


STEPS = {
    "tanh": tf.tanh,
    "sigmoid": tf.sigmoid,
    "shift": lambda h: h + 0.5,
    "scale": lambda h: h * _weights(_width(h)),
    "dense": lambda h: _dense(h, 5),
    "residual": lambda h: h + _dense(tf.tanh(h), _width(h)),
    "concat": lambda h: tf.concat([h, _dense(h, 3), tf.sigmoid(h)], 1),
    "stack": lambda h: tf.reshape(tf.stack([h, -h], 2), [-1, 2 * _width(h)]),
    "tile": lambda h: tf.tile(h, [1, 2]),
    "pad": lambda h: tf.pad(h, [[0, 0], [1, 2]]),
    "batch_norm": _batch_norm,
    "convolve": _convolve,
    "gate": _gate,
    "gate_by_slices": _gate_by_slices,
    "loop": _loop,
    "cond": lambda h: tf.cond(tf.size(tf.shape(h)) > 1, lambda: tf.sin(h), lambda: h),
    "transposed": lambda h: tf.transpose(tf.matmul(_weights(4, _width(h)), h, transpose_b=True)),
    # The rest mix the entries, or go by their positions.
    "softmax": tf.nn.softmax,
    "center": lambda h: h - tf.reduce_mean(h, 1, keepdims=True),
    "sum": lambda h: h + tf.reduce_sum(h, 1, keepdims=True),
    "max": lambda h: h - tf.reduce_max(h, 1, keepdims=True),
    "normalize": lambda h: tf.nn.l2_normalize(h, 1),
    "similar": lambda h: h + tf.matmul(tf.matmul(h, h, transpose_b=True), h) / 50,
    "roll": lambda h: tf.roll(h, 1, 1),
    "mirror": lambda h: tf.pad(h, [[0, 0], [1, 1]], "SYMMETRIC"),
    "cumsum": lambda h: tf.cumsum(h, 1),
    "cumsum_back": lambda h: tf.cumsum(h, 1, reverse=True),
    "lrn": lambda h: tf.nn.lrn(_picture(h), 1)[:, 0, 0],
    "reverse": lambda h: h[:, ::-1],
    "every_other": lambda h: h[:, ::2],
    "first": lambda h: h[:, :3],
    "last": lambda h: h[:, -2:],
    "rest": lambda h: tf.concat([h[:, 1:], h[:, :1]], 1),
    "column": lambda h: h * h[:, _width(h) - 1 : _width(h)],
    "gather": lambda h: tf.gather(h, [_width(h) - 1, 0], axis=1),
    "one_hot": lambda h: h * tf.one_hot(_width(h) - 1, _width(h)) + h,
    "top": lambda h: tf.nn.top_k(h, min(2, _width(h)))[0],
    "argmax": lambda h: h + tf.cast(tf.argmax(h, 1), "float32")[:, None],
    "pool": lambda h: tf.nn.max_pool(h[:, :, None, None], [1, 2, 1, 1], [1, 2, 1, 1], "SAME")[:, :, 0, 0],
    "pairs": lambda h: tf.reduce_max(tf.reshape(tf.tile(h, [1, 2]), [5, -1, 2]), 2),
    "halves": lambda h: tf.reduce_sum(tf.reshape(tf.concat([h, h * h], 1), [5, 2, -1]), 1),
    "log": lambda h: tf.log(tf.square(tf.tanh(h)) * 3),
    "by_size": lambda h: h / tf.cast(tf.shape(h)[1], "float32"),
    "noise": lambda h: h + tf.random.stateless_uniform(tf.shape(h), [1, 2]),
    "positions": lambda h: h + tf.cast(tf.range(tf.shape(h)[1]), "float32"),
    "quantize": _quantize,
    "given_ranges": lambda h: _round_by_channel(h, tf.raw_ops.QuantizeAndDequantizeV3, tf.Variable, num_bits=8),
    "own_ranges": lambda h: _round_by_channel(h, tf.raw_ops.QuantizeAndDequantizeV2, tf.constant, range_given=False),
}


def write(folder, chains):
    """Each chain is (batch, names of steps). Each is saved as folder/NUMBER. Returns their outputs."""
    outputs = []
    for number, (batch, steps) in enumerate(chains):
        tf.reset_default_graph()
        np.random.seed(number)
        h = tf.matmul(tf.placeholder(tf.float32, [batch, 4], "x"), _weights(4, 6, name="it")) + _weights(6)
        for step in steps:
            h = STEPS[step](h) if h.shape[-1:].is_fully_defined() else h
        output = tf.identity(h, "output")
        with editing.new_session() as session:
            session.run(tf.global_variables_initializer())
            tf.train.Saver().save(session, f"{folder}/{number}", write_state=False)
            outputs.append(session.run(output, editing.feeds(session.graph)))
    return outputs


def names():
    return list(STEPS)


def outputs(prefixes):
    results = []
    for prefix in prefixes:
        tf.reset_default_graph()
        try:
            results.append(editing.outputs(prefix, "output:0"))
        except (tf.errors.OpError, ValueError) as error:
            results.append(str(error))
    return results

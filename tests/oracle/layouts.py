"""Graphs whose outputs another framework must reproduce."""

import numpy as np
import tensorflow.compat.v1 as tf


def run(prefix, fetches, feeds):
    saver = tf.train.import_meta_graph(prefix + ".meta", clear_devices=True)
    with tf.Session() as session:
        saver.restore(session, prefix)
        return session.run(fetches, feeds)


def _variable(name, *shape, **options):
    return tf.get_variable(name, shape, initializer=tf.random_uniform_initializer(-0.6, 0.9, seed=len(name)), **options)


def _saved(prefix, outputs):
    """With a backward pass, which multiplies by the same weights the other way round."""
    tf.train.MomentumOptimizer(0.1, 0.9).minimize(tf.add_n([tf.reduce_sum(value) for value in outputs.values()]))
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)
        return session.run(outputs)


def separable_block(prefix, images, names):
    """Depthwise with a multiplier, batch norm, pointwise. `names` are those of its six variables."""
    depthwise, gamma, beta, mean, variance, pointwise = names
    x = tf.nn.depthwise_conv2d(tf.constant(images), _variable(depthwise, 3, 5, 4, 2), [1, 1, 1, 1], "SAME")
    moments = [_variable(mean, 8, trainable=False)]
    moments.append(tf.get_variable(variance, initializer=np.linspace(0.5, 2, 8, dtype="f"), trainable=False))
    x = tf.nn.fused_batch_norm(x, _variable(gamma, 8), _variable(beta, 8), *moments, is_training=False)[0]
    x = tf.nn.conv2d(tf.nn.relu6(x), _variable(pointwise, 1, 1, 8, 8), [1, 1, 1, 1], "SAME")
    return _saved(prefix, {"output": x})["output"]


def misleading_names(prefix, x):
    """Square weights, so that shapes say nothing, under names that say nothing or the wrong thing."""
    matrix, row, image = tf.constant(x), tf.constant(x[None]), tf.constant(x.reshape(1, 2, 2, 4))
    tied, looped = _variable("tied/kernel", 4, 4), _variable("looped/v", 4, 4, use_resource=True)
    tf.nn.embedding_lookup(tied, [1])
    split = _variable("split/v", 4, 4, partitioner=tf.fixed_size_partitioner(2))
    outputs = {
        "embedding": tf.matmul(matrix, _variable("embedding/table", 4, 4)),
        "turned": tf.matmul(matrix, _variable("turned/kernel", 4, 4), transpose_b=True),
        "flipped": tf.matmul(matrix, tf.transpose(_variable("flipped/kernel", 4, 4))),
        "left": tf.transpose(tf.matmul(_variable("left/kernel", 4, 4), matrix, transpose_b=True)),
        "tied": tf.matmul(matrix, tied, transpose_b=True),
        "split": tf.matmul(matrix, split),
        "tensordot": tf.tensordot(row, _variable("tensordot/v", 4, 4), [[2], [0]])[0],
        "einsum": tf.einsum("bti,io->bto", row, _variable("einsum/v", 4, 4))[0],
        "looped": tf.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, tf.matmul(y, looped)), (0, matrix))[1],
        "lookup": tf.nn.embedding_lookup(_variable("lookup/kernel", 4, 4), [2, 0]),
        "onehot": tf.matmul(tf.one_hot([2, 0], 4), _variable("onehot/kernel", 4, 4)),
        "line": tf.nn.conv1d(row, _variable("line/v", 3, 4, 4), 1, "SAME"),
        "up": tf.nn.conv2d_transpose(image, _variable("up/v", 2, 2, 4, 4), [1, 4, 4, 4], [1, 2, 2, 1], "VALID"),
    }
    return _saved(prefix, outputs)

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


def reused_kernels(prefix, x):
    """Square dense kernels that also serve another end, or reach their product by a detour, and one OIHW kernel."""
    matrix, ids = tf.constant(x), tf.constant([2, 0, 1, 3])
    sampled, spectral = _variable("sampled/v", 4, 4), _variable("spectral/v", 4, 4)
    tf.nn.sampled_softmax_loss(tf.transpose(sampled), tf.zeros(4), tf.ones([4, 1], "int64"), matrix, 2, 4)
    flat = tf.reshape(spectral, [-1, 4])
    left = tf.nn.l2_normalize(tf.matmul(_variable("spectral_u", 1, 4, trainable=False), flat, transpose_b=True))
    normalised = tf.reshape(flat / tf.norm(tf.matmul(left, flat)), [4, 4])
    lora = _variable("lora/v", 4, 4) + tf.matmul(_variable("down/v", 4, 4), _variable("up/v", 4, 4)) * 0.5
    image, already = tf.constant(x.reshape(1, 2, 2, 4)), _variable("already/kernel", 4, 4, 4, 4)
    outputs = {
        "sampled": tf.matmul(matrix, sampled),
        "spectral": tf.matmul(matrix, normalised),
        "lora": tf.matmul(matrix, lora),
        "hot": tf.layers.dense(tf.one_hot(ids, 4), 4, name="hot"),
        "already": tf.nn.conv2d(image, tf.transpose(already, [2, 3, 1, 0]), [1, 1, 1, 1], "SAME"),
    }
    return _saved(prefix, outputs)


def keras_3_depthwise(path):
    """Keras 3 calls this kernel just `kernel`."""
    import keras

    model = keras.Sequential([keras.Input((5, 5, 3)), keras.layers.DepthwiseConv2D(3, depth_multiplier=2, name="a")])
    (model.save if "whole" in path else model.save_weights)(path)
    images = np.random.rand(1, 5, 5, 3).astype("f")
    return images, model(images).numpy()


def _small_network(keras):
    layers, images = keras.layers, keras.Input((4, 4, 3))
    x = layers.Conv2D(3, 3, padding="same", name="stem")(images)
    x = layers.BatchNormalization(epsilon=1e-5, name="norm")(layers.DepthwiseConv2D(3, 1, "same", 2, name="thin")(x))
    x = layers.Bidirectional(layers.LSTM(3, return_sequences=True), name="both")(layers.Reshape((16, 6))(x))
    return keras.Model(images, layers.Dense(6, name="head")(layers.GRU(6, name="gru")(x)))


def save_small_network(library, path):
    _small_network(__import__(library)).save(path)


def run_small_network(library, path, images):
    return __import__(library).models.load_model(path)(images).numpy()


def small_lstm(prefix):
    """Needs TensorFlow 1. Its cell keeps one kernel, orders its gates i, c, f, o, and adds 1 to the forget gate."""
    cell = tf.nn.rnn_cell.BasicLSTMCell(4, name="cell")
    y = tf.nn.dynamic_rnn(cell, tf.placeholder("float", [None, None, 4], "x"), dtype="float", scope="memory")[0]
    tf.identity(y, name="y")
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)


def save_attention(path):
    import keras

    x = keras.Input((3, 6))
    keras.Model(x, keras.layers.MultiHeadAttention(2, 3, name="look")(x, x)).save(path)

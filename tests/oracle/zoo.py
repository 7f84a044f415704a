"""Small models of every ordinary kind, each with one size `n` that a resize can change.

A builder returns its output and its loss. Nothing is random at run time, so two runs can be compared.
"""

import functools
import importlib
import os

import editing
import numpy as np
import tensorflow.compat.v1 as tf


def weights(name, shape, **options):
    return tf.get_variable(name, shape, initializer=tf.truncated_normal_initializer(stddev=0.3), **options)


def dense(x, name, width):
    return tf.matmul(x, weights(name + "/w", [int(x.shape[-1]), width])) + weights(name + "/b", [width])


def conv(x, name, depth, stride=1, padding="SAME"):
    kernel = weights(name + "/w", [3, 3, int(x.shape[-1]), depth])
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, [1, stride, stride, 1], padding), weights(name + "/b", [depth]))


def floats(name, *shape):
    return tf.placeholder(tf.float32, shape, name)


def ids(name, *shape):
    return tf.placeholder(tf.int32, shape, name)


def norm_parameters(depth):
    ones, zeros = tf.ones_initializer(), tf.zeros_initializer()
    return [
        tf.get_variable("norm/" + name, [depth], initializer=start, trainable="moving" not in name)
        for name, start in [("gamma", ones), ("beta", zeros), ("moving_mean", zeros), ("moving_variance", ones)]
    ]


def classify(logits, batch):
    return logits, tf.losses.sparse_softmax_cross_entropy(ids("labels", batch), logits)


def dense_labels(n, batch):
    logits = dense(tf.nn.relu(dense(floats("x", batch, 6), "first", 6)), "it", n)
    return logits, tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits_v2(floats("y", batch, n), logits))


def one_hot_smoothed(n, batch):
    logits = dense(floats("x", batch, 6), "it", n)
    return logits, tf.losses.softmax_cross_entropy(tf.one_hot(ids("y", batch), n), logits, label_smoothing=0.1)


def sigmoid_loss(n, batch):
    logits = dense(floats("x", batch, 6), "it", n)
    return logits, tf.losses.sigmoid_cross_entropy(floats("y", batch, n), logits)


def squared_error(n, batch):
    y = dense(floats("x", batch, 6), "it", n)
    return y, tf.losses.mean_squared_error(floats("y", batch, n), y) + tf.reduce_mean(tf.abs(y))


def by_hand(n, batch):
    p = tf.nn.softmax(dense(floats("x", batch, 6), "it", n))
    loss = -tf.reduce_sum(floats("y", batch, n) * tf.log(tf.clip_by_value(p, 1e-6, 1)), 1)
    return tf.log(p[:, 0] / p[:, 1]), tf.reduce_mean(loss) + tf.reduce_sum(tf.reduce_mean(p, 1))


def hidden(n, batch):
    h = tf.nn.tanh(dense(floats("x", batch, 6), "it", n))
    h = tf.nn.dropout(h, keep_prob=tf.placeholder_with_default(1.0, []))
    return classify(dense(h, "last", 6), batch)


def flatten(n, batch):
    h = tf.nn.max_pool(tf.nn.relu(conv(floats("x", batch, 6, 6, 2), "it", n)), [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
    return classify(dense(tf.reshape(h, [-1, 9 * n]), "last", 6), batch)


def flatten_by_shape(n, batch):
    h = conv(floats("x", batch, 6, 6, 2), "it", n, padding="VALID")
    h = tf.reshape(h, [tf.shape(h)[0], -1])
    h.set_shape([batch, 16 * n])
    return classify(dense(h, "last", 3), batch)


def inception(n, batch):
    x = floats("x", batch, 4, 4, 2)
    h = conv(tf.concat([conv(x, "left", 6), conv(x, "it", n), x], 3), "mix", 6)
    return classify(dense(tf.reduce_mean(h, [1, 2]), "last", 3), batch)


def cropped(n, batch):
    h = tf.slice(conv(floats("x", batch, 4, 4, 2), "it", n), [0, 1, 1, 0], [-1, 2, 2, n])
    h = tf.tile(tf.stack(tf.unstack(h, axis=1), 2), [1, 2, 1, 1])
    return classify(dense(tf.reduce_mean(h, [1, 2]), "last", 3), batch)


def residual(n, batch):
    h = conv(floats("x", batch, 4, 4, 2), "it", n)
    h = h + conv(tf.nn.relu(conv(h, "squeeze", 6)), "expand", n)
    gate = tf.sigmoid(conv(tf.reduce_mean(h, [1, 2], keepdims=True), "gate", n))
    return classify(dense(tf.reduce_max(h * gate, [1, 2]), "last", 3), batch)


def separable(n, batch):
    h = conv(floats("x", batch, 4, 4, 2), "it", n)
    gamma, beta, mean, variance = norm_parameters(n)
    h = tf.cond(
        tf.placeholder_with_default(True, []),
        lambda: tf.nn.fused_batch_norm(h, gamma, beta)[0],
        lambda: tf.nn.fused_batch_norm(h, gamma, beta, mean, variance, is_training=False)[0],
    )
    h = tf.nn.depthwise_conv2d(tf.nn.relu6(h), weights("depthwise", [3, 3, n, 2]), [1, 1, 1, 1], "SAME")
    return classify(dense(tf.reduce_mean(conv(h, "mix", 6), [1, 2]), "last", 3), batch)


def moments(n, batch):
    h = dense(floats("x", batch, 6), "it", n)
    gamma, beta, moving_mean, moving_variance = norm_parameters(n)
    mean, variance = tf.nn.moments(h, [0])
    updates = [tf.assign_sub(m, (m - v) * 0.1) for m, v in [(moving_mean, mean), (moving_variance, variance)]]
    with tf.control_dependencies(updates):
        h = tf.nn.batch_normalization(h, mean, variance, beta, gamma, 1e-3)
    return classify(dense(h, "last", 3), batch)


def u_net(n, batch):
    x = floats("x", batch, 4, 4, 2)
    skip = conv(x, "it", n)
    size = tf.stack([tf.shape(x)[0], 4, 4, n])
    up = tf.nn.conv2d_transpose(conv(skip, "down", 6, 2), weights("up", [3, 3, n, 6]), size, [1, 2, 2, 1])
    y = conv(tf.image.resize_bilinear(tf.pad(up + skip, [[0, 0], [1, 1], [1, 1], [0, 0]]), [4, 4]), "last", 2)
    return y, tf.nn.l2_loss(y - x)


def sequence(n, batch):
    h = tf.tensordot(floats("x", batch, 3, 6), weights("it/w", [6, n]), 1)
    h = tf.einsum("btd,de->bte", tf.transpose(tf.transpose(h, [2, 0, 1]), [1, 2, 0]), weights("mix", [n, 6]))
    return classify(tf.reduce_sum(h, 1), batch)


def token_classes(n, batch):
    flat = dense(tf.reshape(floats("x", batch, 3, 6), [-1, 6]), "it", n)
    logits = tf.reshape(flat, [-1, 3, n])
    return logits, tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=ids("y", batch, 3), logits=logits)
    )


def recurrent(n, batch):
    x = tf.transpose(floats("x", batch, 3, 6), [1, 0, 2])
    into, loop = weights("it/w", [6, n]), weights("loop", [n, n])
    start = tf.zeros([tf.shape(x)[1] if batch is None else batch, n])
    states = tf.scan(lambda h, step: tf.tanh(tf.matmul(step, into) + tf.matmul(h, loop)), x, start)
    return classify(dense(states[-1], "last", 3), batch)


def gated(n, batch):
    x = floats("x", batch, 6)
    h = tf.tanh(tf.matmul(x, weights("it/w", [6, n])))
    gate, update = tf.split(dense(tf.concat([h, x], 1), "gates", 2 * n), 2, 1)
    return classify(dense(h * tf.sigmoid(gate) + update, "last", 3), batch)


def embedding_width(n, batch):
    h = tf.nn.embedding_lookup(weights("it/w", [9, n]), ids("x", batch, 2))
    return classify(dense(tf.reshape(h, [-1, 2 * n]), "last", 3), batch)


def shared_ids(n, batch):
    words = ids("x", batch, 2)
    h = tf.gather(weights("it/w", [n + 1, 4]), words) * tf.gather(weights("scale", [n + 1, 1]), words)
    return classify(tf.reduce_sum(h, 1), batch)


def tied_vocabulary(n, batch):
    table = weights("it/w", [n, 4])
    h = tf.reduce_mean(tf.nn.embedding_lookup(table, ids("x", batch, 2)), 1)
    logits = tf.matmul(h, table, transpose_b=True) + weights("bias", [n])
    return logits[:, :3], classify(logits, batch)[1]


def _partitioned(shape, batch, strategy):
    table = weights("it/w", shape, partitioner=tf.fixed_size_partitioner(3))
    h = tf.nn.embedding_lookup(table, ids("x", batch, 2), partition_strategy=strategy)
    return classify(dense(tf.reduce_sum(h, 1), "last", 3), batch)


def partitioned_mod(n, batch):
    return _partitioned([n + 1, 4], batch, "mod")


def partitioned_div(n, batch):
    return _partitioned([n + 1, 4], batch, "div")


def partitioned_width(n, batch):
    return _partitioned([8, n], batch, "mod")


def partitioned_dense(n, batch):
    h = dense(floats("x", batch, 4), "it", n)
    return classify(tf.matmul(h, weights("last", [n, 3], partitioner=tf.fixed_size_partitioner(4))), batch)


def sparse_input(n, batch):
    x = tf.SparseTensor([[0, 1], [4, 2]], floats("x", 2), [5, 6])
    return classify(dense(tf.sparse.sparse_dense_matmul(x, weights("it/w", [6, n])), "last", 3), batch)


def transcription(n, batch):
    logits = tf.tensordot(floats("x", 3, 1, 4), weights("it/w", [4, n]), 1)
    tf.nn.ctc_greedy_decoder(logits, [3])
    return logits, tf.reduce_mean(tf.nn.ctc_loss(tf.SparseTensor([[0, 0]], [1], [1, 1]), logits, [3]))


def parsed_labels(n, batch):
    feature = tf.io.FixedLenFeature([n], tf.float32, [0.5] * n)
    labels = tf.io.parse_example([b""] * 5, {"words": tf.io.VarLenFeature(tf.string), "y": feature})["y"]
    y = dense(floats("x", batch, 4), "it", n)
    return y, tf.reduce_mean(tf.square(y - labels))


def _piped(n, x, y):
    output = dense(x, "it", n)
    return output, tf.losses.softmax_cross_entropy(y, output)


def _numbers(n):
    examples = tf.data.Dataset.from_tensor_slices((np.eye(6, dtype="float32"), np.arange(6)))
    return examples.map(lambda x, y: (x, tf.one_hot(y, n)))


def _initialised(iterator, dataset):
    with tf.control_dependencies([iterator.make_initializer(dataset)]):
        return iterator.get_next()


def one_shot_dataset(n, batch):
    examples = _numbers(n).filter(lambda x, y: y[0] < 1).repeat().batch(5, drop_remainder=bool(batch))
    return _piped(n, *tf.data.make_one_shot_iterator(examples.prefetch(1)).get_next())


def shared_iterator(n, batch):
    iterator = tf.data.Iterator.from_structure((tf.float32, tf.float32), ([None, 6], [None, n]))
    iterator.make_initializer(_numbers(n).batch(2, drop_remainder=True))
    examples = tf.data.Dataset.range(2).interleave(lambda _: _numbers(n), 2).concatenate(_numbers(n))
    return _piped(n, *_initialised(iterator, examples.padded_batch(5, ([6], [n]), drop_remainder=bool(batch))))


def iterator_handle(n, batch):
    pair = tuple(_numbers(n).map(lambda *both: both[i]) for i in range(2))  # noqa: B023 - traced at once
    handle = tf.data.make_one_shot_iterator(tf.data.Dataset.zip(pair).batch(5)).string_handle()
    iterator = tf.data.Iterator.from_string_handle(handle, (tf.float32, tf.float32), ([None, 6], [None, n]))
    return _piped(n, *iterator.get_next())


def parsed_dataset(n, batch):
    def parse(record):
        fixed = {name: tf.io.FixedLenFeature([size], tf.float32, [0.5] * size) for name, size in [("x", 6), ("y", n)]}
        found = tf.io.parse_single_example(record, dict(fixed, words=tf.io.VarLenFeature(tf.string)))
        return found["x"], found["y"]

    examples = tf.data.Dataset.from_tensor_slices([b""] * 5).map(parse, num_parallel_calls=2).batch(5)
    return _piped(n, *tf.data.make_one_shot_iterator(examples).get_next())


def generated_dataset(n, batch):
    examples = tf.data.Dataset.from_generator(list, tf.float32, [n]).batch(5)
    tf.add(dense(floats("x", 5, 4), "it", n), tf.data.make_one_shot_iterator(examples).get_next())
    output = dense(floats("z", batch, 4), "other", 2)
    return output, tf.reduce_mean(output)


def tag_transitions(n, batch):
    """A CRF's forward algorithm. The loop saves shapes on stacks for its gradient."""
    scores = tf.tensordot(floats("x", 3, batch, 6), weights("it/w", [6, n]), 1)
    moves = weights("transitions", [n, n])
    paths = tf.scan(lambda last, now: now + tf.reduce_logsumexp(last[:, :, None] + moves, [1]), scores)
    return scores, tf.reduce_mean(tf.reduce_logsumexp(paths[-1], [1]))


def unused_states(n, batch):
    """The loop also collects every step's state, and nothing reads them."""
    x, loop = floats("x", batch, n), weights("it/w", [n, n])

    def step(i, h, states):
        h = tf.tanh(tf.matmul(h, loop))
        return i + 1, h, states.write(i, tf.reduce_sum(h, 1))

    return classify(tf.while_loop(lambda i, *_: i < 3, step, [0, x, tf.TensorArray(tf.float32, 3)])[1], batch)


def _sampled(n, batch, sampler=None, strategy="mod", **options):
    labels, h = tf.cast(ids("labels", batch, 1), tf.int64), dense(floats("x", batch, 6), "first", 4)
    drawn = (sampler or tf.nn.log_uniform_candidate_sampler)(labels, 1, 4, True, n, seed=1, name="sampler")
    table, bias = weights("it/w", [n, 4], **options), weights("it/b", [n], **options)
    loss = tf.nn.nce_loss(table, bias, labels, h, 4, n, sampled_values=drawn, partition_strategy=strategy)
    return h, tf.reduce_mean(loss)


def sampled(n, batch):
    return _sampled(n, batch)


def sampled_mod(n, batch):
    return _sampled(n, batch, partitioner=tf.fixed_size_partitioner(3))


def sampled_div(n, batch):
    return _sampled(n, batch, strategy="div", partitioner=tf.fixed_size_partitioner(3))


def sampled_by_frequency(n, batch):
    return _sampled(n, batch, functools.partial(tf.nn.fixed_unigram_candidate_sampler, unigrams=[1] * n))


def anchors(n, batch):
    y = tf.reshape(dense(floats("x", batch, 4), "it", 2 * n), [-1, 2, n], "boxes")
    return y, tf.reduce_mean(tf.square(y - floats("y", batch, 2, n)))


def class_weights(n, batch):
    y = dense(floats("x", batch, 4), "it", n)
    return y, tf.reduce_mean(y * tf.constant(np.arange(n, dtype=np.float32), name="importance"))


def unknown_op(n, batch):
    y = dense(floats("x", batch, 4), "it", n)
    return tf.linalg.diag(y, name="spread"), tf.reduce_mean(y)


OPTIMIZERS = {
    "adam": lambda: tf.train.AdamOptimizer(0.01, epsilon=0.1),
    "adagrad": lambda: tf.train.AdagradOptimizer(0.01, initial_accumulator_value=0.25),
    "momentum": lambda: tf.train.MomentumOptimizer(0.01, 0.9),
    "rmsprop": lambda: tf.train.RMSPropOptimizer(0.01, centered=True),
    "ftrl": lambda: tf.train.FtrlOptimizer(0.01),
}


def write(prefix, model, n, batch=None, optimizer="adam", resource=False, functions=False, **saver):
    """Build a model, train it for a step and save it. One of another module is named `module.model`."""
    if functions:
        tf.enable_control_flow_v2()
    try:
        return _write(prefix, model, n, batch, optimizer, resource, saver)
    finally:
        tf.disable_control_flow_v2()


def _write(prefix, model, n, batch, optimizer, resource, saver):
    os.makedirs(os.path.dirname(prefix), exist_ok=True)
    tf.set_random_seed(0)
    with tf.variable_scope(tf.get_variable_scope(), use_resource=resource):
        module, _, name = model.rpartition(".")
        output, loss = getattr(importlib.import_module(module or "zoo"), name)(n, batch)
    tf.identity(output, "output")
    trainer = OPTIMIZERS[optimizer]()
    step = trainer.minimize(tf.identity(loss, "loss"), tf.train.create_global_step())
    with tf.control_dependencies([step]):
        tf.group(tf.train.ExponentialMovingAverage(0.5).apply(tf.trainable_variables()), name="train")
    start = tf.global_variables_initializer()
    with editing.new_session() as session:
        session.run(start)
        session.run("train", editing.feeds(session.graph))
        return tf.train.Saver(**saver).save(session, prefix)

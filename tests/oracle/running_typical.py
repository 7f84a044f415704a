"""Graphs as people built them with TensorFlow 1.15's libraries, to judge which outputs are found."""

import os

import numpy as np
import tensorflow as tf

dense = tf.layers.dense


def _images(name="images"):
    return tf.placeholder(tf.float32, [None, 8, 8, 1], name)


def slim(folder):
    s = tf.contrib.slim
    image = tf.image.decode_png(tf.WholeFileReader().read(tf.train.string_input_producer(["a.png"]))[1], 1)
    batch = tf.train.batch([tf.image.resize_images(image, [8, 8]), tf.constant(1)], 4)
    images, labels = s.prefetch_queue.prefetch_queue(batch).dequeue()
    with tf.variable_scope("Net"):
        net = s.conv2d(images, 4, 3, normalizer_fn=s.batch_norm, weights_regularizer=s.l2_regularizer(0.1))
        auxiliary = s.fully_connected(s.flatten(net), 5, None, scope="AuxLogits")
        logits = s.fully_connected(s.dropout(s.flatten(s.conv2d(net, 4, 3))), 5, None, scope="Logits")
        predictions = s.softmax(logits, scope="Predictions")
    for end in (net, logits, predictions):
        tf.summary.histogram("activations", end)
        tf.summary.scalar("sparsity", tf.nn.zero_fraction(end))
    for head in (logits, auxiliary):
        tf.losses.softmax_cross_entropy(tf.one_hot(labels, 5), head)
    s.learning.create_train_op(tf.losses.get_total_loss(), tf.train.MomentumOptimizer(0.1, 0.9))


def estimator(folder):
    model = tf.estimator.DNNClassifier([4], [tf.feature_column.numeric_column("x", 2)], folder, n_classes=3)
    model.train(lambda: tf.data.Dataset.from_tensors(({"x": np.ones((2, 2))}, [0, 1])), steps=1)


def keras(folder):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Dense(4, input_shape=[3]), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(2, "softmax")]
    )
    model.compile("adam", "categorical_crossentropy", ["accuracy"])
    model._make_train_function()


def keras_sigmoid(folder):
    model = tf.keras.Sequential([tf.keras.layers.LSTM(3, input_shape=[5, 2]), tf.keras.layers.Dense(1, "sigmoid")])
    model.compile("sgd", "binary_crossentropy", ["accuracy"])
    model._make_train_function()


def char_rnn(folder):
    text, targets = tf.placeholder(tf.int32, [2, 6], "text"), tf.placeholder(tf.int32, [2, 6], "next")
    embedded = tf.nn.embedding_lookup(tf.get_variable("embedding", [9, 4]), text)
    outputs, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(4), embedded, dtype=tf.float32)
    logits = dense(tf.reshape(outputs, [-1, 4]), 9)
    tf.nn.softmax(logits)
    loss = tf.contrib.seq2seq.sequence_loss(tf.reshape(logits, [2, 6, 9]), targets, tf.ones([2, 6]))
    variables = tf.trainable_variables()
    tf.train.AdamOptimizer().apply_gradients(
        zip(tf.clip_by_global_norm(tf.gradients(loss, variables), 5)[0], variables)
    )


def functional_loop(folder):
    tf.enable_control_flow_v2()
    try:
        with tf.variable_scope("net", use_resource=True):
            steps, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(2), _images()[..., 0], dtype=tf.float32)
        tf.train.AdamOptimizer().minimize(tf.reduce_mean(tf.identity(steps, "y")))
    finally:
        tf.disable_control_flow_v2()


def gan(folder):
    def critic(x):
        with tf.variable_scope("D", reuse=tf.AUTO_REUSE):
            return dense(tf.layers.flatten(tf.layers.conv2d(x, 2, 3, activation=tf.nn.relu, name="c")), 1, name="o")

    real, z = _images("real"), tf.placeholder(tf.float32, [None, 3], "z")
    with tf.variable_scope("G"):
        fake = tf.tanh(tf.reshape(dense(dense(z, 5, tf.nn.relu), 64), [-1, 8, 8, 1]))
    mixed = real + 0.5 * (fake - real)
    penalty = tf.reduce_mean(tf.square(tf.norm(tf.gradients(critic(mixed), mixed)[0]) - 1))
    score = tf.reduce_mean(critic(fake))
    for loss, scope in ((score - tf.reduce_mean(critic(real)) + penalty, "D"), (-score, "G")):
        tf.train.AdamOptimizer().minimize(loss, var_list=tf.trainable_variables(scope))


def multi_head(folder):
    trunk = dense(tf.layers.flatten(_images()), 6, tf.nn.relu)
    kind, box = dense(trunk, 3, tf.nn.softmax, name="kind"), dense(trunk, 4, name="where")
    loss = -tf.reduce_sum(tf.placeholder(tf.float32, [None, 3]) * tf.log(kind + 1e-9))
    loss += tf.losses.huber_loss(tf.placeholder(tf.float32, [None, 4]), box)
    tf.train.AdagradOptimizer(0.1).minimize(loss)


def towers(folder):
    images, labels, losses = _images(), tf.placeholder(tf.int64, [None], "labels"), []
    for number, (x, y) in enumerate(zip(tf.split(images, 2), tf.split(labels, 2))):
        with tf.name_scope(f"tower_{number}"), tf.variable_scope("net", reuse=number > 0):
            logits = dense(tf.layers.flatten(x), 3, name="fc")
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=y, logits=logits))
            tf.reduce_mean(tf.cast(tf.nn.in_top_k(logits, y, 1), tf.float32), name="accuracy")
            losses.append(tf.gradients(loss, tf.trainable_variables()))
    tf.train.GradientDescentOptimizer(0.1).apply_gradients(zip(map(tf.add_n, zip(*losses)), tf.trainable_variables()))


def detection_export(folder):
    features = tf.layers.batch_normalization(
        tf.layers.conv2d(tf.cast(tf.placeholder(tf.uint8, [1, 8, 8, 3]), tf.float32), 5, 3)
    )
    rows = tf.reshape(features, [-1, 5])
    kept = tf.image.non_max_suppression(rows[:, :4], tf.sigmoid(rows[:, 4]), 3, tf.placeholder(tf.float32, [], "iou"))
    tf.identity(tf.gather(rows[:, :4], kept), "boxes")
    tf.identity(tf.gather(tf.sigmoid(rows[:, 4]), kept), "scores")
    tf.identity(tf.cast(tf.size(kept), tf.float32), "num_detections")


def embeddings(folder):
    vectors = tf.nn.l2_normalize(dense(tf.layers.flatten(_images()), 4), 1, name="embeddings")
    anchor, positive, negative = tf.unstack(tf.reshape(vectors, [-1, 3, 4]), 3, 1)
    gap = tf.reduce_sum(tf.square(anchor - positive), 1) - tf.reduce_sum(tf.square(anchor - negative), 1)
    tf.train.AdamOptimizer().minimize(tf.reduce_mean(tf.maximum(gap + 0.2, 0)))


def autoencoder(folder):
    x = tf.placeholder(tf.float32, [None, 6])
    tf.train.RMSPropOptimizer(0.1).minimize(tf.reduce_mean(tf.pow(x - dense(dense(x, 2, tf.sigmoid), 6), 2)))


def unet(folder):
    x, mask = _images(), _images("mask")
    y = tf.layers.conv2d(tf.concat([x, tf.layers.conv2d(x, 2, 3, padding="same")], 3), 1, 1, activation=tf.sigmoid)
    dice = 2 * tf.reduce_sum(y * mask) / (tf.reduce_sum(y) + tf.reduce_sum(mask))
    tf.summary.image("prediction", tf.cast(y * 255, tf.uint8))
    tf.train.AdamOptimizer().minimize(1 - dice)


def dqn(folder):
    state, action, reward = (tf.placeholder(tf.float32, [None, 2], name) for name in ("state", "action", "reward"))
    values = dense(dense(state, 4, tf.nn.relu), 2, name="online")
    later = dense(dense(tf.placeholder(tf.float32, [None, 2], "next_state"), 4, tf.nn.relu), 2, name="target")
    goal = tf.stop_gradient(reward[:, 0] + 0.9 * tf.reduce_max(later, 1))
    tf.train.AdamOptimizer().minimize(tf.reduce_mean(tf.squared_difference(goal, tf.reduce_sum(values * action, 1))))


def word2vec(folder):
    words, context = tf.placeholder(tf.int32, [4], "words"), tf.placeholder(tf.int32, [4, 1], "context")
    table = tf.get_variable("table", [9, 3])
    weights, biases = tf.get_variable("w", [9, 3]), tf.get_variable("b", [9])
    loss = tf.reduce_mean(tf.nn.nce_loss(weights, biases, context, tf.nn.embedding_lookup(table, words), 2, 9))
    tf.train.GradientDescentOptimizer(1.0).minimize(loss)


def build(name, folder):
    """Returns the path of the .meta."""
    globals()[name](folder)
    if name == "estimator":
        return os.path.join(folder, "model.ckpt-1.meta")
    path = os.path.join(folder, name + ".meta")
    tf.train.Saver().export_meta_graph(path)
    return path

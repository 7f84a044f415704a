"""Training graphs of well-known kinds, for TensorFlow 1.15. No output has a name, so only structure can find it."""

import os

import tensorflow as tf

dense = tf.layers.dense


def _floats(*shape):
    return tf.placeholder(tf.float32, [None, *shape])


def _ids(*shape):
    return tf.placeholder(tf.int32, [None, *shape])


def _minimize(loss, scope=None):
    return tf.train.AdamOptimizer().minimize(loss, var_list=tf.trainable_variables(scope))


def _network(scope, x, units, activation=None):
    with tf.variable_scope(scope, reuse=tf.AUTO_REUSE):
        return dense(dense(x, 6, tf.nn.relu, name="a"), units, activation, name="b")


def _cross_entropy(labels, logits):
    return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))


def _embedded(ids):
    return tf.gather(tf.get_variable("e", [20, 4]), ids)


def crf():
    ids, targets = _ids(None), _ids(None)
    lengths = tf.reduce_sum(tf.sign(ids), 1)
    states, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(4), _embedded(ids), lengths, dtype=tf.float32)
    logits = dense(states, 5)
    likelihood, transitions = tf.contrib.crf.crf_log_likelihood(logits, targets, lengths)
    tags = tf.contrib.crf.crf_decode(logits, transitions, lengths)[0]
    _minimize(-tf.reduce_mean(likelihood))
    return [tags]


def crf_with_given_lengths():
    targets, lengths = _ids(None), _ids()
    logits = tf.layers.conv1d(_embedded(_ids(None)), 5, 3, padding="same")
    likelihood, transitions = tf.contrib.crf.crf_log_likelihood(logits, targets, lengths)
    tags = tf.contrib.crf.crf_decode(logits, transitions, lengths)[0]
    _minimize(-tf.reduce_mean(likelihood))
    return [tags]


def ddpg():
    state, following, reward = _floats(3), _floats(3), _floats(1)
    action = _network("n1", state, 2, tf.tanh) * 2
    value = _network("n2", tf.concat([state, action], 1), 1)
    target = _network("n4", tf.concat([following, _network("n3", following, 2, tf.tanh) * 2], 1), 1)
    _minimize(-tf.reduce_mean(value), "n1")
    _minimize(tf.losses.mean_squared_error(reward + 0.9 * target, value), "n2")
    return [action]


def dqn():
    state, following, reward, action = _floats(3), _floats(3), _floats(), _ids()
    target = reward + 0.9 * tf.reduce_max(_network("n1", following, 4), 1)
    values = _network("n2", state, 4)
    taken = tf.reduce_sum(values * tf.one_hot(action, 4), 1)
    _minimize(tf.reduce_mean(tf.square(tf.stop_gradient(target) - taken)))
    tf.group(*map(tf.assign, tf.trainable_variables("n1"), tf.trainable_variables("n2")))
    return [values]


def actor_critic():
    state, action, reward = _floats(3), _ids(), _floats()
    hidden = dense(state, 8, tf.nn.relu)
    value, policy = dense(dense(hidden, 8), 1)[:, 0], tf.nn.softmax(dense(hidden, 4))
    chosen = tf.log(tf.reduce_sum(policy * tf.one_hot(action, 4), 1))
    entropy = -tf.reduce_sum(policy * tf.log(policy + 1e-8), 1)
    advantage = reward - value
    _minimize(tf.reduce_mean(tf.square(advantage) - chosen * tf.stop_gradient(advantage) - 0.01 * entropy))
    return [policy, value]


def gaussian_policy():
    state, action, reward = _floats(3), _floats(2), _floats(1)
    value, mean = _network("n1", state, 1), _network("n2", state, 2, tf.tanh)
    normal = tf.distributions.Normal(mean, tf.exp(tf.get_variable("s", [2])))
    sample = tf.clip_by_value(tf.squeeze(normal.sample(1), 0), -1, 1)
    _minimize(tf.reduce_mean(tf.square(reward - value)), "n1")
    _minimize(-tf.reduce_mean(normal.log_prob(action) * reward))
    return [sample, mean]


def wasserstein_gan():
    real, fake = _floats(5), _network("n1", _floats(2), 5)
    mixed = real + tf.random_uniform([1]) * (fake - real)
    penalty = tf.reduce_mean(tf.square(tf.norm(tf.gradients(_network("n2", mixed, 1), mixed)[0], axis=1) - 1))
    verdict = tf.reduce_mean(_network("n2", fake, 1))
    _minimize(verdict - tf.reduce_mean(_network("n2", real, 1)) + penalty, "n2")
    _minimize(-verdict, "n1")
    return [fake]


def autoencoder():
    x = _floats(9)
    hidden = dense(x, 6, tf.nn.relu)
    mean, spread = dense(hidden, 2), dense(hidden, 2)
    again = _network("n1", mean + tf.exp(spread / 2) * tf.random_normal(tf.shape(mean)), 9, tf.sigmoid)
    error = -tf.reduce_sum(x * tf.log(1e-9 + again) + (1 - x) * tf.log(1e-9 + 1 - again), 1)
    _minimize(tf.reduce_mean(error - 0.5 * tf.reduce_sum(1 + spread - tf.square(mean) - tf.exp(spread), 1)))
    return [again]


def ctc():
    logits, lengths = tf.transpose(dense(_floats(None, 4), 6), [1, 0, 2]), _ids()
    labels = tf.sparse_placeholder(tf.int32)
    _minimize(tf.reduce_mean(tf.nn.ctc_loss(labels, logits, lengths)))
    (decoded,), _ = tf.nn.ctc_beam_search_decoder(logits, lengths)
    tf.reduce_mean(tf.edit_distance(tf.cast(decoded, tf.int32), labels))
    return [tf.sparse_tensor_to_dense(decoded)]


def translator():
    seq2seq, table = tf.contrib.seq2seq, tf.get_variable("e", [20, 4])
    source, target, lengths = _ids(None), _ids(None), _ids()
    _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.GRUCell(4), tf.gather(table, source), dtype=tf.float32)
    cell, projection = tf.nn.rnn_cell.GRUCell(4), tf.layers.Dense(20)

    def decode(helper):
        return seq2seq.dynamic_decode(seq2seq.BasicDecoder(cell, helper, state, projection), maximum_iterations=9)[0]

    taught = decode(seq2seq.TrainingHelper(tf.gather(table, target), lengths))
    free = decode(seq2seq.GreedyEmbeddingHelper(table, tf.zeros(tf.shape(source)[:1], tf.int32), 1))
    _minimize(seq2seq.sequence_loss(taught.rnn_output, target, tf.sequence_mask(lengths, dtype=tf.float32)))
    return [free.sample_id, free.rnn_output]


def language_model():
    ids, targets = _ids(5), _ids(5)
    steps, _ = tf.nn.static_rnn(tf.nn.rnn_cell.LSTMCell(4), tf.unstack(_embedded(ids), axis=1), dtype=tf.float32)
    logits = dense(tf.reshape(tf.concat(steps, 1), [-1, 4]), 20)
    loss = _cross_entropy(tf.reshape(targets, [-1]), logits)
    tf.exp(loss)
    _minimize(loss)
    return [tf.nn.softmax(logits)]


def segmenter():
    x, mask = _floats(8, 8, 1), _floats(8, 8, 1)
    found = tf.layers.conv2d(tf.layers.conv2d(x, 3, 3, padding="same"), 1, 1, activation=tf.sigmoid)
    flat, truth = tf.reshape(found, [-1, 64]), tf.reshape(mask, [-1, 64])
    dice = 2 * tf.reduce_sum(flat * truth, 1) / (tf.reduce_sum(flat, 1) + tf.reduce_sum(truth, 1))
    tf.summary.image("found", tf.cast(found * 255, tf.uint8))
    _minimize(1 - tf.reduce_mean(dice))
    return [found]


def triplets():
    anchor, near, far = (tf.nn.l2_normalize(_network("n1", _floats(7), 3), 1) for _ in range(3))
    distances = [tf.reduce_sum(tf.square(anchor - other), 1) for other in (near, far)]
    _minimize(tf.reduce_mean(tf.maximum(distances[0] - distances[1] + 0.2, 0)))
    return [anchor]


def recommender():
    users, items, ratings = _ids(), _ids(), _floats()
    pair = [tf.gather(tf.get_variable(name, [9, 4]), ids) for name, ids in (("u", users), ("i", items))]
    rating = tf.reduce_sum(pair[0] * pair[1], 1) + tf.gather(tf.get_variable("b", [9]), items)
    _minimize(tf.nn.l2_loss(rating - ratings) + 0.1 * (tf.nn.l2_loss(pair[0]) + tf.nn.l2_loss(pair[1])))
    return [rating]


def second_head():
    x, labels = _floats(7), _ids()
    early = dense(x, 8, tf.nn.relu)
    helper, logits = dense(early, 3), dense(dense(early, 8, tf.nn.relu), 3)
    helping = tf.nn.softmax(helper)
    _minimize(_cross_entropy(labels, logits) + 0.4 * _cross_entropy(labels, helper))
    tf.metrics.accuracy(labels, tf.argmax(logits, 1))
    return [tf.nn.softmax(logits), helping]


def tested_without_dropout():
    x, labels = _floats(7), _ids()

    def logits(rate):
        hidden = _network("n1", x, 8, tf.nn.relu)
        return _network("n2", tf.nn.dropout(hidden, rate=rate) if rate else hidden, 3)

    trained = logits(0.5)
    tf.nn.softmax(trained)
    _minimize(_cross_entropy(labels, trained))
    return [tf.nn.softmax(logits(0))]


def regression():
    x, y = _floats(4), _floats(1)
    estimate = _network("n1", x, 1)
    tf.abs(estimate - y)
    tf.sqrt(tf.reduce_mean(tf.square(estimate - y)))
    _minimize(tf.losses.huber_loss(y, estimate))
    return [estimate]


def style_transfer():
    x, filters = _floats(8, 8, 3), tf.constant(0.1, shape=[3, 3, 3, 4])
    styled = tf.tanh(tf.layers.conv2d(x, 3, 3, padding="same")) * 150 + 127.5
    seen = [tf.nn.relu(tf.nn.conv2d(picture - 120, filters, [1] * 4, "SAME")) for picture in (x, styled)]
    flat = tf.reshape(seen[1], [-1, 64, 4])
    gram = tf.matmul(flat, flat, transpose_a=True)
    smooth = tf.nn.l2_loss(styled[:, 1:] - styled[:, :-1])
    _minimize(tf.nn.l2_loss(seen[0] - seen[1]) + tf.nn.l2_loss(gram - 1) + smooth)
    return [styled]


def attention_classifier():
    words, labels = _embedded(_ids(6)), _floats(1)
    attention = tf.nn.softmax(dense(words, 1), 1)
    tf.summary.histogram("attention", attention)
    logits = dense(tf.reduce_sum(words * attention, 1), 1)
    _minimize(tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits)))
    chance = tf.sigmoid(logits)
    tf.reduce_mean(tf.cast(tf.equal(tf.round(chance), labels), tf.float32))
    return [chance]


def game():
    """Both towers have batch norm, whose statistics only the one for playing reads."""
    board, moves, outcome = _floats(4, 4, 2), _floats(16), _floats()

    def heads(training):
        with tf.variable_scope("n1", reuse=tf.AUTO_REUSE):
            trunk = tf.layers.batch_normalization(tf.layers.conv2d(board, 3, 1, name="c"), training=training, name="n")
        flat = tf.reshape(tf.nn.relu(trunk), [-1, 48])
        return _network("n2", flat, 16), tf.reshape(_network("n3", flat, 1, tf.tanh), [-1])

    logits, value = heads(True)
    error = tf.nn.softmax_cross_entropy_with_logits(labels=moves, logits=logits) + tf.square(value - outcome)
    _minimize(tf.reduce_mean(error))
    logits, value = heads(False)
    return [tf.nn.softmax(logits), value]


def one_layer_detector():
    """The boxes, the confidences and the classes are parts of one layer's result."""
    found, truth = tf.layers.conv2d(_floats(4, 4, 3), 8, 1), _floats(4, 4, 8)
    parts = [tf.exp(found[..., :4]), tf.sigmoid(found[..., 4:5]), tf.nn.softmax(found[..., 5:])]
    errors = [tf.square(part - wanted) for part, wanted in zip(parts, tf.split(truth, [4, 1, 3], 3))]
    _minimize(tf.add_n([tf.reduce_mean(error) for error in errors]))
    return parts


def suppressing_detector():
    hidden = dense(tf.placeholder(tf.float32, [9, 5]), 6, tf.nn.relu)
    boxes, chances = dense(hidden, 4), tf.nn.softmax(dense(hidden, 3))
    scores = tf.reduce_max(chances, 1)
    kept = tf.image.non_max_suppression(boxes, scores, 3)
    return [tf.gather(part, kept) for part in (boxes, scores, tf.argmax(chances, 1))]


def pyramid():
    fine = tf.layers.conv2d(_floats(4, 4, 2), 3, 1)
    outputs = []
    for features in (fine, tf.layers.conv2d(fine, 3, 1, 2)):
        outputs += [_network("n1", features, 4), tf.sigmoid(_network("n2", features, 2))]
    return outputs


def compiled_by_keras():
    """Keras leaves a trial step of each recurrent layer in the graph."""
    layers, x = tf.keras.layers, tf.keras.Input((5, 3))
    hidden = layers.GRU(3)(layers.LSTM(3, return_sequences=True)(x))
    model = tf.keras.Model(x, [layers.Dense(4, activation="softmax")(hidden), layers.Dense(1)(hidden)])
    model.compile("adam", ["categorical_crossentropy", "mse"], metrics=["acc"])
    model._make_train_function()
    return model.outputs


def spans():
    return tf.unstack(_network("n1", _floats(6, 4), 2), axis=2)


def holding_its_test_data():
    logits = _network("n1", _floats(5), 3)
    _minimize(_cross_entropy(_ids(), logits))
    chances = tf.nn.softmax(logits)
    tf.nn.softmax(_network("n1", tf.ones([9, 5]), 3))
    return [chances]


def mixture():
    mean, spread = tf.split(_network("n1", _floats(3), 4), 2, 1)
    spread = tf.nn.softplus(spread)
    _minimize(tf.reduce_mean(tf.square(_floats(2) - mean) / spread + tf.log(spread)))
    return [mean, spread]


def stepping():
    """The state is fed, and its h is also what the head reads."""
    state = tf.nn.rnn_cell.LSTMStateTuple(_floats(4), _floats(4))
    _, state = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(4), _floats(None, 3), initial_state=state)
    logits = dense(state.h, 5)
    _minimize(_cross_entropy(_ids(), logits))
    return [tf.nn.softmax(logits), *state]


def separate_actor_and_critic():
    state, action, reward = _floats(3), _ids(), _floats(1)
    logits, value = _network("n1", state, 4), _network("n2", state, 1)
    _minimize(_cross_entropy(action, logits), "n1")
    _minimize(tf.reduce_mean(tf.square(reward - value)), "n2")
    return [tf.nn.softmax(logits), value]


def two_generators():
    pictures = [_floats(5), _floats(5)]
    fakes = [_network(f"g{n}", picture, 5, tf.tanh) for n, picture in enumerate(pictures)]
    fooling = 0
    for n, fake in enumerate(fakes):
        verdict = _network(f"d{n}", fake, 1)
        _minimize(tf.reduce_mean(tf.square(verdict) + tf.square(_network(f"d{n}", pictures[1 - n], 1) - 1)), f"d{n}")
        again = _network(f"g{1 - n}", fake, 5, tf.tanh)
        fooling += tf.reduce_mean(tf.square(verdict - 1)) + tf.reduce_mean(tf.abs(again - pictures[n]))
    _minimize(fooling, "g")
    return fakes


def _encoder(layers=4):
    """As Google's BERT has it: the layers work on a matrix, and each one's output is reshaped afterwards."""
    ids = tf.placeholder(tf.int32, [2, 5])
    with tf.variable_scope("encoder"):
        flat, outputs = tf.reshape(_embedded(ids), [-1, 4]), []
        for number in range(layers):
            with tf.variable_scope(f"layer_{number}"):
                rows = tf.reshape(dense(flat, 4), [2, 5, 4])
                mixed = tf.matmul(tf.nn.softmax(tf.matmul(rows, rows, transpose_b=True)), rows)
                flat = tf.contrib.layers.layer_norm(flat + dense(tf.reshape(mixed, [-1, 4]), 4), begin_norm_axis=-1)
            outputs.append(flat)
        last = [tf.reshape(output, [2, 5, 4]) for output in outputs][-1]
    return last, dense(tf.squeeze(last[:, :1], 1), 4, tf.tanh)


def encoder():
    return list(_encoder())


def pretrained_encoder():
    last, pooled = _encoder()
    picked = tf.gather(tf.reshape(last, [-1, 4]), tf.reshape(tf.placeholder(tf.int32, [2, 2]), [-1]))
    heads = [tf.nn.log_softmax(dense(picked, 20)), tf.nn.log_softmax(dense(pooled, 2))]
    for head, size in zip(heads, (20, 2)):
        tf.reduce_mean(-tf.reduce_sum(head * tf.one_hot(_ids(), size), -1))
    return [last, *heads]


def tuned_encoder():
    logits = dense(_encoder()[1], 3)
    _minimize(_cross_entropy(_ids(), logits))
    return [tf.nn.softmax(logits)]


def write(folder, kinds):
    """Write KIND.meta for each kind. Returns the tensors that its author might fetch for a prediction."""
    wanted = {}
    for kind in kinds:
        with tf.Graph().as_default():
            wanted[kind] = [tensor.name for tensor in globals()[kind]()]
            tf.train.Saver().export_meta_graph(os.path.join(folder, kind + ".meta"))
    return wanted

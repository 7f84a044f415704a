"""Recurrent and attention models, as each library writes them. Each function returns (feeds, outputs)."""

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf

STEPS, WIDTH, UNITS = 5, 3, 4


def _sequences():
    return np.random.RandomState(0).randn(3, STEPS, WIDTH).astype("f")


def _save(prefix, outputs, feeds):
    """With seeded values, and each output under its name."""
    outputs = {name: tf.identity(value, name="out/" + name) for name, value in outputs.items()}
    random = np.random.RandomState(1)
    with tf.Session() as session:
        for variable in tf.global_variables():
            variable.load(random.uniform(-0.8, 0.8, variable.shape.as_list()), session)
        tf.train.Saver().save(session, prefix)
        return feeds, session.run(outputs, {name + ":0": value for name, value in feeds.items()})


def v1_cells(prefix):
    """Needs TensorFlow 1. The outputs whose names start with `odd` are no plain LSTM, GRU or RNN."""
    cells = tf.nn.rnn_cell
    x, lengths = tf.placeholder(tf.float32, [None, None, WIDTH], "x"), tf.placeholder(tf.int32, [None], "lengths")
    start = tf.placeholder(tf.float32, [None, UNITS], "start")
    outputs = {}

    def add(name, cell, **options):
        sequence, state = tf.nn.dynamic_rnn(cell, x, dtype=tf.float32, scope=name, **options)
        outputs[name] = sequence
        outputs[name + "_state"] = tf.concat(tf.nest.flatten(state), 1)

    add("lstm", cells.BasicLSTMCell(UNITS, forget_bias=0.7))
    add("gru", cells.GRUCell(UNITS), initial_state=start, sequence_length=lengths)
    add("rnn", cells.BasicRNNCell(UNITS, activation=tf.nn.relu))
    add("stack", cells.MultiRNNCell([cells.LSTMCell(UNITS), cells.GRUCell(2)]), sequence_length=lengths)
    add("odd_peephole", cells.LSTMCell(UNITS, use_peepholes=True))
    add("odd_projection", cells.LSTMCell(UNITS, num_proj=2))
    add("odd_clip", cells.LSTMCell(UNITS, cell_clip=0.1))
    add("odd_residual", cells.ResidualWrapper(cells.GRUCell(WIDTH)))
    pair = cells.LSTMCell(UNITS), cells.LSTMCell(UNITS)
    outputs["both"] = tf.concat(tf.nn.bidirectional_dynamic_rnn(*pair, x, lengths, dtype=tf.float32)[0], 2)
    steps = tf.unstack(x, STEPS, axis=1)
    outputs["unrolled"] = tf.nn.static_rnn(cells.BasicLSTMCell(UNITS), steps, dtype=tf.float32, scope="unrolled")[0][-1]
    feeds = {"x": _sequences(), "lengths": np.int32([4, 0, 2]), "start": np.full((3, UNITS), 0.3, "f")}
    return _save(prefix, outputs, feeds)


def v1_shared_cell(prefix):
    """Its weights are partitioned, too."""
    x, cell = tf.placeholder(tf.float32, [None, None, WIDTH], "x"), tf.nn.rnn_cell.GRUCell(UNITS)
    with tf.variable_scope("shared", partitioner=tf.fixed_size_partitioner(2)) as scope:
        outputs = {name: tf.nn.dynamic_rnn(cell, y, dtype="float", scope=scope)[0] for name, y in (("a", x), ("b", -x))}
    return _save(prefix, outputs, {"x": _sequences()})


def v1_transformer(prefix):
    """BERT's block, with its normalisations written out, under names that tell nothing."""
    ids = tf.placeholder(tf.int32, [None, STEPS], "ids")
    x = tf.nn.embedding_lookup(tf.get_variable("a/v", [9, 8]), ids)

    def heads(name):
        return tf.transpose(tf.reshape(tf.layers.dense(x, 8, name=name), [-1, STEPS, 2, 4]), [0, 2, 1, 3])

    scores = tf.nn.softmax(tf.matmul(heads("b"), heads("c"), transpose_b=True) * 0.5 + tf.zeros([STEPS]))
    y = tf.reshape(tf.transpose(tf.matmul(scores, heads("d")), [0, 2, 1, 3]), [-1, STEPS, 8])
    mean, variance = tf.nn.moments(y, [2], keep_dims=True)
    y = tf.nn.batch_normalization(y, mean, variance, tf.get_variable("e/p", [8]), tf.get_variable("e/q", [8]), 1e-6)
    p, q, r, s = (tf.get_variable("f/" + name, [8]) for name in "pqrs")
    y = tf.nn.batch_normalization(y, p, q, r, s, 1.0)
    mean = tf.reduce_mean(y, -1, keepdims=True)
    y = (y - mean) / tf.sqrt(tf.reduce_mean(tf.square(y - mean), -1, keepdims=True) + 1e-5)
    y = tf.get_variable("g/p", [8]) * y + tf.get_variable("g/q", [8])
    return _save(prefix, {"y": y}, {"ids": np.arange(2 * STEPS, dtype="i").reshape(2, -1) % 9})


def keras_cells(library, folder):
    """A SavedModel `folder/saved` and a file `folder/model.keras`, from `keras` or `tf_keras`."""
    K = __import__(library)
    L = K.layers
    x, holes = K.Input((None, WIDTH), name="x"), K.Input((None, WIDTH), name="holes")
    masked = L.Masking()(holes)
    both = L.Bidirectional(L.LSTM(UNITS, return_sequences=True), name="both")
    outputs = {
        "lstm": L.LSTM(UNITS, return_sequences=True, name="lstm")(x),
        "hard": L.LSTM(UNITS, recurrent_activation="hard_sigmoid", use_bias=False, name="hard")(x),
        "gru": L.GRU(UNITS, go_backwards=True, name="gru")(x),
        "early": L.GRU(UNITS, reset_after=False, return_sequences=True, name="early")(x),
        "rnn": L.SimpleRNN(UNITS, name="rnn")(x),
        "masked": L.GRU(UNITS, return_sequences=True, name="masked")(masked),
        "last": L.LSTM(UNITS, name="last")(masked),
        "both": both(masked),
    }
    model = K.Model([x, holes], list(outputs.values()))
    random = np.random.RandomState(1)
    model.set_weights([random.uniform(-0.8, 0.8, weight.shape) for weight in model.get_weights()])
    mask = np.float32([[1, 0, 1, 1, 0], [0, 0, 1, 1, 1], [0, 0, 0, 0, 0]])
    feeds = {"x": _sequences(), "holes": _sequences() * mask[:, :, None]}
    spec = [tf2.TensorSpec([None, None, WIDTH], name=name) for name in feeds]
    root = tf2.Module()
    root.weights = [getattr(weight, "value", weight) if library == "keras" else weight for weight in model.weights]
    root.serve = tf2.function(lambda x, holes: dict(zip(outputs, model([x, holes]))), input_signature=spec)
    root.seeds = [variable.value for variable in model.non_trainable_variables] if library == "keras" else []
    tf2.saved_model.save(root, folder + "/saved", root.serve)
    model.save(folder + "/model.keras")
    return feeds, {name: value.numpy() for name, value in root.serve(**feeds).items()}

"""Small models made of repeated blocks. Each function saves one, and gives its inputs and its output."""

import numpy as np

RANDOM = np.random.RandomState(0)


def transformer(path, norm_first):
    """Three encoder layers that share a mask, and two decoder layers."""
    import keras

    L = keras.layers

    def residual(x, branch):
        return x + branch(L.LayerNormalization()(x)) if norm_first else L.LayerNormalization()(x + branch(x))

    def attention(x, memory=None, **options):
        return residual(x, lambda y: L.MultiHeadAttention(2, 4)(y, y if memory is None else memory, **options))

    def feed_forward(x):
        return residual(x, lambda y: L.Dropout(0.1)(L.Dense(8)(L.Dense(16, "gelu")(y))))

    source, target = keras.Input((5,), dtype="int32"), keras.Input((4,), dtype="int32")
    mask = keras.Input((5, 5), dtype="bool", name="mask")
    x, y = L.LayerNormalization()(L.Embedding(9, 8)(source)), L.Embedding(9, 8)(target)
    for _ in range(3):
        x = feed_forward(attention(x, attention_mask=mask))
    for _ in range(2):
        y = feed_forward(attention(attention(y, use_causal_mask=True), x))
    model = keras.Model([source, target, mask], L.Dense(9)(L.LayerNormalization()(y)))
    model.save(path)
    feeds = [RANDOM.randint(0, 9, (2, steps)).astype("int32") for steps in (5, 4)]
    feeds.append((RANDOM.rand(2, 5, 5) < 0.5) | np.eye(5, dtype=bool))
    return feeds, np.asarray(model(feeds))


def unrolled(prefix):
    """Two LSTMs on top of each other, and beside them a GRU that reads backwards. Each takes five steps.

    No fused op has their activation.
    """
    import tensorflow.compat.v1 as tf

    if tf.__version__.startswith("1."):
        cells = tf.nn.rnn_cell
    else:
        from tf_keras.src.layers.rnn import legacy_cells as cells

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder("float32", (None, 5, 3), "x")
        steps = tf.unstack(x, axis=1)
        stack = cells.MultiRNNCell([cells.LSTMCell(units, activation=tf.nn.selu) for units in (4, 6)])
        forwards, backwards = (
            tf.nn.static_rnn(stack, steps, dtype="float32", scope="forwards")[0],
            tf.nn.static_rnn(cells.GRUCell(2, tf.nn.selu), steps[::-1], dtype="float32", scope="backwards")[0],
        )
        y = tf.stack([tf.concat(pair, 1) for pair in zip(forwards, backwards[::-1])], 1, name="y")
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)
        feed = RANDOM.randn(2, 5, 3).astype("float32")
        return [feed], session.run(y, {x: feed})

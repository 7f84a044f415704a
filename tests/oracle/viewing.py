"""Models for the page to draw."""

import tensorflow as tf


def saved_model(path, signature):
    """Two layers whose variables have the same names, behind nested calls, a cond and a loop."""

    class Dense(tf.Module):
        def __init__(self, rows, columns, value):
            self.w = tf.Variable(tf.fill([rows, columns], value), name="w")

        @tf.function
        def __call__(self, x):
            return tf.matmul(x, self.w)

    class Model(tf.Module):
        def __init__(self):
            self.layers = [Dense(3, 4, 1.0), Dense(4, 4, 2.0), Dense(4, 4, 3.0)]

        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="features")])
        def __call__(self, features):
            with tf.name_scope("first"):
                x = self.layers[0](features)
            with tf.name_scope("branch"):
                x = tf.cond(tf.reduce_sum(x) > 0, lambda: self.layers[1](x), lambda: x)
            with tf.name_scope("loop"):
                _, x = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, self.layers[2](y)), (0, x))
            return {"scores": x}

    model = Model()
    tf.saved_model.save(model, path, signatures=model.__call__ if signature else {})


def recurrences(path):
    """For TensorFlow 1.15: cells that are unrolled 50 times, with and without feedback, and one in a loop."""
    cells = tf.nn.rnn_cell
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, [None, 50, 3], name="x")
        plain, fed, back = (
            cells.LSTMCell(32, name="plain"),
            cells.GRUCell(5, name="fed"),
            tf.layers.Dense(3, name="back"),
        )
        state = plain.zero_state(tf.shape(x)[0], tf.float32)
        for step in range(50):
            with tf.name_scope(f"step_{step}"):
                y, state = plain(x[:, step], state)
        tf.layers.dense(y, 10, name="scores")
        word, state = x[:, 0], fed.zero_state(tf.shape(x)[0], tf.float32)
        for _ in range(8):
            y, state = fed(word, state)
            word = tf.tanh(back(y))
        tf.identity(tf.nn.dynamic_rnn(cells.GRUCell(7), x, dtype=tf.float32, scope="looped")[0], "states")
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            return tf.train.Saver().save(session, path)


def keras_files(folder):
    """A flat U-Net, a model that applies one layer twice, and weights whose layers are not in alphabetical order."""
    import tf_keras as keras

    layers = keras.layers
    x = picture = keras.Input((64, 64, 1), name="picture")
    skips = []
    for width in (2, 4, 8, 16):
        skips.append(layers.Conv2D(width, 3, padding="same")(layers.Conv2D(width, 3, padding="same")(x)))
        x = layers.MaxPooling2D()(skips[-1])
    for skip in reversed(skips):
        x = layers.Concatenate()([layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x), skip])
        x = layers.Conv2D(skip.shape[-1], 3, padding="same")(layers.Conv2D(skip.shape[-1], 3, padding="same")(x))
    keras.Model(picture, layers.Conv2D(1, 1, name="mask")(x)).save(f"{folder}/unet.h5")
    pair, twin = [keras.Input((4,), name=name) for name in ("left", "right")], layers.Dense(6, name="twin")
    joined = layers.Concatenate(name="both")([twin(side) for side in pair])
    model = keras.Model(pair, layers.Dense(1, name="alike")(joined))
    model.save(f"{folder}/siamese.keras")
    model.save_weights(f"{folder}/weights.h5")


def can_be_fed(meta, names):
    with tf.Graph().as_default() as graph:
        tf.compat.v1.train.import_meta_graph(meta)
        return [graph.is_feedable(graph.get_tensor_by_name(name)) for name in names]

"""Models for zoo.write whose entries have to stay in their places, or whose graphs hold an input's size."""

import editing
import numpy as np
import tensorflow.compat.v1 as tf
from zoo import classify, conv, dense, floats, ids, weights


def detector(n, batch):
    """Each of 3 anchors has `n` classes."""
    h = conv(floats("x", batch, 4, 4, 2), "it", 3 * n)
    scores = tf.reshape(h, tf.stack([tf.shape(h)[0], 4 * 4 * 3, n], name="dims"), "scores")
    return scores, tf.reduce_mean(tf.square(scores))


def joined_table(n, batch):
    pieces = [weights(f"it/w_{number}", [n // 4 + (number < n % 4), 3]) for number in range(4)]
    rows = tf.gather(tf.concat(pieces, 0), ids("x", batch), name="rows")
    return rows, tf.reduce_sum(rows**2)


def fourth_column(n, batch):
    y = dense(floats("x", batch, 2), "it", n)[:, 3:4]
    return y, tf.reduce_mean(y)


def fourth_by_one_hot(n, batch):
    y = tf.reduce_sum(dense(floats("x", batch, 2), "it", n) * tf.one_hot(3, n), 1)
    return y, tf.reduce_mean(y)


def flat_picture(side, batch):
    h = tf.reshape(conv(floats("x", batch, side, side, 2), "it", 4), [batch, -1])
    return classify(dense(h, "last", 3), batch)


def pooled_picture(side, batch):
    """It ends as slim's MobileNet does."""
    h = conv(floats("x", batch, side, side, 2), "it", 4, stride=2)
    h = tf.nn.avg_pool(h, [1, side // 2, side // 2, 1], [1, 1, 1, 1], "VALID")
    return classify(tf.reshape(tf.squeeze(conv(h, "last", 3), [1, 2]), [batch, 3]), batch)


def u_net(side, batch):
    x = floats("x", batch, side, side, 2)
    skip = conv(x, "it", 4)
    small = conv(conv(skip, "down", 5, 2), "bottom", 5, 2)
    up = tf.nn.conv2d_transpose(small, weights("up", [3, 3, 4, 5]), [batch, side // 2, side // 2, 4], [1, 2, 2, 1])
    y = conv(tf.concat([tf.image.resize_nearest_neighbor(up, [side, side]), skip], 3), "last", 2)
    return y, tf.reduce_mean(tf.square(y - floats("y", batch, side, side, 2)))


def steps(length, batch):
    """Its batch is merged with the steps and taken apart again, and a loop starts from zeros of the batch's size."""
    flat = dense(tf.reshape(floats("x", batch, length, 6), [batch * length, 6]), "it", 4)
    sequence = tf.transpose(tf.reshape(flat, [batch, length, 4]), [1, 0, 2])
    loop = weights("loop", [4, 4])
    states = tf.scan(lambda h, step: tf.tanh(step + tf.matmul(h, loop)), sequence, tf.zeros([batch, 4]))
    return classify(dense(states[-1], "last", 3), batch)


def as_native(prefix, native):
    """Run and train the first graph and the second from the first's variables, on the inputs of the second."""
    results, values = [], None
    for graph_from in (native, prefix):
        tf.reset_default_graph()
        saver = tf.train.import_meta_graph(graph_from + ".meta")
        with editing.new_session() as session:
            saver.restore(session, prefix)
            values = values or {tensor.name: value for tensor, value in editing.feeds(session.graph).items()}
            output = session.run("output:0", values)
            session.run("train", values)
            results.append([output, np.concatenate([v.ravel() for v in session.run(tf.trainable_variables())])])
    return results


def keras_models(folder):
    """Needs eager TensorFlow 2. Each is saved with a batch of 1."""
    import tf_keras

    layers = tf_keras.layers
    detector = [layers.Conv2D(6, 3, padding="same"), layers.UpSampling2D(), layers.Conv2DTranspose(4, 3, 2, "same")]
    detector += [layers.Conv2D(33, 1, name="head"), layers.Reshape((-1, 3, 11), name="groups")]
    reader = [layers.Bidirectional(layers.SimpleRNN(4, return_sequences=True)), layers.Dense(2)]
    for name, shape, stack in (("detector", (8, 8, 3), detector), ("reader", (5, 3), reader)):
        tf_keras.Sequential([tf_keras.Input(shape, batch_size=1, name="x"), *stack], name).save(f"{folder}/{name}")


def served_and_rebuilt(path, x):
    """What a SavedModel's own functions give, and what Keras gives when it builds the layers again."""
    import tf_keras

    (served,) = tf.saved_model.load_v2(path).signatures["serving_default"](tf.constant(x)).values()
    return served.numpy(), tf_keras.models.load_model(path)(x).numpy()

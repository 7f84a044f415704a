"""Models that are saved in training mode, each with the answer of the same model built for inference."""

import os

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.training import moving_averages

X = np.random.RandomState(0).rand(3, 4, 4, 2).astype("float32")


def _either(training, then, otherwise):
    return tf.cond(training, then, otherwise) if tf.is_tensor(training) else (then if training else otherwise)()


def _keras():
    if tf.__version__.startswith("1."):
        return tf.keras
    import tf_keras

    return tf_keras


def _layers(x, training, **options):
    layers = _keras().layers
    x = layers.BatchNormalization(name="norm", **options)(x, training=training)
    return layers.SpatialDropout2D(0.3)(layers.Dropout(0.5)(x, training=training), training=training)


def fused(x, training):
    return _layers(x, training, fused=True)


def written_out(x, training):
    return _layers(x, training, fused=False)


def slim(x, training):
    from tensorflow.contrib import layers

    x = layers.batch_norm(x, is_training=training, updates_collections=None, scope="a")
    x = layers.batch_norm(x, is_training=training, fused=False, zero_debias_moving_mean=True, scope="b")
    return layers.dropout(x, 0.8, is_training=training)


def by_hand(x, training):
    """As tutorials wrote it: moments with kept axes, and the dropout of TensorFlow 1.12."""
    averages = [tf.get_variable(name, [1, 1, 1, 2], trainable=False) for name in ("m", "v_variance")]

    def from_batch():
        moments = tf.nn.moments(x, [0, 1, 2], keep_dims=True)
        mean = tf.assign(averages[0], averages[0] * 0.9 + moments[0] * 0.1)
        with tf.control_dependencies(
            [mean, moving_averages.assign_moving_average(averages[1], moments[1], 0.9, False)]
        ):
            return [tf.identity(moment) for moment in moments]

    mean, variance = _either(training, from_batch, lambda: [tf.identity(average) for average in averages])
    y = tf.nn.batch_normalization(x, mean, variance, None, tf.get_variable("scale", [2]), 1e-3)
    keep = _either(training, lambda: tf.constant(0.6), lambda: tf.constant(1.0))
    return tf.div(y, keep) * tf.floor(keep + tf.random_uniform(tf.shape(y)))


def old_moments(x, training):
    """tf.nn.moments as TensorFlow 1.1 wrote it out."""
    averages = [tf.get_variable(name, [2], trainable=False) for name in ("moving_mean", "moving_variance")]
    with tf.name_scope("moments"):
        shift = tf.stop_gradient(tf.reduce_mean(x, [0, 1, 2], keepdims=True))
        shifted = tf.reduce_mean(x - shift, [0, 1, 2], keepdims=True, name="shifted_mean")
        squares = tf.reduce_mean(tf.squared_difference(x, shift), [0, 1, 2], keepdims=True)
        moments = tf.add(shifted, shift, "mean"), tf.subtract(squares, tf.square(shifted), "variance")
        moments = [tf.squeeze(moment, [0, 1, 2]) for moment in moments]
    for average, moment in zip(averages, moments):
        moving_averages.assign_moving_average(average, moment, 0.9, False)
    return tf.nn.batch_normalization(x, *(moments if training else averages), None, tf.get_variable("s", [2]), 1e-3)


def only_norm(x, training):
    return _keras().layers.BatchNormalization(name="norm", fused=False)(x, training=training)


def gaussian(x, training):
    return _keras().layers.GaussianDropout(0.3, name="gaussian_dropout")(
        x * tf.get_variable("w", [2]), training=training
    )


def renorm(x, training):
    return _keras().layers.BatchNormalization(name="norm", renorm=True)(x, training=training)


def no_averages(x, training):
    noise = tf.random_normal(tf.shape(x), name="noise")
    return tf.nn.batch_normalization(x + noise, *tf.nn.moments(x, [0, 1, 2]), None, tf.get_variable("s", [2]), 1e-3)


def in_a_loop(x, training):
    def step(turn, y):
        y = tf.tanh(y * tf.get_variable("w", [2]))
        return turn + 1, _either(training, lambda: tf.nn.dropout(y, rate=0.4), lambda: y)

    return tf.while_loop(lambda turn, _: turn < 3, step, [0, x])[1]


def rate_input(x, training):
    keep = tf.placeholder(tf.float32, name="keep_prob") if tf.is_tensor(training) else 0.5 if training else 1.0
    return tf.nn.dropout(x * tf.get_variable("w", [2]), keep_prob=keep)


SWITCHES = {
    "baked": lambda: True,
    "input": lambda: tf.placeholder(tf.bool, name="phase"),
    "default": lambda: tf.placeholder_with_default(True, (), name="phase"),
    "negated": lambda: tf.logical_not(tf.placeholder(tf.bool, (), name="testing")),
    "variable": lambda: tf.identity(tf.get_variable("flag", initializer=True, trainable=False)),
}


def _build(model, training):
    y = tf.identity(globals()[model](tf.placeholder(tf.float32, [None, 4, 4, 2], "x"), training), "y")
    return y, {variable.op.name: variable for variable in tf.global_variables()}


def write(folder, model, switch, resource=False):
    """Returns the prefix, an input, and the answer for inference."""
    random = np.random.RandomState(1)
    with tf.Graph().as_default(), tf.Session() as session, tf.variable_scope("", use_resource=resource):
        y, variables = _build(model, SWITCHES[switch]())
        tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(y) * tf.get_variable("unit", initializer=1.0))
        session.run(tf.global_variables_initializer())
        for variable in (variable for variable in variables.values() if variable.shape.rank):
            variable.load(random.uniform(0.5, 2, variable.shape.as_list()), session)
        prefix = tf.train.Saver().save(session, os.path.join(folder, "model"))
    with tf.Graph().as_default(), tf.Session() as session, tf.variable_scope("", use_resource=resource):
        y, variables = _build(model, False)
        tf.train.Saver(variables).restore(session, prefix)
        return prefix, X, session.run(y, {"x:0": X})


def export_traced(folder):
    """A Keras model whose signature calls it with training=True. Needs eager mode."""
    import tensorflow as tf2

    keras = _keras()
    model = keras.Sequential(
        [keras.layers.BatchNormalization(fused=fused) for fused in (True, False)] + [keras.layers.Dropout(0.5)]
    )
    model(X)
    model.set_weights([np.random.RandomState(n).uniform(0.5, 2, w.shape) for n, w in enumerate(model.weights)])
    module = tf2.Module()
    module.weights = list(model.weights)
    serve = tf2.function(lambda x: {"y": model(x, training=True)}, input_signature=[tf.TensorSpec(X.shape, name="x")])
    tf2.saved_model.save(module, folder, serve)
    return folder, X, model(X, training=False).numpy()


def write_for_gpu(folder):
    """A channels-first model that TensorFlow cannot run on a CPU, and the answer of its channels-last twin."""
    with tf.Graph().as_default(), tf.Session() as session:
        x, kernel = tf.placeholder(tf.float32, X.shape, "x"), tf.get_variable("kernel", [3, 3, 2, 4])
        first = tf.nn.conv2d(tf.transpose(x, [0, 3, 1, 2]), kernel, [1] * 4, "SAME", data_format="NCHW")
        tf.depth_to_space(tf.nn.max_pool(first, [1, 1, 2, 2], [1, 1, 2, 2], "VALID", "NCHW"), 2, "y", "NCHW")
        last = tf.nn.max_pool(tf.nn.conv2d(x, kernel, [1] * 4, "SAME"), [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
        tf.assign(kernel, kernel * 2, name="double")
        session.run(tf.global_variables_initializer())
        prefix = tf.train.Saver().save(session, os.path.join(folder, "model"))
        return prefix, X, session.run(tf.depth_to_space(last, 2), {x: X}).transpose(0, 3, 1, 2)

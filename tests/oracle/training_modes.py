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


def noise_layer(x, training):
    return _keras().layers.GaussianNoise(0.3)(x * tf.get_variable("w", [2]), training=training)


def alpha(x, training):
    return _keras().layers.AlphaDropout(0.3, name="a")(x * tf.get_variable("w", [2]), training=training)


def weighted(x, training):
    from tensorflow.contrib import layers

    return layers.batch_norm(x, is_training=training, fused=False, batch_weights=tf.ones([3]))


def other_masks(x, training):
    """The rate on the left of the comparison, and the mask of Keras's random_binomial."""
    y, shape = x * tf.get_variable("w", [2]), tf.shape(x)
    if not training:
        return y
    y = y * tf.cast(tf.less_equal(0.25, tf.random_uniform(shape)), tf.float32) / 0.75
    return y * tf.where(tf.random_uniform(shape) <= 0.5, tf.ones(shape), tf.zeros(shape)) * 2


def unscaled(x, training):
    """Dropout as its paper has it, which scales for inference."""
    y = x * tf.get_variable("w", [2])
    return y * tf.floor(0.5 + tf.random_uniform(tf.shape(x))) if training else y * 0.5


def denoising(x, training):
    noisy = _either(training, lambda: x + 0.1 * tf.random_normal(tf.shape(x)), lambda: x)
    return tf.layers.conv2d(noisy, 2, 1)


def sparse(x, training):
    """As graph convolutional networks do it."""
    rate = tf.placeholder_with_default(0.5, (), "rate") if tf.is_tensor(training) else 0.5 if training else 0.0
    rows = tf.sparse.from_dense(tf.reshape(x, [-1, 2]))
    with tf.name_scope("sparse_dropout"):
        kept = tf.cast(tf.floor(1 - rate + tf.random_uniform(tf.shape(rows.values))), tf.bool)
    rows = tf.sparse_retain(rows, kept)
    return tf.sparse_tensor_dense_matmul(rows, tf.get_variable("w", [2, 2])) / (1 - rate)


def in_a_function(x, training):
    from tensorflow.python.framework import function

    layer = function.Defun(tf.float32, func_name="layer")(lambda y: tf.nn.dropout(y, rate=0.5) if training else y)
    return tf.reshape(layer(x * tf.get_variable("w", [2])), tf.shape(x))


def sampling(x, training):
    """A VAE's noise is part of the model."""
    mean, spread = (tf.layers.conv2d(x, 2, 1) for _ in range(2))
    return tf.layers.conv2d(mean + tf.exp(spread) * tf.random_normal(tf.shape(mean), name="gaussian_noise"), 2, 1)


def virtual_batches(x, training):
    return _keras().layers.BatchNormalization(name="norm", virtual_batch_size=3)(x, training=training)


def quantized(x, training):
    from tensorflow.contrib.quantize.python import quant_ops

    return quant_ops.MovingAvgQuantize(x * tf.get_variable("w", [2]), is_training=training, ema_decay=0.5)


def renorm(x, training):
    return _keras().layers.BatchNormalization(name="norm", renorm=True)(x, training=training)


def no_averages(x, training):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [0, 1, 2]), None, tf.get_variable("s", [2]), 1e-3)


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


def write_never_updated(folder, fused, switch):
    """Two batch norms and a dropout, trained with the update ops of the second batch norm alone.

    Returns the prefix, a frozen graph of the first batch norm, an input, and the answers that the authors get.
    """

    def build(first, second, dropping):
        x = tf.placeholder(tf.float32, [None, 4, 4, 2], "x")
        a, b = (_keras().layers.BatchNormalization(fused=fused, name=name, momentum=0.5) for name in "ab")
        x = tf.identity(a(x, training=first), "first")
        return tf.identity(_keras().layers.Dropout(0.5)(b(x * x, training=second), training=dropping), "y"), b.updates

    with tf.Graph().as_default() as graph, tf.Session() as session:
        training = tf.placeholder_with_default(False, (), "phase") if switch == "off" else SWITCHES[switch]()
        y, updates = build(training, training, training)
        step = tf.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_mean(y))
        session.run(tf.global_variables_initializer())
        feeds = {"x:0": X} if switch == "baked" else {"x:0": X, "phase:0": True}
        session.run([step, updates], feeds)
        prefix = tf.train.Saver().save(session, os.path.join(folder, "model"))
        frozen = tf.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), ["first"])
        tf.train.write_graph(frozen, folder, "first.pb", as_text=False)
    with tf.Graph().as_default(), tf.Session() as session:
        build(switch != "off", False, False)
        tf.train.Saver().restore(session, prefix)
        return prefix, os.path.join(folder, "first.pb"), X, session.run({"y": "y:0", "first": "first:0"}, {"x:0": X})


def write_without_statistics(folder, switch):
    """The saver has only the trainable variables. Returns the prefix, an input, and the answer that the authors get."""
    from tensorflow.contrib import layers

    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, 4, 4, 2], "x")
        y = tf.identity(layers.batch_norm(x, is_training=SWITCHES[switch](), updates_collections=None), "y")
        session.run(tf.global_variables_initializer())
        prefix = tf.train.Saver(tf.trainable_variables()).save(session, os.path.join(folder, "model"))
        return prefix, X, session.run(y, {x: X} if switch == "baked" else {x: X, "phase:0": True})


def write_for_training(folder):
    """A baked batch norm, and a metric. Returns the prefixes after 0, 1 and 2 steps, an input, and their answers."""

    def build(training):
        x = tf.placeholder(tf.float32, [None, 4, 4, 2], "x")
        norm = _keras().layers.BatchNormalization(name="norm", momentum=0.5)
        return x, tf.identity(norm(x * x, training=training), "y"), norm.updates

    def answer(prefix):
        with tf.Graph().as_default(), tf.Session() as session:
            x, y, _ = build(False)
            tf.train.Saver().restore(session, prefix)
            return session.run(y, {x: X})

    with tf.Graph().as_default(), tf.Session() as session:
        x, y, updates = build(True)
        with tf.control_dependencies([tf.group(updates, name="updates")]):
            step = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean(y * y * y), name="train")
        mean, update = tf.metrics.mean(y)
        tf.identity(mean, "mean_y")
        tf.group(update, name="evaluate")
        tf.identity(tf.gradients(y * y * y, x)[0], "saliency")
        session.run(tf.global_variables_initializer())
        prefixes = [tf.train.Saver().save(session, os.path.join(folder, "initial", "model"))]
        for name in ("before", "after"):
            session.run(step, {"x:0": X})
            prefixes.append(tf.train.Saver().save(session, os.path.join(folder, name, "model")))
    return prefixes, X, [answer(prefix) for prefix in prefixes]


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


def export_switched(folder, package, kind, baked):
    """A SavedModel that calls Keras layers in training mode: always, or if its input `q` says so. Needs eager mode."""
    import importlib

    import tensorflow as tf2

    keras = importlib.import_module(package)
    first = keras.layers.Reshape((4, 8)) if kind == "recurrent" else keras.layers.RandomRotation(0.2)
    last = keras.layers.LSTM(3, dropout=0.3, recurrent_dropout=0.2) if kind == "recurrent" else keras.layers.Dense(2)
    model = keras.Sequential([keras.Input(X.shape[1:]), first, last])

    def serve(x, q=True):
        return {"y": _either(q, lambda: model(x, training=True), lambda: model(x, training=False))}

    module, inputs = tf2.Module(), [tf.TensorSpec(X.shape, name="x"), tf.TensorSpec((), tf.bool, "q")]
    module.held = [model] if package == "tf_keras" else [variable.value for variable in model.variables]
    tf2.saved_model.save(module, folder, tf2.function(serve, input_signature=inputs[: 1 if baked else 2]))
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

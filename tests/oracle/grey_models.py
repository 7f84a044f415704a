"""Models that take pictures, to be given another number of channels, and what the framework makes of the results."""

import importlib

import numpy as np
import tensorflow.compat.v1 as tf

GREY = np.random.RandomState(0).rand(2, 8, 8, 1).astype("float32")
MEAN, DEVIATION = np.float32([0.4, 0.5, 0.7]), np.float32([0.2, 0.3, 0.5])


def _grey(shape):
    """The same pictures, for an input of this shape."""
    return np.repeat(GREY, shape[3], 3) if shape[1] == 8 else np.repeat(GREY, shape[1], 3).transpose(0, 3, 1, 2)


def _keras_stems(layers, channels):
    mean, variance = MEAN[:channels].tolist(), (DEVIATION[:channels] ** 2).tolist()
    return {
        "plain": lambda: [layers.Rescaling(2, -1), layers.ZeroPadding2D(), layers.Conv2D(4, 3, padding="same")],
        "first": lambda: [layers.Permute((2, 3, 1)), layers.Conv2D(4, 3)],
        "flatten": lambda: [layers.Flatten(), layers.Dense(4)],
        "depthwise": lambda: [layers.DepthwiseConv2D(3), layers.BatchNormalization(), layers.ReLU()],
        "separable": lambda: [layers.SeparableConv2D(4, 3, depth_multiplier=2)],
        "rescaled": lambda: [layers.Rescaling(variance), layers.Conv2D(4, 3, padding="same")],
        "normalised": lambda: [layers.Normalization(mean=mean, variance=variance), layers.Conv2D(4, 3)],
        "adapted": lambda: [layers.Normalization(), layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization()],
        "batch norm": lambda: [layers.BatchNormalization(), layers.Flatten(), layers.Dense(4)],
        "padded": lambda: [layers.BatchNormalization(), layers.Conv2D(4, 3, padding="same")],
        "activated": lambda: [layers.BatchNormalization(), layers.ReLU(), layers.Conv2D(4, 3)],
    }


def write_keras(package, stem, channels, path):
    keras = importlib.import_module(package)
    layers, shape = keras.layers, (channels, 8, 8) if stem == "first" else (8, 8, channels)
    stack = [*_keras_stems(layers, channels)[stem](), layers.Activation("tanh"), layers.Flatten(), layers.Dense(3)]
    model = keras.Sequential([keras.Input(shape, name="image"), *stack])
    random = np.random.RandomState(0)
    model.set_weights(
        [random.uniform(*((0.2, 1) if w.ndim < 2 else (-0.3, 0.3)), w.shape) for w in model.get_weights()]
    )
    for layer in model.layers:
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    if package == "keras" and not path.endswith(".keras"):
        model.export(path, verbose=False)
    else:
        model.save(path)
    return np.asarray(model(_grey(model.input_shape)))


def keras_answer(package, path):
    model = importlib.import_module(package).models.load_model(path)
    return np.asarray(model(_grey(model.input_shape)))


def signature_answer(path):
    model = tf.saved_model.load_v2(path)
    function = model.signatures["serving_default"]
    [(name, spec)] = function.structured_input_signature[1].items()
    [result] = function(**{name: _grey(spec.shape)}).values()
    return result.numpy()


def _convolution(x, padding="SAME", name="kernel", width=4):
    kernel = tf.get_variable(name, (3, 3, int(x.shape[3]), width))
    return tf.nn.bias_add(tf.nn.conv2d(x, kernel, [1] * 4, padding), tf.get_variable(name + "_bias", (width,)))


def _each(numbers, x):
    return numbers[: int(x.shape[3])]


def _with_computed_kernel(x):
    kernel = tf.nn.l2_normalize(tf.get_variable("kernel", (3, 3, int(x.shape[3]), 4)), (0, 1, 2))
    return tf.nn.conv2d(x, kernel, [1] * 4, "SAME")


GRAPH_STEMS = {
    "plain": lambda x: _convolution(tf.sqrt(x / 255)),
    "imagenet": lambda x: _convolution((x - _each(MEAN, x)) / _each(DEVIATION, x)),
    "caffe": lambda x: _convolution(tf.nn.bias_add(x[..., ::-1], -_each(MEAN, x)), "VALID"),
    "joined": lambda x: _convolution(tf.concat([tf.reduce_max(x, 3, keepdims=True), x], 3)),
    "two branches": lambda x: _convolution(x) + _convolution(tf.square(x), name="other"),
    "residual": lambda x: x + _convolution(x, width=int(x.shape[3])),
    "flatten": lambda x: tf.matmul(
        tf.reshape(x, (-1, 64 * int(x.shape[3]))), tf.get_variable("kernel", (64 * int(x.shape[3]), 4))
    ),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(
        x, tf.get_variable("kernel", (3, 3, int(x.shape[3]), 1)), [1] * 4, "SAME"
    ),
    "padded": lambda x: _convolution(tf.nn.bias_add(x, -_each(MEAN, x))),
    "summed": lambda x: _convolution(tf.reduce_sum(x, 3, keepdims=True)),
    "computed": _with_computed_kernel,
}


def write_graph(prefix, stem, channels):
    """Trained a little, with Adam and moving averages. Saved with its graph, and frozen."""
    with tf.Graph().as_default(), tf.Session() as session:
        tf.set_random_seed(0)
        image = tf.placeholder(tf.float32, (None, 8, 8, channels), "image")
        hidden = tf.tanh(GRAPH_STEMS[stem](image))
        hidden = tf.reduce_mean(hidden, (1, 2)) if len(hidden.shape) == 4 else hidden
        y = tf.matmul(hidden, tf.get_variable("head", (int(hidden.shape[1]), 3)), name="y")
        with tf.control_dependencies([tf.train.AdamOptimizer(0.1).minimize(tf.reduce_mean(tf.square(y - 1)))]):
            train = tf.group(tf.train.ExponentialMovingAverage(0.5).apply(tf.trainable_variables()), name="train")
        session.run(tf.global_variables_initializer())
        for _ in range(3):
            session.run(train, {image: np.random.RandomState(1).rand(2, 8, 8, channels)})
        tf.train.Saver().save(session, prefix)
        frozen = tf.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), ["y"])
    with open(prefix + "-frozen.pb", "wb") as file:
        file.write(frozen.SerializeToString())


def graph_answers(path):
    """With the weights, and then with their averages. A graph that can train must still do so."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        if path.endswith(".pb"):
            with open(path, "rb") as file:
                tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")
        else:
            tf.train.import_meta_graph(path + ".meta").restore(session, path)
        feeds = {"image:0": _grey(graph.get_tensor_by_name("image:0").shape.as_list())}
        answers = [session.run("y:0", feeds)]
        if not path.endswith(".pb"):
            averages = {v.op.name + "/ExponentialMovingAverage": v for v in tf.trainable_variables()}
            tf.train.Saver(averages).restore(session, path)
            answers.append(session.run("y:0", feeds))
            session.run("train", feeds)
        return answers

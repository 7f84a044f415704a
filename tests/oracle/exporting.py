"""Whole models for the exporters, with TensorFlow's answers."""

import numpy as np
import tensorflow.compat.v1 as tf
from ops.arithmetic import gelus, nearly_gelus


def _saved(prefix, feeds, outputs):
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.local_variables_initializer(), tf.tables_initializer()])
        session.run(tf.get_collection("fill"))
        tf.train.Saver(allow_empty=True).save(session, prefix)
        return session.run(outputs, feeds)


def _weight(name, *shape):
    return tf.get_variable(name, shape, initializer=tf.random_uniform_initializer(-0.5, 0.5, seed=len(name)))


def convolutions(prefix, x):
    """Between its convolutions lies one of each kind of op that could call for a Transpose."""
    y = tf.placeholder(tf.float32, [None, None, None, 3], "x")
    first = tf.nn.relu(
        tf.nn.bias_add(tf.nn.conv2d(y, _weight("a", 3, 3, 3, 8), 1, "SAME", name="one/Conv"), _weight("b", 8))
    )
    y = tf.nn.max_pool(tf.pad(first, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT"), 2, 2, "SAME")
    y = tf.nn.atrous_conv2d(y[:, 1:, 1:], _weight("c", 3, 3, 8, 8), 2, "SAME")
    y = tf.nn.batch_normalization(y, _weight("d", 8), abs(_weight("e", 8)), None, _weight("f", 8), 1e-3)
    y *= tf.sigmoid(tf.nn.conv2d(tf.reduce_mean(y, [1, 2], keepdims=True), _weight("g", 1, 1, 8, 8), 1, "SAME"))
    y = tf.concat([tf.image.resize_bilinear(y, tf.shape(first)[1:3]), *tf.split(first, 2, 3)], 3)
    y = tf.cond(tf.reduce_sum(y) > 0, lambda: tf.nn.softmax(y), lambda: y * 2)
    y = tf.nn.depthwise_conv2d(tf.depth_to_space(y, 2), _weight("h", 3, 3, 4, 2), [1, 2, 2, 1], "SAME")
    return _saved(prefix, {"x:0": x}, tf.identity(y, "y"))


def channels_first(prefix, x):
    """The graph is NCHW, which a CPU cannot run, so the answer comes from the same ops with channels last."""
    kernel, bias, back = _weight("kernel", 3, 2, 3, 4), _weight("bias", 4), _weight("back", 3, 3, 4, 4)

    def network(y, layout):
        def ordered(height, width, channels=1):
            return [1, channels, height, width] if layout == "NCHW" else [1, height, width, channels]

        y = tf.nn.bias_add(tf.nn.conv2d(y, kernel, ordered(2, 1), "SAME", data_format=layout), bias, layout)
        y = tf.nn.fused_batch_norm(y, bias, bias, bias, bias * bias, data_format=layout, is_training=False)[0]
        y = tf.nn.avg_pool(y, ordered(2, 3), ordered(1, 2), "SAME", layout)
        y = tf.nn.conv2d_transpose(y, back, ordered(8, 8, 4), ordered(2, 2), "SAME", layout)
        return tf.depth_to_space(y, 2, data_format=layout)

    given = tf.placeholder(tf.float32, [1, 3, 8, 8], "x")
    tf.identity(network(given, "NCHW"), "y")
    twin = tf.transpose(network(tf.transpose(given, [0, 2, 3, 1]), "NHWC"), [0, 3, 1, 2])
    return _saved(prefix, {given: x}, twin)


def tables(prefix, vocabulary, words):
    given = tf.placeholder(tf.string, [None, None], "words")
    line = tf.lookup.TextFileIndex
    by_line = tf.lookup.TextFileInitializer(vocabulary, tf.string, 0, tf.int64, line.LINE_NUMBER, delimiter=",")
    by_column = tf.lookup.TextFileInitializer(vocabulary, tf.string, 0, tf.float32, 1, delimiter=",")
    back = tf.lookup.TextFileInitializer(vocabulary, tf.int64, line.LINE_NUMBER, tf.string, line.WHOLE_LINE)
    ids = tf.lookup.StaticHashTable(by_line, -1).lookup(given, "ids")
    from tensorflow.contrib import lookup

    vectors = lookup.MutableHashTable(tf.int64, tf.float32, [9.0, 9.0])
    dense = lookup.MutableDenseHashTable(tf.int64, tf.float32, 0.5, empty_key=-7, deleted_key=-8)
    keys = tf.constant([2, 0], tf.int64)
    tf.add_to_collection("fill", [vectors.insert(keys, [[1.0, 2.0], [3.0, 4.0]]), dense.insert(keys, [5.0, 6.0])])
    outputs = [
        ids,
        tf.lookup.StaticHashTable(by_column, 0).lookup(given),
        tf.lookup.StaticHashTable(back, "?").lookup(ids),
    ]
    outputs += [vectors.lookup(ids), dense.lookup(tf.reshape(ids, [-1]))]
    return _saved(prefix, {given: words}, [tf.identity(y, f"y{number}") for number, y in enumerate(outputs)])


def foreign_ends(prefix, x):
    """Ops that ONNX lacks lie before the network and after it."""
    text = tf.placeholder(tf.string, [None], "text")
    numbers = tf.reshape(tf.io.decode_raw(tf.io.decode_base64(text), tf.float32), [-1, 4])
    logits = tf.matmul(numbers, _weight("kernel", 4, 3), name="logits")
    tf.math.lgamma(tf.math.digamma(logits), "y")
    return _saved(prefix, {numbers: x}, logits)


def counter(prefix):
    count = tf.get_variable("count", initializer=1.0)
    x = tf.placeholder(tf.float32, [], "x")
    with tf.control_dependencies([tf.assign_add(count, 1.0), tf.assert_positive(x)]):
        tf.multiply(x, _weight("scale"), "aside")
        tf.multiply(x, count.read_value(), "counted")
    return _saved(prefix, {x: 2}, "aside:0")


def oldest_batch_norm(path, x):
    """TensorFlow runs the op only in a graph that says it is from before 2016."""
    given = tf.placeholder(tf.float32, [None, 2, 2, 3], "x")
    graph = tf.get_default_graph().as_graph_def()
    with tf.Graph().as_default() as constants:
        for number in range(4):
            tf.constant(np.float32([1, 2, 3]) / (number + 1), name=f"c{number}")
    graph.node.extend(constants.as_graph_def().node)
    node = graph.node.add(name="y", op="BatchNormWithGlobalNormalization", input=["x", "c0", "c1", "c2", "c3"])
    node.attr["T"].type, node.attr["variance_epsilon"].f, node.attr["scale_after_normalization"].b = 1, 0.1, True
    graph.versions.producer = 8
    with open(path, "wb") as file:
        file.write(graph.SerializeToString())
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(graph, name="")
        return session.run("y:0", {given.name: x})


def with_seeded_weights(meta, prefix, feeds, outputs, gain):
    """Fill a graph whose data file is missing, so that its activations neither die nor explode."""
    from tensorflow.contrib import rnn  # noqa: F401 - importing it registers its ops

    saver = tf.train.import_meta_graph(meta, clear_devices=True)
    random = np.random.RandomState(0)
    with tf.Session() as session:
        assignments = [op for op in session.graph.get_operations() if op.type == "Assign"]
        first = {op.inputs[0]: op for op in reversed(assignments)}
        given = {}
        for variable, assignment in sorted(first.items(), key=lambda item: item[0].name):
            shape, name = variable.shape.as_list(), variable.name.lower()
            inputs = np.prod(shape[: 2 if "depthwise_weights" in name else -1])
            values = random.normal(0, gain * inputs**-0.5 if len(shape) > 1 else 0.1, shape)
            is_factor = "variance" in name or "gamma" in name
            given[assignment.inputs[1]] = (values + is_factor).astype(variable.dtype.as_numpy_dtype)
        session.run(list(first.values()), given)
        saver.save(session, prefix)
        return session.run(outputs, feeds)


def _gradients(prefix, x, y):
    """The outputs, and the gradient of the sum of their squares for the input and each variable."""
    given, variables = tf.get_default_graph().get_tensor_by_name("x:0"), tf.trainable_variables()
    slopes = tf.gradients(tf.reduce_sum(tf.identity(y, "y") ** 2), [given, *variables])
    by_name = {source.op.name: tf.convert_to_tensor(slope) for source, slope in zip([given, *variables], slopes)}
    return _saved(prefix, {given: x}, [y, by_name])


def cnn_gradients(prefix, x):
    y = tf.layers.conv2d(tf.placeholder(tf.float32, [None, 8, 8, 3], "x"), 4, 3, 2, "same", name="conv")
    y = tf.layers.batch_normalization(
        y, fused=False, moving_mean_initializer=tf.random_uniform_initializer(), name="norm"
    )
    y = tf.layers.max_pooling2d(tf.nn.relu(y), 3, 2, "same")
    return _gradients(prefix, x, tf.layers.dense(tf.layers.flatten(y), 5, name="head"))


def lstm_gradients(prefix, x):
    given = tf.placeholder(tf.float32, [None, None, 3], "x")
    lengths = tf.count_nonzero(given[:, :, 0], 1)
    outputs, _ = tf.nn.dynamic_rnn(tf.nn.rnn_cell.LSTMCell(4), given, lengths, dtype=tf.float32, scope="encoder")
    return _gradients(prefix, x, tf.layers.dense(outputs, 2, name="head"))


def shared_weights(prefix, ids):
    """One table is looked up and used as the head. One kernel serves with two strides, and one layer twice."""
    table, kernel = _weight("words/table", 7, 4), _weight("mix/kernel", 2, 4, 4)
    y = tf.nn.embedding_lookup(table, tf.placeholder(tf.int32, [None, 6], "ids"))
    y = tf.nn.conv1d(tf.nn.conv1d(tf.nn.conv1d(y, kernel, 1, "SAME"), kernel, 1, "SAME"), kernel, 2, "SAME")
    y = tf.matmul(tf.reduce_mean(y, 1), table, transpose_b=True)
    return _saved(prefix, {"ids:0": ids}, tf.identity(tf.matmul(y, table), "y"))


def attention_output(prefix, x):
    """The heads are joined, and two dense layers and GELUs follow."""
    heads = tf.placeholder(tf.float32, [None, None, 2, 3], "x")
    y = tf.reshape(heads, [tf.shape(heads)[0], -1, 6])
    y = tf.nn.bias_add(tf.tensordot(y, _weight("out/kernel", 6, 4), 1), _weight("out/bias", 4))
    rows = tf.matmul(tf.reshape(y, [-1, 4]), _weight("mlp/kernel", 4, 5)) + _weight("mlp/bias", 1, 5)  # as in GPT-2
    y = tf.reshape(rows, [tf.shape(y)[0], tf.shape(y)[1], 5])
    return _saved(prefix, {"x:0": x}, tf.concat(gelus(y) + nearly_gelus(y), -1, "y"))


def long_window(prefix):
    x = tf.placeholder(tf.float32, [None, None, 1], "x")
    tf.nn.bias_add(tf.nn.conv1d(x, _weight("w", 1024, 1, 2), 512, "VALID"), _weight("b", 2), name="filtered")
    tf.tanh(x[:, 50_000:], "cropped")
    _saved(prefix, {}, [])


def partly_frozen(path):
    import tf_keras as keras

    layers = [keras.layers.Dense(3, name="frozen", trainable=False), keras.layers.Dense(2, name="head")]
    keras.Sequential([keras.Input((4,)), *layers]).save(path)

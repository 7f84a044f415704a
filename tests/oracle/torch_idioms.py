"""Small graphs from `x` to `y` that PyTorch has an idiom for, and some that only look like it."""

import numpy as np
import tensorflow.compat.v1 as tf

RANDOM = np.random.RandomState(0)


def noise(*shape):
    return RANDOM.normal(0, 3, shape).astype("float32")


KERNEL, MATRIX, SLOPES, TABLE = noise(1, 1, 3, 4), noise(6, 6) / 9, noise(4), noise(5, 6) / 3
#: The shape of `x`, and inputs of two sizes.
ROWS = [None, 6], [noise(2, 6), noise(3, 6)]
SEQUENCES = [None, None, 6], [noise(2, 3, 6), noise(4, 5, 6)]
PICTURES = [None, 6, 5, 3], [noise(2, 6, 5, 3), noise(3, 6, 5, 3)]
ANY_PICTURES = [None, None, None, 3], [noise(2, 6, 5, 3), noise(3, 7, 8, 3)]
IDS = [None, None], [np.int32([[1, 4, 0], [0, 0, 0]]), np.int32([[3, 2, 1, 0], [1, 0, 0, 0], [2, 2, 2, 4]])]
LONG = [None], [noise(5000) / 9, noise(4100) / 9]
BORDER = [[0, 0], [1, 1], [1, 1], [0, 0]]


def conv(x):
    return tf.nn.conv2d(x, KERNEL, 1, "SAME")


def prelu(x, slopes):
    return tf.nn.relu(x) + slopes * (x - tf.abs(x)) * 0.5


def heads(x, like):
    return tf.transpose(tf.reshape(x, [tf.shape(like)[0], tf.shape(like)[1], 2, 3]), [0, 2, 1, 3])


def attention(ids):
    """With BERT's mask."""
    x, (batch, length) = tf.gather(TABLE, ids), tf.unstack(tf.shape(ids))
    mask = tf.ones([batch, length, 1]) * tf.cast(tf.reshape(tf.minimum(ids, 1), [batch, 1, length]), tf.float32)
    query, key = heads(x * 0.5, ids), heads(tf.tanh(x), ids)
    scores = tf.matmul(query, key, transpose_b=True) + (1 - mask[:, None]) * -1e9
    joined = tf.reshape(tf.transpose(tf.matmul(tf.nn.softmax(scores), key), [0, 2, 1, 3]), [batch, length, 6])
    return joined * tf.cast(ids > 0, tf.float32)[:, :, None]


def by_rows(x):
    return tf.reshape(tf.nn.softmax(tf.matmul(tf.reshape(x, [-1, 6]), MATRIX)), tf.shape(x))


def by_columns(x):
    return tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 6]), axis=0), tf.shape(x))


def turned(x):
    return tf.reshape(tf.tanh(x), [tf.shape(x)[1], tf.shape(x)[0], 6])


def broadcast_first(x):
    """The sum is longer than its first term."""
    total = x[:1] + x
    return tf.reshape(total, [tf.shape(x[:1])[0], -1, 6])


def excited(x):
    pooled = tf.reshape(tf.reduce_mean(conv(x), [1, 2]), [-1, 1, 1, 4])
    return conv(x) * tf.sigmoid(pooled)


def lstm_loop(x):
    def turn(step, hidden, cell):
        i, f, g, o = tf.split(tf.matmul(x[:, step] * hidden, np.tile(MATRIX, 4) + noise(6, 24) / 9), 4, 1)
        cell = tf.sigmoid(f) * cell + tf.sigmoid(i) * tf.tanh(g)
        return step + 1, tf.sigmoid(o) * tf.tanh(cell), cell

    return tf.while_loop(lambda step, *_: step < 3, turn, [0, x[:, 0], x[:, 1]])[1]


def fibonacci(x):
    """The old state is read after the new one is there."""
    return tf.while_loop(lambda n, *_: n < 4, lambda n, a, b: (n + 1, a + b, a * 0.5), [0, x, x])[2]


def checked(x):
    with tf.control_dependencies([tf.assert_less(x, 50.0)]):
        return x * 2


def position_wave(x):
    return x + tf.sin(tf.cast(tf.range(tf.shape(x)[0]), tf.float32) * 0.9)


def spectrogram(x):
    return tf.abs(tf.signal.stft(tf.reshape(x, [tf.shape(x)[0], -1]), 8, 2)) / 9


def dilated(x):
    """TensorFlow works the paddings out as the model runs."""
    return tf.nn.atrous_conv2d(x, noise(3, 3, 3, 2) / 9, 2, "SAME")


def padded_to_eight(x):
    return tf.pad(x, [[0, 0], [0, 8 - tf.shape(x)[1]], [0, 0]])


def spectrum(x):
    return tf.abs(tf.signal.rfft(x, [6])) / 9


#: For each name: the inputs, the function, a piece of the code, and a piece that the code must not have.
GRAPHS = {
    "silu": (ROWS, lambda x: x * tf.sigmoid(x), "F.silu(x)", "sigmoid("),
    "gate": (ROWS, lambda x: tf.tanh(x) * tf.sigmoid(x), "sigmoid(", "silu"),
    "mish": (ROWS, lambda x: x * tf.tanh(tf.nn.softplus(x)), "F.mish(x)", "tanh"),
    "hardswish": (ROWS, lambda x: x * tf.nn.relu6(x + 3) * (1 / 6), "F.hardswish(x)", "relu6"),
    "hardsigmoid": (ROWS, lambda x: tf.tanh(x) * tf.nn.relu6(x + 3) / 6, "F.hardsigmoid(x)", "relu6"),
    "other_ramp": (ROWS, lambda x: tf.nn.relu6(x + 2) / 6, "relu6", "hardsigmoid"),
    "leaky": (ROWS, lambda x: tf.maximum(0.1 * x, x), "F.leaky_relu(x, 0.1)", "maximum"),
    "steep": (ROWS, lambda x: tf.maximum(2 * x, x), "maximum", "leaky"),
    "prelu": (PICTURES, lambda x: prelu(conv(x), SLOPES), "F.prelu(", "abs"),
    "prelu_by_width": (PICTURES, lambda x: prelu(conv(x), noise(5, 1)), "torch.where(", "F.prelu("),
    "normalize": (ROWS, lambda x: tf.nn.l2_normalize(x, 1), "F.normalize(x, dim=1", "sqrt"),
    "clamp": (ROWS, lambda x: tf.clip_by_value(x, -1, 2), "x.clamp(-1.0, 2.0)", "max="),
    "crossed_bounds": (ROWS, lambda x: tf.maximum(tf.minimum(x, -1), 2), "max=", "x.clamp(2"),
    "huge_bound": (ROWS, lambda x: tf.minimum(x, 1e30), "finite_in(", "float32)"),
    "epsilon": (ROWS, lambda x: x * 0 / (tf.nn.relu(x) + 1e-12), "nonzero_in(", "float32)"),
    "first_step": (SEQUENCES, lambda x: tf.squeeze(x[:, :1], 1), "x[:, 0]", "squeeze"),
    "by_rows": (SEQUENCES, by_rows, "F.softmax(", "reshape"),
    "by_columns": (SEQUENCES, by_columns, "reshape", "unflatten"),
    "turned": (SEQUENCES, turned, "reshape", "flatten"),
    "broadcast_first": (SEQUENCES, broadcast_first, "reshape", "unflatten"),
    "attention": (IDS, attention, ".unflatten(-1, (2, ", "reshape"),
    "excited": (PICTURES, excited, ".mean((2, 3), keepdim=True)", "reshape"),
    "uneven_max": (PICTURES, lambda x: tf.nn.max_pool(conv(x), 3, 2, "SAME"), "ceil_mode=True", "F.pad"),
    "uneven_mean": (PICTURES, lambda x: tf.nn.avg_pool(conv(x), 3, 2, "SAME"), "ceil_mode=True", "F.pad"),
    "halved": (ANY_PICTURES, lambda x: tf.nn.max_pool(conv(x), 2, 2, "SAME"), "ceil_mode=True", "pad_same"),
    "even_window": (PICTURES, lambda x: tf.nn.max_pool(conv(x), 2, 1, "SAME"), "F.pad", "ceil_mode"),
    "rectified": (
        PICTURES,
        lambda x: tf.nn.max_pool(tf.pad(tf.nn.relu(conv(x)), BORDER), 3, 2, "VALID"),
        "padding=1",
        "F.pad",
    ),
    "signed": (PICTURES, lambda x: tf.nn.max_pool(tf.pad(conv(x), BORDER), 3, 2, "VALID"), "F.pad", "padding="),
    "all": (IDS, lambda x: tf.cast(tf.reduce_all(x > 0, 1), tf.float32), ".all(1)", "sum"),
    "any": (IDS, lambda x: tf.cast(tf.reduce_any(x > 0, 1), tf.float32), ".any(1)", "sum"),
    "one_hot": (IDS, lambda x: tf.one_hot(x - 1, 12), "torch.arange(12", "where"),
    "zeros": (IDS, lambda x: tf.concat([tf.zeros(tf.shape(x)), tf.ones(tf.shape(x))], 1), "dtype=dtype", "float32)"),
    "lstm_loop": (SEQUENCES, lstm_loop, "cell = torch.sigmoid(f) * cell", "state"),
    "fibonacci": (ROWS, fibonacci, "for _ in range(4)", "while"),
    "checked": (ROWS, checked, "refuse_if(", "float32)"),
    "position_wave": (LONG, position_wave, ".float()", "reshape"),
    "spectrogram": (SEQUENCES, spectrogram, "torch.fft.rfft(widened(x)).abs()", "item()"),
    "dilated": (ANY_PICTURES, dilated, "padding=2", "F.pad"),
    "padded_to_eight": (SEQUENCES, padded_to_eight, "8 - x.shape[1]", "torch.tensor"),
    "by_length": (SEQUENCES, lambda x: x / tf.cast(tf.shape(x)[1], tf.float32), "x / x.shape[1]", "torch.tensor"),
    "spectrum": (ROWS, spectrum, "widened(", "float32)"),
}


def write_all(folder):
    """For each graph: each input with TensorFlow's answer, and the two pieces of code."""
    cases, config = {}, tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True  # it takes "steep" for a leaky ReLU
    for name, ((shape, inputs), function, *pieces) in GRAPHS.items():
        with tf.Graph().as_default() as graph, tf.Session(config=config) as session:
            x = tf.placeholder(inputs[0].dtype, shape, "x")
            y = tf.identity(function(x), "y")
            with open(f"{folder}/{name}.pb", "wb") as file:
                file.write(graph.as_graph_def().SerializeToString())
            cases[name] = ([(array, session.run(y, {x: array})) for array in inputs], *pieces)
    return cases


def masked_rnns(path):
    """A Keras file, and two inputs with its answers. The second layer starts from the states of the first."""
    import tf_keras as keras

    layers, ids = keras.layers, keras.Input([None], dtype="int32")
    x, outputs = layers.Embedding(5, 3, mask_zero=True)(ids), []
    for options in ({}, {"recurrent_activation": "hard_sigmoid", "use_bias": False}):
        _, *states = layers.LSTM(4, return_state=True, **options)(x)
        outputs += layers.LSTM(4, return_state=True, return_sequences=True, **options)(x, initial_state=states)
    outputs += [
        layers.Bidirectional(layers.GRU(2, return_sequences=True, reset_after=after))(x) for after in (True, False)
    ]
    model = keras.Model(ids, [*outputs, layers.SimpleRNN(2, "relu", use_bias=False)(x)])
    model.set_weights([noise(*weight.shape) / 4 for weight in model.get_weights()])
    model.save(path)
    holes = np.int32([[0, 2, 0, 3, 1], [1, 2, 3, 0, 0], [0, 0, 0, 0, 0], [4, 4, 1, 2, 3]])
    return [(array, [each.numpy() for each in model(array)]) for array in (holes, holes[::-1, ::-1], IDS[1][1])]


def stochastic_depth(path):
    import tf_keras as keras

    layers = [keras.Input([4, 4, 3]), keras.layers.Conv2D(2, 1), keras.layers.Dropout(0.5, (None, 1, 1, 1))]
    keras.Sequential(layers).save(path)

"""Models whose code writes its batch size and its length into the graph.

Each builder takes both. The weights depend only on their names, so the same code built for another shape is the judge.
"""

import importlib
import math
import os
import zlib

import numpy as np
import seeding
import tensorflow.compat.v1 as tf
from tensorflow.python.grappler import tf_optimizer
from zoo import conv, dense, floats, ids, weights

WORDS, POSITIONS, WIDTH, HEADS = 11, 24, 12, 2


def sizes_of(x):
    """Numbers where the graph has them, and tensors where it does not."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape.as_list())]


def norm(x, name):
    mean, variance = tf.nn.moments(x, [x.shape.ndims - 1], keep_dims=True)
    offset, scale = (weights(name + part, sizes_of(x)[-1:]) for part in ("/beta", "/gamma"))
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, 1e-6)


def gelu(x):
    return x * (0.5 * (1.0 + tf.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * tf.pow(x, 3)))))


def linear(x, name, width):
    kernel = weights(name + "/kernel", [sizes_of(x)[-1], width])
    return tf.nn.bias_add(tf.matmul(x, kernel), weights(name + "/bias", [width]))


def _bert_embeddings(words, kinds, width, positions):
    batch, length = sizes_of(words)
    x = tf.gather(weights("words", [WORDS, width]), tf.reshape(tf.expand_dims(words, -1), [-1]))
    x = tf.reshape(x, [batch, length, width])
    batch, length, _ = sizes_of(x)
    marked = tf.matmul(tf.one_hot(tf.reshape(kinds, [-1]), 2), weights("kinds", [2, width]))
    x += tf.reshape(marked, [batch, length, width])
    with tf.control_dependencies([tf.assert_less_equal(length, positions)]):
        rows = tf.slice(weights("positions", [positions, width]), [0, 0], [length, -1])
        x += tf.reshape(rows, [1, length, width])
    return norm(x, "embeddings")


def _bert_mask(words, mask):
    batch, length = sizes_of(words)
    keys = tf.cast(tf.reshape(mask, [batch, 1, sizes_of(mask)[1]]), tf.float32)
    return tf.ones([batch, length, 1]) * keys


def _attend(query, key, value, mask):
    scores = tf.matmul(query, key, transpose_b=True) * (1 / math.sqrt(sizes_of(query)[-1]))
    scores += (1.0 - tf.expand_dims(mask, 1)) * -10000.0
    return tf.transpose(tf.matmul(tf.nn.softmax(scores), value), [0, 2, 1, 3])


def _bert_layers(x, mask, layers):
    batch, length, width = shape = sizes_of(x)
    x = tf.reshape(x, [-1, width])
    for number in range(layers):
        with tf.variable_scope(f"layer_{number}"):
            parts = [linear(x, name, width) for name in ("query", "key", "value")]
            parts = [tf.transpose(tf.reshape(y, [batch, length, HEADS, width // HEADS]), [0, 2, 1, 3]) for y in parts]
            context = tf.reshape(_attend(parts[0], parts[1], parts[2], mask), [batch * length, width])
            x = norm(linear(context, "mix", width) + x, "first")
            x = norm(linear(gelu(linear(x, "up", 20)), "down", width) + x, "second")
    return tf.reshape(x, shape)


def bert(batch, length, layers=2, positions=POSITIONS, has_all=True):
    words = ids("input_ids", batch, length)
    mask = ids("input_mask", batch, length) if has_all else tf.ones(sizes_of(words), tf.int32)
    kinds = ids("segment_ids", batch, length) if has_all else tf.zeros(sizes_of(words), tf.int32)
    x = _bert_layers(_bert_embeddings(words, kinds, WIDTH, positions), _bert_mask(words, mask), layers)
    return [x, tf.tanh(linear(tf.squeeze(x[:, 0:1, :], 1), "pooler", WIDTH))]


def bert_of_ids(batch, length):
    return bert(batch, length, 1, has_all=False)


def bert_with_full_table(batch, length):
    return bert(batch, length, 1, positions=10)


def bert_for_masked_words(batch, length):
    x = bert(batch, length, 1)[0]
    starts = tf.reshape(tf.range(0, batch) * length, [-1, 1])
    rows = tf.gather(tf.reshape(x, [batch * length, WIDTH]), tf.reshape(ids("places", batch, 3) + starts, [-1]))
    return [tf.nn.log_softmax(dense(rows, "guess", WORDS))]


def bert_for_spans(batch, length):
    logits = dense(tf.reshape(bert(batch, length, 1)[0], [batch * length, WIDTH]), "span", 2)
    return tf.unstack(tf.transpose(tf.reshape(logits, [batch, length, 2]), [2, 0, 1]))


def bert_in_training(batch, length):
    """Its outputs are the loss and some gradients."""
    logits = linear(bert(batch, length, 1)[1], "classes", 2)
    loss = tf.losses.sparse_softmax_cross_entropy(ids("labels", batch), logits)
    gradients = tf.gradients(loss, tf.trainable_variables()[:6])
    return [loss, *map(tf.convert_to_tensor, gradients)]


def gpt_in_training(batch, length):
    (logits,) = gpt(batch, length)
    loss = tf.reduce_mean(
        tf.nn.sparse_softmax_cross_entropy_with_logits(
            labels=ids("labels", batch, length)[:, 1:], logits=logits[:, :-1]
        )
    )
    return [loss, *map(tf.convert_to_tensor, tf.gradients(loss, tf.trainable_variables()[:4]))]


def albert(batch, length):
    words, mask, size = ids("input_ids", batch, length), ids("input_mask", batch, length), WIDTH // HEADS
    x = _bert_embeddings(words, ids("segment_ids", batch, length), 4, POSITIONS)
    x = tf.einsum("BFH,HO->BFO", x, weights("wider/w", [4, WIDTH])) + weights("wider/b", [WIDTH])
    for _ in range(2):
        with tf.variable_scope("shared", reuse=tf.AUTO_REUSE):
            kernels = [tf.reshape(weights(name, [WIDTH, WIDTH]), [WIDTH, HEADS, size]) for name in "qkv"]
            parts = [tf.transpose(tf.einsum("BFH,HND->BFND", x, kernel), [0, 2, 1, 3]) for kernel in kernels]
            context = _attend(parts[0], parts[1], parts[2], _bert_mask(words, mask))
            kernel = tf.reshape(weights("mix", [WIDTH, WIDTH]), [HEADS, size, WIDTH])
            x = norm(x + tf.einsum("BFND,NDH->BFH", context, kernel), "norm")
    return [x]


def _pointwise(x, name, width):
    sizes = sizes_of(x)
    kernel = tf.reshape(weights(name + "/w", [1, sizes[-1], width]), [-1, width])
    y = tf.matmul(tf.reshape(x, [-1, sizes[-1]]), kernel) + weights(name + "/b", [width])
    return tf.reshape(y, [*sizes[:-1], width])


def _causal_attention(x):
    batch, length, width = sizes_of(x)
    parts = tf.split(_pointwise(x, "all", 3 * width), 3, axis=2)
    query, key, value = [tf.transpose(tf.reshape(y, [batch, length, HEADS, 6]), [0, 2, 1, 3]) for y in parts]
    scores = tf.matmul(query, key, transpose_b=True) * tf.rsqrt(tf.cast(6, tf.float32))
    is_seen = tf.range(length)[:, None] >= tf.range(length) - length + length
    seen = tf.reshape(tf.cast(is_seen, tf.float32), [1, 1, length, length])
    scores = scores * seen - 1e10 * (1 - seen)
    shares = tf.exp(scores - tf.reduce_max(scores, -1, keepdims=True))
    context = tf.matmul(shares / tf.reduce_sum(shares, -1, keepdims=True), value)
    return _pointwise(tf.reshape(tf.transpose(context, [0, 2, 1, 3]), [batch, length, width]), "mix", width)


def gpt(batch, length):
    words, table = ids("input_ids", batch, length), weights("words", [WORDS, WIDTH])
    places = tf.tile(tf.expand_dims(0 + tf.range(tf.shape(words)[1]), 0), [tf.shape(words)[0], 1])
    x = tf.gather(table, words) + tf.gather(weights("positions", [POSITIONS, WIDTH]), places)
    for number in range(2):
        with tf.variable_scope(f"h{number}"):
            x += _causal_attention(norm(x, "first"))
            x += _pointwise(gelu(_pointwise(norm(x, "second"), "up", 20)), "down", WIDTH)
    logits = tf.matmul(tf.reshape(norm(x, "last"), [batch * length, WIDTH]), table, transpose_b=True)
    return [tf.reshape(logits, [batch, length, WORDS])]


def _embedded(batch, length):
    return tf.gather(weights("words", [WORDS, WIDTH]), ids("input_ids", batch, length))


def numpy_masks(batch, length):
    """Its positions and its causal mask are constants from the start, and the heads join the batch."""
    x = _embedded(batch, length) + weights("positions", [POSITIONS, WIDTH])[:length]
    x += tf.gather(weights("more", [POSITIONS, WIDTH]), np.arange(length)[None])
    y = tf.reshape(tf.transpose(tf.reshape(x, [batch, length, HEADS, 6]), [0, 2, 1, 3]), [batch * HEADS, length, 6])
    scores = tf.matmul(y, y, transpose_b=True) + np.triu(np.full([length, length], -1e9, np.float32), 1)
    return [tf.reshape(tf.matmul(tf.nn.softmax(scores), y), [batch, HEADS, length, 6])]


def class_token(batch, length):
    x = tf.concat([tf.tile(weights("token", [1, 1, WIDTH]), [batch, 1, 1]), _embedded(batch, length)], 1)
    x = tf.concat([tf.broadcast_to(weights("other", [1, 1, WIDTH]), [batch, 1, WIDTH]), x], 1)
    return [tf.matmul(tf.nn.softmax(tf.matmul(x, x, transpose_b=True)), x)[:, 0]]


def _lstm_cell():
    cells = tf.nn.rnn_cell if tf.__version__ < "2" else importlib.import_module("tf_keras.src.layers.rnn.legacy_cells")
    return cells.LSTMCell(5)


def lstm(batch, length):
    cell, lengths = _lstm_cell(), ids("lengths", batch) + 1
    steps, state = tf.nn.dynamic_rnn(cell, _embedded(batch, length), lengths, cell.zero_state(batch, tf.float32))
    last = tf.gather(tf.reshape(steps, [-1, 5]), tf.range(batch) * length + (lengths - 1))
    return [dense(state.h, "out", 3), last, tf.gather_nd(steps, tf.stack([tf.range(batch), lengths - 1], 1))]


def lstm_tagger(batch, length):
    steps = tf.nn.dynamic_rnn(_lstm_cell(), floats("x", batch, length, 4), dtype=tf.float32)[0]
    return [tf.reshape(dense(tf.reshape(steps, [-1, 5]), "out", 3), [batch, length, 3]), steps[:, -1]]


def unrolled(batch, length):
    steps = tf.split(tf.reshape(tf.transpose(floats("x", batch, length, 4), [1, 0, 2]), [-1, 4]), length)
    return [dense(tf.nn.static_rnn(_lstm_cell(), steps, dtype=tf.float32)[0][-1], "out", 3)]


def cnn(batch, length):
    x = conv(tf.nn.relu(conv(floats("x", batch, 8, 8, 3), "first", 4, 2)), "second", 4)
    kernel = weights("up", [3, 3, 2, 4])
    return [
        dense(tf.reshape(x, [batch, -1]), "out", 3),
        tf.nn.conv2d_transpose(x, kernel, [batch, 8, 8, 2], [1, 2, 2, 1]),
    ]


def open_cnn(batch, length):
    """Its input says that any batch will do."""
    x = conv(floats("x", None, 8, 8, 3), "first", 4, 2)
    x = tf.nn.conv2d_transpose(x, weights("up", [3, 3, 2, 4]), [batch, 8, 8, 2], [1, 2, 2, 1])
    return [dense(tf.reshape(x, [batch, 128]), "out", 3)]


def broadcasts_one(batch, length):
    return [dense(floats("x", None, 4), "out", 4) + tf.ones([batch, 4])]


def batch_statistics(batch, length):
    x = dense(floats("x", batch, 4), "first", 6)
    return [x - tf.reduce_mean(x, 0), tf.matmul(x, x, transpose_b=True)]


def text_cnn(batch, length):
    return [tf.reduce_max(tf.nn.conv1d(_embedded(batch, length), weights("kernel", [3, WIDTH, 4]), 1, "VALID"), 1)]


def shifted(batch, length):
    x = _embedded(batch, length)
    return [x[:, 1:] - x[:, :-1], tf.reduce_mean(x, 1)]


def steps_first(batch, length):
    cell, x = _lstm_cell(), floats("x", length, batch, 4)
    return [tf.nn.dynamic_rnn(cell, x, initial_state=cell.zero_state(batch, tf.float32), time_major=True)[0]]


def broadcast_positions(batch, length):
    """As TensorFlow's later BERT has them, with sizes that it measures."""
    x = _embedded(batch, length)
    rows = weights("positions", [POSITIONS, WIDTH])[: tf.shape(x)[1], :]
    x += tf.broadcast_to(tf.reshape(rows, [1, tf.shape(x)[1], WIDTH]), tf.shape(x))
    return [tf.tensordot(x, weights("out", [WIDTH, 3]), 1)]


def sinusoids(batch, length):
    angles = tf.cast(tf.range(length), tf.float32)[:, None] * tf.exp(tf.range(WIDTH / 2) * -0.5)[None]
    x = _embedded(batch, length) * WIDTH**0.5 + tf.concat([tf.sin(angles), tf.cos(angles)], 1)
    heads = tf.concat(tf.split(x, HEADS, 2), 0)
    scores = tf.matmul(heads, heads, transpose_b=True) / 6**0.5
    seen = tf.tile(tf.linalg.band_part(tf.ones_like(scores[0]), -1, 0)[None], [tf.shape(scores)[0], 1, 1])
    shares = tf.nn.softmax(tf.where(tf.equal(seen, 0), tf.ones_like(scores) * -1e9, scores))
    return [tf.concat(tf.split(tf.matmul(shares, heads), HEADS, 0), 2)]


def masked_mean(batch, length):
    mask = tf.sequence_mask(ids("lengths", batch) + 1, length, tf.float32)[..., None]
    return [tf.reduce_sum(_embedded(batch, length) * mask, 1) / (tf.reduce_sum(mask, 1) + 1e-9)]


def relative_positions(batch, length):
    x, steps = _embedded(batch, length), tf.reshape(tf.tile(tf.range(length), [length]), [length, length])
    distances = tf.clip_by_value(steps - tf.transpose(steps), -2, 2) + 2
    scores = tf.matmul(x, x, transpose_b=True) + tf.gather(weights("near", [5]), distances)
    return [tf.matmul(tf.nn.softmax(scores), x)]


def detector(batch, length):
    x = conv(floats("x", batch, 8, 8, 3), "first", 8, 2)
    levels = [tf.reshape(y, [batch, -1, 4]) for y in (x, conv(x, "second", 8, 2))]
    return [tf.concat(levels, 1) * np.linspace(0, 1, 160, dtype=np.float32).reshape(1, 40, 4)]


def scans(batch, length):
    x = _embedded(batch, length)
    return [tf.scan(lambda state, step: tf.tanh(state + step), tf.transpose(x, [1, 0, 2])), tf.map_fn(tf.nn.softmax, x)]


def scales_by_depth(batch, length):
    """With a length of 12, the last shape before the one that is measured has the same sizes."""
    x = _embedded(batch, length)
    scores = tf.matmul(x, x, transpose_b=True)
    return [tf.matmul(tf.nn.softmax(scores / tf.sqrt(tf.cast(tf.shape(x)[-1], tf.float32))), x)]


def measures_length(batch, length):
    x = _embedded(batch, length)
    return [tf.reduce_sum(x, 1) / tf.cast(tf.shape(x)[1], tf.float32)]


def squeezes_all(batch, length):
    return [tf.squeeze(tf.reduce_max(_embedded(batch, length), 1, keepdims=True))]


# In these, Python has put the length where no edge of the graph shows it.


def divides_by_length(batch, length):
    return [tf.reduce_sum(_embedded(batch, length), 1) / length]


def scales_before_sum(batch, length):
    return [tf.reduce_sum(_embedded(batch, length) * (1 / length), 1)]


def takes_last(batch, length):
    return [_embedded(batch, length)[:, length - 1]]


def gathers_last(batch, length):
    return [tf.gather(tf.transpose(_embedded(batch, length), [1, 0, 2]), length - 1)]


def takes_half(batch, length):
    return [tf.reduce_mean(_embedded(batch, length)[:, length // 2 :], 1)]


def repeats_for_length(batch, length):
    return [tf.tile(tf.reduce_max(_embedded(batch, length), 1, keepdims=True), [1, length, 1])]


def counts_down(batch, length):
    return [_embedded(batch, length) + tf.gather(weights("positions", [POSITIONS, WIDTH]), length - tf.range(length))]


def ramp(batch, length):
    return [_embedded(batch, length) * (tf.cast(tf.range(length), tf.float32) / (length - 1))[:, None]]


def reverses(batch, length):
    return [tf.reverse_sequence(_embedded(batch, length), [length] * batch, 1, 0)]


def table_from_end(batch, length):
    return [
        _embedded(batch, length) + tf.slice(weights("table", [POSITIONS, WIDTH]), [POSITIONS - length, 0], [length, -1])
    ]


def splits_steps(batch, length):
    return [tf.add_n(tf.split(_embedded(batch, length), length, 1))]


def python_loop(batch, length):
    x = _embedded(batch, length)
    return [tf.add_n([x[:, step] for step in range(length)])]


def two_halves(batch, length):
    return [tf.reduce_max(tf.reshape(_embedded(batch, length), [batch, 2, length // 2, WIDTH]), 1)]


# And in these the batch size.


def divides_by_batch(batch, length):
    return [tf.reduce_sum(_embedded(batch, length), 0) / float(batch)]


def listed_rows(batch, length):
    return [
        tf.gather_nd(_embedded(batch, length), tf.stack([np.arange(batch, dtype=np.int32), ids("places", batch)], 1))
    ]


# These are written for one example, and a batch would leak from row to row.


def attends_in_one(batch, length):
    x = tf.reshape(_embedded(1, length), [length, WIDTH])
    return [tf.matmul(tf.nn.softmax(tf.matmul(x, x, transpose_b=True)), x)]


def steps_in_one(batch, length):
    return [tf.scan(lambda state, x: tf.tanh(state + x), tf.reshape(_embedded(1, length), [length, 1, WIDTH]))]


def joins_in_one(batch, length):
    x = _embedded(1, length)
    return [tf.concat([tf.reshape(x, [-1, 4]), tf.reshape(-x, [-1, 4])], 0)]


def expands_in_one(batch, length):
    return [tf.reshape(_embedded(1, length), [length, WIDTH])[None]]


def first_row(batch, length):
    return [_embedded(1, length)[0]]


def noisy(batch, length):
    return [dense(floats("x", batch, 4), "mean", 6) + tf.random_normal([batch, 6])]


def _seeded(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.4, shape).astype(np.float32)


def _build(session, model, batch, length, options):
    outputs = [tf.identity(x, f"out{n}") for n, x in enumerate(globals()[model](batch, length, **options))]
    seeding.fill(session, lambda variable: _seeded(variable.op.name, variable.shape.as_list()))
    return [op.outputs[0] for op in session.graph.get_operations() if op.type == "Placeholder"], outputs


def _folded(frozen, names):
    """As TensorFlow's optimizer leaves it: constants are worked out, and equal ones share a node."""
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(frozen, name="")
        for name in names:
            graph.add_to_collection("train_op", graph.get_operation_by_name(name))
        config = tf.ConfigProto()
        config.graph_options.rewrite_options.optimizers.extend(["constfold", "dependency", "arithmetic", "constfold"])
        config.graph_options.rewrite_options.min_graph_nodes = -1
        return tf_optimizer.OptimizeGraph(config, tf.train.export_meta_graph(graph=graph))


def write(model, batch, length, folder, **options):
    """Writes `model`, `frozen.pb`, `folded.pb` and `saved`. Gives the names of the inputs and of the outputs."""
    with tf.Graph().as_default(), tf.Session() as session:
        inputs, outputs = _build(session, model, batch, length, options)
        names = [x.op.name for x in outputs]
        ends = [{x.op.name: x for x in side} for side in (inputs, outputs)]
        frozen = tf.graph_util.convert_variables_to_constants(session, session.graph.as_graph_def(), names)
        tf.train.Saver().save(session, os.path.join(folder, "model"))
        tf.saved_model.simple_save(session, os.path.join(folder, "saved"), *ends)
    tf.train.write_graph(frozen, folder, "frozen.pb", as_text=False)
    tf.train.write_graph(_folded(frozen, names), folder, "folded.pb", as_text=False)
    return list(ends[0]), names


def _sample(x, batch):
    random, shape = np.random.RandomState(zlib.crc32(x.op.name.encode())), [size or batch for size in x.shape.as_list()]
    if x.dtype.is_floating:
        return random.normal(size=shape).astype(np.float32)
    values = random.randint(0, WORDS if x.op.name == "input_ids" else 2, shape).astype(np.int32)
    if x.op.name == "input_mask":
        values[:, 0] = 1
    return values


def answers(model, batch, length, **options):
    """Some feeds, and the outputs for them."""
    with tf.Graph().as_default(), tf.Session() as session:
        inputs, outputs = _build(session, model, batch, length, options)
        feeds = {x.op.name: _sample(x, batch) for x in inputs}
        return feeds, session.run(outputs, {name + ":0": array for name, array in feeds.items()})


def run(path, feeds, outputs):
    with tf.Graph().as_default(), tf.Session() as session:
        if path.endswith(".pb"):
            with open(path, "rb") as file:
                tf.import_graph_def(tf.GraphDef.FromString(file.read()), name="")
        elif os.path.isdir(path):
            tf.saved_model.load(session, ["serve"], path)
        else:
            tf.train.import_meta_graph(path + ".meta").restore(session, path)
        return session.run([name + ":0" for name in outputs], {name + ":0": x for name, x in feeds.items()})

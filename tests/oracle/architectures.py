"""Models as TensorFlow 1's own libraries write them, whose graphs hold much that a hand-written one would not."""

import numpy as np
import tensorflow as tf
import zoo
from zoo import floats, ids

WORDS = 5


def _encoded():
    table = tf.get_variable("words", [WORDS, 6])
    lengths = ids("lengths", None) + 2
    cells = [tf.nn.rnn_cell.GRUCell(3), tf.nn.rnn_cell.GRUCell(3)]
    embedded = tf.nn.embedding_lookup(table, ids("source", None, 4))
    outputs, states = tf.nn.bidirectional_dynamic_rnn(*cells, embedded, lengths, dtype=tf.float32)
    return table, tf.concat(outputs, 2), tf.concat(states, 1), lengths


def _attending(attention, memory, lengths, state):
    cell = tf.contrib.seq2seq.AttentionWrapper(tf.nn.rnn_cell.GRUCell(6), attention(6, memory, lengths), 6, True)
    return cell, cell.zero_state(tf.shape(state)[0], tf.float32).clone(cell_state=state)


def greedy_decoder():
    seq2seq, (table, memory, state, lengths) = tf.contrib.seq2seq, _encoded()
    helper = seq2seq.GreedyEmbeddingHelper(table, tf.zeros_like(lengths), 1)
    cell, start = _attending(seq2seq.BahdanauAttention, memory, lengths, state)
    decoder = seq2seq.BasicDecoder(cell, helper, start, tf.layers.Dense(WORDS))
    outputs, last, counts = seq2seq.dynamic_decode(decoder, impute_finished=True, maximum_iterations=6)
    return [*outputs, counts, last.alignment_history.stack()]


def beam_search():
    seq2seq, (table, *encoded) = tf.contrib.seq2seq, _encoded()
    memory, state, lengths = (seq2seq.tile_batch(x, 3) for x in encoded)
    cell = seq2seq.AttentionWrapper(tf.nn.rnn_cell.GRUCell(6), seq2seq.LuongAttention(6, memory, lengths), 6)
    start = cell.zero_state(tf.shape(state)[0], tf.float32).clone(cell_state=state)
    decoder = seq2seq.BeamSearchDecoder(
        cell, table, tf.zeros_like(encoded[2]), 1, start, 3, tf.layers.Dense(WORDS), 0.6
    )
    outputs = seq2seq.dynamic_decode(decoder, maximum_iterations=5)[0]
    return [outputs.predicted_ids, outputs.beam_search_decoder_output.scores]


def tagger():
    _, outputs, _, lengths = _encoded()
    scores, transitions = tf.layers.dense(outputs, WORDS), tf.get_variable("transitions", [WORDS, WORDS])
    likelihood = tf.contrib.crf.crf_log_likelihood(scores, ids("tags", None, 4), lengths, transitions)[0]
    return [*tf.contrib.crf.crf_decode(scores, transitions, lengths), likelihood]


def unusual_cells():
    rnn, x = tf.contrib.rnn, floats("x", None, None, 4)
    cells = [
        rnn.LSTMCell(5, use_peepholes=True, cell_clip=0.5, num_proj=4),
        rnn.ResidualWrapper(rnn.LayerNormBasicLSTMCell(4)),
        rnn.DropoutWrapper(rnn.GRUBlockCell(3), output_keep_prob=tf.placeholder_with_default(1.0, [])),
        rnn.AttentionCellWrapper(rnn.LSTMBlockCell(3), 2),
    ]
    pictures = floats("pictures", None, 3, 4, 4, 2)
    convolved = tf.nn.dynamic_rnn(
        rnn.Conv2DLSTMCell(input_shape=[4, 4, 2], output_channels=3, kernel_shape=[3, 3]), pictures, dtype=tf.float32
    )
    return [tf.nn.dynamic_rnn(rnn.MultiRNNCell(cells), x, dtype=tf.float32)[0], convolved[0]]


def feature_columns():
    columns = tf.feature_column
    features = {"age": floats("age", None, 1), "place": tf.cast(ids("place", None, 2), tf.int64) - 1}
    age = columns.numeric_column("age")
    place = columns.categorical_column_with_identity("place", WORDS)
    listed = columns.categorical_column_with_vocabulary_list("place", [2, 0], default_value=0)
    ranges = columns.bucketized_column(age, [-0.5, 0.5])
    deep = [age, ranges, columns.embedding_column(place, 3, "sqrtn", max_norm=0.5), columns.indicator_column(listed)]
    return [tf.layers.dense(columns.input_layer(features, deep), 2), columns.linear_model(features, [ranges, place])]


def slim_resnet():
    from tensorflow.contrib.slim.nets import resnet_v2

    blocks = [resnet_v2.resnet_v2_block(f"block{n}", 2, 2, 2) for n in range(3)]
    with tf.contrib.slim.arg_scope(resnet_v2.resnet_arg_scope()):
        x = resnet_v2.resnet_v2(floats("x", None, 17, 20, 3), blocks, None, False, False, output_stride=8)[0]
    x = tf.contrib.layers.group_norm(tf.contrib.layers.instance_norm(x), 2)
    return [tf.contrib.layers.layer_norm(tf.layers.conv2d_transpose(x, 2, 3, 2, "same"))]


def picture_preparation():
    x = tf.cast(ids("x", None, None, None, 3) * 50, tf.uint8)

    def prepare(picture):
        picture = tf.image.central_crop(tf.image.convert_image_dtype(picture, tf.float32), 0.75)
        return tf.image.per_image_standardization(tf.image.resize_image_with_crop_or_pad(picture, 8, 4))

    y = tf.image.resize_image_with_pad(tf.map_fn(prepare, x, tf.float32), 6, 6)
    return [tf.image.rgb_to_grayscale(tf.image.rot90(y)), tf.image.sobel_edges(y), tf.image.total_variation(y)]


def forces():
    """The output is a gradient."""
    x = floats("x", None, 4, 3)
    gaps = tf.norm(x[:, :, None] - x[:, None] + 0.1, axis=-1)
    energy = tf.layers.dense(tf.layers.dense(tf.concat([gaps, tf.exp(-gaps)], 2), 4, tf.nn.softplus), 1)
    return [energy, tf.gradients(tf.reduce_mean(energy), x)[0]]


def _zoo_model(name):
    return list(getattr(zoo, name)(WORDS, None))


def write(name, prefix):
    """Gives the feeds, and the outputs for them, by name."""
    tf.set_random_seed(0)
    results = globals()[name]() if name in globals() else _zoo_model(name)
    outputs = {f"y{number}": tf.identity(result, f"y{number}") for number, result in enumerate(results)}
    random, feeds = np.random.RandomState(0), {}
    for op in tf.get_default_graph().get_operations():
        if op.type == "Placeholder":
            sizes = op.outputs[0].shape.as_list()
            shape = [size or (9 if axis else 2) for axis, size in enumerate(sizes)]
            values = random.normal(size=shape) if op.outputs[0].dtype.is_floating else random.randint(0, 3, shape)
            feeds[op.outputs[0].name] = np.asarray(values, op.outputs[0].dtype.as_numpy_dtype)
    with tf.Session() as session:
        session.run([tf.global_variables_initializer(), tf.tables_initializer()])
        tf.train.Saver(allow_empty=True).save(session, prefix)
        return feeds, session.run(outputs, feeds)

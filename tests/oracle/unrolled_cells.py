"""Recurrent cells whose steps are written out, in graph mode."""

import numpy as np
import seeding
import tensorflow.compat.v1 as tf

if tf.__version__.startswith("1."):
    cells = wrappers = tf.nn.rnn_cell
else:
    from tf_keras.src.layers.rnn import legacy_cell_wrappers as wrappers, legacy_cells as cells

STEPS = 6


def weight(name, *shape):
    return tf.get_variable(name, shape)


def static(cell, x, lengths=None, **options):
    return tf.nn.static_rnn(cell, tf.unstack(x, axis=1), sequence_length=lengths, dtype="float32", **options)


def stacked(cell, x, lengths=None):
    return tf.stack(static(cell, x, lengths)[0], 1)


def three_kinds():
    return cells.MultiRNNCell([cells.LSTMCell(4), wrappers.ResidualWrapper(cells.GRUCell(4)), cells.BasicRNNCell(3)])


def both_ways(x, lengths):
    steps, pair = tf.unstack(x, axis=1), (cells.LSTMCell(4), cells.LSTMCell(2))
    return tf.stack(tf.nn.static_bidirectional_rnn(*pair, steps, dtype="float32", sequence_length=lengths)[0])


def last_states(x, lengths):
    first, (memory, hidden), _ = static(
        cells.MultiRNNCell([cells.GRUCell(3), cells.LSTMCell(4), cells.LSTMCell(2)]), x, lengths
    )[1]
    return tf.concat([first, memory, hidden], 1)


def cut_by_rows(x, _lengths):
    """As in the early tutorials, here with a first state that is learned."""
    steps = tf.split(tf.reshape(tf.transpose(x, [1, 0, 2]), [-1, 3]), STEPS)
    first = tf.tile(weight("first", 1, 4), [tf.shape(x)[0], 1])
    return tf.nn.static_rnn(cells.GRUCell(4), steps, initial_state=first)[0][-1]


def joined_state(x, _lengths):
    outputs, state = static(cells.BasicLSTMCell(4, state_is_tuple=False), x)
    return tf.concat([outputs[2], state], 1)


def by_hand(x, _lengths):
    """Each gate has weights of its own, and each step has an embedding before it and a dense layer after it."""
    ids, table, head = tf.argmax(x, 2), weight("table", 3, 5), weight("head", 4, 2)
    gates = [(weight(gate + "x", 5, 4), weight(gate + "h", 4, 4), weight(gate + "b", 1, 4)) for gate in "ifoc"]
    h, c, outputs = weight("first_h", 1, 4), weight("first_c", 1, 4), []
    for step in range(STEPS):
        word = tf.nn.embedding_lookup(table, ids[:, step])
        i, f, o, new = (tf.matmul(word, kernel) + tf.matmul(h, state) + bias for kernel, state, bias in gates)
        c = tf.sigmoid(f) * c + tf.sigmoid(i) * tf.tanh(new)
        h = tf.sigmoid(o) * tf.tanh(c)
        outputs.append(tf.nn.softmax(tf.matmul(h, head)))
    return tf.reshape(tf.concat(outputs, 1), [-1, 2])


def stepped(cell, x, following):
    """Each step's output and state. `following` makes an input of the step's row and of the output before."""
    output, state, found = x[:, 0], cell.zero_state(tf.shape(x)[0], "float32"), []
    for step in range(STEPS):
        output, state = cell(following(x[:, step], output), state)
        found.append((output, state))
    return found


def fed_back(x, _lengths):
    return stepped(cells.LSTMCell(3), x, tf.multiply)[-1][0]


def every_memory(x, _lengths):
    return tf.add_n([output * state.c for output, state in stepped(cells.LSTMCell(3), x, lambda row, _: row)])


def one_step(x, _lengths):
    return tf.concat(cells.LSTMCell(3)(x[:, 0], cells.LSTMStateTuple(x[:, 1], x[:, 2]))[1], 1)


def seen_while_skipping(x, lengths):
    """The outputs are those from before the select."""
    cell, state, outputs = cells.GRUCell(3), tf.zeros_like(x[:, 0]), []
    for step in range(STEPS):
        output, _ = cell(x[:, step], state)
        state = tf.where(step < lengths, output, state)
        outputs.append(output)
    return tf.stack(outputs)


def with_dropout(x, lengths):
    return stacked(wrappers.DropoutWrapper(cells.LSTMCell(4), *rates()), x, lengths)


def loop_with_dropout(x, lengths):
    cell = wrappers.DropoutWrapper(cells.LSTMCell(4), *rates(), state_keep_prob=rates()[0])
    return tf.nn.dynamic_rnn(cell, x, lengths, dtype="float32")[0]


def rates():
    """The shares of the input and of the output that are kept."""
    training = tf.get_default_graph().get_tensor_by_name("training:0")
    return [1 - rate * tf.cast(training, "float32") for rate in (0.1, 0.2)]


#: How to build each, how many times PyTorch's recurrent layers are called for it, and how many ops ONNX has for them.
CASES = {
    "last_output": (lambda x, _: static(cells.BasicLSTMCell(4), x)[0][-1], 1, 1),
    "three_kinds": (lambda x, _: stacked(three_kinds(), x), 3, 3),
    "three_with_lengths": (lambda x, lengths: stacked(three_kinds(), x, lengths), 3, 3),
    "both_ways": (lambda x, _: both_ways(x, None), 2, 2),
    "both_ways_with_lengths": (both_ways, 2, 2),
    "last_states": (last_states, 2, 2),
    "cut_by_rows": (cut_by_rows, 1, 1),
    "joined_state": (joined_state, 1, 1),
    "by_hand": (by_hand, 1, 1),
    "with_dropout": (with_dropout, 1, 1),
    "loop_with_dropout": (loop_with_dropout, 1, 1),
    "fed_back": (fed_back, STEPS, 0),
    "every_memory": (every_memory, STEPS, 0),
    "seen_while_skipping": (seen_while_skipping, STEPS, 0),
    "one_step": (one_step, 1, 0),
    "peepholes": (lambda x, _: stacked(cells.LSTMCell(4, use_peepholes=True), x), 0, 0),
}


def write(folder, x, lengths):
    """One checkpoint for each case. Gives TensorFlow's answer and the two counts."""
    found, random = {}, np.random.RandomState(0)
    for name, (build, calls, ops) in CASES.items():
        with tf.Graph().as_default(), tf.Session() as session:
            given = tf.placeholder("float32", [None, STEPS, 3], "x"), tf.placeholder("int32", [None], "lengths")
            tf.placeholder_with_default(False, (), "training")
            y = tf.identity(build(*given), "y")
            seeding.fill(session, lambda variable: random.uniform(-0.8, 0.8, variable.shape.as_list()))
            tf.train.Saver().save(session, f"{folder}/{name}/m")
            found[name] = session.run(y, dict(zip(given, (x, lengths)))), calls, ops
    return found

"""Loops over the time steps of an input, whose number Python knew when it built the graph."""

import numpy as np
import tensorflow.compat.v1 as tf
from editing import new_session


def _step(state, row):
    return 0.5 * state + row


def _by_hand(x, start, test, stride=1, place=lambda i: i, **options):
    rows = tf.TensorArray(x.dtype, int(x.shape[0])).unstack(x)

    def body(i, state):
        return i + stride, _step(state, rows.read(place(i)))

    return tf.while_loop(lambda i, _: test(i), body, (start, x[0]), **options)[1]


def _indexing(x, take, bound):
    return tf.while_loop(lambda i, _: i < bound, lambda i, state: (i + 1, _step(state, take(x, i))), (0, x[0]))[1]


def _growing(x, n):
    rows = tf.TensorArray(x.dtype, 0, dynamic_size=True).unstack(x)
    return tf.while_loop(lambda i, _: i >= 0, lambda i, y: (i - 1, _step(y, rows.read(i))), (n - 1, x[0]))[1]


def _trained(x):
    return tf.gradients(tf.scan(lambda state, row: tf.sin(state) * row, x, reverse=True), x)[0]


#: Each takes an input with time first, and its number of steps.
LOOPS = {
    "scan": lambda x, n: tf.scan(_step, x),
    "scan_from": lambda x, n: tf.scan(_step, x, x[0]),
    "reverse_scan": lambda x, n: tf.scan(_step, x, reverse=True),
    "reverse_scan_from": lambda x, n: tf.scan(_step, x, x[0], reverse=True),
    "map": lambda x, n: tf.map_fn(tf.tanh, x),
    "nested": lambda x, n: tf.map_fn(lambda row: row + tf.foldl(_step, x), x),
    "foldl": lambda x, n: tf.foldl(_step, x),
    "foldr": lambda x, n: tf.foldr(_step, x),
    "foldr_from": lambda x, n: tf.foldr(_step, x, x[0]),
    "gradient": lambda x, n: _trained(x),
    "growing": _growing,
    "in_branch": lambda x, n: _indexing(x, lambda x, i: tf.cond(i > 0, lambda: x[n - 1 - i], lambda: x[0]), n),
    "roomy_cap": lambda x, n: _by_hand(x, 0, lambda i: i < n, maximum_iterations=50),
    "low_cap": lambda x, n: _by_hand(x, 0, lambda i: i < n, maximum_iterations=n + 2),
    "last_few": lambda x, n: _by_hand(x, n - 3, lambda i: i < n),
    "last_entry": lambda x, n: x[n - 1],
    "upwards": lambda x, n: _by_hand(x, 0, lambda i: i < n),
    "turned_test": lambda x, n: _by_hand(x, 0, lambda i: tf.greater(n, i)),
    "up_to_last": lambda x, n: _by_hand(x, 0, lambda i: i <= n - 1),
    "all_but_last": lambda x, n: _by_hand(x, 0, lambda i: i < n - 1),
    "downwards": lambda x, n: _by_hand(x, n - 1, lambda i: i >= 0, -1),
    "mirrored": lambda x, n: _by_hand(x, 0, lambda i: i < n, place=lambda i: n - 1 - i),
    "half": lambda x, n: _by_hand(x, 0, lambda i: i < n // 2),
    "capped": lambda x, n: _by_hand(x, 0, lambda i: i < tf.shape(x)[0], maximum_iterations=n),
    "measured": lambda x, n: _by_hand(x, tf.shape(x)[0] - 1, lambda i: i >= 0, -1),
    "indexed": lambda x, n: _indexing(x, lambda x, i: x[i], n),
    "gathered": lambda x, n: _indexing(x, tf.gather, n),
    "indexed_but_last": lambda x, n: _indexing(x, lambda x, i: x[i], n - 1),
    "last_row": lambda x, n: tf.TensorArray(x.dtype, n).unstack(x).read(n - 1),
    "unrelated": lambda x, n: tf.while_loop(lambda i, _: i < 7, lambda i, y: (i + 1, tf.sin(y)), (0, x))[1],
}


def _graph(loop, steps, functional):
    was = tf.control_flow_v2_enabled()
    (tf.enable_control_flow_v2 if functional else tf.disable_control_flow_v2)()
    try:
        with tf.Graph().as_default() as graph:
            x = tf.placeholder(tf.float32, (2, steps, 3), "x")
            tf.identity(LOOPS[loop](tf.transpose(x, (1, 0, 2)), steps), "output")
    finally:
        (tf.enable_control_flow_v2 if was else tf.disable_control_flow_v2)()
    return graph.as_graph_def()


def write(path, loop, steps, functional):
    with open(path, "wb") as file:
        file.write(_graph(loop, steps, functional).SerializeToString())


def _output(graph_def, steps):
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        with new_session() as session:
            return session.run("output:0", {"x:0": np.random.RandomState(0).rand(2, steps, 3)})


def beside_native(path, loop, steps, functional):
    """The outputs of the file, and of the same code built for this many steps."""
    with open(path, "rb") as file:
        return _output(tf.GraphDef.FromString(file.read()), steps), _output(_graph(loop, steps, functional), steps)

"""Small programs with conds and loops in one another, as each TensorFlow writes them."""

import numpy as np
import tensorflow.compat.v1 as tf

WIDTH = 3


def _build(program, x, outer):
    """`program` is a name and the programs inside it. Each maps a [?, WIDTH] tensor to another."""
    name, *parts = program

    def inner(number, value):
        return _build(parts[number], value, outer)

    def row(number, vector):
        return tf.reduce_sum(inner(number, tf.reshape(vector, [1, WIDTH])), 0)

    if name == "tanh":
        return tf.tanh(x) + 0.25
    if name == "outer":
        return x * 0.5 + tf.reduce_mean(outer)
    if name == "constant":
        return tf.ones_like(x) * tf.constant(np.arange(WIDTH), tf.float32)
    if name == "then":
        return inner(1, inner(0, x))
    if name == "cond":
        return tf.cond(tf.reduce_sum(x) > 0, lambda: inner(0, x), lambda: inner(1, x) - 1)
    if name == "cond_pair":
        a, b = tf.cond(outer[0, 0] > 0, lambda: (inner(0, x), 2.0), lambda: (x, tf.reduce_max(inner(1, x))))
        return a * b
    if name == "fixed_cond":
        return tf.cond(tf.size(tf.shape(x)) > 1, lambda: inner(0, x), lambda: inner(1, x))
    if name == "while":
        turns = tf.cast(outer[0, 1] > 0, tf.int32) * 2  # sometimes none at all

        def turn(count, value, unused):
            return count + 1, tf.reshape(inner(0, value), [-1, WIDTH]), unused + 1

        first = [0, tf.reshape(x, [-1, WIDTH]), 0.0]
        shapes = [tf.TensorShape([]), tf.TensorShape([None, WIDTH]), tf.TensorShape([])]
        return tf.while_loop(lambda count, *_: count < turns, turn, first, shapes)[1]
    if name == "map":
        return tf.map_fn(lambda vector: row(0, vector), x)
    if name == "scan":
        return tf.scan(lambda state, vector: row(0, state * 0.5 + vector), x, tf.zeros([WIDTH]), reverse=True)
    assert name == "grow"
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, element_shape=[WIDTH])
    _, array = tf.while_loop(
        lambda i, _: i < tf.shape(x)[0], lambda i, a: (i + 1, a.write(i, row(0, x[i]))), [0, array]
    )
    return array.stack()


def write(program, path, inputs):
    """Write the program as a GraphDef from `x` to `y`, and return its answers."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x = tf.placeholder(tf.float32, [None, WIDTH], "x")
        y = tf.identity(_build(program, x, x), "y")
        with open(path, "wb") as file:
            file.write(graph.as_graph_def().SerializeToString())
        return [session.run(y, {x: value}) for value in inputs]

"""Small graphs from `x` to `y`, each with inputs that TensorFlow answers and inputs on which it fails."""

import numpy as np
import tensorflow.compat.v1 as tf

TABLE = np.arange(12, dtype="float32").reshape(4, 3)


def _after(check, x):
    with tf.control_dependencies([check]):
        return x * 2


def _list_item(x):
    return tf.TensorArray(tf.float32, 4).unstack(TABLE).read(x)


def _list_write(x):
    return tf.TensorArray(tf.float32, 2, element_shape=[3]).write(x, TABLE[1]).read(1)


def _asserting_loop(x):
    return tf.map_fn(lambda item: _after(tf.assert_positive(item), item), x)


def _asserting_branch(x):
    return tf.cond(x[0] > 0, lambda: _after(tf.assert_less(x, 5.0), x), lambda: -x)


def _padded_to_three(x):
    return tf.pad(x, [[0, 3 - tf.size(x)]])


def _of_any_rank(x):
    squeezed = tf.squeeze(x)
    return _after(tf.assert_positive(squeezed), tf.reduce_mean(squeezed))


def _tails(x):
    return tf.stack([tf.log(tf.sigmoid(x) * 0.5), 1 / tf.sigmoid(x), tf.log(tf.erfc(-x / 4))])


f32, i32 = np.float32, np.int32
SINGULAR = [f32([[1, 2, 3], [2, 4, 6], [1, 0, 1]]), f32([[0.3, 0.7, 0.1], [0.9, 0.2, 0.4], [0.3, 0.7, 0.1]])]
#: For each name, the function and its inputs.
GRAPHS = {
    "embedding": (lambda x: tf.gather(TABLE, x, name="op"), [i32([0, 3]), i32([1, -1]), i32([4, 0])]),
    "size": (lambda x: tf.gather(tf.shape(TABLE), x[0], name="op"), [i32([1]), i32([-1])]),
    "list_item": (_list_item, [i32(3), i32(-1), i32(4)]),
    "list_write": (_list_write, [i32(1), i32(-1), i32(2)]),
    "inverse": (lambda x: tf.linalg.inv(x, name="op"), [f32(np.diag([1, 1e-12, 1e12])), *SINGULAR]),
    "quotient": (lambda x: tf.floordiv(7, x, name="op"), [i32([-2, 2]), i32([1, 0])]),
    "remainder": (lambda x: tf.floormod(7, x, name="op"), [i32([-2, 2]), i32([1, 0])]),
    "unsigned": (lambda x: tf.cast(tf.cast(x, tf.uint32), tf.float32), [i32([7, -1])]),
    "padding": (_padded_to_three, [f32([1, 2]), f32([1, 2, 3, 4])]),
    "assert": (lambda x: _after(tf.Assert(x[0] < 3, ["large"], name="op"), x), [i32([1]), i32([3])]),
    "guarded_assert": (lambda x: _after(tf.assert_non_negative(x), x), [f32([0, 1]), f32([1, -1])]),
    "finite": (lambda x: tf.verify_tensor_all_finite(x, "bad") + 1, [f32([0, 1]), f32([1, np.inf])]),
    "asserting_loop": (_asserting_loop, [f32([1, 2]), f32([1, -2, 3])]),
    "asserting_branch": (_asserting_branch, [f32([1, 2]), f32([-1, 9]), f32([1, 9])]),
    "no_turns": (lambda x: tf.map_fn(lambda item: item * TABLE[1], x), [f32([1]), f32([])]),
    "any_rank": (_of_any_rank, [i32([[2, 3, 7], [1, 1, 9]]), i32([[5]]), i32([[1, -1]])]),
    "tails": (_tails, [f32([-20, -30, 0, 5])]),
    "fake_quant": (lambda x: tf.quantization.fake_quant_with_min_max_args(x, -0.3, 0.3), [f32([-1, 1])]),
    "running_sum": (lambda x: tf.cumsum(x, exclusive=True), [f32([0.5, 0.25, 1, 1e10]), f32([])]),
    "float_range": (lambda x: x * tf.range(0.0, 1.0, 0.01), [f32([1])]),
    "fed_range": (lambda x: tf.range(0.0, 1.0, x[0]), [f32([0.01]), f32([0.1]), f32([-1]), f32([0])]),
    "floor_of_floats": (lambda x: x + tf.floordiv(tf.constant(1.0), 0.1), [f32([0])]),
    "float64_number": (lambda x: x * np.float64(f32(0.1)) - x * 0.1, [np.float64([1e9])]),
}


def _answer(session, x, y, array):
    try:
        return session.run(y, {x: array})
    except tf.errors.OpError:
        return None


def _written(path, function, inputs, shape, new_control_flow):
    with tf.Graph().as_default() as graph, tf.Session() as session:
        x = tf.placeholder(inputs[0].dtype, shape, "x")
        y = tf.identity((tf.function(function) if new_control_flow else function)(x), "y")
        with open(path, "wb") as file:
            file.write(graph.as_graph_def().SerializeToString())
        return [(array, _answer(session, x, y, array)) for array in inputs]


def names():
    """The sigmoid of TensorFlow 1 has no tail."""
    return [name for name in GRAPHS if name != "tails" or not tf.__version__.startswith("1.")]


def write(name, path, in_function=False):
    """Gives each input with TensorFlow's answer, or with None where it fails."""
    function, inputs = GRAPHS[name]
    return _written(path, function, inputs, [None] * inputs[0].ndim, in_function)


def untranslatable_assert(path):
    return _written(path, lambda x: _after(tf.assert_positive(tf.lgamma(x)), x), [f32([5, 6])], [None], False)


def any_rank(path):
    """The sum is over all axes, however many there are."""
    inputs = [f32([[1, 2], [3, 4]]), f32([[[1, 2], [3, 4]]] * 2)]
    return _written(path, lambda x: x / tf.reduce_sum(x), inputs, None, False)


def reshaped(path):
    inputs = [f32([[1, 2, 3, 4]]), f32([[[1, 2], [3, 4]]])]
    return _written(path, lambda x: tf.reduce_sum(tf.reshape(x / 2, [-1, 4]), 1), inputs, None, False)


def taken_for_a_scalar(path):
    return _written(path, lambda x: tf.fill([2], x), [f32(2), f32([2, 3])], None, False)


def time_major(path):
    """The batch is as long as a sequence."""

    def function(x):
        rows = tf.reshape(tf.transpose(x, [1, 0, 2]), [4, 3]) * TABLE[1]
        return tf.reshape(rows, [2, 2, 3])[-1]

    return _written(path, function, [TABLE.reshape(2, 2, 3)], [2, 2, 3], False)


def squeezed(path):
    inputs = [f32([[1], [2]]), f32([[3]])]
    return _written(path, lambda x: tf.squeeze(x) + 1, inputs, [None, 1], False)

"""Models whose PyTorch code does more with their weights than to transpose them. All kernels are square."""

import numpy as np
import tensorflow.compat.v1 as tf
from layouts import _variable


def _save(prefix, y, feeds):
    y = tf.identity(y, name="y")
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)
        return session.run(y, feeds)


def oddities(prefix, ids):
    """`ids` are [batch, 4]. The weights in `critic` and `Conv_1` serve only the loss."""
    given = tf.placeholder("int32", [None, 4], "ids")
    table, square = _variable("words/table", 4, 4), _variable("twice/kernel", 4, 4)
    x = tf.nn.embedding_lookup(table, given) + np.linspace(0, 1, 16, dtype="f").reshape(4, 4)
    x = tf.nn.conv2d(x[:, None], _variable("Conv-1/kernel", 1, 4, 4, 4), [1, 1, 1, 1], "SAME")
    variance = tf.get_variable("0-norm/variance", initializer=np.linspace(0.5, 2, 4, dtype="f"), trainable=False)
    mean = _variable("0-norm/mean", 4, trainable=False)
    x = tf.nn.batch_normalization(x, mean, variance, _variable("0-norm/beta", 4), None, 1e-3)[:, 0]
    x = tf.nn.conv1d(x, _variable("class/kernel", 4, 4, 4), 1, "SAME") * _variable("gain", 4, 4)
    x = tf.tanh(tf.matmul(tf.reduce_mean(x, 1), _variable("W", 4, 4)) + _variable("b", 4))
    x = tf.matmul(tf.matmul(x, square), square, transpose_b=True)
    x = tf.matmul(x, _variable("parted/kernel", 4, 4, partitioner=tf.fixed_size_partitioner(2)))
    x = tf.matmul(x, tf.nn.l2_normalize(_variable("normed/kernel", 4, 4)))
    y = tf.matmul(x, table, transpose_b=True) + _variable("words/bias", 4)
    verdict = tf.matmul(tf.matmul(y, _variable("critic/kernel", 4, 4)), _variable("Conv_1/kernel", 4, 4))
    tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_sum(verdict))
    tf.get_variable("is_warm", initializer=True, trainable=False)
    return _save(prefix, y, {given: ids})


def normed_layer(prefix, x):
    """The code can only keep this kernel as it is stored, under the name that an nn.Linear would have."""
    given = tf.placeholder("float", [None, 4], "x")
    kernel = tf.nn.l2_normalize(_variable("fc/kernel", 4, 4))
    return _save(prefix, tf.matmul(given, kernel) + _variable("fc/bias", 4), {given: x})


def tower(prefix, x):
    """Six units that are alike. `floor3` is the result of the fourth."""
    y = given = tf.placeholder("float", [None, 4], "x")
    for number, scope in enumerate("abcdef"):
        with tf.variable_scope(scope * (number + 1)):
            inner = tf.nn.relu(tf.matmul(y, _variable("up/kernel", 4, 4)) + _variable("up/bias", 4))
            y = y + tf.tanh(tf.matmul(inner, tf.get_variable("down/kernel", [4, 4])) + _variable("down/bias", 4))
        y = tf.identity(y, name=f"floor{number}")
    return _save(prefix, y, {given: x})


def twins(prefix, x):
    """Two networks that share nothing, in float64, for which the code has no `nn` layers. The second gives `y`."""
    for name in ("other", "x"):
        y = given = tf.placeholder("float64", [None, 4], name)
        for variable in (f"{name}_weights", f"{name}_layer/kernel"):
            y = tf.tanh(tf.matmul(y, tf.get_variable(variable, [4, 4], "float64")))
        y = tf.nn.softmax(y, name=f"after_{name}")
    return _save(prefix, y, {given: x})

"""Models for the page to draw."""

import tensorflow as tf


def saved_model(path, signature):
    """Two layers whose variables have the same names, behind nested calls, a cond and a loop."""

    class Dense(tf.Module):
        def __init__(self, rows, columns, value):
            self.w = tf.Variable(tf.fill([rows, columns], value), name="w")

        @tf.function
        def __call__(self, x):
            return tf.matmul(x, self.w)

    class Model(tf.Module):
        def __init__(self):
            self.layers = [Dense(3, 4, 1.0), Dense(4, 4, 2.0), Dense(4, 4, 3.0)]

        @tf.function(input_signature=[tf.TensorSpec([None, 3], name="features")])
        def __call__(self, features):
            with tf.name_scope("first"):
                x = self.layers[0](features)
            with tf.name_scope("branch"):
                x = tf.cond(tf.reduce_sum(x) > 0, lambda: self.layers[1](x), lambda: x)
            with tf.name_scope("loop"):
                _, x = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, self.layers[2](y)), (0, x))
            return {"scores": x}

    model = Model()
    tf.saved_model.save(model, path, signatures=model.__call__ if signature else {})

"""A small TF1 model, for the tests of unusual paths and mixed-up files."""

import os

import tensorflow.compat.v1 as tf


def write(prefix, width):
    """Its step sorts last, so it lies at the end of the data file whatever the width."""
    for number in range(4):
        tf.get_variable(f"layer{number}/kernel", [width, width], initializer=tf.random_normal_initializer(seed=number))
        tf.get_variable(f"layer{number}/bias", [width], initializer=tf.zeros_initializer())
    tf.Variable(0, name="step", dtype=tf.int64)
    os.makedirs(os.path.dirname(prefix), exist_ok=True)
    with tf.Session() as session:
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)

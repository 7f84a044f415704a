"""Giving the variables of a graph their values."""

import tensorflow.compat.v1 as tf


def fill(session, values_of):
    """All in one run, since a session goes through the whole graph for each new set of fetches."""
    variables = tf.global_variables()
    session.run([v.initializer for v in variables], {v.initializer.inputs[1]: values_of(v) for v in variables})

"""What TensorFlow reads."""

import tensorflow.compat.v1 as tf


def load(prefix):
    reader = tf.train.load_checkpoint(prefix)
    dtypes = reader.get_variable_to_dtype_map()
    return {name: reader.get_tensor(name) for name in dtypes if dtypes[name] != tf.variant}


def list_variables(prefix):
    return tf.train.list_variables(prefix)

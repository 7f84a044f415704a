"""Models that TensorFlow 2 and Keras 3 refuse to load or run, and what they say about them."""

import os
import traceback
from unittest import mock

import numpy as np
import tensorflow as tf


def _said(*attempts):
    messages = []
    for attempt in attempts:
        try:
            attempt()
        except Exception:
            messages.append(traceback.format_exc(limit=0))
    return messages


def _trained(layers, optimizer):
    import tf_keras

    model = tf_keras.Sequential([tf_keras.Input((4, 4, 1)), *layers])
    model.compile(optimizer, "mse")
    model.optimizer.apply_gradients([(tf.zeros_like(weight), weight) for weight in model.trainable_weights])
    return model


def old_keras_files(folder):
    """Keras 3 is given what tf-keras saved."""
    import keras
    import tf_keras

    old = tf_keras.layers
    models = {
        "depthwise.h5": [old.DepthwiseConv2D(1)],
        "gru.h5": [old.Reshape((4, 4)), old.GRU(2)],
    }
    for name, layers in models.items():
        _trained(layers, "adam").save(os.path.join(folder, name))
    image = tf_keras.Input((4,))
    tf_keras.Model(image, image * 2).save(os.path.join(folder, "operator.h5"))
    image = keras.Input((4,))
    keras.Model(image, image / 2).save(os.path.join(folder, "divided.h5"))
    paths = [os.path.join(folder, name) for name in (*models, "operator.h5", "divided.h5", "saved_model")]
    return _said(*(lambda path=path: keras.models.load_model(path) for path in paths))


def lambda_of_another_python(function):
    import tf_keras

    config = {"function": function, "function_type": "lambda", "output_shape": None, "output_shape_type": "raw"}
    return _said(lambda: tf_keras.layers.Lambda.from_config(config))


def legacy_optimizer(folder):
    import tf_keras
    from tensorflow.python.saved_model import revived_types

    model = _trained([tf_keras.layers.Dense(2)], tf_keras.optimizers.legacy.Adam())
    model.save(os.path.join(folder, "legacy"))
    prefix = tf.train.Checkpoint(model=model, optimizer=model.optimizer).write(os.path.join(folder, "ckpt"))
    new = _trained([tf_keras.layers.Dense(2)], "adam")
    # Importing tf-keras taught TensorFlow this type, and a program without tf-keras does not know it.
    with mock.patch.dict(revived_types._REVIVED_TYPE_REGISTRY):
        del revived_types._REVIVED_TYPE_REGISTRY["optimizer"]
        messages = _said(lambda: tf.saved_model.load(os.path.join(folder, "legacy")))
    return messages + _said(
        lambda: tf.train.Checkpoint(model=new, optimizer=new.optimizer).read(prefix).expect_partial()
    )


def restore_into_new_optimizer(prefix):
    import tf_keras

    model = _trained([tf_keras.layers.Dense(2)], "adam")
    tf.train.Checkpoint(model=model, optimizer=model.optimizer).read(prefix).expect_partial()
    return model.get_weights()[0]


def other_shapes(folder):
    import keras

    path = os.path.join(folder, "narrow.weights.h5")
    narrow, wide = (keras.Sequential([keras.Input((2,)), keras.layers.Dense(units)]) for units in (2, 3))
    narrow.save_weights(path)
    return _said(lambda: wide.load_weights(path))


def serving_keras_3(folder):
    import keras
    import saved_models

    path = os.path.join(folder, "keras_3")
    tf.saved_model.save(keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]), path)
    return _said(lambda: saved_models.call(path, {"inputs": [[1.0, 2.0]]}))


def other_hardware():
    """Graphs that were made for a GPU or a TPU."""

    def run(build):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            image = tf.compat.v1.placeholder(tf.float64, [1, 2, 2, 2])  # oneDNN has NCHW kernels for float32
            session.run(build(image), {image: np.ones([1, 2, 2, 2])})

    def import_op(name):
        graph = tf.compat.v1.GraphDef()
        graph.node.add(name="node", op=name)
        with tf.Graph().as_default():
            tf.import_graph_def(graph)

    raw, window = tf.raw_ops, [1, 1, 2, 2]
    return _said(
        lambda: run(lambda x: raw.MaxPool(input=x, ksize=window, strides=window, padding="SAME", data_format="NCHW")),
        lambda: run(lambda x: raw.CudnnRNN(input=x[0], input_h=x[0], input_c=x[0], params=x[0, 0, 0])),
        lambda: import_op("HorovodAllreduce"),
    )

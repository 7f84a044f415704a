"""Models whose op layers and Lambdas have no one operation in Keras 3."""

import numpy as np
import tensorflow as tf
from keras_layers import Kit


def converted(path):
    """As a converter from ONNX writes one, with a resize of TensorFlow 1 and two Lambdas. Gives an input and output."""
    keras, random = Kit(2).keras, np.random.RandomState(0)
    image = keras.Input((None, None, 3))
    y = tf.nn.conv2d(image, random.randn(3, 3, 3, 160).astype("float32"), 1, "SAME")
    y = keras.layers.Lambda(lambda x: tf.compat.v1.image.resize_bilinear(x, tf.shape(x)[1:3] * 2, True), name="grow")(y)
    y = keras.layers.Lambda(lambda x: tf.reduce_mean(tf.tanh(x) * tf.tanh(x + 1), [1, 2]), name="pool")(y)
    model = keras.Model(image, y)
    model.save(path)
    x = random.rand(2, 3, 5, 3).astype("float32")
    return x, np.asarray(model(x))


def sampling(path):
    """The middle of a variational autoencoder, whose outputs have the mean 3 and the deviation 2."""
    keras = Kit(2).keras
    x = keras.Input((50,))
    y = keras.layers.Lambda(lambda x: x + tf.random.normal(tf.shape(x), 3.0, 2.0))(x)
    keras.Model(x, keras.layers.Dropout(0.5)(y)).save(path)


def with_median(path):
    """An .h5 file of Keras 3, with an operation that tfckpt does not translate."""
    keras = Kit(3).keras
    x = keras.Input((5,))
    model = keras.Model(x, keras.ops.threshold(keras.ops.median(x, 1, keepdims=True) - x, 0.1, 2.0))
    model.save(path)
    fed = np.random.RandomState(0).rand(2, 5).astype("float32")
    return fed, np.asarray(model(fed))

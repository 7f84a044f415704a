"""Writes BACKEND.h5 and BACKEND.npz, its inputs and outputs, into this folder.

Run it with Python 3.7, Keras 1.2.2, and KERAS_BACKEND set to `tensorflow` (1.15) or `theano` (1.0.5).
"""

import os

import keras
import numpy as np
from keras import layers

BACKEND = keras.backend.backend()
if BACKEND == "theano":
    import theano.ifelse  # noqa: F401 - Keras 1 expects it to be loaded
random = np.random.RandomState(0)
feeds = [random.uniform(-2, 2, (2, *shape)).astype("float32") for shape in [(3,), (5, 3), (2, 5, 6), (2, 3, 4, 3)]]
feeds.append(np.array([[3, 1, 0, 0], [0, 2, 0, 1]], "int32"))
row, line, image, volume, words = inputs = [keras.layers.Input(x.shape[1:], dtype=x.dtype.name) for x in feeds]


def cases():
    first = {"dim_ordering": "th"}
    yield from (layers.Highway(activation="tanh")(row), layers.MaxoutDense(2, 3)(row), layers.PReLU()(line))
    yield from (layers.BatchNormalization(mode=mode)(row) for mode in (0, 1, 2))
    yield from (layers.merge([line, line], mode=mode) for mode in ("sum", "mul", "ave", "max", "concat"))
    yield layers.merge([line, line], mode="dot", dot_axes=2)
    yield layers.Convolution1D(2, 2, border_mode="same")(line)
    yield layers.Convolution2D(2, 3, 2, border_mode="same", subsample=(2, 2), activation="hard_sigmoid", **first)(image)
    yield layers.Convolution3D(2, 2, 2, 2, **first)(volume)
    yield layers.Deconvolution2D(3, 2, 2, (2, 3, 10, 12), subsample=(2, 2), **first)(image)
    yield layers.MaxPooling2D((3, 2), (2, 2), "same", **first)(image)
    yield layers.AveragePooling2D((3, 2), (2, 1), "same", **first)(image)
    yield layers.Flatten()(layers.UpSampling2D(**first)(layers.ZeroPadding2D((1, 0, 2, 1), **first)(image)))
    yield layers.TimeDistributed(layers.Dense(2))(line)
    embedded = layers.Embedding(4, 3, mask_zero=True)(words)
    for way in ("cpu", "gpu"):
        yield layers.LSTM(2, consume_less=way, return_sequences=True)(embedded)
        yield layers.Bidirectional(layers.GRU(2, consume_less=way))(line)
    left, right = (keras.models.Sequential([layers.Dense(2, input_dim=3)]) for _ in range(2))
    yield keras.models.Sequential([layers.Merge([left, right], mode="concat"), layers.Dense(2)])([row, row])


model = keras.models.Model(inputs, list(cases()))
model.set_weights([random.uniform(0.1, 0.9, w.shape) - 0.4 * (w.ndim > 1) for w in model.get_weights()])
path = os.path.join(os.path.dirname(os.path.abspath(__file__)), BACKEND)
model.save(path + ".h5")
np.savez_compressed(path + ".npz", *feeds, *model.predict(feeds))

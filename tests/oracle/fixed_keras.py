"""Keras models with a fixed batch size and length. The same layers, built for another shape, are the judge."""

import importlib
import os

import numpy as np
import tensorflow as tf


def transformer(keras, batch, length):
    layers = keras.layers

    class Positions(layers.Layer):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(24, 12)

        def call(self, x):
            return x + self.table(tf.range(tf.shape(x)[1]))

    words = keras.Input((length,), batch, dtype="int32", name="words")
    x = Positions()(layers.Embedding(11, 12)(words))
    for is_causal in (False, True):
        attended = layers.MultiHeadAttention(2, 6, dropout=0.1)(x, x, use_causal_mask=is_causal)
        x = layers.LayerNormalization()(x + layers.Dropout(0.1)(attended))
        x = layers.LayerNormalization(epsilon=1e-6)(x + layers.Dense(12)(layers.Dense(20, "gelu")(x)))
    return keras.Model(words, layers.Dense(3)(layers.GlobalAveragePooling1D()(x)))


def encoder(keras, batch, length):
    layers, x = keras.layers, keras.Input((length, 12), batch, name="x")
    y = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 6)(x, x))
    return keras.Model(x, layers.Dense(3)(y))


def recurrent(keras, batch, length):
    layers, words = keras.layers, keras.Input((length,), batch, dtype="int32", name="words")
    x = layers.Bidirectional(layers.LSTM(5, return_sequences=True))(layers.Embedding(11, 4, mask_zero=True)(words))
    return keras.Model(words, layers.Dense(3)(layers.GRU(4)(layers.TimeDistributed(layers.Dense(6))(x))))


def plain_recurrent(keras, batch, length):
    layers, x = keras.layers, keras.Input((length, 4), batch, name="x")
    y = layers.SimpleRNN(4, return_sequences=True)(layers.Conv1D(4, 3, padding="causal")(x))
    return keras.Model(x, layers.Dense(3)(layers.LSTM(5)(y)))


def autoencoder(keras, batch, length):
    layers, x = keras.layers, keras.Input((length, 4), batch, name="x")
    y = layers.LSTM(5, return_sequences=True)(layers.RepeatVector(length)(layers.LSTM(5)(x)))
    return keras.Model(x, layers.TimeDistributed(layers.Dense(4))(y))


def pictures(keras, batch, length):
    layers, x = keras.layers, keras.Input((8, 8, 3), batch, name="x")
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, 2, "same")(x))
    y = y * layers.Reshape((1, 1, 4))(layers.Dense(4)(layers.GlobalAveragePooling2D()(y)))
    y = layers.GroupNormalization(2)(layers.Conv2D(4, 3, padding="same", dilation_rate=2)(y))
    y = layers.UpSampling2D()(layers.Conv2DTranspose(2, 3, 2, "same")(y))
    return keras.Model(x, layers.Dense(3)(layers.Flatten()(y)))


def _built(package, name, batch, length):
    model, random = globals()[name](importlib.import_module(package), batch, length), np.random.RandomState(0)
    for weight in model.weights:
        values = random.normal(0, 0.4, weight.shape).astype(np.float32)
        weight.assign(np.abs(values) + 0.5 if "variance" in weight.name else values)
    return model


def write(package, name, batch, length, folder):
    """Writes `saved` and `model.keras`."""
    model = _built(package, name, batch, length)
    model.save(os.path.join(folder, "model.keras"))
    (x,) = model.inputs
    signature = [tf.TensorSpec(x.shape, x.dtype, "x")]
    if package == "keras":
        model.export(os.path.join(folder, "saved"), input_signature=signature, verbose=False)
    else:
        serve = tf.function(lambda x: model(x), input_signature=signature)
        model.save(os.path.join(folder, "saved"), signatures=serve, save_traces=False)


def answers(package, name, batch, length):
    model, random = _built(package, name, batch, length), np.random.RandomState(1)
    (x,) = model.inputs
    is_ids = tf.as_dtype(x.dtype).is_integer
    feed = random.randint(0, 11, x.shape).astype(np.int32) if is_ids else random.normal(size=x.shape).astype(np.float32)
    return {"x": feed}, [np.asarray(model(feed))]


def run(folder, feeds):
    loaded = tf.saved_model.load(folder)
    return [y.numpy() for y in loaded.signatures["serving_default"](x=tf.constant(feeds["x"])).values()]


def predict(path, feeds):
    return np.asarray(importlib.import_module("tf_keras").models.load_model(path)(feeds["x"]))

"""Keras models that mask their padding, with their answers for rows that are padded, have gaps or are all padding."""

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

IDS = np.int32([[1, 2, 3, 0, 0], [0, 0, 0, 0, 0], [1, 0, 2, 0, 4], [1, 2, 3, 4, 5]])


def _written(path, head):
    keras.utils.set_random_seed(0)
    ids = layers.Input((5,), dtype="int32", name="ids")
    model = keras.Model(ids, head(layers.Embedding(7, 4, "normal", mask_zero=True)(ids)))
    model.save(path)
    return IDS, [x.numpy() for x in tf.nest.flatten(model(IDS))]


def last_states(path):
    def head(x):
        states = layers.LSTM(2, return_state=True, recurrent_activation="hard_sigmoid")(x)[1:]
        return [*states, *layers.Bidirectional(layers.LSTM(2, return_state=True))(x), layers.GRU(2)(x)]

    return _written(path, head)


def norms_before_a_cell(path):
    def head(x):
        return layers.GRU(2)(layers.LayerNormalization()(layers.LayerNormalization(center=False, scale=False)(x)))

    return _written(path, head)


def attention(path):
    return _written(path, lambda x: layers.MultiHeadAttention(2, 3)(x, x))

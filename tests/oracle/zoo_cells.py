"""Recurrent models for zoo.write, with `n` units. They need TensorFlow 1."""

import tensorflow as tf
from zoo import classify, dense, floats

cells = tf.nn.rnn_cell


def _last_step(sequence, batch):
    return classify(dense(sequence[:, -1], "last", 3), batch)


def _run(cell, batch):
    return _last_step(tf.nn.dynamic_rnn(cell, floats("x", batch, 3, 6), dtype=tf.float32)[0], batch)


def basic(n, batch):
    return _run(cells.BasicLSTMCell(n, name="it"), batch)


def peepholes(n, batch):
    return _run(cells.LSTMCell(n, use_peepholes=True, name="it"), batch)


def projected(n, batch):
    return _run(cells.LSTMCell(n, num_proj=3, state_is_tuple=False, name="it"), batch)


def joined_states(n, batch):
    stack = [cells.BasicLSTMCell(size, state_is_tuple=False, name=name) for size, name in ((n, "it"), (4, "next"))]
    return _run(cells.MultiRNNCell(stack, state_is_tuple=False), batch)


def gru(n, batch):
    return _run(cells.GRUCell(n, name="it"), batch)


def block(n, batch):
    return _run(tf.contrib.rnn.LSTMBlockCell(n, name="it"), batch)


def gru_block(n, batch):
    return _run(tf.contrib.rnn.GRUBlockCellV2(n, name="it"), batch)


def fused(n, batch):
    steps = tf.transpose(floats("x", batch, 3, 6), [1, 0, 2])
    sequence, _ = tf.contrib.rnn.LSTMBlockFusedCell(n, name="it")(steps, dtype=tf.float32)
    return classify(dense(sequence[-1], "last", 3), batch)


def unrolled(n, batch):
    steps = tf.unstack(floats("x", batch, 3, 6), axis=1)
    outputs, _ = tf.nn.static_rnn(cells.LSTMCell(n, name="it"), steps, dtype=tf.float32)
    return classify(dense(outputs[-1], "last", 3), batch)


def both_ways(n, batch):
    pair = cells.LSTMCell(n, name="it"), cells.LSTMCell(4, name="back")
    x = floats("x", batch, 3, 6)
    lengths = tf.fill(tf.shape(x)[:1], 3)
    return _last_step(tf.concat(tf.nn.bidirectional_dynamic_rnn(*pair, x, lengths, dtype=tf.float32)[0], 2), batch)


def _keras(layer, batch):
    return classify(dense(layer(floats("x", batch, 3, 6)), "last", 3), batch)


def keras_lstm(n, batch):
    return _keras(tf.keras.layers.LSTM(n, implementation=1, name="it"), batch)


def keras_lstm_fused(n, batch):
    return _keras(tf.keras.layers.LSTM(n, implementation=2, name="it"), batch)


def keras_gru(n, batch):
    return _keras(tf.keras.layers.GRU(n, implementation=2, name="it"), batch)


def keras_gru_reset_after(n, batch):
    return _keras(tf.keras.layers.GRU(n, implementation=1, reset_after=True, name="it"), batch)

"""The ops that run a whole sequence. Each function saves a model, and returns (feeds, outputs).

No Cudnn op runs without a GPU, so its outputs come from the cells that TensorFlow offers in its place.
"""

import random

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from random_recurrent import BATCH, LENGTHS, STEPS, UNITS, WIDTH, _values
from recurrent import _save


def _inputs():
    x, lengths = tf.placeholder("float", [None, None, WIDTH], "x"), tf.placeholder("int32", [None], "lengths")
    return x, lengths, {"x": _values(STEPS, BATCH, WIDTH), "lengths": LENGTHS}


def block_lstms(prefix):
    """Needs TensorFlow 1. No fused node can give the outputs whose names start with `odd`."""
    x, lengths, feeds = _inputs()
    outputs, cell = {}, tf2.contrib.rnn.LSTMBlockFusedCell
    outputs["plain"], (outputs["plain_c"], outputs["plain_h"]) = cell(UNITS, name="a")(x, dtype=tf.float32)
    outputs["short"] = cell(UNITS, 0.4, name="b")(x, dtype=tf.float32, sequence_length=tf.minimum(lengths, 3))[0]
    outputs["odd_state"] = cell(UNITS, name="c")(x, dtype=tf.float32, sequence_length=lengths)[1][0]
    outputs["odd_peephole"] = cell(UNITS, use_peephole=True, cell_clip=0.2, name="d")(x, dtype=tf.float32)[0]
    return _save(prefix, outputs, feeds)


def block_lstm_v2(prefix):
    x, _, feeds = _inputs()
    kernel, bias = tf.get_variable("kernel", [WIDTH + UNITS, 4 * UNITS]), tf.get_variable("bias", [4 * UNITS])
    state, unused = tf.get_variable("state", [BATCH, UNITS]), tf.zeros([UNITS])
    weights = {"w": kernel, "b": bias, "wci": unused, "wcf": unused, "wco": unused}
    results = tf.raw_ops.BlockLSTMV2(seq_len_max=STEPS - 1, x=x, cs_prev=state, h_prev=-state, **weights)
    return _save(prefix, {"h": results[6]}, feeds)


def _on_a_cpu(kind, layers, both, x, lengths, start):
    cells = {
        "LSTM": tf2.contrib.cudnn_rnn.CudnnCompatibleLSTMCell,
        "GRU": tf2.contrib.cudnn_rnn.CudnnCompatibleGRUCell,
        "RNNTanh": tf.nn.rnn_cell.BasicRNNCell,
        "RNNRelu": lambda units: tf.nn.rnn_cell.BasicRNNCell(units, tf.nn.relu),
    }
    states = [tf.nn.rnn_cell.LSTMStateTuple(-h, h) if kind == "LSTM" else h for h in tf.unstack(start)]
    forward, backward = ([cells[kind](UNITS) for _ in range(layers)] for _ in "fb")
    options = {"sequence_length": lengths, "time_major": True}
    if both:
        run = tf2.contrib.rnn.stack_bidirectional_dynamic_rnn
        y, *lasts = run(forward, backward, x, states[::2], states[1::2], **options)
        lasts = [state for pair in zip(*lasts) for state in pair]
    else:
        y, lasts = tf.nn.dynamic_rnn(tf.nn.rnn_cell.MultiRNNCell(forward), x, initial_state=tuple(states), **options)
    return [y] + [tf.stack(part) for part in zip(*[tf.nest.flatten(state)[::-1] for state in lasts])]


def _on_a_gpu(kind, layers, both, x, lengths, start, time_major):
    def swapped(value):
        return value if time_major else tf.transpose(value, [1, 0, 2])

    direction = "bidirectional" if both else "unidirectional"
    layer = getattr(tf2.contrib.cudnn_rnn, "Cudnn" + kind)(layers, UNITS, direction=direction, name="layer")
    states = (swapped(start), swapped(-start))[: 2 if kind == "LSTM" else 1]
    y, lasts = layer(swapped(x), states, sequence_lengths=lengths, time_major=time_major, training=False)
    return [swapped(value) for value in (y, *lasts)]


def cudnn_layers(prefix, seed):
    """Needs TensorFlow 1. The graph has tf.contrib's Cudnn layers, and the checkpoint is that of its cells."""

    def build(on_a_gpu):
        choose, outputs = random.Random(seed).choice, {}
        x, lengths, feeds = _inputs()
        for kind in ("LSTM", "GRU", "RNNTanh", "RNNRelu"):
            layers, both, cut, time_major = choose([1, 2]), choose([0, 1]), choose([0, 1]), choose([False, True])
            first = _values(layers * (1 + both), BATCH, UNITS)
            start = tf.placeholder_with_default(first, [len(first), None, UNITS])
            arguments = (kind, layers, both, x, lengths if cut else None, start)
            with tf.variable_scope(kind if on_a_gpu else kind + "/layer"):
                results = _on_a_gpu(*arguments, time_major or not cut) if on_a_gpu else _on_a_cpu(*arguments)
            outputs.update({f"{kind}_{number}": value for number, value in enumerate(results)})
        return outputs, feeds

    result = _save(prefix, *build(on_a_gpu=False))
    with tf.Graph().as_default():
        for name, value in build(on_a_gpu=True)[0].items():
            tf.identity(value, name="out/" + name)
        tf.train.Saver().export_meta_graph(prefix + ".meta")
    return result


def keras_cudnn_layers(prefix):
    """Needs TensorFlow 1, whose Keras lays out the flat buffer itself, and converts the weights for its own cells."""
    from tensorflow.python.keras.saving.hdf5_format import preprocess_weights_for_loading

    layers, (x, _, feeds) = tf.keras.layers, _inputs()
    pairs = {
        "lstm": (layers.CuDNNLSTM(UNITS), layers.LSTM(UNITS, recurrent_activation="sigmoid")),
        "gru": (layers.CuDNNGRU(UNITS), layers.GRU(UNITS, recurrent_activation="sigmoid", reset_after=True)),
    }
    numbers, outputs = np.random.RandomState(0), {}
    with tf.Session() as session:
        for name, (fast, plain) in pairs.items():
            with tf.name_scope(name):
                fast.build(x.shape)
            outputs[name] = plain(x)
            weights = [numbers.uniform(-0.8, 0.8, weight.shape) for weight in fast.weights]
            converted = preprocess_weights_for_loading(plain, list(weights))
            for variable, values in zip(fast.weights + plain.weights, weights + converted):
                variable.load(values, session)
        saver = tf.train.Saver()
        saver.save(session, prefix)
        outputs = session.run(outputs, {x: feeds["x"]})
    for name, (fast, _) in pairs.items():  # no session opens on a graph that has these ops
        tf.identity(fast.call(x), name="out/" + name)
    saver.export_meta_graph(prefix + ".meta")
    return feeds, outputs

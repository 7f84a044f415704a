"""Seeded random recurrent models. Each function saves several side by side, and returns (feeds, outputs).

An output's name tells how its layer was built.
"""

import random

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf
from recurrent import _save

BATCH, STEPS, WIDTH, UNITS = 4, 5, 3, 4
LENGTHS = np.int32([4, 0, 2, 5])
#: Padded on the right, padded on the left, with holes, and empty.
MASK = np.float32([[1, 1, 1, 0, 0], [0, 0, 1, 1, 1], [0, 1, 0, 1, 0], [0, 0, 0, 0, 0]])


def _values(*shape):
    return np.random.RandomState(len(shape)).randn(*shape).astype("f")


def _v1_cell(choose):
    cells, contrib = tf.nn.rnn_cell, tf2.contrib.rnn
    activation = choose([tf.tanh, tf.tanh, tf.nn.relu, tf.nn.softsign])
    makers = {
        "basic": lambda: cells.BasicLSTMCell(UNITS, forget_bias=choose([0.0, 1.0, 0.3]), activation=activation),
        "lstm": lambda: cells.LSTMCell(UNITS, activation=activation),
        "gru": lambda: cells.GRUCell(UNITS, activation=activation),
        "rnn": lambda: cells.BasicRNNCell(UNITS, activation=choose([tf.tanh, tf.nn.relu])),
        "block": lambda: contrib.LSTMBlockCell(UNITS, forget_bias=choose([0.0, 1.0])),
        "grublock": lambda: contrib.GRUBlockCellV2(UNITS),
        "compatible": lambda: tf2.contrib.cudnn_rnn.CudnnCompatibleGRUCell(UNITS),
    }
    name = choose(sorted(makers))
    return name, makers[name]()


def _v1_stack(choose, keep):
    names, cells = map(list, zip(*[_v1_cell(choose) for _ in range(choose([1, 1, 2]))]))
    if len(cells) == 2 and choose([False, True]):
        names, cells[1] = names + ["residual"], tf.nn.rnn_cell.ResidualWrapper(cells[1])
    if choose([False, False, True]):
        names, cells[0] = names + ["dropout"], tf.nn.rnn_cell.DropoutWrapper(cells[0], keep, keep)
    cell = tf.nn.rnn_cell.MultiRNNCell(cells) if len(cells) > 1 else cells[0]
    if choose([False, False, True]):
        names, cell = names + ["projected"], tf2.contrib.rnn.OutputProjectionWrapper(cell, 2, tf.tanh)
    return names, cell


def dynamic_rnns(prefix, seed, count):
    """Needs TensorFlow 1."""
    choose = random.Random(seed).choice
    x, fixed = (
        tf.placeholder("float", [None, None, WIDTH], "x"),
        tf.placeholder("float", [BATCH, STEPS, WIDTH], "fixed"),
    )
    lengths, start = tf.placeholder("int32", [None], "lengths"), tf.placeholder("float", [None, UNITS], "start")
    keep, outputs = tf.placeholder("float", [], "keep"), {}
    for number in range(count):
        words, cell = _v1_stack(choose, keep)
        extras = [word for word in ("fixed", "lengths", "start", "major", "both") if choose([False, False, True])]
        name, source = "_".join([str(number)] + words + extras), fixed if "fixed" in extras else x
        source = tf.transpose(source, [1, 0, 2]) if "major" in extras else source
        options = {"dtype": tf.float32, "scope": name, "time_major": "major" in extras}
        options["sequence_length"] = lengths if "lengths" in extras else None
        state = tf.nest.map_structure(lambda _: start, cell.state_size) if "start" in extras else None
        if "both" in extras:
            backward = _v1_cell(choose)[1]
            pair, last = tf.nn.bidirectional_dynamic_rnn(cell, backward, source, initial_state_fw=state, **options)
            outputs[name] = tf.concat(pair, 2)
        else:
            outputs[name], last = tf.nn.dynamic_rnn(cell, source, initial_state=state, **options)
        outputs[name + "_state"] = tf.concat(tf.nest.flatten(last), 1)
    sequences = _values(BATCH, STEPS, WIDTH)
    feeds = {"x": sequences, "fixed": sequences, "lengths": LENGTHS, "start": _values(BATCH, UNITS)}
    return _save(prefix, outputs, dict(feeds, keep=np.array(1, "f")))


def _keras_layer(layers, choose, has_mask):
    kind = choose(["LSTM", "LSTM", "GRU", "GRU", "SimpleRNN"])
    options = {"return_sequences": choose([False, True]), "return_state": choose([False, True])}
    options["go_backwards"], options["use_bias"] = choose([False, False, True]), choose([True, True, False])
    options["activation"] = choose(["tanh", "tanh", "relu", "linear", "elu"])
    options["dropout"], options["recurrent_dropout"] = choose([(0, 0), (0, 0), (0.2, 0), (0.2, 0.2)])
    if kind != "SimpleRNN":
        options["recurrent_activation"] = choose(["sigmoid", "sigmoid", "hard_sigmoid"])
    if kind == "GRU":
        options["reset_after"] = choose([False, True])
    if has_mask and choose([False, True]):
        options["zero_output_for_mask"] = True
    words = [kind] + [key if value is True else f"{key}-{value}" for key, value in options.items() if value]
    return words, getattr(layers, kind)(UNITS, **options)


def _keras_model(keras, seed, count):
    choose, layers = random.Random(seed).choice, keras.layers
    shapes = {"x": (None, WIDTH), "fixed": (STEPS, WIDTH), "holes": (None, WIDTH), "start": (UNITS,)}
    inputs = {name: keras.Input(shape, name=name) for name, shape in shapes.items()}
    sources = dict(inputs, holes=layers.Masking()(inputs["holes"]))
    outputs = {}
    for number in range(count):
        source, extra = choose(["x", "fixed", "holes", "holes"]), choose(["", "", "start", "both"])
        words, layer = _keras_layer(layers, choose, source == "holes")
        state = [inputs["start"]] * (2 if words[0] == "LSTM" else 1) if extra == "start" else None
        layer = layers.Bidirectional(layer) if extra == "both" and not layer.go_backwards else layer
        for place, value in enumerate(tf.nest.flatten(layer(sources[source], initial_state=state))):
            outputs["_".join([str(number)] + words + [source, extra, str(place)])] = value
    for name, value in inputs.items():  # Keras 3 refuses an input that leads nowhere
        outputs["echo_" + name] = layers.Activation("relu")(value)
    sequences = _values(BATCH, STEPS, WIDTH)
    feeds = {"x": sequences, "fixed": sequences, "holes": sequences * MASK[:, :, None], "start": _values(BATCH, UNITS)}
    return keras.Model(list(inputs.values()), list(outputs.values())), list(outputs), feeds


def keras_1_15(prefix, seed, count):
    """Needs TensorFlow 1, whose Keras writes its loops with Switch and Merge."""
    tf.keras.backend.set_learning_phase(0)
    model, names, feeds = _keras_model(tf.keras, seed, count)
    return _save(prefix, dict(zip(names, model.outputs)), feeds)


def keras_traced(library, folder, seed, count):
    """A SavedModel `folder/saved` and a file `folder/model.keras`, from `keras` or `tf_keras`."""
    model, names, feeds = _keras_model(__import__(library), seed, count)
    numbers = np.random.RandomState(seed)
    model.set_weights([numbers.uniform(-0.8, 0.8, weight.shape) for weight in model.get_weights()])
    spec = [tf2.TensorSpec(value.shape, name=name) for name, value in zip(feeds, model.inputs)]
    root = tf2.Module()
    root.held = [variable.value if library == "keras" else variable for variable in model.variables]
    root.serve = tf2.function(lambda *given: dict(zip(names, model(list(given)))), input_signature=spec)
    tf2.saved_model.save(root, folder + "/saved", root.serve)
    model.save(folder + "/model.keras")
    return feeds, {name: value.numpy() for name, value in zip(names, model(list(feeds.values())))}

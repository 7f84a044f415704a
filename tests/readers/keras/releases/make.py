"""`python make.py PACKAGE RELEASE` writes RELEASE.npz into this folder, with that release installed.

PACKAGE is `keras`, or `tf` for TensorFlow's own. Keras 2.0 to 2.2 run on TensorFlow 1.15. For each model, the file has
MODEL/file with the bytes that Keras saved, and MODEL/in00 and MODEL/out00 onwards with the inputs and Keras's answers.
A model whose name begins with `unsettled` is one whose answer cannot be told from its file.
"""

import os
import sys
import tempfile

import numpy as np
import tensorflow as tf

PACKAGE, RELEASE = sys.argv[1:]
keras = tf.keras if PACKAGE == "tf" else __import__(PACKAGE)
layers, random, inputs, feeds = keras.layers, np.random.RandomState(0), [], []
FOLDER = os.path.dirname(os.path.abspath(__file__))
STEPS = {"return_sequences": True}


def fed(values):
    inputs.append(layers.Input(values.shape[1:], dtype=values.dtype.name, name=f"in{len(inputs):02d}"))
    feeds.append(values)
    return inputs[-1]


def floats(*shape):
    return fed(random.uniform(-2, 2, (3, *shape)).astype("float32"))


def pixels():
    return fed(random.randint(0, 256, (3, 2, 3, 1)).astype("uint8"))


def words(width=2):
    return layers.Embedding(4, width, mask_zero=True)(fed(np.int32([[3, 1, 0], [0, 0, 2], [1, 0, 2]])))


def characters():
    ids = np.int32([[[1, 2, 0], [0, 0, 0], [3, 0, 0]]] * 3)
    return layers.TimeDistributed(layers.Embedding(4, 2, mask_zero=True))(fed(ids))


def both_ways(**options):
    return layers.Bidirectional(layers.LSTM(2, **options))


def crops():
    crop = getattr(layers, "RandomCrop", None) or layers.experimental.preprocessing.RandomCrop
    return [crop(4, 3)(floats(7, 5, 1)), crop(3, 4)(floats(5, 11, 1))]


def stacked():
    cells = [layers.SimpleRNNCell(2), layers.LSTMCell(2)]
    return layers.RNN(cells, return_state=True)(words(), initial_state=[floats(2), floats(2), floats(2)])


def bins():
    kind = getattr(layers, "Discretization", None) or layers.experimental.preprocessing.Discretization
    return kind([-0.5, 0.0, 1.0])(fed(np.float32([[-0.7, -0.5], [-0.2, 0], [0.7, 1]])))


def own_stack():
    sys.path.append(os.path.join(FOLDER, "..", "..", "..", "oracle"))
    from keras_layers import Kit, own_objects

    return [own_objects(Kit(2, PACKAGE))["Stack"]()(floats(3))]


MODELS = {
    "keras-2.0.8": {
        "dilation": lambda: [
            layers.SeparableConv2D(1, 3, dilation_rate=2, padding="same")(floats(5, 5, 1)),
            layers.TimeDistributed(layers.SimpleRNN(2))(characters()),
        ]
    },
    "keras-2.1.6": {"stacked": stacked},
    "keras-2.2.4": {
        "several": lambda: [
            layers.Dot(3)([floats(3, 3, 4), floats(3, 3, 4)]),
            layers.BatchNormalization(trainable=False)(floats(2, 2, 3), training=True),
            layers.GlobalAveragePooling1D()(words()),
            layers.SimpleRNN(2, go_backwards=True, **STEPS)(words(), initial_state=floats(2)),
            layers.SimpleRNN(2, unroll=True, **STEPS)(words(), initial_state=floats(2)),
            layers.Bidirectional(layers.GRU(2, **STEPS))(words(), initial_state=[floats(2), floats(2)]),
        ]
    },
    "tensorflow-1.12": {
        "several": lambda: [
            both_ways(**STEPS)(words()),
            layers.Conv2DTranspose(1, 3, dilation_rate=2, padding="same")(floats(5, 5, 1)),
        ]
    },
    "tensorflow-1.13": {
        "last_output": lambda: [both_ways()(words())],
        "unsettled_nested": lambda: [layers.SimpleRNN(2)(keras.Sequential([layers.Dense(2)])(words()))],
    },
    "tensorflow-2.1": {
        "several": lambda: [
            both_ways()(layers.Dense(2)(both_ways(**STEPS)(words()))),
            layers.Dot(3)([floats(3, 3, 4), floats(3, 3, 4)]),
        ],
        "unsettled_steps": lambda: [layers.Dense(2)(both_ways(**STEPS)(words()))],
        "unsettled_words": lambda: [layers.SimpleRNN(2)(layers.TimeDistributed(layers.SimpleRNN(2))(characters()))],
    },
    "tensorflow-2.3": {
        "several": lambda: [*crops(), layers.SimpleRNN(2)(layers.ReLU()(words()))],
        "unsettled_softmax": lambda: [layers.Softmax()(words(3))],
    },
    "tensorflow-2.5": {"bins": lambda: [bins()]},
    "keras-2.13": {"own_stack": own_stack},
    "keras-3.5": {"several": lambda: [*crops(), layers.UpSampling2D(interpolation="bilinear")(pixels())]},
    "keras-3.6": {"several": lambda: [*crops(), bins(), layers.SimpleRNN(2)(keras.ops.cast(words(), "float32"))]},
}

arrays = {}
for name, make in MODELS[RELEASE].items():
    del inputs[:], feeds[:]
    outputs = make()
    model = keras.models.Model(list(inputs), outputs)
    if name != "bins":  # its boundaries are a weight
        model.set_weights([random.uniform(0.1, 0.9, w.shape) - 0.4 * (w.ndim > 1) for w in model.get_weights()])
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.keras" if RELEASE.startswith(("keras-2.13", "keras-3")) else "model.h5")
        model.save(path)
        arrays[f"{name}/file"] = np.fromfile(path, "uint8")
    answers = model.predict_on_batch(list(feeds))
    for side, values in (("in", feeds), ("out", answers if isinstance(answers, (list, tuple)) else [answers])):
        arrays.update({f"{name}/{side}{number:02d}": np.asarray(value) for number, value in enumerate(values)})
np.savez_compressed(os.path.join(FOLDER, RELEASE + ".npz"), **arrays)

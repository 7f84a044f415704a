"""Write one of the ONNX benchmarks' models with real TensorFlow: python onnx_models.py NAME FOLDER.

Each is a TensorFlow 1 checkpoint or a SavedModel, with the input `x` and the output `y`.
"""

import sys

import numpy as np
import tensorflow as tf
import tf_keras as keras

layers, v1 = keras.layers, tf.compat.v1


def _saved_model(folder, model, spec):
    module = tf.Module()
    module.weights = list(model.weights)
    tf.saved_model.save(module, f"{folder}/saved", tf.function(lambda x: {"y": model(x)}, input_signature=[spec]))


def lstm(folder):
    """Two layers of 256 units over a vocabulary of 10,000."""
    stack = [layers.Embedding(10_000, 128), layers.LSTM(256, return_sequences=True), layers.LSTM(256), layers.Dense(10)]
    model = keras.Sequential([keras.Input([None], dtype="int32"), *stack])
    _saved_model(folder, model, tf.TensorSpec([None, None], tf.int32, "x"))


def transformer(folder):
    """Four encoder layers of width 256 with four heads, as in BERT-Mini."""
    ids = keras.Input([128], dtype="int32")
    x = layers.Embedding(10_000, 256)(ids)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, "gelu")(x)))
    _saved_model(folder, keras.Model(ids, layers.Dense(10)(x[:, 0])), tf.TensorSpec([None, 128], tf.int32, "x"))


def big(folder):
    """2.5 GB in 37 dense layers."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4096], "x")
        for number in range(37):
            x = tf.nn.relu(tf.matmul(x, v1.get_variable(f"layer_{number}/kernel", [4096, 4096])))
        tf.identity(x, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, f"{folder}/model")


def picture(folder):
    np.save(f"{folder}/x.npy", np.random.default_rng(0).random((1, 224, 224, 3), np.float32))


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    {"lstm": lstm, "transformer": transformer, "big": big, "picture": picture}[name](folder)

"""Write one of the export benchmarks' models with real TensorFlow: python onnx_models.py NAME FOLDER [SOURCE].

A checkpoint or a SavedModel has the input `x` and the output `y`.
"""

import shutil
import sys
from pathlib import Path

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


def gelu(x):
    """BERT's form. tf2onnx cannot translate the exact one."""
    return tf.nn.gelu(x, approximate=True)


def transformer(folder):
    """Four encoder layers of width 256 with four heads, as in BERT-Mini."""
    ids = keras.Input([128], dtype="int32")
    x = layers.Embedding(10_000, 256)(ids)
    for _ in range(4):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(256)(layers.Dense(1024, gelu)(x)))
    _saved_model(folder, keras.Model(ids, layers.Dense(10)(x[:, 0])), tf.TensorSpec([None, 128], tf.int32, "x"))


def encoder(folder):
    """Twelve layers as nn.TransformerEncoder has them, with the sizes of BERT-Base."""
    x = given = keras.Input([None, 768])
    for _ in range(12):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(12, 64)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(768)(layers.Dense(3072, "gelu")(x)))
    _saved_model(folder, keras.Model(given, x), tf.TensorSpec([None, None, 768], tf.float32, "x"))


def big(folder):
    """2.5 GB in 37 dense layers."""
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4096], "x")
        for number in range(37):
            x = tf.nn.relu(tf.matmul(x, v1.get_variable(f"layer_{number}/kernel", [4096, 4096])))
        tf.identity(x, "y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, f"{folder}/model")


def importable(folder, prefix):
    """A copy of a checkpoint without the recorded shapes, which TensorFlow disputes. tf2onnx fails on the original."""
    meta = v1.MetaGraphDef.FromString(Path(f"{prefix}.meta").read_bytes())
    for node in meta.graph_def.node:
        node.attr.pop("_output_shapes", None)
    Path(folder, "model.meta").write_bytes(meta.SerializeToString())
    for ending in (".index", ".data-00000-of-00001"):
        shutil.copy(prefix + ending, f"{folder}/model{ending}")


def lite(folder):
    """MobileNetV2 as a float32 TFLite file."""
    model, random = keras.applications.MobileNetV2(weights=None), np.random.default_rng(0)
    model.set_weights([random.uniform(0.01, 0.1, weight.shape) for weight in model.weights])
    Path(folder, "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())


def picture(folder):
    np.save(f"{folder}/x.npy", np.random.default_rng(0).random((1, 224, 224, 3), np.float32))


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    {writer.__name__: writer for writer in (lstm, transformer, encoder, big, importable, lite, picture)}[name](
        *arguments
    )

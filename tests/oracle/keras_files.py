"""What Keras 3 and Keras 2 write and load."""

import importlib
import os

import numpy as np


def _model(keras):
    """Most kinds of layer, under names that do not give the kind away."""
    layers = keras.layers
    image, words = keras.Input((6, 6, 3)), keras.Input((5,), dtype="int32")
    x = layers.Conv2D(4, 3, padding="same", name="stem")(image)
    x = layers.BatchNormalization(name="steady")(layers.DepthwiseConv2D(3, depth_multiplier=2, name="thin")(x))
    x = layers.Flatten()(layers.SeparableConv2D(2, 3, name="both")(x))
    y = layers.LayerNormalization(name="level")(layers.Embedding(9, 4, name="table")(words))
    y = layers.LSTM(3, name="memory")(y)
    return keras.Model([image, words], layers.Dense(2, name="head")(layers.Concatenate()([x, y])))


def _inputs():
    return [np.linspace(-1, 1, 216, dtype="f").reshape(2, 6, 6, 3), np.arange(10, dtype="i").reshape(2, 5) % 9]


def write(package, folder, names):
    """Returns the model's weights, by layer and own name, and its output."""
    keras = importlib.import_module(package)
    model = _model(keras)
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(_inputs(), np.ones((2, 2), "f"))
    for name in names:
        path = os.path.join(folder, name)
        if name.endswith(".json"):
            model.save_weights(path, max_shard_size=1000 / 1024**3)
        else:
            (model.save_weights if "weights" in name else model.save)(path)
    own = ((layer, weight) for layer in model.layers for weight in layer.weights)
    weights = {(layer.name, weight.name.split("/")[-1].split(":")[0]): weight.numpy() for layer, weight in own}
    return weights, model(_inputs()).numpy()


def output(package, path):
    keras = importlib.import_module(package)
    if "weights" not in os.path.basename(path):
        return keras.models.load_model(path, compile=path.endswith(".keras"))(_inputs()).numpy()
    model = _model(keras)
    model.load_weights(path)
    return model(_inputs()).numpy()


def bfloat16_layer(path, load):
    import keras

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, dtype="bfloat16")])
    (model.load_weights if load else model.save_weights)(path)
    return model.get_weights()[0]


def corpus_model(path):
    """Each weight under its layer's name and its own."""
    import keras

    model = keras.models.load_model(path, compile=False)
    return {layer.name + "/" + weight.name: weight.numpy() for layer in model.layers for weight in layer.weights}


def _vae():
    import keras

    dense, image, latent = keras.layers.Dense, keras.Input((784,)), keras.Input((2,))
    moments = dense(4)(dense(64, activation="elu")(image))
    return keras.Model([image, latent], [moments, dense(784, activation="sigmoid")(dense(64, "tanh")(latent))])


def blank_vae(path):
    _vae().save_weights(path)


def run_vae(path, image, latent):
    model = _vae()
    model.load_weights(path)
    return [value.numpy() for value in model([image, latent])]


def traced_module(folder, x):
    """A SavedModel whose square weights have names that say the wrong thing."""
    import tensorflow as tf

    module = tf.Module()
    module.kernel, module.embeddings = (tf.Variable(tf.random.normal((4, 4), seed=seed)) for seed in (1, 2))
    inner = tf.function(lambda rows: tf.matmul(rows, module.embeddings))
    module.call = tf.function(lambda ids: inner(tf.gather(module.kernel, ids)), [tf.TensorSpec([None], tf.int32)])
    tf.saved_model.save(module, folder)
    return module.call(x).numpy()

"""Models with a layer of their author's, and running the lines that tfckpt's error gives for them."""

import os
import sys
import types

import numpy as np
from keras_layers import Kit


def _class_for(keras, name):
    def call(self, x):
        return x * x

    return type(name, (keras.layers.Layer,), {"call": call})


def halved(x):
    return x / 2


def write(release, path, name="Squared"):
    """The class leaves the dtype and the shape unknown for the layers after it. Gives an input and its output."""
    keras = Kit(release).keras
    layers, image = keras.layers, keras.Input((4, 3))
    hidden = _class_for(keras, name)(name="own")(layers.Dense(3, activation=halved)(image))
    hidden = layers.BatchNormalization(axis=1, name="a_norm")(layers.Permute((2, 1))(hidden))
    model = keras.Model(image, layers.Dense(2)(layers.Flatten()(hidden)))
    if path.endswith(".json"):
        with open(path, "w") as out:
            out.write(model.to_json())
        model.save_weights(path[: -len(".json")] + (".weights.h5" if release == 3 else ".h5"))
    else:
        model.save(path)
    x = np.random.RandomState(0).rand(2, 4, 3).astype("float32")
    return x, np.asarray(model(x))


def follow(release, lines, folder):
    """Run the lines in the folder, with a module `your_code` that has the class and the activation."""
    module = sys.modules["your_code"] = types.ModuleType("your_code")
    module.Squared, module.halved = _class_for(Kit(release).keras, "Squared"), halved
    before = os.getcwd()
    os.chdir(folder)
    try:
        exec(lines, {})  # noqa: S102 - the test wrote the model
    finally:
        os.chdir(before)
        del sys.modules["your_code"]

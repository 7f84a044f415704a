"""Models whose outputs are Lambda layers, one for each function's source."""

import linecache
import os

import numpy as np
from keras_layers import Kit, randomise

SHAPE = (3, 4, 6, 3)


def scope_of(k):
    import math

    import tensorflow as tf

    libraries = {"np": np, "tf": tf, "math": math, "keras": k.keras, "ops": getattr(k.keras, "ops", None)}
    return {"k": k, "K": tf.keras.backend if k.release == 3 else k.keras.backend, "__name__": "__main__", **libraries}


def _output(k, source, names):
    """The source is a `lambda` of one picture, or a `def` named `f`, or else an expression that calls layers."""
    scope = {**scope_of(k), **names}
    if source.startswith("def "):
        exec(source, scope)  # noqa: S102 - the cases are our own
        return k.Lambda(scope["f"])(names["x"])
    linecache.cache["case.py"] = len(source), None, [source], "case.py"  # Keras shows the source of an activation
    made = eval(compile(source, "case.py", "eval"), scope)  # noqa: S307
    return k.Lambda(made)(names["x"]) if source.startswith("lambda") else made


def write(release, sources, path):
    """Gives the model's inputs and its outputs. `x` and `y` are pictures, `n` has integers and `m` has a mask."""
    k = Kit(release)
    names = {name: k.fed(k.random.uniform(-3, 3, SHAPE).astype("float32")) for name in "xy"}
    names.update(n=k.words(free=()), m=k.masked())
    used = [k.Activation("linear")(tensor) for tensor in names.values()]
    model = k.keras.Model(k.inputs, [_output(k, source, names) for source in sources] + used)
    randomise(model, k.random)
    model.save(os.fspath(path))
    outputs = [np.asarray(y) for y in model.predict_on_batch(k.feeds)]
    if release == 1:
        k.keras.backend.clear_session()
    return k.feeds, outputs

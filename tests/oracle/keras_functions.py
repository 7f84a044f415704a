"""Op layers, and the layers where dtypes or masks matter, on inputs of every kind.

A case is an expression, and the kinds of its inputs `x` and `y`. Both have the shape [3, 4, 3].
`image(x)` makes pictures of one, and `w(*shape)` is a constant.
"""

import os

import numpy as np
from keras_layers import Kit, randomise

SHAPE = (3, 4, 3)
_EXTREMES = [0.0, -0.0, 0.5, 1.5, 2.5, -0.5, 1e-20, -1e-20, 1e20, -1e20, 100.0, -100.0, np.inf, -np.inf]


def _input(k, kind):
    """`kind` is a dtype, `extreme` floats, `masked` floats that come with a mask, or `words` with zeros among them."""
    if kind == "masked":
        counted = k.random.permutation([[1, 1, 0, 0], [0, 1, 0, 1], [1, 1, 1, 0]])
        return k.Masking()(k.fed((k.random.uniform(0.1, 1, SHAPE) * counted[..., None]).astype("float32")))
    if kind == "words":
        return k.fed(k.random.randint(0, 3, SHAPE).astype("int32") * (k.random.rand(*SHAPE[:2], 1) > 0.3))
    if kind == "extreme":
        values = k.random.choice(_EXTREMES, SHAPE).astype("float32")
        values[0, 0] = -np.inf
    elif kind == "bool":
        values = k.random.rand(*SHAPE) > 0.5
    elif kind.startswith("float"):
        values = k.random.uniform(-3, 3, SHAPE).astype(kind)
    else:
        numbers = [1, 2, 3, 7, 100, 127, *([200, 255] if kind.startswith("u") else [-1, -3, -128])]
        values = k.random.choice(numbers, SHAPE).astype(kind)
    return k.fed(values)


def _kernel(*shape):
    return np.random.RandomState(len(shape)).uniform(-1, 1, shape).astype("float32")


def _image(x):
    """With the shape [3, 4, 4, 3]."""
    return x[:, :, None] - x[:, None, ::-1, ::-1]


def _scope(k):
    import tensorflow as tf

    modules = {"k": k, "np": np, "tf": tf, "v1": tf.compat.v1, "ops": getattr(k.keras, "ops", None)}
    return {**modules, "w": _kernel, "image": _image}


def _output(k, expression, kinds, shared):
    """A case with a mask has inputs of its own, and ends in a layer that shows which mask arrives."""
    names = {}
    for name, kind in zip("xy", kinds.split()):
        if kind == "masked" or (name, kind) not in shared:
            shared[name, kind] = _input(k, kind)
        names[name] = shared[name, kind]
    y = eval(expression, {**_scope(k), **names})  # noqa: S307 - the cases are our own
    return k.GlobalAveragePooling1D()(y) if "masked" in kinds else y


def _model(release, cases):
    k, shared = Kit(release), {}
    outputs = [_output(k, *case, shared) for case in cases]
    model = k.keras.Model(k.inputs, outputs)
    randomise(model, k.random)
    return model, k.feeds


def runs(release, cases):
    """The cases that Keras can build and run."""
    found = []
    for case in cases:
        try:
            model, feeds = _model(release, [case])
            model(feeds, training=False)
        except Exception:
            continue
        found.append(case)
    return found


def write(release, cases, folder):
    """One model with an output for each case. Gives its file, its inputs and its outputs."""
    model, feeds = _model(release, cases)
    path = os.path.join(folder, "model.keras" if release == 3 else "model.h5")
    model.save(path)
    outputs = model.predict_on_batch(feeds)
    return path, feeds, [np.asarray(y) for y in (outputs if isinstance(outputs, (list, tuple)) else [outputs])]

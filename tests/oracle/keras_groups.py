"""Models in whose .keras files the numbers of the groups are not simply those of the layers.

`python keras_groups.py ../formats/keras213`, with TensorFlow 2.13.1, records that release's files.
"""

import sys

import numpy as np


def stack(keras):
    L = keras.layers
    layers = [L.Dense(4, name="a"), L.Dense(4, name="b"), L.TimeDistributed(L.Dense(4)), L.TimeDistributed(L.ReLU())]
    layers += [L.TimeDistributed(L.Dense(4)), L.RNN([L.GRUCell(4), L.GRUCell(4)]), L.Dense(4, name="c")]
    return keras.Sequential([keras.Input((5, 4)), *layers])


def shared(keras):
    """A Sequential holds a layer that the model around it uses too."""
    L = keras.layers
    x, twice = keras.Input((5, 4)), L.Dense(4, name="twice")
    inner = keras.Sequential([keras.Input((5, 4)), L.Dense(4), twice, L.Dense(4)])
    return keras.Model(x, L.Dense(4)(L.Dense(4)(twice(inner(x)))))


def lookups(keras):
    L = keras.layers
    ids, layers = (
        keras.Input((5,), dtype="int64"),
        [L.IntegerLookup(vocabulary=words) for words in (None, [3, 1], None)],
    )
    layers[0].adapt([1, 2, 2, 3, 3, 3])
    layers[2].adapt([2, 2, 2, 1, 1, 3])
    return keras.Model(ids, L.Concatenate()([L.Embedding(4, 2)(layer(ids)) for layer in layers]))


def write(package, name, path):
    """The model, and beside it an .npz file of an input and the output."""
    model, random = globals()[name](__import__(package)), np.random.RandomState(0)
    for weight in model.trainable_weights:
        weight.assign(random.uniform(-0.6, 0.6, weight.shape))
    x = random.randint(0, 5, (2, 5)) if name == "lookups" else random.randn(2, 5, 4).astype("f")
    model.save(path)
    np.savez(path[: -len(".keras")], x=x, y=model(x))


if __name__ == "__main__":
    for each in ("stack", "shared", "lookups"):
        write("keras", each, f"{sys.argv[1]}/{each}.keras")

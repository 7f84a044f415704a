"""Random functional models, with branches, shared and nested layers, and sizes that are left open."""

import os
import random

import numpy as np
from keras_layers import Kit, answers, randomise


def _spatial(k, choose, x):
    rank = len(x.shape) - 2
    window, stride = choose.randint(1, 3), choose.randint(1, 3)
    sliding = {"strides": stride, "padding": choose.choice(["same", "valid"])}
    name, args, options = choose.choice(
        [
            ("Conv{}D", (choose.randint(1, 4), window), sliding),
            ("Conv{}D", (2, window), {"dilation_rate": 2, "padding": sliding["padding"]}),
            ("Conv{}DTranspose", (choose.randint(1, 4), window), sliding),
            ("DepthwiseConv{}D", (window,), {**sliding, "depth_multiplier": choose.randint(1, 2)}),
            ("SeparableConv{}D", (3, window), {"dilation_rate": stride, "padding": sliding["padding"]}),
            ("MaxPooling{}D", (window,), sliding),
            ("AveragePooling{}D", (window,), sliding),
            ("ZeroPadding{}D", ((window, 0),), {}),
            ("Cropping{}D", ((0, 1),), {}),
            ("UpSampling{}D", (stride,), {}),
            ("GlobalAveragePooling{}D", (), {"keepdims": choose.random() < 0.5}),
        ]
    )
    return getattr(k, name.format(rank))(*args, **options)


def _layer(k, choose, x):
    rank, units = len(x.shape), choose.randint(1, 5)
    makers = [
        lambda: k.Dense(units),
        k.BatchNormalization,
        k.LayerNormalization,
        lambda: k.keras.Sequential([k.Dense(units), k.Activation("tanh")]),
        lambda: k.Permute(choose.sample(range(1, rank), rank - 1)),
    ]
    if None not in x.shape[1:]:
        makers += [k.Flatten, k.PReLU, lambda: k.Reshape((-1, x.shape[-1]))]
    if rank == 2:
        makers += [lambda: k.RepeatVector(units)]
    if rank == 3:
        cell = choose.choice([k.LSTM, k.GRU, k.SimpleRNN])
        makers += [
            lambda: cell(units, return_sequences=units > 2),
            lambda: k.Bidirectional(cell(units, return_sequences=True)),
        ]
    if rank == 4:
        makers += [lambda: k.TimeDistributed(k.Conv1D(units, 1))]
    if rank in (3, 4):
        makers += [lambda: _spatial(k, choose, x)] * 6
    return choose.choice(makers)()


def _grow(k, choose, tensors):
    x = choose.choice(tensors[-3:])
    alike = [other for other in tensors if other.shape[:-1] == x.shape[:-1] and None not in other.shape[1:]]
    if alike and choose.random() < 0.25:
        return k.Concatenate()([x, choose.choice(alike)])
    if len(x.shape) == 3 and choose.random() < 0.15:
        return k.MultiHeadAttention(2, choose.randint(1, 3))(x, x)
    layer = _layer(k, choose, x)
    return k.Add()([layer(x), layer(x)]) if choose.random() < 0.15 else layer(x)


def write(release, seed, folder):
    """Gives the file, its inputs, and for the output of each layer its values and the shape that Keras states."""
    k, choose = Kit(release), random.Random(seed)
    sizes = [choose.randint(9, 14) for _ in range(choose.randint(1, 2))]
    tensors = [k.floats(*sizes, choose.randint(1, 3), free=[1] * (choose.random() < 0.4))]
    while len(tensors) < 9:
        try:
            y = _grow(k, choose, tensors)
            runs = np.size(k.keras.Model(k.inputs, y)(k.feeds)) > 0
        except Exception:  # the input has become too small for the layer
            continue
        if runs and y.shape[-1] is not None:
            tensors.append(y)
    model = k.keras.Model(k.inputs, tensors[1:])
    randomise(model, k.random)
    path = os.path.join(folder, f"{seed}.keras" if release == 3 or seed % 2 else f"{seed}.h5")
    model.save(path)
    return path, k.feeds, answers(model, k.feeds, release), [tuple(y.shape) for y in tensors[1:]]

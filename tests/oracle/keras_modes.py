"""Keras 2 models whose layers are called with `training=True`, or that hand masks to the author's own code."""

import numpy as np
from keras_layers import Kit, answers, own_objects, randomise


def _calls(k, mode, untrained):
    row, steps, image = k.floats(4), k.floats(3, 4), k.floats(2, 2, 3)
    yield from (layer(row, training=mode) for layer in (k.Dropout(0.5), k.GaussianNoise(1.0), k.BatchNormalization()))
    yield k.GRU(2, dropout=0.5)(steps, training=mode)
    yield k.RandomFlip()(k.BatchNormalization()(image, training=mode), training=mode)
    yield from (k.BatchNormalization(name=name)(x, training=True) for name, x in zip(untrained, (image, k.masked())))
    yield k.Dropout(0.5)(k.Dense(2)(row))


def fixed_in_training(path):
    """Two batch norms never updated their statistics. Gives the inputs, and the answers with only those two on."""
    models, untrained = [], ("fresh", "fresh_masked")
    for mode in (True, False):
        k = Kit(2)
        outputs = list(_calls(k, mode, untrained))
        models.append(k.keras.Model(k.inputs, outputs))
        randomise(models[-1], k.random)
        for layer in map(models[-1].get_layer, untrained):
            gamma, beta, mean, _ = layer.get_weights()
            layer.set_weights([gamma, beta, np.zeros_like(mean), np.ones_like(mean)])
    models[0].save(path)
    return k.feeds, answers(models[1], k.feeds, 2)


def _same(mask):
    return mask


def with_masks_for_own_code(path, case):
    k = Kit(2)
    x, own = k.masked(), own_objects(k)
    if case == "after_a_recurrent_layer":
        y = own["MaskedSum"]()(k.SimpleRNN(2, return_sequences=True)(x))
    elif case == "through_two_recurrent_layers":
        y = k.SimpleRNN(2)(k.SimpleRNN(2, return_sequences=True)(own["Scale"]()(x)))
    else:
        y = k.SimpleRNN(2)(k.Lambda(lambda value: 2 * value, mask=lambda _, mask: _same(mask))(x))
    model = k.keras.Model(k.inputs, y)
    randomise(model, k.random)
    model.save(path)
    return k.feeds, answers(model, k.feeds, 2)


def with_clashing_names(path):
    k = Kit(2)
    inputs = [k.keras.Input((4,), name=name) for name in ("a/b", "a_b")]
    k.keras.Model(inputs, k.Subtract(name="c/d")(inputs)).save(path)

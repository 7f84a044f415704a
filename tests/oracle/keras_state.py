"""Keras models with optimizer state, and what Keras itself knows about that state."""

import importlib
import os

import numpy as np


def _stack(keras):
    """Several layers of equal shapes, under names that are not their positions."""
    layers = keras.layers
    x = image = keras.Input((4,))
    for number in (1, 2, 3):
        x = layers.Dense(4, name=f"dense_{number}")(x)
        x = layers.BatchNormalization(name=f"steady_{number}")(x)
    return keras.Model(image, layers.Dense(3, name="head")(x))


def _frozen(keras):
    model = _stack(keras)
    model.get_layer("dense_2").trainable = False
    return model


def _nested(keras):
    layers = keras.layers
    inner = keras.Sequential([keras.Input((2, 2)), layers.Bidirectional(layers.GRU(2, return_sequences=True))])
    x = image = keras.Input((4,))
    x = inner(layers.Reshape((2, 2))(x))
    x = layers.Attention(use_scale=True)([x, layers.MultiHeadAttention(2, 3)(x, x)])
    return keras.Model(image, layers.Dense(3, name="head")(layers.Flatten()(x)))


def _subclassed(keras):
    class Depth(keras.Model):
        def __init__(self, **options):
            super().__init__(**options)
            self.depth_optimizer = keras.layers.Dense(4)
            self.box_tracker = keras.layers.Dense(4)
            self.seed_generator = keras.layers.Dense(4)
            self.head = keras.layers.Dense(3, name="head")

        def call(self, x):
            return self.head(self.seed_generator(self.box_tracker(self.depth_optimizer(x))))

    return Depth()


def _model(package, kind, optimizer, options):
    keras = importlib.import_module(package)
    model = {"stack": _stack, "frozen": _frozen, "nested": _nested, "subclassed": _subclassed}[kind](keras)
    model(np.zeros((1, 4), "f"))
    trainer = getattr(keras.optimizers, optimizer)(**options)
    model.compile(keras.mixed_precision.LossScaleOptimizer(trainer) if kind == "frozen" else trainer, "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def write(package, kind, optimizer, options, folder, names):
    """Gives each weight its number as its value, and each slot that number plus a fraction: .25 for an average.

    Returns the weights by layer and own name.
    """
    keras = importlib.import_module(package)
    base = next(cls for cls in keras.optimizers.Adam.__mro__ if "add_variable_from_reference" in vars(cls))
    original, made = base.add_variable_from_reference, []

    def recording(self, *args, **kwargs):
        arguments = [*args, *kwargs.values()]
        made.append((original(self, *args, **kwargs), arguments[0], arguments[1] == "average"))
        return made[-1][0]

    base.add_variable_from_reference = recording
    try:
        model = _model(package, kind, optimizer, options)
    finally:
        base.add_variable_from_reference = original
    for number, weight in enumerate(model.weights, 1):
        weight.assign(np.full(weight.shape, number, "f"))
    for slot, weight, is_average in made:
        slot.assign(weight.numpy() + (0.25 if is_average else 0.5))
    for name in names:
        (model.save_weights if "weights" in name else model.save)(os.path.join(folder, name))
    own = ((layer, weight) for layer in model.layers for weight in layer.weights)
    return {f"{layer.name}/{weight.name.split('/')[-1].split(':')[0]}": weight.numpy() for layer, weight in own}


def load_with_head(path, classes):
    """The last weight and its last slot, as a compiled Keras 3 model with this many classes loads them."""
    import keras

    body = _stack(keras)
    model = keras.Model(body.input, keras.layers.Dense(classes, name="head")(body.layers[-2].output))
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.load_weights(path)
    return model.weights[-1].numpy(), model.optimizer.variables[-1].numpy()


def load_subclassed(path):
    import keras

    model = _subclassed(keras)
    model(np.zeros((1, 4), "f"))
    model.load_weights(path)
    return [float(weight.numpy().flat[0]) for weight in model.weights]


def write_pickled(path):
    import tf_keras
    from tf_keras.src.saving import saving_lib

    saving_lib.save_model(_stack(tf_keras), path, weights_format="npz")

"""Keras models that are saved in parts: the config in one file, and the weights in others."""

import os

import numpy as np
import tensorflow as tf

_STATISTICS = [np.array([0.1, 0.2, 0.3, 0.4]), np.array([4.0, 3, 2, 1]), np.array(5)]


def _keras(package):
    return tf.keras if package == "tf.keras" else __import__(package)


def chain(keras):
    """Look-alike layers, one after another."""
    layers = keras.layers
    square = [layers.Dense(4, activation=activation) for activation in ("tanh", "relu", "sigmoid")]
    return keras.Sequential([keras.Input((4,)), *square, layers.Dropout(0.1), layers.Dense(3, name="head")])


def twins(keras, swapped=False):
    """Two branches that only their activations tell apart. They may be made in the other order."""
    layers, x = keras.layers, keras.Input((4,))
    made = {name: layers.Dense(4, activation=name) for name in (("relu", "tanh") if swapped else ("tanh", "relu"))}
    return keras.Model(x, layers.Dense(3, name="head")(layers.Concatenate()([made["tanh"](x), made["relu"](x)])))


def swapped_twins(keras):
    return twins(keras, swapped=True)


def convolutions(keras):
    layers, x = keras.layers, keras.Input((8, 8, 3))
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, padding="same")(x))
    y = layers.PReLU(shared_axes=[1, 2])(layers.DepthwiseConv2D(3, depth_multiplier=2)(y))
    y = layers.Conv2DTranspose(4, (2, 3))(layers.SeparableConv2D(5, 2)(y))
    y = layers.BatchNormalization()(layers.Conv2D(4, 3, use_bias=False)(y))
    return keras.Model(x, layers.Dense(3, name="head")(layers.Flatten()(y)))


def nested(keras, frozen=(0, 1)):
    """An .h5 file lists the frozen layers of the inner model last."""
    layers, x = keras.layers, keras.Input((4,))
    inner = [layers.Dense(4, activation="tanh"), layers.BatchNormalization()]
    inner += [layers.Dense(4, activation="relu"), layers.BatchNormalization(), layers.Dense(5)]
    base = keras.Sequential([keras.Input((4,)), *inner], name="base")
    for number in frozen:
        inner[number].trainable = False
    return keras.Model(x, layers.Dense(3, name="head")(base(x)))


def thawed(keras):
    return nested(keras, frozen=())


def shared(keras):
    """One layer is called twice, and another is in two models."""
    layers, x = keras.layers, keras.Input((4,))
    twice, both = layers.Dense(4, activation="tanh"), layers.Dense(4, activation="sigmoid")
    towers = []
    for width in (5, 6):
        own = keras.Input((4,))
        towers.append(keras.Model(own, layers.Dense(width)(both(own))))
    y = twice(twice(x))
    return keras.Model(x, layers.Dense(3, name="head")(layers.Concatenate()([tower(y) for tower in towers])))


def recurrent(keras):
    layers, x = keras.layers, keras.Input((5, 4))
    y = layers.Bidirectional(layers.LSTM(2, return_sequences=True))(x)
    y = layers.GRU(4, return_sequences=True)(layers.GRU(4, return_sequences=True)(y))
    y = layers.TimeDistributed(layers.Dense(6))(y)
    return keras.Model(x, layers.Dense(3, name="head")(layers.RNN([layers.LSTMCell(3), layers.SimpleRNNCell(2)])(y)))


def masked(keras):
    layers = keras.layers
    both = [layers.Bidirectional(layers.LSTM(2, return_sequences=is_first)) for is_first in (True, False)]
    return keras.Sequential([keras.Input((3, 2)), layers.Masking(), *both])


def masked_graph(keras):
    x = y = keras.Input((3, 2))
    for layer in masked(keras).layers:
        y = type(layer).from_config(layer.get_config())(y)
    return keras.Model(x, y)


def normalised(keras):
    return keras.Sequential([keras.Input((4,)), keras.layers.Normalization(), keras.layers.Dense(3)])


def attention(keras):
    layers, x = keras.layers, keras.Input((5, 4))
    y = layers.Normalization()(x)
    for _ in range(2):
        y = layers.LayerNormalization()(y + layers.MultiHeadAttention(2, 2)(y, y))
    y = layers.EinsumDense("abc,cd->abd", (None, 6), bias_axes="d")(y)
    return keras.Model(x, layers.Dense(3, name="head")(layers.GlobalAveragePooling1D()(y)))


def _fill(model, seed):
    """A Normalization has the same statistics for any seed, as it does throughout a training run."""
    random = np.random.RandomState(seed)
    for layer in model.layers:
        lowest = [0.5 if "variance" in weight.name else -1 for weight in layer.weights]
        values = [random.uniform(low, 1, old.shape) for low, old in zip(lowest, layer.get_weights())]
        layer.set_weights(_STATISTICS if type(layer).__name__ == "Normalization" else values)
        if hasattr(layer, "finalize_state"):
            layer.finalize_state()
    return model


def answer(model, x):
    return np.asarray(model(x)) if tf.executing_eagerly() else model.predict(x)


def _save(model, path):
    name = os.path.basename(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if name.endswith(".json") and not name.endswith(".weights.json"):
        with open(path, "w") as file:
            file.write(model.to_json())
    elif name.endswith(".weights.json"):
        model.save_weights(path, max_shard_size=max(np.prod(weight.shape) for weight in model.weights) * 5 / 2**30)
    elif name == "training":
        tf.train.Checkpoint(model=model, optimizer=model.optimizer, step=tf.Variable(7)).write(path)
    elif name == "saved" and hasattr(model, "_functional" if type(model).__name__ == "Sequential" else "_operations"):
        model.export(path, verbose=False)
    elif name.startswith(("whole", "saved")):
        model.save(path)
    else:
        model.save_weights(path)


def write(package, name, folder, weights, graphs, graph_of=None, trained=False):
    """Gives x and y. The `graphs` get other values, and with `graph_of` a new model's later counters."""
    keras = _keras(package)
    keras.backend.clear_session()
    model = _fill(globals()[name](keras), 0)
    x = np.random.RandomState(1).rand(2, *model.input_shape[1:]).astype("float32")
    x[0, -1] = 0  # a step to be masked
    model.compile("adam", "mse", **({"run_eagerly": True} if tf.executing_eagerly() else {}))
    if trained:
        model.train_on_batch(x, np.zeros((2, 3), "float32"))
    for file in weights:
        _save(model, os.path.join(str(folder), file))
    y = answer(model, x)
    other = _fill(globals()[graph_of](keras) if graph_of else model, 1)
    for file in graphs:
        _save(other, os.path.join(str(folder), file))
    return x, y


def loaded(package, path, x, config=None):
    """The answer of a whole model, or of some weights in the model of a JSON file."""
    keras = _keras(package)
    if config is None:
        return answer(keras.models.load_model(str(path)), x)
    with open(str(config)) as file:
        model = keras.models.model_from_json(file.read())
    model.load_weights(str(path))
    return answer(model, x)


def write_subclass(folder, is_in_order):
    """A class that makes two look-alike layers, and uses them in either order. Gives an input and its answer.

    The weights are from one model of that class. The SavedModel is from another, and the JSON from a Sequential.
    """
    keras = _keras("tf_keras")

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.one, self.two, self.out = (keras.layers.Dense(units, "tanh") for units in (4, 4, 2))

        def call(self, x):
            return self.out(self.two(self.one(x)) if is_in_order else self.one(self.two(x)))

    x, model, other = np.float32([[1, -2, 3, 0.5]]), Net(), Net()
    y, _ = model(x).numpy(), other(x)
    for name in ("a.h5", "b.weights.h5", "ckpt"):
        model.save_weights(os.path.join(folder, name))
    other.save(os.path.join(folder, "saved"))
    plain = keras.Sequential([keras.Input((4,)), *(keras.layers.Dense(units, "tanh") for units in (4, 4, 2))])
    with open(os.path.join(folder, "plain.txt"), "w") as file:
        file.write(plain.to_json())
    return x, y

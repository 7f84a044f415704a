"""Keras models to save in every way and then to fill in memory. Each has layers of equal shapes, which could swap."""

import importlib
import os

import numpy as np
import tensorflow as tf


def chain(keras):
    L = keras.layers
    layers = [L.Conv2D(4, 3, activation="relu"), L.BatchNormalization(), L.Conv2D(4, 1), L.DepthwiseConv2D(2)]
    layers += [L.Conv2D(4, 1), L.Flatten(), L.Dense(6, activation="tanh"), L.Dense(6, activation="tanh"), L.Dense(6)]
    return keras.Sequential([keras.Input((6, 5, 2)), *layers])


def plain(keras):
    L = keras.layers
    layers = [L.Conv2D(3, 2, activation="relu"), L.DepthwiseConv2D(2, depth_multiplier=2), L.Conv2DTranspose(6, 2)]
    return keras.Sequential([keras.Input((5, 4, 3)), *layers, L.Flatten(), L.Dense(6, activation="tanh"), L.Dense(6)])


def branches(keras, swapped=False):
    L, x = keras.layers, keras.Input((5,))
    shared, y = L.Dense(5), L.Normalization()(x)
    first, second = [L.Dense(5), L.Dense(5)][:: -1 if swapped else 1]
    left, right = L.Activation("relu")(first(y)), L.Activation("tanh")(second(y))
    inner = keras.Sequential([keras.Input((10,)), L.Dense(5, activation="tanh"), L.Dense(5)])
    return keras.Model(x, shared(shared(inner(L.Concatenate()([left, right])))))


def swapped_branches(keras):
    return branches(keras, swapped=True)


def recurrent(keras, **gru):
    L = keras.layers
    layers = [L.Bidirectional(L.LSTM(2, return_sequences=True)), L.Bidirectional(L.LSTM(2, return_sequences=True))]
    layers += [L.GRU(4, return_sequences=True, **gru), L.SimpleRNN(4), L.Dense(4)]
    return keras.Sequential([keras.Input((3, 4)), *layers])


def old_gru(keras):
    return recurrent(keras, reset_after=False)


def _block_class(keras):
    L = keras.layers

    class Block(L.Layer):
        def __init__(self, **options):
            super().__init__(**options)
            self.att = L.MultiHeadAttention(2, 2)
            self.ffn = keras.Sequential([L.Dense(4, activation="relu"), L.Dense(4)])
            self.norm1, self.norm2 = L.LayerNormalization(epsilon=1e-5), L.LayerNormalization(epsilon=1e-5)

        def call(self, x):
            x = self.norm1(x + self.att(x, x))
            return self.norm2(x + self.ffn(x))

    return Block


def transformer(keras):
    block, x = _block_class(keras), keras.Input((3, 4))
    return keras.Model(x, keras.layers.Dense(4)(block()(block()(x))))


def wrapped(keras):
    class Wrapper(keras.layers.Layer):
        def __init__(self):
            super().__init__()
            self.inner = keras.layers.Dense(4, activation="tanh")

        def call(self, x):
            return self.inner(x)

    return keras.Sequential([keras.Input((4,)), Wrapper(), keras.layers.Dense(4)])


def ported(keras):
    """`wrapped`, as a class that makes its layers in another order than it uses them."""

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.second, self.first = keras.layers.Dense(4), keras.layers.Dense(4, activation="tanh")

        def call(self, x):
            self.features = self.first(x)
            return self.second(self.features)

    model = Net()
    model(np.zeros((1, 4), "float32"))
    return model


def subclassed(keras, reordered=False):
    L = keras.layers

    class Gate(L.Layer):
        def build(self, shape):
            self.up = self.add_weight(name="up", shape=(4, 4))
            self.down = self.add_weight(name="down", shape=(4, 4))

        def call(self, x):
            return (x @ self.up) * (x @ self.down)

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            for name in ["encode", "decode"][:: -1 if reordered else 1]:
                setattr(self, name, L.Dense(4, activation="tanh"))
            self.blocks = [L.Dense(4, activation="tanh"), L.Dense(4, activation="tanh")]
            self.gate, self.out = Gate(), L.Dense(4)

        def call(self, x):
            x = self.encode(x)
            for block in self.blocks:
                x = block(x)
            return self.out(self.decode(self.gate(x)))

    model = Net()
    model(np.zeros((1, 4), "float32"))
    return model


def reordered_subclass(keras):
    return subclassed(keras, reordered=True)


def autoencoder(keras, classes=4):
    """Keras 2 lists the layers of a dict by their keys, and Keras 3 as they were made."""
    L = keras.layers

    class Autoencoder(keras.Model):
        def __init__(self):
            super().__init__()
            self.encoder = keras.Sequential([keras.Input((4,)), L.Dense(4, activation="tanh"), L.Dense(4)])
            self.heads = {"b": L.Dense(4, activation="tanh"), "a": L.Dense(4)}
            self.final, self.tracker = L.Dense(classes), keras.metrics.Mean(name="loss")

        def call(self, x):
            return self.final(self.heads["a"](self.heads["b"](self.encoder(x))))

    model = Autoencoder()
    model(np.zeros((1, 4), "float32"))
    return model


def autoencoder_with_new_head(keras):
    return autoencoder(keras, classes=3)


def columns(keras):
    """Two convolutions side by side, whose columns are the steps of a GRU."""
    L, x = keras.layers, keras.Input((4, 5, 2))
    picture = L.Concatenate()([L.Conv2D(3, 2)(x), L.Conv2D(2, 2)(x)])
    return keras.Model(x, L.GRU(4)(L.Reshape((4, 15))(L.Permute((2, 1, 3))(picture))))


def generator(keras):
    L = keras.layers
    layers = [L.Dense(24), L.BatchNormalization(epsilon=1e-5, scale=False), L.ReLU(), L.Reshape((2, 3, 4))]
    return keras.Sequential([keras.Input((5,)), *layers, L.Conv2DTranspose(4, 2, strides=2)])


def published_lstm(keras):
    L = keras.layers
    return keras.Sequential([keras.Input((784,)), L.Reshape((28, 28)), L.LSTM(128), L.Dense(10)])


def _input_of(model):
    shape = model.inputs[0].shape[1:] if getattr(model, "inputs", None) else (4,)
    return np.random.RandomState(1).randn(2, *shape).astype("float32")


def _numbers(value):
    return value.detach().numpy() if hasattr(value, "detach") else np.asarray(value)


def _save(model, kind, path):
    if kind == "ckpt":
        tf.train.Checkpoint(model=model, step=tf.Variable(3)).write(path)
    elif kind == "saved_model":
        tf.saved_model.save(model, path) if "tf_keras" in str(type(model).__mro__) else model.export(
            path, verbose=False
        )
    elif kind in ("pb", "tflite"):
        from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

        function = tf.function(model).get_concrete_function(tf.TensorSpec(_input_of(model).shape))
        frozen = convert_variables_to_constants_v2(function)
        if kind == "pb":
            content = frozen.graph.as_graph_def().SerializeToString()
        else:
            content = tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert()
        with open(path, "wb") as file:
            file.write(content)
    elif kind in ("keras", "h5"):
        model.save(path)
    else:
        model.save_weights(path)


def write(package, name, folder, kinds):
    """Saves the model with random weights as `folder/m.KIND` for each kind. Gives an input and its output."""
    model, random = globals()[name](importlib.import_module(package)), np.random.RandomState(0)
    for weight in model.weights:
        values = random.uniform(0.5 if "variance" in weight.name else -0.8, 0.8, tuple(weight.shape))
        weight.assign(
            values.astype("float32") if weight.shape else np.array(7, getattr(weight.dtype, "name", weight.dtype))
        )
    for layer in model.layers:
        if hasattr(layer, "adapt"):
            layer.finalize_state()
    for kind in kinds:
        _save(model, kind, os.path.join(str(folder), "m." + kind))
    return _input_of(model), _numbers(model(_input_of(model)))


def fill(package, name, sources, x=None, **options):
    """For each source: the output and the record, or the error and whether the weights are as they were."""
    import tfckpt

    model, results = globals()[name](importlib.import_module(package)), []
    before = model.get_weights()
    for source in sources:
        model.set_weights(before)
        try:
            loaded = tfckpt.load_into(model, source, **options)
            results.append({"output": _numbers(model(_input_of(model) if x is None else x)), **loaded})
        except tfckpt.Error as error:
            is_unchanged = all(np.array_equal(a, b) for a, b in zip(before, model.get_weights()))
            results.append({"error": str(error), "is_unchanged": is_unchanged})
    return results


def traces_left(source):
    """What following the calls of a subclassed model has left in it."""
    import keras

    import tfckpt

    model = ported(keras)
    before = dict(vars(model))
    tfckpt.load_into(model, source)
    changed = [name for name, value in vars(model).items() if value is not before.get(name)]
    return changed + [layer.name for layer in model.layers if layer._inbound_nodes]


def fill_unbuilt(package, source):
    import tfckpt

    keras = importlib.import_module(package)
    try:
        tfckpt.load_into(keras.Sequential([keras.layers.Dense(3)]), source)
    except tfckpt.UsageError as error:
        return str(error)

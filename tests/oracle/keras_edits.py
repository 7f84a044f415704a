"""Keras models to edit, and what Keras makes of the results."""

import functools
import importlib
import warnings

import numpy as np


def _keras(package):
    return importlib.import_module(package)


def head(keras, size):
    layers = keras.layers
    stack = [layers.Dense(5, "tanh", name="hidden"), layers.Dense(size, name="it"), layers.Activation("linear")]
    return keras.Sequential([keras.Input((4,), name="x"), *stack])


def convolution(keras, size):
    layers = keras.layers
    x = image = keras.Input((6, 6, 2), name="x")
    x = layers.BatchNormalization(name="norm")(layers.Conv2D(size, 3, name="it")(x))
    x = layers.DepthwiseConv2D(2, name="thin")(layers.ReLU()(x))
    return keras.Model(image, layers.Dense(3, name="head")(layers.Flatten()(x)))


def embedding(keras, size):
    layers = keras.layers
    ids = keras.Input((3,), dtype="int32", name="x")
    pretrained = keras.initializers.Constant(np.linspace(-1, 1, size * 4).reshape(size, 4))
    x = layers.GlobalAveragePooling1D()(layers.Embedding(size, 4, pretrained, name="it")(ids))
    return keras.Model(ids, layers.Dense(3, name="head")(x))


def lstm(keras, size):
    layers = keras.layers
    stack = [layers.LSTM(size, return_sequences=True, name="it"), layers.Bidirectional(layers.GRU(2)), layers.Dense(3)]
    return keras.Sequential([keras.Input((3, 2), name="x"), *stack])


def nested(keras, size):
    layers = keras.layers
    inner = keras.Input((3, size))
    both = layers.Concatenate()([inner, layers.MultiHeadAttention(2, 3, output_shape=4)(inner, inner)])
    body = keras.Model(inner, layers.TimeDistributed(layers.Dense(2))(both), name="body")
    x = keras.Input((3, 2), name="x")
    stack = [layers.Flatten(name="flat"), layers.Dense(4, name="narrow"), layers.Dense(3, name="head")]
    top = keras.Sequential([keras.Input((3, 2)), *stack], name="top")
    return keras.Model(x, top(body(layers.Dense(size, name="it")(x))))


def reshaped(keras, size):
    layers = keras.layers
    x = keras.Input((3, 2), name="x")
    y = layers.Reshape((3, 1, size))(layers.Dense(size, name="it")(x))
    y = keras.ops.reshape(y, (-1, 3, size)) if hasattr(keras, "ops") else keras.backend.reshape(y, (-1, 3, size))
    return keras.Model(x, layers.Dense(3, name="head")(y))


def two_heads(keras, size):
    layers = keras.layers
    x = keras.Input((4,), name="x")
    body = keras.Sequential(
        [keras.Input((4,)), layers.Dense(4, name="first"), layers.Dense(4, name="second")], name="body"
    )
    features = layers.BatchNormalization(name="norm")(layers.Dense(4, name="square")(body(x)))
    scores = layers.Softmax(name="scores")(layers.Dense(size, name="it")(features))
    return keras.Model(x, [scores, layers.Dense(2, name="other")(features)])


def branches(keras, size):
    """Without the batch norm, Keras would list `left` before `right`."""
    layers = keras.layers
    x = keras.Input((4,), name="x")
    right = layers.BatchNormalization(name="norm")(layers.Dense(size, name="right")(x))
    return keras.Model(x, layers.Add()([layers.Dense(size, name="left")(x), right]))


def pooled(keras, size):
    layers = keras.layers
    stack = [layers.Conv2D(3, 3, name="it"), layers.GlobalAveragePooling2D(), layers.Dense(2, name="head")]
    return keras.Sequential([keras.Input((size, size, 2), batch_size=2, name="x"), *stack])


def unknown_ids(keras, size):
    """The file does not say how many axes the embedding's input has."""
    layers = keras.layers
    stack = [layers.Embedding(9, size, name="it"), layers.GlobalAveragePooling1D(), layers.Dense(3)]
    return keras.Sequential(
        [keras.Input((3,), dtype="int32"), layers.Lambda(lambda ids: ids.__floordiv__(2), (3,)), *stack]
    )


def with_lambda(keras, size, function=None):
    """Its own function calls a method that tfckpt does not translate."""
    layers = keras.layers
    stack = [
        layers.Dense(size, name="it"),
        layers.Lambda(function or (lambda x: x[:, ::-1].__add__(0)), (size,), name="flip"),
        layers.Dense(3, name="head"),
    ]
    return keras.Sequential([keras.Input((4,), name="x"), *stack])


def with_known_lambda(keras, size):
    return with_lambda(keras, size, lambda x: x / 2 + x[:, : x.shape[1]] ** 2)


def _feed(model):
    shape = (2, *model.inputs[0].shape[1:])
    values = np.random.RandomState(0).rand(*shape)
    return (values * 9).astype("i") if "int" in str(model.inputs[0].dtype) else values.astype("f")


def _outputs(model):
    outputs = model(_feed(model))
    return [np.asarray(output) for output in (outputs if isinstance(outputs, list) else [outputs])]


def _step(model):
    targets = [np.ones_like(output) for output in _outputs(model)]
    model.train_on_batch(_feed(model), targets if len(targets) > 1 else targets[0])


def _compiled(keras, model, optimizer):
    loss = keras.losses.MeanSquaredError()
    by_name = dict.fromkeys(model.output_names, loss) if len(model.outputs) > 1 else loss
    model.compile(getattr(keras.optimizers, optimizer)(0.01), by_name, run_eagerly=True)
    return model


def _state(model):
    variables = model.optimizer.variables
    return [np.array(variable) for variable in (variables() if callable(variables) else variables)]


def write(package, name, size, paths, optimizer="Adam"):
    """A model after one step of training. Returns its outputs."""
    keras = _keras(package)
    keras.utils.set_random_seed(0)
    model = _compiled(keras, globals()[name](keras, size), optimizer)
    _step(model)
    for path in paths:
        (model.save_weights if ".weights." in path else model.save)(path)
    return _outputs(model)


def _load(keras, path):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Skipping")
        model = keras.models.load_model(path, safe_mode=False)
    if hasattr(keras, "ops") and path.endswith(".h5") and getattr(model, "optimizer", None):
        # Keras 3 cannot go on training from an .h5 file, even from its own.
        model.optimizer = type(model.optimizer).from_config(model.optimizer.get_config())
        model.optimizer.build(model.trainable_variables)
    return model


def load(package, path, train=False):
    """The model's outputs, its layers' names, and how many steps its optimizer has taken."""
    model = _load(_keras(package), path)
    outputs, optimizer = _outputs(model), getattr(model, "optimizer", None)
    if train:
        model.run_eagerly = True
        _step(model)
    return outputs, [layer.name for layer in model.layers], optimizer and int(np.array(optimizer.iterations))


def train_beside_native(package, path, name, size, optimizer="Adam"):
    """The loaded model's outputs, and the weights that it and one built at that size have after the same step."""
    keras = _keras(package)
    loaded, native = _load(keras, path), _compiled(keras, globals()[name](keras, size), optimizer)
    native.set_weights(loaded.get_weights())
    native.optimizer.build(native.trainable_variables)
    for variable, value in zip(native.optimizer.variables, _state(loaded)):
        variable.assign(value)
    outputs, loaded.run_eagerly = _outputs(loaded), True
    _step(loaded)
    _step(native)
    return outputs, int(np.array(loaded.optimizer.iterations)), loaded.get_weights(), native.get_weights()


def load_weights(package, path, name, size):
    keras = _keras(package)
    model = _compiled(keras, globals()[name](keras, size), "Adam")
    model.optimizer.build(model.trainable_variables)
    model.load_weights(path)
    return _outputs(model)


def through_layers(package, path, paths):
    """For each list of a model's layers, what the model's input becomes in going through just those."""
    model = _load(_keras(package), path)
    outputs = []
    for names in paths:
        x = _feed(model)
        for name in names:
            x = functools.reduce(lambda outer, inner: outer.get_layer(inner), name.split("/"), model)(x)
        outputs.append(np.asarray(x))
    return outputs


def input_shape(package, path):
    return tuple(_load(_keras(package), path).inputs[0].shape)


def predict(package, path, feeds):
    outputs = _keras(package).models.load_model(path, compile=False)(feeds if len(feeds) > 1 else feeds[0])
    return [np.asarray(output) for output in (outputs if isinstance(outputs, list) else [outputs])]


def checkpoint(package, name, size, prefix, save):
    """Trains a model and saves it as a TensorFlow checkpoint, or else restores it from one. Returns its outputs."""
    import tensorflow as tf

    keras = _keras(package)
    model = _compiled(keras, globals()[name](keras, size), "Adam")
    _step(model)
    state = tf.train.Checkpoint(model=model, optimizer=model.optimizer)
    state.write(prefix) if save else state.read(prefix).assert_consumed()
    return _outputs(model)


def write_with_tensorflow_1(path):
    from tensorflow import keras

    model = two_heads(keras, 10)
    model.compile("adam", "mse")
    model.train_on_batch(_feed_of_four(), [np.ones((2, 10)), np.ones((2, 2))])
    model.save(path)
    return model.predict(_feed_of_four())


def load_with_tensorflow_1(path):
    """The outputs, the layers' names, and how many steps the optimizer has taken after one more."""
    from tensorflow import keras

    keras.backend.clear_session()
    model = keras.models.load_model(path)
    outputs = model.predict(_feed_of_four())
    model.train_on_batch(_feed_of_four(), outputs)
    return outputs, [layer.name for layer in model.layers], int(keras.backend.get_value(model.optimizer.iterations))


def _feed_of_four():
    return np.random.RandomState(0).rand(2, 4)

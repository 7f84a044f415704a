"""The weights alone of a network of keras.applications and a head, seeded so that the outputs depend on every layer."""

import contextlib
import importlib
import os
from unittest import mock

import numpy as np
import tensorflow as tf


def _package(name):
    return tf.keras if name == "tf1" else importlib.import_module(name)


def _layers(model):
    for layer in model.layers:
        yield from _layers(layer) if hasattr(layer, "layers") else [layer]


def _drawn(weight, old, random):
    leaf, shape = weight.name.rpartition("/")[2].partition(":")[0], old.shape
    if len(shape) > 1:
        is_depthwise = len(shape) == 4 and shape[0] > 1 and shape[3] < 3
        fan_in = np.prod(shape[:2] if is_depthwise else shape[:-1])
        gain = 1 if leaf.startswith(("depthwise", "pointwise")) else 2
        return (random.random_sample(shape) - 0.5) * np.sqrt(12 * gain / fan_in)
    if leaf in ("bias", "mean", "moving_mean"):
        return random.uniform(-0.2, 0.2, shape)
    # With half of each ReLU off, a deep model's rounding errors pass the tolerance.
    return random.uniform(0.5, 1, shape) if shape else old


def _measure_in_graph(base, norms, pictures):
    backend = tf.keras.backend
    feeds = {base.get_input_at(0): pictures, backend.learning_phase(): True}
    inputs = backend.get_session().run([layer.get_input_at(0) for layer in norms], feeds)
    values = []
    for layer, x in zip(norms, inputs):
        variance = x.var((0, 1, 2))
        values += [
            (layer.moving_mean, x.mean((0, 1, 2))),
            (layer.moving_variance, np.maximum(variance, variance.mean())),
        ]
    backend.batch_set_value(values)


def _seed(model, base, pictures, is_from_imagenet):
    random = np.random.RandomState(0)
    model.set_weights([_drawn(*pair, random) for pair in zip(model.weights, model.get_weights())])
    for layer in _layers(model):
        if type(layer).__name__ == "Normalization" and layer.weights:
            if is_from_imagenet:
                layer.set_weights([np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225]), np.array(0)])
            layer.finalize_state()
    # With statistics that are not those of its inputs, a deep model's values fade or blow up.
    norms = [layer for layer in _layers(model) if type(layer).__name__ == "BatchNormalization"]
    if not tf.executing_eagerly():
        _measure_in_graph(base, norms, pictures)
        return
    for layer in _layers(model):
        if layer in norms:
            layer.momentum = 0.0
        elif hasattr(layer, "rate"):
            layer.rate = 0.0  # or the statistics would not be those of inference
    model(pictures, training=True)
    for layer in norms:
        variance = layer.moving_variance.numpy()
        layer.moving_variance.assign(np.maximum(variance, variance.mean()))


def _base(keras, name, options):
    if options.get("weights") != "imagenet":
        return getattr(keras.applications, name)(**{"weights": None, **options})
    # The layers of `weights="imagenet"`, with no download.
    module = importlib.import_module(getattr(keras.applications, name).__module__)
    files = getattr(module, "file_utils", None) or module.data_utils
    with mock.patch.object(files, "get_file"), mock.patch.object(keras.Model, "load_weights"):
        return getattr(keras.applications, name)(**options)


def _model(keras, base, shape, front, head, nesting):
    front, head = ([getattr(keras.layers, kind)(*rest) for kind, *rest in steps] for steps in (front, head))
    if nesting == "sequential":
        return keras.Sequential([keras.Input(shape), *front, base, *head])
    inputs, x = base.input, base.output
    if nesting == "functional":
        inputs = x = keras.Input(shape)
        head = [*front, base, *head]
    for layer in head:
        x = layer(x)
    return keras.Model(inputs, x)


def _save(model, package, folder, with_slots):
    endings = {"tf1": ["h5"], "tf_keras": ["h5", "weights.h5"], "keras": ["weights.h5"]}[package]
    paths = {ending: os.path.join(folder, "model." + ending) for ending in endings}
    for path in paths.values():
        model.save_weights(path)
    prefix = paths["checkpoint"] = os.path.join(folder, "checkpoint", "model")
    if package == "tf1":
        paths["names"] = os.path.join(folder, "names", "model")
        tf.train.Saver(model.weights).save(tf.keras.backend.get_session(), paths["names"], write_meta_graph=False)
    if with_slots:
        optimizer = _package(package).optimizers.Adam()
        optimizer.build(model.trainable_variables)
        tf.train.Checkpoint(model=model, optimizer=optimizer).write(prefix)
    elif package == "keras":
        tf.train.Checkpoint(model=model).write(prefix)
    else:
        model.save_weights(prefix)
    return paths


def write(package, name, folder, size=32, channels=3, front=(), head=(), nesting=None, frozen=0, **options):
    """Gives the path of each kind of file, the pictures and the outputs. A layer is its class and its arguments.

    `frozen` is how many of the network's layers do not train. The other options are the network's, but for `again`,
    which leaves Keras's counters where another network left them, and `with_slots`.
    """
    keras, shape = _package(package), (size, size, channels)
    keras.backend.clear_session()
    if options.pop("again", False):
        for kind, *rest in [("Conv2D", 1, 1), ("BatchNormalization",), ("Dense", 1), ("Activation", "relu")] * 7:
            getattr(keras.layers, kind)(*rest)
    with_slots = options.pop("with_slots", False)
    base = _base(keras, name, {"include_top": False, "input_shape": shape, **options})
    model = _model(keras, base, shape, front, head, nesting)
    high = 1 if name in ("MobileNet", "MobileNetV2") or name.startswith(("VGG", "ResNet50")) else 255
    pictures = np.random.RandomState(1).uniform(0, high, (3, *shape)).astype("float32")
    _seed(model, base, pictures, options.get("weights") == "imagenet")
    for layer in base.layers[:frozen]:
        layer.trainable = False
    outputs = np.asarray(model(pictures, training=False)) if tf.executing_eagerly() else model.predict(pictures)
    assert outputs.std(axis=0).max() > 1e-3 * max(1, np.abs(outputs).max()), "it hardly depends on its input"
    return _save(model, package, str(folder), with_slots), pictures, outputs


def outline(package, name, **options):
    """Each layer's name with the names and shapes of its weights, as an .h5 file of Keras 2 lists them."""
    keras = _package(package)
    keras.backend.clear_session()
    if name.startswith("NASNet"):  # with no size, it lacks the layers that shrink its shortcuts
        options["input_shape"] = (32, 32, 3)
    with keras.StatelessScope(initialize_variables=False) if package == "keras" else contextlib.nullcontext():
        model = _base(keras, name, {"include_top": False, **options})
    return [
        (layer.name, {getattr(own, "path", own.name): tuple(own.shape) for own in layer.weights})
        for layer in model.layers
    ]


def answer(path, pictures):
    return np.asarray(_package("keras").models.load_model(str(path))(pictures))

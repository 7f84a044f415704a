"""Models for `assign` to fill and for `cast` to convert, and what Keras then makes of them."""

import numpy as np
import tensorflow as tf

IMAGES = np.random.RandomState(0).rand(2, 6, 6, 3).astype("f")
_built = {}


def _network(keras, nested):
    """MobileNetV2's blocks and names. The head's layers have no names of their own."""
    L, images = keras.layers, keras.Input((6, 6, 3))
    x = L.Conv2D(4, 1, name="Conv_1")(images)
    for block in range(3):
        x = L.DepthwiseConv2D(3, padding="same", use_bias=False, name=f"block_{block}_depthwise")(x)
        x = L.BatchNormalization(name=f"block_{block}_depthwise_BN")(x)
    head = [L.GlobalAveragePooling2D(), L.Dense(4, "tanh"), L.Dense(4)]
    if nested:
        return keras.Sequential([keras.Input((6, 6, 3)), keras.Model(images, x, name="base"), *head])
    for layer in head:
        x = layer(x)
    return keras.Model(images, x)


def _save(model, path):
    if "whole" in path:
        model.save(path)
    elif path.endswith(".h5"):
        model.save_weights(path)
    else:
        tf.train.Checkpoint(model).write(path)


def save(package, nested, paths, is_blank):
    """Gives the outputs. Each model is built as if in a process of its own."""
    keras = __import__(package)
    keras.backend.clear_session()
    model, random = _network(keras, nested), np.random.RandomState(is_blank)
    model.set_weights([random.uniform(0.1, 0.5, weight.shape) for weight in model.weights])
    for path in paths:
        _save(model, path)
    _built[is_blank] = model
    return np.asarray(model(IMAGES))


def run_filled(path):
    """The blank model's outputs with these weights."""
    model = _built[True]
    model.set_weights([np.ones_like(weight) for weight in model.get_weights()])
    if path.endswith((".h5", ".keras")):
        model.load_weights(path)
    else:
        tf.train.Checkpoint(model).read(path).expect_partial()
    return np.asarray(model(IMAGES))


def save_gru(path, options):
    import keras

    keras.Sequential([keras.Input((3, 4)), keras.layers.GRU(4, name="it", **options)]).save(path)


def _three_layers(dtypes=(None, None, None)):
    import tf_keras as keras

    layers = [keras.layers.Dense(2, name=name, dtype=dtype) for name, dtype in zip(("plain", "huge", "still"), dtypes)]
    model = keras.Sequential([keras.Input((2,)), *layers])
    model.compile(keras.optimizers.legacy.Adam(), "mse")
    model.optimizer._create_all_weights(model.trainable_variables)
    return model


def save_beyond_float16(folder):
    """One layer's kernel overflows float16, and another's slot vanishes in it. Gives the outputs."""
    model = _three_layers()
    model.get_layer("plain").kernel.assign(np.full((2, 2), 0.001))
    model.get_layer("huge").kernel.assign(np.full((2, 2), 1e5))
    model.get_layer("still").kernel.assign(np.full((2, 2), 0.5))
    model.optimizer.get_slot(model.get_layer("still").kernel, "v").assign(np.full((2, 2), 1e-12))
    model.save(folder + "/saved")
    model.save(folder + "/m.h5")
    model.save_weights(folder + "/checkpoint/m")
    return model(np.ones((1, 2), "f")).numpy()


def run_after_cast(path):
    import tf_keras as keras

    x = np.ones((1, 2), "f")
    if path.endswith("checkpoint"):
        model = _three_layers(["float16", None, None])
        model.load_weights(path).assert_consumed()
        return [model(x).numpy()]
    models = [keras.models.load_model(path), *([] if path.endswith(".h5") else [tf.saved_model.load(path)])]
    return [model(x).numpy() for model in models]


def save_dense_stack(prefix, nested, names):
    """Four layers that look alike, each with its number in its weights."""
    import tf_keras as keras

    layers = [keras.layers.Dense(2, name=name) for name in names]
    base = [keras.Sequential([keras.Input((2,)), *layers[:2]])] if nested else layers[:2]
    model = keras.Sequential([keras.Input((2,)), *base, *layers[2:]])
    for number, layer in enumerate(layers):
        layer.set_weights([np.full(weight.shape, number) for weight in layer.weights])
    model.save_weights(prefix)

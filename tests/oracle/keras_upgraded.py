"""Keras 3 loads, runs and trains a model."""

import re

import numpy as np
from keras_layers import Kit, own_objects


def _loads_in_order(self, store):
    """The method that docs/keras.md gives to a class that holds layers."""
    for layer in self._flatten_layers(include_self=False):
        layer.load_own_variables = lambda store: None
    weights = self.trainable_weights + self.non_trainable_weights
    names = [re.sub(r"_\d+\b", "", "/".join(weight.path.split("/")[-2:])) for weight in weights]
    if names != bytes(store["names"][:]).decode().split("\n"):
        raise ValueError(f"the file has other weights than {names}, or has them in another order")
    for number, weight in enumerate(weights):
        weight.assign(store[str(number)])


def _training_step(keras, model, feeds):
    """How many weights one step changes, and how many are trainable."""
    ends = [y for y in model.outputs if y.dtype == "float32"]

    def total(ys):  # in a layer, since Keras could give a bare operation the name of one that it has loaded
        return sum(keras.ops.mean(keras.ops.tanh(y)) for y in ys) + keras.ops.zeros((3, 1))

    pooled = keras.Model(model.inputs, keras.layers.Lambda(total, (1,), name="total")(ends))
    before = [keras.ops.convert_to_numpy(weight).copy() for weight in pooled.trainable_weights]
    pooled.compile(keras.optimizers.SGD(1.0), lambda _, y: keras.ops.mean(y), run_eagerly=True)
    loss = pooled.train_on_batch(feeds, np.zeros((3, 1), "float32"))
    assert np.isfinite(loss)
    after = [keras.ops.convert_to_numpy(weight) for weight in pooled.trainable_weights]
    assert all(np.isfinite(weight).all() for weight in after)
    return sum(not np.array_equal(*pair) for pair in zip(before, after)), len(before)


def use(path, feeds, own=(), by_order=False, train=True):
    import keras

    objects = {name: item for name, item in own_objects(Kit(3)).items() if name in own}
    if by_order:
        objects[own[0]].load_own_variables = _loads_in_order
    model = keras.models.load_model(path, custom_objects=objects)
    feeds = [keras.ops.convert_to_tensor(x, "string" if x.dtype == object else None) for x in feeds]
    feeds = feeds[0] if len(feeds) == 1 else feeds
    outputs = [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(model(feeds, training=False))]
    layers = {layer.name: type(layer).__name__ for layer in model._flatten_layers(include_self=False)}
    result = {"outputs": outputs, "layers": layers, "class": type(model).__name__, "backend": keras.backend.backend()}
    result["release"] = keras.__version__.rpartition(".")[0]
    result["frozen"] = [weight.path for weight in model.non_trainable_weights]
    result["trained"] = _training_step(keras, model, feeds) if train and model.trainable_weights else None
    return result


def predict_and_train(path, feeds):
    """With no custom objects. The last batch of `predict` is smaller, so the batch's size is not known in a graph."""
    import keras

    model = keras.models.load_model(path)
    has_text = any(x.dtype == object for x in keras.tree.flatten(feeds))
    if has_text:
        feeds = {
            name: keras.ops.convert_to_tensor(x, "string" if x.dtype == object else None) for name, x in feeds.items()
        }
    outputs = keras.tree.flatten(model.predict(feeds, batch_size=2, verbose=0))
    before = [weight.numpy() for weight in model.trainable_weights]
    model.compile(keras.optimizers.SGD(0.5), [lambda _, y: keras.ops.mean(keras.ops.sin(y + 1))] * len(outputs))
    model.run_eagerly = keras.backend.backend() != "jax"  # tracing takes longer than one step
    model.train_on_batch(feeds, outputs if len(outputs) > 1 else outputs[0])
    after = [weight.numpy() for weight in model.trainable_weights]
    assert all(np.isfinite(weight).all() for weight in after)
    changed = sum(not np.array_equal(*pair) for pair in zip(before, after))
    return {"outputs": outputs, "changed": changed, "frozen": len(model.non_trainable_weights)}


def checked(source, path):
    import tfckpt

    return dict(tfckpt.export(source, path, check=True).check)

"""What Keras 3 makes of a file that was written from a graph."""

import warnings

import keras
import numpy as np


def _load(path):
    keras.backend.clear_session(free_memory=False)
    return keras.models.load_model(path)


def _alone(arrays):
    return arrays[0] if len(arrays) == 1 else list(arrays)


def _listed(results):
    return [np.asarray(keras.ops.convert_to_numpy(result)) for result in keras.tree.flatten(results)]


def _called(model, inputs, **options):
    return _listed(model(_alone([keras.ops.convert_to_tensor(array) for array in inputs]), **options))


def answers(path, inputs, compiled=True):
    """From `predict_on_batch`, which JAX compiles, or else from a plain call."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = _load(path)
        return _listed(model.predict_on_batch(_alone(inputs))) if compiled else _called(model, inputs)


def in_training(path, inputs):
    """The answers of two calls."""
    model = _load(path)
    return [_called(model, inputs, training=True) for _ in range(2)]


def _described(model):
    return {
        "inputs": [(x.name, x.dtype, tuple(x.shape)) for x in model.inputs],
        "outputs": list(getattr(model, "output_names", ())),
        "layers": {layer.name: type(layer).__name__ for layer in model.layers},
        "operations": [type(op).__name__ for op in getattr(model, "operations", ()) if not isinstance(op, keras.Layer)],
        "trainable": {w.path: tuple(w.shape) for w in model.trainable_weights},
        "frozen": {w.path: tuple(w.shape) for w in model.non_trainable_weights},
    }


def described(path):
    return _described(_load(path))


def _step(model, inputs, outputs):
    """One step towards other answers. Gives the loss, and the weights that it changed."""
    random = np.random.RandomState(0)
    targets = [random.uniform(-1, 1, y.shape).astype("float32") for y in outputs]
    losses = [_squares if y.dtype.kind == "f" and (y.ndim or len(outputs) == 1) else None for y in outputs]
    if not any(losses) or not model.trainable_weights:
        return None
    before = [w.numpy() for w in model.weights]
    model.compile(keras.optimizers.Adam(1e-2), _alone(losses))
    model.optimizer.build(model.trainable_variables)  # or TensorFlow traces the step twice
    inputs = [np.atleast_1d(x) for x in inputs]  # Keras wants a batch, and takes one of 1 for a scalar
    loss = np.ravel(model.train_on_batch(_alone(inputs), _alone(targets)))[0]
    return float(loss), [w.path for w, old in zip(model.weights, before) if not np.array_equal(w.numpy(), old)]


def _squares(wanted, given):
    return keras.ops.mean(keras.ops.square(wanted - given))


def tried(path, inputs, train=True):
    """What the model is, its answers, and what a training step does."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = _load(path)
        outputs = _listed(model.predict_on_batch(_alone(inputs)))
        return dict(_described(model), answers=outputs, step=_step(model, inputs, outputs) if train else None)

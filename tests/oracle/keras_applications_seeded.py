"""The models of keras.applications, with seeded weights and small pictures."""

import os

import numpy as np

SIZE = 64


def write(name, folder):
    """Gives the file, its input, and its output: the features before the pooling."""
    import keras

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    size = SIZE + 43 * ("ception" in name)  # these pad less
    model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(size, size, 3))
    random = np.random.RandomState(0)
    pictures = random.uniform(0, 255, (4, size, size, 3)).astype("float32")
    # With batch norm's first statistics the values fade to nothing, and any answer would agree.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum, layer.epsilon = 0.0, max(layer.epsilon, 1e-3)
        elif isinstance(layer, keras.layers.Dropout):
            layer.rate = 0.0  # or the statistics would not be those of inference
    for weight in model.weights:
        if weight.name == "beta":  # with half of each ReLU off, a deep model's rounding errors pass the tolerance
            weight.assign(random.uniform(0, 1, weight.shape))
    model(pictures, training=True)
    for weight in model.weights:
        if weight.name == "moving_variance":  # a channel that hardly varies would blow up rounding errors
            weight.assign(np.maximum(weight.numpy(), weight.numpy().mean()))
    features = np.asarray(model(pictures, training=False))
    assert features.std(axis=0).max() > 1e-2 * max(1, np.abs(features).max()), f"{name} hardly depends on its input"
    path = os.path.join(folder, "model.keras")
    model.save(path)
    return path, [pictures], [features]

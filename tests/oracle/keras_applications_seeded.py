"""The models of keras.applications, with seeded weights and small pictures."""

import os

import numpy as np

#: The least size that these take. The others take 40.
SIZES = {"Inception": 80, "Xception": 72}


def write(name, folder):
    """Gives the file, its input, and its output: the features before the pooling."""
    import keras

    keras.backend.clear_session()
    keras.utils.set_random_seed(0)
    size = next((size for start, size in SIZES.items() if name.startswith(start)), 40)
    model = getattr(keras.applications, name)(weights=None, include_top=False, input_shape=(size, size, 3))
    pictures = np.random.RandomState(0).uniform(0, 255, (4, size, size, 3)).astype("float32")
    # With batch norm's first statistics the values fade to nothing, and any answer would agree.
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum, layer.epsilon = 0.0, max(layer.epsilon, 1e-3)
    model(pictures, training=True)
    features = np.asarray(model(pictures, training=False))
    assert features.std() > 1e-3, name
    path = os.path.join(folder, "model.keras")
    model.save(path)
    return path, [pictures], [features]

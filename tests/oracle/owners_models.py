"""Models whose owner's code is easy to imagine. Each function saves one, and gives its inputs and outputs."""

import numpy as np

RANDOM = np.random.RandomState(0)


def _saved(model, path, *feeds):
    for weight in model.weights:
        if "variance" not in weight.name and len(weight.shape) == 1:
            weight.assign(weight.numpy() + RANDOM.uniform(-0.3, 0.3, weight.shape))
    model.save(path)
    outputs = model(list(feeds) if feeds[1:] else feeds[0])
    return list(feeds), [np.asarray(each) for each in (outputs if isinstance(outputs, list) else [outputs])]


def _layers():
    import keras

    keras.backend.clear_session()
    return keras, keras.layers


def encoder(path, count):
    keras, L = _layers()
    ids = keras.Input((None,), dtype="int32")
    x, mask = L.Embedding(20, 8)(ids), keras.ops.not_equal(ids, 0)[:, None]
    for _ in range(count):
        x = L.LayerNormalization()(L.Add()([x, L.Dropout(0.1)(L.MultiHeadAttention(2, 4)(x, x, attention_mask=mask))]))
        x = L.LayerNormalization()(L.Add()([x, L.Dense(8)(L.Dense(16, "gelu")(x))]))
    model = keras.Model(ids, L.Dense(3, "softmax")(L.GlobalAveragePooling1D()(x)))
    return _saved(model, path, np.int32([[3, 4, 5, 6], [7, 8, 0, 0]]))


def resnet152(path):
    keras, _ = _layers()
    keras.applications.ResNet152(weights=None, classes=3).save(path)


def unet(path):
    keras, L = _layers()

    def twice(x, channels):
        return L.Conv2D(channels, 3, 1, "same", activation="relu")(
            L.Conv2D(channels, 3, 1, "same", activation="relu")(x)
        )

    x = pictures = keras.Input((16, 16, 3))
    skips = []
    for channels in (2, 4, 6, 8):
        skips.append(twice(x, channels))
        x = L.MaxPooling2D()(skips[-1])
    x = twice(x, 10)
    for channels in (8, 6, 4, 2):
        x = twice(L.Concatenate()([L.Conv2DTranspose(channels, 2, 2)(x), skips.pop()]), channels)
    model = keras.Model(pictures, L.Conv2D(1, 1, activation="sigmoid")(x))
    return _saved(model, path, RANDOM.rand(2, 16, 16, 3).astype("float32"))


def attention_decoder(path, steps):
    """Each step attends to the encoder's outputs with its last state, and all steps share their layers."""
    keras, L = _layers()
    source, hidden, cell = keras.Input((5, 3)), keras.Input((6,)), keras.Input((6,))
    inputs, outputs, memory = [source, hidden, cell], [], L.Bidirectional(L.LSTM(2, return_sequences=True))(source)
    mix, score, lstm, head = L.Dense(4, "tanh"), L.Dense(1), L.LSTM(6, return_state=True), L.Dense(7, "softmax")
    for _ in range(steps):
        weights = L.Softmax(axis=1)(score(mix(L.Concatenate()([memory, L.RepeatVector(5)(hidden)]))))
        hidden, _, cell = lstm(L.Dot(1)([weights, memory]), initial_state=[hidden, cell])
        outputs.append(head(hidden))
    feeds = [RANDOM.randn(2, *x.shape[1:]).astype("float32") for x in inputs]
    return _saved(keras.Model(inputs, outputs), path, *feeds)


def partly_frozen(path, frozen):
    """Six residual blocks. `frozen` says which layers: "norms", "first" for the first half, or "all" but the head."""
    keras, L = _layers()
    pictures = keras.Input((4, 4, 3))
    x = L.Conv2D(2, 1)(pictures)
    for _ in range(6):
        y = L.BatchNormalization()(L.Conv2D(2, 3, padding="same")(x))
        x = L.Add()([x, L.BatchNormalization(scale=False)(L.Conv2D(2, 1)(L.ReLU()(y)))])
    model = keras.Model(pictures, L.Dense(2)(L.Flatten()(x)))
    for number, layer in enumerate(model.layers[:-1]):
        is_norm = isinstance(layer, L.BatchNormalization)
        layer.trainable = not {"norms": is_norm, "first": number < 22, "all": True}[frozen]
    feeds, _ = _saved(model, path, RANDOM.randn(5, 4, 4, 3).astype("float32"))
    return (
        feeds,
        np.asarray(model(feeds[0], training=True)),
        sum(int(np.prod(x.shape)) for x in model.trainable_weights),
    )


def mixer(path):
    keras, L = _layers()
    x = patches = keras.Input((6, 4))
    for _ in range(4):
        turned = L.Permute((2, 1))(L.LayerNormalization()(x))
        x = x + L.Permute((2, 1))(L.Dense(6)(L.Dense(5, "gelu")(turned)))
        x = x + L.Dense(4)(L.Dense(8, "gelu")(L.LayerNormalization()(x)))
    model = keras.Model(patches, L.Dense(3)(L.GlobalAveragePooling1D()(x)))
    return _saved(model, path, RANDOM.randn(2, 6, 4).astype("float32"))


def dilated(path, length):
    """In Keras 2, whose dilated convolutions go through SpaceToBatchND."""
    import tf_keras as keras

    x = steps = keras.Input((length, 4))
    for rate in (1, 2, 4, 8):
        y = x
        for _ in range(2):
            y = keras.layers.Conv1D(4, 3, padding="causal", dilation_rate=rate, activation="relu")(y)
        x = keras.layers.ReLU()(x + y)
    return _saved(keras.Model(steps, x), path, RANDOM.randn(2, 21, 4).astype("float32"))


def two_way_lstms(path):
    import tf_keras as keras

    x = steps = keras.Input((5, 4))
    for _ in range(3):
        x = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True, dropout=0.25))(x)
    return _saved(keras.Model(steps, x), path, RANDOM.randn(2, 5, 4).astype("float32"))


def frozen_recommender(folder):
    """Its inputs are not in the order of the alphabet."""
    import tensorflow as tf
    import tf_keras as keras
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    ids = [keras.Input((), dtype="int32", name=name) for name in ("user", "item")]
    rows = [keras.layers.Embedding(7, 3, name=f"{x.name}s")(x) for x in ids]
    model = keras.Model(ids, keras.layers.Dense(1, name="rating")(tf.concat(rows, 1)), name="model")
    specs = [tf.TensorSpec([None], tf.int32, x.name) for x in ids]
    function = tf.function(lambda user, item: model([user, item])).get_concrete_function(*specs)
    graph = convert_variables_to_constants_v2(function).graph.as_graph_def()
    tf.io.write_graph(graph, str(folder), "frozen.pb", as_text=False)
    feeds = [np.int32([1, 2]), np.int32([5, 6])]
    return feeds, [model(feeds).numpy()]

"""One random model with branches and nested models, built twice. Nearly all its layers have look-alikes."""

import random

import numpy as np
import tensorflow.compat.v1 as tf

WIDTH = 4
_INPUTS = [np.random.RandomState(seed).randn(2, 5, WIDTH).astype("f") for seed in (0, 1)]
_LAYERS = {
    "dense": lambda L, activation: L.Dense(WIDTH, activation=activation),
    "conv": lambda L, activation: L.Conv1D(WIDTH, 3, padding="same", activation=activation),
    "separable": lambda L, activation: L.SeparableConv1D(WIDTH, 3, padding="same", activation=activation),
    "batch norm": lambda L, _: L.BatchNormalization(),
    "layer norm": lambda L, _: L.LayerNormalization(),
    "prelu": lambda L, _: L.PReLU(shared_axes=[1]),
    "relu": lambda L, _: L.Activation("relu"),
    "gru": lambda L, _: L.GRU(WIDTH, return_sequences=True),
    "both ways": lambda L, _: L.Bidirectional(L.SimpleRNN(WIDTH // 2, return_sequences=True)),
    "attention": lambda L, _: L.MultiHeadAttention(2, 2),
    "add": lambda L, _: L.Add(),
    "multiply": lambda L, _: L.Multiply(),
    "subtract": lambda L, _: L.Subtract(),
    "join": lambda L, _: L.Concatenate(),
}
_USUAL = ["dense", "dense", "dense", "conv", "conv", "batch norm", "batch norm", "relu"]
_RARE = ["separable", "layer norm", "prelu", "gru", "both ways", "attention"]
_built = {}


def _plan(choose, inputs, size, depth=0):
    """Steps of (kind, detail, sources). A source counts the inputs, and then the steps."""
    steps = []
    for _ in range(size):
        count = inputs + len(steps)
        free = [number for number in range(count) if number < inputs or steps[number - inputs][0] != "join"]
        source = choose([count - 1, count - 1, choose(free)])
        kind = choose(_USUAL * 2 + _RARE[:: choose([1, 6])] + ["merge"] * 4 * (count > 2) + ["model"] * 2 * (depth < 2))
        if kind == "merge":
            other = choose([number for number in free if number != source])
            steps.append((choose(["add", "add", "multiply", "subtract", "join"]), None, [source, other]))
            steps += [("dense", "tanh", [count])] * (steps[-1][0] == "join")
        else:
            detail = _plan(choose, 1, choose([2, 4]), depth + 1) if kind == "model" else choose([None, "tanh", "tanh"])
            steps.append((kind, detail, [source] * (1 + (kind == "attention"))))
    loose = [n for n in range(inputs + len(steps)) if not any(n in sources for _, _, sources in steps)]
    return steps + [("add", None, loose)] * (len(loose) > 1 and bool(depth or choose([0, 1]) or loose[0] < inputs))


def _apply(keras, steps, values, changes, shuffle):
    """Gives the values that no step takes."""
    order = list(range(len(steps)))
    if "shuffled" in changes:
        shuffle(order)
    layers = {}
    for number in order:
        kind, detail, _ = steps[number]
        if kind != "model":
            layers[number] = _LAYERS[kind](keras.layers, detail)
        elif "flat" not in changes:
            inner = keras.Input((5, WIDTH))
            layers[number] = keras.Model(inner, _apply(keras, detail, [inner], changes, shuffle)[0])
    values = list(values)
    for number, (kind, detail, sources) in enumerate(steps):
        given = [values[source] for source in sources]
        if number not in layers:
            values.append(_apply(keras, detail, given, changes, shuffle)[0])
        elif kind == "attention" or len(given) == 1:
            values.append(layers[number](*given))
        else:
            values.append(
                layers[number](given[::-1] if "flipped" in changes and kind in ("add", "multiply") else given)
            )
    return [value for n, value in enumerate(values) if not any(n in sources for _, _, sources in steps)]


def _model(library, seed, changes=()):
    keras, chance = __import__(library), random.Random(seed)
    inputs = [keras.Input((5, WIDTH)) for _ in range(chance.choice([1, 1, 1, 2]))]
    steps = _plan(chance.choice, len(inputs), chance.choice([4, 7, 10]))
    return keras.Model(inputs, _apply(keras, steps, inputs, changes, chance.shuffle))


def _random_weights(model):
    numbers = np.random.RandomState(0)
    names = [getattr(weight, "path", weight.name) for weight in model.weights]
    return [numbers.uniform(0.2 if "variance" in name else -0.9, 0.9, w.shape) for name, w in zip(names, model.weights)]


def _answers(model, inputs=_INPUTS):
    return [np.asarray(value) for value in tf.nest.flatten(model(inputs[: len(model.inputs)]))]


def _save(model, path):
    (model.save if "/whole." in path else model.save_weights)(path)


def save_trained(library, seed, paths):
    """A file that is called `whole` has the config too. Gives the model's outputs."""
    model = _model(library, seed)
    model.set_weights(_random_weights(model))
    for path in paths:
        _save(model, path)
    return _answers(model)


def save_as_a_graph(seed, prefix):
    """As TensorFlow 1 would, with the names of the ends left to be guessed."""
    with tf.Graph().as_default(), tf.Session() as session:
        model = _model("tf_keras", seed)
        for variable, values in zip(model.weights, _random_weights(model)):
            variable.load(values, session)
        tf.train.Saver().save(session, prefix)
        return session.run(model.outputs, dict(zip(model.inputs, _INPUTS)))


def save_blank(library, seed, changes, paths):
    _built["model"], _built["inputs"] = _model(library, seed, changes), _INPUTS
    for path in paths:
        _save(_built["model"], path)


def run_filled(paths):
    """The outputs of the model that `save_blank` last built, with the weights of each file."""
    model, answers = _built["model"], []
    for path in paths:
        model.set_weights([np.ones_like(weight) for weight in model.get_weights()])
        model.load_weights(path)
        answers.append(_answers(model, _built["inputs"]))
    return answers


def _block(keras):
    image = keras.Input((8, 8, 3))
    stem = deep = keras.layers.Conv2D(4, 1)(image)
    shortcut = keras.layers.Conv2D(4, 1)(stem)  # Keras lists it after most of the deeper branch
    for _ in range(3):
        deep = keras.layers.Conv2D(4, 1, activation="tanh")(deep)
    return keras.Model(image, keras.layers.Add()([shortcut, deep]))


def _on_a_frozen_base(keras):
    base, layers = _block(keras), keras.layers
    base.trainable = False
    head = [layers.GlobalAveragePooling2D(), layers.Dense(4, "tanh"), layers.Dense(4)]
    return keras.Sequential([keras.Input((8, 8, 3)), base, *head])


def save_reported_case(name, prefix, blank):
    """A branched TensorFlow 1 graph or a nested tf-keras checkpoint, and the blank weights of its Keras 3 twin."""
    import keras
    import tf_keras

    build, images = {"branch": _block, "nested": _on_a_frozen_base}[name], np.random.rand(2, 8, 8, 3).astype("f")
    _built["model"], _built["inputs"] = build(keras), [images]
    _built["model"].save_weights(blank)
    if name == "nested":
        old = build(tf_keras)
        old.set_weights(_random_weights(old))
        old.save_weights(prefix)
        return old(images).numpy()
    with tf.Graph().as_default(), tf.Session() as session:
        old = build(tf_keras)
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix)
        return session.run(old.output, {old.input: images})

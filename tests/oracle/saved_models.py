"""TF2 SavedModels from each source, and what their own loaders make of them after an edit."""

import os
import shutil
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python.saved_model import revived_types

SIZES = {"classes": 10, "filters": 4, "words": 9, "width": 5, "units": 3, "side": 6}


def data(kind, side=6):
    random = np.random.RandomState(0)
    if kind == "text":
        return random.randint(0, 9, (2, 4)).astype("int32")
    if kind == "sequence":
        return random.rand(2, 5, 3).astype("float32")
    return random.rand(2, side, side, 3).astype("float32")


def _keras(source):
    if source.startswith("keras3"):
        import keras
    else:
        import tf_keras as keras
    return keras


def _keras_model(source, kind, n):
    keras = _keras(source)
    layers = keras.layers
    if kind == "text":
        inputs = keras.Input((4,), dtype="int32", name="x")
        stack = [layers.Embedding(n["words"], n["width"], name="words"), layers.LSTM(n["units"], name="memory")]
    else:
        inputs = keras.Input((n["side"], n["side"], 3), name="x")
        stack = [
            layers.Conv2D(n["filters"], 3, name="conv"),
            layers.BatchNormalization(name="norm"),
            layers.Activation("swish", name="swish"),
            layers.Reshape((-1, n["filters"]), name="rows"),
            layers.Flatten(name="flat") if kind == "picture" else layers.GlobalAveragePooling1D(name="pool"),
        ]
    value = inputs
    for layer in [*stack, layers.Dense(n["classes"], name="head")]:
        value = layer(value)
    return keras.Model(inputs, value, name="net")


class Part(tf.Module):
    def __init__(self, name, **shapes):
        super().__init__(name)
        for attribute, shape in shapes.items():
            setattr(self, attribute, tf.Variable(tf.zeros(shape), name=f"{name}/{attribute}"))


class Net(tf.Module):
    def __init__(self, kind, n):
        self.kind, self.n = kind, n
        if kind == "text":
            gates, features = 4 * n["units"], n["units"]
            self.words = Part("words", embeddings=[n["words"], n["width"]])
            self.memory = Part("memory", kernel=[n["width"], gates], recurrent_kernel=[features, gates], bias=[gates])
            spec = tf.TensorSpec([None, 4], tf.int32, "x")
        else:
            features = n["filters"] * ((n["side"] - 2) ** 2 if kind == "picture" else 1)
            self.conv = Part("conv", kernel=[3, 3, 3, n["filters"]], bias=[n["filters"]])
            self.norm = Part(
                "norm", **dict.fromkeys(["gamma", "beta", "moving_mean", "moving_variance"], (n["filters"],))
            )
            spec = tf.TensorSpec([None, n["side"], n["side"], 3], tf.float32, "x")
        self.head = Part("head", kernel=[features, n["classes"]], bias=[n["classes"]])
        self.predict = tf.function(self.__call__, input_signature=[spec], autograph=False)

    def _remember(self, words):
        def step(at, output, state):
            gates = words[:, at] @ self.memory.kernel + output @ self.memory.recurrent_kernel + self.memory.bias
            enter, forget, new, leave = tf.split(gates, 4, axis=1)
            state = tf.sigmoid(forget) * state + tf.sigmoid(enter) * tf.tanh(new)
            return at + 1, tf.sigmoid(leave) * tf.tanh(state), state

        start = tf.zeros([tf.shape(words)[0], self.n["units"]])
        return tf.while_loop(lambda at, *_: at < 4, step, (0, start, start))[1]

    def __call__(self, x):
        if self.kind == "text":
            x = self._remember(tf.gather(self.words.embeddings, x))
        else:
            x, norm = tf.nn.conv2d(x, self.conv.kernel, 1, "VALID") + self.conv.bias, self.norm
            x = tf.nn.silu(
                tf.nn.batch_normalization(x, norm.moving_mean, norm.moving_variance, norm.beta, norm.gamma, 1e-3)
            )
            flat = self.kind == "picture"
            x = tf.reshape(x, [-1, self.head.kernel.shape[0]]) if flat else tf.reduce_mean(x, [1, 2])
        return x @ self.head.kernel + self.head.bias


def build(source, kind, **sizes):
    n = {**SIZES, **sizes}
    model = Net(kind, n) if source == "module" else _keras_model(source, kind, n)
    random = np.random.RandomState(1)
    for variable in model.variables if source == "module" else model.weights:
        low = 0.5 if "variance" in variable.name else -0.5
        variable.assign(random.uniform(low, low + 1, variable.shape).astype("float32"))
    return model


def write(folder, source, kind, optimizer="legacy", signature=False, **options):
    """Train for a step, so that there are slots, and save. Returns the model's output."""
    model, x = build(source, kind), data(kind)
    optimizers = _keras(source).optimizers
    adam = (optimizers.legacy if optimizer == "legacy" and "keras3" not in source else optimizers).Adam(1e-4)
    if source == "module":
        model.optimizer = adam
        adam.minimize(lambda: tf.reduce_sum(model(x)), model.trainable_variables)
        tf.saved_model.save(model, folder, signatures=model.predict)
    else:
        model.compile(adam, "mse", run_eagerly=True)
        model.train_on_batch(x, np.ones((2, 10), "float32"))
        spec = tf.TensorSpec(model.input_shape, x.dtype if source == "keras3_saved" else "float32", "x")
        serve = tf.function(lambda x: model(x), [spec], autograph=False)
        if source == "keras3":
            model.export(folder, verbose=False)
        elif source == "keras3_saved":
            tf.saved_model.save(model, folder, signatures=serve)
        else:
            model.save(folder, signatures=serve if signature else None, **options)
    return np.asarray(model(x))


def _arrays(outputs):
    return {key: np.asarray(value) for key, value in outputs.items()}


def call(folder, inputs, signature="serving_default"):
    """A signature's outputs through tf.saved_model.load. The loader that TensorFlow Serving has must agree."""
    loaded = tf.saved_model.load(folder)
    outputs = _arrays(loaded.signatures[signature](**{key: tf.constant(value) for key, value in inputs.items()}))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        defined = tf.compat.v1.saved_model.load(session, ["serve"], folder).signature_def[signature]
        feeds = {defined.inputs[key].name: value for key, value in inputs.items()}
        served = session.run({key: info.name for key, info in defined.outputs.items()}, feeds)
        assert all(tf.TensorShape(defined.outputs[k].tensor_shape).is_compatible_with(served[k].shape) for k in served)
    assert served.keys() == outputs.keys()
    for key, value in served.items():
        spec = loaded.signatures[signature].structured_outputs[key]
        assert spec.shape.is_compatible_with(value.shape), (key, spec, value.shape)
        if value.dtype.kind == "f":
            np.testing.assert_allclose(value, outputs[key], rtol=1e-3, atol=1e-4 * max(1, abs(value).max(initial=0)))
        else:
            np.testing.assert_array_equal(value, outputs[key])
    return outputs


def output(folder, source, kind, side=6):
    """The one output, from each loader that should open the model."""
    x = data(kind, side)
    outputs = list(call(folder, {"x": x}).values())
    if source == "keras2":
        outputs.append(np.asarray(_keras(source).models.load_model(folder)(x), "float32"))
    return outputs


def saves_again(folder, copy):
    """Have the graph's own saver write the variables of a copy, which tf.saved_model.load then opens."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("variables.*"))
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        saver = tf.compat.v1.saved_model.load(session, ["serve"], folder).saver_def
        session.run(saver.save_tensor_name, {saver.filename_tensor_name: copy + "/variables/variables"})
    tf.saved_model.load(copy)


def load_without_keras_2(folder):
    """As where tf_keras is not installed, so that nothing has told TensorFlow what an optimizer is."""
    with mock.patch.dict(revived_types._REVIVED_TYPE_REGISTRY) as registry:
        registry.pop("optimizer", None)
        tf.saved_model.load(folder)


def attribute(folder, path):
    found = tf.saved_model.load(folder)
    for name in path.split("/"):
        found = getattr(found, name, None)
    return [np.asarray(item) for item in found] if isinstance(found, list) else None if found is None else found.numpy()


def keras_names(folder):
    model = _keras("keras2").models.load_model(folder)
    return [layer.name for layer in model.layers], [weight.name for weight in model.weights]


def _step(function, variables, x):
    with tf.GradientTape() as tape:
        before = function(x)
        loss = tf.reduce_sum(tf.sin(before))
    for variable, gradient in zip(variables, tape.gradient(loss, variables)):
        if gradient is not None:
            variable.assign_sub(0.1 * tf.convert_to_tensor(gradient))
    return np.asarray(before), np.asarray(function(x))


def trains_alike(folder, source, kind, **sizes):
    """Outputs before and after a step: of a model built at these sizes with the saved values, and of those loaded."""
    x, built, loaded = data(kind, sizes.get("side", 6)), build(source, kind, **sizes), tf.saved_model.load(folder)
    signature = loaded.signatures["serving_default"]
    values = {variable.name.split(":")[0]: variable for variable in signature.variables}
    for variable in built.variables if source == "module" else built.weights:
        variable.assign(values[getattr(variable, "path", variable.name).split(":")[0]].numpy())
    outputs = [_step(built, built.trainable_variables, x)]
    outputs.append(_step(lambda x: next(iter(signature(x=x).values())), signature.trainable_variables, tf.constant(x)))
    if source == "keras2":
        model = _keras(source).models.load_model(folder)
        assert [w.shape for w in model.weights] == [w.shape for w in built.weights]
        assert (model.input_shape, model.output_shape) == (built.input_shape, built.output_shape)
        outputs.append(_step(model, model.trainable_variables, x))
        model.run_eagerly = True
        model.train_on_batch(x, np.zeros((2, model.output_shape[1]), "float32"))
    return outputs


class TwoHeads(tf.Module):
    """It has a vocabulary, a training step, and a signature of several inputs and outputs."""

    def __init__(self):
        self.table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0)
        self.table.insert(["a"], [7.0])
        self.scale, self.shift = tf.Variable([2.0, 3.0], name="scale"), tf.Variable([0.5, 0.25], name="shift")
        self.optimizer = _keras("keras2").optimizers.legacy.Adam()
        pair = tf.TensorSpec([2])
        self.both = tf.function(self._both, input_signature=[pair, tf.TensorSpec([], tf.string)], autograph=False)
        self.shifted = tf.function(self._shifted, input_signature=[pair], autograph=False)
        self.train = tf.function(self._train, input_signature=[pair], autograph=False)

    def _both(self, a, b):
        return {"first": a * self.scale, "second": tf.cast(self.table.lookup(b), tf.int32)}

    def _shifted(self, a):
        return {"sum": tf.cond(a[0] > 0, lambda: a + tf.nn.silu(self.shift), lambda: a)}

    def _train(self, a):
        self.optimizer.minimize(lambda: tf.reduce_sum(a * self.scale), [self.scale])
        return {"scale": self.scale.read_value()}


def write_two_heads(folder):
    model = TwoHeads()
    signatures = {"serving_default": model.both, "twin": model.both, "shifted": model.shifted, "train": model.train}
    tf.saved_model.save(model, folder, signatures=signatures)


def signature_names(folder):
    return sorted(tf.saved_model.load(folder).signatures)


def write_mixture(folder):
    keras = _keras("keras2")
    layers = keras.layers

    class Double(layers.Layer):
        def call(self, x):
            return 2 * x

    inputs = keras.Input((5, 3), name="x")
    value = layers.TimeDistributed(layers.Dense(4), name="each")(inputs)
    value = layers.MultiHeadAttention(2, 3)(value, value)
    value = keras.Sequential([keras.Input((5, 4)), layers.Dense(3, name="inner"), Double()])(value)
    model = keras.Model(inputs, layers.Dense(2)(tf.reshape(value, [-1, 15])))
    model.save(folder)
    return model(data("sequence")).numpy()


def write_with_copies(folder):
    """As Keras 3.4's `export` does: the lists `variables` and `_all_variables` each hold every weight."""
    model = tf.__internal__.tracking.AutoTrackable()
    for attribute in ("variables", "_all_variables"):
        pair = [tf.Variable(tf.ones([3, 2]), name="kernel"), tf.Variable(tf.ones([2]), name="bias")]
        setattr(model, attribute, pair)
    serve = tf.function(lambda x: x @ pair[0] + pair[1], [tf.TensorSpec([None, 3], name="x")], autograph=False)
    tf.saved_model.save(model, folder, signatures=serve)


def variables_with_gradients(folder):
    signature = tf.saved_model.load(folder).signatures["serving_default"]
    specs = signature.structured_input_signature[1]
    inputs = {key: tf.ones([size or 2 for size in spec.shape], spec.dtype) for key, spec in specs.items()}
    with tf.GradientTape() as tape:
        outputs = list(signature(**inputs).values())
    variables = signature.trainable_variables
    pairs = zip(variables, tape.gradient(outputs, variables))
    return sorted(variable.name[:-2] for variable, gradient in pairs if gradient is not None)


def write_vocabulary(folder):
    with open(folder + ".txt", "w") as file:
        file.write("a\nb\n")
    model, whole, line = tf.Module(), tf.lookup.TextFileIndex.WHOLE_LINE, tf.lookup.TextFileIndex.LINE_NUMBER
    words = tf.lookup.TextFileInitializer(folder + ".txt", tf.string, whole, tf.int64, line)
    model.table, model.offset = tf.lookup.StaticHashTable(words, -1), tf.Variable(10, dtype=tf.int64)
    spec = tf.TensorSpec([None], tf.string, "words")
    look_up = tf.function(lambda words: {"ids": model.table.lookup(words) + model.offset}, [spec], autograph=False)
    tf.saved_model.save(model, folder, signatures=look_up)
    os.remove(folder + ".txt")


def write_counter(prefix):
    """In graph mode."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        count, weight = v1.Variable(3.0, use_resource=False), v1.Variable(3.0, use_resource=False)
        step = v1.placeholder(tf.float32, [], "step")
        tf.identity(v1.assign_add(count, step * weight), "total")
        tf.add(step, step, "step/twice"), tf.multiply(step, 2.0, "step_twice")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, prefix)


def call_twice(folder, inputs):
    loaded = tf.saved_model.load(folder)
    feeds = {key: tf.constant(value) for key, value in inputs.items()}
    return [float(value) for _ in range(2) for value in loaded.signatures["serving_default"](**feeds).values()]


def with_seeded_weights(folder, x):
    """Fill a SavedModel whose data file is missing, and call it."""
    random = np.random.RandomState(0)
    model = tf.saved_model.load(folder, options=tf.saved_model.LoadOptions(experimental_skip_checkpoint=True))
    for variable in tf.train.TrackableView(model).descendants():
        if isinstance(variable, tf.Variable):
            shape = variable.shape.as_list()
            values = random.normal(0, np.prod(shape[:-1]) ** -0.5 if shape[1:] else 0.1, shape)
            variable.assign((values + ("variance" in variable.name)).astype(variable.dtype.as_numpy_dtype))
    tf.train.Checkpoint(model).write(os.path.join(folder, "variables", "variables"))
    return [y.numpy() for y in tf.nest.flatten(model(tf.constant(x)))]


def write_with_other_keys(folder, x):
    """Its variables were saved again later, from objects that lack the shortest ways to them. Gives its answer."""

    def build(value):
        model = tf.Module()
        model.block = tf.Module()
        model.block.layers = [tf.Variable(np.full((2, 2), value + n, "f"), name=f"w{n}") for n in range(2)]
        return model

    first = build(1)
    first.everything = first.block.layers[::-1]
    first.call = tf.function(lambda x: {"y": tf.tanh(x @ first.block.layers[0] / 9) @ first.block.layers[1]})
    tf.saved_model.save(first, folder, first.call.get_concrete_function(tf.TensorSpec([None, 2], name="x")))
    tf.train.Checkpoint(build(3)).write(os.path.join(folder, "variables", "variables"))
    return tf.saved_model.load(folder).signatures["serving_default"](x=x)["y"].numpy()

"""TF2 models of each family: writing their checkpoints, and restoring edited ones into fresh objects."""

import numpy as np
import tensorflow as tf

X = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)


class Layer(tf.Module):
    def __init__(self, rows, columns, dtype):
        self.kernel = tf.Variable(tf.random.normal([rows, columns], dtype=dtype), name="kernel")
        self.bias = tf.Variable(tf.random.normal([columns], dtype=dtype), name="bias")

    def __call__(self, x):
        return tf.tanh(tf.cast(x, self.kernel.dtype) @ self.kernel + self.bias)


class Net(tf.Module):
    def __init__(self, classes, head, dtype):
        self.body, self.head_name = Layer(4, 3, dtype), head
        setattr(self, head, Layer(3, classes, dtype))

    @tf.function(input_signature=[tf.TensorSpec([None, 4])])
    def __call__(self, x):
        return getattr(self, self.head_name)(self.body(x))


def _keras(family):
    if family.startswith("keras3"):
        import keras
    else:
        import tf_keras as keras
    return keras


def build(family, classes=2, head="head", dtype="float32"):
    if family == "module":
        return Net(classes, head, dtype)
    keras = _keras(family)
    inputs = keras.Input((4,))
    layers = keras.layers
    body, norm, last = (
        layers.Dense(3, name="body"),
        layers.BatchNormalization(name="norm"),
        layers.Dense(classes, name=head),
    )
    if family == "keras3-sequential":  # here the shortest path to a weight is through the optimizer
        return keras.Sequential([inputs, body, norm, last], name="net")
    return keras.Model(inputs, last(norm(body(inputs))))


def _train(family, model, **options):
    """Returns what else belongs in the checkpoint."""
    if family == "module":
        optimizer = _keras(family).optimizers.legacy.Adam()
        optimizer.minimize(lambda: tf.reduce_sum(model(X)), model.trainable_variables)
        return {"optimizer": optimizer}
    optimizers = _keras(family).optimizers
    model.compile(
        (optimizers.legacy if family == "keras2-legacy" else optimizers).Adam(**options), "mse", run_eagerly=True
    )
    for _ in range(2):
        model.train_on_batch(X, np.ones(model(X).shape))
    return {}


def _root(model, under, **others):
    return tf.train.Checkpoint(**{under: model}, **others) if under else tf.train.Checkpoint(model, **others)


def write(prefix, family, under="model", **options):
    """Returns the trained model's output."""
    model = build(family)
    others = _train(family, model, **options)
    _root(model, under, **others).write(prefix)
    return np.asarray(model(X))


def restored(prefix, family, under="model", train=False, **options):
    model = build(family, **options)
    others = _train(family, model) if train else {}
    _root(model, under, **others).read(prefix).expect_partial().assert_existing_objects_matched()
    return np.asarray(model(X))


def export(folder):
    model = build("module")
    tf.saved_model.save(model, folder)
    return model(X).numpy()


def loaded(folder):
    return tf.saved_model.load(folder)(X).numpy()


def write_table(prefix):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    table.insert(["a"], tf.constant([7], tf.int64))
    tf.train.Checkpoint(words=table).write(prefix)


def look_up(prefix, name):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, -1)
    tf.train.Checkpoint(**{name: table}).read(prefix).assert_consumed()
    return int(table.lookup("a"))


def write_average(prefix):
    weight, averages = tf.Variable([1.0, 2.0], name="w"), tf.train.ExponentialMovingAverage(0.5)
    averages.apply([weight])
    weight.assign([5.0, 6.0])
    tf.train.Checkpoint(weight=weight, shadow=averages.average(weight)).write(prefix)

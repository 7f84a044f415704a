"""Checkpoints to damage, models to restore into, and TensorFlow's own words when it refuses."""

import numpy as np
import tensorflow as tf2
import tensorflow.compat.v1 as tf


def _save(prefix, saver=None, config=None, **options):
    saver = saver or tf.train.Saver(**options)
    with tf.Session(config=config) as session:
        session.run(tf.global_variables_initializer())
        return saver.save(session, prefix)


def save_arrays(prefix, arrays, version=2, sharded=False):
    """One variable per array. With `sharded` they alternate between two devices, and so two files."""
    for number, (name, value) in enumerate(arrays.items()):
        with tf.device(f"/cpu:{number % 2}" if sharded else None):
            tf.Variable(value, name=name)
    return _save(prefix, config=tf.ConfigProto(device_count={"CPU": 2}), write_version=version, sharded=sharded)


def save_small(prefix, version):
    tf.Variable(np.float32([[1.5, -2], [3, 4]]), name="w")
    tf.Variable(np.int64(7), name="step")
    tf.Variable([b"ab", b""], name="text")
    tf.get_variable("p", [2], partitioner=tf.fixed_size_partitioner(2))
    return _save(prefix, write_version=version)


def save_awkward(prefix, sharded):
    """Everything that makes the keys and their order differ from the variables'."""
    with tf.device("/cpu:1"):
        text = tf.Variable([b"one", b"", b"x" * 200], name="text")
        empty = tf.Variable(np.zeros((0, 3), np.float32), name="empty")
    resource = tf.Variable(np.arange(5, dtype=np.int32), name="resource", use_resource=True)
    parts = list(tf.get_variable("sliced", [24, 2], partitioner=tf.fixed_size_partitioner(12)))
    tf.train.Saver([resource], name="another")
    saver = tf.train.Saver({"z/text": text, "a": resource, "none": empty, "sliced": parts}, sharded=sharded)
    return _save(prefix, saver, tf.ConfigProto(device_count={"CPU": 2}))


def save_unsized(prefix):
    tf.Variable(tf.zeros([3]), name="unsized", validate_shape=False)
    return _save(prefix)


def _classifier(scope="", classes=5, step="int64", kernel="kernel", train=True):
    with tf.variable_scope(scope):
        x = tf.placeholder(tf.float32, [None, 4])
        for name, width in (("hidden", 6), ("logits", classes)):
            weights = tf.get_variable(name + "/" + kernel, [int(x.shape[1]), width])
            x = tf.matmul(x, weights) + tf.get_variable(name + "/bias", [width])
    counter = tf.Variable(np.array(3, step), name="global_step", trainable=False)
    if train:
        tf.train.AdamOptimizer().minimize(tf.reduce_sum(x), counter)


def save_classifier(prefix, **options):
    _classifier(**options)
    return _save(prefix)


def export_classifier(path, **options):
    _classifier(**options)
    tf.train.Saver().export_meta_graph(path)
    return path


def restore(meta, prefix):
    """The value of each variable of the graph, after its own saver has restored the prefix."""
    saver = tf.train.import_meta_graph(meta)
    with tf.Session() as session:
        saver.restore(session, prefix)
        return session.run({variable.op.name: variable for variable in tf.global_variables()})


def latest(directory):
    return tf.train.latest_checkpoint(directory)


def _module():
    root = tf2.Module()
    for name, shape in (("hidden", [4, 6]), ("logits", [6, 5])):
        layer = tf2.Module()
        layer.kernel, layer.bias = tf2.Variable(tf2.zeros(shape)), tf2.Variable(tf2.zeros(shape[1:]))
        setattr(root, name, layer)
    return root


def save_objects(prefix, alias=False):
    root = _module()
    return tf2.train.Checkpoint(model=root, **({"first": root.hidden} if alias else {})).write(prefix)


def restore_objects(prefix):
    root = _module()
    tf2.train.Checkpoint(model=root).read(prefix).assert_existing_objects_matched().expect_partial()
    layers = {"hidden": root.hidden, "logits": root.logits}
    return {name + "/" + leaf: getattr(layers[name], leaf).numpy() for name in layers for leaf in ("kernel", "bias")}


def export_saved_model(directory):
    root = _module()
    root.label = tf2.Variable("a label")
    root.call = tf2.function(lambda: root.hidden.kernel + 1, input_signature=[])
    tf2.saved_model.save(root, directory)


def run_saved_model(directory):
    model = tf2.saved_model.load(directory)
    return model.call().numpy()


def _keras_vae():
    import keras

    image, latent = keras.Input([784]), keras.Input([2])
    layers = [keras.layers.Dense(width) for width in (64, 4, 64, 784)]
    return keras.Model([image, latent], [layers[1](layers[0](image)), layers[3](layers[2](latent))]), layers


def save_keras_vae(path):
    _keras_vae()[0].save_weights(path)


def load_keras_vae(path):
    model, layers = _keras_vae()
    model.load_weights(path)
    return [weight for layer in layers for weight in layer.get_weights()]


def restore_module(prefix, width, strict=False):
    """Restore `save_objects` into a model with a last layer of this width, and one layer more."""
    root = _module()
    root.logits.bias, root.more = tf2.Variable(tf2.zeros([width])), tf2.Variable(0.0)
    status = tf2.train.Checkpoint(model=root).read(prefix).expect_partial()
    if strict:
        status.assert_existing_objects_matched()


def import_graph(meta):
    tf.train.import_meta_graph(meta)


def load_with_keras(path):
    _keras_vae()[0].load_weights(path)

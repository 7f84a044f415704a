"""Checkpoints as TensorFlow's own save ops write them."""

import tensorflow.compat.v1 as tf


def _run(op):
    if not tf.executing_eagerly():
        with tf.Session() as session:
            session.run(op)


def _inputs(items):
    keys, specs, types, values = zip(*items)
    tensors = [
        tf.bitcast(v, tf.as_dtype(t)) if t.startswith("q") else tf.constant(v, tf.as_dtype(t))
        for t, v in zip(types, values)
    ]
    return keys, specs, tensors


def v2(prefix, shards):
    """Each shard is a list of (key, slice spec, dtype name, value)."""
    parts = [prefix if len(shards) == 1 else f"{prefix}_part{number}" for number in range(len(shards))]
    for part, items in zip(parts, shards):
        keys, specs, tensors = _inputs(items)
        _run(tf.raw_ops.SaveV2(prefix=part, tensor_names=keys, shape_and_slices=specs, tensors=tensors))
    if len(shards) > 1:
        _run(tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False))


def v1(prefix, shards):
    for number, items in enumerate(shards):
        path = prefix if len(shards) == 1 else f"{prefix}-{number:05d}-of-{len(shards):05d}"
        keys, specs, tensors = _inputs(items)
        _run(tf.raw_ops.SaveSlices(filename=path, tensor_names=keys, shapes_and_slices=specs, data=tensors))


def cut_to_fit(prefix, values, limit):
    """MaxShardSizePolicy, whose pieces form no grid."""
    import tensorflow

    policy = tensorflow.train.experimental.MaxShardSizePolicy(limit)
    options = tensorflow.train.CheckpointOptions(experimental_sharding_callback=policy)
    tensorflow.train.Checkpoint(**{k: tensorflow.Variable(v) for k, v in values.items()}).write(prefix, options)


def _iterator():
    import tensorflow

    iterator = iter(tensorflow.data.Dataset.range(10))
    return iterator, tensorflow.train.Checkpoint(iterator=iterator, weight=tensorflow.Variable([1.0, 2.0]))


def iterator(prefix, steps):
    elements, checkpoint = _iterator()
    for _ in range(steps):
        next(elements)
    checkpoint.write(prefix)


def next_element(prefix):
    elements, checkpoint = _iterator()
    checkpoint.read(prefix).assert_consumed()
    return int(next(elements))


def managed_steps(folder, count):
    """Resume a run and train on. Returns the step that it resumed from, and the checkpoints that it now keeps."""
    import tensorflow

    step = tensorflow.Variable(0.0)
    manager = tensorflow.train.CheckpointManager(tensorflow.train.Checkpoint(step=step), folder, max_to_keep=3)
    manager.restore_or_initialize()
    resumed = int(step.numpy())
    for _ in range(count):
        step.assign_add(1)
        manager.save()
    return resumed, [path.rpartition("/")[2] for path in manager.checkpoints]


def saved_model_with_asset(folder):
    import tensorflow

    with open(folder + "/words.txt", "w") as file:
        file.write("words")
    module = tensorflow.Module()
    module.weight, module.words = tensorflow.Variable([1.0]), tensorflow.saved_model.Asset(file.name)
    tensorflow.saved_model.save(module, folder + "/model")


def asset_of(folder):
    import tensorflow

    return tensorflow.io.read_file(tensorflow.saved_model.load(folder).words).numpy()

"""TF2 objects that save more than variables: iterators, tables and objects with a registered saver."""

import os
import tempfile

import tensorflow as tf
from tensorflow.python.saved_model import registration


class Counter(tf.__internal__.tracking.Trackable):
    def __init__(self, count=0):
        self.count = count


def _save_counters(trackables, file_prefix):
    names = [name + "/count" for name in trackables]
    values = [tf.constant(counter.count) for counter in trackables.values()]
    tf.raw_ops.SaveV2(prefix=file_prefix, tensor_names=names, shape_and_slices=[""] * len(names), tensors=values)
    return file_prefix


def _restore_counters(trackables, merged_prefix):
    for name, counter in trackables.items():
        (value,) = tf.raw_ops.RestoreV2(
            prefix=merged_prefix, tensor_names=[name + "/count"], shape_and_slices=[""], dtypes=[tf.int32]
        )
        counter.count = int(value)


registration.register_checkpoint_saver(
    name="counters", predicate=lambda x: isinstance(x, Counter), save_fn=_save_counters, restore_fn=_restore_counters
)


def _root(names, iterator, counter, weight):
    scope, *inner = names
    return tf.train.Checkpoint(**{scope: tf.train.Checkpoint(**dict(zip(inner, (iterator, counter, weight))))})


def write_progress(prefix):
    iterator = iter(tf.data.Dataset.range(10))
    for _ in range(3):
        next(iterator)
    _root(["job", "batches", "seen", "weight"], iterator, Counter(7), tf.Variable(2.0)).write(prefix)


def read_progress(prefix, names):
    iterator, counter, weight = iter(tf.data.Dataset.range(10)), Counter(), tf.Variable(0.0)
    _root(names, iterator, counter, weight).read(prefix).expect_partial()
    return int(next(iterator)), counter.count, float(weight)


def _table(kind):
    if kind == "dense":
        return tf.lookup.experimental.DenseHashTable(tf.int64, tf.float32, [-1.0, -1.0], -1, -2, 256)
    return tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, [-1.0, -1.0])


def _table_keys(kind, numbers):
    numbers = tf.constant(numbers, tf.int64) * 256  # so that they collide, and their order counts
    return numbers if kind == "dense" else tf.strings.as_string(numbers)


def write_table(prefix, kind, numbers, factor):
    table = _table(kind)
    table.insert(_table_keys(kind, numbers), [[factor * n, factor] for n in numbers])
    tf.train.Checkpoint(table=table).write(prefix)


def look_up(prefix, kind, numbers):
    table = _table(kind)
    tf.train.Checkpoint(table=table).read(prefix).assert_consumed()
    return table.lookup(_table_keys(kind, numbers)).numpy()


def with_vocabulary(path):
    """A SavedModel that looks words up in a file of its assets."""
    with tempfile.TemporaryDirectory() as folder:
        words = os.path.join(folder, "words.txt")
        with open(words, "w") as out:
            out.write("cat\ndog\n")
        model = tf.Module()
        model.shift = tf.Variable(0, dtype=tf.int64)
        model.table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(words, tf.string, -2, tf.int64, -1), -1)
        spec = [tf.TensorSpec([None], tf.string, "word")]
        serve = tf.function(lambda word: {"id": model.table.lookup(word) + model.shift}, input_signature=spec)
        tf.saved_model.save(model, path, serve)

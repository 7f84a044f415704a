"""Graphs that were built to train on a TPU or with Horovod, beside a checkpoint of their variables."""

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.tpu import tpu_feed, training_loop

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def _logits(x):
    with tf.variable_scope("net", use_resource=True):
        return tf.matmul(x, tf.get_variable("w", [3, 2]), name="logits")


def _tpu_step(x):
    loss = tf.reduce_sum(tf.square(_logits(x)))
    with tf.control_dependencies([tf.tpu.CrossShardOptimizer(tf.train.AdamOptimizer()).minimize(loss)]):
        return tf.identity(loss)


def _sharded():
    tf.tpu.initialize_system()
    tf.tpu.shard(_tpu_step, [tf.placeholder(tf.float32, [4, 3], name="x")], num_shards=2)


def _infeed_loop():
    """As TPUEstimator builds it."""
    queue = tpu_feed.InfeedQueue(tuple_types=[tf.float32], tuple_shapes=[[2, 3]])
    with tf.device("/job:tpu_worker/device:CPU:0"):
        queue.generate_enqueue_ops([[tf.constant(X)]], tpu_ordinal_function=lambda shard: 0)
        tf.tpu.shard(
            lambda: training_loop.repeat(3, lambda _: _tpu_step(*queue.generate_dequeue_op()), [0.0]), num_shards=1
        )


def _horovod():
    """Horovod is not installed. Ops named `Horovod...` stand in for its own, and `write` gives them their kind."""
    logits = _logits(tf.placeholder(tf.float32, [2, 3], name="x"))
    tf.identity(tf.identity(logits, "HorovodAllreduce"), "mean_logits")
    optimizer = tf.train.GradientDescentOptimizer(0.1)
    pairs = optimizer.compute_gradients(tf.reduce_sum(logits))
    optimizer.apply_gradients([(tf.identity(g, "HorovodAllreduce") / 4, v) for g, v in pairs], name="train")
    tf.group([v.assign(tf.identity(v, "HorovodBroadcast")) for v in tf.global_variables()])


def _averaged(kind):
    """A mean over four workers in the forward pass, as a synchronized batch norm takes."""
    logits = _logits(tf.placeholder(tf.float32, [2, 3], name="x"))
    if kind == "tpu":
        total = tf.tpu.cross_replica_sum(logits, [[0, 1, 2, 3], [4, 5, 6, 7]])
    else:
        total = tf.identity(logits, "HorovodAllreduce")
    tf.identity(total / tf.cast(4, tf.float32), "mean_logits")


def write(prefix, kind):
    """Returns the logits for X."""
    with tf.Graph().as_default():
        if kind.endswith(" mean"):
            _averaged(kind.split()[0])
        else:
            {"sharded": _sharded, "infeed": _infeed_loop, "horovod": _horovod}[kind]()
        meta = tf.train.Saver().export_meta_graph()
        shapes = {variable.op.name: variable.shape for variable in tf.global_variables()}
    for node in meta.graph_def.node:
        if node.op == "Identity" and node.name.startswith("Horovod"):
            node.op = node.name.split("_")[0]
    with open(prefix + ".meta", "wb") as file:
        file.write(meta.SerializeToString())
    with tf.Graph().as_default(), tf.Session() as session:
        variables = {name: tf.get_variable(name, shape) for name, shape in shapes.items()}
        session.run(tf.global_variables_initializer())
        tf.train.Saver().save(session, prefix, write_meta_graph=False)
        return X @ session.run(variables["net/w"])


def restored(prefix, fetch, feed=None):
    """With no help: no devices are cleared, and there is no soft placement."""
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.import_meta_graph(prefix + ".meta").restore(session, prefix)
        value = session.run(fetch, {feed: X} if feed else {})
        return value if feed else X @ value

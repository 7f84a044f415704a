"""Write the fuzzer's first inputs with TensorFlow 2: python fuzz/make_seeds.py WORK"""

import base64
import json
import sys
import tempfile
from pathlib import Path

import cramjam
import keras_seeds
import python_mutator
import tensorflow as tf2
import tensorflow.compat.v1 as tf
import tfjs_seeds
import tflite_seeds
from targets import SEPARATOR, MemoryFile

from tfckpt._storage.io.table import Table

VALUES = [1.5, [[1, -2], [3, 4]], [True, False], [1j], ["ab", ""], tf.constant([1, 2], tf.float16).numpy(), []]
STATE = 'model_checkpoint_path: "C:\\\\a\\303\\251-2"\nall_model_checkpoint_paths: "/a/b-1"\n'
STATE += "last_preserved_timestamp: 1.5\n"


def records(path):
    pages = Table(MemoryFile(Path(path).read_bytes())).pages()
    return [part for page in pages for item in zip(*page, strict=True) for part in item]


def bundle_seed(prefix):
    shard = Path(f"{prefix}.data-00000-of-00001").read_bytes()
    return SEPARATOR.join([shard, *records(f"{prefix}.index")])


def mixed():
    for value in VALUES:
        tf.Variable(value)


def sliced():
    tf.get_variable("p", [3, 2], partitioner=tf.fixed_size_partitioner(2), initializer=tf.zeros_initializer())


def trained():
    weight = tf.Variable([1.0], use_resource=False)
    tf.train.MomentumOptimizer(0.1, 0.9).minimize(weight * tf.placeholder(tf.float32, [None]))
    tf.train.ExponentialMovingAverage(0.9).apply([weight])


def from_graph_mode(prefix, build):
    tf.disable_control_flow_v2()  # its cond reads a reference variable before that has a value
    with tf.Graph().as_default(), tf.Session() as session:
        build()
        session.run(tf.global_variables_initializer())
        saver = tf.train.Saver()
        saver.save(session, prefix)
        meta = saver.export_meta_graph(strip_default_attrs=True)
        tf.train.Saver(write_version=1).save(session, f"{prefix}1", write_meta_graph=False)
    meta.ClearField("meta_info_def")
    for node in meta.graph_def.node:
        node.attr.pop("_output_shapes", None)
    index = Path(f"{prefix}.index").read_bytes()
    block = index[: Table(MemoryFile(index)).handles[0].size]
    yield from [("graph", meta.SerializeToString()), ("bundle", bundle_seed(prefix))]
    yield from [("v1", SEPARATOR.join(records(f"{prefix}1"))), ("table", index), ("table", block + b"\0")]
    yield "table", bytes(cramjam.snappy.compress_raw(block)) + b"\1"


def branching(x):
    def step(time, total):
        return time + 1, tf.cond(time > 0, lambda: tf.tanh(total @ tf.ones([2, 2])), lambda: total + 1)

    return tf.while_loop(lambda time, _: time < 3, step, [0, x])[1]


def scanning(x):
    return tf.map_fn(tf.nn.softmax, tf.reshape(x, [tf.shape(x)[0], -1]))


def convolving(x):
    image = tf.nn.conv2d(tf.reshape(x, [-1, 2, 1, 1]), tf.ones([2, 1, 1, 3]), padding="SAME")
    return tf2.function(lambda value: tf.concat(tf.split(value[:, 1:], 3, -1), 1))(image)


def with_control_flow():
    """Each graph twice: with Switch and Merge, and with If and While."""
    for switch in (tf.disable_control_flow_v2, tf.enable_control_flow_v2):
        switch()
        for build in (branching, scanning, convolving):
            with tf.Graph().as_default() as graph:
                build(tf.placeholder(tf.float32, [None, 2]))
            yield graph.as_graph_def().SerializeToString()


def recorded_functions():
    for path in sorted(Path(__file__).parent.parent.glob("tests/readers/bytecode/recorded/*.json")):
        yield from (base64.b64decode(entry["code"]) for entry in json.loads(path.read_text()).values())


def seeds(folder):
    for build in (mixed, sliced, trained):
        yield from from_graph_mode(f"{folder}/{build.__name__}", build)
    iterator = iter(tf2.data.Dataset.range(3))
    prefix = tf2.train.Checkpoint(v=[tf2.Variable([1.0])], data=iterator).write(f"{folder}/objects")
    yield "bundle", bundle_seed(prefix)
    yield "graph", tf.train.load_variable(prefix, "_CHECKPOINTABLE_OBJECT_GRAPH")
    module = tf2.Module()
    module.v = tf2.Variable([1.0])
    tf2.saved_model.save(module, f"{folder}/saved")
    yield "graph", Path(folder, "saved", "saved_model.pb").read_bytes()
    yield (
        "graph",
        b'node { name: "c" op: "Const" attr { key: "value" value { tensor { dtype: DT_HALF half_val: 1 } } } }',
    )
    yield from [("state", STATE.encode(encoding)) for encoding in ("utf-8", "utf-16")]
    yield from ((target, content) for content in with_control_flow() for target in ("passes", "export"))
    yield from (("keras", content) for content in keras_seeds.seeds(folder))
    yield from (("tfjs", content) for content in tfjs_seeds.seeds(folder))
    yield from (("tflite", content) for content in tflite_seeds.seeds(folder))
    yield from (("bytecode", content) for content in recorded_functions())
    yield from (("function", text.encode()) for text in python_mutator.SEEDS)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for number, (target, content) in enumerate(seeds(scratch)):
            path = Path(sys.argv[1], "corpus", target, f"seed-{number}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

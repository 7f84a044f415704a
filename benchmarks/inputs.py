"""Write one of the benchmarks' inputs: python inputs.py NAME FOLDER."""

import shutil
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfckpt

WIDTH = 1024


def transformer(layers, first=0):
    """Twelve tensors and 50 MB a layer."""
    shapes = {}
    for layer in range(first, first + layers):
        sizes = dict.fromkeys(("query", "key", "value", "out"), (WIDTH, WIDTH))
        for name, shape in (sizes | {"up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}).items():
            shapes |= {f"layer_{layer}/{name}/kernel": shape, f"layer_{layer}/{name}/bias": shape[1:]}
    return shapes


def arguments(shapes):
    random = np.random.default_rng(0)
    return list(shapes), [""] * len(shapes), [random.random(shape, np.float32) for shape in shapes.values()]


def save(prefix, shapes):
    names, slices, tensors = arguments(shapes)
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=names, shape_and_slices=slices, tensors=tensors)


def large(prefix):
    save(prefix, transformer(24) | {"embedding": (30522, WIDTH)})


def many(prefix):
    save(prefix, {f"block_{i // 100}/unit_{i % 100}/weights": (8, 8) for i in range(100_000)})


def million(prefix):
    """TensorFlow takes minutes to write these. tfckpt writes the same format."""
    values = np.random.default_rng(0).random((1_000_000, 8, 8), np.float32)
    tfckpt.save({f"block_{i // 100}/unit_{i % 100}/weights": array for i, array in enumerate(values)}, prefix)


def v1(prefix):
    names, slices, tensors = arguments(transformer(10))
    tf.raw_ops.SaveSlices(filename=prefix, tensor_names=names, shapes_and_slices=slices, data=tensors)


def huge(prefix):
    """Ten times `large`, with an embedding of 4.5 GB. Shard by shard, so that making it fits in memory."""
    shards = [{"embedding": (1_100_000, WIDTH)}, *(transformer(25, 25 * i) for i in range(7))]
    parts = [f"{prefix}_{number}" for number in range(len(shards))]
    for part, shapes in zip(parts, shards, strict=True):
        save(part, shapes)
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=prefix, delete_old_dirs=False)


def save_with_graph(prefix, build):
    """A TensorFlow 1 checkpoint of the loss that `build` returns, trained with Adam."""
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        v1.train.AdamOptimizer().minimize(build())
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(prefix), write_state=False)


def steps(folder, factor):
    """A run that kept 100 steps for each `factor`, of a model with four dense layers."""

    def build():
        values = tf.compat.v1.placeholder(tf.float32, [None, 32])
        for layer in range(4):
            values = values @ tf.compat.v1.get_variable(f"layer_{layer}/kernel", [32, 32])
        return tf.reduce_sum(values)

    save_with_graph(folder / "model-0", build)
    for file in list(folder.iterdir()):
        for step in range(1, 100 * factor):
            shutil.copy(file, folder / file.name.replace("model-0", f"model-{step}"))
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "model-{100 * factor - 1}"\n')


def partitions(folder, factor):
    """An embedding in 30 partitions for each `factor`."""

    def build():
        cut = tf.compat.v1.fixed_size_partitioner(30 * factor)
        table = tf.compat.v1.get_variable("embedding", [3000 * factor, 16], partitioner=cut)
        return tf.reduce_sum(tf.nn.embedding_lookup(table, tf.compat.v1.placeholder(tf.int32, [None])))

    save_with_graph(folder / "model", build)


def keys(folder, factor):
    """1,200 tensors for each `factor`, under two schemes of names."""
    old = {name: (4,) * len(shape) for name, shape in transformer(100 * factor).items()}
    save(str(folder / "old"), old)
    new = {"encoder/" + name.replace("kernel", "weights"): old[name] for name in old}
    save(str(folder / "new"), new)


FIXED = {"large": large, "many": many, "million": million, "v1": v1, "huge": huge}
GROWING = {"steps": steps, "partitions": partitions, "keys": keys}

if __name__ == "__main__":
    name, folder = sys.argv[1:]
    if name in FIXED:
        FIXED[name](f"{folder}/model")
    for factor in (1, 10) if name in GROWING else ():
        Path(folder, f"{factor}x").mkdir()
        GROWING[name](Path(folder, f"{factor}x"), factor)

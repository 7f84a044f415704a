"""Write one of the benchmarks' inputs with real TensorFlow: python inputs.py NAME FOLDER."""

import sys

import numpy as np
import tensorflow as tf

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


if __name__ == "__main__":
    name, folder = sys.argv[1:]
    {"large": large, "many": many, "v1": v1, "huge": huge}[name](f"{folder}/model")

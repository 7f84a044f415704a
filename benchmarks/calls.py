"""Time library calls in one process, in turn: python calls.py WORK PREFIX ROUNDS. Prints JSON.

Imports are not timed. Every call opens its input afresh, and its result is freed outside the timing.
"""

import gc
import json
import os
import sys
import time

import numpy as np
import safetensors.numpy
import tensorflow as tf

import tfckpt
from tfckpt import compat


def get_tensor_loop(prefix):
    reader = tf.train.load_checkpoint(prefix)
    return {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}


def from_file(prefix):
    return np.fromfile(prefix if os.path.exists(prefix) else prefix + ".data-00000-of-00001", np.uint8)


def from_safetensors(prefix):
    return safetensors.numpy.load_file(prefix + ".safetensors")


def verify(prefix):
    assert tfckpt.verify(prefix).ok


WORK = {
    "load": {
        "tfckpt": tfckpt.load,
        "TensorFlow": get_tensor_loop,
        "safetensors": from_safetensors,
        "np.fromfile": from_file,
    },
    "list": {"tfckpt": compat.list_variables, "TensorFlow": tf.train.list_variables},
    "verify": {"tfckpt": verify, "TensorFlow": get_tensor_loop, "np.fromfile": from_file},
}


def main(work, prefix, rounds):
    if work == "load" and not os.path.exists(prefix + ".safetensors"):
        safetensors.numpy.save_file(get_tensor_loop(prefix), prefix + ".safetensors")
        os.sync()
    seconds = {name: [] for name in WORK[work]}
    for _ in range(int(rounds) + 1):
        for name, call in WORK[work].items():
            gc.collect()
            start = time.perf_counter()
            result = call(prefix)
            seconds[name].append(time.perf_counter() - start)
            del result
    print(json.dumps({name: times[1:] for name, times in seconds.items()}))  # the first round warms the cache


if __name__ == "__main__":
    main(*sys.argv[1:])

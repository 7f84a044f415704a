"""A long-lived TensorFlow process that calls the functions of this folder for the tests."""

import gc
import importlib
import os
import sys
import traceback
from types import SimpleNamespace

import channel

#: These run a graph once, to fill a model or to give its answers, and optimising the graph takes longer than that.
#: Any other function gets TensorFlow's defaults, since the optimiser trips over shapes that an edit left stale.
UNOPTIMISED = (
    *("fixed_sizes.write", "fixed_sizes.answers", "graphs_for_keras.write", "layer_spellings.write"),
    *("language_models.bert", "language_models.albert", "language_models.gpt2"),
    *("architectures.write", "unrolled_cells.write"),
    *("random_recurrent.dynamic_rnns", "random_recurrent.keras_1_15", "sequence_ops.cudnn_layers"),
    *("recurrent.v1_cells", "exporting.with_seeded_weights", "keras_written.tried", "keras_written.answers"),
)


def initialise_with_numpy():
    """JAX would compile its generator for each shape of weight, only for the file's values to replace what it drew."""
    import numpy as np
    from keras.src.initializers import random_initializers

    def draw(shape, *_, dtype=None, **__):
        return np.random.RandomState(0).uniform(-1, 1, shape).astype(dtype or "float32")

    drawn = dict.fromkeys(["normal", "truncated_normal", "uniform"], draw)
    random_initializers.random = SimpleNamespace(**{**vars(random_initializers.random), **drawn})


def optimise(wanted):
    """For functions, and for sessions that have no configuration of their own."""
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not wanted})


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for flag, _, value in (argument.partition("=") for argument in sys.argv):
        if flag == "--keras-on":
            os.environ["KERAS_BACKEND"] = value
            os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # a model is compiled to be run once
        elif flag == "--keras-in":
            sys.path.insert(1, value)
    gc.set_threshold(20_000)  # at the default, collecting takes up to a tenth of this process's time
    import tensorflow.compat.v1 as tf

    if "--graph-mode" in sys.argv:
        tf.disable_v2_behavior()
    if "--keras-on=jax" in sys.argv:
        initialise_with_numpy()
    gc.freeze()  # Keras collects whenever it clears a session
    while sys.stdin.buffer.peek(1):
        name, args, kwargs = channel.receive(sys.stdin.buffer)
        module, function = name.split(".")
        try:
            if not tf.executing_eagerly():
                tf.reset_default_graph()
            optimise(os.environ.get("TFCKPT_FULL") or name not in UNOPTIMISED)
            reply = True, getattr(importlib.import_module(module), function)(*args, **kwargs)
        except Exception:
            reply = False, traceback.format_exc()
        channel.send(replies, reply)

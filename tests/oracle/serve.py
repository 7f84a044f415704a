"""A long-lived TensorFlow process that calls the functions of this folder for the tests."""

import gc
import importlib
import os
import sys
import traceback

import channel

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
    while sys.stdin.buffer.peek(1):
        name, args, kwargs = channel.receive(sys.stdin.buffer)
        module, function = name.split(".")
        try:
            if not tf.executing_eagerly():
                tf.reset_default_graph()
            reply = True, getattr(importlib.import_module(module), function)(*args, **kwargs)
        except Exception:
            reply = False, traceback.format_exc()
        channel.send(replies, reply)

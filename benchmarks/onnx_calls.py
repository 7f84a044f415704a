"""Time two ONNX files in one process, in turn: python onnx_calls.py OURS THEIRS SHAPE ROUNDS. Prints JSON.

Both get the same input, and must give the same answer. A time is the mean of one call over a round of ten.
"""

import json
import os
import sys
import time

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

CALLS = 10


def caller(path, shape):
    options = onnxruntime.SessionOptions()
    # A session's threads would otherwise spin on after its turn, and slow the other's.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    [taken], random = session.get_inputs(), np.random.default_rng(0)
    x = random.integers(0, 10_000, shape, np.int32) if "int" in taken.type else random.random(shape, np.float32)
    return lambda: session.run(None, {taken.name: x})[0]


def main(ours, theirs, shape, rounds):
    calls = {"tfckpt": caller(ours, json.loads(shape)), "tf2onnx": caller(theirs, json.loads(shape))}
    np.testing.assert_allclose(calls["tfckpt"](), calls["tf2onnx"](), rtol=1e-3, atol=1e-4)
    seconds = {name: [] for name in calls}
    for _ in range(int(rounds) + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            seconds[name].append((time.perf_counter() - start) / CALLS)
    print(json.dumps({name: times[1:] for name, times in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Time one job on an input and on one with ten times the work: python growth.py JOB FOLDER ROUNDS. Prints JSON.

These are library calls, because a process's start-up would hide the growth. Each includes writing its output.
"""

import gc
import json
import sys
import tempfile
import time
from pathlib import Path

import tfckpt


def average(folder, out):
    tfckpt.save(tfckpt.average(folder), out)


def resize(folder, out):
    rows, width = tfckpt.open(folder / "model")["embedding"].shape
    tfckpt.save(tfckpt.resize(folder / "model", {"embedding": (rows + rows // 4, width)}), out)


def match(folder, _out):
    result = tfckpt.match(folder / "old", folder / "new")
    assert len(result.pairs) == len(tfckpt.open(folder / "old"))


def main(job, folder, rounds):
    call = {"average": average, "resize": resize, "match": match}[job]
    seconds = {"1x": [], "10x": []}
    for _ in range(int(rounds) + 1):
        for size, times in seconds.items():
            with tempfile.TemporaryDirectory() as out:
                gc.collect()
                start = time.perf_counter()
                call(Path(folder, size), Path(out, "model"))
                times.append(time.perf_counter() - start)
    print(json.dumps({size: times[1:] for size, times in seconds.items()}))  # the first round imports


if __name__ == "__main__":
    main(*sys.argv[1:])

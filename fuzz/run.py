"""Fuzz one parser with atheris, under a memory cap.

    python fuzz/make_seeds.py WORK
    python fuzz/run.py TARGET WORK [SECONDS]

An input that raises anything but a tfckpt.Error, exhausts the memory or keeps the processor for five
seconds is saved under WORK/findings/TARGET, once per place in the code, and the run goes on. After the
fix, copy it to fuzz/findings/TARGET, where the tests replay it. If it is now refused, add the refusal to
tests/diagnose/test_limits.py.
"""

import os
import resource
import signal
import sys
import traceback
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread would reserve address space

import atheris
import ml_dtypes  # noqa: F401 - with NumPy; a late import would be timed as part of some input
import python_mutator
import tflite_mutator

with atheris.instrument_imports(include=["tfckpt"]):
    import bytecode_mutator
    import graph_mutator
    import json_mutator
    import targets

    import tfckpt
    import tfckpt._readers.keras.functions.attach
    import tfckpt._readers.keras.network
    import tfckpt._readers.tfjs.graph
    import tfckpt._readers.tfjs.reader
    import tfckpt._readers.tflite.network
    import tfckpt._readers.tflite.source

MEMORY_BYTES = 2 << 30
CPU_SECONDS = 5
MUTATORS = {"graph": graph_mutator, "passes": graph_mutator, "export": graph_mutator, "keras": json_mutator}
MUTATORS |= {"tfjs": json_mutator, "tflite": tflite_mutator, "function": python_mutator}
MUTATORS |= {"bytecode": bytecode_mutator}


class HangError(Exception):
    pass


def _hang(*_):
    raise HangError


def _save(folder, content, error):
    frames = traceback.extract_tb(error.__traceback__)
    place = next((frame for frame in reversed(frames) if f"{os.sep}tfckpt{os.sep}" in frame.filename), frames[-1])
    path = folder / f"{Path(place.filename).stem}-{place.name.strip('<>_')}-{type(error).__name__}"
    if not path.exists():
        traceback.print_exception(error)
    if not path.exists() or len(content) < path.stat().st_size:
        path.write_bytes(content)


def _mutate(mutator, content, limit, seed):
    changed = mutator.mutated(content, seed)
    return atheris.Mutate(content, limit) if changed is None or len(changed) > limit else changed


def main(name, work, seconds="600"):
    findings = Path(work, "findings", name)
    findings.mkdir(parents=True, exist_ok=True)

    def attempt(content):
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            targets.TARGETS[name](content)
        except tfckpt.Error:
            pass
        except Exception as error:
            _save(findings, content, error)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    signal.signal(signal.SIGPROF, _hang)
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    flags = [f"-max_total_time={seconds}", "-max_len=24576", "-print_final_stats=1", f"-artifact_prefix={findings}/"]
    mutator = {"custom_mutator": partial(_mutate, MUTATORS[name])} if name in MUTATORS else {}
    atheris.Setup([sys.argv[0], *flags, str(Path(work, "corpus", name))], attempt, **mutator)
    with targets.lenient():
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""tfckpt beside TensorFlow, safetensors and the raw limit. See docs/benchmarks.md for the method.

python benchmarks/run.py [--scale] [--rounds N] [--folder DIR] [ROW ...]
"""

import argparse
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import onnx_rows

HERE = Path(__file__).resolve().parent
SCENARIOS = HERE.parent / "tests" / "oracle" / "scenarios.py"
TFCKPT = Path(sys.executable).with_name("tfckpt")
MILLION_MEGABYTES = 480


def python(*arguments):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def process(*command):
    """Seconds and peak megabytes. A child starts from its parent's peak, so this process imports little."""
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


class Bench:
    python = staticmethod(python)

    def __init__(self, folder, rounds):
        self.folder, self.rounds, self.out = folder, rounds, folder / "out"

    def input(self, name):
        place = self.folder / name
        if not place.exists():
            with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
                if name == "mobilenet":
                    python(SCENARIOS, scratch, name)
                else:
                    Path(scratch, name).mkdir()
                    python(HERE / "inputs.py", name, Path(scratch, name))
                Path(scratch, name).rename(place)
            os.sync()
        return next(place.glob("*.index"), place / "model").with_suffix("")

    def calls(self, work, name):
        return json.loads(python(HERE / "calls.py", work, self.input(name), self.rounds)), None

    def once(self, *command):
        self.out.mkdir(exist_ok=True)
        try:
            return process(*command)
        finally:
            shutil.rmtree(self.out)
            os.sync()

    def processes(self, commands):
        runs = [{name: self.once(*command) for name, command in commands.items()} for _ in range(self.rounds + 1)][1:]
        return {name: [run[name][0] for run in runs] for name in commands}, max(run["tfckpt"][1] for run in runs)

    def ls(self):
        prefix = self.input("mobilenet")
        inspect = [sys.executable, "-m", "tensorflow.python.tools.inspect_checkpoint", f"--file_name={prefix}"]
        return self.processes({"tfckpt": [TFCKPT, "ls", prefix], "TensorFlow": inspect})

    def verify(self):
        return self.calls("verify", "large")[0], process(TFCKPT, "verify", self.input("large"))[1]

    def resize(self):
        prefix = self.input("large")
        ours = [TFCKPT, "resize", prefix, "embedding=32000,1024", "-o", self.out / "model"]
        copy = ["sh", "-c", 'cp "$0".index "$0".data-* "$1" && sync', prefix, self.out]
        return self.processes({"tfckpt": ours, "cp and sync": copy})


def verdict(met):
    return "met" if met else "MISSED"


def against_others(title, measure, baseline, least, most, bench):
    """`least` is the speed to reach against the baseline, and `most` the megabytes to stay under."""
    seconds, megabytes = measure(bench)
    ours = seconds.pop("tfckpt")
    ratios = {name: median(t / o for t, o in zip(times, ours, strict=True)) for name, times in seconds.items()}
    met = ratios[baseline] >= least and (most is None or megabytes <= most)
    target = ", ".join(filter(None, [least and f"{least:.2g}x", most and f"{most} MB"]))
    print(f"{title}: {median(ours):.3f} s" + (f", {megabytes:.0f} MB" if megabytes else ""))
    for name, ratio in ratios.items():
        note = f"  target {target}: {verdict(met)}" if name == baseline else ""
        print(f"  {name:<12}{median(seconds[name]):8.3f} s  tfckpt is {ratio:.2f}x as fast{note}")
    return met


def million(bench):
    """Each verb runs once."""
    prefix, peak = bench.input("million"), 0
    process(TFCKPT, "verify", prefix)  # warms the cache
    print("A million tensors, whole process")
    for verb, *options in (["ls"], ["verify"], ["convert", "-o", bench.out / "model.safetensors"]):
        seconds, megabytes = bench.once(TFCKPT, verb, prefix, *options)
        print(f"  {verb:<8}{seconds:5.1f} s {megabytes:4.0f} MB")
        peak = max(peak, megabytes)
    print(f"  target {MILLION_MEGABYTES} MB: {verdict(peak <= MILLION_MEGABYTES)}")
    return peak <= MILLION_MEGABYTES


def growth(title, job, name, bench):
    bench.input(name)
    seconds = json.loads(python(HERE / "growth.py", job, bench.folder / name, bench.rounds))
    ratio = median(large / small for small, large in zip(seconds["1x"], seconds["10x"], strict=True))
    times = f"{median(seconds['1x']):.3f} s and {median(seconds['10x']):.3f} s"
    print(f"{title}: {times}, {ratio:.1f} times as long  target 12: {verdict(ratio <= 12)}")
    return ratio <= 12


def call_row(title, work, name, least):
    return partial(against_others, title, lambda bench: bench.calls(work, name), "TensorFlow", least, None)


#: Each prints its figures, and returns whether they meet its target.
ROWS = {
    "ls": partial(against_others, "ls of mobilenet, whole process", Bench.ls, "TensorFlow", 25, 50),
    "load": call_row("load of 1.3 GB in 289 tensors", "load", "large", 2.5),
    "small": call_row("load of 100,000 small tensors", "load", "many", 18),
    "list": call_row("listing those 100,000", "list", "many", 1),
    "verify": partial(against_others, "verify of the 1.3 GB", Bench.verify, "TensorFlow", 3, 150),
    "resize": partial(against_others, "resizing one tensor, whole process", Bench.resize, "cp and sync", 1 / 1.5, 250),
    "v1": call_row("load of a 500 MB V1 file", "load", "v1", 1),
    "million": million,
    "steps": partial(growth, "average of 100 and 1,000 steps", "average", "steps"),
    "partitions": partial(growth, "resize of 30 and 300 partitions", "resize", "partitions"),
    "keys": partial(growth, "match of 1,200 and 12,000 keys", "match", "keys"),
    **{name: partial(against_others, *row) for name, row in onnx_rows.ROWS.items()},
}


def scale(bench):
    """Each verb once on 1.3 GB and on 13 GB. The embedding grows by a twentieth."""
    out = bench.out / "model"
    results = {}
    for name, rows in (("large", 32_000), ("huge", 1_155_000)):
        prefix = bench.input(name)
        verbs = {
            "verify": [prefix],
            "diff": [prefix, prefix],
            "convert": [prefix, "-o", f"{out}.safetensors"],
            "average": [prefix, prefix, "-o", out],
            "resize": [prefix, f"embedding={rows},1024", "-o", out],
        }
        for verb, arguments in verbs.items():
            process(TFCKPT, "verify", prefix)  # warms the cache, as far as the input fits in it
            results.setdefault(verb, []).append(bench.once(TFCKPT, verb, *arguments))
    for verb, ((small, small_mb), (big, big_mb)) in results.items():
        print(
            f"{verb:<8}{small:6.2f} s {small_mb:4.0f} MB  ->{big:7.2f} s {big_mb:4.0f} MB  {big / small:.1f}x the time"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"some of {', '.join(ROWS)}; by default all")
    parser.add_argument("--scale", action="store_true", help="compare 1.3 GB with 13 GB instead; needs 30 GB of disk")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="keep the inputs here, for the next run")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)
    # Without bytecode, importing TensorFlow takes over twice as long, which would flatter us.
    packages = {Path(importlib.util.find_spec(name).origin).parent.parent for name in ("tfckpt", "tensorflow")}
    subprocess.run([sys.executable, "-m", "compileall", "-qq", "-j0", *packages], stderr=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((options.folder or Path(scratch)).resolve(), options.rounds)
        bench.folder.mkdir(parents=True, exist_ok=True)
        if options.scale:
            return scale(bench)
        missed = [name for name in options.rows or ROWS if not ROWS[name](bench)]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met.")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())

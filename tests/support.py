"""What the tests share besides fixtures."""

import hashlib
import importlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from oracle import channel

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
CORPUS = SHARED / "corpus"
MODELS = SHARED / "models"
WILD = SHARED / "wild"
EXAMPLE = ROOT / "examples" / "tiny"


def missing(reason):
    """Skip for want of an oracle, a browser or the corpus; in CI, fail."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def needed(module):
    try:
        return importlib.import_module(module)
    except ImportError:
        missing(f"{module} is not installed")


def corpus_cases(*kinds, graph=None, names=None):
    """Parameters for the manifest's cases; `graph` is an ending that their graph file must have."""
    if not CORPUS.is_dir():
        return [pytest.param(None, id="no-corpus")]
    cases = json.loads((CORPUS / "manifest.json").read_text())
    return [
        pytest.param(case, id=case["name"])
        for case in cases
        if (not kinds or case["kind"] in kinds)
        and (graph is None or (case["graph"] or "").endswith(graph))
        and (graph is None or case["graph"])
        and (names is None or case["name"] in names)
    ]


def published_models(*kinds, has_run=None, among=MODELS):
    """Parameters for the published models. Each is its entry in the manifest, with `path` and `folder` added."""
    if not among.is_dir():
        return [pytest.param(None, id="no-models")]
    return [
        pytest.param(
            {**case, "path": (among / case["checkpoint"]).resolve(), "folder": among / case["name"]}, id=case["name"]
        )
        for case in json.loads((among / "manifest.json").read_text())
        if (not kinds or case["kind"] in kinds) and has_run in (None, case["has_run"])
    ]


def reference_run(case):
    """Its own runtime's answer for a published model: run.json, the input arrays and the output arrays."""
    folder = case.get("folder") or MODELS / case["name"]
    run = json.loads((folder / "run.json").read_text())
    with np.load(folder / "run.npz") as arrays:
        sides = [[arrays[f"{side}{n}"] for n in range(len(run[f"{side}puts"]))] for side in ("in", "out")]
    return run, *sides


def assert_agrees(actual, expected):
    """The same shape, and the same values within the tolerance of the reference runs."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if expected.dtype.kind in "fc":
        scale = max(1.0, float(np.abs(expected[np.isfinite(expected)]).max(initial=0)))
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4 * scale)
    else:
        np.testing.assert_array_equal(actual, expected)


def digest(array):
    """The corpus's SHA-256 of a tensor."""
    if array.dtype == object:
        return hashlib.sha256(b"".join(len(s).to_bytes(8, "little") + s for s in array.flat)).hexdigest()
    return hashlib.sha256(array.tobytes()).hexdigest()


def assert_same(actual, expected):
    """Two mappings of arrays are equal bit for bit, in names, dtypes and shapes too."""
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        want = np.asarray(value, dtype=object if isinstance(value, bytes) else None)
        got = np.asarray(actual[name], dtype=object if isinstance(actual[name], bytes) else None)
        assert (name, got.dtype, got.shape, digest(got)) == (name, want.dtype, want.shape, digest(want))


def cli(*arguments, status=0, **options):
    """Run the command line as a process of its own, and check its exit status."""
    command = [sys.executable, "-m", "tfckpt", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    assert "Traceback" not in done.stderr or "--debug" in arguments
    assert "error: unexpected" not in done.stderr
    return done


class OracleError(Exception):
    """TensorFlow refused; the message is its traceback."""


class Oracle:
    """Real TensorFlow in another process. `oracle("module.function", ...)` calls tests/oracle/module.py."""

    def __init__(self, python, *flags):
        self.python, self.flags, self.process = str(python), flags, None

    def _start(self):
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by close()
        self.process = subprocess.Popen(
            [self.python, str(ROOT / "tests" / "oracle" / "serve.py"), *self.flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2"},
        )

    def __call__(self, function, *args, **kwargs):
        if self.process is None:
            self._start()
        channel.send(self.process.stdin, (function, [str(a) if isinstance(a, Path) else a for a in args], kwargs))
        try:
            succeeded, result = channel.receive(self.process.stdout)
        except EOFError:
            self.log.seek(0)
            succeeded, result = False, "TensorFlow died:\n" + self.log.read()[-3000:].decode(errors="replace")
            self.close()
        if not succeeded:
            raise OracleError(result)
        return result

    def close(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.log.close()
            self.process = None

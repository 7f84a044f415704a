import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from support import CORPUS, ROOT, SHARED, Oracle, missing

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        missing("the corpus is not at ../shared/corpus")
    return CORPUS


def _serve(python, *flags):
    oracle = Oracle(python, *flags)
    yield oracle
    oracle.close()


def _own_python():
    if importlib.util.find_spec("tensorflow") is None:
        missing("TensorFlow 2 is not installed")
    return sys.executable


@pytest.fixture(scope="session")
def tf1():
    """TensorFlow 1.15."""
    python = Path(os.environ.get("TFCKPT_TF1_PYTHON", ROOT / ".oracles" / "tf1" / "bin" / "python"))
    if not python.exists():
        missing("TensorFlow 1.15 is not installed; see docs/development.md")
    yield from _serve(python, "--graph-mode")


@pytest.fixture(scope="session")
def tf2():
    """TensorFlow 2.21, eager."""
    yield from _serve(_own_python())


@pytest.fixture(scope="session")
def tf2_graph():
    """TensorFlow 2.21 with its v2 behaviour off."""
    yield from _serve(_own_python(), "--graph-mode")


@pytest.fixture(params=["tf1", "tf2_graph"])
def tf(request):
    """Each TensorFlow in turn, in graph mode."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def scenario():
    """`scenario("vae", oracle)` is the prefix of that reference checkpoint, as the oracle writes it. Read only."""
    script = SHARED / "scenarios" / "make.py"
    if not script.exists():
        missing("the scenarios are not at ../shared/scenarios")

    def prefix(name, oracle):
        folder = (
            ROOT
            / ".oracles"
            / "scenarios"
            / hashlib.sha256(script.read_bytes() + oracle.python.encode()).hexdigest()[:12]
        )
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=folder))
            subprocess.run([oracle.python, script, scratch, name], check=True, capture_output=True)
            if not (folder / name).exists():  # another test process may have been quicker
                (scratch / name).rename(folder / name)
            shutil.rmtree(scratch)
        return next((folder / name).glob("*.index")).with_suffix("")

    return prefix

import gc
import hashlib
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import tfckpt
from kept_files import ABSENT, KeptFiles
from keras_models import ENDINGS
from once import once_in_a_run
from servers import serving
from support import CORPUS, MODELS, ROOT, WILD, Oracle, missing, needed

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime
gc.set_threshold(20_000)  # at the default, collecting takes a tenth of the time

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

#: These run first, in this order. A fork costs more once a process has loaded PyTorch and TensorFlow, and a long file
#: that starts late leaves the other processes idle.
FORKING = ["test_safety", "test_interrupted"]
LONGEST = ["test_keras_graph", "test_resize_graph", "test_keras3", "test_lowerings", "test_docs", "test_published"]


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate([*FORKING, *LONGEST])}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session")
def corpus():
    if not CORPUS.is_dir():
        missing("the corpus is not at ../shared/corpus")
    return CORPUS


@pytest.fixture(scope="session")
def models():
    if not MODELS.is_dir():
        missing("the published models are not at ../shared/models")
    return MODELS


@pytest.fixture(scope="session")
def wild():
    if not WILD.is_dir():
        missing("the published models are not at ../shared/wild")
    return WILD


def _serve(python, *flags):
    oracle = Oracle(python, *flags)
    yield oracle
    oracle.close()


def _own_python():
    if importlib.util.find_spec("tensorflow") is None:
        missing("TensorFlow 2 is not installed")
    return os.environ.get("TFCKPT_TF2_PYTHON", sys.executable)


@pytest.fixture(scope="session")
def tf1():
    """TensorFlow 1.15. Where it is absent, the files that it wrote stand in for it; see kept_files.py."""
    python = Path(os.environ.get("TFCKPT_TF1_PYTHON", ROOT / ".oracles" / "tf1" / "bin" / "python"))
    if not python.exists():
        yield KeptFiles()
        return
    for oracle in _serve(python, "--graph-mode"):
        yield KeptFiles(oracle) if os.environ.get("TFCKPT_KEEP_TF1") else oracle


@pytest.fixture(scope="session")
def tf2():
    """TensorFlow 2.21, eager."""
    yield from _serve(_own_python())


@pytest.fixture(scope="session")
def tf2_graph():
    """TensorFlow 2.21 with its v2 behaviour off."""
    yield from _serve(_own_python(), "--graph-mode")


@pytest.fixture(scope="session")
def oldest_tf(request, tf1):
    """For a test that needs a TensorFlow in graph mode, but not 1.15: that one if it is installed, or else 2.21."""
    return tf1 if tf1.python else request.getfixturevalue("tf2_graph")


@pytest.fixture(params=["tf1", "tf2_graph"])
def tf(request):
    """Each TensorFlow in turn, in graph mode."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def scenario():
    """`scenario("vae", oracle)` is the prefix of that reference checkpoint, as the oracle writes it. Read only."""
    script = ROOT / "tests" / "oracle" / "scenarios.py"

    def prefix(name, oracle):
        if oracle.python is None:
            missing(ABSENT)
        folder = (
            ROOT
            / ".oracles"
            / "scenarios"
            / hashlib.sha256(script.read_bytes() + oracle.python.encode()).hexdigest()[:12]
        )
        if not (folder / name).exists():
            folder.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=folder))
            oracle("scenarios.write", name, scratch)
            if not (folder / name).exists():  # another test process may have been quicker
                (scratch / name).rename(folder / name)
            shutil.rmtree(scratch)
        return next((folder / name).glob("*.index")).with_suffix("")

    return prefix


@pytest.fixture(scope="session")
def need():
    """`need("torch")` is that module."""
    return needed


@pytest.fixture(scope="session")
def arrays():
    """One large tensor, one of middling size and many small neighbours."""
    random = np.random.default_rng(0)
    small = {f"layer{n:03d}/bias": random.random(64, np.float32) for n in range(200)}
    large = {"embedding": random.random((8192, 128), np.float32), "head/kernel": random.random((256, 128), np.float32)}
    return {**small, **large, "words": np.array([b"a", b"b\0"], object), "global_step": np.array(7)}


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A web server for `web.root`."""
    needed("aiohttp")
    monkeypatch.setattr("tfckpt._storage.io.remote.store.PAUSES", (0, 0, 0, 0))
    (tmp_path / "site").mkdir()
    with serving(tmp_path / "site") as server:
        yield server


@pytest.fixture
def hosted(web, arrays):
    """The URL of a checkpoint of `arrays`."""
    tfckpt.save(arrays, web.root / "run" / "model.ckpt-7")
    return f"{web.url}/run/model.ckpt-7"


@pytest.fixture(scope="session")
def v1_cells(tf1, tmp_path_factory):
    """TensorFlow 1's recurrent cells in one checkpoint: its `path`, some `feeds`, and the `outputs` for them."""

    def build(folder):
        feeds, outputs = tf1("recurrent.v1_cells", folder / "m")
        return SimpleNamespace(path=folder / "m", feeds=feeds, outputs=outputs)

    return once_in_a_run(tmp_path_factory, ("v1_cells",), build)


@pytest.fixture(scope="session")
def keras_cells(tf2, tmp_path_factory):
    """The same for Keras 3's recurrent layers, in `path / "saved"` and `path / "model.keras"`."""

    def build(folder):
        feeds, outputs = tf2("recurrent.keras_cells", "keras", folder)
        return SimpleNamespace(path=folder, feeds=feeds, outputs=outputs)

    return once_in_a_run(tmp_path_factory, ("keras_cells",), build)


@pytest.fixture(scope="session")
def keras_on_torch():
    """Keras 3 with the PyTorch backend."""
    _own_python()
    if importlib.util.find_spec("torch") is None:
        missing("PyTorch is not installed")
    yield from _serve(sys.executable, "--keras-on=torch")


@pytest.fixture(scope="session")
def keras_on_jax():
    """Keras 3 with the JAX backend."""
    _own_python()
    if importlib.util.find_spec("jax") is None:
        missing("JAX is not installed")
    yield from _serve(sys.executable, "--keras-on=jax")


@pytest.fixture(scope="session")
def oldest_keras():
    """Keras 3.4, the first that has to load our files, with the TensorFlow backend."""
    folder = Path(os.environ.get("TFCKPT_OLDEST_KERAS", ROOT / ".oracles" / "keras34"))
    if not (folder / "keras").is_dir():
        missing("Keras 3.4 is not in .oracles/keras34")
    yield from _serve(_own_python(), f"--keras-in={folder}")


@pytest.fixture(scope="session")
def layer_family(request, tmp_path_factory):
    """`layer_family(name, release)` is that model of oracle/keras_layers.py, under each of its endings. Read only."""
    needed("h5py")

    def write(name, release):
        def build(folder):
            keras = request.getfixturevalue("tf1" if release == 1 else "tf2")
            feeds, outputs, shapes = keras("keras_layers.write", name, release, folder, ENDINGS[release])
            paths = [folder / f"model{ending}" for ending in ENDINGS[release]]
            return SimpleNamespace(paths=paths, feeds=feeds, outputs=outputs, shapes=shapes)

        return once_in_a_run(tmp_path_factory, (name, "layer_family", release), build)

    return write


@pytest.fixture(scope="session")
def keras_model(tf2, tmp_path_factory):
    """`keras_model(package, name)` is a folder with that model of oracle/keras_edits.py, and its outputs. Read only."""
    needed("h5py")

    def write(package, name, optimizer="Adam"):
        def build(folder):
            paths = [str(folder / file) for file in ("m.keras", "m.weights.h5", "m.h5")]
            paths = paths[:1] if optimizer != "Adam" else paths  # Keras 3 cannot save every optimizer to .h5
            return folder, tf2("keras_edits.write", package, name, 10, paths, optimizer)

        return once_in_a_run(tmp_path_factory, (name, "keras_model", package, optimizer), build)

    return write

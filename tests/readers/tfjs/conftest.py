import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from readers.tfjs.graph_models import GRAPHS, built

from support import ROOT, missing

PACKAGES = ROOT / ".oracles" / "tfjs" / "node_modules"


def _listed(array):
    if array.dtype == object:
        return {"dtype": "string", "shape": array.shape, "values": [text.decode() for text in array.flat]}
    return {"dtype": array.dtype.name, "shape": array.shape, "values": array.ravel().tolist()}


def _array(listed):
    if listed["dtype"] == "string":
        return np.array([text.encode() for text in listed["values"]], object).reshape(listed["shape"])
    return np.array(listed["values"], listed["dtype"]).reshape(listed["shape"])


@pytest.fixture(scope="session", params=range(int(os.environ.get("TFCKPT_SEEDS", "1"))))
def judged(request, tmp_path_factory):
    """Each model of judge.js and graph_models.py by its name, with `path`, `inputs` and TensorFlow.js's `outputs`."""
    node = shutil.which("node") or shutil.which("node", path=ROOT / ".oracles" / "node" / "bin")
    if node is None or not (PACKAGES / "@tensorflow" / "tfjs").is_dir():
        missing("Node is not installed, or TensorFlow.js is not in .oracles/tfjs")
    top, seed = tmp_path_factory.mktemp("tfjs"), request.param
    for name in GRAPHS:
        model = built(name, seed)
        model.write(top / name)
        (top / name / "run.json").write_text(json.dumps({"inputs": list(map(_listed, model.feeds))}))
    command = [node, Path(__file__).with_name("judge.js"), PACKAGES, top, str(seed)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    runs = {folder: json.loads((folder / "run.json").read_text()) for folder in top.iterdir()}
    return {
        folder.name: SimpleNamespace(path=folder / "model.json", **{side: list(map(_array, run[side])) for side in run})
        for folder, run in runs.items()
    }

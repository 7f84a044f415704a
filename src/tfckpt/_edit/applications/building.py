"""Asking the installed Keras for a network's config."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tfckpt._model.applications.plan import BuildPlan, Patch
from tfckpt.errors import UnsupportedError

#: A config is the same for each backend, so the one that is quickest to import comes first.
_BACKENDS = ("jax", "tensorflow", "torch")


def built_config(plan: BuildPlan) -> tuple[Any, str]:
    """The model's JSON, and the version of Keras."""
    application, request = plan.application, plan.request
    package = next(filter(find_spec, application.packages), None)
    if package is None:
        wanted = application.packages[0].replace("_", "-")
        raise UnsupportedError(f"{request} needs {wanted}, which builds the graph. Run `pip install {wanted}`")
    for key in (key for layer in plan.head.weighted for key in layer.weights):
        plan.contents.data[key].check_size()  # Keras 2 allocates whatever it builds
    free = application.size if Patch.FREE_NASNET in plan.patches else None
    options = {**plan.options, "input_shape": [*(plan.size or (free, free)), plan.found.variant.channels]}
    order = {"package": package, "name": application.name, "options": options, "head": plan.head.steps}
    try:
        config, version = json.loads(_run_script(json.dumps(order)))
    except subprocess.CalledProcessError as error:
        last_words = error.stderr.strip().rpartition("\n")[2]
        raise UnsupportedError(f"Keras could not build {request}: {last_words}", file=plan.contents.origin) from None
    return json.loads(config), version


@lru_cache(maxsize=4)  # for the checkpoints of one model
def _run_script(order: str) -> str:
    backend = next(filter(find_spec, _BACKENDS), None)
    if backend is None:
        raise UnsupportedError("Keras needs a backend to build a graph. Run `pip install jax`, or tensorflow or torch")
    # With -P, nothing is imported from beside the script or from the current folder, which may be a stranger's model.
    command = [sys.executable, "-P", str(Path(__file__).with_name("script.py"))]
    # With a home of its own, Keras does not read the user's settings, such as `image_data_format`.
    with TemporaryDirectory(prefix="tfckpt-") as home:
        settings = {"KERAS_HOME": home, "KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        env = {**os.environ, **settings}
        return subprocess.check_output(command, input=order, env=env, stderr=subprocess.PIPE, errors="replace")

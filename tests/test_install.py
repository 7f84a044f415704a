"""The package as users get it, in an environment without TensorFlow or any extra."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, ROOT, assert_same, corpus_cases, missing

UV = Path(sys.executable).with_name("uv")
DIGESTS = """
import hashlib, importlib.util, json, sys, tfckpt
assert importlib.util.find_spec("tensorflow") is None
def digest(array):
    strings = array.dtype == object and b"".join(len(s).to_bytes(8, "little") + s for s in array.flat)
    return hashlib.sha256(array.tobytes() if strings is False else strings).hexdigest()
print(json.dumps([{name: digest(array) for name, array in tfckpt.load(path).items()} for path in sys.argv[1:]]))
"""


def run(*command, cwd, status=0):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The bin folder of a new virtual environment."""
    folder = tmp_path_factory.mktemp("installed")
    if request.param == "git" and not (ROOT / ".git").exists():
        missing("this is not a git checkout")
    run(UV, "venv", "--python", sys.executable, "env", cwd=folder)
    if request.param == "wheel":
        run(UV, "build", "--wheel", "--out-dir", folder, ROOT, cwd=folder)
    package = next(folder.glob("*.whl"), f"git+{ROOT.as_uri()}")
    run(UV, "pip", "install", "--python", "env/bin/python", package, cwd=folder)
    return folder / "env" / "bin"


def test_the_main_jobs(installed, tmp_path):
    command = installed / "tfckpt"
    assert "logits/kernel" in run(command, "ls", EXAMPLE, cwd=tmp_path).stdout
    run(command, "convert", EXAMPLE, "-o", "weights.npz", cwd=tmp_path)
    assert_same(dict(np.load(tmp_path / "weights.npz")), tfckpt.load(EXAMPLE))
    run(command, "view", EXAMPLE, "-o", "page.html", cwd=tmp_path)
    run(command, "resize", EXAMPLE, "logits/kernel=16,12", "-o", "wider", cwd=tmp_path)
    run(command, "freeze", "wider", "-o", "frozen.pb", cwd=tmp_path)
    assert (
        "pip install tensorflow" in run(command, "run", EXAMPLE, "--fetch", "conv/bias", cwd=tmp_path, status=2).stderr
    )


def test_the_readmes_tour_needs_no_tensorflow(tmp_path):
    readme = (ROOT / "README.md").read_text()
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    extras = re.search(r"pip install '\.(\[.*?\])'", readme)[1]
    run(UV, "pip", "install", "--python", "env/bin/python", f"{ROOT}{extras}", cwd=tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    tour = re.search(r"```sh\n(.*?)```", readme, re.DOTALL)[1]
    done = run("bash", "-ec", f"PATH=$PWD/env/bin:$PATH\n{tour}", cwd=tmp_path)
    assert "ONNX Runtime" in done.stderr
    assert "No module named" in run("env/bin/python", "-c", "import tensorflow", cwd=tmp_path, status=1).stderr
    shown = re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1]
    assert run("env/bin/tfckpt", "export", "examples/tiny", "-o", "tiny.onnx", cwd=tmp_path).stdout == shown


def test_the_corpus(installed, corpus, tmp_path):
    cases = [parameter.values[0] for parameter in corpus_cases("v1", "bundle", "object", "saved_model")]
    printed = run(installed / "python", "-c", DIGESTS, *(corpus / case["checkpoint"] for case in cases), cwd=tmp_path)
    for case, found in zip(cases, json.loads(printed.stdout), strict=True):
        expected = json.loads((corpus / case["name"] / "expected.json").read_text())["tensors"]
        assert found == {name: tensor["sha256"] for name, tensor in expected.items()}


def test_an_archive_and_the_folder_that_holds_it(installed, tmp_path):
    (tmp_path / "downloads").mkdir()
    archive = shutil.make_archive(tmp_path / "downloads" / "tiny", "gztar", EXAMPLE.parent, EXAMPLE.name)
    for source in (archive, "downloads"):
        assert "logits/kernel" in run(installed / "tfckpt", "ls", source, cwd=tmp_path).stdout


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
@pytest.mark.parametrize("system", ["manylinux_2_17", "unknown-linux-musl"])
def test_the_dependencies_have_wheels(tmp_path, machine, system):
    """All but ml-dtypes on musl, which the next test does without."""
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [name for name in wanted if "musl" not in system or not name.startswith("ml-dtypes")]
    (tmp_path / "wanted.in").write_text("\n".join(wanted))
    options = ["--only-binary", ":all:", "--python-platform", f"{machine}-{system}"]
    assert "numpy==" in run(UV, "pip", "compile", *options, "wanted.in", cwd=tmp_path).stdout


def test_without_ml_dtypes_only_their_values_are_out_of_reach(tmp_path):
    prefix = tfckpt.save(tfckpt.cast(EXAMPLE, "bfloat16", ["logits/kernel"], no_graph=True), tmp_path / "mixed")
    program = "import sys; sys.modules['ml_dtypes'] = None; from tfckpt._cli.main import main; main()"
    command = [sys.executable, "-c", program]
    assert "bfloat16" in run(*command, "ls", prefix, cwd=tmp_path).stdout
    run(*command, "verify", prefix, cwd=tmp_path)
    run(*command, "cast", prefix, "int8", "conv/kernel", "--lossy", "-o", "small/model", cwd=tmp_path)
    run(*command, "convert", prefix, "-o", "w.safetensors", cwd=tmp_path)
    assert_same(tfckpt.load(tmp_path / "w.safetensors"), tfckpt.load(prefix))
    assert "pip install ml-dtypes" in run(*command, "show", prefix, "logits/kernel", cwd=tmp_path, status=2).stderr

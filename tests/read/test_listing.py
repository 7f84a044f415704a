import json
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, cli


def test_totals_explain_the_size_of_mobilenet(scenario, oldest_tf):
    totals = json.loads(cli("ls", scenario("mobilenet", oldest_tf), "--json").stdout)["totals"]
    assert {role: total["tensors"] for role, total in totals.items()} == {
        "weight": 137, "optimizer": 166, "average": 83, "other": 1, "total": 387
    }  # fmt: skip


@pytest.mark.parametrize("name", ["mobilenet", "vae", "detector"])
def test_names_alone_give_the_roles_that_the_graph_gives(scenario, oldest_tf, tmp_path, name):
    traced = tfckpt.open(scenario(name, oldest_tf))
    bare = tfckpt.open(tfckpt.save(dict(traced), tmp_path / "bare"))
    assert [(t.role, t.owner) for t in bare.values()] == [(t.role, t.owner) for t in traced.values()]


def test_a_variable_is_found_by_its_own_name(corpus):
    checkpoint = tfckpt.open(corpus / "keras-mnist-save-weights")
    tensor = checkpoint["layer_with_weights-0/kernel"]
    assert checkpoint[tensor.variable].name == tensor.name
    assert tensor.variable in cli("ls", checkpoint.path).stdout


def test_listing_imports_no_numpy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "tfckpt", "ls", EXAMPLE], capture_output=True)
    assert b"logits/kernel" in done.stdout and b" numpy" not in done.stderr


def test_listing_imports_nothing_that_writes_runs_or_unpacks():
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import tfckpt.__main__"
    done = subprocess.run([sys.executable, "-c", program, "ls", EXAMPLE], capture_output=True, text=True, check=True)
    modules = set(done.stdout.splitlines()[-1].split())
    parts = ("_export", "_translate", "_run", "_edit", "_graph.passes", "_writers", "_view")
    parts += ("_storage.io.staging", "_storage.io.archives", "_storage.io.remote")
    assert "tfckpt._cli.ls" in modules
    assert modules.isdisjoint({"rich", "tempfile", "tarfile", "zipfile", *(f"tfckpt.{part}" for part in parts)})


def test_show(tmp_path):
    path = tfckpt.save({"w": np.arange(5000) / 7, "a[0]": [5], "\x1b[31m": 1}, tmp_path / "m")
    assert "..." in cli("show", path, "w").stdout
    full = cli("show", path, "w", "--full").stdout
    assert [float(word) for word in full.split("[")[2].split("]")[0].split()] == list(np.arange(5000) / 7)
    shown = json.loads(cli("show", path, "w[7:22:7]", "a[0]", "--json").stdout)["tensors"]
    assert [tensor["values"] for tensor in shown] == [[1, 2, 3], [5]]
    assert "[5000]" in cli("show", path, "w[5000]", status=2).stderr
    assert "\x1b" not in cli("ls", path).stdout


def test_a_closed_pipe_is_no_error(tmp_path):
    path = tfckpt.save({f"tensor_{i}": i for i in range(9000)}, tmp_path / "m")
    with subprocess.Popen([sys.executable, "-m", "tfckpt", "ls", path], stdout=-1, stderr=-1) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_loaded_arrays_are_writable_and_independent():
    first, second = tfckpt.load(EXAMPLE), tfckpt.load(EXAMPLE)
    first["conv/bias"][:] = 9
    assert all(np.array_equal(first[name], second[name]) == (name != "conv/bias") for name in first)


def test_a_large_tensor_is_shown_by_its_edges(tmp_path):
    values = np.arange(5_000_000, dtype=np.int32).reshape(2, 2500, 1000)
    assert np.array2string(values) in cli("show", tfckpt.save({"w": values}, tmp_path / "m"), "w").stdout

import json
import os

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from support import EXAMPLE, cli
from tfckpt._cli import main

PREFIX = EXAMPLE / "model.ckpt-200"


def in_process(*arguments):
    """Run a verb in this process, which has TensorFlow imported already."""
    return CliRunner().invoke(main.cli, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def no_tensorflow(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError('absent')")
    return {"env": os.environ | {"PYTHONPATH": str(tmp_path)}}


def test_graph(no_tensorflow):
    lines = [line.split() for line in cli("graph", PREFIX, **no_tensorflow).stdout.splitlines()]
    assert ["probabilities", "float32", "[?,", "10]", "images"] in lines
    assert ["train", "images,", "labels"] in lines
    assert json.loads(cli("graph", PREFIX, "--json").stdout) == dict(tfckpt.describe(PREFIX))
    assert "conv/kernel/read" in cli("graph", PREFIX, "--node", "Conv2D").stdout
    assert cli("graph", PREFIX, "--code", **no_tensorflow).stdout == tfckpt.describe(PREFIX).code()


def test_graph_lists_signatures(exported):
    assert "signature total" in cli("graph", exported).stdout


def test_a_checkpoint_without_a_graph(tmp_path):
    bare = tfckpt.save(tfckpt.load(PREFIX), tmp_path / "bare")
    assert "you can still ls" in cli("graph", bare, status=2).stderr
    assert "probabilities" in cli("graph", bare, "--graph", f"{PREFIX}.meta").stdout


def test_freeze_needs_no_tensorflow_and_run_says_what_to_install(tmp_path, no_tensorflow):
    done = cli(
        "freeze", PREFIX, "--input", "flatten", "--output", "loss", "-o", tmp_path / "f.pb", "--json", **no_tensorflow
    )
    assert set(json.loads(done.stdout)["inputs"]) == {"flatten", "labels"}
    assert "pip install tensorflow" in cli("run", PREFIX, "--engine", "tensorflow", status=2, **no_tensorflow).stderr


def test_run_writes_results_under_the_names_as_typed(tmp_path):
    images = np.random.default_rng(0).random((2, 8, 8, 1))
    np.save(tmp_path / "x.npy", images)
    feeds = ["--feed", f"images={tmp_path / 'x.npy'}", "--feed", "labels:0=[1, 2]"]
    done = cli("run", PREFIX, *feeds, "--fetch", "logits/BiasAdd:0", "--fetch", "loss", "-o", tmp_path / "out.npz")
    assert done.stderr == f"tfckpt: wrote {tmp_path / 'out.npz'}\n"  # and none of TensorFlow's noise
    with tfckpt.restore(PREFIX) as model, np.load(tmp_path / "out.npz") as results:
        assert sorted(results) == ["logits/BiasAdd:0", "loss"]
        for name in results:
            np.testing.assert_allclose(results[name], model.run(name, {"images": images, "labels": [1, 2]}), rtol=1e-5)
    assert "--force" in cli("run", PREFIX, *feeds, "-o", tmp_path / "out.npz", status=2).stderr


def test_run_fills_in_missing_variables_without_a_feed(tf1, oldest_tf, built, tmp_path):
    case, filled = built(tf1, "grown"), tmp_path / "filled"
    in_process("run", case.prefix, "--graph", case.folder / "new.meta", "--init-missing", "--save", filled)
    restored = oldest_tf("running.restored", case.folder / "new.meta", filled, ["y"], case.feeds)
    np.testing.assert_allclose(restored["y"], case.y)


def test_run_a_signature_on_the_bytes_of_a_file(exported, tmp_path):
    (tmp_path / "word").write_bytes(b"c")
    done = cli("run", exported, "--feed", f"words=@{tmp_path / 'word'}", "--json")
    assert json.loads(done.stdout)["results"][0] == {"name": "ids", "dtype": "int64", "shape": [1], "value": [2]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--feed", "images"], "NAME=FILE.npy"),
        (["--feed", "images=absent.npy"], "absent.npy"),
        (["--fetch", "probabilites"], "nearest: 'probabilities'"),
        (["-o", f"{PREFIX}.index", "--force"], "ends in .npz"),
    ],
)
def test_run_mistakes(arguments, message):
    assert message in cli("run", PREFIX, *arguments, status=2).stderr


def test_the_results_never_replace_an_input(tmp_path):
    weights = tfckpt.save(tfckpt.load(PREFIX), tmp_path / "weights.npz")
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        in_process("run", weights, "--graph", f"{PREFIX}.meta", "-o", weights, "--force")

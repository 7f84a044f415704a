"""Running on ONNX Runtime, and the choice between it and TensorFlow."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_agrees, assert_same, cli, missing, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore:the checkpoint has moving averages")

BATCH = {"images": np.random.default_rng(0).random((3, 8, 8, 1)), "labels": [1, 2, 3]}
#: These start from the bytes of a WAV file, which ONNX cannot hold.
FROM_WAV = ("kws-crnn-frozen", "kws-dscnn-frozen")


@pytest.fixture(scope="module")
def model():
    with tfckpt.restore(EXAMPLE, engine="onnx") as model:
        yield model


def without(folder, *modules):
    for module in modules:
        (folder / f"{module}.py").write_text("raise ImportError('absent')")
    return {"env": os.environ | {"PYTHONPATH": str(folder)}}


def test_any_tensor_is_fed_and_fetched(model, tf2_graph):
    prefix, fetches = EXAMPLE / "model.ckpt-200", ["probabilities", "conv/Conv2D", "conv/kernel", "images", "loss"]
    expected = tf2_graph("running.restored", f"{prefix}.meta", prefix, fetches, BATCH)
    for name, actual in zip([*fetches, "loss"], model.run([*fetches, "loss:0"], BATCH), strict=True):
        assert_agrees(actual, expected[name])
    assert_agrees(model.run("probabilities", BATCH | {"logits/BiasAdd": np.zeros((1, 10))}), np.full((1, 10), 0.1))
    assert model.engine == "onnx"


@pytest.mark.parametrize("name", ["control_flow", "renamed", "updating", "queued", "dataset", "defaulted", "tables"])
@pytest.mark.filterwarnings("ignore:left out the updates")
def test_matches_tensorflow(tf, tf1, built, name):
    case = built(tf, name, resource=tf is not tf1)
    with tfckpt.restore(case.prefix, engine="onnx") as model:
        assert_agrees(model.run("y", case.feeds), case.y)


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda model: model.run("train", BATCH), tfckpt.UnsupportedError, "training needs TensorFlow"),
        (lambda model: model.session, tfckpt.UnsupportedError, "model.session needs TensorFlow"),
        (lambda model: model.run("loss"), tfckpt.UsageError, "missing feeds: 'images' .*, 'labels'"),
        (lambda model: model.run(feeds=np.ones((8, 8, 1))), tfckpt.UsageError, "add the batch axis"),
        (lambda _: tfckpt.restore(EXAMPLE, engine="torch"), tfckpt.UsageError, "one of auto, tensorflow, onnx"),
    ],
)
def test_mistakes_are_explained(model, use, error, message):
    with pytest.raises(error, match=message):
        use(model)


def test_save_writes_the_checkpoint_as_it_was(model, tmp_path):
    assert_same(tfckpt.load(model.save(tmp_path / "copy")), tfckpt.load(EXAMPLE))


def test_onnx_runtime_takes_over_what_tensorflow_cannot_do(tf1, tmp_path):
    prefix, x, expected = tf1("training_modes.write_for_gpu", tmp_path)
    with tfckpt.restore(prefix) as model:
        with pytest.warns(UserWarning, match="running on ONNX Runtime, because .*(NHWC|may need a GPU)"):
            assert_agrees(model.run("y", x), expected)
        assert model.engine == "onnx"
        model.run("double")
        with pytest.raises(tfckpt.UnsupportedError, match=r"NHWC|GPU"):  # it would use the stored weights
            model.run("y", x)
    with (
        tfckpt.restore(prefix, engine="tensorflow") as model,
        pytest.raises(tfckpt.UnsupportedError, match=r"NHWC|GPU"),
    ):
        model.run("y", x)


def test_without_tensorflow(model, tmp_path):
    np.save(tmp_path / "x.npy", BATCH["images"])
    done = cli("run", EXAMPLE, "--feed", tmp_path / "x.npy", "--json", **without(tmp_path, "tensorflow", "onnx"))
    assert "running on ONNX Runtime, because TensorFlow is not installed" in done.stderr
    assert_agrees(json.loads(done.stdout)["results"][0]["value"], model.run("probabilities", BATCH))
    done = cli("run", EXAMPLE, status=2, **without(tmp_path, "onnxruntime"))
    assert "pip install onnxruntime" in done.stderr and "pip install tensorflow" in done.stderr


def test_the_slow_imports_stay_off_the_path():
    code = f"""if True:
        import sys, numpy, tfckpt
        tfckpt.restore({str(EXAMPLE)!r}, engine="onnx").run(feeds=numpy.ones((1, 8, 8, 1)))
        print([name for name in ("onnx", "tensorflow", "ml_dtypes", "PIL", "h5py") if name in sys.modules])"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", published_models(has_run=True))
def test_published_models(case):
    if case is None:
        missing("the published models are absent")
    run, inputs, expected = reference_run(case)
    names = run["inputs"], run["outputs"]
    if case["kind"].startswith("keras"):
        signature = tfckpt.describe(case["path"]).signatures["serving_default"]
        names = list(signature.inputs), list(signature.outputs)
    feeds = dict(zip(names[0], inputs, strict=True))
    with tfckpt.restore(case["path"], engine="onnx") as model:
        if case["name"] in FROM_WAV:
            with pytest.raises(tfckpt.UnsupportedError, match=r"(?s)DecodeWav.*--feed \S+=FILE.npy"):
                model.run(names[1], feeds)
            return
        for actual, wanted in zip(model.run(names[1], feeds, signature=run["signature"]), expected, strict=True):
            assert_agrees(actual, wanted)

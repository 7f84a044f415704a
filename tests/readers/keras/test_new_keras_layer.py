"""A record above one function is all that a new Keras layer needs."""

import json
import zipfile

import numpy as np
import pytest

import tfckpt
from keras_models import run_export
from support import assert_agrees
from tfckpt._readers.keras.catalog import BIAS, CLASSES, LayerClass, Masks, WeightSpec

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(2, 4)).astype("float32")
SHAPES = {"sine/kernel": (4, 3), "sine/bias": (3,), "head/kernel": (3, 2)}
WEIGHTS = {name: RANDOM.normal(size=shape).astype("float32") for name, shape in SHAPES.items()}
EXPECTED = np.sin((X @ WEIGHTS["sine/kernel"] + WEIGHTS["sine/bias"]) * 2) @ WEIGHTS["head/kernel"]


@pytest.fixture
def registered():
    @LayerClass(
        "SineDense",
        "width! omega=1 use_bias=true",
        [Masks.KEEPS],
        [WeightSpec("kernel", {"width": -1}), BIAS],
        renamed={"omega": "frequency"},
    )
    def sine_dense(build, x):
        y = build.with_weight("BiasAdd", build.op("MatMul", x, build.weight("kernel")), "bias")
        return build.op("Sin", build.op("Mul", y, float(build.options["omega"])))

    yield
    del CLASSES["SineDense"]


@pytest.fixture
def model(tmp_path, need):
    layers = [
        {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 4], "dtype": "float32"}},
        {"class_name": "SineDense", "config": {"name": "sine", "width": 3, "omega": 2}},
        {"class_name": "Dense", "config": {"name": "head", "units": 2, "use_bias": False}},
    ]
    config = {"class_name": "Sequential", "config": {"name": "model", "layers": layers}}
    with need("h5py").File(tmp_path / "model.h5", "w") as file:
        file.attrs.update(model_config=json.dumps(config), keras_version="2.13.1", backend="tensorflow")
        file.create_group("model_weights").attrs["layer_names"] = [b"sine", b"head"]
        for layer in ("sine", "head"):
            group = file.create_group(f"model_weights/{layer}")
            own = {f"{name}:0": values for name, values in WEIGHTS.items() if name.startswith(layer)}
            group.attrs["weight_names"] = [name.encode() for name in own]
            group.update(own)
    return tmp_path / "model.h5"


def output_of(path):
    with tfckpt.restore(path, engine="onnx") as restored:
        return restored.run("head", {"x": X})


def test_without_its_record_it_is_refused(model):
    with pytest.raises(tfckpt.Error, match="SineDense, whose code tfckpt does not have"):
        output_of(model)


def test_it_runs(registered, model):
    assert_agrees(output_of(model), EXPECTED)


def test_a_resize_reaches_its_option_and_the_next_layer(registered, model, tmp_path, need):
    wide = tfckpt.resize(model, {"model_weights/sine/sine/kernel:0": (4, 5)})
    tfckpt.save(wide, tmp_path / "wide.h5")
    with need("h5py").File(tmp_path / "wide.h5") as file:
        assert json.loads(file.attrs["model_config"])["config"]["layers"][1]["config"]["width"] == 5
        assert file["model_weights/head/head/kernel:0"].shape == (5, 2)
    assert_agrees(output_of(tmp_path / "wide.h5"), EXPECTED)


@pytest.mark.parametrize("to", ["onnx", "torch"])
def test_it_is_exported_as_its_ops(registered, model, to, tmp_path, need):
    need(to)
    (y,) = run_export(model, to, [X], tmp_path)
    assert_agrees(y, EXPECTED)


def test_it_is_written_for_keras_3_with_that_release_s_names(registered, model, tmp_path):
    """No Keras has the class, so tfckpt reads the new file back."""
    tfckpt.export(model, tmp_path / "new.keras")
    with zipfile.ZipFile(tmp_path / "new.keras") as archive:
        sine = json.loads(archive.read("config.json"))["config"]["layers"][1]
    assert (sine["module"], sine["class_name"]) == ("keras.layers", "SineDense")
    assert sine["config"] == {"name": "sine", "width": 3, "frequency": 2}
    assert tfckpt.open(tmp_path / "new.keras")["layers/sine_dense/vars/0"].variable == "sine/kernel"
    assert_agrees(output_of(tmp_path / "new.keras"), EXPECTED)

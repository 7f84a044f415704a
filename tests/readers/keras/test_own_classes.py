"""A custom layer is named as the cause, and the error says how to get a model that tfckpt takes."""

import ast
import textwrap

import numpy as np
import pytest

import tfckpt
from keras_models import run_export
from support import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def _refusal(work, *args, **kwargs):
    with pytest.raises(tfckpt.UnsupportedError) as caught:
        work(*args, **kwargs)
    return str(caught.value)


def _lines(message):
    return textwrap.dedent(message.partition("and give it to tfckpt:\n")[2])


@pytest.mark.parametrize(("release", "file"), [(2, "m.h5"), (2, "m.json"), (2, "m.keras"), (3, "m.keras")])
def test_the_lines_of_the_error_save_a_model_that_exports(tf2, need, tmp_path, release, file):
    need("onnxruntime")
    x, expected = tf2("own_classes.write", release, str(tmp_path / file))
    message = _refusal(tfckpt.export, tmp_path / file, tmp_path / "m.onnx")
    tf2("own_classes.follow", release, _lines(message), str(tmp_path))
    assert_agrees(run_export(tmp_path / "saved_model", "onnx", [x], tmp_path)[0], expected)


@pytest.fixture(scope="module")
def hidden(tf2, tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "m.h5"
    tf2("own_classes.write", 2, str(path))
    return path


@pytest.mark.parametrize("to", ["onnx", "torch", "saved_model", "frozen"])
def test_an_export_blames_the_class_and_not_the_layers_after_it(hidden, tmp_path, to):
    write = tfckpt.freeze if to == "frozen" else lambda *paths, **ends: tfckpt.export(*paths, to=to, **ends)
    message = _refusal(write, hidden, tmp_path / "new", inputs=[_before_own(hidden)])
    assert "'own' is of the class Squared" in message and "your_code.Squared" in message


def _before_own(path):
    return tfckpt.open(path)._contents.network.graph.nodes["own"].inputs[0].name


@pytest.mark.parametrize("engine", ["auto", "onnx"])
def test_a_run_does_too(hidden, need, engine):
    need("onnxruntime")
    with tfckpt.restore(hidden, engine=engine) as model:
        message = _refusal(model.run, None, {_before_own(hidden): np.ones((1, 4, 3), "float32")})
    assert "'own' is of the class Squared" in message and message.count("your_code.Squared") == 1


def test_an_input_whose_dtype_the_class_hides_is_not_called_damage(hidden, tmp_path):
    message = _refusal(tfckpt.export, hidden, tmp_path / "m.onnx", inputs=["own"])
    assert "'own' is of the class Squared" in message and "name a later tensor" in message
    with pytest.raises(tfckpt.UsageError, match="unknown dtype, because 'own' is of the class Squared"):
        tfckpt.freeze(hidden, tmp_path / "m.pb", inputs=["own"])


def test_a_name_from_the_file_stays_text(tf2, tmp_path):
    name = "a'); print('b"
    tf2("own_classes.write", 2, str(tmp_path / "m.h5"), name)
    tree = ast.parse(_lines(_refusal(tfckpt.export, tmp_path / "m.h5", tmp_path / "m.onnx")))
    assert "print" not in {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert name in {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}

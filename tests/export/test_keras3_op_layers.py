"""Op layers and Lambdas that Keras 3 has no one operation for."""

import json
import zipfile

import numpy as np
import pytest

import tfckpt
from support import assert_agrees

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def converted(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    x, expected = tf2("op_layers.converted", str(folder / "old.h5"))
    return tfckpt.export(folder / "old.h5", folder / "new.keras").path, x, expected


@pytest.mark.parametrize("backend", ["tf2", "keras_on_torch", "oldest_keras"])
def test_sizes_that_are_known_only_at_run_time_go_through_the_graph_route(converted, backend, request):
    path, x, expected = converted
    (actual,) = request.getfixturevalue(backend)("keras_upgraded.use", path, [x], train=False)["outputs"]
    assert_agrees(actual, expected)


def test_each_layer_keeps_its_name_and_its_steps_are_named_after_it(converted):
    with zipfile.ZipFile(converted[0]) as archive:
        entries = json.loads(archive.read("config.json"))["config"]["layers"][1:]
    kinds = {entry["name"]: entry["class_name"] for entry in entries}
    layer, copy = (entry["name"] for entry in entries[:2])
    assert (kinds.pop(layer), kinds.pop(copy)) == ("Conv2D", "Copy") and layer == copy.replace(".", "_")
    assert (kinds.pop("grow"), kinds.pop("pool")) == ("Functional", "Identity")
    assert sorted(kinds) == ["pool_add", "pool_mean", "pool_multiply", "pool_tanh", "pool_tanh_1"]


def test_a_lambda_that_draws_numbers_does_not_switch_later_dropout_on(tf2, tmp_path):
    tf2("op_layers.sampling", str(tmp_path / "old.h5"))
    tfckpt.export(tmp_path / "old.h5", tmp_path / "new.keras")
    (drawn,) = tf2("keras_upgraded.use", tmp_path / "new.keras", [np.zeros((200, 50), "float32")], train=False)[
        "outputs"
    ]
    assert drawn.all() and (drawn.mean(), drawn.std()) == pytest.approx((3, 2), abs=0.2)


def test_an_operation_in_an_h5_file_is_keras_own_even_if_it_is_not_translated(tf2, tmp_path):
    x, expected = tf2("op_layers.with_median", str(tmp_path / "old.h5"))
    with pytest.raises(tfckpt.UnsupportedError, match="Median, which tfckpt does not translate"):
        tfckpt.export(tmp_path / "old.h5", tmp_path / "new.onnx")
    tfckpt.export(tmp_path / "old.h5", tmp_path / "new.keras")
    assert_agrees(tf2("keras_upgraded.use", tmp_path / "new.keras", [x], train=False)["outputs"][0], expected)

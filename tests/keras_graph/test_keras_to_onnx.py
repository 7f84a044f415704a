"""A quick part of scripts/sweep_keras.py."""

import pytest

from keras_models import FAMILY_NAMES, onnx_failures

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("release", [2, 3])
@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_built_in_layers_agree(family, release, layer_family, need, tmp_path):
    need("onnxruntime")
    model = layer_family(family, release)
    assert onnx_failures(model.paths[0], model.feeds, model.outputs, tmp_path) == []


def test_an_application_agrees(tf2, need, tmp_path):
    need("onnxruntime")
    assert onnx_failures(*tf2("keras_applications_seeded.write", "MobileNetV3Small", tmp_path), tmp_path) == []

"""A quick part of scripts/sweep_keras.py."""

import pytest

from keras_models import FAMILY_NAMES, onnx_failures

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_built_in_layers_agree(family, layer_family, need, tmp_path):
    """Each from the release that has more cases of the family."""
    need("onnxruntime")
    model = layer_family(family, 2 if family in ("convolution", "masks", "recurrent", "functions") else 3)
    assert onnx_failures(model.paths[0], model.feeds, model.outputs, tmp_path) == []


def test_an_application_agrees(tf2, need, tmp_path):
    need("onnxruntime")
    assert onnx_failures(*tf2("keras_applications_seeded.write", "MobileNetV3Small", tmp_path), tmp_path) == []

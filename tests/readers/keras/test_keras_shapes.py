"""The shapes that are inferred for random Keras models."""

import pytest

from keras_models import contents_of, disagreements, run_in_tensorflow
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.shapes import fits


@pytest.mark.parametrize("release", [2, 3])
@pytest.mark.parametrize("seed", range(6))
def test_inferred_shapes_are_those_of_keras(release, seed, tf2, tmp_path):
    path, feeds, expected, stated = tf2("keras_random.write", release, seed + 1000 * release, tmp_path)
    network = contents_of(path).network
    infer_shapes(network.graph)
    outputs = network.signatures["serving_default"].outputs
    for (key, name), values, own in zip(outputs.items(), expected, stated, strict=True):
        inferred = network.graph.value(name).shape
        assert fits(inferred, own), (key, inferred, own)  # all that Keras states
        assert fits(values.shape, inferred), (key, inferred, values.shape)  # and nothing untrue
    assert disagreements(outputs, run_in_tensorflow(tf2, path, feeds), expected) == []

"""Each Keras layer, read as ops and run by TensorFlow, gives what Keras gives."""

import pytest

from keras_models import FAMILY_CASES, contents_of, disagreements, keras_1_model, run_in_tensorflow
from support import assert_agrees, published_models, reference_run
from tfckpt._graph.ops.inference import infer_shapes
from tfckpt._graph.shapes import fits


@pytest.mark.parametrize(("family", "release"), FAMILY_CASES)
def test_the_ops_compute_what_keras_does(family, release, layer_family, tf2):
    model = layer_family(family, release)
    feeds, expected, shapes = model.feeds, model.outputs, model.shapes
    for path in model.paths:
        network = contents_of(path).network
        outputs = network.signatures["serving_default"].outputs
        assert disagreements(outputs, run_in_tensorflow(tf2, path, feeds), expected) == []
        infer_shapes(network.graph)
        inferred = {key: network.graph.value(name).shape for key, name in outputs.items()}
        assert {
            key: shape for (key, shape), y in zip(inferred.items(), expected, strict=True) if not fits(y.shape, shape)
        } == {}
        # At least as much is known as Keras knows. Keras 3 misstates a few shapes.
        known = {key: own for key, own, y in zip(outputs, shapes, expected, strict=True) if fits(y.shape, own)}
        assert {key: inferred[key] for key, own in known.items() if not fits(inferred[key], own)} == {}


@pytest.mark.parametrize("case", published_models("keras_h5", "keras_zip", has_run=True))
def test_published_models_agree(case, models, tf2):
    _, feeds, expected = reference_run(case)
    for ours, theirs in zip(run_in_tensorflow(tf2, case["path"], feeds), expected, strict=True):
        assert_agrees(ours, theirs)


@pytest.mark.parametrize("backend", ["tensorflow", "theano"])
def test_files_from_keras_1_agree(backend, tf2):
    path, feeds, expected = keras_1_model(backend)
    names = contents_of(path).network.signatures["serving_default"].outputs
    assert disagreements(names, run_in_tensorflow(tf2, path, feeds), expected) == []


def test_cudnn_layers_run_on_a_cpu(tf2, tmp_path):
    path, feeds, (expected,) = tf2("keras_layers.cudnn_layers", tmp_path)
    assert_agrees(run_in_tensorflow(tf2, path, feeds)[0], expected)


@pytest.mark.parametrize("release", [2, 3])
def test_hashing_in_a_sequential_that_takes_any_batch(release, tf2, tmp_path):
    feeds, (expected,) = tf2("keras_layers.hashed_and_unbuilt", release, tmp_path / "model.keras")
    assert_agrees(run_in_tensorflow(tf2, tmp_path / "model.keras", feeds)[0], expected)

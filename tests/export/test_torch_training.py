"""The PyTorch model trains as the original did, and the export names what it cannot carry over."""

import warnings

import numpy as np
import pytest

import tfckpt
from exported import torch_answers, torch_model, training_of
from support import assert_agrees, needed

X = np.random.default_rng(0).normal(size=(3, 5, 8)).astype("float32")
X[1, 3:] = X[2] = 0
NOTICE = "left out what acts only in training: "


def exported(source, folder, **options):
    """The model, and what the export says that it left out."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tfckpt.export(source, folder, to="torch", overwrite=True, **options)
    notices = (str(each.message) for each in caught)
    return torch_model(folder), "".join(text.removeprefix(NOTICE) for text in notices if text.startswith(NOTICE))


@pytest.fixture
def each_way(tf2, tmp_path):
    """Gives for each file: what the model does in training, how many numbers Keras trains, and what is left out."""

    def ways(name, major, *files):
        expected, count = tf2("trained_models.write", name, major, [str(tmp_path / file) for file in files], X)
        for file in files:
            model, left_out = exported(tmp_path / file, tmp_path / "out")
            assert_agrees(torch_answers(model, X)[0], expected)
            yield training_of(model, X), count, left_out

    return ways


def test_no_dropout_of_a_saved_transformer_is_lost(each_way):
    ((seen, count, left_out),) = each_way("transformer", 2, "saved")
    assert (seen.dropouts, seen.trainable, left_out) == ([0.1, 0.1, 0.15, 0.15, 0.3, 0.4, 0.4], count, "")
    assert (seen.causal, seen.layer_norms) == ([False, True], 2)


@pytest.mark.parametrize(("major", "files"), [(2, ["m.h5", "saved"]), (3, ["m.keras"])])
def test_a_frozen_model_keeps_its_weights_and_its_statistics(each_way, major, files):
    for seen, count, left_out in each_way("frozen", major, *files):
        assert (seen.trainable, seen.still_norms, seen.momentums) == (count, 1, [0.4])
        assert (seen.dropouts, left_out) == ([0.25], "")


def test_an_export_of_keras_3_tells_what_is_frozen_and_no_more(each_way):
    ((seen, count, left_out),) = each_way("frozen", 3, "saved")
    assert (seen.trainable, seen.still_norms, seen.dropouts) == (count, 1, [])
    assert left_out.startswith("any dropouts that it had")


def test_a_model_that_is_called_for_inference_stays_so(each_way):
    for seen, count, _ in each_way("fine_tuned", 2, "m.keras", "saved"):
        assert (seen.trainable, seen.still_norms, seen.momentums, seen.dropouts) == (count, 1, [], [0.5])


def test_a_recurrent_layer_drops_its_input(each_way):
    for seen, _, left_out in each_way("recurrent", 2, "m.h5", "saved"):
        assert (seen.dropouts, seen.recurrent_calls) == ([0.1, 0.2, 0.4], 2)
        assert left_out.startswith("the recurrent dropout of 'lstm") and ";" not in left_out


@pytest.mark.parametrize("major", [2, 3])
def test_masked_rows_keep_their_answers_in_whole_layers(each_way, major):
    for seen, _, _ in each_way("masked", major, "m.keras", "saved"):
        assert (seen.recurrent_calls, seen.causal) == (2, [major == 3])  # its unrolled layers hand no mask on


def test_augmentation_is_named(each_way, tmp_path):
    for seen, _, left_out in each_way("augmented", 2, "m.h5", "saved"):
        assert seen.dropouts == [0.5]
        assert set(left_out.split("; ")) == {
            "the RandomFlip layer 'random_flip'",
            "the RandomRotation layer 'random_rotation'",
            "the GaussianNoise layer 'noise'",
            "the regularizers of 'head'",
        }
    assert exported(tmp_path / "m.h5", tmp_path / "cut", outputs=["random_flip"])[1] == (
        "the RandomFlip layer 'random_flip'"
    )


def test_augmentation_that_keras_3_exports_is_switched_off(each_way):
    ((_, _, left_out),) = each_way("augmented", 3, "saved")
    assert "random_flip'" in left_out and "random_rotation'" in left_out


def test_stochastic_depth_drops_whole_examples(tf2, tmp_path):
    tf2("trained_models.write", "augmented", 3, [str(tmp_path / "m.keras")], X)
    model, many = exported(tmp_path / "m.keras", tmp_path / "out")[0], np.ones((64, 5, 8), "float32")
    needed("torch").manual_seed(0)
    whole = torch_answers(model, many)[0]
    factors = (torch_answers(model.train(), many)[0] / whole).reshape(64, -1).round(3)
    assert {tuple(np.unique(example)) for example in factors} == {(0,), (2,)}


def test_a_module_tells_its_dropout_and_what_it_trains(tf2, tmp_path):
    tf2("trained_models.module", str(tmp_path / "m"))
    model, left_out = exported(tmp_path / "m", tmp_path / "out")
    seen = training_of(model, X)
    assert (seen.dropouts, seen.trainable, left_out) == ([0.2], 8, "")


@pytest.mark.parametrize("has_switch", [False, True])
def test_a_training_graph_tells_which_batch_norms_switch(tf2_graph, tmp_path, has_switch):
    count = tf2_graph("trained_models.training_graph", tmp_path / "m", has_switch)
    model, left_out = exported(tmp_path / "m", tmp_path / "out", inputs=["x"], outputs=["y"])
    seen = training_of(model, X)
    assert (seen.trainable, seen.still_norms, seen.momentums, seen.dropouts) == (count, 1, [0.1, 0.3], [0.3])
    assert left_out == "the dropout with a fed rate 'last'"

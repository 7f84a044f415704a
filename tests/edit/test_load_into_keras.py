"""`load_into` with Keras models in memory. Real Keras saves each source, and then judges the filled model."""

import numpy as np
import pytest

import tfckpt


def assert_agrees(results, expected):
    assert [result.get("error") for result in results] == [None] * len(results)
    for result in results:
        np.testing.assert_allclose(result["output"], expected, atol=1e-4)
        assert result["unfilled"] == []


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("name", ["plain", "branches", "recurrent", "transformer", "subclassed"])
def test_a_model_from_each_source(tf2, live_sources, name, package):
    saved = live_sources(name)
    # Only Keras 3 shows the calls within a custom layer, and a frozen graph has no attributes to go by.
    paths = [path for kind, path in saved.paths.items() if kind != "pb" or package == "keras"]
    assert_agrees(tf2("live_keras.fill", package, name, paths), saved.y)


@pytest.mark.parametrize(("backend", "name"), [("keras_on_torch", "subclassed"), ("keras_on_jax", "plain")])
def test_other_backends(request, live_sources, backend, name):
    saved = live_sources(name)
    assert_agrees(request.getfixturevalue(backend)("live_keras.fill", "keras", name, [saved.paths["tf"]]), saved.y)


def test_attributes_outrank_the_order_in_which_layers_are_made(tf2, live_sources):
    saved = live_sources("subclassed")
    (result,) = tf2("live_keras.fill", "keras", "reordered_subclass", [saved.paths["ckpt"]])
    assert_agrees([result], saved.y)
    assert {pair["reason"] for pair in result["pairs"]} == {"attribute"}


def test_the_calls_of_a_subclassed_model_are_followed(tf2, live_sources):
    saved = live_sources("wrapped")
    assert_agrees(tf2("live_keras.fill", "keras", "ported", list(saved.paths.values())), saved.y)
    assert tf2("live_keras.traces_left", saved.paths["pb"]) == []


def test_models_and_dicts_in_attributes(tf2, live_sources):
    saved = live_sources("autoencoder")
    by_attribute, by_list = tf2("live_keras.fill", "keras", "autoencoder", list(saved.paths.values()))
    assert_agrees([by_attribute], saved.y)
    assert "nothing shows which" in by_list["error"]
    (some,) = tf2("live_keras.fill", "keras", "autoencoder_with_new_head", [saved.paths["tf"]], partial=True)
    assert len(some["unfilled"]) == 2


def test_the_graph_tells_twin_branches_apart_and_a_doubtful_list_does_not(tf2, live_sources):
    saved = live_sources("branches")
    by_graph, by_list = tf2("live_keras.fill", "keras", "swapped_branches", [saved.paths["h5"], saved.paths["tf"]])
    assert_agrees([by_graph], saved.y)
    assert by_list["is_unchanged"]
    assert "could be 'layer_with_weights-1/kernel" in by_list["error"]


def test_names_state_what_nothing_shows(tf2, live_sources, tmp_path):
    """Arrays under meaningless names, of which two layers have equal shapes."""
    saved = live_sources("chain")
    source = tfckpt.open(saved.paths["tf"])
    arrays = {key.replace("layer_with_weights-", "n").split("/.")[0]: source[key] for key in source if "layer_w" in key}
    tfckpt.save(arrays, path := str(tmp_path / "bare.safetensors"))
    (refused,) = tf2("live_keras.fill", "keras", "chain", [path])
    assert refused["is_unchanged"]
    assert "could be 'n2/kernel' or 'n4/kernel', and nothing shows which" in refused["error"]
    assert "names={" in refused["error"]
    (some,) = tf2("live_keras.fill", "keras", "chain", [path], partial=True)
    assert (len(some["unfilled"]), len(some["unused"])) == (8, 8)
    names = {"n2/kernel": "layers/conv2d_1/vars/0", "n6/kernel": "layers/dense_1/vars/0"}
    assert_agrees(tf2("live_keras.fill", "keras", "chain", [path], names=names), saved.y)


def test_a_failure_changes_nothing(tf2, live_sources, damaged_copy):
    damaged = damaged_copy(live_sources("chain").paths["tf"])
    (result,) = tf2("live_keras.fill", "keras", "chain", [damaged])
    assert "checksum" in result["error"]
    assert result["is_unchanged"]


def test_another_kind_of_gru_is_refused(tf2, live_sources):
    for result in tf2("live_keras.fill", "keras", "old_gru", list(live_sources("recurrent").paths.values())):
        assert "has reset_after=True, and the model's has the opposite" in result["error"]
        assert result["is_unchanged"]


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_an_unbuilt_model(tf2, live_sources, package):
    assert "not built yet. Call it once" in tf2("live_keras.fill_unbuilt", package, live_sources("chain").paths["tf"])


def test_a_cell_of_tensorflow_1_is_packed_anew(tf2, corpus, models):
    recorded, source = np.load(models / "frozen-lstm" / "run.npz"), str(corpus / "frozen-lstm" / "frozen.pb")
    assert_agrees(tf2("live_keras.fill", "keras", "published_lstm", [source], recorded["in0"]), recorded["out0"])

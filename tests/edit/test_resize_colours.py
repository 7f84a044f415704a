"""A grey picture gets the same answer with one channel as with three. TensorFlow and Keras are the judges."""

import numpy as np
import pytest

import tfckpt
from support import assert_agrees

KERAS_STEMS = ["plain", "first", "flatten", "depthwise", "separable", "rescaled", "normalised", "adapted", "batch norm"]
GRAPH_STEMS = ["plain", "imagenet", "caffe", "joined", "two branches", "residual", "flatten", "depthwise"]


def resized(path, stem, channels):
    shape = (None, channels, 8, 8) if stem == "first" else (None, 8, 8, channels)
    edited = tfckpt.resize(path, {"image": shape})
    notes = [change.detail for change in edited.changes if change.kind == "note"]
    assert all("repeats the grey channel" in note for note in notes), notes
    return tfckpt.save(edited, path.with_name(f"new-{path.name}"))


@pytest.mark.parametrize(
    ("package", "file", "stem", "old", "new"),
    [
        *[("tf_keras", "m.h5", stem, 3, 1) for stem in KERAS_STEMS],
        *[("keras", "m.keras", stem, 1, 3) for stem in KERAS_STEMS],
        *[("keras", "m.keras", stem, 3, 1) for stem in ("depthwise", "rescaled", "normalised")],
    ],
)
def test_keras_files(tf2, tmp_path, package, file, stem, old, new):
    expected = tf2("grey_models.write_keras", package, stem, old, tmp_path / file)
    assert_agrees(tf2("grey_models.keras_answer", package, resized(tmp_path / file, stem, new)), expected)


@pytest.mark.parametrize(
    ("package", "stem", "old", "new"),
    [
        *[("tf_keras", "separable", 3, 1), ("tf_keras", "batch norm", 3, 1), ("tf_keras", "plain", 1, 3)],
        *[("keras", "plain", 3, 1), ("keras", "adapted", 3, 1), ("keras", "depthwise", 1, 3)],
    ],
)
def test_saved_models(tf2, tmp_path, package, stem, old, new):
    expected = tf2("grey_models.write_keras", package, stem, old, tmp_path / "exported")
    path = resized(tmp_path / "exported", stem, new)
    assert_agrees(tf2("grey_models.signature_answer", path), expected)
    if package == "tf_keras":
        assert_agrees(tf2("grey_models.keras_answer", package, path), expected)


@pytest.mark.parametrize(("old", "new"), [(3, 1), (1, 3)])
@pytest.mark.parametrize("stem", GRAPH_STEMS)
def test_graphs_with_slots_and_averages_and_frozen_ones(tf2_graph, tmp_path, stem, old, new):
    tf2_graph("grey_models.write_graph", tmp_path / "m", stem, old)
    for path in (tmp_path / "m", tmp_path / "m-frozen.pb"):
        expected = tf2_graph("grey_models.graph_answers", path)
        assert_agrees(tf2_graph("grey_models.graph_answers", resized(path, stem, new)), expected)


def test_the_kernel_is_summed_and_its_slots_are_averaged(tf2_graph, tmp_path):
    tf2_graph("grey_models.write_graph", tmp_path / "m", "plain", 3)
    grey = resized(tmp_path / "m", "plain", 1)
    old, new, back = map(tfckpt.load, (tmp_path / "m", grey, resized(tmp_path / "new-m", "plain", 3)))
    assert_agrees(new["kernel"], old["kernel"].sum(2, keepdims=True))
    np.testing.assert_allclose(new["kernel/Adam_1"], old["kernel/Adam_1"].mean(2, keepdims=True), rtol=1e-5)
    assert_agrees(back["kernel"], new["kernel"].repeat(3, 2) / 3)


@pytest.mark.parametrize(
    ("stem", "cause"),
    [("padded", "pads with zeros"), ("summed", "adds up the entries"), ("computed", "l2_normalize")],
)
def test_graphs_that_cannot_be_made_right_are_refused(tf2_graph, tmp_path, stem, cause):
    tf2_graph("grey_models.write_graph", tmp_path / "m", stem, 3)
    with pytest.raises(tfckpt.EditError, match=cause):
        resized(tmp_path / "m", stem, 1)


@pytest.mark.parametrize(
    ("file", "stem", "cause"),
    [
        ("m.h5", "padded", "pads with zeros"),
        ("m.h5", "activated", "treats the three colours differently"),
        ("exported", "adapted", "cannot follow in a SavedModel"),
    ],
)
def test_keras_models_that_cannot_be_made_right_are_refused(tf2, tmp_path, file, stem, cause):
    tf2("grey_models.write_keras", "tf_keras", stem, 3, tmp_path / file)
    with pytest.raises(tfckpt.EditError, match=cause):
        resized(tmp_path / file, stem, 1)


def test_other_channels_that_are_left_out_get_a_note(tf2_graph, tmp_path):
    tf2_graph("grey_models.write_graph", tmp_path / "m", "plain", 4)
    changes = tfckpt.resize(tmp_path / "m", {"image": (None, 8, 8, 3)}).changes
    assert [(change.name, change.detail[:17]) for change in changes if change.kind == "note"] == [
        ("kernel", "loses its weights")
    ]
    with pytest.raises(tfckpt.EditError, match="the fourth is no colour"):
        resized(tmp_path / "m", "plain", 1)

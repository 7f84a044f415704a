"""A resized SavedModel loads in each of its loaders, gives its old outputs, and trains like one built at that size."""

import pytest

import tfckpt
from support import assert_agrees

SOURCES = ["module", "keras2", "keras3"]


def key_of(folder, *endings):
    """Each source has its own scopes around a variable's name."""
    named = ((tensor.variable or "", key) for key, tensor in tfckpt.open(folder).items() if tensor.role == "weight")
    (key,) = (key for name, key in named if name.endswith(endings))
    return key


def assert_trains_alike(tf2, folder, source, kind, **sizes):
    built, *loaded = tf2("saved_models.trains_alike", folder, source, kind, **sizes)
    for output in loaded:
        assert_agrees(output, built)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("kind", "shapes", "sizes"),
    [
        ("picture", {"head/kernel": (-1, 12)}, {"classes": 12}),
        ("picture", {"conv/kernel": (3, 3, 3, 6)}, {"filters": 6}),
        ("text", {"words/embeddings": (11, 7)}, {"words": 11, "width": 7}),
        ("text", {"recurrent_kernel": (5, 20)}, {"units": 5}),
    ],
    ids=["head", "convolution", "embedding", "lstm"],
)
def test_growing(tf2, saved, tmp_path, source, kind, shapes, sizes):
    folder, expected = saved(source, kind)
    edited = tfckpt.resize(folder, {key_of(folder, name): shape for name, shape in shapes.items()})
    new = tfckpt.save(edited, tmp_path / "new")
    for output in tf2("saved_models.output", new, source, kind):
        assert output.shape == (2, sizes.get("classes", 10))
        assert_agrees(output[:, :10], expected)
    assert_trains_alike(tf2, new, source, kind, **sizes)


@pytest.mark.parametrize(
    "options", [{"optimizer": "new"}, {"save_traces": False, "signature": True}], ids=["new optimizer", "no traces"]
)
def test_other_ways_to_save_from_keras(tf2, saved, tmp_path, options):
    folder, _ = saved("keras2", "picture", **options)
    edited = tfckpt.resize(folder, {"conv/kernel": (3, 3, 3, 2), "head/bias": (12,)})
    assert_trains_alike(tf2, tfckpt.save(edited, tmp_path / "new"), "keras2", "picture", filters=2, classes=12)


def test_a_keras_model_without_any_function_is_refused(saved):
    with pytest.raises(tfckpt.EditError, match="save_traces=False"):
        tfckpt.resize(saved("keras2", "picture", save_traces=False)[0], {"head/bias": (12,)})


@pytest.mark.parametrize("source", SOURCES)
def test_another_picture_size(tf2, saved, tmp_path, source):
    folder, _ = saved(source, "pooled")
    new = tfckpt.save(tfckpt.resize(folder, {"x": (-1, 8, 8, 3)}), tmp_path / "new")
    assert_trains_alike(tf2, new, source, "pooled", side=8)

"""A resized SavedModel loads in each of its loaders, gives its old outputs, and trains like one built at that size."""

import numpy as np
import pytest

import tfckpt
from support import assert_agrees, published_models, reference_run

SOURCES = ["module", "keras2", "keras3", "keras3_saved"]


def key_of(folder, *endings):
    """Each source has its own scopes around a variable's name."""
    named = ((tensor.variable or "", key) for key, tensor in tfckpt.open(folder).items() if tensor.role == "weight")
    (key,) = (key for name, key in named if name.endswith(endings))
    return key


def assert_trains_alike(tf2, folder, source, kind, **sizes):
    """Returns each loader's output before the training."""
    (_, built), *loaded = tf2("saved_models.trains_alike", folder, source, kind, **sizes)
    for _, trained in loaded:
        assert_agrees(trained, built)
    return [before for before, _ in loaded]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("kind", "shapes", "sizes"),
    [
        ("picture", {"head/kernel": (-1, 12)}, {"classes": 12}),
        ("picture", {"conv/kernel": (3, 3, 3, 6)}, {"filters": 6}),
        ("text", {"words/embeddings": (11, 7), "recurrent_kernel": (5, 20)}, {"words": 11, "width": 7, "units": 5}),
    ],
    ids=["head", "convolution", "embedding and lstm"],
)
def test_growing(tf2, saved, tmp_path, source, kind, shapes, sizes):
    folder, expected = saved(source, kind)
    edited = tfckpt.resize(folder, {key_of(folder, name): shape for name, shape in shapes.items()})
    new = tfckpt.save(edited, tmp_path / "new")
    for output in assert_trains_alike(tf2, new, source, kind, **sizes):
        assert output.shape == (2, sizes.get("classes", 10))
        assert_agrees(output[:, :10], expected)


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


@pytest.mark.parametrize("source", ["keras2", "keras3"])
def test_another_picture_size(tf2, saved, tmp_path, source):
    folder, _ = saved(source, "pooled")
    new = tfckpt.save(tfckpt.resize(folder, {"x": (-1, 8, 8, 3)}), tmp_path / "new")
    assert_trains_alike(tf2, new, source, "pooled", side=8)


def test_layers_that_state_their_sizes_in_other_ways(tf2, tmp_path):
    """Attention, a reshape by an op, a nested model, a wrapper and a custom layer."""
    expected = tf2("saved_models.write_mixture", tmp_path / "old")
    edited = tfckpt.resize(tmp_path / "old", {"each/kernel": (3, 6), "inner/kernel": (4, 5)})
    for output in tf2("saved_models.output", tfckpt.save(edited, tmp_path / "new"), "keras2", "sequence"):
        assert_agrees(output, expected)


@pytest.mark.parametrize("name", ["kernel", "variables/0"])
def test_the_copies_in_an_early_keras_3_export_follow(tf2, tmp_path, name):
    tf2("saved_models.write_with_copies", tmp_path / "old")
    new = tfckpt.save(tfckpt.resize(tmp_path / "old", {name: (3, 4)}, "normal"), tmp_path / "new")
    copies, used = (tf2("saved_models.attribute", new, attribute) for attribute in ("variables", "_all_variables"))
    assert [array.shape for array in used] == [(3, 4), (4,)]
    assert all(map(np.array_equal, copies, used))
    assert_agrees(tf2("saved_models.call", new, {"x": np.eye(3, dtype="f")})["output_0"], used[0] + used[1])
    assigned = tfckpt.assign(new, {name: np.zeros((3, 4))})
    assert not assigned["variables/0"][:].any() and not assigned["_all_variables/0"][:].any()


#: The last kernel of each published SavedModel that ends in a dense layer, and whether a softmax follows.
HEADS = {
    "detext-tiny-bert": ("pooler_transform/kernel", False),
    "mlperf-kws-dscnn": ("dense/kernel", True),
    "unicode-thai-bilstm": ("time_distributed/kernel", True),
}


@pytest.mark.parametrize("case", [c for c in published_models("saved_model") if c.id in (*HEADS, "no-models")])
def test_published_models_get_two_more_classes(tf2, models, case, tmp_path):
    (run, inputs, expected), (kernel, softmax) = reference_run(case), HEADS[case["name"]]
    classes = expected[0].shape[-1]
    new = tfckpt.save(tfckpt.resize(case["path"], {kernel: (-1, classes + 2)}), tmp_path / "new")
    output = tf2("saved_models.call", new, dict(zip(run["inputs"], inputs, strict=True)))[run["outputs"][0]]
    assert output.shape[-1] == classes + 2
    old = output[..., :classes]
    assert_agrees(old / old.sum(-1, keepdims=True) if softmax else old, expected[0])


@pytest.mark.parametrize("case", [c for c in published_models() if c.id in ("thai-segmenter-bigru", "no-models")])
def test_a_published_tf1_tagger_keeps_its_tags(tf2, models, case, tmp_path):
    run, inputs, expected = reference_run(case)
    new = tfckpt.save(tfckpt.resize(case["path"], {"dense/kernel": (256, 4)}), tmp_path / "new")
    assert tfckpt.open(new)["dense/bias"].shape == (4,)
    assert_agrees(tf2("saved_models.call", new, dict(zip(run["inputs"], inputs, strict=True)))["outputs"], expected[0])

"""Real Keras 3 loads each export, computes what the old model did, and trains it."""

import json
import warnings
import zipfile

import pytest

import tfckpt
from keras_models import FAMILY_CASES, contents_of, disagreements, keras_1_model
from support import MODELS, assert_agrees, published_models, reference_run
from thinning import FULL, paired

#: Outputs that may differ, with the words of the note that has to say so.
NOTED_ON_TORCH = dict.fromkeys(
    ["up_sampling2d_4", "up_sampling2d_5", "resizing_2", "resizing_3"], "only the TensorFlow"
)
ORACLES = {"tensorflow": "tf2", "torch": "keras_on_torch", "3.4": "oldest_keras"}
BACKENDS = ["tensorflow", "torch"]
#: TensorFlow 1.15 has no preprocessing layers, so that family's one release goes to each backend.
OLD_FAMILIES = [
    *paired([family for family, release in FAMILY_CASES if release == 1], [1, 2], BACKENDS),
    *(("preprocessing", 2, backend) for backend in BACKENDS),
]
#: test_keras_graph.py takes each published model to PyTorch.
on_published_backends = pytest.mark.parametrize("keras", BACKENDS if FULL else ["tensorflow"], indirect=True)
KERAS_SAVED_MODELS = ("mlperf-kws-dscnn", "unicode-thai-bilstm")
#: The inputs of each published model that has layers of its own, in Keras's order.
WITH_OWN_LAYERS = {"basic-pitch": ["input_2"], "detext-tiny-bert": ["input_word_ids", "input_mask", "input_type_ids"]}
#: The families that have a layer which Keras 3.4 cannot run, with the release that the note has to name.
LATER_RELEASES = {
    **{("convolution", release): 12 for release in (2, 3)},
    ("attention", 2): 8,
    ("attention", 3): 15,
    ("normalisation", 2): 16,
    ("normalisation", 3): 9,
    ("activations", 3): 16,
    ("pooling", 3): 13,
    ("preprocessing", 2): 8,
    ("preprocessing", 3): 9,
    ("functions", 3): 7,
}


@pytest.fixture(params=BACKENDS)
def keras(request):
    oracle = request.getfixturevalue(ORACLES[request.param])

    def use(*args, train=True, **options):
        result = oracle("keras_upgraded.use", *args, train=train, **options)
        assert request.param in (result["backend"], result["release"])
        return result

    return use


@pytest.fixture
def upgrade(tmp_path):
    def export(source, **options):
        """The new file, and the notes."""
        with warnings.catch_warnings(record=True, action="always") as notes:
            tfckpt.export(source, tmp_path / "new.keras", overwrite=True, **options)
        return tmp_path / "new.keras", "\n".join(str(note.message) for note in notes)

    return export


def assert_same_model(result, old, expected, notes):
    outputs, noted = result["outputs"], {}
    if result["backend"] == "torch":  # it has its own ideas about 64-bit types
        outputs = [ours.astype(theirs.dtype) for ours, theirs in zip(outputs, expected, strict=True)]
        noted = NOTED_ON_TORCH
    differing = disagreements(contents_of(old).network.signatures["serving_default"].outputs, outputs, expected)
    assert [name for name in differing if name not in noted or noted[name] not in notes] == []
    if result["trained"]:
        changed, trainable = result["trained"]
        assert changed > trainable / 2


@pytest.mark.parametrize(("family", "release", "keras"), OLD_FAMILIES, indirect=["keras"])
def test_every_built_in_layer_comes_over(family, release, layer_family, keras, upgrade):
    model = layer_family(family, release)
    old = model.paths[len(family) % len(model.paths)]
    path, notes = upgrade(old, inference=False)
    result = keras(path, model.feeds)
    assert_same_model(result, old, model.outputs, notes)
    layers = [layer for layer in contents_of(old).network.model.children if "Op" not in layer.kind and not layer.wiring]
    assert {layer.name for layer in layers} - result["layers"].keys() == set()


@pytest.mark.parametrize(("family", "release"), [case for case in FAMILY_CASES if case[1] > 1])
@pytest.mark.parametrize("keras", ["3.4"], indirect=True)
def test_keras_3_4_agrees_or_a_note_names_a_later_release(family, release, layer_family, keras, upgrade):
    model = layer_family(family, release)
    path, notes = upgrade(model.paths[0], inference=False)
    if (family, release) in LATER_RELEASES:
        assert f"needs Keras 3.{LATER_RELEASES[family, release]} or later" in notes
    else:
        assert "needs Keras" not in notes
        assert_same_model(keras(path, model.feeds, train=False), model.paths[0], model.outputs, notes)


@pytest.mark.parametrize("family", ["attention", "normalisation", "operators"])
def test_a_keras_3_file_stays_as_it_was(family, layer_family, tf2, upgrade):
    model = layer_family(family, 3)
    path, notes = upgrade(model.paths[0])
    result = tf2("keras_upgraded.use", path, model.feeds, train=False)
    assert_same_model(result, model.paths[0], model.outputs, notes)


@pytest.mark.parametrize(("backend", "keras"), [("tensorflow", "torch"), ("theano", "tensorflow")], indirect=["keras"])
def test_keras_1_comes_over(backend, keras, tf2, upgrade):
    old, feeds, expected = keras_1_model(backend)
    path, notes = upgrade(old)
    assert_same_model(keras(path, feeds, train=False), old, expected, notes)
    assert "training=True" in notes  # a batch norm with mode 2 has no moving statistics to switch to
    assert backend == "theano" or tf2("keras_upgraded.use", path, feeds)["trained"][0] > 0


def test_cudnn_layers_become_plain_ones(tf2, upgrade, tmp_path):
    old, feeds, (expected,) = tf2("keras_layers.cudnn_layers", tmp_path)
    result = tf2("keras_upgraded.use", upgrade(old)[0], feeds)
    assert_agrees(result["outputs"][0], expected)
    assert result["class"] == "Sequential"


def test_a_saved_model_comes_over(tf2, upgrade, tmp_path):
    feeds, expected, _ = tf2("keras_layers.write", "wiring", 2, tmp_path, ["", ".h5"])
    path, notes = upgrade(tmp_path / "model")
    assert_same_model(tf2("keras_upgraded.use", path, feeds, train=False), tmp_path / "model.h5", expected, notes)


def published():
    cases = published_models("keras_h5", "keras_zip", "saved_model", has_run=True)
    return [
        own
        for own in cases
        if not MODELS.is_dir() or own.values[0]["kind"] != "saved_model" or own.id in KERAS_SAVED_MODELS
    ]


@on_published_backends
@pytest.mark.parametrize("case", published())
def test_published_models_come_over(case, models, keras, upgrade):
    _, feeds, expected = reference_run(case)
    result = keras(upgrade(case["path"])[0], feeds)
    for ours, theirs in zip(result["outputs"], expected, strict=True):
        assert_agrees(ours, theirs)
    assert result["trained"][0] > 0


@pytest.mark.parametrize("case", [c for c in published_models() if c.id in (*WITH_OWN_LAYERS, "no-models")])
def test_published_models_come_over_with_their_own_layers(case, models, keras, upgrade):
    run, feeds, expected = reference_run(case)
    feeds = dict(zip(run["inputs"], feeds, strict=True))
    result = keras(upgrade(case["path"])[0], [feeds[name] for name in WITH_OWN_LAYERS[case["name"]]])
    for ours, theirs in zip(result["outputs"], expected, strict=True):
        assert_agrees(ours, theirs)
    assert result["trained"][0] > result["trained"][1] / 2


def test_what_was_frozen_stays_frozen(layer_family, tf2, upgrade):
    model = layer_family("wiring", 2)
    frozen = tf2("keras_upgraded.use", upgrade(model.paths[0])[0], model.feeds, train=False)["frozen"]
    assert [path.split("/")[-2] for path in frozen if path.endswith("gamma")] == ["batch_normalization"]


@pytest.mark.parametrize("ending", [".h5", ".keras"])
def test_a_lambda_and_a_custom_layer_take_custom_objects(ending, tf2, upgrade, tmp_path):
    feeds, expected = tf2("keras_layers.with_own_code", 2, tmp_path / f"old{ending}")
    path, notes = upgrade(tmp_path / f"old{ending}")
    assert "custom_objects={'double': ..., 'Scale': ...}" in notes
    result = tf2("keras_upgraded.use", path, feeds, own=["double", "Scale"])
    assert disagreements(["plain", "head"], result["outputs"], expected) == []
    layers = json.loads(zipfile.ZipFile(path).read("config.json"))["config"]["layers"]
    (function,) = (layer["config"]["function"] for layer in layers if layer["class_name"] == "Lambda")
    assert function["config"] == "double"  # and no bytecode


@pytest.mark.parametrize("kind", ["Block", "Maze"])
@pytest.mark.parametrize("ending", [".h5", ".keras", ""])
def test_a_custom_layer_keeps_the_weights_of_its_own_layers(ending, kind, tf2, upgrade, tmp_path):
    # An .h5 file forgets a dict's order, and tf-keras leaves a list in a list out of a .keras file.
    options = {"keys": "ab" if ending == ".h5" else "ba", "nested": ending != ".keras"} if kind == "Maze" else {}
    feeds, (expected,) = tf2("keras_layers.with_layers_in_a_layer", tmp_path / f"old{ending}", kind, **options)
    path, notes = upgrade(tmp_path / f"old{ending}")
    assert ("load_own_variables" in notes) == (ending == ".h5")
    result = tf2("keras_upgraded.use", path, feeds, own=[kind, "cube"], by_order=ending == ".h5", train=False)
    assert_agrees(result["outputs"][0], expected)


def test_weights_that_an_h5_file_cannot_place_are_refused(tf2, upgrade, tmp_path):
    tf2("keras_layers.with_layers_in_a_layer", tmp_path / "old.h5", "Maze", keys="ba", nested=False)
    with pytest.raises(tfckpt.UnsupportedError, match=r"'block' holds layers, and an \.h5 file does not say which"):
        upgrade(tmp_path / "old.h5")


def test_a_custom_layer_gets_the_mask_that_it_had(tf2, upgrade, tmp_path):
    feeds, (expected,) = tf2("keras_modes.with_masks_for_own_code", tmp_path / "old.h5", "after_a_recurrent_layer")
    result = tf2("keras_upgraded.use", upgrade(tmp_path / "old.h5")[0], feeds, own=["MaskedSum"], train=False)
    assert_agrees(result["outputs"][0], expected)


@pytest.mark.parametrize("case", ["through_two_recurrent_layers", "from_a_lambda"])
def test_a_mask_of_the_authors_own_that_would_be_lost_is_refused(case, tf2, upgrade, tmp_path):
    tf2("keras_modes.with_masks_for_own_code", tmp_path / "old.h5", case)
    with pytest.raises(tfckpt.UnsupportedError, match=r"may hand on a mask|for the mask uses the global"):
        upgrade(tmp_path / "old.h5")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_reported_names_are_those_in_the_file(tf2, tmp_path):
    tf2("keras_modes.with_clashing_names", tmp_path / "old.h5")
    exported = tfckpt.export(tmp_path / "old.h5", tmp_path / "new.keras")
    config = json.loads(zipfile.ZipFile(exported.path).read("config.json"))["config"]
    assert [end.name for end in exported.inputs] == [name for name, _, _ in config["input_layers"]] == ["a_b_1", "a_b"]
    assert [end.name for end in exported.outputs] == config["output_layers"][:1]


@pytest.mark.parametrize("ending", [".keras", ""])
def test_vocabularies_come_over(ending, tf2, upgrade, tmp_path):
    feeds, expected = tf2("keras_layers.with_vocabularies", tmp_path / f"old{ending}")
    result = tf2("keras_upgraded.use", upgrade(tmp_path / f"old{ending}")[0], feeds, train=False)
    assert disagreements(range(len(expected)), result["outputs"], expected) == []


def test_the_notes_say_what_was_left_behind(keras_model, upgrade):
    folder, _ = keras_model("tf_keras", "head")
    assert "The optimizer, its state and the loss were not carried over" in upgrade(folder / "m.h5")[1]


def test_the_check_compares_with_the_old_keras(layer_family, tf2, tmp_path):
    check = tf2("keras_upgraded.checked", layer_family("merging", 2).paths[0], tmp_path / "new.keras")
    assert (check["ok"], check["compared_with"]) == (True, "Keras")


def test_the_check_says_that_it_lacks_the_authors_code(tf2, tmp_path):
    tf2("keras_layers.with_own_code", 2, tmp_path / "old.h5")
    check = tf2("keras_upgraded.checked", tmp_path / "old.h5", tmp_path / "new.keras")
    assert not check["ok"] and "custom_objects" in check["summary"]


def test_weights_alone_are_refused(keras_model, tmp_path):
    folder, _ = keras_model("tf_keras", "head")
    with pytest.raises(tfckpt.UnsupportedError, match="has only weights"):
        tfckpt.export(folder / "m.weights.h5", tmp_path / "new.keras")
    assert list(tmp_path.iterdir()) == []

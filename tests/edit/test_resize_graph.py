"""A resized checkpoint must train exactly as the model does when it is built at the new size."""

import numpy as np
import pytest

import tfckpt
from support import cli, corpus_cases
from thinning import in_turn, paired, with_writers

MODELS = [
    *("dense_labels", "one_hot_smoothed", "sigmoid_loss", "squared_error", "by_hand", "hidden", "flatten"),
    *("flatten_by_shape", "inception", "residual", "separable", "moments", "u_net", "sequence", "token_classes"),
    *("recurrent", "gated", "embedding_width", "tied_vocabulary", "partitioned_mod", "partitioned_div"),
    *("partitioned_width", "partitioned_dense", "shared_ids", "cropped", "sparse_input", "tag_transitions"),
]
OPTIMIZERS = ["adam", "adagrad", "momentum", "rmsprop", "ftrl"]
TENSORFLOWS = ["tf1", "tf2_graph"]
BATCHES = [None, 5]


def shapes(checkpoint):
    return {name: tensor.shape for name, tensor in checkpoint.items()}


def resize_like_native(tf, folder, model, old, new, const=None, **options):
    before = tf("zoo.write", folder / "old" / "m", model, old, **options)
    native = tf("zoo.write", folder / "native" / "m", model, new, **options)
    edited = tfckpt.resize(before, {"it/w": tfckpt.open(native)["it/w"].shape}, fill="normal", const=const)
    after = tfckpt.save(edited, folder / "new" / "m")
    assert shapes(edited) == shapes(tfckpt.open(native))
    ours, theirs = (tf("editing.life_cycle", after, "train", graph) for graph in (after, native))
    for name, value in theirs.items():
        assert np.isfinite(value).all(), name
        np.testing.assert_allclose(ours[name], value, rtol=1e-4, atol=1e-6, err_msg=name)
    return before, after, edited


@pytest.mark.parametrize(("model", "batch", "tf"), paired(MODELS, BATCHES, TENSORFLOWS), indirect=["tf"])
def test_growing_keeps_the_outputs_and_trains_like_the_native_model(tf, tmp_path, model, batch):
    number = MODELS.index(model) + bool(batch)
    options = {"batch": batch, "optimizer": OPTIMIZERS[number % 5], "resource": number % 2 == 0}
    before, after, edited = resize_like_native(tf, tmp_path, model, 6, 10, **options)
    old, new = (tf("editing.outputs", prefix, "output:0") for prefix in (before, after))
    if model not in ("u_net", "gated"):  # there the filled weights also feed old units
        np.testing.assert_allclose(new[tuple(map(slice, old.shape))], old, rtol=1e-4, atol=1e-5)
    assert [change for change in edited.changes if change.kind == "note"] == []


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("model", ["separable", "recurrent", "partitioned_div"])
def test_conds_and_loops_as_functions(tf2_graph, tmp_path, model, batch):
    resize_like_native(tf2_graph, tmp_path, model, 6, 10, batch=batch, resource=True, functions=True)


@pytest.mark.parametrize("model", ["u_net", "gated"])
def test_zeros_keep_the_outputs(oldest_tf, tmp_path, model):
    before = oldest_tf("zoo.write", tmp_path / "m", model, 6)
    shape = (*tfckpt.open(before)["it/w"].shape[:-1], 8)
    after = tfckpt.save(tfckpt.resize(before, {"it/w": shape}), tmp_path / "new")
    np.testing.assert_allclose(*(oldest_tf("editing.outputs", p, "output:0") for p in (after, before)), atol=1e-5)


@pytest.mark.parametrize(
    ("model", "tf"),
    in_turn(["dense_labels", "flatten", "inception", "partitioned_mod", "partitioned_div"], TENSORFLOWS),
    indirect=["tf"],
)
def test_shrinking(tf, tmp_path, model):
    resize_like_native(tf, tmp_path, model, 11, 6)


@pytest.mark.parametrize(("model", "batch"), [("sigmoid_loss", None), ("squared_error", 5), ("hidden", 5)])
def test_from_a_single_unit(tf, tmp_path, model, batch):
    resize_like_native(tf, tmp_path, model, 1, 3, batch=batch)


@pytest.mark.parametrize("model", ["hidden", "flatten", "inception", "separable", "recurrent", "gated"])
def test_reordering_hidden_units_changes_no_output(oldest_tf, tmp_path, model):
    before = oldest_tf("zoo.write", tmp_path / "m", model, 5)
    edited = tfckpt.resize(before, {"it/w": tfckpt.open(before)["it/w"].shape}, take=[4, 2, 0, 1, 3])
    after = tfckpt.save(edited, tmp_path / "new")
    assert not np.array_equal(edited["it/w"], tfckpt.open(before)["it/w"])
    np.testing.assert_allclose(*(oldest_tf("editing.outputs", p, "output:0") for p in (after, before)), atol=1e-4)


def test_new_slot_and_norm_entries_start_from_their_own_values(oldest_tf, tmp_path):
    before = oldest_tf("zoo.write", tmp_path / "m", "separable", 4, optimizer="adagrad")
    after = tfckpt.load(tfckpt.resize(before, {"it/w": (3, 3, 2, 6)}, fill="normal"))
    expected = {"it/w/Adagrad": 0.25, "norm/gamma": 1, "norm/beta": 0, "norm/moving_variance": 1}
    expected |= {"norm/moving_mean": 0, "norm/gamma/ExponentialMovingAverage": 1}
    assert {name: set(after[name][..., 4:].flat) for name in expected} == {k: {v} for k, v in expected.items()}
    assert np.array_equal(after["it/w/ExponentialMovingAverage"][..., 4:], after["it/w"][..., 4:])


@pytest.mark.parametrize(
    ("model", "size", "node", "offer"),
    [
        ("anchors", 14, "'boxes'", "--const boxes/shape=-1,2,6"),
        ("class_weights", 7, "'importance'", "--const importance="),
        ("unknown_op", 7, "'spread'", "--const"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_node(oldest_tf, tmp_path, model, size, node, offer):
    before = oldest_tf("zoo.write", tmp_path / "old" / "m", model, 6)
    message = cli("resize", before, f"it/w=4,{size}", "-o", tmp_path / "new" / "m", status=2).stderr
    assert all(text in message for text in (node, offer, "--no-graph"))
    assert not (tmp_path / "new").exists()
    report = cli("resize", before, f"it/w=4,{size}", "--no-graph", "-o", tmp_path / "new" / "m").stdout
    assert "it/b" in report and "looks tied" in report
    assert not (tmp_path / "new" / "m.meta").exists()


@pytest.mark.parametrize("batch", BATCHES)
def test_const_gets_past_a_literal_reshape(tf, tmp_path, batch):
    _, _, edited = resize_like_native(tf, tmp_path, "anchors", 6, 7, {"boxes/shape": [-1, 2, 7]}, batch=batch)
    assert [change.name for change in edited.changes if change.kind == "note"] == ["boxes"]
    with pytest.raises(tfckpt.EditError, match="boxes"):
        tfckpt.resize(tmp_path / "old", {"it/w": (4, 14)}, const={"boxes/shape": [-1, 2, 8]})


@pytest.mark.parametrize(("model", "node"), [("transcription", "CTCLoss"), ("parsed_labels", "ParseExample")])
def test_what_follows_but_changes_its_meaning_gets_a_note(tf, tmp_path, model, node):
    _, _, edited = resize_like_native(tf, tmp_path, model, 6, 8)
    assert [node in change.name for change in edited.changes if change.kind == "note"] == [True]


@pytest.mark.parametrize(
    ("model", "batch", "tf"),
    paired(["one_shot_dataset", "shared_iterator", "iterator_handle", "parsed_dataset"], BATCHES, TENSORFLOWS),
    indirect=["tf"],
)
def test_a_dataset_follows_and_still_feeds_the_model(tf, tmp_path, model, batch):
    resize_like_native(tf, tmp_path, model, 7, 9, batch=batch)


@pytest.mark.parametrize(
    ("model", "size", "tf"), paired(["sampled", "sampled_mod", "sampled_div"], [7, 40], TENSORFLOWS), indirect=["tf"]
)
def test_a_sampled_loss_draws_from_the_new_classes(tf, tmp_path, model, size):
    resize_like_native(tf, tmp_path, model, 20, size, batch=5)


@pytest.mark.parametrize(
    ("model", "shape", "node"),
    [
        ("sampled", (3, 4), "'sampler'"),  # fewer classes than samples
        ("sampled_by_frequency", (9, 4), "'sampler'"),
        ("generated_dataset", (4, 9), "Dataset|Iterator"),
    ],
)
def test_samplers_and_datasets_that_cannot_follow_are_refused(oldest_tf, tmp_path, model, shape, node):
    with pytest.raises(tfckpt.EditError, match=node):
        tfckpt.resize(oldest_tf("zoo.write", tmp_path / "m", model, 6), {"it/w": shape})


def test_const_gives_new_class_weights(oldest_tf, tmp_path):
    resize_like_native(oldest_tf, tmp_path, "class_weights", 6, 8, {"importance": list(range(8))})


def test_a_tied_axis_of_the_named_tensor_is_not_changed_unasked(oldest_tf, tmp_path):
    with pytest.raises(tfckpt.EditError, match="ask for 8,8"):
        tfckpt.resize(oldest_tf("zoo.write", tmp_path / "m", "recurrent", 5), {"loop": (5, 8)})


def test_a_tf1_saved_model_follows_with_its_signature(tf, tmp_path):
    tf("editing.export_saved_model", tf("zoo.write", tmp_path / "m", "dense_labels", 6), tmp_path / "old")
    cli("resize", tmp_path / "old", "it/w=6,9", "-o", tmp_path / "new")
    (old, _), (new, stated) = tf("editing.serve", tmp_path / "old"), tf("editing.serve", tmp_path / "new")
    assert stated == [-1, 9]
    np.testing.assert_allclose(new[:, :6], old, atol=1e-6)


@pytest.mark.parametrize(
    ("tf", "name", "change", "fetch", "kept"),
    with_writers(
        ("detector", "22-convolutional/kernel=1,1,1024,60", "output:0", 55),
        (
            "mobilenet",
            "MobilenetV1/Logits/Conv2d_1c_1x1/weights=1,1,1024,10",
            "MobilenetV1/Logits/SpatialSqueeze:0",
            10,
        ),
        ("vae", "decoder/w0=2,80", "decoder_1/Sigmoid:0", 784),
    ),
    indirect=["tf"],
)
def test_scenarios(tf, scenario, tmp_path, name, change, fetch, kept):
    before, after = scenario(name, tf), tmp_path / "new"
    cli("resize", before, change, "-o", after)
    old, new = (tf("editing.outputs", prefix, fetch) for prefix in (before, after))
    np.testing.assert_allclose(new[..., :kept], old[..., :kept], rtol=1e-4, atol=1e-5)
    trained = tf("editing.life_cycle", after)
    key, shape = change.split("=")
    assert trained[key].shape == tuple(map(int, shape.split(",")))
    assert all(np.isfinite(value).all() for value in trained.values())
    changed = {key.split("/")[0] for key, tensor in tfckpt.open(before).items() if tensor.shape != trained[key].shape}
    assert changed == {key.split("/")[0]}


LAST_LAYERS = {
    "srcnn": "w3",
    "tf101-mnist-cnn": "Variable_1",
    "pensieve-a3c": "actor/FullyConnected_4/W",
    "phasenet-unet": "Output/output_conv/kernel",
    "rex-gym-ppo": "network/rnn/policy/fully_connected_2/weights",
    "flood-filling-network": "seed_update/conv_lom/weights",
    "mnist-gan-generator": "generator/dense_1/kernel",
    "mlnet-cifar-cnn": "W1",
    "mtcnn-pnet-gpu": "pnet/conv4-3/weights",
    "tfx-taxi-estimator": "dnn/logits/kernel",
}


@pytest.mark.filterwarnings("ignore:.*which is absent")
@pytest.mark.parametrize("case", corpus_cases(graph=".meta"))
def test_the_last_layer_of_each_corpus_graph(corpus, tf1, tf2_graph, tmp_path, case):
    source = tfckpt.open(corpus / case["checkpoint"])
    if case["name"] not in LAST_LAYERS:
        assert all(tensor.shape == () for tensor in source.values())
        return
    key = LAST_LAYERS[case["name"]]
    shape = (*source[key].shape[:-1], source[key].shape[-1] + 2)
    after = tfckpt.save(tfckpt.resize(source, {key: shape}), tmp_path / "new")
    oracle = tf2_graph if (case["tf_version"] or "").startswith("2") else tf1
    assert dict(oracle("editing.restore_and_save", after)[1])[key] == list(shape)

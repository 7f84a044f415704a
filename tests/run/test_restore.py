import functools
import http.server
import shutil
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfckpt
from support import EXAMPLE, assert_same
from tfckpt._storage import protobuf

IMAGES = np.random.default_rng(0).random((3, 8, 8, 1), "float32")
BATCH = {"images": IMAGES, "labels": np.array([1, 2, 3], "int32")}
PREFIX = EXAMPLE / "model.ckpt-200"


def near(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


@pytest.fixture(scope="module")
def model():
    with tfckpt.restore(EXAMPLE) as model:
        yield model


def test_results_take_the_form_of_the_fetches(model, tf2_graph):
    expected = tf2_graph("running.restored", f"{PREFIX}.meta", PREFIX, ["probabilities", "loss"], BATCH)
    one = model.run("probabilities:0", BATCH)
    near(one, expected["probabilities"])
    listed = model.run(["loss", "probabilities"], BATCH)
    assert isinstance(listed, list)
    near(listed[0], expected["loss"])
    assert_same(model.run({"p": "probabilities"}, BATCH), {"p": one})
    assert_same(model.run(feeds=BATCH), {"probabilities": one})


def test_any_tensor_can_be_fed_and_named_by_its_ending(model):
    logits = np.zeros((1, 10))
    near(model.run("probabilities", {"logits/BiasAdd": logits}), np.full((1, 10), 0.1))
    assert model.run("Conv2D", {"images:0": IMAGES}).shape == (3, 4, 4, 4)


@pytest.mark.parametrize(
    ("fetch", "feeds", "error", "message"),
    [
        ("loss", {}, tfckpt.UsageError, r"missing feeds: 'images' \(float32 \[\?, 8, 8, 1\]\), 'labels'"),
        ("probabilities", {"images": IMAGES[0]}, tfckpt.UsageError, r"'images' takes shape .* add the batch axis"),
        ("probabilites", {}, tfckpt.NotFoundError, "nearest: 'probabilities'"),
        ("probabilities", {"image": IMAGES}, tfckpt.NotFoundError, "nearest: 'images'"),
        ("probabilities:1", {}, tfckpt.NotFoundError, "has 1 output"),
        ("BiasAdd", {}, tfckpt.UsageError, "ends 3 names"),
        ("loss", BATCH | {"labels": [0.5, 1, 2]}, tfckpt.UsageError, "'labels' takes int32, which cannot hold"),
        ("loss", BATCH | {"labels": [2**40, 1, 2]}, tfckpt.UsageError, "cannot hold"),
        ("loss", BATCH | {"labels": ["a"]}, tfckpt.UsageError, "'labels' takes int32"),
        ("loss", BATCH | {"labels": [[1], [2, 3]]}, tfckpt.UsageError, "not an array"),
        ("loss", BATCH | {"labels:0": [1, 2, 3]}, tfckpt.UsageError, "fed twice"),
        ("loss", BATCH | {"train": 1}, tfckpt.UsageError, "an op with no value"),
        ("loss", BATCH | {"labels": [1, 2, 30]}, tfckpt.UsageError, "failed in TensorFlow: .*label value of 30"),
    ],
)
def test_mistakes_are_explained(model, fetch, feeds, error, message):
    with pytest.raises(error, match=message):
        model.run(fetch, feeds)


def test_only_the_needed_variables_are_read(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "tiny")
    shard = tmp_path / "tiny" / "model.ckpt-200.data-00000-of-00001"
    content = bytearray(shard.read_bytes())
    content[content.index(np.asarray(tfckpt.open(PREFIX)["logits/kernel"]).tobytes())] ^= 1
    shard.write_bytes(content)
    with tfckpt.restore(tmp_path / "tiny") as model:
        assert model.run("hidden/Relu", BATCH).shape == (3, 16)
        for _ in range(2):
            with pytest.raises(tfckpt.CorruptError, match="logits/kernel"):
                model.run("probabilities", BATCH)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("name", ["control_flow", "renamed", "updating", "queued", "dataset", "defaulted", "tables"])
def test_matches_tensorflow(tf, built, name, resource):
    case = built(tf, name, resource)
    with tfckpt.restore(case.prefix) as model:
        near(model.run("y", case.feeds), case.y)


def test_an_op_whose_kernel_was_retired(tf1, built):
    case = built(tf1, "bucketized")
    with tfckpt.restore(case.prefix) as model:
        assert_same({"y": model.run("y", case.feeds)}, {"y": case.y})


def test_a_variable_used_by_its_handle_cannot_be_fed(tf1, built):
    case = built(tf1, "control_flow", True)
    with tfckpt.restore(case.prefix) as model, pytest.raises(tfckpt.UsageError, match="'rows' cannot be fed"):
        model.run("y", case.feeds | {"rows": np.zeros((5, 4))})


def test_a_text_graph_that_lies_elsewhere(tf1, oldest_tf, built, tmp_path):
    case = built(tf1, "control_flow")
    bare = tfckpt.save(tfckpt.load(case.prefix), tmp_path / "bare")
    with pytest.raises(tfckpt.NotFoundError, match=r"(?s)has no graph.*--graph.*you can still ls"):
        tfckpt.restore(bare)
    with tfckpt.restore(tfckpt.open(bare, graph=case.folder / "graph.pbtxt")) as model:
        near(model.run("y", case.feeds), case.y)
        saved = model.save(tmp_path / "again")
    near(oldest_tf("running.restored", saved + ".meta", saved, ["y"], case.feeds)["y"], case.y)


def test_a_graph_of_another_shape_is_refused(tmp_path):
    arrays = tfckpt.load(EXAMPLE) | {"conv/bias": np.zeros(5, "float32")}
    other = tfckpt.open(tfckpt.save(arrays, tmp_path / "other"), graph=f"{PREFIX}.meta")
    with tfckpt.restore(other) as model, pytest.raises(tfckpt.CorruptError, match=r"'conv/bias' is \[5\] .* but \[4\]"):
        model.run("probabilities", BATCH)


@pytest.mark.parametrize(
    ("name", "tensor"), [("queued", "batch:1"), ("dataset", "IteratorGetNext"), ("defaulted", "x")]
)
def test_a_pipeline_is_a_missing_feed_and_not_a_hang(tf1, built, name, tensor):
    prefix = built(tf1, name).prefix
    assert tfckpt.describe(prefix).outputs[0].needs == [tensor]
    with tfckpt.restore(prefix) as model, pytest.raises(tfckpt.UsageError, match=f"missing feed: '{tensor}'"):
        model.run("y")


def test_an_iterator_that_the_user_started_is_used(tf1, built):
    case = built(tf1, "defaulted")
    with tfckpt.restore(case.prefix) as model:
        assert model.run("MakeIterator") is None
        near(model.run("y"), case.y)


@pytest.mark.parametrize("resource", [False, True])
def test_variables_that_the_checkpoint_lacks(tf1, oldest_tf, built, tmp_path, resource):
    case = built(tf1, "partly_saved", resource)
    with tfckpt.restore(case.prefix) as model:
        near(model.run("with_local", case.feeds), case.y + 2)
        for _ in range(2):
            with pytest.raises(tfckpt.NotFoundError, match=r"no value for 'extra'.*init_missing"):
                model.run("z", case.feeds)
        near(model.run("z", case.feeds | {"extra": [1, 1, 1]}), case.y + 1)
        assert_same({"w": model.run("w")}, tfckpt.load(case.prefix))
    with tfckpt.restore(case.prefix, init_missing=True) as model:
        near(model.run("z", case.feeds), case.y + 5)
        saved = model.save(tmp_path / "whole")
    near(oldest_tf("running.restored", saved + ".meta", saved, ["z"], case.feeds)["z"], case.y + 5)


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("outputs", [None, ["y"]])
def test_save_fills_in_variables_that_no_fetch_needed(tf1, oldest_tf, built, tmp_path, resource, outputs):
    case = built(tf1, "grown", resource)
    source = tfckpt.open(case.prefix, graph=case.folder / "new.meta")
    with tfckpt.restore(source, outputs=outputs, init_missing=True) as model:
        model.run("y", case.feeds)
        saved = model.save(tmp_path / "filled")
    near(oldest_tf("running.restored", case.folder / "new.meta", saved, ["y"], case.feeds)["y"], case.y)
    values = tfckpt.load(saved)
    assert (values["w/Adam"].any(), values["beta1_power"]) == (False, np.float32(0.9))
    with tfckpt.restore(source) as model, pytest.warns(UserWarning, match="saved no value for 'beta1_power'"):
        model.save(tmp_path / "partial")


@pytest.mark.parametrize("resource", [False, True])
def test_training_goes_on_and_is_saved(tf, built, tmp_path, resource):
    case = built(tf, "control_flow", resource)
    expected = tf("running.restored", case.prefix + ".meta", case.prefix, ["y"], case.feeds, ["train"] * 3)["y"]
    assert np.abs(expected - case.y).max() > 0.01
    with tfckpt.restore(case.prefix) as model:
        model.run("train", case.feeds)
        model.session.run("train", case.feeds)
        model.run([model.graph.get_operation_by_name("train")], case.feeds)
        saved = model.save(tmp_path / "next")
        with pytest.raises(tfckpt.ExistsError, match="is an input"):
            model.save(case.prefix, overwrite=True)
    near(tf("running.restored", saved + ".meta", saved, ["y"], case.feeds)["y"], expected)
    assert tfckpt.load(saved)["global_step"] == 3
    with pytest.raises(tfckpt.UsageError, match="closed"):
        model.run("y", case.feeds)


@pytest.mark.parametrize("fetch", ["conv/bias", "table/part_1"])
def test_save_keeps_what_was_never_loaded(tf1, oldest_tf, built, tmp_path, fetch):
    source = PREFIX if fetch == "conv/bias" else built(tf1, "control_flow").prefix
    with tfckpt.restore(source, outputs=[fetch]) as model:
        model.run(fetch)
        saved = model.save(tmp_path / "copy")
    assert_same(oldest_tf("reading.load", saved), oldest_tf("reading.load", source))


def test_a_new_head_can_be_trained_and_saved(tf2_graph, tmp_path):
    import tensorflow.compat.v1 as tf

    with tfckpt.restore(EXAMPLE) as model, model.graph.as_default():
        assert len(tf.trainable_variables()) == 6
        weights = tf.Variable(np.ones((16, 2), "float32"), name="head")
        head = tf.matmul(model.graph.get_tensor_by_name("hidden/Relu:0"), weights, name="new")
        step = tf.train.GradientDescentOptimizer(0.01).minimize(tf.reduce_mean(head))
        model.session.run(weights.initializer)
        model.session.run(step, {"images:0": IMAGES})
        expected = model.session.run(head, {"images:0": IMAGES})
        saved = model.save(tmp_path / "tuned")
    near(tf2_graph("running.restored", saved + ".meta", saved, ["new"], BATCH)["new"], expected)


def test_a_saved_table_is_restored_and_saved_again(tf, built, tmp_path):
    case = built(tf, "tables")
    with tfckpt.restore(case.prefix, outputs=["seen", "remember"]) as model:
        assert model.run("seen", {"words": ["b", "c"]}).tolist() == [3, -1]
        model.run("remember", {"words": ["c"]})
        saved = model.save(tmp_path / "more")
    assert tf("running.restored", saved + ".meta", saved, ["seen"], case.feeds)["seen"].tolist() == [7, 3]


def test_a_v1_checkpoint_is_saved_with_a_saver_that_reads_it(corpus, tf1, tmp_path):
    feeds = {"images": np.ones((1, 33, 33, 1), "float32")}
    with tfckpt.restore(corpus / "srcnn") as model:
        expected, saved = model.run("add_2", feeds), model.save(tmp_path / "v2")
    near(tf1("running.restored", saved + ".meta", saved, ["add_2"], feeds)["add_2"], expected)


def test_an_edited_checkpoint_runs_without_being_saved(model, tmp_path):
    with tfckpt.restore(tfckpt.cast(EXAMPLE, "float16")) as halved:
        assert_allclose(halved.run("probabilities", BATCH), model.run("probabilities", BATCH), atol=0.01)
        assert tfckpt.open(halved.save(tmp_path / "half"))["conv/kernel"].tf_dtype == "float16"


def test_signatures(exported, oldest_tf):
    words = np.array([b"c", b"a"], object)
    with tfckpt.restore(exported) as model:
        assert_same(
            model.run(feeds={"words": ["c", "a"]}),
            oldest_tf("running.signature", exported, "serving_default", {"words": words}),
        )
        assert model.run("ids", {"words": "b"}).tolist() == [1]
        assert model.run(signature="total", feeds={"s/values": [1, 2]}) == {"sum": 3}
        assert model.run("total", {"s/values": [1, 2]}) == {"sum": 3}
        with pytest.raises(tfckpt.NotFoundError, match="choose from 'serving_default', 'total'"):
            model.run(signature="other")
        with pytest.raises(tfckpt.UsageError, match="missing feed: 'words'"):
            model.run()


def test_the_assets_of_a_remote_model_are_fetched_for_tensorflow(exported):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=exported)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with tfckpt.restore(f"http://127.0.0.1:{server.server_port}/saved_model.pb") as model:
                assert model.run("ids", {"words": ["c", "b"]}).tolist() == [2, 1]
        finally:
            server.shutdown()


def test_a_tf2_saved_model_runs_learns_and_is_saved(traced, tf2_graph, tmp_path):
    feeds = {"words": np.array([b"c", b"b"], object)}
    with tfckpt.restore(traced) as model:
        assert model.run("score", feeds).tolist() == [-27, 482]
        model.run(signature="learn", feeds={"words": ["c"]})
        saved = model.save(tmp_path / "learned")
    assert tf2_graph("running.signature", saved, "serving_default", feeds)["score"].tolist() == [-25, 483]


def test_a_node_that_tensorflow_rejects_matters_only_if_it_is_needed(model, tmp_path):
    checkpoint = tfckpt.open(EXAMPLE)
    root = protobuf.copy(checkpoint._contents.network.root)
    nodes = {node.name: node for node in root.graph_def.node}
    nodes["loss"].attr["T"].type = 7
    nodes["hidden/Relu"].op = "NoSuchActivation"
    (tmp_path / "odd.meta").write_bytes(root.SerializeToString())
    hidden = model.run("hidden/Relu", BATCH)
    with tfckpt.restore(tfckpt.open(checkpoint, graph=tmp_path / "odd.meta")) as odd:
        near(odd.run("probabilities", {"hidden/Relu": hidden}), model.run("probabilities", BATCH))
        with pytest.raises(tfckpt.UnsupportedError, match="'hidden/Relu' needs the op NoSuchActivation"):
            odd.run("probabilities", BATCH)
        with pytest.raises(tfckpt.UnsupportedError, match="'loss' is rejected by TensorFlow"):
            odd.run("loss", BATCH | {"hidden/Relu": hidden})


def test_a_fixed_batch_size_is_met_with_the_command_that_frees_it(tmp_path):
    fixed = tfckpt.save(tfckpt.resize(EXAMPLE, {"images": (1, 8, 8, 1)}), tmp_path / "one")
    with tfckpt.restore(fixed) as model, pytest.raises(tfckpt.UsageError, match=r"resize MODEL 'images=\?,8,8,1'"):
        model.run("probabilities", {"images": np.zeros((2, 8, 8, 1))})

"""Choosing among a SavedModel's graphs, and reaching into TensorFlow 2's functions."""

import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from support import EXAMPLE, assert_agrees, missing, published_models, reference_run
from tfckpt._cli import main
from tfckpt._storage import protobuf

WORDS = np.array([b"b", b"x"], object)


@pytest.fixture(scope="module")
def tagged(tf2_graph, tmp_path_factory):
    return tf2_graph("running_models.export_tagged", tmp_path_factory.mktemp("tagged"))


@pytest.fixture(scope="module")
def unsigned(tf2, tmp_path_factory):
    return tf2("running_models.export_unsigned", tmp_path_factory.mktemp("unsigned"))


@pytest.mark.parametrize(("tags", "expected"), [(None, 6), ("", 6), ("train", 7), (["train"], 7)])
def test_the_inference_graph_is_taken_unless_tags_say_otherwise(tagged, tf2_graph, tmp_path, tags, expected):
    with tfckpt.restore(tagged, tags=tags) as model:
        assert model.run("y", {"x": [3]}) == expected
    frozen = tfckpt.freeze(tagged, tmp_path / "frozen.pb", tags=tags)
    assert tf2_graph("running.frozen", frozen.path, ["y"], {"x": [3]})["y"] == expected


def test_the_other_graphs_are_listed(tagged):
    assert "pass --tags train" in CliRunner().invoke(main.cli, ["graph", tagged]).stdout
    assert tfckpt.describe(tagged, tags="train").tags == ["train"]
    with pytest.raises(tfckpt.NotFoundError, match="choose from 'train', ''"):
        tfckpt.describe(tagged, tags="serve")
    with pytest.raises(tfckpt.UsageError, match="is not a SavedModel"):
        tfckpt.describe(EXAMPLE, tags="serve")


@pytest.mark.filterwarnings("ignore:the frozen graph has lookup tables")
def test_a_model_with_no_signature_is_called_for_inference(unsigned, tf2_graph, tmp_path):
    with tfckpt.restore(unsigned) as model:
        assert model.run(feeds=WORDS)["total"].tolist() == [107, 105]
    frozen = tfckpt.freeze(unsigned, tmp_path / "frozen.pb")
    results = tf2_graph("running.frozen", frozen.path, ["total"], {"words": WORDS}, ["init_all_tables"])
    assert results["total"].tolist() == [107, 105]


def test_a_tensor_inside_a_function_has_a_name(unsigned):
    found = tfckpt.describe(unsigned)
    assert (found.node("picked").op, found.node("picked").needs) == ("ResourceGather", ["words"])
    assert found.node("while/step").op == "AddV2"
    with tfckpt.restore(unsigned) as model:
        assert model.run("picked", WORDS).tolist() == [3, 1]
        assert model.run("total", {"picked": [0, 10]}).tolist() == [104, 114]
        with pytest.raises(tfckpt.UsageError, match="lies inside a loop"):
            model.run("while/step", WORDS)


def test_a_model_is_described_without_its_data_file(unsigned, tmp_path):
    copy = shutil.copytree(unsigned, tmp_path / "copy")
    (copy / "variables" / "variables.data-00000-of-00001").unlink()
    assert tfckpt.describe(copy).signatures == tfckpt.describe(unsigned).signatures != {}


def test_the_ops_that_tensorflow_2_lacks_are_listed(tmp_path):
    root = protobuf.copy(tfckpt.open(EXAMPLE)._contents.network.root)
    nodes = {node.name: node for node in root.graph_def.node}
    nodes["hidden/Relu"].op, nodes["loss"].op = "OwnActivation", "GatherTree"
    (tmp_path / "odd.meta").write_bytes(root.SerializeToString())
    done = CliRunner().invoke(main.cli, ["graph", str(tmp_path / "odd.meta")])
    assert "ops that TensorFlow 2 lacks: GatherTree, OwnActivation" in done.stdout
    assert "the output needs OwnActivation, which" in done.stderr


@pytest.mark.parametrize("case", published_models())
def test_every_published_model_is_described_with_true_sizes(case):
    if case is None:
        missing("the published models are absent")
    found = tfckpt.describe(case["path"])
    assert found.outputs
    if not case["has_run"]:
        return
    run, inputs, outputs = reference_run(case)
    signature = found.signatures.get(run.get("signature") or "serving_default")
    for side, arrays in (("inputs", inputs), ("outputs", outputs)):
        keyed = getattr(signature, side) if signature else {}
        for number, (name, array) in enumerate(zip(run[side], arrays, strict=True)):
            if case["kind"].startswith("keras"):
                shape = list(keyed.values())[number].shape
            else:
                shape = (keyed.get(name) or found.node(name).outputs[int(name.partition(":")[2] or 0)]).shape
            assert shape is None or all(size in (None, real) for size, real in zip(shape, array.shape, strict=True))


def test_variables_that_were_saved_again_under_other_keys(tf2, tmp_path):
    x = np.float32([[1, -0.5]])
    expected = tf2("saved_models.write_with_other_keys", tmp_path / "m", x)
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(tmp_path / "m", engine=engine) as model:
            assert_agrees(model.run("y", {"x": x}), expected)
    assert "TensorFlow Serving does not" in tfckpt.verify(tmp_path / "m").problems[0].message
    served = tfckpt.export(tmp_path / "m", tmp_path / "served", to="saved_model")
    assert_agrees(tf2("saved_models.call", served.path, {"x": x})["y"], expected)
    with pytest.raises(tfckpt.EditError, match="saved later than its graph"):
        tfckpt.resize(tmp_path / "m", {"w1": (2, 3)})


def test_new_weights_that_a_save_would_lose_are_refused(traced, need, tmp_path):
    tf = need("tensorflow").compat.v1
    with tfckpt.restore(traced) as model:
        with model.graph.as_default():
            tf.get_variable("head", [2])
        with pytest.raises(tfckpt.UsageError, match="cannot take the new weights 'head'"):
            model.save(tmp_path / "saved")
    assert not list(tmp_path.iterdir())

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfckpt
from support import EXAMPLE, assert_agrees, assert_same, missing, published_models, reference_run
from tfckpt._storage.io import limits

pytestmark = pytest.mark.filterwarnings("ignore:dropped the updates", "ignore:cut off the input")


def near(actual, expected):
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)


def nodes(path):
    return tfckpt.open(path)._contents.network.graph.nodes


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("name", ["control_flow", "renamed", "updating", "queued", "dataset", "defaulted"])
def test_both_tensorflows_get_the_same_numbers(tf, oldest_tf, tf2_graph, built, tmp_path, name, resource):
    case = built(tf, name, resource)
    frozen = tfckpt.freeze(case.prefix, tmp_path / "frozen.pb", ["y"])
    for reader in {oldest_tf, tf2_graph}:
        near(reader("running.frozen", frozen.path, ["y"], case.feeds)["y"], case.y)
    assert not [
        n.op for n in nodes(frozen.path).values() if any(w in n.op for w in ("Var", "Resource", "Ref", "Assign"))
    ]


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(("name", "switch"), [("control_flow", {"flag": False}), ("updating", {"training": True})])
def test_the_other_branch(tf1, oldest_tf, built, tmp_path, name, switch, resource):
    case = built(tf1, name, resource)
    expected = oldest_tf("running.restored", case.prefix + ".meta", case.prefix, ["y"], case.feeds | switch)["y"]
    assert np.abs(expected - case.y).max() > 0.01
    frozen = tfckpt.freeze(case.prefix, tmp_path / "frozen.pb", ["y"], inference=False)
    near(oldest_tf("running.frozen", frozen.path, ["y"], case.feeds | switch)["y"], expected)


def test_the_constants_are_the_variables_and_the_result_runs(tmp_path):
    frozen = tfckpt.freeze(EXAMPLE, tmp_path / "frozen.pb")
    assert (frozen.inputs, frozen.outputs, frozen.variables) == (["images"], ["probabilities"], 6)
    weights = {name: tensor for name, tensor in tfckpt.open(frozen.path).items() if tensor.role == "weight"}
    assert_same(weights, {name: tensor for name, tensor in tfckpt.open(EXAMPLE).items() if tensor.role == "weight"})
    feeds = {"images": np.ones((1, 8, 8, 1))}
    with tfckpt.restore(frozen.path) as cold, tfckpt.restore(EXAMPLE) as warm:
        near(cold.run("probabilities", feeds), warm.run("probabilities", feeds))
    with pytest.raises(tfckpt.ExistsError):
        tfckpt.freeze(EXAMPLE, frozen.path)
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        tfckpt.freeze(frozen.path, frozen.path, overwrite=True)


def test_an_input_cuts_the_graph(tmp_path):
    with pytest.warns(UserWarning, match="kept the input 'labels'"):
        frozen = tfckpt.freeze(EXAMPLE, tmp_path / "head.pb", "probabilities", inputs=["hidden/Relu", "labels"])
    found, unused = tfckpt.describe(frozen.path).inputs
    assert unused.name == "labels"
    assert (found.name, found.dtype, found.shape, frozen.variables) == ("hidden/Relu", "float32", (None, 16), 2)


def test_a_later_output_of_a_queue_is_fed_by_either_name(tf1, oldest_tf, built, tmp_path):
    case = built(tf1, "queued")
    frozen = tfckpt.freeze(case.prefix, tmp_path / "frozen.pb", ["y"], inputs=["batch:1"])
    assert frozen.inputs == ["batch_1"]
    near(oldest_tf("running.frozen", frozen.path, ["y"], {"batch_1": case.feeds["batch:1"]})["y"], case.y)


def test_dropped_updates_and_cut_pipelines_are_announced(tf1, built, tmp_path):
    with pytest.warns(UserWarning, match="dropped the updates of 'mean'"):
        tfckpt.freeze(built(tf1, "updating").prefix, tmp_path / "a.pb", ["y"], inference=False)
    with pytest.warns(UserWarning, match="cut off the input pipeline at 'batch:1'"):
        tfckpt.freeze(built(tf1, "queued").prefix, tmp_path / "b.pb", ["y"])


def test_a_saved_model_with_a_table(oldest_tf, exported, tmp_path):
    words = np.array([b"c", b"a"], object)
    with pytest.warns(UserWarning, match="init_all_tables"):
        frozen = tfckpt.freeze(exported, tmp_path / "frozen.pb", ["rows"])
    actual = oldest_tf("running.frozen", frozen.path, frozen.outputs, {"words_in": words}, ["init_all_tables"])
    near(
        actual[frozen.outputs[0]], oldest_tf("running.signature", exported, "serving_default", {"words": words})["rows"]
    )


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("control_flow", "train", "changes the variable"),
        ("updating", "calls", "changes the variable 'count'"),
        ("tables", "seen", "gets its contents only when the graph runs"),
        ("partly_saved", "z", "has no value for 'extra'"),
    ],
)
def test_state_that_cannot_be_constant_is_refused(tf1, built, tmp_path, name, output, message, resource):
    with pytest.raises(tfckpt.Error, match=message):
        tfckpt.freeze(built(tf1, name, resource).prefix, tmp_path / "frozen.pb", [output])
    assert not list(tmp_path.iterdir())


def test_a_tf2_saved_model_with_its_tables(traced, tf2_graph, tmp_path):
    with pytest.warns(UserWarning, match="init_all_tables"):
        frozen = tfckpt.freeze(traced, tmp_path / "frozen.pb")
    assert (frozen.inputs, frozen.outputs) == (["words"], ["score"])
    feeds = {"words": np.array([b"c", b"b"], object)}
    results = tf2_graph("running.frozen", frozen.path, ["score"], feeds, ["init_all_tables"])
    assert results["score"].tolist() == [-27, 482]


@pytest.mark.parametrize("limit", [1000, 5000])  # below the weights alone; below the weights with their nodes
def test_the_size_limit(monkeypatch, tmp_path, limit):
    checkpoint = tfckpt.open(EXAMPLE)
    tfckpt.describe(checkpoint)  # the graph is read under the real limit
    monkeypatch.setattr(limits, "MESSAGE_BYTES", limit)
    with pytest.raises(tfckpt.UnsupportedError, match="cannot pass 2 GB"):
        tfckpt.freeze(checkpoint, tmp_path / "frozen.pb")
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", published_models("saved_model", "keras_h5", "keras_zip", has_run=True))
def test_published_saved_models_and_keras_files(case, tf2_graph, tmp_path):
    if case is None:
        missing("the published models are absent")
    run, inputs, expected = reference_run(case)
    frozen = tfckpt.freeze(case["path"], tmp_path / "frozen.pb", signature=run["signature"], inference=False)
    names = (frozen.inputs, frozen.outputs) if case["kind"].startswith("keras") else (run["inputs"], run["outputs"])
    setup = {"init_all_tables"} & nodes(frozen.path).keys()
    actual = tf2_graph("running.frozen", frozen.path, names[1], dict(zip(names[0], inputs, strict=True)), list(setup))
    for name, wanted in zip(names[1], expected, strict=True):
        assert_agrees(actual[name], wanted)


def test_a_layer_whose_code_is_not_in_the_file_is_refused(wild, tmp_path):
    source = wild / "autorul-h5" / "best_model_FD002.h5"
    with pytest.raises(tfckpt.UnsupportedError, match=r"(?s)of the class ECLSTM1D.*--input"):
        tfckpt.freeze(source, tmp_path / "frozen.pb")
    assert tfckpt.freeze(source, tmp_path / "frozen.pb", inputs=["dense_4"]).inputs == ["dense_4"]


def test_ops_that_need_a_gpu_are_mentioned(tf1, tmp_path):
    prefix, _, _ = tf1("training_modes.write_for_gpu", tmp_path)
    with pytest.warns(UserWarning, match="may run only on a GPU, such as 'Conv2D'"):
        tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"])

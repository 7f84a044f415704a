"""Inference mode, judged by the same model as TensorFlow builds it with training=False."""

import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from support import EXAMPLE, assert_agrees
from tfckpt._cli import main
from tfckpt._ir.graph import all_nodes

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

OF_TRAINING = ("Switch", "Merge", "If", "Random", "Assign", "Mean")
#: TensorFlow 1.15 writes Switch and Merge. TensorFlow 2 writes If and While, and another form of dropout.
CASES = [
    *((version, model, "input") for version in ("tf1", "tf2_graph") for model in ("fused", "written_out", "in_a_loop")),
    *(("tf1", model, "baked") for model in ("written_out", "by_hand", "in_a_loop", "old_moments")),
    ("tf1", "by_hand", "variable"),
    ("tf1", "rate_input", "input"),
    ("tf1", "written_out", "negated"),
    ("tf2_graph", "fused", "baked"),
    ("tf2_graph", "by_hand", "input"),
    ("tf2_graph", "only_norm", "default"),
]


def said(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work()
    return "\n".join(str(warning.message) for warning in caught)


def nodes(path):
    return list(all_nodes(tfckpt.open(path)._contents.network.graph))


def check(source, x, expected, judge, folder, loops=False):
    assert "--inference" in "".join(tfckpt.describe(source).notes)
    assert "--inference" in said(lambda: tfckpt.freeze(source, folder / "training.pb", ["y"]))
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(source, engine=engine, inference=True) as model:
            assert "training mode" not in said(lambda: assert_agrees(model.run("y", {"x": x}), expected))
    frozen = tfckpt.freeze(source, folder / "frozen.pb", ["y"], inference=True)
    assert frozen.inputs == ["x"]
    assert_agrees(judge("running.frozen", frozen.path, ["y"], {"x": x})["y"], expected)
    left = {node.op for node in nodes(frozen.path) if any(word in node.op for word in OF_TRAINING)}
    assert left <= ({"Switch", "Merge"} if loops else set())


@pytest.mark.parametrize(("version", "model", "switch"), CASES)
def test_inference_mode_gives_the_answer_of_the_model_built_for_inference(request, tmp_path, version, model, switch):
    tf, resource = request.getfixturevalue(version), model == "by_hand" and switch == "baked"
    check(*tf("training_modes.write", tmp_path, model, switch, resource), tf, tmp_path, loops=model == "in_a_loop")


@pytest.mark.parametrize(("switch", "resource"), [("baked", False), ("baked", True), ("input", False)])
def test_slim(tf1, tmp_path, switch, resource):
    check(*tf1("training_modes.write", tmp_path, "slim", switch, resource), tf1, tmp_path)


def test_a_tf2_saved_model(tf2, tf2_graph, tmp_path):
    check(*tf2("training_modes.export_traced", tmp_path / "model"), tf2_graph, tmp_path)


@pytest.mark.parametrize("model", ["renorm", "no_averages"])
def test_what_cannot_be_switched_off_is_mentioned(tf2_graph, tmp_path, model):
    prefix, _, _ = tf2_graph("training_modes.write", tmp_path, model, "baked")
    notice = said(lambda: tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"], inference=True))
    assert "each result depends on the rest of its batch" in notice
    assert ("may be random because of 'noise/" in notice) == (model == "no_averages")


def test_noise_layers_that_are_on_are_mentioned(tf2_graph, tmp_path):
    prefix, _, _ = tf2_graph("training_modes.write", tmp_path, "gaussian", "baked")
    assert "may be random because of 'gaussian_dropout/" in said(
        lambda: tfckpt.freeze(prefix, tmp_path / "a.pb", ["y"])
    )
    prefix, _, _ = tf2_graph("training_modes.write", tmp_path / "switched", "gaussian", "default")
    assert "random" not in said(lambda: tfckpt.freeze(prefix, tmp_path / "b.pb", ["y"], inference=True))


def test_the_notice_is_for_those_who_have_not_chosen(tf2_graph, tmp_path):
    prefix, x, expected = tf2_graph("training_modes.write", tmp_path, "fused", "default")
    with tfckpt.restore(prefix) as model:
        for feeds, fetch in [({"phase": False}, "y"), ({"phase": True}, "y"), ({}, ["y", "GradientDescent"])]:
            assert said(lambda: model.run(fetch, {"x": x} | feeds)) == ""  # noqa: B023
        notice = said(lambda: model.run("y", {"x": x}))
        assert "dropout is on at" in notice and "batch norm uses each batch's own statistics" in notice
        assert said(lambda: model.run("y", {"x": x})) == ""
    with tfckpt.restore(prefix, inference=True) as model:
        assert_agrees(model.run("y", {"x": x, "phase": False}), expected)
        with pytest.raises(tfckpt.UsageError, match="'phase' cannot be fed another value"):
            model.run("y", {"x": x, "phase": True})
        assert tfckpt.diff(model.save(tmp_path / "again" / "model"), prefix).ok


@pytest.mark.parametrize(("model", "setting"), [("fused", "phase=false"), ("rate_input", "keep_prob=1")])
def test_set_fixes_an_input_and_folds_its_branches(tf2_graph, tmp_path, model, setting):
    prefix, x, expected = tf2_graph("training_modes.write", tmp_path, model, "input")
    arguments = ["freeze", prefix, "--output", "y", "--set", setting, "-o", str(tmp_path / "frozen.pb")]
    assert "inputs:  x\n" in CliRunner().invoke(main.cli, arguments, catch_exceptions=False).stdout
    assert not [node for node in nodes(tmp_path / "frozen.pb") if any(word in node.op for word in OF_TRAINING)]
    assert_agrees(tf2_graph("running.frozen", tmp_path / "frozen.pb", ["y"], {"x": x})["y"], expected)


def test_set_can_choose_the_training_branch(tf1, tmp_path):
    prefix, x, expected = tf1("training_modes.write", tmp_path, "by_hand", "input")
    with tfckpt.restore(prefix, fixed={"phase": True}) as model:
        assert np.abs(model.run("y", {"x": x}) - expected).max() > 0.1
    with pytest.raises(tfckpt.UsageError, match="'phase' takes bool"):
        tfckpt.restore(prefix, fixed={"phase": 0.5})


@pytest.mark.parametrize("switch", ["baked", "input"])
def test_removed_dropout_leaves_its_rate(tf1, tmp_path, switch):
    prefix, _, _ = tf1("training_modes.write", tmp_path, "fused", switch)
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"], inference=True)
    marked = [node.attrs for node in nodes(frozen.path) if "_dropout_rate" in node.attrs]
    assert [(round(a["_dropout_rate"], 4), a.get("_dropout_axes")) for a in marked] == [(0.5, None), (0.3, (1, 2))]


def test_unused_moving_averages_are_mentioned(tmp_path):
    assert "strip --use-averages" in said(lambda: tfckpt.freeze(EXAMPLE, tmp_path / "raw.pb"))
    assert said(lambda: tfckpt.freeze(tfckpt.strip(EXAMPLE, use_averages=True), tmp_path / "averaged.pb")) == ""

"""Inference mode, judged by the same model as TensorFlow builds it with training=False."""

import warnings

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from support import EXAMPLE, assert_agrees
from tfckpt._cli import main
from tfckpt._graph.graph import all_nodes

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
    *(("tf1", model, "baked") for model in ("weighted", "other_masks", "in_a_function", "noise_layer", "quantized")),
    *(("tf2_graph", model, "baked") for model in ("gaussian", "noise_layer")),
    *(("tf1", model, "default") for model in ("alpha", "denoising", "renorm", "virtual_batches")),
]


def said(work):
    with warnings.catch_warnings(record=True, action="always") as caught:
        work()
    return "\n".join(str(warning.message) for warning in caught)


def nodes(path):
    return list(all_nodes(tfckpt.open(path)._contents.network.graph))


def check(source, x, expected, judge, folder, loops=False):
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(source, engine=engine) as model:
            assert "training mode" not in said(lambda: assert_agrees(model.run("y", x), expected))
    with tfckpt.restore(source, outputs=["y"]) as model:
        assert_agrees(model.run("y", {"x": x}), expected)
    frozen = tfckpt.freeze(source, folder / "frozen.pb", ["y"])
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


@pytest.mark.parametrize(
    ("package", "kind", "baked"),
    [
        ("tf_keras", "recurrent", True),
        ("keras", "recurrent", False),
        ("keras", "rotating", False),
        ("keras", "rotating", True),
    ],
)
def test_keras_layers_that_were_traced_for_training(tf2, tmp_path, package, kind, baked):
    source, x, expected = tf2("training_modes.export_switched", tmp_path / "model", package, kind, baked)
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(source, engine=engine) as model:
            assert_agrees(model.run("y", x), expected)


def test_augmentation_that_is_always_on_is_refused(tf2, tmp_path):
    source, x, _ = tf2("training_modes.export_switched", tmp_path / "model", "tf_keras", "rotating", True)
    with (
        tfckpt.restore(source) as model,
        pytest.raises(tfckpt.UnsupportedError, match=r"random_rotation.*--no-inference"),
    ):
        model.run("y", x)


@pytest.mark.parametrize("model", ["renorm", "virtual_batches", "alpha", "unscaled", "denoising", "sparse"])
def test_what_cannot_be_switched_off_is_refused(tf1, tmp_path, model):
    prefix, x, expected = tf1("training_modes.write", tmp_path, model, "baked")
    with pytest.raises(tfckpt.UnsupportedError, match="--no-inference"):
        tfckpt.export(prefix, tmp_path / "m.onnx", outputs="y")
    with tfckpt.restore(prefix) as restored, pytest.raises(tfckpt.UnsupportedError, match="--no-inference"):
        restored.run("y", x)
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"], inference=False)
    assert np.abs(tf1("running.frozen", frozen.path, ["y"], {"x": x})["y"] - expected).max() > 1e-2


def test_the_rate_of_a_sparse_dropout_is_set_to_zero(tf1, tmp_path):
    prefix, x, expected = tf1("training_modes.write", tmp_path, "sparse", "input")
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"])
    assert frozen.inputs == ["x"]
    assert not [node for node in nodes(frozen.path) if "Random" in node.op]
    assert_agrees(tf1("running.frozen", frozen.path, ["y"], {"x": x})["y"], expected)


def test_the_noise_of_a_vae_stays(tf1, tmp_path):
    prefix, x, _ = tf1("training_modes.write", tmp_path, "sampling", "baked")
    with tfckpt.restore(prefix) as model:
        assert "draws random numbers at 'gaussian_noise/" in said(lambda: model.run("y", x))
        assert np.abs(model.run("y", x) - model.run("y", x)).max() > 0.1


def test_a_batch_norm_with_no_moving_statistics_stays(tf1, tmp_path):
    prefix, x, expected = tf1("training_modes.write", tmp_path, "no_averages", "baked")
    with tfckpt.restore(prefix, engine="onnx") as model:
        assert "depends on the rest of its batch" in said(lambda: assert_agrees(model.run("y", x), expected))


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("switch", ["baked", "input", "off"])
def test_statistics_that_were_never_updated_are_not_used(tf, tmp_path, fused, switch):
    prefix, frozen, x, expected = tf("training_modes.write_never_updated", tmp_path, fused, switch)
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(prefix, engine=engine) as model:
            assert_agrees(model.run("y", x), expected["y"])
            assert_agrees(model.run("y", x), expected["y"])  # so the first run has updated nothing
    with tfckpt.restore(frozen, engine="onnx") as model:
        assert_agrees(model.run("first", x), expected["first"])
    assert tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"]).inputs == ["x"]


@pytest.mark.parametrize("switch", ["baked", "input"])
def test_statistics_that_were_not_saved_are_not_needed(tf1, tmp_path, switch):
    prefix, x, expected = tf1("training_modes.write_without_statistics", tmp_path, switch)
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(prefix, engine=engine) as model:
            assert_agrees(model.run("y", x), expected)


def test_a_train_op_runs_on_the_saved_graph_and_inference_sees_its_work(tf, tmp_path):
    (initial, before, after), x, (_, *answers) = tf("training_modes.write_for_training", tmp_path)
    with tfckpt.restore(initial) as model:
        assert "no trained moving statistics" in said(lambda: model.run("y", x))
        model.run("train", x)
        assert_agrees(model.run("y", x), answers[0])
    with tfckpt.restore(before) as model:
        assert_agrees(model.run("y", x), answers[0])
        model.run("train", x)
        assert_agrees(model.run("y", x), answers[1])
        model.run("evaluate", x)
        assert_agrees(model.run("mean_y"), answers[1].mean())
        saved = model.save(tmp_path / "saved" / "model")
        assert tfckpt.diff(saved, after, atol=1e-5).ok
        assert not [node for node in nodes(saved) if node.name.startswith("tfckpt")]
        assert np.abs(model.session.run("y:0", {"x:0": x}) - answers[1]).max() > 0.1
        model.run("updates", x)
        assert np.abs(model.run("y", x) - answers[1]).max() > 0.01
        with pytest.raises(tfckpt.UnsupportedError, match=r"gradient.*--no-inference"):
            model.run("saliency", x)


def test_a_switch_that_is_fed_or_named_wins(tf, tmp_path):
    prefix, x, expected = tf("training_modes.write", tmp_path, "only_norm", "default")
    training = tf("running.restored", f"{prefix}.meta", prefix, ["y"], {"x": x, "phase": True})["y"]
    for engine in ("tensorflow", "onnx"):
        with tfckpt.restore(prefix, engine=engine) as model:
            assert_agrees(model.run("y", {"x": x, "phase": True}), training)
            assert_agrees(model.run("y", {"x": x, "phase": False}), expected)
            assert_agrees(model.run("y", {"x": x}), expected)
    with tfckpt.restore(prefix, fixed={"phase": True}) as model:
        assert_agrees(model.run("y", x), training)
        with pytest.raises(tfckpt.UsageError, match="'phase' cannot be fed another value"):
            model.run("y", {"x": x, "phase": False})
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"], inputs=["x", "phase"])
    for phase, answer in ((True, training), (False, expected)):
        assert_agrees(tf("running.frozen", frozen.path, ["y"], {"x": x, "phase": phase})["y"], answer)


def test_the_script_feeds_the_switches_or_warns(tf1, exported, tmp_path):
    prefix, x, _ = tf1("training_modes.write", tmp_path / "switched", "written_out", "negated")
    (tmp_path / "restore.py").write_text(code := tfckpt.describe(prefix).code())
    name, actual = next(iter(tf1("running.script", tmp_path / "restore.py").items()))
    expected = tf1("running.restored", f"{prefix}.meta", prefix, [name], {"x": 0 * x[:1], "testing": True})[name]
    assert_agrees(actual, expected)
    assert "WARNING" not in code + tfckpt.describe(exported).code()
    baked, _, _ = tf1("training_modes.write", tmp_path / "baked", "written_out", "baked")
    assert "WARNING: this graph was saved in training mode" in tfckpt.describe(baked).code()


@pytest.mark.parametrize("resource", [False, True])
@pytest.mark.parametrize("name", ["flag", "Identity"])
def test_a_switch_may_be_fed_as_a_variable_or_further_on(tf1, tmp_path, resource, name):
    prefix, x, _ = tf1("training_modes.write", tmp_path, "only_norm", "variable", resource)
    training = tf1("running.restored", f"{prefix}.meta", prefix, ["y"], {"x": x})["y"]
    with tfckpt.restore(prefix) as model:
        assert_agrees(model.run("y", {"x": x, name: True}), training)


def test_naming_the_outputs_leaves_the_choice_to_each_run(tf1, tmp_path):
    prefix, x, expected = tf1("training_modes.write", tmp_path / "norm", "fused", "baked")
    with tfckpt.restore(prefix, outputs=["y", "GradientDescent"]) as model:
        assert_agrees(model.run("y", x), expected)
    prefix, x, _ = tf1("training_modes.write", tmp_path / "noisy", "denoising", "baked")
    with tfckpt.restore(prefix, outputs=["y"]) as model:
        assert_agrees(*(model.run("y", {"add": x}) for _ in range(2)))


def test_a_rate_that_is_fed_or_set_wins(tf1, tmp_path):
    prefix, x, expected = tf1("training_modes.write", tmp_path, "rate_input", "input")
    with tfckpt.restore(prefix) as fed, tfckpt.restore(prefix, fixed={"keep_prob": 0.5}) as fixed:
        for y in (fed.run("y", {"x": x, "keep_prob": 0.5}), fixed.run("y", x)):
            assert 0 < np.count_nonzero(y) < y.size
            assert_agrees(y[y != 0], 2 * expected[y != 0])


def test_no_inference_keeps_the_graph_as_saved_and_says_what_is_on(tf2_graph, tmp_path):
    prefix, x, expected = tf2_graph("training_modes.write", tmp_path, "fused", "default")
    assert "dropout is on at" in "".join(tfckpt.describe(prefix).notes)
    with tfckpt.restore(prefix, inference=False) as model:
        for feeds, fetch in [({"phase": False}, "y"), ({"phase": True}, "y"), ({}, ["y", "GradientDescent"])]:
            assert said(lambda: model.run(fetch, {"x": x} | feeds)) == ""  # noqa: B023
        notice = said(lambda: model.run("y", {"x": x}))
        assert "dropout is on at" in notice and "batch norm uses each batch's own statistics" in notice
        assert said(lambda: model.run("y", {"x": x})) == ""
    arguments = ["freeze", prefix, "--output", "y", "--no-inference", "-o", str(tmp_path / "frozen.pb")]
    assert "inputs:  x, phase\n" in CliRunner().invoke(main.cli, arguments, catch_exceptions=False).stdout
    assert np.abs(tf2_graph("running.frozen", tmp_path / "frozen.pb", ["y"], {"x": x})["y"] - expected).max() > 0.1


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
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", ["y"])
    marked = [node.attrs for node in nodes(frozen.path) if "_dropout_rate" in node.attrs]
    assert [(round(a["_dropout_rate"], 4), a.get("_dropout_axes")) for a in marked] == [(0.5, None), (0.3, (1, 2))]


def test_unused_moving_averages_are_mentioned(tmp_path):
    assert "strip --use-averages" in said(lambda: tfckpt.freeze(EXAMPLE, tmp_path / "raw.pb"))
    assert said(lambda: tfckpt.freeze(tfckpt.strip(EXAMPLE, use_averages=True), tmp_path / "averaged.pb")) == ""

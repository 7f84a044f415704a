"""`verify --all-steps` and `diff RUN`: questions about a whole training run."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from tfckpt._cli.main import cli


@pytest.fixture(scope="module")
def run(tf2_graph, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    tf2_graph("unusual.train_until_it_diverges", folder)
    return folder


def printed(*arguments):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False)
    return result.return_value, result.stdout


def test_the_first_step_with_a_nan(run):
    result = tfckpt.verify(run, all_steps=True)
    assert [(step.step, step.ok) for step in result.steps] == [(n, n <= 80) for n in range(0, 121, 20)]
    assert result.first_nonfinite.step == 100
    assert {name.split("/")[0] for name in result.first_nonfinite.nonfinite} == {"head"}
    status, text = printed("verify", run, "--all-steps")
    assert (status, f"{run}/model.ckpt-100:" in text, f"{run}/model.ckpt-120:" in text) == (1, True, False)
    assert text.endswith(f"first appears at step 100.\nThe last sound checkpoint before it is {run}/model.ckpt-80\n")
    assert json.loads(printed("verify", run, "--all-steps", "--json")[1])["first_nonfinite"]["step"] == 100


def test_a_prefix_means_the_run_up_to_there(run):
    status, text = printed("verify", run / "model.ckpt-80", "--all-steps")
    assert (status, text.splitlines()[-1]) == (0, "No NaN or Inf was found in 5 steps.")


def test_damage_does_not_stop_the_search_and_is_no_nan(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    (copy / "model.ckpt-20.index").unlink()
    (copy / "model.ckpt-80.data-00000-of-00001").write_bytes(b"\xff" * 40)
    (copy / "model.ckpt-120.index").write_bytes(b"")
    result = tfckpt.verify(copy, all_steps=True)
    assert ([step.step for step in result.steps if step.damaged], result.first_nonfinite.step) == ([20, 80, 120], 100)
    assert "model.ckpt-60\n" in printed("verify", copy, "--all-steps")[1].rpartition("last sound")[2]


def test_the_layers_that_moved_most_and_never(run):
    result = tfckpt.diff(run / "model.ckpt-80")
    assert ([layer.name for layer in result.moved], result.unmoved) == (["fast", "head", "slow"], ("frozen",))
    assert [layer.unmoved for layer in result.moved] == [(), (), ("slow/bias",)]
    a, b = (
        np.concatenate([v.ravel() for v in tfckpt.load(run / f"model.ckpt-{n}", ["fast/bias", "fast/kernel"]).values()])
        for n in (0, 80)
    )
    distance = np.linalg.norm(b - a)
    relative = distance / max(np.linalg.norm(a), np.linalg.norm(b))
    assert (result.moved[0].distance, result.moved[0].relative) == pytest.approx((distance, relative), rel=1e-5)
    assert tfckpt.diff(run / "model.ckpt-0", run / "model.ckpt-80", layers=True).moved == result.moved


def test_a_diverged_layer_comes_first(run):
    status, text = printed("diff", run)
    assert (status, "layers that never moved (1):\n  frozen\n" in text) == (1, True)
    first = json.loads(printed("diff", run, "--json")[1])["moved"][0]
    assert (first["name"], first["nonfinite"]) == ("head", 6)


def test_a_layer_that_came_back_has_moved(tmp_path):
    for step, value in enumerate([1.0, 2.0, 1.0]):
        tensors = {"back/kernel": [value], "norm/gamma": [1.0], "norm/moving_mean": [float(step)]}
        tfckpt.save(tensors, tmp_path / f"m-{step}")
    result = tfckpt.diff(tmp_path)
    assert ([(layer.name, layer.distance) for layer in result.moved], result.unmoved) == ([("back", 0)], ("norm",))


@pytest.mark.parametrize(
    "names",
    [
        ["weights.9-0.52.npz", "weights.10-0.31.npz", "weights.11-nan.npz"],
        ["resnet50_epoch9.safetensors", "resnet50_epoch10.safetensors", "resnet50_epoch11.safetensors"],
        ["checkpoint-9/model.safetensors", "checkpoint-10/model.safetensors", "checkpoint-11/model.safetensors"],
        ["loss0.52-e9.npz", "loss0.31-e10.npz", "loss0.40-e11.npz"],
        ["cp-0009.ckpt", "cp-0010.ckpt", "cp-0011.ckpt"],
        ["epoch_9", "epoch_10", "epoch_11"],
    ],
)
def test_runs_as_people_name_them(tmp_path, names):
    for name, value in zip(names, [1.0, 3.0, np.nan], strict=True):
        tfckpt.save({"w": [value]}, tmp_path / name)
    result = tfckpt.verify(tmp_path, all_steps=True)
    assert [(step.step, step.ok) for step in result.steps] == [(9, True), (10, True), (11, False)]
    if "/" not in names[1]:
        assert tfckpt.load(tfckpt.average(tmp_path / names[1], last=2))["w"] == 2


def test_one_step_is_no_run(run):
    with pytest.raises(tfckpt.UsageError, match="only one step"):
        tfckpt.diff(run / "model.ckpt-0")

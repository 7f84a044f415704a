import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from support import OracleError, assert_same, cli, missing
from tfckpt._diagnose.commands import rules_for


@pytest.fixture(autouse=True)
def awkward_directory(tmp_path, monkeypatch):
    (tmp_path / "it's $HOME").mkdir()
    monkeypatch.chdir(tmp_path / "it's $HOME")


def run_printed(source, model):
    """Run the commands in the report through a shell, and return the path that the last one writes."""
    printed = cli("match", source, model, status=1).stdout
    script = [line for line in printed.splitlines() if line.strip().startswith("tfckpt ")]
    result = tfckpt.match(source, model)
    assert [line.strip() for line in script] == list(result.commands) != []
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", "-e", "-c", "\n".join(script)], env={**os.environ, "PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, printed + done.stderr
    return result.output


def matched(tmp_path, ours, theirs, **options):
    """Each side is a mapping from name to shape."""
    paths = [
        tfckpt.save(
            {key: np.full(shape, number, np.float32) for number, (key, shape) in enumerate(side.items())},
            tmp_path / name,
        )
        for name, side in (("ours", ours), ("theirs", theirs))
    ]
    return tfckpt.match(*paths, **options)


def pairs(result):
    return {pair.source: pair.target for pair in result.pairs}


@pytest.mark.parametrize(
    ("saved", "wanted", "verbs"),
    [
        ({}, {"scope": "student"}, ["rename"]),
        ({"scope": "tower/0"}, {}, ["rename"]),
        ({}, {"classes": 9}, ["resize"]),
        ({"step": "int32"}, {}, ["cast"]),
        (
            {"kernel": "weights", "scope": "old"},
            {"scope": "new", "classes": 2, "step": "int32"},
            ["resize", "cast", "rename", "rename"],
        ),
    ],
)
def test_the_printed_commands_make_tensorflow_restore(tf, tmp_path, saved, wanted, verbs):
    prefix = tf("diagnosing.save_classifier", tmp_path / "saved", **saved)
    meta = tf("diagnosing.export_classifier", tmp_path / "model.meta", **wanted)
    with pytest.raises(OracleError):
        tf("diagnosing.restore", meta, prefix)
    assert [command.split()[1] for command in tfckpt.match(prefix, meta).commands] == verbs
    output = run_printed(prefix, meta)
    restored = {
        re.sub("^(student|new)/", "", name): value for name, value in tf("diagnosing.restore", meta, output).items()
    }
    before = {
        re.sub("^(tower/0|old)/", "", name).replace("weights", "kernel"): value
        for name, value in tfckpt.load(prefix).items()
    }
    assert restored["global_step"] == 3
    assert np.array_equal(restored["hidden/kernel"], before["hidden/kernel"])
    assert np.array_equal(restored["logits/kernel"][:, :2], before["logits/kernel"][:, :2])
    assert "would succeed" in cli("match", output, meta).stdout


def test_only_optimizer_state_is_missing(oldest_tf, tmp_path):
    prefix = oldest_tf("diagnosing.save_classifier", tmp_path / "saved", train=False)
    model = oldest_tf("diagnosing.save_classifier", tmp_path / "model")
    result = tfckpt.match(prefix, model + ".meta")
    assert result.summary.endswith("only optimizer state is missing")
    assert (len(result.missing), result.unresolved) == (10, result.missing)
    filled = oldest_tf("diagnosing.restore", model + ".meta", run_printed(prefix, model + ".meta"))
    assert np.array_equal(filled["logits/kernel"], tfckpt.load(prefix)["logits/kernel"])
    assert (filled["beta1_power"], filled["logits/kernel/Adam"].any()) == (np.float32(0.9), False)
    restored = oldest_tf("diagnosing.restore", model + ".meta", run_printed(prefix, model))
    assert np.array_equal(restored["logits/kernel"], tfckpt.load(prefix)["logits/kernel"])
    backwards = json.loads(cli("match", model, prefix + ".meta", "--json").stdout)
    assert (backwards["ok"], backwards["extra"]) == (True, list(result.missing))


def test_a_new_layer_keeps_the_values_that_the_model_has(tmp_path):
    result = matched(tmp_path, {"old/fc/w": (2, 3)}, {"head/w": (3, 5), "fc/w": (2, 3)})
    assert (result.unresolved, result.commands[-1].split()[1]) == (("head/w",), "assign")
    assert "'head/w'" in result.notes[-1]


def test_tf1_names_to_tf2_keys(tf1, tf2, tmp_path):
    prefix = tf1("diagnosing.save_classifier", tmp_path / "saved", kernel="weights", classes=8)
    model = tf2("diagnosing.save_objects", tmp_path / "model")
    assert pairs(tfckpt.match(prefix, model))["hidden/weights"] == "model/hidden/kernel/.ATTRIBUTES/VARIABLE_VALUE"
    restored, saved = tf2("diagnosing.restore_objects", run_printed(prefix, model)), tfckpt.load(prefix)
    assert np.array_equal(restored["hidden/kernel"], saved["hidden/weights"])
    assert np.array_equal(restored["logits/bias"], saved["logits/bias"][:5])


def test_tf2_goes_by_objects_and_not_by_keys(tf2, tmp_path):
    prefix = tf2("diagnosing.save_objects", tmp_path / "saved", alias=True)
    model = tf2("diagnosing.save_objects", tmp_path / "model")
    assert set(tfckpt.open(prefix)) != set(tfckpt.open(model))
    assert len(tf2("diagnosing.restore_objects", prefix)) == 4
    assert tfckpt.match(prefix, model).ok


def test_a_tf1_checkpoint_into_keras_3(scenario, oldest_tf, tf2, tmp_path):
    prefix, model = scenario("vae", oldest_tf), tmp_path / "model.weights.h5"
    tf2("diagnosing.save_keras_vae", model)
    output = run_printed(prefix, model)
    assert output.endswith(".weights.h5")
    names = [f"{scope}/{leaf}" for scope in ("encoder", "decoder") for leaf in ("w0", "b0", "wo", "bo")]
    saved = tfckpt.load(prefix)
    assert_same(
        dict(zip(names, tf2("diagnosing.load_keras_vae", output), strict=True)), {name: saved[name] for name in names}
    )


def test_the_numbers_in_the_names_are_a_hint_and_stay_out_of_the_map(tmp_path):
    try:
        import h5py
    except ImportError:
        missing("h5py is not installed")
    layers = ["dense", *(f"dense_{number}" for number in range(1, 11))]
    with h5py.File(tmp_path / "model.weights.h5", "w") as file:
        for layer in layers:
            file[f"layers/{layer}/vars/0"], file[f"layers/{layer}/vars/1"] = np.eye(2, dtype="f4"), np.zeros(2, "f4")
    saved = {f"fc{n}/{leaf}": np.zeros(shape, "f4") for n in range(11) for leaf, shape in (("W", (2, 2)), ("b", 2))}
    prefix = tfckpt.save(saved, tmp_path / "saved")
    printed = cli("match", prefix, tmp_path / "model.weights.h5", "--save-map", "map.json").stdout
    assert printed.count("ambiguous: ") == 22
    assert "; by order, fc10/W" in printed
    assert json.loads(Path("map.json").read_text()) == {}
    assert "--force" in cli("match", prefix, tmp_path / "model.weights.h5", "--save-map", "map.json", status=2).stderr


def test_ambiguous_pairs_are_shown_and_not_guessed(tmp_path):
    result = matched(tmp_path, {"teacher/fc/w": (2, 3), "student/fc/w": (2, 3)}, {"fc/w": (2, 3)})
    (item,) = result.ambiguous
    assert (item.target, set(item.candidates), item.guess) == ("fc/w", {"teacher/fc/w", "student/fc/w"}, None)
    assert (result.pairs, result.commands, result.unresolved) == ((), (), ("fc/w",))


def test_a_bias_follows_its_kernel(tmp_path):
    ours = {"W1": (2, 4), "b1": (4,), "W2": (3, 4), "b2": (4,), "rate": ()}
    theirs = {"y/kernel": (2, 4), "y/bias": (4,), "x/kernel": (3, 4), "x/bias": (4,), "temperature": ()}
    assert pairs(matched(tmp_path, ours, theirs)) == {
        "W1": "y/kernel",
        "b1": "y/bias",
        "W2": "x/kernel",
        "b2": "x/bias",
    }


def test_a_bias_is_not_paired_without_its_kernel(tmp_path):
    result = matched(tmp_path, {"a/w": (2, 4), "a/b": (4,)}, {"x/kernel": (3, 4), "x/bias": (4,)})
    assert (result.pairs, result.ambiguous, result.commands) == ((), (), ())


def test_unrelated_names_go_through_a_map(tmp_path):
    ours = {f"-old $(x) {n}/w": (n + 1, 9) for n in range(6)}
    theirs = {f"new\\1 '{n}'/kernel": (n + 1, 9) for n in range(6)}
    matched(tmp_path, ours, theirs)
    found = tfckpt.load(run_printed(tmp_path / "ours", tmp_path / "theirs"))
    assert_same(found, tfckpt.load(tmp_path / "theirs"))


def test_names_that_look_like_options_patterns_or_scopes(tmp_path):
    ours = {"-a[0]": np.int32(1), "b": np.int32(2), "b/c": np.int32(3), "-d": np.ones(2), "x.y/e": np.ones(4)}
    theirs = {"-a[0]": np.int64(1), "b": np.int64(2), "b/c": np.int32(3), "-d": np.ones(1), "\\1 $z/e": np.ones(4)}
    paths = tfckpt.save(ours, tmp_path / "ours"), tfckpt.save(theirs, tmp_path / "theirs")
    assert_same(tfckpt.load(run_printed(*paths)), theirs)


def test_what_no_edit_can_fix_gets_no_command(tmp_path):
    result = matched(tmp_path, {"a": (2, 3), "b": (2, 3)}, {"a": (3, 2), "b": (6,)})
    assert (result.ok, result.commands, result.unresolved) == (False, (), ("a", "b"))
    assert ["transposing" in result.notes[0], "number of axes" in result.notes[1]] == [True, True]


NAMES = st.lists(st.sampled_from(["a", "b", "a.b", "w", "\\"]), min_size=1, max_size=3).map("/".join)


@given(st.lists(NAMES, min_size=3, max_size=3, unique=True), st.lists(NAMES, min_size=2, max_size=2, unique=True))
def test_rules_bring_every_key_to_its_goal(keys, targets):
    names = keys
    rules = rules_for(keys, dict(zip(keys, targets, strict=False)), targets)
    for rule in rules or ():
        names = [re.sub(*rule, name) for name in names]
    assert rules is None or (names[:2] == targets and len(set(names)) == 3)


def test_a_scope_with_its_size_in_its_name_gets_a_note(tmp_path):
    ours, theirs = ({f"vocab_{size}/part_{n}": (size // 2, 8) for n in range(2)} for size in (70, 100))
    result = matched(tmp_path, ours, theirs)
    assert result.pairs == result.commands == ()
    command = shlex.split(re.search("`(.*)`", result.notes[0])[1])
    cli(*command[1:])
    assert len(tfckpt.match("OUT", tmp_path / "theirs").mismatched) == 2

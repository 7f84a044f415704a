"""`assign` fills every weight that it can pair, and refuses to leave one whose partner goes unused."""

import json
import shlex

import numpy as np
import pytest

import tfckpt
from support import assert_agrees, assert_same, cli
from thinning import in_turn

FILES = {"keras": ["whole.keras", "m.weights.h5", "ckpt"], "tf_keras": ["whole.h5", "m.h5", "ckpt"]}


@pytest.mark.parametrize(("first", "nested"), in_turn(["tf_keras", "keras"], [True, False]))
def test_a_nested_model_and_a_flat_one_fill_each_other(tf2, need, tmp_path, first, nested):
    need("h5py")
    (second,) = FILES.keys() - {first}
    sources = [f"{tmp_path}/old-{name}" for name in FILES[first]]
    blanks = [f"{tmp_path}/blank-{name}" for name in FILES[second]]
    expected = tf2("filling.save", first, nested, sources, False)
    tf2("filling.save", second, not nested, blanks, True)
    for source in sources:
        for blank in blanks:
            tfckpt.match(source, blank, save_map=tmp_path / "map.json", overwrite=True)
            for names in (tmp_path / "map.json", None):
                filled = tfckpt.save(
                    tfckpt.assign(blank, source, names=names), blank.replace("/blank-", "/new-"), overwrite=True
                )
                assert_agrees(tf2("filling.run_filled", filled), expected)


@pytest.fixture
def renamed_head(tmp_path):
    def save(name, head, value):
        shapes = {"body/kernel": (2, 3), f"{head}/kernel": (3, 4)}
        return tfckpt.save({key: np.full(shape, value, "f4") for key, shape in shapes.items()}, tmp_path / name / "m")

    return save("blank", "new", 0), save("trained", "old", 1)


@pytest.mark.parametrize("mapped", [False, True])
def test_an_unused_tensor_of_the_same_shape_needs_partial(renamed_head, tmp_path, mapped):
    (tmp_path / "map.txt").write_text("body/kernel body/kernel")
    command = ["assign", renamed_head[0], "--from", renamed_head[1], "-o", tmp_path / "out"]
    command += ["--map", tmp_path / "map.txt"] if mapped else []
    message = cli(*command, status=2).stderr
    assert all(word in message for word in ("'new/kernel'", "'old/kernel'", "--partial"))
    assert not list(tmp_path.glob("out*"))
    cli(*command, "--partial")
    assert [array.max() for array in tfckpt.load(tmp_path / "out").values()] == [1, 0]


def test_slots_and_counters_are_no_weights(tmp_path):
    ones = np.ones(3, "f4")
    blank = {"a/w": ones * 0, "a/w/Momentum": ones * 0, "new/w": ones * 0, "epoch": np.int64(0)}
    trained = {"a/w": ones, "a/w/Adam": ones, "global_step": np.int64(5)}
    filled = tfckpt.assign(
        *(tfckpt.save(tensors, tmp_path / f"{n}" / "m") for n, tensors in enumerate((blank, trained)))
    )
    assert [change.name for change in filled.changes if change.kind == "assign"] == ["a/w"]


def test_match_passes_partial_for_a_layer_that_is_new(tmp_path):
    def save(name, head, inputs):
        shapes = {"body/kernel": (2, 3), f"{head}/kernel": (inputs, 4), f"{head}/bias": (4,)}
        return tfckpt.save({key: np.full(shape, inputs, "f4") for key, shape in shapes.items()}, tmp_path / name / "m")

    trained, blank = save("trained", "old", 3), save("blank", "new", 5)
    printed = cli("match", trained, blank, status=1, cwd=tmp_path).stdout
    cli(*shlex.split(printed.splitlines()[-1])[1:])
    assert [array.max() for array in tfckpt.load(tmp_path / "matched").values()] == [3, 5, 5]


@pytest.mark.parametrize("names", [list("abcd"), [None] * 4])
def test_equal_keys_of_a_nested_checkpoint_and_a_flat_one_are_other_layers(tf2, tmp_path, names):
    for nested in (False, True):
        tf2("filling.save_dense_stack", tmp_path / str(nested) / "m", nested, names)
    flat, nested = tfckpt.open(tmp_path / "False"), tfckpt.open(tmp_path / "True")
    result = tfckpt.match(flat, nested, save_map=tmp_path / "map.json")
    pairs = json.loads((tmp_path / "map.json").read_text())
    assert (len(pairs), len(result.ambiguous)) == ((8, 0) if names[0] else (0, 8))
    assert_same(
        {target: flat[source] for source, target in pairs.items()}, {key: nested[key] for key in pairs.values()}
    )

"""Edits of TF2 checkpoints that hold iterators, tables and objects with a registered saver."""

import pytest

import tfckpt

NAMES = ["job", "batches", "seen", "weight"]


@pytest.fixture(scope="module")
def progress(tf2, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("progress") / "old"
    tf2("stateful.write_progress", prefix)
    return prefix


@pytest.mark.parametrize("old", NAMES)
def test_each_object_moves_with_its_keys(tf2, progress, tmp_path, old):
    tfckpt.save(tfckpt.rename(progress, lambda key: key.replace(old, "moved")), tmp_path / "new")
    names = [name.replace(old, "moved") for name in NAMES]
    assert tf2("stateful.read_progress", tmp_path / "new", names) == (3, 7, 2.0)


@pytest.mark.parametrize(("dropped", "expected"), [("job/batches", (0, 7, 2.0)), ("job/seen", (3, 0, 2.0))])
def test_a_dropped_object_starts_afresh(tf2, progress, tmp_path, dropped, expected):
    tfckpt.save(tfckpt.drop(progress, dropped), tmp_path / "new")
    assert tf2("stateful.read_progress", tmp_path / "new", NAMES) == expected


@pytest.mark.parametrize("ending", ["_STATE", "count", "VARIABLE_VALUE"])
def test_an_ending_that_tensorflow_chooses_cannot_change(progress, ending):
    with pytest.raises(tfckpt.EditError, match=f"old: .*needs the ending .*{ending}"):
        tfckpt.rename(progress, lambda key: key.replace(ending, "other"))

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


@pytest.mark.parametrize("kind", ["mutable", "dense"])
@pytest.mark.parametrize("size", [200, 220])
def test_a_table_is_averaged_key_by_key(tf2, tmp_path, kind, size):
    tf2("stateful.write_table", tmp_path / "a", kind, list(range(200)), 1.0)
    tf2("stateful.write_table", tmp_path / "b", kind, list(range(size))[::-1], 3.0)
    tfckpt.save(tfckpt.average([tmp_path / "a", tmp_path / "b"]), tmp_path / "mean")
    expected = [[2 * n, 2] if n < 200 else [3 * n, 3] for n in range(size)]
    assert tf2("stateful.look_up", tmp_path / "mean", kind, list(range(size))).tolist() == expected

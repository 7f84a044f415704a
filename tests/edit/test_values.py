"""What edits do to values, against NumPy."""

import json
import pickle
import resource
import shutil
from functools import partial

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from support import EXAMPLE, assert_same, cli
from tfckpt._storage.formats.npy import Npy
from tfckpt._storage.tensors import data as data_module


@pytest.fixture
def make(tmp_path_factory):
    return lambda **arrays: tfckpt.open(tfckpt.save(arrays, tmp_path_factory.mktemp("edit") / "m"))


@pytest.fixture
def tiny_chunks(monkeypatch):
    monkeypatch.setattr(data_module, "CHUNK_BYTES", 40)


def saved(checkpoint, folder):
    return tfckpt.load(tfckpt.save(pickle.loads(pickle.dumps(checkpoint)), folder / "out", overwrite=True))


@given(sizes=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=3))
def test_resize_keeps_the_overlap(make, tiny_chunks, tmp_path, sizes):
    old, new = zip(*sizes, strict=True)
    values = np.random.default_rng(0).random(old)
    expected, common = np.full(new, 2.5), tuple(slice(min(pair)) for pair in sizes)
    expected[common] = values[common]
    assert_same(saved(tfckpt.resize(make(w=values), {"w": new}, 2.5), tmp_path), {"w": expected})


@given(take=st.lists(st.integers(-1, 39), min_size=1, max_size=30), axis=st.integers(0, 1))
def test_take_and_mean(make, tiny_chunks, tmp_path, take, axis):
    values = np.moveaxis(np.random.default_rng(0).random((40, 50)), 0, axis)
    expected = np.take(np.concatenate([values, values.mean(axis, keepdims=True)], axis), take, axis)
    edited = tfckpt.resize(make(w=values), {"w": expected.shape}, "mean", take=take)
    np.testing.assert_allclose(saved(edited, tmp_path)["w"], expected, rtol=1e-12)


def test_normal_depends_on_position_alone(make, tiny_chunks, tmp_path):
    source = make(w=np.full((2, 60), 0.5, np.float32))
    small, large = (tfckpt.resize(source, {"w": (rows, 60)}, "normal") for rows in (5, 200))
    values = np.asarray(large["w"])
    assert np.array_equal(saved(small, tmp_path)["w"], values[:5])
    assert abs(values[2:].std() - 0.5) < 0.02 and abs(values[2:].mean()) < 0.02
    assert len(np.unique(values[2:])) > 0.99 * values[2:].size


def test_without_a_graph_slots_follow_by_name(make):
    names = ["l/w", "l/w/Adagrad", "l/w/RMSProp", "l/w/RMSProp_1", "l/b", "m/w"]
    edited = tfckpt.resize(make(**{name: np.ones(3) for name in names}), {"l/w": 4})
    assert [edited[name][3:].tolist() for name in names] == [[0], [0.1], [1], [0], [], []]
    assert [change.name for change in edited.changes if "looks tied" in change.detail] == ["l/b"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["logits/kernel=16"],
        ["logits/kernel=16,0"],
        ["logits/kernel"],
        ["logits/bias=x"],
        ["logits/bias=3", "--fill=one"],
    ]
    + [["logits/bias=2", "--take=0,10"], ["logits/bias=3", "--take=0,1"], ["logits/bias=3", "logits/kernel=16,4"]],
)
def test_nonsense_is_refused(arguments):
    assert cli("resize", EXAMPLE, *arguments, "--dry-run", status=2).stdout == ""


def test_take_from_the_command_line(tmp_path):
    report = cli("resize", EXAMPLE, "logits/kernel=16,4", "--take", "7,0-2", "-o", tmp_path / "m", "--json").stdout
    assert any(change["reason"] == "slot of logits/bias" for change in json.loads(report)["changes"])
    assert np.array_equal(tfckpt.open(tmp_path / "m")["logits/bias"], tfckpt.open(EXAMPLE)["logits/bias"][[7, 0, 1, 2]])


def test_a_lossy_cast_reports_overflow_and_spares_counters(make, tmp_path):
    source = make(w=np.array([1e6, 1, np.inf], np.float32), step=np.int64(2**40))
    done = cli("cast", source.path, "float16", "--lossy", "-o", tmp_path / "m")
    assert "'w': 1 of its values overflow" in done.stderr
    assert_same(tfckpt.load(tmp_path / "m"), {"w": np.array([np.inf, 1, np.inf], np.float16), "step": np.int64(2**40)})
    with pytest.warns(RuntimeWarning, match="clipped"):
        assert tfckpt.cast(source, "int32", lossy=True)["step"][()] == 2**31 - 1


def test_assign(make, tmp_path):
    target = make(a=np.zeros(2, np.float32), b=np.zeros(3), c=np.int32(0))
    np.save(tmp_path / "a.npy", [1.5, 2])
    cli("assign", target.path, f"a={tmp_path / 'a.npy'}", "-o", tmp_path / "m")
    assert_same(tfckpt.load(tmp_path / "m"), {**tfckpt.load(target), "a": np.array([1.5, 2], np.float32)})
    edited = tfckpt.assign(target, make(a=np.ones(2), b=np.ones(4), z=1))
    assert [(change.kind, change.name) for change in edited.changes] == [
        ("assign", "a"), ("note", "b"), ("note", "c"), ("note", "z")
    ]  # fmt: skip
    for values in ({"a": np.ones(3)}, {"c": 1.5}):
        with pytest.raises(tfckpt.EditError):
            tfckpt.assign(target, values)


def test_average_sums_in_float64_and_copies_counters(make, tmp_path):
    sources = [make(w=np.full(3, value, np.float16), step=np.int64(i)) for i, value in enumerate([6e4, 6e4, 3e4])]
    assert_same(saved(tfckpt.average(sources), tmp_path), {"w": np.full(3, 5e4, np.float16), "step": np.int64(2)})
    with pytest.raises(tfckpt.EditError, match="'w'"):
        tfckpt.average([sources[0], make(w=np.ones(2, np.float16), step=1)])


def test_average_of_a_run(tmp_path):
    run = shutil.copytree(EXAMPLE, tmp_path / "run")
    cli("average", run, "--last", 2, "-o", tmp_path / "m")
    first, last, mean = (tfckpt.load(p) for p in (run / "model.ckpt-100", run, tmp_path / "m"))
    np.testing.assert_allclose(mean["conv/kernel"], (first["conv/kernel"] + last["conv/kernel"]) / 2, rtol=1e-6)
    assert (mean["global_step"], mean["beta2_power"]) == (200, last["beta2_power"])
    cli("average", run, "--last", 3, "--dry-run", status=2)
    cli("average", run, "-o", run / "model.ckpt-100", "--force", status=2)


@pytest.mark.parametrize(
    "content",
    [
        b"a/w x/w\nb y\n",
        b'\xef\xbb\xbfold_name;new_name;;\r\n"a/w";"x/w";;\r\n;;;\r\nb;y;;\r\n',
        b"Names for the new model\n\n# first\na/w:0 -> x/w:0  # kernel\nb: y",
        b"| new | old |\n|---|---|\n| x/w | a/w |\n| y | b |\n",
        "a/w\tx/w\r\nb\ty\r\n".encode("utf-16"),
        b'{"a": "x", "b": "y"}',
        b'[["a/w", "x/w"], {"to": "y", "from": "b"}]',
    ],
)
def test_name_maps_as_people_save_them(make, tmp_path, content):
    (tmp_path / "map").write_bytes(content)
    assert_same(tfckpt.load(tfckpt.rename(make(**{"a/w": 1, "b": 2}), tmp_path / "map")), {"x/w": 1, "y": 2})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a b", "would both be named 'b'"),
        ("a c\nb c", "would both be named 'c'"),
        ("a c\na d", "line 2 gives 'a' a second new name"),
        ("a c d", "line 1 should have an old and a new name"),
        ("aa c", "'aa' is not in this checkpoint"),
        ("a c\nb", "line 2 should have an old and a new name"),
        ('{"a": 1}', "entry 1 is not a pair of names"),
        ("{", "is not valid JSON"),
        ("", "has no pairs of names"),
    ],
)
def test_bad_name_maps_are_refused(make, tmp_path, content, cause):
    (tmp_path / "map").write_text(content)
    with pytest.raises(tfckpt.Error, match=cause):
        tfckpt.rename(make(a=1, b=2), tmp_path / "map")


def test_a_compressed_source_is_decoded_once(tiny_chunks, tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "m.npz", w=np.ones((50, 4)))
    loads, load = [], Npy.load
    monkeypatch.setattr(Npy, "load", lambda self: loads.append(1) or load(self))
    assert saved(tfckpt.resize(tmp_path / "m.npz", {"w": (60, 4)}), tmp_path)["w"].sum() == 200
    assert len(loads) == 1


def test_a_key_that_is_also_a_scope_means_itself(make):
    source = make(**{"conv": np.ones(3), "conv/bias": np.ones(2), "conv/Adam": np.ones(3), "other": 1})
    assert list(tfckpt.drop(source, "conv")) == ["conv/bias", "other"]
    assert list(tfckpt.drop(source, "conv/")) == ["conv", "other"]


def test_more_steps_than_a_process_may_open_files(tmp_path):
    for step in range(40):
        tfckpt.save(
            {"small": np.float32([step]), "large": np.full(1_100_000, step, np.float16)}, tmp_path / f"m-{step}"
        )
    few_files = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (30, 30))
    cli("average", tmp_path, "-o", tmp_path / "mean" / "m", preexec_fn=few_files)
    assert {key: set(values.tolist()) for key, values in tfckpt.load(tmp_path / "mean").items()} == {
        "small": {19.5}, "large": {19.5}
    }  # fmt: skip

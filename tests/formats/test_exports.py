import csv
import json
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from support import EXAMPLE, assert_same, cli
from tfckpt._storage.formats.npy import file_names

ARRAYS = {f"block{n}/w": np.full((10, 10), n, np.float32) for n in range(5)}


def test_a_folder_of_npy_files_reads_in_numpy_and_opens_again(tmp_path):
    cli("convert", EXAMPLE, "--format", "npy", "-o", tmp_path / "out")
    listed = json.loads((tmp_path / "out/tensors.npy.json").read_text())["tfckpt.npy"]
    expected = tfckpt.load(EXAMPLE)
    assert_same({name: np.load(tmp_path / "out" / entry["file"]) for name, entry in listed.items()}, expected)
    assert_same(tfckpt.load(tmp_path / "out"), expected)


@pytest.mark.filterwarnings("ignore:.npy has no", "ignore:strings are written")
def test_names_never_choose_a_path(tmp_path):
    names = ["../up", f"{tmp_path}/root", "a\\..\\b", "W", "w", "w-2", "NUL", "..", "\0", "\udcff", "x" * 999, "-rf"]
    arrays = {name: np.full(2, number) for number, name in enumerate(names)}
    arrays |= {"half": np.ones(2, ml_dtypes.bfloat16), "words": np.array([b"a\0", b"bc"], object)}
    folder = tfckpt.save(arrays, tmp_path / "out", "npy")
    assert {file.parent.name for file in tmp_path.rglob("*") if file.is_file()} == {"out"}
    assert_same(tfckpt.load(folder), arrays)


@given(st.lists(st.text(st.sampled_from("aA/.-2\\: é"), max_size=4) | st.sampled_from(["con", "Aux/b"]), unique=True))
def test_file_names_are_plain_and_unique_whatever_the_case(names):
    files = [name.lower() for name in file_names(names).values()]
    assert len(set(files)) == len(names)
    assert all(re.fullmatch(r"(?!con\.|aux\.)[a-z0-9_][a-z0-9_.-]*\.npy", name) for name in files)


def test_replacing_a_folder_removes_only_our_files(tmp_path):
    tfckpt.save(ARRAYS, tmp_path, "npy")
    (tmp_path / "mine.npy").write_text("kept")
    with pytest.raises(tfckpt.ExistsError):
        tfckpt.save({"new": np.ones(1)}, tmp_path, "npy")
    tfckpt.save({"new": np.ones(1)}, tmp_path, "npy", overwrite=True)
    assert sorted(file.name for file in tmp_path.iterdir()) == ["mine.npy", "new.npy", "tensors.npy.json"]


@pytest.mark.parametrize("ending", ["csv", "npy"])
def test_one_tensor_from_the_command_line(tmp_path, ending):
    name, tensor = next((key, t) for key, t in tfckpt.open(EXAMPLE).items() if t.ndim == 2)
    out = tmp_path / f"k.{ending}"
    assert "holds one tensor" in cli("convert", EXAMPLE, "-o", out, status=2).stderr
    cli("convert", EXAMPLE, name, "-o", out)
    assert_same({"k": np.load(out) if ending == "npy" else np.loadtxt(out, np.float32, delimiter=",")}, {"k": tensor})


@pytest.mark.filterwarnings("ignore:CSV has two axes")
@pytest.mark.parametrize("shape", [(), (5,), (3, 4), (2, 3, 4), (3, 20_000)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int64", "complex64", "bool", "bfloat16"])
def test_csv_values_read_back_exactly(tmp_path, shape, dtype):
    values = (np.random.default_rng(0).normal(size=shape) * 99).astype(dtype)
    path = tfckpt.save({"w": values}, tmp_path / "w.csv")
    found = np.loadtxt(path, {"bfloat16": "float32"}.get(dtype, dtype), delimiter=",", ndmin=2).astype(dtype)
    assert_same({"w": found}, {"w": values.reshape(-1, shape[-1] if len(shape) > 1 else 1)})


def test_csv_text_is_never_a_formula(tmp_path):
    cells = {
        "=1+1": "'=1+1",
        " @SUM(A1)": "' @SUM(A1)",
        "-2": "'-2",
        "a;+b": "a;'+b",
        'say "a,b"\nnow': 'say "a,b"\nnow',
        "é-1": "é-1",
    }
    with pytest.warns(UserWarning, match="formula"):
        tfckpt.save({"words": np.array(list(cells), object)}, tmp_path / "w.csv")
    with open(tmp_path / "w.csv", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [[cell] for cell in cells.values()]


def test_shards_are_what_the_safetensors_library_reads(tmp_path, need):
    cli(
        "convert", tfckpt.save(ARRAYS, tmp_path / "in.npz"), "-o", tmp_path / "o/m.safetensors", "--shard-size", "0.8kB"
    )
    index = json.loads((tmp_path / "o/m.safetensors.index.json").read_text())
    assert index["metadata"] == {"total_size": 2000}
    assert sorted(set(index["weight_map"].values())) == [f"m-0000{n}-of-00003.safetensors" for n in (1, 2, 3)]
    load_file = need("safetensors.numpy").load_file
    assert_same({key: load_file(tmp_path / "o" / file)[key] for key, file in index["weight_map"].items()}, ARRAYS)


@pytest.fixture
def sharded(tmp_path, need):
    """Written by the safetensors library."""
    places = {key: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, key in enumerate(ARRAYS)}
    for file in set(places.values()):
        need("safetensors.numpy").save_file({k: ARRAYS[k] for k in ARRAYS if places[k] == file}, tmp_path / file)
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": places}))
    return tmp_path / "model.safetensors.index.json"


def test_shards_open_by_any_member(sharded):
    for path in (sharded, sharded.parent, sharded.parent / "model.safetensors", *sharded.parent.glob("*-of-*")):
        assert_same(tfckpt.load(path), ARRAYS)


@pytest.mark.parametrize("place", ["../x.safetensors", "/x.safetensors", "a\\x", "C:x", "..", "http://127.0.0.1/x", 5])
def test_an_index_cannot_lead_outside_its_directory(tmp_path, place):
    tfckpt.save({"w": np.ones(1)}, tmp_path / "x.safetensors")
    (tmp_path / "in").mkdir()
    for root in ({"weight_map": {"w": place}}, {"tfckpt.npy": {"w": {"file": place}}}):
        (tmp_path / "in/index.json").write_text(json.dumps(root))
        with pytest.raises(tfckpt.CorruptError, match="not a file of its own directory"):
            tfckpt.open(tmp_path / "in/index.json")


def test_an_incomplete_set_does_not_pass_for_whole(sharded):
    second = sharded.parent / "model-00002-of-00002.safetensors"
    for content, cause in [({"other": np.ones(1)}, "is not in"), ({**ARRAYS, "other": np.ones(1)}, "not listed")]:
        tfckpt.save(content, second, overwrite=True)
        with pytest.raises(tfckpt.CorruptError, match=cause):
            tfckpt.open(sharded)
    second.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(tfckpt.CorruptError, match="Git LFS"):
        tfckpt.open(sharded)
    second.unlink()
    with pytest.raises(tfckpt.CorruptError, match="is missing"):
        tfckpt.open(sharded)
    sharded.unlink()
    with pytest.raises(tfckpt.NotFoundError, match="may be incomplete"):
        tfckpt.open(sharded.parent)


def test_shards_are_inputs_and_a_shard_size_needs_safetensors(sharded):
    with pytest.raises(tfckpt.ExistsError, match="input"):
        tfckpt.save(sharded, sharded.parent / "model.safetensors", overwrite=True, shard_size=10**6)
    with pytest.raises(tfckpt.UsageError, match="only for safetensors"):
        tfckpt.save(sharded, sharded.parent / "w.npz", shard_size=10**6)


@pytest.mark.parametrize(
    ("values", "name"),
    [
        (np.ones(2, np.complex128), "m.safetensors"),
        (np.array([b"word"], object), "m.safetensors"),
        (np.array([b"a\0", b"longer"], object), "m.npz"),
    ],
)
def test_a_tensor_that_the_format_cannot_hold_is_not_lost(tmp_path, values, name):
    with pytest.raises(tfckpt.UnsupportedError, match=r"'odd'.*cannot hold"):
        tfckpt.save({**ARRAYS, "odd": values}, tmp_path / name)
    assert not list(tmp_path.iterdir())

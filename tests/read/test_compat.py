import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_same, needed
from tfckpt import compat


@pytest.fixture(scope="module")
def prefix(tf2, tmp_path_factory):
    path = tmp_path_factory.mktemp("compat") / "m"
    arrays = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "step": np.int64(7), "half": np.ones(2, np.float16)}
    items = [(name, "", value.dtype.name, value) for name, value in arrays.items()]
    tf2("writing.v2", path, [[*items, ("s", "", "string", b"x\0"), ("ss", "", "string", [b"a", b""])]])
    return str(path)


def test_reader(tf2, prefix):
    reader, theirs = compat.NewCheckpointReader(prefix), tf2("reading.load", prefix)
    ours = {name: reader.get_tensor(name.encode()) for name in theirs}
    assert_same(ours, theirs)
    assert {k: type(v) for k, v in ours.items()} == {k: type(v) for k, v in theirs.items()}
    types = reader.get_variable_to_dtype_map()
    described = {name: (t.name, repr(t), t.as_datatype_enum) for name, t in types.items()}
    assert (reader.get_variable_to_shape_map(), described, reader.debug_string()) == tf2("reading.reader_maps", prefix)
    assert types["a"].as_numpy_dtype is np.float32 and types["a"] == np.float32 and types["a"] != "int64"
    assert reader.has_tensor("a") and not reader.has_tensor("a:0")
    assert compat.load_variable(prefix, "step:0") == 7
    with pytest.raises(tfckpt.NotFoundError, match="Key zz not found"):
        reader.get_tensor("zz")


@pytest.mark.parametrize("function", ["latest_checkpoint", "list_variables"])
def test_directory_functions(tf2, function):
    assert getattr(compat, function)(EXAMPLE) == tf2("reading.call", function, EXAMPLE)


def test_state(tf2, tmp_path):
    state = compat.get_checkpoint_state(EXAMPLE)
    theirs = tf2("reading.call", "get_checkpoint_state", EXAMPLE)
    assert (state.model_checkpoint_path, state.all_model_checkpoint_paths) == theirs
    assert compat.latest_checkpoint(tmp_path) is compat.get_checkpoint_state(tmp_path) is None
    (tmp_path / "checkpoint").write_text("not a state file")
    assert compat.get_checkpoint_state(tmp_path) is None
    (tmp_path / "checkpoint").write_text("")
    with pytest.raises(ValueError, match="names no checkpoint"):
        compat.get_checkpoint_state(tmp_path)


def test_checkpoint_exists(tf2):
    names = ["model.ckpt-100", "model.ckpt-100.meta", "model.ckpt-300", "model.ckpt", "model.ckpt-?00", "x*", "", "a/b"]
    prefixes = [str(EXAMPLE / name) for name in names]
    ours = [compat.checkpoint_exists(prefix) for prefix in prefixes]
    assert ours == tf2("reading.exists", prefixes) == [True, True, False, False, True, False, True, False]


@pytest.mark.parametrize(
    "call", [compat.load_checkpoint, compat.list_variables, lambda p: compat.load_variable(p, "a")]
)
def test_an_empty_folder_is_a_value_error(tmp_path, call):
    with pytest.raises(ValueError, match="holds no checkpoint") as raised:
        call(tmp_path)
    assert isinstance(raised.value, tfckpt.NotFoundError)


def test_dtypes_serve_as_tensorflows_own(prefix):
    tf = needed("tensorflow")
    types = compat.load_checkpoint(prefix).get_variable_to_dtype_map()
    for name, own in {"a": tf.float32, "step": tf.int64, "half": tf.float16, "s": tf.string}.items():
        assert types[name] in (own,) and types[name] in {own} and own == types[name] and not own != types[name]  # noqa: SIM202
        assert types[name] not in (tf.float64, tf.int32) and tf.as_dtype(types[name]) is own


def test_python_habits(prefix):
    checkpoint = tfckpt.open(prefix)
    step = checkpoint["step"]
    assert [(type(value), value) for value in (int(step), float(step), step.numpy())] == [
        (int, 7), (float, 7.0), (np.int64, 7)
    ]  # fmt: skip
    assert checkpoint["s"].numpy() == b"x\0"
    assert checkpoint["a"].numpy().tolist() == [[0, 1, 2], [3, 4, 5]]
    with pytest.raises(TypeError, match=r"'a' has the shape \[2, 3\]"):
        float(checkpoint["a"])


def test_iterator_yields_each_new_checkpoint(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path, dirs_exist_ok=True)
    answers = iter([False, True])
    found = compat.checkpoints_iterator(tmp_path, timeout=0, timeout_fn=lambda: next(answers))
    assert next(found) == str(tmp_path / "model.ckpt-200")
    tfckpt.save({"a": 1}, tmp_path / "model.ckpt-300")
    assert list(found) == [str(tmp_path / "model.ckpt-300")]
    assert list(answers) == []


def inspect(*flags):
    return subprocess.run([sys.executable, "-m", "tfckpt.compat", *flags], capture_output=True, text=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"all_tensors": True}, {"all_tensor_names": True}, {"tensor_name": "a"}, {"count_exclude_pattern": "s"}],
)
def test_inspect_prints_what_tensorflow_prints(tf2, prefix, options):
    done = inspect(f"--file_name={prefix}", *(f"--{name}={value}" for name, value in options.items()))
    assert (done.returncode, done.stdout) == (0, tf2("reading.inspect", prefix, **options))


def test_inspect_fails_aloud(prefix):
    assert inspect().returncode == 1
    assert (
        "..." in inspect("--file_name", prefix, "--all_tensors", "--printoptions", "threshold=1", "edgeitems=1").stdout
    )
    for flags in (["--file_name", prefix + "x"], ["--file_name", prefix, "--tensor_name", "zz"]):
        done = inspect(*flags)
        assert (done.returncode, done.stdout) == (2, "") and "Traceback" not in done.stderr

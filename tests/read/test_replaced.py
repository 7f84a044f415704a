"""A file that is replaced after `open` gives its old values or an error."""

import os
import pickle
import shutil

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE

OLD = {"a": np.arange(40.0).reshape(10, 4), "b": np.ones(4)}
NEW = {name: array + 1 for name, array in OLD.items()}
FORMATS = [
    ("m", {}),
    ("m.npz", {}),
    ("m.safetensors", {}),
    ("m.safetensors", {"shard_size": 8}),
    ("m", {"format": "npy"}),
]


def by_rename(old, new):
    os.replace(new, old)


def in_place(old, new):
    old.write_bytes(new.read_bytes())


def keeping_the_time(old, new):
    before = old.stat()
    while old.stat().st_ctime_ns == before.st_ctime_ns:  # the system's clock moves in steps
        in_place(old, new)
    os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("replace", [by_rename, keeping_the_time])
@pytest.mark.parametrize(("name", "options"), FORMATS)
def test_on_disk(tmp_path, name, options, replace):
    checkpoint = tfckpt.open(tfckpt.save(OLD, tmp_path / "old" / name, **options))
    copy = pickle.loads(pickle.dumps(checkpoint))
    tfckpt.save(NEW, tmp_path / "new" / name, **options)
    for path in [path for path in (tmp_path / "old").rglob("*") if path.is_file()]:
        replace(path, tmp_path / "new" / path.relative_to(tmp_path / "old"))
    for read in (lambda: checkpoint["a"][2:4], lambda: copy["a"][2:4], lambda: tfckpt.load(checkpoint)):
        with pytest.raises(tfckpt.Error, match="has changed on disk since it was opened"):
            read()


def test_a_keras_file(tmp_path, need):
    def write(name, value):
        with need("h5py").File(tmp_path / name, "w") as file:
            file["layers/dense/vars/0"] = np.full((4, 4), value)
        return tmp_path / name

    (tensor,) = tfckpt.open(write("old.weights.h5", 1.0)).values()
    by_rename(tmp_path / "old.weights.h5", write("new.weights.h5", 2.0))
    with pytest.raises(tfckpt.Error, match="has changed"):
        np.asarray(tensor)


def test_a_graph(tmp_path):
    run = shutil.copytree(EXAMPLE, tmp_path / "run")
    checkpoint = tfckpt.open(run)
    by_rename(run / "model.ckpt-200.meta", tfckpt.save(tfckpt.strip(run), tmp_path / "small") + ".meta")
    with pytest.raises(tfckpt.Error, match=r"\.meta: has changed"):
        tfckpt.save(checkpoint, tmp_path / "copy")


def test_a_file_that_is_rewritten_during_one_read(tmp_path):
    path = tmp_path / "m.safetensors"
    tensor = tfckpt.open(tfckpt.save({"w": np.ones(1 << 18)}, path))["w"]

    def rewrite(*_):
        with open(path, "r+b") as file:
            file.seek(-8, os.SEEK_END)
            file.write(bytes(8))
        os.utime(path, (0, 0))

    with tfckpt.progress(rewrite), pytest.raises(tfckpt.Error, match="has changed"):
        tfckpt.save({"w": tensor}, tmp_path / "out.npz")
    assert os.listdir(tmp_path) == ["m.safetensors"]


def test_a_new_mode_or_link_is_no_change(tmp_path):
    checkpoint = tfckpt.open(tfckpt.save(OLD, tmp_path / "m.npz"))
    (tmp_path / "m.npz").chmod(0o400)
    os.link(tmp_path / "m.npz", tmp_path / "backup")
    np.testing.assert_array_equal(checkpoint["a"], OLD["a"])

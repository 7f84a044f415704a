"""Files that a released tfckpt wrote open whole in every later one.

`released/N` holds version N of what tfckpt adds to formats that are not TensorFlow's. Never write those files
again: a change of format gets a folder of its own.
"""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from support import assert_same

NUMBERS = {
    "dense/kernel": np.arange(6, dtype=np.float32).reshape(2, 3),
    "dense/Kernel": np.array(-7, np.int64),
    "bfloat16": np.array([1.5, -2], ml_dtypes.bfloat16),
    "float4": np.array([0.5, -6], ml_dtypes.float4_e2m1fn),
    "int4": np.array([-8, 7], ml_dtypes.int4),
}
STRINGS = {"padded": np.array([b"a", b"bcd"], object), "unpadded": np.array([b"a\0", b"bc"], object)}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("1/model.npz", NUMBERS | STRINGS),
        ("1/arrays", NUMBERS | STRINGS),
        ("1/model.safetensors", NUMBERS),
        ("1/sharded", NUMBERS),
        ("2/arrays", NUMBERS | STRINGS),
        ("2/sharded", NUMBERS),
    ],
)
def test_opens_with_its_names_dtypes_and_values(name, expected):
    assert_same(tfckpt.load(Path(__file__).parent / "released" / name), expected)


@pytest.mark.parametrize(
    ("name", "out", "options"),
    [("arrays", "", {"format": "npy"}), ("sharded", "model.safetensors", {"shard_size": 16})],
)
def test_stored_checksums_still_let_force_replace_the_files(tmp_path, name, out, options):
    folder = shutil.copytree(Path(__file__).parent / "released/2" / name, tmp_path / name)
    tfckpt.save({"new": np.ones(1)}, folder / out, overwrite=True, **options)
    assert list(tfckpt.open(folder)) == ["new"]

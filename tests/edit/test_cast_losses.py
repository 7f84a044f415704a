"""`cast` rounds values, and loses none unless the user allows that."""

import numpy as np
import pytest

import tfckpt
from support import assert_same, cli

MOSTLY_SMALL = np.float32([1, 0, 2e9]).repeat([300_000, 400_000, 200_000]) * 1e-9  # several chunks
HARMED = [
    (np.float32([1e6, 1]), "float16", "1 of its values overflow"),
    (np.float32([np.finfo("f4").max]), "bfloat16", "overflow"),
    (np.float64([1e300]), "float32", "overflow"),
    (np.complex128([1e300j]), "complex64", "overflow"),
    (np.float32([500, 1]), "float8_e4m3fn", "overflow"),
    (MOSTLY_SMALL, "float16", "300,000 of its 500,000 nonzero values become zero"),
    (np.float32([2e-8, 1e-7, 2e-7]), "float16", "1 of its 3 nonzero values become zero"),
    (np.int64([2**40, 1]), "int32", "overflow"),
    (np.int8([-1]), "uint64", "overflow"),
    (np.uint64([2**63]), "int64", "overflow"),
    (np.int32([70_000]), "float16", "overflow"),
    (np.float32([0.3, 5, 6]), "int8", "1 of its 3 nonzero values become zero"),
    (np.float32([2**31]), "int32", "overflow"),
    (np.float16([np.nan]), "int32", "overflow"),
]
ROUNDED = [
    (np.float32([1e-9, 1, 1, 0, 0, 0]), "float16"),
    (np.random.default_rng(0).normal(0, 1e-3, 1 << 20).astype("f4"), "float16"),
    (np.float32([65_510, np.inf, np.nan]), "float16"),
    (np.float32([1e-9] * 3), "bfloat16"),
    (np.float32([0, -128, 127]), "int8"),
    (np.float16([60_000, -60_000]), "int32"),
    (np.int64([2**31 - 1, -(2**31)]), "int32"),
    (np.zeros((0, 2), "f4"), "float16"),
]


@pytest.mark.parametrize(("values", "dtype", "harm"), HARMED)
def test_a_named_tensor_is_refused_unless_lossy(tmp_path, values, dtype, harm):
    source = tfckpt.save({"w": values}, tmp_path / "old")
    with pytest.raises(tfckpt.EditError, match=f"'w' would lose values.*{harm}.*--lossy"):
        tfckpt.cast(source, dtype, "w")
    with pytest.warns(RuntimeWarning, match=harm) as caught:
        path = tfckpt.save(tfckpt.cast(source, dtype, "w", lossy=True), tmp_path / "new" / "m")
    assert (len(caught), tfckpt.open(path)["w"].tf_dtype) == (1, dtype)


@pytest.mark.parametrize(("values", "dtype"), ROUNDED)
def test_rounding_is_no_loss(tmp_path, values, dtype):
    cast = tfckpt.cast(tfckpt.save({"w": values}, tmp_path / "old"), dtype, "w")
    assert_same(cast, {"w": values.astype(cast["w"].dtype)})
    assert cast["w"].tf_dtype == dtype


def test_without_a_pattern_a_harmed_tensor_keeps_its_dtype(tmp_path):
    values = {"big": np.float32([1e6]), "tiny": np.float32([1e-9]), "plain": np.float32([0.5])}
    printed = cli("cast", tfckpt.save(values, tmp_path / "old"), "float16", "-o", tmp_path / "new").stdout
    assert "big stays float32" in printed
    assert "tiny stays float32" in printed
    assert_same(tfckpt.load(tmp_path / "new"), values | {"plain": np.float16([0.5])})


def test_a_partitioned_tensor_is_kept_whole(oldest_tf, tmp_path):
    old = oldest_tf("zoo.write", tmp_path / "old" / "m", "partitioned_mod", 6)
    table = next(tensor for tensor in tfckpt.open(old).values() if tensor.role == "weight" and tensor.shape == (7, 4))
    values = table.numpy()
    values[-1, -1] = 1e6
    old = tfckpt.save(tfckpt.assign(old, {table.name: values}), tmp_path / "big" / "m")
    new = tfckpt.save(tfckpt.cast(old, "float16"), tmp_path / "new" / "m")
    np.testing.assert_array_equal(tfckpt.open(new)[table.name], values)
    np.testing.assert_allclose(*(oldest_tf("editing.outputs", path, "output:0") for path in (new, old)), 0.02, 0.02)


@pytest.fixture(scope="module")
def beyond_float16(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("beyond")
    return folder, tf2("filling.save_beyond_float16", folder)


@pytest.mark.parametrize("name", ["saved", "m.h5", "checkpoint"])
def test_keras_loads_a_model_of_which_some_tensors_were_kept(tf2, beyond_float16, tmp_path, name):
    folder, expected = beyond_float16
    cast = tfckpt.cast(folder / name, "float16")
    if name == "checkpoint":  # the code gives the optimizer's settings their dtype
        cast = tfckpt.cast(cast, "float32", "optimizer")
    assert [cast[key].tf_dtype for key in ("plain/kernel", "huge/kernel")] == ["float16", "float32"]
    for answer in tf2("filling.run_after_cast", tfckpt.save(cast, tmp_path / name)):
        np.testing.assert_allclose(answer, expected, rtol=0.01)


def test_assign_refuses_values_that_the_dtype_cannot_hold(tmp_path):
    target = tfckpt.save({"w": np.float16([0])}, tmp_path / "m")
    with pytest.raises(tfckpt.EditError, match="overflow float16"):
        tfckpt.assign(target, {"w": np.float32([1e6])})

import json
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from support import cli


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")

    def compared(a, b, **tolerances):
        paths = [tfckpt.save({"x": x}, folder / name, overwrite=True) for name, x in (("a", a), ("b", b))]
        return tfckpt.diff(*paths, **tolerances)

    return compared


@pytest.mark.filterwarnings("ignore:strings are written")
def test_formats_agree(originals, tmp_path):
    npz = tfckpt.save(originals / "v2" / "model", tmp_path / "model.npz")
    for other in (originals / "v1" / "model", originals / "v2-sharded" / "model", npz):
        result = tfckpt.diff(originals / "v2" / "model", other)
        assert (result.ok, result.same) == (True, 8)
    assert "8 tensors the same" in cli("diff", originals / "v1-sharded", npz).stdout


def test_each_kind_of_difference(tmp_path):
    a = {"gone": 1, "same": 1.0, "shape": np.zeros(2), "type": np.int32(1), "value": np.float32([1, 2, 8])}
    b = {"new": 1, "same": 1.0, "shape": np.zeros(3), "type": np.int64(1), "value": np.float32([1, 1, 10])}
    paths = tfckpt.save(a, tmp_path / "a"), tfckpt.save(b, tmp_path / "b.safetensors")
    assert json.loads(cli("diff", *paths, "--json", status=1).stdout) == {
        "ok": False,
        "added": ["new"],
        "removed": ["gone"],
        "reshaped": [{"name": "shape", "a": [2], "b": [3]}],
        "retyped": [{"name": "type", "a": "int32", "b": "int64"}],
        "changed": [{"name": "value", "count": 2, "size": 3, "max_abs": 2.0, "max_rel": 0.5, "nonfinite": 0}],
        "same": 1,
    }
    assert "1 added, 1 removed, 1 reshaped, 1 retyped, 1 changed" in cli("diff", *paths, status=1).stdout


def test_the_rule_for_nan_and_infinity(compare):
    nan, inf = np.nan, np.inf
    assert compare([nan, inf, -inf, 0.0], [-nan, inf, -inf, -0.0]).ok
    (changed,) = compare([nan, inf, inf, 1.0, nan, 1.0], [1.0, -inf, nan, inf, nan, 1.5], rtol=1e9, atol=1e9).changed
    assert (changed.count, changed.nonfinite, changed.max_abs) == (4, 4, 0.5)
    assert compare([1e308], [-1e308])["changed"][0]["count"] == 1


def test_tolerances(compare):
    values = np.linspace(1, 100, 300_000, dtype=np.float32)
    narrow = values.astype(ml_dtypes.bfloat16)
    (changed,) = compare(values, narrow).changed
    assert changed.max_abs == np.abs(values - narrow.astype(np.float32)).max()
    assert compare(values, narrow, atol=changed.max_abs).ok
    assert compare(values, narrow, rtol=changed.max_rel * 1.001).ok
    assert not compare(values, narrow, rtol=changed.max_rel * 0.999).ok
    assert not compare(narrow.astype(np.float32), narrow).ok
    with pytest.raises(tfckpt.UsageError):
        compare(1, 1, rtol=-1)


@given(st.integers(-(2**63), 2**63 - 2), st.sampled_from([np.int64, np.uint64, np.float64]), st.booleans())
def test_long_integers_are_compared_exactly(compare, value, dtype, far):
    other = dtype(abs(value + 1) if far or dtype is np.uint64 else value + 1)
    gap = abs(Fraction(other.item()) - value)
    found = [item.max_abs for item in compare(np.int64(value), other).changed]
    assert found == ([pytest.approx(float(gap), rel=1e-15)] if gap else [])


def test_strings_booleans_and_complex_numbers(compare):
    (changed,) = compare(np.array([b"a", b"b\0"], object), np.array([b"a", b"b"], object)).changed
    assert (changed.count, changed.max_abs) == (1, None)
    assert compare(b"1", 1).changed[0].count == 1
    assert compare([True, False], [True, True]).changed[0].max_abs == 1
    assert compare(np.uint8(0), np.uint8(255)).changed[0].max_abs == 255
    assert compare(np.complex64(3j), np.complex64(4)).changed[0].max_abs == 5


def test_damage_is_no_difference(copy, originals, flip):
    prefix = copy("v2")
    flip(prefix.with_name("model.data-00000-of-00001"), 0)
    assert "'layer0/kernel' fails its checksum" in cli("diff", originals / "v2", prefix, status=2).stderr

import json
import math
import pickle
import subprocess
import sys
import tracemalloc
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, strategies as st

import tfckpt
from support import EXAMPLE, cli
from tfckpt._storage.tensors.dtypes import BY_NAME

NUMERIC = [dtype for dtype in BY_NAME.values() if dtype.itemsize and not dtype.quantized]


def of(values, **options):
    return tfckpt.stats({"x": values}, **options)["x"]


def assert_exact(values):
    found = of(values, bins=7)
    exact = {Fraction(value): count for value, count in Counter(values.tolist()).items()}
    mean, peak = sum(value * count for value, count in exact.items()) / len(values), max(map(abs, exact))
    variance = sum((value - mean) ** 2 * count for value, count in exact.items()) / len(values)
    tiny = Fraction(5e-324)
    assert (found.min, found.max) == (min(exact), max(exact))
    assert abs(Fraction(found.mean) - mean) <= peak / 10**15 + tiny
    slack = Fraction(found.std) / 10**12 + tiny
    assert max(Fraction(found.std) - slack, 0) ** 2 <= variance <= (Fraction(found.std) + slack) ** 2
    assert sum(found.histogram) == len(values)
    assert found.histogram[0] and found.histogram[-1]


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_any_floats_match_exact_arithmetic(values):
    assert_exact(np.array(values))


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=20))
def test_any_integers_match_exact_arithmetic(values):
    assert_exact(np.array(values, np.int64))


@pytest.mark.parametrize(
    "values",
    [
        np.array([sys.float_info.max, -sys.float_info.max]),
        np.array([5e-324, 0, 1e-320]),
        np.array([1.0, 1.0, np.nextafter(1.0, 2)]),
        np.array([2**64 - 1, 2**64 - 2, 2**64 - 4], np.uint64),
        np.array([-(2**63), 1 - 2**63], np.int64),
        1e15 + np.arange(70_000) % 3,
        np.repeat([1e300, 1e-300], 66_000),
    ],
    ids=["largest", "denormal", "one-ulp", "uint64", "int64", "offset-in-pieces", "scales-in-pieces"],
)
def test_hard_cases_match_exact_arithmetic(values):
    assert_exact(values)


@pytest.mark.parametrize("dtype", NUMERIC, ids=lambda dtype: dtype.name)
def test_every_dtype(dtype, tmp_path):
    path = tfckpt.save({"x": np.array([0, 1, 1, 1]).astype(dtype.numpy)}, tmp_path / "m")
    found = tfckpt.stats(path, bins=2)["x"]
    assert (found.min, found.max, found.mean, found.zeros, found.histogram) == (0, 1, 0.75, 1, (1, 3))
    assert found.std == pytest.approx(math.sqrt(3) / 4)


def test_histogram_matches_numpy_over_many_chunks(tmp_path):
    values = np.random.default_rng(0).normal(size=3_000_000).astype(np.float32)
    path = tfckpt.save({"x": values}, tmp_path / "m")
    tracemalloc.start()
    found = tfckpt.stats(path, "x", bins=30)["x"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert list(found.histogram) == np.histogram(values.astype(np.float64), 30)[0].tolist()
    assert found.std == pytest.approx(values.std(dtype=np.float64), rel=1e-13)
    assert pickle.loads(pickle.dumps(found)) == found


def test_values_that_are_not_finite_are_counted_apart():
    found = of(np.array([np.nan, np.inf, -np.inf, -0.0, 4.0]), bins=2)
    assert (found.nan, found.inf, found.zeros, found.mean, found.histogram) == (1, 2, 1, 2.0, (1, 1))
    found = of(np.array([3 + 4j, complex(np.inf, np.nan), complex(0, np.inf)]))
    assert (found.max, found.nan, found.inf) == (5.0, 1, 1)


def test_ls_stats_is_strict_json_for_every_kind_of_tensor(tmp_path):
    tensors = {"empty": np.zeros((0, 3)), "nan": np.full(2, np.nan), "text": b"a", "w": np.array([0.0, 2.0])}
    path = tfckpt.save(tensors, tmp_path / "m")
    listed = json.loads(cli("ls", path, "--stats", "--json").stdout, parse_constant=pytest.fail)["tensors"]
    assert [(t["mean"], t["nan"], t["zeros"]) for t in listed] == [(None, 0, 0), (None, 2, 0), (None, 0, 0), (1, 0, 1)]
    header, row = cli("ls", path, "w", "--stats").stdout.splitlines()[:2]
    assert header.split()[-7:] == ["min", "max", "mean", "std", "zeros", "nan", "inf"]
    assert row.split()[-7:] == ["0", "2", "1", "1", "1", "0", "0"]


def test_damage_is_an_error(tmp_path):
    path = tfckpt.save({"x": np.ones(4)}, tmp_path / "m")
    (tmp_path / "m.data-00000-of-00001").write_bytes(np.arange(4.0).tobytes())
    with pytest.raises(tfckpt.CorruptError, match="'x' fails its checksum"):
        tfckpt.stats(path)


def test_plain_ls_imports_no_numpy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "tfckpt", "ls", EXAMPLE], capture_output=True)
    assert done.returncode == 0
    assert b"click" in done.stderr and b"numpy" not in done.stderr


def test_show_draws_a_histogram_of_what_it_prints(tmp_path, monkeypatch):
    path = tfckpt.save({"x": np.array([0] * 8 + [1] * 4 + [3, 100])}, tmp_path / "m")
    monkeypatch.setenv("PYTHONIOENCODING", "utf-8")
    assert "0 |█▄ ▁| 3  mean 0.5385" in cli("show", path, "x[:13]", encoding="utf-8").stdout
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "0 |@= .| 3" in cli("show", path, "x[:13]").stdout

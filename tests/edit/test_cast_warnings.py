"""`cast` says when a tensor loses most of its values."""

import warnings

import numpy as np
import pytest

import tfckpt


def warnings_of(values, dtype, tmp_path):
    tfckpt.save({"w": np.float32(values)}, tmp_path / "old")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tfckpt.save(tfckpt.cast(tmp_path / "old", dtype, "w"), tmp_path / "new")
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(("dtype", "small"), [("int8", 0.3), ("float16", 1e-9), ("float8_e4m3fn", -1e-5)])
def test_most_values_become_zero(tmp_path, dtype, small):
    values = np.repeat([small, 0, 2], [300_000, 400_000, 200_000])  # several chunks, and one warning
    (message,) = warnings_of(values, dtype, tmp_path)
    assert message.startswith(f"'w': 300,000 of its 500,000 nonzero values become zero in {dtype}")


@pytest.mark.parametrize(
    ("dtype", "values"), [("float16", [1e-9, 1, 1, 0, 0, 0]), ("bfloat16", [1e-9] * 3), ("int8", [0, 0])]
)
def test_a_few_small_values_are_no_news(tmp_path, dtype, values):
    assert warnings_of(values, dtype, tmp_path) == []

"""The values that the page shows, and what it says of them."""

import ast
import contextlib
import json
import os
import shlex
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from pages import card, copied, pointed_at
from support import EXAMPLE, ROOT
from tfckpt._cli.main import cli
from tfckpt._view.pictures import Picture, colour_scale

RANDOM = np.random.default_rng(0)


def test_small_tensors_show_their_exact_values(visit, saved):
    small = RANDOM.normal(size=(2, 3)).astype(np.float32)
    scalars = {"decay": np.float32(0.99999), "total": np.float32(44657.25), "large": np.float64(1234567890.0625)}
    page = visit(saved({**scalars, "small": small, "on": [True, False], "words": np.array([b"a\nb", b"\xff"], object)}))
    for name, text in (("decay", "0.99999"), ("total", "44657.25"), ("large", "1234567890.0625")):
        assert card(page, name).inner_text().split() == [name, text]
        card(page, name).click()
        assert page.inner_text("#panel .values") == text

    def copy(name):
        card(page, name).click()
        return copied(page, page.get_by_label(f"Copy the values of {name}"))

    np.testing.assert_array_equal(np.array(json.loads(copy("small")), np.float32), small)
    assert json.loads(copy("on")) == [True, False]
    assert ast.literal_eval(copy("words")) == ["a\nb", b"\xff"]
    page.click("#tab-tensors")
    assert page.locator("#rows tr", has_text="decay").inner_text().split().count("0.99999") == 3
    assert page.evaluate("[0.99999, 44657.25, 0.123456].map((value) => numberText(value))") == [
        *("0.99999", "44657.3", "0.1235")
    ]


def test_a_tile_says_which_of_its_tensors_is_flagged(visit, saved):
    ones, zeros, broken = np.ones((3, 3)), np.zeros((3, 3)), np.full((3, 3), np.nan)
    tensors = {"a/kernel": zeros, "a/bias": ones[0], "b/kernel": ones, "b/bias": broken[0], "c/kernel": ones}
    page = visit(saved({**tensors, "c/bias": ones[0], "c/kernel/Adam": broken, "d/kernel": zeros, "d/bias": zeros[0]}))
    assert page.locator(".card .badge").all_inner_texts() == [
        "kernel: all zero",
        "bias: NaN",
        "1 slot: NaN",
        "all zero",
    ]


def test_a_heat_map_gives_each_value_and_the_first_nan(visit, saved):
    values = RANDOM.normal(size=(2, 150, 200)).astype(np.float32)
    values[1, 70, 3] = values[1, 149, 199] = np.nan
    page = visit(path := saved({"it's/w": values}))
    page.locator(".card").click()
    for across, down in ((0.001, 0.001), (0.5, 0.3), (0.2, 0.99)):
        index, value = pointed_at(page, page.locator(".heat"), across, down)
        assert np.float32(value) == values[index]
        assert (index[2] / 200, (index[0] * 150 + index[1]) / 300) == pytest.approx((across, down), abs=0.03)
    assert "2, first at [1, 70, 3]" in page.inner_text(".facts")
    assert page.inner_text(".scale.alarm") == "NaN or Inf"
    command = shlex.split(copied(page, page.get_by_label("Copy the command")))
    with contextlib.chdir(os.path.dirname(path)):
        printed = CliRunner().invoke(cli, [*command[1:], "--json"]).stdout
    assert json.loads(printed)["tensors"][0]["name"] == "it's/w"


def test_a_convolution_with_one_output_is_one_filter_and_can_be_enlarged(visit, published):
    page, kernel = visit(published("srcnn")), np.asarray(tfckpt.open(published("srcnn"))["w3"])
    card(page, "Conv2D_2").click()
    assert "1 filter, 32 channels" in page.inner_text("#panel") and "32 filters" not in page.inner_text("#panel")
    page.get_by_label("Enlarge number 7").click()
    assert page.locator(".enlarged canvas").bounding_box()["width"] > 250
    index, value = pointed_at(page, page.locator(".enlarged canvas"), 0.9, 0.3)
    assert (index, np.float32(value)) == ((1, 4, 7, 0), kernel[1, 4, 7, 0])


@pytest.mark.parametrize(
    ("shape", "axes", "caption", "order"),
    [
        ((5, 2, 4, 3), "OHWI", "5 filters, 3 channels as RGB", (0, 1, 2, 3)),
        ((1, 2, 3, 5), "?HWI", "5 filters", (3, 1, 2, 0)),
    ],
)
def test_the_filters_of_a_tflite_kernel(shape, axes, caption, order):
    values = RANDOM.normal(size=shape)
    picture = Picture(shape, "float", 4096, axes)
    list(picture.watch([values.reshape(-1)]))
    assert picture.plan.caption == caption
    np.testing.assert_array_equal(picture.values, values.transpose(order))


def test_a_quantized_tensor_says_how_it_is_stored(visit):
    page = visit(ROOT / "tests" / "run" / "by_mediapipe.tflite")
    page.click("#tab-tensors")
    page.locator("#rows tr", has_text="216 B").filter(has_text="float32 from int8 per channel").click()
    assert "float32 from int8 per channel · 8" in page.inner_text("#panel")


def test_a_transposed_kernel_has_its_filters_on_the_third_axis():
    values = RANDOM.normal(size=(2, 2, 5, 4))
    picture = Picture(values.shape, "float", 4096, "HWOI")
    list(picture.watch([values.reshape(-1)]))
    assert picture.plan.caption == "5 filters, channel 0 of 4"
    np.testing.assert_array_equal(picture.values, values[..., :1].transpose(2, 0, 1, 3))


@pytest.mark.parametrize(
    "values",
    [
        1 + RANDOM.normal(size=64) / 1000,
        np.append(RANDOM.normal(size=500), 1e6),
        np.append(1 + RANDOM.normal(size=9) / 100, -300),
        np.append(np.zeros(500), RANDOM.normal(size=20)),
    ],
    ids=["near one", "an outlier", "both", "sparse"],
)
def test_the_colours_tell_the_bulk_of_the_values_apart(values):
    centre, reach, clipped = colour_scale(values)
    shares = (values[values != 0] - centre) / reach
    assert np.ptp(np.quantile(shares, [0.25, 0.75])) > 0.2
    assert clipped == (np.abs(shares).max() > 1)


def test_the_cause_of_damage_is_told_once_at_the_top(visit, tmp_path):
    folder = shutil.copytree(EXAMPLE, tmp_path / "run")
    (folder / "model.ckpt-200.data-00000-of-00001").unlink()
    with pytest.warns(UserWarning):
        page = visit(folder)
    page.locator(".card.dense").first.click()
    assert page.inner_text("body").count("put it beside the .index") == 1
    assert "put it beside the .index" in page.inner_text("#trouble") and "tfckpt verify" in page.inner_text("#trouble")
    assert page.locator("#trouble").bounding_box()["y"] < page.locator("#canvas").bounding_box()["y"]

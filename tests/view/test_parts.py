"""What the page is made from, without a browser."""

import base64
import itertools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tfckpt
from support import EXAMPLE, cli
from tfckpt._view.layout import lay_out
from tfckpt._view.pictures import Picture


@settings(max_examples=200)
@given(st.sets(st.tuples(st.integers(0, 14), st.integers(0, 14)).filter(lambda edge: edge[0] != edge[1]), max_size=20))
def test_a_layout_places_everything_once_and_every_edge_steps_a_row_at_a_time(edges):
    parts, paths = lay_out(15, tuple(sorted(edges)))
    placed = [(item, depth) for rows in parts for depth, row in enumerate(rows) for item in row]
    rank = dict(placed)
    assert len(rank) == len(placed) and set(range(15)) <= set(rank)
    for edge in edges:
        assert (paths[edge][0], paths[edge][-1]) == edge
        assert {rank[b] - rank[a] for a, b in itertools.pairwise(paths[edge])} in ({1}, {-1})


@pytest.mark.parametrize(
    ("shape", "kind", "expected"),
    [
        ((3, 2, 3, 4), "colour", lambda x: x.transpose(3, 0, 1, 2)),
        ((3, 2, 5, 4), "filters", lambda x: x[:, :, :1].transpose(3, 0, 1, 2)),
        ((3, 2, 5, 1), "depthwise", lambda x: x.transpose(2, 0, 1, 3)),
        ((1, 1, 7, 9), "matrix", lambda x: x[0, 0]),
        ((1, 255), "vector", lambda x: x[0, ::2]),
    ],
)
def test_a_picture_holds_the_values_that_it_claims(shape, kind, expected):
    values = np.random.default_rng(0).normal(size=shape)
    picture = Picture(shape, "float", 4096)
    list(picture.watch(np.array_split(values.reshape(-1), 5)))
    found, dimensions, peak, text = picture.row()[:4]
    levels = np.frombuffer(base64.b64decode(text), np.int8).reshape(dimensions)
    assert found == kind
    np.testing.assert_allclose(levels * (peak / 127), expected(values), atol=peak / 250)


def test_nothing_is_overwritten_unasked_and_an_input_never(tmp_path):
    folder, out = shutil.copytree(EXAMPLE, tmp_path / "run"), tmp_path / "page.html"
    out.write_text("mine")
    assert "--force" in cli("view", folder, "-o", out, status=2).stderr
    assert out.read_text() == "mine"
    cli("view", folder, "-o", out, "--force")
    assert out.read_text("utf-8").startswith("<!doctype html>")
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        tfckpt.view(folder, folder / "model.ckpt-200.meta", overwrite=True)


def test_the_browser_opens_only_without_an_output_and_tensorflow_is_not_needed(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit(9)")
    (tmp_path / "browse.py").write_text("import sys; open('opened', 'w').write(sys.argv[1])")
    environment = {**os.environ, "BROWSER": f"{sys.executable} browse.py %s", "TMPDIR": str(tmp_path)}
    cli("view", EXAMPLE, "-o", "page.html", cwd=tmp_path, env=environment)
    assert not (tmp_path / "opened").exists()
    written = Path(cli("view", EXAMPLE, cwd=tmp_path, env=environment).stderr.split("wrote ")[1].strip())
    assert (tmp_path / "opened").read_text() == written.as_uri()
    assert written.stat().st_size > 10_000


def test_a_checkpoint_with_an_empty_name_is_titled_after_its_folder(tmp_path):
    (tmp_path / "tagger").mkdir()
    for file in EXAMPLE.glob("model.ckpt-200.*"):
        shutil.copyfile(file, tmp_path / "tagger" / file.suffix)
    tfckpt.view(tmp_path / "tagger", tmp_path / "page.html")
    assert "<title>tagger " in (tmp_path / "page.html").read_text()

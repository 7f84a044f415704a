"""Small graphs and picture files, and `tfckpt run` on them."""

import json

import numpy as np
from click.testing import CliRunner
from PIL import Image

from tfckpt._cli import main
from tfckpt._graph.graph import Graph
from tfckpt._graph.ops.build import Builder
from tfckpt._storage.tensors.dtypes import BY_NAME
from tfckpt._writers.graph_def import to_graph_def

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), "uint8")


def run(*arguments):
    done = CliRunner().invoke(main.cli, ["run", *map(str, arguments), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout), done.stderr


def values(*arguments):
    return np.array(run(*arguments)[0]["results"][0]["value"])


def model(folder, shape, dtype="float32", compute=lambda build, x: build.op("Identity", x, name="y")):
    graph = Graph()
    compute(Builder(graph), Builder(graph).placeholder("x", BY_NAME[dtype], shape))
    (folder / "model.pb").write_bytes(to_graph_def(graph).SerializeToString())
    return folder / "model.pb", "--fetch", "y"


def picture(path, pixels=PIXELS, **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    Image.fromarray(pixels).save(path, **options)
    return path


def scenes(count, size=16):
    """Pictures in 0..1 with the statistics of photographs: bright or dark, smooth, and a little grainy."""
    random = np.random.default_rng(0)
    coarse = random.normal(0, 0.17, (count, 4, 4, 1)) + random.normal(0, 0.06, (count, 4, 4, 3))
    smooth = coarse.repeat(size // 4, 1).repeat(size // 4, 2)
    light = random.normal(0.46, 0.17, (count, 1, 1, 1)) + np.array([0.03, 0, -0.04])
    return np.clip(light + smooth + random.normal(0, 0.03, smooth.shape), 0, 1).astype("float32")

"""A format is one record and one source. This one is made up: a JSON file of dense layers."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from exported import torch_answers, torch_model
from support import EXAMPLE, assert_agrees, needed
from tfckpt._cli.main import cli
from tfckpt._graph.graph import Graph
from tfckpt._graph.network import Network, Saved, Signature
from tfckpt._graph.ops.build import Builder
from tfckpt._model.files.formats import FORMATS, Format, imported
from tfckpt._readers.source import ModelSource
from tfckpt._storage.formats.interface import Opened
from tfckpt._storage.io.staging import staged_file
from tfckpt._storage.tensors.data import InMemory
from tfckpt._storage.tensors.dtypes import BY_NAME


class DenseSource(ModelSource):
    def __init__(self, file, activations):
        self.file, self.activations = file, activations

    def network_for(self, data):
        build, float32 = Builder(Graph("", self.file)), BY_NAME["float32"]
        first = next(iter(self.activations))
        y = x = build.placeholder("x", float32, (None, data[f"{first}/kernel"].shape[0]))
        weights = {key: build.variable(key, key, float32, tensor.shape) for key, tensor in data.items()}
        for name, activation in self.activations.items():
            layer = build.within(name)
            y = layer.op("BiasAdd", layer.op("MatMul", y, weights[f"{name}/kernel"]), weights[f"{name}/bias"])
            if activation not in ("Relu", "Tanh"):
                raise tfckpt.UnsupportedError(f"has the unknown activation {activation!r}", file=self.file)
            y = layer.op(activation, y)
        network = Network("dense", build.graph)
        network.signatures = {"serving_default": Signature({"x": x.name}, {"y": y.name})}
        handles = {key: value.node.inputs[0] for key, value in weights.items()}
        network.saved = [Saved(key, None, handle.node, handle, None) for key, handle in handles.items()]
        return network


def read_dense(file):
    layers = json.loads(file.read_all(1 << 20))["dense"]
    data = {
        f"{name}/{part}": InMemory(np.float32(layer[part]))
        for name, layer in layers.items()
        for part in ("kernel", "bias")
    }
    return Opened(data, file, (file,), DenseSource(file, {name: layer["activation"] for name, layer in layers.items()}))


DENSE = Format("Dense JSON", (".dense.json",), lambda probe: b'"dense"' in probe.head, f"{__name__}:read_dense")

_RANDOM = np.random.default_rng(0)
SHAPES = {"head/bias": (2,), "head/kernel": (5, 2), "hidden/bias": (5,), "hidden/kernel": (3, 5)}
WEIGHTS = {key: np.float32(_RANDOM.normal(size=shape)) for key, shape in SHAPES.items()}
X = np.float32(_RANDOM.normal(size=(4, 3)))
HIDDEN = np.maximum(X @ WEIGHTS["hidden/kernel"] + WEIGHTS["hidden/bias"], 0)
Y = np.tanh(HIDDEN @ WEIGHTS["head/kernel"] + WEIGHTS["head/bias"])


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMATS, "dense", DENSE)
    layers = {"hidden": {"activation": "Relu"}, "head": {"activation": "Tanh"}}
    for key, values in WEIGHTS.items():
        name, part = key.split("/")
        layers[name][part] = values.tolist()
    path = tmp_path / "download" / "tiny.dense.json"
    path.parent.mkdir()
    path.write_text(json.dumps({"dense": layers}))
    return path


def command(*arguments):
    """The command line in this process, where the format is registered."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def answer(path, **options):
    with tfckpt.restore(path, **options) as restored:
        return restored.run("y", {"x": X})


def test_every_function_in_the_table_exists():
    functions = [function for format in FORMATS.values() for function in (format.reader, format.writer) if function]
    assert len(functions) > 10 and all(callable(imported(function)) for function in functions)


@pytest.mark.parametrize(
    ("ending", "own", "other"), [("npz", "npy", "safetensors"), ("safetensors", "safetensors", "npy")]
)
def test_only_the_format_that_is_met_is_imported(tmp_path, ending, own, other):
    path = tfckpt.save(WEIGHTS, tmp_path / f"model.{ending}")
    program = "import sys, tfckpt; tfckpt.open(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program, path], text=True).split()
    assert f"tfckpt._storage.formats.{own}" in modules
    assert {f"tfckpt._storage.formats.{other}", "tfckpt._model.files.keras.reader"}.isdisjoint(modules)


def test_a_graph_that_the_user_supplies_replaces_the_files_own(model):
    outputs = tfckpt.describe(tfckpt.open(model, graph=EXAMPLE)).outputs
    assert [output.name for output in outputs] == [output.name for output in tfckpt.describe(EXAMPLE).outputs]


def test_it_is_found_by_content_in_a_folder_and_in_an_archive(model, tmp_path):
    archive = shutil.make_archive(tmp_path / "model", "zip", model.parent)
    for path in (model, model.parent, tmp_path, archive, shutil.copy(model, tmp_path / "renamed")):
        checkpoint = pickle.loads(pickle.dumps(tfckpt.open(path)))
        assert (checkpoint.format, list(checkpoint)) == ("dense", list(WEIGHTS))


def test_the_verbs_that_read_it(model, tmp_path):
    assert "hidden/kernel" in command("ls", model)
    shown = json.loads(command("show", model, "head/bias", "--json"))["tensors"][0]["values"]
    assert_agrees(np.float32(shown), WEIGHTS["head/bias"])
    for name in ("copy.npz", "copy.safetensors", "copy"):
        command("convert", model, "-o", tmp_path / name)
        assert tfckpt.diff(model, tmp_path / name).ok and tfckpt.match(tmp_path / name, model).ok
    assert not tfckpt.diff(model, tfckpt.assign(model, {"head/bias": np.zeros(2, np.float32)})).ok
    assert tfckpt.verify(model).ok
    described = json.loads(command("graph", model, "--json"))
    assert [(end["name"], end["shape"]) for end in described["outputs"]] == [("head/Tanh", [None, 2])]
    command("view", model, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Dense JSON" in page and "head/Tanh" in page


def test_match_pairs_its_layers_with_those_of_other_names(model, tmp_path):
    renamed = {key.replace("hidden", "fc1").replace("head", "fc2"): values for key, values in WEIGHTS.items()}
    pairs = tfckpt.match(tfckpt.save(renamed, tmp_path / "other.npz"), model).pairs
    assert {pair.source: pair.target for pair in pairs} == dict(zip(renamed, WEIGHTS, strict=True))


def test_verify_reads_its_graph(model):
    model.write_text(model.read_text().replace("Tanh", "Unheard"))
    assert ["Unheard" in problem.message for problem in tfckpt.verify(model).problems] == [True]


def test_it_runs(model):
    assert_agrees(answer(model, engine="onnx"), Y)


@pytest.mark.parametrize(("to", "name"), [("saved_model", "out"), ("frozen", "out.pb")])
def test_exports_to_tensorflow(model, tmp_path, to, name):
    exported = tfckpt.export(model, tmp_path / name, to=to)
    with tfckpt.restore(exported.path, engine="onnx") as restored:
        assert_agrees(restored.run(exported.outputs[0].name, {exported.inputs[0].name: X}), Y)


def test_export_to_onnx(model, tmp_path):
    session = needed("onnxruntime").InferenceSession(tfckpt.export(model, tmp_path / "out.onnx").path)
    assert_agrees(session.run(["y"], {"x": X})[0], Y)


def test_export_to_pytorch(model, tmp_path):
    tfckpt.export(model, tmp_path / "out", to="torch")
    assert_agrees(torch_answers(torch_model(tmp_path / "out"), X)[0], Y)


def test_an_edit_gives_the_tensors_alone_and_says_so(model, tmp_path):
    assert "the result holds its tensors alone" in command("resize", model, "head/kernel=-1,4", "-o", tmp_path / "wide")
    edited = tfckpt.open(tmp_path / "wide")
    assert (edited["head/kernel"].shape, edited["head/bias"].shape) == ((5, 4), (4,))
    with pytest.raises(tfckpt.NotFoundError, match="has no graph"):
        tfckpt.restore(tfckpt.drop(model, "head/*"))
    with pytest.raises(tfckpt.UsageError, match=r"ending of a Dense JSON file.*tfckpt writes none"):
        tfckpt.save(edited, tmp_path / "wide.dense.json")


def test_the_way_to_keep_the_graph_that_the_note_gives(model, tmp_path):
    whole = tfckpt.export(model, tmp_path / "whole", to="saved_model").path
    assert answer(tfckpt.resize(whole, {"head/kernel": (-1, 4)}), engine="onnx").shape == (4, 4)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["rename", "^head/", "top/"], {key.replace("head", "top"): values for key, values in WEIGHTS.items()}),
        (["drop", "head/*"], {key: values for key, values in WEIGHTS.items() if key.startswith("hidden")}),
        (["cast", "float16"], {key: np.float16(values) for key, values in WEIGHTS.items()}),
        (["strip"], WEIGHTS),
        (["repair"], WEIGHTS),
    ],
    ids=["rename", "drop", "cast", "strip", "repair"],
)
def test_the_verbs_that_write_a_copy(model, tmp_path, arguments, expected):
    command(arguments[0], model, *arguments[1:], "-o", tmp_path / "out.npz")
    np.testing.assert_equal(tfckpt.load(tmp_path / "out.npz"), expected)


def test_numbered_files_are_averaged_as_a_run(model, tmp_path):
    for step in (1, 2):
        shutil.copy(model, tmp_path / f"step-{step}.dense.json")
    command("average", tmp_path, "--last", 2, "-o", tmp_path / "out.npz")
    np.testing.assert_equal(tfckpt.load(tmp_path / "out.npz"), WEIGHTS)


def test_freeze_and_run_on_the_command_line(model, tmp_path):
    np.save(tmp_path / "x.npy", X)
    command("freeze", model, "-o", tmp_path / "frozen.pb")
    for number, path in enumerate([model, tmp_path / "frozen.pb"]):
        command("run", path, "--engine", "onnx", "--feed", f"x={tmp_path}/x.npy", "-o", tmp_path / f"{number}.npz")
        assert_agrees(*tfckpt.load(tmp_path / f"{number}.npz").values(), Y)


def write_names(tensors, target, overwrite):
    with staged_file(target, overwrite, tensors.inputs()) as out:
        out.write(" ".join(tensors.data).encode())


def test_a_record_with_a_writer_takes_over_an_ending_that_was_refused(tmp_path, monkeypatch):
    record = Format("Names", (".gguf",), writer=f"{__name__}:write_names", saved_as="names")
    monkeypatch.setitem(FORMATS, "names", record)
    tfckpt.save(WEIGHTS, tmp_path / "out.gguf")
    assert (tmp_path / "out.gguf").read_text().split() == list(WEIGHTS)

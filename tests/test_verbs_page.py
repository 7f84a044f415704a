"""Each cell of the table in docs/verbs.md is tried."""

import click
import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from support import ROOT
from tfckpt._cli.main import cli

FILES = {
    "TF1 checkpoint": "tf1",
    "TF2 checkpoint": "tf2",
    "TF1 SavedModel": "tf1_saved_model",
    "TF2 SavedModel": "tf2_saved_model",
    "Frozen graph": "frozen.pb",
    "Keras model": "model.keras",
    "TFLite, TF.js": "lite.tflite web",
    "Keras weights": "model.weights.h5",
    "Arrays": "arrays.npz",
}
EDITS = {
    "resize": "{kernel}={wider}",
    "rename": "{scope} scores",
    "drop": "{bias}",
    "strip": "",
    "cast": "float16",
    "assign": "{bias}=bias.npy",
    "average": "{file}",
}
OTHERS = {
    "ls": "",
    "show": "{kernel}",
    "convert": "-o out.safetensors",
    "verify": "",
    "repair": "-o {out}",
    "diff": "{file}",
    "match": "{folder}/tf1",
    "view": "-o out.html",
    "graph": "",
    "run": "--feed x={folder}/x.npy",
    "freeze": "-o out.pb",
    **{f"export --to {to}": "-o out" for to in ("onnx", "torch", "saved_model")},
    "export --to keras": "-o out.keras",
}


def table():
    lines = [line for line in (ROOT / "docs" / "verbs.md").read_text().split("\n\n") if line.startswith("| Verb |")]
    header, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines[0].splitlines())
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


@pytest.fixture(scope="module")
def folder(tf2, need, tmp_path_factory):
    need("h5py"), need("onnxruntime")
    folder = tmp_path_factory.mktemp("kinds")
    tf2("every_kind.write", folder)
    return folder


def outcome(verb, file):
    source = tfckpt.open(file)
    shapes = [(2, 3) if source.format == "tflite" else (3, 2), (2,)]
    kernel, bias = (next(t for t in source.values() if t.role == "weight" and t.shape == s) for s in shapes)
    out = file.name if file.name.startswith("model.") else "out"
    scope = "layer_with_weights-1" if file.name == "tf2" else "dense_1" if "weights" in file.name else "^head"
    scope = f"^{kernel.name}" if source.format == "tflite" else scope
    arguments = f"{EDITS[verb]} -o {{out}}" if verb in EDITS else OTHERS[verb]
    names = {"kernel": kernel.name, "bias": bias.name, "scope": scope, "file": file, "folder": file.parent, "out": out}
    names["wider"] = ",".join(str(5 if size == 2 else size) for size in kernel.shape)
    np.save("bias.npy", np.zeros(2, "f"))
    name, *options = verb.split()
    options += ["--save-map", "map.json"] if verb == "match" else []  # it then exits with 0
    result = CliRunner().invoke(cli, [name, str(file), *options, *(a.format(**names) for a in arguments.split())])
    if verb == "drop" and isinstance(result.exception, tfckpt.EditError):
        slots = [t.name for t in source.values() if t.role == "optimizer"]
        return "unneeded" if tfckpt.drop(source, slots)._contents.network else "no"
    if isinstance(result.exception, tfckpt.Error):
        return "no"
    assert result.exit_code == 0, (verb, result.output, result.exception)
    return "tensors" if verb in EDITS and tfckpt.open(out)._contents.network is None else "yes"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind, names in FILES.items() for name in names.split()])
def test_the_table_is_true(folder, tmp_path, monkeypatch, kind, name):
    found = {}
    for number, verb in enumerate(table()):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        found[verb] = outcome(verb, folder / name)
    assert found == {verb: row[kind] for verb, row in table().items()}


def test_the_table_has_every_verb():
    assert {verb.split()[0] for verb in table()} == set(cli.list_commands(click.Context(cli)))

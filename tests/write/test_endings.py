"""An output is never written under the ending of another format."""

import pytest

import tfckpt
from support import EXAMPLE, cli


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("m.tflite", "export .*ckpt-200 --to saved_model"),
        ("M.PT", "export .*ckpt-200 --to torch"),
        ("m.pth", "--layout torch"),
        ("m.onnx", "export .*ckpt-200 -o .*onnx"),
        ("m.pb", "export .*ckpt-200 -o .*pb"),
        ("m.gguf", "writes none"),
        ("m.pkl", r"\.npz"),
        ("m.ckpt.meta", "PREFIX.meta"),
        ("m.tar.gz", "pack"),
        ("pytorch_model.bin", r"\.safetensors"),
        ("model.json", "Leave the ending out"),
    ],
)
def test_save_refuses_it_and_says_what_to_do(tmp_path, name, advice):
    with pytest.raises(tfckpt.UsageError, match=advice):
        tfckpt.save(EXAMPLE, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["model.ckpt-100", "model.v2", "run.0.93", "m.model", "m.tf", "m.pt-5", "m.pt/"])
def test_ordinary_prefixes_are_written(tf2, tmp_path, name):
    assert "logits/bias" in tf2("reading.load", tfckpt.save(EXAMPLE, f"{tmp_path}/{name}"))


def test_a_format_that_is_named_wins(tmp_path):
    assert tfckpt.open(tfckpt.save(EXAMPLE, tmp_path / "m.pt", "checkpoint")).format == "bundle"


@pytest.mark.parametrize("verb", ["convert", "strip", "repair", "view"])
def test_every_verb_refuses_it(tmp_path, verb):
    assert "tfckpt export" in cli(verb, EXAMPLE, "-o", tmp_path / "m.tflite", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("to", "name"), [("frozen", "m.tflite"), ("torch", "m.pt"), ("saved_model", "m.pb")])
def test_export_refuses_it_too(tmp_path, to, name):
    with pytest.raises(tfckpt.UsageError, match="has the ending of"):
        tfckpt.export(EXAMPLE, tmp_path / name, to=to)


@pytest.mark.parametrize("ending", ["npy", "npz", "safetensors"])
def test_a_final_slash_means_a_folder_whatever_its_ending(tmp_path, ending):
    path = tfckpt.save({"a": [1.0]}, f"{tmp_path}/out.{ending}/")
    assert path == str(tmp_path / f"out.{ending}" / f"model.{ending}")
    assert [values.tolist() for values in tfckpt.load(path).values()] == [[1.0]]

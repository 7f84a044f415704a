"""Sound files of the rarer kinds open, or are named for what they are."""

import pickle
import shutil

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_same

PREFIX = EXAMPLE / "model.ckpt-100"
ENDINGS = [".index", ".meta", ".data-00000-of-00001"]


@pytest.fixture(scope="module")
def unnamed(tf2_graph, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unnamed")
    tf2_graph("unusual.write", f"{folder}/", 3)
    return folder


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["", "checkpoint", *ENDINGS])
def test_a_prefix_with_an_empty_name(unnamed, name):
    checkpoint = pickle.loads(pickle.dumps(tfckpt.open(unnamed / name)))
    assert checkpoint["layer0/bias"][:].tolist() == [0, 0, 0]
    assert list(tfckpt.open(checkpoint.path)) == list(checkpoint)
    result = tfckpt.verify(unnamed / name)
    assert (result.ok, result.notes) == (True, ())


def test_a_prefix_with_an_empty_name_is_copied_with_its_graph(unnamed, tmp_path):
    tfckpt.save(unnamed, tmp_path / "copy")
    assert (tmp_path / "copy.meta").read_bytes() == (unnamed / ".meta").read_bytes()


def test_a_published_prefix_with_an_empty_name(models):
    assert tfckpt.open(models / "go-musicnn")["dense/bias"].role == "weight"


@pytest.mark.parametrize(("own", "other"), [(4, 9), (9, 4)])
def test_data_of_a_model_of_another_size(tf2_graph, tmp_path, own, other):
    tf2_graph("unusual.write", tmp_path / "own", own)
    tf2_graph("unusual.write", tmp_path / "elsewhere" / "own", other)
    shutil.copy(tmp_path / "elsewhere" / "own.data-00000-of-00001", tmp_path)
    messages = {problem.message for problem in tfckpt.verify(tmp_path / "own").problems}
    assert messages and all("from different saves" in message for message in messages)


@pytest.fixture
def saved_model(tf2, tmp_path):
    tf2("objects.export", tmp_path / "m")
    return tmp_path / "m"


def test_the_marker_of_a_hub_module_means_the_module(saved_model):
    (saved_model / "tfhub_module.pb").write_bytes(b"\x08\x03")  # format: FORMAT_V3
    assert tfckpt.open(saved_model / "tfhub_module.pb").format == "saved_model"
    assert tfckpt.verify(saved_model / "tfhub_module.pb").ok


@pytest.mark.parametrize("name", ["", "saved_model.cpb", "fingerprint.pb"])
def test_the_variables_of_a_chunked_saved_model(saved_model, name):
    expected = tfckpt.load(saved_model)
    (saved_model / "saved_model.pb").unlink()
    (saved_model / "saved_model.cpb").write_bytes(bytes.fromhex("83af70d10d884a3f") + bytes(56))
    with pytest.warns(UserWarning, match="graph in chunks"):
        assert_same(tfckpt.load(saved_model / name), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("kind", ["zip", "legacy", "script"])
def test_a_pytorch_file_is_named(need, tmp_path, kind):
    torch = need("torch")
    layer, path = torch.nn.Linear(2, 2), tmp_path / "model.pt"
    if kind == "script":
        torch.jit.trace(layer, torch.ones(2)).save(str(path))
    else:
        torch.save(layer.state_dict(), path, _use_new_zipfile_serialization=kind == "zip")
    for source in (path, tmp_path):
        for verb in (tfckpt.open, tfckpt.verify):
            with pytest.raises(tfckpt.UnsupportedError, match=r"model\.pt: is a PyTorch file.*safetensors"):
                verb(source)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("m.pkl", pickle.dumps({}), "pickle"),
        ("m.onnx", b"\x08\x08\x12\x07pytorch", "ONNX"),
    ],
)
def test_other_model_files_are_named(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(tfckpt.UnsupportedError, match=kind):
        tfckpt.open(tmp_path / name)


def test_load_takes_a_selection():
    everything = tfckpt.load(PREFIX)
    expected = {key: everything[key] for key in ("conv/bias", "global_step")}
    assert_same(tfckpt.load(PREFIX, ["conv/b*s", "global_step:0"]), expected)
    assert_same(tfckpt.load(PREFIX, list(expected), storage_options={"anon": True}), expected)
    assert_same(tfckpt.load(PREFIX, "global_step"), {"global_step": np.int64(100)})
    assert_same(tfckpt.load(PREFIX, storage_options={}), everything)
    with pytest.raises(tfckpt.NotFoundError):
        tfckpt.load(PREFIX, ["fc1/*"])
    with pytest.raises(tfckpt.UsageError, match="select"):
        tfckpt.open(PREFIX, ["conv/*"])
    with pytest.raises(tfckpt.UsageError, match="storage_options="):
        tfckpt.load(PREFIX, {"anon": True})


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda source: tfckpt.resize(source, {"logits/bias": (7,)}, no_graph=True), "the shape"),
        (lambda source: tfckpt.cast(source, "float16", no_graph=True), "the dtype float32"),
        (lambda source: tfckpt.strip(source, no_graph=True), "which the checkpoint lacks"),
        (lambda source: tfckpt.rename(source, {"conv": "stem"}, no_graph=True), "which the checkpoint lacks"),
    ],
)
def test_another_steps_graph_is_not_borrowed_if_it_contradicts(tmp_path, edit, cause):
    run = shutil.copytree(EXAMPLE, tmp_path / "run")
    edited = tfckpt.save(edit(PREFIX), run / "model.ckpt-300")
    with pytest.warns(UserWarning, match=f"200.meta is not used .*{cause}"):
        assert tfckpt.verify(edited).ok
        tfckpt.save(edited, tmp_path / "copy")
    assert not (tmp_path / "copy.meta").exists()


@pytest.mark.filterwarnings("error")
def test_another_steps_graph_is_borrowed_if_it_fits(tmp_path):
    run = shutil.copytree(EXAMPLE, tmp_path / "run")
    (run / "model.ckpt-200.meta").unlink()
    tfckpt.save(run, tmp_path / "copy")
    assert (tmp_path / "copy.meta").read_bytes() == (run / "model.ckpt-100.meta").read_bytes()

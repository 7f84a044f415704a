"""Whatever the user points at works, or the error says what is near."""

import shutil

import numpy as np
import pytest

import tfckpt
from lite_files import LiteFile
from support import EXAMPLE, cli


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "run [1] \u6a21\u578b *")


def step(source):
    return int(tfckpt.open(source)["global_step"][()])


@pytest.mark.parametrize("ending", ["", ".index", ".meta", ".data-00000-of-00001"])
def test_each_member_means_its_own_step(run, ending):
    assert step(run / f"model.ckpt-100{ending}") == 100


@pytest.mark.parametrize(
    "content",
    [
        b'model_checkpoint_path: "/gone/away/model.ckpt-100"\n',
        b'\xef\xbb\xbfmodel_checkpoint_path: "model.ckpt-100"\r\n',
        b'model_checkpoint_path: "C:\\\\Users\\\\me\\\\model.ckpt-100"\r\n',
        b'model_checkpoint_path: "C:\\new\\train\\model.ckpt-100"\r\n',
        b'model_checkpoint_path: "D:/\xc4\xa3\xd0\xcd/model.ckpt-100"\n',
        b"# best so far\nmodel_checkpoint_path: './logs/model.ckpt-100'",
        b'model_checkpoint_path: "gs://bucket/model.ckpt-100"\n',
        'model_checkpoint_path: "model.ckpt-100"\r\n'.encode("utf-16"),
    ],
)
def test_state_files_from_elsewhere(run, content):
    (run / "checkpoint").write_bytes(content)
    assert step(run) == step(run / "checkpoint") == 100


def test_a_copied_directory_reads_its_own_files(run):
    (run / "checkpoint").write_text(f'model_checkpoint_path: "{EXAMPLE}/model.ckpt-100"')
    assert tfckpt.open(run).path == str(run / "model.ckpt-100")


@pytest.mark.parametrize("content", [None, "", "rubbish", 'model_checkpoint_path: "model.ckpt-900"'])
def test_without_a_usable_state_file_the_highest_step_is_chosen_aloud(run, content):
    (run / "checkpoint").unlink()
    if content is not None:
        (run / "checkpoint").write_text(content)
    for file in run.glob("*-200.*"):
        file.rename(run / file.name.replace("-200", "-1000"))
    (run / "model.ckpt-100.index").touch()
    assert "model.ckpt-1000" in cli("ls", run).stderr


def test_naming_the_prefix_prints_no_notice(run):
    assert cli("ls", run / "model.ckpt-100").stderr == ""


def test_content_decides(run):
    tfckpt.save(run, run / "weights.index", format="npz")
    tfckpt.save(run, run / "other.npz", format="safetensors")
    assert [tfckpt.open(run / name).format for name in ("weights.index", "other.npz")] == ["npz", "safetensors"]


def test_mistakes_get_the_nearest_real_names(run):
    assert "model.ckpt-200" in cli("ls", run / "model.ckpt", status=2).stderr
    assert run.name in cli("ls", run.parent / "run" / "model", status=2).stderr
    assert "'logits/kernel'" in cli("show", run, "logit/kernal", status=2).stderr
    assert cli("ls", run, "nothing*", status=2).stdout == ""
    with pytest.raises(KeyError):
        tfckpt.open(run)["nothing"]
    with pytest.raises(FileNotFoundError):
        tfckpt.open(run / "nothing")


def test_a_graph_alone_is_no_empty_listing(run):
    (run / "model.ckpt-100.index").unlink()
    for name in ("model.ckpt-100", "model.ckpt-100.meta"):
        assert ".index" in cli("ls", run / name, status=2).stderr


@pytest.mark.filterwarnings("ignore:.*(absent|no usable state file)")
def test_the_files_times_do_not_choose_between_runs(tmp_path):
    for name in ("generator-5", "generator-10", "discriminator-10"):
        (tmp_path / "checkpoint").unlink(missing_ok=True)
        tfckpt.save({"w": 1}, tmp_path / name)
    (tmp_path / "checkpoint").unlink()
    with pytest.raises(tfckpt.NotFoundError, match=r"several runs.*'generator-10'"):
        tfckpt.open(tmp_path)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "/gone/generator-15"')
    assert tfckpt.open(tmp_path).path == str(tmp_path / "generator-10")


@pytest.mark.parametrize(
    ("names", "meant"),
    [
        ("model.tflite model.safetensors", "model.safetensors"),
        ("model.tflite original/model.safetensors", "original/model.safetensors"),
        ("lite/model.tflite original/model.safetensors", "original/model.safetensors"),
        ("model.json model.safetensors", "model.safetensors"),
        ("model.tflite samples.npz data/more.npz", "model.tflite"),
        ("lite/model.tflite samples.npz", "samples.npz"),
    ],
)
def test_a_converted_model_counts_where_there_is_no_other(names, meant, tmp_path):
    for path in map(tmp_path.joinpath, names.split()):
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".tflite":
            LiteFile().write(path)
        elif path.suffix == ".json":
            path.write_text('{"weightsManifest": []}')
        else:
            tfckpt.save({"w": np.zeros(2)}, path)
    assert tfckpt.open(tmp_path).path == str(tmp_path / meant)

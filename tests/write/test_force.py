"""--force replaces only what tfckpt wrote and nobody changed, and never a part of the input."""

import os
import shutil

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE
from tfckpt._translate.onnx import files as onnx_files

pytestmark = pytest.mark.filterwarnings("ignore:the checkpoint has moving averages")

WRITERS = {
    "torch": lambda out, **options: tfckpt.export(EXAMPLE, out, to="torch", **options),
    "saved_model": lambda out, **options: tfckpt.export(EXAMPLE, out, to="saved_model", **options),
    "npy": lambda out, **options: tfckpt.save(tfckpt.load(EXAMPLE, "logits/*"), out, "npy", **options),
    "shards": lambda out, **options: tfckpt.save(EXAMPLE, f"{out}/m.safetensors", shard_size=8000, **options),
}


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    tf2("writing.saved_model_with_asset", folder)
    return folder / "model"


@pytest.mark.parametrize("kind", WRITERS)
def test_a_change_to_any_file_stops_force(tmp_path, kind):
    WRITERS[kind](tmp_path)
    written = tree(tmp_path)
    assert len(written) > 1
    for name, content in written.items():
        for changed in (content + b"\n", content[:-1] + bytes([content[-1] ^ 1])):
            (tmp_path / name).write_bytes(changed)
            with pytest.raises(tfckpt.ExistsError, match="--force does not replace it"):
                WRITERS[kind](tmp_path, overwrite=True)
            assert tree(tmp_path) == written | {name: changed}
        (tmp_path / name).write_bytes(content)
    (tmp_path / "notes.txt").write_bytes(b"mine")
    WRITERS[kind](tmp_path, overwrite=True)
    assert tree(tmp_path) == written | {"notes.txt": b"mine"}


@pytest.mark.parametrize("kind", ["npy", "shards", "saved_model"])
def test_the_same_holds_in_a_store(need, tmp_path, kind):
    store, url = need("fsspec").filesystem("memory"), f"memory://{tmp_path.name}/out"
    WRITERS[kind](url)
    WRITERS[kind](url, overwrite=True)
    largest = max(store.find(url), key=store.size)
    store.pipe(largest, b"mine")
    with pytest.raises(tfckpt.ExistsError, match="--force does not replace it"):
        WRITERS[kind](url, overwrite=True)
    assert store.cat(largest) == b"mine"


def test_an_edited_model_py_is_named_and_can_be_moved_away(tmp_path):
    WRITERS["torch"](tmp_path)
    with open(tmp_path / "model.py", "a") as code:
        code.write("def train(): ...\n")
    with pytest.raises(tfckpt.ExistsError, match=r"model\.py: was added or changed"):
        WRITERS["torch"](tmp_path, overwrite=True)
    (tmp_path / "model.py").rename(tmp_path / "mine.py")
    WRITERS["torch"](tmp_path, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["mine.py", "model.py", "model.safetensors"]
    copy = tfckpt.save(tmp_path / "model.safetensors", tmp_path / "copy.safetensors")
    assert b"checksums" not in (tmp_path / copy).read_bytes()


def test_added_assets_stay_and_the_old_models_own_go(original, tf2, tmp_path):
    tfckpt.save(original, tmp_path)
    mine = {"assets/labels.txt": b"a", "assets.extra/tf_serving_warmup_requests": b"b", "variables/NOTES.txt": b"c"}
    for name, content in mine.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    tfckpt.save(original, tmp_path, overwrite=True)
    assert tf2("writing.asset_of", tmp_path) == b"words"
    WRITERS["saved_model"](tmp_path, overwrite=True)
    assert tree(tmp_path).items() > mine.items()
    assert not (tmp_path / "assets/words.txt").exists()


def test_an_edited_asset_is_not_replaced(original, tmp_path):
    tfckpt.save(original, tmp_path)
    (tmp_path / "assets/words.txt").write_bytes(b"more words")
    before = tree(tmp_path)
    with pytest.raises(tfckpt.ExistsError, match=r"words\.txt"):
        tfckpt.save(original, tmp_path, overwrite=True)
    assert tree(tmp_path) == before


def test_a_saved_model_from_tensorflow_is_not_replaced(original, tmp_path):
    out = shutil.copytree(original, tmp_path / "out")
    with pytest.raises(tfckpt.ExistsError, match=r"has no checksum.*Move the old files away"):
        WRITERS["saved_model"](out, overwrite=True)
    assert tree(out) == tree(original)


def test_a_stranger_among_the_shards_stays(tmp_path):
    WRITERS["shards"](tmp_path)
    (tmp_path / "m-00001-of-00077.safetensors").write_bytes(b"mine")
    with pytest.raises(tfckpt.ExistsError, match="00077"):
        WRITERS["shards"](tmp_path, overwrite=True)


def test_onnx_weights_are_replaced_only_with_their_model(tmp_path, monkeypatch):
    tfckpt.export(EXAMPLE, tmp_path / "m.onnx")
    (tmp_path / "m.onnx.data").write_bytes(b"mine")
    monkeypatch.setattr(onnx_files, "_LARGEST", 0)
    with pytest.raises(tfckpt.ExistsError, match=r"m\.onnx\.data"):
        tfckpt.export(EXAMPLE, tmp_path / "m.onnx", overwrite=True)
    (tmp_path / "m.onnx.data").unlink()
    for _ in range(2):
        with pytest.warns(UserWarning, match="beside the model"):
            tfckpt.export(EXAMPLE, tmp_path / "m.onnx", overwrite=True)


def test_only_events_are_replaced_by_events(tmp_path):
    for _ in range(2):
        tfckpt.view(EXAMPLE, tmp_path, tensorboard=True, overwrite=True)
    (file,) = tmp_path.iterdir()
    file.write_bytes(b"mine")
    with pytest.raises(tfckpt.ExistsError):
        tfckpt.view(EXAMPLE, tmp_path, tensorboard=True, overwrite=True)


SINGLE_FILES = {
    "view": lambda source, out: tfckpt.view(source, out, overwrite=True),
    "convert": lambda source, out: tfckpt.save(source, out, "npz", overwrite=True),
    "edit": lambda source, out: tfckpt.save(tfckpt.strip(source, no_graph=True), out, "npz", overwrite=True),
}


@pytest.mark.parametrize("verb", SINGLE_FILES)
def test_no_part_of_an_input_is_replaced(original, tmp_path, verb):
    model, run = shutil.copytree(original, tmp_path / "model"), shutil.copytree(EXAMPLE, tmp_path / "run")
    (model / "assets.extra").mkdir()
    (model / "assets.extra/warmup").write_bytes(b"mine")
    (tmp_path / "alias").symlink_to(model)
    os.link(model / "fingerprint.pb", tmp_path / "twin")
    before = tree(tmp_path)
    outs = ["model/assets/words.txt", "model/assets.extra/warmup", "alias/assets/words.txt", "twin"]
    for source, out in [*((model, out) for out in outs), (run, "run/checkpoint")]:
        with pytest.raises(tfckpt.ExistsError, match="is an input"):
            SINGLE_FILES[verb](source, tmp_path / out)
    assert tree(tmp_path) == before


@pytest.mark.parametrize("inside", ["assets/inner", "assets", "variables/inner"])
def test_no_saved_model_is_written_inside_the_parts_of_its_input(original, tmp_path, inside):
    model = shutil.copytree(original, tmp_path / "model")
    with pytest.raises(tfckpt.ExistsError, match="part of the input"):
        tfckpt.save(model, model / inside)
    assert tree(model) == tree(original)


def test_the_folder_of_an_input_goes_on_meaning_that_input(tmp_path):
    tfckpt.save({"w": np.ones(1)}, tmp_path / "model.ckpt")
    with pytest.warns(UserWarning, match="'model.ckpt' stays the latest"):
        tfckpt.save(tfckpt.cast(tmp_path, "float16"), tmp_path / "half")
    assert tfckpt.load(tmp_path)["w"].dtype == np.float64


def test_a_link_among_the_assets_brings_in_no_other_file(original, tmp_path):
    model = shutil.copytree(original, tmp_path / "model")
    (model / "assets/loop").symlink_to(".")
    tfckpt.save(model, tmp_path / "first")
    assert os.listdir(tmp_path / "first/assets") == ["words.txt"]
    (tmp_path / "secret").write_bytes(b"secret")
    (model / "assets/more.txt").symlink_to(tmp_path / "secret")
    with pytest.raises(tfckpt.UnsupportedError, match="outside the model's folder"):
        tfckpt.save(model, tmp_path / "second")


def test_a_download_cache_of_links_is_copied(original, tf2, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, (name, content) in enumerate(tree(original).items()):
        (tmp_path / f"blobs/{number}").write_bytes(content)
        (tmp_path / "snapshot" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "snapshot" / name).symlink_to(tmp_path / f"blobs/{number}")
    assert tf2("writing.asset_of", tfckpt.save(tmp_path / "snapshot", tmp_path / "out")) == b"words"


@pytest.mark.filterwarnings("ignore:.*cannot be listed")
def test_a_copy_from_a_web_server_has_its_assets(original, web, tf2, tmp_path):
    shutil.copytree(original, web.root / "model")
    assert tf2("writing.asset_of", tfckpt.save(f"{web.url}/model", tmp_path / "copy")) == b"words"

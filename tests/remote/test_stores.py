import itertools
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from servers import Gcs, serving
from support import EXAMPLE, assert_same, cli

DATA = ".data-"


def test_s3_fetches_only_what_is_asked_for(s3, arrays):
    prefix = tfckpt.save(arrays, f"{s3.bucket}/run/model.ckpt-7", storage_options=s3.options)
    s3.log.clear()
    checkpoint = tfckpt.open(f"{s3.bucket}/run", s3.options)
    assert (checkpoint.path, list(checkpoint)) == (prefix, sorted(arrays))
    assert (s3.log.sent(DATA), s3.log.gets(".index")) == (0, 1)
    assert len(s3.log) <= 16
    for name, index in [("head/kernel", ...), ("embedding", slice(1000, 1010))]:
        s3.log.clear()
        np.testing.assert_array_equal(checkpoint[name][index], arrays[name][index])
        assert (s3.log.sent(), len(s3.log)) == (arrays[name][index].nbytes, 1)
    s3.log.clear()
    assert_same(tfckpt.load(checkpoint), arrays)
    assert len(s3.log) == 2
    assert all("dummy-from-options" in request.authorization for request in s3.log)


def test_the_command_line_writes_and_reads_s3(s3):
    cli("convert", EXAMPLE, "-o", f"{s3.bucket}/copy/")
    written = [os.path.basename(request.path) for request in s3.log if request.method == "PUT"]
    assert written == [f"model.ckpt-200.{end}" for end in ("meta", "data-00000-of-00001", "index")] + ["checkpoint"]
    s3.log.clear()
    remote, local = (json.loads(cli("ls", path, "--json").stdout) for path in (f"{s3.bucket}/copy", EXAMPLE))
    assert remote["tensors"] == local["tensors"]
    assert s3.log.sent(DATA) == 0


@pytest.mark.filterwarnings("ignore:strings are written", "ignore:these strings", "ignore:safetensors has no")
@pytest.mark.parametrize(
    ("name", "options"), [("w.npz", {}), ("w.safetensors", {"shard_size": 300}), ("folder", {"format": "npy"})]
)
def test_every_format_goes_to_s3_and_back(s3, name, options):
    arrays = {"a/b": np.arange(60.0), "c": np.ones((3, 20), np.int32)}
    path = tfckpt.save(arrays, f"{s3.bucket}/{name}", storage_options=s3.options, **options)
    assert_same(tfckpt.load(path, storage_options=s3.options), arrays)
    assert_same(tfckpt.load(s3.bucket, storage_options=s3.options), arrays)


def test_a_saved_model_goes_to_s3_with_its_assets(s3, corpus):
    source = corpus / "serving-half-plus-two-tf2"
    path = tfckpt.save(source, f"{s3.bucket}/export/1", storage_options=s3.options)
    tfckpt.save(path, f"{s3.bucket}/again", storage_options=s3.options)
    local = {file.relative_to(source).as_posix(): file for file in source.rglob("*") if file.is_file()}
    del local["expected.json"]
    assert {name: s3.fs.cat_file(f"{s3.bucket}/again/{name}") for name in local} == {
        name: file.read_bytes() for name, file in local.items()
    }
    assert tfckpt.open(f"{s3.bucket}/export", s3.options).format == "saved_model"


def test_nothing_in_s3_is_overwritten_unasked(s3):
    path = tfckpt.save({"w": np.ones(3)}, f"{s3.bucket}/model", storage_options=s3.options)
    with pytest.raises(tfckpt.ExistsError, match="force"):
        tfckpt.save({"w": np.zeros(3)}, path, storage_options=s3.options)
    with pytest.raises(tfckpt.ExistsError, match="input"):
        tfckpt.save(path, path, overwrite=True, storage_options=s3.options)
    assert_same(tfckpt.load(path, storage_options=s3.options), {"w": np.ones(3)})


@pytest.mark.parametrize(("name", "options"), [("model", {}), ("model.safetensors", {"shard_size": 8})])
def test_an_interrupted_overwrite_never_leaves_a_mixture(s3, name, options):
    """Safetensors has no checksums, so only the order of the steps protects it."""
    old, new = ({"a": np.full(1, value), "b": np.full(1, value)} for value in (1.0, 2.0))
    outcomes = []
    for allowed in itertools.count():
        folder = f"{s3.bucket}/{allowed}"
        s3.fault = lambda _: False
        tfckpt.save(old, f"{folder}/{name}", storage_options=s3.options, **options)
        changes = itertools.count()
        s3.fault = lambda request: request.method not in ("GET", "HEAD") and next(changes) >= allowed  # noqa: B023
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                tfckpt.save(new, f"{folder}/{name}", overwrite=True, storage_options=s3.options, **options)
            except tfckpt.Error as error:
                assert "denied" in str(error)
        try:
            found = tfckpt.load(folder, storage_options=s3.options)
            outcomes.append("old" if found["a"][0] == 1 else "new")
        except tfckpt.NotFoundError:
            (rescue,) = (str(w.message).rpartition(" ")[2] for w in warned if "are whole in" in str(w.message))
            found = tfckpt.load(rescue, storage_options=s3.options)
            outcomes.append("aside")
        assert_same(found, old if outcomes[-1] == "old" else new)
        if outcomes[-1] == "new":
            break
    assert list(dict.fromkeys(outcomes)) == ["old", "aside", "new"]


def test_an_upload_reports_its_progress(s3):
    calls = []
    with tfckpt.progress(lambda *call: calls.append(call)):
        tfckpt.save({"w": np.ones(1000)}, f"{s3.bucket}/model", storage_options=s3.options)
    assert 8000 in [done for label, done, _ in calls if label == "Uploading"]


def test_an_overwrite_leaves_nothing_behind(s3):
    path = f"{s3.bucket}/m.safetensors"
    tfckpt.save({"a": np.ones(1), "b": np.ones(1)}, path, storage_options=s3.options, shard_size=8)
    tfckpt.save({"a": np.zeros(1)}, path, overwrite=True, storage_options=s3.options, shard_size=8)
    names = [key.partition("/")[2] for key in s3.fs.find(s3.bucket)]
    assert names == ["m-00001-of-00001.safetensors", "m.safetensors.index.json"]


def test_s3_without_the_right_to_list(s3):
    path = tfckpt.save({"w": np.ones(3)}, f"{s3.bucket}/run/model", storage_options=s3.options)
    present = {f"/{key}" for key in s3.fs.find(s3.bucket)}
    s3.fault = lambda request: request.path not in present
    assert tfckpt.open(f"{s3.bucket}/run", s3.options).path == path
    with pytest.raises(PermissionError, match="access is denied") as caught:
        tfckpt.open(f"{s3.bucket}/other", s3.options)
    assert "dummy" not in str(caught.value)


def test_a_missing_bucket(s3):
    with pytest.raises(tfckpt.NotFoundError, match="no such checkpoint"):
        tfckpt.open(f"{s3.bucket}-not/model", s3.options)
    with pytest.raises(tfckpt.NotFoundError, match="bucket"):
        tfckpt.save({"w": np.ones(1)}, f"{s3.bucket}-not/model", storage_options=s3.options)


@pytest.mark.parametrize("reply", ["short", "whole"])
def test_a_store_that_mishandles_ranges(need, monkeypatch, arrays, reply):
    memory = need("fsspec").filesystem("memory")
    path = tfckpt.save(arrays, f"memory://{reply}/model", overwrite=True)
    tensor, honest = tfckpt.open(path)["embedding"], type(memory).cat_file
    monkeypatch.setattr("tfckpt._storage.io.remote.store.PAUSES", (0, 0))
    if reply == "whole":
        monkeypatch.setattr(type(memory), "cat_file", lambda self, path, **_: honest(self, path))
        np.testing.assert_array_equal(tensor[5:7], arrays["embedding"][5:7])
    else:
        monkeypatch.setattr(type(memory), "cat_file", lambda self, path, **span: honest(self, path, **span)[:-1])
        with pytest.raises(tfckpt.Error, match="1,023 bytes where 1,024"):
            tensor[5:7]


def test_gs_against_a_mock(tmp_path, arrays):
    """In a process of its own, since gcsfs decides on import whether to use an API that the mock lacks."""
    tfckpt.save(arrays, tmp_path / "run" / "model")
    with serving(tmp_path, Gcs) as server:
        options = {"token": "anon", "endpoint_url": server.url, "project": "dummy"}
        environment = {
            **os.environ,
            "FSSPEC_GS": json.dumps(options),
            "FSSPEC_GCS": json.dumps(options),
            "STORAGE_EMULATOR_HOST": server.url,
            "NO_GCE_CHECK": "true",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }
        done = cli("show", "gs://models/run", "embedding[70:72]", "--json", env=environment)
    assert json.loads(done.stdout)["tensors"][0]["values"] == arrays["embedding"][70:72].tolist()
    assert sum(r.sent for r in server.log if r.path.startswith("/download/") and DATA in r.path) == 1024


@pytest.mark.parametrize("store", ["s3", "memory"])
@pytest.mark.parametrize("name", ["model", "w.safetensors"])
def test_an_object_that_is_replaced_is_not_mixed(s3, store, name):
    path, options = f"{s3.bucket.replace('s3', store, 1)}/{name}", s3.options if store == "s3" else None
    tensor = tfckpt.open(tfckpt.save({"w": np.ones((9000, 4))}, path, storage_options=options), options)["w"]
    tfckpt.save({"w": np.zeros((9000, 4))}, path, overwrite=True, storage_options=options)
    with pytest.raises(tfckpt.Error, match="changed on the server"):
        tensor[6000]


def test_a_rival_that_uploads_first_wins(s3):
    """The rival saves between our last look and our first upload."""
    path, rivals = f"{s3.bucket}/model", [{"w": np.zeros(2)}]

    def fault(request):
        if request.method == "PUT" and rivals:
            tfckpt.save(rivals.pop(), path, storage_options=s3.options)

    s3.fault = fault
    with pytest.raises(tfckpt.ExistsError, match="another program"):
        tfckpt.save({"w": np.ones(3)}, path, storage_options=s3.options)
    assert_same(tfckpt.load(path, storage_options=s3.options), {"w": np.zeros(2)})


def test_a_buffered_file_system_fetches_nothing_ahead(need, tmp_path, arrays):
    """hf:// is of this kind: it has no `cat_file` of its own, and its files read ahead."""
    fsspec, fetched = need("fsspec"), []
    content = Path(tfckpt.save({"w": arrays["embedding"]}, tmp_path / "w.safetensors")).read_bytes()

    class Buffered(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            fetched.append(len(content[start:end]))
            return content[start:end]

    class Hub(fsspec.AbstractFileSystem):
        protocol = "hub"

        def ls(self, path, detail=True, **_):
            return [{"name": "repo/w.safetensors", "size": len(content), "type": "file"}] if path == "repo" else []

        def _open(self, path, mode="rb", **options):
            return Buffered(self, path, mode, **options)

    fsspec.register_implementation("hub", Hub, clobber=True)
    assert_same(tfckpt.load("hub://repo/w.safetensors"), {"w": arrays["embedding"]})
    assert sum(fetched) < len(content) + 1000

import gzip
import itertools
import json
import pickle
import shutil
import time
from email.utils import formatdate
from types import SimpleNamespace

import numpy as np
import pytest

import tfckpt
from servers import Reply, ranged, serving
from support import assert_same, cli, corpus_cases

DATA = ".data-"


def test_ls_fetches_the_index_once_and_no_weights(web, hosted, arrays):
    listing = json.loads(cli("ls", hosted, "--json").stdout)
    assert [tensor["name"] for tensor in listing["tensors"]] == sorted(arrays)
    assert web.log.sent() == (web.root / "run/model.ckpt-7.index").stat().st_size
    assert web.log.gets() == 1
    assert len(web.log) <= 4


@pytest.mark.parametrize(
    ("name", "index"), [("head/kernel", ...), ("embedding", slice(1000, 1010)), ("layer007/bias", ...)]
)
def test_a_tensor_or_slice_fetches_its_own_range(web, hosted, arrays, name, index):
    tensor = pickle.loads(pickle.dumps(tfckpt.open(hosted)[name]))
    np.testing.assert_array_equal(tensor[index], arrays[name][index])
    assert (web.log.sent(DATA), web.log.gets(DATA)) == (arrays[name][index].nbytes, 1)


def test_small_neighbours_share_a_request(web, hosted, arrays):
    assert_same(tfckpt.load(hosted), arrays)
    assert web.log.gets(DATA) == 2
    assert web.log.sent(DATA) == (web.root / "run/model.ckpt-7.data-00000-of-00001").stat().st_size


@pytest.mark.parametrize("path", ["run", "run/", "run/checkpoint", "run/model.ckpt-7.index#top"])
def test_found_without_a_listing(web, hosted, path):
    assert tfckpt.open(f"{web.url}/{path}").path == hosted


def test_a_directory_page_is_not_taken_for_a_file(web, hosted):
    page = Reply(200, b"<!DOCTYPE html><ul></ul>", {"Content-Type": "text/html"})
    replies = {"/run": Reply(301, headers={"Location": "/run/"}), "/run/": page}
    web.fault = lambda handler, _: replies.get(handler.path)
    assert tfckpt.open(f"{web.url}/run").path == hosted


@pytest.mark.filterwarnings("ignore:.*which is absent")
@pytest.mark.parametrize("case", [c for c in corpus_cases() if not c.id.startswith("damaged")])
def test_the_corpus_reads_as_it_does_locally(corpus, need, case):
    need("aiohttp")
    with serving(corpus) as server:
        assert_same(tfckpt.load(f"{server.url}/{case['checkpoint']}"), tfckpt.load(corpus / case["checkpoint"]))


@pytest.mark.parametrize("name", ["w.npz", "w.safetensors", "w.safetensors.index.json"])
def test_other_formats_are_read_by_range(web, arrays, name):
    wanted = {key: arrays[key] for key in ("embedding", "head/kernel")}
    tfckpt.save(wanted, web.root / name)
    checkpoint = tfckpt.open(f"{web.url}/{name}")
    assert web.log.sent() < 10_000
    web.log.clear()
    np.testing.assert_array_equal(checkpoint["embedding"][4000:4002], arrays["embedding"][4000:4002])
    assert (web.log.sent(), len(web.log)) == (1024, 1)


def test_a_keras_file_is_read_by_range(web, corpus):
    path = shutil.copy(corpus / "digits-weights-h5/model.weights.h5", web.root)
    checkpoint = tfckpt.open(f"{web.url}/model.weights.h5")
    assert web.log.sent() < 100_000  # of 1.3 MB
    assert len(web.log) < 25
    web.log.clear()
    np.testing.assert_array_equal(checkpoint["dense/kernel"][300:302], tfckpt.open(path)["dense/kernel"][300:302])
    assert (web.log.sent(), len(web.log)) == (1024, 1)


def test_sharded_v1_is_found_through_its_pattern(web, corpus):
    shutil.copy(corpus / "serving-session-bundle/export-00000-of-00001", web.root)
    (web.root / "checkpoint").write_text('model_checkpoint_path: "/old/export-?????-of-00001"')
    assert_same(tfckpt.load(web.url), tfckpt.load(web.root))


def test_assets_that_cannot_be_listed_are_mentioned(web, corpus, tmp_path):
    web.root = corpus
    with pytest.warns(UserWarning, match="assets were not copied"):
        tfckpt.save(f"{web.url}/serving-half-plus-two-tf2", tmp_path / "copy")


def test_names_that_need_quoting(web, arrays):
    tfckpt.save(arrays, web.root / "my run" / "50% #1?é")
    assert_same(tfckpt.load(f"{web.url}/my run"), arrays)


def whole_file(handler, reply):
    file = handler.server.root / handler.path.lstrip("/")
    return Reply(200, file.read_bytes()) if file.is_file() else None


def without_length(handler, reply):
    whole = whole_file(handler, reply)
    return whole and whole._replace(headers={"Content-Length": None})


def compressed(handler, reply):
    whole = whole_file(handler, reply)
    return whole and Reply(200, gzip.compress(whole.body, 1), {"Content-Encoding": "gzip"})


@pytest.mark.filterwarnings("ignore:.*ignores Range")
@pytest.mark.parametrize("fault", [whole_file, without_length, compressed])
def test_a_server_that_ignores_range_is_downloaded_once(web, hosted, arrays, fault):
    web.fault = fault
    checkpoint = tfckpt.open(hosted)
    assert_same(tfckpt.load(checkpoint), arrays)
    np.testing.assert_array_equal(checkpoint["embedding"][9:11], arrays["embedding"][9:11])
    assert web.log.gets(DATA) == 1


def test_the_whole_download_is_announced(web, hosted):
    web.fault = whole_file
    assert "ignores Range" in cli("show", hosted, "embedding[5, :2]").stderr


def other_range(handler, first, last):
    start, end = map(int, handler.headers["Range"].removeprefix("bytes=").split("-"))
    return ranged(whole_file(handler, None).body, f"bytes={first(start, end)}-{last(start, end)}")


FAULTS = {
    "dropped": lambda _, reply: reply._replace(cut=100),
    "short": lambda _, reply: reply._replace(body=reply.body[:100]),
    "long": lambda _, reply: reply._replace(body=b"junk" + reply.body),
    "no range": lambda _, reply: reply._replace(headers={}),
    "part as whole": lambda _, reply: Reply(200, reply.body),
    "later range": lambda handler, _: other_range(handler, lambda a, _: a + 4, lambda _, b: b + 4),
    "busy": lambda *_: Reply(503),
    "login page": lambda *_: Reply(200, b"<html>Sign in</html>"),
}


def fail(web, fault, times):
    counter = itertools.count()
    web.fault = lambda handler, reply: reply.status == 206 and next(counter) < times and fault(handler, reply)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_reply_is_retried_and_then_reported(web, hosted, arrays, fault):
    tensor = tfckpt.open(hosted)["embedding"]
    fail(web, FAULTS[fault], 2)
    np.testing.assert_array_equal(tensor[10:20], arrays["embedding"][10:20])  # no checksum would catch it
    assert web.log.gets(DATA) == 3
    fail(web, FAULTS[fault], 99)
    with pytest.raises(tfckpt.Error, match=r"data-00000-of-00001: cannot be fetched") as caught:
        tensor[30:40]
    assert not isinstance(caught.value, tfckpt.CorruptError)


@pytest.mark.parametrize(
    ("first", "last"), [(lambda a, _: a, lambda a, b: min(b, a + 999)), (lambda a, _: a - 7, lambda _, b: b + 7)]
)
def test_an_honest_reply_of_another_extent_is_used(web, hosted, arrays, first, last):
    tensor = tfckpt.open(hosted)["embedding"]
    fail(web, lambda handler, _: other_range(handler, first, last), 99)
    np.testing.assert_array_equal(tensor[10:20], arrays["embedding"][10:20])


def test_a_file_that_changes_is_not_mixed(web, hosted):
    tensor = tfckpt.open(hosted)["embedding"]
    tensor[0]
    tfckpt.save({"embedding": np.ones((9000, 128), np.float32)}, web.root / "run/model.ckpt-7", overwrite=True)
    with pytest.raises(tfckpt.Error, match="changed on the server"):
        tensor[1]


def test_a_signed_link(web, arrays):
    """As a store signs one: for GET alone, for one file, and over the exact text of the query."""
    tfckpt.save({"w": arrays["head/kernel"]}, web.root / "w.safetensors")
    signed = "/w.safetensors?Credential=a%2Fb&Signature=SECRET%3D"
    web.fault = lambda handler, _: None if (handler.command, handler.path) == ("GET", signed) else Reply(403)
    checkpoint = tfckpt.open(web.url + signed)
    assert_same(checkpoint, {"w": arrays["head/kernel"]})
    assert checkpoint.path == f"{web.url}/w.safetensors"


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply(403), "access is denied"),
        (Reply(404), "no such checkpoint"),
        (Reply(400), "answered 400"),
        (Reply(302, headers={"Location": "/again?token=SECRET"}), "request failed"),
    ],
)
def test_credentials_stay_out_of_messages(web, reply, cause):
    web.fault = lambda *_: reply
    done = cli("ls", web.url.replace("://", "://user:SECRET@") + "/model?token=SECRET", "--debug", status=2)
    assert cause in done.stderr
    assert "SECRET" not in done.stderr
    assert web.log[0].authorization.startswith("Basic ")


def test_headers_are_sent(web, hosted, arrays):
    web.fault = lambda handler, _: None if handler.headers["Authorization"] == "Bearer dummy" else Reply(401)
    assert_same(tfckpt.load(hosted, storage_options={"headers": {"Authorization": "Bearer dummy"}}), arrays)


@pytest.mark.parametrize("form", ["{url}/model", "//{host}/model", "../../model", "%2e%2e/model", "@{host}/model"])
def test_a_state_file_cannot_lead_elsewhere(web, tmp_path, arrays, form):
    tfckpt.save({"w": np.ones(1)}, tmp_path / "other" / "model")
    with serving(tmp_path / "other") as other:
        path = form.format(url=other.url, host=other.url.removeprefix("http://"))
        (web.root / "run").mkdir()
        (web.root / "run/checkpoint").write_text(f'model_checkpoint_path: "{path}"')
        for source in (f"{web.url}/run", web.root / "run"):
            with pytest.raises(tfckpt.NotFoundError, match="absent"):
                tfckpt.open(source)
        assert not other.log
    assert all(request.path.startswith("/run") and "/../" not in request.path for request in web.log)


def test_a_remote_state_file_cannot_name_a_local_file(web, tmp_path):
    local = tfckpt.save({"w": np.ones(1)}, tmp_path / "private" / "model")
    (web.root / "checkpoint").write_text(f'model_checkpoint_path: "{local}"')
    with pytest.raises(tfckpt.NotFoundError):
        tfckpt.open(web.url)


def test_a_web_server_is_not_written_to(web):
    with pytest.raises(tfckpt.UnsupportedError, match="can only be read"):
        tfckpt.save({"w": np.ones(1)}, f"{web.url}/w.npz")


def test_file_urls_and_unknown_schemes(tmp_path, need):
    tfckpt.save({"w": np.ones(1)}, (tmp_path / "a b.npz").as_uri())
    assert list(tfckpt.open(tmp_path / "a b.npz")) == ["w"]
    need("fsspec")
    with pytest.raises(tfckpt.UsageError, match="does not know"):
        tfckpt.open("nonsense://a/b")


def tagged(handler, reply):
    file = handler.server.root / handler.path.lstrip("/")
    weak = "W/" if handler.command == "HEAD" else ""
    return file.is_file() and reply._replace(headers={**reply.headers, "ETag": f'{weak}"{hash(file.read_bytes())}"'})


@pytest.mark.parametrize("name", ["model", "w.safetensors", "w.npz"])
def test_a_new_etag_with_the_same_size_is_a_change(web, name):
    web.fault = tagged
    tfckpt.save({"w": np.ones((9000, 4))}, web.root / name)
    unread, read = (tfckpt.open(f"{web.url}/{name}")["w"] for _ in range(2))
    pickled = pickle.dumps(unread)
    assert read[5000, 0] == 1
    tfckpt.save({"w": np.zeros((9000, 4))}, web.root / name, overwrite=True)
    for tensor in (unread, read, pickle.loads(pickled)):
        with pytest.raises(tfckpt.Error, match="changed on the server"):
            tensor[6000]


@pytest.mark.parametrize(
    ("method", "headers"),
    [("HEAD", {"Retry-After": "7"}), ("GET", {"Retry-After": "7"}), ("GET", {"Retry-After": "in 7 seconds"})],
)
def test_retry_after_is_obeyed(web, hosted, arrays, monkeypatch, method, headers):
    """By a clock that moves only when the client sleeps."""
    clock = SimpleNamespace(now=0.0, time=time.time)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 1e-9)
    monkeypatch.setattr("tfckpt._storage.io.remote.store.time", clock)
    if not headers["Retry-After"].isdigit():
        headers = {"Retry-After": formatdate(time.time() + 8, usegmt=True)}
    web.fault = lambda handler, _: handler.command == method and clock.now < 6 and Reply(429, headers=headers)
    with pytest.warns(UserWarning, match="answered 429, and asks for a wait"):
        np.testing.assert_array_equal(tfckpt.open(hosted)["head/kernel"], arrays["head/kernel"])
    assert 6 <= clock.now < 9


def test_a_wait_of_hours_is_reported_at_once(web, hosted):
    web.fault = lambda *_: Reply(503, headers={"Retry-After": "7200"})
    with pytest.raises(tfckpt.Error, match="try again in 7,200 seconds"):
        tfckpt.open(hosted)
    assert len(web.log) == 1

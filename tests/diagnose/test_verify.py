import bz2
import gzip
import io
import json
import pickle
import shutil
import tarfile
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest

import tfckpt
from support import cli, corpus_cases

DATA = "model.data-00000-of-00001"
KERNEL_BYTES = 120_000
pytestmark = pytest.mark.filterwarnings("ignore:.*which is absent")


def packed(kind, content):
    out = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(out, "w") as archive:
            archive.writestr("model", content)
    else:
        with tarfile.open(fileobj=out, mode="w") as archive:
            member = tarfile.TarInfo("model")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return out.getvalue()


ACCIDENTS = {
    "git lfs pull": lambda b: b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize %d\n" % len(b),
    "git annex get": lambda b: b"/annex/objects/SHA256E-s1--ab\n",
    "an HTML page": lambda b: b"\n\n<!DOCTYPE html><html><title>Sign in</title></html>" + b" " * 900_000,
    "an XML error page": lambda b: b'<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    "404: Not Found": lambda b: b"404: Not Found",
    "gzip archive": gzip.compress,
    "bzip2 archive": bz2.compress,
    "zip archive": lambda b: packed("zip", b),
    "tar archive": lambda b: packed("tar", b),
    "is empty": lambda b: b"",
    "cut short": lambda b: b[: len(b) * 2 // 3],
    "LF to CRLF": lambda b: b.replace(b"\n", b"\r\n"),
    "decoded as text": lambda b: b.decode("utf-8", "replace").encode(),
}


def tensors(result):
    return {problem.tensor for problem in result.problems} - {None}


def messages(result):
    return " ".join(problem.message for problem in result.problems)


@pytest.mark.parametrize("case", corpus_cases())
def test_the_corpus_is_sound_but_for_its_damaged_cases(corpus, case):
    result = tfckpt.verify(corpus / case["checkpoint"], finite=True)
    assert result.ok is (case["kind"] != "damaged")
    causes = {"damaged-data-missing": "is missing"}
    for problem in result.problems:
        assert causes.get(case["name"], "Git LFS pointer") in problem.message
    if case["name"] == "damaged-all-lfs-pointers":
        assert {"saved_model.pb", "variables.index"} < {problem.file.rpartition("/")[2] for problem in result.problems}


@pytest.mark.parametrize("cause", ACCIDENTS)
@pytest.mark.parametrize(("kind", "name"), [("v2", DATA), ("v2", "model.index"), ("v2", "model.meta"), ("v1", "model")])
def test_each_accident_gets_its_cause_in_every_verb(copy, cause, kind, name):
    prefix = copy(kind)
    file = prefix.with_name(name)
    if name == "model.index":  # so that it holds a line feed
        tfckpt.save({"ten bytes!": np.zeros(10), **tfckpt.load(prefix)}, prefix, overwrite=True)
    file.write_bytes(ACCIDENTS[cause](file.read_bytes()))
    result = tfckpt.verify(prefix)
    assert not result.ok
    assert all(cause in p.message for p in result.problems if p.file == str(file)), result.problems
    assert result.problems[0].file == str(file)
    with pytest.raises(tfckpt.CorruptError, match=cause):
        tfckpt.describe(prefix) if name == "model.meta" else tfckpt.load(prefix)


@pytest.mark.parametrize(("kind", "name"), [("v2", DATA), ("v1", "model")])
def test_crlf_to_lf_is_not_taken_for_a_short_download(copy, kind, name):
    prefix = copy(kind)
    file = prefix.with_name(name)
    file.write_bytes(file.read_bytes().replace(b"\r\n", b"\n"))
    assert "CRLF to LF" in messages(tfckpt.verify(prefix))
    assert "cut short" not in messages(tfckpt.verify(prefix))
    with pytest.raises(tfckpt.CorruptError, match="CRLF to LF"):
        tfckpt.load(prefix)


@pytest.mark.parametrize("lost", [1, 5, KERNEL_BYTES + 100])
def test_a_short_download_says_by_how_much_and_what_is_gone(copy, lost):
    prefix = copy("v2")
    prefix.with_name(DATA).write_bytes(prefix.with_name(DATA).read_bytes()[:-lost])
    result = tfckpt.verify(prefix)
    assert tensors(result) == ({"words"} if lost < 10 else {"layer4/kernel", "layer5/kernel", "step", "words"})
    assert all(f"cut short by {lost:,} byte" in problem.message for problem in result.problems)


def test_a_short_v1_file_names_what_is_gone(copy):
    prefix = copy("v1")
    prefix.write_bytes(prefix.read_bytes()[: 4 * KERNEL_BYTES])
    prefix.with_name("model.meta").unlink()
    for path in (prefix, prefix.parent):
        result = tfckpt.verify(path)
        assert tensors(result) == {"layer3/kernel", "layer4/kernel", "layer5/kernel", "step", "words"}
        assert "cut short by at least 240,003 bytes" in messages(result)


def test_a_download_that_reserved_its_space(copy):
    prefix = copy("v2")
    content = prefix.with_name(DATA).read_bytes()
    prefix.with_name(DATA).write_bytes(content[:200_000].ljust(len(content), b"\0"))
    assert all("ends in zeros" in problem.message for problem in tfckpt.verify(prefix).problems)
    assert len(tensors(tfckpt.verify(prefix))) == 7


@pytest.mark.parametrize(
    ("kind", "name"), [("v2-sharded", "model.data-00001-of-00002"), ("v1-sharded", "model-00001-of-00002")]
)
def test_a_missing_shard_and_what_was_in_it(copy, kind, name):
    prefix = copy(kind)
    prefix.with_name(name).unlink()
    result = tfckpt.verify(prefix)
    assert result.problems[0].file.endswith(name)
    assert "missing" in result.problems[0].message
    assert tensors(result) == {"layer1/kernel", "layer3/kernel", "layer5/kernel", "words"}


def test_index_and_data_from_different_saves(copy):
    prefix, later = copy("v2"), copy("later")
    shutil.copy(later.with_name(DATA), prefix.with_name(DATA))
    assert all("different saves" in problem.message for problem in tfckpt.verify(prefix).problems)
    with pytest.raises(tfckpt.CorruptError, match="different saves"):
        tfckpt.load(prefix)
    shutil.copy(later.with_name("model.index"), prefix.with_name("later.index"))
    assert "belongs with later.index" in messages(tfckpt.verify(prefix))


@pytest.mark.parametrize("rows", [90, 110])
def test_data_of_another_model_is_not_called_cut_short(copy, tmp_path, arrays, rows):
    prefix = copy("v2")
    tfckpt.save(
        {name: np.random.default_rng(1).random((rows, 300), np.float32) for name in list(arrays)[:6]},
        tmp_path / "model",
    )
    shutil.copy(tmp_path / DATA, prefix.with_name(DATA))
    result = tfckpt.verify(prefix)
    assert len(result.problems) == len(arrays)
    assert all("different saves" in problem.message for problem in result.problems)


def test_a_flipped_bit_names_its_tensor(copy, flip):
    prefix = copy("v2")
    flip(prefix.with_name(DATA), 2 * KERNEL_BYTES + 17)
    report = json.loads(cli("verify", prefix, "--json", status=1).stdout)
    (problem,) = report["problems"]
    assert (report["ok"], problem["file"], problem["tensor"]) == (False, str(prefix.with_name(DATA)), "layer2/kernel")
    assert "flipped bit" in problem["message"]
    assert "save" not in problem["message"]
    assert "flipped bit" in cli("show", prefix, "layer2/kernel", status=2).stderr


def test_all_problems_come_at_once(copy, flip):
    prefix = copy("v2-sharded")
    flip(prefix.with_name("model.data-00000-of-00002"), 5)
    prefix.with_name("model.data-00001-of-00002").write_text("<html>")
    prefix.with_name("model.meta").write_text("")
    printed = cli("verify", prefix, status=1).stdout
    assert all(words in printed for words in ("'layer0/kernel' fails", "each of 4 tensors", "HTML", "is empty"))


def test_a_damaged_block_of_a_large_index(many_blocks, tmp_path, flip):
    prefix = shutil.copytree(many_blocks[0].parent, tmp_path / "copy") / "model"
    flip(prefix.with_name("model.index"), 300_000)
    flip(prefix.with_name(DATA), 0)
    block, tensor = tfckpt.verify(prefix).problems
    assert "block at byte 262," in block.message
    assert tensor.tensor.startswith("0000/")


def test_a_graph_that_disagrees(oldest_tf, tmp_path):
    prefix = oldest_tf("diagnosing.save_classifier", tmp_path / "model", train=False)
    assert tfckpt.verify(prefix).ok
    oldest_tf("diagnosing.export_classifier", prefix + ".meta", classes=7, step="int32", train=False)
    assert tensors(tfckpt.verify(prefix)) == {"logits/kernel", "logits/bias", "global_step"}
    other = oldest_tf("diagnosing.export_classifier", tmp_path / "other.meta", kernel="weights", train=False)
    result = tfckpt.verify(prefix, graph=other)
    assert tensors(result) == {"hidden/weights", "logits/weights"}
    assert "disagrees" in messages(result)
    assert "does not restore 'hidden/kernel'" in result.notes[0]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64, ml_dtypes.bfloat16])
def test_finite(tmp_path, dtype):
    values = np.zeros(600_000, dtype)
    values[[0, 1, -1]] = np.nan, np.inf, np.nan
    path = tfckpt.save({"bad": values, "good": values[2:-1], "int": np.arange(3)}, tmp_path / "model")
    assert tfckpt.verify(path).ok
    (problem,) = tfckpt.verify(path, finite=True).problems
    assert (problem.tensor, problem.message) == ("bad", "holds 2 NaN and 1 Inf among its 600,000 values")


def test_exit_statuses(copy, tmp_path):
    prefix = copy("v2")
    assert "ok (8 tensors" in cli("verify", prefix).stdout
    assert "no such checkpoint" in cli("verify", tmp_path / "absent", status=2).stderr
    (tmp_path / "model.tar.gz").write_bytes(gzip.compress(b"anything"))
    assert "unpack it first" in cli("verify", tmp_path / "model.tar.gz", status=1).stdout
    prefix.with_name("model.index").unlink()
    for path in (prefix, prefix.parent, prefix.with_name("model.meta"), prefix.with_name(DATA)):
        assert "repair" in messages(tfckpt.verify(path))
    prefix.with_name(DATA).unlink()
    assert "only a graph" in messages(tfckpt.verify(prefix))


def test_what_does_no_harm_is_a_note(copy):
    prefix = copy("v2")
    prefix.with_name("checkpoint").write_text('model_checkpoint_path: "/gone/model"\n')
    with prefix.with_name(DATA).open("ab") as out:
        out.write(b"more")
    result = tfckpt.verify(prefix)
    assert result.ok
    assert ["4 bytes after" in result.notes[0], "stale" in result.notes[1]] == [True, True]


def test_the_result_is_also_its_json(copy, flip):
    prefix = copy("v2")
    assert tfckpt.verify(tfckpt.open(prefix))
    flip(prefix.with_name(DATA), 0)
    result = pickle.loads(pickle.dumps(tfckpt.verify(prefix)))
    assert not result
    assert result["ok"] is False
    assert result["problems"][0]["tensor"] == result.problems[0].tensor == "layer0/kernel"
    assert dict(result) == json.loads(cli("verify", prefix, "--json", status=1).stdout)


def test_memory_does_not_grow_with_the_tensors(tmp_path):
    a = tfckpt.save({"big": np.zeros(16 << 20, np.float32)}, tmp_path / "a")
    b = tfckpt.save({"big": np.ones(16 << 20, np.float32)}, tmp_path / "b.safetensors")
    tfckpt.verify, tfckpt.diff  # noqa: B018 - imported before the count starts
    tracemalloc.start()
    try:
        assert tfckpt.verify(a, finite=True).ok
        assert tfckpt.diff(a, b).changed[0].count == 16 << 20
        assert tracemalloc.get_traced_memory()[1] < 12 << 20
    finally:
        tracemalloc.stop()


def test_the_work_and_its_results_pickle_for_a_cluster(copy, originals, flip, monkeypatch):
    def elsewhere(function, datas, label, scheduler, shortcut=None):
        assert scheduler == "tcp://127.0.0.1:1"
        function, datas = pickle.loads(pickle.dumps((function, datas)))
        return pickle.loads(pickle.dumps([function(data) for data in datas]))

    prefix = copy("v2")
    flip(prefix.with_name(DATA), 0)
    pair = originals / "v1" / "model", originals / "later" / "model"
    here = tfckpt.verify(prefix, finite=True), tfckpt.diff(*pair)
    for module in ("tensor_checks", "diff"):
        monkeypatch.setattr(f"tfckpt._diagnose.{module}.each", elsewhere)
    options = {"scheduler": "tcp://127.0.0.1:1"}
    assert (tfckpt.verify(prefix, finite=True, **options), tfckpt.diff(*pair, **options)) == here

"""Models as they are downloaded: in an archive, or some folders down."""

import gzip
import io
import os
import pickle
import shutil
import tarfile
import tempfile
import zipfile

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from servers import Reply, serving
from support import EXAMPLE, assert_same, corpus_cases, needed
from tfckpt._cli.main import cli as verbs
from tfckpt._storage.io import limits

ENDINGS = {".tar": "w", ".tar.gz": "w:gz", ".tgz": "w:gz", ".tar.xz": "w:xz", ".tar.bz2": "w:bz2", ".zip": None}
RUN = {file.name: file.read_bytes() for file in sorted(EXAMPLE.iterdir())}
DATA = "model.ckpt-200.data-00000-of-00001"


def inside(folder, files=RUN):
    return {f"{folder}/{name}": content for name, content in files.items()}


def pack(path, files, compression=zipfile.ZIP_DEFLATED):
    """A content that is a TarInfo is added as it is."""
    mode = next(mode for ending, mode in ENDINGS.items() if path.name.endswith(ending))
    if mode is None:
        with zipfile.ZipFile(path, "w", compression) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, mode, **({"preset": 0} if mode == "w:xz" else {})) as archive:
        for name, content in files.items():
            member = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo()
            member.name, member.size = name, 0 if member is content else len(content)
            archive.addfile(member, None if member is content else io.BytesIO(content))
    return path


def link(kind, target):
    member = tarfile.TarInfo()
    member.type, member.linkname = kind, target
    return member


def unpack(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def arrays():
    return tfckpt.load(EXAMPLE)


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("download") / "tiny.tar.gz", {"./README": b"Hello", **inside("./zoo/tiny")})


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("folder", [".", "tiny_2018/train"])
def test_each_kind_opens_and_its_path_opens_again(tmp_path, arrays, ending, folder):
    archive = pack(tmp_path / f"tiny{ending}", inside(folder))
    checkpoint = tfckpt.open(archive)
    assert checkpoint.path == str(archive / folder / "model.ckpt-200")
    assert_same(checkpoint, arrays)
    assert_same(tfckpt.load(checkpoint.path), arrays)
    assert tfckpt.open(archive / folder / "model.ckpt-100.index")["global_step"][()] == 100
    assert os.listdir(tmp_path) == [archive.name]


@pytest.mark.parametrize(
    "case", [case for case in corpus_cases() if not case.values[0] or case.values[0]["kind"] != "damaged"]
)
def test_published_files_read_the_same_from_an_archive(corpus, case, tmp_path):
    folder = corpus / case["name"]
    files = {str(file.relative_to(corpus)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    archive = pack(tmp_path / "model.zip", files, zipfile.ZIP_STORED)
    plain, packed = tfckpt.open(corpus / case["checkpoint"]), tfckpt.open(archive / case["checkpoint"])
    assert [(t.name, t.role) for t in packed.values()] == [(t.name, t.role) for t in plain.values()]
    assert_same(tfckpt.load(packed), tfckpt.load(plain))


@pytest.mark.parametrize(
    "command",
    [
        "ls {} --stats",
        "show {} logits/bias",
        "graph {}",
        "verify {} --finite",
        "verify {} --all-steps",
        "diff {} {} ",
        "diff {}",
        "match {} {}",
        "convert {} -o out.npz",
        "freeze {} -o out.pb",
        "view {} -o out.html",
        "view {} --tensorboard out",
        "resize {} logits/kernel=16,12 -o out",
        "rename {} ^logits/ head/ -o out",
        "drop {} global_step --no-graph -o out",
        "strip {} -o out",
        "cast {} float16 --no-graph -o out",
        "assign {} --from {} -o out",
        "average {} -o out",
        "repair {} -o out",
    ],
)
def test_every_verb_does_what_it_does_on_the_folder(download, tmp_path, monkeypatch, command):
    results = []
    for number, source in enumerate((download, EXAMPLE)):
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        done = CliRunner().invoke(verbs, command.format(source, source).split(), standalone_mode=False)
        assert done.exception is None
        printed = done.stdout.replace(f"{download}/zoo/tiny", "SOURCE").replace(str(source), "SOURCE")
        words = [word for word in printed.split() if str(tmp_path) not in word]
        written = {name: open(name, "rb").read() if ".data-" in name else None for name in os.listdir()}  # noqa: SIM115
        results.append((done.return_value, words, written))
    assert results[0] == results[1]


def test_a_saved_model_keeps_its_assets(tf2, tmp_path):
    tf2("stateful.with_vocabulary", tmp_path / "model")
    archive = shutil.make_archive(tmp_path / "hub", "gztar", tmp_path / "model")
    shutil.rmtree(tmp_path / "model")
    tfckpt.save(archive, tmp_path / "copy")
    assert (tmp_path / "copy" / "assets" / "words.txt").read_text() == "cat\ndog\n"
    needed("tensorflow")
    with tfckpt.restore(archive) as model:
        answer = model.run(feeds={"word": [b"dog", b"cat"]}, signature="serving_default")
    assert answer["id"].tolist() == [1, 0]


@pytest.mark.parametrize("ending", [".tar", ".tar.gz", ".zip"])
@pytest.mark.parametrize("ranges", [True, False])
def test_by_url(tmp_path, arrays, ending, ranges):
    needed("aiohttp")
    archive = pack(tmp_path / f"tiny{ending}", inside("a b/模型"))
    shutil.copy(archive, tmp_path / "4")
    with serving(tmp_path) as server:
        server.fault = lambda handler, reply: (
            None if ranges or reply.status != 206 else Reply(200, archive.read_bytes())
        )
        checkpoint = tfckpt.open(f"{server.url}/{archive.name}")
        assert_same(checkpoint, arrays)
        assert server.log.sent() < 2 * archive.stat().st_size
        assert_same(tfckpt.load(checkpoint.path), arrays)
        assert_same(tfckpt.load(f"{server.url}/4?tf-hub-format=compressed"), arrays)


def test_one_archive_inside_another(download, tmp_path, arrays):
    outer = pack(tmp_path / "outer.zip", {"files/tiny.tar.gz": download.read_bytes()})
    for source in (outer, tmp_path, outer / "files/tiny.tar.gz/zoo"):
        assert_same(tfckpt.load(source), arrays)
    with pytest.raises(tfckpt.UnsupportedError, match="limit of 2 archives"):
        tfckpt.open(pack(tmp_path / "third.tar", {"outer.zip": outer.read_bytes()}))


def test_a_run_of_separate_files_further_down(tmp_path):
    for epoch, value in enumerate([1.0, np.nan, np.nan], 1):
        tfckpt.save({"w": np.float32([value])}, tmp_path / "logs" / "run" / f"epoch_{epoch}.npz")
    archive = shutil.make_archive(tmp_path / "logs", "zip", tmp_path, "logs")
    assert tfckpt.verify(archive, all_steps=True).first_nonfinite.step == 2


@pytest.mark.parametrize("packed", [False, True])
def test_the_only_model_below_opens_and_several_are_listed(tmp_path, arrays, packed):
    def made(name, files):
        return pack(tmp_path / f"{name}.tgz", files) if packed else unpack(tmp_path / name, files)

    files = {
        **inside("project/results/2019/best/tiny"),
        **inside("__MACOSX/project", {f"._{name}": b"\0\5\x16\7" for name in RUN}),
        "project/data/cat.jpg": b"\xff\xd8",
        "project/label_map.pbtxt": b"item { id: 1 name: 'cat' }",
    }
    assert_same(tfckpt.load(made("one", files)), arrays)
    weights = io.BytesIO()
    np.savez(weights, w=np.ones(2))
    source = made("three", {**files, **inside("other/run"), "other/w.npz": weights.getvalue()})
    with pytest.raises(tfckpt.NotFoundError, match="holds 3 models") as raised:
        tfckpt.open(source)
    assert [len(tfckpt.open(path)) for path in str(raised.value).splitlines()[1:]] == [len(arrays), 1, len(arrays)]
    with pytest.raises(tfckpt.NotFoundError, match=r"holds no checkpoint\. It holds 'data'"):
        tfckpt.verify(made("none", {"data/cat.jpg": b"\xff\xd8"}))


def test_a_search_that_gives_up_says_so_and_a_loop_of_links_ends(tmp_path, arrays):
    unpack(tmp_path, inside("a/run"))
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "latest").symlink_to(tmp_path / "a" / "run")
    assert_same(tfckpt.load(tmp_path), arrays)
    (tmp_path / ("deep/" * 10)).mkdir(parents=True)
    with pytest.raises(tfckpt.NotFoundError, match=r"(?s)too large to search.*So far:\n.*latest"):
        tfckpt.open(tmp_path)


@pytest.mark.parametrize("ending", [".tar.gz", ".zip"])
def test_no_name_chooses_a_path(tmp_path, monkeypatch, arrays, ending):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    files = {**RUN, "../escaped": b"x", "a/../../escaped": b"x", "..\\escaped": b"x", f"{tmp_path}/absolute": b"x"}
    archive = pack(tmp_path / f"model{ending}", files)
    with pytest.warns(UserWarning, match="lead outside it: '../escaped'"):
        checkpoint = tfckpt.open(archive)
    assert_same(checkpoint, arrays)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [archive.name, "temporary"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_links_are_followed_inside_the_archive_only(tmp_path, arrays, kind):
    target = "../blobs/1" if kind == tarfile.SYMTYPE else "blobs/1"
    archive = pack(tmp_path / "inner.tar", {"blobs/1": RUN[DATA], **inside("run", {**RUN, DATA: link(kind, target)})})
    assert_same(tfckpt.load(archive), arrays)
    for target in (str(EXAMPLE / DATA), os.path.relpath(EXAMPLE / DATA, tmp_path), DATA):
        with pytest.raises(tfckpt.CorruptError, match="which is missing"):
            tfckpt.load(pack(tmp_path / "outer.tar", {**RUN, DATA: link(kind, target)}))


def test_a_zip_file_from_windows(tmp_path, arrays):
    files = {"run\\": b"", **{f"run\\{name}": content for name, content in RUN.items()}}
    assert_same(tfckpt.load(pack(tmp_path / "run.zip", files)), arrays)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_download_that_was_cut_short(tmp_path, ending):
    content = (archive := pack(tmp_path / f"tiny{ending}", RUN)).read_bytes()
    for size in (len(content) // 2, 1024):  # the second is between two members of a plain tar file
        archive.write_bytes(content[:size])
        with pytest.raises(tfckpt.CorruptError, match="cut short"):
            tfckpt.open(archive)
        assert "cut short" in tfckpt.verify(archive).problems[0].message


def test_the_archives_own_checksums_are_verified(tmp_path):
    tfckpt.save(EXAMPLE, tmp_path / "w.safetensors")  # which has none
    files = {"w.safetensors": (tmp_path / "w.safetensors").read_bytes(), "z": b""}
    tar = pack(tmp_path / "w.tar", files).read_bytes()
    stored = pack(tmp_path / "w.zip", files, zipfile.ZIP_STORED).read_bytes()
    header = 512 + -(-len(files["w.safetensors"]) // 512) * 512
    for content, offset in ((gzip.compress(tar, 0), 9000), (stored, 9000), (tar, header + 1)):
        (tmp_path / "flipped").write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with pytest.raises(tfckpt.CorruptError, match=r"checksum|damaged"):
            tfckpt.load(tmp_path / "flipped")


def test_a_damaged_zip_directory_hides_no_member(tmp_path):
    np.savez(tmp_path / "w.npz", a=np.ones(2), b=np.ones(2))
    content = (tmp_path / "w.npz").read_bytes()
    directory_size, first_comment_size = content.rindex(b"PK\5\6") + 12, content.index(b"PK\1\2") + 32
    for offset, byte in ((directory_size, b"\0"), (first_comment_size, b"\x80")):
        (tmp_path / "w.npz").write_bytes(content[:offset] + byte + content[offset + 1 :])
        with pytest.raises(tfckpt.CorruptError, match="damaged"):
            tfckpt.open(tmp_path / "w.npz")


def test_damage_inside_an_archive_is_named_and_repaired(tmp_path, arrays):
    files = {name: content for name, content in RUN.items() if "-100" not in name}
    archive = pack(tmp_path / "a.tgz", inside("run", {**files, "model.ckpt-200.index": b"<html>"}))
    for source in (archive, tmp_path):
        (problem,) = tfckpt.verify(source).problems
        assert (problem.file, "HTML page" in problem.message) == (f"{archive}/run/model.ckpt-200.index", True)
    assert_same(tfckpt.load(tfckpt.repair(archive, tmp_path / "out" / "model").path), arrays)


def test_a_huge_member_is_refused_by_its_header(tmp_path):
    member = tarfile.TarInfo("model.ckpt")
    member.size = limits.SMALL_ARCHIVE_BYTES + 1
    (tmp_path / "bomb.tgz").write_bytes(gzip.compress(member.tobuf() + bytes(1 << 20)))
    with pytest.raises(tfckpt.UnsupportedError, match="the limit for it is 1,073,741,824"):
        tfckpt.open(tmp_path / "bomb.tgz")


@pytest.mark.parametrize("ending", [".tar.gz", ".zip"])
@pytest.mark.parametrize(
    ("files", "refusal"),
    [
        ({str(number): b"" for number in range(21)}, "more members than the limit of 20"),
        ({"a/" * 30 + "b": b""}, "more members than the limit of 20"),
        ({"a/" * 65 + "b": b""}, "name is beyond the limit"),
        ({"zeros": bytes(4 << 20)}, "unpacks to at least"),
    ],
)
def test_limits(tmp_path, monkeypatch, ending, files, refusal):
    monkeypatch.setattr(limits, "ARCHIVE_MEMBERS", 20)
    monkeypatch.setattr(limits, "SMALL_ARCHIVE_BYTES", 1 << 20)
    with pytest.raises(tfckpt.UnsupportedError, match=refusal):
        tfckpt.open(pack(tmp_path / f"a{ending}", files))


@pytest.mark.parametrize("fields", [{"comment": "x" * 70_000}, {f"field{number}": "x" for number in range(101)}])
def test_oversized_tar_headers(tmp_path, fields):
    with tarfile.open(tmp_path / "a.tgz", "w:gz", pax_headers=fields) as archive:
        archive.add(EXAMPLE, "tiny")
    with pytest.raises(tfckpt.UnsupportedError, match="header"):
        tfckpt.open(tmp_path / "a.tgz")


def test_the_archive_is_an_input_and_no_place_to_write(download):
    content = download.read_bytes()
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        tfckpt.save(download, download, "npz", overwrite=True)
    for write in (tfckpt.save, tfckpt.view):
        with pytest.raises(tfckpt.ExistsError, match="nothing can be written inside it"):
            write(download, download / "out", overwrite=True)
    assert download.read_bytes() == content


def test_a_tensor_pickles_and_a_replaced_archive_is_noticed(tmp_path, arrays):
    archive = pack(tmp_path / "a.tgz", RUN)
    pickled = pickle.dumps(tfckpt.open(archive)["logits/bias"])
    np.testing.assert_array_equal(pickle.loads(pickled), arrays["logits/bias"])
    before = tfckpt.open(archive)
    pack(archive, {name: content for name, content in RUN.items() if "-100" in name})
    assert (before["global_step"][()], tfckpt.open(archive)["global_step"][()]) == (200, 100)
    with pytest.raises(tfckpt.Error, match="has changed"):
        np.asarray(pickle.loads(pickled))


def test_a_zipped_npz_with_the_name_of_keras_weights_is_no_keras_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.write(tfckpt.save({"a": [1.0]}, tmp_path / "model.weights.npz"), "model.weights.npz")
    assert tfckpt.load(tmp_path / "download.zip")["a"].tolist() == [1.0]


def test_sharded_files_are_the_steps_of_a_run(tmp_path):
    for step in (1, 2, 3):
        tfckpt.save({"a": np.float32([step])}, tmp_path / f"model-{step}.safetensors", shard_size=8)
    assert tfckpt.average(tmp_path, last=2)["a"][:].tolist() == [2.5]

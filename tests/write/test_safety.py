"""A save that dies at any step leaves the whole old checkpoint or the whole new one."""

import errno
import filecmp
import functools
import io
import itertools
import os
import resource
import shutil

import pytest

import tfckpt
from support import EXAMPLE, assert_same, cli, corpus_cases
from tfckpt._storage.io.stage import reserve

STEPS = ("replace", "fsync", "link", "symlink", "unlink", "mkdir", "rmdir")
SUFFIXES = (".index", ".data-00000-of-00001", ".meta")


def save_until(step, failure, source, prefix, links):
    """Save in a child process that fails at its nth call to the system. True if it never got that far."""
    child = os.fork()
    if child:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    calls, status = itertools.count(), 2

    def failing(name, real):
        def call(*args, **options):
            if name == "symlink" and not links:
                raise OSError(errno.EPERM, "no links here")
            if next(calls) == step:
                if failure == "killed":
                    os._exit(1)
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*args, **options)

        return call

    try:
        for name in STEPS:
            setattr(os, name, failing(name, getattr(os, name)))
        tfckpt.save(source, prefix, overwrite=True)
        status = int(next(calls) > step)
    finally:
        os._exit(status)


def files(prefix):
    paths = [prefix.with_name(prefix.name + suffix) for suffix in SUFFIXES]
    return [path.read_bytes() if path.exists() else None for path in paths]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("failure", ["killed", "disk full"])
@pytest.mark.parametrize(("replacing", "links"), [(False, True), (True, True), (True, False)])
def test_failing_at_every_step(tmp_path, failure, replacing, links):
    source = tfckpt.resize(EXAMPLE, {"logits/bias": [12]})
    new, name = files(type(tmp_path)(tfckpt.save(source, tmp_path / "whole"))), "model.ckpt-100"
    old = files(EXAMPLE / name) if replacing else [None] * 3
    for step in itertools.count():
        folder = tmp_path / str(step)
        if replacing:
            shutil.copytree(EXAMPLE, folder)
        finished = save_until(step, failure, source, folder / name, links)
        found = files(folder / name)
        if found not in (old, new):
            # No index, so nothing opens. Without links, the old files wait in the hidden directory.
            assert failure == "killed" and found[0] is None and not (replacing and links), step
            kept = [path.read_bytes() for path in folder.rglob(name + ".*")]
            assert not replacing or all(content in kept for content in old), step
        if replacing:
            assert "model.ckpt-200" in (folder / "checkpoint").read_text()
        if finished:
            break
    assert found == new and step > 8
    assert not any(path.is_symlink() or path.name.startswith(".") for path in folder.iterdir())


def test_nothing_is_overwritten_unasked_and_an_input_never(tmp_path):
    run = shutil.copytree(EXAMPLE, tmp_path / "run")
    (tmp_path / "alias").symlink_to(run)
    assert "--force" in cli("strip", run, "-o", run / "model.ckpt-100", status=2).stderr
    assert "input" in cli("strip", run, "-o", tmp_path / "alias" / "model.ckpt-200", "--force", status=2).stderr
    cli("strip", run, "-o", run / "small", "--dry-run")
    assert filecmp.dircmp(run, EXAMPLE).same_files == sorted(os.listdir(run))


def test_replacing_leaves_no_stale_graph(tmp_path):
    tfckpt.save(EXAMPLE, tmp_path / "m")
    tfckpt.save({"a": 1}, tmp_path / "m", overwrite=True)
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "m.data-00000-of-00001", "m.index"]


def test_damage_in_the_source_publishes_nothing(tmp_path):
    run = shutil.copytree(EXAMPLE, tmp_path / "run")
    data = run / "model.ckpt-200.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-1] + b"\x55")
    for source in (run, tfckpt.resize(run, {"logits/bias": [4]}), tfckpt.cast(run, "float16")):
        with pytest.raises(tfckpt.CorruptError, match="logits/kernel"):
            tfckpt.save(source, tmp_path / "out" / "m")
        assert os.listdir(tmp_path / "out") == []


def test_the_state_file_is_relative_and_keeps_its_entries(tf, tmp_path):
    run = tmp_path / "run"
    for name in ("first", "second"):
        tfckpt.save(EXAMPLE, run / name)
    tfckpt.save({"text": [b"a\0", b""], "n": 3}, run / "new \u00e9")
    moved = run.rename(tmp_path / "moved")
    latest, paths = tf("reading.call", "get_checkpoint_state", moved)
    assert paths == [str(moved / name) for name in ("first", "second", "new \u00e9")]
    assert_same(tf("reading.load", moved), tfckpt.load(latest))


@pytest.mark.parametrize("case", corpus_cases("bundle", "object"))
def test_an_unedited_copy_is_byte_identical(corpus, tmp_path, case):
    prefix = corpus / case["checkpoint"]
    tfckpt.save(prefix, tmp_path / prefix.name)
    originals = list(prefix.parent.glob(prefix.name + ".*"))
    assert originals and all(filecmp.cmp(path, tmp_path / path.name, shallow=False) for path in originals)


@pytest.mark.parametrize("case", corpus_cases("v1"))
def test_tensorflow_reads_v1_as_we_rewrite_it(corpus, tf, tmp_path, case):
    source = corpus / case["checkpoint"]
    assert_same(tf("reading.load", tfckpt.save(source, tmp_path / "m")), tfckpt.load(source))


def test_a_full_disk_names_the_file_and_leaves_nothing(tmp_path):
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (5000, 5000))
    assert str(tmp_path / "m.") in cli("strip", EXAMPLE, "-o", tmp_path / "m", status=2, preexec_fn=limit).stderr
    assert os.listdir(tmp_path) == []


def test_reserving_space_changes_no_size_or_position(tmp_path):
    with open(tmp_path / "data", "wb") as file:
        for out in (file, io.BytesIO()):
            out.write(b"abc")
            reserve(out, 4 << 20)
            assert out.tell() == 3
    assert (tmp_path / "data").read_bytes() == b"abc"

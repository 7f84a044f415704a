"""A save that is stopped cleans up, and the next save cleans up after one that was killed."""

import itertools
import os
import shutil
import signal

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

STEPS = ("replace", "fsync", "link", "symlink")
OLD, NEW = {"w": np.ones(3)}, {"w": np.zeros(5)}


def start(work, step, number):
    """Do the work in a child process that sends itself a signal after its nth call to the system."""
    if child := os.fork():
        return child
    calls, status = itertools.count(), 1

    def signalling(real):
        def call(*args, **options):
            real(*args, **options)
            if next(calls) == step:
                os.kill(os.getpid(), number)

        return call

    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for name in STEPS:
            setattr(os, name, signalling(getattr(os, name)))
        work()
        status = 0
    except KeyboardInterrupt:
        status = 130
    finally:
        os._exit(status)


def outcome(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def litter(folder):
    return [path.name for path in folder.rglob("*") if path.is_symlink() or path.name.startswith(".")]


def without_links(*_, **__):
    raise PermissionError


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("mode", ["new", "replacing", "replacing without links"])
def test_a_signal_at_every_step(tmp_path, monkeypatch, number, mode):
    if mode == "replacing without links":
        monkeypatch.setattr(os, "symlink", without_links)
    sizes = set()
    for step in itertools.count():
        folder = tmp_path / str(step)
        if mode != "new":
            tfckpt.save(OLD, folder / "m")
        status = outcome(start(lambda: tfckpt.save(NEW, folder / "m", overwrite=True), step, number))  # noqa: B023
        assert status in (0, 130 if number == signal.SIGINT else -number)
        if number == signal.SIGKILL:
            tfckpt.save(OLD, folder / "later.npz")
        assert litter(folder) == [], step
        members = sorted(path.name for path in folder.glob("m.*"))
        assert members in ([], ["m.data-00000-of-00001", "m.index"]), step
        sizes.add(len(tfckpt.load(folder / "m")["w"]) if members else None)
        assert number == signal.SIGKILL or bool(members) == (folder / "checkpoint").exists()
        if not status:
            break
    assert sizes == {None if mode == "new" else 3, 5}


@pytest.mark.parametrize("verb", ["view", "match", "repair"])
def test_the_other_verbs_clean_up_too(tmp_path, verb):
    work = {
        "view": lambda: tfckpt.view(EXAMPLE, tmp_path / "page.html"),
        "match": lambda: tfckpt.match(EXAMPLE, EXAMPLE, save_map=tmp_path / "map.json"),
        "repair": lambda: tfckpt.repair(EXAMPLE, tmp_path / "m"),
    }[verb]
    assert outcome(start(work, 0, signal.SIGTERM)) == -signal.SIGTERM
    assert os.listdir(tmp_path) == []


def test_a_live_save_keeps_its_files(tmp_path):
    child = start(lambda: tfckpt.save(NEW, tmp_path / "slow"), 0, signal.SIGSTOP)
    try:
        os.waitpid(child, os.WUNTRACED)
        tfckpt.save(OLD, tmp_path / "quick")
        assert litter(tmp_path)
    finally:
        os.kill(child, signal.SIGCONT)
    assert outcome(child) == 0
    assert len(tfckpt.load(tmp_path / "slow")["w"]) == 5


def test_a_hidden_folder_that_came_with_a_download_moves_nothing(tmp_path):
    outside, folder = shutil.copytree(EXAMPLE, tmp_path / "outside"), tmp_path / "download"
    assert outcome(start(lambda: tfckpt.save(NEW, folder / "m"), 0, signal.SIGKILL)) == -signal.SIGKILL
    (hidden,) = folder.iterdir()
    (hidden / "aside").symlink_to(outside)
    (hidden / "moves.json").write_text('{"old": ["checkpoint"], "new": {"../outside/checkpoint": [0, 0, 0]}}')
    tfckpt.save(OLD, folder / "later.npz")
    assert os.listdir(folder) == ["later.npz"]
    assert sorted(os.listdir(outside)) == sorted(os.listdir(EXAMPLE))

"""Closed outputs and absurd arguments give the true exit status, and a message that names the cause."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from support import EXAMPLE
from tfckpt._cli.main import cli

FIRST, LAST = (str(EXAMPLE / f"model.ckpt-{step}") for step in (100, 200))


def status_of(arguments, **streams):
    return subprocess.run([sys.executable, "-m", "tfckpt", *arguments], timeout=300, **streams).returncode


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_closed_pipe_hides_no_difference_and_no_damage(closed_pipe, tmp_path):
    (tmp_path / "m.index").write_bytes(b"rubbish")
    assert status_of(["diff", FIRST, LAST], stdout=closed_pipe) == 1
    assert status_of(["verify", tmp_path / "m"], stdout=closed_pipe) == 1
    assert status_of(["diff", FIRST, str(EXAMPLE)], stdout=closed_pipe, stderr=closed_pipe) == 1


def test_a_closed_stdout(tmp_path):
    assert status_of(["verify", FIRST], preexec_fn=lambda: os.close(1)) == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        assert status_of(["verify", FIRST], stdout=full) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["assign", FIRST, "--from", "", "--dry-run"], "path is empty"),
        (["assign", FIRST, "--from", LAST, "--map", "", "--dry-run"], "path is empty"),
        (["ls", FIRST, "--graph", ""], "path is empty"),
        (["verify", ""], "path is empty"),
        (["assign", FIRST, "conv/bias=a.npy", "conv/bias=b.npy", "--dry-run"], "two files"),
        (["rename", FIRST, "a{99999999999999999999}", "b", "--dry-run"], "cannot replace"),
        (["rename", FIRST, "a{" + "9" * 5000 + "}", "b", "--dry-run"], "cannot replace"),
        (["rename", FIRST, "(" * 5000 + ")" * 5000, "b", "--dry-run"], "cannot replace"),
        (["convert", FIRST, "-o", "m.safetensors", "--shard-size", "9" * 400], "give a size"),
    ],
)
def test_an_argument_that_cannot_be_meant(arguments, cause):
    result = CliRunner().invoke(cli, arguments)
    assert (result.exit_code, cause in result.output) == (2, True)

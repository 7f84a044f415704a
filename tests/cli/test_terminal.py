import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, cli, missing
from tfckpt._storage.io import progress
from tfckpt._storage.io.remote import cluster
from tfckpt._storage.tensors.batches import in_threads

pty = pytest.importorskip("pty")
HIDE_CURSOR, SHOW_CURSOR = b"\x1b[?25l", b"\x1b[?25h"


class OnTerminal:
    """The command line with its stderr on a terminal."""

    def __init__(self, *arguments):
        self.master, slave = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "tfckpt", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=slave,
            env={**os.environ, "TERM": "xterm"},
            # A test run in the background hands down an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(slave)
        self.screen = b""

    def read_until(self, text=None):
        with suppress(OSError):  # Linux's way to say that the other side has closed
            while (text is None or text not in self.screen) and (piece := os.read(self.master, 4096)):
                self.screen += piece

    def finish(self):
        self.read_until()
        os.close(self.master)
        return self.process.communicate()[0]


@pytest.fixture
def gate(web, hosted):
    """Until it is set, the server keeps the weights back."""
    opened = threading.Event()
    web.fault = lambda handler, reply: ".data-" in handler.path and reply.status == 206 and not opened.wait(30)
    yield opened
    opened.set()


def test_long_work_draws_a_bar_on_stderr_alone(gate, hosted):
    terminal = OnTerminal("ls", hosted, "--stats")
    terminal.read_until(b"MB")
    gate.set()
    printed = terminal.finish()
    assert terminal.process.returncode == 0
    assert terminal.screen.rindex(SHOW_CURSOR) > terminal.screen.rindex(HIDE_CURSOR)
    assert printed.decode() == cli("ls", hosted, "--stats").stdout


def test_no_bar_without_a_terminal(web, hosted):
    web.fault = lambda handler, reply: time.sleep(0.7) if ".data-" in handler.path and reply.status == 206 else None
    assert cli("ls", hosted, "--stats").stderr == ""


@pytest.mark.parametrize("verb", ["convert", "ls"])
def test_ctrl_c_stops_at_once_and_leaves_nothing(web, gate, hosted, tmp_path, verb):
    (tmp_path / "out").mkdir()
    terminal = OnTerminal(verb, hosted, *(["--stats"] if verb == "ls" else ["-o", tmp_path / "out/copy"]))
    terminal.read_until(b"MB")
    terminal.process.send_signal(signal.SIGINT)
    assert (terminal.finish(), terminal.process.returncode) == (b"", 130)
    assert web.log.gets(".data-") == 0  # it did not wait for the server
    assert terminal.screen.rstrip().endswith(b"tfckpt: interrupted")
    assert terminal.screen.rindex(SHOW_CURSOR) > terminal.screen.rindex(HIDE_CURSOR)
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("where", ["threads", "cluster"])
def test_an_interrupt_that_misses_the_main_thread_still_stops_the_wait(where):
    """Python handles a signal only in the main thread, which sleeps on if another one received it."""
    handled, outcomes = threading.Event(), []

    def interrupt(*_):
        handled.set()
        raise KeyboardInterrupt

    def work(first):
        if first:
            time.sleep(0.2)  # until the main thread waits
            signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        outcomes.append(handled.wait(10))

    previous = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt), progress.task("Waiting", 1):
            if where == "threads":
                in_threads(work, [True, False], waiting=True)
            else:
                cluster._collected([pool.submit(work, True)], [cluster.Job(list, 0, frozenset())], "nowhere")
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert set(outcomes) == {True}


def test_progress_counts_up_to_the_total(tmp_path):
    calls, path = [], tfckpt.save({"w": np.ones(1 << 20)}, tmp_path / "m")
    with tfckpt.progress(lambda *call: calls.append(call)):
        tfckpt.save(path, tmp_path / "m.npz")
    assert len(calls) > 4
    assert calls == sorted(calls)
    assert calls[-1] == ("Writing", 8 << 20, 8 << 20)


def test_rich_is_imported_only_for_a_bar():
    code = (
        "import sys, atexit, runpy; atexit.register(lambda: print('rich' in sys.modules)); runpy.run_module('tfckpt')"
    )
    done = subprocess.run([sys.executable, "-c", code, "ls", EXAMPLE], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("\nFalse\n")


@pytest.mark.parametrize(
    ("line", "offered"), [("con", "convert"), ("convert x --lay", "--layout"), ("convert x --layout ''", "torch")]
)
def test_completion_in_bash(line, offered):
    folder = os.path.dirname(sys.executable)
    if not (shutil.which("bash") and shutil.which("tfckpt", path=folder)):
        missing("bash or the tfckpt script is not installed")
    script = f"""eval "$(_TFCKPT_COMPLETE=bash_source tfckpt)"
        COMP_WORDS=(tfckpt {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _tfckpt_completion tfckpt; echo "${{COMPREPLY[@]}}" """
    environment = {**os.environ, "PATH": folder + os.pathsep + os.environ["PATH"]}
    assert subprocess.check_output(["bash", "-c", script], env=environment, text=True).split() == [offered]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_other_shells_get_a_script(shell):
    assert f"{shell}_complete" in cli(env={**os.environ, "_TFCKPT_COMPLETE": f"{shell}_source"}).stdout

import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import tfckpt
from support import assert_same, cli
from tfckpt._storage.io.remote import cluster as cluster_module

LARGE = {f"w{n:02d}": np.full((512, 520), n, np.float32) for n in range(12)}


@pytest.fixture(scope="module")
def cluster(need, moto, tmp_path_factory):
    """A client of two worker processes. They start after `moto`, so they too can only reach that."""
    distributed = need("distributed")
    scratch = tmp_path_factory.mktemp("workers")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with ExitStack() as stack:
        scheduler = stack.enter_context(distributed.LocalCluster(n_workers=0, protocol="tcp", **loopback))
        client = stack.enter_context(distributed.Client(scheduler.scheduler_address, set_as_default=False))
        client.address, client.workers = scheduler.scheduler_address, []
        command = [sys.executable, "-m", "distributed.cli.dask_worker", client.address, "--nthreads", "1"]
        command += ["--host", "127.0.0.1", "--no-nanny", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        for _ in range(2):
            worker = subprocess.Popen([*command, "--local-directory", scratch], stderr=subprocess.DEVNULL)
            client.workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        client.wait_for_workers(2, timeout=120)
        yield client


def test_to_dask_equals_load(need, arrays, tmp_path):
    dask = need("dask")
    odd = {"empty": np.zeros((0, 3)), "word": np.array(b"a\0", object), "wide": np.arange(3e5).reshape(1, 2, -1)}
    path = tfckpt.save(arrays | odd, tmp_path / "m")
    for verify in (False, True):
        with dask.config.set({"array.chunk-size": "1MiB"}):
            lazy = tfckpt.to_dask(path, verify=verify)
        assert lazy["embedding"].chunks == ((2048,) * 4, (128,))
        assert_same(dask.compute(lazy)[0], arrays | odd)


def test_to_dask_reads_only_what_is_computed(need, web, hosted, arrays):
    lazy = tfckpt.to_dask(hosted)
    assert web.log.sent(".data-") == 0
    np.testing.assert_array_equal(lazy["embedding"][100:110].compute(), arrays["embedding"][100:110])
    assert web.log.sent(".data-") == 10 * 128 * 4


def test_to_dask_verifies_checksums(need, tmp_path):
    path = tfckpt.save({"w": np.ones((100, 100))}, tmp_path / "m")
    with open(f"{path}.data-00000-of-00001", "r+b") as shard:
        shard.write(b"flip")
    with pytest.raises(tfckpt.CorruptError, match="checksum"):
        tfckpt.to_dask(path)["w"].sum().compute()
    with need("dask").config.set({"array.chunk-size": "8kB"}), pytest.raises(tfckpt.CorruptError, match="checksum"):
        tfckpt.to_dask(path, verify=True)["w"][-1].compute()


def test_workers_read_their_own_ranges_with_our_options(cluster, need, s3, arrays):
    path = tfckpt.save(arrays, f"{s3.bucket}/m", storage_options=s3.options)
    with need("dask").config.set({"array.chunk-size": "1MiB"}):
        lazy = tfckpt.to_dask(path, s3.options)["embedding"]
    s3.log.clear()
    np.testing.assert_array_equal(cluster.compute(lazy.max(axis=0)).result(), arrays["embedding"].max(axis=0))
    assert [request.sent for request in s3.log if request.method == "GET"] == [1 << 20] * 4
    assert all("dummy-from-options" in request.authorization for request in s3.log)


@pytest.mark.parametrize("verb", ["ls", "verify", "diff"])
def test_a_cluster_gives_the_local_results(cluster, need, arrays, tmp_path, verb):
    first = tfckpt.save(arrays, tmp_path / "a")
    second = tfckpt.save(arrays | {"embedding": arrays["embedding"] + 1}, tmp_path / "b")
    if verb == "verify":
        with open(f"{first}.data-00000-of-00001", "r+b") as shard:
            shard.write(b"flip")
    arguments = [verb, first, "--json", *{"ls": ["--stats"], "verify": ["--finite"], "diff": [second]}[verb]]
    status = int(verb != "ls")
    before = cluster.run(lambda dask_worker: dask_worker.state.executed_count)
    on_cluster = cli(*arguments, "--scheduler", cluster.address, status=status)
    assert json.loads(on_cluster.stdout) == json.loads(cli(*arguments, status=status).stdout)
    assert cluster.run(lambda dask_worker: dask_worker.state.executed_count) != before


def test_a_file_that_a_worker_cannot_see_is_not_called_damaged(tmp_path):
    with pytest.raises(tfckpt.NotFoundError, match="shared storage"):
        cluster_module._on_worker(os.getpid, {str(tmp_path / "only-on-the-client"): 8})


def test_no_scheduler_at_the_address(need, tmp_path, monkeypatch):
    need("distributed")
    monkeypatch.setattr(cluster_module, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(tfckpt.Error, match="no Dask scheduler answers"):
            tfckpt.stats(tfckpt.save(LARGE, tmp_path / "m"), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_the_results_stand_when_a_worker_is_stopped_midway(cluster, web):
    """Last, since it leaves the cluster one worker short. That worker dies while it waits for a reply."""
    expected = tfckpt.stats(tfckpt.save(LARGE, web.root / "m"))
    victim = cluster.workers[0]
    both_waiting = threading.Barrier(2, action=lambda: (victim.kill(), victim.wait()))

    def stop_one(handler, reply):
        if reply.status == 206 and ".data-" in handler.path and web.log.gets(".data-") >= 4 and victim.poll() is None:
            both_waiting.wait(timeout=60)

    web.fault = stop_one
    assert tfckpt.stats(f"{web.url}/m", scheduler=cluster.address) == expected
    assert victim.poll() is not None
    assert web.log.gets(".data-") > len(LARGE)

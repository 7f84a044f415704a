"""Event files, as TensorBoard reads them."""

import http.client
import importlib.util
import json
import re
import shlex
import subprocess
import sys
import time
from urllib.parse import urlencode

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, cli, missing


@pytest.fixture(autouse=True)
def _installed():
    if importlib.util.find_spec("tensorboard") is None:
        missing("TensorBoard is not installed")


def get(port, route, **query):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", f"/data/plugin/{route}?{urlencode(query)}")
    response = connection.getresponse()
    assert response.status == 200
    return response.read().decode()


def test_a_real_server_serves_the_graph_and_a_step_per_checkpoint(tmp_path):
    command = shlex.split(cli("view", EXAMPLE, "--tensorboard", tmp_path / "my logs").stdout)
    assert command == ["tensorboard", "--logdir", str(tmp_path / "my logs")]
    # TensorBoard as someone without TensorFlow has it.
    start = "import sys; sys.modules['tensorflow'] = None; from tensorboard.main import run_main; run_main()"
    flags = ["--host", "127.0.0.1", "--port", "0", "--load_fast", "false", "--reload_interval", "1"]
    with subprocess.Popen([sys.executable, "-c", start, *command[1:], *flags], stderr=subprocess.PIPE) as server:
        try:
            port = int(next(m[1] for line in server.stderr if (m := re.search(rb"http://127.0.0.1:(\d+)", line))))
            checkpoints = {step: tfckpt.load(EXAMPLE / f"model.ckpt-{step}") for step in (100, 200)}
            for _ in range(600):
                tags = json.loads(get(port, "histograms/tags")).get(".", {})
                last = max(checkpoints[200])
                if last in tags and len(json.loads(get(port, "histograms/histograms", run=".", tag=last))) == 2:
                    break
                time.sleep(0.1)
            assert sorted(tags) == sorted(checkpoints[200])
            for name in tags:
                served = json.loads(get(port, "histograms/histograms", run=".", tag=name))
                assert [step for _, step, _ in served] == [100, 200]
                for _, step, buckets in served:
                    values = checkpoints[step][name]
                    assert sum(count for _, _, count in buckets) == values.size
                    assert [buckets[0][0], buckets[-1][1]] == pytest.approx([values.min(), values.max()])
            graph = get(port, "graphs/graph", run=".")
            assert 'op: "MatMul"' in graph and 'name: "global_step"' in graph
        finally:
            server.kill()


def histograms(directory):
    from tensorboard.compat.proto.event_pb2 import Event

    content, found = next(directory.iterdir()).read_bytes(), []
    while content:
        size = int.from_bytes(content[:8], "little")
        event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
        found += [(event.step, value.tag, value.histo.num) for value in event.summary.value]
    return found


def test_a_prefix_gives_its_own_step_alone(tmp_path):
    tfckpt.view(EXAMPLE / "model.ckpt-100", tmp_path / "logs", tensorboard=True)
    assert {step for step, _, _ in histograms(tmp_path / "logs")} == {100}
    with pytest.raises(tfckpt.ExistsError):
        tfckpt.view(EXAMPLE, tmp_path / "logs", tensorboard=True)


def test_steps_come_from_global_step_and_odd_tensors_are_left_out(tmp_path):
    for name, step in (("a", 9), ("b", 4)):
        tensors = {"global_step": step, "w\udcff": [1.0, np.nan, 2.0], "text": b"x", "empty": np.zeros(0)}
        tfckpt.save(tensors, tmp_path / "run" / name)
    with pytest.warns(UserWarning, match="leave out the NaN"):
        tfckpt.view(tmp_path / "run", tmp_path / "logs", tensorboard=True)
    expected = [(step, tag, count) for step in (4, 9) for tag, count in (("global_step", 1), ("w\\xff", 2))]
    assert histograms(tmp_path / "logs") == expected

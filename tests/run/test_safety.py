import shutil
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from tfckpt._graph.ops import description_of
from tfckpt._graph.ops.signatures import registered_ops, signature_of
from tfckpt._graph.ops.unsafe import RISKS, risk_of
from tfckpt._storage import protobuf


@pytest.fixture(scope="module")
def case(oldest_tf, built):
    return built(oldest_tf, "unsafe")


@pytest.fixture(scope="module")
def model(case):
    with tfckpt.restore(case.prefix) as model:
        yield model


@pytest.mark.parametrize(
    ("fetch", "message"),
    [
        ("writes", "'write' is WriteFile, which writes files"),
        ("calls_python", "'python' is PyFunc, which calls Python"),
        ("hidden", "WriteFile, which writes files, in the function"),
        ("prints", "PrintV2, which writes files"),
        ("reads_url", "ReadFile, which reads a URL"),
        ("reads_joined", "ReadFile, which reads a computed path"),
        ("initializer_writes", "'write_keys' is WriteFile"),
        ("save/control_dependency", "SaveV2, which writes files"),
    ],
)
def test_unsafe_ops_are_refused_by_name(case, model, fetch, message):
    with pytest.raises(tfckpt.UnsupportedError, match=f"(?s){message}.*--allow-unsafe"):
        model.run(fetch, case.feeds)
    assert not (case.folder / "written").exists()


def test_the_rest_of_the_graph_runs(case, model, tmp_path):
    np.testing.assert_allclose(model.run("y", case.feeds), case.y, rtol=1e-5)
    assert model.run("calls_python", {"python": 2.0}) == 4
    (tmp_path / "file").write_bytes(b"local")
    assert model.run("reads_fed", {"path": str(tmp_path / "file")}).item() == b"local"
    with pytest.raises(tfckpt.UnsupportedError, match="was fed a URL"):
        model.run("reads_fed", {"path": "nowhere://file"})


@pytest.mark.parametrize("fetch", ["writes:0", "hidden:0", "prints:0", "initializer_writes:0"])
def test_the_session_holds_no_unsafe_op(case, model, fetch):
    with pytest.raises(Exception, match=r"must feed a value|not initialized"):
        model.session.run(fetch, case.feeds)
    assert not (case.folder / "written").exists()


def test_opting_in(oldest_tf, tmp_path):
    prefix, feeds, _ = oldest_tf("running_models.build", "unsafe", tmp_path)
    with tfckpt.restore(prefix, allow_unsafe=True) as model:
        model.run("hidden", feeds)
    assert (tmp_path / "written").exists()


def test_a_saved_models_main_op_is_checked(oldest_tf, tmp_path):
    directory = oldest_tf("running_models.export", tmp_path, main_op_writes=True)
    with tfckpt.restore(directory) as model:
        for use in (lambda: model.run(feeds={"words": ["a"]}), lambda: model.session):
            with pytest.raises(tfckpt.UnsupportedError, match="'write' is WriteFile"):
                use()
    assert not (tmp_path / "written").exists()
    assert "WARNING" in tfckpt.describe(directory).code()


def test_a_signatures_functions_are_checked(traced):
    with tfckpt.restore(traced) as model, pytest.raises(tfckpt.UnsupportedError, match=r"WriteFile.*in the function"):
        model.run(signature="log", feeds={"words": ["a"]})
    assert not (Path(traced).parent / "written").exists()


@pytest.mark.parametrize("name", ["../../outside.txt", "/outside.txt", "a\\..\\..\\b", "C:outside", "nowhere://file"])
def test_assets_stay_inside_the_model(traced, tmp_path, name):
    file = Path(shutil.copytree(traced, tmp_path / "model")) / "saved_model.pb"
    root = protobuf.parse("SavedModel", file.read_bytes(), file)
    root.meta_graphs[0].asset_file_def[0].filename = name
    file.write_bytes(root.SerializeToString())
    with pytest.raises(tfckpt.CorruptError, match="outside the model's directory"):
        tfckpt.restore(file)
    with pytest.raises(tfckpt.CorruptError, match="outside the model's directory"):
        tfckpt.describe(file).code()


def test_every_op_of_tensorflow_is_classified(tf):
    lines = Path(__file__).with_name("harmless_ops.txt").read_text().splitlines()
    harmless = {op for line in lines if not line.startswith("#") for op in line.split()}
    ops = {*registered_ops(), *tf("running.registered_ops")}
    assert len(ops) > 1500
    assert sorted(op for op in ops if not (risk_of(op) or description_of(op) or op in harmless)) == []
    assert harmless.isdisjoint(RISKS)


def test_the_inputs_that_hold_paths_are_strings_or_queues():
    for op, risk in RISKS.items():
        for slot in (*risk.read_inputs, *risk.write_inputs):
            assert signature_of(op).inputs[slot].type.name in ("string", "resource"), op


@pytest.mark.parametrize("op", ["DecodeProtoV2", "EncodeProto"])
@pytest.mark.parametrize(
    ("source", "refused"), [("nowhere://set.pb", True), ("local://", False), ("bytes://a://", False)]
)
def test_a_descriptor_source_may_be_a_url(tmp_path, op, source, refused):
    nodes = [{"name": "proto", "op": op, "attr": {"descriptor_source": {"s": source.encode()}}}]
    (tmp_path / "graph.pb").write_bytes(protobuf.new("GraphDef", node=nodes).SerializeToString())
    hazards = tfckpt.describe(tmp_path / "graph.pb")._program.safety.hazards
    assert list(hazards.values()) == ([f"{op}, which reads a URL"] if refused else [])

"""Without --allow-unsafe, a graph reads only the model's own files and those that the user names."""

import contextlib

import pytest

import tfckpt

WAYS = ["constant", "default", "picked", "assigned", "function", "dataset", "matching", "table", "mapped", "restore"]
OUTSIDE = ["absolute", "relative", "dots", "url", "link", "linked_folder", "sibling", "hidden"]


@pytest.fixture(scope="module")
def folder(need, tf2_graph, tmp_path_factory):
    need("tensorflow")
    top = tmp_path_factory.mktemp("reads")
    folder = top / "model"
    for file in (top / "secret", top / "model2/secret", folder / ".ssh/key", folder / "own.txt"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("text")
    (folder / "link").symlink_to(top / "secret")
    (folder / "up").symlink_to(top)
    paths = {
        "own": folder / "own.txt",
        "absolute": top / "secret",
        "relative": "secret",
        "dots": folder / "../secret",
        "url": f"file://{top}/secret",
        "link": folder / "link",
        "linked_folder": folder / "up/secret",
        "sibling": top / "model2/secret",
        "hidden": folder / ".ssh/key",
        "wild": folder / "*/secret",
        "own_wild": folder / "o*.txt",
    }
    tf2_graph("named_files.readers", folder, {name: str(path) for name, path in paths.items()})
    return folder


@pytest.fixture(scope="module")
def model(folder):
    with contextlib.chdir(folder.parent), tfckpt.restore(folder / "m", engine="tensorflow") as model:
        yield model


@pytest.mark.parametrize("place", OUTSIDE)
def test_no_op_reads_outside_the_folder(model, place):
    for way in WAYS:
        with pytest.raises(tfckpt.UnsupportedError, match=r"(?s)outside the model's folder.*--allow-unsafe"):
            model.run(f"{place}/{way}")


def test_a_pattern_is_judged_by_what_it_matches(model, folder):
    assert model.run("own_wild/matching").tolist() == [bytes(folder / "own.txt")]
    with pytest.raises(tfckpt.UnsupportedError, match="outside the model's folder"):
        model.run("wild/matching")


def test_the_models_own_file_is_read(model):
    for way in ("constant", "default", "picked", "assigned", "function", "dataset"):
        assert model.run(f"own/{way}").item() == b"text"
    assert model.run("own/table") == 0


def test_the_session_cannot_read_it_either(model):
    with pytest.raises(Exception, match="must feed a value"):
        model.session.run("absolute/constant:0")


def test_a_path_that_the_user_gives_is_read(model, folder):
    given = {"absolute/path": str(folder.parent / "secret")}
    assert model.run("absolute/default", given).item() == b"text"
    with tfckpt.restore(folder / "m", outputs=["absolute/default"], fixed=given) as fixed:
        assert fixed.run("absolute/default").item() == b"text"


def test_opting_in(folder):
    with tfckpt.restore(folder / "m", outputs=["absolute/constant"], allow_unsafe=True) as model:
        assert model.run("absolute/constant").item() == b"text"


def test_a_path_from_the_checkpoint_is_not_trusted(model, tmp_path):
    with pytest.raises(tfckpt.UnsupportedError, match="computed path"):
        model.run("stored")
    (tmp_path / "g.pbtxt").write_text("""
        node { name: "v" op: "VariableV2" attr { key: "dtype" value { type: DT_STRING } }
               attr { key: "shape" value { shape {} } } }
        node { name: "path" op: "Identity" input: "v" attr { key: "T" value { type: DT_STRING } } }
        node { name: "read" op: "ReadFile" input: "path" }
    """)
    prefix = tfckpt.save({"v": bytes(tmp_path.parent / "secret")}, tmp_path / "no_saver")
    source = tfckpt.open(prefix, graph=tmp_path / "g.pbtxt")
    with tfckpt.restore(source) as saverless, pytest.raises(tfckpt.UnsupportedError, match="computed path"):
        saverless.run("read")


def test_a_frozen_graph_holds_the_models_own_file_and_no_other(folder, tmp_path):
    with pytest.warns(UserWarning, match="outside the model's folder"):
        tfckpt.freeze(folder / "m", tmp_path / "outside.pb", ["absolute/constant"])
    assert b"text" not in [array.item() for array in tfckpt.load(tmp_path / "outside.pb").values()]
    tfckpt.freeze(folder / "m", tmp_path / "own.pb", ["own/constant"])
    assert [array.item() for array in tfckpt.load(tmp_path / "own.pb").values()] == [b"text"]

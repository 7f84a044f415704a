import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_same, cli, corpus_cases
from thinning import with_writers

DATA = "model.data-00000-of-00001"
#: Their indexes are compressed, and ours are not.
SNAPPY = ("serving-half-plus-two-tf2", "tfx-taxi-saved-model", "decision-forest")
pytestmark = pytest.mark.filterwarnings("ignore:.*which is absent")


def without_index(prefix, folder):
    """The prefix of a copy that has lost its index."""
    shutil.copytree(Path(prefix).parent, folder, ignore=shutil.ignore_patterns("*.index", "checkpoint"))
    return folder / Path(prefix).name


def files(prefix):
    return {
        path.name.removeprefix(Path(prefix).name): path.read_bytes()
        for path in Path(prefix).parent.glob(Path(prefix).name + ".*")
    }


@pytest.mark.parametrize(("tf", "name"), with_writers(["mobilenet"], ["vae"], ["detector"]), indirect=["tf"])
def test_a_scenario_gets_its_index_back_byte_for_byte(scenario, tf, tmp_path, name):
    prefix = scenario(name, tf)
    printed = cli("repair", without_index(prefix, tmp_path / "lost"), "-o", tmp_path / "out" / "model").stdout
    assert files(tmp_path / "out" / "model") == files(prefix)
    assert "cannot vouch" in printed


@pytest.mark.parametrize("sharded", [False, True])
def test_slices_strings_shards_and_two_savers(tf, tmp_path, sharded):
    (tmp_path / "in").mkdir()
    prefix = tf("diagnosing.save_awkward", tmp_path / "in" / "model", sharded)
    result = tfckpt.repair(without_index(prefix, tmp_path / "lost"), tmp_path / "out" / "model")
    assert files(result.path) == files(prefix)
    assert result.unverified == ("a", "sliced", "z/text")


@pytest.mark.parametrize("case", corpus_cases("bundle", "saved_model", graph=""))
def test_the_corpus_gets_its_indexes_back(corpus, tmp_path, case):
    shutil.copytree(corpus / case["name"], tmp_path / case["name"], ignore=shutil.ignore_patterns("*.index"))
    result = tfckpt.repair(tmp_path / case["checkpoint"], tmp_path / "out")
    assert tfckpt.diff(result.path, corpus / case["checkpoint"]).ok
    index = "/variables/variables.index" if case["kind"] == "saved_model" else ".index"
    if case["name"] not in SNAPPY:
        assert Path(result.path + index).read_bytes() == (corpus / (case["checkpoint"] + index)).read_bytes()


@pytest.mark.parametrize(
    ("gone", "member"),
    [
        (["*.index"], "."),
        (["*.index"], "checkpoint"),
        (["*.index", "checkpoint"], "."),
        (["*200.index"], "."),
        (["*200.index"], "checkpoint"),
    ],
)
def test_of_several_steps_the_latest_gets_its_index_back(tmp_path, gone, member):
    place = shutil.copytree(EXAMPLE, tmp_path / "run", ignore=shutil.ignore_patterns(*gone)) / member
    assert [Path(problem.file).name for problem in tfckpt.verify(place).problems] == ["model.ckpt-200.index"]
    assert files(tfckpt.repair(place, tmp_path / "out" / "model").path) == files(EXAMPLE / "model.ckpt-200")


def test_a_reader_says_why_it_takes_an_older_step(tmp_path):
    run = shutil.copytree(EXAMPLE, tmp_path / "run", ignore=shutil.ignore_patterns("*200.index"))
    with pytest.warns(UserWarning, match="has lost its index .* using 'model.ckpt-100'"):
        assert_same(tfckpt.load(run), tfckpt.load(EXAMPLE / "model.ckpt-100"))


def test_a_tf2_saved_model(tf2, tmp_path):
    tf2("diagnosing.export_saved_model", tmp_path / "model")
    index = tmp_path / "model" / "variables" / "variables.index"
    content = index.read_bytes()
    index.unlink()
    result = tfckpt.repair(tmp_path / "model", tmp_path / "out")
    assert (tmp_path / "out" / "variables" / "variables.index").read_bytes() == content
    assert tf2("diagnosing.run_saved_model", result.path).tolist() == np.ones((4, 6)).tolist()


def test_what_cannot_be_rebuilt_is_refused(tf1, copy, tmp_path):
    prefix = copy("v2")
    prefix.with_name("model.index").unlink()
    content = prefix.with_name(DATA).read_bytes()
    for wrong, cause in [(content[:-1], "'words' is not at"), (content + b"x", "accounts for"), (b"<html>", "HTML")]:
        prefix.with_name(DATA).write_bytes(wrong)
        with pytest.raises(tfckpt.CorruptError, match=cause):
            tfckpt.repair(prefix, tmp_path / "out" / "model")
    prefix.with_name(DATA).write_bytes(content)
    graph = prefix.with_name("model.meta").rename(tmp_path / "elsewhere.meta")
    assert "--graph" in cli("repair", prefix, "-o", tmp_path / "out" / "model", status=2).stderr
    unsized = tf1("diagnosing.save_unsized", tmp_path / "unsized")
    Path(unsized + ".index").unlink()
    with pytest.raises(tfckpt.UnsupportedError, match="'unsized' has no fixed size"):
        tfckpt.repair(unsized, tmp_path / "out" / "model")
    assert not (tmp_path / "out").exists()
    assert tfckpt.repair(prefix, tmp_path / "out" / "model", graph=graph).ok


def test_the_intact_tensors_are_salvaged(tf, copy, flip, arrays, tmp_path):
    prefix = copy("v2")
    flip(prefix.with_name(DATA), 130_000)
    prefix.with_name(DATA).write_bytes(prefix.with_name(DATA).read_bytes()[:-3])
    before = files(prefix)
    report = json.loads(cli("repair", prefix, "-o", tmp_path / "out" / "model", "--json").stdout)
    flipped, cut = report["lost"]
    assert (flipped["tensor"], cut["tensor"], report["ok"]) == ("layer1/kernel", "words", False)
    assert ("flipped bit" in flipped["message"], "cut short" in cut["message"]) == (True, True)
    assert_same(
        tf("reading.load", report["path"]), {k: v for k, v in arrays.items() if k not in ("layer1/kernel", "words")}
    )
    assert tfckpt.verify(report["path"]).ok
    assert files(prefix) == before


@pytest.mark.parametrize(
    ("kind", "name", "size", "kept"),
    [("v1", "model", 480_000, 3), ("v1", "model", -1, 8), ("v1-sharded", "model-00001-of-00002", 0, 4)],
)
def test_v1_is_salvaged_without_its_footer(copy, arrays, tmp_path, kind, name, size, kept):
    prefix = copy(kind)
    prefix.with_name(name).write_bytes(prefix.with_name(name).read_bytes()[:size])
    result = tfckpt.repair(prefix, tmp_path / "out")
    assert len(result.saved) == kept
    assert {*result.saved, *(problem.tensor for problem in result.lost)} == set(arrays)
    assert_same(tfckpt.load(result.path), {name: arrays[name] for name in result.saved})


@pytest.mark.parametrize("offset", [100, 300_000, -1])
def test_the_sound_blocks_of_an_index_are_salvaged(many_blocks, flip, tmp_path, offset):
    prefix = shutil.copytree(many_blocks[0].parent, tmp_path / "copy") / "model"
    flip(prefix.with_name("model.index"), offset)
    result = tfckpt.repair(prefix, tmp_path / "out")
    assert (len(result.saved) == 3000) if offset < 0 else (2000 < len(result.saved) < 2200)
    assert result.ok is (offset < 0)
    assert_same(tfckpt.load(result.path), {name: many_blocks[1][name] for name in result.saved})


def test_a_damaged_index_still_vouches_for_the_data(copy, originals, flip, tmp_path):
    prefix = copy("v2")
    flip(prefix.with_name("model.index"), 14)
    result = tfckpt.repair(prefix, tmp_path / "out")
    assert (result.ok, result.unverified) == (True, ())
    assert files(result.path) == files(originals / "v2" / "model")
    flip(prefix.with_name(DATA), 0)
    assert tfckpt.repair(prefix, tmp_path / "again").unverified == ("layer0/kernel",)


@pytest.mark.parametrize("kind", ["v1", "v2", "v2-sharded"])
def test_line_end_conversion_is_undone(copy, arrays, tmp_path, kind):
    prefix = copy(kind)
    for file in prefix.parent.iterdir():
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    result = tfckpt.repair(prefix, tmp_path / "out")
    assert (result.ok, result.unverified) == (True, ())
    assert_same(tfckpt.load(result.path), arrays)
    assert (tmp_path / "out.meta").exists()
    assert tfckpt.verify(result.path).ok


@pytest.mark.parametrize(
    "text", ['model_checkpoint_path: "C:\\\\old\\\\model"\n', '\ufeffmodel_checkpoint_path: "model"\n']
)
def test_a_stale_state_file_is_written_anew(oldest_tf, copy, tmp_path, text):
    prefix = copy("v2")
    prefix.with_name("checkpoint").write_text(text, encoding="utf-8")
    assert oldest_tf("diagnosing.latest", prefix.parent) is None
    (tmp_path / "out").mkdir()
    assert "the copy has a new one" in tfckpt.repair(prefix.parent, tmp_path / "out").notes[0]
    assert oldest_tf("diagnosing.latest", tmp_path / "out") == str(tmp_path / "out" / "model")
    assert prefix.with_name("checkpoint").read_text(encoding="utf-8") == text


def test_nothing_is_overwritten(copy, tmp_path):
    prefix = copy("v2")
    tfckpt.repair(prefix, tmp_path / "out")
    with pytest.raises(tfckpt.ExistsError, match="--force"):
        tfckpt.repair(prefix, tmp_path / "out")
    assert tfckpt.repair(prefix, tmp_path / "out", overwrite=True).ok
    prefix.with_name("model.index").unlink()
    with pytest.raises(tfckpt.ExistsError, match="is an input"):
        tfckpt.repair(prefix, prefix, overwrite=True)


def test_a_total_loss_is_an_error(corpus, tmp_path):
    for name in ("damaged-all-lfs-pointers", "damaged-data-lfs-pointer"):
        with pytest.raises(tfckpt.CorruptError, match="git lfs pull"):
            tfckpt.repair(corpus / name, tmp_path / "out")
    assert not list(tmp_path.iterdir())

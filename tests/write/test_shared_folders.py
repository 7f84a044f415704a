"""A save harms nothing that is not its output: not a training run, another program's files, or another save."""

import os
import shutil
import stat
import threading
import warnings

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_same, cli
from tfckpt import compat

ONES = {"w": np.ones(3, np.float32)}


def tree(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_copy_beside_a_training_run_does_not_become_its_latest(tf2, tmp_path):
    tf2("writing.managed_steps", tmp_path, 5)
    before = (tmp_path / "checkpoint").read_bytes()
    for name in ("half", "ckpt-2", "half-9", "ckpt-9-half"):
        with pytest.warns(UserWarning, match="left as it is, so 'ckpt-5' stays"):
            tfckpt.save(tfckpt.cast(tmp_path, "float16"), tmp_path / name)
    assert (tmp_path / "checkpoint").read_bytes() == before
    assert tf2("writing.managed_steps", tmp_path, 1) == (5, ["ckpt-4", "ckpt-5", "ckpt-6"])
    tfckpt.save(tmp_path / "ckpt-6", tmp_path / "ckpt-10")
    assert tf2("writing.managed_steps", tmp_path, 0) == (6, ["ckpt-4", "ckpt-5", "ckpt-6", "ckpt-10"])


@pytest.mark.parametrize(
    ("latest", "name", "enters"),
    [
        ("model.ckpt-9", "model.ckpt-10", True),
        ("model.ckpt-10", "model.ckpt-9", False),
        ("/elsewhere/run/model.ckpt-9", "model.ckpt-10", True),
        ("C:\\\\run\\\\model.ckpt-9", "best", False),
        ("model.ckpt-9-?????-of-00002", "best", False),
        ("cp-0009.ckpt", "cp-0010.ckpt", True),
        ("cp-0009.ckpt", "small.ckpt", False),
        ("ckpt_9", "best", False),
        ("mobilenet_v1_1.0_224.ckpt", "small", True),
    ],
)
def test_which_names_enter_the_state_file(tmp_path, latest, name, enters):
    (tmp_path / "checkpoint").write_text(f'model_checkpoint_path: "{latest}"\n')
    with warnings.catch_warnings(record=True, action="always") as warned:
        tfckpt.save(ONES, tmp_path / name)
    assert (f'"{name}"' in (tmp_path / "checkpoint").read_text(), not warned) == (enters, enters)


@pytest.fixture(scope="module")
def saved_model(tf2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    tf2("writing.saved_model_with_asset", folder)
    return folder / "model"


@pytest.mark.parametrize("name", ["assets/logo.png", "assets/words.txt", "variables/variables.index"])
def test_force_spares_a_folder_that_holds_no_saved_model(saved_model, tmp_path, name):
    (tmp_path / name).parent.mkdir()
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(tfckpt.ExistsError, match="not part of an earlier SavedModel"):
        tfckpt.save(saved_model, tmp_path, overwrite=True)
    assert tree(tmp_path) == {name: b"mine"}


def test_force_replaces_a_saved_model_and_nothing_beside_it(saved_model, tf2, tmp_path):
    (tmp_path / "README.md").write_bytes(b"mine")
    tfckpt.save(saved_model, tmp_path)
    first = tree(tmp_path)
    tfckpt.save(saved_model, tmp_path, overwrite=True)
    assert tree(tmp_path) == first
    assert first.items() > {**tree(saved_model), "README.md": b"mine"}.items()
    assert tf2("writing.asset_of", tmp_path) == b"words"


@pytest.mark.parametrize("link", ["assets", "variables", "assets/deeper"])
@pytest.mark.parametrize("earlier", [True, False])
def test_force_follows_no_link(saved_model, tmp_path, link, earlier):
    outside, out = shutil.copytree(saved_model / link.partition("/")[0], tmp_path / "outside"), tmp_path / "out"
    if earlier:
        shutil.copytree(saved_model, out)
        shutil.rmtree(out / link, ignore_errors=True)
    (out / link).parent.mkdir(parents=True, exist_ok=True)
    (out / link).symlink_to(outside)
    (outside / "logo.png").write_bytes(b"mine")
    before = tree(outside)
    with pytest.raises(tfckpt.ExistsError, match="is a link"):
        tfckpt.save(saved_model, out, overwrite=True)
    assert tree(outside) == before


def test_a_link_to_a_file_is_replaced_and_its_target_is_not(tmp_path):
    (tmp_path / "blob").write_bytes(b"mine")
    for name, target in (("cached.npz", "blob"), ("dangling.npz", "nowhere")):
        (tmp_path / name).symlink_to(target)
        with pytest.raises(tfckpt.ExistsError):
            tfckpt.save(ONES, tmp_path / name)
        assert_same(tfckpt.load(tfckpt.save(ONES, tmp_path / name, overwrite=True)), ONES)
    assert (tmp_path / "blob").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("name", "out", "format"), [("m.meta", "m", None), ("m.index", "m", None), ("w.npy", ".", "npy")]
)
def test_force_spares_a_stranger_with_the_name_of_a_member(tmp_path, name, out, format):
    (tmp_path / name).write_bytes(b"mine")
    with pytest.raises(tfckpt.ExistsError, match="not part of an earlier"):
        tfckpt.save(ONES, tmp_path / out, format, overwrite=True)
    assert tree(tmp_path) == {name: b"mine"}


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "out.npz")
    with pytest.raises(tfckpt.ExistsError, match="pipe"):
        tfckpt.save(ONES, tmp_path / "out.npz", overwrite=True)


@pytest.mark.parametrize(("name", "options"), [("m", {}), ("m.npz", {}), ("m.safetensors", {"shard_size": 8})])
def test_force_keeps_the_mode(tmp_path, name, options):
    tfckpt.save(ONES, tmp_path / name, **options)
    for path in tmp_path.iterdir():
        path.chmod(0o600)
    tfckpt.save({**ONES, "b": np.ones(2)}, tmp_path / name, overwrite=True, **options)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()} == {0o600}


def test_an_output_never_hides_or_is_hidden_by_its_namesake(saved_model, tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "t")
    tfckpt.save(ONES, tmp_path / "prefix")
    (tmp_path / "notes").write_bytes(b"mine")
    before = tree(tmp_path)
    assert "is a folder" in cli("strip", "t", "-o", "t", "--force", cwd=tmp_path, status=2).stderr
    for source, out in ((ONES, "notes"), (saved_model, "prefix")):
        with pytest.raises(tfckpt.ExistsError, match="choose another"):
            tfckpt.save(source, tmp_path / out, overwrite=True)
    assert tree(tmp_path) == before


def test_an_empty_output_path_is_refused(saved_model, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for write in (
        lambda: tfckpt.save(ONES, ""),
        lambda: tfckpt.save(ONES, "", "npy"),
        lambda: tfckpt.save(saved_model, ""),
        lambda: tfckpt.repair(EXAMPLE, ""),
    ):
        with pytest.raises(tfckpt.UsageError, match="empty"):
            write()
    assert not tree(tmp_path)


def test_an_output_that_cannot_fit_is_not_begun(tmp_path):
    huge = tfckpt.resize(tfckpt.save({"w": np.ones((1, 1000))}, tmp_path / "in.npz"), {"w": [10**12, 1000]})

    def begun(_label, done, total):
        assert done == total, "writing has begun"

    for name in ("m", "m.npz", "m.safetensors", "m.csv"):
        with tfckpt.progress(begun), pytest.raises(tfckpt.Error, match=r"free space, and the output needs \d,000,"):
            tfckpt.save(huge, tmp_path / "out" / name)
    assert os.listdir(tmp_path) == ["in.npz"]


def together(saves):
    """Run the saves so that each has begun to write before any is published. Returns what each gave or raised."""
    barrier, results = threading.Barrier(len(saves), timeout=30), [None] * len(saves)

    def run(number):
        waits = [barrier]
        try:
            with tfckpt.progress(lambda *_: waits and waits.pop().wait()):
                results[number] = saves[number]()
        except tfckpt.Error as error:
            results[number] = error

    threads = [threading.Thread(target=run, args=[number]) for number in range(len(saves))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    return results


@pytest.fixture
def rivals(tmp_path):
    """Sources of different sizes. Reading one reports progress, which is where `together` holds its save."""
    return [tfckpt.open(tfckpt.save({"w": np.full(n, n)}, tmp_path / f"{n}.safetensors")) for n in range(1, 5)]


@pytest.mark.parametrize(
    ("name", "options"), [("m", {}), ("m.npz", {}), ("m.safetensors", {"shard_size": 8}), ("m", {"format": "npy"})]
)
def test_of_several_writers_to_one_new_path_exactly_one_wins(tmp_path, rivals, name, options):
    out = tmp_path / "out" / name
    results = together([lambda source=source: tfckpt.save(source, out, **options) for source in rivals])
    (winner,) = (number for number, result in enumerate(results) if not isinstance(result, tfckpt.ExistsError))
    assert_same(tfckpt.load(results[winner]), rivals[winner])
    assert not list(tmp_path.rglob(".*"))


def test_writers_that_all_force_leave_one_whole_result(tmp_path, rivals):
    out = tmp_path / "out" / "m"
    assert together([lambda s=source: tfckpt.save(s, out, overwrite=True) for source in rivals]) == [str(out)] * 4
    values = tfckpt.load(out)["w"]
    assert values.tolist() == [len(values)] * len(values)


def test_writers_of_different_prefixes_all_enter_the_state_file(tmp_path, rivals):
    for round in range(5):
        out = tmp_path / str(round)
        paths = together([lambda s=s, p=out / name: tfckpt.save(s, p) for s, name in zip(rivals, "abcd", strict=True)])
        assert sorted(compat.get_checkpoint_state(str(out)).all_model_checkpoint_paths) == paths

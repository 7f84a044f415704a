import io
import json
import pickle
import shutil
import sys
import zipfile

import numpy as np
import pytest

import tfckpt
from servers import serving
from support import EXAMPLE, assert_same, cli, corpus_cases

WRITTEN = {
    "keras": ["m.weights.h5", "m.keras", "m.h5", "sharded.weights.json"],
    "tf_keras": ["m.h5", "weights.h5", "m.keras"],
}
EVERY_FILE = [(package, name) for package, names in WRITTEN.items() for name in names]


@pytest.fixture
def h5py(need):
    return need("h5py")


@pytest.fixture(scope="module")
def written(tf2, need, tmp_path_factory):
    """For each Keras: the folder of its files, the model's weights and its output."""
    need("h5py")
    folders = {package: tmp_path_factory.mktemp(package) for package in WRITTEN}
    return {p: (folders[p], *tf2("keras_files.write", p, folders[p], names)) for p, names in WRITTEN.items()}


def read_with_h5py(h5py, path):
    if zipfile.is_zipfile(path):
        path = io.BytesIO(zipfile.ZipFile(path).read("model.weights.h5"))
    found = {}
    with h5py.File(path) as root:
        root.visititems(lambda name, item: found.update({name: item[...]}) if hasattr(item, "dtype") else None)
    return found


@pytest.mark.parametrize("case", corpus_cases("keras_h5", "keras_zip"))
def test_the_corpus_equals_what_h5py_reads(corpus, h5py, case):
    path = corpus / case["checkpoint"]
    expected = read_with_h5py(h5py, path)
    assert_same(tfckpt.load(path), expected)
    assert_same({key: pickle.loads(pickle.dumps(t)) for key, t in tfckpt.open(path.parent).items()}, expected)
    listing = json.loads(cli("ls", path, "--json").stdout)
    assert listing["format"] == case["kind"]
    for tensor in listing["tensors"]:
        assert tensor["role"] == ("optimizer" if tensor["name"].startswith("optimizer") else "weight")


@pytest.mark.parametrize("name", ["flownet-keras/final_model.keras", "hand-gesture-hdf5/keypoint_classifier.hdf5"])
def test_the_corpus_equals_what_keras_loads(corpus, tf2, h5py, name):
    weights = {tensor.variable: tensor for tensor in tfckpt.open(corpus / name).values() if tensor.role == "weight"}
    assert_same(weights, tf2("keras_files.corpus_model", corpus / name))


@pytest.mark.parametrize(("package", "name"), EVERY_FILE)
def test_roles_and_own_names_are_those_of_keras(written, package, name):
    folder, weights, _ = written[package]
    checkpoint = tfckpt.open(folder / name)
    found = {t.variable: t for t in checkpoint.values() if t.role == "weight"}
    assert sorted(np.asarray(t).tobytes() for t in found.values()) == sorted(w.tobytes() for w in weights.values())
    if (package, name) != ("tf_keras", "m.keras"):  # which records no names
        assert_same({(own.split("/")[0], own.split("/")[-1]): t for own, t in found.items()}, weights)
    if (package, name) == ("tf_keras", "m.h5"):
        slots = [t for t in checkpoint.values() if t.owner == checkpoint["head/kernel"].name]
        assert [t.role for t in slots] == ["optimizer"] * 2


def test_any_shard_opens_the_whole(written):
    folder = written["keras"][0]
    assert_same(tfckpt.load(folder / "sharded_00001.weights.h5"), tfckpt.load(folder / "m.weights.h5"))


@pytest.mark.parametrize(
    ("package", "name", "out"),
    [(package, name, name.replace(".json", ".h5")) for package, name in EVERY_FILE]
    + [("keras", "m.keras", "m.weights.h5")],
)
def test_keras_loads_what_we_write(written, tf2, tmp_path, package, name, out):
    folder, _, before = written[package]
    source = tfckpt.open(folder / name)
    (bias,) = (t for t in source.values() if t.role == "weight" and t.shape == (2,) and "separable" not in t.name
               and "both" not in t.name)  # fmt: skip
    edited = tfckpt.assign(source, {bias.name: np.asarray(bias) + 5})
    path = tfckpt.save(edited, tmp_path / out)
    assert_same(tfckpt.load(path), tfckpt.load(edited))
    np.testing.assert_allclose(tf2("keras_files.output", package, path), before + 5, atol=1e-5)


@pytest.mark.parametrize(("package", "name"), [("keras", "m.keras"), ("tf_keras", "m.h5")])
def test_a_stripped_model_loads(written, tf2, tmp_path, package, name):
    folder, _, before = written[package]
    cli("strip", folder / name, "-o", tmp_path / name)
    assert {t.role for t in tfckpt.open(tmp_path / name).values()} == {"weight"}
    np.testing.assert_allclose(tf2("keras_files.output", package, tmp_path / name), before, atol=1e-6)


def test_bfloat16_both_ways(tf2, h5py, tmp_path):
    kernel = tf2("keras_files.bfloat16_layer", tmp_path / "a.weights.h5", False)
    assert_same({"k": tfckpt.open(tmp_path / "a.weights.h5")["layers/dense/vars/0"]}, {"k": kernel})
    copy = tfckpt.save(tmp_path / "a.weights.h5", tmp_path / "b.weights.h5")
    assert_same({"k": tf2("keras_files.bfloat16_layer", copy, True)}, {"k": kernel})


def test_keras_3_runs_the_vae(scenario, tf2_graph, tf2, h5py, tmp_path):
    prefix, blank, filled = scenario("vae", tf2_graph), tmp_path / "blank.weights.h5", tmp_path / "vae.weights.h5"
    tf2("keras_files.blank_vae", blank)
    cli("match", prefix, blank, "--save-map", tmp_path / "map.json")
    cli("assign", blank, "--from", prefix, "--map", tmp_path / "map.json", "-o", filled)
    random = np.random.default_rng(0)
    image, latent = random.random((3, 784), np.float32), random.random((3, 2), np.float32)
    feeds = {"input_img:0": image, "latent_variable:0": latent, "keep_prob:0": 1.0}
    expected = tf2_graph("layouts.run", prefix, ["encoder/add_1:0", "decoder_1/Sigmoid:0"], feeds)
    for ours, theirs in zip(tf2("keras_files.run_vae", filled, image, latent), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_what_keras_could_not_load_is_refused(written, tmp_path):
    folder = written["keras"][0]
    kernel = "layers/dense/vars/0"
    cases = [
        (EXAMPLE, "x.weights.h5", "read from a Keras file"),
        ({"w": np.ones(1)}, "x.keras", "read from a Keras file"),
        (folder / "m.weights.h5", "x.keras", "use .weights.h5"),
        (folder / "m.weights.h5", "x.h5", "use .weights.h5"),
        (folder / "m.h5", "x.weights.h5", "use .h5"),
        (tfckpt.drop(folder / "m.keras", [kernel]), "x.keras", "needed by Keras"),
        (tfckpt.rename(folder / "m.keras", {kernel: "other"}), "x.keras", "has no place"),
        (tfckpt.resize(folder / "m.keras", {kernel: (11, 3)}, no_graph=True), "x.keras", "new shape"),
    ]
    for source, name, cause in cases:
        with pytest.raises(tfckpt.Error, match=cause):
            tfckpt.save(source, tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_every_storage_and_dtype(h5py, tmp_path):
    values = np.arange(600.0).reshape(20, 30)
    with h5py.File(tmp_path / "m.h5", "w") as root:
        root.create_dataset("gzip", data=values, compression="gzip", shuffle=True, fletcher32=True, chunks=(7, 7))
        root.create_dataset("chunked", data=values, chunks=(10, 30))
        root.create_dataset("unwritten", (3, 2), "f4", fillvalue=2)
        for dtype in (">f4", "f2", "i1", "u8", "?", "c8"):
            root[f"as {dtype}"] = values.astype(dtype)
        root["empty"], root["scalar"], root["words"] = np.zeros((0, 3)), 1.5, ["a", "é"]
        root["word"], root["fixed"] = "one", np.array([b"ab", b"c"])
    native = {"S": lambda a: a.astype(object), "f": lambda a: a.astype(a.dtype.name)}
    expected = {k: native.get(a.dtype.kind, np.asarray)(a) for k, a in read_with_h5py(h5py, tmp_path / "m.h5").items()}
    checkpoint = pickle.loads(pickle.dumps(tfckpt.open(tmp_path / "m.h5")))
    assert_same(tfckpt.load(checkpoint), expected)
    for name in ("gzip", "chunked", "as >f4", "as c8"):
        np.testing.assert_array_equal(checkpoint[name][3:9, 5:8], values[3:9, 5:8])
    for out in ("copy.h5", "copy.ckpt"):
        assert_same(tfckpt.load(tfckpt.save(checkpoint, tmp_path / out)), expected)


@pytest.mark.parametrize("way", ["link", "storage", "virtual"])
def test_nothing_outside_the_file_is_read(h5py, tmp_path, way):
    private = tmp_path / "private.h5"
    with h5py.File(private, "w") as root:
        root["w"] = np.ones(4)
    with h5py.File(tmp_path / "m.h5", "w") as root:
        if way == "link":
            root["layer/w"] = h5py.ExternalLink(private, "w")
        elif way == "storage":
            root.create_dataset("layer/w", (4,), "u1", external=[(str(private), 0, 4)])
        else:
            layout = h5py.VirtualLayout((4,), "f8")
            layout[:] = h5py.VirtualSource(private, "w", (4,))
            root.create_virtual_dataset("layer/w", layout)
    with pytest.raises(tfckpt.UnsupportedError, match="'layer/w' is a link to another file"):
        tfckpt.open(tmp_path / "m.h5")


def test_cycles_and_false_sizes(h5py, tmp_path):
    with h5py.File(tmp_path / "m.h5", "w") as root:
        root.create_dataset("a/huge", (1 << 20, 1 << 20), "f4", chunks=True)
        root["a/loop"], root["soft"] = root["a"], h5py.SoftLink("/soft")
    assert list(tfckpt.open(tmp_path / "m.h5")) == ["a/huge"]
    with pytest.raises(tfckpt.CorruptError, match="claims more values"):
        tfckpt.load(tmp_path / "m.h5")


def test_a_deflated_archive(written, h5py, tmp_path):
    source = written["keras"][0] / "m.keras"
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    assert_same(pickle.loads(pickle.dumps(tfckpt.open(tmp_path / "m.keras"))), read_with_h5py(h5py, source))


def test_the_checksum_of_an_archive_is_verified(written, h5py, tmp_path):
    source = written["keras"][0] / "m.keras"
    content = bytearray(source.read_bytes())
    content[content.index(np.asarray(tfckpt.open(source)["head/kernel"]).tobytes()) + 99] ^= 1
    (tmp_path / "m.keras").write_bytes(content)
    with pytest.raises(tfckpt.CorruptError, match="checksum"):
        np.asarray(tfckpt.open(tmp_path / "m.keras")["head/kernel"])
    with serving(tmp_path) as server, pytest.raises(tfckpt.CorruptError, match="checksum"):
        tfckpt.load(f"{server.url}/m.keras")


@pytest.mark.parametrize("case", corpus_cases("keras_h5", "keras_zip"))
def test_a_file_that_was_cut_short(corpus, h5py, tmp_path, case):
    path = shutil.copyfile(corpus / case["checkpoint"], tmp_path / "cut")
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(tfckpt.CorruptError, match="cut short"):
        tfckpt.load(path)


def test_without_h5py_one_line_says_what_to_install(written, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(tfckpt.UnsupportedError, match="`pip install h5py`"):
        tfckpt.open(written["keras"][0] / "m.weights.h5")

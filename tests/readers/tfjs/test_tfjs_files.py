"""Finding a model's files, reading its weights, and what is said of files that are wrong."""

import json
import math
import pickle
import shutil
import tracemalloc

import numpy as np
import pytest
from readers.tfjs.every_way import assert_all_agree, in_keras, in_torch, run
from readers.tfjs.graph_models import FLOAT, Model, built, stored, write

import tfckpt
from support import assert_same
from tfckpt._readers.tfjs.graph import _graph_def

RANDOM = np.random.default_rng(0)
KERNEL, BIAS, X = (RANDOM.random(shape, np.float32) for shape in ((8, 6), (6,), (2, 8)))
ARRAYS = {"dense/bias": BIAS, "dense/kernel": KERNEL}
INPUT = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 8]}}
DENSE = {"class_name": "Dense", "config": {"name": "dense", "units": 6, "trainable": True}}


def layers_model(folder, arrays=ARRAYS, layers=(INPUT, DENSE), version="2.15.0", shard_bytes=64):
    config = {"class_name": "Sequential", "config": {"name": "sequential", "layers": layers}}
    root = {"modelTopology": {"keras_version": version, "model_config": config}}
    return write(folder, root, [stored(name, array) for name, array in arrays.items()], shard_bytes)


def edit(path, change):
    root = json.loads(path.read_text())
    change(root)
    path.write_text(json.dumps(root))


def weight(root, number=0):
    return root["weightsManifest"][0]["weights"][number]


def assert_is_the_model(source):
    assert_all_agree(run(source, [X]), [X @ KERNEL + BIAS])


@pytest.fixture
def model(tmp_path):
    return layers_model(tmp_path / "web")


# Finding it


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_json_may_have_any_name_order_and_encoding(model, encoding):
    root = {"userDefinedMetadata": {"about": "é" * 5000}, **dict(reversed(json.loads(model.read_text()).items()))}
    model.with_name("Digits v2.JSON").write_text("\r\n" + json.dumps(root, indent=2, ensure_ascii=False), encoding)
    model.with_name("metadata.json").write_text('{"labels": ["a"]}')
    model.unlink()
    assert tfckpt.open(model.parent).format == "tfjs_layers"
    assert_is_the_model(model.parent)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_or_a_folder_above_names_it(model, tmp_path, kind):
    assert_is_the_model(tmp_path)
    assert_is_the_model(shutil.make_archive(tmp_path / "download", kind, tmp_path, "web"))


@pytest.mark.parametrize("tail", ["model.json", ""])
def test_a_url_names_it(web, tail):
    layers_model(web.root / "web")
    assert_is_the_model(f"{web.url}/web/{tail}")


def test_two_models_in_a_folder_are_listed(model):
    shutil.copy(model, model.with_name("other.json"))
    with pytest.raises(tfckpt.NotFoundError, match="holds 2 models"):
        tfckpt.open(model.parent)


def test_a_shard_says_what_to_open(model):
    shard = model.with_name("group1-shard2of4.bin")
    with pytest.raises(tfckpt.UnsupportedError, match=r"is a shard of a TensorFlow.js model.* open .*model.json"):
        tfckpt.open(shard)
    model.unlink()
    with pytest.raises(tfckpt.UnsupportedError, match="without the JSON file that lists it"):
        tfckpt.open(shard)


def downloads(folder, descriptions, shards):
    """Each of the shards has its own number as its bias."""
    for number, name in enumerate(shards):
        path = layers_model(folder / "site", {**ARRAYS, "dense/bias": BIAS * 0 + number}, shard_bytes=1000)
        path.with_name("group1-shard1of1.bin").rename(folder / name)
    edit(path, lambda root: root["weightsManifest"][0].update(paths=["./model.weights.bin"]))
    for name in descriptions:
        shutil.copy(path, folder / name)
    return folder / descriptions[-1]


@pytest.mark.filterwarnings("ignore:.*as a browser renames it")
@pytest.mark.parametrize(
    ("descriptions", "shards", "meant"),
    [
        (["model (1).json"], ["model.weights (1).bin"], 0),
        (["model (1).json"], ["model.weights.bin"], 0),
        (["model.json", "model (1).json"], ["model.weights.bin", "model.weights (1).bin"], 1),
        (["model (1).json", "model.json"], ["model.weights.bin", "model.weights (1).bin"], 0),
        (["model.json", "model-2.json"], ["model.weights.bin", "model.weights-2.bin"], 1),
        (["model.json", "model (1).json", "model (2).json"], ["model.weights.bin", "model.weights (1).bin"], None),
        (["model.json"], ["model.weights(1).bin", "model.weights(2).bin"], None),
    ],
)
def test_a_second_download_is_paired_only_where_that_is_sure(tmp_path, descriptions, shards, meant):
    path = downloads(tmp_path, descriptions, shards)
    if meant is None:
        with pytest.raises(tfckpt.UnsupportedError, match="may belong with any of"):
            tfckpt.open(path)
    else:
        assert set(tfckpt.load(path)["dense/bias"]) == {meant}


def test_a_list_of_weights_alone_opens(model):
    model.with_name("faces-weights_manifest.json").write_text(
        json.dumps(json.loads(model.read_text())["weightsManifest"])
    )
    model.unlink()
    assert_same(tfckpt.load(model.parent), ARRAYS)
    with pytest.raises(tfckpt.Error, match="lists only weights"):
        tfckpt.describe(model.parent)


def test_the_first_converters_binary_graph_gets_its_weights(tmp_path):
    model = built("control")
    path = model.write(tmp_path)
    root, expected = json.loads(path.read_text()), run(path, model.feeds)
    path.with_name("tensorflowjs_model.pb").write_bytes(_graph_def(root["modelTopology"]).SerializeToString())
    path.unlink()
    with pytest.raises(tfckpt.CorruptError, match=r"weights_manifest.json: is missing"):
        tfckpt.open(tmp_path)
    path.with_name("weights_manifest.json").write_text(json.dumps(root["weightsManifest"]))
    assert_all_agree(run(tmp_path, model.feeds), expected)


# The weights


@pytest.mark.parametrize("shard_bytes", [3, 50, 1 << 20])
def test_every_dtype_reads_across_shards(tmp_path, shard_bytes):
    arrays = {"a": np.array([True, False, True]), "b": np.array([[b"", b"x\0"], ["é".encode(), b"word"]], object)}
    arrays |= {"c": np.complex64([1j, 2]), "d": KERNEL, "e": np.zeros((0, 2), "int32"), "f": np.array(-7, "int32")}
    model = tfckpt.open(write(tmp_path, {}, [stored(*item) for item in arrays.items()], shard_bytes))
    assert_same(tfckpt.load(pickle.loads(pickle.dumps(model))), arrays)
    np.testing.assert_array_equal(model["d"][2:7, 1::2], KERNEL[2:7, 1::2])
    assert model["b"][1, 1] == b"word"


@pytest.mark.parametrize(("dtype", "error"), [("uint8", 2e-3), ("uint16", 8e-6), ("float16", 3e-4)])
def test_a_quantized_weight_reads_as_its_real_values(tmp_path, dtype, error):
    model = tfckpt.open(write(tmp_path, {}, [stored("kernel", KERNEL, dtype)], 7))
    values = tfckpt.load(model)["kernel"]
    assert model._contents.data["kernel"].stored_as == dtype and values.dtype == np.float32
    assert 0 < np.abs(values - KERNEL).max() < error


def test_converting_takes_little_memory(tmp_path):
    large = np.arange(8 << 20, dtype=np.float32)
    path = write(tmp_path / "web", {}, [stored("large", large)], 3_000_001)
    tracemalloc.start()
    tfckpt.save(tfckpt.open(path), tmp_path / "out.safetensors")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < large.nbytes / 3
    np.testing.assert_array_equal(tfckpt.load(tmp_path / "out.safetensors")["large"], large)


@pytest.mark.parametrize(
    "names",
    [("sequential/dense/kernel", "sequential/dense/bias"), ("layers/dense/vars/0", "layers/dense/vars/1")],
)
@pytest.mark.parametrize("word", ["batch_shape", "batchInputShape", "inputShape"])
def test_a_keras_3_config_runs_as_it_is_or_as_people_mend_it(tmp_path, names, word):
    source = {"class_name": "InputLayer", "config": {"name": "x", word: [8] if word == "inputShape" else [None, 8]}}
    path = layers_model(tmp_path, dict(zip(names, (KERNEL, BIAS), strict=True)), [source, DENSE], "3.5.0")
    assert tuple(tfckpt.describe(path).inputs[0].shape) == (None, 8)
    assert_is_the_model(path)


def test_keras_3s_operations_are_told_from_its_layers(keras_on_torch, tmp_path):
    """The converter drops the modules, and `x + y` has the name of the layer `Add`."""

    def called(entry, *args):
        tensor = lambda name: {"shape": [None, None], "dtype": "float32", "keras_history": [name, 0, 0]}  # noqa: E731
        given = [
            {"class_name": "__keras_tensor__", "config": tensor(arg)} if isinstance(arg, str) else arg for arg in args
        ]
        return {
            **entry,
            "name": entry["config"]["name"],
            "inbound_nodes": [{"args": given, "kwargs": {}}] if args else [],
        }

    add, relu = ({"class_name": kind, "config": {"name": kind.lower()}} for kind in ("Add", "Relu"))
    layers = [called(INPUT), called(DENSE, "x"), called(add, "dense", -2.5), called(relu, "add")]
    path = layers_model(tmp_path, layers=layers, version="3.5.0")

    def make_functional(root):
        root["modelTopology"]["model_config"]["class_name"] = "Functional"
        root["modelTopology"]["model_config"]["config"].update(
            input_layers=[["x", 0, 0]], output_layers=[["relu", 0, 0]]
        )

    edit(path, make_functional)
    expected = [np.maximum(X @ KERNEL + BIAS - 2.5, 0)]
    assert_all_agree(run(path, [X]), expected)
    tfckpt.export(path, tmp_path / "m.keras")
    assert_all_agree(keras_on_torch("keras_written.answers", tmp_path / "m.keras", [X], False), expected)


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("Tanh", np.tanh),
        ("_FusedHardSwish", lambda y: y * np.clip(y + 3, 0, 6) / 6),
        ("_MklSwish", lambda y: y / (1 + np.exp(-y))),
        ("GeluExact", lambda y: y * (1 + np.vectorize(math.erf)(y / 2**0.5)) / 2),
        ("GeluApproximate", lambda y: y * (1 + np.tanh((2 / np.pi) ** 0.5 * (y + 0.044715 * y**3))) / 2),
    ],
)
def test_a_step_that_tensorflow_fuses_and_tensorflow_js_lacks_runs(tmp_path, step, expected):
    model, x = Model(), X - 0.6
    operands = model.fed("x", x), model.constant(KERNEL * 4), model.constant(BIAS)
    model.op("_FusedMatMul", *operands, T=FLOAT, fused_ops=["BiasAdd", step], num_args=1)
    assert_all_agree(run(model.write(tmp_path), [x]), [expected(x @ KERNEL * 4 + BIAS)])


def test_what_the_converter_folded_from_variables_trains_and_other_constants_do_not(tmp_path):
    model = Model()
    y = model.op("MatMul", model.fed("x", X), model.constant(KERNEL), T=FLOAT)
    y = model.op("Prelu", y, model.constant(BIAS, name="p_re_lu/Neg"))
    y = model.op("Mul", y, model.constant(BIAS, name="bn/batchnorm/mul"), T=FLOAT)
    model.op("Sub", model.op("Exp", y, T=FLOAT), model.constant(BIAS, name="anchors"), T=FLOAT)
    assert in_torch(model.write(tmp_path), [X], tmp_path)[1] == KERNEL.size + 2 * BIAS.size


def test_a_graph_may_lack_the_attributes_that_tensorflow_js_ignores(tmp_path):
    model = Model()
    y = model.op("Relu", model.op("MatMul", model.fed("x", X), model.constant(KERNEL - 0.5)))
    model.op("ConcatV2", y, "x", model.constant(np.int32(1)))
    assert_all_agree(run(model.write(tmp_path), [X]), [np.hstack([np.maximum(X @ (KERNEL - 0.5), 0), X])])


def test_weights_without_their_layers_name_are_taken_only_if_they_have_no_rival(tmp_path):
    strays = {"bias": BIAS, "kernel": KERNEL}
    assert_is_the_model(layers_model(tmp_path / "sure", strays))
    path = layers_model(tmp_path, {**strays, "dense_7/kernel": KERNEL, "dense_7/bias": BIAS})
    with pytest.raises(tfckpt.UnsupportedError, match="has no weight in the file under a name like 'dense/kernel'"):
        run(path, [X])


def saved_by_javascript(folder, kind, arrays, **options):
    layer = {"class_name": kind, "config": {"name": "layer", "batch_input_shape": [None, 2, 2, 2], **options}}
    return layers_model(folder, arrays, [layer], "tfjs-layers 4.22.0")


def test_the_depth_multiplier_that_javascript_does_not_save_is_worked_out(keras_on_torch, tmp_path):
    x, first, second = X.reshape(2, 2, 2, 2), BIAS.reshape(1, 1, 2, 3), KERNEL.reshape(1, 1, 6, 8)
    arrays = {"layer/depthwise_kernel": first, "layer/pointwise_kernel": second}
    path = saved_by_javascript(tmp_path, "SeparableConv2D", arrays, filters=8, kernel_size=[1, 1], use_bias=False)
    expected = (x[..., None] * first).reshape(2, 2, 2, 6) @ second[0, 0]
    assert_all_agree(in_keras(keras_on_torch, path, [x], tmp_path)["answers"], [expected])


def test_a_layer_that_javascript_computes_in_its_own_way_is_refused(tmp_path):
    path = saved_by_javascript(tmp_path, "CenterCrop", {}, height=1, width=1)
    with pytest.raises(tfckpt.UnsupportedError, match=r"CenterCrop layer of TensorFlow.js, which samples other pixels"):
        run(path, [X.reshape(2, 2, 2, 2)])


def test_an_edit_gives_the_tensors_alone(model, tmp_path):
    tfckpt.save(tfckpt.rename(model, {"dense/bias": "offset"}), tmp_path / "out.npz")
    assert_same(tfckpt.load(tmp_path / "out.npz"), {"dense/kernel": KERNEL, "offset": BIAS})


def test_no_output_replaces_a_shard(model):
    with pytest.raises(tfckpt.Error, match="input"):
        tfckpt.save(tfckpt.open(model), model.with_name("group1-shard3of4.bin"), format="npz", overwrite=True)


# Bad input


@pytest.mark.parametrize(
    "name",
    ["../outside.bin", "a/../../outside.bin", "..\\outside.bin", "ABSOLUTE", "file://ABSOLUTE", "link.bin", ".env"],
)
def test_a_shards_name_never_leads_outside(tmp_path, name):
    path = layers_model(tmp_path / "web", shard_bytes=1000)
    outside = path.with_name("group1-shard1of1.bin").rename(tmp_path / "outside.bin")
    path.with_name("link.bin").symlink_to(outside)
    shutil.copy(outside, path.with_name(".env"))
    edit(path, lambda root: root["weightsManifest"][0].update(paths=[name.replace("ABSOLUTE", str(outside))]))
    with pytest.raises(tfckpt.UnsupportedError, match="outside the model's folder"):
        tfckpt.open(path)


def test_a_shards_url_is_not_fetched(web, tmp_path):
    layers_model(web.root, shard_bytes=1000)
    path = layers_model(tmp_path / "local")
    edit(path, lambda root: root["weightsManifest"][0].update(paths=[f"{web.url}/group1-shard1of1.bin"]))
    with pytest.raises(tfckpt.UnsupportedError, match="outside the model's folder"):
        tfckpt.open(path)
    assert not web.log


@pytest.mark.parametrize(
    ("number", "change", "message"),
    [
        (2, None, "is missing, and model.json lists it"),
        (1, lambda content: content[:-1], "'dense/kernel' ends at byte 216 but the 4 shards have 215; copy this shard"),
        (3, lambda content: b"", "is empty"),
        (4, lambda content: content[:5], "'dense/kernel' ends at byte 216"),
        (2, lambda content: content + b"x", "has 1 bytes more"),
        (3, lambda content: b"version https://git-lfs.github.com/spec/v1\n" * 2, "Git LFS pointer"),
    ],
)
def test_a_wrong_shard_is_named(model, number, change, message):
    shard = model.with_name(f"group1-shard{number}of4.bin")
    content = shard.read_bytes()
    shard.unlink()
    if change:
        shard.write_bytes(change(content))
    with pytest.raises(tfckpt.CorruptError, match=message) as caught:
        tfckpt.open(model.parent)
    assert caught.value.file == str(shard)
    assert [problem.file for problem in tfckpt.verify(model).problems] == [str(shard)]


def test_of_two_shards_either_may_be_the_short_one(tmp_path):
    path = layers_model(tmp_path, shard_bytes=200)
    path.with_name("group1-shard1of2.bin").write_bytes(bytes(100))
    with pytest.raises(tfckpt.CorruptError, match=r"shard2of2.bin: .* this shard and group1-shard1of2.bin again"):
        tfckpt.open(path)


def test_bytes_after_the_last_weight_get_a_warning(model):
    with model.with_name("group1-shard4of4.bin").open("ab") as shard:
        shard.write(bytes(8))
    with pytest.warns(UserWarning, match="8 bytes more"):
        assert_same(tfckpt.load(model), ARRAYS)


@pytest.mark.parametrize("length", [30, 300, -1])
def test_a_cut_json_is_named(model, length):
    model.write_bytes(model.read_bytes()[:length])
    with pytest.raises(tfckpt.CorruptError, match=r"model.json: is damaged or cut short"):
        tfckpt.open(model.parent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: weight(root).update(shape=[1 << 40]), "'dense/bias' ends at byte 4,398,046,511,104"),
        (lambda root: weight(root).update(shape=[1 << 40], dtype="string"), "'dense/bias' ends at byte"),
        (lambda root: weight(root).update(dtype="string"), "'dense/bias' ends at byte"),
        (lambda root: weight(root).update(shape=[-1]), "'dense/bias' has the impossible shape"),
        (lambda root: weight(root).update(dtype="float64"), "'dense/bias' has the dtype 'float64'"),
        (lambda root: weight(root).update(quantization={"dtype": "uint8"}), "'scale' is missing"),
        (lambda root: weight(root).update(name="dense/kernel"), "lists the weight 'dense/kernel' twice"),
        (lambda root: root["weightsManifest"][0]["paths"].append("./group1-shard1of4.bin"), "lists the shard .* twice"),
        (lambda root: root["weightsManifest"][0].update(paths=[]), "'dense/bias' is in no shard"),
        (lambda root: root.update(weightsManifest=7), "has a list of weights that cannot be read"),
    ],
)
def test_a_wrong_list_of_weights_is_refused(model, change, message):
    edit(model, change)
    with pytest.raises(tfckpt.Error, match=message):
        tfckpt.open(model)


def node(root, op):
    return next(own for own in root["modelTopology"]["node"] if own["op"] == op)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: weight(root).update(name="other"), "is a constant of the graph, but is not in the list"),
        (lambda root: weight(root).update(shape=[50]), r"is \[5, 5, 2\] in the graph, but \[50\] in the list"),
        (
            lambda root: node(root, "Prelu").update(input=["image", "absent"]),
            "'absent:0' is used, but the graph does not",
        ),
        (lambda root: node(root, "_FusedMatMul")["attr"]["fused_ops"]["list"]["s"].append("T2Rk"), "fused step 'Odd'"),
        (lambda root: node(root, "Const").update(attr=[]), "has a graph that cannot be read"),
    ],
)
def test_a_wrong_graph_is_refused_and_its_weights_still_open(tmp_path, change, message):
    path = built("fused").write(tmp_path, 1 << 20)
    edit(path, change)
    assert tfckpt.load(path)
    with pytest.raises(tfckpt.Error, match=message):
        tfckpt.describe(path)

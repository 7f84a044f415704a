"""`--graph keras:NAME` gives the numbers of the Keras model that saved the weights."""

import shlex
import sys

import pytest

import tfckpt
from support import assert_agrees, cli
from thinning import FULL

pytestmark = pytest.mark.filterwarnings("ignore:keras.")

AVERAGE, DENSE, DROPOUT = ("GlobalAveragePooling2D",), ("Dense", 3), ("Dropout", 0.2)
POOLED = {"head": [AVERAGE, DENSE]}
HIDDEN = [("GlobalMaxPooling2D",), ("Dense", 16, "relu"), ("BatchNormalization",), DROPOUT, ("Dense", 3, "softmax")]
#: The package that saves, what `--graph keras:` is given, and the model. Some sizes turn odd on their way.
QUICK = [
    ("keras", "MobileNetV2,max,relu,linear,softmax", {"alpha": 0.1, "size": 50, "head": HIDDEN, "with_slots": True}),
]
SLOW = [
    ("tf1", "MobileNet", {"alpha": 0.25, "size": 35, "channels": 1, "nesting": "sequential", "frozen": 40, **POOLED}),
    ("tf_keras", "EfficientNetB0", {"weights": "imagenet", "pooling": "avg", "head": [DENSE], "size": 44}),
    ("tf_keras", "MobileNetV3Small", {"alpha": 0.75, "include_top": True, "classes": 4, "size": 45}),
    ("keras", "MobileNetV3Large", {"alpha": 0.5, "minimalistic": True, "include_preprocessing": False, **POOLED}),
    ("tf_keras", "MobileNetV2,any-size", {"alpha": 0.1, "input_shape": (None, None, 3), "size": 50, **POOLED}),
    ("keras", "EfficientNetV2B0", {"include_top": True, "classes": 4}),
    ("tf_keras", "ResNet50", {"channels": 1, **POOLED}),
    ("tf_keras", "ResNet50V2", {"nesting": "functional", "frozen": 100, **POOLED}),
    ("tf_keras", "DenseNet121", {"nesting": "sequential", "frozen": 200, **POOLED}),
    ("tf_keras", "InceptionV3", {"size": 80, "again": True, "nesting": "sequential", "frozen": 150, **POOLED}),
    ("keras", "Xception", {"size": 72, "again": True, **POOLED}),
    ("tf_keras", "VGG16", {"size": 70, "head": [("Flatten",), DENSE]}),
    ("keras", "ConvNeXtTiny", {"nesting": "sequential", **POOLED}),
    ("tf_keras", "ConvNeXtTiny", {"pooling": "avg", "head": [DENSE]}),
    ("tf_keras", "NASNetMobile", {"size": 40, **POOLED}),
    ("tf_keras", "RegNetY002", {"include_top": True, "classes": 4}),
]


def answer(path, graph, pictures):
    with tfckpt.restore(tfckpt.open(path, graph=graph), engine="onnx") as model:
        (outputs,) = model.run(None, pictures).values()
    return outputs


@pytest.mark.parametrize(("package", "words", "options"), QUICK + SLOW * FULL, ids=lambda own: str(own)[:16])
def test_each_kind_of_file_is_recognised_and_agrees(request, tmp_path, package, words, options):
    name = words.partition(",")[0]
    oracle = request.getfixturevalue("tf1" if package == "tf1" else "tf2")
    paths, pictures, expected = oracle("application_weights.write", package, name, tmp_path, **options)
    for path in paths.values():
        with pytest.raises(tfckpt.NotFoundError, match=rf"--graph keras:{name}\b"):
            tfckpt.describe(path)
        assert_agrees(answer(path, f"keras:{words}", pictures), expected)


@pytest.fixture(scope="module")
def mobilenet(tf2, tmp_path_factory):
    options = {"alpha": 0.25, "pooling": "avg", "head": [DENSE]}
    paths, pictures, expected = tf2(
        "application_weights.write", "tf_keras", "MobileNet", tmp_path_factory.mktemp("a model"), **options
    )
    return paths["h5"], pictures, expected


def test_the_printed_command_exports_the_model(mobilenet, tf2, tmp_path):
    path, pictures, expected = mobilenet
    (tmp_path / "keras.py").write_text("raise SystemExit('a file in the current folder was run')")
    refusal = cli("export", path, "-o", "new.keras", status=2, cwd=tmp_path).stderr
    assert "keras.applications.MobileNet (alpha=0.25)" in refusal
    (command,) = (shlex.split(line) for line in refusal.splitlines() if line.strip().startswith("tfckpt export"))
    assert command[-2:] == ["--graph", "keras:MobileNet"]
    said = cli(*command[1:], cwd=tmp_path).stderr.splitlines()
    assert [line.startswith("tfckpt: ") for line in said] == [True, True]  # none is from TensorFlow
    assert "gives its logits" in said[0]
    assert_agrees(tf2("application_weights.answer", tmp_path / "new.keras", pictures), expected)


def test_the_base_alone_gives_the_features(mobilenet):
    path, pictures, expected = mobilenet
    features, dense = answer(path, "KERAS:mobilenet, base, AVG", pictures), tfckpt.load(path, "dense")
    assert_agrees(features @ dense["dense/dense/kernel:0"] + dense["dense/dense/bias:0"], expected)


def test_without_keras_the_error_says_what_to_install(mobilenet, monkeypatch):
    for package in ("keras", "tf_keras"):
        monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tfckpt.UnsupportedError, match="pip install keras"):
        tfckpt.open(mobilenet[0], graph="keras:MobileNet")


def test_every_verb_that_needs_a_graph_names_the_network(mobilenet, tmp_path):
    path, hint = mobilenet[0], "--graph keras:MobileNet"
    for verb in (
        lambda: tfckpt.restore(path),
        lambda: tfckpt.export(path, tmp_path / "m.onnx"),
        lambda: tfckpt.freeze(path, tmp_path / "m.pb"),
        lambda: tfckpt.resize(path, {"input": [None, 64, 64, 3]}),
    ):
        with pytest.raises(tfckpt.Error, match=hint):
            verb()
    with pytest.warns(UserWarning, match=hint):
        tfckpt.view(path, tmp_path / "m.html")


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        ("keras:Mobilnet", tfckpt.NotFoundError, "nearest: 'MobileNet'"),
        ("keras:os.system", tfckpt.NotFoundError, "is not a network of keras.applications"),
        ("keras:MobileNetV2", tfckpt.EditError, "(?s)does not have the weights of MobileNetV2.*keras:MobileNet\n"),
        ("keras:MobileNet,mean", tfckpt.UsageError, "'mean' is not known"),
        ("keras:MobileNet,avg,max", tfckpt.UsageError, "only one of 'avg', 'max'"),
        ("keras:MobileNet,max", tfckpt.UsageError, "shows that the pooling is 'avg'"),
        ("keras:MobileNet,relu,relu", tfckpt.UsageError, "has 2 activations"),
    ],
)
def test_a_wrong_request_is_refused(mobilenet, graph, error, message):
    with pytest.raises(error, match=message):
        tfckpt.open(mobilenet[0], graph=graph)

"""Keras 3 from any graph. Real Keras loads each file in safe mode, gives TensorFlow's answers, and trains."""

import subprocess
import sys
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import tfckpt
from support import assert_agrees, needed, published_models, reference_run
from thinning import FULL

pytestmark = pytest.mark.filterwarnings("ignore")

BACKENDS = {"tensorflow": "tf2", "torch": "keras_on_torch", "jax": "keras_on_jax", "3.4": "oldest_keras"}
TRAINING = ("tensorflow", "torch")
REFUSED = {"kws-crnn-frozen": "is text", "kws-dscnn-frozen": "is text", "rex-gym-ppo": "has no inputs"}
#: The first has no weights, and the second gives only integers.
NOT_TRAINED = ("tfjava-module", "thai-segmenter-bigru")
#: JAX takes long over their many dropouts with a fed rate.
SLOW_TO_COMPILE = ("dcscn-x2", "dcscn-x4-separable", "phasenet-unet")
#: Every model trains on PyTorch. On TensorFlow, tracing the step takes five times as long as loading and predicting.
TRAINED_ON_TENSORFLOW = ("frozen-lstm", "detext-tiny-bert", "mnist-gan-generator", "espcn-x3-frozen", "siamese-slim")
SMALL = "classifier rectifiers tied twins upscaler sequences attention control deep".split()


def tried(request, backend, path, inputs, expected, train=True):
    keras = request.getfixturevalue(BACKENDS[backend])
    found = SimpleNamespace(**keras("keras_written.tried", path, inputs, train and backend in TRAINING))
    for answer, wanted in zip(found.answers, expected, strict=True):
        assert_agrees(answer, wanted)
        assert answer.dtype == wanted.dtype or (backend == "jax" and wanted.dtype.itemsize == 8)
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    needed("h5py")
    return tmp_path_factory.mktemp("keras_graph")


@pytest.fixture(scope="module")
def small(tf2_graph, folder):
    """`small(name)` has that model of oracle/graphs_for_keras.py, its .keras file, its inputs and its outputs."""
    made = {}

    def write(name):
        if name not in made:
            feeds, outputs = tf2_graph("graphs_for_keras.write", name, folder / name)
            with warnings.catch_warnings(record=True):
                report = tfckpt.export(
                    folder / name, folder / f"{name}.keras", inputs=list(feeds), outputs=list(outputs)
                )
            sides = {"inputs": list(feeds.values()), "outputs": list(outputs.values())}
            made[name] = SimpleNamespace(source=folder / name, path=report.path, report=report, **sides)
        return made[name]

    return write


@pytest.fixture(scope="module")
def described(small, keras_on_torch):
    return lambda name: SimpleNamespace(**keras_on_torch("keras_written.described", small(name).path))


def backends_of(case, number):
    """PyTorch and one other in turn. Whole Keras files go from config to config, and test_keras3.py has them too."""
    if case is None or case["kind"].startswith("keras"):
        return TRAINING if FULL else ["torch"]
    others = ["tensorflow", "3.4"] if case["name"] in SLOW_TO_COMPILE else ["tensorflow", "jax", "3.4"]
    if FULL:
        return ["torch", *others]
    return ["torch", "tensorflow" if case["name"] in TRAINED_ON_TENSORFLOW else others[number % len(others)]]


RUNS = [
    pytest.param(*run.values, backend, id=f"{run.id}-{backend}")
    for number, run in enumerate(published_models(has_run=True))
    for backend in backends_of(*run.values, number)
]


@pytest.mark.parametrize(("case", "backend"), RUNS)
def test_the_reference_runs(request, models, folder, case, backend):
    (run, inputs, expected), path = reference_run(case), folder / f"{case['name']}.keras"
    ends = {} if case["kind"].startswith("keras") else {key: run[key] for key in ("inputs", "outputs", "signature")}
    if case["name"] in REFUSED:
        with pytest.raises(tfckpt.UnsupportedError, match=REFUSED[case["name"]]):
            tfckpt.export(case["path"], path, inference=False, **ends)
        assert not path.exists()
        return
    if not path.exists():
        tfckpt.export(case["path"], path, inference=False, **ends)
    train = FULL or backend == "torch" or case["name"] in TRAINED_ON_TENSORFLOW
    found = tried(request, backend, path, inputs, expected, train)
    if train and backend in TRAINING and case["name"] not in NOT_TRAINED:
        loss, changed = found.step
        assert np.isfinite(loss) and set(changed) & set(found.trainable)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", SMALL)
def test_small_models_agree_and_every_weight_trains(request, small, name, backend):
    model = small(name)
    found = tried(request, backend, model.path, model.inputs, model.outputs)
    assert [end[0] for end in found.inputs] == [end.name for end in model.report.inputs]
    assert found.outputs == [end.name for end in model.report.outputs]
    if backend in TRAINING:
        assert set(found.step[1]) == {*found.trainable, *(path for path in found.frozen if "moving" in path)}
    stored = sum(np.prod(tensor.shape) for tensor in tfckpt.open(model.source).values())
    held = sum(np.prod(shape) for shape in (*found.trainable.values(), *found.frozen.values()))
    assert held == stored, "a tied weight is stored once"


def test_a_classifier_is_the_layers_that_its_owner_would_have_written(described):
    model = described("classifier")
    assert list(model.layers.items()) == [
        ("image", "InputLayer"),
        ("stem", "Conv2D"),
        ("conv", "Conv2D"),
        ("norm", "BatchNormalization"),
        ("features", "ReLU"),
        ("pool", "MaxPooling2D"),
        ("flatten", "Flatten"),
        ("dropout", "Dropout"),
        ("hidden", "Dense"),
        ("logits", "Dense"),
        ("out_scores", "Identity"),
    ]
    assert model.operations == []
    assert sorted(model.frozen) == ["norm/moving_mean", "norm/moving_variance", "stem/bias", "stem/kernel"]


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("rectifiers", {"Conv2D": 7, "PReLU": 2, "LeakyReLU": 1, "Activation": 0, "ReLU": 0}),
        ("twins", {"Conv2D": 1, "Conv2DTranspose": 0}),
        ("upscaler", {"SeparableConv2D": 1, "Conv2DTranspose": 1, "UpSampling2D": 1, "RandomTranslation": 0}),
        ("sequences", {"Bidirectional": 1, "GRU": 1, "LSTM": 1}),
        ("attention", {"MultiHeadAttention": 2, "Dense": 8, "LayerNormalization": 1}),
    ],
)
def test_what_was_written_out_is_a_layer_again(described, name, counts):
    kinds = Counter(described(name).layers.values())
    assert {kind: kinds[kind] for kind in counts} == counts


def test_a_tied_table_stays_an_embedding(described):
    model = described("tied")
    assert model.trainable["words/embeddings"] == (7, 4)
    assert model.inputs == [("ids", "int64", (None, None))]


def test_dropout_follows_training(small, keras_on_torch):
    model = small("classifier")
    first, second = keras_on_torch("keras_written.in_training", model.path, model.inputs)
    assert not np.allclose(first[0], second[0])


def test_random_numbers_are_drawn_in_a_prediction_too(small, keras_on_torch):
    model = small("sampler")
    mean, normal, even = keras_on_torch("keras_written.answers", model.path, model.inputs)
    assert_agrees(mean, model.outputs[0])
    assert abs(normal.mean()) < 0.3 and 1.8 < normal.std() < 2.2
    assert 0 <= even.min() < 0.02 and 0.98 < even.max() < 1 and 0.26 < even.std() < 0.32


def test_a_backbone_and_a_head_are_cut_out(request, tf2_graph, tmp_path):
    feeds, values = tf2_graph("graphs_for_keras.write", "classifier", tmp_path / "m", ["features"])
    features, scores = values["features"], values["out/scores"]
    tfckpt.export(tmp_path / "m", tmp_path / "backbone.keras", outputs="features")
    backbone = tried(request, "torch", tmp_path / "backbone.keras", [feeds["image"]], [features])
    assert list(backbone.layers) == ["image", "stem", "conv", "norm", "features"]
    tfckpt.export(tmp_path / "m", tmp_path / "head.keras", inputs="features", outputs="out/scores")
    head = tried(request, "torch", tmp_path / "head.keras", [features], [scores])
    assert sorted(head.trainable) == ["hidden/bias", "hidden/kernel", "logits/bias", "logits/kernel"]


def test_an_input_is_set(request, small, tmp_path):
    model = small("attention")
    x, memory = model.inputs
    tfckpt.export(model.source, tmp_path / "m.keras", outputs="out/y", fixed={"memory": memory})
    assert [end[0] for end in tried(request, "torch", tmp_path / "m.keras", [x], model.outputs).inputs] == ["x"]


@pytest.mark.parametrize("name", ["classifier", "tied", "sequences", "attention"])
def test_tfckpt_reads_what_it_wrote(small, name, tmp_path):
    model = small(name)
    feeds = {end.name: array for end, array in zip(model.report.inputs, model.inputs, strict=True)}
    tfckpt.export(model.path, tmp_path / "m.onnx")
    answers = needed("onnxruntime").InferenceSession(tmp_path / "m.onnx").run(None, feeds)
    for answer, wanted in zip(answers, model.outputs, strict=True):
        assert_agrees(answer, wanted)


def test_a_loop_over_a_free_length_is_refused_with_a_way_out(tf2_graph, tmp_path):
    tf2_graph("graphs_for_keras.write", "endless", tmp_path / "m")
    with pytest.raises(tfckpt.UnsupportedError, match=r"While whose number of turns has no fixed limit.*resize"):
        tfckpt.export(tmp_path / "m", tmp_path / "m.keras", outputs="out/y")
    assert not (tmp_path / "m.keras").exists()


def test_the_export_imports_no_keras(small, tmp_path):
    code = "import sys, tfckpt; tfckpt.export(*sys.argv[1:]); assert not {'keras', 'tensorflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code, small("classifier").source, tmp_path / "m.keras"], check=True)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


#: For each, the data and then the switches.
WEIGHTLESS = {
    "go-musicnn": ({"model/Placeholder": (1, 187, 96)}, {"model/Placeholder_2": False}),
    "go-deepdenoiser-unet": ({"X": (2, 31, 201, 2)}, {"drop_rate": 0.0, "is_training": False}),
    "go-fusiongan": ({f"{x.upper()}_input/images_{x}": (1, 132, 132, 1) for x in ("ir", "vi")}, {}),
    "go-unet-coreograph": ({"placeholders/data": (32, 128, 128, 1)}, {"placeholders/training": False}),
}


@pytest.mark.parametrize("case", [p for p in published_models() if p.id in (*WEIGHTLESS, "no-models")])
def test_published_graphs_with_seeded_weights(models, tf1, keras_on_torch, tmp_path, case):
    shapes, switches = WEIGHTLESS[case["name"]]
    feeds, outputs = {name: noise(*shape) for name, shape in shapes.items()}, case["authors_outputs"]
    outputs = outputs or ["fusion/fusion_model/layer5/Tanh:0"]
    (meta,) = (file for file in (models / case["name"]).iterdir() if file.name.endswith(".meta"))
    named = {f"{name}:0": value for name, value in (feeds | switches).items()}
    expected = tf1("exporting.with_seeded_weights", meta, tmp_path / "m", named, outputs, 1)
    tfckpt.export(
        tmp_path / "m",
        tmp_path / "m.keras",
        inputs=list(feeds),
        outputs=outputs,
        fixed=switches,
        inference="fusiongan" not in case["name"],
    )
    found = keras_on_torch("keras_written.tried", tmp_path / "m.keras", list(feeds.values()), False)
    assert expected[0].std() > 0
    assert_agrees(found["answers"][0], expected[0])


def test_the_tables_of_a_frozen_tensorflow_2_graph_train(request, tf2, tmp_path):
    inputs, expected = tf2("owners_models.frozen_recommender", tmp_path)
    found = tried(request, "torch", tfckpt.export(tmp_path / "frozen.pb", tmp_path / "m.keras").path, inputs, expected)
    assert {"model_users/embeddings", "model_items/embeddings"} <= set(found.step[1])

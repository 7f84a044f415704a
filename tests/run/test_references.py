"""The scenarios and the corpus: running, freezing and the generated script all give TensorFlow's numbers."""

import numpy as np
import pytest

import tfckpt
from support import corpus_cases
from thinning import with_writers, writers_of


def close(actual, expected):
    assert actual.keys() == expected.keys()
    for name, value in expected.items():
        assert np.isfinite(value).all()
        np.testing.assert_allclose(actual[name], value, rtol=1e-3, atol=1e-5 * np.abs(value).max(), err_msg=name)


def sample(found, random):
    if found.dtype == "string":
        return np.array([b""], object)
    shape = [2 if size is None else size for size in found.shape or ()]
    if not shape:
        return {"keep_prob": 1.0, "X": 2.5}.get(found.name, np.zeros((), found.dtype)[()])
    return random.uniform(0, 2, shape).astype(found.dtype)


def feeds_for(description, output):
    random = np.random.default_rng(0)
    return {found.name: sample(found, random) for found in description.inputs if found.name in output.needs}


def test_vae_outputs(tf, scenario):
    found = tfckpt.describe(scenario("vae", tf))
    first = {output.name: output for output in found.outputs[:3]}
    assert first.keys() == {"clip_by_value", "decoder/Sigmoid", "decoder_1/Sigmoid"}
    assert set(first["decoder_1/Sigmoid"].needs) == {"latent_variable", "keep_prob"}
    assert {i.name for i in found.inputs} == {"input_img", "target_img", "keep_prob", "latent_variable"}
    assert (found.train_ops, len(found.losses)) == (["Adam"], 1)


@pytest.mark.parametrize("tf", writers_of("mobilenet"), indirect=True)
def test_mobilenet_outputs(tf, scenario):
    first = tfckpt.describe(scenario("mobilenet", tf)).outputs[0]
    assert (first.name, first.shape, first.needs) == ("MobilenetV1/Predictions", (None, 1001), ["input"])


@pytest.mark.parametrize(
    ("tf", "name", "fetch"),
    with_writers(("vae", "decoder_1/Sigmoid"), ("detector", "output"), ("mobilenet", "MobilenetV1/Predictions")),
    indirect=["tf"],
)
def test_scenario(tf, tf1, tf2_graph, scenario, tmp_path, name, fetch):
    prefix = scenario(name, tf)
    found = tfckpt.describe(prefix)
    feeds = feeds_for(found, next(output for output in found.outputs if output.name == fetch))
    expected = tf("running.restored_part", f"{prefix}.meta", prefix, [fetch], feeds)
    with tfckpt.restore(prefix, outputs=[fetch]) as model:
        close({fetch: model.run(fetch, feeds)}, expected)
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", [fetch], inference=False)
    for reader in (tf1, tf2_graph):
        close(reader("running.frozen", frozen.path, [fetch], feeds), expected)
    (tmp_path / "restore.py").write_text(found.code())
    close(tf("running.script", tmp_path / "restore.py", [fetch], feeds), expected)


FIRST_OUTPUTS = {
    "srcnn": "add_2",
    "tf101-mnist-cnn": "Add",
    "minimal-export": "add",
    "regression-windows-path": "pred",
    "pensieve-a3c": "actor/FullyConnected_4/Softmax",
    "phasenet-unet": "preds/Reshape_1",
    "flood-filling-network": "Sigmoid_1",
    "mnist-gan-generator": "generator/Tanh",
    "mlnet-cifar-cnn": "add_1",
    "tfx-taxi-estimator": "head/predictions/probabilities",
    "frozen-lstm": "output",
    "frozen-cifar-cnn": "Output",
}


@pytest.mark.parametrize("case", corpus_cases(graph="", names=FIRST_OUTPUTS))
def test_the_first_output_is_the_authors(corpus, case):
    assert tfckpt.describe(corpus / case["checkpoint"]).outputs[0].name == FIRST_OUTPUTS[case["name"]]


@pytest.mark.parametrize("case", corpus_cases(graph=""))
def test_corpus_is_described(corpus, case):
    found = tfckpt.describe(corpus / case["checkpoint"])
    assert 0 < len(found.outputs) <= 24
    assert {name for output in found.outputs for name in output.needs} <= {i.name for i in found.inputs}
    assert not [o.name for o in found.outputs if o.name.startswith(("save/", "gradients", "init"))]
    assert case["name"] == "mnist-gan-generator" or any(v.key for v in found.variables) == bool(found.variables)


@pytest.mark.parametrize("case", corpus_cases(graph=".meta"))
def test_corpus_forward_pass(corpus, case, tf1, tf2_graph, tmp_path):
    prefix = corpus / case["checkpoint"]
    found = tfckpt.describe(prefix)
    fetch, feeds = found.outputs[0].name, feeds_for(found, found.outputs[0])
    if case["name"] == "tf101-mnist-cnn":  # saved before placeholders could record a partial shape
        feeds = {"Placeholder": np.random.default_rng(0).random((2, 784), "float32")}
    elif case["name"] == "serving-session-bundle":
        feeds = {"tf_example": np.array([tf1("running.example", {"x": [3.0]})], object)}
    judge = tf2_graph if (case["tf_version"] or "").startswith("2.") else tf1
    expected = judge("running.restored_part", corpus / case["graph"], prefix, [fetch], feeds)
    with tfckpt.restore(prefix) as model:
        close({fetch: model.run(fetch, feeds)}, expected)
    if case["name"] in ("phasenet-unet", "flood-filling-network"):  # their fixed batches take seconds each
        return
    frozen = tfckpt.freeze(prefix, tmp_path / "frozen.pb", [fetch], inputs=feeds)
    close(judge("running.frozen", frozen.path, [fetch], feeds), expected)
    (tmp_path / "restore.py").write_text(found.code())
    close(tf2_graph("running.script", tmp_path / "restore.py", [fetch], feeds), expected)


#: What stops TensorFlow itself, given these feeds.
FAILURES = {"decision-forest": r"needs the op SimpleML\w+, which TensorFlow", "ml4ir-stale-shards": "assertion failed"}


@pytest.mark.parametrize("case", corpus_cases("saved_model"))
def test_corpus_signature(corpus, case, tf2_graph):
    directory = corpus / case["checkpoint"]
    name, signature = next(iter(tfckpt.describe(directory).signatures.items()))
    feeds = {key: sample(found, np.random.default_rng(0)) for key, found in signature.inputs.items()}
    if case["name"] == "half-plus-two-pbtxt":
        feeds = {key: np.array([tf2_graph("running.example", {"x": [3.0]})], object) for key in feeds}
    with tfckpt.restore(directory) as model:
        if case["name"] in FAILURES:
            with pytest.raises(tfckpt.Error, match=FAILURES[case["name"]]):
                model.run(feeds=feeds)
            return
        actual = model.run(feeds=feeds)
    if case["name"] == "tfx-taxi-saved-model":  # too new for 1.15 to load, and 2.21 lacks one of its kernels
        assert actual["scores"].sum() == pytest.approx(1)
    else:
        close(actual, tf2_graph("running.signature", directory, name, feeds))

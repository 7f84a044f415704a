"""`convert` makes a frozen graph a checkpoint again, which TensorFlow restores and trains."""

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, assert_agrees, assert_same, cli, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore:the checkpoint has moving averages")
IMAGES = np.random.default_rng(0).random((3, 8, 8, 1), np.float32)


@pytest.fixture
def thawed(tmp_path):
    tfckpt.freeze(EXAMPLE, tmp_path / "frozen.pb", outputs=["logits/BiasAdd"], inference=True)
    cli("convert", tmp_path / "frozen.pb", "-o", tmp_path / "thawed" / "model")
    return str(tmp_path / "thawed" / "model")


def test_the_weights_train_and_the_statistics_do_not(tf, thawed):
    trainable, changed = tf("editing.train_anew", thawed, "logits/BiasAdd:0", {"images:0": IMAGES})
    weights = [name for name, tensor in tfckpt.open(EXAMPLE).items() if tensor.role == "weight"]
    assert trainable == changed == [name for name in weights if "moving" not in name]


def test_every_constant_is_still_written(thawed, tmp_path):
    assert_same(tfckpt.load(thawed), tfckpt.load(tmp_path / "frozen.pb"))
    weights = [[t.name for t in tfckpt.open(path).values() if t.role == "weight"] for path in (thawed, EXAMPLE)]
    assert weights[0] == weights[1]
    cli("verify", thawed)


def test_a_frozen_graph_gets_more_classes(tf2_graph, thawed, tmp_path):
    wider = tfckpt.save(tfckpt.resize(thawed, {"logits/kernel": (-1, 12)}), tmp_path / "wider" / "model")
    again = tfckpt.freeze(wider, tmp_path / "wider.pb")
    old, new = (
        tf2_graph("running.frozen", path, ["logits/BiasAdd"], {"images": IMAGES})["logits/BiasAdd"]
        for path in (tmp_path / "frozen.pb", again.path)
    )
    assert_agrees(new, np.pad(old, [(0, 0), (0, 2)]))


@pytest.mark.parametrize("case", published_models("frozen_graph", has_run=True))
def test_published_graphs_compute_what_they_did(oldest_tf, models, case, tmp_path):
    run, inputs, expected = reference_run(case)
    prefix, feeds = tfckpt.save(case["path"], tmp_path / "model"), dict(zip(run["inputs"], inputs, strict=True))
    outputs = oldest_tf("running.restored", prefix + ".meta", prefix, run["outputs"], feeds)
    for name, wanted in zip(run["outputs"], expected, strict=True):
        assert_agrees(outputs[name], wanted)


def test_a_constant_that_belies_its_type_stays_a_constant(tmp_path):
    (tmp_path / "odd.pbtxt").write_text(
        'node { name: "w" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "value" value {'
        ' tensor { dtype: DT_STRING tensor_shape { dim { size: 1 } } string_val: "a" } } } }'
        'node { name: "w/read" op: "Identity" input: "w" attr { key: "T" value { type: DT_FLOAT } } }'
    )
    assert tfckpt.load(tfckpt.save(tmp_path / "odd.pbtxt", tmp_path / "m"))["w"].tolist() == [b"a"]
    assert not (tmp_path / "m.meta").exists()

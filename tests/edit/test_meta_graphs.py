"""rename, drop, strip and cast keep a .meta true: TensorFlow imports it, restores, and agrees."""

import contextlib
import re
import runpy

import numpy as np
import pytest

import tfckpt
from support import EXAMPLE, ROOT, cli, corpus_cases
from thinning import writers_of


def same_output(tf, before, after, fetch="output:0", tolerance=0, **options):
    old, new = tf("editing.outputs", before, fetch), tf("editing.outputs", after, fetch, **options)
    np.testing.assert_allclose(new, old, rtol=tolerance, atol=tolerance)


MODELS = [("separable", False), ("recurrent", True), ("partitioned_mod", False), ("moments", True)]


@pytest.mark.parametrize(("model", "resource"), MODELS)
def test_each_edit_keeps_the_outputs(tf, tmp_path, model, resource):
    before = tf("zoo.write", tmp_path / "old" / "m", model, 6, resource=resource, sharded=resource)

    renamed = tfckpt.save(tfckpt.rename(before, lambda key: "net/" + re.sub(r"/w\b", "/kernel", key)), tmp_path / "r")
    same_output(tf, before, renamed, fresh_saver=True)
    assert sorted(tf("editing.life_cycle", renamed, "train")) == list(tfckpt.open(renamed))

    stripped = tfckpt.save(tfckpt.strip(before), tmp_path / "s")
    assert {tensor.role for tensor in tfckpt.open(stripped).values()} == {"weight", "other"}
    same_output(tf, before, stripped, fresh_saver=True)
    assert tf("editing.restore_and_save", stripped) == ([], tf("reading.list_variables", stripped))

    halved = tfckpt.save(tfckpt.cast(tfckpt.cast(before, "float64"), "float16"), tmp_path / "h")
    assert {tensor.tf_dtype for tensor in tfckpt.open(halved).values() if tensor.role == "weight"} == {"float16"}
    same_output(tf, before, halved, tolerance=0.02)


def test_keys_that_are_not_node_names_can_be_swapped(tf, tmp_path):
    before = tf("zoo.write", tmp_path / "old" / "m", "hidden", 6)
    after = tfckpt.save(tfckpt.rename(before, {"it/w": "last/w", "last/w": "it/w", "it/b": "a b"}), tmp_path / "new")
    assert np.array_equal(tfckpt.open(after)["it/w"], tfckpt.open(before)["last/w"])
    same_output(tf, before, after)


def test_a_dropped_weight_is_left_to_its_initializer(tf, tmp_path):
    before = tf("zoo.write", tmp_path / "old" / "m", "hidden", 6)
    assert "initializer" in cli("drop", before, "last/*", "-o", tmp_path / "new").stdout
    left, saved = tf("editing.restore_and_save", tmp_path / "new")
    assert {"last/w", "last/b"} <= set(left) and all(name.startswith("last/") for name in left)
    assert saved == tf("reading.list_variables", tmp_path / "new")
    assert not any(name.startswith("last/") for name, _ in saved)


def test_dropping_a_layer_leaves_the_graph_trainable(tf, tmp_path):
    before = tf("zoo.write", tmp_path / "old" / "m", "hidden", 6)
    after = tfckpt.save(tfckpt.drop(before, "last"), tmp_path / "new")
    assert sorted(tf("editing.fine_tune", after, "train")) == list(tfckpt.open(after))


@pytest.mark.parametrize("tf", writers_of("mobilenet"), indirect=True)
def test_stripped_mobilenet(tf, scenario, tmp_path):
    before, after = scenario("mobilenet", tf), tmp_path / "small"
    cli("strip", before, "-o", after)
    assert 16.9e6 < (tmp_path / "small.data-00000-of-00001").stat().st_size < 17.1e6
    same_output(tf, before, after, "MobilenetV1/Predictions:0")


def test_averages_become_the_weights(tf2_graph, tmp_path):
    old = tfckpt.open(EXAMPLE)
    after = tfckpt.save(tfckpt.strip(old, use_averages=True), tmp_path / "new")
    restored = tf2_graph("editing.outputs", after, "logits/kernel:0")
    assert np.array_equal(restored, old["logits/kernel/ExponentialMovingAverage"])


@pytest.mark.parametrize("sharded", [False, True])
def test_a_v1_checkpoint_becomes_v2_with_its_saver(tf1, tmp_path, sharded):
    tf1("zoo.write", tmp_path / "old" / "m", "partitioned_div", 7, write_version=1, sharded=sharded)
    assert tfckpt.open(tmp_path / "old").format == "v1"
    after = tfckpt.save(tmp_path / "old", tmp_path / "new")
    assert tf1("editing.restore_and_save", after) == ([], tf1("reading.list_variables", after))


@pytest.mark.filterwarnings("ignore:.*which is absent")
@pytest.mark.parametrize("case", corpus_cases(graph=".meta"))
def test_corpus_graphs_survive_strip_and_rename(corpus, tf1, tf2_graph, tmp_path, case):
    edited = tfckpt.rename(tfckpt.strip(corpus / case["checkpoint"]), lambda key: "net/" + key)
    after = tfckpt.save(edited, tmp_path / "new")
    oracle = tf2_graph if (case["tf_version"] or "").startswith("2") else tf1
    _, saved = oracle("editing.restore_and_save", after)
    assert [name for name, _ in saved] == list(edited)


#: The seeds whose damage lies on the way of the resized axis, each with the node at which the axis is lost.
AXIS_LOST_AT = {
    3: "conv/BiasAdd",
    4: "conv/kernel/Assign",
    5: "save/SaveV2",
    8: "logits/bias/Assign",
    10: "gradients/flatten_grad/Reshape",
    13: "hidden/kernel/Adam/Assign",
    21: "conv/kernel/ExponentialMovingAverage/cond/read/Switch",
    22: "logits/kernel/Initializer/random_uniform/mul",
    25: "conv/kernel/ExponentialMovingAverage/cond/Switch_1",
    26: "conv/bias/ExponentialMovingAverage/Assign",
    30: "logits/bias/Assign",
    31: "conv/kernel/Assign",
    35: "logits/bias/Assign",
    39: "cond_2/read/Switch_hidden/kernel/ExponentialMovingAverage",
}
#: The seeds that leave a graph which no edit can keep true. Every case that is in neither table must succeed.
CORRUPT = {
    25: "malformed RestoreV2 op, 'hidden/bias/ExponentialMovingAverage/Assign'",
    33: "malformed SaveV2 op, 'Adam/update_hidden/kernel/ApplyAdam'",
    38: "'cond/Switch' has the impossible shape",
    39: "malformed RestoreV2 op, 'gradients/conv/Conv2D_grad/tuple/control_dependency'",
}
#: This seed turns the save op into arithmetic. That needs every variable, so `strip` has to keep them.
SAVER_IS_AN_OUTPUT = 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(40))
def test_a_malformed_graph_is_edited_or_refused(tmp_path, seed):
    mutated = runpy.run_path(ROOT / "fuzz" / "graph_mutator.py")["mutated"]
    content = (EXAMPLE / "model.ckpt-100.meta").read_bytes()
    for step in range(6):
        content = mutated(content, seed * 10 + step) or content
    (tmp_path / "graph").write_bytes(content)
    source = tfckpt.open(EXAMPLE, graph=tmp_path / "graph")

    def unless_corrupt():
        return pytest.raises(tfckpt.CorruptError, match=CORRUPT[seed]) if seed in CORRUPT else contextlib.nullcontext()

    if seed in AXIS_LOST_AT:
        with pytest.raises(tfckpt.EditError, match=f"cannot be resized: node '{AXIS_LOST_AT[seed]}'"):
            tfckpt.resize(source, {"conv/bias": 9})
    else:
        with unless_corrupt():
            resized = tfckpt.resize(source, {"conv/bias": 9})
            assert resized.changes and resized["conv/bias"].shape == resized["conv/kernel"].shape[-1:] == (9,)
    with unless_corrupt():
        stripped = tfckpt.strip(source)
        assert stripped.changes and "conv/bias" in stripped
        assert ("conv/bias/Adam" in stripped) == (seed == SAVER_IS_AN_OUTPUT)
    with unless_corrupt():
        halved = tfckpt.cast(source, "float16")
        assert halved.changes and halved["conv/kernel"].tf_dtype == "float16"


def test_edits_compose(tf, tmp_path):
    before = tf("zoo.write", tmp_path / "old" / "m", "partitioned_dense", 6, resource=True)
    edited = tfckpt.rename(tfckpt.cast(before, "float64"), {"it/w": "a b", "last": "head"})
    after = tfckpt.save(tfckpt.strip(tfckpt.resize(edited, {"a b": (4, 9)})), tmp_path / "new")
    assert tfckpt.open(after)["head"].shape == (9, 3)
    same_output(tf, before, after, tolerance=1e-6)
    assert tf("editing.restore_and_save", after) == ([], tf("reading.list_variables", after))

"""Entries stay in their groups, gates and rows."""

import os
import shlex

import numpy as np
import pytest
from click.testing import CliRunner

import tfckpt
from tfckpt._cli.edit import resize

CELLS = [
    *("basic", "peepholes", "projected", "joined_states", "gru", "block", "gru_block", "fused", "unrolled"),
    *("both_ways", "keras_lstm", "keras_lstm_fused", "keras_gru", "keras_gru_reset_after"),
]


def notes(edited):
    return [change.name for change in edited.changes if change.kind == "note"]


def old_and_native(tf, folder, model, old, new, **options):
    return [tf("zoo.write", folder / str(size) / "m", model, size, **options) for size in (old, new)]


def assert_like_native(tf, after, native):
    for theirs, ours in zip(*tf("zoo_layouts.as_native", after, native), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cell", CELLS)
def test_a_recurrent_layer_widens_in_one_command(tf1, oldest_tf, tmp_path, cell):
    batch = [None, 5][CELLS.index(cell) % 2]
    before, native = old_and_native(tf1, tmp_path, f"zoo_cells.{cell}", 5, 8, batch=batch, optimizer="momentum")
    shapes = {key: tensor.shape for key, tensor in tfckpt.open(native).items()}
    key = max((key for key in shapes if "it/" in key and key.endswith("/kernel")), key=lambda key: shapes[key][1])
    edited = tfckpt.resize(before, {key: (-1, shapes[key][1])}, fill="normal")
    assert ({key: tensor.shape for key, tensor in edited.items()}, notes(edited)) == (shapes, [])
    after = tfckpt.save(edited, tmp_path / "new")
    np.testing.assert_allclose(*(oldest_tf("editing.outputs", p, "output:0") for p in (after, before)), atol=1e-5)
    assert_like_native(tf1, after, native)


@pytest.mark.parametrize("classes", [3, 13])
def test_each_anchor_keeps_its_classes(oldest_tf, tmp_path, classes):
    before, native = old_and_native(oldest_tf, tmp_path, "zoo_layouts.detector", 11, classes)
    edited = tfckpt.resize(before, {"it/w": (3, 3, 2, 3 * classes)}, const={"dims/2": classes})
    after, kept = tfckpt.save(edited, tmp_path / "new"), min(11, classes)
    old, new = (oldest_tf("editing.outputs", prefix, "output:0") for prefix in (before, after))
    np.testing.assert_allclose(new[..., :kept], old[..., :kept], atol=1e-5)
    assert_like_native(oldest_tf, after, native)


def test_take_says_otherwise(oldest_tf, tmp_path):
    before = oldest_tf("zoo.write", tmp_path / "m", "zoo_layouts.detector", 11)

    def resized(take):
        return tfckpt.resize(before, {"it/w": (3, 3, 2, 6)}, const={"dims/2": 2}, take=take)

    picked = resized([7, 0, 18, 11, 29, 22])
    old, new = (oldest_tf("editing.outputs", p, "output:0") for p in (before, tfckpt.save(picked, tmp_path / "new")))
    np.testing.assert_allclose(new, old[..., [7, 0]], atol=1e-5)
    assert notes(picked) == []
    leading = resized(range(6))
    assert notes(leading) == ["scores"]
    np.testing.assert_array_equal(leading["it/b"], tfckpt.open(before)["it/b"][:6])


@pytest.mark.parametrize(("rows", "shapes"), [(20, {"it/w_*": (5, 3)}), (9, {"it/w_1": (2, 3), "it/w_2": (2, 3)})])
def test_each_id_of_a_joined_table_keeps_its_row(oldest_tf, tmp_path, rows, shapes):
    before, native = old_and_native(oldest_tf, tmp_path, "zoo_layouts.joined_table", 11, rows)
    edited = tfckpt.resize(before, shapes)
    for slot in ("", "/Adam", "/Adam_1", "/ExponentialMovingAverage"):
        old, new = (np.concatenate([c[f"it/w_{n}{slot}"] for n in range(4)]) for c in (tfckpt.open(before), edited))
        assert len(new) == rows
        np.testing.assert_array_equal(new[:11], old[:rows])
    assert_like_native(oldest_tf, tfckpt.save(edited, tmp_path / "new"), native)


@pytest.mark.parametrize("model", ["fourth_column", "fourth_by_one_hot"])
def test_shrinking_below_a_fixed_position_is_refused(oldest_tf, tmp_path, model):
    before = oldest_tf("zoo.write", tmp_path / "m", f"zoo_layouts.{model}", 6)
    with pytest.raises(tfckpt.EditError, match="takes positions that the axis would no longer have"):
        tfckpt.resize(before, {"it/w": (2, 3)})
    assert tfckpt.resize(before, {"it/w": (2, 4)})["it/b"].shape == (4,)


@pytest.mark.parametrize(
    ("model", "sides", "free"),
    [
        ("flat_picture", (4, 4), False),
        ("pooled_picture", (8, 12), True),
        ("u_net", (8, 12), False),
        ("steps", (3, 7), True),
    ],
)
def test_an_input_gets_another_shape(oldest_tf, tmp_path, model, sides, free):
    before, native = (
        oldest_tf("zoo.write", tmp_path / name / "m", f"zoo_layouts.{model}", side, batch=batch)
        for name, side, batch in zip(("old", "native"), sides, (1, 3), strict=True)
    )
    shape = (None if free else 3, *tfckpt.describe(native).inputs[0].shape[1:])
    edited = tfckpt.resize(before, {"x": shape})
    after = tfckpt.save(edited, tmp_path / "new")
    assert (tfckpt.describe(after).inputs[0].shape, notes(edited)) == (shape, [])
    assert not [change for change in edited.changes if change.kind == "resize"]
    assert_like_native(oldest_tf, after, native)


def test_a_picture_size_is_left_open_unless_weights_depend_on_it(oldest_tf, tmp_path):
    before, native = old_and_native(oldest_tf, tmp_path / "a", "zoo_layouts.u_net", 8, 20, batch=2)
    done = CliRunner().invoke(resize, [before, "x=?,?,?,2", "-o", str(tmp_path / "new")])
    assert done.exit_code == 0, done.output
    assert_like_native(oldest_tf, str(tmp_path / "new"), native)
    flat = oldest_tf("zoo.write", tmp_path / "flat", "zoo_layouts.flat_picture", 4, batch=2)
    with pytest.raises(tfckpt.EditError, match=r"'last/w'.*depends on the input's"):
        tfckpt.resize(flat, {"x": (2, None, None, 2)})
    assert notes(tfckpt.resize(flat, {"x": (2, 5, 5, 2)})) == ["last/w"]
    with pytest.raises(tfckpt.EditError, match="needs 4 sizes"):
        tfckpt.resize(flat, {"x": (5, 5, 2)})
    with pytest.raises(tfckpt.NotFoundError, match="inputs are 'x', 'labels'"):
        tfckpt.resize(flat, {"image": (2, 5, 5, 2)})


def test_a_frozen_graphs_batch_is_left_open(oldest_tf, tmp_path):
    before = oldest_tf("zoo.write", tmp_path / "m", "zoo_layouts.flat_picture", 4, batch=1)
    frozen = tfckpt.freeze(before, tmp_path / "one.pb", outputs=["output"]).path
    opened = tfckpt.save(tfckpt.resize(frozen, {"x": (None, 4, 4, 2)}), tmp_path / "any.pb")
    x = np.random.default_rng(0).random((3, 4, 4, 2), "f")
    singly = [oldest_tf("running.frozen", frozen, ["output"], {"x": one[None]})["output"][0] for one in x]
    np.testing.assert_allclose(oldest_tf("running.frozen", opened, ["output"], {"x": x})["output"], singly, atol=1e-5)
    with pytest.raises(tfckpt.EditError, match="has a value for each entry"):
        tfckpt.resize(frozen, {"x": (1, 5, 5, 2)})
    assert len(notes(tfckpt.resize(frozen, {"x": (1, 3, 3, 2)}))) == 1


@pytest.mark.parametrize(("own_graph", "classes"), [(True, 3), (False, 13)])
def test_match_proposes_the_resize_that_keeps_the_groups(oldest_tf, tmp_path, monkeypatch, own_graph, classes):
    before, native = old_and_native(oldest_tf, tmp_path, "zoo_layouts.detector", 11, classes)
    old, kept = tfckpt.load(before), min(11, classes)
    if not own_graph:
        os.remove(f"{before}.meta")
    monkeypatch.chdir(tmp_path)
    (command,) = tfckpt.match(before, f"{native}.meta").commands
    arguments = shlex.split(command)[2:]
    assert CliRunner().invoke(resize, arguments).exit_code == 0
    new = tfckpt.load(arguments[-1])
    for key in ("it/b", "it/w/Adam"):
        np.testing.assert_array_equal(*(c[key].reshape(-1, n)[:, :kept] for c, n in ((new, classes), (old, 11))))
    assert tfckpt.match(arguments[-1], f"{native}.meta").ok


def test_a_saved_models_functions_follow_its_input_and_a_given_constant(tf2, tmp_path):
    tf2("zoo_layouts.keras_models", tmp_path)
    random = np.random.default_rng(0)
    for name, shape in (("detector", (3, 5, 6, 3)), ("reader", (2, 7, 3))):
        edited = tfckpt.resize(tmp_path / name, {"x": (*[None] * (len(shape) - 1), 3)})
        after = tfckpt.save(edited, tmp_path / f"open_{name}")
        np.testing.assert_allclose(*tf2("zoo_layouts.served_and_rebuilt", after, random.random(shape, "f")), atol=1e-5)
        assert notes(edited) == []
    const, x = {"detector/groups/Reshape/shape/3": 4}, random.random((1, 8, 8, 3), "f")
    after = tfckpt.save(
        tfckpt.resize(tmp_path / "detector", {"head/kernel": (1, 1, 4, 12)}, const=const), tmp_path / "4"
    )
    old, _ = tf2("zoo_layouts.served_and_rebuilt", tmp_path / "detector", x)
    for new in tf2("zoo_layouts.served_and_rebuilt", after, x):
        np.testing.assert_allclose(new, old[..., :4], atol=1e-5)

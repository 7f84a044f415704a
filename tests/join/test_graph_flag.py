"""`--graph` with a Keras config, a whole Keras model or a SavedModel."""

import json

import click
import numpy as np
import pytest
from click.testing import CliRunner
from join.conftest import CASES
from join.joining import answer

import tfckpt
from support import EXAMPLE, assert_agrees
from tfckpt._cli.main import cli

pytestmark = pytest.mark.filterwarnings("ignore")


def command(*arguments, status=0):
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False, standalone_mode=False)
    assert (result.return_value or 0) == status, result.output
    return result.output


@pytest.mark.parametrize("name", [name for name in CASES if name != "swapped-2"])
def test_any_weights_agree_with_any_graph(parts, name):
    case, (*_, weights, graphs) = parts(name), CASES[name]
    for file in weights:
        for graph in graphs:
            assert_agrees(answer(tfckpt.open(case.weights / file, graph=case.graphs / graph), case.x), case.y)


def test_arrays_are_paired_by_the_names_that_the_author_gave(parts, tmp_path):
    case, config = parts("twins-2"), (parts("twins-2").graphs / "m.json").read_text()
    arrays = {tensor.variable: tensor for tensor in tfckpt.open(case.weights / "a.h5").values()}
    for old, counted, new in (("dense", "dense_2", "left"), ("dense_1", "dense_3", "right")):
        config = config.replace(f'"{counted}"', f'"{new}"')
        arrays = {name.replace(f"{old}/", f"{new}/"): tensor for name, tensor in arrays.items()}
    (tmp_path / "net.txt").write_text(config)
    joined = tfckpt.open(tfckpt.save(arrays, tmp_path / "weights.npz"), graph=tmp_path / "net.txt")
    assert_agrees(answer(joined, case.x), case.y)


@pytest.mark.parametrize("graph", ["m.json", "whole.h5"])
@pytest.mark.parametrize("file", ["a.h5", "ckpt"])
def test_twins_that_cannot_be_told_apart_are_refused(parts, file, graph):
    case = parts("swapped-2")
    with pytest.raises(tfckpt.EditError, match=r"(?s)'dense_\d/kernel' could be '.*' or '.*tfckpt match"):
        tfckpt.open(case.weights / file, graph=case.graphs / graph)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda layers: layers.pop(), r"has no place for 'head/head/bias:0' \[3\].*`tfckpt drop`"),
        (lambda layers: layers[-1]["config"].update(units=7), r"'head/kernel' has the shape \[4, 7\], but"),
        (
            lambda layers: layers.append({"class_name": "Dense", "config": {"name": "more", "units": 9}}),
            "'more/kernel'",
        ),
    ],
)
def test_the_wrong_graph_is_refused(parts, tmp_path, change, cause):
    case = parts("chain-2")
    config = json.loads((case.graphs / "m.json").read_text())
    change(config["config"]["layers"])
    (tmp_path / "m.json").write_text(json.dumps(config))
    with pytest.raises(tfckpt.EditError, match=f"(?s)does not fit the graph.*{cause}"):
        tfckpt.open(case.weights / "a.h5", graph=tmp_path / "m.json")
    assert "does not fit" in command("verify", case.weights / "a.h5", "--graph", tmp_path / "m.json", status=1)


def test_a_sound_file_is_not_called_damaged(parts, tmp_path):
    case = parts("chain-2")
    (tmp_path / "classes.json").write_text('["cat"]')
    (tmp_path / "own.json").write_text('{"class_name": "MyModel", "config": {"name": "my_model"}}')
    (tmp_path / "net.yaml").write_text("class_name: Sequential")
    causes = {
        tmp_path / "net.yaml": "is YAML",
        tmp_path / "classes.json": "is JSON, but not a Keras model's",
        tmp_path / "own.json": "class MyModel.*load_into",
        case.weights / "b.weights.h5": "holds only weights",
    }
    for graph, cause in causes.items():
        with pytest.raises(tfckpt.Error, match=cause) as caught:
            tfckpt.open(case.weights / "a.h5", graph=graph)
        assert not isinstance(caught.value, tfckpt.CorruptError)
    with pytest.raises(tfckpt.NotFoundError, match="has no TensorFlow graph"):
        tfckpt.repair(EXAMPLE, tmp_path / "out", graph=case.graphs / "whole.keras")


def test_a_saved_model_cannot_take_other_statistics(tf2, tmp_path):
    x, y = tf2("keras_parts.write", "tf_keras", "normalised", tmp_path, ["ckpt"], ["saved"])
    assert_agrees(answer(tfckpt.open(tmp_path / "ckpt", graph=tmp_path / "saved"), x), y)
    adapted = tfckpt.assign(tmp_path / "ckpt", {"normalization/mean": np.ones(4, np.float32)})
    with pytest.raises(tfckpt.EditError, match="'normalization/mean' built in as a constant"):
        tfckpt.open(adapted, graph=tmp_path / "saved")


def test_a_published_file_tells_of_a_layer_that_the_graph_lacks(wild, tmp_path):
    layers = []

    def add(kind, **options):
        layers.append({"class_name": kind, "config": {"name": f"layer{len(layers)}", **options}})

    add("InputLayer", batch_input_shape=[None, 32, 32, 1])
    for filters in (6, 16):
        add("Conv2D", filters=filters, kernel_size=[5, 5])
        add("MaxPooling2D", pool_size=[2, 2], strides=[2, 2], padding="valid")
    add("Flatten")
    for units in (120, 84, 10):
        add("Dense", units=units)
    (tmp_path / "lenet.json").write_text(json.dumps({"class_name": "Sequential", "config": {"layers": layers}}))
    with pytest.warns(UserWarning, match="was saved with 'average_pooling2d'"):
        tfckpt.open(wild / "digit-recognizer-weights", graph=tmp_path / "lenet.json")


@pytest.mark.parametrize(
    ("name", "file", "graph", "ending"),
    [
        ("frozen-1.15", "ckpt", "m.json", ".h5"),
        ("chain-2", "a.h5", "m.json", ".keras"),
        ("attention-3", "training", "whole.keras", ".keras"),
        ("twins-2", "training", "saved", ""),
    ],
)
def test_every_verb(parts, tmp_path, monkeypatch, name, file, graph, ending):
    case = parts(name)
    weights, flag = case.weights / file, ["--graph", case.graphs / graph]
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", case.x)
    np.save("ones.npy", np.ones(3, np.float32))

    def verb(name, *arguments):
        return command(name, weights, *arguments, *flag)

    assert "head" in verb("graph") and ": ok" in verb("verify") and "float32" in verb("show", "head/bias")
    verb("view", "-o", "page.html")
    verb("diff", case.weights / CASES[name][3][0])
    verb("run", "--feed", "x.npy", "-o", "y.npz", "--engine", "onnx")
    assert_agrees(*np.load("y.npz").values(), case.y)
    verb("freeze", "-o", "frozen.pb")
    verb("export", "-o", "new.keras")
    verb("export", "--to", "saved_model", "-o", "served")
    verb("convert", "-o", f"whole{ending}")
    verb("strip", "-o", f"stripped{ending}")
    verb("rename", "head", "top", "-o", f"renamed{ending}")
    for out in ("new.keras", "served", f"whole{ending}", f"stripped{ending}", f"renamed{ending}"):
        assert_agrees(answer(out, case.x), case.y)
    verb("cast", "float16", "-o", f"half{ending}")
    np.testing.assert_allclose(answer(f"half{ending}", case.x), case.y, atol=2e-2)
    verb("assign", "head/bias=ones.npy", "-o", f"assigned{ending}")
    assert_agrees(answer(f"assigned{ending}", case.x), case.y + 1 - tfckpt.open(weights)["head/bias"][...])
    verb("resize", "head/bias=5", "-o", f"wider{ending}")
    assert_agrees(case.loaded(tmp_path / f"wider{ending}"), np.pad(case.y, [(0, 0), (0, 2)]))
    if ending:
        verb("drop", "head/*", "-o", f"base{ending}")
        features, head = case.loaded(tmp_path / f"base{ending}"), tfckpt.load(weights, "head/*").values()
        bias, kernel = sorted(head, key=np.ndim)
        assert_agrees(features @ kernel + bias, case.y)


def test_function_is_split_at_its_first_equals_sign(parts, monkeypatch):
    given, path = [], parts("chain-2").graphs / "whole.keras"
    monkeypatch.setattr(
        "tfckpt._readers.keras.source.KerasSource.with_functions", lambda own, f: given.append(f) or own
    )
    command("graph", path, "--function", "a = x == 1", "--function", "b=x")
    assert given == [{"a": "x == 1", "b": "x"}]
    for texts, cause in ((["x / 255"], "LAYER=EXPRESSION"), (["a=x", "a=-x"], "twice")):
        with pytest.raises(click.BadParameter, match=cause):
            command("graph", path, *(f"--function={text}" for text in texts))


@pytest.mark.parametrize("is_in_order", [True, False])
def test_the_list_of_a_subclassed_model_is_not_taken_for_its_order_of_use(tf2, need, tmp_path, is_in_order):
    need("h5py")
    x, y = tf2("keras_parts.write_subclass", tmp_path, is_in_order)
    for file in ("a.h5", "b.weights.h5", "ckpt"):
        for graph in ("saved", "plain.txt"):
            if graph == "saved" and (file == "ckpt" or (file == "a.h5" and is_in_order)):
                assert_agrees(answer(tfckpt.open(tmp_path / file, graph=tmp_path / graph), x), y)
            else:
                with pytest.raises(tfckpt.EditError, match="could be"):
                    tfckpt.open(tmp_path / file, graph=tmp_path / graph)

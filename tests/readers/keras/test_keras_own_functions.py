"""What a Lambda may not do, what the user can supply, and how both are shown."""

import base64
import json
import marshal
import shlex

import numpy as np
import pytest

import tfckpt
from keras_models import contents_of
from support import MODELS, ROOT, assert_agrees, cli, missing
from tfckpt._view.page import page_data

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X = np.float32([[1, -2, 3, 4], [0.5, 6, -7, 8]])


def stored(source, closure=None):
    """As Keras 2 saves a function."""
    scope = {}
    source = source if source.startswith("def ") else f"f = {source}"
    exec(compile(source, "/model.py", "exec"), scope)  # noqa: S102 - the cases are our own
    function = scope["f"](*closure) if closure else scope["f"]
    code = base64.b64encode(marshal.dumps(function.__code__)).decode()
    return {"function": [code, function.__defaults__, closure], "function_type": "lambda"}


def layer(kind, name, source="x", **options):
    return {"class_name": kind, "name": name, "config": {"name": name, **options}, "inbound_nodes": [[[source, 0, 0]]]}


def functional(*layers, name="model", outputs=1):
    first = layer("InputLayer", "x", batch_input_shape=[None, 4], dtype="float32") | {"inbound_nodes": []}
    ends = [[own["name"], 0, 0] for own in layers[-outputs:]]
    config = {"name": name, "layers": [first, *layers], "input_layers": [["x", 0, 0]], "output_layers": ends}
    return {"class_name": "Functional", "name": name, "config": config}


@pytest.fixture
def saved(tmp_path, need):
    need("onnxruntime")

    def write(*layers, version="2.13.1", outputs=1):
        with need("h5py").File(tmp_path / "model.h5", "w") as file:
            config = json.dumps(functional(*layers, outputs=outputs))
            file.attrs.update(model_config=config, keras_version=version, backend="tensorflow")
            file.create_group("model_weights")["spare"] = np.zeros(1, "float32")
        return tmp_path / "model.h5"

    return write


def answers(path, **functions):
    with tfckpt.restore(tfckpt.open(path, functions=functions), engine="onnx") as model:
        return list(model.run(feeds=X).values())


def refusal(path):
    (reason,) = {node.attrs.get("_reason") for node in contents_of(path).network.graph.nodes.values()} - {None}
    return reason


_DOUBLING = "def f(x):\n    a = [x]\n    for _ in range(99):\n        a = [a, a]\n    return tf.stack(a)"
_ENDLESS = "lambda x: [x for a in range(9999) for b in range(9999) for c in range(9999)][0]"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("lambda x: x / SCALE", "uses the global `SCALE`, whose value is not in the file"),
        ("lambda x: x[:, :K]", "uses the global `K`"),
        ("lambda x: preprocess_input(x)", "uses the global `preprocess_input`"),
        ("lambda x: efficientnet.preprocess_input(x)", "uses the global `efficientnet`"),
        ("lambda x: x if K.sum(x) > 0 else -x", "chooses what to do by the values of a tensor"),
        ("lambda x: tf.io.read_file('a')", "calls tf.io.read_file, which tfckpt does not translate"),
        ("lambda x: __import__('os').system('true')", "uses the global `__import__`"),
        ("def f(x):\n    import os\n    return os.getpid() * x", "calls os.getpid, which tfckpt does not translate"),
        ("lambda x: x.__class__", "uses the attribute `__class__`"),
        ("lambda x: np.load('a.npy')", "calls np.load"),
        ("lambda x: np.sqrt(x)", "uses NumPy or `math` on a tensor"),
        ("lambda x: keras.ops.softmax(x, None)", "on all axes at once"),
        ("lambda x: 3", "gives no tensor"),
        ("lambda x, y: x + y", "takes `y`, whose value is not in the file"),
        ("lambda x, n=9: x * n ** n ** n", "a number is too large"),
        ("lambda x, n=10**9: x + ([0] * n)[0]", "beyond the limit of 65,536 elements"),
        ("lambda x: x + np.ones((99999, 99999))", "beyond the limit of 65,536 elements"),
        ("lambda x: x + np.ones((9999, 1)) * np.ones(9999)", "beyond the limit of 65,536 elements"),
        ("lambda x, text='a': x * len(text * 9999999999)", "on something else than numbers"),
        ("lambda x: (lambda g: g(g))(lambda g: g(g))", "cannot follow"),
        (_DOUBLING, "beyond the limit of 200,000 steps"),
        (_ENDLESS, "beyond the limit of 200,000 steps"),
    ],
)
def test_what_cannot_be_worked_out_is_refused_with_its_cause(saved, source, cause):
    reason = refusal(saved(layer("Lambda", "it", **stored(source))))
    assert cause in reason
    assert "--function it=" in reason


@pytest.mark.parametrize(
    ("source", "version", "cause"),
    [
        ("lambda x: K.cast(x == 0, 'float32')", "2.2.4", "before TensorFlow 2 gives one False or True"),
        ("lambda x: tf.image.resize(x[:, :, None, None], (3, 3))", "2.3.1", "differs between TensorFlow 1 and 2"),
    ],
)
def test_a_function_that_depends_on_an_unknown_tensorflow_is_refused(saved, source, version, cause):
    assert cause in refusal(saved(layer("Lambda", "it", **stored(source)), version=version))


def test_a_function_that_both_tensorflows_agree_on_is_read(saved):
    path = saved(layer("Lambda", "it", **stored("lambda x: tf.reduce_sum(x, 1) + tf.log(2.0)")), version="2.3.1")
    assert_agrees(answers(path)[0], X.sum(1) + np.log(2))


def test_lambdas_that_a_loop_made_are_not_all_given_its_last_value(saved):
    twins = [layer("Lambda", name, **stored("lambda i: lambda x: x[:, i]", [1])) for name in "ab"]
    with pytest.raises(tfckpt.UnsupportedError, match="only the loop's last value"):
        answers(saved(*twins, version="2.2.4", outputs=2))
    first, second = answers(saved(*twins, version="2.2.4", outputs=2), a="x[:, 0]", b="x[:, i]")
    assert_agrees(np.stack([first, second], 1), X[:, :2])
    # From TensorFlow 2, each call runs the function again, so the last value is the one that counted.
    assert_agrees(answers(saved(*twins, outputs=2))[0], X[:, 1])


@pytest.mark.parametrize(("first", "length"), [("(1,) * len(x.shape)", 2), ("[1] * len(x.shape)", 3)])
def test_adding_to_a_list_changes_it_for_every_name_and_to_a_tuple_does_not(saved, first, length):
    source = f"def f(x):\n    a = b = {first}\n    a += (1,)\n    return x * len(b)"
    assert_agrees(answers(saved(layer("Lambda", "it", **stored(source))))[0], X * length)


def test_keras_1s_merge_with_a_function(saved):
    function = stored("lambda pair: pair[0] * pair[1]")["function"]
    merge = layer("Merge", "it", mode=function, mode_type="lambda") | {"inbound_nodes": [[["x", 0, 0], ["x", 0, 0]]]}
    assert_agrees(answers(saved(merge, version="1.2.2"))[0], X * X)


@pytest.mark.parametrize(
    "text",
    [
        "x / 4 + 1",
        "image / 4 + shift",
        " lambda t: t / 4 + 1\n",
        "lambda t, shift, by=4: t / by + shift",
        "lambda t, shift=3: t / 4 + shift - 2",
        "image = x / 4; image + 1",
        "a = tf.divide(x, 4); a + 1",
        "def mine(t):\n    return K.identity(t) / 4 + 1",
    ],
)
def test_the_user_supplies_what_the_file_lacks(saved, text):
    path = saved(layer("Lambda", "it", **stored("lambda image, shift=1: image / SCALE + shift")))
    assert_agrees(answers(path, it=text)[0], X / 4 + 1)


def test_the_command_in_the_error_works_once_the_value_is_filled_in(saved, tmp_path):
    path = saved(layer("Lambda", "it", **stored("lambda v: K.cast(v, 'float32') / SCALE")))
    np.save(tmp_path / "x.npy", X)
    run = ["run", path, "--feed", tmp_path / "x.npy", "-o", tmp_path / "y.npz", "--engine", "onnx"]
    failed = cli(*run, status=2)
    flag = shlex.split(failed.stderr[failed.stderr.index("--function") :].partition("SCALE'")[0] + "8'")
    assert flag == ["--function", 'it=K.cast(v, "float32") / 8']
    cli(*run, *flag)
    assert_agrees(np.load(tmp_path / "y.npz")["it"], X / 8)


def test_an_activation_and_a_class_without_weights_can_be_supplied(saved, tmp_path):
    layers = [layer("Activation", "a", activation="log"), layer("Activation", "b", "a", activation="log")]
    path = saved(*layers, layer("Shift", "c", "b", by=2))
    with pytest.raises(tfckpt.UnsupportedError, match="--function log="):
        answers(path, Shift="x + 2")
    assert_agrees(answers(path, log="x * 3", Shift="x + 2")[0], X * 9 + 2)
    supplied = tfckpt.open(path, functions={"log": "x * 3", "c": "x + 2"})
    with tfckpt.restore(tfckpt.export(supplied, tmp_path / "new.keras").path, engine="onnx") as model:
        assert_agrees(*model.run(feeds=X).values(), X * 9 + 2)


def test_a_name_that_two_nested_models_use_needs_its_path(saved):
    def nested(name, source, function):
        inner = functional(layer("Lambda", "lambda", **stored(function)), name=name)
        return inner | {"inbound_nodes": [[[source, 0, 0]]]}

    path = saved(nested("one", "x", "lambda x: x * A"), nested("two", "one", "lambda x: x + B"))
    with pytest.raises(tfckpt.UsageError, match="'one/lambda', 'two/lambda'"):
        answers(path, **{"lambda": "x"})
    assert_agrees(answers(path, **{"one/lambda": "x * 2", "two/lambda": "x + 1"})[0], X * 2 + 1)


@pytest.mark.parametrize(
    ("functions", "cause"),
    [
        ({"other": "x"}, "--function takes 'it'"),
        ({"it": "x /"}, "invalid syntax"),
        ({"it": ""}, "it is empty"),
        ({"it": "(" * 9000}, "cannot be given the function"),
        ({"it": "x + y"}, "uses the global `y`"),
        ({"it": "open('made', 'w')"}, "uses the global `open`"),
        ({"it": "x.shape.__class__.__base__"}, "uses the attribute `__class__`"),
    ],
)
def test_a_supplied_text_is_parsed_and_never_run(saved, functions, cause):
    with pytest.raises(tfckpt.UsageError, match=cause):
        answers(saved(layer("Lambda", "it", **stored("lambda x: x"))), **functions)


def test_graph_and_the_page_show_the_expression(saved):
    long = "def f(t):\n    half = t[:, :2]\n    return tf.concat([half, half * 2], axis=-1)"
    short = stored("lambda t, by: t * by") | {"arguments": {"by": 0.5}}
    path = saved(layer("Lambda", "scale", **short), layer("Lambda", "twice", "scale", **stored(long)))
    expected = {"scale": "t * 0.5", "twice": "half = t[:, :2]; tf.concat([half, half * 2], axis=-1)"}
    assert tfckpt.describe(path).functions == expected
    assert all(text in cli("graph", path).stdout for text in expected.values())
    cards = [card for card in page_data(contents_of(path))["diagrams"][0] if "function" in card]
    assert {card["function"]: card["words"] for card in cards} == {"t * 0.5": "t * 0.5", expected["twice"]: "Lambda"}


def test_the_page_leaves_out_a_path_in_a_function(saved):
    path = saved(layer("Lambda", "it", **stored("lambda x: x - np.load('/home/someone/mean.npy')")))
    page = json.dumps(page_data(contents_of(path)))
    assert "mean.npy" in page
    assert "someone" not in page


def test_a_sampling_layer_draws_new_numbers(saved):
    source = "lambda z: z + 2 * K.random_normal(shape=(K.shape(z)[0] * 500, K.int_shape(z)[1]))[:, None]"
    (drawn,) = answers(saved(layer("Lambda", "z", **stored(source))))
    assert abs((drawn - X).std() - 2) < 0.2
    assert abs((drawn - X).mean()) < 0.3


def test_a_lambda_that_only_scales_becomes_a_rescaling(tmp_path, need):
    need("h5py")
    if not MODELS.is_dir():
        missing("the published models are absent")
    new = contents_of(tfckpt.export(MODELS / "steering-keras1-lambda/model.h5", tmp_path / "new.keras").path)
    model = new.network.model
    assert (model.kind, model.children[1].kind, model.children[1].name) == ("Sequential", "Rescaling", "lambda_1")
    assert [model.children[1].options[name] for name in ("scale", "offset")] == [1 / 127.5, -1]


RECORDED = json.loads((ROOT / "tests/readers/keras/pythons/recorded.json").read_text())


@pytest.mark.parametrize("python", RECORDED)
def test_the_functions_of_every_python_give_its_own_results(saved, python):
    cases = RECORDED[python]
    layers = [
        layer("Lambda", f"f{n}", function=case["function"], function_type="lambda") for n, case in enumerate(cases)
    ]
    with tfckpt.restore(saved(*layers, outputs=len(cases)), engine="onnx") as model:
        outputs = model.run(feeds=np.float32([-2.5, 0.25, 7])[:, None].repeat(4, 1))
    for number, case in enumerate(cases):
        assert_agrees(outputs[f"f{number}"][:, 0], np.float32(case["results"]))

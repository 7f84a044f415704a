"""The export to PyTorch, judged by PyTorch. test_lowerings.py has the single ops."""

import ast
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings

import tfckpt
from exported import torch_answers, torch_model
from programs import INPUTS, PROGRAMS
from support import EXAMPLE, ROOT, assert_agrees, cli, needed, published_models, reference_run
from tfckpt._translate.torch.names import MODULE_ATTRIBUTES, Names, scopes_of

RANDOM = np.random.default_rng(0)
pytestmark = pytest.mark.filterwarnings("ignore:the graph gives no shape")


def noise(*shape):
    return RANDOM.normal(size=shape).astype("float32")


@pytest.fixture
def exported(tmp_path):
    def export(source, **options):
        tfckpt.export(source, tmp_path / "out", to="torch", overwrite=True, **options)
        return torch_model(tmp_path / "out")

    return export


def assert_passes_ruff(folder):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select=E4,E7,E9,F,I,W", folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", published_models(has_run=True))
def test_published_models_agree_or_are_refused(models, exported, tmp_path, case):
    run, inputs, expected = reference_run(case)
    ends = {} if case["kind"].startswith("keras") else {key: run.get(key) for key in ("inputs", "outputs", "signature")}
    if case["name"] in ("kws-crnn-frozen", "kws-dscnn-frozen"):
        with pytest.raises(tfckpt.UnsupportedError, match=r"(?s)DecodeWav.*--input decoded_sample_data"):
            exported(case["path"], **ends)
        return
    for result, wanted in zip(torch_answers(exported(case["path"], **ends), *inputs), expected, strict=True):
        assert_agrees(result, wanted)
    assert_passes_ruff(tmp_path / "out")
    tree = ast.parse((tmp_path / "out" / "model.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
    assert {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports} == {"torch", "safetensors"}


def gradients_of(model, x):
    given = needed("torch").from_numpy(x).requires_grad_()
    y = model(given)
    y.square().sum().backward()
    return y.detach().numpy(), {"x": given.grad.numpy(), **{n: p.grad.numpy() for n, p in model.named_parameters()}}


def test_the_gradients_of_a_cnn_are_tensorflows(tf1, exported, tmp_path):
    x = noise(2, 8, 8, 3)
    expected, theirs = tf1("exporting.cnn_gradients", tmp_path / "m", x)
    model = exported(tmp_path / "m", inputs=["x"], outputs=["y"])
    assert {name: type(layer).__name__ for name, layer in model.named_children()} == {
        "conv": "Conv2d",
        "norm": "BatchNorm2d",
        "head": "Linear",
    }
    y, ours = gradients_of(model, x)
    assert_agrees(y, expected)
    wanted = {
        "x": theirs["x"],
        "conv.weight": theirs["conv/kernel"].transpose(3, 2, 0, 1),
        "conv.bias": theirs["conv/bias"],
        "norm.weight": theirs["norm/gamma"],
        "norm.bias": theirs["norm/beta"],
        "head.weight": theirs["head/kernel"].T,
        "head.bias": theirs["head/bias"],
    }
    assert sorted(ours) == sorted(wanted)
    for name, slope in wanted.items():
        assert_agrees(ours[name], slope)


def test_the_gradients_of_an_lstm_are_tensorflows(tf1, exported, tmp_path):
    x = noise(2, 5, 3)
    x[1, 2:] = 0  # padding
    expected, theirs = tf1("exporting.lstm_gradients", tmp_path / "m", x)
    model = exported(tmp_path / "m", inputs=["x"], outputs=["y"])
    (name, lstm), _ = model.named_children()
    assert type(lstm).__name__ == "LSTM"
    y, ours = gradients_of(model, x)
    assert_agrees(y, expected)
    kernel, bias = (np.split(theirs[f"encoder/lstm_cell/{part}"], 4, -1) for part in ("kernel", "bias"))
    kernel, bias = (np.concatenate([gates[n] for n in (0, 2, 1, 3)], -1) for gates in (kernel, bias))
    assert_agrees(ours["x"], theirs["x"])
    assert_agrees(ours[f"{name}.weight_ih_l0"], kernel[:3].T)
    assert_agrees(ours[f"{name}.weight_hh_l0"], kernel[3:].T)
    assert_agrees(ours[f"{name}.bias_ih_l0"], bias)
    assert_agrees(ours["head.weight"], theirs["head/kernel"].T)


def test_shared_weights_stay_shared(tf1, exported, tmp_path):
    ids = RANDOM.integers(0, 7, (2, 6), "int32")
    expected = tf1("exporting.shared_weights", tmp_path / "m", ids)
    model = exported(tmp_path / "m", inputs=["ids"], outputs=["y"])
    assert_agrees(torch_answers(model, ids)[0], expected)
    assert sorted(tuple(parameter.shape) for parameter in model.parameters()) == [(4, 4, 2), (7, 4)]


def test_a_transformers_dense_layer_and_gelu_are_pytorchs_own(tf2_graph, exported, tmp_path):
    x = noise(2, 5, 2, 3)
    expected = tf2_graph("exporting.attention_output", tmp_path / "m", x)
    model = exported(tmp_path / "m", inputs=["x"], outputs=["y"])
    assert_agrees(torch_answers(model, x)[0], expected)
    assert [name for name, _ in model.named_parameters()] == ["out.weight", "out.bias", "mlp.weight", "mlp.bias"]
    code = (tmp_path / "out" / "model.py").read_text()
    assert (code.count(".flatten("), code.count(".reshape(")) == (1, 0)
    assert (code.count("F.gelu("), code.count('approximate="tanh"')) == (2, 1)  # equal values are computed once
    assert (code.count("torch.erf("), code.count("torch.tanh(")) == (2, 1)


def test_a_convolution_with_one_filter_holds_its_bias(corpus, exported):
    assert exported(corpus / "basic-pitch").contours_reduced.bias.shape == (1,)


def test_a_frozen_graph_has_parameters(models, exported):
    run, *_ = reference_run({"name": "mlnet-cifar-cnn"})
    (graph,) = (case.values[0]["path"] for case in published_models() if case.id == "mlnet-cifar-cnn")
    model = exported(graph, inputs=run["inputs"], outputs=run["outputs"])
    assert list(model.parameters()) and all(parameter.requires_grad for parameter in model.parameters())
    assert not list(model.buffers())


def test_train_turns_dropout_on(models, exported):
    _, inputs, (expected,) = reference_run({"name": "maintenance-lstm"})
    model = exported(next((models / "maintenance-lstm").glob("*.h5")))
    assert not model.training
    first, second = (torch_answers(model.train(), *inputs)[0] for _ in range(2))
    assert not np.array_equal(first, second)
    assert_agrees(torch_answers(model.eval(), *inputs)[0], expected)


@pytest.mark.parametrize("writer", ["tf1", "tf2"])
@settings(max_examples=8)
@given(program=PROGRAMS)
@example(program=("while", ("cond", ("map", ("cond_pair", ("outer",), ("tanh",))), ("constant",))))
def test_conds_and_loops_are_pythons_own(request, exported, tmp_path, writer, program):
    expected = request.getfixturevalue(writer)("control_flow.write", program, tmp_path / "a.pb", INPUTS)
    model = exported(tmp_path / "a.pb", inputs=["x"], outputs=["y"])
    for x, y in zip(INPUTS, expected, strict=True):
        assert_agrees(torch_answers(model, x)[0], y)
    assert_passes_ruff(tmp_path / "out")


@pytest.mark.parametrize("name", ['a"""\nimport os/b', "class", "9/7", "", "__class__/x", "né\u202e/\udc80", "x" * 999])
def test_any_name_becomes_a_plain_identifier(name):
    names = Names(44)
    first, second = (names.new(scopes_of(name)) for _ in range(2))
    assert first != second and len(second) < 60
    for each in (first, second):
        assert isinstance(ast.parse(each).body[0].value, ast.Name) and each.isascii() and not each.startswith("_")


def test_no_layer_is_named_as_something_that_a_module_has():
    own = set(dir(needed("torch").nn.Module()))
    names = Names(44, MODULE_ATTRIBUTES.split())
    assert not own & {names.new(scopes_of(name)) for name in sorted(own)}


def test_a_name_that_is_cut_short_does_not_start_with_a_number():
    assert Names(22).new(scopes_of("encoder/layer_3/attention/self/query")) == "attention_self_query"
    assert Names(22).new(["encoder_layer_3_attention_self_query"]) == "attention_self_query_3"


def test_only_an_earlier_export_is_replaced(tmp_path):
    (tmp_path / "model.py").write_text("# my own\n")
    with pytest.raises(tfckpt.ExistsError):
        tfckpt.export(EXAMPLE, tmp_path, to="torch", overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == ["model.py"]
    assert (tmp_path / "model.py").read_text() == "# my own\n"


def test_the_manual_shows_the_code_of_the_example(tmp_path):
    needed("torch")
    done = cli("export", EXAMPLE, "--to", "torch", "-o", tmp_path / "tiny", "--check")
    assert "agree" in done.stdout + done.stderr
    assert (tmp_path / "tiny" / "model.py").read_text() in (ROOT / "docs" / "pytorch-export.md").read_text()
    assert sorted(file.name for file in (tmp_path / "tiny").iterdir()) == ["model.py", "model.safetensors"]

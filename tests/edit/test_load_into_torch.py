"""`load_into` with PyTorch modules. What Keras or TensorFlow computed with the source is the judge."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tfckpt
from exported import torch_model
from support import ROOT, needed

TINY = ROOT / "examples" / "tiny"


@pytest.fixture(scope="module")
def torch():
    return needed("torch")


@pytest.fixture(scope="module")
def nn(torch):
    return torch.nn


@pytest.fixture(scope="module")
def written(torch):
    import live_torch

    return live_torch


def assert_agrees(module, x, y):
    output = module.eval()(sys.modules["torch"].tensor(x))
    np.testing.assert_allclose(output.detach().numpy(), y, atol=1e-4)


def refusal(module, source, error=tfckpt.EditError, **options):
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    with pytest.raises(error) as caught:
        tfckpt.load_into(module, source, **options)
    assert all(tensor.equal(before[name]) for name, tensor in module.state_dict().items())
    return str(caught.value)


def arrays(**shapes):
    """A source with no graph. A double underscore in a name is a slash."""
    random = np.random.default_rng(0)
    return {name.replace("__", "/"): random.normal(size=shape).astype("float32") for name, shape in shapes.items()}


@pytest.fixture
def as_file(tmp_path):
    def save(tensors):
        tfckpt.save(tensors, tmp_path / "source.npz", overwrite=True)
        return tmp_path / "source.npz"

    return save


@pytest.mark.parametrize(
    ("code", "name", "kinds"),
    [
        ("Chain", "chain", None),
        ("ChannelsLastChain", "chain", None),
        ("PaddingChain", "chain", None),
        ("BareChain", "chain", None),
        ("Plain", "plain", None),
        ("Recurrent", "recurrent", None),
        ("Columns", "columns", None),
        ("Generator", "generator", None),
        ("Transformer", "transformer", ["pb"]),
        ("Subclassed", "subclassed", ["ckpt", "tf"]),
    ],
)
def test_a_module_from_each_source(written, live_sources, code, name, kinds):
    source = live_sources(name)
    for kind in kinds or source.paths:
        loaded = tfckpt.load_into(module := getattr(written, code)(), source.paths[kind])
        assert_agrees(module, source.x, source.y)
        assert (loaded.unfilled, loaded.notes) == ((), ())


def test_the_list_of_a_subclassed_model_is_no_order_of_use(written, live_sources):
    assert "nothing shows which" in refusal(written.Subclassed(), live_sources("subclassed").paths["hdf5"])


def test_a_layer_that_the_graph_does_not_show_is_not_mistaken_for_the_next(nn, live_sources):
    source = live_sources("wrapped")
    tfckpt.load_into(module := nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), source.paths["h5"])
    assert_agrees(module, source.x, source.y)


def test_published_models(nn, corpus, models):
    def convolution(channels):
        return nn.Conv1d(channels, 128, 5, padding=2), nn.ReLU()

    picture = [nn.Unflatten(1, (1, 28, 28)), nn.Conv2d(1, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()]
    tfckpt.load_into(module := nn.Sequential(*picture, nn.Linear(12544, 10)), corpus / "tf101-mnist-cnn")
    recorded = np.load(models / "tf101-mnist-cnn" / "run.npz")
    assert_agrees(module, recorded["in0"], recorded["out0"])

    later = [layer for _ in range(4) for layer in convolution(128)]
    head = [nn.Flatten(), nn.Linear(3456, 10), nn.Softmax(1)]
    module = nn.Sequential(*convolution(1), *convolution(128), nn.MaxPool1d(8), *later, *head)
    tfckpt.load_into(module, models / "speech-emotion-conv1d" / "Emotion_Voice_Detection_Model.h5")
    recorded = np.load(models / "speech-emotion-conv1d" / "run.npz")
    assert_agrees(module, recorded["in0"].swapaxes(1, 2), recorded["out0"])


def test_a_cell_of_tensorflow_1(written, corpus, models):
    recorded = np.load(models / "frozen-lstm" / "run.npz")
    tfckpt.load_into(module := written.RowByRow(), corpus / "frozen-lstm" / "frozen.pb")
    assert_agrees(module, recorded["in0"], recorded["out0"])


def test_a_model_of_tensorflow_js(nn, wild):
    layers = [nn.Embedding(10000, 32), nn.Flatten(), nn.Linear(3840, 6), nn.ReLU(), nn.Linear(6, 1), nn.Sigmoid()]
    tfckpt.load_into(module := nn.Sequential(*layers), wild / "sentiment-tfjs" / "model.json")
    recorded = np.load(wild / "sentiment-tfjs" / "run.npz")
    assert_agrees(module, recorded["in0"].astype("int64"), recorded["out0"])


def test_the_exported_code_and_its_state_dict(live_sources, tmp_path):
    source = live_sources("recurrent")
    tfckpt.export(source.paths["h5"], tmp_path / "code", to="torch")
    for path, reason in ((source.paths["h5"], "code"), (tmp_path / "code" / "model.safetensors", "name")):
        loaded = tfckpt.load_into(module := type(torch_model(tmp_path / "code"))(), path)
        assert_agrees(module, source.x, source.y)
        assert {pair.reason for pair in loaded.pairs} == {reason}


def test_a_tied_table_and_a_3d_kernel(nn, as_file):
    source = arrays(words__embeddings=(4, 4), out__bias=4, cube__kernel=(2, 2, 2, 2, 2))
    module = nn.ModuleDict(
        {"out": nn.Linear(4, 4), "words": nn.Embedding(4, 4), "cube": nn.Conv3d(2, 2, 2, bias=False)}
    )
    module["out"].weight = module["words"].weight
    tfckpt.load_into(module, as_file(source))
    table, x = source["words/embeddings"], np.arange(16, dtype="float32").reshape(1, 2, 2, 2, 2)
    assert_agrees(nn.Sequential(module["words"], module["out"]), np.arange(4), table @ table.T + source["out/bias"])
    expected = np.einsum("bidhw,dhwio->bo", x, source["cube/kernel"])
    assert_agrees(nn.Sequential(module["cube"], nn.Flatten()), x, expected)


def test_look_alikes_are_not_guessed(nn, as_file):
    """The author counts from 1, and the source from 0."""
    source = arrays(fc0__kernel=(3, 3), fc0__bias=3, fc1__kernel=(3, 3), fc1__bias=3)
    module = nn.ModuleDict({"fc1": nn.Linear(3, 3), "fc2": nn.Linear(3, 3)})
    message = refusal(module, path := as_file(source))
    assert "'fc1.weight' [3, 3] could be 'fc0/kernel' or 'fc1/kernel'" in message
    assert "goes from the source's names" in refusal(module, path, tfckpt.NotFoundError, names={"fc1/bias": "fc0/bias"})
    assert "has shape [3], but" in refusal(module, path, names={"fc0/kernel": "fc1.bias"})
    loaded = tfckpt.load_into(module, path, names={"fc0/kernel": "fc1.weight"})
    np.testing.assert_array_equal(module["fc2"].weight.detach(), source["fc1/kernel"].T)
    np.testing.assert_array_equal(module["fc1"].bias.detach(), source["fc0/bias"])
    assert dict(loaded.pairs[0]) == {"source": "fc0/kernel", "target": "fc1.weight", "reason": "given"}


def test_partial_keeps_a_new_head(nn, as_file):
    path = as_file(arrays(body__kernel=(2, 3), body__bias=3, head__kernel=(3, 5), head__bias=5))
    module = nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 7))
    assert "partial=True" in refusal(module, path)
    head = module[1].weight.clone()
    loaded = tfckpt.load_into(module, path, partial=True)
    assert (loaded.unfilled, loaded.unused) == (("1.weight", "1.bias"), ("head/bias", "head/kernel"))
    assert module[1].weight.equal(head)
    assert "fills 0 of" in refusal(nn.Linear(9, 9), path, partial=True)


def test_a_bias_that_the_layer_lacks_is_refused_unless_it_is_zero(nn, as_file):
    source = arrays(fc__kernel=(2, 3), fc__bias=3)
    assert "has no place for 'fc/bias'" in refusal(nn.Linear(2, 3, bias=False), as_file(source))
    source["fc/bias"][:] = 0
    assert tfckpt.load_into(nn.Linear(2, 3, bias=False), as_file(source)).unused == ("fc/bias",)


def test_a_flattening_that_cannot_be_followed_is_refused(written, live_sources):
    for code in (written.BranchingChain, written.RolledChain):
        message = refusal(code(), live_sources("chain").paths["tf"], partial=True)
        assert "'wide.weight' seems to be in a layer that takes a flattened picture" in message


def test_settings_that_differ(written, live_sources):
    assert "has 2 heads, and the model's has 1" in refusal(
        written.Transformer(1), live_sources("transformer").paths["pb"]
    )
    with pytest.warns(UserWarning, match="an epsilon of 1e-05, and the source's has 0.001") as caught:
        loaded = tfckpt.load_into(written.Chain(eps=1e-5), live_sources("chain").paths["h5"])
    assert loaded.notes == (str(caught[0].message),)


def test_a_hard_sigmoid_is_refused(nn, models):
    module = nn.ModuleList([nn.LSTM(25, 100), nn.LSTM(100, 50), nn.Linear(50, 1)])
    assert "HardSigmoid" in refusal(module, models / "maintenance-lstm" / "binary_model.h5")


def test_a_late_failure_changes_nothing(nn, written, live_sources, damaged_copy, as_file):
    damaged = damaged_copy(live_sources("chain").paths["tf"])
    assert "checksum" in refusal(written.Chain(), damaged, tfckpt.CorruptError)
    source = arrays(a__kernel=(2, 3), a__bias=3, b__kernel=(3, 4), b__bias=4)
    source["b/bias"][-1] = 1e6
    assert "overflow float16" in refusal(nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)).half(), as_file(source))


def test_the_module_is_otherwise_as_it_was(torch, written, live_sources):
    module = written.Chain().to(torch.bfloat16)
    module.wide.weight.requires_grad = False
    module.wide.register_forward_hook(lambda *_: pytest.fail("a hook ran"))
    attributes, weight = dict(vars(module)), module.wide.weight
    tfckpt.load_into(module, path := live_sources("chain").paths["tf"])
    assert vars(module) == attributes
    assert module.wide.weight is weight
    assert (weight.dtype, weight.requires_grad, module.last.weight.requires_grad) == (torch.bfloat16, False, True)
    assert module.last.bias.equal(torch.tensor(tfckpt.open(path)["layer_with_weights-7/bias"][...]).bfloat16())


def test_memory_holds_no_second_copy(nn, as_file):
    source = arrays(words__embeddings=(8192, 512), **{f"part{n}__kernel": (512, 512) for n in range(24)})
    path = as_file(source)
    module = nn.ModuleDict({f"part{n}": nn.Linear(512, 512, bias=False) for n in range(24)})
    module["words"] = nn.Embedding(8192, 512)
    tfckpt.load_into(nn.Linear(512, 512, bias=False), path, names={"part0/kernel": "weight"})  # imports
    tracemalloc.start()
    tfckpt.load_into(module, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 << 20
    np.testing.assert_array_equal(module["words"].weight.detach(), source["words/embeddings"])


def test_what_is_no_built_model(nn):
    with pytest.raises(tfckpt.UsageError, match="not built yet"):
        tfckpt.load_into(nn.LazyLinear(3), TINY)
    with pytest.raises(tfckpt.UsageError, match="meta device"):
        tfckpt.load_into(nn.Linear(3, 3, device="meta"), TINY)
    with pytest.raises(tfckpt.UsageError, match="the model comes first"):
        tfckpt.load_into(TINY, nn.Linear(3, 3))


def test_it_imports_no_framework_itself():
    code = "import sys, tfckpt; tfckpt.load_into; print({'torch', 'keras', 'tensorflow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

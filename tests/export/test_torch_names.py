"""The attributes of an exported PyTorch model."""

import numpy as np
import pytest

import tfckpt
from exported import torch_model
from support import needed, published_models, reference_run
from tfckpt._translate.torch.names import AttributeTree, expression

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def case_named(name):
    (case,) = (case.values[0] for case in published_models() if case.id == name)
    return case


def test_attention_lies_between_linear_layers(models, tmp_path):
    case = case_named("detext-tiny-bert")
    run, _, _ = reference_run(case)
    tfckpt.export(case["path"], tmp_path / "m", to="torch", inputs=run["inputs"], outputs=run["outputs"])
    code = (tmp_path / "m" / "model.py").read_text()
    assert code.count("scaled_dot_product_attention(") == 1
    assert "softmax(" not in code
    for part in ("query", "key", "value"):
        assert f".{part} = nn.Linear(" in code


def test_frozen_layers_do_not_train(tf2, tmp_path):
    tf2("layer_spellings.partly_frozen", tmp_path / "m.keras")
    tfckpt.export(tmp_path / "m.keras", tmp_path / "m", to="torch")
    trains = {name: weight.requires_grad for name, weight in torch_model(tmp_path / "m").named_parameters()}
    assert trains == {"base.weight": False, "base.bias": False, "head.weight": True, "head.bias": True}


def built(attributes):
    """The module that its lines make."""
    torch = needed("torch")
    model = torch.nn.Module()
    exec("\n".join(attributes.lines()), {"self": model, "nn": torch.nn, "torch": torch})  # noqa: S102
    return model


LAYERS = [
    *("nn.Linear(2, 2)", "nn.Conv2d(2, 2, 1)", "nn.ConvTranspose2d(2, 2, 1)", "nn.Embedding(2, 2)"),
    *("nn.BatchNorm2d(2)", "nn.LayerNorm(2)"),
]


@pytest.mark.parametrize("constructor", [*LAYERS, "nn.ModuleDict()", "nn.Module()"])
def test_no_name_hides_what_pytorch_has_there(constructor):
    real = eval(constructor, {"nn": needed("torch").nn})  # noqa: S307
    attributes = AttributeTree()
    attributes.add_layer(["outer"], constructor, holds_others=True)
    inner = {attributes.add_layer(["outer", name], "nn.ReLU()", holds_others=False)[-1] for name in dir(real)}
    assert inner.isdisjoint(dir(real))
    assert len(list(built(attributes).outer.children())) == len(dir(real))


def test_any_text_gives_a_name_of_its_own():
    names = ["", "1", "a-b", "a_b", "a b", "class", "é", "x" * 500, "__class__", "a'); import os #", "\n", "1a"]
    attributes = AttributeTree()
    paths = [
        attributes.add_layer([scope, name], "nn.Linear(1, 1)", holds_others=True) for scope in names for name in names
    ]
    paths += [attributes.add_tensor([scope, name], "torch.zeros(1)", trains=True) for scope in names for name in names]
    model = built(attributes)
    assert len({id(eval(expression(path), {"self": model})) for path in paths}) == len(paths)  # noqa: S307
    assert sum(np.prod(weight.shape) for weight in model.parameters()) == 3 * len(names) ** 2

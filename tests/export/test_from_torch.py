"""The way back: a PyTorch state dict fills a TensorFlow or Keras model."""

import numpy as np
import pytest
from round_trip import blank, weights

import tfckpt
from support import CORPUS, EXAMPLE, assert_agrees, assert_same, cli

RANDOM = np.random.default_rng(0)


def saved(need, module, path):
    need("safetensors.torch").save_file({name: value.clone() for name, value in module.state_dict().items()}, path)
    return path


@pytest.mark.parametrize("function", ["misleading_names", "reused_kernels"])
def test_square_kernels_come_back_as_they_were(tf1, tmp_path, function):
    tf1(f"layouts.{function}", path := tmp_path / "m", RANDOM.random((4, 4), np.float32))
    for by_scope in (False, True):
        filled = tfckpt.assign(blank(path), tfckpt.to_torch(path, by_scope=by_scope), layout="torch")
        assert_same(weights(filled), weights(tfckpt.open(path)))


def test_match_tells_berts_feed_forward_matrices_apart(corpus, tmp_path):
    model = CORPUS / "detext-tiny-bert"
    state = tfckpt.save(tfckpt.to_torch(model, by_scope=True), tmp_path / "bert.safetensors")
    result = tfckpt.match(state, model, save_map=tmp_path / "map.json")
    assert (result.unresolved, result.mismatched, len(result.commands)) == ((), (), 1)
    assert "--layout torch" in result.commands[0]
    filled = tfckpt.assign(blank(model), state, names=tmp_path / "map.json", layout="torch")
    assert_same(weights(filled), weights(tfckpt.open(model)))


def small_network(torch):
    nn = torch.nn
    layers = {
        "stem": nn.Conv2d(3, 3, 3, padding=1),
        "thin": nn.Conv2d(3, 6, 3, padding=1, groups=3),
        "norm": nn.BatchNorm2d(6),
        "both": nn.LSTM(6, 3, batch_first=True, bidirectional=True),
        "gru": nn.GRU(6, 6, batch_first=True),
        "head": nn.Linear(6, 6),
    }
    net, images = nn.ModuleDict(layers).eval(), RANDOM.random((2, 4, 4, 3), np.float32)
    with torch.no_grad():
        for name, value in net.norm.state_dict().items():
            value.copy_(torch.rand(value.shape) + 0.5 * (name != "num_batches_tracked"))
        x = net.norm(net.thin(net.stem(torch.from_numpy(images).movedim(-1, 1)))).movedim(1, -1).reshape(2, 16, 6)
        return net, images, net.head(net.gru(net.both(x)[0])[1][0]).numpy()


@pytest.mark.parametrize(("library", "ending"), [("keras", ".keras"), ("tf_keras", ".h5")])
def test_keras_computes_what_pytorchs_own_layers_did(tf2, need, tmp_path, library, ending):
    net, images, expected = small_network(need("torch"))
    state, model = saved(need, net, tmp_path / "net.safetensors"), tmp_path / f"blank{ending}"
    tf2("layouts.save_small_network", library, model)
    assert tfckpt.match(state, model, save_map=tmp_path / "map.json").unresolved == ()
    filled = tfckpt.assign(model, state, names=tmp_path / "map.json", layout="torch")
    output = tfckpt.save(filled, tmp_path / f"filled{ending}")
    assert_agrees(tf2("layouts.run_small_network", library, output, images), expected)


def test_tensorflow_1s_lstm_gets_its_gate_order_and_forget_bias(tf1, need, tmp_path):
    torch, x = need("torch"), RANDOM.random((2, 5, 4), np.float32)
    net = torch.nn.ModuleDict({"memory": torch.nn.LSTM(4, 4, batch_first=True)})
    tf1("layouts.small_lstm", tmp_path / "m")
    state = saved(need, net, tmp_path / "net.safetensors")
    cli("assign", tmp_path / "m", "--from", state, "--layout", "torch", "-o", tmp_path / "filled")
    assert_agrees(tf1("layouts.run", tmp_path / "filled", "y:0", {"x:0": x}), net.memory(torch.tensor(x))[0].detach())
    wider = {name: value.numpy() for name, value in torch.nn.LSTM(5, 4).state_dict().items()}
    with pytest.raises(tfckpt.EditError, match=r"weight_ih_l0.*\[16, 5\].*needs floats of shape \[16, 4\]"):
        tfckpt.assign(tmp_path / "m", wider, names={"weight_ih_l0": "memory/cell/kernel"}, layout="torch")


def test_what_does_not_fit_is_told_in_pytorchs_shapes():
    state = {"logits.weight": np.ones((16, 10), "f4"), "logits.bias": np.ones(10, "f4")}
    changes = {change.name: change.detail for change in tfckpt.assign(EXAMPLE, state, layout="torch").changes}
    assert changes["logits/kernel"] == "kept: has shape [10, 16] in PyTorch's layout, but the new values have [16, 10]"
    with pytest.raises(tfckpt.UsageError, match="layout"):
        tfckpt.assign(EXAMPLE, state, layout="jax")


def test_a_state_dict_without_the_layout_is_refused():
    with pytest.raises(tfckpt.EditError, match="--layout torch"):
        tfckpt.assign(EXAMPLE, tfckpt.to_torch(EXAMPLE), names={"logits.weight": "logits/kernel"})


def test_an_unused_tensor_is_compared_in_pytorchs_shape():
    state = {"logits.bias": np.ones(10, "f4"), "head.weight": np.ones((10, 16), "f4")}
    with pytest.raises(tfckpt.EditError, match=r"'logits/kernel' would be left unfilled.*'head\.weight'"):
        tfckpt.assign(EXAMPLE, state, layout="torch")
    assert (tfckpt.assign(EXAMPLE, state, layout="torch", partial=True)["logits/bias"][...] == 1).all()


def test_a_square_kernel_after_a_one_hot_may_be_either_module(tf1, tmp_path):
    tf1("layouts.misleading_names", path := tmp_path / "m", RANDOM.random((4, 4), np.float32))
    with pytest.raises(tfckpt.EditError, match=r"nn\.Embedding or, transposed, of an nn\.Linear"):
        tfckpt.assign(path, {"onehot.weight": np.eye(4, dtype="f4")}, layout="torch")


@pytest.mark.parametrize(
    ("options", "cause"), [({"reset_after": False}, "resets"), ({"recurrent_activation": "hard_sigmoid"}, "hard")]
)
def test_a_cell_that_computes_something_else_is_refused(tf2, need, tmp_path, options, cause):
    tf2("filling.save_gru", model := tmp_path / "m.keras", options)
    state = {name: value.numpy() for name, value in need("torch").nn.GRU(4, 4).state_dict().items()}
    with pytest.raises(tfckpt.EditError, match=cause):
        tfckpt.assign(model, state, names={"weight_ih_l0": "it/kernel"}, layout="torch")


def test_linear_layers_fill_keras_attention(tf2, need, tmp_path):
    torch, x = need("torch"), RANDOM.random((2, 3, 6), np.float32)
    names = ("query", "key", "value", "attention_output")
    layers = torch.nn.ModuleDict({name: torch.nn.Linear(6, 6) for name in names})
    state = saved(need, torch.nn.ModuleDict({"look": layers}), tmp_path / "net.safetensors")
    heads = [layers[name](torch.tensor(x)).reshape(2, 3, 2, 3).transpose(1, 2) for name in names[:3]]
    mixed = torch.nn.functional.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(2, 3, 6)
    tf2("layouts.save_attention", model := tmp_path / "blank.keras")
    assert tfckpt.match(state, model, save_map=tmp_path / "map.json").unresolved == ()
    output = tfckpt.save(tfckpt.assign(model, state, names=tmp_path / "map.json", layout="torch"), tmp_path / "a.keras")
    assert_agrees(tf2("layouts.run_small_network", "keras", output, x), layers[names[3]](mixed).detach())


def test_attention_comes_back_with_its_heads_joined_or_apart(tf2, tmp_path):
    tf2("layouts.save_attention", model := tmp_path / "m.keras")
    original, joined = weights(tfckpt.open(model)), tfckpt.to_torch(model, by_scope=True)
    assert {name: joined[name].shape for name in joined if ".query." in name} == {
        "look.query.weight": (6, 6),
        "look.query.bias": (6,),
    }
    apart = {tensor.variable.replace("/", "."): tensor.numpy() for tensor in tfckpt.open(model).values()}
    assert apart["look.query.kernel"].shape == (6, 2, 3)
    for state in (joined, apart):
        assert_same(weights(tfckpt.assign(blank(model), state, layout="torch")), original)


def test_the_weights_of_an_exported_model_come_back(corpus, tmp_path):
    model = CORPUS / "mtcnn-pnet-gpu" / "pnet-3000000"
    tfckpt.export(model, tmp_path / "net", to="torch")
    state = tmp_path / "net" / "model.safetensors"
    pairs = tfckpt.match(state, model, save_map=tmp_path / "map.json").pairs
    assert {pair.source for pair in pairs} == set(tfckpt.open(state))
    filled, original = (
        tfckpt.assign(blank(model), state, names=tmp_path / "map.json", layout="torch"),
        tfckpt.open(model),
    )
    assert_same(
        {pair.target: filled[pair.target] for pair in pairs}, {pair.target: original[pair.target] for pair in pairs}
    )

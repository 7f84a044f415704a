"""The PyTorch code of real architectures is what their owner would have written, and has Keras's numbers."""

import ast
import re

import pytest

import tfckpt
from exported import torch_answers, torch_model
from support import EXAMPLE, assert_agrees, needed, published_models, reference_run

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def exported(source, folder, feeds=(), expected=(), **options):
    """The model and its code."""
    tfckpt.export(source, folder, to="torch", **options)
    model = torch_model(folder)
    for ours, theirs in zip(torch_answers(model, *feeds) if feeds else (), expected, strict=True):
        assert_agrees(ours, theirs)
    return model, (folder / "model.py").read_text()


def published(name):
    (case,) = (case.values[0] for case in published_models() if case.id == name)
    return case


def classes_in(code):
    return [node.name for node in ast.parse(code).body if isinstance(node, ast.ClassDef)]


def test_a_transformer_of_24_layers_is_as_long_as_one_of_4(tf2, tmp_path):
    codes = {}
    for count in (4, 24):
        run = tf2("owners_models.encoder", tmp_path / f"{count}.keras", count)
        model, codes[count] = exported(tmp_path / f"{count}.keras", tmp_path / str(count), *run)
        assert len(model.layers) == count
    assert codes[4].replace("range(4)", "range(24)") == codes[24]
    assert classes_in(codes[24]) == ["SelfAttention", "TransformerLayer", "Model"]
    assert codes[24].count("scaled_dot_product_attention(") == 1
    assert list(dict(model.layers[3].attention.named_children())) == ["query", "key", "value", "output"]


def test_so_is_a_bert_graph(tf2_graph, tmp_path):
    lengths = {"model": set(), "frozen.pb": set()}
    for count in (3, 7):
        folder = tmp_path / str(count)
        inputs, outputs = tf2_graph("fixed_sizes.write", "bert", 1, 10, folder, layers=count)
        for file in lengths:
            model, code = exported(folder / file, folder / f"{file[:5]}_code", inputs=inputs, outputs=outputs)
            lengths[file].add(code.count("\n"))
            assert len(model.layers) == count
    assert [len(each) for each in lengths.values()] == [1, 1]


def test_a_blocks_class_takes_other_sizes(tf2, tmp_path):
    torch = needed("torch")
    tf2("owners_models.encoder", tmp_path / "m.keras", 2)
    model, _ = exported(tmp_path / "m.keras", tmp_path / "code")
    wider = type(model.layers[0])(30, 5, 7, dropout=0.5)
    assert (wider.attention.heads, wider.dense1.out_features, wider.dropout.p) == (5, 7, 0.5)
    assert wider(torch.ones(2, 3, 30), torch.zeros(2, 1, 3, 3)).shape == (2, 3, 30)


def test_a_resnet_152_is_one_block_in_a_sequential(tf2, tmp_path):
    tf2("owners_models.resnet152", tmp_path / "m.keras")
    model, code = exported(tmp_path / "m.keras", tmp_path / "code")
    assert code.count("\n") < 80
    assert classes_in(code) == ["Bottleneck", "Model"]
    assert [number for number, block in enumerate(model.blocks) if block.shortcut] == [0, 3, 11, 47]
    assert "Bottleneck(512, 1024, stride=2)," in code


def test_a_mobilenet_v2_is_one_block_with_options(models, tmp_path):
    _, feeds, expected = reference_run(case := published("teachable-mobilenet-nested"))
    model, code = exported(case["path"], tmp_path / "code", feeds, expected)
    assert (classes_in(code), len(model.blocks)) == (["InvertedResidual", "Model"], 17)
    assert "self.residual = stride == 1 and in_channels == out_channels" in code
    assert [name for name, _ in model.blocks[0].named_children()] == [
        "depthwise",
        "depthwise_bn",
        "project",
        "project_bn",
    ]


def test_an_activation_that_differs_between_blocks_is_an_argument(tf2, tmp_path):
    path, feeds, expected = tf2("keras_applications_seeded.write", "MobileNetV3Large", tmp_path)
    model, code = exported(path, tmp_path / "code", feeds, expected)
    assert [block.activation.__name__ for block in model.blocks] == ["relu"] * 6 + ["hardswish"] * 9
    assert len(classes_in(code)) == 3


def test_an_encoder_hands_its_memory_to_a_decoder(tf2, tmp_path):
    feeds, expected = tf2("blocks.transformer", tmp_path / "m.keras", True)
    model, code = exported(tmp_path / "m.keras", tmp_path / "code", feeds, [expected])
    assert (len(model.layers), len(model.decoder_layers)) == (3, 2)
    assert "x = layer(x, memory)" in code and "is_causal=True" in code


def test_a_unet_keeps_its_skips_in_a_list(tf2, tmp_path):
    run = tf2("owners_models.unet", tmp_path / "m.keras")
    _, code = exported(tmp_path / "m.keras", tmp_path / "code", *run)
    assert classes_in(code) == ["DownBlock", "UpBlock", "Model"]
    assert "skips.append(x)" in code and "block(x, skips[3 - index])" in code


def test_the_two_halves_of_a_mixer_are_one_block(tf2, tmp_path):
    run = tf2("owners_models.mixer", tmp_path / "m.keras")
    model, code = exported(tmp_path / "m.keras", tmp_path / "code", *run)
    assert len(model.blocks) == 4 and "if " not in code
    assert code.count(".transpose(") == 2


@pytest.mark.parametrize("length", [21, None])
@pytest.mark.parametrize("file", ["m.h5", "saved"])
def test_a_dilation_is_an_argument_and_the_bias_stays_in_its_convolution(tf2, tmp_path, file, length):
    run = tf2("owners_models.dilated", tmp_path / file, length)
    model, code = exported(tmp_path / file, tmp_path / "code", *run)
    assert [block.conv1.dilation for block in model.blocks] == [(1,), (2,), (4,), (8,)]
    assert "nn.Parameter" not in code and "squeeze" not in code


def test_the_two_directions_are_named_after_their_cells(tf2, tmp_path):
    run = tf2("owners_models.two_way_lstms", tmp_path / "m.h5")
    model, _ = exported(tmp_path / "m.h5", tmp_path / "code", *run)
    assert {"forward_lstm", "backward_lstm"} <= dict(model.blocks[0].named_children()).keys()


def test_a_frozen_graph_keeps_the_order_of_its_inputs_and_the_names_of_its_tables(tf2, tmp_path):
    run = tf2("owners_models.frozen_recommender", tmp_path)
    _, code = exported(tmp_path / "frozen.pb", tmp_path / "code", *run)
    assert "def forward(self, user, item):" in code and ".users(user)" in code


def test_an_unrolled_attention_decoder_is_a_loop(tf2, tmp_path):
    run = tf2("owners_models.attention_decoder", tmp_path / "m.keras", 9)
    _, code = exported(tmp_path / "m.keras", tmp_path / "code", *run)
    assert "in range(9):" in code
    assert code.count("F.softmax(") == 2
    assert "def forward(self, x, hidden, cell):" in code


def test_cells_that_pytorch_lacks_are_loops(tf2_graph, tmp_path):
    feeds, expected = tf2_graph("blocks.unrolled", tmp_path / "m")
    _, code = exported(tmp_path / "m", tmp_path / "code", feeds, [expected], outputs=["y"])
    assert code.count("F.selu(") == 5  # two in each LSTM, and one in the GRU


@pytest.mark.parametrize("frozen", ["norms", "first", "all"])
def test_what_was_frozen_stays_so_in_a_few_lines(tf2, tmp_path, frozen):
    feeds, in_training, count = tf2("owners_models.partly_frozen", tmp_path / "m.keras", frozen)
    model, code = exported(tmp_path / "m.keras", tmp_path / "code")
    assert sum(weight.numel() for weight in model.parameters() if weight.requires_grad) == count
    assert_agrees(torch_answers(model.train(), *feeds)[0], in_training)
    assert code.count("requires_grad_(") <= 5
    fresh = type(model)()
    assert [each.training for each in fresh.modules()] == [each.training for each in model.modules()]


def test_a_classifier_offers_its_logits(tmp_path):
    torch = needed("torch")
    model, _ = exported(EXAMPLE, tmp_path / "code")
    images = torch.rand(3, 8, 8, 1)
    with tfckpt.restore(EXAMPLE, engine="onnx") as original:
        assert_agrees(model.forward_logits(images).detach(), original.run("logits/BiasAdd", {"images": images.numpy()}))


def test_a_model_without_a_last_softmax_has_no_second_method(tmp_path):
    model, _ = exported(EXAMPLE, tmp_path / "code", outputs=["logits/BiasAdd"])
    assert not hasattr(model, "forward_logits")


@pytest.mark.parametrize("case", published_models(has_run=True))
def test_no_name_is_only_tensorflows(models, tmp_path, case):
    try:
        tfckpt.export(case["path"], tmp_path / "code", to="torch")
    except tfckpt.Error:
        run, _, _ = reference_run(case)
        cut = {
            "inputs": ["Mfcc"] if case["name"].startswith("kws") else run["inputs"],
            "signature": run.get("signature"),
        }
        tfckpt.export(case["path"], tmp_path / "code", to="torch", outputs=run["outputs"], **cut)
    tree = ast.parse((tmp_path / "code" / "model.py").read_text())
    names = {getattr(node, field, None) or "" for node in ast.walk(tree) for field in ("id", "attr", "arg")}
    unnamed = (
        r"(model|sequential|state|variable|input)_\d+|tf_.*|.*(placeholder|dequeue|get_next|partitioned_call).*|_\d+"
    )
    assert [name for name in names if re.fullmatch(unnamed, name)] == []


@pytest.mark.parametrize(("name", "with_logits"), [("facemask-ssd-frozen", [1]), ("basic-pitch", [0, 1, 2])])
def test_every_output_that_is_a_sigmoid_has_its_logits(models, tmp_path, name, with_logits):
    """One joins the sigmoids of five heads. In the other, two of the outputs go on into further layers."""
    torch, (run, feeds, expected) = needed("torch"), reference_run(case := published(name))
    ends = {key: run.get(key) for key in ("inputs", "outputs", "signature")}
    model, _ = exported(case["path"], tmp_path / "code", feeds, expected, **ends)
    for place, logits in enumerate(model.forward_logits(*map(torch.tensor, feeds))):
        result = logits.sigmoid() if place in with_logits else logits
        assert_agrees(result.detach().reshape(expected[place].shape), expected[place])


def test_a_bert_training_graph_with_an_open_batch_keeps_three_axes_and_its_dropouts(oldest_tf, tmp_path):
    feeds, _ = oldest_tf("language_models.bert", tmp_path, "texts", trained=True, dropout=0.1)
    feeds = {name: array.astype("int32") for name, array in feeds.items()}
    with tfckpt.restore(tmp_path, engine="tensorflow") as original:
        expected = original.run(tfckpt.describe(tmp_path).outputs[0].name, feeds)
    model, code = exported(tmp_path, tmp_path / "code", list(feeds.values()), [expected], inputs=list(feeds))
    assert classes_in(code) == ["SelfAttention", "TransformerLayer", "Model"]
    assert ".reshape(" not in code
    assert sum(type(module).__name__ == "Dropout" for module in model.modules()) == 6
    assert model.position_embeddings.shape == (24, 16)


def test_load_takes_a_converted_file_with_tied_or_spare_weights_and_no_file_that_lacks_one(oldest_tf, tmp_path):
    oldest_tf("language_models.gpt2", tmp_path)
    for number, source in enumerate([tmp_path, published("pensieve-a3c")["path"]]):
        options = {"outputs": [tfckpt.describe(source).outputs[0].name]}
        model, _ = exported(source, tmp_path / str(number), **options)
        load, converted = model.forward.__globals__["load"], tfckpt.to_torch(source, **options)
        assert len(converted) > len(tfckpt.open(tmp_path / str(number) / "model.safetensors"))
        again = load(tfckpt.save(converted, tmp_path / f"{number}.safetensors")).state_dict()
        assert all(again[key].equal(value) for key, value in model.state_dict().items())
        last = [key for key in model.state_dict() if key.endswith("bias")][-1]
        with pytest.raises(KeyError, match=last):
            load(tfckpt.save(tfckpt.drop(converted, [last]), tmp_path / f"{number}_short.safetensors"))

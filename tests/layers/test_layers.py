from collections import Counter

import pytest

from support import MODELS
from tfckpt._graph.passes.inline import flattened
from tfckpt._layers.recognise import find_layers
from tfckpt._model.files.read import contents_of


def layers_of(path):
    return find_layers(flattened(contents_of(path, weights=False).network).graph)


def parts(layer):
    return {weight.part: weight.key for weight in layer.weights}


def test_tensorflow_1_cells_with_their_gate_order_and_forget_bias(v1_cells):
    layers = [layer for layer in layers_of(v1_cells.path) if layer.cell]
    found = {layer.keys[0].partition("/")[0]: layer for layer in reversed(layers)}
    facts = {
        name: (layer.kind, layer.cell.gate_order, round(layer.cell.forget_bias, 3), layer.cell.plain)
        for name, layer in found.items()
    }
    assert facts.items() >= {
        "lstm": ("LSTM", "icfo", 0.7, True),
        "gru": ("GRU", "rzh", 0, True),
        "rnn": ("RNN", "h", 0, True),
        "unrolled": ("LSTM", "icfo", 1, True),
        "odd_peephole": ("LSTM", "icfo", 1, False),
        "odd_clip": ("LSTM", "icfo", 1, False),
    }.items()  # fmt: skip
    stacked = [(layer.kind, len(layer.keys)) for layer in layers if layer.keys[0].startswith("stack")]
    assert stacked == [("LSTM", 2), ("GRU", 4)]
    assert sum(layer.keys[0].startswith("unrolled") for layer in layers) == 5


def test_keras_cells_in_the_functions_of_a_saved_model(keras_cells):
    layers = [layer for layer in layers_of(keras_cells.path / "saved") if layer.within]
    assert Counter((layer.kind, layer.cell.gate_order, layer.cell.reset_after) for layer in layers) == {
        ("LSTM", "ifco", False): 5,
        ("GRU", "zrh", True): 2,
        ("GRU", "zrh", False): 1,
        ("RNN", "h", False): 1,
    }
    (hard,) = (layer for layer in layers if "bias" not in parts(layer))
    assert hard.cell.gates["i"].activation == ("HardSigmoid", pytest.approx(1 / 6), 0.5)


def test_dropout_that_is_off_leaves_a_cell_plain(tf1, tmp_path):
    _, outputs = tf1("random_recurrent.keras_1_15", tmp_path / "m", seed=0, count=6)
    assert any("recurrent_dropout" in name for name in outputs)
    assert {layer.cell.plain for layer in layers_of(tmp_path / "m") if layer.cell} == {True}


def test_attention_and_written_out_normalisation_under_names_that_tell_nothing(tf1, tmp_path):
    tf1("recurrent.v1_transformer", tmp_path / "m")
    layers = layers_of(tmp_path / "m")
    assert [(layer.kind, parts(layer)) for layer in layers if layer.kind not in ("dense", "attention")] == [
        ("embedding", {"table": "a/v"}),
        ("layer norm", {"offset": "e/p", "scale": "e/q"}),
        ("batch norm", {"mean": "f/p", "variance": "f/q", "offset": "f/r", "scale": "f/s"}),
        ("layer norm", {"scale": "g/p", "offset": "g/q"}),
    ]
    (attention,) = (layer for layer in layers if layer.kind == "attention")
    assert {name: layer.keys for name, layer in attention.projections.items()} == {
        "query": ["b/kernel", "b/bias"],
        "key": ["c/kernel", "c/bias"],
        "value": ["d/kernel", "d/bias"],
    }


@pytest.mark.parametrize(
    ("path", "kinds"),
    [
        ("kws-crnn-frozen/CRNN_S.pb", {"convolution": 1, "GRU": 2, "dense": 2}),
        ("kws-dscnn-frozen/DS_CNN_S.pb", {"convolution": 5, "depthwise convolution": 4, "batch norm": 9, "dense": 1}),
        ("mlperf-kws-dscnn", {"convolution": 5, "depthwise convolution": 4, "batch norm": 9, "dense": 1}),
        ("../corpus/detext-tiny-bert", {"embedding": 2, "layer norm": 3, "dense": 7, "attention": 1}),
        ("thai-segmenter-bigru", {"embedding": 1, "GRU": 2, "dense": 1}),
    ],
)
def test_published_models(models, path, kinds):
    assert Counter(layer.kind for layer in layers_of(MODELS / path)) == kinds

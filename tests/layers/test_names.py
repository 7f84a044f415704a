import pytest

from graph_text import read_graph
from tfckpt._layers.names import LayerNames
from tfckpt._layers.recognise import find_layers


def names_of(*weights):
    """Of dense layers in a row. Each is given by the names of its kernel and its bias."""
    lines = ["graph(y0: float32[?,4]):"]
    for n, (kernel, bias) in enumerate(pair.split() for pair in weights):
        lines += [f"  {kernel} = Const(float32[4,4])", f"  {bias} = Const(float32[4])"]
        lines += [f"  MatMul_{n} = MatMul(y{n}, {kernel})", f"  y{n + 1} = BiasAdd(MatMul_{n}, {bias})"]
    layers = find_layers(read_graph("\n".join([*lines, f"  return y{len(weights)}"])))
    names = LayerNames(layers)
    return ["/".join(names.of(layer.keys, layer.node.name)) for layer in layers]


@pytest.mark.parametrize(
    ("weights", "names"),
    [
        (["net/fc1/kernel net/fc1/bias", "net/fc2/kernel net/fc2/bias"], ["net/fc1", "net/fc2"]),
        (["fc/weights/Variable fc/biases/Variable"], ["fc"]),
        (["net/hidden_w net/hidden_b", "net/out_w net/out_b"], ["net/hidden", "net/out"]),
        (["net/W1 net/b1", "net/W2 net/b2"], ["net/dense", "net/dense_2"]),
        (["Variable Variable_1", "Variable_2 Variable_3"], ["dense", "dense_2"]),
        (["W b", "dense/kernel dense/bias"], ["dense_2", "dense"]),
    ],
)
def test_a_layer_is_named_after_what_its_weights_share(weights, names):
    assert names_of(*weights) == names

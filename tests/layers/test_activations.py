import pytest

from graph_text import read_graph
from tfckpt._layers.recognise.gates import LINEAR, activated
from tfckpt._layers.recognise.weights import Weights


def activation_of(lines):
    graph = read_graph("graph(x: float32[2]):\n  " + lines.replace("; ", "\n  "))
    return activated(graph.value("y"), Weights(graph))


@pytest.mark.parametrize(
    "lines, slope, shift",
    [
        ("a = Mul(x, 0.2); b = Add(a, 0.5); c = Minimum(b, 1.0); y = Maximum(c, 0.0)", 0.2, 0.5),
        ("a = Mul(0.2, x); b = AddV2(0.5, a); c = Maximum(0.0, b); y = Minimum(c, 1.0)", 0.2, 0.5),
        ("a = RealDiv(x, 4.0); y = ClipByValue(a, 0.0, 1.0)", 0.25, 0),
        ("a = AddV2(x, 3.0); b = Relu6(a); y = RealDiv(b, 6.0)", 1 / 6, 0.5),
        ("a = AddV2(x, 3.0); b = Relu6(a); y = Mul(b, 0.16666667)", 1 / 6, 0.5),
    ],
)
def test_each_spelling_of_a_hard_sigmoid(lines, slope, shift):
    activation, source, nodes = activation_of(lines)
    assert activation == ("HardSigmoid", pytest.approx(slope), pytest.approx(shift))
    assert source.short_name == "x"
    assert [node.name for node in nodes] == [line[0] for line in lines.split("; ")]


@pytest.mark.parametrize(
    "lines",
    [
        "y = ClipByValue(x, -1.0, 1.0)",
        "y = ClipByValue(x, 0.0, 2.0)",
        "a = Relu6(x); y = RealDiv(6.0, a)",
        "a = Relu6(x); y = RealDiv(a, 0.0)",
        "a = Relu6(x); y = Mul(a, x)",
    ],
)
def test_what_does_not_go_from_0_to_1_is_none(lines):
    assert activation_of(lines).activation == LINEAR

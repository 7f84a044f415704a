import pytest

from tfckpt._graph.graph import Graph
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.quantization import (
    Steps,
    before_rounding,
    from_integers,
    rounded,
    to_integers,
    with_clamps_alone,
    with_quantizers,
)
from tfckpt._storage.tensors.dtypes import BY_NAME, FLOAT32, INT32

INT8 = BY_NAME["int8"]
#: Their ranges are -64..63.5, 0..127.5, 0..6 and 0..255/256.
WIDE, POSITIVE, TO_6, SHARES = (Steps(*own, INT8) for own in [(0.5, 0), (0.5, -128), (6 / 255, -128), (1 / 256, -128)])


def chain(*steps):
    """Each step is an op of one input, or the steps to round to."""
    build = Builder(Graph())
    y = build.graph.add_argument("x", FLOAT32, (2, 3))
    for step in steps:
        y = rounded(build, y, step) if isinstance(step, Steps) else build.op(step, y)
    build.graph.results = [y]
    return build, y


def described(graph):
    """The ops in order, a clamp with its bounds."""
    nodes = (node for node in graph.order if node.inputs)
    return [tuple(x.constant().item() for x in n.inputs[1:]) if n.op == "ClipByValue" else n.op for n in nodes]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (["Neg", WIDE], ["Neg", (-64, 63.5)]),
        (["Neg", POSITIVE], ["Neg", (0, 127.5)]),
        (["Relu", WIDE], [(0, 63.5)]),
        (["Neg", TO_6], ["Neg", "Relu6"]),
        (["Relu6", TO_6], ["Relu6"]),
        (["Softmax", SHARES], ["Softmax"]),
        (["Tanh", SHARES], ["Tanh", (0, 255 / 256)]),
        ([WIDE, "Squeeze", WIDE], [(-64, 63.5), "Squeeze"]),
        ([WIDE, "Identity", POSITIVE], [(-64, 63.5), "Identity", (0, 63.5)]),
        ([WIDE, "Floor"], ["FakeQuantWithMinMaxArgs", "Floor"]),
    ],
)
def test_a_clamp_stays_where_it_can_change_a_value(before, after):
    assert described(with_clamps_alone(chain(*before)[0].graph)) == after


def test_a_rounding_stays_before_a_cast_to_integers_but_not_before_an_argmax():
    for op, first in [("Cast", "FakeQuantWithMinMaxArgs"), ("ArgMax", (-64, 63.5))]:
        build, y = chain(WIDE)
        build.graph.results = [build.op(op, y, DstT=INT32) if op == "Cast" else build.op(op, y, 1)]
        assert described(with_clamps_alone(build.graph)) == [first, op]


def test_a_share_of_1_is_clamped_before_it_becomes_an_int8():
    build, y = chain("Softmax", SHARES)
    build.graph.results = [stored := to_integers(build, y, SHARES)]
    assert described(with_clamps_alone(build.graph))[:2] == ["Softmax", (0, 255 / 256)]
    assert before_rounding(stored).node.op == "Softmax" and before_rounding(y) is None


def test_the_ends_get_one_quantizer_each():
    build = Builder(Graph())
    x = from_integers(build, build.graph.add_argument("x", INT8, (2,)), WIDE)
    y = rounded(build, build.op("Neg", rounded(build, build.op("Abs", x), POSITIVE)), WIDE)
    build.graph.results = [to_integers(build, y, WIDE)]
    ops = ["_Dequantize", "Abs", "_Quantize", "_Dequantize", "Neg", "_Quantize"]
    assert described(with_quantizers(build.graph)) == ops


@pytest.mark.parametrize(("dtype", "attrs"), [("int16", (-16384.5, 16383, 16)), ("int4", (-4.5, 3, 4))])
def test_other_widths_get_no_quantizer(dtype, attrs):
    build, _ = chain(Steps(0.5, 1, BY_NAME[dtype]))
    (y,) = with_quantizers(build.graph).results
    assert tuple(y.node.attrs[name] for name in ("min", "max", "num_bits")) == attrs

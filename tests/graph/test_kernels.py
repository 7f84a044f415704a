import pytest

from graph_text import read_graph
from tfckpt._graph.ops.kernels import evaluate


def evaluated(call):
    node = read_graph(f"graph():\n  y = {call}").nodes["y"]
    outputs = evaluate(node, [value.constant() for value in node.inputs])
    return outputs and [array.tolist() for array in outputs]


@pytest.mark.parametrize(
    "call, expected",
    [
        ("StridedSlice([4, 5, 6], [-1], [0], [1], shrink_axis_mask=1)", [6]),
        ("SplitV([1, 2, 3], [1, -1], 0, num_split=2)", [[1], [2, 3]]),
        ("FloorDiv(1.0, 0.1)", [10]),
    ],
)
def test_an_answer_is_tensorflows(call, expected):
    assert evaluated(call) == expected


@pytest.mark.parametrize("call", ["FloorDiv(1, 0)", "GatherV2([1, 2], -1, 0)", "Fill([1000, 1000], 0)"])
def test_what_fails_or_is_large_is_left_for_the_run(call):
    assert evaluated(call) is None

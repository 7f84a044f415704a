import pytest

from graph_text import read_graph
from tfckpt._layers.recognise import find_layers
from tfckpt._layers.recognise.weights import Weights


def graph_of(lines):
    return read_graph("graph(x: float32[?,4]):\n  " + lines.replace("; ", "\n  "))


def view_of(lines, name="y"):
    graph = graph_of(f"w = Const(float32[4,6]); {lines}")
    for node in graph.nodes.values():
        for value in node.outputs if node.op != "Const" else ():
            value.shape = None  # as in a file that states no shapes
    view = Weights(graph).views.get(graph.value(name))
    return view and (view.shape, view.pieces[0].box)


@pytest.mark.parametrize(
    "lines, name, expected",
    [
        ("y = Split(-1, w, num_split=3)", "y:1", ((4, 2), ((0, 4), (2, 4)))),
        ("y = SplitV(w, [1, -1], 0, num_split=2)", "y:1", ((3, 6), ((1, 4), (0, 6)))),
        ("y = Unpack(w, num=4)", "y:2", ((6,), ((2, 3), (0, 6)))),
        ("y = Slice(w, [1, 2], [2, -1])", "y", ((2, 4), ((1, 3), (2, 6)))),
        ("y = StridedSlice(w, [0, -2], [0, 0], [1, 1], ellipsis_mask=1, end_mask=2)", "y", ((4, 2), ((0, 4), (4, 6)))),
        ("y = StridedSlice(w, [-1], [0], [1], shrink_axis_mask=1)", "y", ((6,), ((3, 4), (0, 6)))),
        ("y = StridedSlice(w, [0], [4], [2])", "y", None),
        ("y = Split(1, w, num_split=4)", "y", None),
        ("y = Split(2, w, num_split=2)", "y", None),
    ],
)
def test_each_way_to_cut_a_weight(lines, name, expected):
    assert view_of(lines, name) == expected


def test_an_order_or_a_shape_that_is_computed_from_the_weight():
    order = "r = Identity(w); rank = Rank(r); last = Sub(rank, 1); axes = Range(0, rank, 1); order = Sub(last, axes)"
    assert view_of(f"{order}; y = Transpose(r, order)")[0] == (6, 4)
    assert view_of("r = Identity(w); flat = Reshape(r, [-1]); shape = Shape(r); y = Reshape(flat, shape)")[0] == (4, 6)


@pytest.mark.parametrize(
    "updates",
    [
        "gap = Sub(moving, mean); step = Mul(gap, 0.1); update = AssignSub(moving, step)",
        "a = Mul(moving, 0.9); b = Mul(mean, 0.1); new = Add(a, b); update = Assign(moving, new)",
        "gap = Sub(biased, mean); step = Mul(gap, 0.1); first = AssignSub(biased, step); "
        "real = Div(first, 0.5); rest = Sub(moving, real); update = AssignSub(moving, rest)",
    ],
    ids=["by the difference", "by a weighted sum", "with zero_debias"],
)
def test_a_batch_norm_in_training_holds_its_moving_mean(updates):
    variables = "; ".join(f"{name} = VariableV2(dtype=float32, shape=[4])" for name in ("moving", "biased"))
    moments = "mean = Mean(x, 0); squares = SquaredDifference(x, mean); variance = Mean(squares, 0)"
    norm = "shifted = Add(variance, 0.001); root = Rsqrt(shifted); centred = Sub(x, mean); y = Mul(centred, root)"
    (layer,) = find_layers(graph_of("; ".join([variables, moments, norm, updates])))
    assert (layer.kind, layer.part("mean").key) == ("batch norm", "moving")

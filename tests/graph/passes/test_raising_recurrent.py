import numpy as np
import pytest

from graph_text import check, check_unchanged, read_graph
from tfckpt._graph.passes.fold import simplified
from tfckpt._layers.raising.recurrent import fuse_recurrent

HEADING = "graph(x: float32[?,?,3], start: float32[?,4], lengths: int32[?], limit: int32[]):"
LOOP = """
    {heading}
      shape = Shape(x)
      steps = StridedSlice(shape, [0], [1], [1], shrink_axis_mask=1)
      rows = TensorListFromTensor(x, -1)
      loop = While({first}, {end}, rows, start, lengths)
        cond(i: int32[], end: int32[], rows: variant[], h: float32[?,4], lengths: int32[?]):
          more = {more}
          return more
        body(i: int32[], end: int32[], rows: variant[], h: float32[?,4], lengths: int32[?]):
          row = TensorListGetItem(rows, i, -1, element_dtype=float32)
          w = Const(float32[3,4])
          u = Const(float32[4,4])
          from_row = MatMul(row, w)
          from_h = MatMul(h, u)
          sum = AddV2(from_row, from_h)
          new = Tanh(sum)
          test = {test}
          next_h = {next_h}
          next_i = {next_i}
          return next_i, end, rows, next_h, lengths
      return loop:3
"""
PLAIN = {
    "heading": HEADING,
    "first": "0",
    "end": "steps",
    "more": "Less(i, end)",
    "test": "Less(i, lengths)",
    "next_h": "Identity(new)",
    "next_i": "AddV2(i, 1)",
}
TANH, SIGMOID = (f"Activation(name='{name}', alpha=0.0, beta=0.0)" for name in ("Tanh", "Sigmoid"))


def loop(**changes):
    return LOOP.format(**{**PLAIN, **changes})


def fused(graph):
    return fuse_recurrent(simplified(graph))


def rnn(inputs, optional, before=""):
    attributes = f"activations=({TANH}), keys=('w', 'u'), optional=({optional}), reset_after=False"
    return f"""
        {HEADING}{before}
          kernel = Const(float32[4,3])
          recurrent_kernel = Const(float32[4,4])
          RNN: float32, float32 = _RNN(x, kernel, recurrent_kernel, {inputs}, {attributes})
          return RNN:1
    """


@pytest.mark.parametrize("changes", [{}, {"more": "Greater(end, i)"}, {"next_i": "Add(1, i)"}])
def test_a_loop_over_all_steps_becomes_one_op(changes):
    graph = check(fused, loop(**changes), rnn("start", "'h'"))
    kernel = read_graph(loop()).nodes["loop"].body("body").value("w").constant()
    assert np.array_equal(graph.value("kernel").constant(), kernel.T)
    assert [value.shape for value in graph.nodes["RNN"].outputs] == [(None, None, 4), (None, 4)]


@pytest.mark.parametrize(
    ("test", "next_h"),
    [
        ("Less(i, lengths)", "Select(test, new, h)"),
        ("Greater(lengths, i)", "Select(test, new, h)"),
        ("GreaterEqual(i, lengths)", "Select(test, h, new)"),
        ("LessEqual(lengths, i)", "Select(test, h, new)"),
    ],
)
def test_rows_that_keep_their_state_past_their_end_have_lengths(test, next_h):
    check(fused, loop(test=test, next_h=next_h), rnn("start, lengths", "'h', 'lengths'"))


def test_a_loop_that_may_stop_early_gives_each_row_that_length():
    lengths = """
          Shape = Shape(x)
          StridedSlice = StridedSlice(Shape, [1], [2], [1], shrink_axis_mask=1)
          Pack = Pack(StridedSlice)
          Fill = Fill(Pack, limit)"""
    check(fused, loop(end="limit"), rnn("start, Fill", "'h', 'lengths'", lengths))


@pytest.mark.parametrize(
    "changes",
    [
        {"first": "1"},
        {"next_i": "AddV2(i, 2)"},
        {"more": "LessEqual(i, end)"},
        {"next_h": "Select(test, h, new)"},
        {"test": "LessEqual(i, lengths)", "next_h": "Select(test, new, h)"},
    ],
)
def test_a_loop_that_takes_other_steps_stays(changes):
    assert fused(read_graph(loop(**changes))).results[0].node.op == "While"


CUDNN = """
    graph(x: float32[5,1,3], h: float32[1,1,5]):
      buffer = Const(float32[{size}])
      rnn = CudnnRNN(x, h, 0.0, buffer, rnn_mode='rnn_tanh')
      return rnn, rnn:1
"""


def test_cudnns_buffer_is_taken_apart():
    attributes = f"activations=({TANH}), keys=(), optional=('bias', 'h'), reset_after=False"
    after = f"""
        graph(x: float32[5,1,3], h: float32[1,1,5]):
          kernel = Const(float32[5,3])
          recurrent_kernel = Const(float32[5,5])
          bias = Const(float32[10])
          GatherV2 = GatherV2(h, 0, 0)
          RNN: float32, float32 = _RNN(x, kernel, recurrent_kernel, bias, GatherV2, {attributes})
          Pack = Pack(RNN:1)
          return RNN, Pack
    """
    check(fuse_recurrent, CUDNN.format(size=50), after)


def test_a_buffer_of_another_size_stays():
    check_unchanged(fuse_recurrent, CUDNN.format(size=51))


def test_a_block_lstm_becomes_one_op():
    before = """
        graph(x: float32[5,1,3], c: float32[1,2], h: float32[1,2]):
          w = Const(float32[5,8])
          b = Const(float32[8])
          unused = Const(float32[2])
          lstm = BlockLSTM(int64(5), x, c, h, w, unused, unused, unused, b, cell_clip=-1.0)
          return lstm:6
    """
    attributes = f"activations=({SIGMOID}, {TANH}, {TANH}), keys=('w', 'b'), optional=('bias', 'h', 'c')"
    attributes += ", reset_after=False"
    after = f"""
        graph(x: float32[5,1,3], c: float32[1,2], h: float32[1,2]):
          kernel = Const(float32[8,3])
          recurrent_kernel = Const(float32[8,2])
          bias = Const(float32[16])
          lstm/LSTM: float32, float32, float32 = _LSTM(x, kernel, recurrent_kernel, bias, h, c, {attributes})
          return lstm/LSTM
    """
    check(fuse_recurrent, before, after)

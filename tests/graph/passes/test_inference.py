from graph_text import check, check_unchanged
from tfckpt._graph.passes.batch_statistics import find_batch_norms
from tfckpt._graph.passes.dropout import find_dropouts
from tfckpt._graph.passes.inference import with_moving_statistics, without_dropout
from tfckpt._graph.passes.scalars import Decisions, Scalars

DROPOUT = """
    graph(x: float32[2,3]):
      noise = RandomUniform([2, 1], dtype=float32)
      kept = Less(noise, 0.5)
      scaled = Mul(x, {scale})
      y = SelectV2(kept, scaled, 0.0)
      return y
"""
FUSED = """
    graph(x: float32[?,4,4,3], scale: float32[3], offset: float32[3]):
      mean = VariableV2(dtype=float32, shape=[3])
      variance = VariableV2(dtype=float32, shape=[3])
      y = FusedBatchNorm(x, scale, offset, mean, variance{})
      return y
"""


def undropped(graph):
    scalars = Scalars(Decisions(graph), {})
    return without_dropout(graph, find_dropouts(list(graph.nodes.values()), scalars), scalars)


def with_averages(graph):
    return with_moving_statistics(graph, find_batch_norms(Decisions(graph), list(graph.nodes.values())), ())


def test_a_dropout_becomes_an_identity_that_notes_its_rate_and_axes():
    after = """
        graph(x: float32[2,3]):
          noise = RandomUniform([2, 1], dtype=float32)
          kept = Less(noise, 0.5)
          scaled = Mul(x, 2.0)
          y/e = Const(0.0)
          y = Identity(x, _dropout_axes=(1), _dropout_rate=0.5)
          return y
    """
    check(undropped, DROPOUT.format(scale=2.0), after)
    check_unchanged(undropped, DROPOUT.format(scale=3.0))


def test_a_fused_batch_norm_reads_its_averages():
    after = """
        graph(x: float32[?,4,4,3], scale: float32[3], offset: float32[3]):
          mean = VariableV2(dtype=float32, shape=[3])
          variance = VariableV2(dtype=float32, shape=[3])
          y/moving = Identity(mean)
          y/moving_1 = Identity(variance)
          y = FusedBatchNorm(x, scale, offset, y/moving, y/moving_1, is_training=False)
          return y
    """
    check(with_averages, FUSED.format(""), after)
    check_unchanged(with_averages, FUSED.format(", is_training=False"))


def test_a_mean_becomes_its_average_which_is_no_longer_updated():
    before = """
        graph(x: float32[?,3]):
          average = VariableV2(dtype=float32, shape=[3])
          mean = Mean(x, 0)
          squares = SquaredDifference(x, mean)
          gap = Sub(average, mean)
          step = Mul(gap, 0.1)
          update = AssignSub(average, step)
    """
    after = """
        graph(x: float32[?,3]):
          average = VariableV2(dtype=float32, shape=[3])
          mean/reduction_indices = Const(0)
          mean/moving = Identity(average)
          mean = Identity(mean/moving)
          squares = SquaredDifference(x, mean)
          gap = Sub(average, mean)
          step = Mul(gap, 0.1)
          update = NoOp() after mean
    """
    check(with_averages, before, after)


def test_an_update_and_a_draw_that_do_not_matter_are_stilled():
    text = """
        graph(x: float32[2]):
          bound = VariableV2(dtype=float32, shape=[2])
          update = {}
          noise = {}
          y = Mul(update, noise)
          return y
    """

    def stilled(graph):
        return without_dropout(graph, (), Scalars(Decisions(graph), {}), [graph.nodes["update"], graph.nodes["noise"]])

    before = text.format("AssignSub(bound, x)", "RandomUniform([2], dtype=float32)")
    after = """
        graph(x: float32[2]):
          bound = VariableV2(dtype=float32, shape=[2])
          update = Identity(bound)
          noise/shape = Const([2])
          noise/Const = Const(0.5) after noise/shape
          noise = Fill(noise/shape, noise/Const)
          y = Mul(update, noise)
          return y
    """
    check(stilled, before, after)

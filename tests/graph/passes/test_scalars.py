import numpy as np

from graph_text import read_graph
from tfckpt._graph.passes.scalars import Decisions, Scalars

RATE = """
    graph(x: float32[4]):
      flag = Placeholder(dtype=bool, shape=[])
      keep = If(flag, 0.25)
        then_branch(rate: float32[]):
          rest = Sub(1.0, rate)
          return rest
        else_branch(rate: float32[]):
          return 1.0
      y = Mul(x, keep)
"""


def test_a_rate_is_followed_through_the_branch_that_is_taken():
    graph = read_graph(RATE)
    decisions, flag, keep = Decisions(graph), graph.value("flag"), graph.value("keep")
    assert decisions.origins(keep) == [flag]
    assert [Scalars(decisions, {flag: np.array(way)}).of(keep) for way in (True, False)] == [0.75, 1]
    rest = graph.nodes["keep"].body("then_branch").value("rest")
    assert [rest in Scalars(decisions, {flag: np.array(way)}).feeding([keep]) for way in (True, False)] == [True, False]


def test_what_is_fed_is_not_known():
    graph = read_graph(RATE)
    assert Scalars(Decisions(graph), {}).of(graph.value("keep")) is None

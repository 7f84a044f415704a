import numpy as np

from graph_text import check, check_unchanged
from tfckpt._graph.passes.constant_inputs import with_constants, without_dead_branches
from tfckpt._storage.tensors.data import InMemory

COND = """
    graph(x: float32[], flag: bool[]):
      switch = Switch(x, {})
      yes = Neg(switch:1)
      no = Abs(switch)
      y = Merge(no, yes)
      return y
"""
IF = """
    graph(x: float32[], flag: bool[]):
      y = If({}, x)
        then_branch(a: float32[]):
          yes = Neg(a)
          return yes
        else_branch(a: float32[]):
          no = Abs(a)
          return no
      return y
"""


def test_a_fixed_variable_is_still_set_but_no_longer_read():
    before = """
        graph(x: float32[]):
          rate = VariableV2(dtype=float32, shape=[])
          start = Assign(rate, 0.5)
          y = Mul(x, rate)
    """
    half = InMemory(np.array(0.25, "float32"))
    after = before.replace("Mul(x, rate)", "Mul(x, 0.25)")
    check(lambda graph: with_constants(graph, {graph.value("rate"): half}), before, after)


def test_only_the_side_of_a_switch_that_is_taken_stays():
    after = """
        graph(x: float32[], flag: bool[]):
          switch/pred = Const(True)
          yes = Neg(x)
          y = Identity(yes)
          return y
    """
    check(without_dead_branches, COND.format(True), after)


def test_the_branch_of_an_if_that_is_taken_joins_the_graph():
    after = """
        graph(x: float32[], flag: bool[]):
          y/cond = Const(False)
          no = Abs(x)
          y = IdentityN(no)
          return y
    """
    check(without_dead_branches, IF.format(False), after)


def test_a_predicate_that_is_fed_settles_nothing():
    check_unchanged(without_dead_branches, COND.format("flag"))
    check_unchanged(without_dead_branches, IF.format("flag"))

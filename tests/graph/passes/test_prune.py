from graph_text import check, check_unchanged
from tfckpt._graph.passes.prune import prune, without_unused

LOOP = """
    graph(x: float32[], y: float32[]):
      loop = While(x, y)
        cond(a: float32[], b: float32[]):
          less = Less(a, 9.0)
          return less
        body(a: float32[], b: float32[]):
          c = Exp(a)
          d = Neg(b)
          return c, d
      return {}
"""


def test_any_value_can_be_an_argument_or_a_result():
    before = """
        graph():
          x = Placeholder(dtype=float32, shape=[2])
          a = Neg(x)
          b = Abs(a)
          c = Exp(b)
    """
    after = """
        graph(a: float32[2]):
          b = Abs(a)
          return b
    """
    check(lambda graph: prune(graph, [graph.value("b")], [graph.value("a")]), before, after)


def test_a_loop_loses_a_variable_that_nothing_needs():
    after = """
        graph(x: float32[], y: float32[]):
          loop = While(x)
            cond(a: float32[]):
              less = Less(a, 9.0)
              return less
            body(a: float32[]):
              c = Exp(a)
              return c
          return loop
    """
    check(without_unused, LOOP.format("loop"), after)


def test_a_variable_that_the_condition_needs_stays():
    check_unchanged(without_unused, LOOP.format("loop:1"))

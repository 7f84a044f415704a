from graph_text import check
from tfckpt._graph.passes.loop_bounds import with_bounds_outside


def test_a_bound_becomes_a_variable_of_the_loop():
    before = """
        graph(x: float32[2]):
          loop = While(0, x)
            cond(i: int32[], x: float32[2]):
              goes_on = Less(i, 7)
              return goes_on
            body(i: int32[], x: float32[2]):
              j = AddV2(i, 1)
              y = Sin(x)
              return j, y
          return loop:1
    """
    after = """
        graph(x: float32[2]):
          loop = While(0, x, 7)
            cond(i: int32[], x: float32[2], bound: int32[]):
              goes_on = Less(i, bound)
              return goes_on
            body(i: int32[], x: float32[2], bound: int32[]):
              j = AddV2(i, 1)
              y = Sin(x)
              return j, y, bound
          return loop:1
    """
    check(with_bounds_outside, before, after)

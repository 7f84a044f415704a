import pytest

from graph_text import check, check_unchanged, read_graph
from tfckpt import UnsupportedError
from tfckpt._graph.passes.control_flow import rebuild_control_flow

COND = """
    graph(x: float32[], flag: bool[]):
      switch = Switch(x, flag)
      yes = Neg(switch:1)
      no = Abs(switch)
      cond/merge = Merge(no, yes)
      return {}
"""


def test_a_switch_and_a_merge_become_an_if():
    after = """
        graph(x: float32[], flag: bool[]):
          cond = If(flag, x)
            then_branch(x/arg: float32[]):
              yes = Neg(x/arg)
              return yes
            else_branch(x/arg: float32[]):
              no = Abs(x/arg)
              return no
          cond/merge = Identity(cond)
          return cond/merge
    """
    check(rebuild_control_flow, COND.format("cond/merge"), after)


def test_a_frame_becomes_a_while():
    before = """
        graph(x: int32[], limit: int32[]):
          enter = Enter(x, frame_name='loop')
          bound = Enter(limit, frame_name='loop', is_constant=True)
          i = Merge(enter, next)
          less = Less(i, bound)
          going = LoopCond(less)
          switch = Switch(i, going)
          square = Square(switch:1)
          next = NextIteration(square)
          loop/exit = Exit(switch)
          return loop/exit
    """
    after = """
        graph(x: int32[], limit: int32[]):
          loop = While(x, limit)
            cond(i/arg: int32, limit/arg: int32[]):
              less = Less(i/arg, limit/arg)
              return less
            body(i/arg: int32, limit/arg: int32[]):
              square = Square(i/arg)
              return square, limit/arg
          loop/exit = Identity(loop)
          return loop/exit
    """
    check(rebuild_control_flow, before, after)


def test_a_graph_with_no_frames_stays():
    check_unchanged(rebuild_control_flow, "graph(x: float32[]):\n  y = Neg(x)\n  return y")


def test_a_result_inside_a_branch_is_refused():
    with pytest.raises(UnsupportedError, match="lies inside a cond or a loop"):
        rebuild_control_flow(read_graph(COND.format("yes")))

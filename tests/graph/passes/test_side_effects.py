from graph_text import check, check_unchanged
from tfckpt._graph.passes.side_effects import asserts_in, without_asserts, without_idle_waits, without_side_effects

ASSERTED = """
    graph(x: float32[]):
      ok = Greater(x, 0.0)
      y = Log(x)
      check: float32 = _Assert(y, ok)
      return check
"""
PLAIN = """
    graph(x: float32[]):
      y = Log(x)
      return y
"""


def test_an_assert_is_tied_to_the_result_and_a_print_goes():
    before = """
        graph(x: float32[]):
          ok = Greater(x, 0.0)
          check = Assert(ok, x)
          log = PrintV2(b'here')
          y = Log(x) after check, log
          return y
    """
    check(without_side_effects, before, ASSERTED)


def test_an_assert_on_a_part_that_was_cut_off_goes():
    before = """
        graph(x: float32[]):
          label = Placeholder(dtype=float32)
          ok = Greater(x, label)
          check = Assert(ok, x)
          y = Log(x) after check
          return y
    """
    check(without_side_effects, before, PLAIN)


def test_a_pure_graph_stays():
    check_unchanged(without_side_effects, PLAIN)


def test_only_the_asserts_that_are_named_are_left_out():
    check(lambda graph: without_asserts(graph, asserts_in(graph)), ASSERTED, PLAIN)
    check_unchanged(lambda graph: without_asserts(graph, ()), ASSERTED)


WAITING = """
    graph(x: float32[], handle: resource[]):
      first = {}
      y = Neg(x){}
      return y
"""


def test_nothing_waits_for_a_read():
    read = "ReadVariableOp(handle, dtype=float32)"
    check(without_idle_waits, WAITING.format(read, " after first"), WAITING.format(read, ""))


def test_a_wait_for_an_update_stays():
    check_unchanged(without_idle_waits, WAITING.format("AssignVariableOp(handle, x)", " after first"))


def test_a_wait_that_ties_a_node_to_its_branch_stays():
    check_unchanged(without_idle_waits, WAITING.format("Switch(x, True)", " after first"))

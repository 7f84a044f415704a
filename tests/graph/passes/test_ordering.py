from graph_text import check, check_unchanged

from tfckpt._graph.passes.ordering import without_idle_waits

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

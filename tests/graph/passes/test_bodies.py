from graph_text import check, check_unchanged, read_graph
from tfckpt._graph.passes.bodies import counters, is_well_formed, limits_of, rewrite_throughout, unchanging

LOOP = """
    graph(start: int32[], limit: int32[], x: float32[2]):
      loop = While(start, limit, x)
        cond(i: int32[], n: int32[], y: float32[2]):
          less = {test}
          return less
        body(i: int32[], n: int32[], y: float32[2]):
          next = {step}
          same = Identity(n)
          z = {op}(y)
          return next, same, z
      return loop:2
"""


def loop_text(test="Less(i, n)", step="AddV2(1, i)", op="Neg"):
    return LOOP.format(test=test, step=step, op=op)


def loop(**parts):
    return read_graph(loop_text(**parts)).nodes["loop"]


def test_a_counter_and_its_limit():
    node = loop()
    assert (counters(node), unchanging(node)) == ({0}, {1})
    assert limits_of(node) == [(0, node.body("cond").value("n"))]


def test_other_steps_and_tests_give_no_limit():
    assert counters(loop(step="AddV2(i, 2)")) == counters(loop(step="AddV2(n, 1)")) == set()
    assert limits_of(loop(test="LessEqual(i, n)")) == limits_of(loop(test="Less(i, i)")) == []


def test_a_body_that_lacks_a_result_is_not_well_formed():
    node = loop()
    assert is_well_formed(node)
    node.body("body").results.pop()
    assert not is_well_formed(node)


def test_a_rewrite_reaches_into_bodies():
    def run(graph):
        return rewrite_throughout(graph, lambda rewriter, node: node.op == "Neg" and rewriter.copy(node, op="Abs"))

    check(run, loop_text(), loop_text(op="Abs"))
    check_unchanged(run, loop_text(op="Exp"))

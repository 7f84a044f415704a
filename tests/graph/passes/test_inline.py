import pytest
from graph_text import check, check_unchanged, read_graph

from tfckpt import UnsupportedError
from tfckpt._graph.passes.inline import inline_calls

CALL = """
    graph(x: float32[2]):
      dense/call = PartitionedCall(x)
        f(a: {}):
          y = Neg(a)
          log = PrintV2(b'called')
          run log
          return y
      return dense/call
"""


def test_a_function_joins_the_scope_of_its_call():
    after = """
        graph(x: float32[2]):
          dense/y = Neg(x)
          dense/log = PrintV2(b'called')
          dense/call = IdentityN(dense/y) after dense/log
          return dense/call
    """
    check(inline_calls, CALL.format("float32"), after)


def test_a_template_stays_a_call():
    check_unchanged(inline_calls, CALL.format("unknown"))


def test_a_function_that_calls_itself_is_refused():
    graph = read_graph(CALL.format("float32"))
    call = graph.nodes["dense/call"]
    call.callee.add("again", call.op, call.callee.arguments, call.attrs, [(call.outputs[0].dtype, None)])
    with pytest.raises(UnsupportedError, match="calls itself"):
        inline_calls(graph)

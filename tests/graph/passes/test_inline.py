import pytest

from graph_text import check, check_unchanged, read_graph
from tfckpt import UnsupportedError
from tfckpt._graph.network import Network, Saver
from tfckpt._graph.passes.inline import flattened, inline_calls
from tfckpt._graph.text import graph_text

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


def test_a_model_keeps_the_call_of_its_saver():
    def written_out(graph, saver=None):
        network = Network("saved_model", graph)
        network.traced, network.saver = True, saver
        return flattened(network).graph

    text = CALL.format("float32")
    check(written_out, text, graph_text(inline_calls(read_graph(text))))
    check_unchanged(lambda graph: written_out(graph, Saver("x", "dense/call", "restore")), text)

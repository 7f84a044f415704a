"""The printer, and the reader that the tests of passes use."""

import textwrap

import pytest

from graph_text import assert_text, check, read_graph
from tfckpt._graph.attributes import Function
from tfckpt._graph.graph import Graph
from tfckpt._graph.text import graph_text

TEXTS = {
    "branches": """
        graph(x: float32[?,3], flag: bool[]):
          w = Const(float32[4,3]) stored 'dense/kernel'
          dense/y = MatMul(x, w, transpose_b=True)
          parts = Split(1, dense/y, num_split=2) after w
          chosen = If(flag, parts:1)
            then_branch(a: float32[?,2]):
              return a
            else_branch(a: float32[?,2]):
              half = Mul(a, 0.1)
              return half
          return chosen, int64([[1, 2], [3, 4]]), b'text'
    """,
    "attributes": """
        graph():
          x = Placeholder(dtype=float16, shape=[?,4,4,1])
          pool = MaxPool(x, ksize=(1, 2, 2, 1), padding='SAME', strides=(1, 1, 1, 1))
          leaky = LeakyRelu(pool, alpha=0.3)
          both = ConcatV2(leaky, pool, -1)
          own: float16, int32 = Custom(both, float16(-inf))
          done = NoOp() after own
          run done
    """,
    "back edge": """
        graph(x: int32[]):
          enter = Enter(x, frame_name='loop')
          merge = Merge(enter, next)
          next = NextIteration(merge)
    """,
}


@pytest.mark.parametrize("name", TEXTS)
def test_what_is_read_prints_the_same(name):
    assert_text(read_graph(TEXTS[name]), TEXTS[name])


def test_defaults_are_left_out_and_shapes_are_optional():
    graph = read_graph("""
        graph(x: float32[?,3]):
          two = Const(2.0)
          y = LeakyRelu(x, alpha=0.2)  # the default
          z = Mul(y, two)
    """)
    expected = """
        graph(x: float32[?,3]):
          y: float32[?,3] = LeakyRelu(x)
          z: float32[?,3] = Mul(y, 2.0)
    """
    assert_text(graph, expected, shapes=True)


def test_odd_names_are_quoted_and_a_function_is_printed_once():
    graph = Graph("again")
    graph.add("red\x1b[31m", "PartitionedCall", [], {"f": Function("again", graph)}, [])
    assert (
        graph_text(graph)
        == textwrap.dedent(r"""
        graph():
          'red\x1b[31m' = PartitionedCall()
            f: again, as above
    """).strip()
    )


def test_check_notices_a_pass_that_changes_its_input():
    def in_place(graph):
        graph.nodes["y"].op = "Abs"
        return graph

    with pytest.raises(AssertionError, match="changed the graph that it was given"):
        check(in_place, "graph(x: float32):\n  y = Neg(x)", "graph(x: float32):\n  y = Abs(x)")

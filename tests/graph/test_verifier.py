"""Each rule of the verifier, broken once."""

import pytest

from graph_text import read_graph
from tfckpt._graph.graph import ARGUMENT
from tfckpt._graph.verifier import verify, verify_signature
from tfckpt.errors import CorruptError

SOUND = """
    graph(x: float32[2], count: int32[], flag: bool[]):
      y = Neg(x)
      z = AddV2(y, x)
      chosen = If(flag, z)
        then_branch(a: float32):
          b = Abs(a)
          return b
        else_branch(a: float32):
          return a
      loop = While(count)
        cond(i: int32):
          less = Less(i, 3)
          return less
        body(i: int32):
          next = AddV2(i, 1)
          return next
      call = PartitionedCall(x)
        f(a: float32):
          return a
      return chosen, loop
"""


def set_inputs(name, *inputs):
    return lambda graph: setattr(graph.nodes[name], "inputs", [graph.value(each) for each in inputs])


def body(graph, name, attribute):
    return graph.nodes[name].body(attribute)


def retype(value, other):
    value.dtype = other.dtype


HARMS = {
    "has 1 inputs in place of 2": set_inputs("z", "y"),
    "has int32 in place of float32 as input 1": set_inputs("z", "y", "count"),
    "has int32 in place of float32 as output 0": lambda g: retype(g.value("y"), g.value("count")),
    "depends on itself": set_inputs("y", "z"),
    "needs 'y:0', which the graph does not hold": lambda g: g.nodes.pop("y"),
    "needs 'x:0', which": lambda g: setattr(body(g, "chosen", "then_branch").nodes["b"], "inputs", [g.value("x")]),
    "needs 'b', which": lambda g: setattr(g.nodes["y"], "after", [body(g, "chosen", "then_branch").nodes["b"]]),
    "is listed as 'z'": lambda g: setattr(g.nodes["z"], "name", "y"),
    "a result or an effect of a graph that does not hold it": lambda g: g.nodes.pop("loop"),
    "is not listed once among the arguments": lambda g: g.add("extra", ARGUMENT, (), {}, [(None, None)]),
    "wrong number of arguments or results": lambda g: body(g, "chosen", "else_branch").results.clear(),
    "bool in place of int32 as body argument 0": lambda g: retype(body(g, "loop", "cond").value("i"), g.value("flag")),
    "has 0 body results in place of 1": lambda g: body(g, "call", "f").results.clear(),
}


@pytest.mark.parametrize("fault", HARMS)
def test_a_fault_is_named(fault):
    graph = read_graph(SOUND)
    HARMS[fault](graph)
    graph._order = None
    with pytest.raises(CorruptError, match=fault):
        verify(graph)


def test_the_signature_of_one_node():
    graph = read_graph(SOUND)
    verify_signature(graph.nodes["z"])
    graph.value("z").dtype = None
    with pytest.raises(CorruptError, match="has no dtype"):
        verify_signature(graph.nodes["z"])
    set_inputs("z", "y")(graph)
    with pytest.raises(CorruptError, match="has 1 inputs in place of 2"):
        verify_signature(graph.nodes["z"])

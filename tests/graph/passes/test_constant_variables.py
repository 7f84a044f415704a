import numpy as np
import pytest

from graph_text import check, check_unchanged, read_graph
from tfckpt import UnsupportedError
from tfckpt._graph.passes.constant_variables import constant_variables
from tfckpt._storage.tensors.data import InMemory

UPDATED = """
    graph(x: float32[2]):
      w = VarHandleOp(dtype=float32, shape=[2])
      update = AssignAddVariableOp(w, x)
      read = ReadVariableOp(w, dtype=float32){}
      y = Mul(x, read)
      return y
"""


def frozen(graph):
    return constant_variables(graph, {graph.nodes["w"]: InMemory(np.array([1, 2], "float32"))})[0]


def test_a_branch_is_given_the_value_in_place_of_the_handle():
    before = """
        graph(flag: bool[]):
          w = VarHandleOp(dtype=float32, shape=[2])
          y = If(flag, w)
            then_branch(handle: resource[]):
              read = ReadVariableOp(handle, dtype=float32)
              return read
            else_branch(handle: resource[]):
              picked = ResourceGather(handle, [1, 0], dtype=float32)
              return picked
          return y
    """
    after = """
        graph(flag: bool[]):
          y = If(flag, [1.0, 2.0])
            then_branch(handle: float32[2]):
              read = Identity(handle)
              return read
            else_branch(handle: float32[2]):
              picked = GatherV2(handle, [1, 0], 0)
              return picked
          return y
    """
    check(frozen, before, after)


def test_an_update_on_the_side_is_dropped():
    after = """
        graph(x: float32[2]):
          w = Const([1.0, 2.0])
          update = NoOp() after w
          read = Identity(w)
          y = Mul(x, read)
          return y
    """
    check(frozen, UPDATED.format(""), after)


def test_an_update_that_the_result_sees_is_refused():
    with pytest.raises(UnsupportedError, match="changes the variable 'w'"):
        frozen(read_graph(UPDATED.format(" after update")))


def test_a_variable_that_is_given_no_value_stays():
    check_unchanged(lambda graph: constant_variables(graph, {})[0], UPDATED.format(""))

from graph_text import check, check_unchanged
from tfckpt._graph.passes.tensor_arrays import arrays_to_lists

STACKED = """
    graph(x: float32[2], count: int32[]):
      array = TensorArrayV3(count, dtype=float32)
      write = TensorArrayWriteV3(array, 0, x, array:1)
      range = Range({start}, count, 1)
      all = TensorArrayGatherV3(array, range, write, dtype=float32)
      return all
"""
LISTED = """
    graph(x: float32[2], count: int32[]):
      array/TensorListReserve = TensorListReserve(-1, count, element_dtype=float32)
      write/TensorListSetItem = TensorListSetItem(array/TensorListReserve, 0, x)
      write = Identity(write/TensorListSetItem)
      range = Range({start}, count, 1)
      all/{op} = {op}({inputs}, -1, element_dtype=float32)
      all = Identity(all/{op})
      return all
"""


def test_a_gather_of_every_item_is_a_stack():
    check(arrays_to_lists, STACKED.format(start=0), LISTED.format(start=0, op="TensorListStack", inputs="write"))


def test_any_other_gather_stays_one():
    after = LISTED.format(start=1, op="TensorListGather", inputs="write, range")
    check(arrays_to_lists, STACKED.format(start=1), after)


def test_arithmetic_on_a_flow_keeps_the_arrays():
    check_unchanged(arrays_to_lists, STACKED.format(start=0).replace("return all", "sum = AddV2(write, write)"))

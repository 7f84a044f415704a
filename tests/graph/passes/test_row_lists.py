import pytest

from graph_text import read_graph
from tfckpt._graph.ops.build import Builder
from tfckpt._graph.passes.row_lists import loop_over_lists

LOOP = """
    graph(x: float32[5,2], given: float32[5,2]):
      zeros = Fill([5, 2], 0.0)
      loop = While(0, {start}, x)
        cond(i: int32[], out: float32[5,2], rows: float32[5,2]):
          goes_on = Less(i, 5)
          return goes_on
        body(i: int32[], out: float32[5,2], rows: float32[5,2]):
          j = AddV2(i, 1)
          item = GatherV2(rows, i, {axis})
          y = {computed}
          row = ExpandDims(y, 0)
          sizes = Pack(i, -1)
          after_it = Pack({following}, 0)
          before = Slice(out, [0, 0], sizes)
          rest = Slice(out, after_it, [-1, -1])
          joined = ConcatV2(before, row, rest, 0)
          return j, joined, rows
      return loop:1
"""
USUAL = {"start": "zeros", "axis": 0, "computed": "Sin(item)", "following": "j"}


def list_ops(**changes):
    graph = read_graph(LOOP.format(**USUAL | changes))
    old = graph.nodes["loop"]
    loop, lasts = loop_over_lists(Builder(graph), old.inputs, old.body("cond"), old.body("body"))
    assert [last.type_name for last in lasts] == ["int32", "float32", "float32"]
    return [node.op.removeprefix("TensorList") for node in loop.body("body").order if "List" in node.op]


def test_rows_are_read_from_a_list_and_written_to_one():
    assert list_ops() == ["GetItem", "SetItem"]


@pytest.mark.parametrize(
    "changes",
    [{"start": "given"}, {"following": "i"}, {"computed": "Sum(out, 0)"}],
    ids=["it does not start empty", "the row is inserted", "the step reads what was written"],
)
def test_a_tensor_that_is_more_than_a_list_of_results_stays(changes):
    assert "SetItem" not in list_ops(**changes)


@pytest.mark.parametrize("changes", [{"axis": 1, "computed": "Slice(item, [0], [2])"}, {"computed": "Sum(rows, 0)"}])
def test_a_tensor_that_is_not_only_read_by_rows_stays(changes):
    assert list_ops(**changes) == ["SetItem"]
